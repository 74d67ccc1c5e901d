//! Long work. A job keeps no cursor: it stores each result as it comes, and skips what is stored when it runs again.

mod annotate;
pub mod bench;
pub mod fetch;
mod generate;
pub mod grading;
mod models;
mod precision;
mod progress;
pub mod select;
mod spec;

use anyhow::Result;

pub use models::Models;
pub use progress::{Counts, Interrupted, Monitor, Progress, Unit};
pub use spec::{Annotate, Generate, JobSpec, ModelOptions, PrecisionChoice, Sampling, Selection};

use crate::environment::Environment;
use crate::store::{Key, Store};

/// What a running job has to work with.
pub struct Context<'a> {
    pub id: Key,
    pub store: &'a Store,
    pub models: &'a Models,
    pub environment: &'a Environment,
    pub monitor: &'a dyn Monitor,
    /// Carried over from the job's earlier runs.
    pub counts: Counts,
}

impl JobSpec {
    /// What can be checked at once, with no model.
    pub fn check(&self, store: &Store) -> Result<()> {
        match self {
            Self::Generate(spec) => generate::check(spec, store),
            Self::Annotate(spec) => annotate::check(spec, store),
        }
    }

    pub fn run(&self, context: &mut Context) -> Result<()> {
        match self {
            Self::Generate(spec) => generate::run(spec, context),
            Self::Annotate(spec) => annotate::run(spec, context),
        }
    }

    /// A remote job leaves this machine's cores and memory free, so it need not queue.
    pub fn is_remote(&self, store: &Store, environment: &Environment) -> Result<bool> {
        let model = match self {
            Self::Generate(spec) => spec.model.clone(),
            Self::Annotate(spec) => annotate::completer_name(spec, store)?,
        };
        Ok(models::remote(&model, environment)?.is_some())
    }
}
