//! The likely reason that a rollout label and a person's verdict differ.

use serde::Serialize;

use super::why::{LEVEL, drop};
use crate::domain::{Labelling, StepLabel};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    RepairedLater,
    WeakCompleter,
    Truncation,
    Checker,
    TooFewRollouts,
    Inferred,
    Unexplained,
}

impl Reason {
    /// For step `number`, whose label differs from the truth. `None` if the labels are not from rollouts.
    pub fn of(labels: &Labelling, number: usize) -> Option<Self> {
        let step = labels.step(number);
        let label = step.label()?;
        Some(match step {
            StepLabel::Unknown | StepLabel::Presumed(_) => return None,
            StepLabel::Given(_) => return label.inferred.then_some(Self::Inferred),
            StepLabel::Terminal(_) => Self::Checker,
            _ if label.hard => Self::RepairedLater,
            StepLabel::Sampled(tally) | StepLabel::StoppedEarly(tally) => match () {
                () if 4 * tally.truncated >= tally.total() => Self::Truncation,
                () if 4 * (tally.no_answer + tally.undecided) >= tally.total() => Self::Checker,
                () if labels.tallies().all(|(step, tally)| step > number || tally.correct == 0) => Self::WeakCompleter,
                () if drop(labels, number, tally).is_some_and(|p| p <= LEVEL) => Self::Unexplained,
                () => Self::TooFewRollouts,
            },
        })
    }

    pub fn name(self) -> &'static str {
        self.words().0
    }

    pub fn meaning(self) -> &'static str {
        self.words().1
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::RepairedLater => {
                ("repaired-later", "The step is wrong, and some rollout still reached the gold answer.")
            }
            Self::WeakCompleter => ("weak-completer", "No rollout succeeded from this step or from any before it."),
            Self::Truncation => ("truncation", "A quarter or more of the rollouts ran out of tokens."),
            Self::Checker => {
                ("checker", "The label is the checker's own, or it could not read a quarter of the rollouts.")
            }
            Self::TooFewRollouts => ("too-few-rollouts", "An earlier step had successes, and the drop may be chance."),
            Self::Inferred => ("inferred", "The label was inferred by bisect, with no rollouts of its own."),
            Self::Unexplained => ("unexplained", "The drop in successes is significant, so the truth may be at fault."),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::{Outcome, Tally};

    #[test]
    fn each_reason_has_its_evidence() {
        let of = |correct, truncated, no_answer| {
            StepLabel::Sampled(Tally {
                correct,
                truncated,
                no_answer,
                wrong: 8 - correct - truncated - no_answer,
                undecided: 0,
            })
        };
        let cases = [
            (of(4, 0, 0), of(2, 0, 0), Reason::RepairedLater),
            (of(0, 0, 0), of(0, 0, 0), Reason::WeakCompleter),
            (of(4, 0, 0), of(0, 3, 0), Reason::Truncation),
            (of(4, 0, 0), of(0, 0, 2), Reason::Checker),
            (of(4, 0, 0), StepLabel::Terminal(Outcome::Wrong), Reason::Checker),
            (of(1, 0, 0), of(0, 0, 0), Reason::TooFewRollouts),
            (of(7, 0, 0), of(0, 0, 0), Reason::Unexplained),
        ];
        for (start, step, reason) in cases {
            assert_eq!(Reason::of(&Labelling { start, steps: vec![step] }, 1), Some(reason));
        }
    }
}
