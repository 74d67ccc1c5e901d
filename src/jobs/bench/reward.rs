//! The benchmarks that start from solutions: scoring, and training a reward model.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use rayon::prelude::*;

use super::{Rate, Subject, encoder, read_records, with_opener, with_random_head};
use crate::domain::{Candidate, Role};
use crate::jobs::train::{REWARD_RATE, Tuning, start};
use crate::jobs::{ModelOptions, Monitor, Progress, Unit};
use crate::model::random::randomise;
use crate::model::{Encoder, Head, Layout};
use crate::training::Example;

#[derive(Debug, clap::Args)]
pub struct Reward {
    #[command(flatten)]
    subject: Subject,
    /// Any file that `import` reads
    #[arg(long, value_name = "FILE")]
    solutions: PathBuf,
    #[command(flatten)]
    options: ModelOptions,
}

/// Unless told otherwise, it adapts every layer, as PyTorch's usual setup does.
#[derive(Debug, clap::Args)]
pub struct Training {
    #[command(flatten)]
    reward: Reward,
    #[command(flatten)]
    tuning: Tuning,
}

/// A model with no reward head gets a random one.
pub fn score(bench: &Reward, monitor: &dyn Monitor) -> Result<Rate> {
    let ModelOptions { device, precision, .. } = bench.options;
    let solutions = bench.read()?;
    let scorer = with_opener(monitor, |opener| {
        let found = bench.subject.find(opener, &text(&solutions))?;
        if Layout::of(&found.merged(), &found.name).is_ok() {
            return opener.scorer(&found, None, device, precision);
        }
        let network =
            opener.network(&found, opener.backend(&found, device, precision.for_scores(device, monitor)?)?)?;
        with_random_head(opener, &found, network)
    })?;
    let tokens = count_tokens(&solutions, &scorer.encoder)?;
    let started = Instant::now();
    let examples = examples(&solutions, &scorer.encoder, scorer.network.decoder.config.context)?;
    scorer.score(&Vec::from_iter(examples.iter().map(|example| &example.sequence)), |batch| {
        monitor.report(Progress::of("scoring", batch[0].0 as u64, examples.len() as u64, Unit::Solutions), None)
    })?;
    Rate::on(&scorer.network.decoder.backend, started, tokens)
}

pub fn train(Training { reward, tuning }: &Training, monitor: &dyn Monitor) -> Result<Rate> {
    let solutions = reward.read()?;
    let (mut learner, encoder) = with_opener(monitor, |opener| {
        let found = reward.subject.find(opener, &text(&solutions))?.flattened();
        let layers = tuning.layers.or(Some(found.config().layers as u32));
        let tuning = Tuning { layers, frozen: tuning.frozen.or(Some(0)), ..tuning.clone() };
        Ok((
            start(opener, &found, reward.subject.training(&tuning, reward.options), Role::Prm, false, 0)?,
            encoder(&found)?,
        ))
    })?;
    randomise(learner.head.iter().flat_map(Head::parameters), 0.02)?;
    let tokens = count_tokens(&solutions, &encoder)?;
    let started = Instant::now();
    let examples = examples(&solutions, &encoder, learner.network.decoder.config.context)?;
    let all = Vec::from_iter(&examples);
    for (batch, number) in all.chunks(tuning.batch()).zip(1..) {
        let done =
            Progress::of("training", u64::from(number - 1) * tuning.batch() as u64, all.len() as u64, Unit::Solutions);
        learner.study(batch, || monitor.report(done.clone(), None))?;
        learner.step(tuning.step(REWARD_RATE, number, 1.0))?;
    }
    Rate::on(&learner.network.decoder.backend, started, tokens)
}

fn text(solutions: &[(String, Candidate)]) -> String {
    Vec::from_iter(solutions.iter().flat_map(|(problem, one)| one.steps.iter().chain([&**problem]))).join("\n")
}

/// With a label for each step, made up where there is none.
fn examples(solutions: &[(String, Candidate)], encoder: &Encoder, context: usize) -> Result<Vec<Example>> {
    let example = |(index, (problem, Candidate { steps, labels, .. })): (usize, &(String, Candidate))| {
        let sequence = encoder.encode(problem, &steps.iter().collect::<Vec<_>>())?;
        ensure!(sequence.tokens.len() <= context, "solution {} is longer than the model's context", index + 1);
        let known = |number| labels.values().find_map(|labels| labels.step(number).label());
        let label = |number: usize| f32::from(known(number).map_or(number % 2 == 1, |label| label.hard));
        Ok(Example { labels: (1..=sequence.reads.len()).map(label).collect(), sequence })
    };
    solutions.par_iter().enumerate().map(example).collect()
}

/// Those of each solution and its problem alone, whatever a model's layout adds or a batch shares.
fn count_tokens(solutions: &[(String, Candidate)], encoder: &Encoder) -> Result<u64> {
    let count = |(problem, candidate): &(String, Candidate)| {
        let steps: Vec<_> = candidate.steps.iter().collect();
        Ok(encoder.tokenizer.encode(&format!("{problem}\n{}", steps.join("\n")))?.len() as u64)
    };
    solutions.iter().map(count).sum()
}

impl Reward {
    fn read(&self) -> Result<Vec<(String, Candidate)>> {
        let records = read_records(&self.solutions)?;
        let solutions =
            Vec::from_iter(records.into_iter().filter_map(|record| Some((record.problem, record.candidate?))));
        ensure!(!solutions.is_empty(), "{} has no solutions", self.solutions.display());
        Ok(solutions)
    }
}
