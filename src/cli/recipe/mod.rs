//! `run`: a list of commands that skips what is finished, resumes what is not, and ends with a report.

mod file;
mod plan;
mod stage;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::results::Destination;
use super::{Console, Run, jobs};
use crate::jobs::Progress;
use crate::server::Action;
use crate::server::protocol::{Examine, List, Specs};
use file::Recipe;
use plan::{Plan, State};
use stage::Task;

#[derive(Debug, clap::Args)]
pub struct Command {
    /// A TOML file, or one that is built in: quick, laptop, ablations or paper
    recipe: PathBuf,
    /// Give one of the recipe's values another
    #[arg(long, value_name = "NAME=VALUE", value_parser = file::assignment)]
    with: Vec<(String, String)>,
    /// Check the recipe, and show what is left to do and about how long that takes
    #[arg(long)]
    dry_run: bool,
    /// Print the recipe, to copy and change
    #[arg(long, conflicts_with_all = ["with", "dry_run", "output"])]
    print: bool,
    /// Where the report goes [default: the recipe's name with .html, in this folder]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(Command { recipe: path, with, dry_run, print, output }: Command, run: &Run) -> Result<()> {
    let text = file::read(&path)?;
    if print {
        return run.console.output(text.as_bytes());
    }
    let recipe = Recipe::parse(&text, with).with_context(|| path.display().to_string())?;
    let (catalogue, known) = (run.ask(List { starter: true })?, run.ask(Specs {})?);
    let states = plan::states(&recipe.stages, &catalogue, &known)?;
    if dry_run {
        return run.report(&Plan::of(&recipe, &states, &catalogue, run)?, ToString::to_string);
    }
    plan::check_memory(&recipe, &states, &catalogue, run)?;
    // With a handler in place, closing the terminal does not end this process, which starts each stage.
    signal_hook::flag::register(signal_hook::consts::SIGHUP, Arc::default())?;
    // Only the report is the result.
    let aside = Run { console: &Aside(run.console), json: false, ..*run };
    let (mut findings, count) = (Vec::new(), states.len());
    for ((stage, state), number) in recipe.stages.into_iter().zip(states).zip(1..) {
        let skipped = if state == State::Finished { " (finished)" } else { "" };
        run.console.note(&format!("[{number}/{count}] {}{skipped}", stage.line));
        let done = match (state, stage.task) {
            (State::Finished, _) => Ok(()),
            (State::Begun(id), _) => jobs::follow(|| jobs::control(format!("#{id}"), Action::Resume, &aside), &aside),
            (_, Task::Job(spec)) => jobs::follow(|| jobs::start(*spec, &aside), &aside),
            (_, Task::Sets { command, .. }) => command.run(&aside),
            (_, Task::Study(study)) => run.ask(Examine { study: *study }).map(|found| findings.push(found)),
        };
        done.with_context(|| format!("stage {number} did not finish, and the same command goes on from there"))?;
    }
    if findings.is_empty() {
        return run.report(&serde_json::json!({}), |_| "Every stage is finished.".to_owned());
    }
    let output = output.unwrap_or_else(|| PathBuf::from(path.file_name().unwrap_or_default()).with_extension("html"));
    Destination::file(output).write_all(&findings, &aside)?;
    Destination::default().write_all(&findings, run)
}

/// Turns a stage's result into a note.
struct Aside<'a>(&'a dyn Console);

impl Console for Aside<'_> {
    fn output(&self, bytes: &[u8]) -> Result<()> {
        self.0.note(std::str::from_utf8(bytes)?.trim_end());
        Ok(())
    }

    fn note(&self, text: &str) {
        self.0.note(text);
    }

    fn progress(&self, progress: Progress) -> Result<()> {
        self.0.progress(progress)
    }
}
