//! Calls the kernels of `cache.cu` and `attention.cu`.

use std::cell::OnceCell;

use candle_core::DType::F32;
use candle_core::{Result, Tensor, bail};

use super::indexes::{Packed, view};
use super::launch::Argument::{self, Count, In, Null, Out, Real, Words};
use super::launch::{Grid, Launcher, WARP};
use super::{Fused, Indexes, VECTOR};
use crate::model::attention::once;
use crate::model::{Backend, Batch, Config, PAGE};

/// The widths of head that have kernels.
pub const WIDTHS: [usize; 2] = [64, 128];

/// Queries in a tile. The kernels take a page to be as long.
const TILE: usize = 16;
const _: () = assert!(PAGE == TILE);

/// Warps in a block, unless they share one tile among `MOST_SPLITS`.
const BLOCK_WARPS: usize = 4;
const MOST_SPLITS: usize = 8;

/// The name of a kernel, for the width of a model's heads.
macro_rules! kernel {
    ($name:literal, $config:expr) => {
        if $config.head_width == WIDTHS[0] { concat!($name, "_64") } else { concat!($name, "_128") }
    };
}

/// Attention for one batch, at any layer.
pub struct FusedAttention<'a> {
    gpu: Launcher<'a>,
    config: &'a Config,
    indexes: Indexes,
    /// Of rope's angles, as [tokens, width / 2] in f32.
    cos: Tensor,
    sin: Tensor,
    readers: OnceCell<Readers>,
}

/// For each page, the runs of tokens that read it.
struct Readers {
    /// Where each page's runs start, with the end of the last.
    starts: Tensor,
    /// [runs, 3]: the first token, their number, and how many of the page's keys the first sees.
    runs: Tensor,
}

/// How the forward pass is dealt to warps.
struct Tiling {
    tile_tokens: usize,
    /// Warps that share a tile's pages.
    splits: usize,
}

impl<'a> FusedAttention<'a> {
    /// The backend's kernels, if it has them for this model's heads.
    pub fn kernels(backend: &'a Backend, config: &Config) -> Option<Launcher<'a>> {
        let fits = WIDTHS.contains(&config.head_width) && config.heads / config.kv_heads <= TILE;
        backend.gpu(Fused::Attention, backend.dtype()).filter(|_| fits)
    }

    /// `gpu` is what [`kernels`](Self::kernels) gave.
    pub fn new(gpu: Launcher<'a>, config: &'a Config, indexes: Indexes) -> Result<Self> {
        let (tokens, pairs) = (indexes.tokens(), config.head_width / 2);
        let cells = tokens * pairs;
        // SAFETY: each thread reads a position and a frequency, and writes one cell of each result.
        unsafe {
            let cos = gpu.unset((tokens, pairs), F32)?;
            let sin = gpu.unset((tokens, pairs), F32)?;
            let arguments = [
                Out(&cos, F32, cells),
                Out(&sin, F32, cells),
                Argument::indexes(&indexes.positions),
                Words(&indexes.frequencies, candle_core::DType::U32, pairs),
                Count(pairs),
            ];
            gpu.run("rope_angles", Grid::Cells(cells), &arguments)?;
            Ok(Self { gpu, config, indexes, cos, sin, readers: OnceCell::new() })
        }
    }

    /// Norms and rotates the projected `qkv`, and stores its keys and values in one layer's cache. Gives the queries.
    pub fn rope_store(&self, qkv: &Tensor, norms: &[Option<Tensor>; 2], cache: &[Tensor; 2]) -> Result<Tensor> {
        let Self { gpu, config, indexes, .. } = self;
        let t = gpu.dtype;
        let cache_cells = self.cache_cells(cache)?;
        let norms = norms.each_ref().map(|norm| norm.as_ref().map_or(Null, |norm| In(norm, t, config.head_width)));
        // SAFETY: the indexes name only pages that the cache has, and every query is written.
        unsafe {
            let q = gpu.unset((indexes.tokens(), config.heads, config.head_width), t)?;
            let arguments = [
                &[Out(&q, t, self.query_cells())][..],
                &cache.each_ref().map(|cache| Out(cache, t, cache_cells)),
                &[In(qkv, t, self.qkv_cells())],
                &norms,
                &self.rope_arguments(),
                &[Real(config.norm_epsilon)],
            ];
            gpu.run(kernel!("rope_store", config), self.rope_grid(), &arguments.concat())?;
            Ok(q)
        }
    }

    /// [tokens, heads, width], like `q`.
    pub fn attend(&self, q: &Tensor, cache: &[Tensor; 2]) -> Result<Tensor> {
        let Self { gpu, config, .. } = self;
        let Tiling { tile_tokens, splits } = self.tiling();
        let tiles = self.indexes.tokens().div_ceil(tile_tokens);
        let (blocks, warps) = if splits == 1 { (tiles.div_ceil(BLOCK_WARPS), BLOCK_WARPS) } else { (tiles, splits) };
        let grid = Grid::Blocks { blocks: [blocks, config.kv_heads], threads: warps * WARP };
        // SAFETY: the indexes name only pages that the cache has. Each query is in a tile, which writes it.
        unsafe {
            let y = gpu.unset(q.shape(), gpu.dtype)?;
            let mut arguments = self.tile_arguments(q, cache, tile_tokens)?;
            arguments.extend([Out(&y, gpu.dtype, self.query_cells()), Count(splits)]);
            gpu.run(kernel!("attend", config), grid, &arguments)?;
            Ok(y)
        }
    }

    /// The gradient of `qkv` as it is after its norms, from that of the output. The cache must still hold `batch`.
    pub fn backward(&self, batch: &Batch, q: &Tensor, cache: &[Tensor; 2], grad_y: &Tensor) -> Result<Tensor> {
        let Self { gpu, config, indexes, .. } = self;
        let (t, query_cells) = (gpu.dtype, self.query_cells());
        let grad_y = In(grad_y, t, query_cells);
        let summary_cells = 2 * indexes.tokens() * config.heads;
        let cache_cells = self.cache_cells(cache)?;
        let readers = once(&self.readers, || Readers::upload(batch, gpu))?;
        let threads = BLOCK_WARPS * WARP;
        // SAFETY: the first kernel writes every query's gradient and summary, the next two all of every page that the
        // batch uses, and the last all of its result. The indexes and the readers come from the same batch.
        unsafe {
            let grad_q = gpu.unset(q.shape(), t)?;
            let summaries = gpu.unset(summary_cells, F32)?;
            let tile_tokens = TILE / self.group();
            let blocks = [indexes.tokens().div_ceil(tile_tokens * BLOCK_WARPS), config.kv_heads];
            let mut arguments = self.tile_arguments(q, cache, tile_tokens)?;
            arguments.extend([Out(&grad_q, t, query_cells), Out(&summaries, F32, summary_cells), grad_y]);
            gpu.run(kernel!("grad_queries", config), Grid::Blocks { blocks, threads }, &arguments)?;

            let grad_cache = [gpu.unset(cache_cells, F32)?, gpu.unset(cache_cells, F32)?];
            let blocks = [indexes.pages_needed, config.kv_heads];
            for (name, grad) in [kernel!("grad_keys", config), kernel!("grad_values", config)].iter().zip(&grad_cache) {
                let arguments = [
                    Out(grad, F32, cache_cells),
                    In(q, t, query_cells),
                    In(&cache[0], t, cache_cells),
                    In(&cache[1], t, cache_cells),
                    grad_y,
                    In(&summaries, F32, summary_cells),
                    Words(&readers.starts, candle_core::DType::U32, indexes.pages_needed + 1),
                    Argument::indexes(&readers.runs),
                    Count(self.group()),
                ];
                gpu.run(name, Grid::Blocks { blocks, threads }, &arguments)?;
            }

            let grad_qkv = gpu.unset((indexes.tokens(), config.heads + 2 * config.kv_heads, config.head_width), t)?;
            let arguments = [
                &[Out(&grad_qkv, t, self.qkv_cells()), In(&grad_q, t, query_cells)][..],
                &grad_cache.each_ref().map(|grad| In(grad, F32, cache_cells)),
                &self.rope_arguments(),
            ];
            gpu.run(kernel!("rope_store_backward", config), self.rope_grid(), &arguments.concat())?;
            Ok(grad_qkv)
        }
    }

    /// Full tiles share the most pages, but a small batch must be cut finer to keep the GPU's memory busy.
    fn tiling(&self) -> Tiling {
        // The warps that fit on the GPU at once, as their registers allow.
        let resident = self.gpu.gpu.multiprocessors * 1024 / self.config.head_width;
        let tiles = |tile_tokens: usize| self.indexes.tokens().div_ceil(tile_tokens) * self.config.kv_heads;
        let mut tile_tokens = TILE / self.group();
        while tile_tokens > 1 && 2 * tiles(tile_tokens) * MOST_SPLITS <= resident {
            tile_tokens = tile_tokens.div_ceil(2);
        }
        let splits = match tiles(tile_tokens) {
            tiles if tiles * MOST_SPLITS <= resident => MOST_SPLITS,
            tiles if tiles * 2 <= resident => BLOCK_WARPS,
            _ => 1,
        };
        Tiling { tile_tokens, splits }
    }

    /// Query heads that share a key-value head.
    fn group(&self) -> usize {
        self.config.heads / self.config.kv_heads
    }

    fn query_cells(&self) -> usize {
        self.indexes.tokens() * self.config.qkv_widths()[0]
    }

    fn qkv_cells(&self) -> usize {
        self.indexes.tokens() * self.config.qkv_widths().iter().sum::<usize>()
    }

    /// The values in one layer's keys. It fails unless they have room for the batch.
    fn cache_cells(&self, [keys, _]: &[Tensor; 2]) -> Result<usize> {
        let (slots, kv_heads, width) = keys.dims3()?;
        if slots < self.indexes.pages_needed * PAGE
            || (kv_heads, width) != (self.config.kv_heads, self.config.head_width)
        {
            bail!("a batch does not fit its cache");
        }
        Ok(keys.elem_count())
    }

    /// A thread for each two vectors of `qkv`.
    fn rope_grid(&self) -> Grid {
        Grid::Cells(self.qkv_cells() / (2 * VECTOR))
    }

    /// What rope's two kernels both take, from the cosines to the number of key-value heads.
    fn rope_arguments(&self) -> Vec<Argument<'_>> {
        let angles = [&self.cos, &self.sin].map(|angles| In(angles, F32, angles.elem_count()));
        let heads = [Count(self.config.heads), Count(self.config.kv_heads)];
        [&angles[..], &self.indexes.arguments(), &self.indexes.echo_arguments(), &heads].concat()
    }

    /// A kernel's `TILES`.
    fn tile_arguments<'b>(
        &'b self,
        q: &'b Tensor,
        cache: &'b [Tensor; 2],
        tile_tokens: usize,
    ) -> Result<Vec<Argument<'b>>> {
        let (t, cache_cells) = (self.gpu.dtype, self.cache_cells(cache)?);
        let tensors = [In(q, t, self.query_cells()), In(&cache[0], t, cache_cells), In(&cache[1], t, cache_cells)];
        let counts = [self.indexes.tokens(), self.group(), tile_tokens].map(Count);
        Ok([tensors, self.indexes.arguments(), counts].concat())
    }
}

impl Readers {
    fn upload(batch: &Batch, gpu: &Launcher) -> Result<Self> {
        let mut by_page = vec![Vec::new(); batch.pages_needed()];
        for run in batch.runs() {
            let first_position = batch.position(run.start);
            for (page_position, &page) in (0usize..).step_by(PAGE).zip(batch.pages(run.end - 1)) {
                let too_early = page_position.saturating_sub(first_position);
                let seen = first_position + too_early + 1 - page_position;
                by_page[page as usize]
                    .push([run.start + too_early, run.len() - too_early, seen].map(|word| word as u32));
            }
        }
        let ends = by_page.iter().scan(0, |end, runs| {
            *end += runs.len() as u32;
            Some(*end)
        });
        let mut words = Packed::default();
        let starts = words.push([0].into_iter().chain(ends));
        let runs = words.push(by_page.iter().flatten().flatten().copied());
        let words = words.upload(gpu.device)?;
        Ok(Self { starts: view(&words, &starts)?, runs: view(&words, &runs)? })
    }
}

impl Launcher<'_> {
    /// `cache` is [2 × layers, slots, key-value heads, width], and `copies` is pairs of pages: from, and to.
    ///
    /// # Safety
    /// The cache must have those pages.
    pub(super) unsafe fn copy_pages(self, cache: &Tensor, copies: &Tensor) -> Result<()> {
        let (parts, slots, kv_heads, width) = cache.dims4()?;
        let arguments = [
            Out(cache, self.dtype, cache.elem_count()),
            Argument::indexes(copies),
            Count(slots / PAGE),
            Count(self.vectors(PAGE * kv_heads * width)?),
        ];
        let grid = Grid::Blocks { blocks: [copies.elem_count() / 2, parts], threads: BLOCK_WARPS * WARP };
        // SAFETY: each block stays within its two pages.
        unsafe { self.run("copy_pages", grid, &arguments) }
    }
}
