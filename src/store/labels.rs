//! Rollouts, the labels made from them, and what people say about both.

use std::collections::BTreeMap;

use anyhow::Result;

use super::kv::{Batch, Key};
use super::schema::*;
use super::{Kind, Store};
use crate::domain::{Digest, Evidence, Labelling, Origin, Override, ProblemId, Review, Rollout, SourceInfo};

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

    /// An empty source, which shows at once and fills in.
    pub fn new_labels(&self, name: &str, origin: Origin, job: Option<Key>) -> Result<Source> {
        let _writing = self.writing.lock();
        self.check_free(Kind::Labels, name)?;
        let source = Source { key: self.new_key()?, info: SourceInfo::new(name.to_owned(), origin), job };
        self.kv.put(&LABEL_SOURCES, source.key, &source)?;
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
        let _writing = self.writing.lock();
        let mut stored = self.kv.expect(&LABEL_SOURCES, source)?;
        stored.info.solutions += usize::from(!self.kv.contains(&LABELS, (source, solution))?);
        let mut batch = Batch::default();
        batch.put(&LABELS, (source, solution), labels)?.put(&EVIDENCE, (source, solution), evidence)?;
        batch.put(&LABEL_SOURCES, source, &stored)?;
        self.kv.apply(batch)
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

    pub fn override_of(&self, problem: ProblemId, response: &str) -> Result<Option<Override>> {
        self.kv.get(&OVERRIDES, response_id(problem, response))
    }

    /// `None` gives the response back to the checker.
    pub fn set_override(&self, problem: ProblemId, response: &str, correction: Option<&Override>) -> Result<()> {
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
