//! What the kernels need of a device. All work is queued, and runs in the order in which it was given.

use candle_core::{DType, Result, Tensor};

pub trait Driver: Send + Sync {
    /// Of the tensor's first value.
    fn address(&self, tensor: &Tensor) -> Result<u64>;

    /// # Safety
    /// All that the call reads or writes must lie within its tensors.
    unsafe fn run(&self, call: &Call) -> Result<()>;

    /// Joins calls into a graph, without running them.
    ///
    /// # Safety
    /// As for [`run`](Self::run), whenever the graph is launched.
    unsafe fn graph(&self, calls: Vec<Call>) -> Result<Box<dyn Graph>>;

    /// With room for this many words in each direction.
    fn staging(&self, words: usize) -> Result<Box<dyn Staging>>;
}

/// Calls that are launched together, at far less cost than one by one.
pub trait Graph: Send {
    fn launch(&self) -> Result<()>;
}

/// Host memory through which words go to and from the device, while the host does other work.
pub trait Staging: Send {
    /// Queues a copy of `words` to the start of `to`.
    fn upload(&mut self, words: &[u32], to: &Tensor) -> Result<()>;

    /// Queues a copy of `from`.
    fn download(&mut self, from: &Tensor) -> Result<()>;

    /// Waits for the last download, and not for any work that was queued after it.
    fn wait(&mut self) -> Result<Vec<u32>>;
}

pub struct Call {
    pub operation: Operation,
    /// The tensors whose addresses it holds. Their memory is freed in the queue's order, so after it has run.
    pub _tensors: Vec<Tensor>,
}

pub enum Operation {
    Kernel { module: Module, name: &'static str, blocks: [u32; 2], threads: u32, arguments: Vec<u64> },
    Product(Product),
}

/// `c = alpha × a · b + beta × c`, where `a` is [rows, terms] and `b` is [terms, columns].
pub struct Product {
    pub rows: usize,
    pub columns: usize,
    pub terms: usize,
    pub alpha: f32,
    pub beta: f32,
    pub a: Matrix,
    pub b: Matrix,
    /// Never transposed.
    pub c: Matrix,
}

#[derive(Clone, Copy)]
pub struct Matrix {
    pub address: u64,
    pub dtype: DType,
    /// Whether it is stored column by column.
    pub is_transposed: bool,
    /// Values from the start of one stored row, or column, to that of the next.
    pub stride: usize,
}

/// Kernels that are compiled together.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Module {
    pub is_fallback: bool,
    /// Of the values that they take.
    pub dtype: DType,
}

impl Module {
    pub fn source(self) -> String {
        let parts: &[&str] = if self.is_fallback {
            &[
                include_str!("fallback/common.cu"),
                include_str!("fallback/draw.cu"),
                include_str!("fallback/tiles.cu"),
                include_str!("fallback/attention.cu"),
            ]
        } else {
            &[
                include_str!("kernels/common.cu"),
                include_str!("kernels/rowwise.cu"),
                include_str!("kernels/optimiser.cu"),
                include_str!("kernels/draw.cu"),
                include_str!("kernels/tiles.cu"),
                include_str!("kernels/cache.cu"),
                include_str!("kernels/attention.cu"),
            ]
        };
        format!("#define BF16 {}\n{}", u8::from(self.dtype == DType::BF16), parts.concat())
    }
}
