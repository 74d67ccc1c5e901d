//! Files of named tensors, read one tensor at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use candle_core::pickle::PthTensors;
use candle_core::{DType, Device, Tensor};
use safetensors::tensor::{Metadata, TensorInfo};
use serde::Deserialize;

use super::Config;
use super::random::noise;

/// What a model's weights may be called, best first. Sharded ones have an [`index_of`] that name.
pub const FILES: [&str; 2] = ["model.safetensors", "pytorch_model.bin"];

pub fn index_of(file: &str) -> String {
    format!("{file}.index.json")
}

/// The files that a sharded model's index lists.
pub fn shards(index: &Path) -> Result<BTreeSet<String>> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }
    let cannot_read = || format!("cannot read {}", index.display());
    let listed: Index = serde_json::from_slice(&fs::read(index)?).with_context(cannot_read)?;
    let shards: BTreeSet<String> = listed.weight_map.into_values().collect();
    ensure!(!shards.iter().any(|name| name.contains('/')), "{} names a file outside its folder", index.display());
    Ok(shards)
}

#[derive(Clone)]
pub struct Weights {
    pub files: Vec<PathBuf>,
    tensors: BTreeMap<String, Place>,
}

#[derive(Clone)]
enum Place {
    /// The file, where its data starts, and the tensor's place in that.
    Safetensors(Arc<File>, u64, TensorInfo),
    /// candle reads a PyTorch pickle without running it.
    Pickle(Arc<PthTensors>, DType),
    /// Of this shape.
    Random(Vec<usize>),
}

impl Weights {
    /// A model's, under whichever of their usual names the folder has.
    pub fn in_folder(folder: &Path) -> Result<Self> {
        for file in FILES {
            let index = folder.join(index_of(file));
            if index.exists() {
                return Self::open(shards(&index)?.iter().map(|shard| folder.join(shard)).collect());
            } else if folder.join(file).exists() {
                return Self::open(vec![folder.join(file)]);
            }
        }
        bail!("{} has no {}", folder.display(), FILES.join(" or "))
    }

    pub fn open(files: Vec<PathBuf>) -> Result<Self> {
        let mut tensors = BTreeMap::new();
        for path in &files {
            let read = if path.extension().is_some_and(|end| end == "bin") { pickle } else { safetensors };
            tensors.extend(read(path).with_context(|| format!("cannot read {}", path.display()))?);
        }
        Ok(Self { files, tensors })
    }

    /// Made up as they are read, at the sizes that keep activations near 1.
    pub fn random(config: &Config) -> Self {
        let tensors = config.tensors().into_iter().map(|(name, shape)| (name, Place::Random(shape)));
        Self { files: Vec::new(), tensors: tensors.collect() }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.tensors.keys().map(String::as_str)
    }

    /// The tensor as it is stored, on the CPU. `None` if there is none of that name.
    pub fn tensor(&self, name: &str) -> Result<Option<Tensor>> {
        match self.tensors.get(name) {
            None => Ok(None),
            Some(Place::Random(shape)) => Ok(Some(match shape[..] {
                [_, inputs] => noise(name, shape, (inputs as f32).sqrt().recip())?,
                _ => (noise(name, shape, 0.1)? + 1.0)?,
            })),
            Some(Place::Pickle(file, _)) => Ok(file.get(name)?),
            Some(Place::Safetensors(file, start, info)) => {
                let mut bytes = vec![0; info.data_offsets.1 - info.data_offsets.0];
                file.read_exact_at(&mut bytes, start + info.data_offsets.0 as u64)?;
                Ok(Some(Tensor::from_raw_buffer(&bytes, DType::try_from(info.dtype)?, &info.shape, &Device::Cpu)?))
            }
        }
    }

    pub fn is_bf16(&self) -> bool {
        self.tensors.values().all(|place| match place {
            Place::Safetensors(.., info) => info.dtype == safetensors::Dtype::BF16,
            Place::Pickle(_, dtype) => *dtype == DType::BF16,
            Place::Random(_) => true,
        })
    }

    /// Writes a safetensors file, and syncs it.
    pub fn write(path: &Path, tensors: Vec<(String, Tensor)>) -> Result<()> {
        let metadata = [("format".to_owned(), "pt".to_owned())].into();
        // The crate renames a private file into place, so the permissions of an ordinary one are put back.
        let ordinary = File::create(path)?.metadata()?.permissions();
        safetensors::serialize_to_file(tensors, Some(metadata), path)?;
        fs::set_permissions(path, ordinary)?;
        Ok(File::open(path)?.sync_all()?)
    }
}

/// Reads the header alone. The `safetensors` crate wants the whole file in memory for that.
fn safetensors(path: &Path) -> Result<Vec<(String, Place)>> {
    const DAMAGED: &str = "it is cut short or is not a safetensors file: download it again";
    let file = Arc::new(File::open(path)?);
    let (size, mut length) = (file.metadata()?.len(), [0; 8]);
    file.read_exact_at(&mut length, 0).context(DAMAGED)?;
    let length = u64::from_le_bytes(length);
    ensure!(length <= (size - 8).min(100 << 20), DAMAGED);
    let mut header = vec![0; length as usize];
    file.read_exact_at(&mut header, 8)?;
    let header: Metadata = serde_json::from_slice(&header).context(DAMAGED)?;
    ensure!(8 + length + header.data_len() as u64 == size, DAMAGED);
    let place = |info: &TensorInfo| Place::Safetensors(file.clone(), 8 + length, info.clone());
    Ok(header.tensors().into_iter().map(|(name, info)| (name, place(info))).collect())
}

fn pickle(path: &Path) -> Result<Vec<(String, Place)>> {
    let file = Arc::new(PthTensors::new(path, None).context("it is cut short or is not a PyTorch file")?);
    Ok(file.tensor_infos().iter().map(|(name, info)| (name.clone(), Place::Pickle(file.clone(), info.dtype))).collect())
}
