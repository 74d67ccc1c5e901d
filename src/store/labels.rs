//! Rollouts, labels and scores, and what people say about them.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use anyhow::Result;
use serde::Serialize;

use super::kv::{Batch, Key, Table};
use super::schema::*;
use super::{Kind, Store};
use crate::domain::{
    Digest, Evidence, Labelling, Origin, Override, ProblemId, Review, Rollout, SolutionId, SourceInfo,
};

impl Store {
    /// A prefix's rollouts by index. An interrupted job may have left gaps.
    pub fn rollouts(&self, prefix: Digest) -> Result<BTreeMap<u32, Rollout>> {
        let Some(key) = self.kv.get(&PREFIX_INDEX, prefix)? else { return Ok(BTreeMap::new()) };
        self.kv.scan(&ROLLOUTS, key).map(|entry| entry.map(|((_, index), rollout)| (index, rollout))).collect()
    }

    /// Gives the rollout that now stands at this index. If another job got there first, its labels rest on its own.
    pub fn add_rollout(&self, prefix: Digest, index: u32, rollout: Rollout) -> Result<Rollout> {
        let _writing = self.writing.lock();
        let key = match self.kv.get(&PREFIX_INDEX, prefix)? {
            Some(key) => key,
            None => {
                let key = self.new_key()?;
                self.kv.put(&PREFIX_INDEX, prefix, &key)?;
                key
            }
        };
        match self.kv.get(&ROLLOUTS, (key, index))? {
            Some(first) => Ok(first),
            None => self.kv.put(&ROLLOUTS, (key, index), &rollout).map(|()| rollout),
        }
    }

    /// Labels or scores with nothing in them, which show at once and fill in.
    pub fn new_source(&self, kind: Kind, name: &str, origin: Origin, job: Option<Key>) -> Result<Source> {
        let _writing = self.writing.lock();
        self.check_free(kind, name)?;
        let source = Source { key: self.new_key()?, info: SourceInfo::new(name.to_owned(), origin), job };
        self.kv.put(kind.sources(), source.key, &source)?;
        Ok(source)
    }

    pub fn set_origin(&self, source: Key, origin: Origin) -> Result<()> {
        let _writing = self.writing.lock();
        let mut stored = self.kv.expect(&LABEL_SOURCES, source)?;
        stored.info.origin = origin;
        self.kv.put(&LABEL_SOURCES, source, &stored)
    }

    /// Stores one solution's labels with their evidence, in place of any that this source had.
    pub fn put_labels(&self, source: Key, solution: Key, labels: &Labelling, evidence: &Evidence) -> Result<()> {
        let mut batch = Batch::default();
        batch.put(&EVIDENCE, (source, solution), evidence)?;
        self.put_counted(batch, Kind::Labels, &LABELS, (source, solution), labels)
    }

    /// The same for labels that have notes in place of rollouts.
    pub fn put_explained(&self, source: Key, solution: Key, labels: &Labelling, notes: &Vec<String>) -> Result<()> {
        let mut batch = Batch::default();
        batch.put(&NOTES, (source, solution), notes)?;
        self.put_counted(batch, Kind::Labels, &LABELS, (source, solution), labels)
    }

    pub fn put_scores(&self, source: Key, solution: Key, scores: &Vec<f64>) -> Result<()> {
        self.put_counted(Batch::default(), Kind::Scores, &SCORES, (source, solution), scores)
    }

    fn put_counted<V: Serialize>(
        &self,
        mut batch: Batch,
        kind: Kind,
        table: &Table<(Key, Key), V>,
        key @ (source, _): (Key, Key),
        value: &V,
    ) -> Result<()> {
        let _writing = self.writing.lock();
        let mut stored = self.kv.expect(kind.sources(), source)?;
        stored.info.solutions += usize::from(!self.kv.contains(table, key)?);
        batch.put(table, key, value)?.put(kind.sources(), source, &stored)?;
        self.kv.apply(batch)
    }

    pub fn scores(&self, source: Key, solution: Key) -> Result<Option<Vec<f64>>> {
        self.kv.get(&SCORES, (source, solution))
    }

    /// Whether any of a source's scores is outside 0 to 1. Then all of them are taken for logits.
    pub fn holds_logits(&self, source: &Source) -> Result<bool> {
        if matches!(source.info.origin, Origin::Scored { .. } | Origin::Trained { .. }) {
            return Ok(false);
        }
        let mut all = self.kv.scan(&SCORES, source.key);
        let outside = all.find(|entry| {
            !entry.as_ref().is_ok_and(|(_, scores)| scores.iter().all(|score| (0.0..=1.0).contains(score)))
        });
        Ok(outside.transpose()?.is_some())
    }

    pub fn notes(&self, source: Key, solution: Key) -> Result<Option<Vec<String>>> {
        self.kv.get(&NOTES, (source, solution))
    }

    pub fn label_sources(&self) -> Result<Vec<Source>> {
        self.all(&LABEL_SOURCES)
    }

    pub fn labels(&self, source: Key, solution: Key) -> Result<Option<Labelling>> {
        self.kv.get(&LABELS, (source, solution))
    }

    pub fn evidence(&self, source: Key, solution: Key) -> Result<Option<Evidence>> {
        self.kv.get(&EVIDENCE, (source, solution))
    }

    /// Each solution that a source covers, with its evidence.
    pub fn all_evidence(&self, source: Key) -> impl Iterator<Item = Result<(Key, Evidence)>> {
        self.kv.scan(&EVIDENCE, source).map(|entry| entry.map(|((_, solution), evidence)| (solution, evidence)))
    }

    /// It is on the disk when this returns.
    pub fn add_review(&self, solution: Key, review: Review) -> Result<()> {
        self.kv.put(&REVIEWS, (solution, self.new_key()?), &StoredReview { review, imported: false })?;
        self.kv.sync()
    }

    /// Records that this person's reviews of the solution can no longer be blind.
    pub fn mark_shown(&self, reviewer: &str, solution: SolutionId) -> Result<()> {
        if self.was_shown(reviewer, solution)? {
            Ok(())
        } else {
            self.kv.put_quietly(&SHOWN, sighting_id(reviewer, solution), &())
        }
    }

    pub fn was_shown(&self, reviewer: &str, solution: SolutionId) -> Result<bool> {
        self.kv.contains(&SHOWN, sighting_id(reviewer, solution))
    }

    pub fn cursor(&self, queue: Digest) -> Result<u32> {
        Ok(self.kv.get(&CURSORS, queue)?.unwrap_or(0))
    }

    pub fn set_cursor(&self, queue: Digest, position: u32) -> Result<()> {
        if self.cursor(queue)? == position { Ok(()) } else { self.kv.put_quietly(&CURSORS, queue, &position) }
    }

    pub fn override_of(&self, problem: ProblemId, response: &str) -> Result<Option<Override>> {
        if self.overridden.load(Ordering::Acquire) {
            self.kv.get(&OVERRIDES, response_id(problem, response))
        } else {
            Ok(None)
        }
    }

    /// `None` gives the response back to the checker.
    pub fn set_override(&self, problem: ProblemId, response: &str, correction: Option<&Override>) -> Result<()> {
        self.overridden.store(true, Ordering::Release);
        match correction {
            Some(correction) => self.kv.put(&OVERRIDES, response_id(problem, response), correction)?,
            None => self.kv.clear(&OVERRIDES, response_id(problem, response))?,
        }
        self.kv.sync()
    }
}

/// By its words, so that a correction reaches a solution whichever white space separates its steps.
fn response_id(problem: ProblemId, response: &str) -> Digest {
    Digest::of([&problem.0.bytes()[..], response.split_whitespace().collect::<Vec<_>>().join(" ").as_bytes()])
}

fn sighting_id(reviewer: &str, solution: SolutionId) -> Digest {
    Digest::of([reviewer.as_bytes(), &solution.0.bytes()])
}
