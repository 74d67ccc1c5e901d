//! How well one source's labels or scores agree with another's, which is taken as the truth.

mod breakdown;
mod confusion;
mod figures;
mod first_error;
mod fit;
#[cfg(test)]
mod tests;

use serde::Serialize;

pub use breakdown::{AtN, Calibration, Group, Rates, calibration_bin, position_name};
pub use confusion::Confusion;
pub use figures::{Figures, Metric, Terminal};
pub use first_error::{FirstErrors, best_first_error_threshold};
pub use fit::Thresholds;

use super::{Bootstrap, Estimate, Reason};
use crate::domain::StepLabel;

#[derive(Debug, Clone, Default)]
pub struct Solution {
    /// What is resampled together.
    pub unit: usize,
    /// A problem's solutions must be next to each other.
    pub problem: usize,
    /// The problem's, in characters.
    pub length: usize,
    pub generator: Option<String>,
    pub steps: Vec<Step>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Step {
    /// 1 if it is good and 0 if it is bad. Where reviewers differ, it is the share of them that call it good.
    pub truth: Option<f64>,
    /// Whether the source calls it good.
    pub verdict: Option<bool>,
    /// The same when first errors are looked for, which can take another threshold.
    pub first_error_verdict: Option<bool>,
    /// The soft label or the score. Without one, the verdict as 0 or 1.
    pub value: Option<f64>,
    /// It closes the solution with its final answer.
    pub terminal: bool,
    /// The label that `verdict` is from.
    pub basis: StepLabel,
    /// Where `verdict` and `truth` differ.
    pub reason: Option<Reason>,
}

impl Step {
    /// The truth and the verdict, where there are both.
    pub fn compared(&self) -> Option<(f64, bool)> {
        self.truth.zip(self.verdict)
    }

    /// Whether any of the truth differs from the verdict.
    pub fn differs(&self) -> bool {
        self.compared().is_some_and(|(truth, verdict)| truth != f64::from(verdict))
    }

    pub fn is_disputed(&self) -> bool {
        self.truth.is_some_and(|truth| truth.fract() != 0.0)
    }
}

#[derive(Serialize)]
pub struct Audit {
    #[serde(flatten)]
    pub all: Figures,
    pub without_terminal: Figures,
    /// Steps that have a truth and no verdict.
    pub unknown: usize,
    /// Steps with a verdict on which reviewers differ.
    pub disputed: usize,
    /// The share of the steps with a truth that have a verdict too.
    pub coverage: f64,
    pub by_n: Vec<AtN>,
    pub calibration: Vec<Calibration>,
    pub by_position: Vec<Group>,
    pub by_generator: Vec<Group>,
    pub reasons: std::collections::BTreeMap<Reason, usize>,
}

/// `probability` turns a value into a chance that the step is good. `None` if the source has only hard labels.
pub fn audit(solutions: &[Solution], probability: Option<fn(f64) -> f64>, bootstrap: &Bootstrap) -> Audit {
    let figures = |terminal| Figures::of(solutions, terminal, bootstrap);
    let (all, without_terminal) = rayon::join(|| figures(Terminal::Kept), || figures(Terminal::LeftOut));
    let unknown = steps(solutions).filter(|(.., step)| step.truth.is_some() && step.verdict.is_none()).count();
    let mut reasons = std::collections::BTreeMap::new();
    steps(solutions).filter_map(|(.., step)| step.reason).for_each(|reason| *reasons.entry(reason).or_default() += 1);
    Audit {
        coverage: all.steps as f64 / (all.steps + unknown).max(1) as f64,
        disputed: steps(solutions).filter(|(.., step)| step.is_disputed() && step.verdict.is_some()).count(),
        by_n: breakdown::by_n(solutions, bootstrap),
        calibration: probability.map_or_else(Vec::new, |probability| breakdown::calibration(solutions, probability)),
        by_position: breakdown::by_position(solutions, bootstrap),
        by_generator: breakdown::by_generator(solutions, bootstrap),
        all,
        without_terminal,
        unknown,
        reasons,
    }
}

/// How many more steps would bring the interval within `margin` either side, since its width falls as 1 / √steps.
pub fn steps_needed(estimate: Estimate, steps: usize, margin: f64) -> Option<usize> {
    let [low, high] = estimate.interval()?;
    Some(((steps as f64 * ((high - low) / 2.0 / margin).powi(2)).ceil() as usize).saturating_sub(steps))
}

/// Every step, with its solution and its index there.
fn steps(solutions: &[Solution]) -> impl Iterator<Item = (&Solution, usize, &Step)> + Clone {
    solutions
        .iter()
        .flat_map(|solution| solution.steps.iter().enumerate().map(move |(index, step)| (solution, index, step)))
}
