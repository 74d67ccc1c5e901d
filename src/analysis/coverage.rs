//! Simulates each kind of interval that the product prints, to see how often it holds the truth and how wide it is.

use std::collections::BTreeMap;

use fastrand::Rng;
use rayon::prelude::*;

use super::agreement::{Votes, agreement};
use super::audit::{Figures, Metric, Solution, Step, Terminal};
use super::verify::{Method, Pool};
use super::{Bootstrap, Estimate};

const SIZES: [usize; 4] = [4, 20, 100, 600];
/// A study this large gives the true values.
const POPULATION: usize = 300_000;
const STUDIES: u64 = 1000;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Scenario {
    Ordinary,
    /// Failures, wins and bad steps are rare.
    Rare,
    /// Problems come in groups of up to four twins, which are easy or hard together.
    Clustered,
}

/// A simulated problem: its group, and how hard that is from 0 to 1.
struct Problem {
    unit: usize,
    difficulty: f64,
}

type Estimates = Vec<(String, Option<Estimate>)>;

fn draw_problems(count: usize, scenario: Scenario, random: &mut Rng) -> Vec<Problem> {
    let mut problems = Vec::new();
    for unit in 0.. {
        let twins = if scenario == Scenario::Clustered { random.usize(1..=4) } else { 1 };
        let difficulty = random.f64();
        problems.extend((0..twins).map(|_| Problem { unit, difficulty }));
        if problems.len() >= count {
            break;
        }
    }
    problems.truncate(count);
    problems
}

/// Prints a table under `--nocapture`. `study` is given the problems of one study.
fn assert_covers(study: impl Fn(&[Problem], Scenario, &mut Rng, &Bootstrap) -> Estimates + Sync) {
    let mut faults = Vec::new();
    for scenario in [Scenario::Ordinary, Scenario::Rare, Scenario::Clustered] {
        let run = |size, seed, bootstrap: &Bootstrap| {
            let mut random = Rng::with_seed(seed);
            study(&draw_problems(size, scenario, &mut random), scenario, &mut random, bootstrap)
        };
        let truths: BTreeMap<_, _> = run(POPULATION, u64::MAX, &Bootstrap::new(POPULATION, 0)).into_iter().collect();
        for size in SIZES {
            let bootstrap = Bootstrap::new(size, 0);
            let studies: Vec<_> = (0..STUDIES).into_par_iter().map(|seed| run(size, seed, &bootstrap)).collect();
            for (name, truth) in &truths {
                let truth = truth.expect("the population has every figure").value;
                let own = studies.iter().flatten().filter(|(own_name, _)| own_name == name);
                let estimates: Vec<_> = own.filter_map(|(_, estimate)| *estimate).collect();
                let intervals: Vec<_> = estimates.iter().filter_map(Estimate::interval).collect();
                // Four problems with rare errors seldom give a figure that needs both classes.
                if intervals.len() < 50 && size < 100 {
                    continue;
                }
                let covering = intervals.iter().filter(|[low, high]| (*low..=*high).contains(&truth));
                let coverage = covering.count() as f64 / intervals.len() as f64;
                let width = intervals.iter().map(|[low, high]| high - low).sum::<f64>() / intervals.len() as f64;
                let excess = width / needed_width(&estimates, truth);
                let line = format!("{name}, {scenario:?}, {size} problems: covers {coverage:.3}, {excess:.2} as wide");
                println!("{line}");
                // This one rests on a handful of problems, where agreeing with the sign test costs more width.
                let widest = if (&**name, scenario) == ("best of 8 over vote", Scenario::Rare) { 1.55 } else { 1.25 };
                if coverage < 0.93 || (size == 600 && excess > widest) {
                    faults.push(line);
                }
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// The width of a 95% interval by the normal law, for someone who knew the estimates' true error.
fn needed_width(estimates: &[Estimate], truth: f64) -> f64 {
    let squares = estimates.iter().map(|estimate| (estimate.value - truth).powi(2));
    2.0 * 1.96 * (squares.sum::<f64>() / estimates.len() as f64).sqrt()
}

#[test]
fn shares_and_paired_differences() {
    assert_covers(|problems, scenario, random, bootstrap| {
        let mut solve = |problem: &Problem| {
            let (solves, wins, loses) = match scenario {
                Scenario::Rare => (0.98, 0.9, 0.004),
                _ => (1.0 - problem.difficulty, 0.5 * problem.difficulty, 0.1),
            };
            let before = random.f64() < solves;
            let after = before != (random.f64() < if before { loses } else { wins });
            (problem.unit, f64::from(before), f64::from(after))
        };
        let solved: Vec<_> = problems.iter().map(&mut solve).collect();
        let changes = solved.iter().map(|&(unit, before, after)| (unit, after - before));
        vec![
            ("share".to_owned(), bootstrap.mean(solved.iter().map(|&(unit, before, _)| (unit, before)))),
            ("paired difference".to_owned(), bootstrap.mean_difference(changes)),
        ]
    });
}

#[test]
fn best_of_n() {
    assert_covers(|problems, scenario, random, bootstrap| {
        let mut pool = |problem: &Problem| {
            let is_rarely_solved = scenario == Scenario::Rare && problem.difficulty > 0.06;
            let solves = if is_rarely_solved { 0.0 } else { (1.0 - problem.difficulty).min(0.6) };
            let correct: Vec<_> = (0..8).map(|_| random.f64() < solves).collect();
            let answers = correct.iter().map(|&correct| Some(if correct { 0 } else { random.usize(1..4) })).collect();
            let scores = correct.iter().map(|&correct| 0.7 * random.f64() + 0.3 * f64::from(correct)).collect();
            Pool { correct, answers, scores: vec![scores], seed: 0 }
        };
        let pools: Vec<_> = problems.iter().map(|problem| (problem.unit, pool(problem))).collect();
        let best = |pool: &Pool, n| pool.accuracy(Method::Best, Some(0), n);
        let gains = pools.iter().map(|(unit, pool)| (*unit, best(pool, 8) - pool.accuracy(Method::Vote, None, 8)));
        vec![
            ("best of 4".to_owned(), bootstrap.mean(pools.iter().map(|(unit, pool)| (*unit, best(pool, 4))))),
            ("best of 8 over vote".to_owned(), bootstrap.mean_difference(gains)),
        ]
    });
}

/// Two sources' views of one solution of five steps, of which the truth has those up to the first error.
fn audited(number: usize, problem: &Problem, scenario: Scenario, random: &mut Rng) -> [Solution; 2] {
    let error_rate = if scenario == Scenario::Rare { 0.02 } else { 0.3 * problem.difficulty };
    let mut sources = [(); 2].map(|()| Solution { unit: problem.unit, problem: number, ..Solution::default() });
    for _ in 0..5 {
        let is_good = random.f64() > error_rate;
        let shared = 0.15 * (1.0 - problem.difficulty) + 0.35 * random.f64();
        for (source, skill) in sources.iter_mut().zip([0.33, 0.25]) {
            let value = shared + 0.25 * random.f64() + if is_good { skill } else { 0.1 };
            let verdict = Some(value >= 0.5);
            let (truth, value) = (Some(f64::from(is_good)), Some(value));
            source.steps.push(Step { truth, verdict, first_error_verdict: verdict, value, ..Step::default() });
        }
        if !is_good {
            break;
        }
    }
    sources
}

#[test]
fn audits_and_their_paired_differences() {
    assert_covers(|problems, scenario, random, bootstrap| {
        let both = problems.iter().enumerate().map(|(number, problem)| audited(number, problem, scenario, random));
        let (first, second): (Vec<_>, Vec<_>) = both.map(|[first, second]| (first, second)).unzip();
        let [first, second] = [first, second].map(|solutions| Figures::of(&solutions, Terminal::Kept, bootstrap));
        // The baselines that are fitted to the sample have no one true value.
        let is_fitted = |metric: &Metric| metric.is_baseline() && *metric != Metric::AlwaysGood;
        let metrics = first.metrics().filter(|metric| !is_fitted(metric));
        let alone = metrics.map(|metric| (format!("{metric:?}"), first.get(metric).ok()));
        let paired = [Metric::FirstErrorF1, Metric::BalancedAccuracy, Metric::Kappa, Metric::Auc]
            .map(|metric| (format!("{metric:?}, paired"), first.lead_over(&second, metric, bootstrap)));
        alone.chain(paired).collect()
    });
}

#[test]
fn agreement_between_reviewers() {
    assert_covers(|problems, scenario, random, bootstrap| {
        let mut steps = Vec::new();
        for problem in problems.iter().flat_map(|problem| [problem; 4]) {
            let (error_rate, slip_rate) = match scenario {
                Scenario::Rare => (0.03, 0.01),
                _ => (0.3 * problem.difficulty, 0.1 * problem.difficulty),
            };
            let is_good = random.f64() > error_rate;
            let votes = ["a", "b"].map(|reviewer| (reviewer.to_owned(), is_good != (random.f64() < slip_rate)));
            steps.push((problem.unit, Votes(votes.into())));
        }
        let found = agreement(&steps, bootstrap);
        vec![
            ("agreement".to_owned(), found.pairs[0].agreement),
            ("kappa".to_owned(), found.pairs[0].kappa),
            ("alpha".to_owned(), found.alpha),
        ]
    });
}
