//! PPO's clipped objective, with advantages by GAE from a learned value, or by GRPO from a problem's other episodes.
//!
//! The value is a head on the policy's own output. Old log-probabilities come from the same forward pass as new ones.
//! Losses are means over a batch's tokens. The value's is not clipped.

use std::ops::Range;

use anyhow::Result;
use candle_core::Tensor;
use serde::{Deserialize, Serialize};

use super::{Learner, next_tokens};
use crate::model::{Network, Sequence};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Estimator {
    /// GAE, of each reward less the mean of its problem's. Problems whose episodes all end alike are not learnt from
    Relative,
    /// From a learned value alone, with the KL penalty in each token's reward, as in the paper
    Gae,
    /// From the rewards of the same problem's other episodes, with the KL penalty in the loss
    Grpo,
}

impl Estimator {
    pub fn has_value(self) -> bool {
        self != Self::Grpo
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Objective {
    pub estimator: Estimator,
    /// The one that the episodes were sampled at.
    pub temperature: f32,
    pub kl: f32,
    pub clip: f32,
    pub gamma: f32,
    pub lambda: f32,
    pub value_weight: f32,
}

pub struct Episode {
    /// It is read before each token that the policy wrote.
    pub sequence: Sequence,
    /// For each of those tokens.
    pub rewards: Vec<f32>,
    /// A problem's episodes are next to each other, and share this.
    pub group: usize,
}

/// An episode, and what the policy that wrote it made of each token.
pub struct Experience {
    sequence: Sequence,
    tokens: Vec<Token>,
}

#[derive(Debug, Clone, Copy, Default)]
struct Token {
    /// Its log-probability then, and under the starting model.
    old: f32,
    reference: f32,
    advantage: f32,
    /// What the value should have been.
    target: f32,
}

/// Means over a batch's tokens.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Progress {
    pub policy_loss: f64,
    pub value_loss: f64,
    /// The share whose gradient the clipping removed.
    pub clipped: f64,
    /// How far the ratio of new probability to old is from 1.
    pub moved: f64,
}

impl Experience {
    /// Estimates of the entropy and of the KL divergence from the starting model, in nats a token.
    pub fn entropy_and_kl(all: &[Self]) -> [f64; 2] {
        let tokens = || all.iter().flat_map(|one| &one.tokens);
        let mean =
            |of: fn(&Token) -> f32| tokens().map(|token| f64::from(of(token))).sum::<f64>() / tokens().count() as f64;
        [mean(|token| -token.old), mean(|token| token.old - token.reference)]
    }
}

impl Learner {
    pub fn experience(
        &self,
        reference: &Network,
        mut episodes: Vec<Episode>,
        objective: &Objective,
        mut tick: impl FnMut() -> Result<()>,
    ) -> Result<Vec<Experience>> {
        if objective.estimator == Estimator::Relative {
            episodes.chunk_by_mut(|a, b| a.group == b.group).for_each(centre);
        }
        let sequences = Vec::from_iter(episodes.iter().map(|episode| &episode.sequence));
        let logs = |network: &Network, range: Range<usize>, hidden: &Tensor| {
            network.log_probabilities(hidden, &next_tokens(sequences[range].iter().copied()), objective.temperature)
        };
        let own = |range, hidden: &Tensor| {
            let values =
                self.head.as_ref().map_or_else(|| Ok(vec![0.0; hidden.dim(0)?]), |head| head.forward(hidden))?;
            Ok(Vec::from_iter(logs(&self.network, range, hidden)?.into_iter().zip(values)))
        };
        let own = self.read(&self.network, &sequences, own, &mut tick)?;
        let starting = self.read(reference, &sequences, |range, hidden| logs(reference, range, hidden), &mut tick)?;
        let mut read = own
            .into_iter()
            .zip(starting)
            .map(|((old, value), reference)| (Token { old, reference, ..Token::default() }, value as f32));
        let totals = Vec::from_iter(
            episodes
                .chunk_by(|a, b| a.group == b.group)
                .flat_map(|group| standardised(group.iter().map(|episode| episode.rewards.iter().sum()).collect())),
        );
        let mut all = Vec::new();
        for (Episode { sequence, rewards, .. }, relative) in episodes.into_iter().zip(totals) {
            let (mut tokens, values): (Vec<_>, Vec<_>) = read.by_ref().take(rewards.len()).unzip();
            let penalised = rewards
                .iter()
                .zip(&tokens)
                .map(|(reward, token)| reward - objective.kl * (token.old - token.reference));
            let advantages = gae(&Vec::from_iter(penalised), &values, objective.gamma, objective.lambda);
            for ((token, advantage), value) in tokens.iter_mut().zip(advantages).zip(values) {
                token.advantage = if objective.estimator.has_value() { advantage } else { relative };
                token.target = advantage + value;
            }
            all.push(Experience { sequence, tokens });
        }
        if objective.estimator.has_value() {
            let whitened = standardised(all.iter().flat_map(|one| &one.tokens).map(|token| token.advantage).collect());
            all.iter_mut()
                .flat_map(|one| &mut one.tokens)
                .zip(whitened)
                .for_each(|(token, advantage)| token.advantage = advantage);
        }
        Ok(all)
    }

    /// Adds the batch's gradients.
    pub fn improve(
        &self,
        batch: &[Experience],
        objective: &Objective,
        tick: impl FnMut() -> Result<()>,
    ) -> Result<Progress> {
        let (sequences, mut progress) = (Vec::from_iter(batch.iter().map(|one| &one.sequence)), Progress::default());
        let share = (batch.iter().map(|one| one.tokens.len()).sum::<usize>() as f32).recip();
        let loss = |range: Range<usize>, hidden: &Tensor| {
            let (tokens, written) = (
                Vec::from_iter(batch[range.clone()].iter().flat_map(|one| &one.tokens)),
                next_tokens(sequences[range].iter().copied()),
            );
            let mut gradient = self.network.token_gradient(
                hidden,
                &written,
                objective.temperature,
                self.gradients(),
                |row, log| {
                    let (loss, slope, clipped) = objective.at(tokens[row], log);
                    progress.policy_loss += f64::from(share * loss);
                    progress.clipped += f64::from(share) * f64::from(clipped);
                    progress.moved += f64::from(share * (log - tokens[row].old).exp_m1().abs());
                    share * slope
                },
            )?;
            if let Some(head) = &self.head {
                let errors = Vec::from_iter(
                    head.forward(hidden)?.into_iter().zip(&tokens).map(|(value, token)| value as f32 - token.target),
                );
                progress.value_loss += errors.iter().map(|error| f64::from(share * error * error / 2.0)).sum::<f64>();
                let slopes = errors.iter().map(|error| objective.value_weight * share * error).collect();
                gradient =
                    (&gradient + head.backward(hidden, slopes, self.gradients())?.to_dtype(gradient.dtype())?)?;
            }
            Ok((progress.policy_loss + progress.value_loss, gradient))
        };
        self.accumulate(&sequences, loss, tick)?;
        Ok(progress)
    }
}

impl Objective {
    /// A token's loss at the log-probability `log`, its derivative there, and whether it was clipped.
    fn at(&self, token: &Token, log: f32) -> (f32, f32, bool) {
        let ratio = (log - token.old).exp();
        let [free, bounded] =
            [ratio, ratio.clamp(1.0 - self.clip, 1.0 + self.clip)].map(|ratio| -token.advantage * ratio);
        let (loss, slope, clipped) = if bounded > free { (bounded, 0.0, true) } else { (free, free, false) };
        // The estimate of the KL divergence that is never negative.
        let (gap, weight) = (token.reference - log, if self.estimator.has_value() { 0.0 } else { self.kl });
        let growth = gap.min(10.0).exp_m1();
        (loss + weight * (growth - gap), slope - weight * growth, clipped)
    }
}

/// Takes the mean reward of a problem's episodes off the end of each.
///
/// A new value head cannot tell a hard problem from an easy one, and that difference would drown the episodes' own.
fn centre(group: &mut [Episode]) {
    let mean = group.iter().flat_map(|episode| &episode.rewards).sum::<f32>() / group.len() as f32;
    group.iter_mut().filter_map(|episode| episode.rewards.last_mut()).for_each(|last| *last -= mean);
}

/// Generalised advantage estimation. The value after the last token is 0.
fn gae(rewards: &[f32], values: &[f32], gamma: f32, lambda: f32) -> Vec<f32> {
    let (mut advantages, mut next_value, mut next) = (vec![0.0; rewards.len()], 0.0, 0.0);
    for ((advantage, reward), &value) in advantages.iter_mut().zip(rewards).zip(values).rev() {
        *advantage = reward + gamma * next_value - value + gamma * lambda * next;
        (next_value, next) = (value, *advantage);
    }
    advantages
}

/// With mean 0 and deviation 1. Values that are all equal become 0.
fn standardised(values: Vec<f32>) -> Vec<f32> {
    let mean =
        |of: &dyn Fn(f64) -> f64| values.iter().map(|&value| of(value.into())).sum::<f64>() / values.len() as f64;
    let centre = mean(&|value| value);
    let deviation = mean(&|value| (value - centre).powi(2)).sqrt();
    values.iter().map(|&value| ((f64::from(value) - centre) / (deviation + 1e-4)) as f32).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_near(found: &[f32], expected: &[f32]) {
        assert!(
            found.len() == expected.len() && found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-3),
            "{found:?}"
        );
    }

    #[test]
    fn gae_is_the_discounted_sum_of_the_errors() {
        // The errors are 0 + 0.9 × 0.4 − 0.5, 0.2 + 0.9 × 0.8 − 0.4 and 1 − 0.8. Each later one is discounted by 0.45.
        let expected = [-0.14 + 0.45 * 0.52 + 0.45 * 0.45 * 0.2, 0.52 + 0.45 * 0.2, 0.2];
        assert_near(&gae(&[0.0, 0.2, 1.0], &[0.5, 0.4, 0.8], 0.9, 0.5), &expected);
        assert_near(&gae(&[0.0, 0.2, 1.0], &[0.5, 0.4, 0.8], 1.0, 1.0), &[0.7, 0.8, 0.2]);
    }

    #[test]
    fn centring_takes_the_problems_mean_off_each_last_token() {
        let episode = |rewards: &[f32]| Episode { sequence: Sequence::default(), rewards: rewards.to_vec(), group: 0 };
        let mut group = [episode(&[0.4, 0.0, 1.0]), episode(&[0.0, 0.2])];
        centre(&mut group);
        assert_near(&group.map(|episode| episode.rewards).concat(), &[0.4, 0.0, 0.2, 0.0, -0.6]);
    }

    #[test]
    fn only_a_move_past_the_clip_in_the_advantages_favour_loses_its_gradient() {
        let objective = Objective {
            estimator: Estimator::Gae,
            temperature: 1.0,
            kl: 0.1,
            clip: 0.2,
            gamma: 1.0,
            lambda: 1.0,
            value_weight: 0.0,
        };
        let at = |objective: Objective, ratio: f32, advantage| {
            let (loss, slope, _) =
                objective.at(&Token { old: -2.0, reference: -2.0, advantage, target: 0.0 }, ratio.ln() - 2.0);
            [loss, slope]
        };
        for (ratio, advantage, expected) in [
            (1.1, 2.0, [-2.2, -2.2]),
            (1.5, 2.0, [-2.4, 0.0]),
            (0.5, 2.0, [-1.0, -1.0]),
            (0.5, -2.0, [1.6, 0.0]),
            (1.5, -2.0, [3.0, 3.0]),
        ] {
            assert_near(&at(objective, ratio, advantage), &expected);
        }
        // At twice the starting probability, the penalty is ½ − 1 + ln 2, and its slope is ½.
        assert_near(&at(Objective { estimator: Estimator::Grpo, ..objective }, 2.0, 0.0), &[0.0193, 0.05]);
        assert_near(
            &[standardised(vec![1.0, 0.0, 0.0, 1.0]), standardised(vec![0.3; 2])].concat(),
            &[1.0, -1.0, -1.0, 1.0, 0.0, 0.0],
        );
    }
}
