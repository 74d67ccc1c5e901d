//! A field's value as the type that a schema needs. Tables hold only text, so each type is read from text too.

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;

use super::pattern;
use crate::domain::{Label, Metadata};

/// The start of `text`, quoted, for an error message.
pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(40) {
        Some((end, _)) => format!("{:?}", [&text[..end], "…"].concat()),
        None => format!("{text:?}"),
    }
}

pub fn unexpected(value: &Value, expected: &str) -> anyhow::Error {
    let found = match value {
        Value::String(text) => excerpt(text),
        Value::Array(_) => "a list".to_owned(),
        Value::Object(_) => "an object".to_owned(),
        scalar => scalar.to_string(),
    };
    anyhow!("expected {expected}, found {found}")
}

pub fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// Turns CRLF into LF in every text, so that a solution has the same id wherever its file was saved.
pub fn unify_line_ends(value: &mut Value) {
    match value {
        Value::String(text) if text.contains('\r') => *text = text.replace("\r\n", "\n"),
        Value::Array(items) => items.iter_mut().for_each(unify_line_ends),
        Value::Object(members) => members.values_mut().for_each(unify_line_ends),
        _ => {}
    }
}

pub fn text(value: Value) -> Result<String> {
    match value {
        Value::String(text) => Ok(text),
        Value::Number(number) => Ok(number.to_string()),
        other => Err(unexpected(&other, "text")),
    }
}

pub fn number(value: &Value) -> Result<f64> {
    let number = value.as_f64().or_else(|| value.as_str()?.trim().replace('−', "-").parse().ok());
    number.filter(|number| number.is_finite()).ok_or_else(|| unexpected(value, "a finite number"))
}

pub fn integer(value: Value) -> Result<i64> {
    let number = number(&value).ok().filter(|number| number.fract() == 0.0);
    number.map(|number| number as i64).ok_or_else(|| unexpected(&value, "a whole number"))
}

pub fn boolean(value: Value) -> Result<bool> {
    let word = value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_lowercase());
    match word.as_str() {
        "true" | "1" | "yes" => Ok(true),
        "false" | "0" | "no" => Ok(false),
        _ => Err(unexpected(&value, "true or false")),
    }
}

/// A list, or a cell that holds one. Maths such as `[0, 1) is the range` is not.
pub fn is_list(value: &Value) -> bool {
    value.is_array() || value.as_str().is_some_and(|text| pattern!(r#"^\s*\[\s*(?:["'{\[]|\]\s*$)"#).is_match(text))
}

pub fn is_object(value: &Value) -> bool {
    value.is_object() || value.as_str().is_some_and(|text| text.starts_with("{\"") || text == "{}")
}

/// Reads the JSON in a cell, and leaves any other value as it is.
fn decode(value: Value) -> Result<Value> {
    let Some(cell) = value.as_str().filter(|cell| cell.trim_start().starts_with(['[', '{'])) else { return Ok(value) };
    serde_json::from_str(cell).with_context(|| format!("{} must be JSON, with double quotes", excerpt(cell)))
}

pub fn object(value: Value) -> Result<Metadata> {
    match decode(value)? {
        Value::Object(members) => Ok(members),
        other => Err(unexpected(&other, "an object")),
    }
}

pub fn list<T>(value: Value, mut convert: impl FnMut(Value) -> Result<T>) -> Result<Vec<T>> {
    match decode(value)? {
        Value::Array(items) => {
            let convert = |(index, item)| convert(item).with_context(|| format!("item {}", index + 1));
            items.into_iter().enumerate().map(convert).collect()
        }
        other => Err(unexpected(&other, "a list")),
    }
}

/// A list of numbers or words. A cell may hold them loosely, as `+ + -` or `[True, False]`, and one may stand alone.
pub fn loose_list<T>(value: Value, convert: impl FnMut(Value) -> Result<T>) -> Result<Vec<T>> {
    let items = match value {
        _ if is_list(&value) && !value.as_str().is_some_and(|cell| cell.contains('\'')) => value,
        Value::String(cell) => {
            let words = cell.split(|c: char| c.is_whitespace() || "[],;'".contains(c));
            words.filter(|word| !word.is_empty()).collect()
        }
        single => Value::Array(vec![single]),
    };
    list(items, convert)
}

/// One step's label. −1 is refused: where it means bad, 0 means neutral, and here 0 means bad.
pub fn label(value: Value) -> Result<Option<Label>> {
    let word = value.as_str().map(|text| text.trim().to_lowercase());
    let label = match (&value, word.as_deref()) {
        (Value::Null, _) | (_, Some("" | "?" | "unknown" | "unsure" | "null" | "none")) => return Ok(None),
        (Value::Bool(true), _) | (_, Some("+" | "good" | "true")) => Label::hard(true),
        (Value::Bool(false), _) | (_, Some("-" | "bad" | "false")) => Label::hard(false),
        (_, Some("neutral")) => Label { neutral: true, ..Label::hard(true) },
        (Value::Object(members), _) => {
            let member = |name| members.get(name).filter(|member| !member.is_null());
            let flag = |name| member(name).cloned().map(boolean).transpose().with_context(|| format!("`{name}`"));
            let soft = member("soft").map(fraction).transpose().context("`soft`")?;
            match flag("hard")? {
                Some(hard) => Label {
                    hard,
                    soft,
                    neutral: flag("neutral")? == Some(true),
                    inferred: flag("inferred")? == Some(true),
                },
                None if soft.is_none() && members.contains_key("hard") => return Ok(None),
                None => bail!("a label needs `hard`"),
            }
        }
        _ => {
            let expected = "a label (true or false, 1 or 0, + or -, good, neutral or bad, a fraction, or null)";
            let soft = fraction(&value).map_err(|_| unexpected(&value, expected))?;
            Label { soft: (soft.fract() != 0.0).then_some(soft), ..Label::hard(soft > 0.0) }
        }
    };
    Ok(Some(label))
}

pub fn fraction(value: &Value) -> Result<f64> {
    let number = number(value)?;
    ensure!((0.0..=1.0).contains(&number), unexpected(value, "a fraction from 0 to 1"));
    Ok(number)
}
