//! The attention block between its two projections: norms on heads, rope, the store to the cache, and attention itself.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::ops::Range;

use candle_core::{Context, D, DType, Device, Result, Tensor};

use super::cache::Storage;
use super::gpu::{Fallback, FusedAttention, Indexes, Visits};
use super::ops::{pull, with_slices};
use super::{Backend, Batch, Cache, Config, Forest, PAGE, PageId, cpu};

/// Tokens that attend together in the portable form. Each chunk gathers only the pages that its tokens see.
const CHUNK: usize = 64;

/// Attention for one batch, at any layer.
pub(super) struct Attention<'a> {
    pub batch: &'a Batch,
    cache: &'a mut Cache,
    form: Form<'a>,
}

enum Form<'a> {
    Fused(FusedAttention<'a>),
    /// The CPU kernels, a GPU's fallback, or the portable form.
    Stepwise(Stepwise<'a>),
}

struct Stepwise<'a> {
    backend: &'a Backend,
    config: &'a Config,
    /// Of rope's angles, as [tokens, 1, width / 2] in f32.
    cos: Tensor,
    sin: Tensor,
    plan: OnceCell<Plan>,
    visits: OnceCell<Visits>,
}

/// What attention gives, and what its backward pass needs. All are [tokens, heads, width].
pub(super) struct Attended {
    pub output: Tensor,
    /// After rope.
    queries: Tensor,
    /// The keys after rope, and the values. The GPU's kernels read them from the cache instead.
    keys_and_values: Option<[Tensor; 2]>,
}

impl<'a> Attention<'a> {
    pub fn new(backend: &'a Backend, config: &'a Config, batch: &'a Batch, cache: &'a mut Cache) -> Result<Self> {
        if let Some(gpu) = FusedAttention::kernels(backend, config) {
            let indexes = Indexes::upload(batch, &config.frequencies, &backend.device)?;
            return Ok(Self::fused(FusedAttention::new(gpu, config, indexes)?, batch, cache));
        }
        // Always in f32: a bf16 cannot tell positions apart beyond 256.
        let positions = (0..batch.len()).map(|token| batch.position(token) as f32);
        let angles = positions.flat_map(|position| config.frequencies.iter().map(move |rate| position * rate));
        let (sin, cos): (Vec<f32>, Vec<f32>) = angles.map(f32::sin_cos).unzip();
        let tensor = |values| Tensor::from_vec(values, (batch.len(), 1, ()), &backend.device);
        let stepwise = Stepwise {
            backend,
            config,
            cos: tensor(cos)?,
            sin: tensor(sin)?,
            plan: OnceCell::new(),
            visits: OnceCell::new(),
        };
        Ok(Self { batch, cache, form: Form::Stepwise(stepwise) })
    }

    /// `fused` must hold the indexes of `batch`.
    pub fn fused(fused: FusedAttention<'a>, batch: &'a Batch, cache: &'a mut Cache) -> Self {
        Self { batch, cache, form: Form::Fused(fused) }
    }

    /// `qkv` is [tokens, heads + 2 × key-value heads, width], as projected. `norms` are for the queries and the keys.
    pub fn forward(&mut self, layer: usize, qkv: &Tensor, norms: &[Option<Tensor>; 2]) -> Result<Attended> {
        let stepwise = match &self.form {
            Form::Stepwise(stepwise) => stepwise,
            Form::Fused(fused) => {
                let cache = self.cache.layer(layer)?;
                let queries = fused.rope_store(qkv, norms, &cache)?;
                return Ok(Attended { output: fused.attend(&queries, &cache)?, queries, keys_and_values: None });
            }
        };
        let [q, k, v] = stepwise.config.split_heads(qkv)?;
        let q = stepwise.rotate(&q, norms[0].as_ref())?;
        let k = stepwise.rotate(&k, norms[1].as_ref())?;
        let output = if let Storage::Packed(pages) = &mut self.cache.storage {
            let output = with_slices([&q, &k, &v], |qkv| pages.attend(layer, self.batch, qkv))?;
            Tensor::from_vec(output, q.shape(), &Device::Cpu)?
        } else if let Some(fallback) = Fallback::for_attention(stepwise.backend, stepwise.config) {
            fallback.attend(stepwise.visits(self.batch)?, &self.cache.layer(layer)?, [&q, &k, &v])?
        } else {
            let plan = stepwise.plan(self.batch)?;
            let [keys, values] = self.cache.layer(layer)?;
            plan.attend(&q, &plan.store(&keys, &k)?, &plan.store(&values, &v)?)?
        };
        Ok(Attended { output, queries: q, keys_and_values: Some([k, v]) })
    }

    /// The gradient of `qkv` as it is after its norms, from that of the output. `forest` holds this batch.
    pub fn backward(&self, layer: usize, forest: &Forest, kept: &Attended, grad_output: &Tensor) -> Result<Tensor> {
        let q = &kept.queries;
        let stepwise = match &self.form {
            Form::Stepwise(stepwise) => stepwise,
            Form::Fused(fused) => return fused.backward(self.batch, q, &self.cache.layer(layer)?, grad_output),
        };
        let [k, v] = kept.keys_and_values.as_ref().context("the keys were not kept")?;
        let [grad_q, grad_k, grad_v] = if stepwise.backend.has_cpu_kernels() {
            let (_, kv_heads, width) = k.dims3()?;
            let kernel =
                |[q, k, v, grad]: [&[f32]; 4]| cpu::attention_backward(forest, [q, k, v], grad, kv_heads, width);
            let [grad_q, grad_k, grad_v] = with_slices([q, k, v, grad_output], kernel)?;
            let tensor = |values, like: &Tensor| Tensor::from_vec(values, like.shape(), &Device::Cpu);
            [tensor(grad_q, q)?, tensor(grad_k, k)?, tensor(grad_v, v)?]
        } else if let Some(fallback) = Fallback::for_attention(stepwise.backend, stepwise.config) {
            fallback.attend_backward(stepwise.visits(self.batch)?, &self.cache.layer(layer)?, q, grad_output)?
        } else {
            pull([q, k, v], grad_output, |[q, k, v]| stepwise.plan(self.batch)?.attend(q, k, v))?
        };
        let backwards = stepwise.sin.neg()?;
        let rotate_back = |grad| stepwise.backend.rope(grad, &stepwise.cos, &backwards);
        Tensor::cat(&[rotate_back(&grad_q)?, rotate_back(&grad_k)?, grad_v], 1)
    }
}

impl Stepwise<'_> {
    fn rotate(&self, heads: &Tensor, norm: Option<&Tensor>) -> Result<Tensor> {
        let normed = norm.map(|norm| self.backend.rms_norm(heads, norm, self.config.norm_epsilon)).transpose()?;
        self.backend.rope(normed.as_ref().unwrap_or(heads), &self.cos, &self.sin)
    }

    fn visits(&self, batch: &Batch) -> Result<&Visits> {
        once(&self.visits, || Visits::new(batch, self.config.heads / self.config.kv_heads, &self.backend.device))
    }

    fn plan(&self, batch: &Batch) -> Result<&Plan> {
        once(&self.plan, || Plan::new(batch, &self.backend.device))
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

    /// Stores the batch's `new` keys or values in `cache`, and gives them with those that it reads from there.
    fn store(&self, cache: &Tensor, new: &Tensor) -> Result<Tensor> {
        let places = self.slots.broadcast_as(new.shape())?.contiguous()?;
        cache.scatter_set(&places, &new.contiguous()?, 0)?;
        match &self.past {
            Some(past) => Tensor::cat(&[new, &cache.index_select(past, 0)?], 0),
            None => Ok(new.clone()),
        }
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
