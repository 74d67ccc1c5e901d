//! The decoder against candle-transformers, and against itself in other batches.

use std::collections::HashMap;

use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::{llama, mistral, qwen2, qwen3};
use serde_json::{Value, from_value};
use stepherd::domain::Precision;
use stepherd::model::{Backend, Batch, Cache, Checkpoint, Config, Decoder, Kernels, PAGE, PageId};

use crate::support::tiny;

pub const FAMILIES: [&str; 4] = ["llama", "mistral", "qwen2", "qwen3"];

/// Takes the next tokens and their position, and gives the logits after them.
pub type Oracle = Box<dyn FnMut(&[u32], usize) -> Vec<f32>>;

type Forward = Box<dyn FnMut(&Tensor, usize) -> candle_core::Result<Tensor>>;

pub fn oracle(config: Value, tensors: HashMap<String, Tensor>) -> Oracle {
    let weights = VarBuilder::from_tensors(tensors, DType::F32, &Device::Cpu);
    let mut forward: Forward = match config["model_type"].as_str().unwrap() {
        "llama" => {
            let config = from_value::<llama::LlamaConfig>(config).unwrap().into_config(false);
            let mut cache = llama::Cache::new(true, DType::F32, &config, &Device::Cpu).unwrap();
            let model = llama::Llama::load(weights, &config).unwrap();
            Box::new(move |tokens, position| model.forward(tokens, position, &mut cache))
        }
        "mistral" => {
            let mut model = mistral::Model::new(&from_value(config).unwrap(), weights).unwrap();
            Box::new(move |tokens, position| model.forward(tokens, position))
        }
        "qwen2" => {
            let mut model = qwen2::ModelForCausalLM::new(&from_value(config).unwrap(), weights).unwrap();
            Box::new(move |tokens, position| model.forward(tokens, position))
        }
        _ => {
            let mut model = qwen3::ModelForCausalLM::new(&from_value(config).unwrap(), weights).unwrap();
            Box::new(move |tokens, position| model.forward(tokens, position))
        }
    };
    Box::new(move |tokens, position| {
        let tokens = Tensor::new(tokens, &Device::Cpu).unwrap().unsqueeze(0).unwrap();
        forward(&tokens, position).unwrap().flatten_all().unwrap().to_vec1().unwrap()
    })
}

pub fn backend(precision: Precision, fused: bool) -> Backend {
    Backend { kernels: if fused { Kernels::Cpu } else { Kernels::Portable }, ..Backend::cpu(precision) }
}

fn load(family: &str, dtype: DType, backend: Backend) -> Decoder {
    let folder = tempfile::tempdir().unwrap();
    tiny::save(family, folder.path(), dtype);
    Decoder::load(&Checkpoint::open(folder.path()).unwrap(), backend).unwrap()
}

pub fn sequence(length: usize, seed: u64) -> Vec<u32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..length).map(|_| random.u32(..20)).collect()
}

/// The logits at every position of each sequence. They run together, `chunks` tokens of each at a time.
fn logits(decoder: &Decoder, sequences: &[&[u32]], chunks: &[usize]) -> Vec<Vec<Vec<f32>>> {
    let mut cache = Cache::new(&decoder.config, &decoder.backend, 20 * sequences.len()).unwrap();
    let mut all = vec![Vec::new(); sequences.len()];
    loop {
        let (mut batch, mut owners) = (Batch::default(), Vec::new());
        for (index, (tokens, chunk)) in sequences.iter().zip(chunks).enumerate() {
            let pages: Vec<PageId> = (0..20).rev().map(|page| (page * sequences.len() + index) as PageId).collect();
            let next = all[index].len()..tokens.len().min(all[index].len() + chunk);
            owners.extend(next.clone().map(|_| index));
            batch.push(&tokens[next.clone()], next.start, &pages);
        }
        if batch.is_empty() {
            return all;
        }
        let rows = decoder.logits(&decoder.forward(&batch, &mut cache, None).unwrap()).unwrap().to_vec2().unwrap();
        owners.into_iter().zip(rows).for_each(|(owner, row)| all[owner].push(row));
    }
}

fn distance(a: &[Vec<f32>], b: &[Vec<f32>]) -> f32 {
    assert_eq!(a.len(), b.len());
    a.concat().iter().zip(b.concat()).map(|(a, b)| (a - b).abs()).max_by(f32::total_cmp).unwrap()
}

#[test]
fn logits_match_candle_transformers_alone_and_in_a_ragged_batch() {
    let sequences = [sequence(300, 1), sequence(41, 2), sequence(270, 3)];
    let sequences = sequences.each_ref().map(Vec::as_slice);
    for family in FAMILIES {
        let expected = sequences.map(|tokens| {
            let mut oracle = oracle(tiny::config(family), tiny::tensors(family));
            (0..tokens.len()).map(|position| oracle(&tokens[position..=position], position)).collect::<Vec<_>>()
        });
        assert!(distance(&expected[0][..41], &expected[1]) > 0.3, "the logits hardly depend on the tokens");
        for fused in [true, false] {
            let decoder = load(family, DType::F32, backend(Precision::F32, fused));
            let alone = logits(&decoder, &sequences[..1], &[300]);
            let ragged = logits(&decoder, &sequences, &[77, 1, 130]);
            for (ours, theirs) in alone.iter().zip(&expected).chain(ragged.iter().zip(&expected)) {
                assert!(distance(ours, theirs) < 2e-4, "{family}, fused {fused}: {}", distance(ours, theirs));
            }
        }
    }
}

#[test]
fn logits_are_bit_equal_alone_batched_prefilled_or_decoded_on_any_threads() {
    let (tokens, other) = (sequence(290, 1), sequence(123, 2));
    for family in FAMILIES {
        let exact = logits(&load(family, DType::BF16, backend(Precision::F32, false)), &[&tokens], &[290]).remove(0);
        for (precision, tolerance) in [(Precision::F32, 2e-4), (Precision::Bf16, 0.05), (Precision::Int8, 0.3)] {
            let decoder = load(family, DType::BF16, backend(precision, true));
            let prefilled = logits(&decoder, &[&tokens], &[290]).remove(0);
            // Differences between words, since int8's logits are shifted by a constant.
            let centred = |rows: &[Vec<f32>]| {
                Vec::from_iter(rows.iter().map(|row| Vec::from_iter(row.iter().map(|x| x - row[0]))))
            };
            assert!(distance(&centred(&prefilled), &centred(&exact)) < tolerance, "{family} {precision:?}");
            assert_eq!(logits(&decoder, &[&tokens], &[1])[0], prefilled, "{family} {precision:?} decoded");
            for threads in [1, 3] {
                let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
                let batched = pool.install(|| logits(&decoder, &[&other, &tokens, &other], &[5, 37, 1]));
                assert_eq!(batched[1], prefilled, "{family} {precision:?} batched");
            }
        }
    }
}

/// Two sequences that share their first page, as training packs them.
fn tree() -> (Batch, [Vec<u32>; 2]) {
    let (first, tail) = (sequence(PAGE + 7, 4), sequence(5, 5));
    let mut batch = Batch::default();
    batch.push(&first, 0, &[0, 1]);
    batch.push(&tail, PAGE, &[0, 2]);
    let second = [&first[..PAGE], &tail].concat();
    (batch, [first, second])
}

#[test]
fn shared_and_copied_pages_give_the_logits_of_private_ones() {
    for fused in [true, false] {
        let (decoder, (batch, [first, second])) = (load("qwen3", DType::F32, backend(Precision::F32, fused)), tree());
        let mut cache = Cache::new(&decoder.config, &decoder.backend, 4).unwrap();
        let run = |batch: &Batch, cache: &mut Cache| -> Vec<Vec<f32>> {
            decoder.logits(&decoder.forward(batch, cache, None).unwrap()).unwrap().to_vec2().unwrap()
        };
        let mut shared = run(&batch, &mut cache).split_off(first.len());
        cache.copy(&[(2, 3)]).unwrap();
        let mut fork = Batch::default();
        fork.push(&[9], second.len(), &[0, 3]);
        shared.extend(run(&fork, &mut cache));
        let private = logits(&decoder, &[&[&second[..], &[9]].concat()], &[100]).remove(0);
        assert!(distance(&shared, &private[PAGE..]) <= if fused { 0.0 } else { 1e-5 });
    }
}

#[test]
fn newer_configurations_read_like_older_ones() {
    let (older, mut newer) = (tiny::config("llama"), tiny::config("llama"));
    newer["rope_parameters"] = newer["rope_scaling"].take();
    newer["rope_parameters"]["rope_theta"] = newer["rope_theta"].take();
    assert_eq!(Config::parse(&newer.to_string()).unwrap(), Config::parse(&older.to_string()).unwrap());
    assert_eq!(Config::parse(&tiny::config("mistral").to_string()).unwrap().context, 512);
}
