//! Inputs and completers that once gave wrong labels, each with the right ones.

use serde_json::json;

use crate::jobs::rollouts;
use crate::support::completer::{self, configure};
use crate::support::{Bench, case, solutions, text, tiny};

fn always(text: &'static str) -> String {
    completer::writing(move |_| text.to_owned())
}

#[test]
fn only_the_closing_answer_is_terminal() {
    for file in ["tentative-answer.jsonl", "point-named-a.jsonl"] {
        let bench = completer::bench(&always("</think>\nThe answer is: 5"));
        bench.import_case(file);
        // Step 0 and the four steps before the last.
        assert_eq!(bench.json("annotate s --completer far --name l")["samples"], 5 * 8, "{file}");
        assert_eq!(bench.labels("s", "l", "soft"), json!([[0.0, 0.0, 0.0, 0.0, 1.0]]), "{file}");
    }
}

#[test]
fn an_answer_inside_think_ends_no_sample() {
    let ends = [("\n</think>\nThe answer is: 9", "correct"), ("\nThe answer is: 9", "truncated")];
    for (end, outcome) in ends {
        let written = format!("<think>\nThe answer is: 7\nWait, no.{end}");
        let sent = written.clone();
        let bench = completer::bench(&completer::writing(move |_| sent.clone()));
        bench.import("s", [json!({ "problem": "3 * 3?", "gold": "9", "steps": ["The answer is: 9"] })]);
        bench.ok("annotate s --completer far -n 1 --name l");
        let rollout = &rollouts(&bench, "s", "l")[0];
        assert_eq!((text(&rollout["text"]), text(&rollout["outcome"])), (written, outcome.to_owned()));
    }
}

#[test]
fn white_space_between_digits_tells_problems_apart() {
    let bench = Bench::new();
    assert_eq!(bench.import_case("mixed-number.jsonl")["problems"], 2);
    let graded = bench.lines("export s").into_iter().map(|line| json!([line["gold"], line["outcome"]]));
    assert_eq!(Vec::from_iter(graded), [json!(["1.5", "correct"]), json!(["5.5", "correct"])]);
    let respaced = [json!({ "problem": "Write  1\t 1/2 as a\ndecimal." })];
    bench.import("respaced", respaced);
    assert_eq!(bench.lines("export respaced")[0]["gold"], "1.5");
}

#[test]
fn a_completer_that_states_no_answers_fails_the_job_and_labels_nothing() {
    for silence in ["", "So"] {
        let mut bench = completer::bench(&always(silence));
        bench.import("s", solutions(3, 2, 3));
        bench.fails("annotate s --completer far --name l", "the completer states no answers");
        assert!(bench.lines("export s --where label:l=bad").is_empty());

        configure(&mut bench, &[always("The answer is: 1")], "");
        bench.ok("jobs resume l");
        bench.ok("jobs wait l");
        assert!(rollouts(&bench, "s", "l").iter().all(|rollout| rollout["outcome"] == "correct"));
        bench.check_labels("s", "l", 8);
    }
}

#[test]
fn an_export_for_training_leaves_out_the_problems_that_training_does() {
    let bench = completer::bench(&always("The answer is: 1"));
    let row = |gold: &str| json!({ "problem": format!("What is {gold}?"), "gold": gold, "steps": ["so 3", "so 4"] });
    bench.import("s", ["1", "2"].map(row));
    bench.ok("annotate s --completer far -n 2 --name l");
    let written = bench.json("export s --format trl -o kept.jsonl");
    assert_eq!(written["rows"], 1);
    assert!(written["left_out"].to_string().contains("Left out 1 solution of problems never solved"), "{written}");
    assert_eq!(bench.lines("export s --format trl")[0]["labels"], json!([true, true]));
    assert_eq!(bench.lines("export s --format trl --keep-unsolved")[1]["labels"], json!([false, false]));
}

#[test]
fn both_reward_models_drop_problems_that_were_never_solved_unless_told_to_keep_them() {
    let bench = completer::bench(&always("The answer is: 1"));
    tiny::save("llama", &bench.path("tiny"), candle_core::DType::BF16);
    let row = |(gold, answer): (&str, &str)| {
        let steps = ["so 3".to_owned(), format!("The answer is: {answer}")];
        json!({ "problem": format!("What is {gold}?"), "gold": gold, "steps": steps })
    };
    bench.import("s", [("1", "1"), ("1", "5"), ("2", "5"), ("2", "6")].map(row));
    bench.ok("annotate s --completer far -n 2 --name l");
    for kind in ["prm", "orm"] {
        let left_out = |name: &str, flag: &str| {
            let trained =
                bench.json(&format!("train {kind} s --model tiny --precision f32 --name {kind}-{name} {flag}"));
            trained["left_out"]["of problems never solved"].as_u64()
        };
        assert_eq!([left_out("kept", "--keep-unsolved"), left_out("dropped", "")], [None, Some(2)], "{kind}");
    }
}

#[test]
fn a_models_answer_never_becomes_the_gold() {
    let graded = |bench: &Bench| {
        Vec::from_iter(bench.lines("export s").into_iter().map(|line| json!([line["gold"], line["outcome"]])))
    };
    let right = [json!(["56", "wrong"]), json!(["55", "correct"])];
    let bench = Bench::new();
    bench.import_case("response-beside-gt.jsonl");
    assert_eq!(graded(&bench), right);

    // A gold that a file states outranks one that was read off a worked solution.
    let bench = Bench::new();
    bench.import("worked", [json!({ "problem": "What is 7 times 8?", "solution": "7 * 8 = 54.\n\\boxed{54}" })]);
    assert_eq!(bench.lines("export worked")[0]["gold"], "54");
    let file = case("response-beside-gt.jsonl");
    bench.ok(&format!("import {} --name s --map gold=gt --map solution=response", file.display()));
    assert_eq!(graded(&bench), right);
}
