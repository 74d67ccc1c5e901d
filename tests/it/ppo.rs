//! PPO on a tiny model.

use std::sync::Arc;

use candle_core::DType;
use serde_json::{Value, json};
use stepherd::domain::{Decoding, Precision};
use stepherd::model::{Adapter, AdapterShape, Checkpoint, Decoder, Head, Network, Sequence, Tokenizer};
use stepherd::sampling::{Ending, Engine, LocalEngine, Request, Room, Sample};
use stepherd::training::ppo::{Episode, Estimator, Objective};
use stepherd::training::{Learner, Limits, Step};

use crate::screens::{expect, open};
use crate::support::{Bench, text, tiny, until};
use crate::training::{checkpoint, updates};

/// Trains on a reward for each step that is `a`, and gives the share of the policy's last tokens that are that step.
fn toy(estimator: Estimator, shuffled: bool) -> f64 {
    const STEP_A: u32 = 17;
    let (folder, backend) = (tempfile::tempdir().unwrap(), crate::decoder::backend(Precision::Int8, true));
    tiny::save("qwen2", folder.path(), DType::BF16);
    let (model, tokenizer) =
        (Checkpoint::open(folder.path()).unwrap(), Arc::new(Tokenizer::open(folder.path()).unwrap()));
    let adapter =
        Adapter::new(&model.config, AdapterShape { rank: 8, alpha: 16.0, layers: 0..2 }, 0, &backend).unwrap();
    let head = estimator.has_value().then(|| Head::value(48, &backend).unwrap());
    let reference = Network { decoder: Arc::new(Decoder::load(&model, backend).unwrap()), adapter: None };
    let policy = Network { adapter: Some(Arc::new(adapter)), ..reference.clone() };
    let mut learner = Learner::new(policy, head, Limits { batch_tokens: 100, activation_bytes: 1 << 20 }).unwrap();
    let objective =
        Objective { estimator, temperature: 0.5, kl: 0.01, clip: 0.2, gamma: 1.0, lambda: 0.95, value_weight: 0.1 };
    let (mut random, mut share) = (fastrand::Rng::with_seed(1), 0.0);
    for iteration in 0..40 {
        let mut engine =
            LocalEngine::new(learner.network.clone(), tokenizer.clone(), Room { cache_bytes: 1 << 22, ..Room::CPU })
                .unwrap();
        let samples = (0..32).map(|index| Sample { ticket: 0, seed: iteration * 32 + index }).collect();
        let decoding = Decoding { temperature: objective.temperature, top_p: 1.0, max_tokens: 6 };
        engine.submit(Request { prompt: vec![0, 11], samples, decoding, ending: Ending::Never }).unwrap();
        let written = Vec::from_iter((0..8).flat_map(|_| engine.step().unwrap()).map(|completion| completion.ids));
        let mut rewards = Vec::from_iter(written.iter().flatten().map(|&token| f32::from(token == STEP_A)));
        share = f64::from(rewards.iter().sum::<f32>()) / rewards.len() as f64;
        if shuffled {
            random.shuffle(&mut rewards);
        }
        let episode = |(ids, rewards): (&Vec<u32>, &[f32])| Episode {
            sequence: Sequence { tokens: [&[0, 11], &ids[..]].concat(), reads: (1..7).collect() },
            rewards: rewards.to_vec(),
            group: 0,
        };
        let experience = learner
            .experience(&reference, written.iter().zip(rewards.chunks(6)).map(episode).collect(), &objective, || Ok(()))
            .unwrap();
        for (batch, index) in experience.chunks(16).zip(0..) {
            let moved = learner.improve(batch, &objective, || Ok(())).unwrap().moved;
            assert!(index > 0 || moved == 0.0, "the first update's ratio is {moved} from 1");
            learner
                .step(Step {
                    number: 2 * iteration + index + 1,
                    rate: 1e-2,
                    head_rate: 1e-3,
                    clip: 1.0,
                    weight_decay: 0.0,
                })
                .unwrap();
        }
    }
    share
}

#[test]
fn a_toy_task_is_learnt_from_step_rewards_alone_and_not_when_they_are_shuffled() {
    for estimator in [Estimator::Relative, Estimator::Gae, Estimator::Grpo] {
        let (learnt, shuffled) = (toy(estimator, false), toy(estimator, true));
        println!("{estimator:?}: {learnt} and {shuffled}");
        assert!(learnt > 0.7 && shuffled < 0.25, "{estimator:?}: {learnt}, and {shuffled} when shuffled");
    }
}

const TRAIN: &str = "train ppo train --model tiny --problems 10 --max-tokens 8 --rate 1e-2 --kl-limit 9";

fn curve(bench: &Bench, job: &str, name: &str) -> Vec<f64> {
    bench
        .json(&format!("jobs curves {job}"))
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|point| point[name].as_f64())
        .collect()
}

#[test]
fn a_policy_improves_under_each_reward_and_its_episodes_can_be_browsed() {
    let bench = crate::training::bench();
    // The reward models have another tokenizer, in which two digits have changed places.
    tiny::save("llama", &bench.path("other"), DType::BF16);
    let mut words: Value = serde_json::from_slice(&std::fs::read(bench.path("other/tokenizer.json")).unwrap()).unwrap();
    (words["model"]["vocab"]["1"], words["model"]["vocab"]["5"]) = (15.into(), 11.into());
    bench.write("other/tokenizer.json", &words.to_string());
    for kind in ["prm", "orm"] {
        bench.ok(&format!("train {kind} train --model other --name {kind} --epochs 4 --rate 3e-3 --head-rate 1e-2"));
    }
    for (name, flags) in
        [("steps", "--reward prm"), ("outcome", "--reward orm --advantage grpo"), ("checked", "--full --rate 2e-3")]
    {
        let train = if name == "checked" { TRAIN.replace("--rate 1e-2", "") } else { TRAIN.to_owned() };
        let trained = bench.json(&format!("{train} --name {name} --epochs 10 --val test {flags}"));
        let accuracy = curve(&bench, name, "accuracy");
        assert!(accuracy[0] < 0.4 && accuracy[29] > 0.7, "{name}: {accuracy:?}");
        assert_eq!((&trained["updates"], &trained["last"]["validation accuracy"]), (&json!(30), &json!(1.0)));
        assert!(
            curve(&bench, name, "first ratio")
                .iter()
                .all(|ratio| (ratio - 1.0).abs() < if name == "checked" { 1e-5 } else { 1e-30 })
        );
        let episodes = bench.lines(&format!("export {name}-episodes --scores {name}-rewards"));
        let first =
            episodes[..40].iter().flat_map(|line| line["scores"][format!("{name}-rewards")].as_array().unwrap());
        assert!(
            (first.map(|reward| reward.as_f64().unwrap()).sum::<f64>() / 40.0 - curve(&bench, name, "reward")[0]).abs()
                < 1e-9
        );
        assert_eq!((episodes.len(), &episodes[1199]["metadata"]["iteration"]), (1200, &json!(30)));
    }
    bench.ok("export --model steps -o out");
    assert_eq!(bench.json("eval test --model out --name after")["accuracy"], 1.0);
    bench.ok("generate test --model steps -n 2 --name pool");
    bench.ok("score pool --model prm --name s");
    assert!(bench.ok("verify pool --scores s").contains("prm verifies steps, which it rewarded"));
    let (mut app, _server) = open(&bench);
    let jobs = expect(&mut app, "4gjj", "┌ reward");
    assert!(
        ["accuracy", "kl", "entropy", "length", "steps"].iter().all(|name| jobs.contains(&format!("┌ {name} "))),
        "{jobs}"
    );
    expect(&mut app, "\n", "steps-episodes · ");
}

#[test]
fn a_killed_run_goes_on_to_the_same_policy_and_episodes() {
    let bench = crate::training::bench();
    let train = |name| format!("{TRAIN} --name {name} --epochs 20 --checkpoint-every 7");
    bench.ok(&train("whole"));
    bench.ok(&format!("{} --detach", train("broken")));
    until("a checkpoint", || updates(&bench, "broken") > 0 && curve(&bench, "broken", "kl").len() > 8);
    bench.kill_server();
    assert_eq!(bench.json("jobs resume broken")["state"], "running");
    bench.ok("jobs wait broken");
    let [whole, broken] = ["whole", "broken"].map(|name| {
        let episodes =
            Vec::from_iter(bench.lines(&format!("export {name}-episodes")).iter().map(|line| text(&line["id"])));
        (
            std::fs::read(checkpoint(&bench, name).unwrap().join("adapter.safetensors")).unwrap(),
            episodes,
            bench.json(&format!("jobs curves {name}")),
        )
    });
    assert!(whole == broken);
}

#[test]
fn a_diverging_run_stops_and_keeps_its_best_policy() {
    let bench = crate::training::bench();
    let train = TRAIN.replace("--kl-limit 9", "--kl-limit 0.8");
    bench.fails(&format!("{train} --name m --epochs 30 --kl 0"), "its KL from the starting model reached");
    let (accuracy, kept) = (curve(&bench, "m", "accuracy"), updates(&bench, "m") as usize);
    let recent = |last: usize| accuracy[last - 3..=last].iter().sum::<f64>();
    assert!(kept >= 3 && (3..accuracy.len()).all(|last| recent(last) <= recent(kept) + 1e-9), "{kept} of {accuracy:?}");
    bench.ok("eval test --model m --name kept --max-tokens 8");
}

#[test]
fn each_form_of_reward_and_advantage_runs_as_a_job() {
    let bench = crate::training::bench();
    bench.ok("train prm train --model tiny --name prm --epochs 4 --rate 3e-3 --head-rate 1e-2");
    let runs = [
        ("paper", "--rewards sum --advantage gae"),
        ("min", "--rewards min"),
        ("grpo", "--advantage grpo"),
        ("twice", "--passes 2"),
    ];
    for (name, flags) in runs {
        bench.ok(&format!("{TRAIN} --reward prm --epochs 8 --name {name} {flags}"));
        let reward = curve(&bench, name, "reward");
        let (early, late) = (reward[..4].iter().sum::<f64>(), reward[20..].iter().sum::<f64>());
        assert!(late > 1.2 * early, "{name}: {reward:?}");
    }
    // Only a second pass meets weights other than those that wrote the episodes.
    assert_eq!(curve(&bench, "twice", "optimiser steps")[0], 2.0);
    assert!(curve(&bench, "twice", "clipped").iter().any(|&share| share > 0.0));
}

#[test]
fn an_iteration_with_no_mixed_outcomes_makes_no_update() {
    let bench = crate::training::bench();
    bench.ok("train prm train --model tiny --name prm --rate 3e-3 --head-rate 1e-2");
    bench.import("hopeless", (0..20).map(|number| json!({ "problem": format!("s{number}"), "gold": "987" })));
    for advantage in ["relative", "grpo", "gae"] {
        let train = format!(
            "train ppo hopeless --model tiny --reward prm --problems 10 --max-tokens 8 --advantage {advantage}"
        );
        let trained = bench.json(&format!("{train} --name {advantage}"));
        assert_eq!([&trained["updates"], &trained["weight_change"]], [&json!(2), &json!(0.0)], "{advantage}");
    }
}
