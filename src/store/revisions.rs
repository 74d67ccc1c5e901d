//! Which labels may be out of date, and the revisions that bring them up to date.
//!
//! A write that can outdate labels marks their problems as stale, in the same batch. A [`Refresh`] then replaces those
//! labels and takes the marks away last, so after a crash it simply runs again. A source keeps its key through all its
//! revisions. A superseded revision is only a name, which reads the source's history where there is any.

use std::collections::BTreeSet;

use anyhow::Result;
use parking_lot::MutexGuard;

use super::kv::{Batch, Key};
use super::schema::*;
use super::{Kind, Store};
use crate::answer;
use crate::domain::SourceInfo;

/// One pass over the stale problems. One runs at a time.
pub struct Refresh<'a> {
    store: &'a Store,
    marks: Vec<Key>,
    pub problems: BTreeSet<Key>,
    _alone: MutexGuard<'a, ()>,
}

/// One source's labels for one solution, with what they were worked out under.
#[derive(Debug, Clone, Copy)]
pub struct Dependent {
    pub problem: Key,
    pub solution: Key,
    pub source: Key,
    pub basis: Basis,
}

impl Store {
    /// Waits for any other pass to end. `None` if every label is current.
    pub fn refresh(&self) -> Result<Option<Refresh<'_>>> {
        if self.kv.is_empty(&STALE) {
            return Ok(None);
        }
        let alone = self.refreshing.lock();
        let mut refresh = Refresh { store: self, marks: Vec::new(), problems: BTreeSet::new(), _alone: alone };
        for entry in self.kv.scan(&STALE, ()) {
            let (mark, problems) = entry?;
            refresh.marks.push(mark);
            refresh.problems.extend(problems);
        }
        Ok((!refresh.marks.is_empty()).then_some(refresh))
    }

    pub(super) fn stage_stale(&self, batch: &mut Batch, problems: Vec<Key>) -> Result<()> {
        batch.put(&STALE, self.new_key()?, &problems).map(drop)
    }

    pub(super) fn has_dependents(&self, problem: Key) -> bool {
        self.kv.keys(&BASES, problem).next().is_some()
    }

    pub(super) fn has_combined_labels(&self, problem: Key, solution: Key) -> Result<bool> {
        for entry in self.kv.scan(&BASES, (problem, solution)) {
            if entry?.1.combines {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The superseded revisions of these labels that still have names, oldest first.
    pub fn earlier_revisions(&self, source: &Source) -> Result<Vec<Source>> {
        let mut earlier = self.all(&LABEL_SOURCES)?;
        earlier.retain(|other| other.revision_of == Some(source.key));
        Ok(earlier)
    }

    /// The solutions whose labels have changed since a superseded revision.
    pub fn changed_since(&self, earlier: &Source) -> Result<BTreeSet<Key>> {
        let mut solutions = BTreeSet::new();
        for key in self.kv.keys(&HISTORY, earlier.owner()) {
            let ((_, solution), revision) = key?;
            if revision >= earlier.info.revision {
                solutions.insert(solution);
            }
        }
        Ok(solutions)
    }

    pub fn set_listed_revision(&self, source: &Source) -> Result<()> {
        self.update_label_source(source.key, |stored| stored.listed_revision = source.info.revision)
    }
}

impl Refresh<'_> {
    pub fn dependents(&self, problem: Key) -> Result<Vec<Dependent>> {
        let entries = self.store.kv.scan(&BASES, problem);
        entries
            .map(|entry| entry.map(|(((_, solution), source), basis)| Dependent { problem, solution, source, basis }))
            .collect()
    }

    /// Records that the labels `old` come to `new` under `basis`.
    ///
    /// A change that a correction or a new checker caused goes into a new revision. Combined labels that only follow
    /// their sources' growth change in place, as those sources do.
    pub fn replace(&self, dependent: &Dependent, old: &LabelRecord, new: &LabelRecord, basis: Basis) -> Result<()> {
        let Dependent { problem, solution, source, .. } = *dependent;
        let store = self.store;
        let mut batch = Batch::default();
        let _writing = store.writing.lock();
        if old != new {
            let Some(mut source) = store.kv.get(&LABEL_SOURCES, source)? else { return Ok(()) };
            // A job has stored others meanwhile, and has marked the problem again if they are stale.
            if store.label_record(&source, solution)?.as_ref() != Some(old) {
                return Ok(());
            }
            if basis != dependent.basis && !store.kv.contains(&REVISING, source.key)? {
                self.begin_revision(&mut batch, &mut source)?;
            }
            store.stage_labels(&mut batch, &source, solution, new)?;
        } else if basis == dependent.basis {
            return Ok(());
        }
        batch.put(&BASES, ((problem, solution), source), &basis)?;
        store.kv.apply(batch)
    }

    /// Gives the source's present state the name `NAME@REVISION`, and moves the source on to the next revision.
    fn begin_revision(&self, batch: &mut Batch, source: &mut Source) -> Result<()> {
        let taken = self.store.names(Kind::Labels)?;
        let name = |revision: u32| format!("{}@{revision}", source.info.name);
        // Earlier labels of this name may have been removed and have left their revisions behind.
        let mut revision = source.info.revision;
        while taken.contains(&name(revision)) {
            revision += 1;
        }
        let info = SourceInfo { name: name(revision), revision, superseded: true, ..source.info.clone() };
        let earlier = Source { revision_of: Some(source.key), ..Source::new(self.store.new_key()?, info, None) };
        source.info.revision = revision + 1;
        source.info.origin = source.info.origin.clone().current(answer::VERSION);
        source.info.version = crate::VERSION.to_owned();
        batch.put(&LABEL_SOURCES, earlier.key, &earlier)?;
        batch.put(&LABEL_SOURCES, source.key, source)?;
        batch.put(&REVISING, source.key, &())?;
        Ok(())
    }

    /// Every stale problem has been gone through.
    pub fn finish(self) -> Result<()> {
        let store = self.store;
        // Labels that a new checker left as they were now stand under that checker too.
        for Source { key, info, .. } in store.label_sources()? {
            if info.origin.clone().current(answer::VERSION) != info.origin {
                store.update_label_source(key, |source| {
                    source.info.origin = source.info.origin.clone().current(answer::VERSION);
                })?;
            }
        }
        store.kv.clear(&REVISING, ())?;
        self.marks.iter().try_for_each(|&mark| store.kv.clear(&STALE, mark))
    }
}
