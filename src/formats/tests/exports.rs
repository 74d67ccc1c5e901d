use serde_json::{Value, json};

use super::{import, one, signs, solution, steps};
use crate::domain::{Labelling, Record, StepLabel, Tally};
use crate::formats::ExportFormat::{self, *};
use crate::formats::{Writer, Written};

const ONE_SOURCE: [ExportFormat; 5] = [MathShepherd, Trl, Prm800k, Processbench, Rlhflow];

fn export(records: &[Record], format: ExportFormat) -> (String, Written) {
    let mut bytes = Vec::new();
    let mut writer = Writer::new(&mut bytes, format, &["set".into()], &["prm".into()]).unwrap();
    records.iter().for_each(|record| writer.write(record).unwrap());
    let written = writer.finish().unwrap();
    (String::from_utf8(bytes).unwrap(), written)
}

fn labelled(steps: &[&str], labels: &str) -> Record {
    one(json!({ "problem": "How many?", "steps": steps, "labels": labels }), "")
}

fn full() -> Record {
    let review = |step, note| json!({ "step": step, "verdict": "bad", "reviewer": "r1", "time": "2025-01-02T03:04:05Z", "note": note, "blind": true });
    let row = json!({
        "problem": "=1+1, \"twice\"?", "gold": "1,000", "reference": "-2\nso", "metadata": { "id": 7, "tags": ["a"] },
        "steps": ["[\"a\"] é", "b", "@c"], "text": "[\"a\"] é\n\nb @c", "generator": "+m", "provenance": "prompted",
        "labels": { "set": [{ "hard": true, "soft": 0.125, "neutral": true }, false, null] },
        "scores": { "prm": [0.1, -1e-9, 3] }, "reviews": [review(2, json!("why")), review(3, Value::Null)],
    });
    one(row, "")
}

#[test]
fn stepherd_and_csv_lose_nothing() {
    let records = [one(json!({ "problem": "'=p", "answer": "1/2" }), ""), full(), full()];
    for format in [Stepherd, Csv] {
        let (text, written) = export(&records, format);
        assert_eq!((written.rows, written.left_out), (3, vec![]));
        assert_eq!(import(&text, "").unwrap().records, records, "{text}");
    }
}

#[test]
fn stepherd_lines_have_the_documented_fields() {
    let record = labelled(&["a", "b"], "+ ?");
    let expected = json!({
        "id": record.solution_id(), "problem": "How many?", "gold": null, "reference": null, "metadata": {},
        "steps": ["a", "b"], "answer": null, "outcome": null,
        "labels": { "set": [{ "hard": true, "soft": null }, null] }, "scores": {},
    });
    assert_eq!(export(&[record], Stepherd).0, format!("{expected}\n"));
}

#[test]
fn csv_cells_stay_text() {
    for (gold, cell) in
        [("=A1", "'=A1"), ("-5", "'-5"), ("3/4", "'3/4"), ("007", "'007"), ("1e5", "'1e5"), ("18.5", "18.5")]
    {
        let record = Record { problem: "p".into(), gold: Some(gold.into()), ..Record::default() };
        let text = export(&[record], Csv).0;
        assert_eq!(text.lines().nth(1).unwrap().split(',').nth(2), Some(cell));
    }
}

#[test]
fn reviews_come_back_on_one_solution() {
    let (text, written) = export(&[full(), labelled(&["a"], "+"), full()], Reviews);
    let [back] = import(text, "").unwrap().records.try_into().unwrap();
    assert_eq!(
        (written.rows, back.solution_id(), &solution(&back).reviews),
        (2, full().solution_id(), &solution(&full()).reviews)
    );
    let report = written.left_out.join("\n");
    assert!(
        ["1 solution with no review", "1 repeat", "3 scores", "2 step labels"].iter().all(|part| report.contains(part)),
        "{report}"
    );
}

#[test]
fn each_format_keeps_the_labels_that_it_can_state() {
    let cases = [
        ("+ + +", ["+++", "+++", "+++", "+++", "+++"]),
        ("neutral - +", ["+-+", "+-+", "0-+", "+-?", "+-+"]),
        ("+ - ?", ["+-", "+-", "+-?", "+-?", "+-"]),
        ("+ ? -", ["+", "+", "+?-", "", "+"]),
        ("? + +", ["", "", "?++", "", ""]),
        ("? ? ?", ["", "", "", "", ""]),
    ];
    for (labels, expected) in cases {
        let record = labelled(&["Is it 1? Yes +", " b\nc ", "кит -"], labels);
        for (format, expected) in ONE_SOURCE.into_iter().zip(expected) {
            let (text, written) = export(std::slice::from_ref(&record), format);
            let back = (written.rows > 0).then(|| import(&text, "").unwrap().records.remove(0));
            assert_eq!(back.as_ref().map(signs).unwrap_or_default(), expected, "{format:?} of {labels}");
            assert_eq!(written.left_out.is_empty(), expected == signs(&record), "{format:?} of {labels}: {written:?}");
            if let Some(back) = back {
                assert_eq!((&back.problem, &steps(&back)[..]), (&record.problem, &steps(&record)[..expected.len()]));
            }
        }
    }
}

#[test]
fn the_report_counts_what_is_left_out() {
    let mut sampled = labelled(&["a"], "+");
    let tally = StepLabel::Sampled(Tally { correct: 1, wrong: 1, ..Tally::default() });
    sampled.candidate.as_mut().unwrap().labels.insert("set".into(), Labelling { start: tally, steps: vec![tally] });
    let (text, written) = export(&[full(), sampled, one(json!({ "problem": "p" }), "")], Trl);
    assert!(text.ends_with("{\"prompt\":\"How many?\",\"completions\":[\"a\"],\"labels\":[true]}\n"), "{text}");
    let report = written.left_out.join("\n");
    let parts =
        ["gold answer of 1 row", "metadata from 1 row", "1 step, from", "2 reviews", "3 scores", "2 soft labels"];
    for part in
        parts.into_iter().chain(["1 neutral step", "rollout counts behind 2 labels", "1 problem with no solution"])
    {
        assert!(report.contains(part), "{part:?} is not in {report}");
    }
}

#[test]
fn math_shepherd_is_written_as_it_was_released() {
    let row =
        json!({ "input": "P? Step 1: a ки\nStep 2: b ки", "label": "P? Step 1: a +\nStep 2: b -", "task": "MATH" });
    let (text, written) = export(&[one(row.clone(), "")], MathShepherd);
    assert_eq!((text, written.left_out), (format!("{row}\n"), vec![]));

    let (text, written) = export(&[labelled(&["a\nStep 2: b"], "+")], MathShepherd);
    assert!(text.is_empty() && written.left_out[0].contains("would read back as other steps"), "{written:?}");
}

#[test]
fn a_labeller_is_credited_only_with_their_own_labels() {
    let labeller = |source| {
        let mut record = labelled(&["a"], "+");
        record.metadata.extend([("labeler".into(), json!("l-7")), ("labeler_of".into(), json!(source))]);
        serde_json::from_str::<Value>(&export(&[record], Prm800k).0).unwrap()["labeler"].take()
    };
    assert_eq!(["set", "other"].map(labeller), ["l-7", "set"]);
}

#[test]
fn a_format_for_one_source_refuses_none_or_several() {
    for format in ONE_SOURCE {
        for labels in [vec![], vec!["a".to_owned(), "b".to_owned()]] {
            assert!(Writer::new(Vec::new(), format, &labels, &[]).err().unwrap().to_string().contains("--labels"));
        }
    }
}
