//! Typed tables over one sled tree. A table is a key prefix, so one batch can change several at once.

use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result};
use parking_lot::RwLock;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::domain::Digest;

/// sled moves larger values to side files, which it never syncs and which escape its cache limit.
const CHUNK: usize = 7000;
/// The table of the later chunks of long values.
const OVERFLOW: u8 = b'~';
/// Starts a long value, before its number of further chunks. JSON never starts with it.
const LONG: u8 = b'#';

/// Ascends with each thing stored. sled is several times slower and larger under keys that arrive in random order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key(pub u64);

/// A key of fixed width whose bytes sort as it does.
pub trait Part: Copy {
    fn write(self, bytes: &mut Vec<u8>);
    fn read(bytes: &mut &[u8]) -> Option<Self>;
}

macro_rules! integer_parts {
    ($($part:ty: $integer:ty, $from:expr, $to:expr;)*) => {$(
        impl Part for $part {
            fn write(self, bytes: &mut Vec<u8>) {
                bytes.extend(<$integer>::to_be_bytes($to(self)));
            }

            fn read(bytes: &mut &[u8]) -> Option<Self> {
                let (head, rest) = bytes.split_first_chunk()?;
                *bytes = rest;
                Some($from(<$integer>::from_be_bytes(*head)))
            }
        }
    )*};
}

integer_parts! {
    u32: u32, u32::from, u32::from;
    Key: u64, Key, |key: Key| key.0;
    Digest: u128, Digest, |digest: Digest| digest.0;
}

impl Part for () {
    fn write(self, _: &mut Vec<u8>) {}

    fn read(_: &mut &[u8]) -> Option<Self> {
        Some(())
    }
}

impl<A: Part, B: Part> Part for (A, B) {
    fn write(self, bytes: &mut Vec<u8>) {
        self.0.write(bytes);
        self.1.write(bytes);
    }

    fn read(bytes: &mut &[u8]) -> Option<Self> {
        Some((A::read(bytes)?, B::read(bytes)?))
    }
}

/// Values are JSON, so a later version can add fields and still read these.
pub struct Table<K, V>(u8, PhantomData<fn(K) -> V>);

impl<K, V> Table<K, V> {
    pub const fn new(prefix: u8) -> Self {
        Self(prefix, PhantomData)
    }

    fn bytes(&self, key: impl Part) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(24);
        bytes.push(self.0);
        key.write(&mut bytes);
        bytes
    }
}

/// Changes that take effect together.
#[derive(Default)]
pub struct Batch(Vec<(Vec<u8>, Option<Vec<u8>>)>);

impl Batch {
    pub fn put<K: Part, V: Serialize>(&mut self, table: &Table<K, V>, key: K, value: &V) -> Result<&mut Self> {
        let (key, mut value) = (table.bytes(key), serde_json::to_vec(value)?);
        if value.len() > CHUNK {
            let rest = value.split_off(CHUNK);
            let chunks =
                rest.chunks(CHUNK).zip(0..).map(|(chunk, index)| (overflow(&key, index), Some(chunk.to_vec())));
            self.0.extend(chunks);
            value.splice(..0, [LONG].into_iter().chain((rest.len().div_ceil(CHUNK) as u32).to_be_bytes()));
        }
        self.0.push((key, Some(value)));
        Ok(self)
    }

    pub fn remove<K: Part, V>(&mut self, table: &Table<K, V>, key: K) -> &mut Self {
        self.0.push((table.bytes(key), None));
        self
    }
}

fn overflow(key: &[u8], index: u32) -> Vec<u8> {
    [&[OVERFLOW], key, &index.to_be_bytes()].concat()
}

pub struct Kv {
    db: sled::Db,
    /// sled's data file.
    file: PathBuf,
    /// Keeps a reader from joining the chunks of two versions of a long value.
    chunks: RwLock<()>,
    revision: AtomicU64,
}

impl Kv {
    /// A `temporary` database is deleted when it is dropped.
    pub fn open(folder: &Path, temporary: bool) -> Result<Self> {
        let file = folder.join("db");
        // sled fails if the file is locked, and the last server's lock on it can outlast its workspace lock by a moment.
        std::fs::File::open(&file).into_iter().try_for_each(|file| file.lock())?;
        let db = sled::Config::new().cache_capacity(64 << 20).path(folder).temporary(temporary).open()?;
        Ok(Self { db, file, chunks: RwLock::new(()), revision: AtomicU64::new(0) })
    }

    pub fn new_key(&self) -> Result<Key> {
        Ok(Key(self.db.generate_id()?))
    }

    /// Goes up whenever something is written.
    pub fn revision(&self) -> u64 {
        self.revision.load(Relaxed)
    }

    pub fn get<K: Part, V: DeserializeOwned>(&self, table: &Table<K, V>, key: K) -> Result<Option<V>> {
        let key = table.bytes(key);
        self.db.get(&key)?.map(|value| self.decode(&key, &value)).transpose()
    }

    /// For a record that another one points to.
    pub fn expect<K: Part, V: DeserializeOwned>(&self, table: &Table<K, V>, key: K) -> Result<V> {
        self.get(table, key)?
            .with_context(|| format!("the database is damaged: table {} lacks a record", table.0 as char))
    }

    pub fn contains<K: Part, V>(&self, table: &Table<K, V>, key: K) -> Result<bool> {
        Ok(self.db.contains_key(table.bytes(key))?)
    }

    pub fn is_empty<K, V>(&self, table: &Table<K, V>) -> bool {
        self.db.scan_prefix([table.0]).next().is_none()
    }

    /// The records whose keys start with `prefix`, in order.
    pub fn scan<K: Part, V: DeserializeOwned>(
        &self,
        table: &Table<K, V>,
        prefix: impl Part,
    ) -> impl Iterator<Item = Result<(K, V)>> {
        self.db.scan_prefix(table.bytes(prefix)).map(|entry| self.entry(entry))
    }

    /// The first record from `start` on.
    pub fn first_from<K: Part, V: DeserializeOwned>(&self, table: &Table<K, V>, start: K) -> Result<Option<(K, V)>> {
        self.db.range(table.bytes(start)..vec![table.0 + 1]).next().map(|entry| self.entry(entry)).transpose()
    }

    pub fn put<K: Part, V: Serialize>(&self, table: &Table<K, V>, key: K, value: &V) -> Result<()> {
        let mut batch = Batch::default();
        batch.put(table, key, value)?;
        self.apply(batch)
    }

    /// sled stops every reader while a batch goes in, so batches must be small.
    pub fn apply(&self, Batch(changes): Batch) -> Result<()> {
        match <[_; 1]>::try_from(changes) {
            Ok([(key, Some(value))]) => drop(self.db.insert(key, value)?),
            Ok([(key, None)]) => drop(self.db.remove(key)?),
            Err(changes) => {
                let mut batch = sled::Batch::default();
                changes.into_iter().for_each(|(key, value)| match value {
                    Some(value) => batch.insert(key, value),
                    None => batch.remove(key),
                });
                let _writing = self.chunks.write();
                self.db.apply_batch(batch)?;
            }
        }
        self.revision.fetch_add(1, Relaxed);
        Ok(())
    }

    /// Deletes the records that start with `prefix`, one at a time.
    pub fn clear<K, V>(&self, table: &Table<K, V>, prefix: impl Part) -> Result<()> {
        let start = table.bytes(prefix);
        // Longer than any key, so it sorts after all those that start with the prefix.
        let end = [&start[..], &[u8::MAX; 32]].concat();
        self.remove_range(start, end)
    }

    pub fn remove_where<K: Part, V: DeserializeOwned>(
        &self,
        table: &Table<K, V>,
        unwanted: impl Fn(K, &V) -> bool,
    ) -> Result<()> {
        for entry in self.scan(table, ()) {
            let (key, value) = entry?;
            if unwanted(key, &value) {
                self.clear(table, key)?;
            }
        }
        Ok(())
    }

    /// Deletes the records from `start` on.
    pub fn remove_from<K: Part, V>(&self, table: &Table<K, V>, start: K) -> Result<()> {
        self.remove_range(table.bytes(start), vec![table.0 + 1])
    }

    /// Heads go first, so that a reader never finds one without its chunks.
    fn remove_range(&self, start: Vec<u8>, end: Vec<u8>) -> Result<()> {
        let chunks = self.db.range([&[OVERFLOW], &start[..]].concat()..[&[OVERFLOW], &end[..]].concat());
        self.db.range(start..end).chain(chunks).try_for_each(|entry| Ok(self.db.remove(entry?.0).map(drop)?))
    }

    /// What has been written now survives the process being killed.
    pub fn flush(&self) -> Result<()> {
        Ok(self.db.flush().map(drop)?)
    }

    /// What has been written now survives a power cut. On Linux sled's own flush does not ask the disk for that.
    pub fn sync(&self) -> Result<()> {
        self.flush()?;
        Ok(std::fs::File::open(&self.file)?.sync_all()?)
    }

    fn entry<K: Part, V: DeserializeOwned>(&self, entry: sled::Result<(sled::IVec, sled::IVec)>) -> Result<(K, V)> {
        let (key, value) = entry?;
        Ok((
            K::read(&mut &key[1..]).context("the database is damaged: a key is too short")?,
            self.decode(&key, &value)?,
        ))
    }

    fn decode<V: DeserializeOwned>(&self, key: &[u8], value: &[u8]) -> Result<V> {
        let decoded = match value.first() {
            Some(&LONG) => serde_json::from_slice(&self.join(key)?),
            _ => serde_json::from_slice(value),
        };
        decoded.with_context(|| format!("the database is damaged: a record of table {} cannot be read", key[0] as char))
    }

    fn join(&self, key: &[u8]) -> Result<Vec<u8>> {
        let _reading = self.chunks.read();
        let chunk = |key: &[u8]| self.db.get(key)?.context("the database is damaged: part of a long record is missing");
        let head = chunk(key)?;
        let Some((&[LONG, a, b, c, d], start)) = head.split_first_chunk() else { return Ok(head.to_vec()) };
        let mut whole = start.to_vec();
        for index in 0..u32::from_be_bytes([a, b, c, d]) {
            whole.extend_from_slice(&chunk(&overflow(key, index))?);
        }
        Ok(whole)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXTS: Table<(Key, u32), String> = Table::new(b't');

    #[test]
    fn long_values_are_stored_in_chunks_and_come_back_whole() {
        let folder = tempfile::tempdir().unwrap();
        let kv = Kv::open(folder.path(), false).unwrap();
        for length in [50_000, 9_000, 3, CHUNK - 2, CHUNK - 1, 2 * CHUNK - 2] {
            let text: String = ('a'..='z').cycle().take(length).collect();
            kv.put(&TEXTS, (Key(1), 0), &text).unwrap();
            assert_eq!(kv.scan(&TEXTS, Key(1)).map(Result::unwrap).collect::<Vec<_>>(), [((Key(1), 0), text)]);
        }
        assert!(kv.db.iter().values().all(|value| value.unwrap().len() < 8000));
        kv.clear(&TEXTS, Key(1)).unwrap();
        assert!(kv.db.is_empty());
    }
}
