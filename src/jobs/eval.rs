//! A model's greedy accuracy. Its solutions become a set, so every miss can be looked at.

use anyhow::{Context as _, Result};

use super::grading::graded_record;
use super::{Context, Draws, Eval, Generate, Report, Sampling, generate};
use crate::analysis::{Bootstrap, Estimate};
use crate::domain::Outcome;
use crate::store::Sources;

impl Eval {
    pub(super) fn generation(&self) -> Generate {
        let Self { set, model, name, selection, max_tokens, template, options } = self.clone();
        let sampling = Sampling { draws: Draws { temperature: 0.0, top_p: 1.0, max_tokens }, template, options };
        Generate { set, model, n: 1, name, without_gold: false, guide: None, width: 1, selection, sampling }
    }
}

pub fn run(spec: &Eval, context: &mut Context) -> Result<Report> {
    generate::run(&spec.generation(), context)?;
    let (store, problems) = (context.store, context.choose(&spec.set, &spec.selection, true)?);
    let is_correct = |row| {
        let verdict = graded_record(store, &row?, &Sources::default())?.candidate.and_then(|solution| solution.verdict);
        anyhow::Ok(verdict.is_some_and(|verdict| verdict.outcome == Outcome::Correct))
    };
    let correct = store.rows(&store.set(&spec.name)?).map(is_correct).collect::<Result<Vec<_>>>()?;
    let cells = correct.iter().map(|&correct| [correct, !correct].map(f64::from)).enumerate();
    let accuracy = Bootstrap::new(correct.len(), spec.selection.seed)
        .counts(cells)
        .estimate(|[right, wrong]| right / (right + wrong));
    let Estimate { value: accuracy, low, high } = accuracy.context("no problem was solved")?;
    Ok(Report::Evaluated { accuracy, low, high, trained_on: context.trained_on(&spec.model, &problems)? })
}
