//! People's verdicts on steps.

use std::collections::HashSet;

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
    #[serde(default, skip_serializing_if = "ReviewKind::is_verdict")]
    pub kind: ReviewKind,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum ReviewKind {
    /// One person's vote
    #[default]
    Verdict,
    /// It settles the step, whatever the votes
    Adjudication,
    /// It takes back the reviewer's last vote or adjudication of the step
    Withdrawal,
    /// A flag: the problem's gold answer is wrong
    WrongGold,
    /// A flag: the checker misread the solution's answer
    MisreadAnswer,
    /// A flag: the solution is badly split into steps
    BadSplit,
}

impl ReviewKind {
    fn is_verdict(&self) -> bool {
        *self == Self::Verdict
    }

    /// What a flag says. `None` for the others.
    pub fn fault(self) -> Option<&'static str> {
        match self {
            Self::Verdict | Self::Adjudication | Self::Withdrawal => None,
            Self::WrongGold => Some("a wrong gold answer"),
            Self::MisreadAnswer => Some("a misread answer"),
            Self::BadSplit => Some("a bad split"),
        }
    }
}

impl Review {
    /// How the name of a random queue over this set starts. A sample of another set may be anything but random in this.
    pub fn random_queue(set: &str) -> String {
        format!("random:{set}:")
    }

    /// Only such reviews give unbiased estimates.
    pub fn is_random_sample_of(&self, set: &str) -> bool {
        self.queue.as_ref().is_some_and(|queue| queue.starts_with(&Self::random_queue(set)))
    }
}

impl std::fmt::Display for Review {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (reviewer, step, verdict) = (&self.reviewer, self.step, self.verdict.name());
        match (self.kind.fault(), self.kind) {
            (Some(fault), _) => write!(f, "{reviewer} flagged {fault} at step {step}"),
            (_, ReviewKind::Adjudication) => write!(f, "{reviewer} settled step {step} as {verdict}"),
            (_, ReviewKind::Withdrawal) => write!(f, "{reviewer} took back a verdict on step {step}"),
            _ => write!(f, "{reviewer} marked step {step} {verdict}"),
        }?;
        self.note.iter().try_for_each(|note| write!(f, ": {note}"))
    }
}

/// The votes and adjudications that have not been taken back or replaced by the same reviewer, oldest first.
pub fn standing<'a>(reviews: impl IntoIterator<Item = &'a Review>) -> Vec<&'a Review> {
    let mut in_order: Vec<_> = reviews.into_iter().filter(|review| review.kind.fault().is_none()).collect();
    in_order.sort_by_key(|review| review.time);
    let mut kept: Vec<&Review> = Vec::new();
    for review in in_order {
        let own = |earlier: &&Review| (earlier.step, &earlier.reviewer) == (review.step, &review.reviewer);
        match review.kind {
            ReviewKind::Withdrawal => drop(kept.iter().rposition(own).map(|last| kept.remove(last))),
            _ => kept.push(review),
        }
    }
    let mut seen = HashSet::new();
    kept.reverse();
    kept.retain(|review| seen.insert((review.step, &review.reviewer, review.kind.is_verdict())));
    kept.reverse();
    kept
}

/// Of reviews that stand, those that decide a step: its last adjudication, else all its votes.
pub fn deciding<'a>(standing: &[&'a Review], step: usize) -> impl Iterator<Item = &'a Review> {
    let on_step = standing.iter().copied().filter(move |review| review.step == step);
    let settled = on_step.clone().rfind(|review| review.kind == ReviewKind::Adjudication);
    on_step.filter(move |&review| settled.is_none_or(|settled| std::ptr::eq(review, settled)))
}

/// The labels `human`: for each step, the last adjudication, else the majority of the votes. A tie is unknown.
pub fn human_labels<'a>(reviews: impl IntoIterator<Item = &'a Review>, steps: usize) -> Labelling {
    let standing = standing(reviews);
    Labelling::given((1..=steps).map(|step| {
        let votes = |verdict| deciding(&standing, step).filter(|review| review.verdict == verdict).count();
        let (good, neutral, bad) = (votes(Judgement::Good), votes(Judgement::Neutral), votes(Judgement::Bad));
        let hard = good + neutral > bad;
        (good + neutral != bad).then_some(Label { neutral: hard && neutral > good, ..Label::hard(hard) })
    }))
}

#[cfg(test)]
mod tests {
    use super::Judgement::*;
    use super::*;

    /// A `!` after a name makes an adjudication, and a `-` a withdrawal.
    fn majority(votes: &[(&str, Judgement)]) -> Option<bool> {
        let review = |(second, &(reviewer, verdict)): (usize, &(&str, Judgement))| Review {
            step: 1,
            verdict,
            kind: match &reviewer[1..] {
                "!" => ReviewKind::Adjudication,
                "-" => ReviewKind::Withdrawal,
                _ => ReviewKind::Verdict,
            },
            reviewer: reviewer[..1].to_owned(),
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

    #[test]
    fn an_adjudication_settles_a_step_and_a_withdrawal_restores_what_stood() {
        assert_eq!(majority(&[("a", Good), ("c!", Bad), ("b", Good)]), Some(false));
        assert_eq!(majority(&[("a", Good), ("a!", Bad), ("a-", Unsure)]), Some(true));
        assert_eq!(majority(&[("a", Good), ("a", Bad), ("a-", Unsure)]), Some(true));
        assert_eq!(majority(&[("a", Good), ("b-", Unsure), ("a-", Unsure)]), None);
    }
}
