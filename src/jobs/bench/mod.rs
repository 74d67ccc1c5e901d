//! Measures the code that jobs run, in this process and with no workspace.

mod annotation;
mod logits;
mod reward;
mod sampling;

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result};
use serde::Serialize;

pub use annotation::{Annotation, annotate};
pub use logits::{Logits, logits};
pub use reward::{Reward, Training, score, train};
pub use sampling::{Divergence, Kl, Ppo, Rollouts, divergence, ppo, rollouts};

use super::models::Found;
use super::spec::model;
use super::train::Tuning;
use super::{ModelOptions, Models, Monitor, Opener, PrecisionChoice};
use crate::domain::{Precision, Record, Role};
use crate::environment::Environment;
use crate::formats::{ReadOptions, Reader};
use crate::model::random::randomise;
use crate::model::{Backend, Card, Config, DEFAULT_MODEL, Encoder, Head, Memory, Network, Scorer, Template, cpu};

#[derive(Debug, clap::Args)]
struct Subject {
    /// A hub id or a folder, or for rollouts a remote's name
    #[arg(long, value_name = "M", default_value = DEFAULT_MODEL, value_parser = model)]
    model: String,
    /// Use random weights in the shape of this config.json, with no download
    #[arg(long, value_name = "CONFIG", conflicts_with = "model")]
    random_weights: Option<PathBuf>,
}

impl Subject {
    /// `text` is all that the model will read.
    fn find(&self, opener: &Opener, text: &str) -> Result<Found> {
        match &self.random_weights {
            Some(config) => Found::random(Config::read(config)?, text),
            None => opener.find(&self.model),
        }
    }

    /// Random weights cannot show whether int8 is accurate enough, so for them `auto` is bf16.
    fn options(&self, options: ModelOptions) -> ModelOptions {
        let untested = self.random_weights.is_some() && options.precision == PrecisionChoice::Auto;
        ModelOptions { precision: if untested { PrecisionChoice::Bf16 } else { options.precision }, ..options }
    }

    /// Full training never takes int8, so its `auto` stands.
    fn training<'a>(&self, tuning: &'a Tuning, options: ModelOptions) -> (&'a Tuning, ModelOptions) {
        (tuning, if tuning.full { options } else { self.options(options) })
    }
}

#[derive(Debug, Serialize)]
pub struct Rate {
    pub tokens: u64,
    /// With prefill, and without loading the model.
    pub seconds: f64,
    pub tokens_per_second: f64,
    pub peak_bytes: u64,
    /// What is in use at the end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_memory: Option<Memory>,
    pub device: String,
    pub precision: Option<Precision>,
    pub instructions: &'static str,
}

pub(super) fn with_opener<T>(monitor: &dyn Monitor, body: impl FnOnce(&Opener) -> Result<T>) -> Result<T> {
    body(&Opener { models: &Models::default(), store: None, environment: &Environment::current(), monitor })
}

fn read_records(path: &Path) -> Result<Vec<Record>> {
    let records = Reader::open(path, "bench", &ReadOptions::default()).and_then(Iterator::collect);
    records.with_context(|| format!("cannot read {}", path.display()))
}

fn encoder(found: &Found) -> Result<Encoder> {
    let card = Card { role: Role::Prm, frame: Template::bare()?.frame(&found.tokenizer)?, lora: None };
    Ok(Encoder::new(found.tokenizer.clone(), Some(card)))
}

fn with_random_head(opener: &Opener, found: &Found, network: Network) -> Result<Scorer> {
    let head = Head::zeros(network.decoder.config.hidden, &network.decoder.backend)?;
    randomise(head.parameters(), 0.02)?;
    opener.scorer_of(network, head, encoder(found)?)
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
        // A GPU may still be working on what it was last given.
        backend.device.synchronize()?;
        Self::of(tokens, started.elapsed().as_secs_f64(), backend.device_name(), Some(backend.precision))
    }

    fn of(tokens: u64, seconds: f64, device: &str, precision: Option<Precision>) -> Result<Self> {
        let (tokens_per_second, instructions) = (tokens as f64 / seconds, cpu::instructions());
        Ok(Self {
            tokens,
            seconds,
            tokens_per_second,
            peak_bytes: peak_bytes()?,
            gpu_memory: Memory::of_gpu(),
            device: device.to_owned(),
            precision,
            instructions,
        })
    }
}

fn peak_bytes() -> Result<u64> {
    let peak = nix::sys::resource::getrusage(nix::sys::resource::UsageWho::RUSAGE_SELF)?.max_rss() as u64;
    // Linux counts it in KiB, and macOS in bytes.
    Ok(if cfg!(target_os = "macos") { peak } else { peak << 10 })
}
