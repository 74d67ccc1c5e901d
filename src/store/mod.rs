//! The workspace's database. This is the only code that knows sled.

mod archive;
mod bulk;
mod check;
mod desks;
mod incoming;
mod kv;
mod labels;
mod lineage;
mod manifest;
mod models;
mod people;
mod read;
mod removal;
mod revisions;
mod rollouts;
mod schema;
mod set_writer;
mod upgrade;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use anyhow::{Result, bail, ensure};
use parking_lot::{Mutex, RwLock};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use crate::domain::Kind;
pub use archive::Archived;
pub use bulk::Bulk;
pub use check::Checked;
pub use kv::Key;
pub use lineage::{Ancestor, Generators, Made};
pub use manifest::FORMAT;
pub use models::TrainedOn;
pub use read::Sources;
pub use revisions::{Dependent, Refresh};
pub use schema::{Basis, Entry, LabelRecord, Model, Problem, Row, Set, Source};
pub use set_writer::{GoldConflict, SetWriter};

use crate::domain::{Catalogue, HUMAN, ProblemId};
use kv::{Kv, Table};
use schema::*;

impl Kind {
    fn sources(self) -> &'static Table<Key, Source> {
        if self == Self::Scores { &SCORE_SOURCES } else { &LABEL_SOURCES }
    }
}

/// Told how many records have been gone through. Failing calls the work off.
pub type Tick<'a> = &'a dyn Fn(u64) -> Result<()>;

pub struct Store {
    folder: PathBuf,
    kv: Kv,
    /// Held while stale labels are brought up to date. It is taken before the next two, and those in their order.
    refreshing: Mutex<()>,
    /// Held for the whole of a bulk write.
    bulk: Mutex<()>,
    /// Held for each short write that depends on what it has just read.
    writing: Mutex<()>,
    /// The first key of the unpublished bulk write, or `u64::MAX`.
    hidden_from: AtomicU64,
    /// Whether there may be an override. Most workspaces have none, and looking for one costs as much as grading.
    overridden: AtomicBool,
    /// The table `KEPT_IDS`, which is small and which only an upgrade writes.
    kept_ids: RwLock<HashMap<ProblemId, ProblemId>>,
}

impl Store {
    /// Opens or creates the database of a workspace, and sweeps away what a crash left unpublished.
    pub fn open(workspace: &Path) -> Result<Self> {
        let store = Self::over(workspace, manifest::open(workspace)?);
        store.sweep()?;
        store.delete_removed_models()?;
        upgrade::upgrade(&store.kv)?;
        store.load_summaries()?;
        Ok(store)
    }

    /// A new database in `folder`, in place of whatever is there. It vanishes when it is dropped.
    pub fn temporary(folder: &Path) -> Result<Self> {
        std::fs::remove_dir_all(folder).ok();
        Ok(Self::over(folder, Kv::open(folder, true)?))
    }

    fn over(folder: &Path, kv: Kv) -> Self {
        Self {
            folder: folder.to_owned(),
            overridden: AtomicBool::new(false),
            kept_ids: RwLock::default(),
            kv,
            refreshing: Mutex::new(()),
            bulk: Mutex::new(()),
            writing: Mutex::new(()),
            hidden_from: AtomicU64::new(u64::MAX),
        }
    }

    /// Reads what is kept in memory of the database.
    fn load_summaries(&self) -> Result<()> {
        self.overridden.store(!self.kv.is_empty(&OVERRIDES), Ordering::Release);
        let kept_ids = self.kv.scan(&KEPT_IDS, ()).map(|entry| entry.map(|(id, kept)| (ProblemId(id), kept)));
        *self.kept_ids.write() = kept_ids.collect::<Result<_>>()?;
        Ok(())
    }

    /// The id that a problem has in this workspace.
    pub fn problem_id(&self, text: &str) -> ProblemId {
        let id = ProblemId::of(text);
        self.kept_ids.read().get(&id).copied().unwrap_or(id)
    }

    /// The same, but only where it is not the one that the text gives.
    pub fn kept_id(&self, text: &str) -> Option<ProblemId> {
        let kept_ids = self.kept_ids.read();
        if kept_ids.is_empty() { None } else { kept_ids.get(&ProblemId::of(text)).copied() }
    }

    /// Goes up whenever something is written.
    pub fn revision(&self) -> u64 {
        self.kv.revision()
    }

    /// What has been written now survives the process being killed.
    pub fn flush(&self) -> Result<()> {
        self.kv.flush()
    }

    pub fn new_key(&self) -> Result<Key> {
        self.kv.new_key()
    }

    pub fn catalogue(&self) -> Result<Catalogue> {
        let sources =
            |table| Ok::<_, anyhow::Error>(self.all(table)?.into_iter().map(|source: Source| source.info).collect());
        let sets = self.all(&SETS)?.into_iter().map(|set| set.info).collect();
        let models = self.all(&MODELS)?.into_iter().map(|model| model.info).collect();
        Ok(Catalogue { sets, labels: sources(&LABEL_SOURCES)?, scores: sources(&SCORE_SOURCES)?, models })
    }

    pub fn is_empty(&self) -> bool {
        let kv = &self.kv;
        kv.is_empty(&SETS) && kv.is_empty(&LABEL_SOURCES) && kv.is_empty(&SCORE_SOURCES) && kv.is_empty(&MODELS)
    }

    pub fn set(&self, name: &str) -> Result<Set> {
        self.all(&SETS)?.into_iter().find(|set| set.info.name == name).ok_or_else(|| self.unknown(Kind::Set, name))
    }

    pub fn set_with_solutions(&self, name: &str) -> Result<Set> {
        let set = self.set(name)?;
        ensure!(
            set.info.solutions > 0,
            "{name} has no solutions: sample some with `stepherd generate {name} --name NEWSET`"
        );
        Ok(set)
    }

    pub fn label_source(&self, name: &str) -> Result<Source> {
        self.source(Kind::Labels, name)
    }

    /// Labels, or scores.
    pub fn source(&self, kind: Kind, name: &str) -> Result<Source> {
        let found = self.all(kind.sources())?.into_iter().find(|source| source.info.name == name);
        found.ok_or_else(|| self.unknown(kind, name))
    }

    pub fn names(&self, kind: Kind) -> Result<Vec<String>> {
        let Catalogue { sets, labels, scores, models } = self.catalogue()?;
        Ok(match kind {
            Kind::Set => sets.into_iter().map(|set| set.name).collect(),
            Kind::Labels => labels.into_iter().map(|source| source.name).chain([HUMAN.to_owned()]).collect(),
            Kind::Scores => scores.into_iter().map(|source| source.name).collect(),
            Kind::Model => models.into_iter().map(|model| model.name).collect(),
        })
    }

    pub fn check_known(&self, kind: Kind, name: &str) -> Result<()> {
        if self.names(kind)?.iter().any(|known| known == name) { Ok(()) } else { Err(self.unknown(kind, name)) }
    }

    pub fn check_free(&self, kind: Kind, name: &str) -> Result<()> {
        if self.names(kind)?.iter().any(|taken| taken == name) {
            bail!("the {} name {name:?} is taken: choose another", kind.word());
        }
        Ok(())
    }

    pub fn jobs<J: DeserializeOwned>(&self) -> Result<Vec<J>> {
        self.all(&JOBS)?.into_iter().map(|job| Ok(serde_json::from_value(job)?)).collect()
    }

    pub fn save_job(&self, id: Key, job: &impl Serialize) -> Result<()> {
        self.kv.put(&JOBS, id, &serde_json::to_value(job)?)?;
        self.flush()
    }

    pub fn log(&self, job: Key, line: String) -> Result<()> {
        self.kv.put(&LOGS, (job, self.new_key()?), &line)
    }

    pub fn log_lines(&self, job: Key) -> Result<Vec<String>> {
        self.kv.scan(&LOGS, job).map(|entry| Ok(entry?.1)).collect()
    }

    pub fn unknown(&self, kind: Kind, name: &str) -> anyhow::Error {
        match self.names(kind) {
            Ok(known) if known.is_empty() => {
                let advice = match kind {
                    Kind::Set | Kind::Labels => "`stepherd import FILE --name SET` brings data in",
                    Kind::Scores => "`stepherd score SET --model RM --name S` makes some",
                    Kind::Model => "`stepherd train` makes one",
                };
                anyhow::anyhow!("no {} named {name:?}: {advice}", kind.word())
            }
            Ok(known) => anyhow::anyhow!("no {} named {name:?}: this workspace has {}", kind.word(), known.join(", ")),
            Err(error) => error,
        }
    }

    fn all<V: DeserializeOwned>(&self, table: &Table<Key, V>) -> Result<Vec<V>> {
        self.kv.scan(table, ()).map(|entry| Ok(entry?.1)).collect()
    }

    fn is_published(&self, key: Key) -> bool {
        key.0 < self.hidden_from.load(Ordering::Acquire)
    }
}
