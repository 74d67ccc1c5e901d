//! Long work. A job stores each result or checkpoint as it comes, and goes on from what is stored when it runs again.

mod annotate;
mod beam;
pub mod bench;
mod combine;
pub mod doctor;
mod engines;
pub mod estimate;
mod eval;
pub mod exported;
pub mod fetch;
mod generate;
pub mod grading;
mod memory;
mod methods;
mod models;
mod precision;
mod progress;
mod references;
mod relabel;
mod report;
mod score;
pub mod select;
mod self_test;
mod spec;
mod train;
pub mod trial;

use anyhow::Result;

pub use models::{Models, Opener};
pub use progress::{Counts, Interrupted, Monitor, Progress, Unit};
pub use relabel::keep_current;
pub use report::Report;
pub(crate) use spec::between;
pub use spec::{
    Annotate, Draws, Eval, Generate, JobSpec, Method, ModelOptions, PrecisionChoice, Sampling, Score, Selection,
};
pub use train::Train;

use crate::environment::Environment;
use crate::model::Memory;
use crate::store::{Key, Kind, Source, Store};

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

impl<'a> Context<'a> {
    fn opener(&self) -> Opener<'a> {
        Opener { models: self.models, store: Some(self.store), environment: self.environment, monitor: self.monitor }
    }

    /// The labels or scores of this name, if an earlier run of this job made them.
    fn begun(&self, kind: Kind, name: &str) -> Option<Source> {
        self.store.source(kind, name).ok().filter(|source| source.job == Some(self.id))
    }
}

impl JobSpec {
    /// What can be checked at once, with no model.
    pub fn check(&self, store: &Store) -> Result<()> {
        match self {
            Self::Generate(spec) => generate::check(spec, store),
            Self::Annotate(spec) => annotate::check(spec, store).and_then(|()| methods::check(spec, store)),
            Self::Score(spec) => score::check(spec, store),
            Self::Eval(spec) => generate::check(&spec.generation(), store),
            Self::Train(train) => train::check(train, store),
        }
    }

    pub fn run(&self, context: &mut Context) -> Result<Option<Report>> {
        keep_current(context.store, context.monitor)?;
        let models = context.models;
        let result = models.halvings.retry(context.monitor, |ran_out| {
            if ran_out {
                models.spare.lock().take();
            }
            self.run_once(context)
        });
        Memory::release_idle();
        result
    }

    fn run_once(&self, context: &mut Context) -> Result<Option<Report>> {
        match self {
            Self::Generate(spec) => generate::run(spec, context).map(|()| None),
            Self::Annotate(spec) if spec.method != Method::Rollouts => methods::run(spec, context).map(|()| None),
            Self::Annotate(spec) => annotate::run(spec, context).map(|()| None),
            Self::Score(spec) => score::run(spec, context).map(Some),
            Self::Eval(spec) => eval::run(spec, context).map(Some),
            Self::Train(train) => train::run(train, context).map(Some),
        }
    }

    /// A job with a remote model, or none, leaves this machine's cores and memory free, so it need not queue.
    pub fn is_remote(&self, store: &Store, environment: &Environment) -> Result<bool> {
        let model = match self {
            Self::Generate(Generate { model, guide: None, .. }) | Self::Eval(Eval { model, .. }) => model.clone(),
            Self::Annotate(spec) if spec.method == Method::Rollouts => annotate::completer_name(spec, store)?,
            Self::Annotate(spec) => match spec.method_model() {
                Some(model) => model.to_owned(),
                None => return Ok(true),
            },
            Self::Generate(_) | Self::Score(_) | Self::Train(_) => return Ok(false),
        };
        Ok(engines::remote(&model, environment)?.is_some())
    }
}
