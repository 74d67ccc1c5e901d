//! Calls the kernels of `rowwise.cu`. `ops.rs` says what each one computes.

use candle_core::DType::F32;
use candle_core::{D, Result, Tensor, bail};

use super::VECTOR;
use super::launch::Argument::{self, Count, In, Null, Out, Real, Words};
use super::launch::{Grid, Launcher, MOST_THREADS};
use crate::model::ops::Normed;

impl Launcher<'_> {
    /// Whether the kernels take rows of this width.
    pub fn takes_rows(self, width: usize) -> bool {
        width.is_multiple_of(VECTOR)
    }

    /// Whether the norm's do. They give each vector of a row a thread.
    pub fn norms_rows(self, width: usize) -> bool {
        self.takes_rows(width) && width <= MOST_THREADS * VECTOR
    }

    pub fn add_norm(self, x: &Tensor, update: Option<&Tensor>, weight: &Tensor, epsilon: f32) -> Result<Normed> {
        let (t, cells) = (self.dtype, x.elem_count());
        let width = self.norm_width(x)?;
        // SAFETY: each thread reads one vector of each input, and writes one of each result.
        unsafe {
            let sum = if update.is_some() { self.unset(x.shape(), t)? } else { x.clone() };
            let normed = self.unset(x.shape(), t)?;
            let arguments = [
                update.map_or(Null, |_| Out(&sum, t, cells)),
                Out(&normed, t, cells),
                In(x, t, cells),
                update.map_or(Null, |update| In(update, t, cells)),
                In(weight, t, width),
                Count(width / VECTOR),
                Real(epsilon),
            ];
            self.run("add_norm", Grid::rows(cells / width, width), &arguments)?;
            Ok(Normed { sum, normed })
        }
    }

    pub fn norm_backward(
        self,
        x: &Tensor,
        weight: &Tensor,
        epsilon: f32,
        grad_y: &Tensor,
        grad_residual: Option<&Tensor>,
    ) -> Result<Tensor> {
        let (t, cells) = (self.dtype, x.elem_count());
        let width = self.norm_width(x)?;
        // SAFETY: as in `add_norm`.
        unsafe {
            let grad_x = self.unset(x.shape(), t)?;
            let arguments = [
                Out(&grad_x, t, cells),
                In(x, t, cells),
                In(weight, t, width),
                In(grad_y, t, cells),
                grad_residual.map_or(Null, |grad| In(grad, t, cells)),
                Count(width / VECTOR),
                Real(epsilon),
            ];
            self.run("norm_backward", Grid::rows(cells / width, width), &arguments)?;
            Ok(grad_x)
        }
    }

    pub fn softmax(self, x: &Tensor, sharpness: f32) -> Result<Tensor> {
        let (rows, width) = x.dims2()?;
        // SAFETY: each block reads its own row, and writes all of it.
        unsafe {
            let y = self.unset(x.shape(), F32)?;
            let arguments = [Words(&y, F32, rows * width), In(x, F32, rows * width), Count(width), Real(sharpness)];
            self.run("softmax", Grid::rows(rows, width), &arguments)?;
            Ok(y)
        }
    }

    pub fn swiglu(self, x: &Tensor) -> Result<Tensor> {
        let (t, tokens, width) = (self.dtype, x.dim(0)?, x.dim(1)? / 2);
        let cells = tokens * width;
        // SAFETY: each thread reads a vector of gates and one of values, and writes one.
        unsafe {
            let y = self.unset((tokens, width), t)?;
            let arguments = [Out(&y, t, cells), In(x, t, 2 * cells), Count(self.vectors(width)?)];
            self.run("swiglu", Grid::Cells(cells / VECTOR), &arguments)?;
            Ok(y)
        }
    }

    pub fn swiglu_backward(self, x: &Tensor, grad_y: &Tensor) -> Result<Tensor> {
        let (t, cells) = (self.dtype, grad_y.elem_count());
        let width = self.vectors(grad_y.dim(1)?)?;
        // SAFETY: each thread reads a vector of `grad_y`, and reads and writes one of gates and one of values.
        unsafe {
            let grad_x = self.unset(x.shape(), t)?;
            let arguments = [Out(&grad_x, t, 2 * cells), In(x, t, 2 * cells), In(grad_y, t, cells), Count(width)];
            self.run("swiglu_backward", Grid::Cells(cells / VECTOR), &arguments)?;
            Ok(grad_x)
        }
    }

    /// Adds `bias` to each row of `y`, in place.
    pub fn add_bias(self, y: &Tensor, bias: &Tensor) -> Result<()> {
        let (t, cells, width) = (self.dtype, y.elem_count(), y.dim(1)?);
        let arguments = [Out(y, t, cells), In(bias, t, width), Count(self.vectors(width)?)];
        // SAFETY: each thread touches one vector of each.
        unsafe { self.run("add_bias", Grid::Cells(cells / VECTOR), &arguments) }
    }

    /// The rows of `table` that `ids` name.
    ///
    /// # Safety
    /// An id that is marked as pending must hold an index into `drawn`.
    pub(super) unsafe fn gather_rows(self, table: &Tensor, ids: &Tensor, drawn: &Tensor) -> Result<Tensor> {
        let (rows, width) = table.dims2()?;
        let cells = ids.elem_count() * width;
        // SAFETY: each thread writes one vector, and the kernel bounds the row that it reads.
        unsafe {
            let y = self.unset((ids.elem_count(), width), self.dtype)?;
            let arguments = [
                Out(&y, self.dtype, cells),
                In(table, self.dtype, rows * width),
                Argument::indexes(ids),
                Argument::indexes(drawn),
                Count(rows),
                Count(self.vectors(width)?),
            ];
            self.run("gather_rows", Grid::Cells(cells / VECTOR), &arguments)?;
            Ok(y)
        }
    }

    /// The vectors in a row of this width.
    pub(super) fn vectors(self, width: usize) -> Result<usize> {
        if !self.takes_rows(width) {
            bail!("no kernel takes rows of {width} values");
        }
        Ok(width / VECTOR)
    }

    fn norm_width(self, x: &Tensor) -> Result<usize> {
        let width = x.dim(D::Minus1)?;
        if !self.norms_rows(width) {
            bail!("no kernel norms rows of {width} values");
        }
        Ok(width)
    }
}
