//! Writes of any size that take effect all at once, without a transaction that would stop every reader.
//!
//! One runs at a time. Keys ascend, so all that it adds lies above its first key, and readers skip that range until one
//! small batch publishes it. If it fails, or the process dies, the range is swept away.

use std::sync::atomic::Ordering;

use anyhow::Result;
use parking_lot::MutexGuard;

use super::kv::{Batch, Key};
use super::schema::*;
use super::{Kind, Store};
use crate::domain::{Evidence, Labelling};

pub struct Bulk<'a> {
    pub(super) store: &'a Store,
    pending: Pending,
    published: bool,
    _alone: MutexGuard<'a, ()>,
}

impl Store {
    /// Waits for any other bulk write to end.
    pub fn bulk(&self) -> Result<Bulk<'_>> {
        let alone = self.bulk.lock();
        // An earlier write that failed may have failed to clear up too.
        self.sweep()?;
        let pending = Pending { start: self.new_key()?, owners: Vec::new() };
        self.hidden_from.store(pending.start.0, Ordering::Release);
        self.kv.put(&PENDING, (), &pending)?;
        Ok(Bulk { store: self, pending, published: false, _alone: alone })
    }

    /// Safe to interrupt and repeat, since the record of the write goes last.
    pub(super) fn sweep(&self) -> Result<()> {
        let kv = &self.kv;
        let Some(Pending { start, owners }) = kv.get(&PENDING, ())? else { return Ok(()) };
        for owner in owners {
            kv.clear(&ROWS, owner)?;
            kv.clear(&MEMBERS, owner)?;
            kv.clear(&LABELS, owner)?;
            kv.clear(&EVIDENCE, owner)?;
            kv.clear(&SCORES, owner)?;
        }
        for index in [&PROBLEM_INDEX, &SOLUTION_INDEX] {
            kv.remove_where(index, |_, &key| key >= start)?;
        }
        kv.remove_where(&PROBLEMS, |(_, write), _| write >= start)?;
        kv.remove_where(&REVIEWS, |(_, key), stored| stored.imported && key >= start)?;
        kv.remove_from(&SOLUTIONS, start)?;
        kv.clear(&PENDING, ())?;
        self.hidden_from.store(u64::MAX, Ordering::Release);
        kv.flush()
    }
}

impl Bulk<'_> {
    /// The key of a new set or source. What is stored under it goes if the write does.
    pub fn new_owner(&mut self) -> Result<Key> {
        let key = self.store.new_key()?;
        self.pending.owners.push(key);
        self.store.kv.put(&PENDING, (), &self.pending)?;
        Ok(key)
    }

    /// Stores a new version of a problem.
    pub fn put_problem(&self, key: Key, problem: &Problem) -> Result<()> {
        self.store.kv.put(&PROBLEMS, (key, self.pending.start), problem)
    }

    /// `source` is one of this write's owners.
    pub fn put_labels(&self, source: Key, solution: Key, labels: &Labelling, evidence: &Evidence) -> Result<()> {
        self.store.kv.put(&LABELS, (source, solution), labels)?;
        self.store.kv.put(&EVIDENCE, (source, solution), evidence)
    }

    /// Publishes the write together with these sources, which may be new or renamed.
    pub fn publish(self, labels: &[Source], new_names: &[(Kind, String)]) -> Result<()> {
        self.publish_with(Batch::default(), labels, new_names)
    }

    pub(super) fn publish_with(
        mut self,
        mut batch: Batch,
        labels: &[Source],
        new_names: &[(Kind, String)],
    ) -> Result<()> {
        for source in labels {
            batch.put(&LABEL_SOURCES, source.key, source)?;
        }
        let store = self.store;
        {
            let _writing = store.writing.lock();
            new_names.iter().try_for_each(|(kind, name)| store.check_free(*kind, name))?;
            batch.remove(&PENDING, ());
            // Before the batch, so that no reader finds the set while its problems are still hidden.
            store.hidden_from.store(u64::MAX, Ordering::Release);
            store.kv.apply(batch)?;
        }
        self.published = true;
        store.kv.sync()
    }
}

impl Drop for Bulk<'_> {
    fn drop(&mut self) {
        if !self.published {
            self.store.hidden_from.store(self.pending.start.0, Ordering::Release);
            // If this fails, the write stays hidden, and the next one or the next start sweeps it.
            self.store.sweep().ok();
        }
    }
}
