//! The engine that samples from a model in this process.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::scheduler::{Limits, Scheduler, Turn};
use super::{Completion, Ending, Engine, Request, Sample};
use crate::domain::{Decoding, Precision};
use crate::model::{Cache, Config, Draw, Launched, Network, PAGE, Replay, Runner, Step, Tokenizer};

/// The samples of a prompt start together, so more than this would wait long for room.
const FORKS: usize = 16;

/// How much an engine holds, and does at once.
#[derive(Debug, Clone, Copy)]
pub struct Room {
    pub cache_bytes: usize,
    /// Samples in flight, and tokens in a batch.
    pub rows: usize,
    pub tokens: usize,
    /// Rows of logits alive at once. Each is as wide as the vocabulary.
    pub logit_rows: usize,
}

impl Room {
    /// Past about 200 rows the products gain no more, and each further row only takes cache.
    pub const CPU: Self = Self { cache_bytes: 1 << 30, rows: 256, tokens: 384, logit_rows: 96 };

    /// What an 80 GB card gets.
    const LARGE_GPU: Self = Self { cache_bytes: 40 << 30, rows: 4096, tokens: 8192, logit_rows: 1024 };

    fn limits(self, config: &Config, precision: Precision) -> Limits {
        let rows = self.rows.max(FORKS);
        let pages = self.cache_bytes / Cache::page_bytes(config, precision);
        Limits { pages: pages.min(rows * config.context.div_ceil(PAGE)), rows, tokens: self.tokens.max(rows) }
    }
}

struct Row {
    sample: Sample,
    decoding: Decoding,
    ending: Ending,
}

pub struct LocalEngine {
    runner: Runner,
    tokenizer: Arc<Tokenizer>,
    context: usize,
    /// The tokens that the cache holds.
    capacity: usize,
    scheduler: Scheduler<Row>,
    step: Step,
    /// The step that the device works on while the host deals with the one before.
    in_flight: Option<Launched>,
    /// By id, the text of each token that has been drawn so far.
    pieces: Vec<Option<String>>,
}

impl LocalEngine {
    pub fn new(network: Network, tokenizer: Arc<Tokenizer>, room: Room) -> Result<Self> {
        let decoder = network.decoder.clone();
        let limits = room.limits(&decoder.config, decoder.backend.precision);
        let runner = Runner::new(network, limits.pages, limits.rows, room.logit_rows)?;
        Ok(Self::with_runner(runner, &decoder.config, tokenizer, limits))
    }

    /// As for a model of this shape on a large GPU, which takes no time.
    pub fn replaying(replay: Replay, config: &Config, tokenizer: Arc<Tokenizer>) -> Self {
        Self::with_runner(Runner::replaying(replay), config, tokenizer, Room::LARGE_GPU.limits(config, Precision::Bf16))
    }

    fn with_runner(runner: Runner, config: &Config, tokenizer: Arc<Tokenizer>, limits: Limits) -> Self {
        Self {
            runner,
            tokenizer,
            context: config.context,
            capacity: limits.pages * PAGE,
            scheduler: Scheduler::new(limits),
            step: Step::default(),
            in_flight: None,
            pieces: vec![None; config.vocabulary],
        }
    }

    /// Plans the next step and starts it. `None` if there is nothing to do.
    fn launch(&mut self) -> Result<Option<Launched>> {
        let Step { batch, draws, .. } = &mut self.step;
        draws.clear();
        self.scheduler.plan(batch, |Turn { row, sample, drawn }| {
            draws.push(Draw { row, decoding: sample.decoding, uniform: uniform(sample.sample.seed, drawn) });
        });
        let launched = (!batch.is_empty()).then(|| self.runner.launch(&mut self.step)).transpose()?;
        self.step.copies.clear();
        Ok(launched)
    }

    /// Waits for a step's tokens, and gives the samples that they end.
    fn collect(&mut self, launched: Option<Launched>) -> Result<Vec<Completion>> {
        let Some(launched) = launched else { return Ok(Vec::new()) };
        let tokens = self.runner.wait(launched)?;
        for &token in &tokens {
            let piece = &mut self.pieces[token as usize];
            if piece.is_none() {
                *piece = Some(self.tokenizer.continuation(&[token, token], 1)?);
            }
        }
        let mut finished = Vec::new();
        self.scheduler.resolve(&tokens, |row, tokens, prompt, full| {
            let completion = row.finish(&self.tokenizer, tokens, prompt, &self.pieces, full).transpose();
            completion.map(|completion| finished.push(completion)).is_none()
        });
        finished.into_iter().collect()
    }
}

impl Engine for LocalEngine {
    fn context(&self) -> usize {
        self.context
    }

    fn has_room(&self) -> bool {
        self.scheduler.has_room()
    }

    fn submit(&mut self, Request { prompt, samples, decoding, ending }: Request) -> Result<()> {
        let (limit, capacity) = (self.context().min(prompt.len() + decoding.max_tokens as usize), self.capacity);
        // Cutting the sample short instead would let the cache's size change a result.
        ensure!(
            limit <= capacity,
            "one sample may need {limit} tokens, and the cache holds {capacity}: raise --cache-mb"
        );
        for samples in samples.chunks(FORKS) {
            let rows = samples.iter().map(|&sample| Row { sample, decoding, ending: ending.clone() });
            self.scheduler.add(prompt.clone(), limit, rows.collect());
        }
        Ok(())
    }

    fn step(&mut self) -> Result<Vec<Completion>> {
        let launched = self.launch()?;
        if !self.runner.runs_ahead() {
            self.scheduler.extend(&mut self.step.copies);
            return self.collect(launched);
        }
        let before = std::mem::replace(&mut self.in_flight, launched);
        let finished = self.collect(before)?;
        self.scheduler.extend(&mut self.step.copies);
        Ok(finished)
    }

    fn clear(&mut self) -> bool {
        self.scheduler.clear();
        self.step.copies.clear();
        true
    }

    fn drafts(&self) -> Result<Vec<(u64, String)>> {
        let draft =
            |(row, tokens, prompt): (&Row, _, _)| Ok((row.sample.ticket, self.tokenizer.continuation(tokens, prompt)?));
        self.scheduler.writing().map(draft).collect()
    }
}

impl Row {
    /// The completion, if the newest token ends it.
    fn finish(
        &self,
        tokenizer: &Tokenizer,
        tokens: &[u32],
        prompt: usize,
        pieces: &[Option<String>],
        full: bool,
    ) -> Result<Option<Completion>> {
        let listens = !matches!(self.ending, Ending::Never);
        let ended = listens && tokenizer.ends_turn(tokens[tokens.len() - 1]);
        let written = tokens[prompt..].iter().rev().filter_map(|&token| pieces[token as usize].as_deref());
        if !(full || ended || listens && self.ending.may_be_reached(written)) {
            return Ok(None);
        }
        let mut text = tokenizer.continuation(&tokens[..tokens.len() - usize::from(ended)], prompt)?;
        let cut = self.ending.cut(&text);
        text.truncate(cut.unwrap_or(text.len()));
        let has_ended = ended || cut.is_some();
        if !(has_ended || full) {
            return Ok(None);
        }
        let truncated = !has_ended || self.ending.is_still_thinking(&text);
        let ids = tokens[prompt..].to_vec();
        Ok(Some(Completion { ticket: self.sample.ticket, text, tokens: ids.len() as u32, ids, truncated }))
    }
}

/// A sample's random number for one position. With no generator state, nothing else in the batch can disturb it.
fn uniform(seed: u32, position: usize) -> f64 {
    let hash = crate::domain::Digest::of([seed.to_le_bytes(), (position as u32).to_le_bytes()]);
    (hash.0 >> 75) as f64 / (1u64 << 53) as f64
}
