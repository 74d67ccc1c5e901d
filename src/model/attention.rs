//! The key-value cache, and attention over it in its portable form.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use candle_core::{D, DType, Device, Result, Tensor};

use super::gpu::{Fused, Launcher, Visits, WIDTHS};
use super::ops::{pull, with_slices};
use super::{Backend, Batch, Config, Forest, PAGE, PageId, cpu};
use crate::domain::Precision;

/// Tokens that attend together in the portable form. Each chunk gathers only the pages that its tokens see.
const CHUNK: usize = 64;

/// The storage of pages. Which tokens a page holds is its user's business.
pub struct Cache(Storage);

enum Storage {
    Packed(cpu::Pages),
    /// For each layer, its keys and its values, as [slots, key-value heads, width].
    Tensors(Vec<[Tensor; 2]>),
}

impl Cache {
    pub fn new(config: &Config, backend: &Backend, pages: usize) -> Result<Self> {
        if backend.has_cpu_kernels() {
            return Ok(Self(Storage::Packed(cpu::Pages::new(config, backend.precision, pages))));
        }
        let slots =
            || Tensor::zeros((pages * PAGE, config.kv_heads, config.head_width), backend.dtype(), &backend.device);
        Ok(Self(Storage::Tensors((0..config.layers).map(|_| Ok([slots()?, slots()?])).collect::<Result<_>>()?)))
    }

    pub fn page_bytes(config: &Config, precision: Precision) -> usize {
        let value = if precision == Precision::F32 { 4 } else { 2 };
        PAGE * config.layers * 2 * config.kv_heads * config.head_width.next_multiple_of(cpu::LANES) * value
    }

    /// Copies pages, each from the first of its pair to the second, as if in turn.
    pub fn copy(&mut self, copies: &[(PageId, PageId)]) -> Result<()> {
        match &mut self.0 {
            Storage::Packed(pages) => copies.iter().for_each(|&(from, to)| pages.copy(from, to)),
            Storage::Tensors(_) if copies.is_empty() => {}
            Storage::Tensors(layers) => {
                // All go at once, so each page's last contents are traced to where they were before any copy.
                let mut origins = BTreeMap::new();
                for &(from, to) in copies {
                    origins.insert(to, *origins.get(&from).unwrap_or(&from));
                }
                let (device, width) = (layers[0][0].device(), PAGE * layers[0][0].stride()[0]);
                let from = Tensor::from_iter(origins.values().copied(), device)?;
                let to = Tensor::from_iter(origins.keys().copied(), device)?.unsqueeze(1)?;
                let to = to.broadcast_as((origins.len(), width))?.contiguous()?;
                for slots in layers.iter().flatten() {
                    let pages = slots.reshape(((), width))?;
                    pages.scatter_set(&to, &pages.index_select(&from, 0)?, 0)?;
                }
            }
        }
        Ok(())
    }
}

/// Attention for one batch, at any layer.
pub(super) struct Attention<'a> {
    backend: &'a Backend,
    batch: &'a Batch,
    cache: &'a mut Cache,
    plan: OnceCell<Plan>,
    visits: OnceCell<Visits>,
}

impl<'a> Attention<'a> {
    pub fn new(backend: &'a Backend, batch: &'a Batch, cache: &'a mut Cache) -> Self {
        Self { backend, batch, cache, plan: OnceCell::new(), visits: OnceCell::new() }
    }

    /// Stores `k` and `v`, and attends. All three are [tokens, heads, width], and so is the result.
    pub fn attend(&mut self, layer: usize, q: &Tensor, k: &Tensor, v: &Tensor) -> Result<Tensor> {
        let cache = match &mut self.cache.0 {
            Storage::Packed(pages) => {
                let attended = with_slices([q, k, v], |qkv| pages.attend(layer, self.batch, qkv))?;
                return Tensor::from_vec(attended, q.shape(), &Device::Cpu);
            }
            Storage::Tensors(layers) => layers[layer].clone(),
        };
        if let Some((gpu, visits)) = self.fused(q, k)? {
            return gpu.attend(visits, &cache, [q, k, v]);
        }
        let plan = self.plan()?;
        let all = |slots: &Tensor, new: &Tensor| {
            let places = plan.slots.broadcast_as(new.shape())?.contiguous()?;
            slots.scatter_set(&places, &new.contiguous()?, 0)?;
            match &plan.past {
                Some(past) => Tensor::cat(&[new, &slots.index_select(past, 0)?], 0),
                None => Ok(new.clone()),
            }
        };
        plan.attend(q, &all(&cache[0], k)?, &all(&cache[1], v)?)
    }

    /// The gradients of [`attend`](Self::attend)'s inputs, from that of its output. `forest` holds this batch.
    pub fn backward(&self, layer: usize, forest: &Forest, qkv: [&Tensor; 3], gradient: &Tensor) -> Result<[Tensor; 3]> {
        if let Storage::Tensors(layers) = &self.cache.0 {
            return match self.fused(qkv[0], qkv[1])? {
                Some((gpu, visits)) => gpu.attend_backward(visits, &layers[layer], qkv[0], gradient),
                None => pull(qkv, gradient, |[q, k, v]| self.plan()?.attend(q, k, v)),
            };
        }
        let [q, k, v] = qkv;
        let (_, kv_heads, width) = k.dims3()?;
        let kernel =
            |[q, k, v, gradient]: [&[f32]; 4]| cpu::attention_backward(forest, [q, k, v], gradient, kv_heads, width);
        let [to_q, to_k, to_v] = with_slices([q, k, v, gradient], kernel)?;
        let tensor = |values, like: &Tensor| Tensor::from_vec(values, like.shape(), &Device::Cpu);
        Ok([tensor(to_q, q)?, tensor(to_k, k)?, tensor(to_v, v)?])
    }

    /// The GPU's kernels, if it has them for these queries and keys.
    fn fused(&self, q: &Tensor, k: &Tensor) -> Result<Option<(Launcher<'a>, &Visits)>> {
        let ((_, heads, width), kv_heads) = (q.dims3()?, k.dim(1)?);
        let gpu = self.backend.gpu(Fused::Attention, q).filter(|_| WIDTHS.contains(&width));
        let visits = || once(&self.visits, || Visits::new(self.batch, heads / kv_heads, q.device()));
        gpu.map(|gpu| Ok((gpu, visits()?))).transpose()
    }

    fn plan(&self) -> Result<&Plan> {
        once(&self.plan, || Plan::new(self.batch, &self.backend.device))
    }
}

pub(super) fn once<T>(cell: &OnceCell<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    cell.get().map_or_else(|| make().map(|made| cell.get_or_init(|| made)), Ok)
}

/// Who sees whom. Keys are numbered with the batch's own tokens first, so that gradients reach them, then `past`.
struct Plan {
    /// The slot of each of the batch's tokens, as [tokens, 1, 1].
    slots: Tensor,
    /// The slots from earlier batches that this one reads.
    past: Option<Tensor>,
    chunks: Vec<Chunk>,
}

struct Chunk {
    tokens: Range<usize>,
    /// The keys that any of these tokens sees.
    keys: Tensor,
    /// [tokens, keys]: 0 where a token sees a key, else −∞.
    mask: Tensor,
}

impl Plan {
    fn new(batch: &Batch, device: &Device) -> Result<Self> {
        let seen = |token: usize| {
            let slots = batch.pages(token).iter().flat_map(|&page| page * PAGE as u32..(page + 1) * PAGE as u32);
            slots.take(batch.position(token) + 1)
        };
        let slot = |(page, place): (PageId, usize)| page * PAGE as u32 + place as u32;
        let mut slots: Vec<u32> = (0..batch.len()).map(|token| slot(batch.slot(token))).collect();
        let mut key_of: HashMap<u32, u32> = batch.stores().map(|(token, place)| (slot(place), token as u32)).collect();
        let mut chunks = Vec::new();
        for first in (0..batch.len()).step_by(CHUNK) {
            let tokens = first..batch.len().min(first + CHUNK);
            let mut columns: Vec<u32> = tokens.clone().flat_map(seen).collect();
            columns.sort_unstable();
            columns.dedup();
            let mut mask = vec![f32::NEG_INFINITY; tokens.len() * columns.len()];
            for (row, token) in mask.chunks_mut(columns.len()).zip(tokens.clone()) {
                seen(token).for_each(|slot| row[columns.partition_point(|&column| column < slot)] = 0.0);
            }
            let keys = columns.iter().map(|&slot| {
                *key_of.entry(slot).or_insert_with(|| {
                    slots.push(slot);
                    slots.len() as u32 - 1
                })
            });
            let mask = Tensor::from_vec(mask, (tokens.len(), columns.len()), device)?;
            chunks.push(Chunk { tokens, keys: Tensor::from_iter(keys, device)?, mask });
        }
        let (own, past) = slots.split_at(batch.len());
        let past = (!past.is_empty()).then(|| Tensor::new(past, device)).transpose()?;
        Ok(Self { slots: Tensor::from_slice(own, (own.len(), 1, 1), device)?, past, chunks })
    }

    fn attend(&self, q: &Tensor, keys: &Tensor, values: &Tensor) -> Result<Tensor> {
        let ((_, heads, width), kv_heads) = (q.dims3()?, keys.dim(1)?);
        let (keys, values) = (keys.contiguous()?, values.contiguous()?);
        let chunk = |chunk: &Chunk| {
            let tokens = chunk.tokens.len();
            // [key-value heads, keys, width]
            let gather = |all: &Tensor| all.index_select(&chunk.keys, 0)?.transpose(0, 1)?.contiguous();
            // [key-value heads, group × tokens, width]
            let queries = q.narrow(0, chunk.tokens.start, tokens)?.transpose(0, 1)?.reshape((kv_heads, (), width))?;
            let scores = queries.contiguous()?.matmul(&gather(&keys)?.t()?)?.to_dtype(DType::F32)?;
            let scores = (scores / (width as f64).sqrt())?.reshape((heads, tokens, ()))?.broadcast_add(&chunk.mask)?;
            let weights = scores.broadcast_sub(&scores.detach().max_keepdim(D::Minus1)?)?.exp()?;
            let weights = weights.broadcast_div(&weights.sum_keepdim(D::Minus1)?)?.to_dtype(q.dtype())?;
            let mixed = weights.reshape((kv_heads, heads / kv_heads * tokens, ()))?.matmul(&gather(&values)?)?;
            mixed.reshape((heads, tokens, width))?.transpose(0, 1)
        };
        Tensor::cat(&self.chunks.iter().map(chunk).collect::<Result<Vec<_>>>()?, 0)
    }
}
