//! The filter language of `--where` and of the screens. `docs/filters.md` is the manual.

mod condition;
mod parse;
#[cfg(test)]
mod tests;

use std::fmt;
use std::str::FromStr;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use self::condition::Condition;
pub use self::parse::beginnings;
use crate::domain::{Kind, Record};

/// Examples with their meanings, for `--help` and the help screen.
pub const SYNTAX: &[(&str, &str)] = &[
    ("ferry \"per hour\"", "the problem or the solution has this word and this phrase, in any case"),
    ("problem:ferry", "the problem has this text; also solution: and generator:"),
    ("wrong", "the outcome; also correct, no-answer, truncated, undecided"),
    ("answer:18", "the solution's answer equals this; also gold:"),
    ("label:mc8=bad", "the labels mc8 have a bad step; also good, neutral, unknown"),
    ("label:bad", "any labels have a bad step"),
    ("error:mc8<=2", "the first bad step in mc8 is step 1 or 2"),
    ("error:mc8=none", "every step in mc8 is good"),
    ("score:prm<0.5", "the lowest step score in prm; also last:, mean:, product:, max:"),
    ("score:prm=0.2..0.8", "a range, with both ends"),
    ("disagree:mc8,human", "two sources of labels differ on a step that both know"),
    ("disagree:human,prm>0.5", "labels differ from scores that call a step good above 0.5"),
    ("has:disagreement", "any two sources differ on a step, with scores good from 0.5 up"),
    ("unreviewed", "nobody has reviewed the solution; also reviewed"),
    ("meta:level>=4", "a metadata field, compared as a number"),
    ("meta:subject=algebra", "a metadata field, compared as text"),
    ("steps>5", "the number of steps"),
    ("length<200", "the problem's length in characters"),
    ("has:gold", "there is a gold answer; also reference, solution, answer"),
    ("id:3fa9", "the solution's id starts with this"),
    ("correct (label:bad or not has:gold)", "side by side means and; not binds tightest, then and, then or"),
];

/// A parsed filter. An empty one matches everything.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Filter {
    text: String,
    expression: Expression,
}

#[derive(Debug, Clone)]
enum Expression {
    All(Vec<Expression>),
    Any(Vec<Expression>),
    Not(Box<Expression>),
    Is(Condition),
}

impl Filter {
    /// Outcomes and answers come from the candidate's `verdict`, so that must be filled in.
    pub fn matches(&self, record: &Record) -> bool {
        self.expression.matches(record)
    }

    /// Whether [`matches`](Self::matches) needs the verdict at all.
    pub fn reads_verdict(&self) -> bool {
        self.expression.conditions().into_iter().any(Condition::reads_verdict)
    }

    /// Whether it needs more sources than it names.
    pub fn reads_any_source(&self) -> bool {
        self.expression.conditions().into_iter().any(Condition::reads_any_source)
    }

    /// The labels that it names, each once.
    pub fn labels(&self) -> Vec<&str> {
        self.names(Condition::labels)
    }

    /// The scores that it names, each once.
    pub fn scores(&self) -> Vec<&str> {
        self.names(Condition::scores)
    }

    /// Both of those, with their kinds.
    pub fn sources(&self) -> impl Iterator<Item = (Kind, &str)> {
        let labels = self.labels().into_iter().map(|name| (Kind::Labels, name));
        labels.chain(self.scores().into_iter().map(|name| (Kind::Scores, name)))
    }

    fn names(&self, of: fn(&Condition) -> Vec<&str>) -> Vec<&str> {
        let mut names: Vec<_> = self.expression.conditions().into_iter().flat_map(of).collect();
        names.sort_unstable();
        names.dedup();
        names
    }
}

impl Expression {
    fn matches(&self, record: &Record) -> bool {
        match self {
            Self::All(parts) => parts.iter().all(|part| part.matches(record)),
            Self::Any(parts) => parts.iter().any(|part| part.matches(record)),
            Self::Not(part) => !part.matches(record),
            Self::Is(condition) => condition.holds(record),
        }
    }

    fn conditions(&self) -> Vec<&Condition> {
        match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().flat_map(Self::conditions).collect(),
            Self::Not(part) => part.conditions(),
            Self::Is(condition) => vec![condition],
        }
    }
}

impl TryFrom<String> for Filter {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        Ok(Self { expression: parse::parse(&text)?, text })
    }
}

impl FromStr for Filter {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        text.to_owned().try_into()
    }
}

impl From<Filter> for String {
    fn from(filter: Filter) -> Self {
        filter.text
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}
