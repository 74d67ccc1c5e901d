//! A rough time and memory for a job before it starts, from its model's size and the tokens that it will put through it.

use anyhow::{Result, ensure};

use super::bench::with_opener;
use super::engines::remote;
use super::memory::{full_training_bytes, value_bytes};
use super::{JobSpec, Method, Monitor, PrecisionChoice, Selection, Train};
use crate::domain::{Precision, Strategy};
use crate::model::hub::Wanted;
use crate::model::{Backend, Config, DeviceChoice, Memory, cpu};
use crate::training::ppo::Estimator;

/// The share of a forward pass that goes to the linear layers.
const LINEAR_SHARE: f64 = 0.7;
const BF16_BYTES: f64 = 2.0;

/// A set, as far as it can be told before it is made.
#[derive(Debug, Clone, Copy, Default)]
pub struct Size {
    pub problems: f64,
    pub solutions: f64,
}

impl Size {
    pub fn times(self, share: f64) -> Self {
        Self { problems: share * self.problems, solutions: share * self.solutions }
    }

    /// A filter is taken to pass everything.
    pub fn under(self, selection: &Selection) -> Self {
        self.times(selection.limit.or(selection.sample).map_or(1.0, |most| (f64::from(most) / self.problems).min(1.0)))
    }
}

/// What a job comes to.
pub struct Work<'a> {
    /// The model that does most of it. `None` if it needs none worth counting.
    pub model: Option<&'a str>,
    /// In forward passes over one solution.
    pub passes: f64,
    /// The set that it makes, if it makes one.
    pub made: Size,
}

impl JobSpec {
    /// `steps` is how many a solution usually has. The factors were fitted to runs of the default model on a CPU.
    pub fn work(&self, set: Size, steps: f64) -> Work<'_> {
        let sampled = |set: Size, n: u32| Size { problems: set.problems, solutions: set.problems * f64::from(n) };
        let (model, passes, made) = match self {
            Self::Generate(spec) => {
                let made = sampled(set.under(&spec.selection), spec.n);
                (Some(&*spec.model), made.solutions * if spec.guide.is_some() { 3.0 } else { 1.2 }, made)
            }
            Self::Eval(spec) => {
                let made = sampled(set.under(&spec.selection), 1);
                (Some(&*spec.model), 1.8 * made.solutions, made)
            }
            Self::Annotate(spec) if spec.method == Method::Rollouts => {
                let share = if spec.strategy == Strategy::Full { 1.0 } else { 0.6 };
                let each = 1.0 + 0.6 * steps * share * f64::from(spec.n);
                (Some(&*spec.completer), each * set.under(&spec.selection).solutions, Size::default())
            }
            Self::Annotate(spec) => (spec.method_model(), 3.0 * set.under(&spec.selection).solutions, Size::default()),
            Self::Score(spec) => {
                let each = if spec.options.precision == PrecisionChoice::Int8 { 0.65 } else { 1.3 };
                (Some(&*spec.model), each * set.under(&spec.selection).solutions, Size::default())
            }
            Self::Train(train) => {
                let (common, set) = (train.common(), set.under(&train.common().selection));
                let epochs = f64::from(common.tuning.epochs) * if common.tuning.full { 3.0 } else { 1.0 };
                let (passes, made) = match &**train {
                    Train::Prm(_) | Train::Orm(_) => (1.5 * epochs * set.solutions, Size::default()),
                    Train::Sft(_) => (3.5 * epochs * set.solutions.max(set.problems), Size::default()),
                    Train::Rft(rft) => ((1.2 + epochs) * sampled(set, rft.n).solutions, sampled(set, rft.n)),
                    Train::Ppo(ppo) => {
                        let each = if ppo.advantage == Estimator::Relative { 5.0 } else { 7.5 };
                        (each * epochs * sampled(set, ppo.n).solutions, sampled(set, ppo.n))
                    }
                };
                (Some(&*common.model), passes, made)
            }
        };
        Work { model, passes, made }
    }

    /// The memory that its weights and their training state take, in bytes a weight. Caches and activations get the rest.
    pub fn bytes_per_weight(&self, machine: &Machine) -> f64 {
        let Self::Train(train) = self else { return BF16_BYTES };
        if !train.common().tuning.full {
            return BF16_BYTES;
        }
        // PPO also holds the starting model, and any reward model, in the policy's precision.
        let frozen_models = usize::from(matches!(**train, Train::Ppo(_))) + usize::from(train.reward().is_some());
        let precision = machine.full_training_precision(train);
        (machine.full_training_bytes(train) + value_bytes(precision) * frozen_models) as f64
    }

    /// The training, if it is of all a model's weights on the default device. Only then is its least memory certain:
    /// any other job may take fewer bytes a weight than [`bytes_per_weight`](Self::bytes_per_weight) expects.
    pub fn whole_model_training(&self) -> Option<&Train> {
        let Self::Train(train) = self else { return None };
        let common = train.common();
        let is_whole = common.tuning.full && common.tuning.layers.is_none();
        (is_whole && common.options.device == DeviceChoice::Auto).then_some(train)
    }
}

/// A model's weights, from its `config.json`. No weights are downloaded for it.
pub fn weights(model: &str, monitor: &dyn Monitor) -> Result<f64> {
    let folder = with_opener(monitor, |opener| {
        ensure!(remote(model, opener.environment)?.is_none(), "{model} is a remote model");
        opener.folder(model, Wanted::Tokenizer)
    })?;
    Ok(Config::read(&folder.join("config.json"))?.linear_weights() as f64)
}

/// The device that `--device auto` takes.
pub struct Machine {
    backend: Backend,
    pub memory: Memory,
}

impl Machine {
    pub fn open() -> Result<Self> {
        let backend = DeviceChoice::Auto.open()?.backend;
        Ok(Self { memory: Memory::of(&backend.device)?, backend })
    }

    pub fn device(&self) -> &'static str {
        self.backend.device_name()
    }

    /// The least of its memory that a weight takes in this training, which is of all weights.
    pub fn full_training_bytes(&self, train: &Train) -> usize {
        full_training_bytes(!self.backend.device.is_cpu(), self.full_training_precision(train))
    }

    fn full_training_precision(&self, train: &Train) -> Precision {
        let is_f32 = self.backend.device.is_cpu() || train.common().options.precision == PrecisionChoice::F32;
        if is_f32 { Precision::F32 } else { Precision::Bf16 }
    }

    /// How many weights a second a forward pass applies to a token.
    pub fn speed(&self) -> Result<f64> {
        let is_int8 = self.backend.has_cpu_kernels() && cpu::int8_is_fast();
        let backend = self.backend.at(if is_int8 { Precision::Int8 } else { Precision::Bf16 })?;
        Ok(LINEAR_SHARE * rayon::scope(|_| backend.speed())?)
    }
}
