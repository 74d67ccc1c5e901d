//! Gold answers as data sets write them: a number, a text, or the end of a worked solution.

use anyhow::{Result, bail};
use serde_json::Value;

use super::row::Row;
use super::{Notes, pattern, value};
use crate::answer::{Reading, extract, marks_answer};

/// Takes the column `name` as text. A text is left as written, and a number keeps its digits.
pub fn take(row: &mut Row, name: &str, notes: &mut Notes) -> Result<Option<String>> {
    let digits = row.written_digits(name).cloned();
    let decimal_comma = row.decimal_comma;
    let gold = row.optional(name, |value| match value {
        Value::Number(number) => Ok(plain_number(&digits.unwrap_or_else(|| number.to_string()))),
        Value::Bool(truth) => Ok(truth.to_string()),
        Value::Array(ref parts) => {
            notes.add("Read # list(s) of gold answers as one answer with several parts.", usize::from(parts.len() > 1));
            Ok(value::list(value, value::text)?.join(", "))
        }
        Value::String(text) if decimal_comma => with_decimal_point(text, notes),
        other => value::text(other),
    })?;
    Ok(gold.filter(|gold| !gold.trim().is_empty()))
}

fn with_decimal_point(text: String, notes: &mut Notes) -> Result<String> {
    if pattern!(r"^-?[1-9][0-9]{0,2},[0-9]{3}$").is_match(&text) {
        let (whole, decimal) = (text.replace(',', ""), text.replace(',', "."));
        bail!("in a file with semicolons {text} could mean {whole} or {decimal}: write one of those");
    }
    if pattern!(r"^-?[1-9][0-9]{0,2}\.[0-9]{3}$").is_match(&text) {
        let note = "Read the point in # gold answer(s) like 1.240 as a decimal mark. If it marks thousands, remove it.";
        notes.add(note, 1);
    }
    if !pattern!(r"^-?(?:[0-9]+|[1-9][0-9]{0,2}(?:[.\s][0-9]{3})+),[0-9]+$").is_match(&text) {
        return Ok(text);
    }
    notes.add("Read the comma in # gold answer(s) as a decimal mark, because the file has semicolons.", 1);
    Ok(text.replace(|c: char| c == '.' || c.is_whitespace(), "").replace(',', "."))
}

/// The gold and the worked solution that an answer column holds. GSM8K's holds both.
pub fn in_answer(text: String) -> (Option<String>, Option<String>) {
    if !marks_answer(&text) {
        let placeholder = ["n/a", "#n/a", "nan", "null"].iter().any(|word| word.eq_ignore_ascii_case(text.trim()));
        return ((!placeholder).then(|| plain_number(&text)), None);
    }
    let gold = in_solution(&text);
    let words = |text: &str| text.split_whitespace().count();
    // More than "The final answer is" around it makes it a solution.
    let worked = text.trim().contains('\n') || words(&text) > gold.as_deref().map_or(0, words) + 4;
    (gold, worked.then_some(text))
}

/// Only a stated answer becomes a gold, never a guess.
pub fn in_solution(text: &str) -> Option<String> {
    extract(text, Reading::Stated).map(|answer| plain_number(&answer.text)).filter(|gold| !gold.is_empty())
}

/// `18.0` as `18`, and `1,000` as `1000`. Anything but a number is only trimmed.
fn plain_number(text: &str) -> String {
    let text = text.trim();
    // A spreadsheet groups digits with a no-break space. A plain one may part two numbers.
    if !pattern!(r"^[-−]?(?:[1-9][0-9]{0,2}(?:[,\u{a0}\u{202f}][0-9]{3})+|[0-9]+)(?:\.[0-9]+)?$").is_match(text) {
        return text.to_owned();
    }
    let whole = text.split_once('.').filter(|(_, decimals)| decimals.bytes().all(|digit| digit == b'0'));
    whole.map_or(text, |(whole, _)| whole).replace([',', '\u{a0}', '\u{202f}'], "").replace('−', "-")
}
