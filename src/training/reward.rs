//! From a solution's scores and outcome to a reward at each of its tokens.

use serde::{Deserialize, Serialize};

/// How sharply the minimum form picks out the lowest score.
const SOFTNESS: f64 = 0.1;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Form {
    /// 1 for a right answer, plus a share of the minimum form. A solution with no answer gets nothing
    Mix,
    /// Each step gets its score, as in the paper. It pays a policy for padding its solutions
    Sum,
    /// Each score is weighted so that the return is about the lowest (PURE). It pays a policy for stopping early
    Min,
}

/// What a solution earns.
#[derive(Debug, Clone, PartialEq)]
pub struct Rewards {
    /// For each step, or none.
    pub steps: Vec<f64>,
    /// For the solution as a whole.
    pub end: f64,
}

impl Rewards {
    /// `correct` is `None` if it states no answer. `share` is the scores' weight in the mix.
    pub fn of(form: Form, share: f64, scores: &[f64], by_step: bool, correct: Option<bool>) -> Self {
        let lowest = scores.iter().copied().fold(f64::INFINITY, f64::min);
        let weight = |score: &f64| ((lowest - score) / SOFTNESS).exp();
        let total: f64 = scores.iter().map(weight).sum();
        let reward = |score: &f64| match form {
            Form::Sum => *score,
            Form::Min => score * weight(score) / total,
            Form::Mix => correct.map_or(0.0, |_| share * score * weight(score) / total),
        };
        let (shaped, outcome) = (scores.iter().map(reward), f64::from(form == Form::Mix && correct == Some(true)));
        match by_step {
            true => Self { steps: shaped.collect(), end: outcome },
            false => Self { steps: Vec::new(), end: outcome + shaped.sum::<f64>() },
        }
    }

    pub fn total(&self) -> f64 {
        self.steps.iter().sum::<f64>() + self.end
    }

    /// A step's reward goes to the token that completes it, and the solution's to the last token.
    ///
    /// `steps` and `tokens` are where each of those ends in the text, in bytes.
    pub fn by_token(&self, steps: impl IntoIterator<Item = usize>, tokens: &[usize]) -> Vec<f32> {
        let (mut rewards, last) = (vec![0.0; tokens.len()], tokens.len() - 1);
        for (reward, end) in self.steps.iter().zip(steps) {
            rewards[tokens.iter().position(|&token| token >= end).unwrap_or(last)] += *reward as f32;
        }
        rewards[last] += self.end as f32;
        rewards
    }

    /// For showing: one for each of `count` steps, the last of which has the solution's too.
    pub fn by_step(&self, count: usize) -> Vec<f64> {
        (0..count)
            .map(|index| self.steps.get(index).unwrap_or(&0.0) + if index + 1 == count { self.end } else { 0.0 })
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::Splitter;

    /// Steps earn 1, 2, 4 and so on, and the solution 100.
    fn placed(tokens: &[&str]) -> Vec<f32> {
        let steps = Splitter::Lines.split(&tokens.concat());
        let ends = Vec::from_iter((1..=tokens.len()).map(|count| tokens[..count].concat().len()));
        Rewards { steps: (0..steps.len()).map(|step| f64::from(1 << step)).collect(), end: 100.0 }
            .by_token(steps.ends(), &ends)
    }

    #[test]
    fn rewards_land_on_the_token_that_completes_their_step() {
        // The empty token is the one that ends the turn.
        assert_eq!(placed(&["a", " b", "\n", "c", "\n\n", "d", "\n", ""]), [0.0, 1.0, 0.0, 2.0, 0.0, 4.0, 0.0, 100.0]);
        assert_eq!(placed(&["a", "\n", "b", ""]), [1.0, 0.0, 2.0, 100.0], "no final newline");
        assert_eq!(placed(&["a", "\n", "b", " an"]), [1.0, 0.0, 0.0, 102.0], "truncated");
        assert_eq!(placed(&["a", ".\nb", ".\nc\nd", "."]), [0.0, 1.0, 6.0, 108.0], "tokens that span steps' ends");
    }

    #[test]
    fn the_forms_give_the_sum_the_lowest_and_a_mix_with_the_outcome() {
        let total = |form, correct| (Rewards::of(form, 0.5, &[0.9, 0.2, 0.8], true, correct).total() * 100.0).round();
        assert_eq!([total(Form::Sum, Some(true)), total(Form::Min, Some(true))], [190.0, 20.0]);
        assert_eq!([Some(true), Some(false), None].map(|correct| total(Form::Mix, correct)), [110.0, 10.0, 0.0]);
        assert_eq!(Rewards::of(Form::Sum, 0.5, &[0.7], false, None), Rewards { steps: Vec::new(), end: 0.7 });
        assert_eq!(Rewards::of(Form::Mix, 0.5, &[], false, Some(true)).by_step(2), [0.0, 1.0]);
    }
}
