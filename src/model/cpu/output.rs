//! A matrix that threads fill together, each in its own cells.

use std::marker::PhantomData;

/// Tasks own strips of columns, and a strip of a row-major matrix is not a slice that could be borrowed.
pub struct Output<'a> {
    start: *mut f32,
    rows: usize,
    width: usize,
    cells: PhantomData<&'a mut [f32]>,
}

// SAFETY: the cells are reached only through `write`, whose callers keep threads apart.
unsafe impl Sync for Output<'_> {}

impl<'a> Output<'a> {
    pub fn new(cells: &'a mut [f32], width: usize) -> Self {
        Self { start: cells.as_mut_ptr(), rows: cells.len() / width, width, cells: PhantomData }
    }

    /// # Safety
    /// No other thread may write the same cells.
    #[inline(always)]
    pub unsafe fn write(&self, row: usize, column: usize, values: &[f32]) {
        assert!(row < self.rows && column + values.len() <= self.width);
        // SAFETY: the cells are in bounds, by the assertion, and are this thread's, by the caller's promise.
        // `values` cannot overlap them, since `self` holds their only borrow.
        unsafe { self.start.add(row * self.width + column).copy_from_nonoverlapping(values.as_ptr(), values.len()) }
    }
}
