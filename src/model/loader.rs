//! Builds a decoder from a checkpoint's tensors.

use anyhow::{Context, Result, ensure};
use candle_core::{DType, Device, Tensor};

use super::decoder::{Layer, Projection};
use super::linear::Linear;
use super::{Backend, Checkpoint, Config, Decoder, Parameter};
use crate::domain::Precision;

pub(super) const EMBEDDING: &str = "model.embed_tokens.weight";
pub(super) const OUTPUT_HEAD: &str = "lm_head.weight";

/// Where the f32 weights of a model in full training are kept, and with them the optimiser's moments.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Masters {
    OnDevice,
    /// Slower, and a third of the GPU memory.
    OnHost,
}

impl Decoder {
    /// With frozen weights.
    pub fn load(checkpoint: &Checkpoint, backend: Backend) -> Result<Self> {
        let config = checkpoint.config.clone();
        Loader { checkpoint, config, backend, masters: None, parameters: Vec::new() }.decoder(true)
    }

    /// The first `layers` layers, with every weight a parameter. Only a model that `writes` gets its output head.
    pub fn trainable(
        checkpoint: &Checkpoint,
        mut backend: Backend,
        layers: usize,
        writes: bool,
        masters: Masters,
    ) -> Result<Self> {
        if backend.has_cpu_kernels() {
            backend.precision = Precision::F32;
        }
        let config = Config { layers, ..checkpoint.config.clone() };
        Loader { checkpoint, config, backend, masters: Some(masters), parameters: Vec::new() }.decoder(writes)
    }
}

struct Loader<'a> {
    checkpoint: &'a Checkpoint,
    config: Config,
    backend: Backend,
    /// `None` if the weights are frozen.
    masters: Option<Masters>,
    parameters: Vec<Parameter>,
}

impl Loader<'_> {
    fn decoder(mut self, writes: bool) -> Result<Decoder> {
        let Config { vocabulary, hidden, layers, .. } = self.config;
        let mut embedding = self.required(&[(EMBEDDING.to_owned(), vocabulary)], &[hidden])?;
        // The CPU kernels leave it in the type that it was stored in, which most often takes half the memory.
        if !self.backend.has_cpu_kernels() {
            embedding = self.place(embedding)?;
        }
        let head = match (writes, self.config.tied_head) {
            (false, _) => None,
            (true, true) => Some(embedding.clone()),
            (true, false) => self.optional(&[(OUTPUT_HEAD.to_owned(), vocabulary)], &[hidden])?,
        };
        let head = head.map(|head| self.output_head(head)).transpose()?;
        let layers = (0..layers).map(|layer| self.layer(layer)).collect::<Result<_>>()?;
        let norm = self.norm("model.norm.weight".to_owned())?;
        let Self { config, backend, parameters, .. } = self;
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
        Ok(if self.masters.is_some() { Linear::dense(weight, bias) } else { Linear::new(weight, bias, &self.backend)? })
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
        let home = match self.masters {
            None => return Ok(Some(joined)),
            Some(Masters::OnDevice) => &self.backend.device,
            Some(Masters::OnHost) => &Device::Cpu,
        };
        let master = joined.to_device(home)?.to_dtype(DType::F32)?.contiguous()?;
        let parameter = Parameter::for_backend(master, parts.to_vec(), &self.backend)?;
        let working = parameter.working().clone();
        self.parameters.push(parameter);
        Ok(Some(working))
    }

    fn place(&self, tensor: Tensor) -> Result<Tensor> {
        Ok(tensor.to_dtype(self.backend.dtype())?.to_device(&self.backend.device)?)
    }
}
