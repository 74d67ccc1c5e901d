//! The answer checker: finds the answer in a response, and compares it with the gold one by value.
//!
//! [`find`] and [`sentence`] locate the answer. [`token`] and [`parse`] turn it into a [`tree`], and [`compare`]
//! judges two trees with the exact arithmetic of [`algebra`]. `docs/checker.md` lists the rules and limits.

mod algebra;
mod calculation;
mod compare;
mod find;
mod glyph;
mod literal;
mod parse;
mod region;
mod sentence;
#[cfg(test)]
mod tests;
mod token;
mod tree;
mod unit;
mod word;

use std::cell::RefCell;
use std::collections::HashMap;

use num_rational::BigRational;
use regex::Regex;

pub use self::calculation::{Calculation, calculations};
use self::compare::{Comparison, compare};
use self::find::find;
use crate::domain::{Answer, Outcome, Verdict};

/// Raised whenever a change can alter a verdict; stored with labels.
pub const VERSION: u32 = 1;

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

/// Whether two bare answers are the same, or `None` if that is undecided. Symmetric: either may be a rounded gold,
/// and any other rule that depends on which is the gold leaves it undecided.
pub fn equivalent(a: &str, b: &str) -> Option<bool> {
    let (forward, backward) = (compare(a, b), compare(b, a));
    if forward.rounded || backward.rounded {
        return Some(true);
    }
    forward.same.filter(|_| forward.same == backward.same)
}

/// The value of an answer that is just a number, and not a rounded one. Two such are equivalent only if these are equal.
pub fn plain_number(answer: &str) -> Option<BigRational> {
    let fits = answer.len() <= MAX_ANSWER_BYTES;
    match fits.then(|| parse::parse(&token::tokens(answer, token::Commas::Group)))?? {
        tree::Node::Number(number) if compare::is_exact(&number) => Some(number.value),
        _ => None,
    }
}

/// Whether a step marks the final answer, and so is terminal.
pub fn marks_answer(step: &str) -> bool {
    find(step, Reading::Stated).is_some()
}

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the checker's own patterns are valid")
}
