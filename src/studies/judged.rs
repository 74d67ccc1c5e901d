//! One solution's truth beside what a source says of it, as an audit needs them.

use clap::ValueEnum;

use super::spec::Neutral;
use crate::analysis::Reason;
use crate::analysis::audit::Step;
use crate::answer::terminal_steps;
use crate::domain::{Candidate, Judgement, Label, Labelling, Origin, Review, deciding};
use crate::model::Layout;
use crate::store::{Kind, Source};

/// For each step, how good it truly is, from 0 to 1.
pub type Truth = Vec<Option<f64>>;

impl Neutral {
    fn is_good(self, label: Label) -> Option<bool> {
        match (label.neutral, self) {
            (true, Self::Bad) => Some(false),
            (true, Self::Unknown) => None,
            _ => Some(label.hard),
        }
    }

    pub(super) fn truth_from_labels(self, labels: &Labelling) -> Truth {
        labels.labels().map(|label| Some(self.is_good(label?)?.into())).collect()
    }

    /// A step that no adjudication has settled is as good as the share of its votes that say so.
    pub(super) fn truth_from_reviews(self, reviews: &[&Review], steps: usize) -> Truth {
        let is_good = |review: &Review| match review.verdict {
            Judgement::Unsure => None,
            verdict => {
                self.is_good(Label { neutral: verdict == Judgement::Neutral, ..Label::hard(verdict != Judgement::Bad) })
            }
        };
        let share = |step| {
            let votes: Vec<_> = deciding(reviews, step).filter_map(is_good).collect();
            (!votes.is_empty()).then(|| votes.iter().filter(|&&good| good).count() as f64 / votes.len() as f64)
        };
        (1..=steps).map(share).collect()
    }
}

/// The steps with their truth, and with no source yet.
pub fn true_steps(candidate: &Candidate, truth: &Truth) -> Vec<Step> {
    let terminal = terminal_steps(&candidate.steps);
    let step = |(&truth, number)| Step { truth, terminal: terminal.contains(&number), ..Step::default() };
    truth.iter().zip(1..).map(step).collect()
}

/// Adds what one source says. Scores give no verdicts until a threshold is applied.
pub fn judged_by(steps: &[Step], candidate: &Candidate, (kind, name): (Kind, &str), neutral: Neutral) -> Vec<Step> {
    let mut steps = steps.to_vec();
    if kind == Kind::Scores {
        // From the end, since a single score is the whole solution's and stands at its last step.
        let scores = candidate.scores.get(name).into_iter().flatten().rev();
        steps.iter_mut().rev().zip(scores).for_each(|(step, &score)| step.value = Some(score));
    } else if let Some(labels) = candidate.labels.get(name) {
        for (step, number) in steps.iter_mut().zip(1..) {
            step.basis = labels.step(number);
            let Some(label) = step.basis.label() else { continue };
            step.verdict = neutral.is_good(label);
            step.first_error_verdict = step.verdict;
            step.value = step.verdict.map(|good| label.soft.unwrap_or(good.into()));
            step.reason = step.differs().then(|| Reason::of(labels, number)).flatten();
        }
    }
    steps
}

/// The simplest source there is: every step gets its solution's outcome.
///
/// `steps` are another source's. The figures about steps stay on those that it judges, so that the two can be paired.
pub fn judged_by_outcome(steps: &[Step], is_correct: bool) -> Vec<Step> {
    let judge = |step: &Step| Step {
        verdict: step.verdict.map(|_| is_correct),
        first_error_verdict: Some(is_correct),
        value: Some(is_correct.into()),
        ..*step
    };
    steps.iter().map(judge).collect()
}

/// The layout of the model that gave these scores. `None` if they came from a file.
pub fn scoring_layout(source: &Source) -> Option<Layout> {
    let Origin::Scored { layout, .. } = &source.info.origin else { return None };
    Layout::from_str(layout, false).ok()
}
