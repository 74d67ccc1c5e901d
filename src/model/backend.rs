//! Where a model runs, and in what arithmetic.

use anyhow::{Context, Result, ensure};
use candle_core::{DType, Device};
use serde::{Deserialize, Serialize};

use crate::domain::Precision;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum DeviceChoice {
    /// The GPU if this build has one that opens, else the CPU
    #[default]
    Auto,
    Cpu,
    Cuda,
    Metal,
}

impl DeviceChoice {
    pub fn open(self) -> Result<Device> {
        let advice = |feature| format!("cannot open a {feature} device; it needs a build with `--features {feature}`");
        match self {
            Self::Auto => Ok(Device::new_cuda(0).or_else(|_| Device::new_metal(0)).unwrap_or(Device::Cpu)),
            Self::Cpu => Ok(Device::Cpu),
            Self::Cuda => Device::new_cuda(0).with_context(|| advice("cuda")),
            Self::Metal => Device::new_metal(0).with_context(|| advice("metal")),
        }
    }

    pub fn name_of(device: &Device) -> &'static str {
        match device {
            Device::Cpu => "cpu",
            Device::Cuda(_) => "cuda",
            Device::Metal(_) => "metal",
        }
    }
}

#[derive(Debug, Clone)]
pub struct Backend {
    pub device: Device,
    pub precision: Precision,
    /// Whether heavy operations use the CPU kernels. Otherwise they are plain candle operations, on any device.
    pub fused: bool,
}

impl Backend {
    pub fn new(device: Device, precision: Precision) -> Result<Self> {
        ensure!(device.is_cpu() || precision != Precision::Int8, "int8 runs only on the CPU; use --precision bf16");
        Ok(Self { fused: device.is_cpu(), device, precision })
    }

    /// The type of activations. They stay in f32 on the CPU, where candle's bf16 sums are slow and coarse.
    pub fn dtype(&self) -> DType {
        if self.device.is_cpu() || self.precision == Precision::F32 { DType::F32 } else { DType::BF16 }
    }
}
