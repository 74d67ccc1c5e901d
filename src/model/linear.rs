//! A linear layer, packed for the CPU kernels or kept as a tensor.

use std::sync::OnceLock;

use candle_core::{DType, Device, Result, Tensor};

use super::ops::with_slices;
use super::{Backend, Gradients, cpu};
use crate::domain::Precision;

pub struct Linear {
    weight: Weight,
    bias: Option<Tensor>,
}

enum Weight {
    /// On a GPU, or being trained.
    Dense(Tensor),
    /// The transpose is packed when a gradient first comes back.
    Packed(cpu::Matrix, OnceLock<cpu::Matrix>),
}

impl Linear {
    /// Frozen. `weight` is [outputs, inputs], on the CPU.
    pub fn new(weight: Tensor, bias: Option<Tensor>, backend: &Backend) -> Result<Self> {
        if !backend.has_cpu_kernels() {
            return Ok(Self::dense(weight.to_dtype(backend.dtype())?.to_device(&backend.device)?, bias));
        }
        // The kernel widens as it reads, so bf16 weights give the f32 result in half the memory.
        let storage = match (backend.precision, weight.dtype()) {
            (Precision::F32, DType::BF16) => Precision::Bf16,
            (precision, _) => precision,
        };
        let inputs = weight.dim(1)?;
        let matrix =
            with_slices([&weight.to_dtype(DType::F32)?], |[weight]| cpu::Matrix::pack(weight, inputs, storage));
        Ok(Self { weight: Weight::Packed(matrix?, OnceLock::new()), bias })
    }

    /// It sees any later change to these tensors.
    pub fn dense(weight: Tensor, bias: Option<Tensor>) -> Self {
        Self { weight: Weight::Dense(weight), bias }
    }

    /// [outputs, inputs], unless it is packed for the CPU.
    pub fn dense_weight(&self) -> Option<&Tensor> {
        match &self.weight {
            Weight::Dense(weight) => Some(weight),
            Weight::Packed(..) => None,
        }
    }

    /// `x` is [tokens, inputs].
    pub fn forward(&self, backend: &Backend, x: &Tensor) -> Result<Tensor> {
        let product = match &self.weight {
            Weight::Dense(weight) => backend.product(x, &weight.t()?)?,
            Weight::Packed(matrix, _) => apply(matrix, x)?,
        };
        match &self.bias {
            Some(bias) => backend.add_bias(product, bias),
            None => Ok(product),
        }
    }

    /// Adds to the gradients of whatever is being trained, and gives that of `x`.
    pub fn backward(&self, backend: &Backend, x: &Tensor, gradient: &Tensor, sums: &Gradients) -> Result<Tensor> {
        if let Some(sum) = self.bias.as_ref().and_then(|bias| sums.of(bias)) {
            backend.add_column_sums(sum, gradient)?;
        }
        match &self.weight {
            Weight::Dense(weight) => {
                sums.of(weight).map_or(Ok(()), |sum| backend.add_product(sum, &gradient.t()?, x, 1.0))?;
                backend.product(gradient, weight)
            }
            Weight::Packed(matrix, transposed) => apply(transposed.get_or_init(|| matrix.transposed()), gradient),
        }
    }
}

fn apply(matrix: &cpu::Matrix, x: &Tensor) -> Result<Tensor> {
    Tensor::from_vec(with_slices([x], |[x]| matrix.apply(x))?, (x.dim(0)?, matrix.outputs()), &Device::Cpu)
}

impl Backend {
    /// How many weights a second its linear layers apply to a token, measured on one of a usual size.
    pub fn speed(&self) -> Result<f64> {
        let (width, tokens) = if self.device.is_cpu() { (1536, 192) } else { (4096, 2048) };
        let layer = Linear::new(Tensor::ones((width, width), DType::BF16, &Device::Cpu)?, None, self)?;
        let (x, mut best) = (Tensor::ones((tokens, width), self.dtype(), &self.device)?, f64::MAX);
        for _ in 0..10 {
            let started = std::time::Instant::now();
            layer.forward(self, &x)?;
            self.device.synchronize()?;
            best = best.min(started.elapsed().as_secs_f64());
        }
        Ok((width * width * tokens) as f64 / best)
    }
}
