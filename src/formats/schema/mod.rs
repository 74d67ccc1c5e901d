//! From a row to records, and back. Each format's reading and writing stand side by side.

pub mod csv;
pub mod math_shepherd;
mod opening;
mod plain;
mod pool;
pub mod prm800k;
pub mod processbench;
pub mod rlhflow;
pub mod stepherd;
pub mod trl;

use std::collections::VecDeque;

use anyhow::Result;
use serde_json::Value;

use super::row::{Row, same_name};
use super::{ImportFormat, Notes, ReadOptions, value};
use crate::domain::{Candidate, Label, Labelling, Metadata, Record, Splitter, Steps};

/// Whether a table's header could hold this name.
pub fn knows(column: &str) -> bool {
    let others = ["body", "steps", "label", "labels", "response", "completions", "conversations"];
    [plain::PROBLEM, plain::GOLD, plain::REFERENCE, &others].concat().iter().any(|name| same_name(name, column))
}

pub fn recognise(row: &Row) -> ImportFormat {
    let has = |names: &[&str]| names.iter().all(|name| row.has(name));
    let is = |name, test: fn(&Value) -> bool| row.get(name).is_some_and(test);
    let named_sources = is("labels", value::is_object) || is("scores", value::is_object);
    match () {
        () if has(&["steps", "step", "verdict", "reviewer"]) => ImportFormat::Reviews,
        () if has(&["problem"]) && (named_sources || has(&["steps", "outcome"])) => ImportFormat::Stepherd,
        () if has(&["label"]) && is("question", value::is_object) => ImportFormat::Prm800k,
        () if has(&["label"]) && is("input", math_shepherd::is_input) => ImportFormat::MathShepherd,
        () if has(&["input", "label", "task"]) && !has(&["steps"]) => ImportFormat::MathShepherd,
        () if has(&["conversations"]) => ImportFormat::Rlhflow,
        () if has(&["completions", "labels"]) => ImportFormat::Trl,
        () if has(&["steps", "label"]) && !has(&["labels"]) => ImportFormat::Processbench,
        () if has(&["steps"]) => ImportFormat::Solutions,
        () if pool::column(row).is_some() => ImportFormat::Pool,
        () if row.fields.values().any(pool::is_model_solution) => ImportFormat::Gsm8kSolutions,
        () if plain::response_column(row).is_some() => ImportFormat::Solutions,
        () => ImportFormat::Problems,
    }
}

pub fn read(format: ImportFormat, mut row: Row, context: &mut Context) -> Result<Parsed> {
    // Stepherd's own files must come back byte for byte.
    if !matches!(format, ImportFormat::Stepherd | ImportFormat::Reviews) {
        row.fields.values_mut().for_each(value::unify_line_ends);
    }
    // Checked first, so that the error can list every column.
    if !matches!(format, ImportFormat::MathShepherd | ImportFormat::Prm800k | ImportFormat::Rlhflow) {
        plain::problem_column(&row)?;
    }
    let read = match format {
        ImportFormat::Problems => plain::read_problem,
        ImportFormat::Solutions => plain::read_solution,
        ImportFormat::Pool => pool::read,
        ImportFormat::Gsm8kSolutions => pool::read_models,
        ImportFormat::Stepherd => stepherd::read,
        ImportFormat::Csv => return read(recognise(&row), row, context),
        ImportFormat::Reviews => stepherd::read_review,
        ImportFormat::MathShepherd => math_shepherd::read,
        ImportFormat::Trl => trl::read,
        ImportFormat::Prm800k => prm800k::read,
        ImportFormat::Processbench => processbench::read,
        ImportFormat::Rlhflow => rlhflow::read,
    };
    let mut parsed = read(&mut row, context)?;
    let metadata = row.into_metadata()?;
    if let Some(problem) = &mut parsed.problem {
        problem.metadata = metadata;
    }
    Ok(parsed)
}

/// What reading needs besides the row, and what it has to say afterwards.
pub struct Context {
    /// For labels and scores that arrive without one.
    name: String,
    pub options: ReadOptions,
    pub notes: Notes,
    pub rows_left_out: usize,
}

impl Context {
    pub fn new(name: &str, options: ReadOptions) -> Self {
        Self { name: name.to_owned(), options, notes: Notes::default(), rows_left_out: 0 }
    }

    fn join<S: AsRef<str>>(&self, steps: impl IntoIterator<Item = S>) -> Steps {
        Steps::join(steps, self.options.separator.as_deref().unwrap_or("\n"))
    }

    fn split(&self, text: &str) -> Steps {
        let has_blank_line = || text.trim().lines().any(|line| line.trim().is_empty());
        match &self.options.split {
            Some(splitter) => splitter.split(text),
            None if has_blank_line() => Splitter::BlankLines.split(text),
            None => Splitter::Lines.split(text),
        }
    }

    /// A solution from its steps, each with its label. `None` if there are no steps.
    fn labelled<S: AsRef<str>>(&self, steps: &[(S, Option<Label>)]) -> Option<Candidate> {
        let mut candidate = Candidate::new(self.join(steps.iter().map(|(text, _)| text)));
        candidate.labels.insert(self.name.clone(), Labelling::given(steps.iter().map(|&(_, label)| label)));
        (!steps.is_empty()).then_some(candidate)
    }
}

/// One row's records. Each gets its copy of the problem only when its turn comes, since a pool may hold thousands.
#[derive(Default)]
pub struct Parsed {
    /// `None` once there is nothing left to yield.
    problem: Option<Record>,
    /// Each with the metadata that is its alone.
    solutions: VecDeque<(Candidate, Metadata)>,
}

impl Parsed {
    fn new(problem: Record, candidate: Option<Candidate>) -> Self {
        Self { problem: Some(problem), solutions: candidate.into_iter().map(|one| (one, Metadata::new())).collect() }
    }

    /// Takes the reviews of `next` if it is the same solution, and otherwise hands it back.
    pub fn absorb_reviews(&mut self, mut next: Self) -> Option<Self> {
        let same_problem =
            self.problem.as_ref().zip(next.problem.as_ref()).is_some_and(|(a, b)| a.problem == b.problem);
        match (self.solutions.front_mut(), next.solutions.front_mut()) {
            (Some((ours, _)), Some((theirs, _))) if same_problem && ours.steps == theirs.steps => {
                ours.reviews.append(&mut theirs.reviews);
                None
            }
            _ => Some(next),
        }
    }
}

impl Iterator for Parsed {
    type Item = Record;

    fn next(&mut self) -> Option<Record> {
        let mut record = if self.solutions.len() > 1 { self.problem.clone() } else { self.problem.take() }?;
        if let Some((candidate, metadata)) = self.solutions.pop_front() {
            record.candidate = Some(candidate);
            record.metadata.extend(metadata);
        }
        Some(record)
    }
}

/// A solution with the one source of labels that a format has room for.
pub struct Labelled<'a> {
    pub record: &'a Record,
    pub candidate: &'a Candidate,
    pub source: &'a str,
    pub labelling: &'a Labelling,
}

impl Labelled<'_> {
    /// The steps before the first unknown one, each with whether it is good. `None` if there are none.
    fn known_steps(&self) -> Option<Vec<(&str, bool)>> {
        let steps = self.candidate.steps.iter().zip(self.labelling.labels());
        let known: Vec<_> = steps.map_while(|(text, label)| Some((text, label?.hard))).collect();
        (!known.is_empty()).then_some(known)
    }

    /// A field that an import of the same format put in the metadata.
    fn kept(&self, field: &str) -> Option<Value> {
        self.record.metadata.get(field).cloned()
    }
}
