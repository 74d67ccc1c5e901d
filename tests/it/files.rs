//! Data in and out, and sets from sets.

use std::collections::HashSet;
use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::pty::Pty;
use crate::support::{Bench, http, json_lines, solutions, text};

fn piped(bench: &Bench, line: &str, input: &str) -> (bool, String) {
    let mut child =
        bench.command(line).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn an_export_imports_back_whole() {
    let (bench, elsewhere) = (Bench::new(), Bench::new());
    let row = |hard: bool, score: f64| {
        json!({
            "problem": "A long one. ".repeat(2000), "gold": "12345678901234567890", "metadata": { "score": score },
            "steps": ["a\nb", "#### 3"], "text": "a\nb\n\n#### 3",
            "labels": { "given": [{ "hard": hard, "soft": 0.1 }, null] }, "scores": { "prm": [score, -2.5], "orm": [0.3] },
        })
    };
    let bare = json!({ "problem": "No solution", "reference": "Worked", "metadata": { "level": 5 } });
    let imported = bench.import("s", [row(true, 0.1), bare, row(false, 0.7)]);
    let counts = ["problems", "solutions", "steps", "with_gold", "skipped"].map(|field| imported[field].clone());
    assert_eq!(counts, [2, 2, 4, 1, 0]);
    let lines = bench.lines("export s");
    // A repeat is the same solution, and keeps its own labels and scores.
    assert_eq!(
        (&lines[0]["id"], &lines[2]["labels"], &lines[2]["scores"]["prm"]),
        (&lines[2]["id"], &row(false, 0.7)["labels"], &json!([0.7, -2.5]))
    );
    bench.ok(&format!("mark {} 2 neutral --note 'so so'", text(&lines[0]["id"])));

    let exported = bench.ok("export s");
    assert!(piped(&elsewhere, "import - --name t", &exported).0);
    assert_eq!(elsewhere.ok("export t"), exported);
    assert!(piped(&bench, "import - --name again", &exported).0);
    assert_eq!(bench.ok("export again"), exported);
}

#[test]
fn a_name_that_is_taken_is_never_overwritten() {
    let bench = Bench::new();
    let row = |hard: bool| json!({ "problem": "p", "steps": ["a"], "labels": { "truth": [hard] } });
    bench.import("first", [row(true)]);
    bench.write("other.jsonl", &json_lines([row(false)]));
    bench.fails("import other.jsonl --name first", "the set name \"first\" is taken");
    bench.fails("import other.jsonl --name second", "--prefix");
    bench.ok("import other.jsonl --name second --prefix their-");
    let labels = &bench.lines("export first")[0]["labels"];
    assert_eq!((&labels["truth"][0]["hard"], &labels["their-truth"][0]["hard"]), (&json!(true), &json!(false)));
}

#[test]
fn gold_answers_join_in_either_order_and_the_first_stays() {
    let (gold, solution) = (
        json!({ "question": "What is 2+2?", "answer": "4" }),
        json!({ "problem": "What is 2 + 2 ?", "steps": ["#### 4"] }),
    );
    for order in [[("gold", &gold), ("solution", &solution)], [("solution", &solution), ("gold", &gold)]] {
        let bench = Bench::new();
        let reports = order.map(|(name, row)| bench.import(name, [row.clone()]));
        assert_eq!(reports[1]["with_gold"], 1);
        let later = bench.import("later", ["4.0", "5"].map(|gold| json!({ "problem": "What is 2+2?", "gold": gold })));
        assert_eq!(
            (later["gold_conflicts"].as_array().unwrap().len(), &later["gold_conflicts"][0]["ignored"]),
            (1, &json!("5"))
        );
        let line = &bench.lines("export solution")[0];
        assert_eq!((&line["gold"], &line["outcome"]), (&json!("4"), &json!("correct")));
    }
}

#[test]
fn bad_input_names_its_cause_and_changes_nothing() {
    let bench = Bench::new();
    bench.fails("import absent.jsonl --name s", "cannot read absent.jsonl");
    bench.write("bad.jsonl", "{\"problem\": \"a\"}\n\n{\"problem\": \"b\"\n{\"problem\": \"c\"}\n");
    bench.fails("import bad.jsonl --name s", "bad.jsonl: line 3");
    bench.fails("import bad.jsonl --name 'a b'", "cannot be a name");
    assert!(bench.names("sets").is_empty());
    assert_eq!(bench.json("import bad.jsonl --name s --skip-bad-rows")["skipped"], 1);
    bench.write("out.jsonl", "precious");
    bench.fails("export s --labels none -o out.jsonl", "no labels named \"none\"");
    bench.fails("export s --where 'label:none=bad' -o out.jsonl", "no labels named \"none\"");
    assert_eq!(std::fs::read_to_string(bench.path("out.jsonl")).unwrap(), "precious");
}

#[test]
fn a_preview_shows_the_split_and_imports_nothing() {
    let bench = Bench::new();
    bench.write("t.csv", "Problem;Answer;Solution\r\np;2;Step 1: one. Step 2: two.\r\n");
    let preview = bench.json("import t.csv --preview --split markers --map solution=Solution");
    assert_eq!(preview["rows"][0]["steps"], json!(["Step 1: one.", "Step 2: two."]));
    bench.fails("list", "No workspace there");
}

#[test]
fn control_codes_reach_a_file_as_they_are_and_a_terminal_as_text() {
    let bench = Bench::new();
    bench.import("s", [json!({ "problem": "a\u{1b}]0;title\u{7}b", "steps": ["x"], "labels": { "l": [true] } })]);
    assert!(bench.ok("export s --format csv").contains("a\u{1b}]0;title\u{7}b"));
    for line in ["export s --format csv".to_owned(), format!("why {} 1", text(&bench.lines("export s")[0]["id"]))] {
        let mut terminal = Pty::stepherd(&bench, &line);
        terminal.press("", "a␛]0;title␇b");
        assert!(!terminal.has_written("\u{1b}]0"));
    }
}

#[test]
fn sets_come_from_sets_with_their_labels() {
    let bench = Bench::new();
    let verbs = ["eats", "sells", "hides", "loses", "paints", "finds", "buys", "drops", "lends", "counts"];
    let problem = |index: usize| format!("{} {} {index} figs.", ["Ann", "Bo"][index / 10 % 2], verbs[index % 10]);
    let rows = solutions(40, 2, 1).enumerate().map(|(index, mut row)| {
        (row["problem"], row["labels"]) = (problem(index / 2).into(), json!({ "l": [true, index % 2 == 0] }));
        row
    });
    bench.import("all", rows);
    let problems = |set: &str| -> HashSet<String> {
        bench.lines(&format!("export {set}")).iter().map(|line| text(&line["problem"])).collect()
    };

    assert_eq!(bench.json("sample all -n 7 --name a")["solutions"], 14);
    bench.ok("sample all -n 7 --name b");
    bench.ok("sample all -n 7 --name c --seed 1");
    assert!(problems("a") == problems("b") && problems("a") != problems("c"));

    let sizes =
        |sets: Value| Vec::from_iter(sets.as_array().unwrap().iter().map(|set| set["problems"].as_u64().unwrap()));
    assert_eq!(sizes(bench.json("split all --into train=80,test=20")), [32, 8]);
    let verbs = |set: &str| {
        HashSet::<String>::from_iter(problems(set).iter().map(|problem| problem.split(' ').nth(1).unwrap().into()))
    };
    assert!(verbs("train").is_disjoint(&verbs("test")));
    assert_eq!(sizes(bench.json("split all --into x=3,y=1 --by problem")), [30, 10]);
    bench.fails("split all --into fresh=1,test=1", "is taken");

    assert_eq!(bench.json("filter all --where 'wrong label:l=bad eats' --name few")["solutions"], 4);
    assert_eq!(bench.ok("export few"), bench.ok("export all --where 'wrong eats'"));
    bench.ok("merge train test --name whole");
    let lines = |set: &str| HashSet::<String>::from_iter(bench.ok(&format!("export {set}")).lines().map(str::to_owned));
    assert_eq!(lines("whole"), lines("all"));
    assert!(!bench.names("sets").contains(&"fresh".to_owned()));
}

#[test]
fn public_data_sets_are_fetched_once_by_name() {
    let mut bench = Bench::new();
    let served = [
        ("gsm8k", "/openai/grade-school-math/raw/master/grade_school_math/data/test.jsonl", 1),
        ("gsm8k:train", "/openai/grade-school-math/raw/master/grade_school_math/data/train.jsonl", 1),
        ("math500", "/openai/prm800k/raw/main/prm800k/math_splits/test.jsonl", 1),
        ("math", "/datasets/EleutherAI/hendrycks_math/resolve/main/geometry/test-00000-of-00001.parquet", 7),
        ("processbench:math", "/datasets/Qwen/ProcessBench/resolve/main/math.json", 1),
        ("prm800k:train", "/openai/prm800k/raw/main/prm800k/data/phase2_train.jsonl", 2),
        ("math-shepherd", "/datasets/peiyi9979/Math-Shepherd/resolve/main/math-shepherd.jsonl", 1),
        ("mawps", "/QwenLM/Qwen2.5-Math/raw/main/evaluation/data/mawps/singleop.jsonl", 4),
        ("svamp", "/arkilpatel/SVAMP/raw/main/SVAMP.json", 1),
    ];
    let (sender, requests) = std::sync::mpsc::channel();
    let url = http::serve(move |request| {
        sender.send(()).ok();
        http::reply(
            if request.path.contains("omnimath") { 503 } else { 200 },
            json!({ "problem": request.path, "answer": 1 }),
        )
    });
    bench.environment.extend([("HF_ENDPOINT", url.clone()), ("STEPHERD_GITHUB", url)]);
    for (name, path, files) in served {
        let imported = bench.json(&format!("import {name}"));
        assert_eq!((&imported["problems"], requests.try_iter().count()), (&json!(files), files));
        assert!(bench.ok(&format!("export {}", name.replace(':', "-"))).contains(path));
    }
    bench.ok("import mawps --name again");
    assert_eq!(requests.try_iter().count(), 0);
    bench.fails("import processbench:omnimath", "503");
    bench.fails("import gsm8k:dev", "no such part");
}

#[test]
fn grade_reads_lines_and_needs_no_workspace() {
    let bench = Bench::new();
    let input = "\u{feff}{\"gold\": 12345678901234567890123, \"response\": \"#### 12345678901234567890124\"}\r\n\r\n\
                 {\"gold\": \"1/2\", \"response\": \"It is 0.5\"}";
    let (succeeded, output) = piped(&bench, "grade", input);
    let lines: Vec<Value> = output.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(succeeded && lines.len() == 2 && !bench.path("workspace").exists());
    assert_eq!([&lines[0]["outcome"], &lines[1]["outcome"], &lines[1]["answer"]], ["wrong", "correct", "0.5"]);
    let (succeeded, output) = piped(&bench, "grade", "{\"gold\": 1, \"response\": \"1\"}\n{\"gold\": 1}\n");
    assert!(!succeeded && output.contains("\"correct\"") && output.contains("line 2"), "{output}");
}
