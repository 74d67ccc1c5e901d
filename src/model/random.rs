//! Models that need no download: for timing a shape, and for comparing one backend with another.

use std::collections::HashMap;

use candle_core::{DType, Device, Result, Tensor};
use rayon::prelude::*;

use super::decoder::Projection;
use super::loader::{EMBEDDING, OUTPUT_HEAD};
use super::{Config, Parameter};
use crate::domain::Digest;

impl Config {
    /// Small enough to test anything on in a moment.
    pub fn tiny() -> Self {
        Self {
            vocabulary: 150,
            hidden: 64,
            intermediate: 96,
            layers: 2,
            heads: 2,
            kv_heads: 1,
            head_width: 64,
            context: 128,
            norm_epsilon: 1e-5,
            frequencies: (0..32).map(|pair| 0.75f32.powi(pair)).collect(),
            tied_head: false,
        }
    }

    /// The name and shape of each tensor that every family has.
    pub(super) fn tensors(&self) -> Vec<(String, Vec<usize>)> {
        let mut all = Vec::from([EMBEDDING, OUTPUT_HEAD].map(|name| (name.into(), vec![self.vocabulary, self.hidden])));
        all.push(("model.norm.weight".to_owned(), vec![self.hidden]));
        for layer in 0..self.layers {
            let name = |part| format!("model.layers.{layer}.{part}.weight");
            all.extend(["input_layernorm", "post_attention_layernorm"].map(|norm| (name(norm), vec![self.hidden])));
            for (inputs, parts) in Projection::ALL.map(|projection| projection.shape(self)) {
                all.extend(parts.into_iter().map(|(part, outputs)| (name(part), vec![outputs, inputs])));
            }
        }
        all
    }
}

/// Evenly spread bf16s with about this deviation, on the CPU. They depend only on the name.
pub fn noise(name: &str, shape: &[usize], deviation: f32) -> Result<Tensor> {
    let mut values = vec![0u16; shape.iter().product()];
    values.par_chunks_mut(1 << 16).enumerate().for_each(|(chunk, values)| {
        let mut random = fastrand::Rng::with_seed(Digest::of([name.as_bytes(), &chunk.to_le_bytes()]).0 as u64);
        values.fill_with(|| (((random.f32() - 0.5) * 12f32.sqrt() * deviation).to_bits() >> 16) as u16);
    });
    Tensor::from_raw_buffer(bytemuck::cast_slice(&values), DType::BF16, shape, &Device::Cpu)
}

pub fn randomise(parameters: impl IntoIterator<Item = Parameter>, deviation: f32) -> anyhow::Result<()> {
    parameters.into_iter().try_for_each(|parameter| {
        let shapes = parameter.named().collect::<anyhow::Result<HashMap<_, _>>>()?;
        parameter.fill(|name| Ok(Some(noise(name, shapes[name].dims(), deviation)?)))
    })
}

/// The norm of the difference, over that of `expected`. It is 0 for equal tensors, and not a number if either has one.
pub fn relative_error(found: &Tensor, expected: &Tensor) -> Result<f64> {
    let [found, expected] = [found, expected].map(|tensor| tensor.to_device(&Device::Cpu)?.to_dtype(DType::F64));
    let norm = |tensor: &Tensor| tensor.sqr()?.sum_all()?.sqrt()?.to_scalar::<f64>();
    let expected = expected?;
    Ok(norm(&(found? - &expected)?)? / (norm(&expected)? + f64::MIN_POSITIVE))
}
