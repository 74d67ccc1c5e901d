//! Calls the kernels of `optimiser.cu`.

use candle_core::DType::F32;
use candle_core::{Result, Tensor};

use super::launch::Argument::{Count, In, Real, Words};
use super::launch::{Grid, Launcher, MOST_THREADS};
use crate::model::cpu::Adam;

/// The most blocks that share the sum of one tensor's squares.
const MOST_BLOCKS: usize = 256;

impl Launcher<'_> {
    /// `tensors` are the weights, their gradient and its two moments.
    pub fn adam(self, adam: Adam, tensors: [&Tensor; 4]) -> Result<()> {
        let Adam { clip, betas: [beta1, beta2], decay, rate, correction, epsilon } = adam;
        let cells = tensors[0].elem_count();
        let constants = [clip, beta1, beta2, decay, rate, correction, epsilon].map(Real);
        let arguments = [&tensors.map(|tensor| Words(tensor, F32, cells))[..], &constants].concat();
        // SAFETY: each thread touches one cell of each.
        unsafe { self.run("adam", Grid::Cells(cells), &arguments) }
    }

    /// The host waits for the device only once, however many tensors there are.
    pub fn squared_norm(self, tensors: &[&Tensor]) -> Result<f64> {
        let blocks_for = |tensor: &Tensor| tensor.elem_count().div_ceil(8 * MOST_THREADS).clamp(1, MOST_BLOCKS);
        // SAFETY: each block writes its own sum, and the blocks of all the tensors fill `sums`.
        let sums = unsafe { self.unset(tensors.iter().map(|tensor| blocks_for(tensor)).sum::<usize>(), F32) }?;
        let mut first = 0;
        for tensor in tensors {
            let (blocks, cells) = (blocks_for(tensor), tensor.elem_count());
            let own = sums.narrow(0, first, blocks)?;
            first += blocks;
            let threads = cells.next_multiple_of(super::launch::WARP).min(MOST_THREADS);
            let arguments = [Words(&own, F32, blocks), In(tensor, F32, cells), Count(cells)];
            // SAFETY: the kernel reads no cell past `cells`.
            unsafe { self.run("sum_squares", Grid::Blocks { blocks: [blocks, 1], threads }, &arguments) }?;
        }
        Ok(sums.to_vec1::<f32>()?.into_iter().map(f64::from).sum())
    }
}
