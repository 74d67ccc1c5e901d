mod agreement;
mod fuzz;
mod properties;

use serde::Deserialize;

use super::{Reading, equivalent, extract, grade, marks_answer};
use crate::domain::Outcome;

#[derive(Deserialize)]
struct Case {
    kind: String,
    gold: String,
    response: String,
    /// One outcome, or several that are acceptable, separated by `|`.
    outcome: String,
}

fn cases() -> Vec<Case> {
    let lines = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases/answers.jsonl")).lines();
    lines.map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn every_case_gets_its_outcome() {
    let misgraded = |case: &Case| {
        let verdict = grade(Some(&case.gold), &case.response, Reading::Guess);
        let is_expected = case.outcome.split('|').any(|outcome| outcome == verdict.outcome.name());
        (!is_expected).then(|| format!("{}: {} | {:?} | {verdict:?}", case.kind, case.gold, case.response))
    };
    let failures: Vec<_> = cases().iter().filter_map(misgraded).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn a_verdict_names_its_rule_and_marks_its_span() {
    for (gold, response, marked, rule) in [
        ("18", "Für 3 Fenster.\nThe answer is **18 hours** in all.", "18 hours", "stated, quantity"),
        ("0.5", r"So $\boxed{ \frac12 }$.", r"\frac12", "boxed, exact number"),
        ("0.66667", "#### 2/3", "2/3", "after ####, rounded gold"),
        ("1, 2", r"\boxed{2} and \boxed{1}", r"2} and \boxed{1", "several boxes, unordered list"),
        ("7", "She is left with 7.", "7", "guessed, same notation"),
    ] {
        let verdict = grade(Some(gold), response, Reading::Guess);
        assert_eq!((verdict.outcome, verdict.rule.as_str()), (Outcome::Correct, rule), "{response}");
        assert_eq!(&response[verdict.answer.unwrap().span], marked);
    }
}

#[test]
fn sampled_text_is_never_guessed_at() {
    assert_eq!(grade(Some("7"), "She is left with 7.", Reading::Stated).outcome, Outcome::NoAnswer);
}

#[test]
fn without_a_gold_the_answer_is_still_extracted() {
    for gold in [None, Some(" ")] {
        let verdict = grade(gold, "The answer is: 12", Reading::Stated);
        assert_eq!((verdict.outcome, verdict.answer.unwrap().text.as_str()), (Outcome::Undecided, "12"));
    }
}

#[test]
fn steps_that_mark_the_answer() {
    for (step, answer) in [
        ("Step 4: That makes 18. The answer is: 18 ки", "18"),
        ("#### 1,800", "1,800"),
        ("A: 18", "18"),
        ("**Answer:** 36", "36"),
        ("# Answer\n\n$\\frac12$", "\\frac12"),
        ("The answer is Monday.", "Monday"),
        ("So $x = \\boxed{-3}$.", "-3"),
    ] {
        assert!(marks_answer(step), "{step}");
        assert_eq!(extract(step, Reading::Stated).unwrap().text, answer);
    }
}

#[test]
fn steps_that_only_speak_of_the_answer() {
    for step in [
        "So the answer is not obvious.",
        "The answer is found by adding 3 and 4.",
        "The answer is the sum of the two numbers.",
        "The answer is a multiple of 3.",
        "If the answer is 5, the total would be odd.",
        "Step 3: Calculate the final answer: add 4 and 5.",
        "Check that the answer is correct.",
        "The answer is:",
        "#### Step 2",
        "#### 1. Find the total",
        "#### 2. Simplify",
        "Team A: 18 points",
        "A: 18\nB: 20",
        "Put the result in \\boxed{}.",
        "The sum is \\boxed{1",
    ] {
        assert!(!marks_answer(step), "{step}");
    }
}

#[test]
fn bare_answers_compare_either_way_round() {
    for (a, b, expected) in [
        ("0.6666666667", "2/3", Some(true)),
        ("$18.00", "18 dollars", Some(true)),
        ("18", "19", Some(false)),
        ("x + y = 5", "5", None),
        ("", "", None),
    ] {
        assert_eq!((equivalent(a, b), equivalent(b, a)), (expected, expected), "{a} and {b}");
    }
}

#[test]
fn input_past_a_limit_is_undecided() {
    let nested = |open: &str, close: &str| format!("{}2{}", open.repeat(40), close.repeat(40));
    for answer in ["1".repeat(5000), nested("(", ")"), nested("\\sqrt{", "}"), "(a+b+c+d)^{99}".into(), "99999!".into()]
    {
        let verdict = grade(Some("2"), &format!("\\boxed{{{answer}}}"), Reading::Stated);
        assert_eq!(verdict.outcome, Outcome::Undecided, "{answer}");
    }
}
