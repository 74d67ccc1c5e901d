//! A linear layer's weights, packed once into panels, and their product with a batch of rows.

use std::borrow::Cow;

use fearless_simd::prelude::*;
use fearless_simd::{dispatch, f32x16};
use rayon::prelude::*;

use super::output::Output;
use super::quantise::{self, GROUP, Quad};
use super::tile::{Bf16Pair, F32Pair, Pair, ROWS, accumulate, with_rows};
use super::{LANES, instructions, int8, level, prefetch};
use crate::domain::Precision;

/// Panels in a strip, the unit of work of one thread. A strip stays in its core's cache while the rows go by.
pub const PANELS: usize = 4;
const STRIP: usize = PANELS * LANES;

/// The most bytes to ask for at once. More would fill the queue of misses, and stall.
const PREFETCH: usize = 2048;

/// The product of up to [`ROWS`] rows with one strip.
pub type Block = [[[f32; LANES]; PANELS]; ROWS];

pub struct Matrix {
    outputs: usize,
    inputs: usize,
    panels: Panels,
}

enum Panels {
    F32(Vec<F32Pair>),
    Bf16(Vec<Bf16Pair>),
    Int8 { quads: Vec<Quad>, scales: Vec<f32> },
}

impl Matrix {
    /// `weights` is row-major, a row of `inputs` for each output. `storage` is the type that they are kept in.
    pub fn pack(weights: &[f32], inputs: usize, storage: Precision) -> Self {
        let outputs = weights.len() / inputs;
        let panels = outputs.next_multiple_of(STRIP) / LANES;
        let panels = match storage {
            Precision::F32 => Panels::F32(pack_pairs(weights, inputs, panels)),
            Precision::Bf16 => Panels::Bf16(pack_pairs(weights, inputs, panels)),
            Precision::Int8 => {
                let (quads, scales) = quantise::weights(weights, inputs, panels);
                Panels::Int8 { quads, scales }
            }
        };
        Self { outputs, inputs, panels }
    }

    pub fn outputs(&self) -> usize {
        self.outputs
    }

    /// `x · Wᵀ`, for the rows of `x`.
    pub fn apply(&self, x: &[f32]) -> Vec<f32> {
        match &self.panels {
            Panels::F32(pairs) => self.apply_pairs(x, pairs),
            Panels::Bf16(pairs) => self.apply_pairs(x, pairs),
            Panels::Int8 { quads, scales } => {
                let (kernel, groups) = (int8::Kernel::best(), quantise::activations(x, self.inputs));
                self.by_strips(&groups, self.inputs.div_ceil(GROUP), quads, |index, rows, strip, block| {
                    kernel.multiply(rows, strip, &scales[index * STRIP..][..STRIP], block);
                })
            }
        }
    }

    /// `Wᵀ` in the same type: what a gradient goes back through.
    pub fn transposed(&self) -> Self {
        let storage = match self.panels {
            Panels::F32(_) => Precision::F32,
            Panels::Bf16(_) => Precision::Bf16,
            Panels::Int8 { .. } => Precision::Int8,
        };
        let (weights, mut turned) = (self.unpack(), vec![0.0; self.outputs * self.inputs]);
        // A cache line of inputs at a time, so that each line of `weights` is read once.
        turned.par_chunks_mut(LANES * self.outputs).enumerate().for_each(|(block, rows)| {
            for (output, row) in weights.chunks(self.inputs).enumerate() {
                let cells = rows[output..].iter_mut().step_by(self.outputs);
                cells.zip(&row[block * LANES..]).for_each(|(cell, &weight)| *cell = weight);
            }
        });
        Self::pack(&turned, self.outputs, storage)
    }

    /// The weights as they are stored, row-major.
    fn unpack(&self) -> Vec<f32> {
        fn rows<P: Pair>(matrix: &Matrix, pairs: &[P]) -> Vec<f32> {
            let mut weights = vec![0.0; matrix.outputs * matrix.inputs];
            let panels = pairs.par_chunks(matrix.inputs.div_ceil(2));
            weights.par_chunks_mut(LANES * matrix.inputs).zip(panels).for_each(|(rows, panel)| {
                for input in 0..matrix.inputs {
                    let column = dispatch!(level(), simd => panel[input / 2].load(simd, input % 2).to_array());
                    rows[input..].iter_mut().step_by(matrix.inputs).zip(column).for_each(|(cell, value)| *cell = value);
                }
            });
            weights
        }
        match &self.panels {
            Panels::F32(pairs) => rows(self, pairs),
            Panels::Bf16(pairs) => rows(self, pairs),
            Panels::Int8 { quads, scales } => quantise::restore(quads, &scales[..self.outputs], self.inputs),
        }
    }

    fn apply_pairs<P: Pair>(&self, x: &[f32], pairs: &[P]) -> Vec<f32> {
        let (even, wide) = (in_pairs(x, self.inputs), instructions() == "avx512");
        self.by_strips(even.as_chunks::<2>().0, self.inputs.div_ceil(2), pairs, |_, rows, strip, block| {
            with_rows!(rows.len() * PANELS / strip.len(), R => match wide || R == 1 {
                true => dispatch!(level(), simd => multiply::<_, P, R, PANELS>(simd, rows, strip, block)),
                false => dispatch!(level(), simd => multiply::<_, P, R, 1>(simd, rows, strip, block)),
            })
        })
    }

    /// Shares the strips among threads. `x` has `length` items a row, and `multiply` is given a strip's index too.
    fn by_strips<X: Sync, W: Sync>(
        &self,
        x: &[X],
        length: usize,
        panels: &[W],
        multiply: impl Fn(usize, &[X], &[W], &mut Block) + Sync,
    ) -> Vec<f32> {
        let output = Output::new(x.len() / length, self.outputs);
        // One strip a task, so that no thread is left with a long tail while the others wait.
        let strips = panels.par_chunks(panels.len() / self.outputs.div_ceil(STRIP)).with_max_len(1);
        strips.enumerate().for_each(|(index, strip)| {
            let mut block = [[[0.0; LANES]; PANELS]; ROWS];
            let width = STRIP.min(self.outputs - index * STRIP);
            let share = strip.len().div_ceil(x.len().div_ceil(ROWS * length).max(1)).min(PREFETCH / size_of::<W>());
            for (tile, rows) in x.chunks(ROWS * length).enumerate() {
                // A thread most often takes the next strip next, so a share of that comes in during each tile.
                prefetch(strip.as_ptr_range().end.wrapping_add(tile * share), share);
                (0..rows.len() / length).for_each(|row| output.prepare(tile * ROWS + row, index * STRIP, width));
                multiply(index, rows, strip, &mut block);
                for (row, sums) in block.iter().enumerate().take(rows.len() / length) {
                    // SAFETY: these columns belong to this strip, and only this task has it.
                    unsafe { output.write(tile * ROWS + row, index * STRIP, &sums.as_flattened()[..width]) };
                }
            }
        });
        // SAFETY: the strips cover every column, and each wrote every row.
        unsafe { output.finish() }
    }
}

/// The rows of `x`, each with a zero after it if `inputs` is odd.
pub(super) fn in_pairs(x: &[f32], inputs: usize) -> Cow<'_, [f32]> {
    match inputs % 2 {
        0 => x.into(),
        _ => x.chunks(inputs).flat_map(|row| row.iter().copied().chain([0.0])).collect(),
    }
}

pub(super) fn pack_pairs<P: Pair>(weights: &[f32], inputs: usize, panels: usize) -> Vec<P> {
    let mut pairs = vec![P::zeroed(); panels * inputs.div_ceil(2)];
    pairs.par_chunks_mut(inputs.div_ceil(2)).zip(weights.par_chunks(LANES * inputs)).for_each(|(panel, rows)| {
        for (column, row) in rows.chunks(inputs).enumerate() {
            for (pair, terms) in panel.iter_mut().zip(row.chunks(2)) {
                terms.iter().enumerate().for_each(|(term, &weight)| pair.set(term, column, weight));
            }
        }
    });
    pairs
}

/// `R` rows by one strip, `C` panels at a time.
#[inline(always)]
fn multiply<S: Simd, P: Pair, const R: usize, const C: usize>(
    simd: S,
    rows: &[[f32; 2]],
    strip: &[P],
    block: &mut Block,
) {
    let length = strip.len() / PANELS;
    let rows: [_; R] = std::array::from_fn(|row| &rows[row * length..][..length]);
    for first in (0..PANELS).step_by(C) {
        let panels: [_; C] = std::array::from_fn(|panel| &strip[(first + panel) * length..][..length]);
        let sums = accumulate(simd, rows, panels, [[f32x16::splat(simd, 0.0); C]; R]);
        for (cells, sums) in block.iter_mut().zip(sums) {
            for (cell, sum) in cells[first..].iter_mut().zip(sums) {
                sum.store_array(cell);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn noise(count: usize, seed: u64) -> Vec<f32> {
        let mut random = fastrand::Rng::with_seed(seed);
        (0..count).map(|_| random.f32() - 0.5).collect()
    }

    fn relative_error(actual: &[f32], expected: &[f32]) -> f32 {
        assert_eq!(actual.len(), expected.len());
        let squares = actual.iter().zip(expected).map(|(a, b)| (a - b).powi(2)).sum::<f32>();
        (squares / expected.iter().map(|b| b * b).sum::<f32>()).sqrt()
    }

    #[test]
    fn products_match_the_plain_sum_at_awkward_shapes() {
        for (storage, tolerance) in [(Precision::F32, 1e-6), (Precision::Bf16, 4e-3), (Precision::Int8, 2e-2)] {
            for (rows, inputs, outputs) in [(1, 64, 64), (7, 33, 70), (17, 200, 5), (6, 128, 192)] {
                let (x, weights) = (noise(rows * inputs, 1), noise(outputs * inputs, 2));
                let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
                let expected: Vec<f32> =
                    x.chunks(inputs).flat_map(|row| weights.chunks(inputs).map(move |w| dot(row, w))).collect();
                let matrix = Matrix::pack(&weights, inputs, storage);
                let together = matrix.apply(&x);
                assert!(relative_error(&together, &expected) < tolerance, "{storage:?} {rows}×{inputs}×{outputs}");
                let turned = (0..inputs * outputs).map(|cell| weights[cell % outputs * inputs + cell / outputs]);
                let error = relative_error(&matrix.transposed().unpack(), &turned.collect::<Vec<_>>());
                assert!(error < tolerance, "{storage:?} transposed");
                let alone: Vec<f32> = x.chunks(inputs).flat_map(|row| matrix.apply(row)).collect();
                assert_eq!(alone, together, "{storage:?}");
            }
        }
    }
}
