//! Continuous batching: which tokens go through the model next. It knows no tensors.
//!
//! A sequence is computed once for all its samples, and forks when they draw their first tokens.
//!
//! A step is `plan`, then `extend`, then `resolve` once its tokens are known. In between, each new token is pending. So
//! that a GPU never waits, the next step's `plan` may come before this one's `resolve`. A sample that has ended then
//! takes part in one step too many, and that step's token is dropped.

use std::collections::VecDeque;

use super::pages::{Path, Pool};
use crate::model::{Batch, PAGE, PageId, pending_draw, pending_token};

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub pages: usize,
    /// Samples in flight.
    pub rows: usize,
    /// Tokens in a batch. What the rows leave goes to prompts.
    pub tokens: usize,
}

struct Sequence<T> {
    /// Only the last may be pending.
    tokens: Vec<u32>,
    prompt: usize,
    /// The length at which it must stop.
    limit: usize,
    /// Tokens whose keys and values are in `pages`, or will be after the planned batch.
    computed: usize,
    pages: Vec<PageId>,
    /// The pages that have been offered to other sequences, and the last one's path.
    published: usize,
    path: Path,
    samples: Vec<T>,
    /// If its samples draw in the planned step, the first one's place among that step's draws.
    first_draw: Option<usize>,
}

/// One sample's turn to draw a token.
pub struct Turn<'a, T> {
    /// Of the batch.
    pub row: usize,
    pub sample: &'a T,
    /// Tokens that it has drawn so far.
    pub drawn: usize,
}

/// What some running sequences take.
#[derive(Clone, Copy, Default)]
struct Load {
    rows: usize,
    pages_to_come: usize,
}

pub struct Scheduler<T> {
    limits: Limits,
    pool: Pool,
    waiting: VecDeque<Sequence<T>>,
    waiting_samples: usize,
    /// Oldest first, with forks side by side, so that neighbours in a batch share pages.
    running: Vec<Sequence<T>>,
    spare: Vec<Sequence<T>>,
    /// A moving average of how many tokens a sample draws.
    usual_length: Option<f32>,
}

impl<T> Scheduler<T> {
    pub fn new(limits: Limits) -> Self {
        let pool = Pool::new(limits.pages);
        Self {
            limits,
            pool,
            waiting: VecDeque::new(),
            waiting_samples: 0,
            running: Vec::new(),
            spare: Vec::new(),
            usual_length: None,
        }
    }

    /// `limit` bounds the prompt and its completion together, and must fit in the pool.
    pub fn add(&mut self, tokens: Vec<u32>, limit: usize, samples: Vec<T>) {
        assert!(!tokens.is_empty() && tokens.len() < limit && limit <= self.limits.pages * PAGE);
        let prompt = tokens.len();
        self.waiting_samples += samples.len();
        self.waiting.push_back(Sequence {
            tokens,
            prompt,
            limit,
            computed: 0,
            pages: Vec::new(),
            published: 0,
            path: Path::ROOT,
            samples,
            first_draw: None,
        });
    }

    /// Drops every sequence. Their full pages can still be found.
    pub fn clear(&mut self) {
        for mut sequence in self.running.drain(..).chain(self.waiting.drain(..)) {
            self.pool.release(&mut sequence.pages);
        }
        self.waiting_samples = 0;
    }

    pub fn has_room(&self) -> bool {
        self.waiting_samples < self.limits.rows
    }

    /// Fills `batch`, and gives `draw` each sample that draws a token after it, in the order of their rows.
    pub fn plan(&mut self, batch: &mut Batch, mut draw: impl FnMut(Turn<'_, T>)) {
        batch.clear();
        let mut draws = 0;
        let mut load = None;
        for index in 0.. {
            let is_next = index < self.running.len() || (batch.len() < self.limits.tokens && self.admit(&mut load));
            if is_next && self.running[index].is_full() {
                continue;
            }
            if !(is_next && self.find_pages(index)) {
                break;
            }
            let sequence = &mut self.running[index];
            let start = sequence.computed;
            let room = self.limits.tokens.saturating_sub(batch.len()).max(1);
            sequence.computed = sequence.tokens.len().min(start + room);
            batch.push(&sequence.tokens[start..sequence.computed], start, &sequence.pages);
            // A layer stores the whole batch before it attends, so the next sequence can share these at once.
            sequence.publish(&mut self.pool);
            if sequence.computed == sequence.tokens.len() {
                sequence.first_draw = Some(draws);
                draws += sequence.samples.len();
                for sample in &sequence.samples {
                    draw(Turn { row: batch.len() - 1, sample, drawn: sequence.drawn() });
                }
            }
        }
    }

    /// Gives each sample that draws in the planned step a pending token. `copies` gains the pages to copy, from and to,
    /// before the next batch.
    pub fn extend(&mut self, copies: &mut Vec<(PageId, PageId)>) {
        let mut before = std::mem::replace(&mut self.running, std::mem::take(&mut self.spare));
        for mut sequence in before.drain(..) {
            if let Some(mut draw) = sequence.first_draw.take() {
                while sequence.samples.len() > 1 {
                    let mut fork = self.fork(&mut sequence, copies);
                    fork.tokens.push(pending_token(draw));
                    self.running.push(fork);
                    draw += 1;
                }
                sequence.tokens.push(pending_token(draw));
            }
            self.running.push(sequence);
        }
        self.spare = before;
    }

    /// Puts a step's tokens in place of the pending ones. `goes_on` is given each sample, its tokens, its prompt's
    /// length and whether it is at its limit.
    pub fn resolve(&mut self, tokens: &[u32], mut goes_on: impl FnMut(&mut T, &[u32], usize, bool) -> bool) {
        let Self { running, waiting, waiting_samples, pool, usual_length, .. } = self;
        let mut stays = |sequence: &mut Sequence<T>| {
            let last = sequence.tokens.len() - 1;
            let Some(draw) = pending_draw(sequence.tokens[last]) else { return true };
            sequence.tokens[last] = tokens[draw];
            let is_full = sequence.is_full();
            if goes_on(&mut sequence.samples[0], &sequence.tokens, sequence.prompt, is_full) && !is_full {
                return true;
            }
            pool.release(&mut sequence.pages);
            let length = sequence.drawn() as f32;
            *usual_length = Some(usual_length.map_or(length, |usual| usual + (length - usual) / 32.0));
            false
        };
        running.retain_mut(&mut stays);
        // Planning ahead may have evicted a sequence whose token was still pending.
        waiting.retain_mut(|sequence| {
            let stays = stays(sequence);
            *waiting_samples -= usize::from(!stays);
            stays
        });
    }

    /// The samples that have drawn a token and go on, each with its known tokens and its prompt's length.
    pub fn writing(&self) -> impl Iterator<Item = (&T, &[u32], usize)> {
        let writing = self.running.iter().filter(|sequence| sequence.known().len() > sequence.prompt);
        writing.map(|sequence| (&sequence.samples[0], sequence.known(), sequence.prompt))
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

    /// Starts the next waiting sequence, if it and those running can be expected to finish within the pool.
    ///
    /// `load` is that of all but the last running sequence, once this has been called in the step.
    fn admit(&mut self, load: &mut Option<Load>) -> bool {
        let Some(next) = self.waiting.front_mut() else { return false };
        let load_of = |sequences: &[Sequence<T>], before: Load| {
            sequences.iter().fold(before, |load, sequence| Load {
                rows: load.rows + sequence.samples.len(),
                pages_to_come: load.pages_to_come + sequence.pages_to_come(self.usual_length),
            })
        };
        let Load { rows, pages_to_come } = *load.insert(match *load {
            None => load_of(&self.running, Load::default()),
            Some(before) => load_of(&self.running[self.running.len() - 1..], before),
        });
        if rows > 0 && rows + next.samples.len() > self.limits.rows {
            return false;
        }
        // The last token is always computed, for its logits.
        for tokens in next.tokens[..next.tokens.len() - 1].as_chunks::<PAGE>().0 {
            let path = next.path.child(tokens);
            let Some(page) = self.pool.find(path) else { break };
            next.pages.push(page);
            next.path = path;
            next.published += 1;
            next.computed += PAGE;
        }
        if rows > 0 && pages_to_come + next.pages_to_come(self.usual_length) > self.pool.available() {
            next.evict(&mut self.pool);
            return false;
        }
        self.waiting_samples -= next.samples.len();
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
                self.waiting_samples += youngest.samples.len();
                self.waiting.push_front(youngest);
            }
        }
        false
    }
}

impl<T> Sequence<T> {
    /// It has drawn its last token, and waits only to hear which.
    fn is_full(&self) -> bool {
        self.tokens.len() == self.limit
    }

    /// Its tokens, less any that is pending.
    fn known(&self) -> &[u32] {
        let last = self.tokens.len() - 1;
        if pending_draw(self.tokens[last]).is_some() { &self.tokens[..last] } else { &self.tokens }
    }

    /// Offers its full pages to other sequences, as far as their tokens are known.
    fn publish(&mut self, pool: &mut Pool) {
        while self.published < self.computed.min(self.known().len()) / PAGE {
            self.path = self.path.child(&self.tokens[self.published * PAGE..][..PAGE]);
            pool.publish(self.pages[self.published], self.path);
            self.published += 1;
        }
    }

    fn drawn(&self) -> usize {
        self.tokens.len() - self.prompt
    }

    fn evict(&mut self, pool: &mut Pool) {
        pool.release(&mut self.pages);
        self.computed = 0;
        self.published = 0;
        self.path = Path::ROOT;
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
    fn run(limits: Limits, prompts: &[Vec<u32>], runs_ahead: bool) -> (Vec<(usize, Vec<u32>)>, usize) {
        let mut scheduler = Scheduler::new(limits);
        for (index, prompt) in prompts.iter().enumerate() {
            scheduler.add(prompt.clone(), prompt.len() + 60, (4 * index..4 * index + 4).collect());
        }
        let mut cache = vec![[0; PAGE]; limits.pages];
        let mut batch = Batch::default();
        let mut finished = Vec::new();
        let mut computed = 0;
        let mut drawn_before: Vec<u32> = Vec::new();
        while finished.len() < 4 * prompts.len() {
            let mut turns = Vec::new();
            scheduler.plan(&mut batch, |turn| turns.push((turn.row, *turn.sample)));
            assert!(!batch.is_empty() || (runs_ahead && !drawn_before.is_empty()), "the scheduler stalled");
            computed += batch.len();
            for (row, &token) in batch.tokens().iter().enumerate() {
                let (page, place) = batch.slot(row);
                cache[page as usize][place] = pending_draw(token).map_or(token, |draw| drawn_before[draw]);
            }
            let next = |(row, sample): (usize, usize)| {
                let seen = batch.pages(row).iter().flat_map(|&page| cache[page as usize]).take(batch.position(row) + 1);
                seen.fold(sample as u32, |hash, token| (hash ^ token).wrapping_mul(0x0100_0193).rotate_left(7)) >> 1
            };
            let drawn: Vec<u32> = turns.into_iter().map(next).collect();
            let mut goes_on = |&mut sample: &mut usize, tokens: &[u32], prompt: usize, full: bool| {
                let ends = full || tokens[tokens.len() - 1].is_multiple_of(23);
                if ends {
                    finished.push((sample, tokens[prompt..].to_vec()));
                }
                !ends
            };
            let mut copies = Vec::new();
            if runs_ahead {
                scheduler.resolve(&drawn_before, &mut goes_on);
                scheduler.extend(&mut copies);
            } else {
                scheduler.extend(&mut copies);
                scheduler.resolve(&drawn, &mut goes_on);
            }
            drawn_before = drawn;
            copies.into_iter().for_each(|(from, to)| cache[to as usize] = cache[from as usize]);
        }
        assert_eq!(scheduler.pool.available(), limits.pages, "pages leaked");
        assert_eq!(scheduler.waiting_samples, 0);
        finished.sort();
        (finished, computed)
    }

    /// Every prefix of a few solutions, under shared examples.
    fn tree() -> Vec<Vec<u32>> {
        let solution = |problem: u32| (0..100).chain((0..60).map(move |token| 1000 * problem + token));
        (1..6).flat_map(|problem| [112, 129, 143, 160].map(|end| solution(problem).take(end).collect())).collect()
    }

    #[test]
    fn neither_limits_nor_planning_ahead_change_a_sample() {
        let (expected, _) = run(Limits { pages: 4000, rows: 1, tokens: 1000 }, &tree(), false);
        for (pages, rows, tokens) in [(4000, 256, 384), (14, 256, 384), (25, 16, 20), (60, 64, 7)] {
            for runs_ahead in [false, true] {
                assert_eq!(run(Limits { pages, rows, tokens }, &tree(), runs_ahead).0, expected, "{pages} pages");
            }
        }
    }

    #[test]
    fn shared_pages_are_computed_once() {
        let (samples, computed) = run(Limits { pages: 4000, rows: 256, tokens: 384 }, &tree(), false);
        let drawn: usize = samples.iter().map(|(_, tokens)| tokens.len() - 1).sum();
        // The examples once, each solution once from the page where it parts from them, and the partial pages.
        assert_eq!(computed - drawn, 96 + 5 * (64 + 1 + 15));
    }
}
