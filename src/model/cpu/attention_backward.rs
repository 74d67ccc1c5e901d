//! The gradients of attention over a forest of sequences. The weights are computed again, a block of tokens at a time.

use std::ops::Range;

use fearless_simd::dispatch;
use rayon::prelude::*;

use super::product::{View, product};
use super::rowwise::{dot, exponentiate};
use super::{LANES, level};
use crate::model::Forest;

/// Tokens in a block. Its last token's keys are gathered for all of them, so a longer one would waste more.
const TOKENS: usize = 48;
/// Blocks whose results are held at once.
const HELD: usize = 64;

/// Consecutive tokens of one sequence, through one key-value head.
struct Block<'a> {
    /// The batch's row for each position of the sequence, up to the block's last.
    rows: &'a [u32],
    /// The block's first position.
    first: usize,
    head: usize,
}

/// The gradients of the queries, keys and values, from that of the output. All are [tokens, heads, width].
pub fn attention_backward(
    forest: &Forest,
    qkv: [&[f32]; 3],
    gradient: &[f32],
    kv_heads: usize,
    width: usize,
) -> [Vec<f32>; 3] {
    let mut blocks = Vec::new();
    for (rows, own) in forest.branches() {
        for first in (own..rows.len()).step_by(TOKENS) {
            let rows = &rows[..rows.len().min(first + TOKENS)];
            blocks.extend((0..kv_heads).map(|head| Block { rows, first, head }));
        }
    }
    let group = qkv[0].len() / qkv[1].len();
    let mut sums = qkv.map(|values| vec![0.0; values.len()]);
    for blocks in blocks.chunks(HELD) {
        let parts: Vec<_> = blocks.par_iter().map(|block| block.gradients(qkv, gradient, kv_heads, width)).collect();
        // In the blocks' order, so that threads change no sum.
        sums.par_iter_mut().enumerate().for_each(|(which, sum)| {
            for (block, parts) in blocks.iter().zip(&parts) {
                let (first, width) = if which == 0 { (block.first, group * width) } else { (0, width) };
                for (cells, part) in block.cells(first, kv_heads, width).zip(parts[which].chunks(width)) {
                    sum[cells].iter_mut().zip(part).for_each(|(sum, part)| *sum += part);
                }
            }
        });
    }
    sums
}

impl Block<'_> {
    /// Where this head's `width` values lie, for each position from `first` on.
    fn cells(&self, first: usize, kv_heads: usize, width: usize) -> impl Iterator<Item = Range<usize>> {
        let starts = self.rows[first..].iter().map(move |&row| (row as usize * kv_heads + self.head) * width);
        starts.map(move |start| start..start + width)
    }

    fn gradients(&self, [q, k, v]: [&[f32]; 3], gradient: &[f32], kv_heads: usize, width: usize) -> [Vec<f32>; 3] {
        let (group, keys) = (q.len() / k.len(), self.rows.len().next_multiple_of(LANES));
        let gather = |all: &[f32], first, width, rows: usize| {
            let mut values = Vec::with_capacity(rows * width);
            self.cells(first, kv_heads, width).for_each(|cells| values.extend_from_slice(&all[cells]));
            values.resize(rows * width, 0.0);
            values
        };
        // A row for each query head of each token.
        let [q, gradient] =
            [q, gradient].map(|all| gather(all, self.first, group * width, self.rows.len() - self.first));
        let [k, v] = [k, v].map(|all| gather(all, 0, width, keys));
        let [q, k, v, gradient] = [&q, &k, &v, &gradient].map(|values| View::rows(values, width));
        let (mut weights, mut to_scores) = (product(q, k.t()), product(gradient, v.t()));
        let sharpness = (width as f32).sqrt().recip();
        let rows = weights.chunks_mut(keys).zip(to_scores.chunks_mut(keys)).enumerate();
        dispatch!(level(), simd => for (row, (weights, to_scores)) in rows {
            weights[self.first + row / group + 1..].fill(f32::NEG_INFINITY);
            let share = exponentiate(simd, weights.as_chunks_mut().0, sharpness).recip();
            let mean = dot(simd, weights, to_scores) * share;
            for (weight, to_score) in weights.iter_mut().zip(to_scores) {
                *weight *= share;
                *to_score = *weight * (*to_score - mean) * sharpness;
            }
        });
        let (weights, to_scores) = (View::rows(&weights, keys), View::rows(&to_scores, keys));
        [product(to_scores, k), product(to_scores.t(), q), product(weights.t(), gradient)]
    }
}
