//! How well scores put good things above bad ones.

use super::{Bootstrap, Counts, Statistic};

pub fn sigmoid(logit: f64) -> f64 {
    (1.0 + (-logit).exp()).recip()
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Ranked {
    pub unit: usize,
    pub score: f64,
    /// How much it counts as a good item, and as a bad one. Both are fractions where reviewers differ.
    pub good: f64,
    pub bad: f64,
}

/// Sorts the items, and gives each one's pairs with the other class: as a good item, those in the right order and in the
/// wrong one, and then the same as a bad item. A tie counts half.
fn ordered_pairs(items: &mut [Ranked]) -> impl Iterator<Item = (usize, Counts)> {
    items.sort_unstable_by(|a, b| a.score.total_cmp(&b.score));
    let weights = |items: &[Ranked]| items.iter().fold((0.0, 0.0), |sum, item| (sum.0 + item.good, sum.1 + item.bad));
    let (all_good, all_bad) = weights(items);
    let mut good_above = all_good;
    let mut bad_below = 0.0;
    items.chunk_by(|a, b| a.score == b.score).flat_map(move |tied| {
        let (tied_good, tied_bad) = weights(tied);
        let beaten = bad_below + tied_bad / 2.0;
        let beaten_by = good_above - tied_good / 2.0;
        good_above -= tied_good;
        bad_below += tied_bad;
        tied.iter().map(move |&Ranked { unit, good, bad, .. }| {
            (unit, [good * beaten, good * (all_bad - beaten), bad * beaten_by, bad * (all_good - beaten_by)])
        })
    })
}

/// The pairs of a good and a bad item that are in the right order, and those in the wrong one.
pub(super) fn pairs(items: &mut [Ranked]) -> [f64; 2] {
    ordered_pairs(items).fold([0.0; 2], |[right, wrong], (_, counts)| [right + counts[0], wrong + counts[1]])
}

/// The area under the ROC curve. `None` unless there are both good and bad.
pub fn auc(scored: impl IntoIterator<Item = (f64, bool)>) -> Option<f64> {
    let ranked = |(score, good): (f64, bool)| Ranked { unit: 0, score, good: good.into(), bad: (!good).into() };
    let [right, wrong] = pairs(&mut scored.into_iter().map(ranked).collect::<Vec<_>>());
    (right + wrong > 0.0).then(|| right / (right + wrong))
}

/// Each item's pairs stay as they are in the whole sample (DeLong's linearisation), so that a draw needs no sorting.
pub(super) fn auc_statistic(mut items: Vec<Ranked>, bootstrap: &Bootstrap) -> Statistic {
    let sums = bootstrap.sums(ordered_pairs(&mut items));
    let share = |right: f64, wrong: f64| right / (right + wrong);
    let whole = share(sums.whole[0], sums.whole[1]);
    Statistic::new(&sums, move |[good_right, good_wrong, bad_right, bad_wrong]| {
        (share(good_right, good_wrong) + share(bad_right, bad_wrong) - whole).clamp(0.0, 1.0)
    })
}
