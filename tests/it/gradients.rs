//! The backward pass against finite differences and against the portable path.

use std::sync::Arc;

use candle_core::{DType, Tensor};
use stepherd::domain::Precision;
use stepherd::model::{Adapter, AdapterShape, Backend, Checkpoint, Decoder, Head, Network, Sequence};
use stepherd::training::{Example, Learner, Limits, Step};

use crate::decoder::{FAMILIES, backend, sequence};
use crate::support::tiny;

const ROOMY: Limits = Limits { batch_tokens: 1000, activation_bytes: 1 << 30 };

/// With a random head if it `scores`, and a random adapter on these layers if there are any.
fn learner(
    family: &str,
    backend: Backend,
    layers: Option<std::ops::Range<usize>>,
    scores: bool,
    limits: Limits,
) -> Learner {
    let folder = tempfile::tempdir().unwrap();
    tiny::save(family, folder.path(), DType::BF16);
    let (checkpoint, head) =
        (Checkpoint::open(folder.path()).unwrap(), scores.then(|| Head::zeros(48, &backend).unwrap()));
    let shape = layers.map(|layers| AdapterShape { rank: 5, alpha: 8.0, layers });
    let adapter = shape.map(|shape| Arc::new(Adapter::new(&checkpoint.config, shape, 0, &backend).unwrap()));
    let decoder = match adapter {
        Some(_) => Decoder::load(&checkpoint, backend),
        None => Decoder::trainable(&checkpoint, backend, 2, !scores, stepherd::model::Masters::OnDevice),
    };
    let mut learner = Learner::new(Network { decoder: Arc::new(decoder.unwrap()), adapter }, head, limits).unwrap();
    let mut random = fastrand::Rng::with_seed(3);
    for tensor in learner.parameters().map(|parameter| &parameter.tensor).filter(|tensor| dot(tensor, tensor) == 0.0) {
        tensor.slice_set(&tiny::noise(tensor.dims(), 0.4, &mut random), 0, 0).unwrap();
    }
    learner.refresh().unwrap();
    learner
}

/// Sequences that part within a page and at its edge, one that is the start of another, and one alone.
fn examples() -> Vec<Example> {
    let (stem, alone) = (sequence(70, 4), sequence(9, 5));
    let branch = |at: usize, seed| [&stem[..at], &sequence(12, seed)].concat();
    let example = |tokens: Vec<u32>| {
        let reads = Vec::from_iter((2..tokens.len() - 1).step_by(3));
        Example {
            labels: reads.iter().map(|read| (read % 5) as f32 / 4.0).collect(),
            sequence: Sequence { tokens, reads },
        }
    };
    [stem.clone(), branch(21, 6), branch(32, 7), stem[..19].to_vec(), alone].map(example).into()
}

/// The loss, and each parameter's gradient.
fn gradients(learner: &Learner) -> (f64, Vec<Tensor>) {
    let loss = learner.study(&Vec::from_iter(&examples()), || Ok(())).unwrap();
    (
        loss,
        learner
            .parameters()
            .map(|parameter| learner.gradients().of(&parameter.tensor).unwrap().copy().unwrap())
            .collect(),
    )
}

fn dot(a: &Tensor, b: &Tensor) -> f64 {
    (a * b).unwrap().sum_all().unwrap().to_scalar::<f32>().unwrap().into()
}

/// The largest distance between two tensors in the same place, as a share of the second's norm.
fn distance(a: &[Tensor], b: &[Tensor]) -> f64 {
    assert_eq!(a.len(), b.len());
    let apart = |(a, b): (&Tensor, &Tensor)| (a - b).map(|apart| (dot(&apart, &apart) / dot(b, b)).sqrt()).unwrap();
    a.iter().zip(b).map(apart).max_by(f64::total_cmp).unwrap()
}

/// Each family with every weight trained and with an adapter, under both losses.
fn setups() -> impl Iterator<Item = (&'static str, Option<std::ops::Range<usize>>, bool)> {
    let scopes = [(None, true), (None, false), (Some(0..2), false), (Some(0..1), true), (Some(1..2), true)];
    FAMILIES.into_iter().flat_map(move |family| scopes.clone().map(|(layers, scores)| (family, layers, scores)))
}

#[test]
fn every_trained_tensor_gets_the_gradient_that_finite_differences_measure() {
    let (all, mut random) = (examples(), fastrand::Rng::with_seed(9));
    for (family, layers, scores) in setups() {
        let mut learner = learner(family, backend(Precision::F32, true), layers.clone(), scores, ROOMY);
        let tensors = Vec::from_iter(learner.parameters().map(|parameter| parameter.tensor.clone()));
        for (index, (tensor, gradient)) in tensors.iter().zip(gradients(&learner).1).enumerate() {
            let (size, start) = (dot(&gradient, &gradient).sqrt(), tensor.copy().unwrap());
            assert!(size > 0.0, "{family} {layers:?}: tensor {index} has no gradient");
            for direction in [gradient.clone(), tiny::noise(tensor.dims(), 1.0, &mut random)] {
                let (direction, step) =
                    ((&direction / dot(&direction, &direction).sqrt()).unwrap(), (0.004 / size).min(0.02));
                let [up, down, _] = [step, -step, 0.0].map(|step| {
                    tensor.slice_set(&(&start + (&direction * step).unwrap()).unwrap(), 0, 0).unwrap();
                    learner.refresh().unwrap();
                    learner.validate(&Vec::from_iter(&all), || Ok(())).unwrap().loss
                });
                let (measured, claimed) = ((up - down) / (2.0 * step), dot(&gradient, &direction));
                assert!(
                    (measured - claimed).abs() < 0.01 * size + 5e-6,
                    "{family} {layers:?} {index}: {measured} against {claimed}"
                );
            }
        }
    }
}

#[test]
fn the_portable_path_and_other_batches_give_the_same_gradients_and_updates() {
    for (family, layers, scores) in setups() {
        let run = |precision, fused, limits| {
            let mut learner = learner(family, backend(precision, fused), layers.clone(), scores, limits);
            let (loss, first) = gradients(&learner);
            learner.step(Step { number: 1, rate: 1e-3, head_rate: 1e-2, clip: 0.1, weight_decay: 5.0 }).unwrap();
            (loss, first, gradients(&learner).0)
        };
        let (loss, fused, after) = run(Precision::F32, true, ROOMY);
        assert!(after < loss, "{family} {layers:?}");
        for other in [run(Precision::F32, false, ROOMY), run(Precision::F32, true, Limits { batch_tokens: 1, ..ROOMY })]
        {
            assert!(distance(&other.1, &fused) < 1e-4, "{family} {layers:?}: {}", distance(&other.1, &fused));
            assert!((other.0 - loss).abs() < 1e-5 && (other.2 - after).abs() < 1e-4, "{family} {layers:?}");
        }
        let recomputed = run(Precision::F32, true, Limits { activation_bytes: 0, ..ROOMY });
        assert_eq!((distance(&recomputed.1, &fused), recomputed.2), (0.0, after));
        let rounded = distance(&run(Precision::Int8, true, ROOMY).1, &fused);
        assert!(rounded < 0.25, "{family} {layers:?} in int8: {rounded}");
    }
}
