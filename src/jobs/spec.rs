//! Job descriptions. The command line and the workbench's forms both build them by parsing flags.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use serde::{Deserialize, Serialize};

use crate::domain::{Decoding, Name, Strategy};
use crate::filter::Filter;
use crate::model::{DEFAULT_MODEL, DeviceChoice, Template};
use crate::store::Kind;

/// The most samples of one prompt.
const MAX_N: i64 = 4096;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum JobSpec {
    Generate(Generate),
    Annotate(Annotate),
}

#[derive(Debug, Clone, Serialize, Deserialize, clap::Args)]
pub struct Generate {
    /// The set whose problems to solve
    pub set: String,
    /// A hub id, a folder or a remote's name
    #[arg(long, value_name = "M", default_value = DEFAULT_MODEL, value_parser = model)]
    pub model: String,
    /// Solutions for each problem
    #[arg(short, value_name = "K", default_value_t = 8, value_parser = value_parser!(u32).range(1..=MAX_N))]
    pub n: u32,
    /// The new set's name
    #[arg(long, value_name = "NEWSET")]
    pub name: Name,
    /// Also solve problems that have no gold answer
    #[arg(long)]
    pub without_gold: bool,
    #[command(flatten)]
    pub selection: Selection,
    #[command(flatten)]
    pub sampling: Sampling,
}

#[derive(Debug, Clone, Serialize, Deserialize, clap::Args)]
pub struct Annotate {
    /// The set whose solutions to label
    pub set: String,
    /// A hub id, a folder or a remote's name
    #[arg(long, value_name = "M", default_value = DEFAULT_MODEL, value_parser = model)]
    pub completer: String,
    /// Rollouts from each step
    #[arg(short, value_name = "N", default_value_t = 8, value_parser = value_parser!(u32).range(1..=MAX_N))]
    pub n: u32,
    /// The new labels' name
    #[arg(long, value_name = "L", required_unless_present = "extend")]
    pub name: Option<Name>,
    /// Bring these labels up to N rollouts a step, under their own settings
    #[arg(long, value_name = "L", conflicts_with_all = [
        "name", "completer", "strategy", "temperature", "top_p", "max_tokens", "template", "precision", "device"
    ])]
    pub extend: Option<String>,
    #[arg(long, default_value = "full")]
    pub strategy: Strategy,
    #[command(flatten)]
    pub selection: Selection,
    #[command(flatten)]
    pub sampling: Sampling,
}

/// Which of a set's problems to work on.
#[derive(Debug, Clone, Default, Serialize, Deserialize, clap::Args)]
pub struct Selection {
    /// Only what matches this filter (see `stepherd filter --help`)
    #[arg(long = "where", value_name = "FILTER")]
    pub filter: Option<Filter>,
    /// Only the first N problems
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub limit: Option<u32>,
    /// Only N problems drawn at random. Use this for estimates, since files are often sorted
    #[arg(long, value_name = "N", conflicts_with = "limit", value_parser = value_parser!(u32).range(1..))]
    pub sample: Option<u32>,
    /// Decides every random draw
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize, clap::Args)]
pub struct Sampling {
    /// 0 is greedy
    #[arg(long, value_name = "T", default_value_t = 0.7, value_parser = |text: &str| between(text, 0.0, 100.0))]
    pub temperature: f32,
    /// Sample only from the likeliest tokens that hold this much probability
    #[arg(long, value_name = "P", default_value_t = 1.0, value_parser = |text: &str| between(text, 0.001, 1.0))]
    pub top_p: f32,
    /// A sample that has not ended by then is truncated
    #[arg(long, value_name = "N", default_value_t = 512, value_parser = value_parser!(u32).range(1..))]
    pub max_tokens: u32,
    /// A prompt template to use in place of the one that `stepherd template` prints
    #[arg(long, value_name = "FILE", value_parser = template)]
    pub template: Option<Template>,
    #[command(flatten)]
    pub options: ModelOptions,
}

/// How a local model runs.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, clap::Args)]
pub struct ModelOptions {
    #[arg(long, default_value = "auto")]
    pub device: DeviceChoice,
    #[arg(long, default_value = "auto")]
    pub precision: PrecisionChoice,
    /// Memory for the key-value cache. It changes speed, never results [default: 1024, more for large models]
    #[arg(long, value_name = "MB", value_parser = value_parser!(u32).range(1..))]
    pub cache_mb: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum PrecisionChoice {
    /// int8 on a CPU where it is faster and the model passes an accuracy check, else bf16
    Auto,
    Int8,
    Bf16,
    F32,
}

impl JobSpec {
    /// What it makes or adds to. The job takes the same name.
    pub fn output(&self) -> (Kind, &str) {
        match self {
            Self::Generate(spec) => (Kind::Set, &spec.name),
            Self::Annotate(spec) => (Kind::Labels, spec.labels()),
        }
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Generate(_) => "generate",
            Self::Annotate(_) => "annotate",
        }
    }

    pub fn set(&self) -> &str {
        let (Self::Generate(Generate { set, .. }) | Self::Annotate(Annotate { set, .. })) = self;
        set
    }
}

impl Annotate {
    pub fn labels(&self) -> &str {
        self.extend.as_deref().or(self.name.as_deref()).unwrap_or_default()
    }
}

impl Sampling {
    pub fn decoding(&self) -> Decoding {
        Decoding { temperature: self.temperature, top_p: self.top_p, max_tokens: self.max_tokens }
    }
}

/// A folder becomes an absolute path here, in the client, whose working folder it is relative to.
pub(super) fn model(text: &str) -> Result<String> {
    let path = Path::new(text);
    if path.join("config.json").exists() {
        return path.canonicalize()?.into_os_string().into_string().ok().context("the path is not valid UTF-8");
    }
    ensure!(!text.starts_with(['/', '.', '~']), "unknown model: there is no config.json in that folder");
    Ok(text.to_owned())
}

fn template(path: &str) -> Result<Template> {
    Template::parse(&std::fs::read_to_string(path)?)
}

fn between(text: &str, low: f32, high: f32) -> Result<f32> {
    let value = text.parse()?;
    ensure!((low..=high).contains(&value), "it must be from {low} to {high}");
    Ok(value)
}
