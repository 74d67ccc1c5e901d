//! Rows of problems, with or without a solution: the fields that most formats share.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result, bail, ensure};
use serde_json::Value;

use super::{Context, Parsed};
use crate::domain::{Candidate, GoldSource, Labelling, Name, Provenance, Record, Steps};
use crate::formats::row::Row;
use crate::formats::{gold, pattern, value};

/// The names that each field goes by, in order of preference.
pub const PROBLEM: &[&str] = &["problem", "question", "input", "query", "prompt"];
/// Those that can only be the gold come first, since `answer` beside one of them is often a model's.
pub const GOLD: &[&str] = &[
    "gold",
    "gold_answer",
    "ground_truth_answer",
    "expected_answer",
    "correct_answer",
    "true_answer",
    "reference_answer",
    "gt_answer",
    "ground_truth",
    "gt",
    "final_answer",
    "answer",
    "target",
];
pub const REFERENCE: &[&str] = &["reference", "solution", "ground_truth_solution"];

pub fn read_problem(row: &mut Row, context: &mut Context) -> Result<Parsed> {
    // Among problems alone, and nowhere else, a response is the worked solution.
    if row.first(REFERENCE).is_none() && row.get("response").is_some_and(Value::is_string) {
        let response = row.take("response");
        row.fields.insert("solution".to_owned(), response);
    }
    Ok(Parsed::new(problem(row, context)?, None))
}

pub fn read_solution(row: &mut Row, context: &mut Context) -> Result<Parsed> {
    let column = row.first(&["steps"]).or_else(|| response_column(row)).or_else(|| row.first(&["solution"]));
    let candidate = candidate(row, column.unwrap_or("steps"), context)?;
    Ok(Parsed::new(problem(row, context)?, candidate))
}

/// A response is a model's attempt, whose answer must never become the gold. Only MetaMATH's is a worked solution.
pub fn response_column(row: &Row) -> Option<&'static str> {
    let tells_of_a_run = row.first(&["generator", "model", "is_correct", "correct"]).is_some();
    let response = row.first(&["response", "completion"]).filter(|_| !is_metamath(row));
    response.or_else(|| row.first(&["solution"]).filter(|_| tells_of_a_run))
}

/// MetaMATH has `query` and `response`, and no column that could be a gold or that tells of a model's run.
fn is_metamath(row: &Row) -> bool {
    let suspect = pattern!(
        r"(?i)answer|gold|truth|\bgt|label|target|expect|solution|result|correct|model|generator|score|pred|reward"
    );
    row.has("query") && !row.fields.keys().any(|column| suspect.is_match(column))
}

fn gold_column(row: &Row) -> Option<&'static str> {
    // In the output of Qwen's evaluation, `gt` is a mangled copy of `answer`.
    let is_from_qwen = row.has("answer") && (row.has("gt_cot") || row.get("response").is_some_and(value::is_list));
    let is_usable = |column: &&str| *column != "gt" || !is_from_qwen;
    GOLD.iter().copied().filter(is_usable).find(|column| row.has(column))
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
    let answer = gold_column(row).map(|column| gold::take(row, column, &mut context.notes)).transpose()?.flatten();
    let (gold, worked) = answer.map(gold::in_answer).unwrap_or_default();
    let column = row.first(REFERENCE).filter(|column| row.get(column).is_some_and(Value::is_string));
    let reference = match worked {
        Some(worked) if column != Some("reference") => Some(worked),
        _ => column.map(|column| row.text(column)).transpose()?.flatten(),
    };
    let gold_source = if gold.is_some() { GoldSource::Stated } else { GoldSource::Derived };
    let gold = gold.or_else(|| gold::in_solution(reference.as_ref()?));
    // With no gold there is no source of it, and records that differ only in that should be equal.
    let gold_source = if gold.is_some() { gold_source } else { GoldSource::default() };
    let unstated = usize::from(gold.is_none() && reference.is_some());
    context.notes.add("Found no gold answer in # worked solution(s), since none is stated.", unstated);
    Ok(Record { problem, gold, gold_source, reference, ..Record::default() })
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
