//! What people have said and seen: reviews, corrected golds and overrides.

use std::sync::atomic::Ordering;

use anyhow::Result;

use super::Store;
use super::kv::{Batch, Key};
use super::schema::*;
use crate::domain::{Digest, GoldSource, Override, ProblemId, Review, SolutionId};

impl Store {
    /// It is on the disk when this returns.
    pub fn add_review(&self, solution: Key, review: Review) -> Result<()> {
        let (problem, _) = self.solution(solution)?;
        let mut batch = Batch::default();
        batch.put(&REVIEWS, (solution, self.new_key()?), &StoredReview { review, imported: false })?;
        // Merged labels may have the reviews among their sources.
        if self.has_combined_labels(problem, solution)? {
            self.stage_stale(&mut batch, vec![problem])?;
        }
        self.kv.apply(batch)?;
        self.kv.sync()
    }

    /// Records that this account's reviews of the solution can no longer be blind, whatever name they are under.
    pub fn mark_shown(&self, solution: SolutionId) -> Result<()> {
        let id = sighting_id(&account(), solution);
        if self.kv.contains(&SHOWN, id)? { Ok(()) } else { self.kv.put_quietly(&SHOWN, id, &()) }
    }

    /// `reviewer` finds what format 2 recorded.
    pub fn was_shown(&self, reviewer: &str, solution: SolutionId) -> Result<bool> {
        let was_shown_to = |viewer: &str| self.kv.contains(&SHOWN, sighting_id(viewer, solution));
        Ok(was_shown_to(&account())? || was_shown_to(reviewer)?)
    }

    pub fn cursor(&self, queue: Digest) -> Result<u32> {
        Ok(self.kv.get(&CURSORS, queue)?.unwrap_or(0))
    }

    pub fn set_cursor(&self, queue: Digest, position: u32) -> Result<()> {
        if self.cursor(queue)? == position { Ok(()) } else { self.kv.put_quietly(&CURSORS, queue, &position) }
    }

    /// Gives the gold that was there.
    pub fn set_gold(&self, problem: Key, gold: String) -> Result<Option<String>> {
        let mut bulk = self.bulk()?;
        let old = self.problem(problem)?;
        bulk.revise_problem(&Problem { gold: Some(gold), gold_source: GoldSource::Corrected, ..old.clone() })?;
        bulk.publish(Batch::default(), &[])?;
        Ok(old.gold)
    }

    pub fn override_of(&self, problem: ProblemId, response: &str) -> Result<Option<Override>> {
        if self.overridden.load(Ordering::Acquire) {
            self.kv.get(&OVERRIDES, response_id(problem, response))
        } else {
            Ok(None)
        }
    }

    /// `None` gives the response back to the checker.
    pub fn set_override(&self, problem: Key, response: &str, correction: Option<&Override>) -> Result<()> {
        let mut bulk = self.bulk()?;
        let problem = self.problem(problem)?;
        // The new version has the same content. It is what tells the problem's labels that they are out of date.
        bulk.revise_problem(&problem)?;
        let key = response_id(self.problem_id(&problem.text), response);
        let mut batch = Batch::default();
        match correction {
            Some(correction) => batch.put(&OVERRIDES, key, correction)?,
            None => batch.remove(&OVERRIDES, key),
        };
        self.overridden.store(true, Ordering::Release);
        bulk.publish(batch, &[])
    }
}

/// By its words, so that a correction reaches a solution whichever white space separates its steps.
fn response_id(problem: ProblemId, response: &str) -> Digest {
    Digest::of([&problem.0.bytes()[..], response.split_whitespace().collect::<Vec<_>>().join(" ").as_bytes()])
}

/// A server answers only the account that it runs as.
fn account() -> String {
    format!("account {}", rustix::process::getuid().as_raw())
}

fn sighting_id(viewer: &str, solution: SolutionId) -> Digest {
    Digest::of([viewer.as_bytes(), &solution.0.bytes()])
}
