//! The descriptions of the training jobs.

use anyhow::Result;
use clap::value_parser;
use serde::{Deserialize, Serialize};

use crate::domain::{Kind, Name, Role};
use crate::jobs::spec::{MAX_N, between, model, template};
use crate::jobs::{Draws, Generate, ModelOptions, Sampling, Selection};
use crate::model::{DEFAULT_MODEL, Template};
use crate::training::Schedule;
use crate::training::ppo::{Estimator, Objective};
use crate::training::reward::Form;

#[derive(Debug, Clone, Serialize, Deserialize, clap::Subcommand)]
#[serde(rename_all = "kebab-case")]
pub enum Train {
    /// Fine-tune a generator on worked solutions
    Sft(Sft),
    /// Sample solutions, and fine-tune on the distinct correct ones
    Rft(Rft),
    /// Train a process reward model on step labels
    Prm(Prm),
    /// Train an outcome reward model on the checker's verdicts
    Orm(Orm),
    /// Improve a generator by PPO or GRPO, with a reward at each step or at the end
    Ppo(Ppo),
}

#[derive(Debug, Clone, Serialize, Deserialize, clap::Args)]
pub struct Common {
    /// The set to train on
    pub set: String,
    /// What to start from: a hub id, a folder or a model trained here
    #[arg(long, value_name = "M", default_value = DEFAULT_MODEL, value_parser = model)]
    pub model: String,
    /// The new model's name
    #[arg(long, value_name = "NEWMODEL")]
    pub name: Name,
    /// A set to measure the model on as it trains. Problems that it trains on, and their twins, are left out of that
    #[arg(long, value_name = "SET")]
    pub val: Option<String>,
    /// A prompt template to train with. The model remembers it
    #[arg(long, value_name = "FILE", value_parser = template)]
    pub template: Option<Template>,
    #[command(flatten)]
    pub selection: Selection,
    #[command(flatten)]
    pub tuning: Tuning,
    #[command(flatten)]
    pub options: ModelOptions,
}

#[derive(Debug, Clone, Serialize, Deserialize, clap::Args)]
pub struct Tuning {
    /// Train all weights, and not a LoRA adapter. They are kept in f32, and a GPU computes with a bf16 copy
    #[arg(long, conflicts_with_all = ["rank", "alpha", "frozen"])]
    pub full: bool,
    /// The adapter's rank
    #[arg(long, value_name = "R", default_value_t = 16, value_parser = value_parser!(u32).range(1..=4096))]
    pub rank: u32,
    /// The adapter is scaled by this over its rank [default: twice the rank]
    #[arg(long, value_name = "A", value_parser = |text: &str| between(text, 1e-3, 1e5))]
    pub alpha: Option<f32>,
    /// Keep only the first N layers of a reward model [default: three quarters; all with --full, or of a reward model]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub layers: Option<u32>,
    /// Leave the first N layers with no adapter [default: a third of a reward model's, and none of a policy's]
    #[arg(long, value_name = "N")]
    pub frozen: Option<u32>,
    /// Passes over the data
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=100_000))]
    pub epochs: u32,
    /// Solutions in each update [default: 8; 32 in PPO]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub batch: Option<u32>,
    /// The learning rate [default: 6e-4 for a reward model, 2e-4 in SFT and RFT, 5e-4 in PPO, 1e-5 with --full]
    #[arg(long, alias = "lr", value_name = "X", value_parser = |text: &str| between(text, 0.0, 1e12))]
    pub rate: Option<f64>,
    /// The learning rate of the reward or value head
    #[arg(long, value_name = "X", default_value_t = 3e-4, value_parser = |text: &str| between(text, 0.0, 1e12))]
    pub head_rate: f64,
    /// How the rate falls after the warm-up [default: linear; cosine in PPO]
    #[arg(long)]
    pub schedule: Option<Schedule>,
    /// The share of the updates over which the rate rises
    #[arg(long, value_name = "X", default_value_t = 0.1, value_parser = |text: &str| between(text, 0.0, 0.99))]
    pub warmup: f64,
    /// The largest norm of a gradient
    #[arg(long, value_name = "X", default_value_t = 1.0, value_parser = |text: &str| between(text, 1e-9, 1e12))]
    pub clip: f64,
    #[arg(long, value_name = "X", default_value_t = 0.0, value_parser = |text: &str| between(text, 0.0, 1e3))]
    pub weight_decay: f64,
    /// Tokens that go through the model together. A longer solution goes alone, and whole [default: 1024 on a CPU]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub batch_tokens: Option<u32>,
    /// Memory for activations. Layers that do not fit are computed twice, with the same result [default: up to 2048 on a CPU]
    #[arg(long, value_name = "MB")]
    pub activation_mb: Option<u32>,
    /// Updates between checkpoints [default: about a minute's worth]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub checkpoint_every: Option<u32>,
    /// How many times to measure on --val, the end included
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u32).range(1..))]
    pub validations: u32,
}

#[derive(Debug, Clone, Serialize, Deserialize, clap::Args)]
pub struct Sft {
    #[command(flatten)]
    pub common: Common,
    /// Train on the set's solutions that are not known to be wrong, even where a problem has a worked one
    #[arg(long)]
    pub solutions: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, clap::Args)]
pub struct Rft {
    #[command(flatten)]
    pub common: Common,
    /// Samples of each problem. They are kept as the set NEWMODEL-samples
    #[arg(short, value_name = "K", default_value_t = 8, value_parser = value_parser!(u32).range(1..=MAX_N))]
    pub n: u32,
    #[command(flatten)]
    pub draws: Draws,
}

#[derive(Debug, Clone, Serialize, Deserialize, clap::Args)]
pub struct Prm {
    #[command(flatten)]
    pub common: Common,
    /// The labels to learn, `human` included [default: the only ones that the set has]
    #[arg(long, value_name = "L")]
    pub labels: Option<String>,
    /// Learn the soft labels, and not the hard ones
    #[arg(long)]
    pub soft: bool,
    /// Also train on problems that the completer never solved, whose bad labels say little
    #[arg(long)]
    pub keep_unsolved: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, clap::Args)]
pub struct Orm {
    #[command(flatten)]
    pub common: Common,
    /// Where the checker has no verdict, as with no gold answer, take the last step's label from these
    #[arg(long, value_name = "L")]
    pub labels: Option<String>,
    /// Also train on problems that have several solutions, all of them wrong
    #[arg(long)]
    #[serde(default = "kept_in_format_2")]
    pub keep_unsolved: bool,
}

/// A job that was stored without the setting trained on all its problems, and must go on with the same data.
fn kept_in_format_2() -> bool {
    true
}

/// The reward that needs no model.
pub const CHECKER: &str = "checker";

#[derive(Debug, Clone, Serialize, Deserialize, clap::Args)]
pub struct Ppo {
    #[command(flatten)]
    pub common: Common,
    /// A PRM, an ORM, or `checker` for 1 if the answer is right
    #[arg(long, value_name = "RM", default_value = CHECKER, value_parser = model)]
    pub reward: String,
    /// How a reward model's scores become rewards
    #[arg(long, value_name = "FORM", default_value = "mix")]
    pub rewards: Form,
    /// The scores' weight in the mix, where a right answer's is 1
    #[arg(long, value_name = "X", default_value_t = 0.5, value_parser = |text: &str| between(text, 0.0, 100.0))]
    pub mix: f64,
    /// How advantages are estimated
    #[arg(long, default_value = "relative")]
    pub advantage: Estimator,
    /// Problems in each iteration
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = value_parser!(u32).range(1..=MAX_N))]
    pub problems: u32,
    /// Episodes of each. They are kept as the set NEWMODEL-episodes, with the scores NEWMODEL-rewards
    #[arg(short, value_name = "K", default_value_t = 4, value_parser = value_parser!(u32).range(1..=MAX_N))]
    pub n: u32,
    /// Passes over each iteration's episodes
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=100))]
    pub passes: u32,
    #[command(flatten)]
    pub draws: Draws,
    /// The penalty for each nat of KL divergence from the starting model
    #[arg(long, value_name = "X", default_value_t = 0.04, value_parser = |text: &str| between(text, 0.0f32, 100.0))]
    pub kl: f32,
    /// Stop, and keep the best weights, if that divergence passes this many nats a token
    #[arg(long, value_name = "X", default_value_t = 1.0, value_parser = |text: &str| between(text, 1e-3, 1e12))]
    pub kl_limit: f64,
    /// How far a token's probability ratio may move from 1
    #[arg(long, value_name = "X", default_value_t = 0.2, value_parser = |text: &str| between(text, 0.0f32, 1.0))]
    pub ratio_clip: f32,
    #[arg(long, value_name = "X", default_value_t = 1.0, value_parser = |text: &str| between(text, 0.0f32, 1.0))]
    pub gamma: f32,
    /// GAE's λ. Under `--advantage gae` its default is 0.95
    #[arg(long, value_name = "X", default_value_t = 1.0, default_value_if("advantage", "gae", "0.95"))]
    #[arg(value_parser = |text: &str| between(text, 0.0f32, 1.0))]
    pub lambda: f32,
    /// The weight of the value's loss
    #[arg(long, value_name = "X", default_value_t = 0.1, value_parser = |text: &str| between(text, 0.0f32, 100.0))]
    pub value_weight: f32,
}

impl Ppo {
    /// The names of its episodes' set, and of their rewards.
    pub(super) fn outputs(&self) -> Result<(Name, Name)> {
        Ok((format!("{}-episodes", self.common.name).parse()?, format!("{}-rewards", self.common.name).parse()?))
    }

    pub(super) fn objective(&self) -> Objective {
        let Self { advantage: estimator, draws, kl, ratio_clip: clip, gamma, lambda, value_weight, .. } = *self;
        Objective { estimator, temperature: draws.temperature, kl, clip, gamma, lambda, value_weight }
    }
}

impl Train {
    pub(super) fn has_value(&self) -> bool {
        matches!(self, Self::Ppo(ppo) if ppo.advantage.has_value())
    }

    pub fn common(&self) -> &Common {
        match self {
            Self::Sft(Sft { common, .. })
            | Self::Rft(Rft { common, .. })
            | Self::Prm(Prm { common, .. })
            | Self::Ppo(Ppo { common, .. })
            | Self::Orm(Orm { common, .. }) => common,
        }
    }

    pub fn labels(&self) -> Option<&String> {
        if let Self::Prm(Prm { labels, .. }) | Self::Orm(Orm { labels, .. }) = self { labels.as_ref() } else { None }
    }

    /// The reward model, if there is one.
    pub fn reward(&self) -> Option<&String> {
        if let Self::Ppo(ppo) = self { Some(&ppo.reward).filter(|reward| *reward != CHECKER) } else { None }
    }

    /// What it keeps beside the model.
    pub fn by_products(&self) -> Vec<(Kind, String)> {
        let names = match self {
            Self::Ppo(ppo) => ppo.outputs().map(|(set, scores)| vec![(Kind::Set, set), (Kind::Scores, scores)]),
            Self::Rft(rft) => rft.generation().map(|generation| vec![(Kind::Set, generation.name)]),
            Self::Sft(_) | Self::Prm(_) | Self::Orm(_) => Ok(Vec::new()),
        };
        names.into_iter().flatten().map(|(kind, name)| (kind, name.to_string())).collect()
    }

    pub fn method(&self) -> &'static str {
        match self {
            Self::Sft(_) => "sft",
            Self::Rft(_) => "rft",
            Self::Prm(_) => "prm",
            Self::Orm(_) => "orm",
            Self::Ppo(_) => "ppo",
        }
    }

    pub fn role(&self) -> Role {
        match self {
            Self::Sft(_) | Self::Rft(_) | Self::Ppo(_) => Role::Policy,
            Self::Prm(_) => Role::Prm,
            Self::Orm(_) => Role::Orm,
        }
    }
}

impl Rft {
    pub(super) fn generation(&self) -> Result<Generate> {
        let Self { common: Common { set, model, name, template, selection, options, .. }, n, draws } = self.clone();
        let (name, sampling) = (format!("{name}-samples").parse()?, Sampling { draws, template, options });
        Ok(Generate { set, model, n, name, without_gold: false, guide: None, width: 1, selection, sampling })
    }
}
