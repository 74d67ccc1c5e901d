//! An adapter's term, added to a projection's output in one pass over the rows.

use fearless_simd::prelude::*;
use fearless_simd::{dispatch, f32x16};
use rayon::prelude::*;

use super::matrix::{in_pairs, pack_pairs};
use super::tile::{F32Pair, ROWS, accumulate, with_rows};
use super::{LANES, level};

/// The adapters of the matrices that one projection joins. They share their input, and their outputs stand side by side.
pub struct LowRank {
    inputs: usize,
    rank: usize,
    parts: Vec<Part>,
}

struct Part {
    outputs: usize,
    down: Vec<F32Pair>,
    up: Vec<F32Pair>,
}

impl LowRank {
    /// `downs` holds each part's [rank, inputs] in turn, and `ups` each part's [outputs, rank].
    pub fn pack(downs: &[f32], ups: &[f32], inputs: usize, outputs: &[usize]) -> Self {
        let (rank, mut ups) = (downs.len() / inputs / outputs.len(), ups);
        let part = |(down, &outputs): (&[f32], &usize)| {
            let up;
            (up, ups) = ups.split_at(outputs * rank);
            let down = pack_pairs(down, inputs, rank.div_ceil(LANES));
            Part { outputs, down, up: pack_pairs(up, rank, outputs.div_ceil(LANES)) }
        };
        Self { inputs, rank, parts: downs.chunks(rank * inputs).zip(outputs).map(part).collect() }
    }

    /// `y += scale × x · downᵀ · upᵀ`
    pub fn add(&self, x: &[f32], y: &mut [f32], scale: f32) {
        let (x, length) = (in_pairs(x, self.inputs), self.inputs.div_ceil(2));
        let width: usize = self.parts.iter().map(|part| part.outputs).sum();
        let tiles = y.par_chunks_mut(ROWS * width).zip(x.as_chunks::<2>().0.par_chunks(ROWS * length));
        let scratch = || vec![[0.0; LANES]; ROWS * self.rank.div_ceil(LANES)];
        tiles.for_each_init(scratch, |narrow, (y, x)| {
            with_rows!(y.len() / width, R => dispatch!(level(), simd => self.tile::<_, R>(simd, x, y, narrow, scale)))
        });
    }

    #[inline(always)]
    fn tile<S: Simd, const R: usize>(
        &self,
        simd: S,
        x: &[[f32; 2]],
        y: &mut [f32],
        narrow: &mut [[f32; LANES]],
        scale: f32,
    ) {
        let (length, width, panels) = (x.len() / R, y.len() / R, self.rank.div_ceil(LANES));
        let rows: [_; R] = std::array::from_fn(|row| &x[row * length..][..length]);
        let (zeros, mut first) = ([[f32x16::splat(simd, 0.0)]; R], 0);
        for part in &self.parts {
            for (index, panel) in part.down.chunks(length).enumerate() {
                for (row, [sum]) in accumulate(simd, rows, [panel], zeros).into_iter().enumerate() {
                    (sum * scale).store_array(&mut narrow[row * panels + index]);
                }
            }
            let (pairs, terms) = (narrow.as_flattened().as_chunks::<2>().0, self.rank.div_ceil(2));
            let narrow: [_; R] = std::array::from_fn(|row| &pairs[row * panels * LANES / 2..][..terms]);
            for (index, panel) in part.up.chunks(terms).enumerate() {
                let columns = LANES.min(part.outputs - index * LANES);
                for (row, [sum]) in accumulate(simd, narrow, [panel], zeros).into_iter().enumerate() {
                    let cells = &mut y[row * width + first + index * LANES..][..columns];
                    match <&mut [f32; LANES]>::try_from(&mut *cells) {
                        Ok(lanes) => (f32x16::load_array_ref(simd, lanes) + sum).store_array(lanes),
                        Err(_) => cells.iter_mut().zip(sum.to_array()).for_each(|(cell, term)| *cell += term),
                    }
                }
            }
            first += part.outputs;
        }
    }
}
