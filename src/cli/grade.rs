//! `grade`: the checker as a filter, with no workspace.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::Console;
use crate::answer::{self, Reading};
use crate::formats::MAX_ROW_BYTES;

#[derive(Deserialize)]
struct Line<'a> {
    #[serde(borrow)]
    gold: &'a RawValue,
    #[serde(borrow)]
    response: &'a RawValue,
}

pub fn grade(console: &dyn Console) -> Result<()> {
    let (mut input, mut line, mut graded) =
        (BufReader::with_capacity(1 << 16, std::io::stdin()), Vec::new(), Vec::new());
    for number in 1.. {
        line.clear();
        if input.by_ref().take(MAX_ROW_BYTES as u64 + 1).read_until(b'\n', &mut line)? == 0 {
            break;
        }
        let result = grade_line(&line, &mut graded).with_context(|| format!("line {number}"));
        // Before any wait for input, so that a program can write a line and read its verdict.
        if result.is_err() || !input.buffer().contains(&b'\n') {
            console.output(&std::mem::take(&mut graded))?;
        }
        result?;
    }
    Ok(())
}

fn grade_line(line: &[u8], out: &mut Vec<u8>) -> Result<()> {
    ensure!(line.len() <= MAX_ROW_BYTES, "it is longer than the limit of {} MiB", MAX_ROW_BYTES >> 20);
    let line = std::str::from_utf8(line)?.trim_start_matches('\u{feff}').trim();
    if line.is_empty() {
        return Ok(());
    }
    let Line { gold, response } = serde_json::from_str(line).context("each line needs `gold` and `response`")?;
    let verdict = answer::grade(text(gold)?.as_deref(), &text(response)?.unwrap_or_default(), Reading::Guess);
    let (span, answer) = verdict.answer.map(|answer| ([answer.span.start, answer.span.end], answer.text)).unzip();
    serde_json::to_writer(
        &mut *out,
        &serde_json::json!({ "answer": answer, "outcome": verdict.outcome, "rule": verdict.rule, "span": span }),
    )?;
    out.push(b'\n');
    Ok(())
}

/// A number is taken as it is written, so that it keeps all its digits.
fn text(value: &RawValue) -> Result<Option<String>> {
    match value.get().as_bytes() {
        [b'"' | b'n', ..] => Ok(serde_json::from_str(value.get())?),
        [b'[' | b'{', ..] => bail!("`gold` and `response` must be text or numbers"),
        _ => Ok(Some(value.get().to_owned())),
    }
}
