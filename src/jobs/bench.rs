//! Measures the engine that jobs use, in this process and with no workspace.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use serde::{Deserialize, Serialize};

use super::spec::model;
use super::{ModelOptions, Models, Monitor, Progress, Unit, models, precision};
use crate::domain::{Decoding, Digest, Precision};
use crate::environment::Environment;
use crate::model::hub::Wanted;
use crate::model::{Backend, Checkpoint, DEFAULT_MODEL, DeviceChoice, Tokenizer, cpu};
use crate::sampling::{Ending, Request, Sample};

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
    let mut opened = Models::default().open(&bench.workload.model, bench.options, &Environment::current(), monitor)?;
    let started = Instant::now();
    let decoding = Decoding { temperature: 0.7, top_p: 1.0, max_tokens: bench.tokens };
    for (text, line) in texts.iter().zip(1u64..) {
        let (prompt, context) = (opened.tokenizer.encode(text)?, opened.engine.context());
        let length = prompt.len() + bench.tokens as usize;
        ensure!(
            length <= context,
            "prompt {line} and its rollouts need {length} tokens, and the context holds {context}"
        );
        let seed = |index: u32| Digest::of([bench.seed, line, index.into()].map(u64::to_le_bytes)).seed();
        let samples = (0..bench.n).map(|index| Sample { ticket: line, seed: seed(index) }).collect();
        opened.engine.submit(Request { prompt, samples, decoding, ending: Ending::Never })?;
    }
    let (total, mut finished, mut tokens) = (texts.len() as u64 * u64::from(bench.n), 0, 0);
    while finished < total {
        monitor.report(Progress::of("sampling", finished, total, Unit::Percent), None)?;
        for completion in opened.engine.step()? {
            finished += 1;
            tokens += u64::from(completion.tokens);
        }
    }
    let (seconds, device, precision) = (started.elapsed().as_secs_f64(), opened.device, opened.precision);
    let (tokens_per_second, instructions) = (tokens as f64 / seconds, cpu::instructions());
    Ok(Rate { tokens, seconds, tokens_per_second, peak_bytes: peak_bytes()?, device, precision, instructions })
}

/// What `--precision auto` measures, on the user's own prompts.
pub fn divergence(&Kl { ref workload, precision }: &Kl, monitor: &dyn Monitor) -> Result<Divergence> {
    let folder = models::folder(&workload.model, Wanted::Model, &Environment::current(), monitor)?;
    let (checkpoint, tokenizer, models) = (Checkpoint::open(&folder)?, Tokenizer::open(&folder)?, Models::default());
    let texts = workload.read()?.iter().map(|text| tokenizer.encode(text)).collect::<Result<Vec<_>>>()?;
    let tokens: usize = texts.iter().map(Vec::len).sum();
    ensure!(tokens <= 20_000, "the prompts have {tokens} tokens, and every one's logits are kept: give at most 20,000");
    monitor.stage("comparing with f32")?;
    let fingerprint = checkpoint.fingerprint()?;
    let load = |precision| models.load(&checkpoint, fingerprint, Backend::new(DeviceChoice::Cpu.open()?, precision)?);
    let (mean_kl, tokens) = precision::mean_kl(&texts, &load, precision)?;
    Ok(Divergence { tokens, precision, mean_kl })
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
