//! What `kill -9` and failures leave behind.

use serde_json::json;

use crate::jobs::{bench, rollouts, wait_for_progress};
use crate::support::pty::Pty;
use crate::support::{Bench, json_lines, solutions, text};

#[test]
fn a_killed_annotation_resumes_to_the_same_labels_and_keeps_what_was_acknowledged() {
    let (bench, calm) = (bench(250), bench(250));
    let id = text(&bench.lines("export s")[0]["id"]);
    bench.ok("annotate s --completer tiny --name l --detach");
    let mut done = 0;
    for round in 1..=3 {
        done = wait_for_progress(&bench, "l", done);
        bench.ok(&format!("mark {id} {round} bad"));
        bench.kill_server();
        assert_eq!(bench.job("l")["state"], "paused");
        let stored = bench.json("list")["labels"][0]["solutions"].as_u64().unwrap();
        assert!(stored >= done, "{done} solutions were reported, and {stored} are stored");
        assert_eq!(bench.lines("export s --format reviews").len(), round);
        done = stored;
        bench.ok("jobs resume l");
    }
    bench.ok("jobs wait l");
    calm.ok("annotate s --completer tiny --name l");
    assert_eq!(bench.json("list")["labels"][0]["solutions"], 500);
    assert_eq!(rollouts(&bench, "s", "l"), rollouts(&calm, "s", "l"));
    bench.check_labels("s", "l", 8);
}

#[test]
fn a_killed_generation_stores_nothing_twice() {
    let bench = bench(1200);
    bench.ok("generate s --model tiny --name killed --detach");
    let done = wait_for_progress(&bench, "killed", 0);
    bench.kill_server();
    assert_eq!(bench.job("killed")["state"], "paused");
    assert!(bench.lines("export killed").len() as u64 >= done);
    bench.ok("jobs resume killed");
    bench.ok("generate s --model tiny --name calm");
    assert_eq!(bench.lines("export killed").len(), 1200 * 8);
    assert_eq!(bench.ok("export killed"), bench.ok("export calm"));
}

/// A workspace with one problem that lacks its gold, and a file of 100,000 labelled solutions that would supply it.
fn before_a_large_import(last_line: &str) -> (Bench, String) {
    let bench = Bench::new();
    bench.import("old", [json!({ "problem": "Problem 0", "steps": ["so 0", "The answer is: 1"] })]);
    let labelled = solutions(20_000, 5, 1).map(|mut row| {
        row["labels"] = json!({ "given": [true, false], "human": [true, null] });
        row
    });
    bench.write("large.jsonl", &(json_lines(labelled) + last_line));
    let before = bench.ok("export old");
    (bench, before)
}

fn assert_nothing_is_left(bench: &Bench, before: &str) {
    assert_eq!((bench.names("sets"), bench.names("labels")), (vec!["old".to_owned()], vec![]));
    assert_eq!(bench.ok("export old"), before);
    let again = bench.import("large", [json!({ "problem": "Problem 1", "steps": ["so 5", "The answer is: 2"] })]);
    assert_eq!(again["with_gold"], 0);
    assert_eq!(bench.lines("export large")[0]["labels"], json!({}));
    bench.ok("stop");
    std::fs::File::open(bench.path("workspace/db-1/db")).unwrap().lock().unwrap();
    let database = sled::open(bench.path("workspace/db-1")).unwrap();
    assert!(database.len() < 20, "{} records are left", database.len());
}

#[test]
fn an_import_that_fails_on_its_last_line_leaves_nothing() {
    let (bench, before) = before_a_large_import("{\"problem\": \n");
    bench.fails("import large.jsonl --name large", "line 100001");
    assert_nothing_is_left(&bench, &before);
}

#[test]
fn an_import_whose_server_or_client_is_killed_leaves_nothing() {
    for kill_server in [true, false] {
        let (bench, before) = before_a_large_import("");
        let mut terminal = Pty::stepherd(&bench, "import large.jsonl --name large");
        crate::support::until("some of it", || {
            (10..50).any(|share| terminal.has_written(&format!("large.jsonl {share}%")))
        });
        assert_eq!(bench.ok("export old"), before, "an unfinished import shows");
        if kill_server {
            bench.kill_server();
            terminal.press("", "server stopped");
        } else {
            terminal.press("\x03", "");
        }
        assert_nothing_is_left(&bench, &before);
    }
}
