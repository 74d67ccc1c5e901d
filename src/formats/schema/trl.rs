//! TRL's stepwise supervision: `prompt`, `completions` and `labels`.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{Context, Labelled, Parsed, plain};
use crate::formats::row::Row;

pub fn read(row: &mut Row, context: &mut Context) -> Result<Parsed> {
    let column = row.first(&["completions", "steps"]).unwrap_or("completions");
    let present = |name| row.get(name).is_some_and(|value| !value.is_null());
    ensure!(present(column) && present("labels"), "the row needs both `completions` and `labels`");
    let candidate = plain::candidate(row, column, context)?;
    Ok(Parsed::new(plain::problem(row, context)?, candidate))
}

/// TRL casts labels to integers, so they are booleans and never fractions.
pub fn write(solution: &Labelled) -> Option<Value> {
    let (steps, labels): (Vec<_>, Vec<_>) = solution.known_steps()?.into_iter().unzip();
    Some(json!({ "prompt": solution.record.problem, "completions": steps, "labels": labels }))
}
