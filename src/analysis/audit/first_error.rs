//! ProcessBench's figures: whether a source puts each solution's first error, or its lack of one, exactly right.

use super::{Solution, Step};
use crate::analysis::{Bootstrap, Counts, Statistic};

/// Where the truth puts a solution's first error. Where reviewers differ, it has several, each with its share.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct TrueError {
    /// The step's index. `None` for a clean solution.
    pub index: Option<usize>,
    pub share: f64,
}

/// Empty if the truth does not say, because it lacks a step before any error.
pub(super) fn true_errors(steps: &[Step]) -> Vec<TrueError> {
    let mut errors = Vec::new();
    let mut good_so_far = 1.0;
    for (index, step) in steps.iter().enumerate() {
        let Some(truth) = step.truth else { return errors };
        if truth < 1.0 {
            errors.push(TrueError { index: Some(index), share: good_so_far * (1.0 - truth) });
        }
        good_so_far *= truth;
        if good_so_far == 0.0 {
            return errors;
        }
    }
    if !steps.is_empty() {
        errors.push(TrueError { index: None, share: good_so_far });
    }
    errors
}

pub struct FirstErrors {
    /// The share of flawed solutions whose first error is found exactly.
    pub error_accuracy: Statistic,
    /// The share of clean solutions in which none is found.
    pub clean_accuracy: Statistic,
    /// The harmonic mean of the two.
    pub f1: Statistic,
    /// Those of which the truth says either, and those among them that the source does not.
    pub solutions: usize,
    pub skipped: usize,
}

impl FirstErrors {
    /// Each solution's steps come with its unit's number. A solution that the source skips is a miss.
    pub fn of<'a>(solutions: impl Iterator<Item = (usize, &'a [Step])>, bootstrap: &Bootstrap) -> Self {
        let mut terms = Vec::new();
        let mut skipped = 0;
        for (unit, steps) in solutions {
            let errors = true_errors(steps);
            if errors.is_empty() {
                continue;
            }
            let claimed = steps.iter().position(|step| step.first_error_verdict != Some(true));
            let is_skipped = claimed.is_some_and(|index| steps[index].first_error_verdict.is_none());
            skipped += usize::from(is_skipped);
            let mut counts = Counts::default();
            for TrueError { index, share } in errors {
                let is_missed = is_skipped || claimed != index;
                counts[2 * usize::from(index.is_some()) + usize::from(is_missed)] += share;
            }
            terms.push((unit, counts));
        }
        let solutions = terms.len();
        let sums = bootstrap.sums(terms);
        Self {
            error_accuracy: Statistic::new(&sums, error_accuracy),
            clean_accuracy: Statistic::new(&sums, clean_accuracy),
            f1: Statistic::new(&sums, f1),
            solutions,
            skipped,
        }
    }
}

fn clean_accuracy([left_alone, blamed, ..]: Counts) -> f64 {
    left_alone / (left_alone + blamed)
}

fn error_accuracy([.., found, missed]: Counts) -> f64 {
    found / (found + missed)
}

fn f1(counts: Counts) -> f64 {
    let (clean, error) = (clean_accuracy(counts), error_accuracy(counts));
    2.0 * clean * error / (clean + error).max(f64::MIN_POSITIVE)
}

/// The threshold with the best F1 on these solutions. A score at or above it is good. `None` without both kinds.
pub fn best_first_error_threshold<'a>(solutions: impl Iterator<Item = &'a Solution>) -> Option<f64> {
    // As the threshold rises past each of these scores, the counts change by this much.
    let mut changes: Vec<(f64, Counts)> = Vec::new();
    // The counts at a threshold below every score.
    let mut counts = Counts::default();
    for Solution { steps, .. } in solutions {
        let lowest =
            |steps: &[Step]| steps.iter().try_fold(f64::INFINITY, |lowest, step| Some(lowest.min(step.value?)));
        for TrueError { index, share } in true_errors(steps) {
            let Some(index) = index else {
                let lowest = lowest(steps);
                counts[usize::from(lowest.is_none())] += share;
                changes.extend(lowest.map(|lowest| (lowest, [-share, share, 0.0, 0.0])));
                continue;
            };
            counts[3] += share;
            if let Some((own, earlier)) = steps[index].value.zip(lowest(&steps[..index]))
                && own < earlier
            {
                changes.push((own, [0.0, 0.0, share, -share]));
                changes.push((earlier, [0.0, 0.0, -share, share]));
            }
        }
    }
    changes.retain(|(score, _)| score.is_finite());
    changes.sort_by(|a, b| a.0.total_cmp(&b.0));

    let mut best = (f1(counts), changes.first()?.0);
    for (position, (score, change)) in changes.iter().enumerate() {
        counts = std::array::from_fn(|cell| counts[cell] + change[cell]);
        let next = changes.get(position + 1).map_or(score.next_up().next_up(), |next| next.0);
        if next > *score && f1(counts) > best.0 + 1e-12 {
            best = (f1(counts), score.midpoint(next).max(score.next_up()));
        }
    }
    best.0.is_finite().then_some(best.1)
}
