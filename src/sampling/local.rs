//! The engine that samples from a model in this process.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use candle_core::Tensor;

use super::scheduler::{Limits, Scheduler};
use super::{Completion, Ending, Engine, Request, Sample};
use crate::domain::Decoding;
use crate::model::{Adapter, Batch, Cache, Decoder, Draw, Network, PAGE, Tokenizer};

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
}

struct Row {
    sample: Sample,
    decoding: Decoding,
    ending: Ending,
}

pub struct LocalEngine {
    decoder: Arc<Decoder>,
    adapter: Option<Arc<Adapter>>,
    tokenizer: Arc<Tokenizer>,
    /// The tokens that the cache holds.
    capacity: usize,
    logit_rows: usize,
    cache: Cache,
    scheduler: Scheduler<Row>,
    batch: Batch,
    outputs: Vec<u32>,
    /// The text of each token seen so far.
    pieces: HashMap<u32, String>,
}

impl LocalEngine {
    pub fn new(Network { decoder, adapter }: Network, tokenizer: Arc<Tokenizer>, room: Room) -> Result<Self> {
        let Room { cache_bytes, rows, tokens, logit_rows } = room;
        let rows = rows.max(FORKS);
        let pages = cache_bytes / Cache::page_bytes(&decoder.config, decoder.backend.precision);
        let pages = pages.min(rows * decoder.config.context.div_ceil(PAGE));
        Ok(Self {
            capacity: pages * PAGE,
            cache: Cache::new(&decoder.config, &decoder.backend, pages)?,
            scheduler: Scheduler::new(Limits { pages, rows, tokens: tokens.max(rows) }),
            logit_rows,
            batch: Batch::default(),
            outputs: Vec::new(),
            pieces: HashMap::new(),
            decoder,
            adapter,
            tokenizer,
        })
    }

    /// A token for each of the scheduler's turns.
    fn draw(&self, hidden: &Tensor) -> Result<Vec<u32>> {
        let turns: Vec<_> = self.scheduler.turns().collect();
        let mut tokens = Vec::with_capacity(turns.len());
        for turns in turns.chunk_by(|a, b| a.output / self.logit_rows == b.output / self.logit_rows) {
            let first = turns[0].output;
            let rows = Tensor::new(&self.outputs[first..=turns[turns.len() - 1].output], hidden.device())?;
            let logits = self.decoder.logits(&hidden.index_select(&rows, 0)?)?;
            let draws = Vec::from_iter(turns.iter().map(|turn| Draw {
                row: turn.output - first,
                decoding: turn.sample.decoding,
                uniform: uniform(turn.sample.sample.seed, turn.drawn),
            }));
            let drawn = self.decoder.backend.draw(&logits, &draws)?;
            tokens.extend(drawn.context("the model's logits are not numbers: its weights may be damaged")?);
        }
        Ok(tokens)
    }
}

impl Engine for LocalEngine {
    fn context(&self) -> usize {
        self.decoder.config.context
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
        self.scheduler.plan(&mut self.batch, &mut self.outputs);
        if self.batch.is_empty() {
            return Ok(Vec::new());
        }
        // Inside the pool, the kernels' many short tasks pass between threads that are already awake.
        let tokens = rayon::scope(|_| {
            let hidden = self.decoder.forward(&self.batch, &mut self.cache, self.adapter.as_deref())?;
            self.draw(&hidden)
        })?;
        for &token in &tokens {
            if !self.pieces.contains_key(&token) {
                self.pieces.insert(token, self.tokenizer.continuation(&[token, token], 1)?);
            }
        }
        let (mut finished, mut copies) = (Vec::new(), Vec::new());
        self.scheduler.advance(&tokens, &mut copies, |row, tokens, prompt, full| {
            let piece = &self.pieces[&tokens[tokens.len() - 1]];
            let completion = row.finish(&self.tokenizer, tokens, prompt, piece, full).transpose();
            completion.map(|completion| finished.push(completion)).is_none()
        });
        self.cache.copy(&copies)?;
        finished.into_iter().collect()
    }

    fn clear(&mut self) -> bool {
        self.scheduler.clear();
        true
    }

    fn drafts(&self) -> Result<Vec<(u64, String)>> {
        let draft =
            |(row, tokens, prompt): (&Row, _, _)| Ok((row.sample.ticket, self.tokenizer.continuation(tokens, prompt)?));
        self.scheduler.writing().map(draft).collect()
    }
}

impl Row {
    /// The completion, if the newest token, whose text is `piece`, ends it.
    fn finish(
        &self,
        tokenizer: &Tokenizer,
        tokens: &[u32],
        prompt: usize,
        piece: &str,
        full: bool,
    ) -> Result<Option<Completion>> {
        let listens = !matches!(self.ending, Ending::Never);
        let ended = listens && tokenizer.ends_turn(tokens[tokens.len() - 1]);
        if !(full || ended || listens && self.ending.may_follow(piece)) {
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
