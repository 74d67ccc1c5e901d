//! The correct solutions that other solutions of a problem are compared with, and that training may learn from.

use std::collections::HashMap;

use anyhow::Result;

use super::grading::Grader;
use super::select::distinct;
use crate::answer::{self, Reading};
use crate::domain::{Digest, GoldSource, Outcome, Splitter, Steps};
use crate::store::{Key, Problem, Row, Set, Store};

/// The correct solutions that NLI compares one with. Its cost grows with each.
const NLI_REFERENCES: usize = 4;

/// The problem's worked solution, unless it ends at another answer than the gold.
pub fn worked_solution(problem: &Problem) -> Option<&str> {
    let reference = problem.reference.as_deref()?;
    // A guess at an unmarked answer is too unsure to drop a solution on, until a person has found the problem at fault.
    let reading = if problem.gold_source == GoldSource::Corrected { Reading::Guess } else { Reading::Stated };
    let contradicts_gold = answer::grade(problem.gold.as_deref(), reference, reading).outcome == Outcome::Wrong;
    (!contradicts_gold).then_some(reference)
}

/// The rows of one set that correct solutions are taken from, by problem.
pub struct ReferenceRows(HashMap<Key, Vec<Row>>);

impl ReferenceRows {
    pub fn read(store: &Store, set: &Set, is_wanted: impl Fn(Key) -> bool) -> Result<Self> {
        let mut rows = HashMap::<_, Vec<_>>::new();
        for row in store.rows(set) {
            let row = row?;
            if is_wanted(row.problem) {
                rows.entry(row.problem).or_default().push(Row { metadata: Default::default(), ..row });
            }
        }
        Ok(Self(rows))
    }

    /// The problem's worked solution, and the set's solutions of it that the checker finds correct.
    pub fn correct_solutions(&self, store: &Store, problem: &Problem) -> Result<Vec<Steps>> {
        let Some(rows) = self.0.get(&problem.key) else { return Ok(Vec::new()) };
        let grader = Grader::new(store, &problem.text, problem.gold.clone());
        let mut correct: Vec<_> =
            worked_solution(problem).map(|text| Splitter::Lines.split(text)).into_iter().collect();
        for entry in distinct(rows) {
            let steps = store.steps(entry)?;
            if grader.verdict(steps.text(), entry.provenance)?.outcome == Outcome::Correct {
                correct.push(steps);
            }
        }
        Ok(correct)
    }
}

/// The first few of the correct solutions, never the solution itself.
pub fn for_nli(correct: &[Steps], solution: &Steps) -> Vec<Steps> {
    let words = solution.words_digest();
    correct.iter().filter(|other| other.words_digest() != words).take(NLI_REFERENCES).cloned().collect()
}

pub fn digest(references: &[Steps]) -> Digest {
    Digest::of(references.iter().map(Steps::text))
}
