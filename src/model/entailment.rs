//! A DeBERTa cross-encoder that was trained on natural language inference.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Error, Result};
use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::debertav2::{Config, DebertaV2SeqClassificationModel};

use super::Weights;
use super::tokenizer_files::TokenizerConfig;
use crate::domain::Digest;

/// Tokens in a batch, padding included.
const BATCH_TOKENS: usize = 2048;

pub struct Entailment {
    model: DebertaV2SeqClassificationModel,
    tokenizer: tokenizers::Tokenizer,
    /// The index of the class "entailment".
    class: usize,
    context: usize,
    pub fingerprint: Digest,
}

impl Entailment {
    /// Whether this `config.json` is of such a model.
    pub fn describes(config: &str) -> bool {
        serde_json::from_str::<serde_json::Value>(config).is_ok_and(|config| config["model_type"] == "deberta-v2")
    }

    pub fn open(folder: &Path, device: &Device) -> Result<Self> {
        let config: Config = serde_json::from_slice(&std::fs::read(folder.join("config.json"))?)?;
        let class = config.id2label.iter().flatten().find(|(_, name)| name.eq_ignore_ascii_case("entailment"));
        let class = *class.context("it has no class named entailment, so it was not trained for NLI")?.0 as usize;
        let weights = Weights::in_folder(folder)?;
        let tensors =
            weights.names().map(|name| Ok((name.to_owned(), weights.tensor(name)?.context("a tensor has gone")?)));
        let tensors = VarBuilder::from_tensors(tensors.collect::<Result<HashMap<_, _>>>()?, DType::F32, device);
        let mut tokenizer = TokenizerConfig::read(folder)?.tokenizer()?;
        tokenizer.set_encode_special_tokens(true);
        Ok(Self {
            model: DebertaV2SeqClassificationModel::load(tensors.pp("deberta"), &config, None)?,
            tokenizer,
            class,
            context: config.max_position_embeddings,
            fingerprint: crate::disk::fingerprint(&weights.files)?,
        })
    }

    /// For each premise and hypothesis, the chance that the one entails the other. `None` if they are too long.
    pub fn chances(&self, pairs: &[(&str, &str)]) -> Result<Vec<Option<f64>>> {
        let encode = |&pair: &(&str, &str)| self.tokenizer.encode(pair, true).map_err(Error::from_boxed);
        let encoded = pairs.iter().map(encode).collect::<Result<Vec<_>>>()?;
        let mut order = Vec::from_iter((0..pairs.len()).filter(|&index| encoded[index].len() <= self.context));
        order.sort_by_key(|&index| std::cmp::Reverse(encoded[index].len()));
        let (mut chances, mut rest) = (vec![None; pairs.len()], &order[..]);
        while let Some(width) = rest.first().map(|&longest| encoded[longest].len()) {
            let batch;
            (batch, rest) = rest.split_at((BATCH_TOKENS / width).clamp(1, rest.len()));
            let padded = |part: fn(&tokenizers::Encoding) -> &[u32]| {
                let rows = batch
                    .iter()
                    .flat_map(|&index| part(&encoded[index]).iter().copied().chain(std::iter::repeat(0)).take(width));
                Tensor::from_iter(rows.map(i64::from), &self.model.device)?.reshape((batch.len(), width))
            };
            let logits = self.model.forward(
                &padded(|one| one.get_ids())?,
                None,
                Some(padded(|one| one.get_attention_mask())?),
            )?;
            for (&index, row) in batch.iter().zip(candle_nn::ops::softmax(&logits, 1)?.to_vec2::<f32>()?) {
                chances[index] = Some(row[self.class].into());
            }
        }
        Ok(chances)
    }
}
