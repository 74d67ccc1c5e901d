//! Keeps labels current.
//!
//! Each label records its [`Basis`]. When a gold, a worked solution, an override or the checker changes, the store marks
//! the problem as stale, and this works its labels out again with no model. Every request that reads labels, and every
//! job, comes here first. A label that would need a model, or something that has been removed, becomes unknown.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result};

use super::combine::Combiner;
use super::grading::{Grader, Labeller};
use super::references::{self, ReferenceRows, worked_solution};
use super::{Monitor, Progress, Unit};
use crate::analysis::methods::Explained;
use crate::analysis::rule::Rule;
use crate::domain::{Derivation, Sampler, Steps, Strategy};
use crate::store::{Basis, Dependent, Key, LabelRecord, Problem, Refresh, Source, Store};

const SET_REMOVED: &str = "The correct solutions may have changed, and the set that they came from has been removed.";
const NLI_OUTDATED: &str = "The correct solutions have changed since the model compared them. Annotate again.";

pub fn keep_current(store: &Store, monitor: &dyn Monitor) -> Result<()> {
    let Some(refresh) = store.refresh()? else { return Ok(()) };
    let sources: HashMap<_, _> = store.label_sources()?.into_iter().map(|source| (source.key, source)).collect();
    let mut pass = Pass { store, refresh: &refresh, reference_rows: HashMap::new(), combiners: HashMap::new() };
    for (&problem, done) in refresh.problems.iter().zip(0..) {
        if done % 64 == 63 {
            let total = refresh.problems.len() as u64;
            monitor.report(Progress::of("bringing labels up to date", done, total, Unit::Percent), None)?;
        }
        // Combined labels come after their sources: last, and among themselves oldest first.
        let mut by_source = BTreeMap::<_, Vec<_>>::new();
        for dependent in refresh.dependents(problem)? {
            by_source.entry((dependent.basis.combines, dependent.source)).or_default().push(dependent);
        }
        for ((_, source), dependents) in by_source {
            // The records of removed labels stay until their space is given back.
            let Some(source) = sources.get(&source) else { continue };
            pass.relabel(source, &store.problem(problem)?, dependents)
                .with_context(|| format!("cannot bring the labels {} up to date", source.info.name))?;
        }
    }
    refresh.finish()
}

struct Pass<'a> {
    store: &'a Store,
    refresh: &'a Refresh<'a>,
    /// By set.
    reference_rows: HashMap<Key, ReferenceRows>,
    /// By the source that they make.
    combiners: HashMap<Key, Combiner<'a>>,
}

impl<'a> Pass<'a> {
    /// `dependents` are all of one source and one problem.
    fn relabel(&mut self, source: &'a Source, problem: &Problem, mut dependents: Vec<Dependent>) -> Result<()> {
        dependents.retain(|dependent| dependent.basis.combines || !dependent.basis.is_current(problem));
        let Some(derivation) = source.info.origin.derivation().filter(|_| !dependents.is_empty()) else {
            return Ok(());
        };
        let labels = Labels { store: self.store, refresh: self.refresh, source, problem, dependents };
        match derivation {
            Derivation::Rollouts { strategy, sampler } => labels.regrade(strategy, &sampler.clone().current()),
            Derivation::Rule { references } => labels.apply_rule(self.correct_solutions(source, references, problem)?),
            Derivation::Nli { references } => labels.check_nli(self.correct_solutions(source, references, problem)?),
            Derivation::Combined { how, from } => {
                let new_combiner = || Combiner::new(self.store, source, how, &from);
                labels.recombine(self.combiners.entry(source.key).or_insert_with(new_combiner))
            }
        }
    }

    /// `None` if the set that `source` took them from has been removed.
    fn correct_solutions(&mut self, source: &Source, set: &str, problem: &Problem) -> Result<Option<Vec<Steps>>> {
        let Some(&key) = source.inputs.first() else { return Ok(None) };
        if !self.reference_rows.contains_key(&key) {
            let Some(set) = self.store.set(set).ok().filter(|set| set.key == key) else { return Ok(None) };
            let rows = ReferenceRows::read(self.store, &set, |problem| self.refresh.problems.contains(&problem))?;
            self.reference_rows.insert(key, rows);
        }
        self.reference_rows[&key].correct_solutions(self.store, problem).map(Some)
    }
}

/// One source's labels for the solutions of one problem.
struct Labels<'a> {
    store: &'a Store,
    refresh: &'a Refresh<'a>,
    source: &'a Source,
    problem: &'a Problem,
    dependents: Vec<Dependent>,
}

impl Labels<'_> {
    fn regrade(&self, strategy: Strategy, sampler: &Sampler) -> Result<()> {
        let grader = Grader::new(self.store, &self.problem.text, self.problem.gold.clone());
        let mut labeller = Labeller::new(grader, sampler, strategy);
        self.replace_each(|_, old| {
            let evidence = old.evidence.as_ref().context("the database is damaged: a label has no evidence")?;
            Ok(labeller.label(&evidence.steps, evidence.provenance, evidence.n)?.record)
        })
    }

    fn apply_rule(&self, correct: Option<Vec<Steps>>) -> Result<()> {
        let rule = correct.as_deref().map(Rule::new);
        self.replace_each(|dependent, _| {
            let steps = self.store.solution(dependent.solution)?.1;
            Ok(rule
                .as_ref()
                .map_or_else(|| Explained::unknown(steps.len(), SET_REMOVED), |rule| rule.label(&steps))
                .into())
        })
    }

    /// Only the model could label them again, so they stand if the solutions that it compared them with still do.
    fn check_nli(&self, correct: Option<Vec<Steps>>) -> Result<()> {
        self.replace_each(|dependent, old| {
            let steps = self.store.solution(dependent.solution)?.1;
            let Some(correct) = &correct else { return Ok(Explained::unknown(steps.len(), SET_REMOVED).into()) };
            let still_stands = match dependent.basis.references {
                Some(compared) => compared == references::digest(&references::for_nli(correct, &steps)),
                // Format 2 did not record them, and used a worked solution whatever it answered.
                None => {
                    dependent.basis.version == self.problem.version
                        && worked_solution(self.problem) == self.problem.reference.as_deref()
                }
            };
            Ok(if still_stands { old.clone() } else { Explained::unknown(steps.len(), NLI_OUTDATED).into() })
        })
    }

    fn recombine(&self, combiner: &Combiner) -> Result<()> {
        self.replace_each(|dependent, old| {
            let standing = dependent.basis.is_current(self.problem).then_some(old);
            Ok(combiner.label(self.store, dependent.solution, standing)?.into())
        })
    }

    fn replace_each(&self, mut work_out: impl FnMut(&Dependent, &LabelRecord) -> Result<LabelRecord>) -> Result<()> {
        let Basis { version, checker, .. } = Basis::of(self.problem);
        for dependent in &self.dependents {
            let old = self.store.label_record(self.source, dependent.solution)?;
            let old = old.context("the database is damaged: a label is missing")?;
            let new = work_out(dependent, &old)?;
            self.refresh.replace(dependent, &old, &new, Basis { version, checker, ..dependent.basis })?;
        }
        Ok(())
    }
}

impl From<Explained> for LabelRecord {
    fn from(Explained { labels, notes }: Explained) -> Self {
        Self { labels, evidence: None, notes: Some(notes) }
    }
}
