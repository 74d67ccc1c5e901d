//! Rows of problems, with or without a solution: the fields that most formats share.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result, bail, ensure};
use serde_json::Value;

use super::{Context, Parsed};
use crate::domain::{Candidate, Labelling, Name, Provenance, Record, Steps};
use crate::formats::row::Row;
use crate::formats::{gold, pattern, value};

/// The names that each field goes by, in order of preference.
pub const PROBLEM: &[&str] = &["problem", "question", "input", "query", "prompt"];
pub const GOLD: &[&str] = &[
    "gold",
    "final_answer",
    "answer",
    "target",
    "gold_answer",
    "expected_answer",
    "ground_truth_answer",
    "ground_truth",
];
pub const REFERENCE: &[&str] = &["reference", "solution", "ground_truth_solution", "response"];

pub fn read_problem(row: &mut Row, context: &mut Context) -> Result<Parsed> {
    Ok(Parsed::new(problem(row, context)?, None))
}

pub fn read_solution(row: &mut Row, context: &mut Context) -> Result<Parsed> {
    let column = row.first(&["steps"]).or_else(|| response_column(row)).or_else(|| row.first(&["solution"]));
    let candidate = candidate(row, column.unwrap_or("steps"), context)?;
    Ok(Parsed::new(problem(row, context)?, candidate))
}

/// A response beside a gold answer is a model's attempt. With none beside it, as in MetaMATH, it is the reference.
pub fn response_column(row: &Row) -> Option<&'static str> {
    row.first(GOLD).and(row.first(&["response", "completion"]))
}

/// Takes the problem, its gold and its reference.
pub fn problem(row: &mut Row, context: &mut Context) -> Result<Record> {
    let column = problem_column(row)?;
    let mut text = row.text(column)?.with_context(|| format!("`{column}` is empty"))?;
    if let Some(body) = (column == "question").then(|| row.text("body")).transpose()?.flatten() {
        let stop = if body.trim_end().ends_with(['.', '!', '?', ',', ':', ';']) { "" } else { "." };
        text = format!("{}{stop} {}", body.trim(), text.trim());
    }
    about(text, row, context)
}

pub fn problem_column(row: &Row) -> Result<&'static str> {
    row.first(PROBLEM).with_context(|| {
        format!("no column holds the problem: the columns are {}; name one with --map problem=COLUMN", row.columns())
    })
}

/// Takes the gold and the reference of a problem whose text is known.
pub fn about(problem: String, row: &mut Row, context: &mut Context) -> Result<Record> {
    ensure!(!problem.trim().is_empty(), "the problem is empty");
    let answer = row.first(GOLD).map(|column| gold::take(row, column, &mut context.notes)).transpose()?.flatten();
    let (gold, worked) = answer.map(gold::in_answer).unwrap_or_default();
    let column = row.first(REFERENCE).filter(|column| row.get(column).is_some_and(Value::is_string));
    let reference = match worked {
        Some(worked) if column != Some("reference") => Some(worked),
        _ => column.map(|column| row.text(column)).transpose()?.flatten(),
    };
    let gold = gold.or_else(|| gold::in_solution(reference.as_ref()?));
    let unstated = usize::from(gold.is_none() && reference.is_some());
    context.notes.add("Found no gold answer in # worked solution(s), since none is stated.", unstated);
    Ok(Record { problem, gold, reference, ..Record::default() })
}

/// Takes the solution in `column`, with its generator, labels and scores. `None` if it has no steps.
pub fn candidate(row: &mut Row, column: &str, context: &mut Context) -> Result<Option<Candidate>> {
    let steps = row.optional(column, |value| steps(value, context))?;
    steps.map_or(Ok(None), |steps| with_sources(steps, row, context))
}

/// A list is taken as it is, and a text is split.
pub fn steps(value: Value, context: &Context) -> Result<Steps> {
    Ok(if value::is_list(&value) {
        context.join(value::list(value, value::text)?)
    } else {
        context.split(&value::text(value)?)
    })
}

pub fn with_sources(steps: Steps, row: &mut Row, context: &Context) -> Result<Option<Candidate>> {
    let count = steps.len();
    let mut candidate = Candidate::new(steps);
    candidate.generator = row.text("generator")?;
    if row.get("outcome").is_some_and(|outcome| outcome == "truncated") {
        candidate.provenance = Provenance::Truncated;
    }
    let labels = row.optional("labels", |value| by_source(value, context, |value| labels(value, count)))?;
    let scores = row.optional("scores", |value| by_source(value, context, |value| scores(value, count)))?;
    (candidate.labels, candidate.scores) = (labels.unwrap_or_default(), scores.unwrap_or_default());
    Ok((count > 0).then_some(candidate))
}

/// An object holds named sources. Anything else is one source, which takes the set's name.
fn by_source<T>(value: Value, context: &Context, convert: impl Fn(Value) -> Result<T>) -> Result<BTreeMap<String, T>> {
    if !value::is_object(&value) {
        return Ok(BTreeMap::from([(context.name.clone(), convert(value)?)]));
    }
    let sources = value::object(value)?.into_iter().filter(|(_, value)| !value.is_null());
    let source = |(name, value): (String, Value)| {
        name.parse::<Name>()?;
        let converted = convert(value).with_context(|| format!("`{name}`"))?;
        Ok((name, converted))
    };
    sources.map(source).collect()
}

fn labels(value: Value, steps: usize) -> Result<Labelling> {
    let labels = value::loose_list(value, value::label)?;
    ensure!(labels.len() == steps, "each step needs one label (steps: {steps}, labels: {})", labels.len());
    Ok(Labelling::given(labels))
}

pub fn scores(value: Value, steps: usize) -> Result<Vec<f64>> {
    if value.as_str().is_some_and(|cell| pattern!(r"^-?[0-9]+,[0-9]+$").is_match(cell)) {
        bail!(value::unexpected(&value, "a number with a decimal point, or a list in brackets"));
    }
    let scores = value::loose_list(value, |score| value::number(&score))?;
    ensure!(
        scores.len() == steps || scores.len() == 1,
        "give one score for each step, or one for the solution (steps: {steps}, scores: {})",
        scores.len()
    );
    Ok(scores)
}
