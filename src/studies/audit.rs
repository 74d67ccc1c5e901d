//! An audit's inputs, read from the store, and the cases behind its cells.

use anyhow::{Result, bail, ensure};
use serde_json::json;

use super::read::Problems;
use super::spec::Neutral;
use super::{Audit, CASES, Case, Findings, GoOn, Study};
use crate::analysis::audit::{self, Confusion, Solution, Step, calibration_bin, position_name};
use crate::analysis::{Reason, sigmoid};
use crate::answer::terminal_steps;
use crate::domain::{Candidate, HUMAN, Label, Labelling, Review, ReviewKind, SolutionId, human_labels, standing};
use crate::jobs::select::distinct;
use crate::report::{Sheet, audit_tables};
use crate::store::{Key, Kind, Store};
use crate::text::counted;

pub struct Audited<'a> {
    spec: &'a Audit,
    /// Each problem's solutions' keys, in the order of `solutions`.
    problems: Problems<Vec<Key>>,
    solutions: Vec<Solution>,
    /// Those that were fitted, by fold.
    thresholds: Vec<f64>,
    probability: Option<fn(f64) -> f64>,
    notes: Vec<String>,
}

/// Counts of reviews that an audit tells its reader about.
#[derive(Debug, Clone, Copy, Default)]
struct ReviewCounts {
    /// Left out of the truth.
    apart: usize,
    /// In the truth, though their reviewer had seen the solution's labels.
    not_blind: usize,
}

impl std::ops::Add for ReviewCounts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { apart: self.apart + other.apart, not_blind: self.not_blind + other.not_blind }
    }
}

impl<'a> Audited<'a> {
    pub fn read(spec: &'a Audit, store: &Store, go_on: GoOn) -> Result<Self> {
        let labels =
            Vec::from_iter(spec.labels.as_deref().into_iter().chain([spec.against.as_deref().unwrap_or(HUMAN)]));
        let sources = store.sources(&labels, spec.scores.as_slice())?;
        let mut read = Problems::read(store, &spec.set, &spec.scope, go_on, |problem, rows| {
            let length = problem.text.chars().count();
            let mut solutions = Vec::new();
            let mut reviews = ReviewCounts::default();
            for entry in distinct(rows) {
                let candidate = store.candidate(entry, &sources)?;
                let (truth, counts) = spec.truth_of(&candidate);
                reviews = reviews + counts;
                if let Some(truth) = truth.filter(|truth| truth.labels().any(|label| label.is_some())) {
                    let steps = spec.steps(&candidate, &truth);
                    solutions.push((
                        entry.solution,
                        Solution { length, steps, generator: candidate.generator, ..Solution::default() },
                    ));
                }
            }
            Ok((reviews.apart > 0 || !solutions.is_empty()).then_some((solutions, reviews)))
        })?;
        let (mut solutions, mut notes) = (Vec::new(), Vec::new());
        for (problem, read) in read.all.iter_mut().enumerate() {
            solutions.extend(read.value.0.iter_mut().map(|(_, one)| Solution {
                unit: read.unit,
                problem,
                ..std::mem::take(one)
            }));
        }
        let reviews = read.all.iter().fold(ReviewCounts::default(), |sum, read| sum + read.value.1);
        let problems = read.filter_map(|_, (solutions, _)| {
            Ok((!solutions.is_empty()).then(|| solutions.into_iter().map(|(key, _)| key).collect()))
        })?;
        spec.check_overlap(&solutions, reviews.apart)?;
        notes.extend(spec.cautions(reviews));
        let mut thresholds = Vec::new();
        if spec.scores.is_some() && spec.threshold.is_none() {
            let Some(fitted) = audit::fit_thresholds(&solutions) else {
                bail!("too few problems have both good and bad steps to fit a threshold on: give --threshold");
            };
            for solution in &mut solutions {
                let threshold = fitted[solution.unit % fitted.len()];
                solution.steps.iter_mut().for_each(|step| step.verdict = step.value.map(|value| value >= threshold));
            }
            let listed = Vec::from_iter(fitted.iter().map(|threshold| format!("{threshold:.3}"))).join(", ");
            notes.push(format!("Each fifth of the problems has the threshold that was best on the others: {listed}."));
            thresholds = fitted;
        }
        let is_graded = || {
            solutions.iter().flat_map(|one| &one.steps).any(|step| step.value.is_some_and(|value| value.fract() != 0.0))
        };
        let probability: Option<fn(f64) -> f64> = match &spec.scores {
            Some(name) if store.holds_logits(&store.source(Kind::Scores, name)?)? => Some(sigmoid),
            _ => is_graded().then_some(std::convert::identity),
        };
        Ok(Self { spec, problems, solutions, thresholds, probability, notes })
    }

    pub fn findings(self, store: &Store) -> Result<Findings> {
        let Self { spec, problems, solutions, thresholds, probability, mut notes } = self;
        let found = audit::audit(&solutions, probability, &problems.bootstrap);
        let needed = found
            .all
            .get("balanced_accuracy")
            .and_then(|estimate| audit::steps_needed(estimate, found.all.steps, spec.margin));
        if let Some(needed) = needed.filter(|&needed| needed > 0 && spec.against.is_none() && !spec.picked) {
            notes.push(format!(
                "About {needed} more reviewed steps would bring balanced accuracy within ±{} points.",
                100.0 * spec.margin
            ));
        }
        if let Some(scores) = &spec.scores {
            notes.extend(problems.leak(store, &store.source(Kind::Scores, scores)?.info.origin)?);
        }
        let kind = if spec.scores.is_some() { Kind::Scores } else { Kind::Labels };
        let mut settings = problems.settings(store, [(kind, spec.judged()), (Kind::Labels, spec.truth())])?;
        settings.extend(spec.threshold.map(|threshold| ("Threshold".to_owned(), threshold.to_string())));
        settings.push(("Neutral steps".to_owned(), crate::text::word(&spec.neutral)));
        let mut figures = serde_json::to_value(&found)?;
        let mean = (!thresholds.is_empty()).then(|| thresholds.iter().sum::<f64>() / thresholds.len() as f64);
        (figures["threshold"], figures["thresholds"]) = (json!(spec.threshold.or(mean)), json!(thresholds));
        (figures["problems"], figures["solutions"]) = (problems.all.len().into(), solutions.len().into());
        (figures["steps_needed"], figures["notes"]) = (json!(needed), json!(notes));
        let tables = audit_tables(&found, spec.judged(), problems.all.len());
        Ok(Findings { figures, sheet: Sheet::new(Study::Audit(spec.clone()).title(), notes, tables, settings) })
    }

    pub fn cases(&self, cell: &str, store: &Store) -> Result<Vec<Case>> {
        let (kind, name) = cell.split_once(':').unwrap_or((cell, ""));
        let counts = |solution: &Solution, index, step: &Step| match (kind, step.compared()) {
            ("unknown", None) => step.truth.is_some(),
            (_, None) => false,
            ("differ", _) => step.differs(),
            ("differ-before-end", _) => step.differs() && !step.terminal,
            ("position", _) => position_name(index) == name,
            ("generator", _) => solution.generator.as_deref() == Some(name),
            ("reason", _) => step.reason.is_some_and(|reason| reason.name() == name),
            ("tenth", _) => self
                .probability
                .zip(step.value)
                .is_some_and(|(chance, value)| Ok(calibration_bin(chance(value)) + 1) == name.parse()),
            (_, Some((truth, verdict))) => cell == Confusion::NAMES[2 * usize::from(!truth) + usize::from(!verdict)],
        };
        let owners = self.problems.all.iter().flat_map(|problem| problem.value.iter().map(move |&key| (problem, key)));
        let steps = owners.zip(&self.solutions).flat_map(|(owner, solution)| {
            solution
                .steps
                .iter()
                .enumerate()
                .filter(|(index, step)| counts(solution, *index, step))
                .map(move |(index, step)| (owner, index, step))
        });
        let mut steps = Vec::from_iter(steps);
        steps.sort_by_key(|(.., step)| !step.differs());
        let case = |((problem, key), index, step): ((&super::read::Read<_>, Key), usize, &Step)| {
            let id = SolutionId::of(store.problem_id(&problem.text), store.solution(key)?.1.iter());
            let [truth, verdict] =
                [step.truth, step.verdict].map(|good| good.map_or("unknown", |good| if good { "good" } else { "bad" }));
            let reason = step.reason.map(|reason| format!(", {}", reason.name())).unwrap_or_default();
            Ok(self.problems.case(problem, Some((id, index + 1)), format!("{truth} as {verdict}{reason}")))
        };
        steps.into_iter().take(CASES).map(case).collect()
    }
}

impl Audit {
    fn truth_of(&self, candidate: &Candidate) -> (Option<Labelling>, ReviewCounts) {
        if let Some(name) = &self.against {
            return (candidate.labels.get(name).cloned(), ReviewCounts::default());
        }
        let (settling, votes): (Vec<&Review>, Vec<_>) =
            standing(&candidate.reviews).into_iter().partition(|review| review.kind == ReviewKind::Adjudication);
        let (mut own, apart): (Vec<_>, Vec<_>) =
            votes.into_iter().partition(|review| review.is_random_sample_of(&self.set) != self.picked);
        let counts = ReviewCounts { apart: apart.len(), not_blind: own.iter().filter(|vote| !vote.blind).count() };
        // An adjudication settles a step that is in the sample, and brings no other step into it.
        let settling =
            settling.into_iter().filter(|settled| self.picked || own.iter().any(|vote| vote.step == settled.step));
        own.extend(Vec::from_iter(settling));
        (Some(human_labels(own, candidate.steps.len())), counts)
    }

    fn steps(&self, candidate: &Candidate, truth: &Labelling) -> Vec<Step> {
        let count = candidate.steps.len();
        let terminal = terminal_steps(&candidate.steps);
        let labels = self.labels.as_ref().and_then(|name| candidate.labels.get(name));
        let scores = self.scores.as_ref().and_then(|name| candidate.scores.get(name));
        let hard = |label: Label| match (label.neutral, self.neutral) {
            (true, Neutral::Bad) => Some(false),
            (true, Neutral::Unknown) => None,
            _ => Some(label.hard),
        };
        let step = |number: usize| {
            let (basis, truth) = (
                labels.map(|labels| labels.step(number)).unwrap_or_default(),
                truth.step(number).label().and_then(hard),
            );
            let said = basis.label().and_then(|label| Some((hard(label)?, label.soft)));
            // A single score is the whole solution's, and stands at its last step.
            let score = scores.and_then(|scores| scores.get((number + scores.len()).checked_sub(count + 1)?).copied());
            let value = score.or(said.map(|(hard, soft)| soft.unwrap_or(hard.into())));
            let verdict =
                self.threshold.map_or(said.map(|(hard, _)| hard), |threshold| value.map(|value| value >= threshold));
            let step = Step { truth, verdict, value, terminal: terminal.contains(&number), basis, reason: None };
            Step {
                reason: labels
                    .filter(|_| step.differs() && self.threshold.is_none())
                    .and_then(|labels| Reason::of(labels, number)),
                ..step
            }
        };
        (1..=count).map(step).collect()
    }

    fn check_overlap(&self, solutions: &[Solution], apart: usize) -> Result<()> {
        let (set, judged, truth) = (&self.set, self.judged(), self.truth());
        if solutions.is_empty() && self.against.is_none() && !self.picked {
            let others = if apart > 0 {
                format!(" Its {apart} other reviews are biased, and --picked reports them apart.")
            } else {
                String::new()
            };
            bail!(
                "{set} has no reviews from its random queue yet: `stepherd review {set}` makes some, or --against TRUTH takes labels as the truth.{others}"
            );
        }
        let overlaps =
            solutions.iter().flat_map(|one| &one.steps).any(|step| step.truth.is_some() && step.value.is_some());
        ensure!(overlaps, "{judged} and {truth} have no step of {set} in common, so there is nothing to compare");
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
