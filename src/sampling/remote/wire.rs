//! What is said to a completions server, and what its replies are taken to mean.

use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::sampling::{Completion, Ending, Request, Sample};

/// Why a request gave no sample.
pub enum Failure {
    /// Another try, perhaps on another server, may work.
    Passing(anyhow::Error),
    Lasting(anyhow::Error),
}

/// Every sampling field is sent, under each server's name for it, because each fills the gaps with its own defaults.
pub fn body(model: &str, request: &Request, sample: Sample) -> Value {
    json!({
        "model": model,
        "prompt": request.prompt,
        "n": 1,
        "seed": sample.seed,
        "max_tokens": request.decoding.max_tokens,
        "temperature": request.decoding.temperature,
        "top_p": request.decoding.top_p,
        "top_k": -1,
        "min_p": 0.0,
        "presence_penalty": 0.0,
        "frequency_penalty": 0.0,
        "repetition_penalty": 1.0,
        "repeat_penalty": 1.0,
        "stop": request.ending.stops(),
        "ignore_eos": matches!(request.ending, Ending::Never),
        "stream": false,
    })
}

#[derive(Deserialize)]
struct Reply {
    choices: Vec<Choice>,
    usage: Usage,
}

#[derive(Deserialize)]
struct Choice {
    text: String,
    finish_reason: Option<String>,
}

#[derive(Deserialize)]
struct Usage {
    prompt_tokens: usize,
    completion_tokens: u32,
}

pub fn completion(reply: &[u8], request: &Request, sample: Sample) -> Result<Completion, Failure> {
    let passing = |error| Err(Failure::Passing(error));
    let Reply { choices, usage } = match serde_json::from_slice(reply) {
        Ok(reply) => reply,
        Err(error) => return passing(anyhow!("its reply is not a completion ({error}): {}", message(reply))),
    };
    let Some(Choice { mut text, finish_reason }) = choices.into_iter().next() else {
        return passing(anyhow!("its reply has no choices"));
    };
    let out_of_tokens = match finish_reason.as_deref() {
        Some("stop" | "eos" | "eos_token" | "stop_sequence") => false,
        Some("length") => true,
        other => return passing(anyhow!("it ended a sample with the reason {:?}", other.unwrap_or("none"))),
    };
    if usage.prompt_tokens != request.prompt.len() {
        return Err(Failure::Lasting(anyhow!(
            "it read {} prompt tokens where {} were sent, so it cut the prompt or wrapped it in a template",
            usage.prompt_tokens,
            request.prompt.len()
        )));
    }
    let cut = request.ending.cut(&text);
    text.truncate(cut.unwrap_or(text.len()));
    let truncated = out_of_tokens && cut.is_none();
    Ok(Completion { ticket: sample.ticket, text, tokens: usage.completion_tokens, ids: Vec::new(), truncated })
}

/// The words of an error body, wherever this server puts them.
pub fn message(body: &[u8]) -> String {
    let json: Value = serde_json::from_slice(body).unwrap_or_default();
    let found = ["/error/message", "/message", "/error", "/detail"].iter().find_map(|at| json.pointer(at)?.as_str());
    found.map_or_else(|| String::from_utf8_lossy(body).into_owned(), str::to_owned)
}

/// An entry of `/v1/models`.
#[derive(Debug, Clone, Deserialize)]
pub struct Served {
    pub id: String,
    pub max_model_len: Option<usize>,
}

/// The entry for `wanted`, or the only one.
pub fn served(reply: &[u8], wanted: Option<&str>) -> Result<Served> {
    #[derive(Deserialize)]
    struct List {
        data: Vec<Served>,
    }
    let list = serde_json::from_slice::<List>(reply).context("its list of models cannot be read")?.data;
    match list.iter().find(|served| wanted.map_or(list.len() == 1, |wanted| served.id == wanted)) {
        Some(served) => Ok(served.clone()),
        None => bail!("it serves {:?}: set `model` to one", list.iter().map(|served| &served.id).collect::<Vec<_>>()),
    }
}
