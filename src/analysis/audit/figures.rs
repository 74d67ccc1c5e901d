//! An audit's headline figures.

use std::collections::BTreeMap;

use serde::ser::{SerializeMap, Serializer};

use super::first_error::{FirstErrors, true_errors};
use super::fit::position_baseline;
use super::{Confusion, Solution, Step};
use crate::analysis::ranking::{Ranked, auc_statistic, pairs};
use crate::analysis::{Bootstrap, Estimate, Statistic};

/// What an audit measures, in the order that it is shown.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    FirstErrorF1,
    ErrorAccuracy,
    CleanAccuracy,
    BalancedAccuracy,
    BadRecall,
    GoodRecall,
    Accuracy,
    AlwaysGood,
    Kappa,
    Auc,
    BaselineAuc,
    WithinProblemAuc,
    BaselineWithinProblemAuc,
    SolutionAuc,
}

impl Metric {
    pub fn title(self) -> &'static str {
        match self {
            Self::FirstErrorF1 => "First-error F1",
            Self::ErrorAccuracy => "Exact first error",
            Self::CleanAccuracy => "Clean left alone",
            Self::BalancedAccuracy => "Balanced accuracy",
            Self::BadRecall => "Recall of bad steps",
            Self::GoodRecall => "Recall of good steps",
            Self::Accuracy => "Accuracy",
            Self::AlwaysGood => "  always-good baseline",
            Self::Kappa => "Cohen's κ",
            Self::Auc => "AUC",
            Self::BaselineAuc | Self::BaselineWithinProblemAuc => "  position baseline",
            Self::WithinProblemAuc => "AUC within a problem",
            Self::SolutionAuc => "AUC of whole solutions",
        }
    }

    pub fn is_about_first_errors(self) -> bool {
        self < Self::BalancedAccuracy
    }

    pub fn is_percentage(self) -> bool {
        self < Self::Kappa
    }

    /// Whether it is the same for every source.
    pub fn is_baseline(self) -> bool {
        matches!(self, Self::AlwaysGood | Self::BaselineAuc | Self::BaselineWithinProblemAuc)
    }

    /// Why it can have no value.
    fn lack(self) -> &'static str {
        match self {
            Self::FirstErrorF1 | Self::SolutionAuc => "it needs both clean and flawed solutions",
            Self::ErrorAccuracy => "the truth has no flawed solution",
            Self::CleanAccuracy => "the truth has no clean solution",
            Self::BadRecall => "the truth has no bad step",
            Self::GoodRecall => "the truth has no good step",
            Self::Accuracy | Self::AlwaysGood => "no step has both",
            Self::Kappa => "both sides have only one class",
            Self::BalancedAccuracy | Self::Auc | Self::BaselineAuc => "the truth has only one class",
            Self::WithinProblemAuc | Self::BaselineWithinProblemAuc => "no problem has both classes",
        }
    }
}

pub struct Figures {
    /// The steps with both a truth and a verdict, and the problems that they are from.
    pub steps: usize,
    pub problems: usize,
    /// The solutions whose first error the truth gives, and those among them that the source skips.
    pub first_error_solutions: usize,
    pub skipped_solutions: usize,
    pub confusion: Confusion,
    figures: BTreeMap<Metric, Figure>,
}

struct Figure {
    statistic: Statistic,
    estimate: Option<Estimate>,
}

/// A step with both a truth and a verdict.
struct Compared<'a> {
    solution: &'a Solution,
    index: usize,
    truth: f64,
    verdict: bool,
    value: f64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Terminal {
    Kept,
    LeftOut,
}

impl Terminal {
    /// Terminal steps come last, so leaving them out leaves the start of a solution.
    fn steps_of(self, solution: &Solution) -> &[Step] {
        let count = solution.steps.iter().take_while(|step| self == Self::Kept || !step.terminal).count();
        &solution.steps[..count]
    }
}

impl Figures {
    pub fn of(solutions: &[Solution], terminal: Terminal, bootstrap: &Bootstrap) -> Self {
        let mut compared = Vec::new();
        for solution in solutions {
            for (index, step) in terminal.steps_of(solution).iter().enumerate() {
                if let Some(((truth, verdict), value)) = step.compared().zip(step.value) {
                    compared.push(Compared { solution, index, truth, verdict, value });
                }
            }
        }
        let cells = compared.iter().map(|step| (step.solution.unit, Confusion::of(step.truth, step.verdict).cells()));
        let confusion = bootstrap.sums(cells);
        let values: Vec<_> = compared.iter().map(|step| step.value).collect();
        let places: Vec<_> = compared.iter().map(|step| (step.solution, step.index, step.truth)).collect();
        let [auc, within] = step_aucs(&compared, values, bootstrap);
        let [baseline_auc, baseline_within] = step_aucs(&compared, position_baseline(&places), bootstrap);
        let by_solution = solutions.iter().map(|solution| (solution.unit, terminal.steps_of(solution)));
        let first_errors = FirstErrors::of(by_solution.clone(), bootstrap);

        let statistics = [
            (Metric::FirstErrorF1, first_errors.f1),
            (Metric::ErrorAccuracy, first_errors.error_accuracy),
            (Metric::CleanAccuracy, first_errors.clean_accuracy),
            (Metric::BalancedAccuracy, Confusion::statistic(&confusion, Confusion::balanced_accuracy)),
            (Metric::BadRecall, Confusion::statistic(&confusion, Confusion::bad_recall)),
            (Metric::GoodRecall, Confusion::statistic(&confusion, Confusion::good_recall)),
            (Metric::Accuracy, Confusion::statistic(&confusion, Confusion::accuracy)),
            (Metric::AlwaysGood, bootstrap.share(compared.iter().map(|step| (step.solution.unit, step.truth)))),
            (Metric::Kappa, Confusion::statistic(&confusion, Confusion::kappa)),
            (Metric::Auc, auc),
            (Metric::BaselineAuc, baseline_auc),
            (Metric::WithinProblemAuc, within),
            (Metric::BaselineWithinProblemAuc, baseline_within),
            (Metric::SolutionAuc, auc_statistic(by_solution.filter_map(ranked_whole).collect(), bootstrap)),
        ];
        let estimated = |(metric, statistic)| (metric, Figure { estimate: bootstrap.estimate(&statistic), statistic });
        Self {
            steps: compared.len(),
            problems: compared.chunk_by(|a, b| a.solution.problem == b.solution.problem).count(),
            first_error_solutions: first_errors.solutions,
            skipped_solutions: first_errors.skipped,
            confusion: confusion.whole.into(),
            figures: statistics.into_iter().map(estimated).collect(),
        }
    }

    pub fn metrics(&self) -> impl Iterator<Item = Metric> {
        self.figures.keys().copied()
    }

    /// The error says why it has no value.
    pub fn get(&self, metric: Metric) -> Result<Estimate, &'static str> {
        let has_no_steps = self.steps == 0 && !metric.is_about_first_errors();
        self.figures[&metric].estimate.ok_or(if has_no_steps { "no step has both" } else { metric.lack() })
    }

    /// This source's figure less another's, which must be of the same solutions.
    pub fn lead_over(&self, other: &Self, metric: Metric, bootstrap: &Bootstrap) -> Option<Estimate> {
        bootstrap.difference(&self.figures[&metric].statistic, &other.figures[&metric].statistic)
    }
}

/// The AUC of these scores over all pairs of steps, and over the pairs within each problem.
fn step_aucs(steps: &[Compared], scores: Vec<f64>, bootstrap: &Bootstrap) -> [Statistic; 2] {
    let rank = |(step, score): (&Compared, f64)| Ranked {
        unit: step.solution.unit,
        score,
        good: step.truth,
        bad: 1.0 - step.truth,
    };
    let mut ranked: Vec<_> = steps.iter().zip(scores).map(rank).collect();
    let mut start = 0;
    let within = steps.chunk_by(|a, b| a.solution.problem == b.solution.problem).map(|problem| {
        let [right, wrong] = pairs(&mut ranked[start..start + problem.len()]);
        start += problem.len();
        (problem[0].solution.unit, [right, wrong, 0.0, 0.0])
    });
    let within = Statistic::new(&bootstrap.sums(within), |[right, wrong, ..]| right / (right + wrong));
    [auc_statistic(ranked, bootstrap), within]
}

/// A solution by its lowest step, as good if it is clean.
fn ranked_whole((unit, steps): (usize, &[Step])) -> Option<Ranked> {
    let score = steps.iter().filter_map(|step| step.value).reduce(f64::min)?;
    let errors = true_errors(steps);
    let share =
        |is_clean| errors.iter().filter(|error| error.index.is_none() == is_clean).map(|error| error.share).sum();
    Some(Ranked { unit, score, good: share(true), bad: share(false) })
}

/// Each figure is a field, with its interval under `intervals`, or if it has no value, the reason under `undefined`.
impl serde::Serialize for Figures {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut intervals = BTreeMap::new();
        let mut undefined = BTreeMap::new();
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("steps", &self.steps)?;
        map.serialize_entry("problems", &self.problems)?;
        map.serialize_entry("skipped_solutions", &self.skipped_solutions)?;
        for metric in self.metrics() {
            let estimate = self.get(metric);
            map.serialize_entry(&metric, &estimate.ok().map(|estimate| estimate.value))?;
            match estimate {
                Ok(estimate) => intervals.extend(estimate.interval().map(|interval| (metric, interval))),
                Err(reason) => undefined.extend([(metric, reason)]),
            }
        }
        map.serialize_entry("intervals", &intervals)?;
        map.serialize_entry("undefined", &undefined)?;
        map.serialize_entry("confusion", &self.confusion)?;
        map.end()
    }
}
