//! What has to be fitted to the truth. Each fold of problems gets what was fitted on the other folds.

use rayon::prelude::*;

use super::{Solution, best_first_error_threshold, steps};

const FOLDS: usize = 5;
/// Steps from this one on share a position.
pub(super) const POSITIONS: usize = 8;

/// For each fold, the thresholds that were best on the others. A score at or above one is good.
#[derive(Debug, Clone)]
pub struct Thresholds {
    /// By balanced accuracy, for the figures about steps.
    pub for_steps: Vec<f64>,
    /// By F1, for the figures about first errors. They are the others if the truth lacks clean or flawed solutions.
    pub for_first_errors: Vec<f64>,
}

impl Thresholds {
    /// `None` if some fold's others have only one class.
    pub fn fit(solutions: &[Solution]) -> Option<Self> {
        let for_steps = fit_step_thresholds(solutions)?;
        let fit = |fold: usize| {
            let others = solutions.iter().filter(|solution| solution.unit % FOLDS != fold);
            best_first_error_threshold(others).unwrap_or(for_steps[fold])
        };
        Some(Self { for_first_errors: (0..FOLDS).into_par_iter().map(fit).collect(), for_steps })
    }

    pub fn fixed(threshold: f64) -> Self {
        Self { for_steps: vec![threshold; FOLDS], for_first_errors: vec![threshold; FOLDS] }
    }

    /// Turns each step's value into its verdicts.
    pub fn apply(&self, solutions: &mut [Solution]) {
        for solution in solutions {
            let fold = solution.unit % FOLDS;
            for step in &mut solution.steps {
                step.verdict = step.value.map(|value| value >= self.for_steps[fold]);
                step.first_error_verdict = step.value.map(|value| value >= self.for_first_errors[fold]);
            }
        }
    }
}

fn fit_step_thresholds(solutions: &[Solution]) -> Option<Vec<f64>> {
    let scored =
        steps(solutions).filter_map(|(solution, _, step)| Some((step.value?, step.truth?, solution.unit % FOLDS)));
    let mut scored: Vec<_> = scored.collect();
    scored.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    let fit = |fold| {
        let others = || scored.iter().filter(move |(.., own_fold)| *own_fold != fold);
        let good: f64 = others().map(|(_, truth, _)| truth).sum();
        let bad = others().count() as f64 - good;
        // What calling every step so far bad has gained over calling them all good.
        let mut gain = 0.0;
        let mut best = (0.0, others().next()?.0);
        for (&(score, truth, _), &(next, ..)) in others().zip(others().skip(1)) {
            gain += (1.0 - truth) / bad - truth / good;
            if next > score && gain > best.0 {
                best = (gain, score.midpoint(next));
            }
        }
        (bad > 0.0 && good > 0.0).then_some(best.1)
    };
    (0..FOLDS).map(fit).collect()
}

/// A score for each step, given with its index and truth, from only its position and its problem's length.
///
/// It is the share of good steps with that position in that quarter of the lengths, drawn towards the position's share.
pub(super) fn position_baseline(steps: &[(&Solution, usize, f64)]) -> Vec<f64> {
    const PULL: f64 = 10.0;
    let mut lengths = Vec::from_iter(steps.iter().map(|(solution, ..)| solution.length));
    lengths.sort_unstable();
    let cuts = [1, 2, 3].map(|quarter| lengths.get(lengths.len() * quarter / 4).copied().unwrap_or(0));
    let cell = |solution: &Solution, index: usize| {
        (index.min(POSITIONS - 1), cuts.partition_point(|&cut| cut < solution.length))
    };
    // By the fold that is left out: the good steps and all steps.
    let mut counts = [[[[0.0; 2]; 4]; POSITIONS]; FOLDS];
    for &(solution, index, good) in steps {
        let (position, quarter) = cell(solution, index);
        for fold in (0..FOLDS).filter(|&fold| fold != solution.unit % FOLDS) {
            let [goods, all] = &mut counts[fold][position][quarter];
            (*goods, *all) = (*goods + good, *all + 1.0);
        }
    }
    let score = |&(solution, index, _): &(&Solution, usize, f64)| {
        let (position, quarter) = cell(solution, index);
        let row = &counts[solution.unit % FOLDS][position];
        let [goods, all] = row.iter().fold([0.5, 1.0], |sum, cell| [sum[0] + cell[0], sum[1] + cell[1]]);
        (row[quarter][0] + PULL * goods / all) / (row[quarter][1] + PULL)
    };
    steps.iter().map(score).collect()
}
