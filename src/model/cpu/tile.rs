//! The register tile behind every floating-point product: linear layers, attention scores and their weighted sums.

use bytemuck::Zeroable;
use fearless_simd::prelude::*;
use fearless_simd::{f32x16, u32x16};

use super::LANES;

/// The most rows in a tile. Six rows of 16 columns fill AVX2's registers, and of 64 columns AVX-512's.
pub const ROWS: usize = 6;

/// Two consecutive terms of the sum, for each of 16 columns. A panel is a slice of these.
pub trait Pair: Copy + Zeroable + Send + Sync {
    fn load<S: Simd>(&self, simd: S, term: usize) -> f32x16<S>;
    fn set(&mut self, term: usize, column: usize, value: f32);
}

#[derive(Clone, Copy, Zeroable)]
#[repr(C, align(64))]
pub struct F32Pair([[f32; LANES]; 2]);

impl Pair for F32Pair {
    #[inline(always)]
    fn load<S: Simd>(&self, simd: S, term: usize) -> f32x16<S> {
        f32x16::load_array_ref(simd, &self.0[term])
    }

    #[inline(always)]
    fn set(&mut self, term: usize, column: usize, value: f32) {
        self.0[term][column] = value;
    }
}

/// Both terms share a word, so that widening either to f32 is one shift or one mask.
#[derive(Clone, Copy, Zeroable)]
#[repr(C, align(64))]
pub struct Bf16Pair([u32; LANES]);

impl Pair for Bf16Pair {
    #[inline(always)]
    fn load<S: Simd>(&self, simd: S, term: usize) -> f32x16<S> {
        let words = u32x16::load_array_ref(simd, &self.0);
        f32x16::from_bits(if term == 0 { words << 16 } else { words & 0xffff_0000 })
    }

    #[inline(always)]
    fn set(&mut self, term: usize, column: usize, value: f32) {
        // To nearest, ties to even. `half` does the same with branches, which keep a loop from being vectorised.
        let bits = value.to_bits();
        let rounded = if value.is_nan() { 0x7fc0 } else { bits.wrapping_add(0x7fff + (bits >> 16 & 1)) >> 16 };
        self.0[column] = self.0[column] & (0xffff_0000 >> (16 * term)) | rounded << (16 * term);
    }
}

/// Adds `rows × panels` to `sums`, term by term. Rows and panels have one length.
#[inline(always)]
pub fn accumulate<S: Simd, P: Pair, const R: usize, const C: usize>(
    simd: S,
    rows: [&[[f32; 2]]; R],
    panels: [&[P]; C],
    mut sums: [[f32x16<S>; C]; R],
) -> [[f32x16<S>; C]; R] {
    let length = panels[0].len();
    assert!(rows.iter().all(|row| row.len() == length) && panels.iter().all(|panel| panel.len() == length));
    for index in 0..length {
        for term in 0..2 {
            let mut columns = [f32x16::splat(simd, 0.0); C];
            for (column, panel) in columns.iter_mut().zip(panels) {
                // SAFETY: every panel has `length` pairs, by the assertion.
                *column = unsafe { panel.get_unchecked(index) }.load(simd, term);
            }
            for (sums, row) in sums.iter_mut().zip(rows) {
                // SAFETY: so has every row.
                let factor = f32x16::splat(simd, unsafe { row.get_unchecked(index) }[term]);
                for (sum, column) in sums.iter_mut().zip(columns) {
                    *sum = factor.mul_add(column, *sum);
                }
            }
        }
    }
    sums
}

/// Runs `$body` with the constant `$name` set to `$count`, which is from 1 to [`ROWS`].
macro_rules! with_rows {
    ($count:expr, $name:ident => $body:expr) => {
        with_rows!(@arms $count, $name, $body, 1 2 3 4 5 6)
    };
    (@arms $count:expr, $name:ident, $body:expr, $($rows:literal)*) => {
        match $count {
            $($rows => {
                const $name: usize = $rows;
                $body
            })*
            rows => unreachable!("a tile of {rows} rows"),
        }
    };
}
pub(super) use with_rows;
