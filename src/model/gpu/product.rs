//! Matrix products. Unlike candle's, they read narrowed views where they lie, and can add to a result.

use candle_core::{DType, Result, Tensor, bail};

use super::driver::{Call, Matrix, Operation, Product};
use super::{Launcher, VECTOR};

impl Launcher<'_> {
    /// `a · b`.
    pub fn product(self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        // SAFETY: with a beta of 0 the product writes all of it, and reads none.
        let c = unsafe { self.unset((a.dim(0)?, b.dim(1)?), self.dtype) }?;
        self.gemm(&c, [a, b], 1.0, 0.0)?;
        Ok(c)
    }

    /// `a · b`, in rows that are padded to whole vectors. The padding holds anything.
    pub(super) fn padded_product(self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let columns = b.dim(1)?;
        // SAFETY: the product writes all but the padding, which its one reader skips.
        let c = unsafe { self.unset((a.dim(0)?, columns.next_multiple_of(VECTOR)), self.dtype) }?;
        self.gemm(&c.narrow(1, 0, columns)?, [a, b], 1.0, 0.0)?;
        Ok(c)
    }

    /// `sum += scale × a · b`. The sum has their type, or is in f32.
    pub fn add_product(self, sum: &Tensor, a: &Tensor, b: &Tensor, scale: f32) -> Result<()> {
        self.gemm(sum, [a, b], scale, 1.0)
    }

    fn gemm(self, c: &Tensor, [a, b]: [&Tensor; 2], alpha: f32, beta: f32) -> Result<()> {
        let (rows, columns) = c.dims2()?;
        let terms = a.dim(1)?;
        let types_fit = [a.dtype(), b.dtype()] == [self.dtype; 2] && [self.dtype, DType::F32].contains(&c.dtype());
        if !types_fit || a.dims() != [rows, terms] || b.dims() != [terms, columns] || terms == 0 {
            bail!("{a:?} times {b:?} does not give {c:?}");
        }
        let Some(result) = self.in_place(c)?.filter(|matrix| !matrix.is_transposed) else {
            bail!("a product cannot be written to {c:?}");
        };
        if rows == 0 || columns == 0 {
            return Ok(());
        }
        let (left, a) = self.operand(a)?;
        let (right, b) = self.operand(b)?;
        let operation = Operation::Product(Product { rows, columns, terms, alpha, beta, a: left, b: right, c: result });
        // SAFETY: each matrix describes its own tensor's layout, and their shapes fit.
        unsafe { self.submit(Call { operation, _tensors: vec![a, b, c.clone()] }) }
    }

    /// The matrix, with the tensor that holds it.
    fn operand(self, tensor: &Tensor) -> Result<(Matrix, Tensor)> {
        match self.in_place(tensor)? {
            Some(matrix) => Ok((matrix, tensor.clone())),
            None => self.operand(&self.copy(tensor)?),
        }
    }

    /// `None` unless the values of each row, or of each column, lie side by side.
    fn in_place(self, tensor: &Tensor) -> Result<Option<Matrix>> {
        let (rows, columns) = tensor.dims2()?;
        let [down, across] = [tensor.stride()[0], tensor.stride()[1]];
        let (is_transposed, stride) = if across == 1 && (rows == 1 || down >= columns) {
            (false, down.max(columns))
        } else if down == 1 && (columns == 1 || across >= rows) {
            (true, across.max(rows))
        } else {
            return Ok(None);
        };
        Ok(Some(Matrix { address: self.gpu.driver.address(tensor)?, dtype: tensor.dtype(), is_transposed, stride }))
    }
}
