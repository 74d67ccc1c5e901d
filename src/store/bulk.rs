//! Writes of any size that take effect all at once, without a transaction that would stop every reader.
//!
//! One runs at a time. Keys ascend, so all that it adds lies above its first key, and readers skip that range until one
//! small batch publishes it. If it fails, or the process dies, the range is swept away.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;

use anyhow::Result;
use parking_lot::MutexGuard;

use super::kv::{Batch, Key};
use super::schema::*;
use super::{Kind, Store};

pub struct Bulk<'a> {
    pub(super) store: &'a Store,
    pending: Pending,
    published: bool,
    /// Problems whose labels this write may outdate.
    changed: BTreeSet<Key>,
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
        Ok(Bulk { store: self, pending, published: false, changed: BTreeSet::new(), _alone: alone })
    }

    /// Safe to interrupt and repeat, since the record of the write goes last.
    pub(super) fn sweep(&self) -> Result<()> {
        let kv = &self.kv;
        let Some(Pending { start, owners }) = kv.get(&PENDING, ())? else { return Ok(()) };
        for &owner in &owners {
            kv.clear(&ROWS, owner)?;
            kv.clear(&MEMBERS, owner)?;
            kv.clear(&LABELS, owner)?;
            kv.clear(&EVIDENCE, owner)?;
            kv.clear(&SCORES, owner)?;
        }
        kv.remove_where(&BASES, |(_, source), _| owners.contains(&source))?;
        for index in [&PROBLEM_INDEX, &SOLUTION_INDEX, &FORMER_PROBLEM_IDS, &FORMER_SOLUTION_IDS] {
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

    pub(super) fn put_problem(&self, problem: &Problem) -> Result<()> {
        self.store.kv.put(&PROBLEMS, (problem.key, self.pending.start), problem)
    }

    /// Stores a new version of a known problem. Its labels are worked out again once this write is published.
    pub(super) fn revise_problem(&mut self, problem: &Problem) -> Result<()> {
        self.outdate_labels(problem.key);
        self.put_problem(problem)
    }

    pub(super) fn outdate_labels(&mut self, problem: Key) {
        self.changed.insert(problem);
    }

    /// A solution's problem, with any changes that this write has made to it.
    pub fn problem_of(&self, solution: Key) -> Result<Problem> {
        self.store.problem_where(self.store.solution(solution)?.0, |_| true)
    }

    /// Labels from rollouts, under one of this write's owners. `problem` is from [`problem_of`](Self::problem_of).
    pub fn put_labels(&self, source: Key, problem: &Problem, solution: Key, record: &LabelRecord) -> Result<()> {
        let mut batch = Batch::default();
        record.stage(&mut batch, (source, solution))?;
        batch.put(&BASES, ((problem.key, solution), source), &Basis::of(problem))?;
        self.store.kv.apply(batch)
    }

    /// The write takes effect together with `batch`.
    pub(super) fn publish(mut self, mut batch: Batch, new_names: &[(Kind, String)]) -> Result<()> {
        let store = self.store;
        {
            let _writing = store.writing.lock();
            new_names.iter().try_for_each(|(kind, name)| store.check_free(*kind, name))?;
            let stale: Vec<_> = self.changed.iter().copied().filter(|&problem| store.has_dependents(problem)).collect();
            if !stale.is_empty() {
                store.stage_stale(&mut batch, stale)?;
            }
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
