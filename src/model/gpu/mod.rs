//! Fused GPU kernels. Each is used only once it has matched its portable form on the device at hand.
//!
//! They are compiled when the device opens, from `kernels/`. A [`Driver`] runs them: CUDA's, or in tests an emulator.
#![allow(unsafe_code)]
#![cfg_attr(not(any(test, feature = "cuda")), allow(dead_code, reason = "only a driver makes a `Gpu`"))]

mod attention;
mod check;
#[cfg(feature = "cuda")]
mod cuda;
mod decode;
mod driver;
#[cfg(test)]
pub(crate) mod emulator;
mod fallback;
mod indexes;
mod launch;
mod optimiser;
mod product;
mod rowwise;
mod sampling;
mod scratch;

use std::sync::Arc;

use candle_core::{DType, Device};

pub(super) use attention::FusedAttention;
#[cfg(feature = "cuda")]
pub(super) use cuda::{memory, open, release};
pub(super) use decode::{Decode, Receipt, pack_step};
use driver::Driver;
pub(super) use fallback::{Fallback, Visits};
pub(super) use indexes::{Indexes, Packed};
pub(super) use launch::Launcher;
use scratch::Scratch;
pub(super) use scratch::Section;

use super::{Backend, Kernels};
use crate::domain::Precision;

/// The values that a kernel's thread moves at once. The width of a row must be a multiple of it.
const VECTOR: usize = 8;

/// Kernels that are trusted together. A portable gradient goes through its forward operation, so those are never apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fused {
    Product,
    Norm,
    Activation,
    Attention,
    Sampling,
    Softmax,
    Optimiser,
    /// Whole steps of decoding, as graphs that the host does not wait for.
    Decoding,
    /// These two are checked, and compiled, only where the kernels that they stand in for have failed.
    FallbackAttention,
    FallbackSampling,
}

impl Fused {
    /// Those that a step of decoding uses. They run in both precisions, and the others only in f32.
    const IN_DECODING: [Self; 5] = [Self::Product, Self::Norm, Self::Activation, Self::Attention, Self::Sampling];

    /// Logits that are drawn from outside a graph are in f32.
    fn fallback(self, precision: Precision) -> Option<Self> {
        match (self, precision) {
            (Self::Attention, _) => Some(Self::FallbackAttention),
            (Self::Sampling, Precision::F32) => Some(Self::FallbackSampling),
            _ => None,
        }
    }
}

#[derive(Clone)]
pub struct Gpu {
    driver: Arc<dyn Driver>,
    trusted: Vec<(Fused, DType)>,
    /// Work is split until each of these has enough warps.
    multiprocessors: usize,
    /// Where results go in a step of decoding. With none, each gets memory of its own.
    scratch: Option<Arc<Scratch>>,
}

impl Gpu {
    /// Trusts these kernels from now on, if they pass their check.
    fn try_out(&mut self, fused: Fused, precision: Precision, device: &Device) -> anyhow::Result<()> {
        let backend = |kernels| Backend { device: device.clone(), precision, kernels };
        let portable = backend(Kernels::Portable);
        // A kernel is tried alone, so that a fault is put down to it. Decoding is made of those that have passed.
        let mut trusted = if fused == Fused::Decoding { self.trusted.clone() } else { Vec::new() };
        trusted.push((fused, portable.dtype()));
        check::compare(fused, &backend(Kernels::Gpu(Self { trusted, ..self.clone() })), &portable)?;
        self.trusted.push((fused, portable.dtype()));
        Ok(())
    }
}

impl Backend {
    /// With those of the driver's kernels that pass their checks, and a line on each that does not.
    fn with_driver(device: Device, driver: Arc<dyn Driver>, multiprocessors: usize) -> (Self, Vec<String>) {
        let mut gpu = Gpu { driver, trusted: Vec::new(), multiprocessors, scratch: None };
        let mut failures = Vec::new();
        for (fused, precision) in check::all() {
            let Err(error) = gpu.try_out(fused, precision, &device) else { continue };
            let has_fallback =
                fused.fallback(precision).is_some_and(|fallback| gpu.try_out(fallback, precision, &device).is_ok());
            failures.push(format!(
                "the {} kernel for {} failed its check, so {} is used: {error:#}",
                format!("{fused:?}").to_lowercase(),
                precision.name(),
                if has_fallback { "a simpler one" } else { "a slower way" }
            ));
        }
        (Self { device, precision: Precision::F32, kernels: Kernels::Gpu(gpu) }, failures)
    }

    /// These kernels, for values of this type, if they are to be used.
    pub(super) fn gpu(&self, fused: Fused, dtype: DType) -> Option<Launcher<'_>> {
        let Kernels::Gpu(gpu) = &self.kernels else { return None };
        let is_fallback = matches!(fused, Fused::FallbackAttention | Fused::FallbackSampling);
        gpu.trusted.contains(&(fused, dtype)).then_some(Launcher { gpu, device: &self.device, dtype, is_fallback })
    }

    /// Says which part of a forward pass the operations from now on belong to, so that they can reuse buffers.
    pub(super) fn enter(&self, section: Section) {
        if let Kernels::Gpu(Gpu { scratch: Some(scratch), .. }) = &self.kernels {
            scratch.enter(section);
        }
    }
}
