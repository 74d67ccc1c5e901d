//! Requests about trained models.

use anyhow::{Context, Result, ensure};

use super::{Answer, Outlet, Workspace};
use crate::disk::Scratch;
use crate::domain::Point;
use crate::jobs::exported::write_trained_on;
use crate::jobs::{Counts, Models, Monitor, Opener, Progress, Unit};
use crate::server::protocol::{Curves, ExportModel};
use crate::store::Key;

impl Answer for Curves {
    const READS_LABELS: bool = false;

    fn answer(self, workspace: &Workspace, _: &Outlet) -> Result<Vec<Point>> {
        workspace.store.points(Key(workspace.queue.job(&self.job)?.id), self.skip)
    }
}

impl Answer for ExportModel {
    const READS_LABELS: bool = false;

    fn answer(self, workspace: &Workspace, outlet: &Outlet) -> Result<()> {
        let (store, target) = (&*workspace.store, &self.folder);
        store.model(&self.model)?;
        let is_free = !target.exists() || target.read_dir().is_ok_and(|mut files| files.next().is_none());
        ensure!(is_free, "{} is already there, and is not an empty folder: choose another place", target.display());
        let opener =
            Opener { models: &Models::default(), store: Some(store), environment: &self.environment, monitor: outlet };
        let found = opener.find(&self.model)?;
        let card = found.card.as_ref().context("the model's stepherd.json is missing")?;
        // Written beside its place and renamed, so that a failure leaves nothing.
        let written = || {
            let beside = Scratch::within(target.parent().unwrap_or(target))?;
            std::fs::create_dir(beside.path())?;
            let tick = |done: usize, total: usize| {
                outlet.progress(Progress::of("writing", done as u64, total as u64, Unit::Percent))
            };
            found.merged().export(beside.path(), card, tick)?;
            write_trained_on(beside.path(), &store.trained_on(&self.model)?)?;
            anyhow::Ok(std::fs::rename(beside.path(), target)?)
        };
        written().with_context(|| format!("cannot write {}", target.display()))
    }
}

impl Monitor for Outlet {
    fn report(&self, progress: Progress, _: Option<&Counts>) -> Result<()> {
        self.progress(progress)
    }

    fn log(&self, _: String) {}
}
