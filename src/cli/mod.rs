//! The command line. The workbench's forms run these same commands.

mod args;
mod console;
mod datasets;
mod evidence;
mod files;
mod grade;
mod jobs;
mod recipe;
mod results;
mod sets;
mod trial;
mod upkeep;

use std::cell::OnceCell;
use std::io::ErrorKind;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{CommandFactory, Parser};

use args::{Bench, Command};
pub use args::{Cli, Opening};
pub use console::Console;
pub use evidence::default_reviewer;

use crate::jobs::{bench, doctor, fetch};
use crate::model::Template;
use crate::server::protocol::Ask;
use crate::server::{Client, Event, Place};
use crate::studies::Study;
use crate::text::printable;

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let serving = matches!(cli.command, Some(Command::Serve));
    // In a statement of its own, so that the progress bar is gone before an error is printed.
    let result = cli.run(&console::Terminal::new());
    match result {
        Ok(()) => return ExitCode::SUCCESS,
        // The client that started the server reads this.
        Err(error) if serving => println!("{error:#}"),
        // Whatever reads the output, such as `head`, has had enough.
        Err(error)
            if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
                && !Client::is_lost(&error) =>
        {
            return ExitCode::SUCCESS;
        }
        Err(error) => eprintln!("error: {}", printable(&format!("{error:#}"))),
    }
    ExitCode::FAILURE
}

impl Cli {
    pub fn run(self, console: &dyn Console) -> Result<()> {
        self.run_with(&OnceCell::new(), console)
    }

    /// In a workspace that is already open, whatever `-w` says.
    pub fn run_in(self, place: Place, console: &dyn Console) -> Result<()> {
        self.run_with(&place.into(), console)
    }

    fn run_with(self, place: &OnceCell<Place>, console: &dyn Console) -> Result<()> {
        let may_create = self.command.as_ref().is_none_or(Command::may_create_workspace);
        let run = Run { workspace: self.workspace.as_deref(), may_create, place, json: self.json, console };
        match self.command {
            Some(command) => command.run(&run),
            None => crate::tui::run(run.place()?, None),
        }
    }
}

impl Command {
    fn run(self, run: &Run) -> Result<()> {
        match self {
            Self::Init => sets::init(run),
            Self::Import(import) => files::import(import, run),
            Self::Export(export) => files::export(export, run),
            Self::List => sets::list(run),
            Self::Sample(sample) => sets::combine(sample.into(), run),
            Self::Filter(filter) => sets::combine(filter.into(), run),
            Self::Merge(merge) => sets::combine(merge.into(), run),
            Self::Split(split) => sets::split(split.try_into()?, run),
            job @ (Self::Generate(_) | Self::Annotate(_) | Self::Train { .. } | Self::Score(_) | Self::Eval(_)) => {
                job.job().map_or(Ok(()), |(spec, waiting)| jobs::submit(spec, waiting, run))
            }
            Self::Run(recipe) => recipe::run(recipe, run),
            Self::Rm(removal) => upkeep::remove(removal, run),
            Self::Check => upkeep::check(run),
            Self::Doctor { device } => {
                let found = doctor::examine(device, run)?;
                run.report(&found, ToString::to_string)?;
                found.passed.then_some(()).context("the self-test failed")
            }
            Self::Backup(archive) => upkeep::backup(archive, run),
            Self::Restore(archive) => upkeep::restore(archive, run),
            Self::Try(command) => trial::what_if(command, run),
            Self::Screen(shot) => run.console.output(shot.take(run.place()?)?.as_bytes()),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "stepherd", &mut script);
                run.console.output(&script)
            }
            Self::Verify(shown) => shown.run(Study::Verify, run),
            Self::Processbench(shown) => shown.run(Study::ProcessBench, run),
            Self::Compare(shown) => shown.run(Study::Compare, run),
            Self::Audit(shown) => shown.run(Study::Audit, run),
            Self::Agreement(shown) => shown.run(Study::Agreement, run),
            Self::Report(report) => results::report(report, run),
            Self::Review(session) => crate::tui::run(run.place()?, Some(session)),
            Self::Jobs { command } => jobs::manage(command, run),
            Self::Stop => jobs::stop(run),
            Self::Why(why) => evidence::why(why, run),
            Self::Mark(mark) => evidence::mark(mark, run),
            Self::Gold(gold) => evidence::gold(gold, run),
            Self::Override(correction) => evidence::correct(correction, run),
            Self::Regrade(regrade) => evidence::regrade(regrade, run),
            Self::Grade => grade::grade(run.console),
            Self::Template => run.console.output(Template::DEFAULT.as_bytes()),
            Self::Bench(Bench::Rollouts(options)) => run.report(&bench::rollouts(&options, run)?, ToString::to_string),
            Self::Bench(Bench::Score(options)) => run.report(&bench::score(&options, run)?, ToString::to_string),
            Self::Bench(Bench::Train(options)) => run.report(&bench::train(&options, run)?, ToString::to_string),
            Self::Bench(Bench::Annotate(options)) => run.report(&bench::annotate(&options, run)?, ToString::to_string),
            Self::Bench(Bench::Ppo(options)) => run.report(&bench::ppo(&options, run)?, |iteration| {
                format!("Sampling: {}\nUpdate: {}", iteration.sampling, iteration.update)
            }),
            Self::Bench(Bench::Kl(options)) => run.report(&bench::divergence(&options, run)?, |found| {
                let bench::Divergence { tokens, precision, mean_kl } = found;
                format!("{} differs from f32 by a mean KL of {mean_kl:.5} over {tokens} tokens", precision.name())
            }),
            Self::Bench(Bench::Logits(options)) => run.report(&bench::logits(&options, run)?, |written| {
                format!("Wrote the logits of {} tokens.", written.tokens)
            }),
            Self::Serve => crate::server::serve(),
            Self::Fetch { wanted } => fetch::serve(&wanted),
        }
    }
}

/// What every command has to work with.
#[derive(Clone, Copy)]
struct Run<'a> {
    /// The folder that the user named, if any.
    workspace: Option<&'a Path>,
    may_create: bool,
    /// It is opened once, so that all of a command's requests reach one workspace even if the folder is moved.
    place: &'a OnceCell<Place>,
    json: bool,
    console: &'a dyn Console,
}

impl Run<'_> {
    fn place(&self) -> Result<Place> {
        if let Some(place) = self.place.get() {
            return Ok(place.clone());
        }
        if let Some(folder) = self.workspace {
            ensure!(
                self.may_create || Place::exists(folder),
                "No workspace there: {}. Check the path, or make one with `stepherd init` or `stepherd import`",
                folder.display()
            );
        }
        let place = Place::find(self.workspace)?;
        Ok(self.place.get_or_init(|| place).clone())
    }

    fn ask<A: Ask>(&self, request: A) -> Result<A::Reply> {
        self.stream(request, |_| Ok(()))
    }

    fn stream<A: Ask>(&self, request: A, mut output: impl FnMut(&[u8]) -> Result<()>) -> Result<A::Reply> {
        Client::connect(&self.place()?)?.follow(request, |event| match event {
            Event::Progress(progress) => self.console.progress(progress),
            Event::Output(bytes) => output(bytes),
        })
    }

    /// Prints a command's result, as JSON or in words.
    fn report<T: serde::Serialize>(&self, result: &T, words: impl FnOnce(&T) -> String) -> Result<()> {
        let text = if self.json { serde_json::to_string(result)? } else { printable(words(result).trim_end()) };
        self.console.output((text + "\n").as_bytes())
    }
}

impl crate::jobs::Monitor for Run<'_> {
    fn report(&self, progress: crate::jobs::Progress, _: Option<&crate::jobs::Counts>) -> Result<()> {
        self.console.progress(progress)
    }

    fn log(&self, line: String) {
        self.console.note(&line);
    }
}
