//! `verify`.

use serde_json::{Value, json};

use crate::support::{Bench, shared};

fn row<'a>(verified: &'a Value, method: &str, n: u64) -> &'a Value {
    verified["rows"].as_array().unwrap().iter().find(|row| row["method"] == method && row["n"] == n).unwrap()
}

/// Each problem has the answers ½ twice (right), 3 three times, and none.
fn pool(scores: [f64; 6]) -> Vec<Value> {
    let answers = ["#### 0.5", "#### 1/2", "#### 3", "So\n#### 3.0", "Then\n#### $3", "No idea"];
    let solution = |index: usize| {
        let steps = [format!("Try {}.", ["this", "that"][index / 6 % 2]), answers[index % 6].to_owned()];
        json!({ "problem": format!("Problem {}", index / 6), "gold": "0.5", "steps": steps, "scores": { "s": [scores[index % 6], 1.0] } })
    };
    (0..60).map(solution).collect()
}

#[test]
fn each_method_gets_its_accuracy_whatever_the_order_of_the_file() {
    let rows = pool([0.6, 0.6, 0.2, 0.2, 0.7, 0.1]);
    let [forward, backward] = [rows.clone(), rows.into_iter().rev().collect()].map(|rows| {
        let bench = Bench::new();
        bench.import("p", rows);
        bench.json("verify p --scores s")
    });
    assert_eq!(forward, backward);
    let whole = ["pass@1", "vote", "best", "weighted", "oracle"]
        .map(|method| row(&forward, method, 6)["accuracy"].as_f64().unwrap());
    assert!(whole.iter().zip([1.0 / 3.0, 0.0, 0.0, 1.0, 1.0]).all(|(a, b)| (a - b).abs() < 1e-12), "{whole:?}");
    assert_eq!(
        Vec::from_iter(forward["rows"].as_array().unwrap().iter().take(4).map(|row| row["n"].as_u64().unwrap())),
        [1, 2, 4, 6]
    );
    let gain = forward["differences"].as_array().unwrap().iter().rfind(|row| row["method"] == "weighted").unwrap();
    assert_eq!([&gain["against_method"], &gain["difference"]], [&json!("vote"), &json!(1.0)]);
    // Ten wins of ten leave room for losses 31% of the time.
    assert!((0.3..0.45).contains(&gain["low"].as_f64().unwrap()), "{gain}");
}

#[test]
fn logits_pass_through_a_sigmoid_and_partial_scores_shrink_no_pool_unasked() {
    let bench = Bench::new();
    // Summed as they are, the two right answers' −1 would beat the three wrong ones' −1.2.
    let mut rows = pool([-1.0, -1.0, -1.2, -1.2, -1.2, -9.0]);
    rows[0]["scores"]["few"] = json!([0.5]);
    bench.import("p", rows.into_iter().chain([json!({ "problem": "no gold", "steps": ["#### 1"] })]));
    let verified = bench.json("verify p");
    assert_eq!([&row(&verified, "weighted", 6)["accuracy"], &row(&verified, "best", 6)["accuracy"]], [0.0, 1.0]);
    for note in ["few scores only 1 of the 60", "s holds logits", "1 problems have no gold"] {
        assert!(verified["notes"].to_string().contains(note), "{}", verified["notes"]);
    }
    assert_eq!(bench.json("verify p --scores few")["problems"], 1);
    assert_eq!(bench.json("verify p --cases best:s@2").as_array().unwrap().len(), 10);
    bench.fails("verify p --scores none", "no scores named");
}

#[test]
#[ignore = "needs ../shared/data"]
fn the_qwen_pool_gives_its_published_figures() {
    let bench = Bench::new();
    let file = std::fs::read_dir(shared("pool-qwen-math")).unwrap().next().unwrap().unwrap().path();
    bench.ok(&format!("import {} --name qwen", file.display()));
    let verified = bench.json("verify qwen --scores qwen");
    for (method, expected) in [("pass@1", 0.921), ("vote", 0.935), ("best", 0.96), ("oracle", 0.98)] {
        let row = row(&verified, method, 8);
        println!("{row}");
        assert!((row["accuracy"].as_f64().unwrap() - expected).abs() <= 0.01, "{row}");
    }
}
