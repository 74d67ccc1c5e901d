//! The light operations between products, each in one pass over its row.

use fearless_simd::prelude::*;
use fearless_simd::{dispatch, f32x16, i32x16};
use rayon::prelude::*;

use super::output::Output;
use super::{LANES, level};

pub fn rms_norm(x: &[f32], weight: &[f32], epsilon: f32) -> Vec<f32> {
    map_rows(x, weight.len(), weight.len(), |_, row, out| {
        dispatch!(level(), simd => {
            let scale = inverse_size(simd, row, epsilon);
            for ((out, value), weight) in out.iter_mut().zip(row).zip(weight) {
                *out = value * scale * weight;
            }
        })
    })
}

/// The gradient of [`rms_norm`]'s input, from that of its output.
pub fn rms_norm_backward(x: &[f32], weight: &[f32], gradient: &[f32], epsilon: f32) -> Vec<f32> {
    let width = weight.len();
    map_rows(x, width, width, |index, row, out| {
        dispatch!(level(), simd => {
            for ((out, gradient), weight) in out.iter_mut().zip(&gradient[index * width..]).zip(weight) {
                *out = gradient * weight;
            }
            let scale = inverse_size(simd, row, epsilon);
            let along = dot(simd, out, row) * scale * scale / width as f32;
            out.iter_mut().zip(row).for_each(|(out, value)| *out = (*out - along * value) * scale);
        })
    })
}

#[inline(always)]
fn inverse_size<S: Simd>(simd: S, row: &[f32], epsilon: f32) -> f32 {
    (dot(simd, row, row) / row.len() as f32 + epsilon).sqrt().recip()
}

#[inline(always)]
pub fn dot<S: Simd>(simd: S, a: &[f32], b: &[f32]) -> f32 {
    let mut sums = f32x16::splat(simd, 0.0);
    for (a, b) in a.chunks(LANES).zip(b.chunks(LANES)) {
        sums = load(simd, a).mul_add(load(simd, b), sums);
    }
    sums.reduce_sum()
}

/// Turns each head of each token by that token's angles. `cos` and `sin` have half a head's width for each token.
pub fn rope(x: &[f32], cos: &[f32], sin: &[f32], head_width: usize) -> Vec<f32> {
    let half = head_width / 2;
    let width = x.len() / (cos.len() / half);
    map_rows(x, width, width, |token, row, out| {
        let (cos, sin) = (&cos[token * half..][..half], &sin[token * half..][..half]);
        for (head, out) in row.chunks(head_width).zip(out.chunks_mut(head_width)) {
            let ((a, b), (first, second)) = (head.split_at(half), out.split_at_mut(half));
            for i in 0..half {
                first[i] = a[i] * cos[i] - b[i] * sin[i];
                second[i] = b[i] * cos[i] + a[i] * sin[i];
            }
        }
    })
}

/// `silu(gate) × up`, where each row holds `width` gates and then `width` ups.
pub fn swiglu(x: &[f32], width: usize) -> Vec<f32> {
    map_rows(x, 2 * width, width, |_, row, out| {
        let inputs = row[..width].chunks(LANES).zip(row[width..].chunks(LANES));
        dispatch!(level(), simd => for (out, (gate, up)) in out.chunks_mut(LANES).zip(inputs) {
            let gate = load(simd, gate);
            store(gate * load(simd, up) / (exp(-gate) + 1.0), out);
        })
    })
}

/// The gradient of [`swiglu`]'s input, from that of its output.
pub fn swiglu_backward(x: &[f32], gradient: &[f32], width: usize) -> Vec<f32> {
    map_rows(x, 2 * width, 2 * width, |index, row, out| {
        let (gates, ups) = out.split_at_mut(width);
        let outputs = gates.chunks_mut(LANES).zip(ups.chunks_mut(LANES));
        let inputs = row[..width].chunks(LANES).zip(row[width..].chunks(LANES));
        let all = outputs.zip(inputs).zip(gradient[index * width..][..width].chunks(LANES));
        dispatch!(level(), simd => for (((to_gate, to_up), (gate, up)), gradient) in all {
            let (gate, gradient) = (load(simd, gate), load(simd, gradient));
            let open = f32x16::splat(simd, 1.0) / (exp(-gate) + 1.0);
            let silu = gate * open;
            store(gradient * load(simd, up) * (open + silu - silu * open), to_gate);
            store(gradient * silu, to_up);
        })
    })
}

/// Of each row times `sharpness`.
pub fn softmax(x: &[f32], width: usize, sharpness: f32) -> Vec<f32> {
    map_rows(x, width, width, |_, row, out| {
        let mut padded = vec![[f32::NEG_INFINITY; LANES]; width.div_ceil(LANES)];
        padded.as_flattened_mut()[..width].copy_from_slice(row);
        dispatch!(level(), simd => {
            let share = exponentiate(simd, &mut padded, sharpness).recip();
            out.iter_mut().zip(padded.as_flattened()).for_each(|(out, weight)| *out = weight * share);
        })
    })
}

pub fn add(a: &[f32], b: &[f32], width: usize) -> Vec<f32> {
    map_rows(a, width, width, |index, a, out| {
        out.iter_mut().zip(a).zip(&b[index * width..]).for_each(|((out, a), b)| *out = a + b);
    })
}

fn map_rows(x: &[f32], width: usize, out_width: usize, row: impl Fn(usize, &[f32], &mut [f32]) + Sync) -> Vec<f32> {
    let output = Output::new(x.len() / width, out_width);
    // Waking a thread costs more than a few thousand values do.
    let rows = x.par_chunks_exact(width).enumerate().with_min_len(16_384usize.div_ceil(width));
    rows.for_each_init(
        || vec![0.0; out_width],
        |out, (index, x)| {
            row(index, x, out);
            // SAFETY: each row is one task's.
            unsafe { output.write(index, 0, out) };
        },
    );
    // SAFETY: every row was written whole.
    unsafe { output.finish() }
}

/// Replaces each score with `exp((score − the largest) × sharpness)`, and gives their sum.
#[inline(always)]
pub fn exponentiate<S: Simd>(simd: S, scores: &mut [[f32; LANES]], sharpness: f32) -> f32 {
    let mut largest = f32x16::splat(simd, f32::NEG_INFINITY);
    for lanes in scores.iter() {
        largest = largest.max(f32x16::load_array_ref(simd, lanes));
    }
    let (largest, mut total) = (largest.reduce_max(), f32x16::splat(simd, 0.0));
    for lanes in scores {
        let weights = exp((f32x16::load_array_ref(simd, lanes) - largest) * sharpness);
        weights.store_array(lanes);
        total += weights;
    }
    total.reduce_sum()
}

/// Within 2 parts in 10⁷. Exactly 0 below −87, so that masked positions add nothing.
#[inline(always)]
fn exp<S: Simd>(x: f32x16<S>) -> f32x16<S> {
    // ln 2 in two parts, the first short enough that its multiples are exact.
    const LN_2: (f32, f32) = (355.0 / 512.0, (std::f64::consts::LN_2 - 355.0 / 512.0) as f32);
    let bounded = x.simd_gt(88.0).select(f32x16::splat(x.simd, 88.0), x);
    let power = (bounded * std::f32::consts::LOG2_E).round_ties_even();
    let rest = power.mul_add(-LN_2.1, power.mul_add(-LN_2.0, bounded));
    let mut series = f32x16::splat(x.simd, 1.0 / 5040.0);
    for factorial in [720.0, 120.0, 24.0, 6.0, 2.0, 1.0, 1.0] {
        series = series.mul_add(rest, 1.0f32 / factorial);
    }
    let two_to_the_power: f32x16<S> = ((power.to_int::<i32x16<S>>() + 127) << 23).bitcast();
    x.simd_lt(-87.0).select(f32x16::splat(x.simd, 0.0), series * two_to_the_power)
}

/// Up to 16 values, padded with zeros.
#[inline(always)]
fn load<S: Simd>(simd: S, values: &[f32]) -> f32x16<S> {
    match values.try_into() {
        Ok(lanes) => f32x16::load_array_ref(simd, lanes),
        Err(_) => f32x16::load_array(simd, std::array::from_fn(|lane| values.get(lane).copied().unwrap_or(0.0))),
    }
}

#[inline(always)]
fn store<S: Simd>(lanes: f32x16<S>, out: &mut [f32]) {
    match out.len() {
        LANES => lanes.store_slice(out),
        length => out.copy_from_slice(&lanes.as_slice()[..length]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exp_matches_the_standard_library() {
        let ours = |x: f32| dispatch!(level(), simd => exp(f32x16::splat(simd, x)).to_array()[0]);
        for x in (-8600..8700).map(|hundredths| hundredths as f32 / 100.0) {
            assert!((f64::from(ours(x)) / f64::from(x).exp() - 1.0).abs() < 2e-7, "{x}");
        }
        assert_eq!(ours(f32::NEG_INFINITY), 0.0);
        assert!(ours(f32::NAN).is_nan());
    }
}
