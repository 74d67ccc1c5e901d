//! Training and scoring against PyTorch and transformers, which `tests/oracle/reference.py` runs.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use serde_json::{Value, json};
use stepherd::domain::Precision;
use stepherd::model::{Checkpoint, Decoder, Head, Network, Sequence};
use stepherd::training::ppo::{Episode, Estimator, Objective};
use stepherd::training::{Learner, Limits, Step};

use crate::support::{Bench, json_lines};

/// The set `s`. Some steps hold a newline, a sign, a number of their own, or a reward model's tag.
fn bench() -> Bench {
    let bench = Bench::new();
    let problems = ["A ferry takes 42 cars, 7 a trip. How many trips does it make?", "Что больше: руки или 3 - 5?"];
    let steps = [
        "Step 1: It takes 42 / 7 = 6 trips. ки",
        "So 6 + 1 = 7,\nand  7 - 1 = 6 ки too.",
        "The answer is: 6",
        "Then the é is +",
    ];
    let solution = |index: usize| {
        let own = [steps[index % 2], steps[1 + index % 3], steps[2]];
        let labels = [0, 1, 2]
            .map(|step| (index + step) % 4)
            .map(|count| json!({ "hard": count > 0, "soft": count as f64 / 4.0 }));
        json!({ "problem": problems[index / 3], "steps": own, "labels": { "l": labels } })
    };
    bench.import("s", (0..6).map(solution));
    bench
}

fn reference(bench: &Bench, arguments: &[&str]) -> Value {
    run_oracle(bench, "STEPHERD_TEST_PYTHON", "reference.py", arguments)
}

/// Runs a script of `tests/oracle` on the rows that were last imported, with the Python that `variable` names.
pub fn run_oracle(bench: &Bench, variable: &str, script: &str, arguments: &[&str]) -> Value {
    let python = std::env::var(variable).unwrap_or_else(|_| panic!("{variable} must name a Python, as in .ci/run"));
    let mut command = Command::new(python);
    command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/oracle").join(script));
    command.args(arguments).current_dir(bench.path(""));
    let output = command.stdin(std::fs::File::open(bench.path("rows.jsonl")).unwrap()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn numbers(value: &Value) -> Vec<f64> {
    value.as_array().map_or_else(|| vec![value.as_f64().unwrap()], |items| items.iter().flat_map(numbers).collect())
}

#[track_caller]
fn assert_close(ours: &Value, theirs: &Value, what: &str) {
    let (ours, theirs) = (numbers(ours), numbers(theirs));
    assert_eq!(ours.len(), theirs.len(), "{what}");
    let farthest = |others: &[f64]| theirs.iter().zip(others).map(|(a, b)| (a - b).abs()).fold(0.0, f64::max);
    println!("{what}: {:e}", farthest(&ours));
    assert!(farthest(&ours) < 2e-4, "{what}: {ours:?} against {theirs:?}");
    assert!(farthest(&vec![theirs[0]; theirs.len()]) > 0.03, "{what} hardly varies: {theirs:?}");
}

fn score(bench: &Bench, model: &str, name: &str) -> Value {
    bench.ok(&format!("score s --model {model} --name {name}"));
    bench.lines(&format!("export s --scores {name}")).into_iter().map(|mut line| line["scores"][name].take()).collect()
}

#[test]
#[ignore = "needs Python with torch and transformers"]
fn each_released_layout_scores_as_transformers_does() {
    let bench = bench();
    let folders = [
        ("math-shepherd", "math-shepherd-7b-prm"),
        ("rlhflow", "Llama3.1-8B-PRM-Data"),
        ("qwen", "a"),
        ("skywork", "b"),
        ("trl", "c"),
    ];
    for (layout, folder) in folders {
        let expected = reference(&bench, &[layout, folder]);
        assert_close(&score(&bench, folder, layout), &expected, layout);
    }
}

#[test]
#[ignore = "needs Python with torch and transformers"]
fn training_follows_pytorch_and_transformers_loads_the_export() {
    let bench = bench();
    reference(&bench, &["base", "base"]);
    let train = |name: &str, flags: &str| {
        bench.ok(&format!(
            "train prm s --model base --name {name} --soft --epochs 10 --warmup 0.2 --clip 0.5 --head-rate 5e-3 {flags}"
        ));
        Value::from_iter(
            bench.json(&format!("jobs curves {name}")).as_array().unwrap().iter().map(|point| point["loss"].clone()),
        )
    };
    train("start", "--precision f32 --layers 4 --rate 0");
    let start = std::fs::read_dir(bench.path("workspace/models/1"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path()
        .join("adapter.safetensors");
    let with_adapter = reference(&bench, &["losses", "base", start.to_str().unwrap()]);
    assert_close(&train("lora", "--precision f32 --layers 4 --rate 2e-3"), &with_adapter, "LoRA's losses");
    assert_close(
        &train("full", "--full --rate 2e-3"),
        &reference(&bench, &["losses", "base"]),
        "full training's losses",
    );
    // By default the top layer is dropped.
    train("trimmed", "--rate 2e-3");
    for name in ["trimmed", "full"] {
        bench.ok(&format!("export --model {name} -o {name}-out"));
        let expected = reference(&bench, &["exported", &format!("{name}-out")]);
        assert_close(&score(&bench, name, name), &expected, name);
        assert_close(&score(&bench, &format!("{name}-out"), &format!("{name}-again")), &expected, "its export");
    }
}

/// Two iterations on the same episodes, of three passes each, so that values, clipping and the KL penalty all come in.
#[test]
#[ignore = "needs Python with torch and transformers"]
fn ppo_updates_follow_pytorch() {
    let bench = bench();
    reference(&bench, &["base", "base"]);
    let mut random = fastrand::Rng::with_seed(4);
    let mut episode = |index: usize| {
        let tokens: Vec<_> = (0..6 + index).map(|_| random.u32(4..300)).collect();
        let rewards: Vec<_> = (3..tokens.len()).map(|_| if random.bool() { random.f32() } else { 0.0 }).collect();
        (tokens, rewards, index / 3)
    };
    let episodes: Vec<_> = (0..6).map(&mut episode).collect();
    let rows =
        episodes.iter().map(|(tokens, rewards, group)| json!({ "tokens": tokens, "rewards": rewards, "group": group }));
    bench.write("rows.jsonl", &json_lines(rows));

    let checkpoint = Checkpoint::open(&bench.path("base")).unwrap();
    let backend = crate::decoder::backend(Precision::F32, true);
    let frozen = Network { decoder: Arc::new(Decoder::load(&checkpoint, backend.clone()).unwrap()), adapter: None };
    for (name, estimator) in [("gae", Estimator::Gae), ("relative", Estimator::Relative), ("grpo", Estimator::Grpo)] {
        let decoder = Decoder::trainable(
            &checkpoint,
            backend.clone(),
            checkpoint.config.layers,
            true,
            stepherd::model::Masters::OnDevice,
        )
        .unwrap();
        let head = estimator.has_value().then(|| Head::value(checkpoint.config.hidden, &backend).unwrap());
        let limits = Limits { batch_tokens: 20, activation_bytes: 1 << 24 };
        let mut learner = Learner::new(Network { decoder: Arc::new(decoder), adapter: None }, head, limits).unwrap();
        let objective =
            Objective { estimator, temperature: 0.7, kl: 0.2, clip: 0.2, gamma: 0.9, lambda: 0.95, value_weight: 0.5 };
        let mut losses = Vec::new();
        for iteration in 0..2 {
            let episode = |(tokens, rewards, group): &(Vec<u32>, Vec<f32>, usize)| Episode {
                sequence: Sequence { tokens: tokens.clone(), reads: (2..tokens.len() - 1).collect() },
                rewards: rewards.clone(),
                group: *group,
            };
            let experience =
                learner.experience(&frozen, episodes.iter().map(episode).collect(), &objective, || Ok(())).unwrap();
            for pass in 1..=3 {
                let progress = learner.improve(&experience, &objective, || Ok(())).unwrap();
                let step =
                    Step { number: 3 * iteration + pass, rate: 3e-4, head_rate: 5e-3, clip: 0.5, weight_decay: 0.0 };
                let gradient_norm = learner.step(step).unwrap();
                losses.push(json!([progress.policy_loss, progress.value_loss, progress.clipped, gradient_norm / 10.0]));
            }
        }
        assert!(losses.iter().any(|pass| pass[2].as_f64().unwrap() > 0.1), "nothing was clipped");
        assert_close(&losses.into(), &reference(&bench, &["ppo", "base", name]), name);
    }
}

#[test]
#[ignore = "needs Python with torch and transformers"]
fn a_released_model_is_read_as_its_makers_read_it() {
    let bench = bench();
    let expected = reference(&bench, &["trl", "blank-lines", "\n\n"]);
    assert_close(&score(&bench, "blank-lines", "trl"), &expected, "steps that end in a blank line");
    bench.fails("train prm s --model blank-lines --name m", "whose head cannot be trained here");
    let expected = reference(&bench, &["trl", "lines"]);
    bench.ok("train prm s --model lines --name more --rate 0 --head-rate 0");
    assert_close(&score(&bench, "more", "more"), &expected, "going on from TRL's model");

    reference(&bench, &["skywork", "skywork"]);
    score(&bench, "skywork", "sky");
    bench.ok(&format!("gold {} 6", crate::support::text(&bench.lines("export s")[0]["id"])));
    assert_eq!(bench.json("verify s --scores sky,trl")["aggregates"], json!({ "sky": "mean", "trl": "lowest" }));
    assert!(bench.ok("verify s --scores sky").contains("best sky (mean)"));
}
