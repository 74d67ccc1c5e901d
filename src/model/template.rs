//! Prompt templates, and how one becomes the text around a problem for a given model.

use anyhow::{Context, Result, ensure};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, Error, ErrorKind, Value};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Tokenizer;
use crate::domain::Frame;

const PROBLEM: &str = "{problem}";

/// Stands in for the problem while a chat template is rendered, so that the problem never passes through Jinja.
const HOLE: &str = "\u{f8ff}problem\u{f8ff}";

/// What `assets/template.toml` holds, and documents.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Template {
    system: Option<String>,
    user: String,
    plain: String,
    /// Whether to use the model's chat template. By default, if it has one.
    chat: Option<bool>,
    answer_cue: String,
    #[serde(default)]
    stops: Vec<String>,
    #[serde(default)]
    examples: Vec<Example>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Example {
    problem: String,
    solution: String,
}

impl Template {
    pub const DEFAULT: &str = include_str!("../../assets/template.toml");

    pub fn parse(text: &str) -> Result<Self> {
        let template: Self = toml::from_str(text)?;
        for (field, text) in [("user", &template.user), ("plain", &template.plain)] {
            ensure!(text.matches(PROBLEM).count() == 1, "`{field}` must hold {PROBLEM} once");
        }
        ensure!(
            crate::answer::marks_answer(&format!("{} 1", template.answer_cue)),
            "the checker does not read {:?} as marking an answer: use a cue such as \"The answer is:\" or \"####\"",
            template.answer_cue
        );
        ensure!(template.stops.iter().all(|stop| !stop.is_empty()), "a stop string cannot be empty");
        Ok(template)
    }

    /// The examples, then the problem's place, then the start of a reply that is left open.
    pub fn frame(&self, tokenizer: &Tokenizer) -> Result<Frame> {
        let text = match (self.chat, &tokenizer.chat_template) {
            (Some(true), None) => anyhow::bail!("the template sets `chat = true`, and the model has no chat template"),
            (Some(true) | None, Some(chat)) => {
                self.chat(chat, tokenizer).context("the model's chat template failed")?
            }
            (Some(false), _) | (None, None) => self.plain(tokenizer.opening()?),
        };
        let (before, after) = text.split_once(HOLE).context("the model's chat template drops the user's turn")?;
        let (answer_cue, stops) = (self.answer_cue.clone(), self.stops.clone());
        Ok(Frame { before: before.to_owned(), after: after.to_owned(), answer_cue, stops })
    }

    fn plain(&self, opening: &str) -> String {
        let ask = |problem: &str| self.plain.replace(PROBLEM, problem.trim());
        let examples = self.examples.iter().map(|example| ask(&example.problem) + example.solution.trim());
        let parts: Vec<_> = self.system.iter().cloned().chain(examples).chain([ask(HOLE)]).collect();
        opening.to_owned() + &parts.join("\n\n")
    }

    fn chat(&self, source: &str, tokenizer: &Tokenizer) -> Result<String> {
        let turn = |role, content: &str| json!({ "role": role, "content": content });
        let ask = |problem: &str| turn("user", &self.user.replace(PROBLEM, problem.trim()));
        let mut messages = Vec::from_iter(self.system.iter().map(|system| turn("system", system)));
        for example in &self.examples {
            messages.extend([ask(&example.problem), turn("assistant", example.solution.trim())]);
        }
        messages.push(ask(HOLE));
        let variables = json!({
            "messages": messages,
            "add_generation_prompt": true,
            // Steps are continued as written, so they must not land inside a reasoning block.
            "enable_thinking": false,
            "bos_token": tokenizer.bos_token,
            "eos_token": tokenizer.eos_token,
        });
        Ok(jinja()?.render_str(source, Serde(variables))?)
    }
}

/// Jinja as `transformers` sets it up.
fn jinja() -> Result<Environment<'static>> {
    let mut jinja = Environment::new();
    jinja.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    jinja.add_function("raise_exception", |message: String| -> Result<Value, Error> {
        Err(Error::new(ErrorKind::InvalidOperation, message))
    });
    // With today's date in the prompt, a seed would give other rollouts tomorrow.
    jinja.add_function("strftime_now", |format: String| {
        jiff::fmt::strtime::format(&format, jiff::civil::datetime(2024, 7, 26, 0, 0, 0, 0))
            .map_err(|error| Error::new(ErrorKind::InvalidOperation, error.to_string()))
    });
    Ok(jinja)
}
