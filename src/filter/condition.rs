//! The single tests that a filter combines, and what each means for a record.

use std::collections::BTreeMap;

use regex::Regex;
use serde_json::Value;

use crate::answer::equivalent;
use crate::domain::{Aggregate, Candidate, Label, Labelling, Metadata, Name, Outcome, Record};

#[derive(Debug, Clone)]
pub enum Condition {
    Text(Place, Regex),
    Outcome(Outcome),
    Gold(String),
    Answer(String),
    Has(Part),
    Reviewed(bool),
    Id(String),
    Steps(Comparison),
    Length(Comparison),
    Meta(String, MetaTest),
    /// Here and below, no name means any source.
    Label(Option<Name>, Kind),
    /// No comparison means that every step is good.
    FirstError(Option<Name>, Option<Comparison>),
    Score(Option<Name>, Aggregate, Comparison),
    /// With a comparison, the second source is scores, and a step is good where it holds.
    Disagree(Name, Name, Option<Comparison>),
}

#[derive(Debug, Clone, Copy)]
pub enum Place {
    ProblemOrSolution,
    Problem,
    Solution,
    Generator,
}

#[derive(Debug, Clone, Copy)]
pub enum Part {
    Gold,
    Reference,
    Solution,
    Answer,
    Disagreement,
}

#[derive(Debug, Clone, Copy)]
pub enum Kind {
    Good,
    Neutral,
    Bad,
    Unknown,
}

#[derive(Debug, Clone, Copy)]
pub enum Comparison {
    Below(f64),
    AtMost(f64),
    Above(f64),
    AtLeast(f64),
    Within(f64, f64),
    Outside(f64, f64),
}

#[derive(Debug, Clone)]
pub enum MetaTest {
    Present,
    /// In lower case.
    Equals(String),
    Differs(String),
    Number(Comparison),
}

impl Condition {
    pub fn holds(&self, record: &Record) -> bool {
        let candidate = record.candidate.as_ref();
        let solution = |test: &dyn Fn(&Candidate) -> bool| candidate.is_some_and(test);
        let verdict = candidate.and_then(|candidate| candidate.verdict.as_ref());
        let answer = verdict.and_then(|verdict| verdict.answer.as_ref()).map(|answer| &answer.text);
        let equals =
            |found: Option<&String>, wanted| found.is_some_and(|found| equivalent(wanted, found) == Some(true));
        match self {
            Self::Text(place, text) => {
                let in_solution = || solution(&|candidate| text.is_match(candidate.steps.text()));
                match place {
                    Place::ProblemOrSolution => text.is_match(&record.problem) || in_solution(),
                    Place::Problem => text.is_match(&record.problem),
                    Place::Solution => in_solution(),
                    Place::Generator => solution(&|one| one.generator.as_ref().is_some_and(|name| text.is_match(name))),
                }
            }
            Self::Outcome(outcome) => verdict.is_some_and(|verdict| verdict.outcome == *outcome),
            Self::Gold(wanted) => equals(record.gold.as_ref(), wanted),
            Self::Answer(wanted) => equals(answer, wanted),
            Self::Has(Part::Gold) => record.gold.is_some(),
            Self::Has(Part::Reference) => record.reference.is_some(),
            Self::Has(Part::Solution) => candidate.is_some(),
            Self::Has(Part::Answer) => answer.is_some(),
            Self::Has(Part::Disagreement) => solution(&|candidate| candidate.disagreements().next().is_some()),
            Self::Reviewed(wanted) => solution(&|candidate| candidate.reviews.is_empty() != *wanted),
            Self::Id(prefix) => record.id().to_string().starts_with(prefix),
            Self::Steps(test) => test.holds(candidate.map_or(0, |candidate| candidate.steps.len()) as f64),
            Self::Length(test) => test.holds(record.problem.chars().count() as f64),
            Self::Meta(path, test) => field(&record.metadata, path).is_some_and(|value| test.holds(value)),
            Self::Label(name, kind) => solution(&|candidate| {
                let mut sources = sources(&candidate.labels, name).peekable();
                let uncovered = sources.peek().is_none();
                (uncovered && kind.fits(None)) || sources.any(|source| source.labels().any(|label| kind.fits(label)))
            }),
            Self::FirstError(name, test) => solution(&|candidate| {
                sources(&candidate.labels, name).any(|source| match test {
                    Some(test) => source.first_bad().is_some_and(|step| test.holds(step as f64)),
                    None => soundness(source) == Some(true),
                })
            }),
            Self::Score(name, aggregate, test) => solution(&|candidate| {
                sources(&candidate.scores, name)
                    .any(|scores| aggregate.of(scores).is_some_and(|score| test.holds(score)))
            }),
            Self::Disagree(first, second, good) => solution(&|one| disagree(one, first, second, *good) == Some(true)),
        }
    }

    pub fn reads_verdict(&self) -> bool {
        matches!(self, Self::Outcome(_) | Self::Answer(_) | Self::Has(Part::Answer))
    }

    /// Whether it asks about sources that it does not name.
    pub fn reads_any_source(&self) -> bool {
        use Condition::{FirstError, Has, Label, Reviewed, Score};
        matches!(self, Label(None, _) | FirstError(None, _) | Score(None, ..) | Reviewed(_) | Has(Part::Disagreement))
    }

    pub fn labels(&self) -> Vec<&str> {
        match self {
            Self::Label(Some(name), _) | Self::FirstError(Some(name), _) | Self::Disagree(name, _, Some(_)) => {
                vec![name]
            }
            Self::Disagree(first, second, None) => vec![first, second],
            _ => Vec::new(),
        }
    }

    pub fn scores(&self) -> Vec<&str> {
        match self {
            Self::Score(Some(name), ..) | Self::Disagree(_, name, Some(_)) => vec![name],
            _ => Vec::new(),
        }
    }
}

fn sources<'a, T>(all: &'a BTreeMap<String, T>, wanted: &'a Option<Name>) -> impl Iterator<Item = &'a T> {
    all.iter().filter(move |(name, _)| wanted.as_deref().is_none_or(|wanted| wanted == *name)).map(|(_, source)| source)
}

/// Whether every step is good. `None` if that turns on an unknown step.
fn soundness(labelling: &Labelling) -> Option<bool> {
    let sound = labelling.first_bad().is_none();
    (!sound || labelling.labels().all(|label| label.is_some())).then_some(sound)
}

/// `None` if a source has nothing to say about the solution.
fn disagree(candidate: &Candidate, first: &str, second: &str, good: Option<Comparison>) -> Option<bool> {
    let first = candidate.labels.get(first)?;
    let second: Vec<_> = match good {
        None => candidate.labels.get(second)?.labels().map(|label| Some(label?.hard)).collect(),
        Some(good) => match candidate.scores.get(second)?[..] {
            [whole] => return Some(soundness(first)? != good.holds(whole)),
            ref scores => scores.iter().map(|&score| Some(good.holds(score))).collect(),
        },
    };
    Some(first.labels().zip(second).any(|(a, b)| a.zip(b).is_some_and(|(a, b)| a.hard != b)))
}

/// A field in any case, or a value inside one, such as `extra.split`.
fn field<'a>(metadata: &'a Metadata, path: &str) -> Option<&'a Value> {
    let named = |name: &str| {
        metadata.get(name).or_else(|| Some(metadata.iter().find(|(key, _)| key.eq_ignore_ascii_case(name))?.1))
    };
    named(path).or_else(|| {
        let (name, rest) = path.split_once('.')?;
        field(named(name)?.as_object()?, rest)
    })
}

impl Kind {
    fn fits(self, label: Option<Label>) -> bool {
        match self {
            Self::Good => label.is_some_and(|label| label.hard),
            Self::Neutral => label.is_some_and(|label| label.neutral),
            Self::Bad => label.is_some_and(|label| !label.hard),
            Self::Unknown => label.is_none(),
        }
    }
}

impl Comparison {
    fn holds(self, value: f64) -> bool {
        match self {
            Self::Below(bound) => value < bound,
            Self::AtMost(bound) => value <= bound,
            Self::Above(bound) => value > bound,
            Self::AtLeast(bound) => value >= bound,
            Self::Within(low, high) => (low..=high).contains(&value),
            Self::Outside(low, high) => !(low..=high).contains(&value),
        }
    }
}

impl MetaTest {
    /// A list passes if any item does, and differs only if all do.
    fn holds(&self, value: &Value) -> bool {
        let text = match value {
            Value::Null => return false,
            Value::Array(items) if matches!(self, Self::Differs(_)) => {
                return items.iter().all(|item| self.holds(item));
            }
            Value::Array(items) => return items.iter().any(|item| self.holds(item)),
            Value::String(text) => text.trim().to_lowercase(),
            other => other.to_string(),
        };
        // MATH writes its levels as "Level 3", and a table holds every number as text.
        let number = text.strip_prefix("level ").unwrap_or(&text).parse::<f64>().ok();
        // Past 15 digits, two ids could be the same float.
        let equals =
            |wanted: &str| text == wanted || (number.is_some_and(|n| n.abs() < 1e15) && number == wanted.parse().ok());
        match self {
            Self::Present => true,
            Self::Equals(wanted) => equals(wanted),
            Self::Differs(wanted) => !equals(wanted),
            Self::Number(test) => number.is_some_and(|number| test.holds(number)),
        }
    }
}
