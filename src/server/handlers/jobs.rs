//! Requests about jobs.

use std::time::Duration;

use anyhow::Result;

use super::{Answer, Outlet, Workspace};
use crate::jobs::{JobSpec, Progress, Unit};
use crate::server::protocol::{Control, Log, ServerStatus, Specs, Status, Submit, Wait};
use crate::server::{Job, JobState};
use crate::store::Key;

impl Answer for Status {
    const READS_LABELS: bool = false;

    fn answer(self, workspace: &Workspace, _: &Outlet) -> Result<ServerStatus> {
        Ok(ServerStatus {
            server_pid: std::process::id(),
            revision: workspace.store.revision(),
            jobs: workspace.queue.jobs(),
        })
    }
}

impl Answer for Specs {
    const READS_LABELS: bool = false;

    fn answer(self, workspace: &Workspace, _: &Outlet) -> Result<Vec<(Job, JobSpec)>> {
        Ok(workspace.queue.specs())
    }
}

impl Answer for Submit {
    fn answer(self, workspace: &Workspace, _: &Outlet) -> Result<Job> {
        workspace.queue.check_unclaimed(self.spec.output())?;
        workspace.act(|store| self.spec.check(store))?;
        // The check may have waited for an import, which may have taken a name meanwhile.
        let outputs = self.spec.outputs();
        let _names = workspace.queue.hold_names(&outputs)?;
        if !self.spec.extends() {
            outputs.iter().try_for_each(|(kind, name)| workspace.store.check_free(*kind, name))?;
        }
        workspace.queue.submit(self.spec, self.environment)
    }
}

impl Answer for Control {
    const READS_LABELS: bool = false;

    fn answer(self, workspace: &Workspace, _: &Outlet) -> Result<Job> {
        workspace.queue.control(&self.job, self.action, self.environment)
    }
}

impl Answer for Wait {
    const READS_LABELS: bool = false;

    fn answer(self, workspace: &Workspace, outlet: &Outlet) -> Result<Job> {
        // By number from here on, in case a later job takes the name.
        let number = format!("#{}", workspace.queue.job(&self.job)?.id);
        loop {
            let job = workspace.queue.job(&number)?;
            match job.state {
                JobState::Queued => {
                    outlet.progress(Progress::of("waiting for the job before it", 0, 0, Unit::Solutions))?
                }
                JobState::Running => outlet.progress(job.progress)?,
                _ => return Ok(job),
            }
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}

impl Answer for Log {
    const READS_LABELS: bool = false;

    fn answer(self, workspace: &Workspace, _: &Outlet) -> Result<Vec<String>> {
        workspace.store.log_lines(Key(workspace.queue.job(&self.job)?.id))
    }
}
