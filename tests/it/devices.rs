//! `doctor`, the choice of device, and random weights. `model::gpu` has the kernels' own tests.

use candle_core::{DType, Device};
use serde_json::json;

use crate::support::{Bench, json_lines, tiny};

#[test]
fn the_doctor_tests_every_precision_of_the_cpu_and_makes_no_workspace() {
    let bench = Bench::new();
    let found = bench.json("doctor --device cpu");
    assert_eq!((&found["device"], &found["passed"]), (&json!("cpu"), &json!(true)), "{found:#}");
    let checks = found["checks"].as_array().unwrap();
    let training =
        Vec::from_iter(checks.iter().filter(|one| one["name"] == "training").map(|one| one["error"].as_f64()));
    // Each precision is truly run: f32, bf16 and int8 stray further in turn.
    assert!(checks.len() == 13 && training.is_sorted_by(|a, b| a < b), "{found:#}");
    assert!(bench.ok("doctor --device cpu").contains(&bench.path("hub").display().to_string()));
    assert!(!bench.path("workspace").exists());
}

#[test]
#[cfg(not(feature = "cuda"))]
fn a_device_that_was_not_built_in_is_refused_with_the_way_to_get_it() {
    Bench::new().fails("doctor --device cuda", "--features cuda");
}

#[test]
fn every_benchmark_runs_on_random_weights_with_no_download() {
    let bench = Bench::new();
    let config = json!({
        "model_type": "qwen2", "vocab_size": 300, "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2,
        "num_attention_heads": 4, "max_position_embeddings": 256, "rms_norm_eps": 1e-6,
    });
    bench.write("shape.json", &config.to_string());
    bench.write("prompts", &json_lines(["One and two", "One and three"].map(|prompt| json!({ "prompt": prompt }))));
    bench.write("solutions.jsonl", &json_lines([json!({ "problem": "Add 12", "steps": ["It is", "so"] })]));
    let run = |line: &str| bench.json(&format!("bench {line} --random-weights shape.json"));
    assert_eq!(run("rollouts --prompts prompts -n 3 --tokens 5")["tokens"], 30);
    assert_eq!(run("ppo --prompts prompts -n 3 --tokens 5")["update"]["tokens"], 30);
    for command in ["score", "train", "train --full"] {
        // Add, a space, 1, 2, a newline, It, is, a newline and so.
        assert_eq!(run(&format!("{command} --solutions solutions.jsonl"))["tokens"], 9);
    }
    bench.fails("bench rollouts --prompts prompts --random-weights prompts", "cannot read prompts");
}

#[test]
fn a_whole_job_is_timed_with_its_model_or_with_replayed_solutions_and_leaves_no_workspace() {
    let bench = Bench::new();
    tiny::save("llama", &bench.path("tiny"), DType::BF16);
    let solution =
        json!({ "problem": "Add 1 and 2", "gold": "3", "steps": ["It is 1 + 2", "so 3", "The answer is: 3"] });
    bench.write("solutions.jsonl", &json_lines([solution]));
    let run = |more: &str| bench.json(&format!("bench annotate --solutions solutions.jsonl --model tiny -n 3 {more}"));
    let (sampled, replayed) = (run("--max-tokens 2 --precision f32"), run("--max-tokens 2 --replay"));
    assert_eq!((&sampled["device"], &replayed["device"]), (&json!("cpu"), &json!("replay")));
    // Three rollouts of two tokens from the problem alone and from each step before the answer.
    assert_eq!((&sampled["tokens"], &replayed["tokens"]), (&json!(18), &json!(18)));
    assert!(!bench.path("workspace").exists());
}

#[test]
fn logits_are_written_with_a_greedy_continuation_and_never_over_a_file() {
    let bench = Bench::new();
    tiny::save("llama", &bench.path("tiny"), DType::BF16);
    bench.write("prompts", &json_lines([json!({ "prompt": "One and two" })]));
    let line = "bench logits --model tiny --prompts prompts --tokens 4 --precision f32 -o out.safetensors";
    bench.ok(line);
    let written = candle_core::safetensors::load(bench.path("out.safetensors"), &Device::Cpu).unwrap();
    let tokens: Vec<u32> = written["tokens.0"].to_vec1().unwrap();
    let likeliest: Vec<u32> = written["logits.0"].argmax(1).unwrap().to_vec1().unwrap();
    assert_eq!(tokens[tokens.len() - 4..], likeliest[tokens.len() - 5..][..4]);
    bench.fails(line, "exists");
}
