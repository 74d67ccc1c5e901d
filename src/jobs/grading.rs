//! Verdicts on stored text, and labels from stored rollouts. Nothing here samples.

use anyhow::Result;

use crate::analysis::{self, Plan};
use crate::answer::{Checker, Reading};
use crate::domain::{
    Answer, Evidence, Labelling, Outcome, Override, ProblemId, Provenance, Record, Sampler, Steps, Strategy, Verdict,
};
use crate::store::{Row, Sources, Store};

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
        Self { store, problem: ProblemId::of(problem), checker: Checker::new(gold) }
    }

    /// A person's word comes first. Otherwise a truncated response is a miss, whatever it had written so far.
    pub fn verdict(&self, response: &str, provenance: Provenance) -> Result<Verdict> {
        let checked = || {
            self.checker.grade(response, if provenance == Provenance::File { Reading::Guess } else { Reading::Stated })
        };
        Ok(match self.store.override_of(self.problem, response)? {
            Some(Override::Outcome(outcome)) => {
                Verdict { outcome, rule: "outcome set by a person".into(), ..checked() }
            }
            Some(Override::Answer(text)) => {
                let outcome = self.checker.grade(&format!("\\boxed{{{text}}}"), Reading::Stated).outcome;
                let span = response.rfind(&text).map_or(0..0, |start| start..start + text.len());
                Verdict { answer: Some(Answer { text, span }), outcome, rule: "answer read by a person".into() }
            }
            None if provenance == Provenance::Truncated => {
                Verdict { answer: None, outcome: Outcome::Truncated, rule: "ran out of tokens".into() }
            }
            None => checked(),
        })
    }

    /// The verdicts on a prefix's stored rollouts, by index, below `n`.
    pub fn stored(&self, sampler: &Sampler, prefix: &str, n: u32) -> Result<Vec<Option<Verdict>>> {
        let rollouts = self.store.rollouts(sampler.prefix_id(self.problem, prefix))?;
        let verdict = |index| rollouts.get(&index).map(|rollout| self.verdict(&rollout.text, rollout.stop.into()));
        (0..n).map(|index| verdict(index).transpose()).collect()
    }

    /// Evidence with no rollouts yet.
    pub fn evidence(&self, steps: Steps, provenance: Provenance, n: u32) -> Result<Evidence> {
        let verdict = self.verdict(steps.text(), provenance)?;
        Ok(Evidence { steps, provenance, gold: self.checker.gold.clone(), verdict, n, rollouts: Vec::new() })
    }

    /// Labels a solution from the rollouts that are stored. A step that needs others is unknown.
    pub fn relabel(&self, sampler: &Sampler, strategy: Strategy, evidence: &mut Evidence) -> Result<Labelling> {
        let prefixes = (0..=evidence.steps.len()).map(|number| evidence.steps.prefix(number));
        let verdicts = prefixes.map(|prefix| self.stored(sampler, &prefix, evidence.n)).collect::<Result<Vec<_>>>()?;
        Ok(settle(strategy, evidence, |number| &verdicts[number]).labels)
    }
}

/// Plans a solution's labels from each step's verdicts so far, and keeps in `evidence` those that the labels count.
pub fn settle<'v>(
    strategy: Strategy,
    evidence: &mut Evidence,
    verdicts: impl Fn(usize) -> &'v [Option<Verdict>],
) -> Plan {
    let arrived = |number| verdicts(number).iter().map_while(Option::as_ref);
    let outcomes = |number| arrived(number).map(|verdict| verdict.outcome).collect();
    let plan = analysis::plan(strategy, evidence.n, &evidence.steps, evidence.verdict.outcome, outcomes);
    let counted = |number| plan.labels.step(number).tally().map_or(0, |tally| tally.total() as usize);
    evidence.rollouts =
        (0..=evidence.steps.len()).map(|number| arrived(number).take(counted(number)).cloned().collect()).collect();
    plan
}
