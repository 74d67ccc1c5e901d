//! People's verdicts on steps.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Label, Labelling};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Judgement {
    Good,
    Neutral,
    Bad,
    Unsure,
}

impl Judgement {
    pub fn name(self) -> &'static str {
        match self {
            Self::Good => "good",
            Self::Neutral => "neutral",
            Self::Bad => "bad",
            Self::Unsure => "unsure",
        }
    }
}

/// One person's verdict on one step. Reviews are only ever added: a change of mind is a later review.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Review {
    /// From 1.
    pub step: usize,
    pub verdict: Judgement,
    pub reviewer: String,
    pub time: Timestamp,
    pub note: Option<String>,
    /// The queue that led the reviewer to this step. `None` if they chose it.
    pub queue: Option<String>,
    /// The reviewer had not been shown this solution's machine labels.
    pub blind: bool,
}

impl std::fmt::Display for Review {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} marked step {} {}", self.reviewer, self.step, self.verdict.name())?;
        self.note.iter().try_for_each(|note| write!(f, ": {note}"))
    }
}

/// The labels `human`: for each step, the majority of each reviewer's latest verdict. A tie is unknown.
pub fn human_labels(reviews: &[Review], steps: usize) -> Labelling {
    Labelling::given((1..=steps).map(|step| {
        let mut in_order: Vec<_> = reviews.iter().filter(|review| review.step == step).collect();
        in_order.sort_by_key(|review| review.time);
        let latest: BTreeMap<_, _> = in_order.iter().map(|review| (&review.reviewer, review.verdict)).collect();
        let votes = |verdict| latest.values().filter(|&&vote| vote == verdict).count();
        let (good, neutral, bad) = (votes(Judgement::Good), votes(Judgement::Neutral), votes(Judgement::Bad));
        let hard = good + neutral > bad;
        (good + neutral != bad).then_some(Label { neutral: hard && neutral > good, ..Label::hard(hard) })
    }))
}

#[cfg(test)]
mod tests {
    use super::Judgement::*;
    use super::*;

    fn majority(votes: &[(&str, Judgement)]) -> Option<bool> {
        let review = |(second, &(reviewer, verdict)): (usize, &(&str, Judgement))| Review {
            step: 1,
            verdict,
            reviewer: reviewer.to_owned(),
            time: Timestamp::from_second(second as i64).unwrap(),
            note: None,
            queue: None,
            blind: false,
        };
        let reviews: Vec<_> = votes.iter().enumerate().map(review).collect();
        human_labels(&reviews, 1).step(1).label().map(|label| label.hard)
    }

    #[test]
    fn each_reviewer_has_one_vote() {
        assert_eq!(majority(&[("a", Good), ("a", Good), ("a", Bad)]), Some(false));
        assert_eq!(majority(&[("a", Good), ("b", Neutral), ("c", Bad)]), Some(true));
        assert_eq!(majority(&[("a", Good), ("b", Bad), ("c", Unsure)]), None);
        assert_eq!(majority(&[("a", Good), ("a", Unsure)]), None);
    }
}
