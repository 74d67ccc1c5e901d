//! The int8 product of a few rows with one strip, for each instruction set. All give the same bits.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "aarch64")]
mod neon;
#[cfg(target_arch = "x86_64")]
mod vnni;

use std::sync::LazyLock;

use fearless_simd::prelude::*;
use fearless_simd::{dispatch, f32x16};

use super::matrix::{Block, PANELS};
use super::quantise::{self, GROUP, Group, QUADS, Quad, WEIGHT_BIAS};
use super::tile::{ROWS, with_rows};
use super::{LANES, level};

/// 16 outputs' weights, by group.
type Panel = [[Quad; QUADS]];

/// Only [`Kernel::available`] makes any but `Scalar`, so holding one proves that the processor can run it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Kernel(Instructions);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Instructions {
    Scalar,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Vnni,
    #[cfg(target_arch = "aarch64")]
    Neon,
}

impl Kernel {
    pub const SCALAR: Self = Self(Instructions::Scalar);

    /// The fastest that gives the scalar kernel's bits on this processor.
    pub fn best() -> Self {
        static BEST: LazyLock<Kernel> = LazyLock::new(|| {
            let wave = |index: usize| (index as f32 * index as f32 * 0.37).sin();
            let weights = Vec::from_iter((0..PANELS * LANES * 2 * GROUP).map(wave));
            Kernel::available().into_iter().find(|kernel| kernel.is_exact_on(&weights)).unwrap_or(Kernel::SCALAR)
        });
        *BEST
    }

    /// Fastest first.
    fn available() -> Vec<Self> {
        let kernels = [
            // This level of AVX-512 includes VNNI.
            #[cfg(target_arch = "x86_64")]
            (level().as_avx512().is_some(), Instructions::Vnni),
            #[cfg(target_arch = "x86_64")]
            (level().as_avx2().is_some(), Instructions::Avx2),
            #[cfg(target_arch = "aarch64")]
            (std::arch::is_aarch64_feature_detected!("dotprod"), Instructions::Neon),
            (true, Instructions::Scalar),
        ];
        kernels.into_iter().filter(|(present, _)| *present).map(|(_, instructions)| Self(instructions)).collect()
    }

    /// Multiplies a strip of `weights` by some of its own rows, in tiles of every size.
    fn is_exact_on(self, weights: &[f32]) -> bool {
        let inputs = weights.len() / (PANELS * LANES);
        let (strip, scales) = quantise::weights(weights, inputs, PANELS);
        (1..=ROWS).all(|rows| {
            let tile = quantise::activations(&weights[rows * ROWS * inputs..][..rows * inputs], inputs);
            let [ours, plain] = [self, Self::SCALAR].map(|kernel| {
                let mut block = Block::default();
                kernel.multiply(&tile, &strip, &scales, &mut block);
                block
            });
            ours == plain
        })
    }

    /// `tile` is one tile of [`quantise::activations`].
    pub fn multiply(self, tile: &[Group], strip: &[Quad], scales: &[f32], block: &mut Block) {
        let length = strip.len() / PANELS / QUADS;
        let panels: [&Panel; PANELS] = std::array::from_fn(|panel| &strip.as_chunks().0[panel * length..][..length]);
        let rows = tile.len() / length;
        with_rows!(rows, R => {
            let groups = tile.as_chunks::<R>().0;
            match self.0 {
                Instructions::Scalar => by_panels(panels, block, |panel| scalar(groups, panel)),
                // SAFETY: the processor has these instructions, as the type says. So too below.
                #[cfg(target_arch = "x86_64")]
                Instructions::Avx2 => by_panels(panels, block, |panel| unsafe { avx2::multiply(groups, panel) }),
                #[cfg(target_arch = "x86_64")]
                Instructions::Vnni => unsafe { vnni::multiply(groups, panels, block) },
                #[cfg(target_arch = "aarch64")]
                Instructions::Neon => by_panels(panels, block, |panel| unsafe { neon::multiply(groups, panel) }),
            }
        });
        dispatch!(level(), simd => for row in &mut block[..rows] {
            for (sums, scales) in row.iter_mut().zip(scales.as_chunks().0) {
                (f32x16::load_array_ref(simd, sums) * f32x16::load_array_ref(simd, scales)).store_array(sums);
            }
        });
    }
}

#[inline(always)]
fn by_panels<const R: usize>(
    panels: [&Panel; PANELS],
    block: &mut Block,
    multiply: impl Fn(&Panel) -> [[f32; LANES]; R],
) {
    for (index, panel) in panels.into_iter().enumerate() {
        block.iter_mut().zip(&multiply(panel)).for_each(|(row, sums)| row[index] = *sums);
    }
}

fn scalar<const R: usize>(groups: &[[Group; R]], panel: &Panel) -> [[f32; LANES]; R] {
    let mut sums = [[0.0; LANES]; R];
    for (groups, quads) in groups.iter().zip(panel) {
        for (group, sums) in groups.iter().zip(&mut sums) {
            for (column, sum) in sums.iter_mut().enumerate() {
                let terms = quads.iter().flat_map(|quad| quad.0[column]).zip(group.values.as_flattened());
                let dot: i32 = terms.map(|(weight, &value)| (i32::from(weight) - WEIGHT_BIAS) * i32::from(value)).sum();
                *sum = (dot as f32).mul_add(group.scale, *sum);
            }
        }
    }
    sums
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_lane_overflows_even_when_rows_equal_the_weights() {
        let mut random = fastrand::Rng::with_seed(3);
        // Parallel vectors reach the Cauchy–Schwarz bound. Sparse ones rotate into flat ones, which strain it most.
        for density in [1.0, 0.1, 0.02].repeat(5) {
            let weight = |_| if random.f32() < density { random.f32() - 0.3 } else { 0.0 };
            let weights = Vec::from_iter((0..PANELS * LANES * 2 * GROUP).map(weight));
            Kernel::available().into_iter().for_each(|kernel| assert!(kernel.is_exact_on(&weights), "{kernel:?}"));
        }
        assert_eq!(Kernel::best(), Kernel::available()[0]);
    }
}
