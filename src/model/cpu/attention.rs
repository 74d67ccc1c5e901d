//! The key-value cache as packed pages, and causal attention over them.
//!
//! A page is stored as panels, so both halves of attention are the same tile as a linear layer's. Rows that are next
//! to each other in the batch and share a page go through it in one tile.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{dispatch, f32x16};
use rayon::prelude::*;

use super::output::Output;
use super::rowwise::exponentiate;
use super::tile::{Bf16Pair, F32Pair, Pair, ROWS, accumulate, with_rows};
use super::{LANES, level, prefetch};
use crate::domain::Precision;
use crate::model::{Batch, Config, PageId};

/// Tokens that one task attends for.
const TOKENS: usize = 16;

pub struct Pages {
    shape: Shape,
    heads: Heads,
}

/// For each layer and key-value head, its part of every page: the keys, then the values.
enum Heads {
    F32(Vec<Vec<F32Pair>>),
    Bf16(Vec<Vec<Bf16Pair>>),
}

#[derive(Clone, Copy)]
struct Shape {
    kv_heads: usize,
    /// Query heads for each key-value head.
    group: usize,
    width: usize,
    /// `width` in whole panels. It is also the number of pairs in one head's part of a page.
    padded: usize,
}

impl Pages {
    /// Room for `capacity` pages is only reserved. Memory is touched as pages come into use.
    pub fn new(config: &Config, precision: Precision, capacity: usize) -> Self {
        fn reserve<P>(config: &Config, pairs: usize) -> Vec<Vec<P>> {
            (0..config.layers * config.kv_heads).map(|_| Vec::with_capacity(pairs)).collect()
        }
        let padded = config.head_width.next_multiple_of(LANES);
        let (kv_heads, width) = (config.kv_heads, config.head_width);
        let heads = match precision {
            Precision::F32 => Heads::F32(reserve(config, capacity * padded)),
            Precision::Bf16 | Precision::Int8 => Heads::Bf16(reserve(config, capacity * padded)),
        };
        Self { shape: Shape { kv_heads, group: config.heads / kv_heads, width, padded }, heads }
    }

    pub fn copy(&mut self, from: PageId, to: PageId) {
        fn copy<P: Pair>(heads: &mut [Vec<P>], shape: Shape, from: PageId, to: PageId) {
            heads.par_iter_mut().with_min_len(32).for_each(|head| {
                shape.page_mut(head, to);
                head.copy_within(shape.page(from), shape.page(to).start);
            });
        }
        match &mut self.heads {
            Heads::F32(heads) => copy(heads, self.shape, from, to),
            Heads::Bf16(heads) => copy(heads, self.shape, from, to),
        }
    }

    /// Stores the batch's keys and values, and attends from each of its tokens to its sequence so far.
    pub fn attend(&mut self, layer: usize, batch: &Batch, qkv: [&[f32]; 3]) -> Vec<f32> {
        let layer = layer * self.shape.kv_heads..(layer + 1) * self.shape.kv_heads;
        match &mut self.heads {
            Heads::F32(heads) => self.shape.attend(&mut heads[layer], batch, qkv),
            Heads::Bf16(heads) => self.shape.attend(&mut heads[layer], batch, qkv),
        }
    }
}

impl Shape {
    fn page(self, page: PageId) -> Range<usize> {
        page as usize * self.padded..(page as usize + 1) * self.padded
    }

    fn page_mut<P: Pair>(self, head: &mut Vec<P>, page: PageId) -> &mut [P] {
        head.resize(head.len().max(self.page(page).end), P::zeroed());
        &mut head[self.page(page)]
    }

    fn attend<P: Pair>(self, heads: &mut [Vec<P>], batch: &Batch, [q, k, v]: [&[f32]; 3]) -> Vec<f32> {
        let output = Output::new(batch.len(), heads.len() * self.group * self.width);
        heads.par_iter_mut().enumerate().for_each(|(index, head)| {
            dispatch!(level(), _simd => for (token, (page, slot)) in batch.stores() {
                let part = (token * self.kv_heads + index) * self.width;
                let ahead = batch.slot((token + 2).min(batch.len() - 1)).0;
                prefetch(head.as_ptr().wrapping_add(self.page(ahead).start), self.padded / 2);
                self.store(self.page_mut(head, page), slot, &k[part..][..self.width], &v[part..][..self.width]);
            });
            let blocks = (0..batch.len()).into_par_iter().step_by(TOKENS);
            blocks.for_each_init(Scratch::default, |scratch, first| {
                let tokens = first..batch.len().min(first + TOKENS);
                let task = Task { shape: self, batch, tokens, index, head };
                dispatch!(level(), simd => task.run(simd, q, scratch, &output));
            });
        });
        // SAFETY: the tasks cover every token of every head, and each wrote all of its query heads.
        unsafe { output.finish() }
    }

    /// Keys have a column for each token. Values have a term for each token, in panels of 16 of their dimensions.
    #[inline(always)]
    fn store<P: Pair>(self, page: &mut [P], slot: usize, key: &[f32], value: &[f32]) {
        let (keys, values) = page.split_at_mut(self.padded / 2);
        for (pair, &[even, odd]) in keys.iter_mut().zip(key.as_chunks::<2>().0) {
            pair.set(0, slot, even);
            pair.set(1, slot, odd);
        }
        for (panel, part) in values.chunks_mut(LANES / 2).zip(value.chunks(LANES)) {
            let pair = &mut panel[slot / 2];
            part.iter().enumerate().for_each(|(column, &value)| pair.set(slot % 2, column, value));
        }
    }
}

/// Each has a row for each query head of each of a task's tokens.
#[derive(Default)]
struct Scratch {
    queries: Vec<[f32; LANES]>,
    scores: Vec<[f32; LANES]>,
    sums: Vec<[f32; LANES]>,
    totals: Vec<f32>,
    /// The tiles to run: a page's place in its sequences, the page, and the rows that share it.
    tiles: Vec<(usize, PageId, Range<usize>)>,
}

/// A few tokens' attention through one key-value head.
struct Task<'a, P> {
    shape: Shape,
    batch: &'a Batch,
    tokens: Range<usize>,
    index: usize,
    head: &'a [P],
}

impl<P: Pair> Task<'_, P> {
    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, q: &[f32], scratch: &mut Scratch, output: &Output) {
        let Shape { kv_heads, group, width, padded } = self.shape;
        let Scratch { queries, scores, sums, totals, tiles } = scratch;
        let (rows, panels, pages) = (self.tokens.len() * group, padded / LANES, self.plan(tiles));
        let place = |row: usize| (self.tokens.start + row / group, (self.index * group + row % group) * width);

        for buffer in [&mut *queries, &mut *sums] {
            buffer.clear();
            buffer.resize(rows * panels, [0.0; LANES]);
        }
        for (row, query) in queries.as_flattened_mut().chunks_mut(padded).enumerate() {
            let (token, column) = place(row);
            query[..width].copy_from_slice(&q[token * kv_heads * group * width + column..][..width]);
        }

        scores.resize(rows * pages, [0.0; LANES]);
        for (index, (depth, page, rows)) in tiles.iter().enumerate() {
            self.look_ahead(&tiles[index..], 0);
            let keys = &self.head[self.shape.page(*page)][..padded / 2];
            let (queries, scores) = (&queries[rows.start * panels..], &mut scores[rows.start * pages + depth..]);
            with_rows!(rows.len(), R => score::<S, P, R>(simd, queries, keys, scores, pages));
        }

        totals.clear();
        for (row, scores) in scores.chunks_mut(pages).enumerate() {
            let seen = self.batch.position(place(row).0) + 1;
            let scores = &mut scores[..seen.div_ceil(LANES)];
            scores.as_flattened_mut()[seen..].fill(f32::NEG_INFINITY);
            totals.push(exponentiate(simd, scores, (width as f32).sqrt().recip()));
        }

        for (index, (depth, page, rows)) in tiles.iter().enumerate() {
            self.look_ahead(&tiles[index..], padded / 2);
            let values = &self.head[self.shape.page(*page)][padded / 2..];
            let (weights, sums) = (&scores[rows.start * pages + depth..], &mut sums[rows.start * panels..]);
            with_rows!(rows.len(), R => weigh::<S, P, R>(simd, weights, pages, values, sums));
        }

        for (row, (sums, total)) in sums.as_flattened_mut().chunks_mut(padded).zip(totals).enumerate() {
            let share = total.recip();
            sums.iter_mut().for_each(|sum| *sum *= share);
            let (token, column) = place(row);
            // SAFETY: a token and a key-value head belong to one task, and these are that head's query heads.
            unsafe { output.write(token, column, &sums[..width]) };
        }
    }

    /// Pages are scattered and short, so the processor cannot guess the next. `part` picks its keys or its values.
    #[inline(always)]
    fn look_ahead(&self, tiles: &[(usize, PageId, Range<usize>)], part: usize) {
        if let [_, (_, next, _), (_, after, _), ..] = tiles
            && after != next
        {
            prefetch(self.head.as_ptr().wrapping_add(self.shape.page(*after).start + part), self.shape.padded / 2);
        }
    }

    /// Lists the tiles in order of depth, so that each row meets its pages in order. Gives the greatest depth.
    fn plan(&self, tiles: &mut Vec<(usize, PageId, Range<usize>)>) -> usize {
        let mut tables: [&[PageId]; TOKENS] = [&[]; TOKENS];
        tables.iter_mut().zip(self.tokens.clone()).for_each(|(table, token)| *table = self.batch.pages(token));
        let pages = tables.iter().map(|table| table.len()).max().unwrap_or(0);
        tiles.clear();
        for depth in 0..pages {
            let mut start = 0;
            for run in tables.chunk_by(|a, b| a.get(depth) == b.get(depth)) {
                let end = start + run.len() * self.shape.group;
                if let Some(&page) = run[0].get(depth) {
                    tiles.extend((start..end).step_by(ROWS).map(|row| (depth, page, row..end.min(row + ROWS))));
                }
                start = end;
            }
        }
        pages
    }
}

/// The scores of `R` queries against one page. Their rows of `scores` are `stride` apart.
#[inline(always)]
fn score<S: Simd, P: Pair, const R: usize>(
    simd: S,
    queries: &[[f32; LANES]],
    keys: &[P],
    scores: &mut [[f32; LANES]],
    stride: usize,
) {
    let queries = queries.as_flattened().as_chunks::<2>().0;
    let rows: [_; R] = std::array::from_fn(|row| &queries[row * keys.len()..][..keys.len()]);
    for (row, [sum]) in accumulate(simd, rows, [keys], [[f32x16::splat(simd, 0.0)]; R]).into_iter().enumerate() {
        sum.store_array(&mut scores[row * stride]);
    }
}

/// Adds one page's values to `R` rows of `sums`. Their rows of `weights` are `stride` apart.
#[inline(always)]
fn weigh<S: Simd, P: Pair, const R: usize>(
    simd: S,
    weights: &[[f32; LANES]],
    stride: usize,
    values: &[P],
    sums: &mut [[f32; LANES]],
) {
    let rows: [_; R] = std::array::from_fn(|row| weights[row * stride].as_chunks::<2>().0);
    let panels = values.as_chunks::<{ LANES / 2 }>().0;
    for (index, panel) in panels.iter().enumerate() {
        let mut start = [[f32x16::splat(simd, 0.0)]; R];
        for (row, [sum]) in start.iter_mut().enumerate() {
            *sum = f32x16::load_array_ref(simd, &sums[row * panels.len() + index]);
        }
        for (row, [sum]) in accumulate(simd, rows, [&panel[..]], start).into_iter().enumerate() {
            sum.store_array(&mut sums[row * panels.len() + index]);
        }
    }
}
