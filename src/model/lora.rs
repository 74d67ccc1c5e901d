//! Low-rank adapters. They live beside the base weights, which never change and so can be shared.

use candle_core::{DType, Device, Result, Tensor, Var};

use super::Config;
use super::decoder::Projection;
use crate::domain::Digest;

pub struct Adapter {
    /// By layer, by projection, and by each checkpoint matrix that the projection joins.
    layers: Vec<[Vec<LowRank>; 4]>,
    scale: f64,
}

struct LowRank {
    /// [rank, inputs]
    down: Var,
    /// [outputs, rank]
    up: Var,
}

impl Adapter {
    /// An adapter on every projection that starts by changing nothing.
    pub fn new(config: &Config, rank: usize, alpha: f64, seed: u64, device: &Device) -> Result<Self> {
        let low_rank = |layer: usize, name: &str, outputs: usize, inputs: usize| {
            // candle's CPU generator takes no seed.
            let key = Digest::of([&seed.to_le_bytes()[..], &layer.to_le_bytes(), name.as_bytes()]);
            let mut bytes = vec![0; 2 * rank * inputs];
            blake3::Hasher::new().update(&key.bytes()).finalize_xof().fill(&mut bytes);
            let bound = (inputs as f32).sqrt().recip();
            let uniform = |&pair| f32::from(i16::from_le_bytes(pair)) / 32_768.0 * bound;
            let down = Var::from_vec(bytes.as_chunks::<2>().0.iter().map(uniform).collect(), (rank, inputs), device)?;
            Ok(LowRank { down, up: Var::zeros((outputs, rank), DType::F32, device)? })
        };
        let layer = |layer| {
            let [a, b, c, d] = Projection::ALL.map(|projection| -> Result<Vec<_>> {
                let (inputs, parts) = projection.shape(config);
                parts.into_iter().map(|(name, outputs)| low_rank(layer, name, outputs, inputs)).collect()
            });
            Ok([a?, b?, c?, d?])
        };
        Ok(Self { layers: (0..config.layers).map(layer).collect::<Result<_>>()?, scale: alpha / rank as f64 })
    }

    /// Every tensor that training changes.
    pub fn variables(&self) -> Vec<Var> {
        self.layers.iter().flatten().flatten().flat_map(|part| [part.down.clone(), part.up.clone()]).collect()
    }

    /// What to add to a projection's output.
    pub(super) fn delta(&self, layer: usize, projection: Projection, x: &Tensor) -> Result<Tensor> {
        let wide = x.to_dtype(DType::F32)?.contiguous()?;
        let parts = self.layers[layer][projection as usize].iter();
        let parts = parts.map(|part| (wide.matmul(&part.down.t()?)? * self.scale)?.matmul(&part.up.t()?));
        Tensor::cat(&parts.collect::<Result<Vec<_>>>()?, 1)?.to_dtype(x.dtype())
    }
}
