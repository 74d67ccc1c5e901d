//! The key-value cache: the storage of pages. Which tokens a page holds is its user's business.

use candle_core::{Result, Tensor, bail};

use super::{Backend, Config, PAGE, PageId, cpu};
use crate::domain::Precision;

pub struct Cache {
    pub(super) storage: Storage,
    pages: usize,
}

pub(super) enum Storage {
    Packed(cpu::Pages),
    /// [2 × layers, slots, key-value heads, width]: each layer's keys, and then its values.
    Dense(Tensor),
}

impl Cache {
    pub fn new(config: &Config, backend: &Backend, pages: usize) -> Result<Self> {
        let storage = if backend.has_cpu_kernels() {
            Storage::Packed(cpu::Pages::new(config, backend.precision, pages))
        } else {
            // Zeros, because attention multiplies the unused slots of a page by 0, which would not cancel a NaN.
            let shape = (2 * config.layers, pages * PAGE, config.kv_heads, config.head_width);
            Storage::Dense(Tensor::zeros(shape, backend.dtype(), &backend.device)?)
        };
        Ok(Self { storage, pages })
    }

    pub fn page_bytes(config: &Config, precision: Precision) -> usize {
        let value = if precision == Precision::F32 { 4 } else { 2 };
        PAGE * config.layers * 2 * config.kv_heads * config.head_width.next_multiple_of(cpu::LANES) * value
    }

    pub(super) fn pages(&self) -> usize {
        self.pages
    }

    pub(super) fn whole(&self) -> Result<&Tensor> {
        match &self.storage {
            Storage::Dense(whole) => Ok(whole),
            Storage::Packed(_) => bail!("the CPU kernels' cache is not a tensor"),
        }
    }

    /// One layer's keys and its values, as [slots, key-value heads, width].
    pub(super) fn layer(&self, layer: usize) -> Result<[Tensor; 2]> {
        Ok([self.whole()?.get(2 * layer)?, self.whole()?.get(2 * layer + 1)?])
    }

    /// Copies pages, each from the first of its pair to the second. No page may be both read and written.
    pub fn copy(&mut self, copies: &[(PageId, PageId)]) -> Result<()> {
        match &mut self.storage {
            Storage::Packed(pages) => copies.iter().for_each(|&(from, to)| pages.copy(from, to)),
            Storage::Dense(_) if copies.is_empty() => {}
            Storage::Dense(whole) => {
                let width = PAGE * whole.stride()[1];
                let from = Tensor::from_iter(copies.iter().map(|&(from, _)| from), whole.device())?;
                let to = Tensor::from_iter(copies.iter().map(|&(_, to)| to), whole.device())?.unsqueeze(1)?;
                let to = to.broadcast_as((copies.len(), width))?.contiguous()?;
                for part in 0..whole.dim(0)? {
                    let pages = whole.get(part)?.reshape(((), width))?;
                    pages.scatter_set(&to, &pages.index_select(&from, 0)?, 0)?;
                }
            }
        }
        Ok(())
    }
}
