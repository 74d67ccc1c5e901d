//! Whole sequences in one batch, with every token that they have in common computed once.

use std::ops::Range;

use super::{Batch, PAGE, PageId};

/// Tokens, and the positions at which the decoder's output is wanted.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sequence {
    pub tokens: Vec<u32>,
    /// Ascending.
    pub reads: Vec<usize>,
}

impl Sequence {
    /// What comes after the last read cannot change any.
    fn needed(&self) -> &[u32] {
        &self.tokens[..self.reads.last().map_or(0, |last| last + 1)]
    }

    /// The token after each read.
    pub fn next_tokens(&self) -> impl Iterator<Item = u32> {
        self.reads.iter().map(|read| self.tokens[read + 1])
    }
}

#[derive(Default)]
pub struct Forest<'a> {
    pub(super) batch: Batch,
    branches: Vec<Branch<'a>>,
    /// The batch's row for each read of each sequence.
    pub(super) reads: Vec<u32>,
    pub(super) pages: usize,
}

struct Branch<'a> {
    tokens: &'a [u32],
    /// The batch's row for each position.
    rows: Vec<u32>,
    pages: Vec<PageId>,
    /// The first position that no earlier branch has.
    own: usize,
}

impl<'a> Forest<'a> {
    /// Deals sequences, in order, to forests of at most `tokens`. A longer sequence gets one to itself.
    pub fn pack(sequences: &'a [&Sequence], tokens: usize) -> impl Iterator<Item = (Range<usize>, Self)> {
        let mut next = 0;
        std::iter::from_fn(move || {
            let (first, mut forest) = (next, Self::default());
            while let Some(sequence) = sequences.get(next)
                && forest.grow(sequence, if forest.batch.is_empty() { usize::MAX } else { tokens })
            {
                next += 1;
            }
            (next > first).then_some((first..next, forest))
        })
    }

    /// Adds the sequence, unless the batch would then pass `limit`.
    fn grow(&mut self, sequence: &'a Sequence, limit: usize) -> bool {
        let tokens = sequence.needed();
        let common = |branch: &Branch| branch.tokens.iter().zip(tokens).take_while(|(a, b)| a == b).count();
        let nearest = self.branches.iter().map(|branch| (common(branch), branch)).max_by_key(|(common, _)| *common);
        let (own, mut rows, mut pages) = nearest.map_or_else(Default::default, |(own, branch)| {
            (own, branch.rows[..own].to_vec(), branch.pages[..own / PAGE].to_vec())
        });
        if self.batch.len() + tokens.len() - own > limit {
            return false;
        }
        let new = tokens.len().div_ceil(PAGE) - pages.len();
        pages.extend((self.pages..self.pages + new).map(|page| page as PageId));
        self.pages += new;
        rows[own / PAGE * PAGE..].iter().for_each(|&row| self.batch.echo(row as usize, pages[own / PAGE]));
        rows.extend((self.batch.len() as u32..).take(tokens.len() - own));
        self.batch.push(&tokens[own..], own, &pages);
        self.reads.extend(sequence.reads.iter().map(|&read| rows[read]));
        self.branches.push(Branch { tokens, rows, pages, own });
        true
    }

    /// For each sequence, the batch's row at each position, and the first position that is its own.
    pub(super) fn branches(&self) -> impl Iterator<Item = (&[u32], usize)> {
        self.branches.iter().map(|branch| (&branch.rows[..], branch.own))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn common_tokens_are_computed_once_and_a_long_sequence_goes_whole() {
        let sequence = |tokens: Vec<u32>| Sequence { reads: vec![tokens.len() - 1], tokens };
        let (stem, long) = (Vec::from_iter(0..20), Vec::from_iter(100..200));
        let all = [[&stem[..], &[7, 8]].concat(), [&stem[..], &[9]].concat(), stem, long].map(sequence);
        let all = all.each_ref();
        let packed: Vec<_> = Forest::pack(&all, 30).map(|(range, one)| (range, one.batch.len(), one.reads)).collect();
        assert_eq!(packed, [(0..3, 23, vec![21, 22, 19]), (3..4, 100, vec![99])]);
    }
}
