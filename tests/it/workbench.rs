//! What-ifs, comparing, and finding one's way about a set.

use crossterm::event::MouseEventKind;
use serde_json::{Value, json};

use crate::jobs::{bench, rollouts, wait_for_progress};
use crate::screens::{CLICK, expect, open, point, screen};
use crate::support::{Bench, text};

fn texts(side: &Value) -> Vec<String> {
    side["rollouts"].as_array().unwrap().iter().map(|rollout| text(&rollout["text"])).collect()
}

#[test]
fn a_what_if_samples_what_labelling_the_edit_would_and_changes_no_labels() {
    let bench = bench(1);
    bench.ok("annotate s --completer tiny -n 4 --name l");
    bench.ok("train prm s --model tiny --name m --rate 1e-2 --head-rate 1e-1 --epochs 5 --keep-unsolved");
    bench.ok("score s --model m --name p");
    let (before, first) = ((bench.ok("export s"), rollouts(&bench, "s", "l")), bench.lines("export s").remove(0));
    let id = text(&first["id"]);
    let tried = bench.json(&format!("try {id} 2 --text 'so 55' -n 6"));
    let more = bench.json(&format!("try {id} 2 -n 6"));
    assert_eq!((bench.ok("export s"), rollouts(&bench, "s", "l")), before);
    assert_eq!(texts(&more["sides"][0])[..4], texts(&bench.json(&format!("why {id} 2"))));
    assert_eq!(more["sides"][0], tried["sides"][0]);

    let steps = ["so 0", "so 55", "The answer is: 1"];
    bench.import("edited", [json!({ "problem": "Problem 0", "steps": steps })]);
    // In another workspace, where no rollout is stored.
    let other = crate::jobs::bench(1);
    other.import("edited", [json!({ "problem": "Problem 0", "steps": steps })]);
    other.ok("annotate edited --completer tiny -n 6 --name l");
    bench.ok("score edited --model m --name q");
    let edited = bench.lines("export edited").remove(0);
    assert_eq!(texts(&tried["sides"][1]), texts(&other.json(&format!("why {} 2", text(&edited["id"])))));
    for (side, score) in [(0, &first["scores"]["p"][1]), (1, &edited["scores"]["q"][1])] {
        assert!((tried["sides"][side]["score"].as_f64().unwrap() - score.as_f64().unwrap()).abs() < 0.05, "{tried}");
    }
    let ended = bench.json(&format!("try {id} 1 --insert --text 'The answer is: 2'"));
    assert_eq!((&ended["sides"][1]["label"], &ended["sides"][1]["step"]), (&json!({ "terminal": "wrong" }), &json!(2)));
    bench.fails(&format!("try {id} 0 --text x"), "there is no step 0");
    bench.fails(&format!("try {id} 1 --text ' '"), "the step is empty");
}

#[test]
fn a_what_if_goes_ahead_of_a_job_and_its_rollouts_can_be_kept() {
    let bench = bench(4000);
    bench.ok("annotate s --completer tiny --limit 2 --name l");
    bench.ok("annotate s --completer tiny -n 64 --name long --detach");
    wait_for_progress(&bench, "long", 0);
    let (mut app, _server) = open(&bench);
    expect(&mut app, "", "labels long");
    expect(&mut app, "L", "labels l\n");
    expect(&mut app, "W\t4096\n", "Original step");
    expect(&mut app, "\x1be5\n", "Fisher's p");
    assert!(expect(&mut app, "+", "of 16 against").contains("so 05"));
    expect(&mut app, "c", "in the set kept");
    expect(&mut app, "1j\nc", "in the set kept");
    assert_eq!(bench.job("long")["state"], "running");
    bench.ok("jobs cancel long");

    let id = text(&bench.lines("export s --where 'problem:\"Problem 0\"'")[0]["id"]);
    let kept = bench.json(&format!("try {id} 1 --insert --text 'so 66' --keep 3"));
    bench.ok(&format!("try {id} 1 --insert --text 'so 66' --keep 3"));
    let lines = bench.lines("export kept");
    let starts = Vec::from_iter(lines.iter().map(|line| text(&line["steps"][0])));
    assert_eq!(starts, ["so 0", "so 05", "so 6", "so 6", "so 0"]);
    assert_eq!(
        (&lines[4]["id"], &lines[4]["steps"][1], &lines[4]["metadata"]["from"]),
        (&kept["solution"], &json!("so 66"), &json!(id))
    );
    assert_eq!(bench.json("list")["sets"][1]["problems"], 2);
    bench.fails(&format!("try {id} 1 --keep 0 --into s"), "would bias its figures");
    bench.ok("check");
}

/// Problem 40 has a bad third step, problem 4000 a step that is scored against its label, and problem 77 no right answer.
fn many() -> Bench {
    let bench = Bench::new();
    let row = |index: usize| {
        let (number, second) = (index / 2 + 1, index % 2 == 1);
        let steps = ["so $x^2$", if second { "or 2" } else { "so 1" }, if number == 77 { "#### 2" } else { "#### 1" }];
        let (labels, low) = ([true, true, !(number == 40 && second)], number == 4000 && second);
        let scores = [0.9, if low { 0.1 } else { 0.9 }, f64::from(labels[2])];
        json!({ "problem": format!("Q{number}."), "gold": "1", "steps": steps, "labels": { "l": labels }, "scores": { "p": scores } })
    };
    bench.import("s", (0..10_000).map(row));
    bench
}

#[test]
fn jumps_sorting_completion_and_the_palette_find_their_problems() {
    let bench = many();
    let (mut app, _server) = open(&bench);
    assert!(expect(&mut app, "n", "Problem 40 ·").contains("Why step 3 is bad"));
    expect(&mut app, "n", "there is no later bad step");
    assert!(expect(&mut app, "d", "Problem 4000 ·").contains("Why step 2 is good"));
    expect(&mut app, "c", "they part after step 1");
    assert_eq!(expect(&mut app, "\t", "they differ").matches("they differ").count(), 1);
    expect(&mut app, "\x1b:123\n", "Problem 123 ·");
    expect(&mut app, ":99999\n", "only 5000 problems");
    assert!(expect(&mut app, "l,h", "Problems 5000 by hardest").contains("Problem 77 ·"));
    assert!(expect(&mut app, "/has:di\t\n", "Problems 1 by hardest").contains("Q4000."));
    assert!(expect(&mut app, "", "so x²").contains("/ has:disagreement"));
    expect(&mut app, ":latex\n", "so $x^2$");
    assert_eq!(bench.lines("export s --where has:disagreement").len(), 1);
}

#[test]
fn the_mouse_selects_opens_and_scrolls() {
    let bench = Bench::new();
    let (mut app, _server) = open(&bench);
    let mut at = |kind, what: &str, wanted: &str| {
        let shown = screen(&mut app, 100, 30);
        let (row, line) = shown.lines().enumerate().find(|(_, line)| line.contains(what)).expect(&shown);
        point(&mut app, kind, line[..line.find(what).unwrap()].chars().count() as u16, row as u16);
        expect(&mut app, "", wanted);
    };
    at(CLICK, "Three friends", "Problem 3 ·");
    at(CLICK, "(the problem alone)", "Why step 0");
    at(CLICK, "(the problem alone)", "From step 0");
    at(CLICK, "esc back", "Candidates");
    at(MouseEventKind::ScrollDown, "A baker", "Problem 4 ·");
    at(CLICK, "3 Results", "Accuracy against n");
}

#[test]
fn a_step_longer_than_its_pane_scrolls() {
    let bench = Bench::new();
    bench.import("s", [json!({ "problem": "p", "steps": [format!("{}end-of-it", "word ".repeat(400))] })]);
    let (mut app, _server) = open(&bench);
    assert!(!expect(&mut app, "", "J K scroll").contains("end-of-it"));
    expect(&mut app, &"J".repeat(40), "end-of-it");
    assert!(!expect(&mut app, "K", "J K scroll").contains("end-of-it"));
}

#[test]
fn shells_get_completions() {
    let bench = Bench::new();
    assert!(
        ["bash", "zsh", "fish"].iter().all(|shell| bench.ok(&format!("completions {shell}")).contains("early-stop"))
    );
}

#[test]
fn storing_the_starter_keeps_the_place() {
    let bench = Bench::new();
    let (mut app, _server) = open(&bench);
    expect(&mut app, ":7\n", "Problem 7 ·");
    let shown = expect(&mut app, "\nc1", "Problem 7 ·");
    assert!(shown.contains("starter · labels") && bench.names("sets") == ["starter", "kept"], "{shown}");
}
