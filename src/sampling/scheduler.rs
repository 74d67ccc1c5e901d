//! Continuous batching: which tokens go through the model next. It knows no tensors.
//!
//! A sequence is computed once for all its samples, and forks when they draw their first tokens.

use std::collections::VecDeque;

use super::pages::{Path, Pool};
use crate::model::{Batch, PAGE, PageId};

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub pages: usize,
    /// Samples in flight.
    pub rows: usize,
    /// Tokens in a batch. What the rows leave goes to prompts.
    pub tokens: usize,
}

struct Sequence<T> {
    tokens: Vec<u32>,
    prompt: usize,
    /// The length at which it must stop.
    limit: usize,
    /// Tokens whose keys and values are in `pages`, or will be after the planned batch.
    computed: usize,
    pages: Vec<PageId>,
    /// Of its last full page.
    path: Path,
    samples: Vec<T>,
}

/// One sample's turn to draw a token.
pub struct Turn<'a, T> {
    /// Its index among the outputs of the batch.
    pub output: usize,
    pub sample: &'a T,
    /// Tokens that it has drawn so far.
    pub drawn: usize,
}

pub struct Scheduler<T> {
    limits: Limits,
    pool: Pool,
    waiting: VecDeque<Sequence<T>>,
    /// Oldest first, with forks side by side, so that neighbours in a batch share pages.
    running: Vec<Sequence<T>>,
    spare: Vec<Sequence<T>>,
    /// A moving average of how many tokens a sample draws.
    usual_length: Option<f32>,
}

impl<T> Scheduler<T> {
    pub fn new(limits: Limits) -> Self {
        let pool = Pool::new(limits.pages);
        Self { limits, pool, waiting: VecDeque::new(), running: Vec::new(), spare: Vec::new(), usual_length: None }
    }

    /// `limit` bounds the prompt and its completion together, and must fit in the pool.
    pub fn add(&mut self, tokens: Vec<u32>, limit: usize, samples: Vec<T>) {
        assert!(!tokens.is_empty() && tokens.len() < limit && limit <= self.limits.pages * PAGE);
        let prompt = tokens.len();
        self.waiting.push_back(Sequence {
            tokens,
            prompt,
            limit,
            computed: 0,
            pages: Vec::new(),
            path: Path::ROOT,
            samples,
        });
    }

    /// Drops every sequence. Their full pages can still be found.
    pub fn clear(&mut self) {
        for mut sequence in self.running.drain(..).chain(self.waiting.drain(..)) {
            self.pool.release(&mut sequence.pages);
        }
    }

    pub fn has_room(&self) -> bool {
        self.waiting.iter().map(|sequence| sequence.samples.len()).sum::<usize>() < self.limits.rows
    }

    /// Fills `batch`, and lists in `outputs` its rows whose logits are needed.
    pub fn plan(&mut self, batch: &mut Batch, outputs: &mut Vec<u32>) {
        batch.clear();
        outputs.clear();
        let mut index = 0;
        while index < self.running.len() || (batch.len() < self.limits.tokens && self.admit()) {
            if !self.find_pages(index) {
                break;
            }
            let sequence = &mut self.running[index];
            let start = sequence.computed;
            let room = self.limits.tokens.saturating_sub(batch.len()).max(1);
            sequence.computed = sequence.tokens.len().min(start + room);
            batch.push(&sequence.tokens[start..sequence.computed], start, &sequence.pages);
            // A layer stores the whole batch before it attends, so the next sequence can share these at once.
            for page in start / PAGE..sequence.computed / PAGE {
                sequence.path = sequence.path.child(&sequence.tokens[page * PAGE..][..PAGE]);
                self.pool.publish(sequence.pages[page], sequence.path);
            }
            if sequence.is_ready() {
                outputs.push(batch.len() as u32 - 1);
            }
            index += 1;
        }
    }

    /// The samples that draw after the planned batch, in order of their outputs.
    pub fn turns(&self) -> impl Iterator<Item = Turn<'_, T>> {
        self.running.iter().filter(|sequence| sequence.is_ready()).enumerate().flat_map(|(output, sequence)| {
            sequence.samples.iter().map(move |sample| Turn { output, sample, drawn: sequence.drawn() })
        })
    }

    /// The samples that have drawn a token and go on, each with its tokens and its prompt's length.
    pub fn writing(&self) -> impl Iterator<Item = (&T, &[u32], usize)> {
        self.running.iter().filter(|one| one.drawn() > 0).map(|one| (&one.samples[0], &one.tokens[..], one.prompt))
    }

    /// Appends each turn's token. `goes_on` is given the sample, its tokens, its prompt's length and whether it is at
    /// its limit. `copies` gains the pages to copy, from and to, before the next batch.
    pub fn advance(
        &mut self,
        tokens: &[u32],
        copies: &mut Vec<(PageId, PageId)>,
        mut goes_on: impl FnMut(&T, &[u32], usize, bool) -> bool,
    ) {
        let mut tokens = tokens.iter();
        let mut before = std::mem::replace(&mut self.running, std::mem::take(&mut self.spare));
        let mut draw = |sequence: &mut Sequence<T>| {
            sequence.tokens.extend(tokens.next());
            let full = sequence.tokens.len() == sequence.limit;
            goes_on(&sequence.samples[0], &sequence.tokens, sequence.prompt, full) && !full
        };
        for mut sequence in before.drain(..) {
            if !sequence.is_ready() {
                self.running.push(sequence);
                continue;
            }
            while sequence.samples.len() > 1 {
                let mut fork = self.fork(&mut sequence, copies);
                let goes_on = draw(&mut fork);
                self.settle(fork, goes_on);
            }
            let goes_on = draw(&mut sequence);
            self.settle(sequence, goes_on);
        }
        self.spare = before;
    }

    /// Splits off the first sample. It shares the full pages, and gets its own copy of a partial one.
    fn fork(&mut self, parent: &mut Sequence<T>, copies: &mut Vec<(PageId, PageId)>) -> Sequence<T> {
        let (full, partial) = parent.pages.split_at(parent.computed / PAGE);
        let mut pages = full.to_vec();
        pages.iter().for_each(|&page| self.pool.share(page));
        let mut computed = full.len() * PAGE;
        // With no page to spare, it computes those few tokens again later.
        if let Some(&from) = partial.first()
            && let Some(to) = self.pool.allocate()
        {
            copies.push((from, to));
            pages.push(to);
            computed = parent.computed;
        }
        let samples = vec![parent.samples.remove(0)];
        Sequence { tokens: parent.tokens.clone(), computed, pages, samples, ..*parent }
    }

    fn settle(&mut self, mut sequence: Sequence<T>, goes_on: bool) {
        if goes_on {
            return self.running.push(sequence);
        }
        self.pool.release(&mut sequence.pages);
        let length = sequence.drawn() as f32;
        self.usual_length = Some(self.usual_length.map_or(length, |usual| usual + (length - usual) / 32.0));
    }

    /// Starts the next waiting sequence, if it and those running can be expected to finish within the pool.
    fn admit(&mut self) -> bool {
        let Some(next) = self.waiting.front_mut() else { return false };
        let rows: usize = self.running.iter().map(|sequence| sequence.samples.len()).sum();
        if rows > 0 && rows + next.samples.len() > self.limits.rows {
            return false;
        }
        // The last token is always computed, for its logits.
        for tokens in next.tokens[..next.tokens.len() - 1].as_chunks::<PAGE>().0 {
            let path = next.path.child(tokens);
            let Some(page) = self.pool.find(path) else { break };
            next.pages.push(page);
            (next.path, next.computed) = (path, next.computed + PAGE);
        }
        let wanted: usize = self.running.iter().chain([&*next]).map(|one| one.pages_to_come(self.usual_length)).sum();
        if rows > 0 && wanted > self.pool.available() {
            next.evict(&mut self.pool);
            return false;
        }
        self.running.extend(self.waiting.pop_front());
        true
    }

    /// Gives a sequence pages for all its tokens, at the expense of the youngest. `false` if that is itself.
    ///
    /// An evicted sequence waits and is computed again, to the same bits.
    fn find_pages(&mut self, index: usize) -> bool {
        while let Some(sequence) = self.running.get_mut(index) {
            if sequence.pages.len() * PAGE >= sequence.tokens.len() {
                return true;
            }
            if let Some(page) = self.pool.allocate() {
                sequence.pages.push(page);
            } else if let Some(mut youngest) = self.running.pop() {
                youngest.evict(&mut self.pool);
                self.waiting.push_front(youngest);
            }
        }
        false
    }
}

impl<T> Sequence<T> {
    fn is_ready(&self) -> bool {
        self.computed == self.tokens.len()
    }

    fn drawn(&self) -> usize {
        self.tokens.len() - self.prompt
    }

    fn evict(&mut self, pool: &mut Pool) {
        pool.release(&mut self.pages);
        (self.computed, self.path) = (0, Path::ROOT);
    }

    /// The pages that it has yet to take, if its samples are of the usual length.
    fn pages_to_come(&self, usual_length: Option<f32>) -> usize {
        let usual = usual_length.map_or(self.limit, |length| self.prompt + length as usize);
        let end = usual.max(self.tokens.len() + PAGE / 2).min(self.limit);
        let shared = self.tokens.len() / PAGE;
        (shared + self.samples.len() * (end.div_ceil(PAGE) - shared)).saturating_sub(self.pages.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a model whose next token is a hash of what its cache holds, so any mix-up of pages changes the output.
    /// Gives each sample's tokens, and how many tokens were computed.
    fn run(limits: Limits, prompts: &[Vec<u32>]) -> (Vec<(usize, Vec<u32>)>, usize) {
        let mut scheduler = Scheduler::new(limits);
        for (index, prompt) in prompts.iter().enumerate() {
            scheduler.add(prompt.clone(), prompt.len() + 60, (4 * index..4 * index + 4).collect());
        }
        let mut cache = vec![[0; PAGE]; limits.pages];
        let (mut batch, mut outputs, mut finished, mut computed) = (Batch::default(), Vec::new(), Vec::new(), 0);
        while finished.len() < 4 * prompts.len() {
            scheduler.plan(&mut batch, &mut outputs);
            assert!(!batch.is_empty(), "the scheduler stalled");
            computed += batch.len();
            for (row, &token) in batch.tokens().iter().enumerate() {
                cache[batch.slot(row).0 as usize][batch.slot(row).1] = token;
            }
            let next = |turn: Turn<usize>| {
                let row = outputs[turn.output] as usize;
                let seen = batch.pages(row).iter().flat_map(|&page| cache[page as usize]).take(batch.position(row) + 1);
                seen.fold(*turn.sample as u32, |hash, token| (hash ^ token).wrapping_mul(0x0100_0193).rotate_left(7))
            };
            let (tokens, mut copies) = (scheduler.turns().map(next).collect::<Vec<_>>(), Vec::new());
            scheduler.advance(&tokens, &mut copies, |&sample, tokens, prompt, full| {
                let ends = full || tokens[tokens.len() - 1] % 23 == 0;
                finished.extend(ends.then(|| (sample, tokens[prompt..].to_vec())));
                !ends
            });
            copies.into_iter().for_each(|(from, to)| cache[to as usize] = cache[from as usize]);
        }
        assert_eq!(scheduler.pool.available(), limits.pages, "pages leaked");
        finished.sort();
        (finished, computed)
    }

    /// Every prefix of a few solutions, under shared examples.
    fn tree() -> Vec<Vec<u32>> {
        let solution = |problem: u32| (0..100).chain((0..60).map(move |token| 1000 * problem + token));
        (1..6).flat_map(|problem| [112, 129, 143, 160].map(|end| solution(problem).take(end).collect())).collect()
    }

    #[test]
    fn limits_change_no_sample() {
        let (expected, _) = run(Limits { pages: 4000, rows: 1, tokens: 1000 }, &tree());
        for (pages, rows, tokens) in [(4000, 256, 384), (14, 256, 384), (25, 16, 20), (60, 64, 7)] {
            assert_eq!(run(Limits { pages, rows, tokens }, &tree()).0, expected, "{pages} pages");
        }
    }

    #[test]
    fn shared_pages_are_computed_once() {
        let (samples, computed) = run(Limits { pages: 4000, rows: 256, tokens: 384 }, &tree());
        let drawn: usize = samples.iter().map(|(_, tokens)| tokens.len() - 1).sum();
        // The examples once, each solution once from the page where it parts from them, and the partial pages.
        assert_eq!(computed - drawn, 96 + 5 * (64 + 1 + 15));
    }
}
