//! Rows that hold several solutions to one problem.

use std::collections::VecDeque;

use anyhow::{Context as _, Result, ensure};
use serde_json::Value;

use super::{Context, Parsed, plain};
use crate::domain::{Candidate, Metadata, Splitter, Steps};
use crate::formats::row::Row;
use crate::formats::value;

const EMPTY_SOLUTIONS: &str = "Dropped # empty solution(s), which will not count as wrong answers.";

pub fn column(row: &Row) -> Option<&'static str> {
    let names = ["completions", "responses", "response", "solutions"];
    names.into_iter().find(|name| row.get(name).is_some_and(value::is_list))
}

/// search-and-learn's and Qwen's pools.
pub fn read(row: &mut Row, context: &mut Context) -> Result<Parsed> {
    let column = column(row).context("the row has no list of solutions in `completions` or `response`")?;
    // First, since which column holds the gold depends on the others.
    let problem = plain::problem(row, context)?;
    let texts = row.required(column, |value| value::list(value, Ok))?;
    let scores_column = row.first(&["scores", "pred_score"]).unwrap_or("scores");
    let scores = row.optional(scores_column, |value| value::loose_list(value, Ok))?;
    let scores = scores.unwrap_or_else(|| vec![Value::Null; texts.len()]);
    ensure!(
        scores.len() == texts.len(),
        "`{scores_column}` needs an entry for each solution (solutions: {}, entries: {})",
        texts.len(),
        scores.len()
    );
    let generator = row.text("generator")?;
    let metadata = take_parallel_lists(row, &texts)?;

    let mut solutions = VecDeque::new();
    for (index, ((text, scores), metadata)) in texts.into_iter().zip(scores).zip(metadata).enumerate() {
        match solution(text, scores, context).with_context(|| format!("solution {}", index + 1))? {
            Some(candidate) => solutions.push_back((Candidate { generator: generator.clone(), ..candidate }, metadata)),
            None => context.notes.add(EMPTY_SOLUTIONS, 1),
        }
    }
    Ok(Parsed { problem: Some(problem), solutions })
}

/// Deals out the columns that have an entry for each solution. One that only repeats the solutions is dropped.
fn take_parallel_lists(row: &mut Row, texts: &[Value]) -> Result<Vec<Metadata>> {
    let mut dealt = vec![Metadata::new(); texts.len()];
    row.fields.retain(|column, value| {
        let Some(items) = value.as_array_mut().filter(|items| items.len() == texts.len()) else { return true };
        if items != texts {
            for (metadata, item) in dealt.iter_mut().zip(items.drain(..)) {
                metadata.insert(column.clone(), item);
            }
        }
        false
    });
    dealt.into_iter().map(|fields| Row::from(fields).into_metadata()).collect()
}

fn solution(text: Value, mut scores: Value, context: &mut Context) -> Result<Option<Candidate>> {
    let steps = match (text, &mut scores) {
        (Value::Null, _) => return Ok(None),
        (Value::String(text), Value::Array(scores))
            if context.options.split.is_none() && scores.len() > 1 && scores.len() == text.split("\n\n").count() =>
        {
            as_scored(&text, scores, context)?
        }
        (text, _) => plain::steps(text, context)?,
    };
    if steps.is_empty() {
        return Ok(None);
    }
    let mut candidate = Candidate::new(steps);
    if !scores.is_null() {
        candidate.scores.insert(context.name.clone(), plain::scores(scores, candidate.steps.len())?);
    }
    Ok(Some(candidate))
}

/// The steps that the scores were made for: cut at every blank line, with none of the splitters' rules.
fn as_scored(text: &str, scores: &mut Vec<Value>, context: &mut Context) -> Result<Steps> {
    let pieces = text.split("\n\n").map(str::trim);
    let (mut blank, before) = (pieces.clone().map(str::is_empty), scores.len());
    scores.retain(|_| blank.next() == Some(false));
    context.notes.add("Dropped # blank step(s), each with its score.", before - scores.len());
    Steps::locate(text.to_owned(), pieces.filter(|piece| !piece.is_empty())).context("a step is not in its text")
}

pub fn is_model_solution(value: &Value) -> bool {
    value.get("solution").is_some() && value.get("is_correct").is_some()
}

/// GSM8K's example solutions: an object for each model, named after it.
pub fn read_models(row: &mut Row, context: &mut Context) -> Result<Parsed> {
    let models = row.fields.iter().filter(|(_, value)| is_model_solution(value));
    let models: Vec<_> = models.map(|(model, _)| model.clone()).collect();
    let mut solutions = VecDeque::new();
    for model in models {
        let mut fields = Row::from(row.required(&model, value::object)?);
        let Some(text) = fields.text("solution").with_context(|| format!("`{model}`"))? else {
            context.notes.add(EMPTY_SOLUTIONS, 1);
            continue;
        };
        let steps = context.options.split.as_ref().unwrap_or(&Splitter::Lines).split(&text);
        solutions.push_back((Candidate { generator: Some(model), ..Candidate::new(steps) }, fields.into_metadata()?));
    }
    Ok(Parsed { problem: Some(plain::problem(row, context)?), solutions })
}
