//! Compares each kernel with its portable form, on fixed inputs of awkward sizes.

use std::sync::Arc;

use anyhow::{Result, ensure};
use candle_core::{DType, Tensor};

use super::attention::WIDTHS;
use super::{Fused, Gpu};
use crate::domain::{Decoding, Precision};
use crate::model::attention::Attention;
use crate::model::cpu::Adam;
use crate::model::linear::Linear;
use crate::model::random::{noise, relative_error};
use crate::model::{
    Backend, Batch, Cache, Checkpoint, Config, Decoder, Draw, Forest, Kernels, Network, PageId, Runner, Sequence, Step,
    pending_token,
};

/// Wide enough for a block of several warps, the last of them part full.
const WIDTH: usize = 592;

/// Every group of kernels, in each precision that it runs in.
pub fn all() -> impl Iterator<Item = (Fused, Precision)> {
    let in_bf16 = Fused::IN_DECODING.map(|fused| (fused, Precision::Bf16));
    let in_f32 = Fused::IN_DECODING.into_iter().chain([Fused::Softmax, Fused::Optimiser]);
    let decoding = [Precision::Bf16, Precision::F32].map(|precision| (Fused::Decoding, precision));
    in_bf16.into_iter().chain(in_f32.map(|fused| (fused, Precision::F32))).chain(decoding)
}

pub fn compare(fused: Fused, with: &Backend, portable: &Backend) -> Result<()> {
    if fused == Fused::Decoding {
        return decoding(with, portable);
    }
    // Tokens must be the same, whatever the logits' type.
    let limit = if with.dtype() == DType::F32 || fused == Fused::Sampling { 5e-5 } else { 2e-2 };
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
    let x = input("x", &[3, WIDTH])?;
    let grad = input("grad", &[3, WIDTH])?;
    Ok(match fused {
        Fused::Product => {
            let mut results = vec![x.copy()?, x.to_dtype(DType::F32)?.copy()?];
            let factor = input("factor", &[3, 5])?.narrow(1, 1, 2)?.t()?;
            for sum in &results {
                backend.add_product(&sum.narrow(0, 1, 2)?, &factor, &grad, 0.5)?;
            }
            let layer = Linear::dense(input("weight", &[16, WIDTH])?, Some((input("bias", &[16])? * 20.0)?));
            results.push(layer.forward(backend, &x)?);
            results
        }
        Fused::Norm => {
            let weight = input("weight", &[WIDTH])?;
            let added = backend.add_norm(&x, Some(&grad), &weight, 0.1)?;
            vec![
                added.sum,
                added.normed,
                backend.rms_norm(&x, &weight, 0.1)?,
                backend.rms_norm_backward(&x, &weight, 0.1, &grad, None)?,
                backend.rms_norm_backward(&x, &weight, 0.1, &grad, Some(&x))?,
            ]
        }
        Fused::Activation => vec![backend.swiglu(&x)?, backend.swiglu_backward(&x, &grad.narrow(1, 0, WIDTH / 2)?)?],
        Fused::Attention | Fused::FallbackAttention => {
            let mut results = Vec::new();
            // With no multiprocessors to fill, a warp has whole tiles. With many, warps share each token's pages.
            for (width, multiprocessors) in WIDTHS.into_iter().flat_map(|width| [(width, 0), (width, 128)]) {
                let mut backend = backend.clone();
                if let Kernels::Gpu(gpu) = &mut backend.kernels {
                    *gpu = Gpu { multiprocessors, ..gpu.clone() };
                }
                results.extend(attention(&backend, width, multiprocessors > 0)?);
            }
            results
        }
        Fused::Sampling | Fused::FallbackSampling => sampling(backend, &x.narrow(1, 0, WIDTH - 3)?.contiguous()?)?,
        Fused::Decoding => Vec::new(),
        Fused::Softmax => vec![backend.softmax(&x, 1.7)?],
        Fused::Optimiser => {
            let squares = backend.squared_norm(&[&x, &input("long", &[20_001])?, &input("bias", &[1])?])?;
            let tensors = [x, grad, input("first", &[3, WIDTH])?, input("second", &[3, WIDTH])?.sqr()?];
            let adam = Adam { clip: 0.7, betas: [0.9, 0.8], decay: 0.95, rate: 0.3, correction: 1.4, epsilon: 0.1 };
            backend.adam(adam, tensors.each_ref())?;
            tensors.into_iter().chain([Tensor::new(squares, &candle_core::Device::Cpu)?]).collect()
        }
    })
}

fn sampling(backend: &Backend, x: &Tensor) -> Result<Vec<Tensor>> {
    // Rounded, so that tokens tie for the top and at the nucleus's edge. Shifted, so that the edge is negative too.
    let logits = Tensor::cat(&[x, &((x * 2.0)?.round()? - 2.0)?], 0)?;
    let draw = |index: usize| {
        let (temperature, top_p) = [(0.0, 1.0), (0.7, 1.0), (1.3, 0.8), (0.4, 0.3), (1.0, 1e-6)][index % 5];
        let decoding = Decoding { temperature, top_p, max_tokens: 1 };
        Draw { row: index % 6, decoding, uniform: (index as f64 * 0.618).fract() }
    };
    let draws: Vec<_> = (0..30).map(draw).collect();
    for draw in draws[..3].chunks(1) {
        ensure!(backend.draw(&logits.sqrt()?, draw)?.is_none(), "it drew from logits that are not numbers");
    }
    let tokens = backend.draw(&logits, &draws)?.unwrap_or_else(|| vec![u32::MAX]);
    Ok(tokens
        .into_iter()
        .map(|token| Tensor::new(f64::from(token), &candle_core::Device::Cpu))
        .collect::<Result<_, _>>()?)
}

/// Branches that part inside a page, their gradients, and then a second batch that reads the first from the cache.
fn attention(backend: &Backend, width: usize, has_norms: bool) -> Result<Vec<Tensor>> {
    let frequencies = (0..width as i32 / 2).map(|pair| 0.9f32.powi(pair)).collect();
    let config = Config { heads: 6, kv_heads: 2, head_width: width, layers: 1, frequencies, ..Config::tiny() };
    let norm = |name| has_norms.then(|| input(backend, name, &[width])).transpose();
    let norms = [norm("q_norm")?, norm("k_norm")?];
    let sequence = |tokens: Vec<u32>| Sequence { reads: vec![tokens.len() - 1], tokens };
    let sequences = [(0..35).collect(), (0..19).chain(50..54).collect(), vec![9, 9]].map(sequence);
    let sequences = sequences.each_ref();
    let mut results = Vec::new();
    for (_, forest) in Forest::pack(&sequences, usize::MAX) {
        let mut cache = Cache::new(&config, backend, forest.pages)?;
        let mut later = Batch::default();
        later.push(&[0, 0], 35, forest.batch.pages(34));
        later.push(&[0], 2, forest.batch.pages(40));
        for (batch, learns) in [(&forest.batch, true), (&later, false)] {
            let qkv = input(backend, "qkv", &[batch.len(), config.heads + 2 * config.kv_heads, width])?;
            let mut attention = Attention::new(backend, &config, batch, &mut cache)?;
            let attended = attention.forward(0, &qkv, &norms)?;
            if learns {
                let grad = input(backend, "grad", attended.output.dims())?;
                let grad_qkv = attention.backward(0, &forest, &attended, &grad)?;
                results.extend(config.split_heads(&grad_qkv)?);
            }
            results.push(attended.output);
        }
    }
    Ok(results)
}

/// A prompt that forks, and two more steps of one graph. Each is launched before the last one's tokens are fetched.
fn decoding(with: &Backend, portable: &Backend) -> Result<()> {
    let network = |backend: &Backend| {
        let decoder = Decoder::load(&Checkpoint::random(Config { layers: 3, ..Config::tiny() }), backend.clone())?;
        anyhow::Ok(Network { decoder: Arc::new(decoder), adapter: None })
    };
    let mut runner = Runner::new(network(with)?, 3, 2, 2)?;
    if !runner.runs_ahead() {
        // A kernel that it needs has failed, and has been named.
        return Ok(());
    }
    let step = |runs: &[(&[u32], usize, [PageId; 2])], copies| {
        let mut step = Step { copies, ..Step::default() };
        for (tokens, position, pages) in runs {
            step.batch.push(tokens, *position, pages);
            let decoding = Decoding { temperature: 0.0, top_p: 1.0, max_tokens: 1 };
            step.draws.push(Draw { row: step.batch.len() - 1, decoding, uniform: 0.0 });
        }
        step
    };
    let prompt: Vec<u32> = (1..=18).collect();
    let [pending_0, pending_1] = [0, 1].map(|draw| [pending_token(draw)]);
    let first = runner.launch(&mut step(&[(&prompt, 0, [0, 1])], Vec::new()))?;
    let second = runner.launch(&mut step(&[(&pending_0, 18, [0, 1]), (&[7], 18, [0, 2])], vec![(1, 2)]))?;
    let first = runner.wait(first)?;
    let third = runner.launch(&mut step(&[(&pending_1, 19, [0, 2]), (&pending_0, 19, [0, 1])], Vec::new()))?;
    let second = runner.wait(second)?;
    let third = runner.wait(third)?;

    // Rounding may decide between two tokens that nearly tie, so each token need only be close to the best.
    let plain = network(portable)?;
    for (added, first_read) in [([first[0], second[0], third[1]], 17), ([7, second[1], third[0]], 18)] {
        let sequence = Sequence { tokens: [&prompt[..], &added].concat(), reads: (first_read..20).collect() };
        for (_, forest) in Forest::pack(&[&sequence], usize::MAX) {
            let logits = plain.decoder.logits(&plain.read(&forest)?)?.to_vec2::<f32>()?;
            for (row, token) in logits.iter().zip(sequence.next_tokens()) {
                let chosen = row.get(token as usize).copied().unwrap_or(f32::NAN);
                ensure!(row.iter().all(|logit| logit - chosen < 0.1), "it chose a token that is not the likeliest");
            }
        }
    }
    Ok(())
}
