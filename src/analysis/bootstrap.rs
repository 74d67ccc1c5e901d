//! 95% intervals, by the Bayesian bootstrap over independent units such as problems.
//!
//! Each draw gives every unit a random weight. Every figure is a function of sums over units, so a draw costs nothing
//! for each step.
//!
//! A bootstrap knows only the units that were seen, so alone it would call 5 of 5 certain. Each end of an interval
//! therefore gets one more unit, which is as unfavourable to that end as a unit can be. For a share of independent cases
//! that gives Clopper and Pearson's interval, and for a paired difference it agrees with the exact sign test.

use std::sync::Arc;

use serde::Serialize;

const DRAWS: usize = 2000;
/// The draws that are left out at each end, which is 2.5% of them.
const TAIL: usize = DRAWS / 40;
/// More units than this are pooled, which changes only the time: sums of independent units are independent too.
const BINS: usize = 1500;
/// While no more units than this carry a figure's variance, they say nothing of how large an unseen unit's effect is.
const FEW_UNITS: f64 = 5.0;

/// Two classes of cases, each as a pair of counts: `[a, not a, b, not b]`. A share uses only the first pair.
pub type Counts = [f64; 4];

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Estimate {
    pub value: f64,
    /// Both are `None` with a single unit.
    pub low: Option<f64>,
    pub high: Option<f64>,
}

impl Estimate {
    pub fn interval(&self) -> Option<[f64; 2]> {
        self.low.zip(self.high).map(Into::into)
    }

    /// The estimate of `rising(figure)`, for a function that never falls.
    fn map(self, rising: impl Fn(f64) -> f64) -> Self {
        Self { value: rising(self.value), low: self.low.map(&rising), high: self.high.map(&rising) }
    }
}

pub struct Bootstrap {
    units: usize,
    bins: usize,
    /// By draw, then by bin. All figures share them, which is what pairs a difference.
    weights: Vec<f32>,
    /// By draw, the weight of the unit that was not seen.
    unseen_weights: Vec<f32>,
}

/// Counts summed over the whole sample, over each unit and over each draw.
pub struct Sums {
    pub whole: Counts,
    by_unit: Vec<Counts>,
    by_draw: Vec<Counts>,
}

/// A figure, with the sums that it is a function of.
pub struct Statistic {
    sums: Arc<Sums>,
    figure: Box<dyn Fn(Counts) -> f64 + Send + Sync>,
}

impl Bootstrap {
    pub fn new(units: usize, seed: u64) -> Self {
        let bins = units.clamp(1, BINS);
        let mut random = fastrand::Rng::with_seed(seed);
        let mut exponentials = |count| (0..count).map(|_| -(1.0 - random.f32()).ln()).collect();
        Self { units, bins, weights: exponentials(DRAWS * bins), unseen_weights: exponentials(DRAWS) }
    }

    /// Each term comes with its unit's number.
    pub fn sums(&self, terms: impl IntoIterator<Item = (usize, Counts)>) -> Arc<Sums> {
        let mut by_unit = vec![Counts::default(); self.units];
        for (unit, counts) in terms {
            by_unit[unit] = added(by_unit[unit], counts, 1.0);
        }
        let mut by_bin = vec![Counts::default(); self.bins];
        for (unit, &counts) in by_unit.iter().enumerate() {
            by_bin[unit % self.bins] = added(by_bin[unit % self.bins], counts, 1.0);
        }
        let weighted = |weights: &[f32]| {
            let terms = by_bin.iter().zip(weights);
            terms.fold(Counts::default(), |sum, (&counts, &weight)| added(sum, counts, weight.into()))
        };
        let by_draw = self.weights.chunks(self.bins).map(weighted).collect();
        Arc::new(Sums { whole: weighted(&vec![1.0; self.bins]), by_unit, by_draw })
    }

    /// The mean of values from 0 to 1.
    pub fn share(&self, values: impl IntoIterator<Item = (usize, f64)>) -> Statistic {
        let sums = self.sums(values.into_iter().map(|(unit, value)| (unit, [value, 1.0 - value, 0.0, 0.0])));
        Statistic::new(&sums, |[hits, misses, ..]| hits / (hits + misses))
    }

    /// The mean of values from 0 to 1. `None` with no values.
    pub fn mean(&self, values: impl IntoIterator<Item = (usize, f64)>) -> Option<Estimate> {
        self.estimate(&self.share(values))
    }

    /// The mean of differences from −1 to 1. `None` with no values.
    pub fn mean_difference(&self, differences: impl IntoIterator<Item = (usize, f64)>) -> Option<Estimate> {
        let as_counts = |(unit, difference): (usize, f64)| (unit, [1.0 + difference, 1.0 - difference, 0.0, 0.0]);
        let sums = self.sums(differences.into_iter().map(as_counts));
        self.estimate(&Statistic::new(&sums, |[gains, losses, ..]| (gains - losses) / (gains + losses)))
    }

    /// `None` if the figure is not a number, as when it divides by a count of none.
    pub fn estimate(&self, statistic: &Statistic) -> Option<Estimate> {
        self.combination(&[(1.0, statistic)])
    }

    /// The first less the second, paired by unit.
    pub fn difference(&self, first: &Statistic, second: &Statistic) -> Option<Estimate> {
        self.combination(&[(1.0, first), (-1.0, second)])
    }

    /// The mean of several figures.
    pub fn average(&self, statistics: &[&Statistic]) -> Option<Estimate> {
        let terms: Vec<_> = statistics.iter().map(|&statistic| (1.0, statistic)).collect();
        Some(self.combination(&terms)?.map(|sum| sum / terms.len() as f64))
    }

    /// The sum of the figures, each times its factor.
    fn combination(&self, terms: &[(f64, &Statistic)]) -> Option<Estimate> {
        let at = |counts: &dyn Fn(usize, &Sums) -> Counts| -> f64 {
            let term = |(index, (factor, statistic)): (usize, &(f64, &Statistic))| {
                factor * (statistic.figure)(counts(index, &statistic.sums))
            };
            terms.iter().enumerate().map(term).sum()
        };
        let value = Some(at(&|_, sums| sums.whole)).filter(|value| value.is_finite())?;
        let is_seen = |&unit: &usize| terms.iter().any(|(_, statistic)| statistic.sums.by_unit[unit] != [0.0; 4]);
        let influence = |unit: usize| value - at(&|_, sums| added(sums.whole, sums.by_unit[unit], -1.0));
        let influences: Vec<_> = (0..self.units).filter(is_seen).map(influence).collect();
        if influences.len() < 2 {
            return Some(Estimate { value, low: None, high: None });
        }

        // `direction` is −1 for the lower end and 1 for the upper.
        let end = |direction: f64| {
            let unseen: Vec<_> =
                terms.iter().map(|(factor, statistic)| statistic.extreme(direction * factor)).collect();
            let largest_effect = (at(&|term, sums| added(sums.whole, unseen[term], 1.0)) - value).abs();
            let size = unseen_size(&influences, largest_effect);
            let outwards = |(draw, &weight): (usize, &f32)| {
                direction * at(&|term, sums| added(sums.by_draw[draw], unseen[term], size * f64::from(weight)))
            };
            let mut draws: Vec<_> = self.unseen_weights.iter().enumerate().map(outwards).collect();
            let (_, &mut reach, _) = draws.select_nth_unstable_by(DRAWS - 1 - TAIL, f64::total_cmp);
            direction * reach.max(direction * value)
        };
        Some(Estimate { value, low: Some(end(-1.0)), high: Some(end(1.0)) })
    }
}

impl Statistic {
    pub fn new(sums: &Arc<Sums>, figure: impl Fn(Counts) -> f64 + Send + Sync + 'static) -> Self {
        Self { sums: sums.clone(), figure: Box::new(figure) }
    }

    /// The unit of usual size that would move the figure furthest: up if `direction` is positive, else down.
    fn extreme(&self, direction: f64) -> Counts {
        // The size of the unit that a random case of this class is in. A class that was never seen gets one case.
        let usual_size = |class: usize| {
            let sizes = self.sums.by_unit.iter().map(|counts| counts[2 * class] + counts[2 * class + 1]);
            let cases: f64 = sizes.clone().sum();
            if cases > 0.0 { sizes.map(|size| size * size).sum::<f64>() / cases } else { 1.0 }
        };
        let [a, b] = [0, 1].map(usual_size);
        let corners = [[a, 0.0, b, 0.0], [a, 0.0, 0.0, b], [0.0, a, b, 0.0], [0.0, a, 0.0, b]];
        let moved = |unit: &Counts| direction * (self.figure)(added(self.sums.whole, *unit, 1.0));
        corners.into_iter().max_by(|x, y| moved(x).total_cmp(&moved(y))).expect("there are four corners")
    }
}

/// How much of the most extreme unit to add, from 0 to 1. `influences` are the seen units' effects on the figure.
///
/// Once many units have shown what an influential one looks like, the unseen one is taken to be like those. Otherwise a
/// few scattered mistakes among long solutions would be given the interval of a solution that is wrong throughout.
fn unseen_size(influences: &[f64], largest_effect: f64) -> f64 {
    let moment = |power| influences.iter().map(|influence| influence.abs().powi(power)).sum::<f64>();
    let usual_effect = moment(3) / moment(2);
    let units_carrying_variance = moment(2).powi(2) / moment(4);
    let size = (usual_effect / largest_effect).max(FEW_UNITS / units_carrying_variance);
    // It is not a number if no unit has any influence, or if the figure rests on one alone.
    if size.is_nan() || moment(2) < 1e-24 { 1.0 } else { size.min(1.0) }
}

fn added(sum: Counts, term: Counts, weight: f64) -> Counts {
    std::array::from_fn(|index| sum[index] + weight * term[index])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cases(runs: &[(usize, f64)]) -> Vec<(usize, f64)> {
        runs.iter().flat_map(|&(count, value)| std::iter::repeat_n(value, count)).enumerate().collect()
    }

    /// The expected ends are Clopper and Pearson's, from the beta distribution.
    #[test]
    fn a_share_gets_the_exact_binomial_interval() {
        for (right, wrong, expected) in [(5, 0, [0.478, 1.0]), (1, 3, [0.006, 0.806]), (30, 70, [0.212, 0.400])] {
            let mean = Bootstrap::new(right + wrong, 0).mean(cases(&[(right, 1.0), (wrong, 0.0)])).unwrap();
            let errors = mean.interval().unwrap().into_iter().zip(expected).map(|(end, exact)| (end - exact).abs());
            assert!(errors.fold(0.0, f64::max) < 0.025, "{right} and {wrong}: {mean:?}");
        }
    }

    /// The sign test gives p = 0.125 for 4 wins and no losses, and 0.008 for 8.
    #[test]
    fn a_few_wins_are_significant_only_where_the_sign_test_says_so() {
        let low = |wins| Bootstrap::new(100, 0).mean_difference(cases(&[(wins, 1.0), (100 - wins, 0.0)])).unwrap().low;
        assert!(low(4) < Some(0.0) && low(8) > Some(0.0), "{:?} and {:?}", low(4), low(8));
    }
}
