//! The selected job, and what has been read of it.

use anyhow::Result;

use super::link::Link;
use crate::domain::Point;
use crate::server::Job;
use crate::server::protocol::{Curves, Log};

#[derive(Default)]
pub struct Jobs {
    pub row: usize,
    pub log: Vec<String>,
    pub points: Vec<Point>,
    /// The id of the job that `points` are of.
    read: u64,
}

impl Jobs {
    pub fn read(&mut self, link: &mut Link, jobs: &[Job]) -> Result<()> {
        let Some(Job { id, .. }) = jobs.get(self.row) else { return Ok(()) };
        if std::mem::replace(&mut self.read, *id) != *id {
            self.points.clear();
        }
        self.log = link.ask(Log { job: format!("#{id}") })?;
        self.points.extend(link.ask(Curves { job: format!("#{id}"), skip: self.points.len() as u32 })?);
        Ok(())
    }
}
