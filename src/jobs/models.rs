//! From a model's name to an engine that is ready to sample.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context as _, Result, ensure};
use parking_lot::Mutex;
use serde::Deserialize;

use super::fetch::fetch;
use super::{Context, ModelOptions, Monitor, PrecisionChoice, Sampling, precision};
use crate::domain::{Digest, Precision, Sampler};
use crate::environment::Environment;
use crate::model::hub::Wanted;
use crate::model::{Backend, Checkpoint, Decoder, DeviceChoice, Template, Tokenizer};
use crate::sampling::{Completer, Engine, LocalEngine, Remote, RemoteEngine};

/// Keeps the last model loaded, since the next job most often wants it too.
#[derive(Default)]
pub struct Models {
    loaded: Mutex<Option<(Digest, Arc<Decoder>)>>,
    fingerprints: Mutex<HashMap<Vec<Stamp>, Digest>>,
}

/// A file's path, size and time of change.
type Stamp = (PathBuf, u64, SystemTime);

pub struct Opened {
    pub engine: Box<dyn Engine>,
    pub tokenizer: Arc<Tokenizer>,
    pub fingerprint: Digest,
    pub device: &'static str,
    pub precision: Option<Precision>,
}

impl Models {
    pub fn open(
        &self,
        model: &str,
        options: ModelOptions,
        environment: &Environment,
        monitor: &dyn Monitor,
    ) -> Result<Opened> {
        if let Some(remote) = remote(model, environment)? {
            return open_remote(model, &remote, environment, monitor).with_context(|| format!("remote model {model}"));
        }
        let folder = folder(model, Wanted::Model, environment, monitor)?;
        monitor.stage("loading the model")?;
        let (checkpoint, tokenizer) = (Checkpoint::open(&folder)?, Arc::new(Tokenizer::open(&folder)?));
        let (fingerprint, device) = (self.fingerprint(&checkpoint)?, options.device.open()?);
        let device_name = DeviceChoice::name_of(&device);
        let load = |precision| self.load(&checkpoint, fingerprint, Backend::new(device.clone(), precision)?);
        let precision = match options.precision {
            PrecisionChoice::Int8 => Precision::Int8,
            PrecisionChoice::Bf16 => Precision::Bf16,
            PrecisionChoice::F32 => Precision::F32,
            PrecisionChoice::Auto if !device.is_cpu() => Precision::Bf16,
            PrecisionChoice::Auto => precision::choose(fingerprint, &tokenizer, &load, environment, monitor)?,
        };
        let decoder = load(precision)?;
        let cache = options.cache_mb.map_or(decoder.config.linear_weights().max(1 << 30), |mb| (mb as usize) << 20);
        let engine = LocalEngine::new(decoder, tokenizer.clone(), cache)?;
        monitor.log(format!("{model} runs on the {device_name} in {}", precision.name()));
        Ok(Opened { engine: Box::new(engine), tokenizer, fingerprint, device: device_name, precision: Some(precision) })
    }

    pub(super) fn load(&self, checkpoint: &Checkpoint, fingerprint: Digest, backend: Backend) -> Result<Arc<Decoder>> {
        let mut loaded = self.loaded.lock();
        // Taken out whether or not it fits, so that two models are never in memory together.
        let fits = |(held, decoder): &(Digest, Arc<Decoder>)| {
            let Backend { device, precision, .. } = &decoder.backend;
            (*held, *precision, device.location()) == (fingerprint, backend.precision, backend.device.location())
        };
        let decoder = match loaded.take().filter(fits) {
            Some((_, decoder)) => decoder,
            None => {
                check_memory(checkpoint, &backend)?;
                Arc::new(rayon::scope(|_| Decoder::load(checkpoint, backend))?)
            }
        };
        *loaded = Some((fingerprint, decoder.clone()));
        Ok(decoder)
    }

    fn fingerprint(&self, checkpoint: &Checkpoint) -> Result<Digest> {
        let stamp = |path: PathBuf| path.metadata().and_then(|file| Ok((path, file.len(), file.modified()?)));
        let stamps = checkpoint.files().into_iter().map(stamp).collect::<Result<Vec<_>, _>>()?;
        let known = self.fingerprints.lock().get(&stamps).copied();
        let fingerprint = known.map_or_else(|| checkpoint.fingerprint(), Ok)?;
        self.fingerprints.lock().insert(stamps, fingerprint);
        Ok(fingerprint)
    }
}

impl Context<'_> {
    pub(super) fn completer<T: Clone>(&self, model: &str, sampling: &Sampling, seed: u64) -> Result<Completer<T>> {
        let Opened { engine, tokenizer, fingerprint, device, precision } =
            self.models.open(model, sampling.options, self.environment, self.monitor)?;
        let template = sampling.template.clone().map_or_else(|| Template::parse(Template::DEFAULT), Ok)?;
        let (model, device, frame) = (model.to_owned(), device.to_owned(), template.frame(&tokenizer)?);
        let sampler = Sampler { model, fingerprint, device, precision, frame, decoding: sampling.decoding(), seed };
        Ok(Completer::new(engine, tokenizer, sampler))
    }

    /// Samples as an earlier run did, whatever the defaults are now.
    pub(super) fn completer_like<T: Clone>(&self, sampler: &Sampler, cache_mb: Option<u32>) -> Result<Completer<T>> {
        let device = clap::ValueEnum::from_str(&sampler.device, false).unwrap_or_default();
        let precision = match sampler.precision {
            Some(Precision::Int8) => PrecisionChoice::Int8,
            Some(Precision::Bf16) => PrecisionChoice::Bf16,
            Some(Precision::F32) | None => PrecisionChoice::F32,
        };
        let options = ModelOptions { device, precision, cache_mb };
        let opened = self.models.open(&sampler.model, options, self.environment, self.monitor)?;
        ensure!(
            opened.fingerprint == sampler.fingerprint,
            "{} is no longer the model that these samples came from: start again under a new name",
            sampler.model
        );
        Ok(Completer::new(opened.engine, opened.tokenizer, sampler.clone()))
    }
}

/// The remote of this name in the user's configuration, which is read afresh each time, since servers move.
pub(super) fn remote(name: &str, environment: &Environment) -> Result<Option<Remote>> {
    #[derive(Deserialize)]
    struct Configuration {
        #[serde(default)]
        remotes: BTreeMap<String, Remote>,
    }
    let Some(path) = environment.config_file().filter(|path| path.exists()) else { return Ok(None) };
    let text = std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
    // The parser's own message quotes the line, and someone may have put a key there.
    let mut configuration: Configuration = toml::from_str(&text).map_err(|error| {
        let line = text[..error.span().map_or(0, |span| span.start)].matches('\n').count() + 1;
        anyhow::anyhow!("{}, line {line}: {}", path.display(), error.message())
    })?;
    Ok(configuration.remotes.remove(name))
}

fn open_remote(name: &str, remote: &Remote, environment: &Environment, monitor: &dyn Monitor) -> Result<Opened> {
    let folder = folder(&remote.tokenizer, Wanted::Tokenizer, environment, monitor)?;
    let tokenizer = Arc::new(Tokenizer::open(&folder)?);
    monitor.stage("connecting")?;
    let engine = RemoteEngine::connect(remote, environment)?;
    monitor.log(format!("{name} serves {}", engine.served()));
    let vocabulary = std::fs::read(folder.join("tokenizer.json"))?;
    let fingerprint = Digest::of([name.as_bytes(), engine.served().as_bytes(), &vocabulary]);
    Ok(Opened { engine: Box::new(engine), tokenizer, fingerprint, device: "remote", precision: None })
}

pub(super) fn folder(
    model: &str,
    wanted: fn(String) -> Wanted,
    environment: &Environment,
    monitor: &dyn Monitor,
) -> Result<PathBuf> {
    if Path::new(model).is_absolute() {
        Ok(model.into())
    } else {
        fetch(&wanted(model.to_owned()), environment, monitor)
    }
}

/// Refuses a model that would only get the server killed.
fn check_memory(checkpoint: &Checkpoint, backend: &Backend) -> Result<()> {
    let bytes_a_weight = match backend.precision {
        Precision::Int8 => 1,
        Precision::F32 if !checkpoint.is_bf16() => 4,
        Precision::Bf16 | Precision::F32 => 2,
    };
    let needed = (checkpoint.config.linear_weights() * bytes_a_weight) as u64;
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let free = system.available_memory().min(system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory));
    ensure!(
        !backend.device.is_cpu() || needed <= free,
        "the model needs {:.1} GB in {}, and {:.1} GB are free: use a smaller model, --precision int8 or a remote one",
        needed as f64 / 1e9,
        backend.precision.name(),
        free as f64 / 1e9
    );
    Ok(())
}
