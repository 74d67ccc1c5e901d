//! The four counts of truth against verdict, and the figures that follow from them.

use std::sync::Arc;

use serde::Serialize;

use crate::analysis::Statistic;
use crate::analysis::bootstrap::Sums;

/// Each is named by the truth, then the verdict. They are fractions where a truth is disputed, or a verdict only likely.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct Confusion {
    pub good_as_good: f64,
    pub good_as_bad: f64,
    pub bad_as_good: f64,
    pub bad_as_bad: f64,
}

impl From<[f64; 4]> for Confusion {
    fn from([good_as_good, good_as_bad, bad_as_good, bad_as_bad]: [f64; 4]) -> Self {
        Self { good_as_good, good_as_bad, bad_as_good, bad_as_bad }
    }
}

impl Confusion {
    pub const NAMES: [&str; 4] = ["good-as-good", "good-as-bad", "bad-as-good", "bad-as-bad"];

    /// One step. Its truth is the share of the votes that call it good, and its verdict the chance that it is good.
    pub fn of(truth: impl Into<f64>, verdict: impl Into<f64>) -> Self {
        let (truth, verdict) = (truth.into(), verdict.into());
        [truth * verdict, truth * (1.0 - verdict), (1.0 - truth) * verdict, (1.0 - truth) * (1.0 - verdict)].into()
    }

    pub fn cells(self) -> [f64; 4] {
        [self.good_as_good, self.good_as_bad, self.bad_as_good, self.bad_as_bad]
    }

    /// `sums` are of [`cells`](Self::cells).
    pub fn statistic(sums: &Arc<Sums>, figure: fn(Self) -> f64) -> Statistic {
        Statistic::new(sums, move |cells| figure(cells.into()))
    }

    pub fn total(self) -> f64 {
        self.cells().iter().sum()
    }

    pub fn accuracy(self) -> f64 {
        (self.good_as_good + self.bad_as_bad) / self.total()
    }

    /// The accuracy of calling every step good.
    fn always_good(self) -> f64 {
        (self.good_as_good + self.good_as_bad) / self.total()
    }

    pub fn good_recall(self) -> f64 {
        self.good_as_good / (self.good_as_good + self.good_as_bad)
    }

    pub fn bad_recall(self) -> f64 {
        self.bad_as_bad / (self.bad_as_bad + self.bad_as_good)
    }

    pub fn balanced_accuracy(self) -> f64 {
        (self.good_recall() + self.bad_recall()) / 2.0
    }

    /// Cohen's.
    pub fn kappa(self) -> f64 {
        let (truly, called) = (self.always_good(), (self.good_as_good + self.bad_as_good) / self.total());
        let chance = truly * called + (1.0 - truly) * (1.0 - called);
        (self.accuracy() - chance) / (1.0 - chance)
    }
}
