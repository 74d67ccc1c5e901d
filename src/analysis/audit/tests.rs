use super::*;
use crate::analysis::agreement::{Votes, agreement};
use crate::domain::Tally;

fn step(truth: bool, value: f64) -> Step {
    let verdict = Some(value >= 0.5);
    Step { truth: Some(truth.into()), verdict, first_error_verdict: verdict, value: Some(value), ..Step::default() }
}

/// One problem for each solution.
fn run(solutions: impl IntoIterator<Item = Vec<Step>>) -> Audit {
    let solution = |(unit, steps)| Solution { unit, problem: unit, steps, ..Solution::default() };
    let solutions = Vec::from_iter(solutions.into_iter().enumerate().map(solution));
    audit(&solutions, Some(std::convert::identity), &Bootstrap::new(solutions.len(), 0))
}

fn fixture_truth(index: usize) -> bool {
    index * index % 7 != 2 && index % 11 != 3
}

#[track_caller]
fn assert_near(estimate: Option<Estimate>, expected: f64) {
    assert!((estimate.unwrap().value - expected).abs() < 1e-12, "{estimate:?} is not {expected}");
}

/// The expected values are scikit-learn 1.10's.
#[test]
fn figures_match_scikit_learn() {
    let at =
        |index| step(fixture_truth(index), (index * 37 % 23 + 9 * usize::from(fixture_truth(index))) as f64 / 31.0);
    let figures = run((0..60).map(|solution| (4 * solution..4 * solution + 4).map(at).collect())).all;
    assert_near(figures.get(Metric::Accuracy).ok(), 0.6916666666666667);
    assert_near(figures.get(Metric::BalancedAccuracy).ok(), 0.6933466349474331);
    assert_near(figures.get(Metric::BadRecall).ok(), 0.6987951807228916);
    assert_near(figures.get(Metric::Kappa).ok(), 0.3620231338458223);
    assert_near(figures.get(Metric::Auc).ok(), 0.8144424833090324);
    assert_near(figures.get(Metric::SolutionAuc).ok(), 0.8385416666666666);
}

/// The expected values are those of `krippendorff` 0.9 and scikit-learn 1.10.
#[test]
fn reviewers_agreement_matches_the_python_packages() {
    let votes = |index: usize| {
        let voters = (0..3).filter(|reviewer| !(index + reviewer).is_multiple_of(reviewer + 3));
        let good =
            voters.map(|reviewer| (reviewer.to_string(), fixture_truth(index) ^ (index % (5 + 2 * reviewer) == 1)));
        (index / 4, Votes(good.collect()))
    };
    let found = agreement(&Vec::from_iter((0..240).map(votes)), &Bootstrap::new(60, 0));
    assert_near(found.alpha, 0.4498888664376641);
    assert_near(found.pairs[0].kappa, 0.38983050847457623);
    assert_eq!((found.pairs.len(), found.pairs[0].steps), (3, 120));
}

#[test]
fn first_errors_must_be_exact_and_pairs_within_a_problem_stay_there() {
    let [good, bad, false_alarm, missed] = [step(true, 0.9), step(false, 0.1), step(true, 0.2), step(false, 0.95)];
    let unjudged = Step { truth: None, ..bad };
    let flawed = [vec![good, bad, unjudged], vec![false_alarm, bad], vec![good, missed, unjudged]];
    let figures = run(flawed.into_iter().chain([vec![good, good], vec![good, false_alarm]])).all;
    assert_near(figures.get(Metric::FirstErrorF1).ok(), 2.0 * (1.0 / 3.0) * 0.5 / (1.0 / 3.0 + 0.5));
    assert_near(figures.get(Metric::WithinProblemAuc).ok(), 2.0 / 3.0);
    assert_eq!(figures.steps, 10);
}

#[test]
fn fewer_rollouts_follow_from_the_counts() {
    let with = |truth, basis| vec![Step { basis, ..step(truth, 1.0) }];
    let third = StepLabel::StoppedEarly(Tally { correct: 1, wrong: 2, ..Tally::default() });
    let found =
        run([with(true, StepLabel::Sampled(Tally { correct: 1, wrong: 3, ..Tally::default() })), with(true, third)]);
    let accuracies = Vec::from_iter(found.by_n.iter().map(|at| (at.n, at.rates.accuracy.unwrap().value)));
    assert_eq!(accuracies, [(1, 0.125), (2, 0.25), (4, 1.0)]);
}

#[test]
fn one_class_gives_a_reason_and_no_number() {
    let json = serde_json::to_value(run([vec![step(true, 0.9)], vec![step(true, 0.8)]])).unwrap();
    assert_eq!((&json["accuracy"], &json["auc"], &json["kappa"]), (&1.0.into(), &().into(), &().into()));
    assert_eq!(json["undefined"]["balanced_accuracy"], "the truth has only one class");
    assert!(json["intervals"]["accuracy"][0].as_f64().unwrap() < 0.5, "two steps must not claim certainty");
}

#[test]
fn a_threshold_is_fitted_on_other_problems() {
    // The first fold alone has its classes on either side of 0.9.
    let solution = |unit: usize| {
        let middle = if unit == 0 { 0.9 } else { 0.3 };
        Solution { unit, steps: vec![step(false, middle - 0.05), step(true, middle + 0.05)], ..Solution::default() }
    };
    assert!((Thresholds::fit(&Vec::from_iter((0..5).map(solution))).unwrap().for_steps[0] - 0.3).abs() < 1e-12);
    assert!(Thresholds::fit(&[solution(0)]).is_none());
}

#[test]
fn a_skipped_solution_is_a_miss() {
    let [good, bad] = [step(true, 0.9), step(false, 0.1)];
    let skipped = |step| Step { verdict: None, first_error_verdict: None, value: None, ..step };
    let figures = run([vec![good, bad], vec![good, good], vec![skipped(good), skipped(bad)], vec![skipped(good)]]).all;
    for metric in [Metric::FirstErrorF1, Metric::ErrorAccuracy, Metric::CleanAccuracy] {
        assert_near(figures.get(metric).ok(), 0.5);
    }
    assert_eq!((figures.skipped_solutions, figures.problems), (2, 2));
}

#[test]
fn a_disputed_step_counts_by_the_share_of_each_verdict() {
    let [good, bad] = [step(true, 0.9), step(false, 0.1)];
    let found = run([vec![good, bad], vec![Step { truth: Some(0.5), ..good }, good]]);
    assert_eq!((found.disputed, found.all.confusion.cells()), (1, [2.5, 0.0, 0.5, 1.0]));
    assert_near(found.all.get(Metric::ErrorAccuracy).ok(), 1.0 / 1.5);
    assert_near(found.all.get(Metric::CleanAccuracy).ok(), 1.0);
}

#[test]
fn the_first_error_threshold_is_the_best_of_all() {
    let mut random = fastrand::Rng::with_seed(2);
    let mut solution = |unit| {
        let error = random.usize(..8);
        let score = |index| f64::from(random.u8(..12)) / 20.0 + if index < error { 0.3 } else { 0.0 };
        let steps = (0..4).map(score).enumerate().map(|(index, value)| step(index < error, value)).collect();
        Solution { unit, problem: unit, steps, ..Solution::default() }
    };
    let mut solutions: Vec<_> = (0..50).map(&mut solution).collect();
    let best = best_first_error_threshold(solutions.iter()).unwrap();
    let bootstrap = Bootstrap::new(50, 0);
    let mut f1_at = |threshold| {
        Thresholds::fixed(threshold).apply(&mut solutions);
        Figures::of(&solutions, Terminal::Kept, &bootstrap).get(Metric::FirstErrorF1).unwrap().value
    };
    let highest = (0..40).map(|point| f1_at(f64::from(point) / 40.0 + 0.01)).fold(0.0, f64::max);
    assert!(highest > 0.3 && (f1_at(best) - highest).abs() < 1e-12, "{best}: {highest}");
}
