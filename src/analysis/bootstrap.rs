//! 95% intervals, by the Bayesian bootstrap over independent units such as problems.
//!
//! Each draw gives every unit a random weight. No unit is ever left out, so a rare class is in every draw. Every figure
//! is a function of sums over units, so a draw costs nothing for each step.

use std::f64::consts::TAU;

use serde::Serialize;

const DRAWS: usize = 2000;
/// More units than this are pooled, which changes only the time: sums of independent units are independent too.
const BINS: usize = 1500;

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
}

pub struct Bootstrap {
    bins: usize,
    /// By draw, then by bin. All figures share them, which is what pairs a difference.
    weights: Vec<f32>,
    seed: u64,
}

/// `W` sums, as they are and in each draw.
pub struct Sums<const W: usize> {
    pub whole: [f64; W],
    bins: Vec<[f64; W]>,
    draws: Vec<[f64; W]>,
}

impl Bootstrap {
    pub fn new(units: usize, seed: u64) -> Self {
        let (bins, mut random) = (units.clamp(1, BINS), fastrand::Rng::with_seed(seed));
        Self { bins, weights: (0..DRAWS * bins).map(|_| -(1.0 - random.f32()).ln()).collect(), seed }
    }

    /// Each term comes with its unit's number.
    pub fn sums<const W: usize>(&self, terms: impl IntoIterator<Item = (usize, [f64; W])>) -> Sums<W> {
        let add = |sums: &mut [f64; W], terms: &[f64; W], weight: f64| {
            sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += weight * term);
        };
        let mut bins = vec![[0.0; W]; self.bins];
        terms.into_iter().for_each(|(unit, terms)| add(&mut bins[unit % self.bins], &terms, 1.0));
        let total = |weights: &[f32]| {
            let mut sums = [0.0; W];
            bins.iter().zip(weights).for_each(|(bin, &weight)| add(&mut sums, bin, weight.into()));
            sums
        };
        let varies = bins.iter().filter(|bin| **bin != [0.0; W]).count() > 1;
        let draws = self.weights.chunks(self.bins).filter(|_| varies).map(total).collect();
        Sums { whole: total(&vec![1.0; self.bins]), bins, draws }
    }

    /// For counts of cases. Each gets Jeffreys' prior of half a case, so that 17 of 17 does not claim certainty.
    pub fn counts<const W: usize>(&self, terms: impl IntoIterator<Item = (usize, [f64; W])>) -> Sums<W> {
        let (mut sums, mut random) = (self.sums(terms), fastrand::Rng::with_seed(!self.seed));
        // Half the square of a normal deviate, by Box and Muller, has the gamma distribution of shape ½.
        let mut half = || -(1.0 - random.f64()).ln() * (TAU * random.f64()).cos().powi(2);
        sums.draws.as_flattened_mut().iter_mut().for_each(|count| *count += half());
        sums
    }

    /// `None` with no values.
    pub fn mean(&self, values: impl IntoIterator<Item = (usize, f64)>) -> Option<Estimate> {
        self.sums(values.into_iter().map(|(unit, value)| (unit, [value, 1.0]))).estimate(|[sum, count]| sum / count)
    }
}

impl<const W: usize> Sums<W> {
    /// `None` if the figure is not a number, as when it divides by a count of none.
    pub fn estimate(&self, figure: impl Fn([f64; W]) -> f64) -> Option<Estimate> {
        let value = Some(figure(self.whole)).filter(|value| value.is_finite())?;
        let mut draws: Vec<_> = self.draws.iter().map(|&draw| figure(draw)).filter(|draw| draw.is_finite()).collect();
        draws.sort_by(f64::total_cmp);
        let tail = (draws.len() as f64 * self.tail(&figure, value)) as usize;
        let (low, high) = (draws.get(tail), draws.iter().nth_back(tail));
        Some(Estimate { value, low: low.map(|low| low.min(value)), high: high.map(|high| high.max(value)) })
    }

    /// The share of the draws to leave out at each end. It is 2.5% where many units carry the figure's variance.
    ///
    /// With few, as with 17 bad steps, that variance is itself uncertain, and 2.5% would cover about 92 times in 100. So
    /// the interval reaches as far as Student's t does, at Satterthwaite's degrees of freedom.
    fn tail(&self, figure: impl Fn([f64; W]) -> f64, value: f64) -> f64 {
        let without = |bin: &[f64; W]| figure(std::array::from_fn(|index| self.whole[index] - bin[index]));
        let squares = Vec::from_iter(
            self.bins.iter().map(|bin| (without(bin) - value).powi(2)).filter(|square| square.is_finite()),
        );
        let concentration =
            squares.iter().map(|square| square * square).sum::<f64>() / squares.iter().sum::<f64>().powi(2);
        // 1 over the degrees of freedom. `max` drops the NaN of a figure that no unit moves.
        let few = ((concentration - (squares.len() as f64).recip()) / 2.0).max(0.0);
        let few = few.min(1.0 / 3.0);
        let reach = (1.96 + 2.372 * few + 2.823 * few * few) * ((1.0 + few) / (1.0 - few)).sqrt();
        // The normal tail, by Page's approximation.
        super::sigmoid(-1.5976 * reach * (1.0 + 0.04417 * reach * reach))
    }
}
