//! Writes a whole model as a folder that `transformers` loads.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use candle_core::{DType, Tensor};
use serde::Serialize;
use serde_json::{Value, json};

use super::loader::OUTPUT_HEAD;
use super::weights::{FILES, index_of};
use super::{Card, Checkpoint, Head, Weights};
use crate::domain::Role;

/// A shard's tensors are in memory together.
const SHARD_BYTES: usize = 2 << 30;

const TOKENIZER_FILES: [&str; 8] = [
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "merges.txt",
    "chat_template.jinja",
];

impl Checkpoint {
    /// This model with its adapters merged. A reward model becomes a token classifier whose class 1 is "good".
    pub fn export(&self, folder: &Path, card: &Card, tick: impl Fn(usize, usize) -> Result<()>) -> Result<()> {
        let mut names = self.names();
        names.retain(|&name| !Head::VALUE_NAMES.contains(&name) && (card.role == Role::Policy || name != OUTPUT_HEAD));
        let tensors = names.iter().enumerate().map(|(done, &name)| {
            tick(done, names.len())?;
            let tensor = self.tensor(name)?.context("a tensor has gone")?.to_dtype(DType::F32)?;
            let tensor =
                if Head::NAMES.contains(&name) { Tensor::cat(&[tensor.zeros_like()?, tensor], 0)? } else { tensor };
            Ok((name.to_owned(), tensor))
        });
        self.write_like(folder, self.config.layers, card, tensors)
    }

    /// A model with this one's tokenizer and shape, but for its number of layers, and these f32 tensors.
    pub fn write_like(
        &self,
        folder: &Path,
        layers: usize,
        card: &Card,
        tensors: impl Iterator<Item = Result<(String, Tensor)>>,
    ) -> Result<()> {
        write_shards(folder, tensors)?;
        let names = TOKENIZER_FILES.iter().chain((card.role == Role::Policy).then_some(&"generation_config.json"));
        for name in names.filter(|name| self.folder.join(name).exists()) {
            write_synced(&folder.join(name), &fs::read(self.folder.join(name))?)?;
        }
        write_json(&folder.join("config.json"), &self.configuration(layers, card.role)?)?;
        Card { lora: None, ..card.clone() }.write(folder)
    }

    fn configuration(&self, layers: usize, role: Role) -> Result<Value> {
        let mut config: serde_json::Map<_, _> = serde_json::from_slice(&fs::read(self.folder.join("config.json"))?)?;
        config
            .retain(|key, _| !["auto_map", "_name_or_path", "num_labels", "transformers.js_config"].contains(&&**key));
        config
            .get_mut("layer_types")
            .and_then(Value::as_array_mut)
            .into_iter()
            .for_each(|types| types.truncate(layers));
        let mut config = Value::Object(config);
        let (initial, rest) = config["model_type"].as_str().unwrap_or_default().split_at(1);
        let task = if role == Role::Policy { "CausalLM" } else { "TokenClassification" };
        config["architectures"] = json!([format!("{}{rest}For{task}", initial.to_uppercase())]);
        config["num_hidden_layers"] = layers.into();
        (config["torch_dtype"], config["dtype"]) = ("float32".into(), "float32".into());
        if role != Role::Policy {
            (config["id2label"], config["label2id"]) =
                (json!({ "0": "bad", "1": "good" }), json!({ "bad": 0, "good": 1 }));
        }
        Ok(config)
    }
}

fn write_shards(folder: &Path, tensors: impl Iterator<Item = Result<(String, Tensor)>>) -> Result<()> {
    let (mut tensors, mut map, mut shards, mut total) = (tensors.peekable(), BTreeMap::new(), 0, 0);
    while tensors.peek().is_some() {
        let (mut shard, start) = (Vec::new(), total);
        while let Some((name, tensor)) = tensors.next_if(|_| total - start < SHARD_BYTES).transpose()? {
            total += tensor.elem_count() * tensor.dtype().size_in_bytes();
            shard.push((name, tensor));
        }
        shards += 1;
        if shards == 1 && tensors.peek().is_none() {
            return Weights::write(&folder.join(FILES[0]), shard);
        }
        let file = format!("model-{shards:05}.safetensors");
        map.extend(shard.iter().map(|(name, _)| (name.clone(), file.clone())));
        Weights::write(&folder.join(file), shard)?;
    }
    write_json(&folder.join(index_of(FILES[0])), &json!({ "metadata": { "total_size": total }, "weight_map": map }))
}

pub(super) fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    write_synced(path, &serde_json::to_vec_pretty(value)?)
}

fn write_synced(path: &Path, bytes: &[u8]) -> Result<()> {
    let mut file = File::create(path)?;
    file.write_all(bytes)?;
    Ok(file.sync_all()?)
}
