//! What is left of a recipe to do, and about how long that takes. Nothing is stored for this: the outputs tell.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

use super::file::{Expected, Recipe};
use super::stage::{Making, Stage, Task};
use crate::cli::Run;
use crate::domain::{Catalogue, HUMAN, Item, Kind, Origin, ProblemId};
use crate::formats::Reader;
use crate::jobs::JobSpec;
use crate::jobs::estimate::{self, Machine, Size};
use crate::report::columns;
use crate::server::{Job, JobState};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    New,
    /// As this job.
    Begun(u64),
    Finished,
}

/// Fails before anything runs if a stage lacks an input, or would not match what has been made.
pub fn states(stages: &[Stage], catalogue: &Catalogue, jobs: &[(Job, JobSpec)]) -> Result<Vec<State>> {
    // What earlier stages make, what of that is still to be begun, and whether a file may bring labels of any name.
    let (mut made, mut coming, mut imports, mut states) = (HashSet::new(), HashSet::new(), false, Vec::new());
    for (stage, number) in stages.iter().zip(1..) {
        let mut check = || {
            let (state, extends) =
                (state(stage, catalogue, jobs)?, matches!(&stage.task, Task::Job(spec) if spec.extends()));
            for (kind, name) in stage.inputs() {
                let (thing, word) = ((kind, name.to_owned()), kind.word());
                let elsewhere = kind == Kind::Model || kind != Kind::Set && (imports || name == HUMAN);
                let exists = made.contains(&thing) || catalogue.item(kind, name).is_some() || elsewhere;
                ensure!(
                    exists || state == State::Finished,
                    "there is no {word} {name}, and no earlier stage makes that"
                );
                ensure!(
                    state == State::New || !coming.contains(&thing),
                    "it was made from an earlier {word} {name} than the recipe will make: `stepherd rm` what it made"
                );
            }
            for thing in stage.outputs().into_iter().filter(|_| !extends) {
                coming.extend((state == State::New).then(|| thing.clone()));
                ensure!(made.insert(thing.clone()), "an earlier stage makes {} too", Kind::list(&[thing]));
            }
            imports |= state == State::New && stage.inputs().is_empty();
            Ok(state)
        };
        states.push(check().with_context(|| format!("stage {number}, `{}`", stage.line))?);
    }
    Ok(states)
}

fn state(stage: &Stage, catalogue: &Catalogue, jobs: &[(Job, JobSpec)]) -> Result<State> {
    let changed = |name: &str| {
        anyhow::anyhow!("{name} was made with other settings: `stepherd rm {name}`, or give the stage a new name")
    };
    match &stage.task {
        Task::Study(_) => Ok(State::New),
        Task::Sets { making, .. } => {
            let found = Vec::from_iter(making.names().into_iter().filter_map(|name| catalogue.item(Kind::Set, name)));
            for set in &found {
                check_file_unchanged(set)?;
            }
            match found.iter().find(|set| !making.made(set.origin)) {
                Some(set) => Err(changed(set.name)),
                None => Ok(if found.len() == making.names().len() { State::Finished } else { State::New }),
            }
        }
        Task::Job(spec) => {
            let (kind, name) = spec.output();
            let (exists, mut own) = (catalogue.item(kind, name).is_some(), Vec::from_iter(jobs));
            // The last job to take the name, and those that have added to it since.
            own.retain(|(_, other)| other.output() == spec.output());
            own.drain(..own.iter().rposition(|(_, other)| !other.extends()).unwrap_or(0));
            let wanted = serde_json::to_value(spec)?;
            match own.iter().rfind(|(_, other)| serde_json::to_value(other).is_ok_and(|other| other == wanted)) {
                Some((job, _)) if job.state.is_open() || job.state == JobState::Failed => Ok(State::Begun(job.id)),
                Some((job, _)) if job.state == JobState::Done && exists => Ok(State::Finished),
                _ if spec.extends() => Ok(State::New),
                Some(_) if exists => {
                    bail!("its job was cancelled part of the way: `stepherd rm {name}` to start it again")
                }
                _ if own.iter().any(|(job, _)| job.state.is_open()) => {
                    bail!("a job with other settings is making {name}: `stepherd jobs cancel {name}`")
                }
                _ if exists => Err(changed(name)),
                _ => Ok(State::New),
            }
        }
    }
}

/// A file that has gone since its import is no fault, as the set holds all of it.
fn check_file_unchanged(set: &Item) -> Result<()> {
    if let Origin::Imported { file, content: Some(content), .. } = set.origin
        && Path::new(file).is_file()
    {
        ensure!(
            crate::disk::fingerprint([file])? == *content,
            "{file} has changed since it was imported: `stepherd rm {}` and what was made from it, or use new names",
            set.name
        );
    }
    Ok(())
}

/// The weights of each stage's model: 0 if it has none, and `None` if that is remote or cannot be found.
fn weights_by_stage(stages: &[Stage], expected: &Expected, catalogue: &Catalogue, run: &Run) -> Vec<Option<f64>> {
    let mut bases: HashMap<_, _> =
        catalogue.models.iter().map(|model| (model.name.clone(), model.base.clone())).collect();
    let mut known: HashMap<_, _> = expected.weights.iter().map(|(name, &count)| (name.clone(), Some(count))).collect();
    let weights = |stage: &Stage| {
        let Task::Job(spec) = &stage.task else { return Some(0.0) };
        let Some(model) = spec.work(Size::default(), expected.steps).model else { return Some(0.0) };
        let ancestors = std::iter::successors(Some(model), |name| bases.get(*name).map(String::as_str));
        let base = ancestors.take(bases.len() + 1).last().unwrap_or(model).to_owned();
        if let (Kind::Model, name) = spec.output() {
            bases.insert(name.to_owned(), base.clone());
        }
        *known.entry(base).or_insert_with_key(|base| estimate::weights(base, run).ok())
    };
    stages.iter().map(weights).collect()
}

/// Fails if full training that is still to do could not fit even in an empty device, so that no hours go before it.
pub fn check_memory(
    Recipe { stages, expected }: &Recipe,
    states: &[State],
    catalogue: &Catalogue,
    run: &Run,
) -> Result<()> {
    let mut trainings = Vec::new();
    for (index, (stage, &state)) in stages.iter().zip(states).enumerate() {
        if let Task::Job(spec) = &stage.task
            && let Some(train) = spec.whole_model_training()
            && state != State::Finished
        {
            trainings.push((index, train));
        }
    }
    // Most recipes have none, and need not look their models up or open the device.
    if trainings.is_empty() {
        return Ok(());
    }
    let weights = weights_by_stage(stages, expected, catalogue, run);
    let machine = Machine::open()?;
    for (index, train) in trainings {
        let Some(weights) = weights[index] else { continue };
        let needed = weights * machine.full_training_bytes(train) as f64 / 1e9;
        let total = machine.memory.total as f64 / 1e9;
        ensure!(
            needed <= total,
            "stage {} needs {needed:.1} GB, and this {} has {total:.1} GB, so nothing was started: --dry-run gives each stage's need",
            index + 1,
            machine.device()
        );
    }
    Ok(())
}

#[derive(Serialize)]
pub struct Plan {
    stages: Vec<Planned>,
    /// Of the stages whose time can be told.
    seconds: f64,
    device: &'static str,
    free_bytes: f64,
}

#[derive(Serialize)]
struct Planned {
    command: String,
    state: &'static str,
    /// `None` where its set's size or its model's is not known, as for a remote model.
    seconds: Option<f64>,
    /// The least memory that its model takes. `None` if it has none, or the model's size is not known.
    bytes: Option<f64>,
}

impl Plan {
    pub fn of(
        Recipe { stages, expected }: &Recipe,
        states: &[State],
        catalogue: &Catalogue,
        run: &Run,
    ) -> Result<Self> {
        let size = |[problems, solutions]: [f64; 2]| Size { problems, solutions };
        let mut sizes = HashMap::<_, _>::from_iter(
            catalogue.sets.iter().map(|set| (set.name.clone(), size([set.problems, set.solutions].map(|n| n as f64)))),
        );
        let weights = weights_by_stage(stages, expected, catalogue, run);
        let machine = Machine::open()?;
        let speed = machine.speed()?;
        let mut planned = Vec::new();
        for ((stage, &state), weights) in stages.iter().zip(states).zip(weights) {
            let (mut seconds, mut made) = (Some(0.0), Vec::new());
            let mut bytes = None;
            match &stage.task {
                Task::Job(spec) => {
                    let work = sizes.get(spec.set()).map(|&set| spec.work(set, expected.steps));
                    seconds =
                        work.as_ref().zip(weights).map(|(work, count)| work.passes * expected.tokens * count / speed);
                    bytes = weights.filter(|&count| count > 0.0).map(|count| count * spec.bytes_per_weight(&machine));
                    made.extend(work.map(|work| work.made));
                }
                Task::Sets { making, .. } if state != State::Finished => match &**making {
                    Making::Import { name, file, options } if Path::new(file).is_file() => {
                        made.push(count(file, name, options)?)
                    }
                    Making::Import { name, .. } => made.extend(expected.sets.get(name).copied().map(size)),
                    Making::Combine(combine) => {
                        let parts = combine.sets.iter().map(|set| Some(sizes.get(set)?.under(&combine.selection)));
                        made.extend(parts.collect::<Option<Vec<_>>>().map(|parts| {
                            size(
                                parts
                                    .iter()
                                    .fold([0.0; 2], |sum, part| [sum[0] + part.problems, sum[1] + part.solutions]),
                            )
                        }));
                    }
                    Making::Split(split) => {
                        let total: f64 = split.parts.iter().map(|(_, share)| share).sum();
                        made.extend(
                            split
                                .parts
                                .iter()
                                .filter_map(|(_, share)| Some(sizes.get(&split.set)?.times(share / total))),
                        );
                    }
                },
                Task::Sets { .. } | Task::Study(_) => {}
            }
            let new = stage.outputs().into_iter().filter(|(kind, _)| *kind == Kind::Set && state != State::Finished);
            sizes.extend(new.map(|(_, name)| name).zip(made));
            let (state, seconds) = match state {
                State::New => ("to do", seconds),
                State::Begun(_) => ("begun", seconds),
                State::Finished => ("finished", Some(0.0)),
            };
            planned.push(Planned { command: stage.line.clone(), state, seconds, bytes });
        }
        Ok(Self {
            seconds: planned.iter().filter_map(|stage| stage.seconds).sum(),
            stages: planned,
            device: machine.device(),
            free_bytes: machine.memory.free() as f64,
        })
    }
}

fn count(file: &str, name: &str, options: &serde_json::Value) -> Result<Size> {
    let (mut problems, mut solutions) = (HashSet::new(), 0.0);
    for record in Reader::open(file.as_ref(), name, &serde_json::from_value(options.clone())?)? {
        let record = record.with_context(|| file.to_owned())?;
        problems.insert(ProblemId::of(&record.problem));
        solutions += f64::from(record.candidate.is_some());
    }
    Ok(Size { problems: problems.len() as f64, solutions })
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = |seconds: f64| match seconds / 60.0 {
            ..=0.0 => String::new(),
            minutes @ ..180.0 => format!("{minutes:.1} min"),
            minutes => format!("{:.0} h", minutes / 60.0),
        };
        let row = |(stage, number): (&Planned, usize)| {
            vec![
                number.to_string(),
                stage.state.to_owned(),
                stage.seconds.map_or("?".to_owned(), time),
                stage.bytes.map_or(String::new(), |bytes| format!("{:.1} GB", bytes / 1e9)),
                stage.command.clone(),
            ]
        };
        writeln!(f, "{}", columns(&Vec::from_iter(self.stages.iter().zip(1..).map(row))).trim_end())?;
        if self.seconds > 0.0 {
            writeln!(f, "That is roughly {} on this {}, without downloads.", time(self.seconds), self.device)?;
        }
        let is_too_large = |stage: &Planned| stage.seconds != Some(0.0) && stage.bytes > Some(self.free_bytes);
        let too_large = self.stages.iter().zip(1..).filter(|(stage, _)| is_too_large(stage));
        let numbers: Vec<_> = too_large.map(|(_, number): (_, u32)| number.to_string()).collect();
        if !numbers.is_empty() {
            let free = self.free_bytes / 1e9;
            writeln!(f, "Only {free:.1} GB are free, so these stages will not fit: {}.", numbers.join(", "))?;
        }
        match self.stages.iter().filter(|stage| stage.seconds.is_none()).count() {
            0 => Ok(()),
            unknown => {
                writeln!(f, "{unknown} stages are not counted, since the size of their set or model is not known.")
            }
        }
    }
}
