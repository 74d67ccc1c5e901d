//! Figures that were once unfit to publish, each with the right value.

use std::collections::{BTreeMap, HashSet};

use serde_json::{Value, json};

use crate::audits::{labelled, reviewing};
use crate::screens::{expect, open};
use crate::support::{Bench, json_lines, shared, text};

/// One solution for each problem, which is right where `is_right` says.
fn attempts(problems: usize, is_right: impl Fn(usize) -> bool) -> impl Iterator<Item = Value> {
    (0..problems).map(move |number| {
        let answer = format!("The answer is: {}", 2 - u8::from(is_right(number)));
        json!({ "problem": format!("Problem {number}"), "gold": "1", "steps": [answer] })
    })
}

/// The index of a solution's first error, and any scores for its three steps.
type Scored = (Option<usize>, Option<[f64; 3]>);

/// Imports each subset in ProcessBench's form under its name, and all their scores as `s`.
fn import_benchmark(bench: &Bench, subsets: &[(&str, Vec<Scored>)]) {
    let steps = ["so 1", "so 2", "so 3"];
    let mut scored = Vec::new();
    for (name, solutions) in subsets {
        let mut truths = Vec::new();
        for (number, (error, scores)) in solutions.iter().enumerate() {
            let problem = format!("Problem {name} {number}");
            truths.push(json!({ "problem": problem, "steps": steps, "label": error.map_or(-1, |index| index as i64) }));
            scored
                .extend(scores.map(|scores| json!({ "problem": problem, "steps": steps, "scores": { "s": scores } })));
        }
        bench.import(name, truths);
    }
    bench.import("scored", scored);
}

#[test]
fn a_few_problems_claim_no_certainty() {
    let bench = Bench::new();
    bench.import("before", attempts(100, |number| number < 50));
    bench.import("after", attempts(100, |number| number < 54));
    let change = bench.json("compare before after")["rows"][1]["change"].take();
    assert!(change["value"] == 0.04 && change["low"].as_f64().unwrap() < 0.0, "{change}");

    bench.import("five", attempts(5, |_| true));
    let low = bench.json("verify five")["rows"][0]["low"].as_f64().unwrap();
    assert!((0.44..0.52).contains(&low), "{low}");
    bench.import("a", labelled(5, false));
    let audit = bench.json("audit a --scores s --against m --threshold 0.5");
    assert!(audit["auc"] == 1.0 && audit["intervals"]["auc"][0].as_f64().unwrap() < 0.7, "{audit}");
}

#[test]
fn eval_and_compare_give_one_interval() {
    let bench = crate::jobs::bench(8);
    let evaluated = bench.json("eval s --model tiny --name e");
    let compared = bench.json("compare e e")["rows"][0]["accuracy"].take();
    assert_eq!(json!({ "value": evaluated["accuracy"], "low": evaluated["low"], "high": evaluated["high"] }), compared);
}

#[test]
fn intervals_are_over_the_groups_that_split_makes() {
    let bench = Bench::new();
    let row = |number: usize| {
        let (thing, answer) = [("pens", 1), ("cats", 1), ("hats", 2), ("cups", 2)][number % 4];
        json!({ "problem": format!("Al has {number} {thing}."), "gold": "1", "steps": [format!("#### {answer}")] })
    };
    bench.import("s", (0..200).map(row));
    let low = |by: &str| bench.json(&format!("verify s {by}"))["rows"][0]["low"].as_f64().unwrap();
    // 2 of 4, and 100 of 200.
    assert!(low("") < 0.1 && low("--by problem") > 0.4);
}

#[test]
fn a_split_keeps_reworded_problems_together() {
    let bench = Bench::new();
    let versions = |number: usize| {
        let thing = format!("thing{}", char::from(b'a' + number as u8));
        let plain = format!("Sam had {number} {thing} in his bank. His dad gave him 7 dimes. How many has he now?");
        [plain.replace("7 dimes", "7 more dimes"), plain.to_uppercase(), plain.replace("ban", "ba\u{200b}n"), plain]
    };
    bench.import("all", (10..26).flat_map(versions).map(|problem| json!({ "problem": problem })));
    bench.ok("split all --into train=1,test=1");
    let mut counts = BTreeMap::<_, usize>::new();
    for line in bench.lines("export test") {
        *counts.entry(text(&line["problem"])[8..10].to_owned()).or_default() += 1;
    }
    assert_eq!(Vec::from_iter(counts.into_values()), [4; 8]);
}

#[test]
#[ignore = "needs ../shared/data"]
fn no_test_problem_of_a_public_set_has_a_twin_in_training() {
    let numbers_and_words = |line: &Value| {
        let problem = text(&line["problem"]).to_lowercase();
        let found = |pattern| regex::Regex::new(pattern).unwrap();
        static PATTERNS: std::sync::OnceLock<[regex::Regex; 2]> = std::sync::OnceLock::new();
        let [number, word] = PATTERNS.get_or_init(|| [r"[0-9]+(\.[0-9]+)?", "[a-z]+"].map(found));
        let mut numbers = Vec::from_iter(number.find_iter(&problem).map(|found| found.as_str().to_owned()));
        numbers.sort();
        (numbers, HashSet::<_>::from_iter(word.find_iter(&problem).map(|found| found.as_str().to_owned())))
    };
    let bench = Bench::new();
    let parts = ["addsub", "multiarith", "singleeq", "singleop"];
    let mawps = parts.map(|part| std::fs::read_to_string(shared(&format!("mawps/{part}.jsonl"))).unwrap());
    bench.write("mawps.jsonl", &mawps.join("\n"));
    for (name, file) in [
        ("mawps", bench.path("mawps.jsonl")),
        ("svamp", shared("svamp/SVAMP.json")),
        ("gsm8k", shared("gsm8k/train.jsonl")),
    ] {
        let total = bench.json(&format!("import {} --name {name}", file.display()))["problems"].as_f64().unwrap();
        for seed in 0..20 {
            let sets =
                bench.json(&format!("split {name} --into {name}-train-{seed}=80,{name}-test-{seed}=20 --seed {seed}"));
            assert!((sets[1]["problems"].as_f64().unwrap() / total - 0.2).abs() < 0.02, "{sets}");
            let mut trained = BTreeMap::<_, Vec<_>>::new();
            for (numbers, words) in bench.lines(&format!("export {name}-train-{seed}")).iter().map(numbers_and_words) {
                trained.entry(numbers).or_default().push(words);
            }
            for line in bench.lines(&format!("export {name}-test-{seed}")) {
                let (numbers, words) = numbers_and_words(&line);
                let is_twin =
                    |other: &HashSet<_>| 5 * words.intersection(other).count() >= 4 * words.len().min(other.len());
                assert!(
                    !trained.get(&numbers).is_some_and(|alike| alike.iter().any(is_twin)),
                    "{name}, {seed}: {line}"
                );
            }
        }
    }
}

#[test]
fn the_first_error_threshold_is_fitted_for_f1_and_a_skipped_solution_is_a_miss() {
    let bench = Bench::new();
    // A threshold above 0.6 finds every error, and blames most clean solutions too. That suits the figures about steps.
    let rows = (0..100).map(|number| match number % 10 {
        0..=3 => (None, Some([0.9, 0.9, 0.5])),
        4 => (None, Some([0.9; 3])),
        5..=7 => (Some(2), Some([0.9, 0.9, 0.2])),
        _ => (Some(2), Some([0.9, 0.9, 0.6])),
    });
    import_benchmark(&bench, &[("full", rows.collect())]);
    let audit = bench.json("audit full --scores s --against full");
    assert_eq!([&audit["error_accuracy"], &audit["clean_accuracy"]], [0.6, 1.0]);
    assert!((audit["first_error_f1"].as_f64().unwrap() - 0.75).abs() < 1e-12);
    assert_eq!([&audit["first_error_threshold"], &audit["threshold"]], [0.35, 0.75]);

    let rows = (0..40).map(|number| {
        let (error, last) = if number % 2 == 0 { (None, 0.9) } else { (Some(2), 0.1) };
        (error, (number < 20).then_some([0.9, 0.9, last]))
    });
    let bench = Bench::new();
    import_benchmark(&bench, &[("half", rows.collect())]);
    let audit = bench.json("audit half --scores s --against half --threshold 0.5");
    assert_eq!([&audit["first_error_f1"], &audit["accuracy"]], [0.5, 1.0]);
    assert_eq!([&audit["skipped_solutions"], &audit["problems"]], [20, 20]);
    assert!(bench.ok("audit half --scores s --against half --format latex").contains("Steps of 20 problems"));
}

#[test]
fn an_audit_leads_with_first_errors_beside_the_outcome_alone() {
    let bench = Bench::new();
    let row = |number: usize| {
        let (answer, truth) = match number % 4 {
            0 => (2, json!([false, null, null])),
            1 => (2, json!([true, false, null])),
            _ => (1, json!([true, true, true])),
        };
        let steps = ["so 1".to_owned(), "so 2".to_owned(), format!("#### {answer}")];
        let gap = json!([null, truth[1], truth[2]]);
        let labels = json!({ "truth": truth, "exact": truth, "lenient": [true, true, true], "gappy": gap });
        json!({ "problem": format!("Problem {number}"), "gold": "1", "steps": steps, "labels": labels })
    };
    bench.import("s", (0..40).map(row));
    let shown = bench.ok("audit s --labels exact --against truth");
    assert!(
        shown.find("First-error F1") < shown.find("Balanced accuracy") && shown.contains("Outcome alone"),
        "{shown}"
    );
    let outcome = bench.json("audit s --labels exact --against truth")["outcome_alone"].take();
    assert_eq!([&outcome["error_accuracy"], &outcome["clean_accuracy"], &outcome["bad_recall"]], [0.5, 1.0, 1.0]);

    let several = bench.json("audit s --labels exact,lenient --labels gappy --against truth");
    let each =
        |field: &str| Value::from_iter(several["sources"].as_array().unwrap().iter().map(|one| one[field].clone()));
    assert_eq!([each("steps"), each("first_error_f1")], [json!([50, 50, 50]), json!([1.0, 0.0, 0.0])]);
    let differences = several["differences"].as_array().unwrap();
    let is_wanted =
        |one: &&Value| [&one["source"], &one["against"], &one["figure"]] == ["lenient", "exact", "accuracy"];
    let difference = differences.iter().find(is_wanted).unwrap();
    assert!(
        (difference["difference"].as_f64().unwrap() + 0.2).abs() < 1e-12 && difference["high"].as_f64().unwrap() < 0.0
    );
}

#[test]
fn a_disputed_step_counts_by_its_shares_and_is_reported() {
    let bench = Bench::new();
    bench.import("a", labelled(1, false));
    // The labels `m` call the first two steps good.
    expect(&mut reviewing(&bench, "ann").0, "ggb", "3 steps of");
    expect(&mut reviewing(&bench, "bo").0, "gb", "2 steps of");
    let audit = bench.json("audit a --labels m");
    assert_eq!([&audit["steps"], &audit["disputed"]], [3, 1]);
    assert_eq!([&audit["confusion"]["good_as_good"], &audit["confusion"]["bad_as_good"]], [1.5, 0.5]);
    assert!(audit["notes"].to_string().contains("Reviewers differ on 1 step."));
}

#[test]
fn what_an_account_has_seen_counts_under_any_name() {
    let bench = Bench::new();
    bench.import("a", labelled(1, false));
    expect(&mut open(&bench).0, "", "Why step");
    expect(&mut reviewing(&bench, "alice").0, "b", "1 steps of");
    assert_eq!(bench.lines("export a --format reviews")[0]["blind"], false);
}

#[test]
fn no_method_picks_a_solution_with_no_answer() {
    let bench = Bench::new();
    let row = |(step, score): (&str, f64)| json!({ "problem": "p", "gold": "1", "steps": [step], "scores": { "s": [score] } });
    bench.import("p", [("#### 1", 0.4), ("No idea", 0.9)].map(row));
    let verified = bench.json("verify p");
    let at_two = verified["rows"].as_array().unwrap().iter().filter(|row| row["n"] == 2 && row["method"] != "pass@1");
    assert_eq!(Vec::from_iter(at_two.map(|row| row["accuracy"].clone())), [1.0; 4]);
}

#[test]
fn a_sample_that_two_runs_drew_votes_once() {
    let bench = crate::jobs::bench(6);
    for line in ["-n 3 --name a", "-n 5 --name b", "-n 3 --seed 1 --name c"] {
        bench.ok(&format!("generate s --model tiny {line}"));
    }
    bench.ok("merge a b --name same");
    bench.ok("merge a c --name other");
    let verified = bench.json("verify same");
    assert_eq!(verified["rows"], bench.json("verify b")["rows"]);
    assert!(verified["notes"].to_string().contains("18 solutions are repeats"), "{verified}");
    assert!(bench.ok("verify other").contains("At n = 6"));
}

#[test]
fn processbench_takes_its_threshold_from_the_first_subset() {
    let bench = Bench::new();
    let (clean, flawed) = ((None, Some([0.9, 0.8, 0.9])), (Some(1), Some([0.9, 0.6, 0.9])));
    // A threshold of its own would get more of these right.
    let math = vec![clean, flawed, (None, Some([0.65; 3])), (Some(0), None)];
    import_benchmark(&bench, &[("gsm8k", [clean, flawed].repeat(5)), ("math", math)]);
    let table = bench.json("processbench gsm8k math --scores s");
    let figures = |row: &Value| ["error_accuracy", "clean_accuracy", "f1"].map(|name| row[name]["value"].clone());
    assert_eq!([figures(&table["rows"][0]), figures(&table["rows"][1])], [[1.0; 3], [0.5; 3]]);
    assert_eq!([&table["threshold"], &table["mean_f1"]["value"]], [0.7, 0.75]);
    assert_eq!(bench.json("processbench gsm8k math --scores s --cases missed:math").as_array().unwrap().len(), 2);
    bench.fails("processbench scored --scores s", "came with no labels");
}

#[test]
fn one_command_takes_a_prm_to_its_processbench_table() {
    let bench = crate::training::bench();
    bench.ok("train prm train --model tiny --name prm --epochs 30 --rate 3e-3 --head-rate 1e-2");
    let mut line = "run processbench --with model=prm".to_owned();
    for (number, subset) in ["gsm8k", "math", "olympiadbench", "omnimath"].into_iter().enumerate() {
        let row =
            |(step, label)| json!({ "problem": format!("1{number}{}", label + 1), "steps": [step], "label": label });
        bench.write(subset, &json_lines([("so 1", -1), ("so 2", 0)].map(row)));
        line += &format!(" --with {subset}={subset}");
    }
    let table = bench.json(&line)["pb-scores on ProcessBench"].take();
    assert_eq!(table["threshold"], 0.5);
    // Each subset has a clean solution, and then a flawed one.
    let is_good = Vec::from_iter(
        bench.lines("export pb-all").iter().map(|line| line["scores"]["pb-scores"][0].as_f64() >= Some(0.5)),
    );
    let expected = is_good.chunks(2).map(|pair| json!([f64::from(pair[0]), f64::from(!pair[1])]));
    let rows = table["rows"].as_array().unwrap().iter();
    let found = rows.map(|row| json!([row["clean_accuracy"]["value"], row["error_accuracy"]["value"]]));
    assert_eq!(Vec::from_iter(found), Vec::from_iter(expected));
    assert!(is_good.len() == 8 && is_good.contains(&true) && is_good.contains(&false));
}
