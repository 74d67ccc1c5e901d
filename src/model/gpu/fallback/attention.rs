//! Calls the kernels of `attention.cu`, and lists the pages that each tile of queries visits.

use std::cell::OnceCell;

use candle_core::DType::{F32, U32};
use candle_core::{Device, Result, Tensor, bail};

use super::Fallback;
use crate::model::attention::once;
use crate::model::gpu::launch::Argument::{self, Count, In, Out};
use crate::model::gpu::launch::{Grid, WARP};
use crate::model::{Batch, PAGE, PageId};

/// Queries in a tile. The kernels take a page to be as long.
const TILE: usize = 16;
const _: () = assert!(PAGE == TILE);

/// A tile, a page, that page's first position, and a bit for each of the tile's queries that has it.
type Visit = [u32; 4];

/// A batch as the kernels read it. It is sent once, and serves every layer.
pub struct Visits {
    tokens: usize,
    /// Queries of a token that share a key-value head.
    group: usize,
    /// Those that the cache must have.
    pages: usize,
    positions: Tensor,
    /// [stores, 2]: a token and its slot. Every token's own comes first, and then the echoes.
    places: Tensor,
    all: Vec<Visit>,
    by_tile: Lists,
    by_page: OnceCell<Lists>,
}

/// Visits in groups, and where each group starts, with the end of the last.
struct Lists {
    starts: Tensor,
    visits: Tensor,
}

impl Visits {
    pub fn new(batch: &Batch, group: usize, device: &Device) -> Result<Self> {
        let (queries, mut all) = (batch.len() * group, Vec::new());
        let mut seen: Vec<((u32, PageId), u32)> = Vec::new();
        for (tile, first) in (0..).zip((0..queries).step_by(TILE)) {
            for token in first / group..(first + TILE).min(queries).div_ceil(group) {
                let bits = (0..TILE).filter(|query| (first + query) / group == token).map(|query| 1 << query).sum();
                seen.extend((0..).step_by(PAGE).zip(batch.pages(token).iter().copied()).map(|page| (page, bits)));
            }
            // By position, so that a query meets its pages in one order whatever shares its tile.
            seen.sort_unstable();
            all.extend(seen.chunk_by(|a, b| a.0 == b.0).map(|same| {
                let (position, page) = same[0].0;
                [tile, page, position, same.iter().map(|(_, bits)| bits).sum()]
            }));
            seen.clear();
        }
        let places = batch.stores().flat_map(|(token, (page, place))| [token, page as usize * PAGE + place]);
        let last = all.iter().map(|visit| visit[1]).chain(batch.stores().map(|(_, (page, _))| page)).max();
        Ok(Self {
            tokens: batch.len(),
            group,
            pages: last.map_or(0, |last| last as usize + 1),
            positions: Tensor::from_iter((0..batch.len()).map(|token| batch.position(token) as u32), device)?,
            places: Tensor::from_iter(places.map(|index| index as u32), device)?.reshape(((), 2))?,
            by_tile: Lists::new(&all, 0, queries.div_ceil(TILE), device)?,
            by_page: OnceCell::new(),
            all,
        })
    }

    fn by_page(&self) -> Result<&Lists> {
        once(&self.by_page, || {
            let mut all = self.all.clone();
            all.sort_by_key(|visit| visit[1]);
            Lists::new(&all, 1, self.pages, self.places.device())
        })
    }

    /// Each token's sum over the slots that it was stored in.
    fn gather(&self, slots: &Tensor) -> Result<Tensor> {
        let (own, echoes) = (self.tokens, self.places.dim(0)? - self.tokens);
        let column = |first, count, column| self.places.narrow(0, first, count)?.get_on_dim(1, column)?.contiguous();
        let sums = slots.index_select(&column(0, own, 1)?, 0)?;
        if echoes == 0 {
            return Ok(sums);
        }
        // candle adds rows one at a time, so only the few echoes go that way.
        sums.index_add(&column(own, echoes, 0)?, &slots.index_select(&column(own, echoes, 1)?, 0)?, 0)
    }
}

impl Lists {
    /// `visits` are sorted by their `field`, which is below `count`.
    fn new(visits: &[Visit], field: usize, count: usize, device: &Device) -> Result<Self> {
        let starts = (0..=count as u32).map(|group| visits.partition_point(|visit| visit[field] < group) as u32);
        Ok(Self { starts: Tensor::from_iter(starts, device)?, visits: Tensor::new(visits.as_flattened(), device)? })
    }
}

impl Fallback<'_> {
    /// Stores `k` and `v` in one layer's `cache`, and attends.
    pub fn attend(self, visits: &Visits, cache: &[Tensor; 2], [q, k, v]: [&Tensor; 3]) -> Result<Tensor> {
        let (t, (slots, kv_heads, width), stores) = (self.0.dtype, cache[0].dims3()?, visits.places.dim(0)?);
        let (row, cells) = (kv_heads * width, q.elem_count());
        if visits.pages * PAGE > slots || [k, v].iter().any(|new| new.dims() != [visits.tokens, kv_heads, width]) {
            bail!("a batch does not fit its cache");
        }
        let [keys, values] = cache.each_ref().map(|cache| Out(cache, t, slots * row));
        let [k, v] = [k, v].map(|new| In(new, t, visits.tokens * row));
        // SAFETY: `places` names only the batch's tokens, and slots that exist. Each query is in a tile, which writes it.
        unsafe {
            let arguments =
                [keys, values, k, Count(row), v, Count(row), In(&visits.places, U32, 2 * stores), Count(row)];
            self.0.run("store", Grid::Cells(stores * row), &arguments)?;
            let y = self.0.unset(q.shape(), t)?;
            self.over(["attend_64", "attend_128"], (visits, &visits.by_tile), cache, q, &[Out(&y, t, cells)])
                .map(|()| y)
        }
    }

    /// The gradients of [`attend`](Self::attend)'s inputs. The cache must still hold them.
    pub fn attend_backward(
        self,
        visits: &Visits,
        cache: &[Tensor; 2],
        q: &Tensor,
        to_y: &Tensor,
    ) -> Result<[Tensor; 3]> {
        let (t, (_, kv_heads, width), cells) = (self.0.dtype, cache[0].dims3()?, q.elem_count());
        let (to_y, slots, notes) = (In(to_y, t, cells), (visits.pages * PAGE, kv_heads, width), 2 * cells / width);
        // SAFETY: the first kernel writes each query's gradient and notes, and the second all of each page.
        unsafe {
            let (to_q, noted) = (self.0.unset(q.shape(), t)?, self.0.unset(notes, F32)?);
            let arguments = [Out(&to_q, t, cells), Out(&noted, F32, notes), to_y];
            self.over(["to_queries_64", "to_queries_128"], (visits, &visits.by_tile), cache, q, &arguments)?;
            let (to_keys, to_values) = (self.0.unset(slots, F32)?, self.0.unset(slots, F32)?);
            let [keys, values] = [&to_keys, &to_values].map(|sums| Out(sums, F32, sums.elem_count()));
            self.over(
                ["to_pages_64", "to_pages_128"],
                (visits, visits.by_page()?),
                cache,
                q,
                &[keys, values, In(&noted, F32, notes), to_y],
            )?;
            Ok([to_q, visits.gather(&to_keys)?.to_dtype(t)?, visits.gather(&to_values)?.to_dtype(t)?])
        }
    }

    /// Runs a kernel with a warp for each group of `lists` and each key-value head. It has a name for each width.
    ///
    /// # Safety
    /// `rest` must be its arguments after the `SCENE`, with the sizes that it needs.
    unsafe fn over(
        self,
        [narrow, wide]: [&'static str; 2],
        (visits, lists): (&Visits, &Lists),
        cache: &[Tensor; 2],
        q: &Tensor,
        rest: &[Argument],
    ) -> Result<()> {
        let (t, (slots, kv_heads, width)) = (self.0.dtype, cache[0].dims3()?);
        if visits.pages * PAGE > slots {
            bail!("a batch does not fit its cache");
        }
        let q = In(q, t, visits.tokens * visits.group * kv_heads * width);
        let [keys, values] = cache.each_ref().map(|cache| In(cache, t, slots * kv_heads * width));
        let indexes = [&visits.positions, &lists.starts, &lists.visits].map(|all| In(all, U32, all.elem_count()));
        let arguments = [&[q, keys, values], &indexes[..], &[Count(visits.tokens), Count(visits.group)], rest].concat();
        let name = match width {
            64 => narrow,
            128 => wide,
            _ => bail!("no kernel takes heads of {width} dimensions"),
        };
        let grid = Grid::Blocks { blocks: [lists.starts.dim(0)? - 1, kv_heads], threads: WARP };
        // SAFETY: the visits name only the batch's tiles, and pages that exist. The name holds the width.
        unsafe { self.0.run(name, grid, &arguments) }
    }
}
