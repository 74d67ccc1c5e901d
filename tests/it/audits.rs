//! Blind review, audits, the other label sources and reports.

use ratatui::Terminal;
use ratatui::backend::TestBackend;
use serde_json::{Value, json};
use stepherd::server::protocol::Session;
use stepherd::server::{Client, Place};
use stepherd::tui::{App, draw};

use crate::screens::{expect, open};
use crate::support::pty::Pty;
use crate::support::{Bench, http, solutions, text};

/// Solutions of four steps, with the labels `m` and the scores `s`, which `flipped` turns upside down.
pub fn labelled(problems: usize, flipped: bool) -> Vec<Value> {
    let label = |(index, mut row): (usize, Value)| {
        let good = [0, 1, 2, 3].map(|step| (step < 2 + index % 3) != flipped);
        (row["labels"], row["scores"]) =
            (json!({ "m": good }), json!({ "s": good.map(|good| if good { 0.875 } else { 0.125 }) }));
        row
    };
    solutions(problems, 1, 3).enumerate().map(label).collect()
}

pub fn reviewing(bench: &Bench, reviewer: &str) -> (App, Client) {
    bench.ok("list");
    let place = Place::find(Some(&bench.path("workspace"))).unwrap();
    let session = Session { set: "a".to_owned(), reviewer: Some(reviewer.to_owned()), ..Session::default() };
    (App::open(place.clone(), Some(session)).unwrap(), Client::connect(&place).unwrap())
}

#[test]
fn a_hundred_and_sixty_steps_take_as_many_keys_and_each_is_stored_before_the_next_shows() {
    let bench = Bench::new();
    bench.import("a", labelled(80, false));
    let mut terminal = Pty::stepherd(&bench, "review a");
    terminal.press("", "0 steps of 0 solutions reviewed");
    // A clean solution, and one that goes wrong at its last step.
    for (key, done) in "ggnggggb".repeat(20).chars().zip(1..) {
        terminal.press(&key.to_string(), &format!(" {done} steps of"));
    }
    bench.kill_server();
    let reviews = bench.lines("export a --format reviews");
    assert_eq!(reviews.len(), 160);
    assert!(reviews.iter().all(|review| review["blind"] == true && review["queue"] == "random:a:0"));
    let audit = bench.json("audit a --labels m");
    assert_eq!((&audit["steps"], &audit["solutions"], &audit["always_good"]), (&json!(160), &json!(40), &json!(0.875)));
    assert!(audit["steps_needed"].as_u64().unwrap() > 160);
    Pty::stepherd(&bench, "review a").press("", "160 steps of 40 solutions reviewed");
}

#[test]
fn a_blind_screen_is_the_same_to_the_last_colour_whatever_the_machines_say() {
    let frames = [false, true].map(|flipped| {
        let bench = Bench::new();
        bench.import("a", labelled(6, flipped));
        for line in bench.lines("export a").iter().filter(|_| flipped) {
            let outcome = if line["outcome"] == "correct" { "wrong" } else { "correct" };
            bench.ok(&format!("override {} --outcome {outcome}", text(&line["id"])));
        }
        let ((mut app, _server), mut terminal) =
            (reviewing(&bench, "ann"), Terminal::new(TestBackend::new(90, 24)).unwrap());
        let frame = |key: char| {
            crate::screens::press(&mut app, crossterm::event::KeyCode::Char(key));
            app.refresh(24);
            terminal.draw(|frame| draw(frame, &app)).unwrap().buffer.clone()
        };
        Vec::from_iter("jggnggbUufgszz??gggg".chars().map(frame))
    });
    assert_eq!(frames[0], frames[1]);
    assert_ne!(frames[0][0], frames[0][1]);
}

#[test]
fn undo_notes_flags_and_what_was_seen_are_all_recorded() {
    let bench = Bench::new();
    bench.import("a", labelled(3, false));
    // Browse shows the first problem's labels, so its solution is not blind.
    let (mut app, _server) = open(&bench);
    expect(&mut app, "", "Problem 1");
    assert!(!expect(&mut app, "2", "· random · blind").contains("Problem 0"));
    expect(&mut app, "v", "finish a solution first");
    expect(&mut app, "gbUU", "0 steps of 0 solutions");
    expect(&mut app, "cslip\n", "Note for this step: slip");
    expect(&mut app, "bfs", "Flagged a bad split");
    expect(&mut app, "v", "Why step 1");
    expect(&mut app, "\x1bb", "random · not blind");
    expect(&mut app, "b", "Nothing is left");
    let reviews = bench.lines("export a --format reviews");
    let kinds = |kind: &str| reviews.iter().filter(|review| review["kind"] == kind).count();
    assert_eq!(
        (kinds("withdrawal"), kinds("bad-split"), reviews.iter().filter(|review| review["note"] == "slip").count()),
        (2, 1, 1)
    );
    let audit = bench.json("audit a --labels m");
    assert!(audit["steps"] == 3 && audit["notes"].to_string().contains("Not blind: 1 review in the sample"), "{audit}");
    assert_eq!(bench.json("agreement a --cases flags").as_array().unwrap().len(), 1);
}

#[test]
fn reviewers_exchange_files_and_settle_their_disputes() {
    let (here, there) = (Bench::new(), Bench::new());
    for (bench, reviewer, keys) in [(&here, "ann", "ggggggbgb"), (&there, "bo", "gggggbgb")] {
        bench.import("a", labelled(5, false));
        expect(&mut reviewing(bench, reviewer).0, keys, "of 3 solutions");
    }
    here.write("theirs.jsonl", &there.ok("export a --format reviews"));
    here.ok("import theirs.jsonl --name theirs");
    let agreement = here.json("agreement a");
    assert_eq!(
        (&agreement["steps"], &agreement["disputed"], &agreement["pairs"][0]["agreement"]["value"]),
        (&json!(8), &json!(1), &json!(0.875))
    );
    assert_eq!(here.json("audit a --labels m")["disputed"], 1);
    let (mut app, _server) = reviewing(&here, "cy");
    expect(&mut app, "odisputed\n", "bo marked step 2 bad");
    expect(&mut app, "b", "Nothing is left");
    let audit = here.json("audit a --labels m");
    assert_eq!([&audit["steps"], &audit["disputed"]], [9, 0]);
    assert_eq!(here.json("agreement a")["disputed"], 1);
}

#[test]
fn chosen_steps_never_enter_an_estimate() {
    let bench = Bench::new();
    bench.import("a", labelled(5, false));
    bench.import("b", solutions(9, 1, 1));
    bench.ok(&format!("mark {} 1 bad", text(&bench.lines("export a")[0]["id"])));
    bench.fails("audit a --labels m", "Its 1 other reviews are biased");
    bench.fails("audit b --labels m --against human", "no step of b in common");
    bench.ok("filter a --where label:bad --name suspects");
    bench.ok("list");
    let (mut app, _server) = open(&bench);
    expect(&mut app, "2gggg", "4 steps of");
    bench.fails("audit a --labels m", "no reviews from its random queue");
    assert_eq!(bench.json("audit suspects --labels m")["steps"], 4);
}

#[test]
fn scores_are_audited_at_a_threshold_and_every_cell_opens_its_steps() {
    let bench = Bench::new();
    bench.import("a", labelled(30, false));
    let fitted = bench.json("audit a --scores s --against m");
    assert_eq!([&fitted["threshold"], &fitted["balanced_accuracy"], &fitted["first_error_f1"]], [0.5, 1.0, 1.0]);
    assert_eq!([&fitted["steps"], &fitted["without_terminal"]["steps"]], [120, 90]);
    let strict = bench.json("audit a --scores s --against m --threshold 0.9");
    assert_eq!([&strict["accuracy"], &strict["kappa"], &strict["auc"]], [0.25, 0.0, 1.0]);
    for (cell, count) in
        [("good-as-bad", 90), ("bad-as-bad", 30), ("differ-before-end", 80), ("position:3", 30), ("tenth:2", 30)]
    {
        assert_eq!(
            bench
                .json(&format!("audit a --scores s --against m --threshold 0.9 --cases {cell}"))
                .as_array()
                .unwrap()
                .len(),
            count
        );
    }
    let (mut app, _server) = open(&bench);
    expect(&mut app, "3", "Best of N on a · 1 of 2");
    expect(&mut app, "\t", "Balanced accuracy");
    expect(&mut app, &format!("{}l\n", "j".repeat(19)), "30 cases of bad-as-bad");
    expect(&mut app, "j\n", "Why step 4 is bad");
}

#[test]
fn other_methods_label_with_their_evidence() {
    let bench = crate::jobs::bench(1);
    let solution = |second: &str, answer: u32| json!({ "problem": "6 trips at $3", "gold": "18", "steps": ["There are 6 trips.", second, format!("#### {answer}")] });
    bench.import("a", [solution("6 × 3 = 18", 18), solution("6 × 3 = 21", 21)]);
    let hard = |labels: &str| {
        let hard = |line: &Value| {
            Value::from_iter(line["labels"][labels].as_array().unwrap().iter().map(|label| label["hard"].clone()))
        };
        Value::from_iter(bench.lines(&format!("export a --labels {labels}")).iter().map(hard))
    };
    bench.ok("annotate a --method rule --name rule");
    assert_eq!(hard("rule"), json!([[null, null, null], [true, false, false]]));
    let id = text(&bench.lines("export a")[1]["id"]);
    let why = bench.ok(&format!("why {id} 2 --labels rule"));
    assert!(why.contains("correct solutions lacks 21") && why.contains("6 × 3 is not 21"), "{why}");

    let url = http::serve(|request| {
        let Ok(body) = serde_json::from_slice::<Value>(&request.body) else {
            return http::reply(200, json!({ "data": [{ "id": "judge" }] }));
        };
        assert_eq!(body["temperature"], 0.0);
        let tokens = body["prompt"].as_array().unwrap();
        // Token 12 is the digit 2, which only the wrong solution has near its end.
        let wrong = tokens[tokens.len() - 5..].contains(&json!(12));
        let reply = format!("Looked closely.\nThe answer is: {}\n", if wrong { 2 } else { 0 });
        http::reply(
            200,
            json!({ "choices": [{ "text": reply, "finish_reason": "stop" }], "usage": { "prompt_tokens": tokens.len(), "completion_tokens": 9 } }),
        )
    });
    bench.write(
        "config.toml",
        &format!("[remotes.wise]\nurls = [\"{url}/v1\"]\ncontext = 9000\ntokenizer = {:?}\n", bench.path("tiny")),
    );
    bench.ok("annotate a --method judge --model wise --name judge");
    assert_eq!(hard("judge"), json!([[true, true, true], [true, false, null]]));
    assert!(bench.ok(&format!("why {id} 2 --labels judge")).contains("Looked closely."));

    bench.ok("annotate a --method consensus --from rule,judge --name both");
    assert_eq!(hard("both"), json!([[null, null, null], [true, false, null]]));
    bench.ok(&format!("mark {id} 1 bad"));
    bench.ok("annotate a --method merge --from human,judge --name merged");
    assert_eq!(hard("merged"), json!([[true, true, true], [false, false, null]]));
    bench.fails("annotate a --method merge --from human --name x", "two sources or more");
    bench.fails("annotate a --method rule --model tiny --name x", "takes no --model");
}

#[test]
fn users_text_stays_text_in_every_report() {
    let bench = Bench::new();
    let nasty = ["<script>alert(1)</script>", "=cmd|x & 100% \\input{y}"];
    let rows = labelled(12, false).into_iter().enumerate().map(|(index, mut row)| {
        (row["generator"], row["problem"]) = (nasty[index % 2].into(), format!("<img src=x> {}", index / 2).into());
        row
    });
    bench.import("a", rows);
    bench.ok("report a -o page.html");
    let page = std::fs::read_to_string(bench.path("page.html")).unwrap();
    assert!(
        page.contains("&lt;script&gt;")
            && page.contains("<polyline")
            && !page.contains("<script")
            && !page.contains("<img"),
        "{page}"
    );
    for (format, escaped) in [
        ("csv", ",'=cmd|x"),
        ("markdown", "| =cmd\\|x \\& 100% \\\\input"),
        ("latex", "\\& 100\\% \\textbackslash{}input\\{y\\} &"),
    ] {
        let report = bench.ok(&format!("report a --format {format}"));
        assert!(report.contains(escaped), "{report}");
    }
}

#[test]
#[ignore = "downloads cross-encoder/nli-deberta-v3-small"]
fn deberta_finds_which_steps_follow_from_a_correct_solution() {
    let bench = Bench::online();
    let reference = "The ferry makes 6 trips.\nThe fuel for them costs 18 dollars in all.";
    let steps = ["There are 6 trips.", "The fuel costs 18 dollars.", "The fuel costs 21 dollars."];
    bench.import("a", [json!({ "problem": "A ferry", "gold": "18", "reference": reference, "steps": steps })]);
    bench.ok("annotate a --method nli --model cross-encoder/nli-deberta-v3-small --name nli");
    let labels = bench.lines("export a")[0]["labels"]["nli"].take();
    // By transformers 5.19.
    for (label, expected) in labels.as_array().unwrap().iter().zip([0.9926, 0.9926, 0.0009]) {
        assert!(
            (label["soft"].as_f64().unwrap() - expected).abs() < 1e-3 && label["hard"] == (expected > 0.5),
            "{labels}"
        );
    }
}

#[test]
fn the_random_order_never_depends_on_what_was_seen() {
    let sample = |look_first: bool| {
        let bench = Bench::new();
        bench.import("a", labelled(8, false));
        if look_first {
            for wrong in bench.lines("export a --where wrong") {
                bench.ok(&format!("why {} 1", text(&wrong["id"])));
            }
        }
        expect(&mut reviewing(&bench, "tester").0, "bbbb", "4 steps of 4 solutions");
        let reviewed = bench.lines("export a").into_iter().filter(|line| line["labels"]["human"].is_array());
        (Vec::from_iter(reviewed.map(|line| line["id"].clone())), bench.json("audit a --labels m"))
    };
    let ((unseen, blind_audit), (seen, audit)) = (sample(false), sample(true));
    assert_eq!((seen, &audit["steps"]), (unseen, &json!(4)));
    assert!(audit["notes"].to_string().contains("Not blind: ") && !blind_audit["notes"].to_string().contains("blind"));
}
