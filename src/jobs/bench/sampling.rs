//! The benchmarks that start from prompts: rollouts, an iteration of PPO, and int8's accuracy.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use serde::{Deserialize, Serialize};

use super::{Rate, Subject, with_opener, with_random_head};
use crate::domain::{Decoding, Digest, Precision, Role};
use crate::jobs::train::{Tuning, learn, start};
use crate::jobs::{ModelOptions, Monitor, Opener, Progress, Unit, precision};
use crate::model::{Backend, Network, Sequence, Tokenizer};
use crate::sampling::{Completion, Ending, Engine, Request, Sample};
use crate::training::ppo::{Episode, Estimator, Objective};

const TEMPERATURE: f32 = 0.7;

#[derive(Debug, clap::Args)]
pub(super) struct Workload {
    #[command(flatten)]
    pub subject: Subject,
    /// JSON Lines. Each line's `prompt` is used as written, special tokens included
    #[arg(long, value_name = "FILE")]
    prompts: PathBuf,
}

#[derive(Debug, clap::Args)]
pub struct Rollouts {
    #[command(flatten)]
    workload: Workload,
    /// Rollouts from each prompt
    #[arg(short, default_value_t = 8, value_parser = value_parser!(u32).range(1..=4096))]
    n: u32,
    /// Each rollout is exactly this long
    #[arg(long, default_value_t = 64, value_parser = value_parser!(u32).range(1..))]
    tokens: u32,
    #[arg(long, default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    options: ModelOptions,
}

#[derive(Debug, clap::Args)]
pub struct Kl {
    #[command(flatten)]
    workload: Workload,
    /// What to compare with f32
    #[arg(long, default_value = "int8")]
    precision: Precision,
}

/// One iteration: the rollouts are its episodes.
#[derive(Debug, clap::Args)]
pub struct Ppo {
    #[command(flatten)]
    rollouts: Rollouts,
    #[command(flatten)]
    tuning: Tuning,
}

#[derive(Debug, Serialize)]
pub struct Iteration {
    pub sampling: Rate,
    /// Scoring, the old and the starting log-probabilities, the values, and one pass of updates.
    pub update: Rate,
}

#[derive(Debug, Serialize)]
pub struct Divergence {
    pub tokens: usize,
    pub precision: Precision,
    pub mean_kl: f64,
}

pub fn rollouts(bench: &Rollouts, monitor: &dyn Monitor) -> Result<Rate> {
    let texts = bench.workload.read()?;
    let subject = &bench.workload.subject;
    let mut opened = with_opener(monitor, |opener| match subject.random_weights {
        Some(_) => opener.open_local(subject.find(opener, &texts.concat())?, subject.options(bench.options)),
        None => opener.engine(&subject.model, bench.options),
    })?;
    let started = Instant::now();
    let sampled = bench.sample(&texts, &opened.tokenizer, &mut *opened.engine, monitor)?;
    let tokens = sampled.iter().map(|(_, completion)| u64::from(completion.tokens)).sum();
    Rate::of(tokens, started.elapsed().as_secs_f64(), opened.device, opened.precision)
}

/// The reward model has all the policy's layers and a random head, and scores each episode's end.
pub fn ppo(Ppo { rollouts: bench, tuning }: &Ppo, monitor: &dyn Monitor) -> Result<Iteration> {
    with_opener(monitor, |opener| iterate(bench, tuning, opener))
}

fn iterate(bench: &Rollouts, tuning: &Tuning, opener: &Opener) -> Result<Iteration> {
    let (texts, subject, monitor) = (bench.workload.read()?, &bench.workload.subject, opener.monitor);
    let found = subject.find(opener, &texts.concat())?.flattened();
    let mut learner = start(opener, &found, subject.training(tuning, bench.options), Role::Policy, true, bench.seed)?;
    let (backend, tokenizer) = (learner.network.decoder.backend.clone(), found.tokenizer.clone());
    let reference = Network { decoder: opener.decoder(&found, backend.clone())?, adapter: None };
    let scorer = with_random_head(opener, &found, reference.clone())?;

    let started = Instant::now();
    let mut engine = opener.local_engine(learner.network.clone(), tokenizer.clone(), bench.options.cache_mb)?;
    let sampled = bench.sample(&texts, &tokenizer, &mut engine, monitor)?;
    drop(engine);
    let tokens = sampled.iter().map(|(_, one)| u64::from(one.tokens)).sum();
    let sampling = Rate::on(&backend, started, tokens)?;

    let started = Instant::now();
    monitor.stage("updating")?;
    let whole = |(prompt, one): &(Vec<u32>, Completion)| {
        let tokens = [&prompt[..], &one.ids].concat();
        Sequence { reads: vec![tokens.len() - 1], tokens }
    };
    let scored = Vec::from_iter(sampled.iter().map(whole));
    let episodes = scorer.all(&scored)?.into_iter().zip(scored).zip(&sampled).map(|((score, whole), (prompt, one))| {
        let mut rewards = vec![0.0; one.ids.len()];
        rewards[one.ids.len() - 1] = score[0] as f32;
        let sequence = Sequence { reads: (prompt.len() - 1..whole.tokens.len() - 1).collect(), ..whole };
        Episode { sequence, rewards, group: one.ticket as usize }
    });
    let (estimator, temperature) = (Estimator::Gae, TEMPERATURE);
    let objective =
        Objective { estimator, temperature, kl: 0.04, clip: 0.2, gamma: 1.0, lambda: 0.95, value_weight: 0.1 };
    let experience = learner.experience(&reference, episodes.collect(), &objective, || Ok(()))?;
    learn(&mut learner, &experience, &objective, tuning, 1, (1, 1.0))?;
    Ok(Iteration { sampling, update: Rate::on(&backend, started, tokens)? })
}

impl Rollouts {
    /// Each completion with its prompt, in the prompts' order.
    fn sample(
        &self,
        texts: &[String],
        tokenizer: &Tokenizer,
        engine: &mut dyn Engine,
        monitor: &dyn Monitor,
    ) -> Result<Vec<(Vec<u32>, Completion)>> {
        let decoding = Decoding { temperature: TEMPERATURE, top_p: 1.0, max_tokens: self.tokens };
        let prompts = texts.iter().map(|text| tokenizer.encode(text)).collect::<Result<Vec<_>>>()?;
        for (prompt, line) in prompts.iter().zip(1u64..) {
            let (length, context) = (prompt.len() + self.tokens as usize, engine.context());
            ensure!(
                length <= context,
                "prompt {line} and its rollouts need {length} tokens, and the context holds {context}"
            );
            let seed = |index: u32| Digest::of([self.seed, line, index.into()].map(u64::to_le_bytes)).seed();
            let samples = (0..self.n).map(|index| Sample { ticket: line, seed: seed(index) }).collect();
            engine.submit(Request { prompt: prompt.clone(), samples, decoding, ending: Ending::Never })?;
        }
        let (total, mut finished) = (texts.len() * self.n as usize, Vec::new());
        while finished.len() < total {
            monitor.report(Progress::of("sampling", finished.len() as u64, total as u64, Unit::Percent), None)?;
            finished.extend(engine.step()?);
        }
        finished.sort_by_key(|one| one.ticket);
        Ok(finished.into_iter().map(|one| (prompts[one.ticket as usize - 1].clone(), one)).collect())
    }
}

/// What `--precision auto` measures, on the user's own prompts.
pub fn divergence(&Kl { ref workload, precision }: &Kl, monitor: &dyn Monitor) -> Result<Divergence> {
    with_opener(monitor, |opener| {
        let texts = workload.read()?;
        let found = workload.subject.find(opener, &texts.concat())?;
        let texts = texts.iter().map(|text| found.tokenizer.encode(text)).collect::<Result<Vec<_>>>()?;
        let tokens: usize = texts.iter().map(Vec::len).sum();
        ensure!(
            tokens <= 20_000,
            "the prompts have {tokens} tokens, and every one's logits are kept: give at most 20,000"
        );
        monitor.stage("comparing with f32")?;
        let load = |precision| opener.decoder(&found, Backend::cpu(precision));
        let (mean_kl, tokens) = precision::mean_kl(&texts, &load, precision)?;
        Ok(Divergence { tokens, precision, mean_kl })
    })
}

impl Workload {
    pub fn read(&self) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Line {
            prompt: String,
        }
        let cannot_read = || format!("cannot read {}", self.prompts.display());
        let text = std::fs::read_to_string(&self.prompts).with_context(cannot_read)?;
        let lines = serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}')).into_iter::<Line>();
        let prompts =
            lines.map(|line| line.map(|line| line.prompt)).collect::<Result<Vec<_>, _>>().with_context(cannot_read)?;
        ensure!(
            !prompts.is_empty() && prompts.iter().all(|prompt| !prompt.is_empty()),
            "there is an empty prompt, or none"
        );
        Ok(prompts)
    }
}
