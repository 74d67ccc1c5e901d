//! The supervised losses. Each is a mean over a batch's reads, however it is cut into micro-batches.
//!
//! With a head it is binary cross-entropy against each read's label. Without, it is the next token's surprise.

use std::ops::Range;

use anyhow::Result;
use candle_core::Tensor;

use super::learner::finite;
use super::{Learner, next_tokens};
use crate::analysis::{auc, sigmoid};
use crate::model::Sequence;

#[derive(Debug, Clone, Default)]
pub struct Example {
    pub sequence: Sequence,
    /// For a reward model, each read's chance of being good.
    pub labels: Vec<f32>,
}

pub struct Validation {
    pub loss: f64,
    /// A reward model's, where any label above 0 is good.
    pub auc: Option<f64>,
}

impl Learner {
    /// Adds the batch's gradients, and gives its loss. `tick` is called after each micro-batch.
    pub fn study(&self, batch: &[&Example], tick: impl FnMut() -> Result<()>) -> Result<f64> {
        let count = batch.iter().map(|example| example.sequence.reads.len()).sum::<usize>() as f64;
        let loss = |range: Range<usize>, hidden: &Tensor| {
            let (examples, mut sum) = (&batch[range], 0.0);
            let gradient = match &self.head {
                Some(head) => {
                    let slopes = head.forward(hidden)?.into_iter().zip(labels(examples)).map(|(logit, label)| {
                        sum += cross_entropy(logit, label);
                        ((sigmoid(logit) - label) / count) as f32
                    });
                    head.backward(hidden, slopes.collect(), self.gradients())?
                }
                None => self.network.token_gradient(
                    hidden,
                    &next_tokens(examples.iter().map(|one| &one.sequence)),
                    1.0,
                    self.gradients(),
                    |_, log| {
                        sum -= f64::from(log);
                        -count.recip() as f32
                    },
                )?,
            };
            Ok((sum / count, gradient))
        };
        self.accumulate(&sequences(batch), loss, tick)
    }

    pub fn validate(&self, examples: &[&Example], tick: impl FnMut() -> Result<()>) -> Result<Validation> {
        // A logit for each read, or with no head, the next token's log-probability.
        let outputs = |range: Range<usize>, hidden: &Tensor| match &self.head {
            Some(head) => head.forward(hidden),
            None => {
                let logs = self.network.log_probabilities(
                    hidden,
                    &next_tokens(examples[range].iter().map(|one| &one.sequence)),
                    1.0,
                )?;
                Ok(logs.into_iter().map(f64::from).collect())
            }
        };
        // Checked before each `tick`, since a pause there keeps the weights.
        let outputs = |range, hidden: &Tensor| outputs(range, hidden)?.into_iter().map(finite).collect();
        let outputs = self.read(&self.network, &sequences(examples), outputs, tick)?;
        let labelled = || outputs.iter().copied().zip(labels(examples));
        let sum: f64 = match self.head {
            Some(_) => labelled().map(|(logit, label)| cross_entropy(logit, label)).sum(),
            None => -outputs.iter().sum::<f64>(),
        };
        let auc = auc(labelled().map(|(logit, label)| (logit, label > 0.0)));
        Ok(Validation { loss: finite(sum / outputs.len() as f64)?, auc })
    }
}

fn sequences<'a>(examples: &[&'a Example]) -> Vec<&'a Sequence> {
    examples.iter().map(|example| &example.sequence).collect()
}

fn labels(examples: &[&Example]) -> impl Iterator<Item = f64> {
    examples.iter().flat_map(|example| &example.labels).map(|&label| label.into())
}

/// In a form that no logit overflows.
fn cross_entropy(logit: f64, label: f64) -> f64 {
    logit.max(0.0) - logit * label + (-logit.abs()).exp().ln_1p()
}
