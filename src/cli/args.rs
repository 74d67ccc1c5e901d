//! The commands. Each one's own flags are declared beside the code that runs it.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use clap::{Parser, Subcommand};

use super::jobs::{Job, Waiting};
use super::results::{self, Shown};
use super::{evidence, files, jobs, recipe, sets, trial, upkeep};
use crate::jobs::trial::Try;
use crate::jobs::{Annotate, Eval, Generate, JobSpec, Score, Train, bench};
use crate::server::protocol::{Removal, Session};
use crate::studies::{self, Study};

/// A workbench for Math-Shepherd process supervision. With no command, it opens on the terminal.
#[derive(Debug, Parser)]
#[command(name = "stepherd", version)]
pub struct Cli {
    /// The workspace folder [default: the nearest .stepherd upward, else one in your data folder]
    #[arg(short, long, global = true, value_name = "DIR", env = "STEPHERD_WORKSPACE", display_order = 100)]
    pub workspace: Option<PathBuf>,
    /// Print the result as one JSON value
    #[arg(long, global = true, display_order = 100)]
    pub(super) json: bool,
    #[command(subcommand)]
    pub(super) command: Option<Command>,
}

#[derive(Debug, Subcommand)]
pub(super) enum Command {
    /// Make a workspace in this folder
    Init,
    /// Read problems, solutions, labels and scores from a file into a new set
    Import(files::Import),
    /// Write a set out, or a trained model as a folder that transformers loads
    Export(files::Export),
    /// List the sets, labels, scores and models
    List,
    /// Make a set of problems drawn at random from another
    Sample(sets::Sample),
    /// Make a set of what matches a filter
    #[command(after_help = sets::filter_help())]
    Filter(sets::Filter),
    /// Make a set of everything in several others
    Merge(sets::Merge),
    /// Deal a set's problems to new sets, such as training and test
    Split(sets::Split),
    /// Sample solutions to a set's problems
    Generate(Job<Generate>),
    /// Label each step of a set's solutions, by rollouts or another method
    Annotate(Job<Annotate>),
    /// Train a generator or a reward model
    Train {
        #[command(subcommand)]
        spec: Box<Train>,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// Score a set's solutions with a reward model
    Score(Job<Score>),
    /// Measure a model's greedy accuracy
    Eval(Job<Eval>),
    /// Compare ways of choosing among n solutions: voting, and the best by each score
    Verify(Shown<studies::Verify>),
    /// Compare models' accuracy on the same problems
    Compare(Shown<studies::Compare>),
    /// ProcessBench's table: how well a source finds the first error in each subset
    Processbench(Shown<studies::ProcessBench>),
    /// Open the workbench on a blind review of a set
    Review(Session),
    /// Judge labels or scores against reviews, or against other labels
    Audit(Shown<studies::Audit>),
    /// Measure how far a set's reviewers agree
    Agreement(Shown<studies::Agreement>),
    /// Write all of a set's results, as tables or as one HTML page
    Report(results::Report),
    /// Show the evidence behind one step's label
    Why(evidence::Why),
    /// Sample more rollouts from one step, or from an edit of it, and change no labels
    Try(trial::Command),
    /// Record your own verdict on a step
    Mark(evidence::Mark),
    /// Correct a problem's gold answer
    Gold(evidence::Gold),
    /// Correct the checker's verdict on one solution or rollout
    Override(evidence::Correction),
    /// List the labels that corrections have changed since this was last run
    Regrade(evidence::Regrade),
    /// Check answers: JSON lines of `gold` and `response` in, and `answer`, `outcome` and `rule` out
    Grade,
    /// Run a list of commands, going on from wherever it last stopped, and write the report
    Run(recipe::Command),
    /// Remove sets, labels, scores or models, and give their space back
    Rm(Removal),
    /// Read the whole workspace, and report any damage
    Check,
    /// Describe this build and its device, and test that the device computes what it should
    Doctor {
        #[arg(long, default_value = "auto")]
        device: crate::model::DeviceChoice,
    },
    /// Write the workspace, with its trained models, to one file
    Backup(upkeep::Archive),
    /// Fill an empty workspace from a backup
    Restore(upkeep::Archive),
    /// List the jobs, or act on one
    Jobs {
        #[command(subcommand)]
        command: Option<jobs::Command>,
    },
    /// Pause the jobs and end the workspace's server
    Stop,
    /// Print the default prompt template
    Template,
    /// Print a screen of the workbench, as text or as a picture
    Screen(crate::tui::Shot),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Measure the code that jobs run
    #[command(subcommand)]
    Bench(Bench),
    #[command(hide = true)]
    Serve,
    #[command(hide = true)]
    Fetch { wanted: String },
}

#[derive(Debug, Subcommand)]
pub(super) enum Bench {
    /// Tokens a second, when sampling rollouts
    Rollouts(bench::Rollouts),
    /// Generated tokens a second, in a whole job of labelling
    Annotate(bench::Annotation),
    /// Tokens a second, when scoring solutions
    Score(bench::Reward),
    /// Tokens a second, when training a process reward model
    Train(bench::Training),
    /// Tokens a second, in one iteration of PPO: its sampling, and its update
    Ppo(bench::Ppo),
    /// How far a precision's next-token distributions are from f32's
    Kl(bench::Kl),
    /// Write a model's logits and greedy tokens, to compare with another implementation's
    Logits(bench::Logits),
}

/// A command that the workbench shows on a screen of its own, and does not print.
pub enum Opening {
    Study(Study),
    Review(Session),
    Trial(Try),
}

impl Cli {
    /// From a command's words. A mistake in them is one line, with no usage after it.
    pub fn of(words: Vec<String>) -> Result<Self> {
        Self::try_parse_from(["stepherd".to_owned()].into_iter().chain(words)).map_err(|error| {
            let text = error.to_string();
            anyhow!("{}", text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default())
        })
    }

    pub fn opening(self) -> Option<Opening> {
        self.command?.opening()
    }
}

impl Command {
    /// Whether a workspace that is named and missing is made. A command that needs something to be there already fails
    /// instead, since the path is then a slip. The starter is the exception, as an empty workspace shows it.
    pub(super) fn may_create_workspace(&self) -> bool {
        let set = match self {
            Self::List | Self::Check | Self::Backup(_) | Self::Rm(_) | Self::Jobs { .. } | Self::Stop => None,
            Self::Why(_) | Self::Try(_) | Self::Mark(_) | Self::Gold(_) | Self::Override(_) | Self::Regrade(_) => None,
            Self::Compare(_) | Self::Processbench(_) => None,
            Self::Export(export) => export.set.as_ref(),
            Self::Verify(shown) => Some(&shown.spec.set),
            Self::Audit(shown) => Some(&shown.spec.set),
            Self::Agreement(shown) => Some(&shown.spec.set),
            Self::Report(report) => Some(&report.set),
            _ => return true,
        };
        set.is_some_and(|set| set == crate::server::STARTER)
    }

    pub(super) fn opening(self) -> Option<Opening> {
        Some(match self {
            Self::Verify(shown) => Opening::Study(Study::Verify(shown.spec)),
            Self::Processbench(shown) => Opening::Study(Study::ProcessBench(shown.spec)),
            Self::Compare(shown) => Opening::Study(Study::Compare(shown.spec)),
            Self::Audit(shown) => Opening::Study(Study::Audit(shown.spec)),
            Self::Agreement(shown) => Opening::Study(Study::Agreement(shown.spec)),
            Self::Review(session) => Opening::Review(session),
            Self::Try(command) => Opening::Trial(command.spec),
            _ => return None,
        })
    }

    pub(super) fn job(self) -> Option<(JobSpec, Waiting)> {
        Some(match self {
            Self::Generate(job) => (JobSpec::Generate(job.spec), job.waiting),
            Self::Annotate(job) => (JobSpec::Annotate(job.spec), job.waiting),
            Self::Train { spec, waiting } => (JobSpec::Train(spec), waiting),
            Self::Score(job) => (JobSpec::Score(job.spec), job.waiting),
            Self::Eval(job) => (JobSpec::Eval(job.spec), job.waiting),
            _ => return None,
        })
    }
}
