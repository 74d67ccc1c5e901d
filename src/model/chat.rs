//! Renders a model's chat template.

use anyhow::{Context, Result, ensure};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, Error, ErrorKind, Value};
use serde_json::json;

use super::Tokenizer;

/// Stands in for users' text while a template is rendered, so that the text never passes through Jinja.
pub const HOLE: &str = "\u{f8ff}text\u{f8ff}";

/// The rendered turns, cut at each [`HOLE`]. With `open`, they end with the start of the assistant's reply.
pub fn around_holes(tokenizer: &Tokenizer, turns: &[(&str, String)], open: bool) -> Result<Vec<String>> {
    let source = tokenizer.chat_template.as_ref().context("the model has no chat template")?;
    let variables = json!({
        "messages": Vec::from_iter(turns.iter().map(|(role, content)| json!({ "role": role, "content": content }))),
        "add_generation_prompt": open,
        // Steps are continued as written, so they must not land inside a reasoning block.
        "enable_thinking": false,
        "bos_token": tokenizer.bos_token,
        "eos_token": tokenizer.eos_token,
    });
    let text = jinja()?.render_str(source, Serde(variables)).context("the model's chat template failed")?;
    let around: Vec<_> = text.split(HOLE).map(str::to_owned).collect();
    let holes = turns.iter().filter(|(_, content)| content.contains(HOLE)).count();
    ensure!(around.len() == holes + 1, "the model's chat template drops or repeats a turn");
    Ok(around)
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
