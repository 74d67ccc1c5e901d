//! A figure says so when its model was trained on the problems, however those reached it.

use candle_core::DType;
use serde_json::{Value, json};

use crate::support::{Bench, json_lines, tiny};

const THINGS: [&str; 6] = ["pens", "cats", "hats", "cups", "figs", "maps"];

fn problems(wording: impl Fn(&str) -> String) -> impl Iterator<Item = Value> {
    THINGS.into_iter().flat_map(move |thing| {
        let row = |answer: u8| {
            let steps = ["so 1".to_owned(), format!("The answer is: {answer}")];
            let labels = [true, answer == 1];
            json!({ "problem": wording(thing), "gold": "1", "steps": steps, "labels": { "l": labels } })
        };
        [1, 2].map(row)
    })
}

/// `policy` and `prm` are trained on the set `seen`.
fn bench() -> Bench {
    let bench = Bench::new();
    tiny::save("qwen2", &bench.path("tiny"), DType::BF16);
    bench.import(
        "seen",
        problems(|thing| format!("Al has {} {thing} left.", thing.as_bytes()[1] + thing.as_bytes()[0])),
    );
    bench.ok("train sft seen --model tiny --name policy");
    bench.ok("train prm seen --model tiny --name prm");
    bench
}

/// The set `other`.
fn import_unrelated(bench: &Bench) {
    bench.write("other.jsonl", &json_lines(problems(|thing| format!("Why do {thing} fall?"))));
    bench.ok("import other.jsonl --prefix other-");
}

#[track_caller]
fn assert_notes(bench: &Bench, line: &str, note: &str) {
    let notes = bench.json(line)["notes"].to_string();
    assert!(notes.contains(note), "`{line}`: {notes}");
}

#[test]
fn the_note_follows_solutions_into_other_sets_and_outlives_the_model() {
    let bench = bench();
    bench.ok("generate seen --model policy -n 2 --max-tokens 8 --name g");
    bench.ok("score g --model prm --name steps");
    bench.ok("annotate seen --completer policy -n 2 --max-tokens 8 --name mc");
    bench.ok("annotate seen --method merge --from mc,l --name merged");
    for line in
        ["split g --into a=1,b=1", "sample g -n 4 --name c", "filter g --where Al --name d", "merge a b --name e"]
    {
        bench.ok(line);
    }
    let assert_all = || {
        for (set, count) in [("a", 3), ("c", 4), ("d", 6), ("e", 6)] {
            for model in ["policy", "prm"] {
                assert_notes(
                    &bench,
                    &format!("verify {set}"),
                    &format!("{model} was trained on {count} of these {count}"),
                );
            }
        }
        assert_notes(&bench, "compare d e", "policy was trained on 6 of these 6");
        assert_notes(&bench, "audit seen --labels merged --against l", "policy was trained on 6 of these 6");
    };
    assert_all();
    bench.ok("rm policy prm g --force");
    assert_all();

    // Another model takes the name. Each set still answers for the one that made it.
    import_unrelated(&bench);
    bench.ok("train sft other --model tiny --name policy");
    assert_all();
    assert_eq!(bench.json("eval seen --model policy --max-tokens 8 --name after")["trained_on"], 0);
    assert_eq!(bench.json("check")["faults"], json!([]));
}

#[test]
fn an_exported_model_knows_its_problems_and_their_twins_without_their_text() {
    let bench = bench();
    bench.ok("export --model prm -o out");
    assert!(!std::fs::read_to_string(bench.path("out/trained_on.json")).unwrap().contains("pens"));

    let elsewhere = Bench::new();
    elsewhere.import("renumbered", problems(|thing| format!("Bo has 3 {thing} left.")).take(8));
    let folder = bench.path("out").display().to_string();
    assert_eq!(elsewhere.json(&format!("score renumbered --model {folder} --name s"))["trained_on"], 4);
    assert_notes(&elsewhere, "verify renumbered", "was trained on twins of 4 of these 4 problems");

    // What is trained on top of it has seen them too.
    import_unrelated(&elsewhere);
    elsewhere.ok(&format!("train prm other --model {folder} --name more"));
    assert_eq!(elsewhere.json("score renumbered --model more --name again")["trained_on"], 4);
}

#[test]
fn validation_leaves_out_the_twins_of_training_problems() {
    let bench = bench();
    let wording =
        |thing: &str| if thing < "g" { format!("Bo has 3 {thing} left.") } else { format!("Why do {thing} fall?") };
    bench.write("val.jsonl", &json_lines(problems(wording)));
    bench.ok("import val.jsonl --prefix other-");
    bench.ok("train orm seen --model tiny --val val --name orm");
    assert!(bench.ok("jobs log orm").contains("validating on 6 solutions; 3 problems of val are left out"));
}
