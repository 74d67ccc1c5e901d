//! Rounds weights and activations to int8.
//!
//! Both are first rotated, 64 inputs at a time, by a Hadamard transform. Their product is unchanged, and the few huge
//! activations of a transformer are spread over their group. Weights then get a scale for each output, and
//! activations one for each row and group.
//!
//! The scales also bound the *norm* of each run of 16 values that AVX2 sums in one 16-bit lane. By Cauchy–Schwarz that
//! sum then fits, so the kernel can leave out the widening step, which would halve its rate. Rotated values are close
//! to normal, so the bound costs little resolution.

use bytemuck::Zeroable;
use fearless_simd::prelude::*;
use fearless_simd::{dispatch, f32x16, i32x16};
use rayon::prelude::*;

use super::{LANES, level};

pub const GROUP: usize = 64;
/// Quads in a group.
pub const QUADS: usize = GROUP / 4;
/// Weights are stored plus this, because x86 multiplies unsigned bytes by signed ones.
pub const WEIGHT_BIAS: i32 = 128;

/// Rounding 16 values adds at most 2 to their norm, and 196 × 167 < 2¹⁵.
const WEIGHT_NORM: f32 = 193.9;
const ACTIVATION_NORM: f32 = 164.9;

/// Four consecutive weights for each of 16 outputs.
#[derive(Clone, Copy, Zeroable)]
#[repr(C, align(64))]
pub struct Quad(pub [[u8; 4]; LANES]);

/// 64 activations of one row.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct Group {
    pub values: [[i8; 4]; QUADS],
    /// What cancels [`WEIGHT_BIAS`] in each 16-bit lane, modulo 2¹⁶: by half of the group, then by half of a quad.
    pub lane_offsets: [[i16; 2]; 2],
    /// The same for the whole group.
    pub offset: i32,
    pub scale: f32,
}

type Vectors<S> = [f32x16<S>; GROUP / LANES];

/// Packs row-major `weights` into `panels` panels, and gives each output's scale.
pub fn weights(weights: &[f32], inputs: usize, panels: usize) -> (Vec<Quad>, Vec<f32>) {
    let length = inputs.div_ceil(GROUP) * QUADS;
    let (mut quads, mut scales) = (vec![Quad::zeroed(); panels * length], vec![0.0; panels * LANES]);
    let panels = quads.par_chunks_mut(length).zip(scales.par_chunks_mut(LANES));
    panels.zip(weights.par_chunks(LANES * inputs)).for_each(|((panel, scales), rows)| {
        for (column, row) in rows.chunks(inputs).enumerate() {
            scales[column] = dispatch!(level(), simd => weight_row(simd, row, column, panel));
        }
    });
    (quads, scales)
}

#[inline(always)]
fn weight_row<S: Simd>(simd: S, row: &[f32], column: usize, panel: &mut [Quad]) -> f32 {
    let mut scale = f32::MIN_POSITIVE;
    for group in row.chunks(GROUP) {
        let rotated = rotate(simd, group);
        scale = scale.max(largest(rotated) / 127.0).max(largest_lane_norm(rotated) / WEIGHT_NORM);
    }
    for (group, quads) in row.chunks(GROUP).zip(panel.chunks_mut(QUADS)) {
        for (quad, values) in quads.iter_mut().zip(round(rotate(simd, group), scale)) {
            quad.0[column] = values.map(|value| (i32::from(value) + WEIGHT_BIAS) as u8);
        }
    }
    scale
}

/// The row-major weights that `quads` stand for.
pub fn restore(quads: &[Quad], scales: &[f32], inputs: usize) -> Vec<f32> {
    let mut weights = vec![0.0; scales.len() * inputs];
    let length = inputs.div_ceil(GROUP) * QUADS;
    weights.par_chunks_mut(inputs).enumerate().for_each(|(output, row)| {
        for (cells, quads) in row.chunks_mut(GROUP).zip(quads[output / LANES * length..].chunks(QUADS)) {
            let weight = |i: usize| (i32::from(quads[i / 4].0[output % LANES][i % 4]) - WEIGHT_BIAS) as f32;
            let rotated: [f32; GROUP] = std::array::from_fn(|i| weight(i) * scales[output]);
            // The rotation is its own inverse.
            let plain = dispatch!(level(), simd => rotate(simd, &rotated).map(SimdBase::to_array));
            cells.copy_from_slice(&plain.as_flattened()[..cells.len()]);
        }
    });
    weights
}

pub fn activations(x: &[f32], inputs: usize) -> Vec<Group> {
    let length = inputs.div_ceil(GROUP);
    let mut groups = vec![Group::zeroed(); x.len() / inputs * length];
    groups.par_chunks_mut(length).zip(x.par_chunks(inputs)).with_min_len(8).for_each(|(groups, row)| {
        dispatch!(level(), simd => for (group, values) in groups.iter_mut().zip(row.chunks(GROUP)) {
            *group = activation_group(simd, values);
        });
    });
    groups
}

#[inline(always)]
fn activation_group<S: Simd>(simd: S, values: &[f32]) -> Group {
    let rotated = rotate(simd, values);
    // AVX2 adds two byte products with saturation. They stay exact if each two neighbours sum to at most 128.
    let mut neighbours = rotated;
    for sum in &mut neighbours {
        *sum += sum.slide_within_blocks::<1>(*sum);
    }
    let even_lanes = f32x16::load_array(simd, std::array::from_fn(|lane| (1 - lane % 2) as f32));
    for sum in &mut neighbours {
        *sum *= even_lanes;
    }
    let reach = largest(rotated).max(largest(neighbours));
    let scale = (reach / 126.9).max(largest_lane_norm(rotated) / ACTIVATION_NORM).max(f32::MIN_POSITIVE);
    let values = round(rotated, scale);
    let mut sums = [[0i32; 2]; 2];
    for (sums, half) in sums.iter_mut().zip(values.chunks(QUADS / 2)) {
        for quad in half {
            sums[0] += i32::from(quad[0]) + i32::from(quad[1]);
            sums[1] += i32::from(quad[2]) + i32::from(quad[3]);
        }
    }
    Group {
        values,
        lane_offsets: sums.map(|half| half.map(|sum| (-WEIGHT_BIAS * sum) as i16)),
        offset: -WEIGHT_BIAS * sums.as_flattened().iter().sum::<i32>(),
        // A NaN must reach the logits, and `max` would have dropped it.
        scale: scale + 0.0 * rotated[0].as_array()[0],
    }
}

/// The orthonormal Walsh–Hadamard transform of up to 64 values, padded with zeros.
#[inline(always)]
fn rotate<S: Simd>(simd: S, values: &[f32]) -> Vectors<S> {
    let padded = <[f32; GROUP]>::try_from(values)
        .unwrap_or_else(|_| std::array::from_fn(|index| values.get(index).copied().unwrap_or(0.0)));
    let mut vectors = [f32x16::splat(simd, 0.0); GROUP / LANES];
    for (vector, lanes) in vectors.iter_mut().zip(padded.as_chunks::<LANES>().0) {
        *vector = f32x16::load_array_ref(simd, lanes) * 0.125;
    }
    for _ in 0..GROUP.ilog2() {
        let [a, b, c, d] = vectors;
        let (low, high) = ((a + c).interleave(a - c), (b + d).interleave(b - d));
        vectors = [low.0, low.1, high.0, high.1];
    }
    vectors
}

#[inline(always)]
fn largest<S: Simd>([a, b, c, d]: Vectors<S>) -> f32 {
    a.abs().max(b.abs()).max(c.abs().max(d.abs())).reduce_max()
}

/// A 16-bit lane takes one half of each quad, over one half of the group.
#[inline(always)]
fn largest_lane_norm<S: Simd>([a, b, c, d]: Vectors<S>) -> f32 {
    let mut largest = 0.0f32;
    for squares in [a * a + b * b, c * c + d * d] {
        let (low, high) = squares.split();
        let (low, high) = (low + high).split();
        let [w, x, y, z] = (low + high).to_array();
        largest = largest.max(w + x).max(y + z);
    }
    largest.sqrt()
}

#[inline(always)]
fn round<S: Simd>(vectors: Vectors<S>, scale: f32) -> [[i8; 4]; QUADS] {
    let mut rounded = [i32x16::splat(vectors[0].simd, 0); GROUP / LANES];
    for (rounded, vector) in rounded.iter_mut().zip(vectors) {
        *rounded = (vector * scale.recip()).round_ties_even().to_int();
    }
    let [a, b, c, d] = rounded;
    bytemuck::cast(a.saturating_narrow(b).saturating_narrow(c.saturating_narrow(d)).to_array())
}
