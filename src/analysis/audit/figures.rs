//! An audit's headline figures.

use serde::ser::{SerializeMap, Serializer};

use super::fit::position_baseline;
use super::{Confusion, Solution, Step};
use crate::analysis::ranking::{Ranked, auc_estimate, pairs};
use crate::analysis::{Bootstrap, Estimate};

const ONE_CLASS: &str = "the truth has only one class";

#[derive(Debug)]
pub struct Figures {
    /// Those with both a truth and a verdict.
    pub steps: usize,
    pub confusion: Confusion,
    pub figures: Vec<Figure>,
}

#[derive(Debug)]
pub struct Figure {
    /// Its field in JSON.
    pub name: &'static str,
    pub title: &'static str,
    /// Or why there is none.
    pub estimate: Result<Estimate, &'static str>,
}

impl Figures {
    pub(super) fn of(solutions: &[Solution], terminal: bool, bootstrap: &Bootstrap) -> Self {
        // Terminal steps come last, so leaving them out leaves the start of a solution.
        fn kept(solution: &Solution, terminal: bool) -> &[Step] {
            &solution.steps[..solution.steps.iter().take_while(|step| terminal || !step.terminal).count()]
        }
        let each = || solutions.iter().map(|solution| (solution, kept(solution, terminal)));
        let compared = || {
            let steps = each().flat_map(|(solution, steps)| {
                steps.iter().enumerate().map(move |(index, step)| (solution, index, step))
            });
            steps.filter_map(|(solution, index, step)| Some((solution, index, step.compared()?, step.value?)))
        };
        let cells = bootstrap
            .counts(compared().map(|(one, _, (truth, verdict), _)| (one.unit, Confusion::of(truth, verdict).cells())));
        let from_cells = |figure: fn(Confusion) -> f64| cells.estimate(|cells| figure(cells.into()));
        let places = Vec::from_iter(compared().map(|(solution, index, (truth, _), _)| (solution, index, truth)));
        let ranking = |scores: Vec<f64>| {
            let ranked =
                places.iter().zip(scores).map(|(&(one, _, good), score)| Ranked { unit: one.unit, score, good });
            let (mut ranked, mut first) = (Vec::from_iter(ranked), 0);
            let within = places.chunk_by(|a, b| a.0.problem == b.0.problem).map(|problem| {
                first += problem.len();
                (problem[0].0.unit, pairs(&mut ranked[first - problem.len()..first]))
            });
            let within = bootstrap.sums(within).estimate(|[right, all]| right / all);
            (auc_estimate(ranked, bootstrap), within)
        };
        let ((auc, within), (baseline, baseline_within)) =
            (ranking(compared().map(|(.., value)| value).collect()), ranking(position_baseline(&places)));
        let whole = each().filter_map(|(solution, steps)| {
            let score = steps.iter().filter_map(|step| step.value).reduce(f64::min)?;
            Some(Ranked { unit: solution.unit, score, good: first_error(steps)?.is_none() })
        });
        let found = bootstrap
            .counts(each().filter_map(|(solution, steps)| Some((solution.unit, finds_first_error(steps)?.cells()))));
        let f1 = found.estimate(|cells| {
            let (clean, flawed) = (Confusion::from(cells).good_recall(), Confusion::from(cells).bad_recall());
            2.0 * clean * flawed / (clean + flawed).max(f64::MIN_POSITIVE)
        });
        let (mixed, flawed) = ("no problem has both classes", "it needs both clean and flawed solutions");
        let figures = [
            ("balanced_accuracy", "Balanced accuracy", from_cells(Confusion::balanced_accuracy), ONE_CLASS),
            ("bad_recall", "Recall of bad steps", from_cells(Confusion::bad_recall), "the truth has no bad step"),
            ("good_recall", "Recall of good steps", from_cells(Confusion::good_recall), "the truth has no good step"),
            ("accuracy", "Accuracy", from_cells(Confusion::accuracy), ""),
            ("always_good", "  of calling all good", from_cells(Confusion::always_good), ""),
            ("kappa", "Cohen's κ", from_cells(Confusion::kappa), "both sides have only one class"),
            ("auc", "AUC", auc, ONE_CLASS),
            ("baseline_auc", "  of position and length", baseline, ONE_CLASS),
            ("within_problem_auc", "AUC within a problem", within, mixed),
            ("baseline_within_problem_auc", "  of position and length", baseline_within, mixed),
            ("solution_auc", "AUC of whole solutions", auc_estimate(whole.collect(), bootstrap), flawed),
            ("first_error_f1", "First-error F1", f1, flawed),
        ];
        let figure = |(name, title, estimate, lack): (_, _, Option<Estimate>, _)| Figure {
            name,
            title,
            estimate: estimate.ok_or(if places.is_empty() { "no step has both" } else { lack }),
        };
        Self { steps: places.len(), confusion: cells.whole.into(), figures: figures.map(figure).into() }
    }

    pub fn get(&self, name: &str) -> Option<Estimate> {
        self.figures.iter().find(|figure| figure.name == name)?.estimate.ok()
    }
}

/// By the truth: the index of the first bad step, or `Some(None)` if all are good. `None` if it does not say.
fn first_error(steps: &[Step]) -> Option<Option<usize>> {
    match steps.iter().position(|step| step.truth == Some(false)) {
        None => (!steps.is_empty() && steps.iter().all(|step| step.truth.is_some())).then_some(None),
        error => Some(error),
    }
}

/// Whether the solution is clean, against whether the verdicts put its first error, or its lack of one, exactly right.
fn finds_first_error(steps: &[Step]) -> Option<Confusion> {
    let error = first_error(steps)?;
    let deciding = &steps[..error.map_or(steps.len(), |error| error + 1)];
    let claimed = deciding.iter().position(|step| step.verdict != Some(true));
    claimed.map_or(Some(false), |index| deciding[index].verdict)?;
    Some(Confusion::of(error.is_none(), (claimed == error) == error.is_none()))
}

/// Each figure is a field, with its interval under `intervals`, or if it has no value, the reason under `undefined`.
impl serde::Serialize for Figures {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        type Map<T> = std::collections::BTreeMap<&'static str, T>;
        let (mut map, figures) = (serializer.serialize_map(None)?, || self.figures.iter());
        map.serialize_entry("steps", &self.steps)?;
        figures()
            .try_for_each(|one| map.serialize_entry(one.name, &one.estimate.ok().map(|estimate| estimate.value)))?;
        map.serialize_entry(
            "intervals",
            &Map::from_iter(figures().filter_map(|one| Some((one.name, one.estimate.ok()?.interval()?)))),
        )?;
        map.serialize_entry(
            "undefined",
            &Map::from_iter(figures().filter_map(|one| Some((one.name, one.estimate.err()?)))),
        )?;
        map.serialize_entry("confusion", &self.confusion)?;
        map.end()
    }
}
