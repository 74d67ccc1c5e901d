//! Draws without replacement, and Fisher's exact test on two steps' rollouts.

use crate::domain::Tally;

/// The chance that `after` has this few successes or fewer, if both steps have one success rate.
pub fn drop_p_value(before: Tally, after: Tally) -> f64 {
    let successes = before.correct + after.correct;
    let ways = |late: u32| ln_choose(after.decided(), late) + ln_choose(before.decided(), successes - late);
    let all = ln_choose(before.decided() + after.decided(), successes);
    (0..=after.correct).map(|late| (ways(late) - all).exp()).sum::<f64>().min(1.0)
}

/// The chance that `n` of `all` things, drawn without replacement, include none of `some`.
pub fn chance_of_none(all: usize, some: usize, n: usize) -> f64 {
    (0..n.min(all)).map(|drawn| (all - some).saturating_sub(drawn) as f64 / (all - drawn) as f64).product()
}

fn ln_choose(n: u32, k: u32) -> f64 {
    if k > n { f64::NEG_INFINITY } else { (0..k).map(|i| (f64::from(n - i) / f64::from(k - i)).ln()).sum() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn p_values_match_the_hypergeometric_tail() {
        let of = |correct, total: u32| Tally { correct, wrong: total - correct, ..Tally::default() };
        // C(8,4)/C(16,4), then 1/2, then (C(8,7) + 8 C(8,6))/C(16,7).
        for (before, after, expected) in [(4, 0, 70.0 / 1820.0), (1, 0, 0.5), (6, 1, 232.0 / 11440.0), (0, 0, 1.0)] {
            assert!((drop_p_value(of(before, 8), of(after, 8)) - expected).abs() < 1e-12);
        }
    }
}
