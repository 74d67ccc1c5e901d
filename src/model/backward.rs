//! The decoder's backward pass, written out so that it keeps only what it needs and skips frozen weights.

use anyhow::Result;
use candle_core::Tensor;

use super::decoder::{Activations, Pass, Projection};
use super::ops::add_rows;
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
        let whole = pass.depth().saturating_sub(bytes / (forest.batch.len() * pass.decoder.activation_bytes()));
        let mut kept = Vec::new();
        let embedded = pass.decoder.embed(&forest.batch)?;
        let last = pass.run(embedded, |index, layer| match index {
            _ if index < lowest => {}
            _ if index < whole => kept.push(Kept::Input(layer.input)),
            _ => kept.push(Kept::Whole(layer)),
        })?;
        let last = last.sum.index_select(&Tensor::new(&*forest.reads, last.sum.device())?, 0)?;
        Ok(Self { pass, forest, kept, last })
    }

    /// The decoder's output at the forest's reads.
    pub fn hidden(&self) -> Result<Tensor> {
        let Decoder { backend, config, norm, .. } = self.pass.decoder;
        Ok(backend.rms_norm(&self.last, norm, config.norm_epsilon)?)
    }

    /// Adds to `sums`, from the gradient of [`hidden`](Self::hidden).
    pub fn backward(mut self, gradient: &Tensor, sums: &Gradients) -> Result<()> {
        let Decoder { backend, config, norm, embedding, layers, .. } = self.pass.decoder;
        let batch = &self.forest.batch;
        let at_reads = self.norm(&self.last, norm, &gradient.to_dtype(backend.dtype())?, None, sums)?;
        let mut gradient = Tensor::zeros((batch.len(), config.hidden), backend.dtype(), &backend.device)?;
        add_rows(&gradient, &self.forest.reads, &at_reads)?;
        for (index, kept) in (0..self.pass.depth()).rev().zip(std::mem::take(&mut self.kept).into_iter().rev()) {
            let activations = match kept {
                Kept::Whole(activations) => activations,
                Kept::Input(input) => {
                    let input = backend.add_norm(&input, None, &layers[index].attention_norm, config.norm_epsilon)?;
                    self.pass.activate(index, input)?
                }
            };
            gradient = self.layer(index, &activations, &gradient, sums)?;
        }
        Ok(sums.of(embedding).map_or(Ok(()), |sum| add_rows(sum, batch.tokens(), &gradient))?)
    }

    /// The forward pass's steps, from last to first. Gives the gradient of the layer's input.
    fn layer(&self, index: usize, kept: &Activations, grad_output: &Tensor, sums: &Gradients) -> Result<Tensor> {
        let Decoder { backend, config, layers, .. } = self.pass.decoder;
        let Activations { input, qkv, attended, middle, gate_up } = kept;
        let layer = &layers[index];
        let project = |projection, x: &Tensor, grad_y: &Tensor| self.project(index, projection, x, grad_y, sums);
        // Back through a projection and the norm before it, to the residual stream `x`.
        let to_residual = |projection, x: &Tensor, weight: &Tensor, grad_y: &Tensor, grad_residual: &Tensor| {
            let grad_normed = project(projection, &backend.rms_norm(x, weight, config.norm_epsilon)?, grad_y)?;
            self.norm(x, weight, &grad_normed, Some(grad_residual), sums)
        };
        let grad_activated = project(Projection::Down, &backend.swiglu(gate_up)?, grad_output)?;
        let grad_gate_up = backend.swiglu_backward(gate_up, &grad_activated)?;
        let grad_middle = to_residual(Projection::GateUp, middle, &layer.mlp_norm, &grad_gate_up, grad_output)?;

        let grad_attended = project(Projection::Output, &attended.output.flatten_from(1)?, &grad_middle)?;
        let grad_attended = grad_attended.reshape(attended.output.shape())?;
        let grad_normed = self.pass.attention.backward(index, self.forest, attended, &grad_attended)?;
        let grad_qkv = self.head_norms(&layer.head_norms, qkv, grad_normed, sums)?.flatten_from(1)?;
        to_residual(Projection::Qkv, input, &layer.attention_norm, &grad_qkv, &grad_middle)
    }

    fn head_norms(&self, norms: &[Option<Tensor>; 2], qkv: &Tensor, grad: Tensor, sums: &Gradients) -> Result<Tensor> {
        if norms.iter().all(Option::is_none) {
            return Ok(grad);
        }
        let config = &self.pass.decoder.config;
        let mut grads = config.split_heads(&grad)?;
        for ((grad, heads), norm) in grads.iter_mut().zip(config.split_heads(qkv)?).zip(norms) {
            if let Some(norm) = norm {
                *grad = self.norm(&heads, norm, grad, None, sums)?;
            }
        }
        Ok(Tensor::cat(&grads, 1)?)
    }

    fn project(
        &self,
        layer: usize,
        projection: Projection,
        x: &Tensor,
        grad_y: &Tensor,
        sums: &Gradients,
    ) -> Result<Tensor> {
        let Decoder { backend, layers, .. } = self.pass.decoder;
        let grad_x = layers[layer].projections[projection as usize].backward(backend, x, grad_y, sums)?;
        if let Some(adapter) = self.pass.adapter {
            adapter.backward(layer, projection, [x, grad_y, &grad_x], sums)?;
        }
        Ok(grad_x)
    }

    /// The gradient of a norm's input `x`, with `grad_residual` added.
    fn norm(
        &self,
        x: &Tensor,
        weight: &Tensor,
        grad_y: &Tensor,
        grad_residual: Option<&Tensor>,
        sums: &Gradients,
    ) -> Result<Tensor> {
        let backend = &self.pass.decoder.backend;
        let epsilon = self.pass.decoder.config.norm_epsilon;
        if let Some(sum) = sums.of(weight) {
            let terms =
                (backend.rms_norm(x, &weight.ones_like()?, epsilon)? * grad_y)?.reshape(((), weight.dim(0)?))?;
            backend.add_column_sums(sum, &terms)?;
        }
        Ok(backend.rms_norm_backward(x, weight, epsilon, grad_y, grad_residual)?)
    }
}
