//! The answer checker: finds the answer in a response, and compares it with the gold one by value.
//!
//! [`find`] and [`sentence`] locate the answer. [`token`] and [`parse`] turn it into a [`tree`], and [`compare`]
//! judges two trees with the exact arithmetic of [`algebra`]. `docs/checker.md` lists the rules and limits.

mod algebra;
mod calculation;
mod closing;
mod compare;
mod find;
mod glyph;
mod literal;
mod parse;
mod region;
mod run_on;
mod sentence;
#[cfg(test)]
mod tests;
mod token;
mod tree;
mod unit;
mod word;

use std::cell::RefCell;
use std::collections::HashMap;

use regex::Regex;

pub use self::calculation::{Calculation, calculations};
pub use self::closing::terminal_steps;
pub use self::compare::Parsed;
pub use self::compare::signature::near;
use self::compare::{Comparison, compare};
use self::find::find;
use crate::domain::{Answer, Outcome, Verdict};

/// Raised whenever a change can alter a verdict or which steps are terminal. Stored labels are then graded again.
pub const VERSION: u32 = 2;

/// A longer answer or gold is undecided.
const MAX_ANSWER_BYTES: usize = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reading {
    /// Only a marked answer counts. For text that we sampled.
    Stated,
    /// With no marked answer, fall back on a guess, and the rule says so. For text from a file.
    Guess,
}

pub fn extract(response: &str, reading: Reading) -> Option<Answer> {
    find(response, reading).map(|found| found.answer)
}

/// With no gold the outcome is `Undecided` (or `NoAnswer`), and the answer is still extracted.
pub fn grade(gold: Option<&str>, response: &str, reading: Reading) -> Verdict {
    judge(gold, response, reading, compare)
}

/// Grades many responses against one gold, and compares each distinct answer with it once.
pub struct Checker {
    pub gold: Option<String>,
    compared: RefCell<HashMap<String, Comparison>>,
}

impl Checker {
    pub fn new(gold: Option<String>) -> Self {
        Self { gold, compared: RefCell::default() }
    }

    pub fn grade(&self, response: &str, reading: Reading) -> Verdict {
        judge(self.gold.as_deref(), response, reading, |gold, answer| {
            *self.compared.borrow_mut().entry(answer.to_owned()).or_insert_with(|| compare(gold, answer))
        })
    }
}

fn judge(gold: Option<&str>, response: &str, reading: Reading, compare: impl Fn(&str, &str) -> Comparison) -> Verdict {
    let Some(found) = find(response, reading) else {
        return Verdict { answer: None, outcome: Outcome::NoAnswer, rule: "no answer found".into() };
    };
    let comparison = gold.filter(|gold| !gold.trim().is_empty()).map(|gold| compare(gold, &found.answer.text));
    let outcome = match comparison.as_ref().and_then(|comparison| comparison.same) {
        Some(true) => Outcome::Correct,
        Some(false) => Outcome::Wrong,
        None => Outcome::Undecided,
    };
    let rule = [found.rule, comparison.map_or("no gold", |comparison| comparison.rule)].join(", ");
    Verdict { answer: Some(found.answer), outcome, rule }
}

/// Of two bare answers. See [`Parsed::equivalent`].
pub fn equivalent(a: &str, b: &str) -> Option<bool> {
    Parsed::new(a).equivalent(&Parsed::new(b))
}

/// Whether a text states an answer.
pub fn marks_answer(text: &str) -> bool {
    find(text, Reading::Stated).is_some()
}

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the checker's own patterns are valid")
}
