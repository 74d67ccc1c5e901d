//! The released Math-Shepherd data: `input` ends each step with a tag, and `label` has a sign in its place.

use anyhow::{Context as _, Result, bail};
use serde_json::{Value, json};

use super::{Context, Labelled, Parsed, opening, plain};
use crate::domain::Label;
use crate::formats::row::Row;
use crate::formats::{Notes, pattern, value};

const TAG: &str = "ки";
const SPACED_TAG: &str = " ки";
const STRAY_TAGS: &str = "Dropped # stray tag(s).";

type Step<'a> = (&'a str, Option<Label>);

pub fn is_input(value: &Value) -> bool {
    value.as_str().is_some_and(|input| pattern!(r"(?m)\sки\s*$|\sStep 1:").is_match(input))
}

pub fn read(row: &mut Row, context: &mut Context) -> Result<Parsed> {
    let (input, label) = (row.required("input", value::text)?, row.required("label", value::text)?);
    let mut steps = Vec::new();
    for (text, label) in walk(&input, &label, &mut context.notes)? {
        push_steps(&mut steps, text, label);
    }
    let first = steps.first_mut().context("`input` is empty")?;
    let (problem, step) = opening::part(first.0, row, context)?;
    first.0 = step;
    let unlabelled = steps.iter().filter(|(_, label)| label.is_none()).count();
    context.notes.add("Left # step(s) unknown, for want of a tag or a sign.", unlabelled);
    Ok(Parsed::new(plain::about(problem.to_owned(), row, context)?, context.labelled(&steps)))
}

/// Cuts `label` wherever it differs from `input`. Steps are full of signs and Russian is full of tags, so only a
/// difference marks a step's end.
fn walk<'a>(mut input: &str, mut label: &'a str, notes: &mut Notes) -> Result<Vec<Step<'a>>> {
    let ends_line = |rest: &str| rest.is_empty() || rest.starts_with('\n');
    let (mut pieces, mut uncut) = (Vec::new(), label);
    loop {
        let same = input.bytes().zip(label.bytes()).take_while(|(a, b)| a == b).count();
        let same = input.floor_char_boundary(same);
        let text = &uncut[..uncut.len() - label.len() + same];
        let (tag, sign) = (input[same..].trim_start_matches(' '), label[same..].trim_start_matches(' '));
        let after_sign = sign.strip_prefix(['+', '-']);
        (input, label) = match (tag.strip_prefix(TAG), after_sign) {
            (Some(input), Some(label)) => (input, label),
            (Some(input), None) if ends_line(input) => (input, sign),
            (None, Some(label)) if ends_line(label) => (tag, label),
            (Some(rest), None) => {
                notes.add(STRAY_TAGS, 1);
                (input, label) = (rest.trim_start_matches(' '), sign);
                continue;
            }
            _ if tag.trim().is_empty() && sign.trim().is_empty() => {
                pieces.extend((!text.trim().is_empty()).then_some((text.trim_end(), None)));
                return Ok(pieces);
            }
            _ => bail!(
                "`input` has {} where `label` has {}: they may differ only in their tags and signs",
                value::excerpt(tag),
                value::excerpt(sign)
            ),
        };
        uncut = label;
        match text.strip_suffix(' ').unwrap_or(text) {
            text if text.trim().is_empty() => notes.add(STRAY_TAGS, 1),
            text => pieces.push((text, after_sign.map(|_| Label::hard(sign.starts_with('+'))))),
        }
    }
}

/// A piece holds several steps where tags are missing. Its label belongs to the last of them.
fn push_steps<'a>(steps: &mut Vec<Step<'a>>, piece: &'a str, label: Option<Label>) {
    let mut rest = piece.strip_prefix(['\n', ' ']).filter(|_| !steps.is_empty()).unwrap_or(piece);
    let untagged = |text: &'a str| text.strip_suffix(SPACED_TAG).unwrap_or(text);
    while let Some(end) = rest.contains('\n').then(|| rest.find(&format!("\nStep {}:", steps.len() + 2))).flatten() {
        if rest[..end].trim().is_empty() {
            break;
        }
        steps.push((untagged(&rest[..end]), None));
        rest = &rest[end + 1..];
    }
    steps.push((untagged(rest), label));
}

pub fn write(solution: &Labelled) -> Option<Value> {
    let (problem, steps) = (&solution.record.problem, solution.known_steps()?);
    let (mut input, mut label) = (problem.clone(), problem.clone());
    for (index, &(step, good)) in steps.iter().enumerate() {
        let separator = if index == 0 { " " } else { "\n" };
        input.extend([separator, step, SPACED_TAG]);
        label.extend([separator, step, if good { " +" } else { " -" }]);
    }
    let line = json!({ "input": input, "label": label, "task": solution.kept("task").unwrap_or_else(|| "".into()) });
    Some(opening::with_problem(line, problem, steps[0].0))
}
