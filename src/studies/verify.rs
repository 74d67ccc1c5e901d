//! Best of N: accuracy against n for each way of choosing a solution.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::{Result, ensure};
use rayon::prelude::*;
use serde_json::json;

use super::judged::scoring_layout;
use super::read::Problems;
use super::{CASES, Case, Findings, GoOn, Study, Verify};
use crate::analysis::verify::{Method, Pool, sizes};
use crate::analysis::{Estimate, answer_classes, sigmoid};
use crate::domain::{Aggregate, Origin, Outcome, Verdict};
use crate::jobs::grading::Grader;
use crate::jobs::select::independent;
use crate::model::Layout;
use crate::report::{Cell, Chart, Series, Sheet, Table};
use crate::store::{Kind, Made, Problem, Row, Source, Store};
use crate::text::word;

const SOME_PROBLEM: &str = "there is a problem, and each has an accuracy";

pub struct Pools<'a> {
    spec: &'a Verify,
    problems: Problems<Pool>,
    sources: Vec<Source>,
    notes: Vec<String>,
    go_on: GoOn<'a>,
}

/// One method at one n, with its accuracy on each problem.
struct Column {
    method: Method,
    source: Option<usize>,
    n: usize,
    accuracies: Vec<f64>,
}

/// A solution's verdict, and its one score from each source that has any.
type Graded = (Verdict, Vec<Option<f64>>);

impl<'a> Pools<'a> {
    pub fn read(spec: &'a Verify, store: &Store, go_on: GoOn<'a>) -> Result<Self> {
        let names = if spec.scores.is_empty() { store.names(Kind::Scores)? } else { spec.scores.clone() };
        let sources = names.iter().map(|name| store.source(Kind::Scores, name)).collect::<Result<Vec<_>>>()?;
        let logits = sources.iter().map(|source| store.holds_logits(source)).collect::<Result<Vec<_>>>()?;
        let aggregates: Vec<_> = sources.iter().map(|source| spec.aggregate_for(source)).collect();
        let wanted = store.sources(&[""; 0], &names)?;
        let without_gold = AtomicUsize::new(0);
        let repeated = AtomicUsize::new(0);
        let graded = Problems::read(store, &spec.set, &spec.scope, go_on, |problem: &Problem, rows: &[Row]| {
            if problem.gold.is_none() {
                without_gold.fetch_add(1, Relaxed);
                return Ok(None);
            }
            let grader = Grader::new(store, &problem.text, problem.gold.clone());
            let one = |entry| {
                let mut solution = store.candidate(entry, &wanted)?;
                let score = |((name, &logits), aggregate): ((&String, &bool), &Aggregate)| {
                    let scores = solution.scores.get_mut(name)?;
                    scores.iter_mut().filter(|_| logits).for_each(|score| *score = sigmoid(*score));
                    aggregate.of(scores)
                };
                let scores = names.iter().zip(&logits).zip(&aggregates).map(score).collect();
                Ok((grader.verdict(solution.steps.text(), solution.provenance)?, scores))
            };
            let solutions = independent(rows).map(one).collect::<Result<Vec<Graded>>>()?;
            repeated.fetch_add(rows.len() - solutions.len(), Relaxed);
            Ok(Some(solutions))
        })?;
        ensure!(!graded.all.is_empty(), "none of the chosen solutions of {} has a gold answer", spec.set);

        let solutions = || graded.all.iter().flat_map(|problem| &problem.value);
        let (total, mut notes) = (solutions().count(), Vec::new());
        let scored = Vec::from_iter(
            (0..names.len()).map(|source| solutions().filter(|(_, scores)| scores[source].is_some()).count()),
        );
        // A source that nobody asked for must not shrink the pools.
        let used =
            Vec::from_iter((0..names.len()).filter(|&source| !spec.scores.is_empty() || scored[source] == total));
        for (source, name) in names.iter().enumerate() {
            let (count, is_used) = (scored[source], used.contains(&source));
            notes.extend((!is_used && count > 0).then(|| {
                format!("{name} scores only {count} of the {total} solutions: --scores {name} takes just those.")
            }));
            notes.extend(
                (is_used && logits[source])
                    .then(|| format!("{name} holds logits, which were passed through a sigmoid.")),
            );
        }
        let problems = graded.filter_map(|text, solutions| pool(text, solutions, &used, spec.scope.seed, go_on))?;
        ensure!(!problems.all.is_empty(), "no solution of {} has scores from {}", spec.set, names.join(" and "));
        let left_out = [
            (without_gold.into_inner(), "problems have no gold answer"),
            (repeated.into_inner(), "solutions are repeats of a sample with the same seed"),
            (
                total - problems.all.iter().map(|problem| problem.value.correct.len()).sum::<usize>(),
                "solutions lack a score",
            ),
        ];
        notes.extend(
            left_out
                .iter()
                .filter(|(count, _)| *count > 0)
                .map(|(count, what)| format!("{count} {what}, and are left out.")),
        );
        Ok(Self {
            spec,
            problems,
            sources: used.into_iter().map(|source| sources[source].clone()).collect(),
            notes,
            go_on,
        })
    }

    pub fn cases(&self, cell: &str) -> Result<Vec<Case>> {
        let mut all = self.plan().into_iter().filter(|column| self.key(column) == cell).map(|column| self.fill(column));
        let mut ranked = Vec::from_iter(
            all.next().transpose()?.into_iter().flat_map(|column| column.accuracies).zip(&self.problems.all),
        );
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
        let case = |(accuracy, problem): (f64, _)| {
            self.problems.case(problem, None, format!("{:.0}% right", 100.0 * accuracy))
        };
        Ok(ranked.into_iter().take(CASES).map(case).collect())
    }

    pub fn findings(mut self, store: &Store) -> Result<Findings> {
        let columns = self.plan().into_iter().map(|column| self.fill(column)).collect::<Result<Vec<_>>>()?;
        let sizes = self.sizes();
        let bootstrap = &self.problems.bootstrap;
        let units = || self.problems.all.iter().map(|problem| problem.unit);
        let mean =
            |column: &Column| bootstrap.mean(units().zip(column.accuracies.iter().copied())).expect(SOME_PROBLEM);
        let estimates: Vec<_> = columns.par_iter().map(mean).collect();
        // Each method against voting, and against itself under each earlier source.
        let rivals = columns.iter().flat_map(|column| {
            let is_rival = move |other: &&Column| {
                other.n == column.n
                    && column.source.is_some()
                    && (other.method == Method::Vote || other.method == column.method && other.source < column.source)
            };
            columns.iter().filter(is_rival).map(move |other| (column, other))
        });
        let differ = |(a, b): (&Column, &Column)| {
            let differences = a.accuracies.iter().zip(&b.accuracies).map(|(a, b)| a - b);
            bootstrap.mean_difference(units().zip(differences)).expect(SOME_PROBLEM)
        };
        let differences: Vec<_> = Vec::from_iter(rivals).into_par_iter().map(|pair| (pair, differ(pair))).collect();

        let rows = columns.iter().zip(&estimates).map(|(column, Estimate { value, low, high })| {
            json!({ "method": column.method, "scores": self.scores(column), "n": column.n, "accuracy": value, "low": low, "high": high })
        });
        let paired = differences.iter().map(|((a, b), Estimate { value, low, high })| {
            json!({
                "method": a.method, "scores": self.scores(a), "against_method": b.method, "against_scores": self.scores(b),
                "n": a.n, "difference": value, "low": low, "high": high,
            })
        });
        let mut figures = json!({ "rows": Vec::from_iter(rows), "differences": Vec::from_iter(paired), "problems": self.problems.all.len() });

        let cell = |column: &Column, estimate: &Estimate| {
            let gain = differences.iter().find(|((a, b), _)| std::ptr::eq(*a, column) && b.method == Method::Vote);
            let gain =
                gain.map(|(_, gain)| format!("; over vote {}", Cell::points(Some(*gain)).full())).unwrap_or_default();
            let cell = Cell::percent(Some(*estimate)).opening(self.key(column));
            Cell {
                detail: format!("{} at n = {}: {}{gain}", self.name(column), column.n, cell.full()),
                interval: String::new(),
                ..cell
            }
        };
        let by_method = || columns.chunks(sizes.len()).zip(estimates.chunks(sizes.len()));
        let series = by_method().map(|(columns, estimates)| Series {
            name: self.name(&columns[0]),
            points: estimates.iter().zip(0..).map(|(one, x)| (x.into(), 100.0 * one.value)).collect(),
        });
        let ticks = Vec::from_iter(sizes.iter().map(ToString::to_string));
        let accuracy = Table {
            title: format!("Accuracy against n, % of {} problems", self.problems.all.len()),
            header: ["n".to_owned()].into_iter().chain(ticks.clone()).collect(),
            rows: by_method()
                .map(|(columns, estimates)| {
                    [self.name(&columns[0]).into()]
                        .into_iter()
                        .chain(columns.iter().zip(estimates).map(|(column, one)| cell(column, one)))
                        .collect()
                })
                .collect(),
            chart: (sizes.len() > 1).then(|| Chart { across: "n".to_owned(), ticks, series: series.collect() }),
        };
        let largest = sizes[sizes.len() - 1];
        let last = columns.iter().zip(&estimates).filter(|(column, _)| column.n == largest);
        let last = last
            .map(|(column, one)| vec![self.name(column).into(), Cell::percent(Some(*one)).opening(self.key(column))]);
        let gains = differences.iter().filter(|((a, _), _)| a.n == largest);
        let gains = gains.map(|((a, b), gain)| {
            vec![format!("{} − {}", self.name(a), self.name(b)).into(), Cell::points(Some(*gain)).opening(self.key(a))]
        });
        let tables = vec![
            accuracy,
            Table::new(&format!("At n = {largest}"), &["Method", "Accuracy"], last),
            Table::new(&format!("Paired differences at n = {largest}"), &["Methods", "Points"], gains),
        ];
        let notes = self.cautions(store)?;
        self.notes.extend(notes);
        let mut settings =
            self.problems.settings(store, self.sources.iter().map(|source| (Kind::Scores, &*source.info.name)))?;
        for source in &self.sources {
            let aggregate = word(&self.spec.aggregate_for(source));
            settings
                .push((format!("A solution's score by {}", source.info.name), format!("its {aggregate} step score")));
            figures["aggregates"][&source.info.name] = aggregate.into();
        }
        figures["notes"] = json!(self.notes);
        Ok(Findings {
            figures,
            sheet: Sheet::new(Study::Verify(self.spec.clone()).title(), self.notes, tables, settings),
        })
    }

    fn cautions(&self, store: &Store) -> Result<Vec<String>> {
        let (origin, largest) = (store.set(&self.spec.set)?.info.origin, self.sizes().pop().unwrap_or(0));
        let smaller = self.problems.all.iter().filter(|problem| problem.value.correct.len() < largest).count();
        let mut notes = Vec::from_iter((smaller > 0).then(|| {
            format!("{smaller} problems have fewer than {largest} solutions, and at a larger n use all that they have.")
        }));
        let generators = self.problems.generators(store)?;
        notes.extend(self.problems.leaks(&generators));
        if let Origin::Generated { guide: Some(_), .. } = origin {
            notes.push(
                "One beam search made each problem's solutions, so a smaller n did not cost fewer tokens.".to_owned(),
            );
        }
        for source in &self.sources {
            let verifiers = store.lineage(Made::Source(source))?;
            notes.extend(self.problems.leaks(&verifiers));
            if let Origin::Scored { model, .. } = &source.info.origin {
                let rewarded = generators.iter().filter(|policy| policy.rewarded_by.as_ref() == Some(model));
                notes.extend(
                    rewarded.map(|policy| format!("{model} verifies {}, which it rewarded in training.", policy.name)),
                );
            }
        }
        Ok(notes)
    }

    fn sizes(&self) -> Vec<usize> {
        sizes(self.problems.all.iter().map(|problem| problem.value.correct.len()).max().unwrap_or(1))
    }

    /// Every column, by method and then by n, with no accuracies yet.
    fn plan(&self) -> Vec<Column> {
        let at = |(method, source)| {
            self.sizes().into_iter().map(move |n| Column { method, source, n, accuracies: Vec::new() })
        };
        Method::all(self.sources.len()).into_iter().flat_map(at).collect()
    }

    fn fill(&self, column: Column) -> Result<Column> {
        (self.go_on)()?;
        let accuracies =
            self.problems.all.par_iter().map(|problem| problem.value.accuracy(column.method, column.source, column.n));
        Ok(Column { accuracies: accuracies.collect(), ..column })
    }

    fn scores(&self, column: &Column) -> Option<&str> {
        column.source.map(|source| &*self.sources[source].info.name)
    }

    /// Such as `best prm`, or `best prm (mean)` where a solution's score is not its lowest step's.
    fn name(&self, column: &Column) -> String {
        let Some(source) = column.source.map(|source| &self.sources[source]) else {
            return column.method.name().into();
        };
        let name = format!("{} {}", column.method.name(), source.info.name);
        match self.spec.aggregate_for(source) {
            Aggregate::Lowest => name,
            other => format!("{name} ({})", word(&other)),
        }
    }

    fn key(&self, column: &Column) -> String {
        let parts: Vec<_> = [column.method.name()].into_iter().chain(self.scores(column)).collect();
        format!("{}@{}", parts.join(":"), column.n)
    }
}

impl Verify {
    fn aggregate_for(&self, source: &Source) -> Aggregate {
        self.aggregate.or(scoring_layout(source).map(Layout::aggregate)).unwrap_or(Aggregate::Lowest)
    }
}

/// The solutions that all the `used` sources score. `None` if there are none.
fn pool(problem: &str, solutions: Vec<Graded>, used: &[usize], seed: u64, go_on: GoOn) -> Result<Option<Pool>> {
    let answers = solutions.iter().filter_map(|(verdict, _)| Some(&*verdict.answer.as_ref()?.text));
    let classes = answer_classes(answers, go_on)?;
    let kept = solutions.iter().filter_map(|(verdict, scores)| {
        let scores = used.iter().map(|&source| scores[source]).collect::<Option<Vec<_>>>()?;
        Some((
            verdict.answer.as_ref().map(|answer| classes[&*answer.text]),
            verdict.outcome == Outcome::Correct,
            scores,
        ))
    });
    let mut kept = Vec::from_iter(kept);
    kept.sort_by(|a, b| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal));
    let first = |class| kept.partition_point(|other| other.0 < Some(class));
    Ok((!kept.is_empty()).then(|| Pool {
        correct: kept.iter().map(|one| one.1).collect(),
        answers: kept.iter().map(|one| one.0.map(first)).collect(),
        scores: (0..used.len()).map(|source| kept.iter().map(|one| one.2[source]).collect()).collect(),
        seed: crate::jobs::select::shuffled(seed, crate::domain::ProblemId::spaceless(problem).0).0 as u64,
    }))
}
