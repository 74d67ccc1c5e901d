//! Renders a model's chat template.

use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, Error, ErrorKind, Value};
use regex::Regex;
use serde_json::json;

use super::Tokenizer;

/// Stands in for users' text while a template is rendered, so that the text never passes through Jinja.
pub const HOLE: &str = "\u{f8ff}text\u{f8ff}";

/// The rendered turns, cut at each [`HOLE`]. With `open`, they end with the start of the assistant's reply.
pub fn around_holes(tokenizer: &Tokenizer, turns: &[(&str, String)], open: bool) -> Result<Vec<String>> {
    let source = tokenizer.chat_template.as_ref().context("the model has no chat template")?;
    let mut variables = json!({
        "messages": Vec::from_iter(turns.iter().map(|(role, content)| json!({ "role": role, "content": content }))),
        "add_generation_prompt": open,
        // Steps are continued as written, so they must not land inside a reasoning block.
        "enable_thinking": false,
    });
    for (name, token) in &tokenizer.named_tokens {
        variables[name] = token.as_str().into();
    }
    let source = without_generation_tags(source);
    let text = jinja()?.render_str(&source, Serde(variables)).context("the model's chat template failed")?;
    let around: Vec<_> = text.split(HOLE).map(str::to_owned).collect();
    let holes = turns.iter().filter(|(_, content)| content.contains(HOLE)).count();
    ensure!(around.len() == holes + 1, "the model's chat template drops or repeats a turn");
    Ok(around)
}

/// Whether the model was tuned to chat: it has a chat template, and a reply in that ends with one of its end tokens.
///
/// Qwen's base models ship their chat sibling's template, whose `<|im_end|>` they never learnt to write.
pub fn is_chat_model(tokenizer: &Tokenizer) -> Result<bool> {
    if tokenizer.chat_template.is_none() {
        return Ok(false);
    }
    let turns = [("user", HOLE.to_owned()), ("assistant", HOLE.to_owned())];
    // A template that cannot write this exchange may still write the prompt, and says why if it cannot.
    let Ok(around) = around_holes(tokenizer, &turns, false) else { return Ok(true) };
    let closing = tokenizer.added_tokens_in(&around[2])?;
    Ok(closing.is_empty() || closing.into_iter().any(|token| tokenizer.ends_turn(token)))
}

/// `{% generation %}` only marks the assistant's words for a training mask, so it becomes a block that always renders.
fn without_generation_tags(source: &str) -> String {
    static TAG: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})").expect("the pattern is valid"));
    let replace = |tag: &regex::Captures| {
        let keyword = if tag.get(2).is_some() { "endif" } else { "if true" };
        [&tag[1], keyword, &tag[3]].concat()
    };
    TAG.replace_all(source, replace).into_owned()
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
