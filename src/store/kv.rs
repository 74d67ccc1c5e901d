//! Typed tables over one sled tree. A table is a key prefix, so one batch can change several at once.

use std::fmt;
use std::io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result, anyhow};
use parking_lot::{
    MappedRecursiveRwLockReadGuard, RecursiveRwLock, RecursiveRwLockReadGuard, RecursiveRwLockWriteGuard, RwLock,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::domain::Digest;

const DATA_FILE: &str = "db";
/// sled moves larger values to side files, which it never syncs and which escape its cache limit.
const CHUNK: usize = 7000;
/// The table of the later chunks of long values.
const OVERFLOW: u8 = b'~';
/// Starts a long value, before its number of further chunks. JSON never starts with it.
const LONG: u8 = b'#';

/// What is added to sled's own counter, which starts again in each new database.
const FLOOR: Table<(), u64> = Table::new(b'^');

/// Ascends with each thing stored. sled is several times slower and larger under keys that arrive in random order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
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

impl<K: Part, V: DeserializeOwned> Table<K, V> {
    /// The record's key, if it is one of this table's.
    pub fn key_of(&self, record: &Raw) -> Option<K> {
        K::read(&mut &record.key[..]).filter(|_| record.table == char::from(self.0))
    }

    pub fn value_of(&self, record: &Raw) -> Result<V> {
        Ok(serde_json::from_str(record.value.get())?)
    }
}

/// A record of any table, with nothing of how sled holds it.
#[derive(Serialize, Deserialize)]
pub struct Raw {
    table: char,
    key: Vec<u8>,
    value: Box<RawValue>,
}

/// Changes that take effect together.
#[derive(Default)]
pub struct Batch(Vec<(Vec<u8>, Option<Vec<u8>>)>);

impl Batch {
    pub fn put<K: Part, V: Serialize>(&mut self, table: &Table<K, V>, key: K, value: &V) -> Result<&mut Self> {
        Ok(self.insert(table.bytes(key), serde_json::to_vec(value)?))
    }

    fn insert(&mut self, key: Vec<u8>, mut value: Vec<u8>) -> &mut Self {
        if value.len() > CHUNK {
            let rest = value.split_off(CHUNK);
            let chunks =
                rest.chunks(CHUNK).zip(0..).map(|(chunk, index)| (overflow(&key, index), Some(chunk.to_vec())));
            self.0.extend(chunks);
            value.splice(..0, [LONG].into_iter().chain((rest.len().div_ceil(CHUNK) as u32).to_be_bytes()));
        }
        self.0.push((key, Some(value)));
        self
    }

    pub fn remove<K: Part, V>(&mut self, table: &Table<K, V>, key: K) -> &mut Self {
        self.0.push((table.bytes(key), None));
        self
    }
}

fn key_in<K: Part>(bytes: &[u8]) -> Result<K> {
    K::read(&mut &bytes[1..]).context("the database is damaged: a key is too short")
}

fn overflow(key: &[u8], index: u32) -> Vec<u8> {
    [&[OVERFLOW], key, &index.to_be_bytes()].concat()
}

pub struct Kv {
    database: RecursiveRwLock<Database>,
    /// Every write holds it shared, so that they can all be held up.
    gate: RecursiveRwLock<()>,
    /// Keeps a reader from joining the chunks of two versions of a long value.
    chunks: RwLock<()>,
    revision: AtomicU64,
}

struct Database {
    sled: sled::Db,
    folder: PathBuf,
    floor: u64,
}

#[derive(Debug)]
pub struct DiskFull;

impl fmt::Display for DiskFull {
    /// After one failed write, sled refuses every other until it is opened again.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the disk is full: free some space, run `stepherd stop`, and try again")
    }
}

fn explain(error: sled::Error) -> anyhow::Error {
    match error {
        sled::Error::Io(error) if matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge) => {
            anyhow!(DiskFull)
        }
        other => other.into(),
    }
}

impl Kv {
    /// A `temporary` database is deleted when it is dropped.
    pub fn open(folder: &Path, temporary: bool) -> Result<Self> {
        // sled fails if the file is locked, and the last server's lock on it can outlast its workspace lock by a moment.
        std::fs::File::open(folder.join(DATA_FILE)).into_iter().try_for_each(|file| file.lock())?;
        // Its timed flush walks every segment, which in a large database is most of an idle server's work.
        let sled = sled::Config::new()
            .cache_capacity(64 << 20)
            .flush_every_ms(Some(2000))
            .path(folder)
            .temporary(temporary)
            .open()
            .map_err(explain)?;
        let database = Database { sled, folder: folder.to_owned(), floor: 0 }.into();
        let kv =
            Self { database, gate: RecursiveRwLock::new(()), chunks: RwLock::new(()), revision: AtomicU64::new(0) };
        let floor = kv.get(&FLOOR, ())?.unwrap_or(0);
        kv.database.write().floor = floor;
        Ok(kv)
    }

    pub fn new_key(&self) -> Result<Key> {
        let _open = self.gate.read();
        self.unused_key()
    }

    /// It is above every key that has been given out.
    pub fn unused_key(&self) -> Result<Key> {
        let database = self.database.read();
        Ok(Key(database.floor + database.sled.generate_id().map_err(explain)?))
    }

    /// For a new database that takes over from another: its keys go on from here.
    pub fn start_keys_at(&self, Key(floor): Key) -> Result<()> {
        self.database.write().floor = floor;
        self.put(&FLOOR, (), &floor)
    }

    /// Writes wait until this is dropped. Reads go on.
    pub fn freeze(&self) -> RecursiveRwLockWriteGuard<'_, ()> {
        self.gate.write()
    }

    /// Takes another's database for its own. A scan that has begun ends in the old one.
    pub fn adopt(&self, other: Self) {
        let old = std::mem::replace(&mut *self.database.write(), other.database.into_inner());
        self.revision.fetch_add(other.revision.into_inner() + 1, Relaxed);
        drop(old);
    }

    /// Every record, in order.
    pub fn records(&self) -> impl Iterator<Item = Result<Raw>> {
        let all = self.sled().iter();
        let own = all.filter(|entry| !entry.as_ref().is_ok_and(|(key, _)| [OVERFLOW, FLOOR.0].contains(&key[0])));
        own.map(|entry| {
            let (key, value) = entry?;
            Ok(Raw { table: key[0].into(), key: key[1..].to_vec(), value: self.decode(&key, &value)? })
        })
    }

    pub fn put_raw(&self, Raw { table, key, value }: Raw) -> Result<()> {
        let mut batch = Batch::default();
        batch.insert([&[u8::try_from(table)?], &key[..]].concat(), value.get().into());
        self.apply(batch)
    }

    pub fn folder(&self) -> PathBuf {
        self.database.read().folder.clone()
    }

    fn sled(&self) -> MappedRecursiveRwLockReadGuard<'_, sled::Db> {
        RecursiveRwLockReadGuard::map(self.database.read(), |database| &database.sled)
    }

    /// Goes up whenever something is written.
    pub fn revision(&self) -> u64 {
        self.revision.load(Relaxed)
    }

    pub fn get<K: Part, V: DeserializeOwned>(&self, table: &Table<K, V>, key: K) -> Result<Option<V>> {
        let key = table.bytes(key);
        self.sled().get(&key)?.map(|value| self.decode(&key, &value)).transpose()
    }

    /// For a record that another one points to.
    pub fn expect<K: Part, V: DeserializeOwned>(&self, table: &Table<K, V>, key: K) -> Result<V> {
        self.get(table, key)?
            .with_context(|| format!("the database is damaged: table {} lacks a record", table.0 as char))
    }

    pub fn contains<K: Part, V>(&self, table: &Table<K, V>, key: K) -> Result<bool> {
        Ok(self.sled().contains_key(table.bytes(key))?)
    }

    pub fn is_empty<K, V>(&self, table: &Table<K, V>) -> bool {
        self.sled().scan_prefix([table.0]).next().is_none()
    }

    /// The records whose keys start with `prefix`, in order.
    pub fn scan<K: Part, V: DeserializeOwned>(
        &self,
        table: &Table<K, V>,
        prefix: impl Part,
    ) -> impl Iterator<Item = Result<(K, V)>> {
        self.sled().scan_prefix(table.bytes(prefix)).map(|entry| self.entry(entry))
    }

    /// The keys of those records, with no value decoded.
    pub fn keys<K: Part, V>(&self, table: &Table<K, V>, prefix: impl Part) -> impl Iterator<Item = Result<K>> {
        self.sled().scan_prefix(table.bytes(prefix)).map(|entry| key_in(&entry?.0))
    }

    /// The first record from `start` on.
    pub fn first_from<K: Part, V: DeserializeOwned>(&self, table: &Table<K, V>, start: K) -> Result<Option<(K, V)>> {
        self.sled().range(table.bytes(start)..vec![table.0 + 1]).next().map(|entry| self.entry(entry)).transpose()
    }

    pub fn put<K: Part, V: Serialize>(&self, table: &Table<K, V>, key: K, value: &V) -> Result<()> {
        let mut batch = Batch::default();
        batch.put(table, key, value)?;
        self.apply(batch)
    }

    /// sled stops every reader while a batch goes in, so batches must be small.
    pub fn apply(&self, batch: Batch) -> Result<()> {
        self.apply_quietly(batch)?;
        self.revision.fetch_add(1, Relaxed);
        Ok(())
    }

    /// For what no screen shows: the revision stays, so that no client reads its rows again.
    pub fn put_quietly<K: Part, V: Serialize>(&self, table: &Table<K, V>, key: K, value: &V) -> Result<()> {
        let mut batch = Batch::default();
        batch.put(table, key, value)?;
        self.apply_quietly(batch)
    }

    fn apply_quietly(&self, Batch(changes): Batch) -> Result<()> {
        let _open = self.gate.read();
        match <[_; 1]>::try_from(changes) {
            Ok([(key, Some(value))]) => drop(self.sled().insert(key, value).map_err(explain)?),
            Ok([(key, None)]) => drop(self.sled().remove(key).map_err(explain)?),
            Err(changes) => {
                let mut batch = sled::Batch::default();
                changes.into_iter().for_each(|(key, value)| match value {
                    Some(value) => batch.insert(key, value),
                    None => batch.remove(key),
                });
                let _writing = self.chunks.write();
                self.sled().apply_batch(batch).map_err(explain)?;
            }
        }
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
        let _open = self.gate.read();
        let chunks = self.sled().range([&[OVERFLOW], &start[..]].concat()..[&[OVERFLOW], &end[..]].concat());
        self.sled()
            .range(start..end)
            .chain(chunks)
            .try_for_each(|entry| self.sled().remove(entry?.0).map(drop).map_err(explain))
    }

    /// What has been written now survives the process being killed.
    pub fn flush(&self) -> Result<()> {
        self.sled().flush().map(drop).map_err(explain)
    }

    /// What has been written now survives a power cut. On Linux sled's own flush does not ask the disk for that.
    pub fn sync(&self) -> Result<()> {
        self.flush()?;
        Ok(std::fs::File::open(self.folder().join(DATA_FILE))?.sync_all()?)
    }

    fn entry<K: Part, V: DeserializeOwned>(&self, entry: sled::Result<(sled::IVec, sled::IVec)>) -> Result<(K, V)> {
        let (key, value) = entry?;
        Ok((key_in(&key)?, self.decode(&key, &value)?))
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
        let chunk =
            |key: &[u8]| self.sled().get(key)?.context("the database is damaged: part of a long record is missing");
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
        assert!(kv.sled().iter().values().all(|value| value.unwrap().len() < 8000));
        kv.clear(&TEXTS, Key(1)).unwrap();
        assert!(kv.sled().is_empty());
    }
}
