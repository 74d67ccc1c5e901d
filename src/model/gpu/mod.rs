//! Fused GPU kernels. Each is used only once it has matched its portable form on the device at hand.
//!
//! They are compiled when the device opens, from `kernels/`. A [`Driver`] runs them: CUDA's, or in tests an emulator.
#![allow(unsafe_code)]
#![cfg_attr(not(any(test, feature = "cuda")), allow(dead_code, reason = "only a driver makes a `Gpu`"))]

mod attention;
mod check;
#[cfg(feature = "cuda")]
mod cuda;
#[cfg(test)]
pub(crate) mod emulator;
mod launch;
mod rowwise;

use std::sync::Arc;

use candle_core::{DType, Device, Result, Tensor};

pub(super) use attention::{Visits, WIDTHS};
#[cfg(feature = "cuda")]
pub(super) use cuda::{memory, open, release};
pub(super) use launch::Launcher;

use super::{Backend, Kernels};
use crate::domain::Precision;

/// The text of the kernels, for values of this type.
fn source(dtype: DType) -> String {
    let parts = [
        include_str!("kernels/common.cu"),
        include_str!("kernels/rowwise.cu"),
        include_str!("kernels/draw.cu"),
        include_str!("kernels/tiles.cu"),
        include_str!("kernels/attention.cu"),
    ];
    format!("#define BF16 {}\n{}", u8::from(dtype == DType::BF16), parts.concat())
}

trait Driver: Send + Sync {
    /// Of the tensor's first value.
    fn address(&self, tensor: &Tensor) -> Result<u64>;

    /// Queues the kernel of this name from the [`source`] for `dtype`.
    ///
    /// # Safety
    /// The arguments must be the kernel's, and all that it then reads or writes must lie within their tensors.
    unsafe fn launch(&self, dtype: DType, name: &str, blocks: [u32; 2], threads: u32, arguments: &[u64]) -> Result<()>;
}

/// Kernels that are trusted together. A portable gradient goes through its forward operation, so those are never apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fused {
    Norm,
    Rope,
    Activation,
    Accumulation,
    Attention,
    Softmax,
    Sampling,
    Optimiser,
}

#[derive(Clone)]
pub struct Gpu {
    driver: Arc<dyn Driver>,
    trusted: Vec<(Fused, DType)>,
}

impl Backend {
    /// With those of the driver's kernels that pass their checks, and a line on each that does not.
    fn with_driver(device: Device, driver: Arc<dyn Driver>) -> (Self, Vec<String>) {
        let (mut trusted, mut failures) = (Vec::new(), Vec::new());
        let backend = |kernels, precision| Self { device: device.clone(), precision, kernels };
        for (fused, precision) in check::all() {
            let portable = backend(Kernels::Portable, precision);
            let alone = Gpu { driver: driver.clone(), trusted: vec![(fused, portable.dtype())] };
            match check::compare(fused, &backend(Kernels::Gpu(alone), precision), &portable) {
                Ok(()) => trusted.push((fused, portable.dtype())),
                Err(error) => failures.push(format!(
                    "the {} kernel for {} failed its check, so the portable form is used: {error:#}",
                    format!("{fused:?}").to_lowercase(),
                    precision.name()
                )),
            }
        }
        (backend(Kernels::Gpu(Gpu { driver, trusted }), Precision::F32), failures)
    }

    /// These kernels, for values like `like`'s, if they are to be used.
    pub(super) fn gpu(&self, fused: Fused, like: &Tensor) -> Option<Launcher<'_>> {
        let (Kernels::Gpu(Gpu { driver, trusted }), dtype) = (&self.kernels, like.dtype()) else { return None };
        trusted.contains(&(fused, dtype)).then_some(Launcher { driver: &**driver, dtype })
    }
}
