//! `run`, on a tiny model.

use std::process::Stdio;

use rustix::process::Signal;
use serde_json::Value;

use crate::jobs::{bench, wait_for_progress};
use crate::support::{Bench, json_lines, signal, solutions, until};

const RECIPE: &str = r#"
stages = [
  "import {file} --name all",
  "split all --into train=3,test=1 --by problem",
  "annotate train --completer tiny -n {n} --name l",
  "train prm train --model tiny --labels l --limit 20 --keep-unsolved --name m",
  "score test --model m --name p",
  "verify test --scores p",
]
values = { file = "my rows.jsonl", n = "8" }
"#;

fn states(plan: &Value) -> Vec<&str> {
    plan["stages"].as_array().unwrap().iter().map(|stage| stage["state"].as_str().unwrap()).collect()
}

#[test]
fn a_recipe_resumes_skips_what_is_finished_and_refuses_what_has_changed() {
    let bench = bench(1);
    bench.write("my rows.jsonl", &json_lines(solutions(400, 2, 3)));
    bench.write("r.toml", RECIPE);
    let [plan, double] = ["", "--with n=16"].map(|with| bench.json(&format!("run r.toml --dry-run {with}")));
    let share =
        |plan: &Value| plan["stages"][2]["seconds"].as_f64().unwrap() / plan["stages"][4]["seconds"].as_f64().unwrap();
    assert!((1.8..2.0).contains(&(share(&double) / share(&plan))), "{plan}");
    assert_eq!((states(&plan), bench.names("sets")), (vec!["to do"; 6], vec!["s".to_owned()]));

    let mut first = bench.command("run r.toml").stderr(Stdio::null()).spawn().unwrap();
    until("the job", || bench.ok("jobs").contains("annotate train"));
    wait_for_progress(&bench, "l", 0);
    bench.kill_server();
    assert!(!first.wait().unwrap().success());
    assert_eq!(states(&bench.json("run r.toml --dry-run"))[..4], ["finished", "finished", "begun", "to do"]);
    let figures = bench.json("run r.toml");
    assert_eq!(figures["Best of N on test"], bench.json("verify test --scores p"));
    assert!(std::fs::read_to_string(bench.path("r.html")).unwrap().contains("Best of N on test"));
    assert_eq!((bench.json("run r.toml"), bench.json("jobs")["jobs"].as_array().unwrap().len()), (figures, 3));

    bench.fails("run r.toml --with n=4", "l was made with other settings");
    bench.ok("rm l --force");
    bench.fails("run r.toml --with n=4", "it was made from an earlier labels l");
    bench.ok("rm m p");
    bench.ok("run r.toml --with n=2");
    bench.write("r.toml", &RECIPE.replace("--name all", "--name all --split lines"));
    bench.fails("run r.toml --with n=2", "all was made with other settings");
}

#[test]
fn a_bad_recipe_is_refused_before_anything_runs() {
    let bench = bench(1);
    for (stage, cause) in [
        ("verify nowhere", "there is no set nowhere"),
        ("sample s -n 1 --name a", "an earlier stage makes set a too"),
        ("generate s --nmae g", "unexpected argument '--nmae'"),
        ("stop", "a stage must make a set"),
        ("verify 's", "a quote is not closed"),
    ] {
        bench.write("r.toml", &format!("stages = ['sample s -n 1 --name a', \"{stage}\"]"));
        bench.fails("run r.toml", cause);
    }
    bench.fails("run quick --with modle=x", "no value \"modle\"");
    assert_eq!(bench.names("sets"), ["s"]);
}

#[test]
fn the_built_in_recipes_pass_their_dry_runs() {
    let bench = Bench::new();
    let stages = |name: &str| {
        let recipe: toml::Table = bench.ok(&format!("run {name} --print")).parse().unwrap();
        Vec::from_iter(recipe["stages"].as_array().unwrap().iter().cloned())
    };
    for name in ["quick", "laptop", "paper"] {
        assert_eq!(states(&bench.json(&format!("run {name} --dry-run"))).len(), stages(name).len());
    }
    bench.fails("run ablations --dry-run", "there is no set train-3");
    let mut both: toml::Table = bench.ok("run ablations --print").parse().unwrap();
    both["stages"] = [stages("laptop"), stages("ablations")].concat().into();
    bench.write("both.toml", &both.to_string());
    bench.ok("run both.toml --dry-run");
}

#[test]
fn a_recipe_goes_on_when_its_terminal_closes_and_notices_a_changed_file() {
    let bench = bench(1);
    bench.write("my rows.jsonl", &json_lines(solutions(400, 2, 3)));
    bench.write("r.toml", RECIPE);
    let mut recipe = bench.command("run r.toml").stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    until("the job", || bench.ok("jobs").contains("annotate train"));
    drop(recipe.stderr.take());
    signal(recipe.id(), Signal::HUP);
    assert!(recipe.wait().unwrap().success());
    assert!(std::fs::read_to_string(bench.path("r.html")).unwrap().contains("Best of N on test"));

    bench.write("my rows.jsonl", &json_lines(solutions(401, 2, 3)));
    bench.fails("run r.toml", "my rows.jsonl has changed since it was imported");
}

#[test]
fn a_dry_run_gives_each_stages_memory() {
    let bench = Bench::new();
    let plan = bench.json("run paper --dry-run");
    let gigabytes = |stage: usize| (plan["stages"][stage - 1]["bytes"].as_f64().unwrap() / 1e9).round();
    assert_eq!([4, 6, 15].map(gigabytes), [114.0, 14.0, 170.0]);
    assert!(bench.ok("run paper --dry-run").contains("113.6 GB"));
}

#[test]
fn a_recipe_with_a_stage_that_cannot_fit_is_refused_before_its_first() {
    let bench = Bench::new();
    let recipe = r#"
        stages = ["split starter --into train=1,test=1", "train sft train --model some/giant --full --name tuned"]
        expect = { weights = { "some/giant" = 1e13 } }
    "#;
    bench.write("giant.toml", recipe);
    bench.fails("run giant.toml", "stage 2 needs 160000.0 GB");
    assert!(!bench.names("sets").contains(&"train".to_owned()));

    // With fewer layers its need is not known, so the recipe starts, and fails only for lack of that model.
    bench.write("giant.toml", &recipe.replace("train sft train", "train orm train --layers 1"));
    bench.fails("run giant.toml", "stage 2 did not finish");
    assert!(bench.names("sets").contains(&"train".to_owned()));
}
