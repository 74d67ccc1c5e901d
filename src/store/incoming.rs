//! The labels, or the scores, that arrive with a set's records.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::kv::{Batch, Key, Table};
use super::{Bulk, Kind, Source, Store};
use crate::domain::{Name, SetInfo, SourceInfo};

pub struct Incoming<V: 'static> {
    kind: Kind,
    values: &'static Table<(Key, Key), V>,
    agree: fn(&V, &V) -> bool,
    /// How a source that is already stored is read.
    read: fn(&Store, &Source, Key) -> Result<Option<V>>,
    old: HashMap<String, Source>,
    new: BTreeMap<String, Source>,
    /// The solutions for which a file repeated what an old source holds.
    confirmed: HashSet<(Key, Key)>,
}

impl<V: Serialize + DeserializeOwned> Incoming<V> {
    pub fn new(
        store: &Store,
        kind: Kind,
        values: &'static Table<(Key, Key), V>,
        read: fn(&Store, &Source, Key) -> Result<Option<V>>,
        agree: fn(&V, &V) -> bool,
    ) -> Result<Self> {
        let old = store.all(kind.sources())?.into_iter().map(|source| (source.info.name.clone(), source)).collect();
        Ok(Self { kind, values, agree, read, old, new: BTreeMap::new(), confirmed: Default::default() })
    }

    /// Stores each value, and gives back those that differ from an earlier appearance's, for the entry to keep.
    ///
    /// A name that is taken may only say again what it holds, so an export can come back to its own workspace.
    pub fn add(
        &mut self,
        bulk: &mut Bulk,
        set: &SetInfo,
        solution: Key,
        values: BTreeMap<String, V>,
    ) -> Result<Vec<(Key, V)>> {
        let (kv, mut own) = (&bulk.store.kv, Vec::new());
        for (name, value) in values {
            if let Some(stored) = self.old.get(&name) {
                let source = stored.key;
                if (self.read)(bulk.store, stored, solution)?.is_some_and(|held| (self.agree)(&held, &value)) {
                    self.confirmed.insert((source, solution));
                    continue;
                }
                ensure!(
                    self.confirmed.contains(&(source, solution)),
                    "the {} name {name:?} is taken by others that differ: import with --prefix to rename the file's",
                    self.kind.word()
                );
                own.push((source, value));
                continue;
            }
            if !self.new.contains_key(&name) {
                name.parse::<Name>()?;
                self.declare(bulk, SourceInfo::new(name.clone(), set.origin.clone()))?;
            }
            let source = self.new.get_mut(&name).context("the source was just added")?;
            match kv.get(self.values, (source.key, solution))? {
                Some(first) => own.extend((!(self.agree)(&first, &value)).then_some((source.key, value))),
                None => {
                    kv.put(self.values, (source.key, solution), &value)?;
                    source.info.solutions += 1;
                }
            }
        }
        Ok(own)
    }

    /// Begins a new source, with nothing in it.
    pub fn declare(&mut self, bulk: &mut Bulk, info: SourceInfo) -> Result<()> {
        let info = SourceInfo { solutions: 0, ..info };
        self.new.insert(info.name.clone(), Source::new(bulk.new_owner()?, info, None));
        Ok(())
    }

    pub fn new_names(&self) -> impl Iterator<Item = (Kind, String)> {
        self.new.keys().map(|name| (self.kind, name.clone()))
    }

    pub fn publish(&self, batch: &mut Batch) -> Result<()> {
        for source in self.new.values() {
            batch.put(self.kind.sources(), source.key, source)?;
        }
        Ok(())
    }
}
