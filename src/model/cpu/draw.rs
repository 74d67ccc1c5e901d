//! Draws a token from logits, exactly: by inverting the cumulative distribution at one uniform number.

use fearless_simd::dispatch;

use super::rowwise::exponentiate;
use super::{LANES, level};
use crate::domain::Decoding;

/// `uniform` is in [0, 1), and `scratch` is reused between calls. `None` if the logits hold a NaN.
pub fn draw(logits: &[f32], decoding: &Decoding, uniform: f64, scratch: &mut Vec<[f32; LANES]>) -> Option<u32> {
    scratch.clear();
    scratch.resize(logits.len().div_ceil(LANES), [f32::NEG_INFINITY; LANES]);
    scratch.as_flattened_mut()[..logits.len()].copy_from_slice(logits);
    let greedy = decoding.temperature < f32::MIN_POSITIVE;
    let sharpness = if greedy { f32::MAX } else { decoding.temperature.recip() };
    let total = dispatch!(level(), simd => exponentiate(simd, scratch, sharpness));
    if total.is_nan() {
        return None;
    }
    let token = match greedy {
        true => scratch.as_flattened().iter().position(|&weight| weight == 1.0)?,
        false => {
            if decoding.top_p < 1.0 {
                keep_nucleus(scratch.as_flattened_mut(), total, decoding.top_p);
            }
            // A block first and then a token in it, so that only one value in 16 goes through the serial sum.
            let (block, uniform) = invert(scratch.iter().map(block_sum), uniform)?;
            block * LANES + invert(scratch[block].iter().copied(), uniform)?.0
        }
    };
    Some(token as u32)
}

fn block_sum(block: &[f32; LANES]) -> f32 {
    let [a, b, c, d]: [f32; 4] = std::array::from_fn(|i| (block[i] + block[i + 4]) + (block[i + 8] + block[i + 12]));
    (a + b) + (c + d)
}

/// The index whose share of the weights holds `uniform`, and how far into that share it lies.
fn invert(weights: impl Iterator<Item = f32> + Clone, uniform: f64) -> Option<(usize, f64)> {
    let mut rest = uniform * weights.clone().map(f64::from).sum::<f64>();
    let mut chosen = None;
    for (index, weight) in weights.map(f64::from).enumerate().filter(|&(_, weight)| weight > 0.0) {
        chosen = Some((index, rest / weight));
        if rest < weight {
            break;
        }
        rest -= weight;
    }
    chosen
}

/// Zeroes all but the fewest likeliest tokens that hold `top_p` of the weight.
fn keep_nucleus(weights: &mut [f32], total: f32, top_p: f32) {
    // All tokens below this weigh less than 1 − top_p together, so only those above it need sorting.
    let floor = total * (1.0 - top_p) / weights.len() as f32;
    let mut likely: Vec<(usize, f32)> = weights.iter().copied().enumerate().filter(|&(_, w)| w >= floor).collect();
    likely.sort_by(|a, b| b.1.total_cmp(&a.1));
    weights.fill(0.0);
    let mut wanted = f64::from(total) * f64::from(top_p);
    for (token, weight) in likely {
        weights[token] = weight;
        wanted -= f64::from(weight);
        if wanted <= 0.0 {
            break;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each token's share of an even grid of uniform numbers: its probability, with no sampling noise.
    fn shares(logits: &[f32], temperature: f32, top_p: f32) -> Vec<f64> {
        const GRID: usize = 100_000;
        let (mut shares, mut scratch) = (vec![0.0; logits.len()], Vec::new());
        let decoding = Decoding { temperature, top_p, max_tokens: 1 };
        for point in 0..GRID {
            let token = draw(logits, &decoding, (point as f64 + 0.5) / GRID as f64, &mut scratch).unwrap();
            shares[token as usize] += 1.0 / GRID as f64;
        }
        shares
    }

    fn assert_close(actual: &[f64], weights: &[f64]) {
        let total: f64 = weights.iter().sum();
        for (actual, weight) in actual.iter().zip(weights) {
            assert!((actual - weight / total).abs() < 2e-5, "{actual} against {}", weight / total);
        }
    }

    #[test]
    fn tokens_are_drawn_with_their_softmax_probabilities() {
        let mut random = fastrand::Rng::with_seed(1);
        let logits: Vec<f32> = (0..75).map(|_| 6.0 * random.f32()).collect();
        for temperature in [0.3, 0.7, 1.5] {
            let weights: Vec<f64> = logits.iter().map(|&logit| f64::from(logit / temperature).exp()).collect();
            assert_close(&shares(&logits, temperature, 1.0), &weights);
        }
    }

    #[test]
    fn top_p_keeps_the_token_that_crosses_it() {
        assert_close(&shares(&[0.1f32, 0.5, 0.15, 0.25].map(f32::ln), 1.0, 0.8), &[0.0, 0.5, 0.15, 0.25]);
    }

    #[test]
    fn greedy_takes_the_first_of_the_largest() {
        assert_close(&shares(&[1.0, 3.0, 2.999_999_8, 3.0], 0.0, 1.0), &[0.0, 1.0, 0.0, 0.0]);
    }

    #[test]
    fn broken_logits_give_no_token() {
        let decoding = Decoding { temperature: 0.7, top_p: 1.0, max_tokens: 1 };
        assert_eq!(draw(&[0.0, f32::NAN, 1.0], &decoding, 0.5, &mut Vec::new()), None);
    }
}
