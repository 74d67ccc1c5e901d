//! One stage of a recipe: a command, with what it reads and what it makes.

use anyhow::{Context, Result, bail};

use crate::cli::args::Command;
use crate::cli::{Cli, Opening};
use crate::domain::{Kind, Origin};
use crate::jobs::JobSpec;
use crate::server::protocol::{Combine, Split};
use crate::studies::Study;

pub struct Stage {
    /// As it could be typed.
    pub line: String,
    pub task: Task,
}

pub enum Task {
    Job(Box<JobSpec>),
    Sets { command: Box<Command>, making: Box<Making> },
    Study(Box<Study>),
}

pub enum Making {
    /// The origin's format is not known yet.
    Import {
        name: String,
        file: String,
        options: serde_json::Value,
    },
    Combine(Combine),
    Split(Split),
}

impl Stage {
    pub fn parse(words: Vec<String>) -> Result<Self> {
        let line = shlex::try_join(words.iter().map(String::as_str))?;
        let command = || Cli::of(words.clone())?.command.context("there is no command");
        let making = match command()? {
            Command::Import(import) => {
                let (name, file, options) = import.record()?;
                Making::Import { name: name.to_string(), file, options }
            }
            Command::Sample(sample) => Making::Combine(sample.into()),
            Command::Filter(filter) => Making::Combine(filter.into()),
            Command::Merge(merge) => Making::Combine(merge.into()),
            Command::Split(split) => Making::Split(split.try_into()?),
            other => {
                let task = match (other.job(), command()?.opening()) {
                    (Some((spec, _)), _) => Task::Job(spec.into()),
                    (_, Some(Opening::Study(study))) => Task::Study(study.into()),
                    _ => bail!(
                        "a stage must make a set, run a job, or be verify, audit, agreement, compare or processbench"
                    ),
                };
                return Ok(Self { line, task });
            }
        };
        Ok(Self { line, task: Task::Sets { command: command()?.into(), making: making.into() } })
    }

    pub fn inputs(&self) -> Vec<(Kind, &str)> {
        match &self.task {
            Task::Job(spec) => spec.inputs(),
            Task::Study(study) => study.inputs(),
            Task::Sets { making, .. } => match &**making {
                Making::Import { .. } => Vec::new(),
                Making::Split(split) => vec![(Kind::Set, &split.set)],
                Making::Combine(Combine { sets, selection, .. }) => {
                    let sources = selection.filter.iter().flat_map(|filter| filter.sources());
                    sets.iter().map(|set| (Kind::Set, set.as_str())).chain(sources).collect()
                }
            },
        }
    }

    pub fn outputs(&self) -> Vec<(Kind, String)> {
        match &self.task {
            Task::Job(spec) => spec.outputs(),
            Task::Study(_) => Vec::new(),
            Task::Sets { making, .. } => making.names().into_iter().map(|name| (Kind::Set, name.to_owned())).collect(),
        }
    }
}

impl Making {
    pub fn names(&self) -> Vec<&str> {
        match self {
            Self::Import { name, .. } => vec![name],
            Self::Combine(combine) => vec![&combine.name],
            Self::Split(split) => split.parts.iter().map(|(name, _)| &**name).collect(),
        }
    }

    /// Whether it would give a set this origin.
    pub fn made(&self, origin: &Origin) -> bool {
        match (self, origin) {
            (Self::Import { file, options, .. }, Origin::Imported { file: read, options: asked, .. }) => {
                (file, options) == (read, asked)
            }
            (
                Self::Combine(Combine { command, .. }) | Self::Split(Split { command, .. }),
                Origin::Derived { command: own },
            ) => command == own,
            _ => false,
        }
    }
}
