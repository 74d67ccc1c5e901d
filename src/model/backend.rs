//! Where a model runs, in what arithmetic, and on which kernels.

use anyhow::{Result, ensure};
use candle_core::{DType, Device};

use super::gpu::Gpu;
use crate::domain::Precision;

#[derive(Clone)]
pub struct Backend {
    pub device: Device,
    pub precision: Precision,
    pub kernels: Kernels,
}

/// What does the heavy operations.
#[derive(Clone)]
pub enum Kernels {
    Cpu,
    Gpu(Gpu),
    /// Plain candle operations, on any device.
    Portable,
}

impl Backend {
    pub fn cpu(precision: Precision) -> Self {
        Self { device: Device::Cpu, precision, kernels: Kernels::Cpu }
    }

    /// The same device and kernels.
    pub fn at(&self, precision: Precision) -> Result<Self> {
        ensure!(
            self.has_cpu_kernels() || precision != Precision::Int8,
            "int8 runs only on the CPU; use --precision bf16"
        );
        Ok(Self { precision, ..self.clone() })
    }

    pub fn has_cpu_kernels(&self) -> bool {
        matches!(self.kernels, Kernels::Cpu)
    }

    /// The type of activations. The CPU kernels keep them in f32.
    pub fn dtype(&self) -> DType {
        if self.has_cpu_kernels() || self.precision == Precision::F32 { DType::F32 } else { DType::BF16 }
    }

    /// As `--device` names it.
    pub fn device_name(&self) -> &'static str {
        match self.device {
            Device::Cpu => "cpu",
            Device::Cuda(_) => "cuda",
            Device::Metal(_) => "metal",
        }
    }
}
