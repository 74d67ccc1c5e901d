//! The operations outside the layers that have fused forms: drawing tokens, and the optimiser's update.

use candle_core::{DType, Device, Result, Tensor};
use rayon::prelude::*;

use super::Backend;
use super::cpu::{self, Adam};
use super::gpu::{Fallback, Fused};
use super::ops::{with_mut, with_slices};
use crate::domain::Decoding;

/// One token to draw.
pub struct Draw {
    /// Of the logits, or in a [`Step`](super::Step), of the batch.
    pub row: usize,
    pub decoding: Decoding,
    /// In [0, 1).
    pub uniform: f64,
}

impl Backend {
    /// `None` if the logits hold a NaN. With no GPU kernel, they are drawn on the CPU.
    pub fn draw(&self, logits: &Tensor, draws: &[Draw]) -> Result<Option<Vec<u32>>> {
        if let Some(gpu) = self.gpu(Fused::Sampling, logits.dtype()) {
            return gpu.draw(logits, draws);
        }
        if let Some(fallback) = Fallback::for_sampling(self, logits) {
            return fallback.draw(logits, draws);
        }
        let width = logits.dim(1)?;
        with_slices([&logits.to_device(&Device::Cpu)?.to_dtype(DType::F32)?], |[logits]| {
            let draw = |scratch: &mut _, Draw { row, decoding, uniform }: &Draw| {
                cpu::draw(&logits[row * width..][..width], decoding, *uniform, scratch)
            };
            draws.par_iter().map_init(Vec::new, draw).collect()
        })
    }

    /// Updates the weights, their gradient and its two moments in place. It leaves the gradient at zero.
    ///
    /// If the weights and the moments are kept on the host, the gradient goes to them.
    pub fn adam(&self, adam: Adam, tensors: [&Tensor; 4]) -> Result<()> {
        let [weights, gradient, first, second] = tensors;
        if !weights.device().same_device(gradient.device()) {
            on_cpu(adam, [weights, &gradient.to_device(&Device::Cpu)?, first, second])?;
            return gradient.zero_set();
        }
        match self.gpu(Fused::Optimiser, DType::F32) {
            Some(gpu) => gpu.adam(adam, tensors),
            None if self.has_cpu_kernels() => on_cpu(adam, tensors),
            None => portable(adam, tensors),
        }
    }

    /// The sum of the squares of these f32 tensors.
    pub fn squared_norm(&self, tensors: &[&Tensor]) -> Result<f64> {
        let is_offloaded = tensors.iter().all(|tensor| !tensor.device().same_device(&self.device));
        if self.has_cpu_kernels() || is_offloaded {
            return tensors.iter().map(|tensor| with_slices([tensor], |[values]| cpu::sum_of_squares(values))).sum();
        }
        if let Some(gpu) = self.gpu(Fused::Optimiser, DType::F32) {
            return gpu.squared_norm(tensors);
        }
        // Stacked, so that the host waits for the device only once.
        let sums = tensors.iter().map(|tensor| tensor.sqr()?.sum_all()).collect::<Result<Vec<_>>>()?;
        Ok(Tensor::stack(&sums, 0)?.to_vec1::<f32>()?.into_iter().map(f64::from).sum())
    }
}

fn on_cpu(adam: Adam, [weights, gradient, first, second]: [&Tensor; 4]) -> Result<()> {
    with_mut(weights, |weights| {
        with_mut(gradient, |gradient| {
            with_mut(first, |first| {
                with_mut(second, |second| {
                    adam.update(weights, gradient, first, second);
                    Ok(())
                })
            })
        })
    })
}

fn portable(adam: Adam, [weights, gradient, first, second]: [&Tensor; 4]) -> Result<()> {
    let times = |tensor: &Tensor, factor: f32| tensor * f64::from(factor);
    let blend = |moment: &Tensor, term: &Tensor, beta: f32| {
        moment.slice_set(&(times(moment, beta)? + times(term, 1.0 - beta)?)?, 0, 0)
    };
    let clipped = times(gradient, adam.clip)?;
    blend(first, &clipped, adam.betas[0])?;
    blend(second, &clipped.sqr()?, adam.betas[1])?;
    let change = (times(first, adam.rate)? / second.sqrt()?.affine(adam.correction.into(), adam.epsilon.into())?)?;
    weights.slice_set(&(times(weights, adam.decay)? - change)?, 0, 0)?;
    gradient.zero_set()
}
