//! Labels and scores, by source and solution.

use anyhow::Result;
use serde::de::DeserializeOwned;

use super::kv::{Batch, Key, Table};
use super::schema::*;
use super::{Kind, Store};
use crate::domain::{Derivation, Evidence, HUMAN, Labelling, Origin, SourceInfo};

impl Store {
    /// Labels or scores with nothing in them, which show at once and fill in.
    pub fn new_source(&self, kind: Kind, name: &str, origin: Origin, job: Option<Key>) -> Result<Source> {
        let _writing = self.writing.lock();
        self.check_free(kind, name)?;
        let inputs = match origin.derivation() {
            Some(Derivation::Rule { references } | Derivation::Nli { references }) => vec![self.set(references)?.key],
            Some(Derivation::Combined { from, .. }) => {
                let stored = from.into_iter().filter(|&name| name != HUMAN);
                stored.map(|name| Ok(self.label_source(name)?.key)).collect::<Result<_>>()?
            }
            Some(Derivation::Rollouts { .. }) | None => Vec::new(),
        };
        let source = Source { inputs, ..Source::new(self.new_key()?, SourceInfo::new(name.to_owned(), origin), job) };
        self.kv.put(kind.sources(), source.key, &source)?;
        Ok(source)
    }

    pub fn set_origin(&self, source: Key, origin: Origin) -> Result<()> {
        self.update_label_source(source, |stored| stored.info.origin = origin)
    }

    /// It does nothing if the labels have been removed.
    pub(super) fn update_label_source(&self, source: Key, change: impl FnOnce(&mut Source)) -> Result<()> {
        let _writing = self.writing.lock();
        let Some(mut stored) = self.kv.get(&LABEL_SOURCES, source)? else { return Ok(()) };
        change(&mut stored);
        self.kv.put(&LABEL_SOURCES, source, &stored)
    }

    /// Stores a job's labels for one solution of `problem`, in place of any that this source had.
    ///
    /// `basis` is `None` for labels that no correction can change.
    pub fn put_labels(
        &self,
        source: Key,
        problem: Key,
        solution: Key,
        record: &LabelRecord,
        basis: Option<Basis>,
    ) -> Result<()> {
        let _writing = self.writing.lock();
        let mut stored = self.kv.expect(&LABEL_SOURCES, source)?;
        let mut batch = Batch::default();
        self.stage_labels(&mut batch, &stored, solution, record)?;
        stored.info.solutions += usize::from(!self.kv.contains(&LABELS, (source, solution))?);
        batch.put(&LABEL_SOURCES, source, &stored)?;
        let mut is_stale = self.has_combined_labels(problem, solution)?;
        if let Some(basis) = basis {
            batch.put(&BASES, ((problem, solution), source), &basis)?;
            // A correction may have come since the job read the problem, or the labels that it combines.
            is_stale |= basis.combines || basis.version != self.problem_version(problem)?;
        }
        if is_stale {
            self.stage_stale(&mut batch, vec![problem])?;
        }
        self.kv.apply(batch)
    }

    /// Adds the record to `batch`, and keeps what it replaces for the revision before, unless that has its own already.
    pub(super) fn stage_labels(
        &self,
        batch: &mut Batch,
        source: &Source,
        solution: Key,
        record: &LabelRecord,
    ) -> Result<()> {
        let key = (source.key, solution);
        let earlier_revision = source.info.revision - 1;
        if earlier_revision > 0 && !self.kv.contains(&HISTORY, (key, earlier_revision))? {
            batch.put(&HISTORY, (key, earlier_revision), &self.label_record(source, solution)?)?;
        }
        record.stage(batch, key)
    }

    pub fn put_scores(&self, source: Key, solution: Key, scores: &Vec<f64>) -> Result<()> {
        let _writing = self.writing.lock();
        let mut stored = self.kv.expect(&SCORE_SOURCES, source)?;
        stored.info.solutions += usize::from(!self.kv.contains(&SCORES, (source, solution))?);
        let mut batch = Batch::default();
        batch.put(&SCORES, (source, solution), scores)?;
        batch.put(&SCORE_SOURCES, source, &stored)?;
        self.kv.apply(batch)
    }

    pub fn scores(&self, source: &Source, solution: Key) -> Result<Option<Vec<f64>>> {
        self.kv.get(&SCORES, (source.key, solution))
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

    /// Oldest first, without superseded revisions.
    pub fn label_sources(&self) -> Result<Vec<Source>> {
        let mut sources = self.all(&LABEL_SOURCES)?;
        sources.retain(|source| !source.info.superseded);
        Ok(sources)
    }

    pub fn labels(&self, source: &Source, solution: Key) -> Result<Option<Labelling>> {
        self.as_of_revision(&LABELS, source, solution, |record| Some(record.labels))
    }

    pub fn evidence(&self, source: &Source, solution: Key) -> Result<Option<Evidence>> {
        self.as_of_revision(&EVIDENCE, source, solution, |record| record.evidence)
    }

    pub fn label_record(&self, source: &Source, solution: Key) -> Result<Option<LabelRecord>> {
        let Some(labels) = self.labels(source, solution)? else { return Ok(None) };
        let evidence = self.evidence(source, solution)?;
        let notes = self.as_of_revision(&NOTES, source, solution, |record| record.notes)?;
        Ok(Some(LabelRecord { labels, evidence, notes }))
    }

    /// A superseded revision holds what the history has from that revision on, or else what the newest holds.
    fn as_of_revision<V: DeserializeOwned>(
        &self,
        table: &Table<(Key, Key), V>,
        source: &Source,
        solution: Key,
        part: fn(LabelRecord) -> Option<V>,
    ) -> Result<Option<V>> {
        let key = (source.owner(), solution);
        // Read first, so that a change which lands between the two reads is found in the history.
        let newest = self.kv.get(table, key)?;
        if source.revision_of.is_some()
            && let Some(((found, _), record)) = self.kv.first_from(&HISTORY, (key, source.info.revision))?
            && found == key
        {
            return Ok(record.and_then(part));
        }
        Ok(newest)
    }
}

impl LabelRecord {
    pub(super) fn stage(&self, batch: &mut Batch, key: (Key, Key)) -> Result<()> {
        batch.put(&LABELS, key, &self.labels)?;
        if let Some(evidence) = &self.evidence {
            batch.put(&EVIDENCE, key, evidence)?;
        }
        if let Some(notes) = &self.notes {
            batch.put(&NOTES, key, notes)?;
        }
        Ok(())
    }
}
