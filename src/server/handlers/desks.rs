//! What the workbench remembers between runs.

use anyhow::Result;

use super::{Answer, Outlet, Workspace};
use crate::server::protocol::{LeaveDesk, OpenDesk, ToggleFilter};

impl Answer for OpenDesk {
    const READS_LABELS: bool = false;

    fn answer(self, workspace: &Workspace, _: &Outlet) -> Result<Self::Reply> {
        Ok((workspace.store.desk(&self.reviewer)?, workspace.store.saved_filters()?))
    }
}

impl Answer for LeaveDesk {
    const READS_LABELS: bool = false;

    fn answer(self, workspace: &Workspace, _: &Outlet) -> Result<()> {
        workspace.store.put_desk(&self.reviewer, &self.desk)
    }
}

impl Answer for ToggleFilter {
    const READS_LABELS: bool = false;

    fn answer(self, workspace: &Workspace, _: &Outlet) -> Result<Vec<String>> {
        workspace.store.toggle_filter(self.filter.into())?;
        workspace.store.saved_filters()
    }
}
