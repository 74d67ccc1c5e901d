//! Runs the steps of decoding that a scheduler plans: vLLM's "model runner".
//!
//! On a GPU a step is only queued, and the next can be planned and queued before this one's tokens are known.

use anyhow::{Context, Result, bail};
use candle_core::Tensor;

use super::gpu::{Decode, Receipt};
use super::{Batch, Cache, Decoder, Draw, Network, PageId, Replay};

/// No vocabulary reaches this bit. `gather_rows` in `rowwise.cu` knows it too.
const PENDING: u32 = 1 << 31;

/// What stands in a batch for the token of this draw of the step before.
pub fn pending_token(draw: usize) -> u32 {
    PENDING | draw as u32
}

/// The draw that a [`pending_token`] stands for. `None` for a real token.
pub fn pending_draw(token: u32) -> Option<usize> {
    (token & PENDING != 0).then_some((token & !PENDING) as usize)
}

#[derive(Default)]
pub struct Step {
    /// Pages to copy before the batch runs, from and to.
    pub copies: Vec<(PageId, PageId)>,
    pub batch: Batch,
    /// In the order of their rows.
    pub draws: Vec<Draw>,
}

/// A step whose tokens are yet to be fetched.
pub struct Launched(State);

enum State {
    Done(Option<Vec<u32>>),
    Queued(Receipt),
}

pub struct Runner(Mode);

enum Mode {
    /// Each step is waited for. No more than `logit_rows` of logits are held at once.
    Blocking {
        network: Network,
        cache: Cache,
        logit_rows: usize,
    },
    Queued {
        decode: Box<Decode>,
        cache: Cache,
    },
    Replayed(Replay),
}

impl Runner {
    /// A step may make `most_draws`.
    pub fn new(network: Network, pages: usize, most_draws: usize, logit_rows: usize) -> Result<Self> {
        let cache = |pages| Cache::new(&network.decoder.config, &network.decoder.backend, pages);
        Ok(Self(match Decode::new(&network, pages as PageId, most_draws)? {
            // The last page is its spare.
            Some(decode) => Mode::Queued { decode: Box::new(decode), cache: cache(pages + 1)? },
            None => Mode::Blocking { cache: cache(pages)?, network, logit_rows },
        }))
    }

    pub fn replaying(replay: Replay) -> Self {
        Self(Mode::Replayed(replay))
    }

    /// Whether one more step may be launched, with pending tokens, before the last is waited for.
    pub fn runs_ahead(&self) -> bool {
        !matches!(self.0, Mode::Blocking { .. })
    }

    pub fn launch(&mut self, step: &mut Step) -> Result<Launched> {
        Ok(Launched(match &mut self.0 {
            Mode::Queued { decode, cache } => State::Queued(decode.launch(step, cache)?),
            Mode::Replayed(replay) => State::Done(Some(replay.run(step))),
            // Inside the pool, the kernels' many short tasks pass between threads that are already awake.
            Mode::Blocking { network, cache, logit_rows } => State::Done(rayon::scope(|_| {
                cache.copy(&step.copies)?;
                let hidden = network.decoder.forward(&step.batch, cache, network.adapter.as_deref())?;
                draw(&network.decoder, &hidden, &step.draws, *logit_rows)
            })?),
        }))
    }

    /// A token for each of the step's draws.
    pub fn wait(&mut self, Launched(state): Launched) -> Result<Vec<u32>> {
        let tokens = match (state, &mut self.0) {
            (State::Done(tokens), _) => tokens,
            (State::Queued(receipt), Mode::Queued { decode, .. }) => decode.wait(receipt)?,
            (State::Queued(_), _) => bail!("the step is another runner's"),
        };
        tokens.context("the model's logits are not numbers: its weights may be damaged")
    }
}

/// Draws from one row share its logits.
fn draw(decoder: &Decoder, hidden: &Tensor, draws: &[Draw], logit_rows: usize) -> Result<Option<Vec<u32>>> {
    let by_row: Vec<&[Draw]> = draws.chunk_by(|a, b| a.row == b.row).collect();
    let mut tokens = Vec::with_capacity(draws.len());
    for chunk in by_row.chunks(logit_rows) {
        let rows = Tensor::from_iter(chunk.iter().map(|draws| draws[0].row as u32), hidden.device())?;
        let logits = decoder.logits(&hidden.index_select(&rows, 0)?)?;
        let renumbered =
            chunk.iter().enumerate().flat_map(|(row, draws)| draws.iter().map(move |draw| Draw { row, ..*draw }));
        let Some(drawn) = decoder.backend.draw(&logits, &renumbered.collect::<Vec<_>>())? else { return Ok(None) };
        tokens.extend(drawn);
    }
    Ok(Some(tokens))
}
