//! General f32 products, by the `gemm` crate. They repeat exactly, but a row's sums can depend on the other rows.

use gemm::Parallelism;

/// Below this many multiplications, waking a thread costs more than it gains.
const PARALLEL: usize = 1 << 21;

/// A matrix at any strides.
#[derive(Clone, Copy)]
pub struct View<'a> {
    values: &'a [f32],
    /// Rows, then columns, as are the strides.
    shape: [usize; 2],
    strides: [usize; 2],
}

impl<'a> View<'a> {
    pub fn new(values: &'a [f32], shape: [usize; 2], strides: [usize; 2]) -> Self {
        assert!((shape[0] - 1) * strides[0] + (shape[1] - 1) * strides[1] < values.len());
        Self { values, shape, strides }
    }

    /// Row-major.
    pub fn rows(values: &'a [f32], width: usize) -> Self {
        Self::new(values, [values.len() / width, width], [width, 1])
    }

    pub fn t(self) -> Self {
        Self { shape: [self.shape[1], self.shape[0]], strides: [self.strides[1], self.strides[0]], ..self }
    }
}

/// `a · b`, row-major.
pub fn product(a: View, b: View) -> Vec<f32> {
    let mut cells = Vec::with_capacity(a.shape[0] * b.shape[1]);
    // SAFETY: that is the capacity, and with nothing to add to, every cell is written and none is read.
    unsafe {
        multiply(cells.as_mut_ptr(), false, a, b, 1.0);
        cells.set_len(a.shape[0] * b.shape[1]);
    }
    cells
}

/// `sum += scale × a · b`, where `sum` is row-major.
pub fn add_product(sum: &mut [f32], a: View, b: View, scale: f32) {
    assert_eq!(sum.len(), a.shape[0] * b.shape[1]);
    // SAFETY: the cells are there, by the assertion, and are initialised.
    unsafe { multiply(sum.as_mut_ptr(), true, a, b, scale) }
}

/// # Safety
/// `cells` must have room for the product, and hold values if they are to be `added` to.
unsafe fn multiply(cells: *mut f32, added: bool, a: View, b: View, scale: f32) {
    let ([rows, terms], columns) = (a.shape, b.shape[1]);
    assert_eq!(terms, b.shape[0]);
    let threads = if rows * terms * columns < PARALLEL { Parallelism::None } else { Parallelism::Rayon(0) };
    let ([a_row, a_column], [b_row, b_column]) = (a.strides.map(|n| n as isize), b.strides.map(|n| n as isize));
    let (a, b, width) = (a.values.as_ptr(), b.values.as_ptr(), columns as isize);
    // SAFETY: `View::new` checked that both operands lie within their slices, and the caller answers for `cells`.
    unsafe {
        #[rustfmt::skip]
        gemm::gemm(
            rows, columns, terms, cells, 1, width, added, a, a_column, a_row, b, b_column, b_row,
            1.0, scale, false, false, false, threads,
        );
    }
}
