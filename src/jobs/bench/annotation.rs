//! A whole `annotate` job, with its prompts, grading and storage, in a workspace that is thrown away.

use std::path::PathBuf;

use anyhow::{Context as _, Result, bail};
use clap::value_parser;

use super::{Rate, read_records};
use crate::domain::{Origin, Strategy};
use crate::environment::Environment;
use crate::jobs::spec::{MAX_N, model};
use crate::jobs::{Annotate, Context, Counts, JobSpec, Method, Models, Monitor, Sampling, Selection};
use crate::model::DEFAULT_MODEL;
use crate::store::Store;

/// Of the set, and of its labels.
const NAME: &str = "bench";

#[derive(Debug, clap::Args)]
pub struct Annotation {
    /// Any file that `import` reads, with gold answers
    #[arg(long, value_name = "FILE")]
    solutions: PathBuf,
    /// A hub id, a folder or a remote's name
    #[arg(long, value_name = "M", default_value = DEFAULT_MODEL, value_parser = model)]
    model: String,
    /// Rollouts from each step
    #[arg(short, default_value_t = 8, value_parser = value_parser!(u32).range(1..=MAX_N))]
    n: u32,
    /// Time all but the model: a device that takes no time replays the file's own solutions as the rollouts
    #[arg(long)]
    replay: bool,
    #[command(flatten)]
    sampling: Sampling,
}

pub fn annotate(bench: &Annotation, monitor: &dyn Monitor) -> Result<Rate> {
    let records = read_records(&bench.solutions)?;
    let solutions = records.iter().filter_map(|record| Some(record.candidate.as_ref()?.steps.clone()));
    let models = if bench.replay { Models::replaying(solutions.collect()) } else { Models::default() };

    let folder = tempfile::tempdir()?;
    let store = Store::open(folder.path())?;
    let mut writer = store.new_set(&NAME.parse()?, Origin::Derived { command: NAME.to_owned() }, None)?;
    for mut record in records {
        if let Some(candidate) = &mut record.candidate {
            candidate.labels.clear();
        }
        writer.add(record)?;
    }
    writer.publish(&[])?;

    let spec = JobSpec::Annotate(Annotate {
        set: NAME.to_owned(),
        completer: bench.model.clone(),
        n: bench.n,
        name: Some(NAME.parse()?),
        extend: None,
        reuse: None,
        strategy: Strategy::Full,
        method: Method::Rollouts,
        model: None,
        references: None,
        from: Vec::new(),
        selection: Selection::default(),
        sampling: bench.sampling.clone(),
    });
    spec.check(&store)?;
    let environment = &Environment::current();
    let mut context = Context {
        id: store.new_key()?,
        store: &store,
        models: &models,
        environment,
        monitor,
        counts: Counts::default(),
    };
    spec.run(&mut context)?;
    let Origin::Rollouts { sampler, .. } = store.label_source(NAME).context("the job made no labels")?.info.origin
    else {
        bail!("the job's labels are not from rollouts");
    };
    Rate::of(context.counts.tokens, context.counts.seconds, &sampler.device, sampler.precision)
}
