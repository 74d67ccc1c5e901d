//! An audit by the number of rollouts, by score, by step position and by generator.

use std::collections::BTreeMap;

use serde::Serialize;

use super::fit::POSITIONS;
use super::{Confusion, Solution, Step, steps};
use crate::analysis::fisher::chance_of_none;
use crate::analysis::verify::sizes;
use crate::analysis::{Bootstrap, Estimate};
use crate::domain::StepLabel;

const BINS: usize = 10;
/// Those with the most steps.
const GENERATORS: usize = 20;

#[derive(Debug, Serialize)]
pub struct Rates {
    pub steps: usize,
    pub accuracy: Option<Estimate>,
    pub balanced_accuracy: Option<Estimate>,
    pub bad_recall: Option<Estimate>,
}

#[derive(Debug, Serialize)]
pub struct Group {
    pub name: String,
    #[serde(flatten)]
    pub rates: Rates,
}

#[derive(Debug, Serialize)]
pub struct AtN {
    pub n: usize,
    #[serde(flatten)]
    pub rates: Rates,
}

/// The steps whose chance of being good is in one tenth of the range.
#[derive(Debug, Serialize)]
pub struct Calibration {
    pub bin: usize,
    pub steps: usize,
    pub predicted: f64,
    pub observed: f64,
}

impl Rates {
    fn of(cells: impl Iterator<Item = (usize, Confusion)>, bootstrap: &Bootstrap) -> Self {
        let sums = bootstrap.sums(cells.map(|(unit, cells)| (unit, cells.cells())));
        let figure = |figure: fn(Confusion) -> f64| bootstrap.estimate(&Confusion::statistic(&sums, figure));
        Self {
            steps: Confusion::from(sums.whole).total().round() as usize,
            accuracy: figure(Confusion::accuracy),
            balanced_accuracy: figure(Confusion::balanced_accuracy),
            bad_recall: figure(Confusion::bad_recall),
        }
    }
}

/// What the hard labels would score with fewer rollouts, on the same steps. Empty for labels with no rollouts.
pub(super) fn by_n(solutions: &[Solution], bootstrap: &Bootstrap) -> Vec<AtN> {
    let largest =
        steps(solutions).filter_map(|(.., step)| step.basis.tally()).map(|tally| tally.total() as usize).max();
    let chance = |step: &Step, verdict: bool, n: usize| match step.basis {
        StepLabel::Sampled(tally) => 1.0 - chance_of_none(tally.decided() as usize, tally.correct as usize, n),
        StepLabel::StoppedEarly(tally) => f64::from(verdict && tally.total() as usize <= n),
        _ => f64::from(verdict),
    };
    let at = |n| {
        let cells = steps(solutions).filter_map(|(solution, _, step)| {
            let (truth, verdict) = step.compared()?;
            Some((solution.unit, Confusion::of(truth, chance(step, verdict, n))))
        });
        AtN { n, rates: Rates::of(cells, bootstrap) }
    };
    largest.map_or_else(Vec::new, sizes).into_iter().map(at).collect()
}

pub fn calibration_bin(probability: f64) -> usize {
    ((probability * BINS as f64) as usize).min(BINS - 1)
}

pub(super) fn calibration(solutions: &[Solution], probability: fn(f64) -> f64) -> Vec<Calibration> {
    let mut bins = [(0, 0.0, 0.0); BINS];
    for (truth, value) in steps(solutions).filter_map(|(.., step)| Some((step.compared()?.0, probability(step.value?))))
    {
        let (steps, predicted, observed) = &mut bins[calibration_bin(value)];
        (*steps, *predicted, *observed) = (*steps + 1, *predicted + value, *observed + truth);
    }
    let mean = |(bin, (steps, predicted, observed)): (usize, (usize, f64, f64))| Calibration {
        bin,
        steps,
        predicted: predicted / steps as f64,
        observed: observed / steps as f64,
    };
    bins.into_iter().enumerate().filter(|(_, (steps, ..))| *steps > 0).map(mean).collect()
}

/// Of the step at `index`.
pub fn position_name(index: usize) -> String {
    if index + 1 < POSITIONS { (index + 1).to_string() } else { format!("{POSITIONS}+") }
}

pub(super) fn by_position(solutions: &[Solution], bootstrap: &Bootstrap) -> Vec<Group> {
    let groups = grouped(solutions, |_, index| Some(index.min(POSITIONS - 1))).into_iter();
    groups.map(|(index, steps)| group(position_name(index), &steps, bootstrap)).collect()
}

pub(super) fn by_generator(solutions: &[Solution], bootstrap: &Bootstrap) -> Vec<Group> {
    let mut groups = Vec::from_iter(grouped(solutions, |solution, _| solution.generator.as_ref()));
    groups.sort_by_key(|(_, steps)| std::cmp::Reverse(steps.len()));
    groups.into_iter().take(GENERATORS).map(|(name, steps)| group(name.clone(), &steps, bootstrap)).collect()
}

/// A step's unit, truth and verdict.
type Compared = (usize, (f64, bool));

fn grouped<'a, K: Ord>(
    solutions: &'a [Solution],
    key: impl Fn(&'a Solution, usize) -> Option<K>,
) -> BTreeMap<K, Vec<Compared>> {
    let mut groups = BTreeMap::<K, Vec<_>>::new();
    for (solution, index, step) in steps(solutions) {
        if let Some((compared, key)) = step.compared().zip(key(solution, index)) {
            groups.entry(key).or_default().push((solution.unit, compared));
        }
    }
    groups
}

fn group(name: String, steps: &[Compared], bootstrap: &Bootstrap) -> Group {
    let cells = steps.iter().map(|&(unit, (truth, verdict))| (unit, Confusion::of(truth, verdict)));
    Group { name, rates: Rates::of(cells, bootstrap) }
}
