//! Turns tensors into a kernel's arguments, and its work into a grid.

use candle_core::{DType, Device, Result, Shape, Tensor, bail};

use super::driver::{Call, Module, Operation};
use super::{Gpu, VECTOR};

pub(super) const WARP: usize = 32;
pub(super) const MOST_THREADS: usize = 1024;
const CELL_THREADS: usize = 256;

/// The kernels for one type of value.
#[derive(Clone, Copy)]
pub struct Launcher<'a> {
    pub(super) gpu: &'a Gpu,
    pub(super) device: &'a Device,
    pub(super) dtype: DType,
    pub(super) is_fallback: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Argument<'a> {
    /// A tensor that is read as vectors. It is refused unless it has this type and this many values.
    In(&'a Tensor, DType, usize),
    /// The same, for one that is changed.
    Out(&'a Tensor, DType, usize),
    /// A tensor that is read or changed one 32-bit word at a time, and so may start at any.
    Words(&'a Tensor, DType, usize),
    Null,
    Count(usize),
    Real(f32),
}

impl<'a> Argument<'a> {
    /// All of a list of indexes.
    pub fn indexes(tensor: &'a Tensor) -> Self {
        Self::Words(tensor, DType::U32, tensor.elem_count())
    }
}

#[derive(Clone, Copy)]
pub(super) enum Grid {
    /// A thread for each. The kernel's first argument is their number.
    Cells(usize),
    Blocks {
        blocks: [usize; 2],
        threads: usize,
    },
}

impl Grid {
    /// A block for each row, with a thread for each of its vectors as far as a block goes.
    pub fn rows(rows: usize, width: usize) -> Self {
        Self::Blocks { blocks: [rows, 1], threads: width.div_ceil(VECTOR).next_multiple_of(WARP).min(MOST_THREADS) }
    }
}

impl Launcher<'_> {
    /// # Safety
    /// The arguments must be the kernel's, and on this grid it must stay within the sizes that they state.
    pub(super) unsafe fn run(self, name: &'static str, grid: Grid, arguments: &[Argument]) -> Result<()> {
        let mut words = Vec::with_capacity(arguments.len() + 1);
        let (blocks, threads) = match grid {
            Grid::Cells(cells) => {
                if u32::try_from(cells).is_err() {
                    bail!("{name} cannot take {cells} cells at once");
                }
                words.push(cells as u64);
                ([cells.div_ceil(CELL_THREADS), 1], CELL_THREADS)
            }
            Grid::Blocks { blocks, threads } => (blocks, threads),
        };
        let mut tensors = Vec::new();
        for &argument in arguments {
            words.push(match argument {
                Argument::Null => 0,
                Argument::Count(count) => count as u64,
                Argument::Real(real) => real.to_bits().into(),
                Argument::In(tensor, dtype, count)
                | Argument::Out(tensor, dtype, count)
                | Argument::Words(tensor, dtype, count) => {
                    if (tensor.dtype(), tensor.elem_count()) != (dtype, count) {
                        bail!("{name} takes {count} values of {dtype:?}, and was given {tensor:?}");
                    }
                    let tensor = self.laid_out(name, argument, tensor)?;
                    let address = self.gpu.driver.address(&tensor)?;
                    tensors.push(tensor);
                    address
                }
            });
        }
        if blocks.contains(&0) {
            return Ok(());
        }
        let blocks = blocks.map(|count| count as u32);
        let module = Module { is_fallback: self.is_fallback, dtype: self.dtype };
        let operation = Operation::Kernel { module, name, blocks, threads: threads as u32, arguments: words };
        // SAFETY: the tensors have the sizes that the caller vouched for.
        unsafe { self.submit(Call { operation, _tensors: tensors }) }
    }

    /// The tensor, or a copy of it if a kernel cannot read it where it is.
    fn laid_out(self, name: &str, argument: Argument, tensor: &Tensor) -> Result<Tensor> {
        let is_aligned = tensor.layout().start_offset().is_multiple_of(VECTOR);
        match argument {
            Argument::Words(..) if tensor.is_contiguous() => Ok(tensor.clone()),
            _ if tensor.is_contiguous() && is_aligned => Ok(tensor.clone()),
            Argument::In(..) => self.copy(tensor),
            _ => bail!("{name} cannot use a tensor that has gaps, or starts inside a vector"),
        }
    }

    /// A contiguous copy. candle makes it, so a graph would not repeat it.
    pub(super) fn copy(self, tensor: &Tensor) -> Result<Tensor> {
        if self.gpu.scratch.is_some() {
            bail!("a step of decoding cannot copy {tensor:?}");
        }
        tensor.force_contiguous()
    }

    /// # Safety
    /// All that the call reads or writes must lie within its tensors.
    pub(super) unsafe fn submit(self, call: Call) -> Result<()> {
        let call = match &self.gpu.scratch {
            Some(scratch) => scratch.intercept(call),
            None => Some(call),
        };
        // SAFETY: as above.
        call.map_or(Ok(()), |call| unsafe { self.gpu.driver.run(&call) })
    }

    /// A tensor for a result.
    ///
    /// # Safety
    /// A kernel must write every value before any is read.
    pub(super) unsafe fn unset(self, shape: impl Into<Shape>, dtype: DType) -> Result<Tensor> {
        // SAFETY: as above.
        unsafe {
            match &self.gpu.scratch {
                Some(scratch) => scratch.take(shape.into(), dtype, self.device),
                None => Tensor::empty(shape, dtype, self.device),
            }
        }
    }
}
