//! A linear layer, packed for the CPU kernels or kept as a tensor.

use std::sync::Arc;

use candle_core::{CpuStorage, CustomOp1, DType, Device, Layout, Result, Shape, Tensor};

use super::ops::{values, with_slices};
use super::{Backend, cpu};
use crate::domain::Precision;

pub struct Linear {
    weight: Weight,
    bias: Option<Tensor>,
}

enum Weight {
    /// On a GPU, or being trained.
    Dense(Tensor),
    Packed(Packed),
}

impl Linear {
    /// `weight` is [outputs, inputs], on the CPU.
    pub fn new(weight: Tensor, bias: Option<Tensor>, backend: &Backend) -> Result<Self> {
        if !backend.fused || weight.track_op() {
            let weight = weight.to_dtype(backend.dtype())?.to_device(&backend.device)?;
            return Ok(Self { weight: Weight::Dense(weight), bias });
        }
        // The kernel widens as it reads, so bf16 weights give the f32 result in half the memory.
        let storage = match (backend.precision, weight.dtype()) {
            (Precision::F32, DType::BF16) => Precision::Bf16,
            (precision, _) => precision,
        };
        let inputs = weight.dim(1)?;
        let matrix =
            with_slices([&weight.to_dtype(DType::F32)?], |[weight]| cpu::Matrix::pack(weight, inputs, storage));
        Ok(Self { weight: Weight::Packed(Packed(Arc::new(matrix?))), bias })
    }

    /// `x` is [tokens, inputs].
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let x = x.contiguous()?;
        let product = match &self.weight {
            Weight::Dense(weight) => x.matmul(&weight.t()?)?,
            Weight::Packed(packed) => x.apply_op1(packed.clone())?,
        };
        match &self.bias {
            Some(bias) => product.broadcast_add(bias),
            None => Ok(product),
        }
    }
}

/// Holding the weight inside the operation keeps candle from computing a gradient for it.
#[derive(Clone)]
struct Packed(Arc<cpu::Matrix>);

impl CustomOp1 for Packed {
    fn name(&self) -> &'static str {
        "packed-linear"
    }

    fn cpu_fwd(&self, storage: &CpuStorage, layout: &Layout) -> Result<(CpuStorage, Shape)> {
        Ok((CpuStorage::F32(self.0.apply(values(storage, layout)?)), (layout.dim(0)?, self.0.outputs()).into()))
    }

    fn bwd(&self, x: &Tensor, _: &Tensor, gradient: &Tensor) -> Result<Option<Tensor>> {
        let weight = Tensor::from_vec(self.0.unpack(), (self.0.outputs(), x.dim(1)?), &Device::Cpu)?;
        gradient.contiguous()?.matmul(&weight).map(Some)
    }
}
