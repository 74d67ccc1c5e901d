//! Training and scoring through the command line and the workbench, on a tiny model.

use std::path::PathBuf;

use candle_core::DType;
use serde_json::{Value, json};

use crate::screens::{expect, open};
use crate::support::{BINARY, Bench, json_lines, text, tiny, until};

/// Solutions whose steps are good exactly if they end in 1, with the labels `l`. Each problem has one twice.
fn labelled(problems: std::ops::Range<usize>) -> impl Iterator<Item = Value> {
    problems.flat_map(|problem| {
        [0, 1, 2, 3, 3].map(move |kind: usize| {
            let good = [kind & 1 == 1, kind & 2 == 2];
            let steps =
                [format!("so {}", 2 - usize::from(good[0])), format!("The answer is: {}", 2 - usize::from(good[1]))];
            let problem = format!("{}{}{}", problem / 49, problem / 7 % 7, problem % 7);
            json!({ "problem": problem, "gold": "1", "steps": steps, "labels": { "l": good } })
        })
    })
}

/// The model `tiny`, and the sets `train` and `test`.
pub fn bench() -> Bench {
    let bench = Bench::new();
    tiny::save("qwen2", &bench.path("tiny"), DType::BF16);
    bench.import("all", labelled(0..40));
    bench.ok("split all --into train=3,test=1 --by problem");
    bench
}

/// The files of a job's model.
pub fn checkpoint(bench: &Bench, name: &str) -> Option<PathBuf> {
    let folders = std::fs::read_dir(bench.path(&format!("workspace/models/{}", bench.job(name)["id"]))).ok()?;
    folders
        .map(|entry| entry.unwrap().path())
        .find(|folder| !folder.file_name().unwrap().to_str().unwrap().starts_with('.'))
}

pub fn updates(bench: &Bench, name: &str) -> u64 {
    let models = bench.json("list")["models"].take();
    models
        .as_array()
        .unwrap()
        .iter()
        .find(|model| model["name"] == name)
        .map_or(0, |model| model["updates"].as_u64().unwrap())
}

fn scores(bench: &Bench, set: &str, name: &str) -> Vec<Value> {
    bench
        .lines(&format!("export {set} --scores {name}"))
        .into_iter()
        .map(|mut line| line["scores"][name].take())
        .collect()
}

#[test]
fn reward_models_learn_their_labels_and_pick_the_best_of_n() {
    let bench = bench();
    let trained =
        bench.json("train prm train --model tiny --name prm --val all --epochs 6 --rate 3e-3 --head-rate 1e-2");
    assert_eq!((&trained["updates"], &trained["left_out"]), (&json!(90), &json!({ "repeated": 30 })));
    assert!(
        trained["weight_change"].as_f64().unwrap() > 0.1 && trained["last"]["validation auc"].as_f64().unwrap() > 0.95,
        "{trained}"
    );
    assert!(bench.ok("jobs log prm").contains("30 problems of all are left out"));
    let curve = bench.json("jobs curves prm");
    assert_eq!(curve.as_array().unwrap().iter().filter(|point| point["validation loss"].is_f64()).count(), 4);
    assert!(curve[89]["loss"].as_f64().unwrap() < curve[0]["loss"].as_f64().unwrap() / 2.0);

    bench.ok("train orm train --model tiny --name orm --epochs 6 --full --rate 1e-3 --head-rate 1e-2");
    for model in ["prm", "orm"] {
        assert_eq!(bench.json(&format!("score test --model {model} --name {model}"))["trained_on"], 0);
    }
    assert_eq!(
        [&scores(&bench, "test", "prm")[0], &scores(&bench, "test", "orm")[0]].map(|one| one.as_array().unwrap().len()),
        [2, 1]
    );
    assert!(bench.json("audit test --scores prm --against l")["auc"].as_f64().unwrap() > 0.95);
    let best = bench.json("verify test")["rows"].take();
    assert!(
        best.as_array()
            .unwrap()
            .iter()
            .filter(|row| row["method"] == "best" && row["n"] == 5)
            .all(|row| row["accuracy"] == 1.0),
        "{best}"
    );

    assert_eq!(bench.json("score all --model prm --name again")["trained_on"], 30);
    assert!(bench.ok("verify all --scores again").contains("prm was trained on 30 of these 40 problems"));
    bench.fails("generate test --model prm --name g", "is a reward model");
    bench.fails("score test --model tiny --name s", "has no reward head");
    bench.fails("train prm train --model tiny --name prm", "is taken");
}

#[test]
fn a_steps_score_is_the_same_alone_in_a_batch_and_without_later_steps() {
    let bench = bench();
    bench.ok("train prm train --model tiny --name prm --rate 3e-3 --head-rate 1e-2");
    let steps = |count: usize, last: &str| {
        Vec::from_iter((0..count).map(|step| format!("so {step} </s> 1234")).chain([last.to_owned()]))
    };
    let solution = |steps| json!({ "problem": "0123456".repeat(3), "steps": steps });
    bench.import("alone", [solution(steps(5, "3"))]);
    bench.import(
        "crowd",
        [
            solution(steps(2, "4")),
            solution(steps(5, "3")),
            solution(steps(5, "35")),
            solution(steps(5, "3")[..3].to_vec()),
        ],
    );
    for precision in ["f32", "int8"] {
        let [alone, crowd] = ["alone", "crowd"].map(|set| {
            bench.ok(&format!("score {set} --model prm --name {set}-{precision} --precision {precision}"));
            scores(&bench, set, &format!("{set}-{precision}"))
        });
        assert_eq!(crowd[1], alone[0]);
        assert_eq!(crowd[3].as_array().unwrap()[..], alone[0].as_array().unwrap()[..3]);
        assert_ne!(crowd[2][5], alone[0][5]);
    }
    bench.import("long", [solution(vec!["1".repeat(2000)]), solution(vec!["1".to_owned()])]);
    assert_eq!(bench.json("score long --model prm --name long")["too_long"], 1);
    assert_eq!(scores(&bench, "long", "long").iter().map(Value::is_null).collect::<Vec<_>>(), [true, false]);
}

#[test]
fn a_killed_or_paused_run_goes_on_to_the_same_weights() {
    for (scope, file) in [("", "adapter.safetensors"), ("--full", "model.safetensors")] {
        let bench = bench();
        let train =
            |name| format!("train prm train --model tiny --name {name} --epochs 40 --checkpoint-every 7 {scope}");
        let whole = bench.json(&train("whole"));
        bench.ok(&format!("{} --detach", train("broken")));
        until("a checkpoint", || updates(&bench, "broken") > 0);
        bench.kill_server();
        let killed_at = updates(&bench, "broken");
        bench.ok("jobs resume broken");
        until("another checkpoint", || updates(&bench, "broken") > killed_at);
        assert_eq!(bench.json("jobs pause broken")["state"], "paused");
        bench.ok("jobs resume broken");
        assert_eq!(bench.json("jobs wait broken")["weight_change"], whole["weight_change"]);
        let [whole, broken] =
            ["whole", "broken"].map(|name| std::fs::read(checkpoint(&bench, name).unwrap().join(file)).unwrap());
        assert!(whole == broken);
        assert_eq!(bench.json("jobs curves whole"), bench.json("jobs curves broken"));
    }
}

#[test]
fn training_stops_with_its_cause_and_keeps_the_last_good_checkpoint() {
    let bench = bench();
    bench.fails("train prm train --model tiny --name m --where 'not label:bad'", "every label is good");
    bench.fails("train orm train --model tiny --name m --where wrong --keep-unsolved", "every label is bad");

    let mut huge = tiny::config("qwen2");
    huge["intermediate_size"] = (1u64 << 36).into();
    tiny::save("qwen2", &bench.path("huge"), DType::BF16);
    bench.write("huge/config.json", &huge.to_string());
    bench.fails("train prm train --model huge --name m --precision bf16", "GB are free");
    bench.fails("train prm train --model huge --name m --full", "leave out --full");
    assert_eq!(bench.names("models"), [""; 0]);

    // The rate rises until the weights overflow.
    bench.fails(
        "train prm train --model tiny --name m --full --rate 3e11 --warmup 0.9 --epochs 99 --checkpoint-every 1",
        "not finite",
    );
    assert!(
        text(&bench.job("m")["error"]).ends_with(&format!("The checkpoint of update {} stays", updates(&bench, "m")))
    );
    bench.ok("score train --model m --name s");
}

/// A limit on the size of files fails a write as a full disk does.
#[test]
fn a_checkpoint_that_cannot_be_written_leaves_the_one_before() {
    let bench = bench();
    bench.ok("train prm train --model tiny --name m --rank 1024 --epochs 4 --checkpoint-every 2 --detach");
    until("a checkpoint", || updates(&bench, "m") > 0);
    bench.ok("stop");
    let before = updates(&bench, "m");
    bench.ok("stop");
    let limited = format!("trap '' XFSZ; ulimit -f 9000; {BINARY} jobs resume m && {BINARY} jobs wait m");
    let output =
        std::process::Command::new("bash").args(["-c", &limited]).envs(bench.environment.clone()).output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(said.contains("cannot write a checkpoint") && said.contains(&format!("update {before} stays")), "{said}");
    assert_eq!(std::fs::read_dir(checkpoint(&bench, "m").unwrap().parent().unwrap()).unwrap().count(), 1);
    bench.ok("score test --model m --name s");
    bench.ok("stop");
    bench.ok("jobs resume m");
    assert_eq!(bench.json("jobs wait m")["updates"], 60);
}

#[test]
fn a_fine_tuned_model_is_a_model_like_any_other() {
    let bench = bench();
    bench.import("worked", (0..24).map(|n| json!({ "problem": format!("s{}{}", n / 7, n % 7), "gold": "1", "reference": "a\nThe answer is: 1\n1" })));
    let before = bench.json("eval test --model tiny --name before --max-tokens 6");
    bench.ok("train sft worked --model tiny --name sft --epochs 30 --rate 2e-2");
    let after = bench.json("eval test --model sft --name after");
    assert!(before["accuracy"].as_f64().unwrap() < 0.5 && after["accuracy"] == 1.0, "{before} {after}");
    let compared = bench.json("compare before after")["rows"][1].take();
    assert!(compared["change"]["low"].as_f64().unwrap() > 0.0 && compared["lost"] == 0);

    // Its export, and an adapter on top of it that has learnt nothing, write what it writes.
    bench.ok("export --model sft -o out");
    bench.fails("export --model sft -o out", "is already there");
    bench.ok("train sft worked --model sft --name stacked --rate 0");
    let samples = ["sft", "./out", "stacked"].map(|model| {
        let name = format!("by-{}", model.trim_start_matches("./"));
        bench.ok(&format!(
            "generate test --model {model} -n 3 --temperature 1.5 --precision f32 --max-tokens 9 --name {name}"
        ));
        Vec::from_iter(bench.lines(&format!("export {name}")).into_iter().map(|line| text(&line["id"])))
    });
    assert!(samples[0] == samples[1] && samples[0] == samples[2]);

    let rft = bench.json("train rft train --model tiny --name rft --max-tokens 12");
    let left_out: u64 = rft["left_out"].as_object().unwrap().values().map(|count| count.as_u64().unwrap()).sum();
    let correct = bench.lines("export rft-samples --where correct").into_iter().map(|line| text(&line["id"]));
    assert_eq!(rft["solutions"], std::collections::BTreeSet::from_iter(correct).len());
    assert_eq!(rft["solutions"].as_u64().unwrap() + left_out, 30 * 8);
}

#[test]
fn a_beam_search_follows_its_guide() {
    let bench = bench();
    // The guide likes steps with an `a`, and the sampler writes `a`, `b` and `c` about equally.
    let solution = |n: usize| {
        let letters = [n % 3, n / 3 % 3].map(|letter| ["a", "b", "c"][letter]);
        json!({ "problem": (n / 9).to_string(), "steps": letters, "labels": { "taste": letters.map(|letter| letter == "a") } })
    };
    bench.import("letters", (0..63).map(solution));
    let mut words: Value = serde_json::from_slice(&std::fs::read(bench.path("tiny/tokenizer.json")).unwrap()).unwrap();
    tiny::save("qwen2", &bench.path("reader"), DType::BF16);
    ["a", "b", "c"].into_iter().for_each(|letter| {
        words["model"]["vocab"][letter] =
            words["model"]["vocab"].as_object_mut().unwrap().remove(&format!("{letter}\n")).unwrap()
    });
    bench.write("reader/tokenizer.json", &words.to_string());
    bench.ok("train prm letters --model reader --name guide --epochs 10 --rate 3e-3 --head-rate 1e-2");
    let share = |flags: &str, name: &str| {
        let job = bench.json(&format!("generate train --model tiny -n 12 --max-tokens 40 --name {name} {flags}"));
        assert_eq!(job["solutions"], 30 * 12);
        let steps = Vec::from_iter(
            bench
                .lines(&format!("export {name}"))
                .iter()
                .flat_map(|line| line["steps"].as_array().unwrap().iter().map(text)),
        );
        steps.iter().filter(|step| step.ends_with('a')).count() as f64
            / steps.iter().filter(|step| step.ends_with(['a', 'b', 'c'])).count() as f64
    };
    let (plain, guided) = (share("", "plain"), share("--guide guide", "guided"));
    assert!(guided > plain + 0.15, "{guided} against {plain}");
}

#[test]
fn the_workbench_trains_scores_and_shows_the_results() {
    let bench = bench();
    let (mut app, _server) = open(&bench);
    let tiny = bench.path("tiny").display().to_string();
    expect(&mut app, &format!("Tp\tl\t\t\t{tiny}\t\t\t\t9\n"), "The job has started");
    expect(&mut app, "4", "prm done");
    expect(&mut app, "j", "┌ loss 0.");
    expect(&mut app, "1S", "score test --model prm --name prm");
    // The job may end before or after the form closes, so neither message is sure to be seen.
    expect(&mut app, "\n", "scores prm");
    expect(&mut app, "", "? help");
    assert_eq!(bench.json("jobs wait prm")["solutions"], 40);
    let by_score = expect(&mut app, "O", "Candidates 5 by prm");
    let listed = by_score.lines().skip_while(|line| !line.contains("Candidates")).skip(1).take(5);
    let listed = Vec::from_iter(listed.map(|line| {
        line.split_whitespace().find_map(|word| word.parse::<f64>().ok().filter(|_| word.contains('.'))).unwrap()
    }));
    assert!(listed.is_sorted_by(|a, b| a >= b) && listed[0] > listed[4], "{by_score}");
    assert!(!expect(&mut app, "C1", "Steps").contains("prm    you"));
    expect(&mut app, "3", "Accuracy against n");
    expect(&mut app, "jjl", "best prm at n = 2");
    expect(&mut app, "\n", "10 cases of best:prm@2");
    expect(&mut app, "\n", "Problems 10");
    expect(&mut app, "\x1b\x1b\t", "prm against l on test");
}

#[test]
fn the_benchmarks_count_each_solution_with_its_problem() {
    let bench = bench();
    bench.write("two.jsonl", &format!("{0}\n{0}\n", json!({ "problem": "12", "steps": ["345", "6"] })));
    for command in ["score", "train", "train --full"] {
        assert_eq!(bench.json(&format!("bench {command} --model tiny --solutions two.jsonl"))["tokens"], 16);
    }
}

#[test]
fn going_on_from_a_reward_model_at_a_rate_of_zero_changes_no_score() {
    let bench = bench();
    // Enough layers for a quarter of them to be cut off, and a quarter of the rest too.
    tiny::save_with_layers("qwen2", &bench.path("deep"), DType::BF16, 8);
    let scored = |model: &str| -> Vec<f64> {
        let name = format!("by-{}", model.trim_start_matches("./"));
        bench.ok(&format!("score test --model {model} --name {name}"));
        scores(&bench, "test", &name)
            .iter()
            .flat_map(|all| all.as_array().unwrap())
            .map(|one| one.as_f64().unwrap())
            .collect()
    };
    for (kind, scope) in [("prm", ""), ("prm", "--full"), ("orm", ""), ("orm", "--full")] {
        let first = format!("{kind}{scope}");
        bench.ok(&format!("train {kind} train --model deep --name {first} --rate 1e-3 --head-rate 1e-2 {scope}"));
        bench.ok(&format!("export --model {first} -o {first}-out"));
        let expected = scored(&first);
        assert!(expected.iter().any(|score| (score - 0.5).abs() > 0.02));
        for (number, base) in [first.clone(), format!("./{first}-out")].into_iter().enumerate() {
            for more in ["", "--full"] {
                let name = format!("{first}-{number}{more}");
                bench.ok(&format!(
                    "train {kind} train --model {base} --name {name} --limit 4 --rate 0 --head-rate 0 {more}"
                ));
                let changes = scored(&name).into_iter().zip(&expected).map(|(now, before)| (now - before).abs());
                assert!(changes.fold(0.0, f64::max) < 1e-4, "{name}");
            }
        }
    }
}

#[test]
fn a_pause_during_validation_writes_a_checkpoint_and_loses_no_validation() {
    let bench = bench();
    bench.write("large.jsonl", &json_lines(labelled(0..6000)));
    bench.ok("import large.jsonl --prefix large-");
    bench.ok("split large --into few=1,many=200 --by problem");
    let train = |name| {
        format!("train prm few --model tiny --name {name} --limit 20 --val many --validations 1 --batch-tokens 8")
    };
    bench.ok(&format!("{} --detach", train("paused")));
    // The only validation follows the last update.
    until("the last update", || bench.json("jobs curves paused").as_array().unwrap().len() == 10);
    bench.ok("jobs pause paused");
    assert_eq!(updates(&bench, "paused"), 10);
    bench.ok("jobs resume paused");
    assert!(bench.json("jobs wait paused")["last"]["validation loss"].is_f64());
}
