//! `check`, `backup`, `restore` and `rm`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use indicatif::DecimalBytes;

use super::Run;
use crate::domain::Kind;
use crate::server::protocol::{self, Check, Removal, Remove, Removed};
use crate::store::Archived;

#[derive(Debug, clap::Args)]
pub struct Archive {
    /// The backup, a .tar.zst file
    file: PathBuf,
}

impl Archive {
    /// The server opens it, and has another working folder and no terminal.
    fn path(&self) -> Result<PathBuf> {
        let is_stream =
            self.file.as_os_str() == "-" || self.file.starts_with("/dev") && !self.file.starts_with("/dev/shm");
        ensure!(!is_stream && (self.file.is_file() || !self.file.exists()), "a backup must be an ordinary file");
        Ok(std::path::absolute(&self.file)?)
    }
}

pub fn check(run: &Run) -> Result<()> {
    let checked = run.ask(Check {})?;
    run.report(&checked, |checked| match checked.faults.is_empty() {
        true => format!("The workspace is whole: {} records were read.", checked.records),
        false => checked.faults.join("\n"),
    })?;
    ensure!(
        checked.faults.is_empty(),
        "the workspace is damaged: {}\n`stepherd restore FILE -w NEWDIR` brings a backup back, and `export` and `rm` \
         deal with one thing at a time",
        checked.faults[0]
    );
    Ok(())
}

pub fn backup(archive: Archive, run: &Run) -> Result<()> {
    run.report(&run.ask(protocol::Backup { file: archive.path()? })?, |Archived { records, files }| {
        format!("Wrote {records} records and {files} models' files to {}.", archive.file.display())
    })
}

pub fn restore(archive: Archive, run: &Run) -> Result<()> {
    run.report(&run.ask(protocol::Restore { file: archive.path()? })?, |Archived { records, files }| {
        format!("Restored {records} records and {files} models' files.")
    })
}

pub fn remove(removal: Removal, run: &Run) -> Result<()> {
    let dry_run = removal.dry_run;
    run.report(&run.ask(Remove { removal })?, |Removed { removed, dependents, freed_bytes }| {
        let left = if dependents.is_empty() { "nothing".to_owned() } else { Kind::list(dependents) };
        match dry_run {
            true => format!("This would remove {}. Made from that: {left}.", Kind::list(removed)),
            false => format!(
                "Removed {}, which freed {}. Made from that: {left}.",
                Kind::list(removed),
                DecimalBytes(*freed_bytes)
            ),
        }
    })
}
