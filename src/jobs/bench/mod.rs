//! Measures the code that jobs run, in this process and with no workspace.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use serde::{Deserialize, Serialize};

use super::engines::local_engine;
use super::spec::model;
use super::train::{REWARD_RATE, Tuning, learn, start};
use super::{ModelOptions, Models, Monitor, Opener, Progress, Unit, precision};
use crate::domain::{Candidate, Decoding, Digest, Precision, Role};
use crate::environment::Environment;
use crate::formats::{ReadOptions, Reader};
use crate::model::{
    Backend, Card, DEFAULT_MODEL, DeviceChoice, Encoder, Head, Layout, Network, Scorer, Sequence, Template, Tokenizer,
    cpu,
};
use crate::sampling::{Completion, Ending, Engine, Request, Sample};
use crate::training::Example;
use crate::training::ppo::{Episode, Estimator, Objective};

const TEMPERATURE: f32 = 0.7;

#[derive(Debug, clap::Args)]
struct Workload {
    /// A hub id, a folder or a remote's name
    #[arg(long, value_name = "M", default_value = DEFAULT_MODEL, value_parser = model)]
    model: String,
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

#[derive(Debug, clap::Args)]
pub struct Reward {
    /// A hub id or a folder. One with no reward head gets a random one
    #[arg(long, value_name = "M", default_value = DEFAULT_MODEL, value_parser = model)]
    model: String,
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
pub struct Rate {
    pub tokens: u64,
    /// With prefill, and without loading the model.
    pub seconds: f64,
    pub tokens_per_second: f64,
    pub peak_bytes: u64,
    pub device: &'static str,
    pub precision: Option<Precision>,
    pub instructions: &'static str,
}

#[derive(Debug, Serialize)]
pub struct Divergence {
    pub tokens: usize,
    pub precision: Precision,
    pub mean_kl: f64,
}

pub fn rollouts(bench: &Rollouts, monitor: &dyn Monitor) -> Result<Rate> {
    let texts = bench.workload.read()?;
    let mut opened = with_opener(monitor, |opener| opener.engine(&bench.workload.model, bench.options))?;
    let started = Instant::now();
    let sampled = bench.sample(&texts, &opened.tokenizer, &mut *opened.engine, monitor)?;
    Rate::since(started, sampled.iter().map(|(_, one)| u64::from(one.tokens)).sum(), opened.device, opened.precision)
}

/// The reward model has all the policy's layers and a random head, and scores each episode's end.
pub fn ppo(Ppo { rollouts: bench, tuning }: &Ppo, monitor: &dyn Monitor) -> Result<Iteration> {
    let texts = bench.workload.read()?;
    let (mut learner, reference, encoder) = with_opener(monitor, |opener| {
        let found = opener.find(&bench.workload.model)?.flattened();
        let learner = start(opener, &found, (tuning, bench.options), Role::Policy, true, bench.seed)?;
        let decoder = opener.decoder(&found, learner.network.decoder.backend.clone())?;
        Ok((learner, Network { decoder, adapter: None }, encoder(&found)?))
    })?;
    let (backend, tokenizer) = (reference.decoder.backend.clone(), encoder.tokenizer.clone());
    let head = Head::zeros(reference.decoder.config.hidden, &backend)?;
    randomise(&head)?;
    let scorer = Scorer { network: reference.clone(), head, encoder };

    let started = Instant::now();
    let mut engine = local_engine(learner.network.clone(), tokenizer.clone(), bench.options.cache_mb)?;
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

pub fn score(bench: &Reward, monitor: &dyn Monitor) -> Result<Rate> {
    let ModelOptions { device, precision, .. } = bench.options;
    let scorer = with_opener(monitor, |opener| {
        let found = opener.find(&bench.model)?;
        if Layout::of(&found.merged(), &bench.model).is_ok() {
            return opener.scorer(&found, None, device, precision);
        }
        let network = opener.network(&found, opener.backend(&found, device, precision.for_scores(device)?)?)?;
        let head = Head::zeros(network.decoder.config.hidden, &network.decoder.backend)?;
        randomise(&head)?;
        Ok(Scorer { network, head, encoder: encoder(&found)? })
    })?;
    let (solutions, started) = (bench.read()?, Instant::now());
    let (examples, tokens) = examples(&solutions, &scorer.encoder, scorer.network.decoder.config.context)?;
    scorer.score(&Vec::from_iter(examples.iter().map(|example| &example.sequence)), |batch| {
        monitor.report(Progress::of("scoring", batch[0].0 as u64, examples.len() as u64, Unit::Solutions), None)
    })?;
    Rate::on(&scorer.network.decoder.backend, started, tokens)
}

pub fn train(Training { reward, tuning }: &Training, monitor: &dyn Monitor) -> Result<Rate> {
    let (mut learner, encoder) = with_opener(monitor, |opener| {
        let found = opener.find(&reward.model)?.flattened();
        let layers = tuning.layers.or(Some(found.config().layers as u32));
        let tuning = Tuning { layers, frozen: tuning.frozen.or(Some(0)), ..tuning.clone() };
        Ok((start(opener, &found, (&tuning, reward.options), Role::Prm, false, 0)?, encoder(&found)?))
    })?;
    learner.head.iter().try_for_each(randomise)?;
    let (solutions, started) = (reward.read()?, Instant::now());
    let (examples, tokens) = examples(&solutions, &encoder, learner.network.decoder.config.context)?;
    let all = Vec::from_iter(&examples);
    for (batch, number) in all.chunks(tuning.batch()).zip(1..) {
        let done =
            Progress::of("training", u64::from(number - 1) * tuning.batch() as u64, all.len() as u64, Unit::Solutions);
        learner.study(batch, || monitor.report(done.clone(), None))?;
        learner.step(tuning.step(REWARD_RATE, number, 1.0))?;
    }
    Rate::on(&learner.network.decoder.backend, started, tokens)
}

pub(super) fn with_opener<T>(monitor: &dyn Monitor, body: impl FnOnce(&Opener) -> Result<T>) -> Result<T> {
    body(&Opener { models: &Models::default(), store: None, environment: &Environment::current(), monitor })
}

fn encoder(found: &super::models::Found) -> Result<Encoder> {
    let card = Card { role: Role::Prm, frame: Template::bare()?.frame(&found.tokenizer)?, lora: None };
    Ok(Encoder::new(found.tokenizer.clone(), Some(card)))
}

fn randomise(head: &Head) -> Result<()> {
    head.parameters().try_for_each(|parameter| parameter.fill(|_| Ok(Some(parameter.tensor.randn_like(0.0, 0.02)?))))
}

/// With a label for each step, made up where there is none, and the tokens of each solution and its problem alone.
fn examples(solutions: &[(String, Candidate)], encoder: &Encoder, context: usize) -> Result<(Vec<Example>, u64)> {
    let (mut examples, mut tokens) = (Vec::new(), 0);
    for (problem, Candidate { steps, labels, .. }) in solutions {
        let texts = Vec::from_iter(steps.iter());
        let sequence = encoder.encode(problem, &texts)?;
        ensure!(sequence.tokens.len() <= context, "solution {} is longer than the model's context", examples.len() + 1);
        let known = |number| labels.values().find_map(|labels| labels.step(number).label());
        let label = |number: usize| f32::from(known(number).map_or(number % 2 == 1, |label| label.hard));
        examples.push(Example { labels: (1..=sequence.reads.len()).map(label).collect(), sequence });
        tokens += encoder.tokenizer.encode(&format!("{problem}\n{}", texts.join("\n")))?.len() as u64;
    }
    Ok((examples, tokens))
}

impl Reward {
    fn read(&self) -> Result<Vec<(String, Candidate)>> {
        let records = Reader::open(&self.solutions, "bench", &ReadOptions::default())
            .and_then(Iterator::collect::<Result<Vec<_>>>);
        let records = records.with_context(|| format!("cannot read {}", self.solutions.display()))?;
        let solutions =
            Vec::from_iter(records.into_iter().filter_map(|record| Some((record.problem, record.candidate?))));
        ensure!(!solutions.is_empty(), "{} has no solutions", self.solutions.display());
        Ok(solutions)
    }
}

impl std::fmt::Display for Rate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { tokens, seconds, tokens_per_second, peak_bytes, .. } = self;
        write!(
            f,
            "{tokens} tokens in {seconds:.1} s: {tokens_per_second:.1} tokens/s, in {} MB",
            peak_bytes / 1_000_000
        )
    }
}

impl Rate {
    fn on(backend: &Backend, started: Instant, tokens: u64) -> Result<Self> {
        Self::since(started, tokens, DeviceChoice::name_of(&backend.device), Some(backend.precision))
    }

    fn since(started: Instant, tokens: u64, device: &'static str, precision: Option<Precision>) -> Result<Self> {
        let seconds = started.elapsed().as_secs_f64();
        let (tokens_per_second, instructions) = (tokens as f64 / seconds, cpu::instructions());
        Ok(Self { tokens, seconds, tokens_per_second, peak_bytes: peak_bytes()?, device, precision, instructions })
    }
}

/// What `--precision auto` measures, on the user's own prompts.
pub fn divergence(&Kl { ref workload, precision }: &Kl, monitor: &dyn Monitor) -> Result<Divergence> {
    with_opener(monitor, |opener| {
        let found = opener.find(&workload.model)?;
        let texts = workload.read()?.iter().map(|text| found.tokenizer.encode(text)).collect::<Result<Vec<_>>>()?;
        let tokens: usize = texts.iter().map(Vec::len).sum();
        ensure!(
            tokens <= 20_000,
            "the prompts have {tokens} tokens, and every one's logits are kept: give at most 20,000"
        );
        monitor.stage("comparing with f32")?;
        let load = |precision| opener.decoder(&found, Backend::new(DeviceChoice::Cpu.open()?, precision)?);
        let (mean_kl, tokens) = precision::mean_kl(&texts, &load, precision)?;
        Ok(Divergence { tokens, precision, mean_kl })
    })
}

impl Workload {
    fn read(&self) -> Result<Vec<String>> {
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

fn peak_bytes() -> Result<u64> {
    let peak = nix::sys::resource::getrusage(nix::sys::resource::UsageWho::RUSAGE_SELF)?.max_rss() as u64;
    // Linux counts it in KiB, and macOS in bytes.
    Ok(if cfg!(target_os = "macos") { peak } else { peak << 10 })
}
