//! Commands that start jobs and manage them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Result, bail, ensure};
use signal_hook::consts::SIGINT;

use super::Run;
use crate::domain::Point;
use crate::environment::Environment;
use crate::jobs::{Interrupted, JobSpec};
use crate::report::columns;
use crate::server::protocol::{Control, Curves, Log, Status, Submit, Wait};
use crate::server::{self, Action, Client, Event, JobState, Place};
use crate::text::one_line;

#[derive(Debug, clap::Args)]
pub struct Job<S: clap::Args> {
    #[command(flatten)]
    pub spec: S,
    #[command(flatten)]
    pub waiting: Waiting,
}

#[derive(Debug, clap::Args)]
pub struct Waiting {
    /// Return at once, and leave the job running
    #[arg(long, global = true)]
    detach: bool,
}

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Print a job's log
    Log(Named),
    /// Print what a training job measured at each update
    Curves(Named),
    /// Wait until a job stops. It succeeds only if the job is done
    Wait(Named),
    /// Stop a job so that it can be resumed
    Pause(Named),
    /// Go on with a paused or failed job, in the background
    Resume(Named),
    /// Stop a job for good. What it has stored stays
    Cancel(Named),
}

#[derive(Debug, clap::Args)]
pub struct Named {
    /// The job's name, or its id
    name: String,
}

pub fn submit(spec: JobSpec, Waiting { detach }: Waiting, run: &Run) -> Result<()> {
    if detach { run.report(&start(spec, run)?, describe) } else { follow(|| start(spec, run), run) }
}

pub fn start(spec: JobSpec, run: &Run) -> Result<server::Job> {
    crate::model::DeviceChoice::advice().iter().for_each(|advice| run.console.note(advice));
    run.ask(Submit { spec, environment: Environment::current() })
}

/// Waits for the job that `begin` sets going.
pub fn follow(begin: impl FnOnce() -> Result<server::Job>, run: &Run) -> Result<()> {
    // The first Ctrl-C pauses the job. A second one leaves without waiting for that.
    let pressed = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register_conditional_default(SIGINT, pressed.clone())?;
    signal_hook::flag::register(SIGINT, pressed.clone())?;
    let job = format!("#{}", begin()?.id);
    let waited = Client::connect(&run.place()?)?.follow(Wait { job: job.clone() }, |event| {
        ensure!(!pressed.load(Relaxed), Interrupted);
        if let Event::Progress(progress) = event { run.console.progress(progress) } else { Ok(()) }
    });
    match waited {
        Err(error) if error.is::<Interrupted>() => conclude(&control(job, Action::Pause, run)?, run),
        waited => conclude(&waited?, run),
    }
}

pub fn manage(command: Option<Command>, run: &Run) -> Result<()> {
    let (name, action) = match command {
        None => return list(run),
        Some(Command::Log(Named { name })) => {
            return run.report(&run.ask(Log { job: name })?, |lines| lines.join("\n"));
        }
        Some(Command::Curves(Named { name })) => return curves(name, run),
        Some(Command::Wait(Named { name })) => return conclude(&run.ask(Wait { job: name })?, run),
        Some(Command::Pause(Named { name })) => (name, Action::Pause),
        Some(Command::Resume(Named { name })) => (name, Action::Resume),
        Some(Command::Cancel(Named { name })) => (name, Action::Cancel),
    };
    run.report(&control(name, action, run)?, describe)
}

pub fn stop(run: &Run) -> Result<()> {
    let stopped = run.workspace.is_none_or(Place::exists) && Client::stop(&run.place()?)?;
    let words = if stopped { "The server has stopped, and any jobs are paused." } else { "No server was running." };
    run.report(&serde_json::json!({ "stopped": stopped }), |_| words.to_owned())
}

pub fn control(job: String, action: Action, run: &Run) -> Result<server::Job> {
    run.ask(Control { job, action, environment: Environment::current() })
}

fn curves(job: String, run: &Run) -> Result<()> {
    run.report(&run.ask(Curves { job, skip: 0 })?, |points| {
        let names = BTreeSet::from_iter(points.iter().flat_map(|point| point.values.keys()));
        let header = ["update".to_owned()].into_iter().chain(names.iter().map(|name| name.replace(' ', "_"))).collect();
        let row = |point: &Point| {
            let value = |name: &&String| point.values.get(*name).map_or("-".to_owned(), |value| format!("{value:.6}"));
            [point.update.to_string()].into_iter().chain(names.iter().map(value)).collect()
        };
        columns(&Vec::from_iter([header].into_iter().chain(points.iter().map(row))))
    })
}

fn list(run: &Run) -> Result<()> {
    run.report(&run.ask(Status {})?, |status| {
        let row = |job: &server::Job| {
            let server::Job { id, name, state, kind, set, .. } = job;
            vec![
                id.to_string(),
                name.clone(),
                format!("{kind} {set}"),
                state.name().to_owned(),
                one_line(&job.detail()),
            ]
        };
        let header = ["ID", "NAME", "JOB", "STATE"].map(str::to_owned).to_vec();
        match status.jobs.is_empty() {
            true => "There are no jobs. `stepherd generate`, `annotate`, `train` and `score` start them.".to_owned(),
            false => columns(&[header].into_iter().chain(status.jobs.iter().map(row)).collect::<Vec<_>>()),
        }
    })
}

fn conclude(job: &server::Job, run: &Run) -> Result<()> {
    if job.state != JobState::Done {
        bail!(describe(job));
    }
    run.report(job, describe)
}

fn describe(job: &server::Job) -> String {
    let (name, detail) = (&job.name, job.detail());
    match job.state {
        JobState::Queued | JobState::Running => {
            format!("{name} is {}. Follow it with `stepherd jobs wait {name}`.", job.state.name())
        }
        JobState::Paused => format!("{name} is paused. Go on with `stepherd jobs resume {name}`."),
        JobState::Done => format!("{name} is done: {detail}."),
        // It has not taken its name yet, so the same command can simply be run again.
        JobState::Failed if job.counts.seconds == 0.0 => format!("{name} failed: {detail}"),
        // It would only diverge again.
        JobState::Failed if detail.contains(crate::training::LOWER_THE_RATE) => format!("{name} failed: {detail}"),
        JobState::Failed => {
            format!("{name} failed: {detail}\nIts work so far is kept. Go on with `stepherd jobs resume {name}`.")
        }
        JobState::Cancelled => format!("{name} was cancelled."),
    }
}
