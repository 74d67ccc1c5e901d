//! Calls the kernels of `rowwise.cu` and `draw.cu`. `ops.rs` says what each one computes.

use candle_core::DType::{F32, F64, U32};
use candle_core::{D, Result, Tensor, bail};

use super::launch::Argument::{Count, In, Out, Real, Tokens};
use super::launch::{Grid, Launcher, unset};
use crate::model::Draw;
use crate::model::cpu::Adam;

impl Launcher<'_> {
    pub fn rms_norm(self, x: &Tensor, weight: &Tensor, epsilon: f32) -> Result<Tensor> {
        let (t, cells, width) = (self.dtype, x.elem_count(), x.dim(D::Minus1)?);
        // SAFETY: each block reads the weights and its own row, and writes all of that row.
        unsafe {
            let y = unset(x.shape(), t, x)?;
            let arguments = [Out(&y, t, cells), In(x, t, cells), In(weight, t, width), Count(width), Real(epsilon)];
            self.run("rms_norm", Grid::Rows(cells / width, width), &arguments).map(|()| y)
        }
    }

    pub fn rms_norm_backward(self, x: &Tensor, weight: &Tensor, epsilon: f32, to_y: &Tensor) -> Result<Tensor> {
        let (t, cells, width) = (self.dtype, x.elem_count(), x.dim(D::Minus1)?);
        // SAFETY: as in `rms_norm`.
        unsafe {
            let to_x = unset(x.shape(), t, x)?;
            let tensors = [Out(&to_x, t, cells), In(x, t, cells), In(weight, t, width), In(to_y, t, cells)];
            let arguments = [&tensors[..], &[Count(width), Real(epsilon)]].concat();
            self.run("rms_norm_backward", Grid::Rows(cells / width, width), &arguments).map(|()| to_x)
        }
    }

    pub fn softmax(self, x: &Tensor, sharpness: f32) -> Result<Tensor> {
        let (rows, width) = x.dims2()?;
        // SAFETY: each block reads its own row, and writes all of it.
        unsafe {
            let y = unset(x.shape(), F32, x)?;
            let arguments = [Out(&y, F32, rows * width), In(x, F32, rows * width), Count(width), Real(sharpness)];
            self.run("softmax", Grid::Rows(rows, width), &arguments).map(|()| y)
        }
    }

    pub fn rope(self, x: &Tensor, cos: &Tensor, sin: &Tensor) -> Result<Tensor> {
        let (tokens, heads, width) = x.dims3()?;
        let (pairs, angles) = (tokens * heads * (width / 2), tokens * (width / 2));
        // SAFETY: each thread reads one pair and its token's angle, and writes that pair. An odd width is refused.
        unsafe {
            let y = unset(x.shape(), self.dtype, x)?;
            let tensors = [Out(&y, self.dtype, 2 * pairs), Tokens(x, 2 * pairs), In(cos, F32, angles)];
            let arguments = [&tensors[..], &[In(sin, F32, angles), Count(heads), Count(width / 2)]].concat();
            self.run("rope", Grid::Cells(pairs), &arguments).map(|()| y)
        }
    }

    pub fn swiglu(self, x: &Tensor) -> Result<Tensor> {
        let (t, tokens, width) = (self.dtype, x.dim(0)?, x.dim(1)? / 2);
        let cells = tokens * width;
        // SAFETY: each thread reads a gate and its value, and writes one cell.
        unsafe {
            let y = unset((tokens, width), t, x)?;
            self.run("swiglu", Grid::Cells(cells), &[Out(&y, t, cells), In(x, t, 2 * cells), Count(width)]).map(|()| y)
        }
    }

    pub fn swiglu_backward(self, x: &Tensor, to_y: &Tensor) -> Result<Tensor> {
        let (t, cells, width) = (self.dtype, to_y.elem_count(), to_y.dim(D::Minus1)?);
        // SAFETY: each thread reads one cell, and reads and writes a gate and its value.
        unsafe {
            let to_x = unset(x.shape(), t, x)?;
            let arguments = [Out(&to_x, t, 2 * cells), In(x, t, 2 * cells), In(to_y, t, cells), Count(width)];
            self.run("swiglu_backward", Grid::Cells(cells), &arguments).map(|()| to_x)
        }
    }

    /// `sum += scale × term`. The sum has the term's type, or is in f32.
    pub fn accumulate(self, sum: &Tensor, term: &Tensor, scale: f32) -> Result<()> {
        let (name, wide) = if sum.dtype() == F32 { ("accumulate_in_f32", F32) } else { ("accumulate", self.dtype) };
        let cells = term.elem_count();
        // SAFETY: each thread touches one cell of each.
        unsafe {
            self.run(name, Grid::Cells(cells), &[Out(sum, wide, cells), In(term, self.dtype, cells), Real(scale)])
        }
    }

    pub fn adam(self, adam: Adam, tensors: [&Tensor; 4]) -> Result<()> {
        let (Adam { clip, betas: [slow, slower], decay, rate, correction, epsilon }, cells) =
            (adam, tensors[0].elem_count());
        let constants = [clip, slow, slower, decay, rate, correction, epsilon].map(Real);
        let arguments = [&tensors.map(|tensor| Out(tensor, F32, cells))[..], &constants].concat();
        // SAFETY: each thread touches one cell of each.
        unsafe { self.run("adam", Grid::Cells(cells), &arguments) }
    }

    pub fn draw(self, logits: &Tensor, draws: &[Draw]) -> Result<Option<Vec<u32>>> {
        let ((rows, width), count) = (logits.dims2()?, draws.len());
        if draws.iter().any(|draw| draw.row >= rows) {
            bail!("a token was to be drawn from a row with no logits");
        }
        let fields = |Draw { row, decoding, uniform }: &Draw| {
            [*row as f64, decoding.temperature.into(), decoding.top_p.into(), *uniform]
        };
        let draws = Tensor::from_iter(draws.iter().flat_map(fields), logits.device())?;
        // SAFETY: each block reads its draw and that one's row, which exists, and writes its token.
        let tokens: Vec<u32> = unsafe {
            let tokens = unset(count, U32, logits)?;
            let tensors = [Out(&tokens, U32, count), In(logits, F32, rows * width), In(&draws, F64, 4 * count)];
            self.run("draw", Grid::Rows(count, width), &[&tensors[..], &[Count(width)]].concat())?;
            tokens.to_vec1()?
        };
        Ok((!tokens.contains(&u32::MAX)).then_some(tokens))
    }
}
