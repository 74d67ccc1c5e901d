//! How often each way of choosing among n solutions gives a right answer.

use serde::Serialize;

use super::fisher::chance_of_none;

/// About this many of a problem's solutions are drawn, in all, for each n.
const DRAWN: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    #[serde(rename = "pass@1")]
    Pass,
    Vote,
    Best,
    Weighted,
    Oracle,
}

impl Method {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pass => "pass@1",
            Self::Vote => "vote",
            Self::Best => "best",
            Self::Weighted => "weighted",
            Self::Oracle => "oracle",
        }
    }

    /// Every method, with the index of its source of scores if it takes one.
    pub fn all(sources: usize) -> Vec<(Self, Option<usize>)> {
        let scored = (0..sources).flat_map(|source| [Self::Best, Self::Weighted].map(|method| (method, Some(source))));
        [(Self::Pass, None), (Self::Vote, None)].into_iter().chain(scored).chain([(Self::Oracle, None)]).collect()
    }
}

/// One problem's solutions, in an order that follows from their content.
#[derive(Debug, Clone, Default)]
pub struct Pool {
    pub correct: Vec<bool>,
    /// Equivalent answers share a number, which is below the pool's size. `None` casts no vote.
    pub answers: Vec<Option<usize>>,
    /// By source, then by solution. From 0 to 1.
    pub scores: Vec<Vec<f64>>,
    /// Decides the subsets.
    pub seed: u64,
}

/// The powers of two below `largest`, and `largest`.
pub fn sizes(largest: usize) -> Vec<usize> {
    (0..usize::BITS).map(|power| 1 << power).take_while(|&n| n < largest).chain([largest]).collect()
}

impl Pool {
    /// The chance of a right answer from `n` solutions drawn at random, or from all if there are fewer.
    pub fn accuracy(&self, method: Method, source: Option<usize>, n: usize) -> f64 {
        let (all, right) = (self.correct.len(), self.correct.iter().filter(|&&correct| correct).count());
        let scores = source.map(|source| &self.scores[source][..]);
        match (method, scores) {
            _ if right == 0 => 0.0,
            (Method::Oracle, _) => 1.0 - chance_of_none(all, right, n),
            (Method::Vote | Method::Weighted, _) => self.vote(scores, n.min(all)),
            (Method::Best, Some(scores)) => self.best(scores, n),
            (Method::Pass | Method::Best, _) => right as f64 / all as f64,
        }
    }

    /// Exact: the winner comes from the highest run of equal scores that has any member drawn.
    ///
    /// As in a vote, a solution with no answer cannot beat one that has an answer.
    fn best(&self, scores: &[f64], n: usize) -> f64 {
        let ranks =
            scores.iter().zip(&self.answers).map(|(&score, answer)| answer.map_or(f64::NEG_INFINITY, |_| score));
        let mut ranked: Vec<_> = ranks.zip(&self.correct).collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        let (mut passed, mut unbeaten, mut accuracy) = (0, 1.0, 0.0);
        for tied in ranked.chunk_by(|a, b| a.0 == b.0) {
            // Drawing n and missing these is as likely as placing these and missing the n.
            let missed = chance_of_none(scores.len() - passed, n.min(scores.len() - passed), tied.len());
            let right = tied.iter().filter(|(_, correct)| **correct).count() as f64 / tied.len() as f64;
            accuracy += unbeaten * (1.0 - missed) * right;
            (passed, unbeaten) = (passed + tied.len(), unbeaten * missed);
        }
        accuracy
    }

    /// The mean over seeded subsets. Each shuffle is cut into as many as fit, and every method sees the same ones.
    fn vote(&self, weights: Option<&[f64]>, n: usize) -> f64 {
        let (all, mut random) = (self.correct.len(), fastrand::Rng::with_seed(self.seed));
        let shuffles = if n == 1 || n == all { 1 } else { DRAWN.div_ceil(all) };
        let (mut order, mut tally, mut total) = (Vec::from_iter(0..all), Tally::new(all), 0.0);
        for _ in 0..shuffles {
            random.shuffle(&mut order);
            for subset in order.chunks_exact(n) {
                for (&index, answer) in subset.iter().filter_map(|index| Some((index, self.answers[*index]?))) {
                    tally.add(answer, weights.map_or(1.0, |weights| weights[index]), self.correct[index]);
                }
                total += tally.settle();
            }
        }
        total / (shuffles * (all / n)) as f64
    }
}

struct Tally {
    /// By answer: its weight, its votes, and how many of those are correct.
    answers: Vec<(f64, u32, u32)>,
    given: Vec<usize>,
}

impl Tally {
    fn new(answers: usize) -> Self {
        Self { answers: vec![(0.0, 0, 0); answers], given: Vec::new() }
    }

    fn add(&mut self, answer: usize, weight: f64, correct: bool) {
        let (sum, votes, right) = &mut self.answers[answer];
        self.given.extend((*votes == 0).then_some(answer));
        (*sum, *votes, *right) = (*sum + weight, *votes + 1, *right + u32::from(correct));
    }

    /// The chance that the heaviest answer is right, with a tie at its expected value. It starts the tally afresh.
    fn settle(&mut self) -> f64 {
        let heaviest = self.given.iter().map(|&answer| self.answers[answer].0).fold(0.0, f64::max);
        let (mut tied, mut chance) = (0, 0.0);
        for answer in self.given.drain(..) {
            let (sum, votes, right) = std::mem::take(&mut self.answers[answer]);
            // The same weights in another order can differ in their sum's last bits.
            if sum >= heaviest * (1.0 - 1e-12) {
                (tied, chance) = (tied + 1, chance + f64::from(right) / f64::from(votes));
            }
        }
        chance / f64::from(tied.max(1))
    }
}

#[cfg(test)]
mod tests {
    use super::Method::*;
    use super::*;

    fn pool() -> Pool {
        Pool {
            correct: vec![true, true, false, false, false, false],
            answers: vec![Some(0), Some(0), Some(1), Some(1), Some(2), None],
            scores: vec![vec![0.9, 0.2, 0.9, 0.1, 0.5, 0.95]],
            seed: 1,
        }
    }

    #[test]
    fn ties_count_at_their_expected_value_and_no_answer_casts_no_vote() {
        let whole = Method::all(1).into_iter().map(|(method, source)| pool().accuracy(method, source, 6));
        assert_eq!(whole.collect::<Vec<_>>(), [1.0 / 3.0, 0.5, 0.5, 1.0, 1.0]);
    }

    #[test]
    fn smaller_n_matches_the_mean_over_every_subset() {
        let pool = pool();
        for (n, (method, source)) in (1..6).flat_map(|n| Method::all(1).into_iter().map(move |method| (n, method))) {
            let subsets = (0..64u32).filter(|bits| bits.count_ones() == n).map(|bits| {
                let kept = Vec::from_iter((0..6).filter(|index| bits >> index & 1 == 1));
                let answers =
                    kept.iter().map(|&index| kept.iter().position(|&first| pool.answers[first] == pool.answers[index]));
                Pool {
                    correct: kept.iter().map(|&index| pool.correct[index]).collect(),
                    answers: answers.zip(&kept).map(|(first, &index)| pool.answers[index].and(first)).collect(),
                    scores: vec![kept.iter().map(|&index| pool.scores[0][index]).collect()],
                    seed: 0,
                }
            });
            let all = Vec::from_iter(subsets.map(|subset| subset.accuracy(method, source, 6)));
            let error = pool.accuracy(method, source, n as usize) - all.iter().sum::<f64>() / all.len() as f64;
            let sampled = n > 1 && matches!(method, Vote | Weighted);
            assert!(error.abs() < if sampled { 0.04 } else { 1e-12 }, "{method:?} at {n}: {error}");
        }
    }
}
