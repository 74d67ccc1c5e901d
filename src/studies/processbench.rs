//! ProcessBench's own table (Zheng et al., 2024): each subset's two accuracies and F1, and the mean F1.

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::judged::{judged_by, scoring_layout, true_steps};
use super::read::Problems;
use super::spec::Neutral;
use super::{CASES, Case, Findings, GoOn, ProcessBench, Study};
use crate::analysis::Bootstrap;
use crate::analysis::audit::{FirstErrors, Solution, Thresholds, best_first_error_threshold};
use crate::domain::{HUMAN, SolutionId};
use crate::jobs::select::distinct;
use crate::model::Layout;
use crate::report::{Cell, Sheet, Table};
use crate::store::{Key, Kind, Made, Store};
use crate::text::counted;

pub struct Subsets<'a> {
    spec: &'a ProcessBench,
    subsets: Vec<Subset>,
    /// `None` for labels.
    threshold: Option<f64>,
    is_fitted: bool,
}

struct Subset {
    /// Each problem's solutions' keys, in the order of `solutions`.
    problems: Problems<Vec<Key>>,
    solutions: Vec<Solution>,
}

impl<'a> Subsets<'a> {
    pub fn read(spec: &'a ProcessBench, store: &Store, go_on: GoOn) -> Result<Self> {
        let subsets = spec.sets.iter().map(|set| Subset::read(spec, set, store, go_on));
        let mut subsets = subsets.collect::<Result<Vec<_>>>()?;
        let Some(scores) = &spec.scores else { return Ok(Self { spec, subsets, threshold: None, is_fitted: false }) };

        // The benchmark takes a classifier's own verdicts, and fits a threshold only for a scalar such as Skywork's.
        let is_classifier =
            scoring_layout(&store.source(Kind::Scores, scores)?).is_some_and(|layout| layout != Layout::Skywork);
        let given = spec.threshold.or((is_classifier && !spec.fit).then_some(0.5));
        let threshold =
            given.or_else(|| best_first_error_threshold(subsets[0].solutions.iter())).with_context(|| {
                format!(
                    "{} needs clean and flawed solutions with scores to fit a threshold on: give --threshold",
                    spec.sets[0]
                )
            })?;
        subsets.iter_mut().for_each(|subset| Thresholds::fixed(threshold).apply(&mut subset.solutions));
        Ok(Self { spec, subsets, threshold: Some(threshold), is_fitted: given.is_none() })
    }

    pub fn findings(&self, store: &Store) -> Result<Findings> {
        let (kind, judged) = self.spec.judged();
        let ancestors =
            if judged == HUMAN { Vec::new() } else { store.lineage(Made::Source(&store.source(kind, judged)?))? };
        // One bootstrap holds every subset's units, one subset after another, so that the mean has an interval too.
        let bootstrap =
            Bootstrap::new(self.subsets.iter().map(|subset| subset.problems.units).sum(), self.spec.scope.seed);
        let mut first_unit = 0;
        let mut all = Vec::new();
        let mut rows = Vec::new();
        let mut cells = Vec::new();
        let mut notes = Vec::new();
        for (name, subset) in self.spec.sets.iter().zip(&self.subsets) {
            let solutions = subset.solutions.iter().map(|solution| (first_unit + solution.unit, &solution.steps[..]));
            let found = FirstErrors::of(solutions, &bootstrap);
            first_unit += subset.problems.units;

            let estimates =
                [&found.error_accuracy, &found.clean_accuracy, &found.f1].map(|figure| bootstrap.estimate(figure));
            let [error_accuracy, clean_accuracy, f1] = estimates;
            rows.push(json!({
                "set": name, "solutions": found.solutions, "skipped_solutions": found.skipped,
                "error_accuracy": error_accuracy, "clean_accuracy": clean_accuracy, "f1": f1,
            }));
            let figures = estimates.map(|estimate| Cell::percent(estimate).opening(format!("missed:{name}")));
            cells.push([name.into(), Cell::count(found.solutions)].into_iter().chain(figures).collect());
            if found.skipped > 0 {
                notes.push(format!(
                    "{judged} skips {} of {name}, and each is a miss.",
                    counted(found.skipped, "solution")
                ));
            }
            notes.extend(subset.problems.leaks(&ancestors).iter().map(|leak| format!("In {name}: {leak}")));
            all.push(found);
        }
        let mean = bootstrap.average(&all.iter().map(|found| &found.f1).collect::<Vec<_>>());
        cells.push(vec!["Mean".into(), "".into(), "".into(), "".into(), Cell::percent(mean)]);

        let mut settings = self.subsets[0].problems.settings(store, [(kind, judged)])?;
        if let Some(threshold) = self.threshold {
            let first = &self.spec.sets[0];
            let how = if self.is_fitted { format!(", which has the best F1 on {first}") } else { String::new() };
            notes.insert(0, format!("A step is good from a score of {threshold:.3}{how}."));
            settings.push(("Threshold".to_owned(), format!("{threshold}{how}")));
        }
        let table = Table::new("First errors, %", &["Subset", "Solutions", "Error", "Correct", "F1"], cells);
        let figures = json!({ "rows": rows, "mean_f1": mean, "threshold": self.threshold, "notes": notes });
        let title = Study::ProcessBench(self.spec.clone()).title();
        Ok(Findings { figures, sheet: Sheet::new(title, notes, vec![table], settings) })
    }

    pub fn cases(&self, cell: &str, store: &Store) -> Result<Vec<Case>> {
        let place = self.spec.sets.iter().position(|set| cell.strip_prefix("missed:") == Some(set));
        let Some(Subset { problems, solutions }) = place.map(|place| &self.subsets[place]) else {
            return Ok(Vec::new());
        };
        let owners = problems.all.iter().flat_map(|problem| problem.value.iter().map(move |&key| (problem, key)));
        let mut cases = Vec::new();
        for ((problem, key), Solution { steps, .. }) in owners.zip(solutions) {
            let error = steps.iter().position(|step| step.truth == Some(0.0));
            let claimed = steps.iter().position(|step| step.first_error_verdict != Some(true));
            let is_skipped = claimed.is_some_and(|index| steps[index].first_error_verdict.is_none());
            let Some(first) = error.into_iter().chain(claimed).min().filter(|_| is_skipped || claimed != error) else {
                continue;
            };
            let words =
                |index: Option<usize>| index.map_or("no error".to_owned(), |index| format!("step {}", index + 1));
            let note =
                format!("{} as {}", words(error), if is_skipped { "unknown".to_owned() } else { words(claimed) });
            let id = SolutionId::of(store.problem_id(&problem.text), store.solution(key)?.1.iter());
            cases.push(problems.case(problem, Some((id, first + 1)), note));
        }
        cases.truncate(CASES);
        Ok(cases)
    }
}

impl Subset {
    fn read(spec: &ProcessBench, set: &str, store: &Store, go_on: GoOn) -> Result<Self> {
        store.set_with_solutions(set)?;
        ensure!(
            store.source(Kind::Labels, set).is_ok(),
            "{set} came with no labels of its name: import a subset, as by `stepherd import processbench:gsm8k --name {set}`"
        );
        let labels: Vec<_> = spec.labels.iter().map(String::as_str).chain([set]).collect();
        let wanted = store.sources(&labels, spec.scores.as_slice())?;
        let mut read = Problems::read(store, set, &spec.scope, go_on, |_, rows| {
            let mut solutions = Vec::new();
            for entry in distinct(rows) {
                let candidate = store.candidate(entry, &wanted)?;
                let Some(truth) = candidate.labels.get(set) else { continue };
                let steps = true_steps(&candidate, &Neutral::Good.truth_from_labels(truth));
                solutions.push((entry.solution, judged_by(&steps, &candidate, spec.judged(), Neutral::Good)));
            }
            Ok(Some(solutions))
        })?;
        let mut solutions = Vec::new();
        for problem in &mut read.all {
            let steps = problem.value.iter_mut().map(|(_, steps)| std::mem::take(steps));
            solutions.extend(steps.map(|steps| Solution { unit: problem.unit, steps, ..Solution::default() }));
        }
        let is_judged = solutions.iter().flat_map(|solution| &solution.steps).any(|step| step.value.is_some());
        ensure!(is_judged, "{} covers no solution of {set}", spec.judged().1);
        let problems = read.filter_map(|_, solutions| Ok(Some(solutions.into_iter().map(|(key, _)| key).collect())))?;
        Ok(Self { problems, solutions })
    }
}
