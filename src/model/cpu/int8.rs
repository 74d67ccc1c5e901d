//! The int8 product of a few rows with one strip, for each instruction set. All give the same bits.

use std::sync::LazyLock;

use super::matrix::{Block, PANELS};
use super::quantise::{Group, QUADS, Quad, WEIGHT_BIAS};
use super::tile::with_rows;
use super::{LANES, instructions};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kernel {
    Scalar,
    #[cfg(target_arch = "x86_64")]
    Avx2,
}

impl Kernel {
    pub fn best() -> Self {
        static BEST: LazyLock<Kernel> = LazyLock::new(|| match instructions() {
            #[cfg(target_arch = "x86_64")]
            "avx2" | "avx512" => Kernel::Avx2,
            _ => Kernel::Scalar,
        });
        *BEST
    }

    pub fn multiply(self, rows: &[Group], strip: &[Quad], scales: &[f32], block: &mut Block) {
        let length = strip.len() / PANELS / QUADS;
        for (index, panel) in strip.as_chunks::<QUADS>().0.chunks(length).enumerate() {
            with_rows!(rows.len() / length, R => {
                let rows: [_; R] = std::array::from_fn(|row| &rows[row * length..][..length]);
                let sums = match self {
                    Self::Scalar => rows.map(|row| scalar(row, panel)),
                    // SAFETY: `best` chooses this only where the processor has AVX2 and FMA.
                    #[cfg(target_arch = "x86_64")]
                    Self::Avx2 => unsafe { x86::avx2(rows, panel) },
                };
                for (cells, sums) in block.iter_mut().zip(sums) {
                    cells[index] = std::array::from_fn(|column| sums[column] * scales[index * LANES + column]);
                }
            })
        }
    }
}

fn scalar(row: &[Group], panel: &[[Quad; QUADS]]) -> [f32; LANES] {
    let mut sums = [0.0; LANES];
    for (group, quads) in row.iter().zip(panel) {
        for (column, sum) in sums.iter_mut().enumerate() {
            let terms = quads.iter().flat_map(|quad| quad.0[column]).zip(group.values.as_flattened());
            let dot: i32 = terms.map(|(weight, &value)| (i32::from(weight) - WEIGHT_BIAS) * i32::from(value)).sum();
            *sum = (dot as f32).mul_add(group.scale, *sum);
        }
    }
    sums
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use bytemuck::cast;

    use super::{Group, LANES, QUADS, Quad};

    /// Sums in wrapping 16-bit lanes, which the quantiser's bounds make exact, and widens twice a group.
    #[target_feature(enable = "avx2,fma")]
    pub fn avx2<const R: usize>(rows: [&[Group]; R], panel: &[[Quad; QUADS]]) -> [[f32; LANES]; R] {
        let mut sums = [[_mm256_setzero_ps(); 2]; R];
        for (index, quads) in panel.iter().enumerate() {
            let groups: [&Group; R] = std::array::from_fn(|row| &rows[row][index]);
            let first = half_group(groups, quads, 0);
            let second = half_group(groups, quads, 1);
            for row in 0..R {
                let scale = _mm256_set1_ps(groups[row].scale);
                for side in 0..2 {
                    let dot = _mm256_cvtepi32_ps(_mm256_add_epi32(first[row][side], second[row][side]));
                    sums[row][side] = _mm256_fmadd_ps(dot, scale, sums[row][side]);
                }
            }
        }
        sums.map(cast)
    }

    #[target_feature(enable = "avx2")]
    #[inline]
    fn half_group<const R: usize>(groups: [&Group; R], quads: &[Quad; QUADS], half: usize) -> [[__m256i; 2]; R] {
        let mut lanes = [[_mm256_setzero_si256(); 2]; R];
        for row in 0..R {
            lanes[row] = [_mm256_set1_epi32(cast(groups[row].lane_offsets[half])); 2];
        }
        for (index, quad) in quads.iter().enumerate().skip(half * QUADS / 2).take(QUADS / 2) {
            let weights: [__m256i; 2] = cast(quad.0);
            for row in 0..R {
                let values = _mm256_set1_epi32(cast(groups[row].values[index]));
                for side in 0..2 {
                    let sum = _mm256_add_epi16(lanes[row][side], _mm256_maddubs_epi16(weights[side], values));
                    lanes[row][side] = in_order(sum);
                }
            }
        }
        for lanes in lanes.as_flattened_mut() {
            *lanes = _mm256_madd_epi16(*lanes, _mm256_set1_epi16(1));
        }
        lanes
    }

    /// Stops the compiler from regrouping integer sums, which runs it out of registers.
    #[target_feature(enable = "avx2")]
    #[inline]
    fn in_order(mut sum: __m256i) -> __m256i {
        // SAFETY: the block is only a comment.
        unsafe { std::arch::asm!("/* {0} */", inout(ymm_reg) sum, options(nomem, nostack, preserves_flags)) };
        sum
    }
}

#[cfg(test)]
mod tests {
    use super::super::quantise::{self, GROUP};
    use super::*;

    #[test]
    fn no_lane_overflows_even_when_rows_equal_the_weights() {
        let mut random = fastrand::Rng::with_seed(3);
        let inputs = 2 * GROUP;
        // Parallel vectors reach the Cauchy–Schwarz bound. Sparse ones rotate into flat ones, which strain it most.
        for density in [1.0, 0.1, 0.02] {
            let mut weight = |_| if random.f32() < density { random.f32() - 0.3 } else { 0.0 };
            let weights: Vec<f32> = (0..PANELS * LANES * inputs).map(&mut weight).collect();
            let (strip, scales) = quantise::weights(&weights, inputs, PANELS);
            for rows in quantise::activations(&weights, inputs).chunks(6 * 2) {
                let [fast, plain] = [Kernel::best(), Kernel::Scalar].map(|kernel| {
                    let mut block = Block::default();
                    kernel.multiply(rows, &strip, &scales, &mut block);
                    block
                });
                assert_eq!(fast, plain);
            }
        }
    }
}
