//! ProcessBench: `label` is the index of the first wrong step, from 0, or −1 for none.

use anyhow::{Context as _, Result, ensure};
use serde_json::{Value, json};

use super::{Context, Labelled, Parsed, plain};
use crate::domain::{Label, Labelling, Outcome};
use crate::formats::row::Row;
use crate::formats::value;

pub fn read(row: &mut Row, context: &mut Context) -> Result<Parsed> {
    let first_error = row.required("label", value::integer)?;
    let mut candidate = plain::candidate(row, "steps", context)?.context("`steps` is missing or empty")?;
    let steps = candidate.steps.len() as i64;
    ensure!(
        (-1..steps).contains(&first_error),
        "`label` is {first_error}: it must be the first wrong step, from 0 to {}, or -1 for none",
        steps - 1
    );
    let label = |step| (first_error == -1 || step <= first_error).then(|| Label::hard(step != first_error));
    candidate.labels.insert(context.name.clone(), Labelling::given((0..steps).map(label)));
    Ok(Parsed::new(plain::problem(row, context)?, Some(candidate)))
}

/// `None` where an unknown step could be the first error.
pub fn write(solution: &Labelled) -> Option<Value> {
    let Labelled { record, candidate, .. } = solution;
    let known = solution.known_steps()?;
    let label = match known.iter().position(|&(_, good)| !good) {
        Some(index) => index as i64,
        None if known.len() == candidate.steps.len() => -1,
        None => return None,
    };
    let correct = match candidate.verdict.as_ref().map(|verdict| verdict.outcome) {
        None | Some(Outcome::Undecided) => solution.kept("final_answer_correct"),
        Some(outcome) => Some((outcome == Outcome::Correct).into()),
    };
    Some(json!({
        "id": solution.kept("id").unwrap_or_else(|| json!(record.solution_id())),
        "generator": candidate.generator.as_deref().unwrap_or_default(),
        "problem": record.problem,
        "steps": candidate.steps.iter().collect::<Value>(),
        "final_answer_correct": correct,
        "label": label,
    }))
}
