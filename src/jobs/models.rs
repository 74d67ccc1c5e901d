//! From a model's name to its files, and from those to weights in memory.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context as _, Result, ensure};
use parking_lot::Mutex;

use super::fetch::fetch;
use super::{Monitor, PrecisionChoice, memory, precision};
use crate::domain::{Digest, Frame, Precision, Role, Steps};
use crate::environment::Environment;
use crate::model::hub::Wanted;
use crate::model::{
    Backend, Card, Checkpoint, Config, Decoder, DeviceChoice, Encoder, Hardware, Head, Layout, Network, Patch, Scorer,
    Template, Tokenizer, trl_separator,
};
use crate::sampling::Completer;
use crate::store::Store;

/// Keeps the last base weights loaded, since the next job most often wants them too. Adapters share them.
#[derive(Default)]
pub struct Models {
    loaded: Mutex<Option<(Digest, Arc<Decoder>)>>,
    /// The last what-if's, whose cache has the worked examples and most often the problem. It goes with the weights.
    pub(super) spare: Mutex<Option<Completer<usize>>>,
    /// Where the hub's models were found, by their names and the variables that place its cache.
    folders: Mutex<HashMap<String, PathBuf>>,
    /// The last one, since reading it would be a good part of a what-if's wait.
    tokenizer: Mutex<Option<(Vec<Stamp>, Arc<Tokenizer>)>>,
    fingerprints: Mutex<HashMap<Vec<Stamp>, Digest>>,
    pub(super) halvings: memory::Halvings,
    /// For `bench annotate --replay`: solutions that every local engine replays, in place of running its model.
    pub(super) replayed: Option<Vec<Steps>>,
}

/// A file's path, size and time of change.
type Stamp = (PathBuf, u64, SystemTime);

/// What opening a model takes.
#[derive(Clone, Copy)]
pub struct Opener<'a> {
    pub models: &'a Models,
    /// Where trained models are looked for.
    pub store: Option<&'a Store>,
    pub environment: &'a Environment,
    pub monitor: &'a dyn Monitor,
}

/// A local model's files.
pub struct Found {
    pub name: String,
    pub tokenizer: Arc<Tokenizer>,
    /// `None` for a model that was trained elsewhere.
    pub card: Option<Card>,
    pub fingerprint: Digest,
    /// All but its own adapter.
    base: Checkpoint,
    base_fingerprint: Digest,
    patch: Option<Patch>,
}

impl Found {
    /// Random weights of this shape, with a token for each word of `text`.
    pub(super) fn random(config: Config, text: &str) -> Result<Self> {
        let (tokenizer, fingerprint) =
            (Tokenizer::stand_in(text, config.vocabulary)?, Digest::of([format!("{config:?}")]));
        Ok(Self {
            name: "a random model".to_owned(),
            tokenizer: Arc::new(tokenizer),
            card: None,
            fingerprint,
            base: Checkpoint::random(config),
            base_fingerprint: fingerprint,
            patch: None,
        })
    }

    /// Of the model under its own adapter.
    pub(super) fn config(&self) -> &Config {
        &self.base.config
    }

    pub fn merged(&self) -> Checkpoint {
        self.base.clone().with(self.patch.clone())
    }

    /// The same model with its adapter merged in, for another to go on top.
    pub(super) fn flattened(self) -> Self {
        Self { base: self.merged(), base_fingerprint: self.fingerprint, patch: None, ..self }
    }

    /// The prompt of a reward model whose training can go on here, head and all. `None` for any other model.
    pub(super) fn reward_frame(&self) -> Result<Option<Frame>> {
        if let Some(card) = &self.card {
            return Ok((card.role != Role::Policy).then(|| card.frame.clone()));
        }
        let is_from_trl = Layout::of(&self.base, &self.name).is_ok_and(|layout| layout == Layout::Trl);
        if !is_from_trl || trl_separator(&self.base.folder) != "\n" {
            return Ok(None);
        }
        let plain = Template::bare()?.frame(&self.tokenizer)?;
        Ok(Some(Frame { before: self.tokenizer.bos_before_fresh_text()?, after: String::new(), ..plain }))
    }

    pub(super) fn check_writes(&self) -> Result<()> {
        let writes = self.card.as_ref().is_none_or(|card| card.role == Role::Policy);
        ensure!(writes, "{} is a reward model: it scores solutions, and cannot write them", self.name);
        Ok(())
    }
}

impl Opener<'_> {
    /// A folder, a model that was trained in this workspace, or a hub id.
    pub fn find(&self, name: &str) -> Result<Found> {
        let folder = self.folder(name, Wanted::Model)?;
        self.monitor.stage("loading the model")?;
        self.note_trained_on(name, &folder)?;
        let card = Card::read(&folder)?;
        let (base_fingerprint, base, tokenizer, patch) = match card.as_ref().and_then(|card| card.lora.as_ref()) {
            None => {
                let base = Checkpoint::open(&folder)?;
                (self.models.fingerprint(&base)?, base, self.models.tokenizer(&folder)?, None)
            }
            Some(lora) => {
                ensure!(lora.base != name, "{name} names itself as its base");
                let under = self.find(&lora.base).with_context(|| format!("{name} adapts {}", lora.base))?;
                ensure!(
                    under.fingerprint == lora.fingerprint,
                    "{} is no longer the model that {name} was trained on",
                    lora.base
                );
                (under.fingerprint, under.merged(), under.tokenizer, Some(Patch::open(&folder, lora.shape.clone())?))
            }
        };
        let fingerprint = patch.as_ref().map_or(Ok(base_fingerprint), |patch| patch.fingerprint(base_fingerprint))?;
        Ok(Found { name: name.to_owned(), tokenizer, card, fingerprint, base, base_fingerprint, patch })
    }

    pub(super) fn folder(&self, name: &str, wanted: fn(String) -> Wanted) -> Result<PathBuf> {
        match self.store.and_then(|store| Some(store.model_folder(&store.model(name).ok()?))) {
            Some(folder) => Ok(folder),
            None if Path::new(name).is_absolute() => Ok(name.into()),
            None => {
                let places =
                    ["HF_HUB_CACHE", "HF_HOME", "XDG_CACHE_HOME", "HOME"].map(|name| self.environment.get(name));
                let wanted = wanted(name.to_owned());
                let key = format!("{wanted:?} {places:?}");
                let known = self.models.folders.lock().get(&key).cloned().filter(|folder| folder.exists());
                let folder = known.map_or_else(|| fetch(&wanted, self.environment, self.monitor), Ok)?;
                self.models.folders.lock().insert(key, folder.clone());
                Ok(folder)
            }
        }
    }

    pub(super) fn backend(&self, found: &Found, device: DeviceChoice, precision: PrecisionChoice) -> Result<Backend> {
        let Hardware { backend, name, failures } = open_device(device, self.monitor)?;
        failures.into_iter().for_each(|line| self.monitor.log(line));
        let load = |precision| self.decoder(found, backend.at(precision)?);
        let precision = match precision.fixed() {
            Some(precision) => precision,
            None if !backend.device.is_cpu() => Precision::Bf16,
            // The check compares next tokens, which a reward model cannot give.
            None if !found.base.writes() => Precision::Bf16,
            None => precision::choose(found.base_fingerprint, &found.tokenizer, &load, self.environment, self.monitor)?,
        };
        self.monitor.log(format!("{} runs on {} ({name}) in {}", found.name, backend.device_name(), precision.name()));
        backend.at(precision)
    }

    pub(super) fn network(&self, found: &Found, backend: Backend) -> Result<Network> {
        let adapter = found.patch.as_ref().map(|patch| patch.adapter(&found.base.config, &backend)).transpose()?;
        Ok(Network { decoder: self.decoder(found, backend)?, adapter: adapter.map(Arc::new) })
    }

    pub(super) fn scorer(
        &self,
        found: &Found,
        layout: Option<Layout>,
        device: DeviceChoice,
        precision: PrecisionChoice,
    ) -> Result<Scorer> {
        let is_policy = found.card.as_ref().is_some_and(|card| card.role == Role::Policy);
        ensure!(!is_policy, "{} is a policy, with no reward head: train one with `stepherd train prm`", found.name);
        let checkpoint = found.merged();
        let trained_here = found.card.is_some().then_some(Layout::Trl);
        let layout = layout.or(trained_here).map_or_else(|| Layout::of(&checkpoint, &found.name), Ok)?;
        let backend = self.backend(found, device, precision.for_scores(device, self.monitor)?)?;
        let head = layout.head(&checkpoint, &found.tokenizer, &backend)?;
        let mut encoder = Encoder { layout, ..Encoder::new(found.tokenizer.clone(), found.card.clone()) };
        if found.card.is_none() {
            encoder.separator = trl_separator(&checkpoint.folder);
        }
        self.scorer_of(self.network(found, backend)?, head, encoder)
    }

    pub(super) fn scorer_of(&self, network: Network, head: Head, encoder: Encoder) -> Result<Scorer> {
        Ok(Scorer { batch_tokens: self.scoring_tokens(&network.decoder)?, network, head, encoder })
    }

    /// The frozen base weights.
    pub(super) fn decoder(&self, found: &Found, backend: Backend) -> Result<Arc<Decoder>> {
        let mut loaded = self.models.loaded.lock();
        // Taken out whether or not it fits, so that a model which no job holds is gone before the next comes.
        let fits = |(held, decoder): &(Digest, Arc<Decoder>)| {
            let Backend { device, precision, .. } = &decoder.backend;
            (*held, *precision, device.location())
                == (found.base_fingerprint, backend.precision, backend.device.location())
        };
        let decoder = match loaded.take().filter(fits) {
            Some((_, decoder)) => decoder,
            None => {
                self.models.spare.lock().take();
                let what = format!("{} in {}", found.name, backend.precision.name());
                let needed = memory::frozen_bytes(&found.base, &backend);
                memory::check(&backend, needed, &what, "use a smaller model, a lower --precision or a remote one")?;
                let base = &found.base;
                Arc::new(rayon::scope(|_| Decoder::load(base, backend))?)
            }
        };
        *loaded = Some((found.base_fingerprint, decoder.clone()));
        Ok(decoder)
    }
}

impl Models {
    pub(super) fn replaying(solutions: Vec<Steps>) -> Self {
        Self { replayed: Some(solutions), ..Self::default() }
    }

    pub(super) fn holds(&self, fingerprint: Digest) -> bool {
        self.loaded.lock().as_ref().is_some_and(|(held, _)| *held == fingerprint)
    }

    /// Frees the weights, once no job holds them.
    pub(super) fn forget(&self) {
        self.loaded.lock().take();
        self.spare.lock().take();
    }

    fn tokenizer(&self, folder: &Path) -> Result<Arc<Tokenizer>> {
        let files = folder.read_dir()?.filter_map(|entry| Some(entry.ok()?.path()).filter(|path| path.is_file()));
        let (stamps, mut last) = (stamps(files)?, self.tokenizer.lock());
        let known = last.take().filter(|(held, _)| *held == stamps).map(|(_, tokenizer)| tokenizer);
        let tokenizer = known.map_or_else(|| Tokenizer::open(folder).map(Arc::new), Ok)?;
        Ok(last.insert((stamps, tokenizer)).1.clone())
    }

    fn fingerprint(&self, checkpoint: &Checkpoint) -> Result<Digest> {
        let stamps = stamps(checkpoint.files())?;
        let known = self.fingerprints.lock().get(&stamps).copied();
        let fingerprint = known.map_or_else(|| checkpoint.fingerprint(), Ok)?;
        self.fingerprints.lock().insert(stamps, fingerprint);
        Ok(fingerprint)
    }
}

pub(super) fn open_device(device: DeviceChoice, monitor: &dyn Monitor) -> Result<Hardware> {
    if device.has_gpu_to_open() {
        monitor.stage("opening the GPU (its first use compiles the kernels)")?;
    }
    device.open()
}

fn stamps(files: impl IntoIterator<Item = PathBuf>) -> std::io::Result<Vec<Stamp>> {
    let stamp = |path: PathBuf| path.metadata().and_then(|file| Ok((path, file.len(), file.modified()?)));
    files.into_iter().map(stamp).collect()
}
