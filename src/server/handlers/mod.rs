//! How each request is answered.

mod browse;
mod correct;
mod desks;
mod export;
mod import;
mod jobs;
mod models;
mod removal;
mod review;
mod sets;
mod studies;
mod trial;
mod upkeep;
mod why;

use anyhow::{Context, Result, ensure};

use super::Workspace;
use super::listen::Outlet;
use super::protocol::Ask;
use crate::domain::{SolutionId, Steps};
use crate::store::{Key, Problem, Store};

pub(super) trait Answer: Ask {
    /// Whether stale labels are brought up to date first. Looking after jobs and the database must work without that.
    const READS_LABELS: bool = true;

    fn answer(self, workspace: &Workspace, outlet: &Outlet) -> Result<Self::Reply>;
}

/// A solution that a user has named.
struct Named {
    key: Key,
    id: SolutionId,
    problem: Problem,
    steps: Steps,
}

impl Named {
    fn find(store: &Store, digits: &str) -> Result<Self> {
        let key = store.find_solution(digits)?;
        Self::at(
            store,
            key.with_context(|| format!("no solution has the id {digits}: `stepherd export SET` shows ids"))?,
        )
    }

    fn at(store: &Store, key: Key) -> Result<Self> {
        let (problem, steps) = store.solution(key)?;
        let problem = store.problem(problem)?;
        Ok(Self { key, id: SolutionId::of(store.problem_id(&problem.text), steps.iter()), problem, steps })
    }

    fn check_step(&self, step: usize, first: usize) -> Result<()> {
        let last = self.steps.len();
        ensure!((first..=last).contains(&step), "there is no step {step}: give one from {first} to {last}");
        Ok(())
    }
}
