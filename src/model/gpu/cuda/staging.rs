//! Copies through pinned memory, which the device makes by itself while the host goes on.

use std::sync::Arc;

use candle_core::cuda_backend::WrapErr;
use candle_core::cuda_backend::cudarc::driver::{CudaEvent, CudaStream, DriverError, PinnedHostSlice, result};
use candle_core::{DType, Result, Tensor, bail};

use super::address;
use crate::model::gpu::driver::Staging;

pub struct Pinned {
    stream: Arc<CudaStream>,
    outgoing: PinnedHostSlice<u32>,
    incoming: PinnedHostSlice<u32>,
    /// The words of the last download.
    received: usize,
    /// Follows the last copy in either direction.
    copied: CudaEvent,
}

impl Pinned {
    pub fn new(stream: Arc<CudaStream>, words: usize) -> std::result::Result<Self, DriverError> {
        let context = stream.context();
        // SAFETY: only words that have been written are read. With no flags, the host's reads are cached.
        let pinned = || unsafe { context.alloc_pinned_with_flags(words, 0) };
        Ok(Self { outgoing: pinned()?, incoming: pinned()?, received: 0, copied: context.new_event(None)?, stream })
    }

    fn check(&self, tensor: &Tensor, words: usize) -> Result<()> {
        let fits = words <= self.outgoing.len().min(tensor.elem_count());
        if !(fits && tensor.dtype() == DType::U32 && tensor.is_contiguous()) {
            bail!("{words} words cannot be staged for {tensor:?}");
        }
        Ok(())
    }
}

impl Staging for Pinned {
    fn upload(&mut self, words: &[u32], to: &Tensor) -> Result<()> {
        self.check(to, words.len())?;
        self.copied.synchronize().w()?;
        let staged = &mut self.outgoing.as_mut_slice().w()?[..words.len()];
        staged.copy_from_slice(words);
        // SAFETY: the tensor has room, and the staged words stay as they are until `copied` has been waited for.
        unsafe { result::memcpy_htod_async(address(to)?, staged, self.stream.cu_stream()) }.w()?;
        self.copied.record(&self.stream).w()
    }

    fn download(&mut self, from: &Tensor) -> Result<()> {
        self.received = from.elem_count();
        self.check(from, self.received)?;
        if self.received > 0 {
            let staged = &mut self.incoming.as_mut_slice().w()?[..self.received];
            // SAFETY: both have this many words, and the host reads them only once `copied` has been waited for.
            unsafe { result::memcpy_dtoh_async(staged, address(from)?, self.stream.cu_stream()) }.w()?;
        }
        self.copied.record(&self.stream).w()
    }

    fn wait(&mut self) -> Result<Vec<u32>> {
        self.copied.synchronize().w()?;
        Ok(self.incoming.as_slice().w()?[..self.received].to_vec())
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // The device may still be copying. If it has failed instead, it copies no more.
        self.copied.synchronize().ok();
    }
}
