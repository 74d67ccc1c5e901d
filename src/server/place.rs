//! Where a workspace is, and where its server listens.

use std::fs::{DirBuilder, File, OpenOptions};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::domain::Digest;
use crate::environment::Environment;

#[derive(Debug, Clone)]
pub struct Place {
    pub folder: PathBuf,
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
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder).and_then(|()| folder.canonicalize());
        Ok(Self { folder: made.with_context(|| format!("cannot use {} as a workspace", folder.display()))? })
    }

    /// The server holds this locked for as long as it lives.
    pub(super) fn lock_file(&self) -> Result<File> {
        self.append("server.lock")
    }

    /// Where a server's panics go.
    pub(super) fn log_file(&self) -> Result<File> {
        self.append("server.log")
    }

    fn append(&self, name: &str) -> Result<File> {
        let file = OpenOptions::new().create(true).append(true).open(self.folder.join(name));
        file.with_context(|| format!("cannot write in the workspace {}", self.folder.display()))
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
