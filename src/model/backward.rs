//! The decoder's backward pass, written out so that it keeps only what it needs and skips frozen weights.

use anyhow::Result;
use candle_core::{DType, Tensor};

use super::decoder::{Activations, Pass, Projection};
use super::ops::{add_rows, add_to};
use super::{Config, Decoder, Forest, Gradients};

/// A forward pass that a gradient can go back through.
pub(super) struct Tape<'a> {
    pass: Pass<'a>,
    forest: &'a Forest<'a>,
    /// The layers from the lowest that is trained.
    kept: Vec<Kept>,
    /// The last layer's output at the forest's reads.
    last: Tensor,
}

enum Kept {
    Whole(Activations),
    /// The rest is computed again. On the CPU that gives the same bits.
    Input(Tensor),
}

impl Decoder {
    /// What one layer's [`Activations`] take for one token.
    pub fn activation_bytes(&self) -> usize {
        let (Config { hidden, intermediate, .. }, [q, k, v]) = (&self.config, self.config.qkv_widths());
        self.backend.dtype().size_in_bytes() * (2 * hidden + 3 * q + 2 * k + v + 2 * intermediate)
    }
}

impl<'a> Tape<'a> {
    /// Runs the pass, keeping the activations of as many of its top layers as fit in `bytes`.
    pub fn record(mut pass: Pass<'a>, forest: &'a Forest, bytes: usize) -> Result<Self> {
        let lowest = pass.adapter.map_or(0, |adapter| adapter.shape.layers.start);
        let whole = pass.depth().saturating_sub(bytes / (pass.batch.len() * pass.decoder.activation_bytes()));
        let mut kept = Vec::new();
        let last = pass.run(|index, layer| match index {
            _ if index < lowest => {}
            _ if index < whole => kept.push(Kept::Input(layer.input)),
            _ => kept.push(Kept::Whole(layer)),
        })?;
        let last = last.index_select(&Tensor::new(&*forest.reads, last.device())?, 0)?;
        Ok(Self { pass, forest, kept, last })
    }

    /// The decoder's output at the forest's reads.
    pub fn hidden(&self) -> Result<Tensor> {
        let Decoder { backend, config, norm, .. } = self.pass.decoder;
        Ok(backend.rms_norm(&self.last, norm, config.norm_epsilon)?)
    }

    /// Adds to `sums`, from the gradient of [`hidden`](Self::hidden).
    pub fn backward(mut self, gradient: &Tensor, sums: &Gradients) -> Result<()> {
        let Decoder { backend, config, norm, embedding, .. } = self.pass.decoder;
        let at_reads = self.norm(&self.last, norm, &gradient.to_dtype(backend.dtype())?, sums)?;
        let mut gradient = Tensor::zeros((self.pass.batch.len(), config.hidden), backend.dtype(), &backend.device)?;
        add_rows(&gradient, &self.forest.reads, &at_reads)?;
        for (index, kept) in (0..self.pass.depth()).rev().zip(std::mem::take(&mut self.kept).into_iter().rev()) {
            let activations = match kept {
                Kept::Whole(activations) => activations,
                Kept::Input(input) => self.pass.activate(index, input)?,
            };
            gradient = self.layer(index, &activations, &gradient, sums)?;
        }
        Ok(sums.of(embedding).map_or(Ok(()), |sum| add_rows(sum, self.pass.batch.tokens(), &gradient))?)
    }

    /// The forward pass's steps, from last to first. `to_x` is the gradient of `x`.
    fn layer(&self, index: usize, kept: &Activations, to_output: &Tensor, sums: &Gradients) -> Result<Tensor> {
        let Pass { decoder: Decoder { backend, config, layers, .. }, attention, cos, sin, .. } = &self.pass;
        let (Activations { input, qkv, turned: [q, k], attended, middle, gate_up }, layer) = (kept, &layers[index]);
        let project = |projection, x: &Tensor, to_y: &Tensor| self.project(index, projection, x, to_y, sums);
        let through_norm = |projection, x: &Tensor, weight: &Tensor, to_y: &Tensor| {
            let to_normed = project(projection, &backend.rms_norm(x, weight, config.norm_epsilon)?, to_y)?;
            self.norm(x, weight, &to_normed, sums)
        };
        let to_activated = project(Projection::Down, &backend.swiglu(gate_up)?, to_output)?;
        let to_gate_up = backend.swiglu_backward(gate_up, &to_activated)?;
        let to_middle =
            backend.add(to_output, &through_norm(Projection::GateUp, middle, &layer.mlp_norm, &to_gate_up)?)?;

        let to_attended = project(Projection::Output, attended, &to_middle)?.reshape(q.shape())?;
        let [to_q, to_k, to_v] = attention.backward(index, self.forest, [q, k, &qkv[2]], &to_attended)?;
        let backwards = sin.neg()?;
        let turn_back = |part: usize, to_turned: &Tensor| {
            let to_normed = backend.rope(to_turned, cos, &backwards)?;
            layer.head_norms[part]
                .as_ref()
                .map_or(Ok(to_normed.clone()), |norm| self.norm(&qkv[part], norm, &to_normed, sums))
        };
        let to_qkv = Tensor::cat(&[turn_back(0, &to_q)?, turn_back(1, &to_k)?, to_v], 1)?.flatten_from(1)?;
        Ok(backend.add(&to_middle, &through_norm(Projection::Qkv, input, &layer.attention_norm, &to_qkv)?)?)
    }

    fn project(
        &self,
        layer: usize,
        projection: Projection,
        x: &Tensor,
        to_y: &Tensor,
        sums: &Gradients,
    ) -> Result<Tensor> {
        let Decoder { backend, layers, .. } = self.pass.decoder;
        let to_x = layers[layer].projections[projection as usize].backward(backend, x, to_y, sums)?;
        self.pass.adapter.map_or(Ok(()), |adapter| adapter.backward(layer, projection, [x, to_y, &to_x], sums))?;
        Ok(to_x)
    }

    fn norm(&self, x: &Tensor, weight: &Tensor, to_y: &Tensor, sums: &Gradients) -> Result<Tensor> {
        let (backend, epsilon) = (&self.pass.decoder.backend, self.pass.decoder.config.norm_epsilon);
        if let Some(sum) = sums.of(weight) {
            let terms = (backend.rms_norm(x, &weight.ones_like()?, epsilon)? * to_y)?.reshape(((), weight.dim(0)?))?;
            let ones = Tensor::ones((1, terms.dim(0)?), DType::F32, terms.device())?;
            add_to(sum, &backend.product(&ones, &terms)?.squeeze(0)?)?;
        }
        Ok(backend.rms_norm_backward(x, weight, epsilon, to_y)?)
    }
}
