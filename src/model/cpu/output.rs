//! A matrix that threads fill together, each in its own cells.

/// Tasks own strips of columns, and a strip of a row-major matrix is not a slice that could be borrowed.
///
/// The cells start unwritten: zeroing them first would be a serial pass over memory before every product.
pub struct Output {
    cells: Vec<f32>,
    start: *mut f32,
    rows: usize,
    width: usize,
}

// SAFETY: the cells are reached only through `write`, whose callers keep threads apart.
unsafe impl Sync for Output {}

impl Output {
    pub fn new(rows: usize, width: usize) -> Self {
        let mut cells = Vec::with_capacity(rows * width);
        Self { start: cells.as_mut_ptr(), cells, rows, width }
    }

    /// Fetches cells that will soon be written, so that the write need not wait for them.
    #[inline(always)]
    pub fn prepare(&self, row: usize, column: usize, length: usize) {
        super::prefetch(self.start.wrapping_add(row * self.width + column), length);
    }

    /// # Safety
    /// No other thread may write the same cells.
    #[inline(always)]
    pub unsafe fn write(&self, row: usize, column: usize, values: &[f32]) {
        assert!(row < self.rows && column + values.len() <= self.width);
        // SAFETY: the cells are in bounds, by the assertion, and are this thread's, by the caller's promise.
        // `values` cannot overlap them, since they are never lent out.
        unsafe { self.start.add(row * self.width + column).copy_from_nonoverlapping(values.as_ptr(), values.len()) }
    }

    /// # Safety
    /// Every cell must have been written.
    pub unsafe fn finish(mut self) -> Vec<f32> {
        // SAFETY: that is the capacity, and the caller promises that it is initialised.
        unsafe { self.cells.set_len(self.rows * self.width) };
        self.cells
    }
}
