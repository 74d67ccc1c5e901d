//! Compares each kernel with its portable form, on fixed inputs of awkward sizes.

use anyhow::{Result, ensure};
use candle_core::{DType, Tensor};

use super::{Fused, WIDTHS};
use crate::domain::{Decoding, Precision};
use crate::model::attention::Attention;
use crate::model::cpu::Adam;
use crate::model::random::{noise, relative_error};
use crate::model::{Backend, Batch, Cache, Config, Draw, Forest, Sequence};

/// Every group of kernels, in each precision that it runs in.
pub fn all() -> impl Iterator<Item = (Fused, Precision)> {
    let in_both = [Fused::Norm, Fused::Rope, Fused::Activation, Fused::Accumulation, Fused::Attention];
    let in_f32 = in_both.into_iter().chain([Fused::Softmax, Fused::Sampling, Fused::Optimiser]);
    in_both.map(|fused| (fused, Precision::Bf16)).into_iter().chain(in_f32.map(|fused| (fused, Precision::F32)))
}

pub fn compare(fused: Fused, with: &Backend, portable: &Backend) -> Result<()> {
    let limit = if with.dtype() == DType::F32 { 5e-5 } else { 2e-2 };
    for (ours, theirs) in outputs(fused, with)?.iter().zip(outputs(fused, portable)?) {
        let error = relative_error(ours, &theirs)?;
        ensure!(error < limit, "it is off by {error:.1e}, and the limit is {limit:.0e}");
    }
    Ok(())
}

fn input(backend: &Backend, name: &str, shape: &[usize]) -> Result<Tensor> {
    Ok(noise(name, shape, 1.0)?.to_dtype(backend.dtype())?.to_device(&backend.device)?)
}

fn outputs(fused: Fused, backend: &Backend) -> Result<Vec<Tensor>> {
    let input = |name, shape: &[usize]| input(backend, name, shape);
    // Wide enough for a block of several warps.
    let (x, to_y) = (input("x", &[3, 602])?, input("to_y", &[3, 602])?);
    Ok(match fused {
        Fused::Norm => {
            let weight = input("weight", &[602])?;
            vec![backend.rms_norm(&x, &weight, 0.1)?, backend.rms_norm_backward(&x, &weight, 0.1, &to_y)?]
        }
        Fused::Rope => {
            let angles = input("angles", &[3, 1, 43])?.to_dtype(DType::F32)?;
            vec![backend.rope(&x.reshape((3, 7, 86))?.narrow(1, 2, 4)?, &angles.cos()?, &angles.sin()?)?]
        }
        Fused::Activation => vec![backend.swiglu(&x)?, backend.swiglu_backward(&x, &to_y.narrow(1, 0, 301)?)?],
        Fused::Accumulation => {
            let sums = vec![x.copy()?, x.to_dtype(DType::F32)?.copy()?];
            let factor = input("factor", &[2, 3])?;
            sums.iter().try_for_each(|sum| backend.add_product(&sum.narrow(0, 1, 2)?, &factor, &to_y, 0.5))?;
            sums
        }
        Fused::Attention => WIDTHS.iter().map(|&width| attention(backend, width)).collect::<Result<Vec<_>>>()?.concat(),
        Fused::Softmax => vec![backend.softmax(&x, 1.7)?],
        Fused::Sampling => {
            // Rounded, so that tokens tie for the top and at the nucleus's edge.
            let logits = Tensor::cat(&[&x, &(&x * 2.0)?.round()?], 0)?;
            let draw = |index: usize| {
                let (temperature, top_p) = [(0.0, 1.0), (0.7, 1.0), (1.3, 0.8), (0.4, 0.3), (1.0, 1e-6)][index % 5];
                let decoding = Decoding { temperature, top_p, max_tokens: 1 };
                Draw { row: index % 6, decoding, uniform: (index as f64 * 0.618).fract() }
            };
            let draws = Vec::from_iter((0..30).map(draw));
            ensure!(backend.draw(&logits.sqrt()?, &draws[..2])?.is_none(), "it drew from logits that are not numbers");
            let tokens = backend.draw(&logits, &draws)?.unwrap_or_default();
            tokens.into_iter().map(|token| Tensor::new(&[token + 1], x.device())).collect::<Result<_, _>>()?
        }
        Fused::Optimiser => {
            let tensors = [x, to_y, input("first", &[3, 602])?, input("second", &[3, 602])?.sqr()?];
            let adam = Adam { clip: 0.7, betas: [0.9, 0.8], decay: 0.95, rate: 0.3, correction: 1.4, epsilon: 0.1 };
            backend.adam(adam, tensors.each_ref())?;
            tensors.into()
        }
    })
}

/// Branches that part inside a page, their gradients, and then a second batch that reads the first from the cache.
fn attention(backend: &Backend, width: usize) -> Result<Vec<Tensor>> {
    let (heads, kv_heads) = (6, 2);
    let config = Config { heads, kv_heads, head_width: width, layers: 1, ..Config::tiny() };
    let sequence = |tokens: Vec<u32>| Sequence { reads: vec![tokens.len() - 1], tokens };
    let sequences = [(0..35).collect(), (0..19).chain(50..54).collect(), vec![9, 9]].map(sequence);
    let (sequences, mut later, mut all) = (sequences.each_ref(), Batch::default(), Vec::new());
    for (_, forest) in Forest::pack(&sequences, usize::MAX) {
        let mut cache = Cache::new(&config, backend, forest.pages)?;
        later.push(&[0, 0], 35, forest.batch.pages(34));
        later.push(&[0], 2, forest.batch.pages(40));
        for (batch, learns) in [(&forest.batch, true), (&later, false)] {
            let joined = input(backend, "qkv", &[batch.len(), heads + 2 * kv_heads, width])?;
            let q = joined.narrow(1, 0, heads)?;
            let (k, v) = (joined.narrow(1, heads, kv_heads)?, joined.narrow(1, heads + kv_heads, kv_heads)?);
            let mut attention = Attention::new(backend, batch, &mut cache);
            all.push(attention.attend(0, &q, &k, &v)?);
            if learns {
                all.extend(attention.backward(0, &forest, [&q, &k, &v], &input(backend, "to_y", q.dims())?)?);
            }
        }
    }
    Ok(all)
}
