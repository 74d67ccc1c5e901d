//! What has to be fitted to the truth. Each fold of problems gets what was fitted on the other folds.

use super::{Solution, steps};

const FOLDS: usize = 5;
/// Steps from this one on share a position.
pub(super) const POSITIONS: usize = 8;

/// For each fold, the threshold with the best balanced accuracy on the others. A score at or above it is good.
///
/// A unit's fold is its number modulo the number of thresholds. `None` if some fold's others have only one class.
pub fn fit_thresholds(solutions: &[Solution]) -> Option<Vec<f64>> {
    let scored =
        steps(solutions).filter_map(|(solution, _, step)| Some((step.value?, step.truth?, solution.unit % FOLDS)));
    let mut scored = Vec::from_iter(scored);
    scored.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    let fit = |fold| {
        let others = || scored.iter().filter(move |step| step.2 != fold);
        let [bad, good] = [false, true].map(|class| others().filter(|step| step.1 == class).count() as f64);
        // What calling every step so far bad has gained over calling them all good.
        let (mut gain, mut best) = (0.0, (0.0, others().next()?.0));
        for (&(score, is_good, _), &(next, ..)) in others().zip(others().skip(1)) {
            gain += if is_good { -good.recip() } else { bad.recip() };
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
pub(super) fn position_baseline(steps: &[(&Solution, usize, bool)]) -> Vec<f64> {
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
            (*goods, *all) = (*goods + f64::from(good), *all + 1.0);
        }
    }
    let score = |&(solution, index, _): &(&Solution, usize, bool)| {
        let (position, quarter) = cell(solution, index);
        let row = &counts[solution.unit % FOLDS][position];
        let [goods, all] = row.iter().fold([0.5, 1.0], |sum, cell| [sum[0] + cell[0], sum[1] + cell[1]]);
        (row[quarter][0] + PULL * goods / all) / (row[quarter][1] + PULL)
    };
    steps.iter().map(score).collect()
}
