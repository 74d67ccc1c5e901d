//! What the answer checker says about one response.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// How a response ended up against the gold answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Correct,
    Wrong,
    NoAnswer,
    // Sampling ran out of tokens. The checker never says this: the sampler does.
    Truncated,
    // The checker could not settle it, or there is no gold answer.
    Undecided,
}

impl Outcome {
    pub const ALL: [Self; 5] = [Self::Correct, Self::Wrong, Self::NoAnswer, Self::Truncated, Self::Undecided];

    pub fn name(self) -> &'static str {
        match self {
            Self::Correct => "correct",
            Self::Wrong => "wrong",
            Self::NoAnswer => "no-answer",
            Self::Truncated => "truncated",
            Self::Undecided => "undecided",
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// The answer that a response states.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answer {
    pub text: String,
    /// Where it stands in the response, in bytes.
    pub span: Range<usize>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdict {
    pub answer: Option<Answer>,
    pub outcome: Outcome,
    /// How the answer was found and how it was compared, such as `boxed, exact number`.
    pub rule: String,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.outcome)?;
        self.answer.iter().try_for_each(|answer| write!(f, ", answers {}", answer.text))?;
        write!(f, " ({})", self.rule)
    }
}
