//! Samples, scores, trains and makes a PPO update with a tiny random model, and compares each with the CPU's plain result.

use std::sync::Arc;

use anyhow::{Context, Result};
use candle_core::{Device, Tensor};
use serde::Serialize;

use crate::domain::{Decoding, Precision};
use crate::model::random::{randomise, relative_error};
use crate::model::{
    Adapter, AdapterShape, Backend, Checkpoint, Config, Decoder, Forest, Head, Kernels, Masters, Network, Sequence,
    Tokenizer,
};
use crate::sampling::{Ending, Engine, LocalEngine, Request, Room, Sample};
use crate::training::ppo::{Episode, Estimator, Objective};
use crate::training::{Example, Learner, Limits, Step};

/// Tokens that all the sequences start with. They part inside the second page.
const PROMPT: u32 = 21;
const FULL: &str = "--full";
const STEP: Step = Step { number: 1, rate: 1e-3, head_rate: 1e-3, clip: 1.0, weight_decay: 0.0 };

#[derive(Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub precision: Precision,
    /// Relative to the size of what is compared.
    pub error: f64,
    pub limit: f64,
    pub passed: bool,
}

/// In each precision that the backend has.
pub fn self_test(backend: &Backend) -> Result<Vec<Check>> {
    let plain = Backend { kernels: Kernels::Portable, ..Backend::cpu(Precision::F32) };
    let (expected, mut checks) = (results(&plain)?, Vec::new());
    for (precision, limit) in [(Precision::F32, 1e-3), (Precision::Bf16, 0.1), (Precision::Int8, 0.2)] {
        let Ok(backend) = backend.at(precision) else { continue };
        let mut errors = vec![("sampling", regret(&sample(&backend)?, &plain)?)];
        for ((name, found), (_, expected)) in results(&backend)?.iter().zip(&expected) {
            // The CPU's kernels train whole weights only in f32.
            if *name == FULL && backend.has_cpu_kernels() && precision != Precision::F32 {
                continue;
            }
            let parts = found.iter().zip(expected).map(|(found, expected)| relative_error(found, expected));
            errors.push((name, parts.sum::<Result<f64, _>>()?));
        }
        let check = |(name, error)| Check { name, precision, error, limit, passed: error < limit };
        checks.extend(errors.into_iter().map(check));
    }
    Ok(checks)
}

/// With an adapter and a head that are random too, so that every tensor has a gradient.
fn learner(backend: &Backend) -> Result<Learner> {
    let config = Config::tiny();
    let shape = AdapterShape { rank: 4, alpha: 8.0, layers: 0..config.layers };
    let (adapter, head) = (Adapter::new(&config, shape, 0, backend)?, Head::zeros(config.hidden, backend)?);
    let decoder = Arc::new(Decoder::load(&Checkpoint::random(config), backend.clone())?);
    let network = Network { decoder, adapter: Some(Arc::new(adapter)) };
    // Too little to keep both layers' activations, so that one is computed twice.
    let limits = Limits { batch_tokens: 64, activation_bytes: 100 * network.decoder.activation_bytes() };
    let mut learner = Learner::new(network, Some(head), limits)?;
    randomise(learner.parameters().cloned(), 0.08)?;
    learner.refresh().map(|()| learner)
}

/// With its masters on the host, which is the longer way round.
fn full_learner(backend: &Backend) -> Result<Learner> {
    let config = Config::tiny();
    let layers = config.layers;
    let decoder = Decoder::trainable(&Checkpoint::random(config), backend.clone(), layers, true, Masters::OnHost)?;
    let network = Network { decoder: Arc::new(decoder), adapter: None };
    Learner::new(network, None, Limits { batch_tokens: 64, activation_bytes: usize::MAX })
}

/// Greedy continuations of one prompt. They share its cache, and then each copies its last page.
fn sample(backend: &Backend) -> Result<Vec<Sequence>> {
    let (tokenizer, prompt) = (Arc::new(Tokenizer::stand_in("", 1)?), Vec::from_iter(0..PROMPT));
    let mut engine =
        LocalEngine::new(learner(backend)?.network, tokenizer, Room { cache_bytes: 1 << 20, ..Room::CPU })?;
    let decoding = Decoding { temperature: 0.0, top_p: 1.0, max_tokens: 14 };
    let (samples, mut written) = (vec![Sample { ticket: 0, seed: 0 }; 3], Vec::new());
    engine.submit(Request { prompt: prompt.clone(), samples, decoding, ending: Ending::Never })?;
    while written.len() < 3 {
        written.extend(engine.step()?.into_iter().map(|one| reply([&prompt[..], &one.ids].concat())));
    }
    Ok(written)
}

/// How far a sampled token's true logit falls below the best, at worst. The logits' deviation is about 1.
fn regret(sampled: &[Sequence], plain: &Backend) -> Result<f64> {
    let (network, sampled, mut worst) = (learner(plain)?.network, Vec::from_iter(sampled), 0f32);
    for (range, forest) in Forest::pack(&sampled, usize::MAX) {
        let logits = network.decoder.logits(&network.read(&forest)?)?.to_vec2::<f32>()?;
        for (row, token) in logits.iter().zip(sampled[range].iter().flat_map(|one| one.next_tokens())) {
            worst = row.iter().map(|logit| logit - row[token as usize]).fold(worst, f32::max);
        }
    }
    Ok(worst.into())
}

/// Each other check's name, and the tensors that it compares.
fn results(backend: &Backend) -> Result<[(&'static str, Vec<Tensor>); 4]> {
    let sequences =
        [(40, 9), (60, 14), (90, 3)].map(|(first, length)| reply((0..PROMPT).chain(first..first + length).collect()));
    let (mut scores, scorer) = (Vec::new(), learner(backend)?);
    for (_, forest) in Forest::pack(&sequences.each_ref(), usize::MAX) {
        scores.extend(scorer.head.as_ref().context("there is no head")?.forward(&scorer.network.read(&forest)?)?);
    }

    let marks = |sequence: &Sequence| Vec::from_iter(sequence.next_tokens().map(|token| f32::from(token % 3 == 0)));
    let examples = sequences.clone().map(|sequence| Example { labels: marks(&sequence), sequence });
    let training = update(scorer, |learner| learner.study(&examples.each_ref(), || Ok(())))?;
    let full = update(full_learner(backend)?, |learner| learner.study(&examples.each_ref(), || Ok(())))?;

    let (policy, estimator) = (learner(backend)?, Estimator::Gae);
    let objective =
        Objective { estimator, temperature: 0.7, kl: 0.04, clip: 1.0, gamma: 1.0, lambda: 0.95, value_weight: 0.1 };
    let episodes = sequences.map(|sequence| Episode { rewards: marks(&sequence), sequence, group: 0 });
    let start = Network { adapter: None, ..policy.network.clone() };
    let experience = policy.experience(&start, episodes.into(), &objective, || Ok(()))?;
    let ppo = update(policy, |learner| Ok(learner.improve(&experience, &objective, || Ok(()))?.policy_loss))?;
    Ok([("scoring", vec![Tensor::new(scores, &Device::Cpu)?]), ("training", training), (FULL, full), ("PPO", ppo)])
}

/// The gradient that `loss` adds, and how far one update then lowers the loss.
fn update(mut learner: Learner, loss: impl Fn(&Learner) -> Result<f64>) -> Result<Vec<Tensor>> {
    let before = loss(&learner)?;
    let gradients =
        learner.parameters().filter_map(|one| learner.gradients().of(one.working())).map(Tensor::flatten_all);
    let gradient = Tensor::cat(&gradients.collect::<Result<Vec<_>, _>>()?, 0)?;
    learner.step(STEP)?;
    Ok(vec![gradient, Tensor::new(before - loss(&learner)?, &Device::Cpu)?])
}

/// To be read before each token after the prompt.
fn reply(tokens: Vec<u32>) -> Sequence {
    Sequence { reads: (PROMPT as usize - 1..tokens.len() - 1).collect(), tokens }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::gpu::emulator;

    fn assert_passes(backend: &Backend) {
        let checks = self_test(backend).unwrap();
        assert!(checks.len() == 10 && checks.iter().all(|check| check.passed), "{checks:#?}");
    }

    #[test]
    fn the_portable_path_that_gpus_fall_back_on_passes_in_f32_and_bf16() {
        assert_passes(&Backend { kernels: Kernels::Portable, ..Backend::cpu(Precision::F32) });
    }

    #[test]
    #[ignore = "needs g++"]
    fn the_gpu_kernels_pass_their_checks_and_the_self_test_when_emulated() {
        let (backend, failures) = emulator::backend(&[]);
        assert_eq!(failures, [""; 0]);
        assert_passes(&backend);
    }

    #[test]
    #[ignore = "needs g++"]
    fn a_kernel_that_is_wrong_or_missing_is_named_and_the_self_test_passes_on_what_stands_in() {
        let (backend, failures) = emulator::backend(&[
            ("(1 + gates[i] * (1 - open[i]))", "1"),
            ("KERNEL adam(", "KERNEL other("),
            ("sums.add(half, other.sums, fade);", "sums.add(half, other.sums, 1);"),
            ("ties = from_lane(ties_left, chosen);", ""),
        ]);
        let said: Vec<_> = failures.iter().map(|line| line.split(" is used").next().unwrap()).collect();
        let expected = [
            "the activation kernel for bf16 failed its check, so a slower way",
            "the attention kernel for bf16 failed its check, so a simpler one",
            "the sampling kernel for bf16 failed its check, so a slower way",
            "the activation kernel for f32 failed its check, so a slower way",
            "the attention kernel for f32 failed its check, so a simpler one",
            "the sampling kernel for f32 failed its check, so a simpler one",
            "the optimiser kernel for f32 failed its check, so a slower way",
        ];
        assert_eq!(said, expected);
        assert_passes(&backend);
    }

    #[test]
    #[ignore = "needs g++"]
    fn a_fault_that_the_kernels_own_checks_miss_fails_the_self_test() {
        // It shows only in a gradient, and only at the tiny model's width.
        const FAULT: (&str, &str) =
            ("residual[i] + scale *", "residual[i] + (width * VECTOR == 64 ? 1.5f : 1) * scale *");
        let (backend, failures) = emulator::backend(&[FAULT]);
        let checks = self_test(&backend).unwrap();
        assert!(
            failures.is_empty()
                && checks.iter().all(|check| check.passed == ["sampling", "scoring"].contains(&check.name)),
            "{checks:#?}"
        );
    }
}
