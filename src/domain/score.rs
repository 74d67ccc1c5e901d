//! What a solution's step scores add up to.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Aggregate {
    #[value(alias = "min")]
    Lowest,
    #[value(alias = "max")]
    Highest,
    Last,
    Mean,
    Product,
}

impl Aggregate {
    pub fn of(self, scores: &[f64]) -> Option<f64> {
        let fold = |combine: fn(f64, f64) -> f64| scores.iter().copied().reduce(combine);
        match self {
            Self::Lowest => fold(f64::min),
            Self::Highest => fold(f64::max),
            Self::Last => scores.last().copied(),
            Self::Mean => fold(|a, b| a + b).map(|sum| sum / scores.len() as f64),
            Self::Product => fold(|a, b| a * b),
        }
    }
}
