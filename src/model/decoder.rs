//! The forward pass that sampling, scoring and training all use.
//!
//! The four families differ only in which optional tensors they have (biases, and norms on queries and keys), so the
//! checkpoint decides and no code here names a family.

use anyhow::{Context, Result};
use candle_core::{DType, Tensor};

use super::attention::Attention;
use super::linear::Linear;
use super::{Adapter, Backend, Batch, Cache, Config, Parameter};

pub struct Decoder {
    pub config: Config,
    pub backend: Backend,
    /// Every weight, if they are being trained. Otherwise none.
    pub parameters: Vec<Parameter>,
    pub(super) embedding: Tensor,
    pub(super) layers: Vec<Layer>,
    pub(super) norm: Tensor,
    /// A reward model may have none.
    pub(super) head: Option<Linear>,
}

pub(super) struct Layer {
    pub attention_norm: Tensor,
    /// On the queries, and on the keys.
    pub head_norms: [Option<Tensor>; 2],
    pub mlp_norm: Tensor,
    /// By [`Projection`].
    pub projections: [Linear; 4],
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
    /// The last layer's normalised output at every token of the batch, as [tokens, hidden].
    pub fn forward(&self, batch: &Batch, cache: &mut Cache, adapter: Option<&Adapter>) -> Result<Tensor> {
        let last = Pass::new(self, batch, cache, adapter)?.run(|_, _| ())?;
        Ok(self.backend.rms_norm(&last, &self.norm, self.config.norm_epsilon)?)
    }

    /// [rows, vocabulary] in f32, for any rows of [`forward`](Self::forward)'s output.
    pub fn logits(&self, hidden: &Tensor) -> Result<Tensor> {
        Ok(self.output_head()?.forward(&self.backend, hidden)?.to_dtype(DType::F32)?)
    }

    pub(super) fn output_head(&self) -> Result<&Linear> {
        self.head.as_ref().context("the checkpoint has no tensor lm_head.weight, so it cannot write text")
    }
}

/// One batch on its way through the layers.
pub(super) struct Pass<'a> {
    pub decoder: &'a Decoder,
    pub adapter: Option<&'a Adapter>,
    pub batch: &'a Batch,
    pub attention: Attention<'a>,
    pub cos: Tensor,
    pub sin: Tensor,
}

/// What a layer works out on the way, and its backward pass needs.
pub(super) struct Activations {
    pub input: Tensor,
    /// As projected. These and the next are [tokens, heads, width].
    pub qkv: [Tensor; 3],
    /// The queries and keys as attention takes them.
    pub turned: [Tensor; 2],
    pub attended: Tensor,
    /// The input, with attention's output added.
    pub middle: Tensor,
    pub gate_up: Tensor,
}

impl<'a> Pass<'a> {
    pub fn new(
        decoder: &'a Decoder,
        batch: &'a Batch,
        cache: &'a mut Cache,
        adapter: Option<&'a Adapter>,
    ) -> Result<Self> {
        // Always in f32: a bf16 cannot tell positions apart beyond 256.
        let positions = (0..batch.len()).map(|token| batch.position(token) as f32);
        let angles = positions.flat_map(|position| decoder.config.frequencies.iter().map(move |rate| position * rate));
        let (sin, cos): (Vec<f32>, Vec<f32>) = angles.map(f32::sin_cos).unzip();
        let tensor = |values| Tensor::from_vec(values, (batch.len(), 1, ()), &decoder.backend.device);
        let attention = Attention::new(&decoder.backend, batch, cache);
        Ok(Self { decoder, adapter, batch, attention, cos: tensor(cos)?, sin: tensor(sin)? })
    }

    pub fn depth(&self) -> usize {
        self.adapter.map_or(self.decoder.layers.len(), |adapter| adapter.shape.layers.end)
    }

    /// Gives the last layer's output, and each layer's activations to `keep`.
    pub fn run(&mut self, mut keep: impl FnMut(usize, Activations)) -> Result<Tensor> {
        let Decoder { backend, embedding, .. } = self.decoder;
        let ids = Tensor::new(self.batch.tokens(), &backend.device)?;
        let mut x = embedding.index_select(&ids, 0)?.to_dtype(backend.dtype())?;
        for index in 0..self.depth() {
            let layer = self.activate(index, x)?;
            x = backend
                .add(&layer.middle, &self.project(index, Projection::Down, &backend.swiglu(&layer.gate_up)?)?)?;
            keep(index, layer);
        }
        Ok(x)
    }

    /// All of a layer but its last product.
    pub fn activate(&mut self, index: usize, input: Tensor) -> Result<Activations> {
        let Decoder { config, backend, layers, .. } = self.decoder;
        let (layer, tokens, epsilon) = (&layers[index], self.batch.len(), config.norm_epsilon);
        let joined =
            self.project(index, Projection::Qkv, &backend.rms_norm(&input, &layer.attention_norm, epsilon)?)?;
        let joined = joined.reshape((tokens, (), config.head_width))?;
        let (heads, kv_heads) = (config.heads, config.kv_heads);
        let qkv = [
            joined.narrow(1, 0, heads)?,
            joined.narrow(1, heads, kv_heads)?,
            joined.narrow(1, heads + kv_heads, kv_heads)?,
        ];
        let turn = |part: usize| match &layer.head_norms[part] {
            Some(norm) => backend.rope(&backend.rms_norm(&qkv[part], norm, epsilon)?, &self.cos, &self.sin),
            None => backend.rope(&qkv[part], &self.cos, &self.sin),
        };
        let turned = [turn(0)?, turn(1)?];
        let attended = self.attention.attend(index, &turned[0], &turned[1], &qkv[2])?.reshape((tokens, ()))?;
        let middle = backend.add(&input, &self.project(index, Projection::Output, &attended)?)?;
        let gate_up = self.project(index, Projection::GateUp, &backend.rms_norm(&middle, &layer.mlp_norm, epsilon)?)?;
        Ok(Activations { input, qkv, turned, attended, middle, gate_up })
    }

    fn project(&self, layer: usize, projection: Projection, x: &Tensor) -> Result<Tensor> {
        let base = self.decoder.layers[layer].projections[projection as usize].forward(&self.decoder.backend, x)?;
        match self.adapter {
            Some(adapter) => adapter.add(layer, projection, x, base),
            None => Ok(base),
        }
    }
}
