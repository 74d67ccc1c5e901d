//! What is said to a completions server, and what its replies are taken to mean.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::sampling::{Completion, Ending, Request, Sample};

/// No tokenizer has a longer token, so a longer reply was not sampled as asked.
const MAX_TOKEN_BYTES: usize = 256;
/// Room in a reply for all but its text.
const ENVELOPE_BYTES: usize = 1 << 20;
/// A hosted service's list of models can be long.
pub const MAX_LIST_BYTES: usize = 16 << 20;

/// Why a request gave no sample.
pub enum Failure {
    /// Another try, perhaps on another server, may work.
    Passing(anyhow::Error),
    /// The same, but the server has said how long to wait first.
    Busy(anyhow::Error, Duration),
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

/// The most that is read of the reply to a request. Some servers echo the prompt.
pub fn max_reply_bytes(request: &Request) -> usize {
    ENVELOPE_BYTES + MAX_TOKEN_BYTES * (request.prompt.len() + request.decoding.max_tokens as usize)
}

/// A `Retry-After` header, which holds seconds or a date.
pub fn retry_after(header: &str) -> Option<Duration> {
    if let Ok(seconds) = header.trim().parse() {
        return Duration::try_from_secs_f64(seconds).ok();
    }
    let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(header).ok()?;
    date.duration_since(jiff::Timestamp::now()).try_into().ok()
}

#[derive(Deserialize)]
struct Reply {
    model: Option<String>,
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

pub struct Answered {
    pub completion: Completion,
    /// The model that the server says wrote it.
    pub model: Option<String>,
}

pub fn completion(reply: &[u8], request: &Request, sample: Sample) -> Result<Answered, Failure> {
    let passing = |error| Err(Failure::Passing(error));
    let Reply { model, choices, usage } = match serde_json::from_slice(reply) {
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
    let max_tokens = request.decoding.max_tokens;
    if text.len() > MAX_TOKEN_BYTES * max_tokens as usize {
        return passing(anyhow!("its reply has {} bytes of text, which {max_tokens} tokens cannot hold", text.len()));
    }
    let cut = request.ending.cut(&text);
    text.truncate(cut.unwrap_or(text.len()));
    let truncated = (out_of_tokens && cut.is_none()) || request.ending.is_still_thinking(&text);
    let completion =
        Completion { ticket: sample.ticket, text, tokens: usage.completion_tokens, ids: Vec::new(), truncated };
    Ok(Answered { completion, model })
}

/// The words of an error body, wherever this server puts them.
pub fn message(body: &[u8]) -> String {
    let json: Value = serde_json::from_slice(body).unwrap_or_default();
    let found = ["/error/message", "/message", "/error", "/detail"].iter().find_map(|at| json.pointer(at)?.as_str());
    found.map_or_else(|| String::from_utf8_lossy(body).into_owned(), str::to_owned)
}

/// The model that a server runs.
#[derive(Debug, Clone)]
pub struct Served {
    pub id: String,
    /// The context's length in tokens, if the server says.
    pub context: Option<usize>,
}

/// The entry of `/v1/models` for `wanted`, or the only one.
pub fn served(reply: &[u8], wanted: Option<&str>) -> Result<Served> {
    const UNREADABLE: &str = "its list of models cannot be read";
    let reply: Value = serde_json::from_slice(reply).context(UNREADABLE)?;
    let entries = reply.get("data").unwrap_or(&reply).as_array().context(UNREADABLE)?;
    let read = |entry: &Value| {
        // As vLLM and SGLang, llama.cpp, and hosted services name it.
        let places = ["/max_model_len", "/meta/n_ctx", "/context_length"];
        let context = places.iter().find_map(|place| entry.pointer(place)?.as_u64().filter(|&tokens| tokens > 0));
        Some(Served { id: entry["id"].as_str()?.to_owned(), context: context.map(|tokens| tokens as usize) })
    };
    let list = entries.iter().map(read).collect::<Option<Vec<_>>>().context(UNREADABLE)?;
    match list.iter().find(|served| wanted.map_or(list.len() == 1, |wanted| served.id == wanted)) {
        Some(served) => Ok(served.clone()),
        None => bail!("it serves {:?}: set `model` to one", list.iter().map(|served| &served.id).collect::<Vec<_>>()),
    }
}
