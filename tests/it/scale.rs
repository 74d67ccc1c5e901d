//! Memory and work grow no faster than the input. These read `/proc`, and never the clock.
#![cfg(target_os = "linux")]

use std::process::Stdio;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Bench, completer, process, until};

/// The server's work for `line` on the set `s`, in hundredths of a second.
fn work_for(bench: &Bench, line: &str) -> i64 {
    let server = bench.server_pid();
    let before = process::work(server).unwrap();
    bench.ok(line);
    process::work(server).unwrap() - before
}

/// One problem's candidates, each with the answer that `answer` makes of its number.
fn candidates(count: usize, answer: impl Fn(usize) -> String) -> impl Iterator<Item = Value> {
    (0..count).map(move |number| {
        json!({ "problem": "Which?", "gold": answer(0), "steps": [format!("So \\boxed{{{}}}", answer(number))] })
    })
}

/// Ten times the input may take 30 times the work, where comparing all pairs takes 100. The rest allows for rounding.
#[track_caller]
fn assert_about_linear(small: i64, large: i64) {
    assert!(large < 30 * small + 50, "a tenth of the input took {small}, and all of it {large}");
}

#[test]
fn a_solution_of_ten_thousand_steps_needs_memory_in_proportion_to_its_text() {
    let bench = completer::bench(&completer::writing(|_| "The answer is: 1".to_owned()));
    let ending_with = |step: &str| {
        let steps = [vec!["so 1", "The answer is: 1"], vec![step; 10_000]].concat();
        [json!({ "problem": "Which?", "gold": "1", "steps": steps })]
    };
    bench.import("repeats", ending_with("The answer is: 1"));
    bench.import("working", ending_with("so 1 + 0 = 1 all the same"));
    let server = bench.server_pid();
    assert_eq!(bench.json("annotate repeats --completer far --name l")["samples"], 2 * 8);
    bench.fails("annotate working --completer tiny --name m", "the model's context holds 1024");
    assert!(process::peak_megabytes(server) < 200);
}

#[test]
fn labelling_is_about_linear_in_one_problems_candidates() {
    let url = completer::writing(|_| "The answer is: 1".to_owned());
    let [small, large] = [2000, 20_000].map(|count| {
        let bench = completer::bench(&url);
        let row = |number| {
            let steps = [format!("{number} + 1 = {}", number + 1), "The answer is: 1".to_owned()];
            json!({ "problem": "Which?", "gold": "1", "steps": steps })
        };
        bench.import("s", (0..count).map(row));
        bench.import("closed", candidates(count, |number| (number + 1).to_string()));
        ["annotate s --method rule --name rule", "annotate closed --completer far -n 1 --name l"]
            .map(|line| work_for(&bench, line))
    });
    small.into_iter().zip(large).for_each(|(small, large)| assert_about_linear(small, large));
}

#[test]
fn voting_is_about_linear_in_distinct_polynomials_and_roots() {
    let answers: [fn(usize) -> String; 2] =
        [|number| format!("x^2 + {}x + 1", number + 2), |number| format!("1 + \\sqrt{{{}}}", number + 2)];
    for answer in answers {
        let [small, large] = [100, 1000].map(|count| {
            let bench = Bench::new();
            bench.import("s", candidates(count, answer));
            work_for(&bench, "verify s")
        });
        assert_about_linear(small, large);
    }
}

#[test]
fn a_study_ends_with_its_client() {
    let bench = Bench::new();
    // Ratios are compared pair by pair, so this would take minutes.
    bench.import("s", candidates(20_000, |number| format!("{}:7", number + 1)));
    let server = bench.server_pid();
    // The server's work stops growing when it is idle, and when it has left.
    let work = || process::work(server).unwrap_or_default();
    let idle = work();
    let mut client = bench.command("verify s").stdout(Stdio::null()).spawn().unwrap();
    until("the study to start", || work() > idle + 100);
    client.kill().unwrap();
    assert!(!client.wait().unwrap().success(), "the study ended before it could be abandoned");

    let abandoned = work();
    until("the server to rest", || {
        let before = work();
        assert!(before < abandoned + 300, "the study is still running");
        std::thread::sleep(Duration::from_millis(300));
        work() == before
    });
}
