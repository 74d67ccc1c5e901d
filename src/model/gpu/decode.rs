//! Steps of decoding that the host does not wait for.
//!
//! A step's indexes go up in one copy, its tokens come back in one, and the next step reads them where they are. A small
//! step is a graph, since launching its kernels one by one would take longer than running them.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use candle_core::{DType, Tensor};

use super::driver::{Graph, Staging};
use super::indexes::{IndexPlaces, Packed, view};
use super::sampling::{DRAW_WORDS, all_drawn, draw_words};
use super::scratch::Scratch;
use super::{Fused, FusedAttention, Gpu, Launcher, Section};
use crate::model::attention::Attention;
use crate::model::decoder::Pass;
use crate::model::runner::pending_draw;
use crate::model::{Backend, Cache, Kernels, Network, PageId, Step};

/// A step of more tokens keeps the GPU busy for longer than its launches take.
const MOST_GRAPH_ROWS: usize = 1024;

pub struct Decode {
    network: Network,
    /// The network's, with results going to `scratch`.
    backend: Backend,
    scratch: Arc<Scratch>,
    /// A page that no sequence has, for the tokens that pad a graph's batch.
    spare_page: PageId,
    /// The indexes of the step that runs.
    input: Tensor,
    /// The tokens of the last step that ran.
    drawn: Tensor,
    /// Steps take these in turn, so that one can be filled while the other is in use.
    staging: [Option<(usize, Box<dyn Staging>)>; 2],
    launched: usize,
    /// By their rows.
    graphs: HashMap<usize, Box<dyn Graph>>,
    words: Packed,
}

/// For fetching a step's tokens. It is good until the step after the next is launched.
pub struct Receipt {
    turn: usize,
    draws: usize,
}

/// The places of a step's lists in its input.
pub struct Places {
    tokens: Range<usize>,
    /// For each draw, its row of the batch.
    rows: Range<usize>,
    draws: Range<usize>,
    indexes: IndexPlaces,
    copies: Range<usize>,
}

impl Decode {
    /// `None` unless the model's every operation has a kernel: a graph would leave any other out.
    pub fn new(network: &Network, spare_page: PageId, most_draws: usize) -> Result<Option<Self>> {
        let (config, backend) = (&network.decoder.config, &network.decoder.backend);
        let Some(launcher) = FusedAttention::kernels(backend, config) else { return Ok(None) };
        let is_fused = Fused::IN_DECODING
            .iter()
            .chain([&Fused::Decoding])
            .all(|&fused| backend.gpu(fused, launcher.dtype).is_some())
            && launcher.norms_rows(config.hidden)
            && launcher.takes_rows(config.intermediate);
        if !is_fused {
            return Ok(None);
        }
        let scratch = Arc::new(Scratch::default());
        let gpu = Gpu { scratch: Some(scratch.clone()), ..launcher.gpu.clone() };
        Ok(Some(Self {
            network: network.clone(),
            backend: Backend { kernels: Kernels::Gpu(gpu), ..backend.clone() },
            scratch,
            spare_page,
            input: Tensor::zeros(1 << 16, DType::U32, &backend.device)?,
            drawn: Tensor::zeros(most_draws.max(MOST_GRAPH_ROWS), DType::U32, &backend.device)?,
            staging: [None, None],
            launched: 0,
            graphs: HashMap::new(),
            words: Packed::default(),
        }))
    }

    /// Queues the step. Its batch may gain padding.
    pub fn launch(&mut self, step: &mut Step, cache: &mut Cache) -> Result<Receipt> {
        self.check_bounds(step, cache)?;
        let graph_rows = graph_rows(step.batch.len().max(step.draws.len()));
        if let Some(rows) = graph_rows {
            (step.batch.len()..rows).for_each(|_| step.batch.push(&[0], 0, &[self.spare_page]));
        }
        let frequencies = &self.network.decoder.config.frequencies;
        let places = pack_step(step, graph_rows.unwrap_or(step.draws.len()), frequencies, &mut self.words);
        let turn = self.launched % 2;
        self.launched += 1;
        self.upload(turn)?;

        let launcher = self.launcher()?;
        // SAFETY: `check_bounds` has seen the pages.
        unsafe { launcher.copy_pages(cache.whole()?, &view(&self.input, &places.copies)?) }?;
        match graph_rows {
            None => self.forward(step, &places, cache)?,
            Some(rows) => {
                if !self.graphs.contains_key(&rows) {
                    let calls = self.scratch.record(|| self.forward(step, &places, cache))?;
                    // SAFETY: each later step of these rows has its lists in the same places, and has passed
                    // `check_bounds`.
                    let graph = unsafe { launcher.gpu.driver.graph(calls) }?;
                    self.graphs.insert(rows, graph);
                }
                self.graphs[&rows].launch()?;
            }
        }
        let drawn = self.drawn.narrow(0, 0, step.draws.len())?;
        self.staging(turn)?.download(&drawn)?;
        Ok(Receipt { turn, draws: step.draws.len() })
    }

    /// A token for each of the step's draws. `None` if the logits held a NaN.
    pub fn wait(&mut self, Receipt { turn, draws }: Receipt) -> Result<Option<Vec<u32>>> {
        let tokens = self.staging(turn)?.wait()?;
        ensure!(tokens.len() == draws, "a step's tokens were fetched too late");
        Ok(all_drawn(tokens))
    }

    /// The kernels trust their indexes, and a graph skips the checks that each launch makes.
    fn check_bounds(&self, Step { batch, copies, draws }: &Step, cache: &Cache) -> Result<()> {
        let most_draws = self.drawn.elem_count();
        let pages = self.spare_page as usize;
        let fits = pages < cache.pages()
            && batch.pages_needed() <= pages
            && batch.stores().count() == batch.len()
            && copies.iter().all(|&(from, to)| (from.max(to) as usize) < pages)
            && draws.len() <= most_draws
            && draws.iter().all(|draw| draw.row < batch.len())
            && batch.tokens().iter().all(|&token| pending_draw(token).is_none_or(|draw| draw < most_draws));
        ensure!(fits, "a step of decoding does not fit its engine");
        Ok(())
    }

    fn upload(&mut self, turn: usize) -> Result<()> {
        if self.input.elem_count() < self.words.0.len() {
            self.input = Tensor::zeros((2 * self.words.0.len()).next_power_of_two(), DType::U32, &self.backend.device)?;
            // They read the old one.
            self.graphs.clear();
        }
        let needed = self.input.elem_count().max(self.drawn.elem_count());
        let staging = match self.staging[turn].take().filter(|(room, _)| *room >= needed) {
            Some(staging) => staging,
            None => (needed, self.launcher()?.gpu.driver.staging(needed)?),
        };
        Ok(self.staging[turn].insert(staging).1.upload(&self.words.0, &self.input)?)
    }

    /// From the tokens' ids to the next tokens'.
    fn forward(&self, step: &Step, places: &Places, cache: &mut Cache) -> Result<()> {
        let (decoder, launcher) = (&*self.network.decoder, self.launcher()?);
        let list = |place| view(&self.input, place);
        self.backend.enter(Section::Input);
        // SAFETY: `check_bounds` has seen the pending tokens.
        let embedded = unsafe { launcher.gather_rows(&decoder.embedding, &list(&places.tokens)?, &self.drawn) }?;
        let fused = FusedAttention::new(launcher, &decoder.config, places.indexes.on_device(&self.input)?)?;
        let attention = Attention::fused(fused, &step.batch, cache);
        let mut pass = Pass { decoder, backend: &self.backend, adapter: self.network.adapter.as_deref(), attention };
        let hidden = pass.run(embedded, |_, _| ())?.normed;
        if places.rows.is_empty() {
            return Ok(());
        }
        // SAFETY: no row of a batch is marked as pending.
        let hidden = unsafe { launcher.gather_rows(&hidden, &list(&places.rows)?, &self.drawn) }?;
        let head = decoder.output_head()?.dense_weight().context("the output head is not on the GPU")?;
        let logits = launcher.padded_product(&hidden, &head.t()?)?;
        let drawn = self.drawn.narrow(0, 0, places.rows.len())?;
        Ok(launcher.draw_each_row(&drawn, &logits, decoder.config.vocabulary, &list(&places.draws)?)?)
    }

    fn launcher(&self) -> Result<Launcher<'_>> {
        FusedAttention::kernels(&self.backend, &self.network.decoder.config).context("the GPU has no kernels")
    }

    fn staging(&mut self, turn: usize) -> Result<&mut Box<dyn Staging>> {
        self.staging[turn].as_mut().map(|(_, staging)| staging).context("no step has been launched")
    }
}

/// Lists whose lengths vary between steps of one graph come last. Padding draws greedily from the first row.
pub fn pack_step(step: &Step, padded_draws: usize, frequencies: &[f32], words: &mut Packed) -> Places {
    let Step { batch, copies, draws } = step;
    let padding = padded_draws - draws.len();
    let zeros = |count| std::iter::repeat_n(0, count);
    words.0.clear();
    Places {
        tokens: words.push(batch.tokens().iter().copied()),
        rows: words.push(draws.iter().map(|draw| draw.row as u32).chain(zeros(padding))),
        draws: words.push(draws.iter().flat_map(draw_words).chain(zeros(padding * DRAW_WORDS))),
        indexes: IndexPlaces::pack(batch, frequencies, words),
        copies: words.push(copies.iter().flat_map(|&(from, to)| [from, to])),
    }
}

/// The rows of the graph that runs a step of this many. There are few sizes, and beyond the smallest none pads by more
/// than an eighth.
fn graph_rows(rows: usize) -> Option<usize> {
    let granule = (rows.next_power_of_two() / 16).max(8);
    (rows <= MOST_GRAPH_ROWS).then(|| rows.next_multiple_of(granule))
}
