//! Writing a file whole or not at all.

use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};

/// Writes a file beside `path` and renames it, so a failure leaves what was there. A pipe or a device is written to.
pub fn replace<T>(path: &Path, write: impl FnOnce(&mut File) -> Result<T>) -> Result<T> {
    let cannot = || format!("cannot write {}", path.display());
    if path.exists() && !path.is_file() || path.starts_with("/dev/fd") || path == Path::new("/dev/stdout") {
        return write(&mut File::options().append(true).open(path).with_context(cannot)?);
    }
    let target = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let permissions = target.metadata().map_or(PermissionsExt::from_mode(0o666), |found| found.permissions());
    let folder = target.parent().with_context(cannot)?;
    let mut file = tempfile::Builder::new().permissions(permissions).tempfile_in(folder).with_context(cannot)?;
    let result = write(file.as_file_mut())?;
    file.as_file().sync_all().with_context(cannot)?;
    file.persist(&target).with_context(cannot)?;
    // For the rename's sake. Some file systems cannot sync a folder, and the file is in place by now.
    File::open(folder).and_then(|folder| folder.sync_all()).ok();
    Ok(result)
}
