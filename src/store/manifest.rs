//! `workspace.json`, which names the database. Replacing it swaps in another one atomically.

use std::fs;
use std::io::Write;
use std::path::{Component, Path};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::Store;
use super::kv::{Key, Kv};
use super::schema::SEAL;

/// The version of what is on disk. An earlier one is upgraded when it is opened.
pub const FORMAT: u32 = 3;
const FILE: &str = "workspace.json";
const DATABASE: &str = "db-";
/// Writes that add no wait to the next start.
const QUICKLY_READ: u64 = 200_000;

/// It is outside the database, so a newer workspace can be refused without opening that.
#[derive(Serialize, Deserialize)]
struct Manifest {
    format: u32,
    database: String,
    /// sled drops a damaged end of its file without a word, and this is how that shows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    seal: Option<Key>,
    /// The other database of a swap, which is to be deleted. No folder is ever deleted on a guess.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    left_over: Option<u32>,
}

pub(super) fn open(workspace: &Path) -> Result<Kv> {
    if !workspace.join(FILE).exists() {
        // The lowest number, since a higher one is a copy that was never swapped in.
        let number = databases(workspace)?.into_iter().min().unwrap_or(1);
        Manifest::new(number, None).write(workspace)?;
    }
    let manifest = Manifest::read(workspace)?;
    let advice = "`stepherd restore FILE -w NEWDIR` brings a backup back";
    let kv = Kv::open(&workspace.join(&manifest.database), false).map_err(|error| {
        if error.is::<super::kv::DiskFull>() {
            error
        } else {
            error.context(format!("cannot open the database ({advice})"))
        }
    })?;
    ensure!(
        kv.get(&SEAL, ())? >= manifest.seal,
        "the database is damaged: it lacks what was last written to it. {advice}. To open what is left, take `seal` out \
         of {FILE} and run `stepherd check`"
    );
    manifest.tidy(workspace).map(|()| kv)
}

/// Refuses a workspace or a backup that a later version wrote.
pub(super) fn check_format(json: &[u8], what: &str) -> Result<()> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    let Versioned { format } = serde_json::from_slice(json)?;
    ensure!(
        format <= FORMAT,
        "this {what} has format {format}, and this version reads up to {FORMAT}: upgrade stepherd"
    );
    Ok(())
}

/// Refuses a stored folder name that could lead out of the workspace. Workspaces and backups come from other people too.
pub(super) fn check_within(folder: &str) -> Result<()> {
    let is_one_name = matches!(Path::new(folder).components().collect::<Vec<_>>()[..], [Component::Normal(_)]);
    ensure!(is_one_name, "it names the folder {folder:?}, which is outside the workspace");
    Ok(())
}

impl Manifest {
    fn new(number: u32, left_over: Option<u32>) -> Self {
        Self { format: FORMAT, database: format!("{DATABASE}{number}"), seal: None, left_over }
    }

    /// Deletes what a swap left over, and takes this version's format.
    fn tidy(self, workspace: &Path) -> Result<()> {
        let left_over = self.left_over.map(|number| workspace.join(format!("{DATABASE}{number}")));
        left_over.iter().filter(|folder| folder.exists()).try_for_each(fs::remove_dir_all)?;
        if left_over.is_some() || self.format < FORMAT {
            Self { format: FORMAT, left_over: None, ..self }.write(workspace)?;
        }
        Ok(())
    }

    fn read(workspace: &Path) -> Result<Self> {
        let path = workspace.join(FILE);
        let read = || {
            let json = fs::read(&path)?;
            check_format(&json, "workspace")?;
            let manifest: Self = serde_json::from_slice(&json)?;
            check_within(&manifest.database).map(|()| manifest)
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    fn write(&self, workspace: &Path) -> Result<()> {
        crate::disk::replace(&workspace.join(FILE), |file| Ok(file.write_all(&serde_json::to_vec(self)?)?))
    }
}

impl Store {
    /// Whether a folder holds a workspace's database, or has held one.
    pub fn exists(folder: &Path) -> bool {
        folder.join(FILE).exists() || databases(folder).is_ok_and(|found| !found.is_empty())
    }

    /// For the server's end. It notes how far the database has got, so that the next start can tell if some is missing.
    pub fn close(&self) -> Result<()> {
        // A bulk write or a swap that is still going on will be swept away, and the last seal holds.
        let Some(_alone) = self.bulk.try_lock().filter(|_| self.revision() > 0) else { return self.flush() };
        let seal = self.new_key()?;
        self.kv.put(&SEAL, (), &seal)?;
        self.kv.sync()?;
        Manifest { seal: Some(seal), ..Manifest::read(&self.folder)? }.write(&self.folder)
    }

    /// sled reads again, when it opens, all that was written since it last opened. After many writes that is done now,
    /// while nobody is waiting.
    pub fn settle(self) -> Result<()> {
        let (folder, writes) = (self.folder.clone(), self.revision());
        drop(self);
        if writes > QUICKLY_READ { open(&folder).map(drop) } else { Ok(()) }
    }

    /// Puts a new database in this one's place, once `fill` has written it whole. Writes must be frozen.
    pub(super) fn swap<T>(&self, fill: impl FnOnce(&Kv) -> Result<T>) -> Result<T> {
        let old = Manifest::read(&self.folder)?;
        let current = number_of(&old.database);
        let is_free = |number: &u32| !self.folder.join(format!("{DATABASE}{number}")).exists();
        let number = (current.unwrap_or(0) + 1..).find(is_free).context("no folder name is free")?;
        Manifest { left_over: Some(number), ..old }.write(&self.folder)?;
        let manifest = Manifest::new(number, current);
        let filled = || {
            let new = Kv::open(&self.folder.join(&manifest.database), false)?;
            let result = fill(&new)?;
            new.sync()?;
            fs::File::open(self.folder.join(&manifest.database))?.sync_all()?;
            manifest.write(&self.folder)?;
            self.kv.adopt(new);
            Ok(result)
        };
        let result = filled();
        // The old one, or after a failure the new one.
        let cleared = Manifest::read(&self.folder).and_then(|now| now.tidy(&self.folder));
        result.and_then(|result| cleared.map(|()| result))
    }
}

/// The numbers of the databases' folders.
fn databases(workspace: &Path) -> Result<Vec<u32>> {
    let entries = fs::read_dir(workspace)?.collect::<Result<Vec<_>, _>>()?;
    let number = |entry: &fs::DirEntry| number_of(entry.file_name().to_str()?);
    // The workspace may be a folder that the user keeps other things in.
    let is_sleds = |entry: &&fs::DirEntry| ["conf", "db", "blobs"].iter().any(|part| entry.path().join(part).exists());
    Ok(entries.iter().filter(is_sleds).filter_map(number).collect())
}

fn number_of(folder: &str) -> Option<u32> {
    folder.strip_prefix(DATABASE)?.parse().ok()
}
