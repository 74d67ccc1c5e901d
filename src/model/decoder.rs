//! The forward pass that sampling, scoring and training all use.
//!
//! The four families differ only in which optional tensors they have (biases, and norms on queries and keys), so the
//! checkpoint decides and no code here names a family.

use anyhow::{Context, Result, ensure};
use candle_core::{DType, Tensor};

use super::attention::Attention;
use super::linear::Linear;
use super::{Adapter, Backend, Batch, Cache, Checkpoint, Config};
use crate::domain::Precision;

pub struct Decoder {
    pub config: Config,
    pub backend: Backend,
    embedding: Tensor,
    layers: Vec<Layer>,
    norm: Tensor,
    head: Linear,
}

struct Layer {
    attention_norm: Tensor,
    query_norm: Option<Tensor>,
    key_norm: Option<Tensor>,
    mlp_norm: Tensor,
    /// By [`Projection`].
    projections: [Linear; 4],
}

/// A layer's products. Matrices with one input are joined, so that it is read and quantised once.
#[derive(Debug, Clone, Copy)]
pub(super) enum Projection {
    Qkv,
    Output,
    GateUp,
    Down,
}

impl Projection {
    pub const ALL: [Self; 4] = [Self::Qkv, Self::Output, Self::GateUp, Self::Down];

    /// Its inputs, and the name and outputs of each checkpoint matrix in it.
    pub fn shape(self, config: &Config) -> (usize, Vec<(&'static str, usize)>) {
        let ([q, k, v], hidden, wide) = (config.qkv_widths(), config.hidden, config.intermediate);
        match self {
            Self::Qkv => (hidden, vec![("self_attn.q_proj", q), ("self_attn.k_proj", k), ("self_attn.v_proj", v)]),
            Self::Output => (q, vec![("self_attn.o_proj", hidden)]),
            Self::GateUp => (hidden, vec![("mlp.gate_proj", wide), ("mlp.up_proj", wide)]),
            Self::Down => (wide, vec![("mlp.down_proj", hidden)]),
        }
    }
}

impl Decoder {
    pub fn load(checkpoint: &Checkpoint, backend: Backend) -> Result<Self> {
        Self::new(checkpoint.config.clone(), backend, &|name| checkpoint.tensor(name))
    }

    /// Builds from tensors by their checkpoint names. Those that are variables stay tensors, and get gradients.
    pub fn new(config: Config, backend: Backend, find: &dyn Fn(&str) -> Result<Option<Tensor>>) -> Result<Self> {
        let loader = Loader { config: &config, backend: &backend, find };
        let embedding = loader.required("model.embed_tokens.weight", &[config.vocabulary, config.hidden])?;
        let mut head = match config.tied_head {
            true => embedding.clone(),
            false => loader.required("lm_head.weight", embedding.dims())?,
        };
        if backend.precision == Precision::Int8 {
            // The softmax ignores what all rows have in common, and it would use up most of their range.
            head = head.to_dtype(DType::F32)?;
            head = head.broadcast_sub(&head.mean_keepdim(0)?)?;
        }
        let head = Linear::new(head, None, &backend)?;
        let layers = (0..config.layers).map(|layer| loader.layer(layer)).collect::<Result<_>>()?;
        let norm = loader.place(loader.required("model.norm.weight", &[config.hidden])?)?;
        Ok(Self { embedding: embedding.to_device(&backend.device)?, layers, norm, head, config, backend })
    }

    /// The last layer's normalised output at every token of the batch, as [tokens, hidden].
    pub fn forward(&self, batch: &Batch, cache: &mut Cache, adapter: Option<&Adapter>) -> Result<Tensor> {
        let Self { config, backend, .. } = self;
        let (tokens, epsilon) = (batch.len(), config.norm_epsilon);
        let (cos, sin) = self.angles(batch)?;
        let mut attention = Attention::new(backend, batch, cache);
        let ids = Tensor::new(batch.tokens(), &backend.device)?;
        let mut x = self.embedding.index_select(&ids, 0)?.to_dtype(backend.dtype())?;
        for (index, layer) in self.layers.iter().enumerate() {
            let project = |projection: Projection, x: &Tensor| {
                let base = layer.projections[projection as usize].forward(x)?;
                match adapter {
                    Some(adapter) => backend.add(&base, &adapter.delta(index, projection, x)?),
                    None => Ok(base),
                }
            };
            let qkv = project(Projection::Qkv, &backend.rms_norm(&x, &layer.attention_norm, epsilon)?)?;
            let qkv = qkv.reshape((tokens, (), config.head_width))?;
            let turned = |first, heads, norm: &Option<Tensor>| {
                let part = qkv.narrow(1, first, heads)?;
                match norm {
                    Some(norm) => backend.rope(&backend.rms_norm(&part, norm, epsilon)?, &cos, &sin),
                    None => backend.rope(&part, &cos, &sin),
                }
            };
            let q = turned(0, config.heads, &layer.query_norm)?;
            let k = turned(config.heads, config.kv_heads, &layer.key_norm)?;
            let v = qkv.narrow(1, config.heads + config.kv_heads, config.kv_heads)?;
            let attended = attention.attend(index, &q, &k, &v)?.reshape((tokens, ()))?;
            x = backend.add(&x, &project(Projection::Output, &attended)?)?;
            let gate_up = project(Projection::GateUp, &backend.rms_norm(&x, &layer.mlp_norm, epsilon)?)?;
            x = backend.add(&x, &project(Projection::Down, &backend.swiglu(&gate_up)?)?)?;
        }
        Ok(backend.rms_norm(&x, &self.norm, epsilon)?)
    }

    /// [rows, vocabulary] in f32, for any rows of [`forward`](Self::forward)'s output.
    pub fn logits(&self, hidden: &Tensor) -> Result<Tensor> {
        Ok(self.head.forward(hidden)?.to_dtype(DType::F32)?)
    }

    /// Always in f32: a bf16 cannot tell positions apart beyond 256.
    fn angles(&self, batch: &Batch) -> Result<(Tensor, Tensor)> {
        let positions = (0..batch.len()).map(|token| batch.position(token) as f32);
        let angles = positions.flat_map(|position| self.config.frequencies.iter().map(move |rate| position * rate));
        let (sin, cos): (Vec<f32>, Vec<f32>) = angles.map(f32::sin_cos).unzip();
        let tensor = |values| Tensor::from_vec(values, (batch.len(), 1, ()), &self.backend.device);
        Ok((tensor(cos)?, tensor(sin)?))
    }
}

struct Loader<'a> {
    config: &'a Config,
    backend: &'a Backend,
    find: &'a dyn Fn(&str) -> Result<Option<Tensor>>,
}

impl Loader<'_> {
    fn layer(&self, layer: usize) -> Result<Layer> {
        let prefix = format!("model.layers.{layer}");
        let norm = |name| self.place(self.required(&format!("{prefix}.{name}.weight"), &[self.config.hidden])?);
        let head_norm = |name| {
            let weight = self.optional(&format!("{prefix}.self_attn.{name}.weight"), &[self.config.head_width])?;
            weight.map(|weight| self.place(weight)).transpose()
        };
        let [qkv, output, gate_up, down] = Projection::ALL.map(|projection| self.linear(&prefix, projection));
        Ok(Layer {
            attention_norm: norm("input_layernorm")?,
            query_norm: head_norm("q_norm")?,
            key_norm: head_norm("k_norm")?,
            mlp_norm: norm("post_attention_layernorm")?,
            projections: [qkv?, output?, gate_up?, down?],
        })
    }

    fn linear(&self, prefix: &str, projection: Projection) -> Result<Linear> {
        let (inputs, parts) = projection.shape(self.config);
        let (mut weights, mut biases) = (Vec::new(), Vec::new());
        for (name, outputs) in parts {
            weights.push(self.required(&format!("{prefix}.{name}.weight"), &[outputs, inputs])?);
            biases.extend(self.optional(&format!("{prefix}.{name}.bias"), &[outputs])?);
        }
        let bias = (!biases.is_empty()).then(|| self.place(Tensor::cat(&biases, 0)?)).transpose()?;
        Ok(Linear::new(Tensor::cat(&weights, 0)?, bias, self.backend)?)
    }

    fn required(&self, name: &str, shape: &[usize]) -> Result<Tensor> {
        self.optional(name, shape)?.with_context(|| format!("the checkpoint has no tensor {name}"))
    }

    fn optional(&self, name: &str, shape: &[usize]) -> Result<Option<Tensor>> {
        let tensor = (self.find)(name)?;
        let found = tensor.as_ref().map_or(shape, Tensor::dims);
        ensure!(found == shape, "{name} has the shape {found:?}, and config.json implies {shape:?}");
        Ok(tensor)
    }

    fn place(&self, tensor: Tensor) -> Result<Tensor> {
        Ok(tensor.to_dtype(self.backend.dtype())?.to_device(&self.backend.device)?)
    }
}
