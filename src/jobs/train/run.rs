//! What every kind of training shares: the model's start, its rate, its checkpoints and its curves.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use candle_core::Tensor;
use jiff::Timestamp;

use super::{Train, Tuning};
use crate::domain::{Digest, Frame, ModelInfo, Origin, Point, Role};
use crate::jobs::engines::check_unchanged;
use crate::jobs::models::{Found, open_device};
use crate::jobs::{Context, Interrupted, ModelOptions, Opener, PrecisionChoice, Report, memory};
use crate::model::{Adapter, AdapterShape, Card, Config, Decoder, Head, Layout, Lora, Masters, Network, Parameter};
use crate::store::{Key, TrainedOn};
use crate::training::{Learner, Schedule, Step};

const CHECKPOINT: Duration = Duration::from_secs(60);
/// A slow checkpoint is written less often, so that they take at most about this share of the time.
const CHECKPOINT_SHARE: f64 = 0.05;

/// An adapter's learning rate, in each kind of training.
pub(in crate::jobs) const REWARD_RATE: f64 = 6e-4;
pub(in crate::jobs) const PPO_RATE: f64 = 5e-4;
const FINE_TUNING_RATE: f64 = 2e-4;

impl Train {
    pub(super) fn usual_rate(&self) -> f64 {
        match self {
            Self::Prm(_) | Self::Orm(_) => REWARD_RATE,
            Self::Ppo(_) => PPO_RATE,
            Self::Sft(_) | Self::Rft(_) => FINE_TUNING_RATE,
        }
    }
}

impl Tuning {
    /// The adapter's shape. Under `--full`, only the end of its layers counts.
    ///
    /// A base that `is_reward_model` keeps all its layers, since its head reads the last of them.
    fn shape(&self, role: Role, layers: usize, is_reward_model: bool) -> Result<AdapterShape> {
        ensure!(self.layers.is_none() || role != Role::Policy, "a policy needs all its layers: leave --layers out");
        let is_reward_adapter = role != Role::Policy && !self.full;
        let dropped = if is_reward_adapter && !is_reward_model { layers / 4 } else { 0 };
        let kept = self.layers.map_or(layers - dropped, |kept| kept as usize);
        let frozen = self.frozen.map_or(if is_reward_adapter { kept / 3 } else { 0 }, |frozen| frozen as usize);
        ensure!(kept <= layers, "--layers is {kept}, and the model has {layers}");
        ensure!(frozen < kept, "--frozen {frozen} leaves none of the {kept} layers to train");
        Ok(AdapterShape {
            rank: self.rank as usize,
            alpha: self.alpha.unwrap_or(2.0 * self.rank as f32),
            layers: frozen..kept,
        })
    }

    /// The settings of the optimiser's step `number`, from 1, at this share of the full rate. `usual` is an adapter's rate.
    pub(in crate::jobs) fn step(&self, usual: f64, number: u32, share: f64) -> Step {
        let default = if self.full { 1e-5 } else { usual };
        let (rate, head_rate) = (share * self.rate.unwrap_or(default), share * self.head_rate);
        Step { number, rate, head_rate, clip: self.clip, weight_decay: self.weight_decay }
    }
}

/// A model before its first update. `found` must be flattened. A policy that is `valued` gets a value head.
pub(in crate::jobs) fn start(
    opener: &Opener,
    found: &Found,
    (tuning, options): (&Tuning, ModelOptions),
    role: Role,
    valued: bool,
    seed: u64,
) -> Result<Learner> {
    let base = found.merged();
    let is_reward_model = found.reward_frame()?.is_some();
    let shape = tuning.shape(role, base.config.layers, is_reward_model)?;
    // The CPU's kernels train whole weights only in f32.
    let is_f32 = tuning.full && open_device(options.device, opener.monitor)?.backend.has_cpu_kernels();
    let is_possible = !is_f32 || [PrecisionChoice::Auto, PrecisionChoice::F32].contains(&options.precision);
    ensure!(is_possible, "on the CPU, --full trains only in f32: leave --precision out");
    let precision = if is_f32 { PrecisionChoice::F32 } else { options.precision };
    let backend = opener.backend(found, options.device, precision)?;
    let network = if tuning.full {
        opener.models.forget();
        let config = Config { layers: shape.layers.end, ..base.config.clone() };
        let writes = role == Role::Policy;
        let untied_embedding = if writes && !config.tied_head { config.vocabulary * config.hidden } else { 0 };
        let weights = config.linear_weights() + untied_embedding;
        let masters = memory::place_masters(&backend, weights, &format!("training all of {}", found.name))?;
        if masters == Masters::OnHost {
            opener.monitor.log("the optimiser's state does not fit the GPU, so the host keeps it".to_owned());
        }
        let decoder = Decoder::trainable(&base, backend, config.layers, writes, masters)?;
        Network { decoder: Arc::new(decoder), adapter: None }
    } else {
        let decoder = opener.decoder(found, backend.clone())?;
        // On the CPU, the gradient goes back through a transposed copy of each adapted layer.
        let copied = if backend.has_cpu_kernels() { shape.layers.len() } else { 0 };
        let needed = memory::frozen_bytes(&base, &backend) / base.config.layers * copied;
        memory::check(
            &backend,
            needed,
            &format!("beyond its weights, training {}", found.name),
            "use a smaller model, or --frozen",
        )?;
        Network { adapter: Some(Arc::new(Adapter::new(&base.config, shape, seed, &backend)?)), decoder }
    };
    let backend = &network.decoder.backend;
    let head = match role {
        Role::Policy => valued.then(|| Head::value(base.config.hidden, backend)).transpose()?,
        _ if is_reward_model => Some(Layout::Trl.head(&base, &found.tokenizer, backend)?),
        _ => Some(Head::zeros(base.config.hidden, backend)?),
    };
    let limits = opener.limits(&network.decoder, tuning.batch_tokens, tuning.activation_mb)?;
    Learner::new(network, head, limits)
}

/// A training job's model and its place in the run.
pub struct Run<'a> {
    pub learner: Learner,
    /// Those that the weights have had.
    pub updates: u32,
    train: &'a Train,
    found: &'a Found,
    card: Card,
    info: ModelInfo,
    trained_on: TrainedOn,
    /// How the adapter and the head started. Any other tensor's start is in the base.
    new: BTreeMap<String, Tensor>,
    /// The update of the last checkpoint, and when the next is due.
    saved: Option<u32>,
    due: Instant,
}

/// What a run is to do.
pub struct Plan {
    pub frame: Frame,
    pub updates: u32,
    pub problems: BTreeSet<Key>,
    /// Of what it trains on.
    pub data: Digest,
}

impl<'a> Run<'a> {
    /// From the job's last checkpoint, if it has one.
    pub fn open(train: &'a Train, found: &'a Found, plan: Plan, context: &Context) -> Result<Self> {
        let (store, common, role) = (context.store, train.common(), train.role());
        let (begun, mut options) = (store.model_of(context.id)?, common.options);
        if let Some(ModelInfo { base_fingerprint, origin: Origin::Trained { precision, settings, .. }, .. }) =
            begun.as_ref().map(|model| &model.info)
        {
            check_unchanged(&common.model, found.fingerprint, *base_fingerprint)?;
            let same = settings["data"] == plan.data.to_string();
            ensure!(
                same,
                "the solutions or labels of {} have changed since this run began: start again under a new name",
                common.set
            );
            options.precision = (*precision).into();
        }
        let mut learner =
            start(&context.opener(), found, (&common.tuning, options), role, train.has_value(), common.selection.seed)?;
        let adapter = learner.network.adapter.iter().flat_map(|adapter| adapter.parameters().cloned());
        let copies = adapter
            .chain(learner.head.iter().flat_map(Head::parameters))
            .map(|one| one.copy())
            .collect::<Result<Vec<_>>>()?;
        let new = copies.iter().flat_map(Parameter::named).collect::<Result<_>>()?;
        let updates = begun.as_ref().map_or(0, |model| model.info.updates);
        if let Some(model) = &begun {
            learner.restore(&store.model_folder(model), updates < plan.updates)?;
            context.monitor.log(format!("going on from update {updates}"));
        }
        let adapted = |adapter: &Arc<Adapter>| Lora {
            base: common.model.clone(),
            fingerprint: found.fingerprint,
            shape: adapter.shape.clone(),
        };
        let card = Card { role, frame: plan.frame, lora: learner.network.adapter.as_ref().map(adapted) };
        let mut settings = serde_json::to_value(train)?[train.method()].take();
        (settings["data"], settings["card"]) = (plan.data.to_string().into(), serde_json::to_value(&card)?);
        let (method, precision) = (train.method().to_owned(), learner.network.decoder.backend.precision);
        let info = ModelInfo {
            name: common.name.to_string(),
            role,
            base: common.model.clone(),
            base_fingerprint: found.fingerprint,
            updates,
            planned: plan.updates,
            origin: Origin::Trained { set: common.set.clone(), method, precision, settings },
            created: Timestamp::now(),
            version: crate::VERSION.to_owned(),
        };
        let mut inherited = store.trained_on(&common.model)?;
        if let Some(reward) = train.reward() {
            inherited.extend(store.trained_on(reward)?);
        }
        let trained_on = TrainedOn { problems: plan.problems.into_iter().collect(), inherited };
        let saved = begun.map(|_| updates);
        Ok(Self {
            learner,
            updates,
            train,
            found,
            card,
            info,
            trained_on,
            new,
            saved,
            due: Instant::now() + CHECKPOINT,
        })
    }

    /// The share of the full rate for the next update.
    pub fn share(&self, default: Schedule) -> f64 {
        let tuning = &self.train.common().tuning;
        tuning.schedule.unwrap_or(default).share(self.updates, self.info.planned, tuning.warmup)
    }

    /// Adds what `measure` gives to the last update's point, if validation is due there and the point lacks `curve`.
    ///
    /// A pause meanwhile writes a checkpoint, and the run starts with this again when it goes on.
    pub fn validate(
        &mut self,
        curve: &str,
        context: &mut Context,
        measure: impl FnOnce(&Learner, &mut Context) -> Result<Vec<(&'static str, f64)>>,
    ) -> Result<()> {
        let validations = u64::from(self.train.common().tuning.validations);
        let due_by = |update: u32| u64::from(update) * validations / u64::from(self.info.planned);
        if self.updates == 0 || due_by(self.updates) == due_by(self.updates - 1) {
            return Ok(());
        }
        let mut point = context.store.point(context.id, self.updates)?;
        if !point.values.contains_key(curve) {
            let measured = measure(&self.learner, context);
            let measured = self.checkpoint_if_paused(measured, context)?;
            point.values.extend(measured.into_iter().map(|(name, value)| (name.to_owned(), value)));
            context.store.put_point(context.id, &point)?;
        }
        Ok(())
    }

    pub fn checkpoint_if_paused<T>(&mut self, result: Result<T>, context: &Context) -> Result<T> {
        if result.as_ref().is_err_and(|error| error.is::<Interrupted>()) && self.updates > 0 {
            self.save(context)?;
        }
        result
    }

    /// To be called once the weights have given a finite loss, with how that went. So a checkpoint is always a good one.
    pub fn checkpoint<T>(&mut self, result: Result<T>, context: &Context) -> Result<T> {
        let every = self.train.common().tuning.checkpoint_every;
        let is_due = every.map_or(Instant::now() >= self.due, |every| self.updates.is_multiple_of(every));
        if result.is_ok() && is_due && self.updates > 0 {
            self.save(context)?;
        }
        self.checkpoint_if_paused(result, context)
    }

    fn save(&mut self, context: &Context) -> Result<()> {
        if self.saved == Some(self.updates) { Ok(()) } else { self.write(self.updates < self.info.planned, context) }
    }

    /// Ends the run on the weights that the learner remembered, which had had this many updates.
    pub fn fall_back(&mut self, updates: u32, context: &Context) -> Result<()> {
        self.learner.revert()?;
        let reached = std::mem::replace(&mut self.updates, updates);
        let written = self.write(false, context);
        self.updates = reached;
        written
    }

    pub fn origin(&self) -> &Origin {
        &self.info.origin
    }

    /// With the state that a run needs if it `goes_on`.
    fn write(&mut self, goes_on: bool, context: &Context) -> Result<()> {
        let (started, info) = (Instant::now(), ModelInfo { updates: self.updates, ..self.info.clone() });
        context.store.put_model(context.id, info, &self.trained_on, |folder| {
            self.learner.save(folder, &self.found.merged(), &self.card)?;
            if goes_on { self.learner.save_state(folder) } else { Ok(()) }
        })?;
        (self.saved, self.due) =
            (Some(self.updates), Instant::now() + CHECKPOINT.max(started.elapsed().div_f64(CHECKPOINT_SHARE)));
        Ok(())
    }

    /// Adds to the curves, at the update that has just been made.
    pub fn record(&self, values: impl IntoIterator<Item = (&'static str, f64)>, context: &Context) -> Result<()> {
        let values =
            values.into_iter().filter(|(_, value)| value.is_finite()).map(|(name, value)| (name.to_owned(), value));
        context.store.put_point(context.id, &Point { update: self.updates, values: values.collect() })
    }

    /// Says which checkpoint stays after a failure.
    pub fn explain<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| match self.saved {
            _ if error.is::<Interrupted>() => error,
            Some(saved) => {
                anyhow::anyhow!("after update {}, {error:#}. The checkpoint of update {saved} stays", self.updates)
            }
            None => anyhow::anyhow!("after update {}, {error:#}", self.updates),
        })
    }

    pub fn finish(mut self, shown: &[&str], left_out: BTreeMap<String, u64>, context: &Context) -> Result<Report> {
        let saved = self.save(context);
        self.explain(saved)?;
        let base = self.found.merged();
        let start = |name: &str| self.new.get(name).map_or_else(|| base.tensor(name), |start| Ok(Some(start.clone())));
        let weight_change = self.learner.weight_change(start)?;
        let mut last = context.store.point(context.id, self.updates)?.values;
        last.retain(|name, _| shown.contains(&name.as_str()));
        Ok(Report::Trained { updates: self.updates, weight_change, last, left_out })
    }
}
