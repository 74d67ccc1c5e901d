//! The operations of a layer, and their gradients. Each has a portable candle form, and fused ones that are tested against it.
//!
//! The portable forms are written out because candle's own `rms_norm`, `rope` and `softmax_last_dim` drop gradients
//! with no error.

use std::cell::Cell;

use candle_core::{
    Context, CpuStorage, D, DType, Device, InplaceOp1, Layout, Result, Shape, Storage, Tensor, Var, bail,
};

use super::gpu::{Fused, Launcher};
use super::{Backend, cpu};

/// The residual stream, and its norm.
pub(super) struct Normed {
    pub sum: Tensor,
    pub normed: Tensor,
}

impl Backend {
    /// `x + update`, and that sum's [`rms_norm`](Self::rms_norm).
    pub(super) fn add_norm(
        &self,
        x: &Tensor,
        update: Option<&Tensor>,
        weight: &Tensor,
        epsilon: f32,
    ) -> Result<Normed> {
        if let Some(gpu) = self.norm_kernels(x, weight) {
            return gpu.add_norm(x, update, weight, epsilon);
        }
        let sum = update.map_or_else(|| Ok(x.clone()), |update| self.add(x, update))?;
        Ok(Normed { normed: self.rms_norm(&sum, weight, epsilon)?, sum })
    }

    /// Over the last dimension.
    pub(super) fn rms_norm(&self, x: &Tensor, weight: &Tensor, epsilon: f32) -> Result<Tensor> {
        if let Some(gpu) = self.norm_kernels(x, weight) {
            return Ok(gpu.add_norm(x, None, weight, epsilon)?.normed);
        }
        self.choose(
            [x, weight],
            x.shape(),
            |[x, weight]| cpu::rms_norm(x, weight, epsilon),
            || {
                let wide = x.to_dtype(DType::F32)?;
                let size = (wide.sqr()?.mean_keepdim(D::Minus1)? + f64::from(epsilon))?.sqrt()?;
                wide.broadcast_div(&size)?.to_dtype(x.dtype())?.broadcast_mul(weight)
            },
        )
    }

    /// `x` is [tokens, heads, width]. `cos` and `sin` are [tokens, 1, width / 2], in f32.
    pub(super) fn rope(&self, x: &Tensor, cos: &Tensor, sin: &Tensor) -> Result<Tensor> {
        let width = x.dim(2)?;
        self.choose(
            [x, cos, sin],
            x.shape(),
            |[x, cos, sin]| cpu::rope(x, cos, sin, width),
            || {
                let wide = x.to_dtype(DType::F32)?;
                let (a, b) = (wide.narrow(2, 0, width / 2)?, wide.narrow(2, width / 2, width / 2)?);
                let first = (a.broadcast_mul(cos)? - b.broadcast_mul(sin)?)?;
                let second = (b.broadcast_mul(cos)? + a.broadcast_mul(sin)?)?;
                Tensor::cat(&[first, second], 2)?.to_dtype(x.dtype())
            },
        )
    }

    /// `x` is [tokens, 2 × width]: the gates, then the values that they scale.
    pub(super) fn swiglu(&self, x: &Tensor) -> Result<Tensor> {
        let (tokens, width) = (x.dim(0)?, x.dim(1)? / 2);
        if let Some(gpu) = self.gpu(Fused::Activation, x.dtype()).filter(|gpu| gpu.takes_rows(width)) {
            return gpu.swiglu(x);
        }
        self.choose(
            [x],
            &(tokens, width).into(),
            |[x]| cpu::swiglu(x, width),
            || x.narrow(1, 0, width)?.silu()? * x.narrow(1, width, width)?,
        )
    }

    /// candle's own addition wakes a second, spinning thread pool, which then takes time from the kernels.
    fn add(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let width = a.dim(1)?;
        self.choose([a, b], a.shape(), |[a, b]| cpu::add(a, b, width), || a + b)
    }

    /// Of each row times `sharpness`, in f32.
    pub(super) fn softmax(&self, x: &Tensor, sharpness: f32) -> Result<Tensor> {
        if let Some(gpu) = self.gpu(Fused::Softmax, x.dtype()) {
            return gpu.softmax(x, sharpness);
        }
        let width = x.dim(1)?;
        self.choose(
            [x],
            x.shape(),
            |[x]| cpu::softmax(x, width, sharpness),
            || {
                let weights = (x.broadcast_sub(&x.max_keepdim(1)?)? * f64::from(sharpness))?.exp()?;
                weights.broadcast_div(&weights.sum_keepdim(1)?)
            },
        )
    }

    /// The gradient of [`rms_norm`](Self::rms_norm)'s input, from that of its output, with `grad_residual` added.
    pub(super) fn rms_norm_backward(
        &self,
        x: &Tensor,
        weight: &Tensor,
        epsilon: f32,
        grad_y: &Tensor,
        grad_residual: Option<&Tensor>,
    ) -> Result<Tensor> {
        if let Some(gpu) = self.norm_kernels(x, weight) {
            return gpu.norm_backward(x, weight, epsilon, grad_y, grad_residual);
        }
        let grad_x = self.choose(
            [x, weight, grad_y],
            x.shape(),
            |[x, weight, grad_y]| cpu::rms_norm_backward(x, weight, grad_y, epsilon),
            || pull([x], grad_y, |[x]| self.rms_norm(x, weight, epsilon)).map(|[grad_x]| grad_x),
        )?;
        match grad_residual {
            Some(grad_residual) => self.add(grad_residual, &grad_x),
            None => Ok(grad_x),
        }
    }

    pub(super) fn swiglu_backward(&self, x: &Tensor, grad_y: &Tensor) -> Result<Tensor> {
        let width = grad_y.dim(1)?;
        if let Some(gpu) = self.gpu(Fused::Activation, x.dtype()).filter(|gpu| gpu.takes_rows(width)) {
            return gpu.swiglu_backward(x, grad_y);
        }
        self.choose(
            [x, grad_y],
            x.shape(),
            |[x, grad_y]| cpu::swiglu_backward(x, grad_y, width),
            || pull([x], grad_y, |[x]| self.swiglu(x)).map(|[grad_x]| grad_x),
        )
    }

    /// `a · b`, in the type of `b`. Either may be a transposed or narrowed view.
    pub(super) fn product(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        if self.has_cpu_kernels() {
            return Tensor::from_vec(with_views([a, b], cpu::product)?, (a.dim(0)?, b.dim(1)?), &Device::Cpu);
        }
        let a = a.to_dtype(b.dtype())?;
        if let Some(gpu) = self.gpu(Fused::Product, b.dtype()) {
            return gpu.product(&a, b);
        }
        // candle takes a transposed operand as it is, and on a GPU refuses other strides.
        let plain = |x: &Tensor| if x.t()?.is_contiguous() { Ok(x.clone()) } else { x.contiguous() };
        plain(&a)?.matmul(&plain(b)?)
    }

    /// `sum += scale × a · b`, in place. The sum has the type of `b`, or is in f32.
    pub(super) fn add_product(&self, sum: &Tensor, a: &Tensor, b: &Tensor, scale: f32) -> Result<()> {
        if self.has_cpu_kernels() {
            return with_mut(sum, |sum| with_views([a, b], |a, b| cpu::add_product(sum, a, b, scale)));
        }
        match self.gpu(Fused::Product, b.dtype()) {
            Some(gpu) => gpu.add_product(sum, &a.to_dtype(b.dtype())?, b, scale),
            None => add_to(sum, &(self.product(a, b)? * f64::from(scale))?),
        }
    }

    /// Adds the sum of each column of `terms` to `sum`, in place. As a product, it is summed in f32.
    pub(super) fn add_column_sums(&self, sum: &Tensor, terms: &Tensor) -> Result<()> {
        let ones = Tensor::ones((1, terms.dim(0)?), terms.dtype(), terms.device())?;
        self.add_product(&sum.unsqueeze(0)?, &ones, terms, 1.0)
    }

    /// `y`, with `bias` added to each row. It may be changed in place.
    pub(super) fn add_bias(&self, y: Tensor, bias: &Tensor) -> Result<Tensor> {
        match self.gpu(Fused::Product, y.dtype()).filter(|gpu| gpu.takes_rows(bias.elem_count())) {
            Some(gpu) => gpu.add_bias(&y, bias).map(|()| y),
            None => y.broadcast_add(bias),
        }
    }

    fn norm_kernels(&self, x: &Tensor, weight: &Tensor) -> Option<Launcher<'_>> {
        self.gpu(Fused::Norm, x.dtype()).filter(|gpu| gpu.norms_rows(weight.elem_count()))
    }

    fn choose<const N: usize>(
        &self,
        inputs: [&Tensor; N],
        shape: &Shape,
        kernel: impl FnOnce([&[f32]; N]) -> Vec<f32>,
        portable: impl FnOnce() -> Result<Tensor>,
    ) -> Result<Tensor> {
        if self.has_cpu_kernels() {
            Tensor::from_vec(with_slices(inputs, kernel)?, shape, &Device::Cpu)
        } else {
            portable()
        }
    }
}

/// The gradients of a portable operation's inputs, from that of its output, by candle's own differentiation.
pub(super) fn pull<const N: usize>(
    inputs: [&Tensor; N],
    gradient: &Tensor,
    forward: impl FnOnce([&Tensor; N]) -> Result<Tensor>,
) -> Result<[Tensor; N]> {
    let variables = inputs.iter().map(|input| Var::from_tensor(input)).collect::<Result<Vec<_>>>()?;
    let variables: [&Tensor; N] = std::array::from_fn(|index| variables[index].as_tensor());
    let gradients = (forward(variables)? * gradient)?.backward()?;
    let mut results = variables.map(Tensor::clone);
    for result in &mut results {
        *result = gradients.get(result).context("an operation dropped its gradient")?.detach();
    }
    Ok(results)
}

/// `sum += term`, in place.
fn add_to(sum: &Tensor, term: &Tensor) -> Result<()> {
    sum.slice_set(&(sum + term.to_dtype(sum.dtype())?)?, 0, 0)
}

/// Adds each row of `rows` to the row of `sum` that `places` gives, in place.
pub(super) fn add_rows(sum: &Tensor, places: &[u32], rows: &Tensor) -> Result<()> {
    let places = Tensor::from_slice(places, (places.len(), 1), sum.device())?.broadcast_as(rows.shape())?;
    sum.scatter_add_set(&places.contiguous()?, &rows.to_dtype(sum.dtype())?.contiguous()?, 0)
}

/// Lends the values of f32 CPU tensors, with no copy of those that are contiguous.
pub(super) fn with_slices<const N: usize, T>(tensors: [&Tensor; N], body: impl FnOnce([&[f32]; N]) -> T) -> Result<T> {
    let tensors = tensors.iter().map(|tensor| tensor.contiguous()).collect::<Result<Vec<_>>>()?;
    let guards: Vec<_> = tensors.iter().map(Tensor::storage_and_layout).collect();
    let mut slices = [&[][..]; N];
    for (slice, (storage, layout)) in slices.iter_mut().zip(&guards) {
        *slice = &values(storage, layout)?[..layout.shape().elem_count()];
    }
    Ok(body(slices))
}

fn with_views<T>([a, b]: [&Tensor; 2], body: impl FnOnce(cpu::View, cpu::View) -> T) -> Result<T> {
    fn view<'a>(storage: &'a Storage, layout: &Layout) -> Result<cpu::View<'a>> {
        let strides = [layout.stride()[0], layout.stride()[1]];
        Ok(cpu::View::new(values(storage, layout)?, layout.shape().dims2()?.into(), strides))
    }
    let (a, b) = (a.storage_and_layout(), b.storage_and_layout());
    Ok(body(view(&a.0, a.1)?, view(&b.0, b.1)?))
}

/// From a tensor's first value on.
fn values<'a>(storage: &'a Storage, layout: &Layout) -> Result<&'a [f32]> {
    let Storage::Cpu(storage) = storage else { bail!("a CPU kernel was given a tensor on a GPU") };
    Ok(&storage.as_slice()?[layout.start_offset()..])
}

/// Lends the values of a contiguous f32 CPU tensor, to be changed.
pub(super) fn with_mut(tensor: &Tensor, body: impl FnOnce(&mut [f32]) -> Result<()>) -> Result<()> {
    struct Change<F>(Cell<Option<F>>);

    impl<F: FnOnce(&mut [f32]) -> Result<()>> InplaceOp1 for Change<F> {
        fn name(&self) -> &'static str {
            "change"
        }

        fn cpu_fwd(&self, storage: &mut CpuStorage, layout: &Layout) -> Result<()> {
            match (storage, layout.contiguous_offsets(), self.0.take()) {
                (CpuStorage::F32(values), Some((start, end)), Some(body)) => body(&mut values[start..end]),
                _ => bail!("only a contiguous f32 tensor can be changed in place"),
            }
        }
    }
    tensor.inplace_op1(&Change(Cell::new(Some(body))))
}
