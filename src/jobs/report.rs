//! What a finished job has to say, beyond its counts.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Counts;

/// Its fields stand beside the job's own in JSON. `trained_on` counts the problems that the model was trained on, as they are or reworded.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Report {
    Trained {
        updates: u32,
        /// The norm of the trained tensors' difference from their start.
        weight_change: f64,
        /// The last value of each curve.
        last: BTreeMap<String, f64>,
        /// Solutions that were not trained on, by the reason.
        left_out: BTreeMap<String, u64>,
    },
    Evaluated {
        accuracy: f64,
        low: Option<f64>,
        high: Option<f64>,
        trained_on: usize,
    },
    Scored {
        too_long: u64,
        trained_on: usize,
    },
}

impl Report {
    pub fn describe(&self, counts: &Counts) -> String {
        let Counts { solutions, tokens, seconds, .. } = counts;
        let seen = |trained_on: usize| match trained_on {
            0 => String::new(),
            _ => format!("; the model was trained on {trained_on} of these problems, or on their twins"),
        };
        match self {
            Self::Trained { updates, last, left_out, .. } => {
                let last: String = last.iter().map(|(name, value)| format!("; {name} {value:.3}")).collect();
                let left_out = Vec::from_iter(left_out.iter().map(|(reason, count)| format!("{count} {reason}")));
                let left_out =
                    if left_out.is_empty() { String::new() } else { format!("; left out: {}", left_out.join(", ")) };
                format!("{updates} updates on {solutions} solutions, {tokens} tokens in {seconds:.0} s{last}{left_out}")
            }
            Self::Evaluated { accuracy, low, high, trained_on } => {
                let interval = low.zip(*high).map(|(low, high)| format!(" [{:.1}, {:.1}]", 100.0 * low, 100.0 * high));
                format!(
                    "accuracy {:.1}%{}; {counts}{}",
                    100.0 * accuracy,
                    interval.unwrap_or_default(),
                    seen(*trained_on)
                )
            }
            Self::Scored { too_long, trained_on } => {
                let unscored = if *too_long > 0 {
                    format!("; {too_long} too long for the model have no score")
                } else {
                    String::new()
                };
                format!("{solutions} solutions, {tokens} tokens in {seconds:.0} s{unscored}{}", seen(*trained_on))
            }
        }
    }
}
