//! Parting a problem from its first step, in formats that run the two together.

use anyhow::{Context as _, Result};
use serde_json::Value;

use super::Context;
use crate::formats::pattern;
use crate::formats::row::Row;

/// The problem and the step. A `problem` field beside the text settles where they meet.
pub fn part<'a>(text: &'a str, row: &mut Row, context: &mut Context) -> Result<(&'a str, &'a str)> {
    if let Some(problem) = row.text("problem")? {
        let step = text.strip_prefix(&problem).context("the first step does not follow the text in `problem`")?;
        return Ok((&text[..problem.len()], step.strip_prefix([' ', '\n']).unwrap_or(step)));
    }
    if let Some(parts) = at_marker(text) {
        return Ok(parts);
    }
    let end = guess_end(text).context("cannot tell where the problem ends: the first step has no `Step 1:`")?;
    context.notes.add("Guessed where the problem ends in # row(s) with no `Step 1:`.", 1);
    Ok((&text[..end], text[end..].trim_start()))
}

/// Adds `problem` to a line whose problem could not otherwise be told from its first step.
pub fn with_problem(mut line: Value, problem: &str, first_step: &str) -> Value {
    if at_marker(&format!("{problem} {first_step}")) != Some((problem, first_step)) {
        line["problem"] = problem.into();
    }
    line
}

/// The last marker is the solution's, since a problem may list steps of its own.
fn at_marker(text: &str) -> Option<(&str, &str)> {
    let marker = pattern!(r"\s(?:[#*]+ ?)?(?:[Ss]tep|STEP) ?1 ?:(?:\s*[Ss]tep 1:)*").find_iter(text).last()?;
    let (problem, step) = text.split_at(marker.start());
    Some((problem, &step[step.ceil_char_boundary(1)..]))
}

/// After the last sentence that asks or instructs, or the last figure. Failing that, before the last sentence.
fn guess_end(text: &str) -> Option<usize> {
    let text = text.trim_end();
    let sentence_ends = pattern!(r#"(?:[.?!][$)"]*|\[/asy\])\s|\n"#).find_iter(text).map(|end| end.end());
    let asks = pattern!(concat!(
        r"\?\W*$|\[/asy\]|^\W*(?:Find|Compute|Calculate|Determine|Evaluate|Simplify|Solve|Express|Give|Enter|Round|Write)\b",
        r"|, (?:find|compute|calculate|determine|evaluate)\b"
    ));
    let (mut start, mut last_request) = (0, None);
    for end in sentence_ends {
        if asks.is_match(&text[start..end]) {
            last_request = Some(end);
        }
        start = end;
    }
    // A problem of one sentence may end in maths, with no full stop.
    let after_maths = || Some(pattern!(r"(?:\$|\\\])\s[A-Z]").find(text)?.end() - 1);
    let end = last_request.or((start > 0).then_some(start)).or_else(after_maths)?;
    Some(text[..end].trim_end().len())
}
