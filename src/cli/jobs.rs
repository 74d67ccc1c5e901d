//! Commands that start jobs and manage them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Result, bail, ensure};
use signal_hook::consts::SIGINT;

use super::{Run, table};
use crate::environment::Environment;
use crate::jobs::{Interrupted, JobSpec};
use crate::server::protocol::{Control, Log, Status, Submit, Wait};
use crate::server::{Action, Client, Event, Job, JobState};
use crate::text::one_line;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Print a job's log
    Log(Named),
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

pub fn submit(spec: JobSpec, detach: bool, run: &Run) -> Result<()> {
    let request = Submit { spec, environment: Environment::current() };
    if detach {
        return run.report(&run.ask(request)?, describe);
    }
    // The first Ctrl-C pauses the job. A second one leaves without waiting for that.
    let pressed = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register_conditional_default(SIGINT, pressed.clone())?;
    signal_hook::flag::register(SIGINT, pressed.clone())?;
    let job = format!("#{}", run.ask(request)?.id);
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
        Some(Command::Wait(Named { name })) => return conclude(&run.ask(Wait { job: name })?, run),
        Some(Command::Pause(Named { name })) => (name, Action::Pause),
        Some(Command::Resume(Named { name })) => (name, Action::Resume),
        Some(Command::Cancel(Named { name })) => (name, Action::Cancel),
    };
    run.report(&control(name, action, run)?, describe)
}

pub fn stop(run: &Run) -> Result<()> {
    let stopped = Client::stop(&run.place()?)?;
    let words = if stopped { "The server has stopped, and any jobs are paused." } else { "No server was running." };
    run.report(&serde_json::json!({ "stopped": stopped }), |_| words.to_owned())
}

fn control(job: String, action: Action, run: &Run) -> Result<Job> {
    run.ask(Control { job, action, environment: Environment::current() })
}

fn list(run: &Run) -> Result<()> {
    run.report(&run.ask(Status {})?, |status| {
        let row = |job: &Job| {
            let Job { id, name, state, kind, set, .. } = job;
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
            true => "There are no jobs. `stepherd generate` and `stepherd annotate` start them.".to_owned(),
            false => table(&[header].into_iter().chain(status.jobs.iter().map(row)).collect::<Vec<_>>()),
        }
    })
}

fn conclude(job: &Job, run: &Run) -> Result<()> {
    if job.state != JobState::Done {
        bail!(describe(job));
    }
    run.report(job, describe)
}

fn describe(job: &Job) -> String {
    let (name, detail) = (&job.name, job.detail());
    match job.state {
        JobState::Queued | JobState::Running => {
            format!("{name} is {}. Follow it with `stepherd jobs wait {name}`.", job.state.name())
        }
        JobState::Paused => format!("{name} is paused. Go on with `stepherd jobs resume {name}`."),
        JobState::Done => format!("{name} is done: {detail}."),
        // It has not taken its name yet, so the same command can simply be run again.
        JobState::Failed if job.counts.seconds == 0.0 => format!("{name} failed: {detail}"),
        JobState::Failed => {
            format!("{name} failed: {detail}\nIts work so far is kept. Go on with `stepherd jobs resume {name}`.")
        }
        JobState::Cancelled => format!("{name} was cancelled."),
    }
}
