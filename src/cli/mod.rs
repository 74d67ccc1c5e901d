//! The command line. The workbench's forms run these same commands.

mod args;
mod console;
mod datasets;
mod evidence;
mod files;
mod grade;
mod jobs;
mod results;
mod sets;

use std::io::ErrorKind;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use args::{Bench, Command};
pub use args::{Cli, Opening};
pub use console::Console;
pub use evidence::default_reviewer;

use crate::jobs::{JobSpec, bench, fetch};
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
        let run = Run { workspace: self.workspace.as_deref(), json: self.json, console };
        let Some(command) = self.command else { return crate::tui::run(run.place()?, None) };
        match command {
            Command::Init => sets::init(&run),
            Command::Import(import) => files::import(import, &run),
            Command::Export(export) => files::export(export, &run),
            Command::List => sets::list(&run),
            Command::Sample(sample) => sets::sample(sample, &run),
            Command::Filter(filter) => sets::filter(filter, &run),
            Command::Merge(merge) => sets::merge(merge, &run),
            Command::Split(split) => sets::split(split, &run),
            Command::Generate(job) => jobs::submit(JobSpec::Generate(job.spec), job.waiting, &run),
            Command::Annotate(job) => jobs::submit(JobSpec::Annotate(job.spec), job.waiting, &run),
            Command::Train { spec, waiting } => jobs::submit(JobSpec::Train(spec), waiting, &run),
            Command::Score(job) => jobs::submit(JobSpec::Score(job.spec), job.waiting, &run),
            Command::Eval(job) => jobs::submit(JobSpec::Eval(job.spec), job.waiting, &run),
            Command::Verify(shown) => shown.run(Study::Verify, &run),
            Command::Compare(shown) => shown.run(Study::Compare, &run),
            Command::Audit(shown) => shown.run(Study::Audit, &run),
            Command::Agreement(shown) => shown.run(Study::Agreement, &run),
            Command::Report(report) => results::report(report, &run),
            Command::Review(session) => crate::tui::run(run.place()?, Some(session)),
            Command::Jobs { command } => jobs::manage(command, &run),
            Command::Stop => jobs::stop(&run),
            Command::Why(why) => evidence::why(why, &run),
            Command::Mark(mark) => evidence::mark(mark, &run),
            Command::Gold(gold) => evidence::gold(gold, &run),
            Command::Override(correction) => evidence::correct(correction, &run),
            Command::Regrade(regrade) => evidence::regrade(regrade, &run),
            Command::Grade => grade::grade(console),
            Command::Template => console.output(Template::DEFAULT.as_bytes()),
            Command::Bench(Bench::Rollouts(options)) => {
                run.report(&bench::rollouts(&options, &run)?, ToString::to_string)
            }
            Command::Bench(Bench::Score(options)) => run.report(&bench::score(&options, &run)?, ToString::to_string),
            Command::Bench(Bench::Train(options)) => run.report(&bench::train(&options, &run)?, ToString::to_string),
            Command::Bench(Bench::Kl(options)) => run.report(&bench::divergence(&options, &run)?, |found| {
                let bench::Divergence { tokens, precision, mean_kl } = found;
                format!("{} differs from f32 by a mean KL of {mean_kl:.5} over {tokens} tokens", precision.name())
            }),
            Command::Serve => crate::server::serve(&run.place()?),
            Command::Fetch { wanted } => fetch::serve(&wanted),
        }
    }
}

/// What every command has to work with.
struct Run<'a> {
    workspace: Option<&'a Path>,
    json: bool,
    console: &'a dyn Console,
}

impl Run<'_> {
    fn place(&self) -> Result<Place> {
        Place::find(self.workspace)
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
