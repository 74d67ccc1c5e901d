use super::*;
use crate::analysis::agreement::{Votes, agreement};
use crate::domain::Tally;

fn step(truth: bool, value: f64) -> Step {
    Step { truth: Some(truth), verdict: Some(value >= 0.5), value: Some(value), ..Step::default() }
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
    assert_near(figures.get("accuracy"), 0.6916666666666667);
    assert_near(figures.get("balanced_accuracy"), 0.6933466349474331);
    assert_near(figures.get("bad_recall"), 0.6987951807228916);
    assert_near(figures.get("kappa"), 0.3620231338458223);
    assert_near(figures.get("auc"), 0.8144424833090324);
    assert_near(figures.get("solution_auc"), 0.8385416666666666);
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
    assert_near(figures.get("first_error_f1"), 2.0 * (1.0 / 3.0) * 0.5 / (1.0 / 3.0 + 0.5));
    assert_near(figures.get("within_problem_auc"), 2.0 / 3.0);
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
    assert!((fit_thresholds(&Vec::from_iter((0..5).map(solution))).unwrap()[0] - 0.3).abs() < 1e-12);
    assert_eq!(fit_thresholds(&[solution(0)]), None);
}

/// 160 steps, about 17 of them bad, whose scores share a shift within each problem.
#[test]
fn intervals_cover_the_truth_95_times_in_100() {
    const NAMES: [&str; 5] = ["accuracy", "balanced_accuracy", "bad_recall", "kappa", "auc"];
    let study = |problems: usize, seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut solution = |unit| {
            let shift = random.f64() * 0.4;
            let mut one = |_| {
                let truth = random.f64() > 0.106;
                step(truth, shift + 0.6 * random.f64() + if truth { 0.18 } else { -0.12 })
            };
            Solution { unit, problem: unit, steps: (0..4).map(&mut one).collect(), ..Solution::default() }
        };
        Figures::of(&Vec::from_iter((0..problems).map(&mut solution)), true, &Bootstrap::new(problems, !seed))
    };
    let (population, studies) = (study(200_000, 0), Vec::from_iter((1..=600).map(|seed| study(40, seed))));
    for name in NAMES {
        let truth = population.get(name).unwrap().value;
        let covers = |study: &&Figures| {
            study.get(name).and_then(|one| one.interval()).is_some_and(|[low, high]| low <= truth && truth <= high)
        };
        let coverage = studies.iter().filter(covers).count() as f64 / studies.len() as f64;
        assert!((0.93..0.98).contains(&coverage), "{name}: {coverage}");
    }
}
