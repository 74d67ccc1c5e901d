//! A model's folder, with any adapters that were trained on it merged in as its tensors are read.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use candle_core::{DType, Tensor};

use super::{Adapter, AdapterShape, Backend, Config, Weights, vocabulary_files};
use crate::disk::fingerprint;
use crate::domain::Digest;

#[derive(Clone)]
pub struct Checkpoint {
    pub config: Config,
    pub folder: PathBuf,
    weights: Weights,
    /// Oldest first.
    patches: Vec<Patch>,
}

/// A stored adapter, with any head that was trained beside it.
#[derive(Clone)]
pub struct Patch {
    shape: AdapterShape,
    weights: Weights,
}

impl Patch {
    pub const FILE: &str = "adapter.safetensors";

    pub fn open(folder: &Path, shape: AdapterShape) -> Result<Self> {
        Ok(Self { shape, weights: Weights::open(vec![folder.join(Self::FILE)])? })
    }

    /// Of the model that it makes of a base with this fingerprint.
    pub fn fingerprint(&self, base: Digest) -> Result<Digest> {
        Ok(Digest::of([&base.bytes()[..], &self.shape.alpha.to_le_bytes(), &fingerprint(&self.weights.files)?.bytes()]))
    }

    /// To run beside the base weights, which is exact in any precision and lets them be shared.
    pub fn adapter(&self, config: &Config, backend: &Backend) -> Result<Adapter> {
        let adapter = Adapter::new(config, self.shape.clone(), 0, backend)?;
        adapter.parameters().try_for_each(|parameter| parameter.fill(|name| self.weights.tensor(name)))?;
        adapter.refreshed()
    }

    /// What the tensor of this name becomes. An adapted one is in f32, since bf16 would round much of the change away.
    fn apply(&self, name: &str, base: Option<Tensor>) -> Result<Option<Tensor>> {
        let [down, up] = AdapterShape::factors(name.trim_end_matches(".weight")).map(|name| self.weights.tensor(&name));
        Ok(match (base, down?.zip(up?)) {
            (Some(base), Some((down, up))) => {
                Some((base.to_dtype(DType::F32)? + (up * f64::from(self.shape.scale()))?.matmul(&down)?)?)
            }
            (base, _) => self.weights.tensor(name)?.or(base),
        })
    }
}

impl Checkpoint {
    pub fn open(folder: &Path) -> Result<Self> {
        let config = Config::read(&folder.join("config.json"))?;
        Ok(Self { config, folder: folder.to_owned(), weights: Weights::in_folder(folder)?, patches: Vec::new() })
    }

    /// With no files.
    pub fn random(config: Config) -> Self {
        Self { weights: Weights::random(&config), config, folder: PathBuf::new(), patches: Vec::new() }
    }

    pub fn with(mut self, patch: Option<Patch>) -> Self {
        self.config.layers = patch.as_ref().map_or(self.config.layers, |patch| patch.shape.layers.end);
        self.patches.extend(patch);
        self
    }

    /// The files that decide what the model samples, its adapters aside.
    pub fn files(&self) -> Vec<PathBuf> {
        let settings = ["config.json", "generation_config.json"].map(|name| self.folder.join(name));
        let settings = settings.into_iter().chain(vocabulary_files(&self.folder)).filter(|path| path.exists());
        settings.chain(self.weights.files.clone()).collect()
    }

    /// A hash of every byte of [`files`](Self::files), so a model is the same wherever it is kept.
    pub fn fingerprint(&self) -> Result<Digest> {
        fingerprint(self.files())
    }

    /// On the CPU. `None` if the model has none of that name.
    pub fn tensor(&self, name: &str) -> Result<Option<Tensor>> {
        self.patches.iter().try_fold(self.weights.tensor(name)?, |tensor, patch| patch.apply(name, tensor))
    }

    /// Of the model's tensors. Dropped layers' and adapters' own are not among them.
    pub fn names(&self) -> BTreeSet<&str> {
        let layer = |name: &str| name.strip_prefix("model.layers.")?.split('.').next()?.parse::<usize>().ok();
        let kept = |name: &&str| !name.contains(".lora_") && layer(name).is_none_or(|layer| layer < self.config.layers);
        self.all_weights().flat_map(Weights::names).filter(kept).collect()
    }

    /// Whether it has an output head, and no reward head.
    pub fn writes(&self) -> bool {
        let names = self.names();
        (self.config.tied_head || names.contains(super::loader::OUTPUT_HEAD)) && !names.contains(super::Head::NAMES[0])
    }

    /// Whether every weight is a bf16, so that storing it as one loses nothing.
    pub fn is_bf16(&self) -> bool {
        self.all_weights().all(Weights::is_bf16)
    }

    fn all_weights(&self) -> impl Iterator<Item = &Weights> {
        [&self.weights].into_iter().chain(self.patches.iter().map(|patch| &patch.weights))
    }
}
