//! Where a workspace is, and where its server listens.

use std::fs::{DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustix::fs::{AtFlags, Mode, OFlags};

use crate::domain::Digest;
use crate::environment::Environment;
use crate::store::Store;

const LOCK_FILE: &str = "server.lock";

/// A workspace's folder, held open. A path can come to name another workspace, and an open folder cannot.
#[derive(Debug, Clone)]
pub struct Place {
    /// Where the folder was when it was opened. It is only for messages.
    pub folder: PathBuf,
    handle: Arc<File>,
}

impl Place {
    pub const LOCAL: &str = ".stepherd";

    /// `given`, else the nearest `.stepherd` upward, else the user's own. A missing one is created.
    pub fn find(given: Option<&Path>) -> Result<Self> {
        let here = std::env::current_dir().unwrap_or_default();
        // In a shared folder, someone else's is not ours to write to.
        let nearest = || here.ancestors().map(|folder| folder.join(Self::LOCAL)).find(|folder| is_own_folder(folder));
        let own = || Some(Environment::current().data_folder()?.join("workspace"));
        let folder = given.map(Path::to_owned).or_else(nearest).or_else(own).context("HOME is not set: pass -w DIR")?;
        let create = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
            Self::open(&folder.canonicalize()?)
        };
        let place = create().with_context(|| format!("cannot use {} as a workspace", folder.display()))?;
        place.lock_file()?;
        Ok(place)
    }

    /// Whether a workspace has been made in this folder.
    pub fn exists(folder: &Path) -> bool {
        folder.join(LOCK_FILE).exists() || Store::exists(folder)
    }

    /// Makes the folder that the client handed over as standard input this process's working folder.
    ///
    /// The server reaches its files by relative paths from then on, so they follow the folder wherever it is moved.
    pub(super) fn enter_from_stdin() -> Result<Self> {
        rustix::process::fchdir(std::io::stdin()).context("`serve` is started by the other commands, not by hand")?;
        Ok(Self::open(Path::new("."))?)
    }

    /// The other end of [`enter_from_stdin`](Self::enter_from_stdin).
    pub(super) fn as_stdin(&self) -> Result<File> {
        Ok(self.handle.try_clone()?)
    }

    fn open(folder: &Path) -> std::io::Result<Self> {
        Ok(Self { folder: folder.to_owned(), handle: Arc::new(File::open(folder)?) })
    }

    /// The server holds this locked for as long as it lives.
    pub(super) fn lock_file(&self) -> Result<File> {
        self.append(LOCK_FILE)
    }

    /// Whether `lock` is still this folder's lock file. It is not once the workspace has been deleted or emptied.
    pub(super) fn still_has(&self, lock: &File) -> bool {
        let named = rustix::fs::statat(&self.handle, LOCK_FILE, AtFlags::empty());
        match (named, rustix::fs::fstat(lock)) {
            (Ok(named), Ok(held)) => named.st_ino == held.st_ino,
            (Err(rustix::io::Errno::NOENT | rustix::io::Errno::STALE), _) => false,
            // A passing fault of the file system is no reason to abandon running jobs.
            _ => true,
        }
    }

    /// Where a server's panics go.
    pub(super) fn log_file(&self) -> Result<File> {
        self.append("server.log")
    }

    fn append(&self, name: &str) -> Result<File> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::APPEND | OFlags::CLOEXEC;
        let file = rustix::fs::openat(&self.handle, name, flags, Mode::from_raw_mode(0o666));
        Ok(file.with_context(|| format!("cannot write in the workspace {}", self.folder.display()))?.into())
    }

    /// A socket's path can have only about 100 bytes, so it is not in the workspace. Nor does it follow `TMPDIR`, which
    /// differs between shells. It is named after the lock file's inode, so a workspace that was deleted and made again
    /// is not answered for by the old one's server.
    pub fn socket(&self) -> Result<PathBuf> {
        let folder = PathBuf::from(format!("/tmp/stepherd-{}", rustix::process::geteuid().as_raw()));
        DirBuilder::new().recursive(true).mode(0o700).create(&folder).context("cannot make a socket folder in /tmp")?;
        let found = folder.symlink_metadata()?;
        ensure!(
            found.is_dir() && is_own_folder(&folder) && found.mode() & 0o077 == 0,
            "{} must be a folder that only you can open: remove it",
            folder.display()
        );
        let lock = self.lock_file()?.metadata()?;
        Ok(folder.join(Digest::of([lock.dev(), lock.ino()].map(u64::to_le_bytes)).to_string()))
    }
}

fn is_own_folder(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.is_dir() && found.uid() == rustix::process::geteuid().as_raw())
}
