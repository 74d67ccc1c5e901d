//! The forward pass that sampling, scoring and training all use.
//!
//! The four families differ only in which optional tensors they have (biases, and norms on queries and keys), so the
//! checkpoint decides and no code here names a family.

use anyhow::{Context, Result};
use candle_core::{DType, Tensor};

use super::attention::{Attended, Attention};
use super::gpu::Section;
use super::linear::Linear;
use super::ops::Normed;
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
        Ok(Pass::new(self, batch, cache, adapter)?.run(self.embed(batch)?, |_, _| ())?.normed)
    }

    /// [rows, vocabulary] in f32, for any rows of [`forward`](Self::forward)'s output.
    pub fn logits(&self, hidden: &Tensor) -> Result<Tensor> {
        Ok(self.output_head()?.forward(&self.backend, hidden)?.to_dtype(DType::F32)?)
    }

    /// [tokens, hidden]
    pub(super) fn embed(&self, batch: &Batch) -> Result<Tensor> {
        let ids = Tensor::new(batch.tokens(), &self.backend.device)?;
        Ok(self.embedding.index_select(&ids, 0)?.to_dtype(self.backend.dtype())?)
    }

    pub(super) fn output_head(&self) -> Result<&Linear> {
        self.head.as_ref().context("the checkpoint has no tensor lm_head.weight, so it cannot write text")
    }
}

/// One batch on its way through the layers.
pub(super) struct Pass<'a> {
    pub decoder: &'a Decoder,
    /// The decoder's, or one like it that reuses buffers.
    pub backend: &'a Backend,
    pub adapter: Option<&'a Adapter>,
    pub attention: Attention<'a>,
}

/// What a layer works out on the way, and its backward pass needs.
pub(super) struct Activations {
    pub input: Tensor,
    /// As projected: [tokens, heads + 2 × key-value heads, width].
    pub qkv: Tensor,
    pub attended: Attended,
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
        let backend = &decoder.backend;
        Ok(Self { decoder, backend, adapter, attention: Attention::new(backend, &decoder.config, batch, cache)? })
    }

    pub fn depth(&self) -> usize {
        self.adapter.map_or(self.decoder.layers.len(), |adapter| adapter.shape.layers.end)
    }

    /// Gives the last layer's output with its final norm, and each layer's activations to `keep`.
    pub fn run(&mut self, embedded: Tensor, mut keep: impl FnMut(usize, Activations)) -> Result<Normed> {
        let Decoder { config, layers, norm, .. } = self.decoder;
        // The MLP's output is added to the residual stream by the norm that follows, which saves a pass over both.
        let mut residual = embedded;
        let mut update = None;
        for (index, layer) in layers.iter().enumerate().take(self.depth()) {
            self.backend.enter(Section::Layer(index));
            let input =
                self.backend.add_norm(&residual, update.as_ref(), &layer.attention_norm, config.norm_epsilon)?;
            let activations = self.activate(index, input)?;
            update = Some(self.project(index, Projection::Down, &self.backend.swiglu(&activations.gate_up)?)?);
            residual = activations.middle.clone();
            keep(index, activations);
        }
        self.backend.enter(Section::Output);
        Ok(self.backend.add_norm(&residual, update.as_ref(), norm, config.norm_epsilon)?)
    }

    /// All of a layer between its first norm and its activation.
    pub fn activate(&mut self, index: usize, input: Normed) -> Result<Activations> {
        let config = &self.decoder.config;
        let layer = &self.decoder.layers[index];
        let tokens = input.sum.dim(0)?;
        let qkv = self.project(index, Projection::Qkv, &input.normed)?.reshape((tokens, (), config.head_width))?;
        let attended = self.attention.forward(index, &qkv, &layer.head_norms)?;
        let update = self.project(index, Projection::Output, &attended.output.flatten_from(1)?)?;
        let middle = self.backend.add_norm(&input.sum, Some(&update), &layer.mlp_norm, config.norm_epsilon)?;
        let gate_up = self.project(index, Projection::GateUp, &middle.normed)?;
        Ok(Activations { input: input.sum, qkv, attended, middle: middle.sum, gate_up })
    }

    fn project(&self, layer: usize, projection: Projection, x: &Tensor) -> Result<Tensor> {
        let y = self.decoder.layers[layer].projections[projection as usize].forward(self.backend, x)?;
        if let Some(adapter) = self.adapter {
            adapter.add(self.backend, layer, projection, x, &y)?;
        }
        Ok(y)
    }
}
