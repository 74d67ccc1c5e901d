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
        Sums {
            whole: total(&vec![1.0; self.bins]),
            draws: self.weights.chunks(self.bins).filter(|_| varies).map(total).collect(),
        }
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
        let tail = draws.len() / 40;
        let (low, high) = (draws.get(tail), draws.iter().nth_back(tail));
        Some(Estimate { value, low: low.map(|low| low.min(value)), high: high.map(|high| high.max(value)) })
    }
}
