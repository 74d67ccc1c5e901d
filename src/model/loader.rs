//! Builds a decoder from a checkpoint's tensors.

use anyhow::{Context, Result, ensure};
use candle_core::{DType, Tensor};

use super::decoder::{Layer, Projection};
use super::linear::Linear;
use super::{Backend, Checkpoint, Config, Decoder, Parameter};
use crate::domain::Precision;

pub(super) const EMBEDDING: &str = "model.embed_tokens.weight";
pub(super) const OUTPUT_HEAD: &str = "lm_head.weight";

impl Decoder {
    /// With frozen weights.
    pub fn load(checkpoint: &Checkpoint, backend: Backend) -> Result<Self> {
        Loader { checkpoint, config: checkpoint.config.clone(), backend, trained: None }.decoder(true)
    }

    /// The first `layers` layers, with every weight a parameter. Only a model that `writes` gets its output head.
    pub fn trainable(checkpoint: &Checkpoint, backend: Backend, layers: usize, writes: bool) -> Result<Self> {
        let (config, backend) =
            (Config { layers, ..checkpoint.config.clone() }, Backend { precision: Precision::F32, ..backend });
        Loader { checkpoint, config, backend, trained: Some(Vec::new()) }.decoder(writes)
    }
}

struct Loader<'a> {
    checkpoint: &'a Checkpoint,
    config: Config,
    backend: Backend,
    /// The parameters so far, unless the weights are frozen.
    trained: Option<Vec<Parameter>>,
}

impl Loader<'_> {
    fn decoder(mut self, writes: bool) -> Result<Decoder> {
        let Config { vocabulary, hidden, layers, .. } = self.config;
        let embedding = self.required(&[(EMBEDDING.to_owned(), vocabulary)], &[hidden])?;
        let head = match (writes, self.config.tied_head) {
            (false, _) => None,
            (true, true) => Some(embedding.clone()),
            (true, false) => self.optional(&[(OUTPUT_HEAD.to_owned(), vocabulary)], &[hidden])?,
        };
        let head = head.map(|head| self.output_head(head)).transpose()?;
        let layers = (0..layers).map(|layer| self.layer(layer)).collect::<Result<_>>()?;
        let norm = self.norm("model.norm.weight".to_owned())?;
        let Self { config, backend, trained, .. } = self;
        let (embedding, parameters) = (embedding.to_device(&backend.device)?, trained.unwrap_or_default());
        Ok(Decoder { config, backend, parameters, embedding, layers, norm, head })
    }

    fn output_head(&self, mut weight: Tensor) -> Result<Linear> {
        if self.backend.precision == Precision::Int8 {
            // The softmax ignores what all rows have in common, and it would use up most of their range.
            weight = weight.to_dtype(DType::F32)?;
            weight = weight.broadcast_sub(&weight.mean_keepdim(0)?)?;
        }
        self.linear(weight, None)
    }

    fn layer(&mut self, layer: usize) -> Result<Layer> {
        let prefix = format!("model.layers.{layer}");
        let [query_norm, key_norm] = ["q", "k"].map(|part| {
            let name = format!("{prefix}.self_attn.{part}_norm.weight");
            self.optional(&[(name, self.config.head_width)], &[])?.map(|weight| self.place(weight)).transpose()
        });
        let [qkv, output, gate_up, down] = Projection::ALL.map(|projection| self.projection(&prefix, projection));
        Ok(Layer {
            attention_norm: self.norm(format!("{prefix}.input_layernorm.weight"))?,
            head_norms: [query_norm?, key_norm?],
            mlp_norm: self.norm(format!("{prefix}.post_attention_layernorm.weight"))?,
            projections: [qkv?, output?, gate_up?, down?],
        })
    }

    fn projection(&mut self, prefix: &str, projection: Projection) -> Result<Linear> {
        let (inputs, parts) = projection.shape(&self.config);
        let named = |kind| Vec::from_iter(parts.iter().map(|(name, rows)| (format!("{prefix}.{name}.{kind}"), *rows)));
        let (weight, bias) = (self.required(&named("weight"), &[inputs])?, self.optional(&named("bias"), &[])?);
        self.linear(weight, bias.map(|bias| self.place(bias)).transpose()?)
    }

    fn linear(&self, weight: Tensor, bias: Option<Tensor>) -> Result<Linear> {
        Ok(if self.trained.is_some() { Linear::dense(weight, bias) } else { Linear::new(weight, bias, &self.backend)? })
    }

    fn norm(&mut self, name: String) -> Result<Tensor> {
        let weight = self.required(&[(name, self.config.hidden)], &[])?;
        self.place(weight)
    }

    fn required(&mut self, parts: &[(String, usize)], columns: &[usize]) -> Result<Tensor> {
        self.optional(parts, columns)?.with_context(|| format!("the checkpoint has no tensor {}", parts[0].0))
    }

    /// The tensors of these names and rows, one under another. `None` if the first is missing.
    fn optional(&mut self, parts: &[(String, usize)], columns: &[usize]) -> Result<Option<Tensor>> {
        let mut tensors = Vec::new();
        for (name, rows) in parts {
            let Some(tensor) = self.checkpoint.tensor(name)? else {
                ensure!(tensors.is_empty(), "the checkpoint has no tensor {name}");
                return Ok(None);
            };
            let (found, shape) = (tensor.dims(), [&[*rows], columns].concat());
            ensure!(found == shape, "{name} has the shape {found:?}, and config.json implies {shape:?}");
            tensors.push(tensor);
        }
        let joined = Tensor::cat(&tensors, 0)?;
        if self.trained.is_none() {
            return Ok(Some(joined));
        }
        let placed = self.place(joined)?.contiguous()?;
        self.trained.get_or_insert_default().push(Parameter::new(placed.clone(), parts.to_vec()));
        Ok(Some(placed))
    }

    fn place(&self, tensor: Tensor) -> Result<Tensor> {
        Ok(tensor.to_dtype(self.backend.dtype())?.to_device(&self.backend.device)?)
    }
}
