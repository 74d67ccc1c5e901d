//! A model's greedy accuracy. Its solutions become a set, so every miss can be looked at.

use anyhow::{Context as _, Result};

use super::grading::graded_record;
use super::select::{Chosen, choose, signatures};
use super::{Context, Draws, Eval, Generate, Report, Sampling, Selection, generate};
use crate::analysis::{Bootstrap, Estimate, Twins};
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
    let store = context.store;
    let problems = choose(store, &store.set(&spec.name)?, &Selection::default(), |_| Ok(()))?;
    let is_correct = |problem: &Chosen| {
        let record = graded_record(store, &problem.rows[0], &Sources::default())?;
        let verdict = record.candidate.and_then(|solution| solution.verdict);
        anyhow::Ok(verdict.is_some_and(|verdict| verdict.outcome == Outcome::Correct))
    };
    let correct = problems.iter().map(is_correct).collect::<Result<Vec<_>>>()?;
    // Over the same groups and draws as `compare`, so that the two give one interval.
    let signatures = signatures(store, &problems)?;
    let (units, count) = Twins::among(&signatures.iter().collect::<Vec<_>>()).numbered();
    let accuracy = Bootstrap::new(count, 0).mean(units.into_iter().zip(correct.into_iter().map(f64::from)));
    let Estimate { value: accuracy, low, high } = accuracy.context("no problem was solved")?;
    Ok(Report::Evaluated { accuracy, low, high, trained_on: context.trained_on(&spec.model, &problems)? })
}
