//! Step labels, and the counts that they follow from.

use serde::{Deserialize, Serialize};

use super::{Outcome, Provenance, Steps, Verdict};

/// A known verdict on a step. An unknown one is `None` wherever this type appears.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Label {
    pub hard: bool,
    pub soft: Option<f64>,
    /// Neither progress nor a mistake. It counts as good.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub neutral: bool,
    /// Taken from the steps around it, on the assumption that a solution never recovers.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub inferred: bool,
}

impl Label {
    pub fn hard(hard: bool) -> Self {
        Self { hard, soft: None, neutral: false, inferred: false }
    }
}

/// The outcomes of a prefix's rollouts, from index 0 up.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub correct: u32,
    pub wrong: u32,
    pub no_answer: u32,
    pub truncated: u32,
    pub undecided: u32,
}

impl Tally {
    pub fn total(&self) -> u32 {
        self.decided() + self.undecided
    }

    /// The N of c / N. Rollouts with no answer or cut short are misses, and undecided ones are left out.
    pub fn decided(&self) -> u32 {
        self.correct + self.wrong + self.no_answer + self.truncated
    }

    /// With no success, a step is bad only if most rollouts had a fair chance of one, and some gave a wrong answer.
    pub fn label(&self) -> Option<Label> {
        let most_had_no_chance = 2 * (self.truncated + self.undecided) > self.total();
        let is_known = self.correct > 0 || (self.wrong > 0 && !most_had_no_chance);
        let soft = f64::from(self.correct) / f64::from(self.decided());
        is_known.then_some(Label { soft: Some(soft), ..Label::hard(self.correct > 0) })
    }
}

impl FromIterator<Outcome> for Tally {
    fn from_iter<I: IntoIterator<Item = Outcome>>(outcomes: I) -> Self {
        let mut tally = Self::default();
        for outcome in outcomes {
            *match outcome {
                Outcome::Correct => &mut tally.correct,
                Outcome::Wrong => &mut tally.wrong,
                Outcome::NoAnswer => &mut tally.no_answer,
                Outcome::Truncated => &mut tally.truncated,
                Outcome::Undecided => &mut tally.undecided,
            } += 1;
        }
        tally
    }
}

/// What one source holds on one step.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StepLabel {
    #[default]
    Unknown,
    /// Stated by a file or a person, or inferred, with no rollouts of its own.
    Given(Label),
    /// From all N rollouts.
    Sampled(Tally),
    /// From rollouts up to the first success. That count is biased, so there is no soft label.
    StoppedEarly(Tally),
    /// The step closes the solution with its final answer, and takes the solution's outcome.
    Terminal(Outcome),
    /// Format 2 gave the step this outcome of its solution, though the step does not close it. It is unknown.
    Presumed(Outcome),
}

impl StepLabel {
    pub fn label(&self) -> Option<Label> {
        match *self {
            Self::Unknown | Self::Presumed(_) => None,
            Self::Given(label) => Some(label),
            Self::Sampled(tally) => tally.label(),
            Self::StoppedEarly(tally) => tally.label().map(|label| Label::hard(label.hard)),
            Self::Terminal(Outcome::Correct) => Some(Label { soft: Some(1.0), ..Label::hard(true) }),
            Self::Terminal(Outcome::Wrong | Outcome::NoAnswer) => Some(Label { soft: Some(0.0), ..Label::hard(false) }),
            Self::Terminal(Outcome::Truncated | Outcome::Undecided) => None,
        }
    }

    pub fn word(&self) -> &'static str {
        self.label().map_or("unknown", |label| if label.hard { "good" } else { "bad" })
    }

    pub fn tally(&self) -> Option<Tally> {
        match *self {
            Self::Sampled(tally) | Self::StoppedEarly(tally) => Some(tally),
            _ => None,
        }
    }
}

impl std::fmt::Display for StepLabel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.word())?;
        self.tally().iter().try_for_each(|tally| write!(f, " ({}/{})", tally.correct, tally.decided()))
    }
}

/// One source's labels for one solution.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Labelling {
    /// Step 0: rollouts from the problem alone.
    pub start: StepLabel,
    pub steps: Vec<StepLabel>,
}

impl Labelling {
    pub fn given(labels: impl IntoIterator<Item = Option<Label>>) -> Self {
        let steps = labels.into_iter().map(|label| label.map_or(StepLabel::Unknown, StepLabel::Given));
        Self { start: StepLabel::Unknown, steps: steps.collect() }
    }

    /// One for each step, without step 0.
    pub fn labels(&self) -> impl ExactSizeIterator<Item = Option<Label>> {
        self.steps.iter().map(StepLabel::label)
    }

    /// By the number that people see: 0 is the problem alone, and the steps start at 1.
    pub fn step(&self, number: usize) -> StepLabel {
        number.checked_sub(1).map_or(self.start, |index| self.steps.get(index).copied().unwrap_or_default())
    }

    /// Whether no step, nor the problem alone, still lacks its rollouts.
    pub fn is_complete(&self) -> bool {
        (0..=self.steps.len()).all(|number| !matches!(self.step(number), StepLabel::Unknown | StepLabel::Presumed(_)))
    }

    /// Whether rollouts were drawn and none reached the gold answer. Its bad labels then say little.
    pub fn is_never_solved(&self) -> bool {
        Self::are_never_solved([self])
    }

    /// Whether that is so of every one of a problem's labellings that has rollouts. Training and exports for training
    /// both leave such problems out.
    pub fn are_never_solved<'a>(labellings: impl IntoIterator<Item = &'a Self>) -> bool {
        labellings.into_iter().flat_map(Self::tallies).map(|(_, tally)| tally.correct).max() == Some(0)
    }

    /// The number of the first bad step, whatever is unknown before it.
    pub fn first_bad(&self) -> Option<usize> {
        self.labels().position(|label| label.is_some_and(|label| !label.hard)).map(|index| index + 1)
    }

    /// The index of the first bad step, or `Some(None)` if all are good. `None` if an unknown step comes first.
    pub fn first_error(&self) -> Option<Option<usize>> {
        let first = self.labels().enumerate().find(|(_, label)| label.is_none_or(|label| !label.hard));
        first.map_or(Some(None), |(index, label)| label.map(|_| Some(index)))
    }

    /// The rollout counts that there are, each with its step's number.
    pub fn tallies(&self) -> impl Iterator<Item = (usize, Tally)> {
        (0..=self.steps.len()).filter_map(|number| Some((number, self.step(number).tally()?)))
    }
}

/// What one solution's rollout labels were computed from. It is apart from them so that an audit need not read it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    /// The text whose prefixes were continued.
    pub steps: Steps,
    pub provenance: Provenance,
    pub gold: Option<String>,
    /// On the solution itself.
    pub verdict: Verdict,
    /// The N that it was labelled to.
    pub n: u32,
    /// By step number, then by rollout index.
    pub rollouts: Vec<Vec<Verdict>>,
}

#[cfg(test)]
mod tests {
    use super::Outcome::*;
    use super::*;

    fn label(outcomes: &[Outcome]) -> Option<(bool, f64)> {
        Tally::from_iter(outcomes.iter().copied()).label().map(|label| (label.hard, label.soft.unwrap()))
    }

    #[test]
    fn misses_count_and_undecided_rollouts_do_not() {
        assert_eq!(label(&[Correct, Wrong, NoAnswer, Truncated]), Some((true, 0.25)));
        assert_eq!(label(&[Correct, Wrong, Undecided, Undecided]), Some((true, 0.5)));
        assert_eq!(label(&[Wrong, NoAnswer, NoAnswer, NoAnswer]), Some((false, 0.0)));
    }

    #[test]
    fn a_step_is_unknown_when_most_rollouts_had_no_chance() {
        assert_eq!(label(&[Wrong, Truncated, Truncated, Undecided]), None);
        assert_eq!(label(&[Wrong, Wrong, Truncated, Undecided]), Some((false, 0.0)));
        assert_eq!(label(&[Correct, Truncated, Truncated, Truncated]), Some((true, 0.25)));
        assert_eq!(label(&[NoAnswer, NoAnswer, NoAnswer, Truncated]), None);
        assert_eq!(label(&[]), None);
    }

    #[test]
    fn a_terminal_step_takes_the_outcome() {
        let hard = |outcome| StepLabel::Terminal(outcome).label().map(|label| label.hard);
        assert_eq!(Outcome::ALL.map(hard), [Some(true), Some(false), Some(false), None, None]);
    }
}
