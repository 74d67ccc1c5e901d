//! Checking a workspace, backing it up and restoring it.

use std::cell::Cell;
use std::fs::File;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::{Answer, Outlet, Workspace};
use crate::jobs::{Progress, Unit, keep_current};
use crate::model::{Card, Checkpoint, Patch, Tokenizer, Weights};
use crate::server::protocol::{Backup, Check, Restore};
use crate::store::{Archived, Checked};

impl Answer for Check {
    const READS_LABELS: bool = false;

    fn answer(self, workspace: &Workspace, outlet: &Outlet) -> Result<Checked> {
        // Half-revised labels would look damaged. If they really are, that is one more fault to report.
        let unrevised = keep_current(&workspace.store, outlet).err();
        let mut checked = workspace.store.check(model_files, &outlet.counting("checking"))?;
        checked.faults.extend(unrevised.map(|fault| format!("{fault:#}")));
        Ok(checked)
    }
}

/// Opens them as a job would, and reads each weight file's header, which gives its length.
fn model_files(folder: &Path) -> Result<()> {
    match Card::read(folder)?.context("its stepherd.json is missing")?.lora {
        Some(lora) => drop(Patch::open(folder, lora.shape)?),
        None => drop((Checkpoint::open(folder)?, Tokenizer::open(folder)?)),
    }
    let mut files = folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(|path| path.extension().is_some_and(|ending| ending == "safetensors"));
    Weights::open(files).map(drop)
}

impl Answer for Backup {
    const READS_LABELS: bool = false;

    fn answer(self, workspace: &Workspace, outlet: &Outlet) -> Result<Archived> {
        // It might replace a backup of the workspace that was meant.
        ensure!(!workspace.store.is_empty(), "this workspace is empty: name the one to back up with -w DIR");
        crate::disk::replace(&self.file, |file| workspace.store.back_up(file, &outlet.counting("backing up")))
            .context("no backup was written")
    }
}

impl Answer for Restore {
    const READS_LABELS: bool = false;

    fn answer(self, workspace: &Workspace, outlet: &Outlet) -> Result<Archived> {
        let restored = File::open(&self.file)
            .map_err(Into::into)
            .and_then(|file| workspace.store.restore(file, &outlet.counting("restoring")));
        let restored = restored.with_context(|| format!("nothing was restored from {}", self.file.display()))?;
        workspace.queue.load().map(|()| restored)
    }
}

impl Outlet {
    /// Reports a count of records now and then.
    pub(super) fn counting(&self, stage: &'static str) -> impl Fn(u64) -> Result<()> {
        let due = Cell::new(Instant::now());
        move |done| {
            if Instant::now() < due.get() {
                return Ok(());
            }
            due.set(Instant::now() + Duration::from_millis(50));
            let stage = if done > 0 { format!("{stage}, {done} records so far") } else { stage.to_owned() };
            self.progress(Progress::of(stage, 0, 0, Unit::Percent))
        }
    }
}
