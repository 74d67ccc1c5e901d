//! A reward model that is ready to score.

use anyhow::{Result, ensure};

use super::{Encoder, Forest, Head, Network, Sequence};
use crate::analysis::sigmoid;

pub struct Scorer {
    pub network: Network,
    pub head: Head,
    pub encoder: Encoder,
    pub batch_tokens: usize,
}

impl Scorer {
    /// `None` if the solution is too long for the model. It is never cut.
    pub fn encode(&self, problem: &str, steps: &[&str]) -> Result<Option<Sequence>> {
        let sequence = self.encoder.encode(problem, steps)?;
        Ok((sequence.tokens.len() <= self.network.decoder.config.context).then_some(sequence))
    }

    /// Gives `take` each batch's scores, by their sequences' indexes. Neighbours share what they start with.
    pub fn score(
        &self,
        sequences: &[&Sequence],
        mut take: impl FnMut(Vec<(usize, Vec<f64>)>) -> Result<()>,
    ) -> Result<()> {
        for (indexes, forest) in Forest::pack(sequences, self.batch_tokens) {
            let logits = rayon::scope(|_| self.head.forward(&self.network.read(&forest)?))?;
            ensure!(
                !logits.iter().any(|logit| logit.is_nan()),
                "the scores are not numbers: the model's weights may be damaged"
            );
            let mut scores = logits.into_iter().map(sigmoid);
            take(indexes.map(|index| (index, scores.by_ref().take(sequences[index].reads.len()).collect())).collect())?;
        }
        Ok(())
    }

    /// Each sequence's scores, in any order of sequences.
    pub fn all(&self, sequences: &[Sequence]) -> Result<Vec<Vec<f64>>> {
        let mut order = Vec::from_iter(0..sequences.len());
        order.sort_by_key(|&index| &sequences[index]);
        let (sorted, mut all) =
            (Vec::from_iter(order.iter().map(|&index| &sequences[index])), vec![Vec::new(); order.len()]);
        self.score(&sorted, |batch| {
            batch.into_iter().for_each(|(place, scores)| all[order[place]] = scores);
            Ok(())
        })?;
        Ok(all)
    }
}
