//! The commands. Each one's own flags are declared beside the code that runs it.

use std::path::PathBuf;

use clap::{Parser, Subcommand};

use super::{evidence, files, jobs, sets};
use crate::jobs::{Annotate, Generate, bench};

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
    /// Write a set out
    Export(files::Export),
    /// List the sets, labels and scores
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
    Generate {
        #[command(flatten)]
        spec: Generate,
        /// Return at once, and leave the job running
        #[arg(long)]
        detach: bool,
    },
    /// Label each step of a set's solutions by sampling completions from it
    Annotate {
        #[command(flatten)]
        spec: Annotate,
        /// Return at once, and leave the job running
        #[arg(long)]
        detach: bool,
    },
    /// Show the evidence behind one step's label
    Why(evidence::Why),
    /// Record your own verdict on a step
    Mark(evidence::Mark),
    /// Correct a problem's gold answer
    Gold(evidence::Gold),
    /// Correct the checker's verdict on one solution or rollout
    Override(evidence::Correction),
    /// Grade stored rollouts again, with no sampling, and show which labels change
    Regrade(evidence::Regrade),
    /// Check answers: JSON lines of `gold` and `response` in, and `answer`, `outcome` and `rule` out
    Grade,
    /// List the jobs, or act on one
    Jobs {
        #[command(subcommand)]
        command: Option<jobs::Command>,
    },
    /// Pause the jobs and end the workspace's server
    Stop,
    /// Print the default prompt template
    Template,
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
    /// How far a precision's next-token distributions are from f32's
    Kl(bench::Kl),
}
