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
use fearless_simd::{dispatch, f32x16, i32x16, u64x8};
use rayon::prelude::*;

use super::tile::ROWS;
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
        for (quad, values) in quads.iter_mut().zip(bytes(round(rotate(simd, group), scale))) {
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

/// By tile of [`ROWS`] rows, then by group, then by row: the order that the kernel reads them in.
pub fn activations(x: &[f32], inputs: usize) -> Vec<Group> {
    let length = inputs.div_ceil(GROUP);
    let mut groups = vec![Group::zeroed(); x.len() / inputs * length];
    groups.par_chunks_mut(ROWS * length).zip(x.par_chunks(ROWS * inputs)).for_each(|(tile, rows)| {
        let count = rows.len() / inputs;
        dispatch!(level(), simd => for (row, values) in rows.chunks(inputs).enumerate() {
            for (index, values) in values.chunks(GROUP).enumerate() {
                tile[index * count + row] = activation_group(simd, values);
            }
        });
    });
    groups
}

#[inline(always)]
fn activation_group<S: Simd>(simd: S, values: &[f32]) -> Group {
    let rotated = rotate(simd, values);
    // AVX2 adds two byte products with saturation. They stay exact if each two neighbours sum to at most 128.
    let mut reach = rotated;
    for lanes in &mut reach {
        *lanes = lanes.abs().max((*lanes + swap_neighbours(*lanes)).abs());
    }
    let scale = (largest(reach) / 126.9).max(largest_lane_norm(rotated) / ACTIVATION_NORM).max(f32::MIN_POSITIVE);
    let rounded = round(rotated, scale);
    let [w, x] = lane_sums(rounded[0] + rounded[1]);
    let [y, z] = lane_sums(rounded[2] + rounded[3]);
    let cancel = |sum: f32| -WEIGHT_BIAS * sum as i32;
    Group {
        values: bytes(rounded),
        lane_offsets: [[cancel(w) as i16, cancel(x) as i16], [cancel(y) as i16, cancel(z) as i16]],
        offset: cancel(w + x + y + z),
        // A NaN must reach the logits, and `max` would have dropped it.
        scale: scale + 0.0 * w,
    }
}

/// The orthonormal Walsh–Hadamard transform of up to 64 values, padded with zeros.
#[inline(always)]
fn rotate<S: Simd>(simd: S, values: &[f32]) -> Vectors<S> {
    let mut padded = [0.0; GROUP];
    let whole: &[f32; GROUP] = values.try_into().unwrap_or_else(|_| {
        padded[..values.len()].copy_from_slice(values);
        &padded
    });
    let mut vectors = [f32x16::splat(simd, 0.0); GROUP / LANES];
    for (vector, lanes) in vectors.iter_mut().zip(whole.as_chunks::<LANES>().0) {
        // Each stage gives the first of two partners their sum, and the second their difference.
        let mut lanes = f32x16::load_array_ref(simd, lanes) * 0.125;
        lanes = lanes.mul_add(f32x16::load_array(simd, const { signs(1) }), swap_neighbours(lanes));
        lanes = lanes.mul_add(f32x16::load_array(simd, const { signs(2) }), lanes.slide_within_blocks::<2>(lanes));
        let (low, high) = lanes.split();
        lanes = lanes
            .mul_add(f32x16::load_array(simd, const { signs(4) }), low.slide::<4>(low).combine(high.slide::<4>(high)));
        let (low, high) = lanes.split();
        *vector = (low + high).combine(low - high);
    }
    let [a, b, c, d] = vectors;
    [(a + b) + (c + d), (a - b) + (c - d), (a + b) - (c + d), (a - b) - (c - d)]
}

/// −1 in the lanes whose number has `bit`, else 1.
const fn signs(bit: usize) -> [f32; LANES] {
    let (mut signs, mut lane) = ([1.0; LANES], 0);
    while lane < LANES {
        signs[lane | bit] = -1.0;
        lane += 1;
    }
    signs
}

#[inline(always)]
fn swap_neighbours<S: Simd>(lanes: f32x16<S>) -> f32x16<S> {
    let pairs: u64x8<S> = lanes.bitcast();
    ((pairs << 32) | (pairs >> 32)).bitcast()
}

#[inline(always)]
fn largest<S: Simd>([a, b, c, d]: Vectors<S>) -> f32 {
    a.abs().max(b.abs()).max(c.abs().max(d.abs())).reduce_max()
}

#[inline(always)]
fn largest_lane_norm<S: Simd>([a, b, c, d]: Vectors<S>) -> f32 {
    let ([w, x], [y, z]) = (lane_sums(a.mul_add(a, b * b)), lane_sums(c.mul_add(c, d * d)));
    w.max(x).max(y.max(z)).sqrt()
}

/// One 16-bit lane takes the first half of each quad, and another the second.
#[inline(always)]
fn lane_sums<S: Simd>(quads: f32x16<S>) -> [f32; 2] {
    let (low, high) = quads.split();
    let (low, high) = (low + high).split();
    let [w, x, y, z] = (low + high).to_array();
    [w + x, y + z]
}

#[inline(always)]
fn round<S: Simd>(mut vectors: Vectors<S>, scale: f32) -> Vectors<S> {
    for vector in &mut vectors {
        *vector = (*vector * scale.recip()).round_ties_even();
    }
    vectors
}

#[inline(always)]
fn bytes<S: Simd>([a, b, c, d]: Vectors<S>) -> [[i8; 4]; QUADS] {
    let low = a.to_int::<i32x16<S>>().saturating_narrow(b.to_int());
    let high = c.to_int::<i32x16<S>>().saturating_narrow(d.to_int());
    bytemuck::cast(low.saturating_narrow(high).to_array())
}
