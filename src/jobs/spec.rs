//! Job descriptions. The command line and the workbench's forms both build them by parsing flags.

use std::num::ParseFloatError;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use serde::{Deserialize, Serialize};

use super::Monitor;
use super::Train;
use super::models::open_device;
use crate::domain::{Decoding, Name, Precision, Strategy};
use crate::filter::Filter;
use crate::model::{DEFAULT_MODEL, DeviceChoice, Layout, Template};
use crate::store::Kind;

/// The most samples of one prompt.
pub(super) const MAX_N: i64 = 4096;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum JobSpec {
    Generate(Generate),
    Annotate(Annotate),
    Score(Score),
    Eval(Eval),
    Train(Box<Train>),
}

#[derive(Debug, Clone, Serialize, Deserialize, clap::Args)]
pub struct Generate {
    /// The set whose problems to solve
    pub set: String,
    /// A hub id, a folder, a model trained here or a remote's name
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
    /// Search step by step under this process reward model, for about the tokens of K plain samples
    #[arg(long, value_name = "PRM", value_parser = model)]
    pub guide: Option<String>,
    /// The steps sampled from each beam that the search keeps
    #[arg(long, value_name = "W", default_value_t = 4, requires = "guide", value_parser = value_parser!(u32).range(1..=MAX_N))]
    #[serde(default)]
    pub width: u32,
    #[command(flatten)]
    pub selection: Selection,
    #[command(flatten)]
    pub sampling: Sampling,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Method {
    /// Sample completions from each step, and count those that reach the gold answer
    #[default]
    Rollouts,
    /// A step is good if the results so far all occur in one correct solution
    Rule,
    /// The same, with entailment between steps, by DeBERTa or a language model
    Nli,
    /// A language model names the first wrong step
    Judge,
    /// Keep a solution only where the --from labels agree on its first error
    Consensus,
    /// Each step takes the first of the --from labels that knows it
    Merge,
}

#[derive(Debug, Clone, Serialize, Deserialize, clap::Args)]
#[command(mut_arg("temperature", |flag| flag.default_value_ifs([("method", "judge", "0"), ("method", "nli", "0")])))]
pub struct Annotate {
    /// The set whose solutions to label
    pub set: String,
    /// A hub id, a folder, a model trained here or a remote's name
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
    /// Take these labels' completer, settings and stored rollouts. A remote model's are reused in no other way
    #[arg(long, value_name = "L", conflicts_with_all = [
        "extend", "method", "completer", "temperature", "top_p", "max_tokens", "template", "precision", "device"
    ])]
    pub reuse: Option<String>,
    #[arg(long, default_value = "full")]
    pub strategy: Strategy,
    #[arg(long, default_value = "rollouts", conflicts_with = "extend")]
    #[serde(default)]
    pub method: Method,
    /// For nli, which needs one, and for judge [default: the default completer]
    #[arg(long, value_name = "M", value_parser = model, conflicts_with_all = ["completer", "n", "strategy"])]
    pub model: Option<String>,
    /// For rule and nli: the set to take correct solutions from [default: the set itself]
    #[arg(long, value_name = "SET")]
    pub references: Option<String>,
    /// For consensus and merge: the labels to combine, such as human,mc
    #[arg(long, value_name = "L", value_delimiter = ',')]
    #[serde(default)]
    pub from: Vec<String>,
    #[command(flatten)]
    pub selection: Selection,
    #[command(flatten)]
    pub sampling: Sampling,
}

#[derive(Debug, Clone, Serialize, Deserialize, clap::Args)]
pub struct Score {
    /// The set whose solutions to score
    pub set: String,
    /// A reward model: one trained here, a hub id or a folder
    #[arg(long, value_name = "RM", value_parser = model)]
    pub model: String,
    /// The new scores' name
    #[arg(long, value_name = "S")]
    pub name: Name,
    /// How the model wants a solution written out [default: told from its weights and its name]
    #[arg(long)]
    pub layout: Option<Layout>,
    /// What follows each step, for a token classifier from TRL [default: as its training_args.bin says, else \n]
    #[arg(long, value_name = "TEXT")]
    pub separator: Option<String>,
    #[command(flatten)]
    pub selection: Selection,
    #[command(flatten)]
    pub options: ModelOptions,
}

#[derive(Debug, Clone, Serialize, Deserialize, clap::Args)]
pub struct Eval {
    /// The set whose problems to solve
    pub set: String,
    /// A hub id, a folder, a model trained here or a remote's name
    #[arg(long, value_name = "M", default_value = DEFAULT_MODEL, value_parser = model)]
    pub model: String,
    /// The name of the new set that holds its solutions
    #[arg(long, value_name = "NEWSET")]
    pub name: Name,
    #[command(flatten)]
    pub selection: Selection,
    /// A solution that has not ended by then is truncated
    #[arg(long, value_name = "N", default_value_t = Draws::USUAL.max_tokens, value_parser = value_parser!(u32).range(1..))]
    pub max_tokens: u32,
    /// A prompt template to use in place of the model's own, or the one that `stepherd template` prints
    #[arg(long, value_name = "FILE", value_parser = template)]
    pub template: Option<Template>,
    #[command(flatten)]
    pub options: ModelOptions,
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

/// How each token is drawn, and how many.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, clap::Args)]
pub struct Draws {
    /// 0 is greedy
    #[arg(long, value_name = "T", default_value_t = Draws::USUAL.temperature, value_parser = |text: &str| between(text, 0.0f32, 100.0))]
    pub temperature: f32,
    /// Sample only from the likeliest tokens that hold this much probability
    #[arg(long, value_name = "P", default_value_t = Draws::USUAL.top_p, value_parser = |text: &str| between(text, 0.001f32, 1.0))]
    pub top_p: f32,
    /// A sample that has not ended by then is truncated
    #[arg(long, value_name = "N", default_value_t = Draws::USUAL.max_tokens, value_parser = value_parser!(u32).range(1..))]
    pub max_tokens: u32,
}

#[derive(Debug, Clone, Serialize, Deserialize, clap::Args)]
pub struct Sampling {
    #[command(flatten)]
    #[serde(flatten)]
    pub draws: Draws,
    /// A prompt template to use in place of the model's own, or the one that `stepherd template` prints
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
    /// Memory for the key-value cache. On a CPU it never changes results [default: 1024 or more; half of what a GPU has free]
    #[arg(long, value_name = "MB", value_parser = value_parser!(u32).range(1..))]
    pub cache_mb: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum PrecisionChoice {
    /// int8 on a CPU where it is faster and the model passes an accuracy check, else bf16. Scores on a CPU: f32
    Auto,
    Int8,
    Bf16,
    F32,
}

impl PrecisionChoice {
    /// On the CPU, `auto` is f32 for scores. It costs no more than bf16, and scores should match other tools'.
    pub(super) fn for_scores(self, device: DeviceChoice, monitor: &dyn Monitor) -> Result<Self> {
        Ok(if self == Self::Auto && open_device(device, monitor)?.backend.device.is_cpu() { Self::F32 } else { self })
    }

    pub(super) fn fixed(self) -> Option<Precision> {
        [Precision::Int8, Precision::Bf16, Precision::F32].into_iter().find(|&precision| self == precision.into())
    }
}

impl From<Precision> for PrecisionChoice {
    fn from(precision: Precision) -> Self {
        match precision {
            Precision::Int8 => Self::Int8,
            Precision::Bf16 => Self::Bf16,
            Precision::F32 => Self::F32,
        }
    }
}

impl ModelOptions {
    /// Those that an earlier run recorded.
    pub(super) fn like(device: &str, precision: Option<Precision>) -> Self {
        let device = clap::ValueEnum::from_str(device, false).unwrap_or_default();
        Self { device, precision: precision.map_or(PrecisionChoice::Auto, Into::into), cache_mb: None }
    }
}

impl JobSpec {
    /// What it makes or adds to. The job takes the same name.
    pub fn output(&self) -> (Kind, &str) {
        match self {
            Self::Generate(Generate { name, .. }) | Self::Eval(Eval { name, .. }) => (Kind::Set, name),
            Self::Annotate(spec) => (Kind::Labels, spec.labels()),
            Self::Score(spec) => (Kind::Scores, &spec.name),
            Self::Train(train) => (Kind::Model, &train.common().name),
        }
    }

    /// Whether it adds to labels that are there.
    pub fn extends(&self) -> bool {
        matches!(self, Self::Annotate(spec) if spec.extend.is_some())
    }

    /// That, and what it keeps beside it.
    pub fn outputs(&self) -> Vec<(Kind, String)> {
        let (kind, name) = self.output();
        let beside = if let Self::Train(train) = self { train.by_products() } else { Vec::new() };
        [(kind, name.to_owned())].into_iter().chain(beside).collect()
    }

    /// What it reads. A model's name here may also be a folder, a hub id or a remote's.
    pub fn inputs(&self) -> Vec<(Kind, &str)> {
        let (mut sets, mut labels, mut models) = (Vec::new(), Vec::new(), Vec::new());
        let selection = match self {
            Self::Generate(spec) => {
                models.extend([&spec.model].into_iter().chain(&spec.guide));
                &spec.selection
            }
            Self::Annotate(spec) => {
                sets.extend(&spec.references);
                labels.extend(spec.extend.iter().chain(&spec.reuse).chain(&spec.from));
                models.extend([&spec.completer].into_iter().chain(&spec.model));
                &spec.selection
            }
            Self::Score(Score { model, selection, .. }) | Self::Eval(Eval { model, selection, .. }) => {
                models.push(model);
                selection
            }
            Self::Train(train) => {
                sets.extend(&train.common().val);
                labels.extend(train.labels());
                models.extend([&train.common().model].into_iter().chain(train.reward()));
                &train.common().selection
            }
        };
        let named = Kind::each([(Kind::Set, sets), (Kind::Labels, labels), (Kind::Model, models)]);
        [(Kind::Set, self.set())]
            .into_iter()
            .chain(named)
            .chain(selection.filter.iter().flat_map(Filter::sources))
            .collect()
    }

    pub fn kind(&self) -> String {
        match self {
            Self::Generate(_) => "generate".to_owned(),
            Self::Annotate(_) => "annotate".to_owned(),
            Self::Score(_) => "score".to_owned(),
            Self::Eval(_) => "eval".to_owned(),
            Self::Train(train) => format!("train {}", train.method()),
        }
    }

    pub fn set(&self) -> &str {
        match self {
            Self::Generate(Generate { set, .. })
            | Self::Annotate(Annotate { set, .. })
            | Self::Score(Score { set, .. })
            | Self::Eval(Eval { set, .. }) => set,
            Self::Train(train) => &train.common().set,
        }
    }
}

impl Annotate {
    pub fn labels(&self) -> &str {
        self.extend.as_deref().or(self.name.as_deref()).unwrap_or_default()
    }
}

impl Draws {
    pub(super) const USUAL: Self = Self { temperature: 0.7, top_p: 1.0, max_tokens: 512 };

    pub fn decoding(self) -> Decoding {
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

pub(super) fn template(path: &str) -> Result<Template> {
    Template::parse(&std::fs::read_to_string(path)?)
}

pub(crate) fn between<T>(text: &str, low: T, high: T) -> Result<T>
where
    T: FromStr<Err = ParseFloatError> + PartialOrd + std::fmt::Display,
{
    let value = text.parse()?;
    ensure!(low <= value && value <= high, "it must be from {low} to {high}");
    Ok(value)
}
