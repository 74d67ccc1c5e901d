//! Sources' labels or scores against a truth.

use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;
use serde_json::{Value, json};

use super::judged::{Truth, judged_by, judged_by_outcome, true_steps};
use super::read::{Problems, Read};
use super::{Audit, CASES, Case, Findings, GoOn, Study};
use crate::analysis::audit::{
    self, Confusion, Figures, Metric, Solution, Step, Terminal, Thresholds, calibration_bin, position_name,
};
use crate::analysis::{Bootstrap, sigmoid};
use crate::domain::{Candidate, HUMAN, Outcome, ReviewKind, SolutionId, standing};
use crate::jobs::grading::Grader;
use crate::jobs::select::distinct;
use crate::report::{self, Lead, Sheet};
use crate::store::{Key, Kind, Made, Problem, Row, Store};
use crate::text::{counted, word};

/// What the baseline is called in tables and in JSON.
const OUTCOME_ALONE: &str = "outcome alone";

pub struct Audited<'a> {
    spec: &'a Audit,
    /// Each problem's solutions' keys, in the order of every source's `solutions`.
    problems: Problems<Vec<Key>>,
    sources: Vec<Judged<'a>>,
    /// Whether each solution's final answer is right. `None` where its problem has no gold.
    outcomes: Vec<Option<bool>>,
    reviews: ReviewCounts,
}

/// One source, with its view of every solution that has a truth.
struct Judged<'a> {
    name: &'a str,
    solutions: Vec<Solution>,
    /// `None` unless they were fitted.
    fitted: Option<Thresholds>,
    /// Turns a value into a chance that the step is good. `None` if the source has only hard labels.
    probability: Option<fn(f64) -> f64>,
}

/// A solution as it is read, before the sources are taken apart.
struct Entry {
    key: Key,
    generator: Option<String>,
    is_correct: Option<bool>,
    /// By source.
    steps: Vec<Vec<Step>>,
}

/// Counts of reviews that an audit tells its reader about.
#[derive(Debug, Clone, Copy, Default)]
struct ReviewCounts {
    /// Left out of the truth.
    apart: usize,
    /// In the truth, though their reviewer had seen the solution's labels.
    not_blind: usize,
}

impl<'a> Audited<'a> {
    pub fn read(spec: &'a Audit, store: &Store, go_on: GoOn) -> Result<Self> {
        let judged = spec.judged();
        let truth = spec.against.as_deref().unwrap_or(HUMAN);
        let labels: Vec<_> = spec.labels.iter().map(String::as_str).chain([truth]).collect();
        let wanted = store.sources(&labels, &spec.scores)?;
        let read_problem = |problem: &Problem, rows: &[Row]| {
            let grader = Grader::new(store, &problem.text, problem.gold.clone());
            let mut entries = Vec::new();
            let mut reviews = ReviewCounts::default();
            for entry in distinct(rows) {
                let candidate = store.candidate(entry, &wanted)?;
                let truth = spec.truth_of(&candidate, &mut reviews);
                if truth.iter().all(Option::is_none) {
                    continue;
                }
                let grade = |_| grader.verdict(candidate.steps.text(), entry.provenance);
                let verdict = problem.gold.as_ref().map(grade).transpose()?;
                let is_correct = verdict.map(|verdict| verdict.outcome == Outcome::Correct);
                let steps = true_steps(&candidate, &truth);
                let steps = judged.iter().map(|&source| judged_by(&steps, &candidate, source, spec.neutral)).collect();
                entries.push(Entry { key: entry.solution, generator: candidate.generator, is_correct, steps });
            }
            Ok((reviews.apart > 0 || !entries.is_empty()).then_some((entries, reviews)))
        };
        let mut read = Problems::read(store, &spec.set, &spec.scope, go_on, read_problem)?;

        let mut by_source = vec![Vec::new(); judged.len()];
        let mut outcomes = Vec::new();
        let mut reviews = ReviewCounts::default();
        for (problem, Read { text, unit, value: (entries, counts), .. }) in read.all.iter_mut().enumerate() {
            reviews.apart += counts.apart;
            reviews.not_blind += counts.not_blind;
            let length = text.chars().count();
            for entry in entries {
                outcomes.push(entry.is_correct);
                for (solutions, steps) in by_source.iter_mut().zip(std::mem::take(&mut entry.steps)) {
                    solutions.push(Solution {
                        unit: *unit,
                        problem,
                        length,
                        generator: entry.generator.clone(),
                        steps,
                    });
                }
            }
        }
        let keys = |entries: Vec<Entry>| (!entries.is_empty()).then(|| entries.iter().map(|entry| entry.key).collect());
        let problems = read.filter_map(|_, (entries, _)| Ok(keys(entries)))?;
        spec.check_overlap(&by_source, reviews.apart)?;
        let sources =
            judged.into_iter().zip(by_source).map(|(source, solutions)| Judged::new(spec, store, source, solutions));
        let mut sources = sources.collect::<Result<Vec<_>>>()?;
        keep_shared_steps(&mut sources);
        Ok(Self { spec, problems, sources, outcomes, reviews })
    }

    pub fn findings(self, store: &Store) -> Result<Findings> {
        let bootstrap = &self.problems.bootstrap;
        let first = &self.sources[0];
        let audit_all = || {
            let audit = |source: &Judged| audit::audit(&source.solutions, source.probability, bootstrap);
            self.sources.par_iter().map(audit).collect::<Vec<_>>()
        };
        let (audits, baseline) = rayon::join(audit_all, || self.outcome_alone());
        let baseline = baseline.map(|figures| (self.leads_over_outcome(&audits, &figures), figures));
        let named: Vec<_> = self.sources.iter().zip(&audits).map(|(source, audit)| (source.name, &audit.all)).collect();
        let pairs = (1..named.len()).flat_map(|later| (0..later).map(move |earlier| (later, earlier)));
        let leads: Vec<_> = pairs.map(|(later, earlier)| lead(named[later], named[earlier], bootstrap)).collect();

        let balanced = audits[0].all.get(Metric::BalancedAccuracy).ok();
        let needed = balanced.and_then(|estimate| audit::steps_needed(estimate, audits[0].all.steps, self.spec.margin));
        let notes = self.notes(store, &audits, needed)?;

        let mut by_source = Vec::new();
        for (source, audit) in self.sources.iter().zip(&audits) {
            let mut figures = serde_json::to_value(audit)?;
            figures["source"] = source.name.into();
            source.add_thresholds(self.spec.threshold, &mut figures);
            by_source.push(figures);
        }
        let mut figures = by_source[0].clone();
        let is_compared = |solution: &&Solution| solution.steps.iter().any(|step| step.compared().is_some());
        figures["solutions"] = first.solutions.iter().filter(is_compared).count().into();
        figures["steps_needed"] = json!(needed);
        figures["notes"] = json!(notes);
        figures["outcome_alone"] = json!(baseline.as_ref().map(|(_, figures)| figures));
        let baseline_leads = baseline.iter().flat_map(|(leads, _)| leads);
        figures["differences"] = leads.iter().chain(baseline_leads).flat_map(Lead::to_json).collect();
        if by_source.len() > 1 {
            figures["sources"] = by_source.into();
        }

        let mut tables = report::headline_tables(&named, &audits[0], baseline.as_ref().map(|(_, figures)| figures));
        tables.extend(baseline.iter().map(|(leads, figures)| {
            let solutions = counted(figures.first_error_solutions, "solution");
            report::leads_table(&format!("Lead over the outcome alone, on {solutions}"), leads)
        }));
        tables.push(report::leads_table("Paired differences", &leads));
        tables.extend(report::breakdown_tables(&audits[0], first.name));

        let sources = self.spec.judged().into_iter().chain([(Kind::Labels, self.spec.truth())]);
        let mut settings = self.problems.settings(store, sources)?;
        settings.extend(self.spec.threshold.map(|threshold| ("Threshold".to_owned(), threshold.to_string())));
        settings.push(("Neutral steps".to_owned(), word(&self.spec.neutral)));
        Ok(Findings { figures, sheet: Sheet::new(Study::Audit(self.spec.clone()).title(), notes, tables, settings) })
    }

    /// The baseline's figures, on the solutions that have an outcome.
    fn outcome_alone(&self) -> Option<Figures> {
        let by_outcome = |(solution, is_correct): (&Solution, &Option<bool>)| {
            Some(Solution { steps: judged_by_outcome(&solution.steps, (*is_correct)?), generator: None, ..*solution })
        };
        let solutions: Vec<_> = self.sources[0].solutions.iter().zip(&self.outcomes).filter_map(by_outcome).collect();
        (!solutions.is_empty()).then(|| Figures::of(&solutions, Terminal::Kept, &self.problems.bootstrap))
    }

    /// Each source's, on the same solutions as the baseline.
    fn leads_over_outcome(&self, audits: &[audit::Audit], baseline: &Figures) -> Vec<Lead> {
        let bootstrap = &self.problems.bootstrap;
        let lead_of = |(source, audit): (&Judged, &audit::Audit)| {
            let on_fewer = self.outcomes.contains(&None).then(|| {
                let paired = source.solutions.iter().zip(&self.outcomes);
                let kept: Vec<_> = paired.filter_map(|(solution, outcome)| outcome.map(|_| solution.clone())).collect();
                Figures::of(&kept, Terminal::Kept, bootstrap)
            });
            lead((source.name, on_fewer.as_ref().unwrap_or(&audit.all)), (OUTCOME_ALONE, baseline), bootstrap)
        };
        self.sources.par_iter().zip(audits).map(lead_of).collect()
    }

    fn notes(&self, store: &Store, audits: &[audit::Audit], steps_needed: Option<usize>) -> Result<Vec<String>> {
        let spec = self.spec;
        let mut notes = spec.cautions(self.reviews);
        if audits[0].disputed > 0 {
            let steps = counted(audits[0].disputed, "step");
            notes.push(format!("Reviewers differ on {steps}. Each verdict there counts by its share of the votes."));
        }
        for (source, audit) in self.sources.iter().zip(audits) {
            if audit.all.skipped_solutions > 0 {
                let solutions = counted(audit.all.skipped_solutions, "solution");
                notes.push(format!("{} skips {solutions}, and each is a miss among the first errors.", source.name));
            }
            if let Some(Thresholds { for_steps, for_first_errors }) = &source.fitted {
                let (steps, errors) = (mean(for_steps), mean(for_first_errors));
                notes.push(format!(
                    "By 5-fold cross-validation, the threshold for {} is about {errors:.3} for first errors, and {steps:.3} \
                     for steps.",
                    source.name
                ));
            }
        }
        if self.outcomes.iter().all(Option::is_none) {
            notes.push("No problem has a gold answer, so the outcome cannot be shown as a baseline.".to_owned());
        }
        if let Some(needed) = steps_needed.filter(|&needed| needed > 0 && spec.against.is_none() && !spec.picked) {
            let margin = 100.0 * spec.margin;
            notes.push(format!(
                "About {needed} more reviewed steps would bring balanced accuracy within ±{margin} points."
            ));
        }
        for (kind, name) in spec.judged().into_iter().filter(|&judged| judged != (Kind::Labels, HUMAN)) {
            let leaks = self.problems.leaks(&store.lineage(Made::Source(&store.source(kind, name)?))?);
            notes.extend(leaks.into_iter().filter(|leak| !notes.contains(leak)).collect::<Vec<_>>());
        }
        Ok(notes)
    }

    /// Of the first source.
    pub fn cases(&self, cell: &str, store: &Store) -> Result<Vec<Case>> {
        let source = &self.sources[0];
        let (kind, name) = cell.split_once(':').unwrap_or((cell, ""));
        let counts = |solution: &Solution, index, step: &Step| match (kind, step.compared()) {
            ("unknown", None) => step.truth.is_some(),
            (_, None) => false,
            ("differ", _) => step.differs(),
            ("differ-before-end", _) => step.differs() && !step.terminal,
            ("disputed", _) => step.is_disputed(),
            ("position", _) => position_name(index) == name,
            ("generator", _) => solution.generator.as_deref() == Some(name),
            ("reason", _) => step.reason.is_some_and(|reason| reason.name() == name),
            ("tenth", _) => source
                .probability
                .zip(step.value)
                .is_some_and(|(chance, value)| Ok(calibration_bin(chance(value)) + 1) == name.parse()),
            (_, Some((truth, verdict))) => {
                let mut cells = Confusion::NAMES.into_iter().zip(Confusion::of(truth, verdict).cells());
                cells.any(|(name, share)| name == cell && share > 0.0)
            }
        };
        let owners = self.problems.all.iter().flat_map(|problem| problem.value.iter().map(move |&key| (problem, key)));
        let mut steps = Vec::new();
        for (owner, solution) in owners.zip(&source.solutions) {
            let counted = solution.steps.iter().enumerate().filter(|(index, step)| counts(solution, *index, step));
            steps.extend(counted.map(|(index, step)| (owner, index, step)));
        }
        steps.sort_by_key(|(.., step)| !step.differs());
        let case = |((problem, key), index, step): ((&Read<_>, Key), usize, &Step)| {
            let id = SolutionId::of(store.problem_id(&problem.text), store.solution(key)?.1.iter());
            let word = |good: Option<f64>| match good {
                None => "unknown",
                Some(1.0) => "good",
                Some(0.0) => "bad",
                Some(_) => "disputed",
            };
            let reason = step.reason.map(|reason| format!(", {}", reason.name())).unwrap_or_default();
            let note = format!("{} as {}{reason}", word(step.truth), word(step.verdict.map(f64::from)));
            Ok(self.problems.case(problem, Some((id, index + 1)), note))
        };
        steps.into_iter().take(CASES).map(case).collect()
    }
}

impl<'a> Judged<'a> {
    fn new(spec: &Audit, store: &Store, (kind, name): (Kind, &'a str), mut solutions: Vec<Solution>) -> Result<Self> {
        let mut fitted = None;
        if let Some(threshold) = spec.threshold {
            Thresholds::fixed(threshold).apply(&mut solutions);
            // A reason explains a hard label, which the threshold has replaced.
            solutions.iter_mut().flat_map(|solution| &mut solution.steps).for_each(|step| step.reason = None);
        } else if kind == Kind::Scores {
            let too_few = "too few problems have both good and bad steps to fit a threshold on: give --threshold";
            fitted.insert(Thresholds::fit(&solutions).context(too_few)?).apply(&mut solutions);
        }
        let mut values = solutions.iter().flat_map(|solution| &solution.steps).filter_map(|step| step.value);
        let probability: Option<fn(f64) -> f64> = match kind {
            Kind::Scores if store.holds_logits(&store.source(kind, name)?)? => Some(sigmoid),
            _ => values.any(|value| value.fract() != 0.0).then_some(std::convert::identity),
        };
        Ok(Self { name, solutions, fitted, probability })
    }

    fn add_thresholds(&self, given: Option<f64>, figures: &mut Value) {
        let fitted = self.fitted.as_ref();
        figures["threshold"] = json!(given.or(fitted.map(|fitted| mean(&fitted.for_steps))));
        figures["thresholds"] = json!(fitted.map_or(&[][..], |fitted| &fitted.for_steps));
        figures["first_error_threshold"] = json!(given.or(fitted.map(|fitted| mean(&fitted.for_first_errors))));
    }
}

/// Takes each source's verdict off the steps that another source does not judge. First errors keep their own verdicts.
fn keep_shared_steps(sources: &mut [Judged]) {
    for solution in 0..sources[0].solutions.len() {
        for index in 0..sources[0].solutions[solution].steps.len() {
            if sources.iter().any(|source| source.solutions[solution].steps[index].verdict.is_none()) {
                for step in sources.iter_mut().map(|source| &mut source.solutions[solution].steps[index]) {
                    step.verdict = None;
                    step.reason = None;
                }
            }
        }
    }
}

fn lead(first: (&str, &Figures), second: (&str, &Figures), bootstrap: &Bootstrap) -> Lead {
    let metrics = first.1.metrics().filter(|metric| !metric.is_baseline());
    let differences = metrics.map(|metric| (metric, first.1.lead_over(second.1, metric, bootstrap))).collect();
    Lead { source: first.0.to_owned(), against: second.0.to_owned(), differences }
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

impl Audit {
    /// It adds the solution's reviews to `counts`.
    fn truth_of(&self, candidate: &Candidate, counts: &mut ReviewCounts) -> Truth {
        let mut reviews = standing(&candidate.reviews);
        match self.against.as_deref() {
            Some(HUMAN) => {}
            Some(name) => {
                return candidate.labels.get(name).map_or(Vec::new(), |labels| self.neutral.truth_from_labels(labels));
            }
            None => {
                let (settling, votes): (Vec<_>, Vec<_>) =
                    reviews.into_iter().partition(|review| review.kind == ReviewKind::Adjudication);
                let (own, apart): (Vec<_>, Vec<_>) =
                    votes.into_iter().partition(|review| review.is_random_sample_of(&self.set) != self.picked);
                counts.apart += apart.len();
                counts.not_blind += own.iter().filter(|vote| !vote.blind).count();
                // An adjudication settles a step that is in the sample, and brings no other step into it.
                let is_in_sample = |step| self.picked || own.iter().any(|vote| vote.step == step);
                reviews = settling.into_iter().filter(|settled| is_in_sample(settled.step)).collect();
                reviews.extend(own);
            }
        }
        self.neutral.truth_from_reviews(&reviews, candidate.steps.len())
    }

    /// `by_source` is each source's solutions.
    fn check_overlap(&self, by_source: &[Vec<Solution>], apart: usize) -> Result<()> {
        let set = &self.set;
        if by_source[0].is_empty() && self.against.is_none() && !self.picked {
            let others = match apart {
                0 => String::new(),
                _ => format!(" Its {apart} other reviews are biased, and --picked reports them apart."),
            };
            bail!(
                "{set} has no reviews from its random queue yet: `stepherd review {set}` makes some, or --against TRUTH \
                 takes labels as the truth.{others}"
            );
        }
        for ((_, name), solutions) in self.judged().into_iter().zip(by_source) {
            let mut steps = solutions.iter().flat_map(|solution| &solution.steps);
            ensure!(
                steps.any(|step| step.truth.is_some() && step.value.is_some()),
                "{name} and {} have no step of {set} in common, so there is nothing to compare",
                self.truth()
            );
        }
        Ok(())
    }

    fn cautions(&self, ReviewCounts { apart, not_blind }: ReviewCounts) -> Vec<String> {
        let mut cautions = Vec::new();
        if self.against.as_deref() == Some(HUMAN) {
            cautions
                .push("human pools all reviews, chosen steps' too. Without --against, only random ones count.".into());
        } else if self.picked {
            cautions.push("These steps were chosen, so the figures are not estimates.".into());
        } else {
            if apart > 0 {
                cautions
                    .push(format!("Left out: {} of chosen steps. --picked reports them.", counted(apart, "review")));
            }
            if not_blind > 0 {
                let reviews = counted(not_blind, "review");
                cautions.push(format!("Not blind: {reviews} in the sample, of solutions whose labels had been seen."));
            }
        }
        cautions
    }
}
