//! Requests for results.

use anyhow::Result;

use super::{Answer, Outlet, Workspace};
use crate::server::eagerly;
use crate::server::protocol::{Cases, Examine, Studies};
use crate::studies::{Case, Findings, Study};

impl Answer for Studies {
    fn answer(self, workspace: &Workspace, _: &Outlet) -> Result<Vec<Study>> {
        Study::all_of(&self.set, &*workspace.view()?)
    }
}

impl Answer for Examine {
    fn answer(self, workspace: &Workspace, outlet: &Outlet) -> Result<Findings> {
        eagerly(|| self.study.run(&*workspace.view()?, &|| outlet.check_wanted()))
    }
}

impl Answer for Cases {
    fn answer(self, workspace: &Workspace, outlet: &Outlet) -> Result<Vec<Case>> {
        eagerly(|| self.study.cases(&self.cell, &*workspace.view()?, &|| outlet.check_wanted()))
    }
}
