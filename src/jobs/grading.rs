//! Verdicts on stored text, and labels from stored rollouts. Nothing here samples.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use anyhow::Result;

use crate::analysis::{self, Outline};
use crate::answer::{Checker, Reading, terminal_steps};
use crate::domain::{
    Answer, Digest, Evidence, Outcome, Override, ProblemId, Provenance, Record, Rollout, Sampler, Steps, Strategy,
    Verdict, reply_start,
};
use crate::store::{LabelRecord, Row, Sources, Store};

/// A row's record, with the checker's verdict on its solution.
pub fn graded_record(store: &Store, row: &Row, sources: &Sources) -> Result<Record> {
    let mut record = store.record(row, sources)?;
    if let Some(candidate) = &mut record.candidate {
        let grader = Grader::new(store, &record.problem, record.gold.clone());
        candidate.verdict = Some(grader.verdict(candidate.steps.text(), candidate.provenance)?);
    }
    Ok(record)
}

/// Grades responses to one problem.
pub struct Grader<'a> {
    store: &'a Store,
    pub problem: ProblemId,
    checker: Checker,
}

impl<'a> Grader<'a> {
    pub fn new(store: &'a Store, problem: &str, gold: Option<String>) -> Self {
        Self { store, problem: store.problem_id(problem), checker: Checker::new(gold) }
    }

    /// A person's word comes first. Otherwise a truncated response is a miss, whatever it had written so far.
    pub fn verdict(&self, response: &str, provenance: Provenance) -> Result<Verdict> {
        let checked = || {
            self.checker.grade(response, if provenance == Provenance::File { Reading::Guess } else { Reading::Stated })
        };
        let truncated = |rule: &str| Verdict { answer: None, outcome: Outcome::Truncated, rule: rule.into() };
        Ok(match self.store.override_of(self.problem, response)? {
            Some(Override::Outcome(outcome)) => {
                Verdict { outcome, rule: "outcome set by a person".into(), ..checked() }
            }
            Some(Override::Answer(text)) => {
                let outcome = self.checker.grade(&format!("\\boxed{{{text}}}"), Reading::Stated).outcome;
                let span = response.rfind(&text).map_or(0..0, |start| start..start + text.len());
                Verdict { answer: Some(Answer { text, span }), outcome, rule: "answer read by a person".into() }
            }
            None if reply_start(response, false).is_none() => truncated("never closed <think>"),
            None if provenance == Provenance::Truncated => truncated("ran out of tokens"),
            None => checked(),
        })
    }
}

/// Labels one problem's solutions from its stored rollouts. Each prefix is read and graded once, when it is first needed.
pub struct Labeller<'a> {
    pub grader: Grader<'a>,
    sampler: &'a Sampler,
    strategy: Strategy,
    /// By prefix, then by rollout index. An interrupted job may have left gaps.
    verdicts: HashMap<Digest, Vec<Option<Verdict>>>,
}

/// A solution's labels as far as the rollouts in hand go. A step that needs more is unknown.
pub struct Labelled {
    pub record: LabelRecord,
    /// Empty when the labels are final.
    pub wanted: Vec<Wanted>,
}

/// A prefix that needs more rollouts.
pub struct Wanted {
    pub prefix: Digest,
    pub step: usize,
    /// The indexes to sample next.
    pub indexes: Vec<u32>,
}

impl<'a> Labeller<'a> {
    pub fn new(grader: Grader<'a>, sampler: &'a Sampler, strategy: Strategy) -> Self {
        Self { grader, sampler, strategy, verdicts: HashMap::new() }
    }

    pub fn label(&mut self, steps: &Steps, provenance: Provenance, n: u32) -> Result<Labelled> {
        let verdict = self.grader.verdict(steps.text(), provenance)?;
        let outline = Outline { steps: steps.len(), terminal: terminal_steps(steps), outcome: verdict.outcome };
        // By step number, for the steps that the strategy has looked at.
        let mut prefixes = HashMap::new();
        let plan = analysis::plan(self.strategy, n, &outline, |step| {
            let prefix = self.sampler.prefix_id(self.grader.problem, &steps.prefix(step));
            prefixes.insert(step, prefix);
            let arrived = self.load(prefix)?.iter().map_while(Option::as_ref);
            anyhow::Ok(arrived.map(|verdict| verdict.outcome).collect())
        })?;

        let mut rollouts = vec![Vec::new(); steps.len() + 1];
        for (step, tally) in plan.labels.tallies() {
            let counted = &self.verdicts[&prefixes[&step]][..tally.total() as usize];
            rollouts[step] = counted.iter().flatten().cloned().collect();
        }
        let wanted = plan.wanted.into_iter().map(|(step, count)| {
            let prefix = prefixes[&step];
            let is_missing = |&index: &u32| self.verdicts[&prefix].get(index as usize).is_none_or(Option::is_none);
            Wanted { prefix, step, indexes: (0..count).filter(is_missing).collect() }
        });
        let gold = self.grader.checker.gold.clone();
        let evidence = Some(Evidence { steps: steps.clone(), provenance, gold, verdict, n, rollouts });
        Ok(Labelled { record: LabelRecord { labels: plan.labels, evidence, notes: None }, wanted: wanted.collect() })
    }

    /// Takes in a rollout that has just been stored, for a prefix that [`label`](Self::label) wanted.
    pub fn add(&mut self, prefix: Digest, index: u32, rollout: &Rollout) -> Result<()> {
        let verdict = self.grader.verdict(&rollout.text, rollout.stop.into())?;
        place(self.verdicts.entry(prefix).or_default(), index, verdict);
        Ok(())
    }

    fn load(&mut self, prefix: Digest) -> Result<&[Option<Verdict>]> {
        Ok(match self.verdicts.entry(prefix) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unread) => {
                let mut verdicts = Vec::new();
                for (index, rollout) in self.grader.store.rollouts(prefix)? {
                    place(&mut verdicts, index, self.grader.verdict(&rollout.text, rollout.stop.into())?);
                }
                unread.insert(verdicts)
            }
        })
    }
}

fn place(verdicts: &mut Vec<Option<Verdict>>, index: u32, verdict: Verdict) {
    let index = index as usize;
    verdicts.resize(verdicts.len().max(index + 1), None);
    verdicts[index] = Some(verdict);
}
