//! How the learning rate changes over a run.

use std::f64::consts::PI;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Schedule {
    Linear,
    Cosine,
    Constant,
}

impl Schedule {
    /// The share of the full rate for an update, from 0, of `total`. It is never 0, so no update is wasted.
    pub fn share(self, update: u32, total: u32, warmup: f64) -> f64 {
        let (update, total) = (f64::from(update), f64::from(total));
        let rising = (warmup * total).floor();
        let gone = (update - rising) / (total - rising);
        match self {
            _ if update < rising => (update + 1.0) / rising,
            Self::Linear => 1.0 - gone,
            Self::Cosine => (1.0 + (PI * gone).cos()) / 2.0,
            Self::Constant => 1.0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_rises_and_then_follows_its_schedule() {
        let shares = |schedule: Schedule| [0, 1, 2, 6, 9].map(|update| (schedule.share(update, 10, 0.2) * 1e3).round());
        assert_eq!(shares(Schedule::Linear), [500.0, 1000.0, 1000.0, 500.0, 125.0]);
        assert_eq!(shares(Schedule::Cosine), [500.0, 1000.0, 1000.0, 500.0, 38.0]);
        assert_eq!(Schedule::Linear.share(0, 1, 0.1), 1.0);
    }
}
