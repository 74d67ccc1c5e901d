//! A set's solutions as training examples, with a count of each kind that is left out.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Result, bail, ensure};

use super::Train;
use crate::domain::{Candidate, Digest, Labelling, Outcome, ProblemId, StepLabel};
use crate::jobs::grading::Grader;
use crate::jobs::references::worked_solution;
use crate::jobs::select::{Chosen, shuffled};
use crate::model::{Card, Encoder};
use crate::store::{Key, Problem, Sources, Store};
use crate::training::Example;

/// One problem's examples. They stay together in a batch, so that the problem is computed once.
pub struct Lesson {
    pub problem: Key,
    id: ProblemId,
    pub examples: Vec<Example>,
}

#[derive(Default)]
pub struct Data {
    pub lessons: Vec<Lesson>,
    pub left_out: BTreeMap<String, u64>,
}

impl Data {
    pub fn examples(&self) -> impl Iterator<Item = &Example> {
        self.lessons.iter().flat_map(|lesson| &lesson.examples)
    }

    /// The problems in an order that follows from the seed, the epoch and their content.
    pub fn shuffled(&self, seed: u64, epoch: u32) -> Vec<&Example> {
        let mut lessons = Vec::from_iter(&self.lessons);
        lessons
            .sort_by_cached_key(|lesson| shuffled(seed, Digest::of([&lesson.id.0.bytes()[..], &epoch.to_le_bytes()])));
        lessons.into_iter().flat_map(|lesson| &lesson.examples).collect()
    }

    /// A run that goes on must find the same data, or it would not reach the same weights.
    pub fn fingerprint(&self) -> Digest {
        let example = |Example { sequence, labels }: &Example| {
            let parts = [
                bytemuck::cast_slice::<_, u8>(&sequence.tokens),
                bytemuck::cast_slice(&sequence.reads),
                bytemuck::cast_slice(labels),
            ];
            Digest::of(parts).bytes()
        };
        Digest::of(self.examples().map(example))
    }

    /// To end a sentence with.
    pub fn reasons(&self) -> String {
        self.left_out.iter().map(|(reason, count)| format!("; left out {count} {reason}")).collect()
    }

    pub fn check_usable(&self, set: &str) -> Result<()> {
        let reasons = self.reasons();
        ensure!(!self.lessons.is_empty(), "{set} has nothing to train on{reasons}");
        let mut labels = self.examples().flat_map(|example| &example.labels).peekable();
        if let Some(&&first) = labels.peek().filter(|first| [0.0, 1.0].contains(**first)) {
            let word = if first == 1.0 { "good" } else { "bad" };
            ensure!(
                labels.any(|&label| label != first),
                "every label is {word}, and a reward model needs both classes{reasons}"
            );
        }
        Ok(())
    }
}

/// The name of the labels to train on.
pub fn labels_for(store: &Store, set: &str, given: Option<&str>) -> Result<String> {
    let covering = store.sources_of(&store.set_with_solutions(set)?)?.label_names();
    match (given, &covering[..]) {
        (Some(name), _) => store.sources(&[name], &[""; 0]).map(|_| name.to_owned()),
        (None, [only]) => Ok(only.clone()),
        (None, []) => bail!("{set} has no labels: make some with `stepherd annotate {set} --name L`"),
        (None, _) => bail!("{set} has the labels {}: choose with --labels", covering.join(", ")),
    }
}

/// An example, or why a solution gives none.
type Verdict<T> = Result<T, &'static str>;

pub struct Reader<'a> {
    store: &'a Store,
    train: &'a Train,
    card: &'a Card,
    encoder: &'a Encoder,
    /// The most tokens in an example.
    context: usize,
    labels: Option<String>,
    sources: Sources,
}

impl<'a> Reader<'a> {
    pub fn new(
        store: &'a Store,
        train: &'a Train,
        card: &'a Card,
        encoder: &'a Encoder,
        context: usize,
    ) -> Result<Self> {
        let labels = match train {
            Train::Prm(prm) => Some(labels_for(store, &prm.common.set, prm.labels.as_deref())?),
            Train::Orm(orm) => orm.labels.clone(),
            _ => None,
        };
        Ok(Self { store, train, card, encoder, context, sources: store.sources(labels.as_slice(), &[""; 0])?, labels })
    }

    /// `validating` keeps the problems that training would find too hard, and takes worked solutions where there are any.
    pub fn read(&self, problems: &[Chosen], validating: bool, mut tick: impl FnMut() -> Result<()>) -> Result<Data> {
        let mut data = Data::default();
        for one in problems {
            tick()?;
            let (problem, mut examples) = (one.problem(self.store)?, Vec::new());
            for example in self.examples(one, &problem, validating)? {
                let fits = |example: Example| {
                    if example.sequence.tokens.len() <= self.context { Ok(example) } else { Err("too long") }
                };
                match example.and_then(fits) {
                    Ok(example) => examples.push(example),
                    Err(reason) => *data.left_out.entry(reason.to_owned()).or_default() += 1,
                }
            }
            examples.sort_by(|a, b| a.sequence.cmp(&b.sequence));
            let lesson = Lesson { problem: one.rows[0].problem, id: ProblemId::spaceless(&problem.text), examples };
            data.lessons.extend((!lesson.examples.is_empty()).then_some(lesson));
        }
        Ok(data)
    }

    fn examples(&self, one: &Chosen, problem: &Problem, validating: bool) -> Result<Vec<Verdict<Example>>> {
        let takes_reference = match self.train {
            Train::Sft(sft) => !sft.solutions,
            other => validating && other.role() == crate::domain::Role::Policy,
        };
        let mut left_out = None;
        if takes_reference && problem.reference.is_some() {
            match worked_solution(problem) {
                Some(reference) => return Ok(vec![Ok(self.reply(problem, reference)?)]),
                None => left_out = Some(Err("contradicting the gold")),
            }
        }
        let (grader, mut seen, mut solutions) =
            (Grader::new(self.store, &problem.text, problem.gold.clone()), HashSet::new(), Vec::new());
        for entry in one.rows.iter().filter_map(|row| row.entry.as_ref()) {
            let candidate = seen.insert(entry.solution).then(|| self.store.candidate(entry, &self.sources));
            solutions.push(candidate.transpose()?.ok_or("repeated"));
        }
        let outcome =
            |solution: &Candidate| anyhow::Ok(grader.verdict(solution.steps.text(), solution.provenance)?.outcome);
        // The checker's, or where it has none, the last step's.
        let outcome_label = |solution: &Candidate| {
            let last = self.labels(solution).map_or(StepLabel::Unknown, |labels| labels.step(solution.steps.len()));
            anyhow::Ok(StepLabel::Terminal(outcome(solution)?).label().or(last.label()).map(|label| label.hard))
        };
        let is_dropped = match self.train {
            _ if validating => false,
            Train::Prm(prm) if !prm.keep_unsolved => {
                Labelling::are_never_solved(solutions.iter().flatten().filter_map(|solution| self.labels(solution)))
            }
            Train::Orm(orm) if !orm.keep_unsolved => {
                let labels = solutions.iter().flatten().map(outcome_label).collect::<Result<Vec<_>>>()?;
                // One wrong solution does not show that its problem is too hard.
                labels.iter().flatten().count() > 1 && !labels.contains(&Some(true))
            }
            _ => false,
        };
        let example = |solution: &Candidate| {
            Ok(match self.train {
                _ if is_dropped => Err("of problems never solved"),
                Train::Prm(prm) => self.by_step(problem, solution, prm.soft)?,
                Train::Orm(_) => match outcome_label(solution)? {
                    Some(is_good) => Ok(self.scored(problem, solution, vec![Some(f32::from(is_good))])?),
                    None => Err("with no outcome"),
                },
                _ => match (outcome(solution)?, self.train) {
                    (Outcome::Correct, _) | (Outcome::Undecided, Train::Sft(_)) => {
                        Ok(self.reply(problem, solution.steps.text())?)
                    }
                    _ => Err("not correct"),
                },
            })
        };
        let examples =
            solutions.iter().map(|solution| solution.as_ref().map_or_else(|&reason| Ok(Err(reason)), example));
        left_out.map(Ok).into_iter().chain(examples).collect()
    }

    fn labels<'c>(&self, solution: &'c Candidate) -> Option<&'c Labelling> {
        solution.labels.get(self.labels.as_ref()?)
    }

    fn by_step(&self, problem: &Problem, solution: &Candidate, soft: bool) -> Result<Verdict<Example>> {
        let Some(labels) = self.labels(solution).filter(|labels| labels.labels().any(|label| label.is_some())) else {
            return Ok(Err("unlabelled"));
        };
        let stopped_early = labels.steps.iter().any(|step| matches!(step, StepLabel::StoppedEarly(_)));
        ensure!(
            !(soft && stopped_early),
            "labels from --strategy early-stop have no soft values: train without --soft"
        );
        let target =
            |label: crate::domain::Label| label.soft.filter(|_| soft).map_or(label.hard.into(), |soft| soft as f32);
        self.scored(problem, solution, labels.labels().map(|label| label.map(target)).collect()).map(Ok)
    }

    /// A step whose label is unknown is read over, and learnt nothing from.
    fn scored(&self, problem: &Problem, solution: &Candidate, labels: Vec<Option<f32>>) -> Result<Example> {
        let mut sequence = self.encoder.encode(&problem.text, &Vec::from_iter(solution.steps.iter()))?;
        let mut known = labels.iter();
        sequence.reads.retain(|_| known.next().is_some_and(Option::is_some));
        Ok(Example { sequence, labels: labels.into_iter().flatten().collect() })
    }

    fn reply(&self, problem: &Problem, text: &str) -> Result<Example> {
        Ok(Example {
            sequence: self.encoder.tokenizer.reply(&self.card.frame, &problem.text, text.trim())?,
            labels: Vec::new(),
        })
    }
}
