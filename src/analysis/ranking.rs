//! How well scores put good things above bad ones.

use super::{Bootstrap, Estimate};

pub fn sigmoid(logit: f64) -> f64 {
    (1.0 + (-logit).exp()).recip()
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Ranked {
    pub unit: usize,
    pub score: f64,
    pub good: bool,
}

/// Sorts the items, and gives each with how many of the other class it is on the right side of. A tie counts half.
pub(super) fn wins(items: &mut [Ranked]) -> impl Iterator<Item = (Ranked, f64)> {
    items.sort_unstable_by(|a, b| a.score.total_cmp(&b.score));
    let goods = |items: &[Ranked]| items.iter().filter(|item| item.good).count() as f64;
    let (mut good_above, mut bad_below) = (goods(items), 0.0);
    items.chunk_by(|a, b| a.score == b.score).flat_map(move |tied| {
        let (good, bad) = (goods(tied), tied.len() as f64 - goods(tied));
        let wins = [good_above - good / 2.0, bad_below + bad / 2.0];
        (good_above, bad_below) = (good_above - good, bad_below + bad);
        tied.iter().map(move |&item| (item, wins[usize::from(item.good)]))
    })
}

/// The pairs of a good and a bad item that are in the right order, and all such pairs.
pub(super) fn pairs(items: &mut [Ranked]) -> [f64; 2] {
    let good = items.iter().filter(|item| item.good).count();
    let all = (good * (items.len() - good)) as f64;
    [wins(items).filter(|(item, _)| item.good).map(|(_, wins)| wins).sum(), all]
}

/// The area under the ROC curve. `None` unless there are both good and bad.
pub fn auc(scored: impl IntoIterator<Item = (f64, bool)>) -> Option<f64> {
    let [right, all] =
        pairs(&mut Vec::from_iter(scored.into_iter().map(|(score, good)| Ranked { unit: 0, score, good })));
    (all > 0.0).then(|| right / all)
}

/// Each item's wins stay as they are in the whole sample (DeLong's linearisation), so that a draw needs no sorting.
pub(super) fn auc_estimate(mut items: Vec<Ranked>, bootstrap: &Bootstrap) -> Option<Estimate> {
    let terms = wins(&mut items)
        .map(|(item, wins)| (item.unit, if item.good { [wins, 1.0, 0.0, 0.0] } else { [0.0, 0.0, wins, 1.0] }));
    let sums = bootstrap.sums(terms);
    let [right, goods, _, bads] = sums.whole;
    sums.estimate(|[by_good, good, by_bad, bad]| {
        (by_good / good / bads + by_bad / bad / goods - right / goods / bads).clamp(0.0, 1.0)
    })
}
