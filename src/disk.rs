//! Whole files: writing one all or nothing, with no trace left if the process is killed, and hashing them.

use std::fs::{self, File};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};

use crate::domain::Digest;

/// Writes a file beside `path` and renames it, so a failure leaves what was there. A pipe or a device is written to.
pub fn replace<T>(path: &Path, write: impl FnOnce(&mut File) -> Result<T>) -> Result<T> {
    let cannot = || format!("cannot write {}", path.display());
    if path.exists() && !path.is_file() || path.starts_with("/dev/fd") || path == Path::new("/dev/stdout") {
        return write(&mut File::options().append(true).open(path).with_context(cannot)?);
    }
    // A relative path stays relative, since the server's working folder may be moved while it runs.
    let is_link = path.is_symlink() && path.exists();
    let target = if is_link { path.canonicalize()? } else { Path::new(".").join(path) };
    let mode = target.metadata().map_or(0o666, |found| found.permissions().mode());
    let folder = target.parent().with_context(cannot)?;

    let (mut file, scratch) = match create_unnamed(folder, mode) {
        Ok(file) => (file, None),
        // Some file systems, such as NFS, have no unnamed files.
        Err(_) => {
            let scratch = Scratch::within(folder)?;
            let file = File::options().write(true).create_new(true).mode(mode).open(scratch.path());
            (file.with_context(cannot)?, Some(scratch))
        }
    };
    let result = write(&mut file)?;
    file.sync_all().with_context(cannot)?;
    let finished = match &scratch {
        Some(scratch) => scratch.path().to_owned(),
        None => give_name(&file, folder).with_context(cannot)?,
    };
    fs::rename(&finished, &target).inspect_err(|_| drop(fs::remove_file(&finished))).with_context(cannot)?;
    // For the rename's sake. Some file systems cannot sync a folder, and the file is in place by now.
    File::open(folder).and_then(|folder| folder.sync_all()).ok();
    Ok(result)
}

/// A file in `folder` that the kernel frees unless it is given a name.
#[cfg(target_os = "linux")]
fn create_unnamed(folder: &Path, mode: u32) -> std::io::Result<File> {
    let unnamed = rustix::fs::OFlags::TMPFILE.bits() as i32;
    File::options().write(true).mode(mode).custom_flags(unnamed).open(folder)
}

#[cfg(not(target_os = "linux"))]
fn create_unnamed(_: &Path, _: u32) -> std::io::Result<File> {
    Err(std::io::ErrorKind::Unsupported.into())
}

/// Links an unnamed file under a new name in `folder`. A link cannot replace a file, so it still has to be renamed.
fn give_name(file: &File, folder: &Path) -> std::io::Result<PathBuf> {
    use rustix::fs::{AtFlags, CWD, linkat};
    use std::os::fd::AsRawFd;
    let path = unused_name(folder);
    linkat(CWD, format!("/proc/self/fd/{}", file.as_raw_fd()), CWD, &path, AtFlags::SYMLINK_FOLLOW)?;
    Ok(path)
}

fn unused_name(folder: &Path) -> PathBuf {
    folder.join(format!(".stepherd-{:032x}.tmp", fastrand::u128(..)))
}

/// A new path for unfinished work. Whatever is there is deleted when this is dropped, or when the process is killed.
pub struct Scratch {
    path: PathBuf,
    /// A shell that waits for its input to close, which the kernel does however this process ends.
    janitor: Child,
}

impl Scratch {
    pub fn within(folder: &Path) -> Result<Self> {
        let path = unused_name(folder);
        let mut janitor = Command::new("/bin/sh");
        janitor.args(["-c", r#"read -r line; command -p rm -rf -- "$0""#]).arg(&path);
        // In a process group of its own, Ctrl-C does not reach it.
        janitor.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        Ok(Self { path, janitor: janitor.spawn().context("cannot start /bin/sh")? })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // Waiting closes the janitor's input first.
        self.janitor.wait().ok();
    }
}

/// A hash of every byte of these files, in order.
pub fn fingerprint<P: AsRef<Path>>(files: impl IntoIterator<Item = P>) -> Result<Digest> {
    let mut hasher = blake3::Hasher::new();
    for path in files {
        hasher.update_reader(File::open(path)?)?;
    }
    Ok(hasher.finalize().into())
}
