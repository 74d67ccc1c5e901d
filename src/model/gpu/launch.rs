//! Turns tensors into a kernel's arguments, and its work into a grid.

use candle_core::{DType, Result, Shape, Tensor, bail};

use super::Driver;

pub(super) const WARP: usize = 32;
const MOST_THREADS: usize = 1024;
const CELL_THREADS: usize = 256;

/// The kernels for one type of value.
#[derive(Clone, Copy)]
pub struct Launcher<'a> {
    pub(super) driver: &'a dyn Driver,
    pub(super) dtype: DType,
}

#[derive(Clone, Copy)]
pub(super) enum Argument<'a> {
    /// A tensor that is read. It is refused unless it has this type and this many values, and copied if it has gaps.
    In(&'a Tensor, DType, usize),
    /// The same for [tokens, heads, width], with no copy for gaps between tokens. The kernel gets their stride too.
    Tokens(&'a Tensor, usize),
    /// One that is changed, so it may have no gaps.
    Out(&'a Tensor, DType, usize),
    Count(usize),
    Real(f32),
}

#[derive(Clone, Copy)]
pub(super) enum Grid {
    /// A thread for each. The kernel's first argument is their number.
    Cells(usize),
    /// A block for each of so many rows of this width.
    Rows(usize, usize),
    /// A warp for each pair.
    Warps(usize, usize),
}

impl Launcher<'_> {
    /// # Safety
    /// The arguments must be the kernel's, and on this grid it must stay within the sizes that they state.
    pub(super) unsafe fn run(self, name: &str, grid: Grid, arguments: &[Argument]) -> Result<()> {
        let (blocks, threads, mut words) = match grid {
            Grid::Cells(cells) => ([cells.div_ceil(CELL_THREADS), 1], CELL_THREADS, vec![cells as u64]),
            Grid::Rows(rows, width) => ([rows, 1], width.div_ceil(8).next_multiple_of(WARP).min(MOST_THREADS), vec![]),
            Grid::Warps(x, y) => ([x, y], WARP, vec![]),
        };
        // Copies live until the kernel is queued. Their memory is freed in the stream's order, so after it has run.
        let mut held = Vec::new();
        for &argument in arguments {
            let (tensor, dtype, count) = match argument {
                Argument::Count(count) => {
                    words.push(count as u64);
                    continue;
                }
                Argument::Real(real) => {
                    words.push(real.to_bits().into());
                    continue;
                }
                Argument::Tokens(tensor, count) if tensor.get(0)?.is_contiguous() => {
                    (tensor.clone(), self.dtype, count)
                }
                Argument::Tokens(tensor, count) => (tensor.contiguous()?, self.dtype, count),
                Argument::In(tensor, dtype, count) => (tensor.contiguous()?, dtype, count),
                Argument::Out(tensor, dtype, count) if tensor.is_contiguous() => (tensor.clone(), dtype, count),
                Argument::Out(..) => bail!("{name} cannot write to a tensor with gaps"),
            };
            if (tensor.dtype(), tensor.elem_count()) != (dtype, count) {
                bail!("{name} takes {count} values of {dtype:?}, and was given {tensor:?}");
            }
            words.push(self.driver.address(&tensor)?);
            words.extend(matches!(argument, Argument::Tokens(..)).then(|| tensor.stride()[0] as u64));
            held.push(tensor);
        }
        if blocks.contains(&0) {
            return Ok(());
        }
        // SAFETY: the tensors have the sizes that the caller vouched for.
        unsafe { self.driver.launch(self.dtype, name, blocks.map(|count| count as u32), threads as u32, &words) }
    }
}

/// A tensor on `like`'s device.
///
/// # Safety
/// A kernel must write every value before any is read.
pub(super) unsafe fn unset(shape: impl Into<Shape>, dtype: DType, like: &Tensor) -> Result<Tensor> {
    // SAFETY: as above.
    unsafe { Tensor::empty(shape, dtype, like.device()) }
}
