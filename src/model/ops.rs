//! The light operations of a layer. Each has a portable candle form, and a fused one that is tested against it.
//!
//! The portable forms are written out because candle's own `rms_norm`, `rope` and `softmax_last_dim` drop gradients
//! with no error.

use candle_core::{CpuStorage, CustomOp1, D, DType, Device, Layout, Result, Shape, Storage, Tensor, bail};

use super::{Backend, cpu};

impl Backend {
    /// Over the last dimension.
    pub(super) fn rms_norm(&self, x: &Tensor, weight: &Tensor, epsilon: f32) -> Result<Tensor> {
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
        self.choose(
            [x],
            &(tokens, width).into(),
            |[x]| cpu::swiglu(x, width),
            || x.narrow(1, 0, width)?.silu()? * x.narrow(1, width, width)?,
        )
    }

    /// candle's own addition wakes a second, spinning thread pool, which then takes time from the kernels.
    pub(super) fn add(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let width = a.dim(1)?;
        self.choose([a, b], a.shape(), |[a, b]| cpu::add(a, b, width), || a + b)
    }

    /// Takes the value from `kernel` where there is one, and any gradient from `portable`.
    ///
    /// So training sees the very numbers that sampling does, and a kernel needs no backward pass to be usable.
    pub(super) fn choose<const N: usize>(
        &self,
        inputs: [&Tensor; N],
        shape: &Shape,
        kernel: impl FnOnce([&[f32]; N]) -> Vec<f32>,
        portable: impl FnOnce() -> Result<Tensor>,
    ) -> Result<Tensor> {
        if !self.fused {
            return portable();
        }
        let value = with_slices(inputs, kernel)?;
        match inputs.iter().any(|input| input.track_op()) {
            true => portable()?.contiguous()?.apply_op1(Substitute(value)),
            false => Tensor::from_vec(value, shape, &Device::Cpu),
        }
    }
}

/// Lends the values of f32 CPU tensors, with no copy of those that are contiguous.
pub fn with_slices<const N: usize, T>(tensors: [&Tensor; N], body: impl FnOnce([&[f32]; N]) -> T) -> Result<T> {
    let tensors = tensors.iter().map(|tensor| tensor.contiguous()).collect::<Result<Vec<_>>>()?;
    let guards: Vec<_> = tensors.iter().map(Tensor::storage_and_layout).collect();
    let mut slices = [&[][..]; N];
    for (slice, (storage, layout)) in slices.iter_mut().zip(&guards) {
        let Storage::Cpu(storage) = &**storage else { bail!("a CPU kernel was given a tensor on a GPU") };
        *slice = values(storage, layout)?;
    }
    Ok(body(slices))
}

/// The values of a contiguous tensor.
pub(super) fn values<'a>(storage: &'a CpuStorage, layout: &Layout) -> Result<&'a [f32]> {
    Ok(&storage.as_slice()?[layout.start_offset()..][..layout.shape().elem_count()])
}

/// Gives these values in place of its input's, and passes gradients through.
struct Substitute(Vec<f32>);

impl CustomOp1 for Substitute {
    fn name(&self) -> &'static str {
        "substitute"
    }

    fn cpu_fwd(&self, _: &CpuStorage, layout: &Layout) -> Result<(CpuStorage, Shape)> {
        Ok((CpuStorage::F32(self.0.clone()), layout.shape().clone()))
    }

    fn bwd(&self, _: &Tensor, _: &Tensor, gradient: &Tensor) -> Result<Option<Tensor>> {
        Ok(Some(gradient.clone()))
    }
}
