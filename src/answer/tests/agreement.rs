//! Agreement with the verdicts that come with public data. Run with `--ignored --nocapture` to list disagreements.

use serde_json::Value;

use crate::answer::{Reading, extract, grade};
use crate::domain::Outcome;

struct Row {
    name: String,
    gold: String,
    response: String,
    flagged_correct: bool,
}

fn read(path: &str) -> Vec<Value> {
    let text = std::fs::read_to_string(format!("{}/../shared/data/{path}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

fn assert_agreement(rows: &[Row], count: usize, share: f64) {
    assert_eq!(rows.len(), count);
    let (mut agreed, mut undecided) = (0, 0);
    for row in rows {
        let verdict = grade(Some(&row.gold), &row.response, Reading::Guess);
        undecided += usize::from(verdict.outcome == Outcome::Undecided);
        if (verdict.outcome == Outcome::Correct) == row.flagged_correct {
            agreed += 1;
        } else {
            println!("{}: gold {:?}, flagged {}, {verdict:?}", row.name, row.gold, row.flagged_correct);
        }
    }
    println!("{agreed} of {count} agree; {undecided} undecided");
    assert!(f64::from(agreed) >= share * count as f64);
}

#[test]
#[ignore = "needs ../shared/data"]
fn agrees_with_the_gsm8k_flags() {
    let mut rows = Vec::new();
    for (index, problem) in read("gsm8k/example_model_solutions.jsonl").iter().enumerate() {
        let gold = extract(&text(&problem["ground_truth"]), Reading::Stated).unwrap().text;
        for (model, solution) in problem.as_object().unwrap().iter().filter(|(_, value)| value.is_object()) {
            rows.push(Row {
                name: format!("line {} {model}", index + 1),
                gold: gold.clone(),
                response: text(&solution["solution"]),
                flagged_correct: solution["is_correct"] == true,
            });
        }
    }
    assert_agreement(&rows, 5276, 0.998);
}

#[test]
#[ignore = "needs ../shared/data"]
fn agrees_with_the_qwen_flags() {
    let mut rows = Vec::new();
    for problem in read("pool-qwen-math/math_cot_100.jsonl") {
        for (sample, response) in problem["response"].as_array().unwrap().iter().enumerate() {
            // The nine flags that the data's notes list as wrong.
            let is_mended = problem["idx"] == 3 || (problem["idx"] == 72 && sample == 7);
            rows.push(Row {
                name: format!("idx {} sample {sample}", problem["idx"]),
                gold: text(&problem["answer"]),
                response: text(response),
                flagged_correct: is_mended || problem["score"][sample] == true,
            });
        }
    }
    assert_agreement(&rows, 800, 0.995);
}

#[test]
#[ignore = "needs ../shared/data"]
fn agrees_with_math_verify() {
    let row = |(index, row): (usize, &Value)| Row {
        name: format!("line {}", index + 1),
        gold: text(&row["gold"]),
        response: text(&row["response"]),
        flagged_correct: row["math_verify"] == true,
    };
    let rows: Vec<_> = read("answers/math500_llama8b.jsonl").iter().enumerate().map(row).collect();
    assert_agreement(&rows, 1600, 0.99);
}
