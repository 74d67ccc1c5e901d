use serde_json::{Value, json};

use super::{import, one, refused, signs, solution, steps};
use crate::domain::Provenance;

#[test]
fn golds_come_out_right() {
    let cases = [
        ("18.0", Some("18")),
        (r#""1,000""#, Some("1000")),
        (r#""−1\u00a0240""#, Some("-1240")),
        (r#""1,2""#, Some("1,2")),
        ("123456789012345678901234567890", Some("123456789012345678901234567890")),
        ("0.12345678901234567890123", Some("0.12345678901234567890123")),
        ("0.00001", Some("0.00001")),
        (r#""\\boxed{\\frac{1}{2}}""#, Some(r"\frac{1}{2}")),
        (r#"["7"]"#, Some("7")),
        (r#"" ""#, None),
        (r#""N/A""#, None),
        ("null", None),
    ];
    for (written, gold) in cases {
        for (column, flags) in [("target", ""), ("y", "--map gold=y")] {
            let record = &import(format!(r#"{{"input":"p","{column}":{written}}}"#), flags).unwrap().records[0];
            assert_eq!((record.gold.as_deref(), &record.reference), (gold, &None), "{written}");
        }
    }
}

#[test]
fn a_worked_solution_is_the_reference_and_gives_the_gold() {
    let cases = [
        ("question", "answer", "2 * 600 = <<2*600=1200>>1200\n#### 1,200"),
        ("problem", "solution", r"Doubling gives $\boxed{1200}$."),
        ("query", "response", "Double it.\nThe answer is: 1200"),
    ];
    for (problem, column, worked) in cases {
        let record = one(json!({ problem: "p", column: worked, "level": 2 }), "");
        assert_eq!((record.gold.as_deref(), record.reference.as_deref()), (Some("1200"), Some(worked)));
        assert_eq!((Value::from(record.metadata), record.candidate), (json!({ "level": 2 }), None));
    }
    assert_eq!(one(json!({ "problem": "p", "solution": "We try 3 and 4." }), "").gold, None);
}

#[test]
fn svamp_gets_its_full_stop() {
    for body in ["Ann has 3 pens", "Ann has 3 pens. "] {
        let record = one(json!({ "Body": body, "Question": "How many?", "Answer": 3.0 }), "");
        assert_eq!(record.problem, "Ann has 3 pens. How many?");
    }
}

#[test]
fn a_table_of_solutions_is_split_and_mapped() {
    let table = "Task,Key,Work,Marks,Reward,gold\np,4,\"a\nb\",+ -,\"[0.5, 1e-3]\",x\n";
    let flags = "--map problem=task --map gold=Key --map solution=work --map labels=marks --map scores=reward";
    let record = &import(table, flags).unwrap().records[0];
    assert_eq!((steps(record), signs(record), record.gold.as_deref()), (vec!["a", "b"], "+-".into(), Some("4")));
    assert_eq!((&solution(record).scores["set"], &record.metadata["unmapped_gold"]), (&vec![0.5, 0.001], &json!("x")));
    refused(table, "--map problem=txet", "--map names the column \"txet\"");

    let row = json!({ "problem": "p", "extra": { "key": "4" }, "steps": ["a\nb", "c"] });
    let record = one(row, r"--map gold=extra.key --separator \n\n --split lines");
    assert_eq!(
        (solution(&record).steps.text(), steps(&record).len(), record.gold.as_deref()),
        ("a\nb\n\nc", 2, Some("4"))
    );
    assert_eq!(steps(&one(json!({ "problem": "p", "gold": 1, "response": "a\nb\n\nc" }), "")), ["a\nb", "c"]);
}

fn shepherd(input: &str, label: &str) -> String {
    json!({ "input": input, "label": label }).to_string()
}

#[test]
fn math_shepherd_walks_its_two_texts_together() {
    let cases: [(&str, &str, &str, &[&str], &str); 10] = [
        ("P Step 1: a ки b ки ки", "P Step 1: a b +", "P", &["Step 1: a b"], "+"),
        ("Compute $2^3$ It is 8 ки", "Compute $2^3$ It is 8 +", "Compute $2^3$", &["It is 8"], "+"),
        (
            "P? Step 1: 1 + 2 - ки\nStep 2: -3 ки",
            "P? Step 1: 1 + 2 - +\nStep 2: -3 -",
            "P?",
            &["Step 1: 1 + 2 -", "Step 2: -3"],
            "+-",
        ),
        ("Step 1: go. How? step 1: a ки", "Step 1: go. How? step 1: a -", "Step 1: go. How?", &["step 1: a"], "-"),
        (
            "Why? Give a sum. It is 2. So ки",
            "Why? Give a sum. It is 2. So +",
            "Why? Give a sum.",
            &["It is 2. So"],
            "+",
        ),
        ("руки? Step 1: кит ки", "руки? Step 1: кит +", "руки?", &["Step 1: кит"], "+"),
        ("P Step 1: a\nStep 2: b ки\nc", "P Step 1: a\nStep 2: b -\nc", "P", &["Step 1: a", "Step 2: b", "c"], "?-?"),
        ("P Step 1: a\nStep 2: b ки", "P Step 1: a +\nStep 2: b", "P", &["Step 1: a", "Step 2: b"], "+?"),
        ("P Step 1: a ки\n ки\nb ки", "P Step 1: a +\n -\nb +", "P", &["Step 1: a", "b"], "++"),
        ("P Step 1: a ки\nStep 2: b ки", "P Step 1: a ки\nStep 2: b -", "P", &["Step 1: a", "Step 2: b"], "?-"),
    ];
    for (input, label, problem, expected, expected_signs) in cases {
        let record = &import(shepherd(input, label), "").expect(input).records[0];
        assert_eq!(
            (record.problem.as_str(), &steps(record)[..], signs(record).as_str()),
            (problem, expected, expected_signs)
        );
    }
    refused(shepherd("P Step 1: a ки", "P Step 1: b +"), "", "line 1: `input` has \"a ки\" where `label` has \"b +\"");
    refused(shepherd("P Step 1: a ки", "P Step 1: a +") + "\n{\"input\":\"P\"}", "", "line 2: `label` is missing");
}

#[test]
fn processbench_leaves_steps_after_the_error_unknown() {
    let row = |label: Value| json!({ "problem": "p", "steps": ["a\nb", "c", "d"], "label": label, "generator": "" });
    assert_eq!([json!(-1), json!(0), json!("1")].map(|label| signs(&one(row(label), ""))), ["+++", "-??", "+-?"]);
    refused(row(json!(3)).to_string(), "", "`label` is 3");
}

#[test]
fn trl_and_rlhflow_give_a_label_a_step() {
    let trl = |labels: Value| json!({ "prompt": "p", "completions": ["a", "b"], "labels": labels });
    assert_eq!(
        [json!([true, false]), json!([1, 0]), json!("[True, False]")].map(|all| signs(&one(trl(all), ""))),
        ["+-"; 3]
    );
    refused(trl(json!([true])).to_string(), "", "each step needs one label (steps: 2, labels: 1)");
    refused(trl(json!([0, -1])).to_string(), "", "item 2: expected a label");

    let turns = [("user", "P? Step 1: a"), ("assistant", "+"), ("user", "b"), ("assistant", "-"), ("user", "c")];
    let record =
        one(json!({ "conversations": turns.map(|(role, content)| json!({ "role": role, "content": content })) }), "");
    assert_eq!(
        (record.problem.as_str(), steps(&record), signs(&record)),
        ("P?", vec!["Step 1: a", "b", "c"], "+-?".into())
    );
}

#[test]
fn prm800k_follows_the_labeller_and_finds_the_error() {
    let position = |rated: &[(&str, i32)], chosen: Option<usize>, written: Option<&str>| {
        let completions: Vec<_> =
            rated.iter().map(|(text, rating)| json!({ "text": text, "rating": rating })).collect();
        let written = written.map(|text| json!({ "text": text, "rating": null }));
        json!({ "completions": completions, "chosen_completion": chosen, "human_completion": written })
    };
    let row = |generated: Value, positions: &[Value]| {
        let question = json!({ "problem": "p", "ground_truth_answer": "3", "pre_generated_steps": generated });
        json!({ "labeler": "l-7", "question": question, "label": { "steps": positions } })
    };
    let (first, rewritten) = (position(&[("x", -1), ("a", 0)], Some(1), None), position(&[("b", -1)], None, Some("h")));

    let phase_1 = one(row(Value::Null, &[first.clone(), rewritten.clone(), json!({ "completions": null })]), "");
    assert_eq!(
        (steps(&phase_1), signs(&phase_1), &phase_1.metadata["labeler"]),
        (vec!["a", "h"], "0+".into(), &json!("l-7"))
    );
    let mut phase_2 = row(json!(["a", "b", "c"]), &[first.clone(), position(&[("y", 1), ("b", -1)], None, None)]);
    assert_eq!(signs(&one(phase_2.clone(), "")), "0-?");
    let diverged = row(json!(["a", "b", "c"]), &[first, rewritten, position(&[("c", 1)], Some(0), None)]);
    assert_eq!(signs(&one(diverged, "")), "0-?");

    phase_2["is_quality_control_question"] = true.into();
    let read = import(phase_2.to_string(), "").unwrap();
    assert_eq!((read.records.len(), read.skipped, read.format), (0, 1, "prm800k"));
}

#[test]
fn a_pool_gives_a_record_for_each_solution() {
    let row =
        json!({ "problem": "p", "completions": ["So:\n\n\n\nb", "", "c"], "scores": [[0.1, 0.2, 0.3], [0.4], [0.5]] });
    let read = import(row.to_string(), "").unwrap();
    let found: Vec<_> =
        read.records.iter().map(|record| (steps(record), &solution(record).scores["set"][..])).collect();
    assert_eq!(found, [(vec!["So:", "b"], &[0.1, 0.3][..]), (vec!["c"], &[0.5])]);
    assert!(read.notes.contains("1 blank step,") && read.notes.contains("1 empty solution,"), "{}", read.notes);

    let texts = ["a\n\nb", "a\n\nb"];
    let row = json!({ "question": "p", "answer": "2", "gt": "x", "response": texts, "code": texts, "score": [true, false],
        "pred_score": [[-3.5], [2.0]] });
    let records = import(row.to_string(), "").unwrap().records;
    assert_eq!((records[0].gold.as_deref(), &solution(&records[0]).scores["set"]), (Some("2"), &vec![-3.5]));
    assert_eq!(json!(records[1].metadata), json!({ "gt": "x", "score": false }));

    let record = one(
        json!({ "question": "p", "ground_truth": "1 + 1\nA: 2", "small": { "is_correct": false, "solution": "a\nA: 3" } }),
        "",
    );
    assert_eq!((record.gold.as_deref(), solution(&record).generator.as_deref()), (Some("2"), Some("small")));
    assert_eq!((steps(&record), &record.metadata["is_correct"]), (vec!["a", "A: 3"], &json!(false)));
}

#[test]
fn stepherd_rows_need_only_a_problem() {
    let row = json!({ "id": "x", "problem": "q", "steps": ["a", "b", "c"], "answer": "9", "outcome": "truncated",
        "labels": { "set": [true, null, { "hard": false, "soft": 0 }] }, "scores": { "orm": [2] } });
    let read = import(format!("{{\"problem\":\"p\"}}\n{row}"), "").unwrap();
    let record = &read.records[1];
    assert_eq!((read.format, &record.gold, record.metadata.len()), ("stepherd", &None, 0));
    assert_eq!((signs(record), solution(record).provenance), ("+?-".into(), Provenance::Truncated));

    let faults = [
        ("labels", json!({ "a b": [true, true, true] }), "cannot be a name"),
        ("labels", json!({ "a": [true, true, { "hard": true, "soft": 2 }] }), "a fraction from 0 to 1"),
        ("scores", json!({ "a": [1, 2] }), "(steps: 3, scores: 2)"),
        ("scores", json!({ "a": ["NaN"] }), "a finite number"),
        ("reviews", json!([{ "step": 4 }]), "the steps run from 1 to 3"),
        ("text", json!("c b a"), "does not hold the steps"),
    ];
    for (field, value, expected) in faults {
        let mut row = row.clone();
        row[field] = value;
        refused(row.to_string(), "", expected);
    }
}
