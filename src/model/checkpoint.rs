//! A model's folder: its configuration and its safetensors files, read one tensor at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use candle_core::{DType, Device, Tensor};
use safetensors::tensor::{Metadata, TensorInfo};
use serde::Deserialize;

use super::Config;
use crate::domain::Digest;

pub const INDEX: &str = "model.safetensors.index.json";
pub const SINGLE: &str = "model.safetensors";

pub struct Checkpoint {
    pub config: Config,
    folder: PathBuf,
    shards: BTreeSet<String>,
    /// Each tensor's file, where that file's data starts, and the tensor's place in it.
    tensors: BTreeMap<String, (Arc<File>, u64, TensorInfo)>,
}

/// The files that a sharded model's index lists.
pub fn shards(index: &Path) -> Result<BTreeSet<String>> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }
    let index: Index = serde_json::from_slice(&fs::read(index)?).with_context(|| format!("cannot read {INDEX}"))?;
    let shards: BTreeSet<String> = index.weight_map.into_values().collect();
    ensure!(!shards.iter().any(|name| name.contains('/')), "{INDEX} names a file outside the model's folder");
    Ok(shards)
}

impl Checkpoint {
    pub fn open(folder: &Path) -> Result<Self> {
        let cannot_read = |name: &str| format!("cannot read {}", folder.join(name).display());
        let config = fs::read_to_string(folder.join("config.json")).map_err(Into::into);
        let config = config.and_then(|json| Config::parse(&json)).with_context(|| cannot_read("config.json"))?;
        let shards = if folder.join(INDEX).exists() { shards(&folder.join(INDEX))? } else { [SINGLE.into()].into() };
        let mut tensors = BTreeMap::new();
        for shard in &shards {
            let (file, start, header) = open_shard(&folder.join(shard)).with_context(|| cannot_read(shard))?;
            tensors
                .extend(header.tensors().into_iter().map(|(name, info)| (name, (file.clone(), start, info.clone()))));
        }
        Ok(Self { config, folder: folder.to_owned(), shards, tensors })
    }

    /// The files that decide what the model samples.
    pub fn files(&self) -> Vec<PathBuf> {
        let names = ["config.json", "generation_config.json", "tokenizer.json"].into_iter();
        let paths = names.chain(self.shards.iter().map(String::as_str)).map(|name| self.folder.join(name));
        paths.filter(|path| path.exists()).collect()
    }

    /// A hash of every byte of [`files`](Self::files), so a model is the same wherever it is kept.
    pub fn fingerprint(&self) -> Result<Digest> {
        let mut hasher = blake3::Hasher::new();
        for path in self.files() {
            hasher.update_reader(File::open(path)?)?;
        }
        Ok(hasher.finalize().into())
    }

    /// The tensor as it is stored, on the CPU. `None` if the model has none of that name.
    pub fn tensor(&self, name: &str) -> Result<Option<Tensor>> {
        let Some((file, start, info)) = self.tensors.get(name) else { return Ok(None) };
        let mut bytes = vec![0; info.data_offsets.1 - info.data_offsets.0];
        file.read_exact_at(&mut bytes, start + info.data_offsets.0 as u64)?;
        Ok(Some(Tensor::from_raw_buffer(&bytes, DType::try_from(info.dtype)?, &info.shape, &Device::Cpu)?))
    }

    /// Whether every weight is a bf16, so that storing it as one loses nothing.
    pub fn is_bf16(&self) -> bool {
        self.tensors.values().all(|(.., info)| info.dtype == safetensors::Dtype::BF16)
    }
}

/// Reads the header alone. The `safetensors` crate wants the whole file in memory for that.
fn open_shard(path: &Path) -> Result<(Arc<File>, u64, Metadata)> {
    const DAMAGED: &str = "it is cut short or is not a safetensors file: download it again";
    let file = File::open(path)?;
    let (size, mut length) = (file.metadata()?.len(), [0; 8]);
    file.read_exact_at(&mut length, 0).context(DAMAGED)?;
    let length = u64::from_le_bytes(length);
    ensure!(length <= (size - 8).min(100 << 20), DAMAGED);
    let mut header = vec![0; length as usize];
    file.read_exact_at(&mut header, 8)?;
    let header: Metadata = serde_json::from_slice(&header).context(DAMAGED)?;
    ensure!(8 + length + header.data_len() as u64 == size, DAMAGED);
    Ok((Arc::new(file), 8 + length, header))
}
