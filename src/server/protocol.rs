//! What clients ask and what the server answers: a line of JSON each way, with progress and raw output between.

use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use super::session::{Blind, QueueKind, Session, Turn};
use super::{Action, Job};
pub use crate::domain::Graded;
use crate::domain::{
    Catalogue, Edit, Judgement, Kind, Name, Origin, Override, Point, Record, Review, ReviewKind, Rollout, SetInfo,
    SolutionId, StepLabel, Verdict,
};
use crate::environment::Environment;
use crate::filter::Filter;
use crate::formats::{ExportFormat, ReadOptions, Written};
use crate::jobs::trial::{Trial, Try};
use crate::jobs::{JobSpec, Progress, Selection};
use crate::store::{Archived, Checked, GoldConflict};
use crate::studies::{Case, Findings, Grouping, Study};

/// The server's first line. Every version must be able to read every other's, so only add optional fields.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Hello {
    pub build: String,
    pub pid: u32,
    /// It has jobs or other clients.
    pub busy: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Frame<T> {
    Progress(Progress),
    /// This many bytes of output follow the line.
    Output(usize),
    Done(T),
    Failed(String),
}

pub trait Ask: Into<Request> {
    type Reply: Serialize + DeserializeOwned;
}

macro_rules! requests {
    ($($(#[$doc:meta])* $name:ident { $($field:ident: $kind:ty),* } -> $reply:ty;)*) => {
        $(
            $(#[$doc])*
            #[derive(Debug, Clone, Serialize, Deserialize)]
            pub struct $name { $(pub $field: $kind),* }

            impl Ask for $name {
                type Reply = $reply;
            }

            impl From<$name> for Request {
                fn from(request: $name) -> Self {
                    Self::$name(Box::new(request))
                }
            }
        )*

        #[derive(Debug, Serialize, Deserialize)]
        pub enum Request { $($name(Box<$name>)),* }

        impl Request {
            pub(super) fn answer(
                self,
                workspace: &super::Workspace,
                outlet: &super::listen::Outlet,
            ) -> anyhow::Result<Vec<u8>> {
                use super::handlers::Answer;
                match self {
                    $(Self::$name(request) => {
                        if <$name as Answer>::READS_LABELS {
                            crate::jobs::keep_current(&workspace.store, outlet)?;
                        }
                        Ok(serde_json::to_vec(&Frame::Done(request.answer(workspace, outlet)?))?)
                    }),*
                }
            }
        }
    };
}

requests! {
    Status {} -> ServerStatus;
    /// With `starter`, an empty workspace lists the starter.
    List { starter: bool } -> Catalogue;
    Submit { spec: JobSpec, environment: Environment } -> Job;
    /// `job` is a name or a number. A pause or a cancel is answered once the job has stopped.
    Control { job: String, action: Action, environment: Environment } -> Job;
    /// Reports progress until the job stops.
    Wait { job: String } -> Job;
    Log { job: String } -> Vec<String>;
    Specs {} -> Vec<(Job, JobSpec)>;
    /// A training job's points, after the first `skip`.
    Curves { job: String, skip: u32 } -> Vec<Point>;
    /// `folder` is absolute.
    ExportModel { model: String, folder: PathBuf, environment: Environment } -> ();

    /// `prefix` goes before the names of the files' labels and scores.
    Import { files: Vec<InputFile>, name: Name, options: ReadOptions, prefix: Option<Name> } -> Imported;
    /// With no `labels`, all that cover the set are written, and likewise `scores`.
    Export { set: String, format: ExportFormat, labels: Vec<String>, scores: Vec<String>, filter: Option<Filter>, keep_unsolved: bool } -> Written;
    /// A new set of the chosen problems of `sets`. `command` is recorded as its origin.
    Combine { sets: Vec<String>, selection: Selection, name: Name, command: String } -> SetInfo;
    /// Deals a set's problems to new sets, in these proportions.
    Split { set: String, parts: Vec<(Name, f64)>, by: Grouping, seed: u64, command: String } -> Dealt;

    /// Adds the solution, and one that goes on from its `step` as the rollout does, to the set `into`.
    Keep { solution: String, step: usize, edit: Option<Edit>, rollout: Rollout, completer: String, into: Name } -> Kept;

    Check {} -> Checked;
    /// `file` is absolute, here and in the next.
    Backup { file: PathBuf } -> Archived;
    Restore { file: PathBuf } -> Archived;
    Remove { removal: Removal } -> Removed;

    /// Looks through the first of these problems for a moment.
    Find { set: String, filter: Option<Filter>, sort: Option<Sort>, members: Vec<u32> } -> Found;
    Summaries { set: String, members: Vec<u32> } -> Vec<Summary>;
    /// A problem's records, with all their labels and scores.
    Open { set: String, member: u32, filter: Option<Filter> } -> Vec<Record>;
    /// `solution` is the start of an id. With no `labels`, the newest that cover it, those with rollouts first.
    Why { solution: String, step: usize, labels: Option<String> } -> Explanation;
    /// A what-if of this step is about to be asked for.
    Prepare { spec: Try, environment: Environment } -> ();
    /// Its output is the reply as it stands, again and again.
    WhatIf { spec: Try, environment: Environment } -> Trial;

    /// Where this person left the workbench, and the saved filters.
    OpenDesk { reviewer: String } -> (Option<serde_json::Value>, Vec<String>);
    LeaveDesk { reviewer: String, desk: serde_json::Value } -> ();
    /// Saves the filter, or forgets it if it is saved. It gives those that are saved now.
    ToggleFilter { filter: Filter } -> Vec<String>;

    /// Those that a set's sources allow.
    Studies { set: String } -> Vec<Study>;
    Examine { study: Study } -> Findings;
    Cases { study: Study, cell: String } -> Vec<Case>;

    /// The next step to review, from this position in the queue, or else from where the reviewer left off.
    NextReview { session: Session, from: Option<u32> } -> Turn;
    /// It is on the disk before the reply.
    Judge { session: Session, solution: SolutionId, step: usize, verdict: Judgement, kind: ReviewKind, note: Option<String> } -> ();
    /// The steps and the solutions that the reviewer has judged in this queue.
    ReviewProgress { session: Session } -> [usize; 2];
    /// This account has been shown these solutions' machine labels.
    Shown { solutions: Vec<SolutionId> } -> ();

    Mark { solution: String, step: usize, verdict: Judgement, reviewer: String, note: Option<String>, kind: ReviewKind } -> Review;
    /// `id` is a problem's, or one of its solutions'. It gives the gold that was there.
    SetGold { id: String, gold: String } -> Option<String>;
    /// Corrects the verdict on a solution, or on one of its rollouts. `None` takes a correction back.
    Correct { solution: String, rollout: Option<RolloutPlace>, correction: Option<Override> } -> Verdict;
    Regrade { labels: String, dry_run: bool } -> Regraded;
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ServerStatus {
    pub server_pid: u32,
    /// It changes whenever the workspace does.
    pub revision: u64,
    pub jobs: Vec<Job>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct InputFile {
    /// Absolute, and a regular file.
    pub path: PathBuf,
    /// What the user calls it.
    pub name: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Imported {
    pub name: String,
    pub format: String,
    pub problems: usize,
    pub solutions: usize,
    pub steps: usize,
    pub with_gold: usize,
    pub skipped: usize,
    pub gold_conflicts: Vec<GoldConflict>,
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Found {
    /// Each with its place under the sort, lowest first.
    pub matches: Vec<(u32, f64)>,
    /// How many of the problems were looked at.
    pub looked: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Sort {
    /// The lowest share of correct solutions first
    Hardest,
    Easiest,
    /// The most steps in a solution first
    Steps,
    /// The longest problem first
    Length,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Kept {
    pub set: String,
    pub solution: SolutionId,
}

impl Keep {
    /// The usual set.
    pub const INTO: &str = "kept";
}

impl std::fmt::Display for Kept {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "It is the candidate {} in the set {}.", self.solution.0.short(), self.set)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, clap::Args)]
pub struct Removal {
    /// Sets, labels, scores or models. Labels and scores that came in a set's file under its name go with it
    #[arg(required = true, value_name = "NAME")]
    pub names: Vec<String>,
    /// Which to remove, where things of several kinds have the name
    #[arg(long)]
    pub kind: Option<Kind>,
    /// Remove them even if other things were made from them. Those stay
    #[arg(short, long)]
    pub force: bool,
    /// Say what would go and what depends on it, and remove nothing
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Removed {
    pub removed: Vec<(Kind, String)>,
    /// What was made from them, and stays.
    pub dependents: Vec<(Kind, String)>,
    pub freed_bytes: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Summary {
    pub member: u32,
    /// The start of the problem.
    pub text: String,
    /// `None` with no gold answer.
    pub correct: Option<usize>,
    pub solutions: usize,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Explanation {
    pub solution: SolutionId,
    pub step: usize,
    pub labels: String,
    /// `good`, `bad` or `unknown`.
    pub verdict: String,
    pub hard: Option<bool>,
    pub soft: Option<f64>,
    pub basis: StepLabel,
    pub problem: String,
    pub gold: Option<String>,
    /// The step's text. `None` for step 0.
    pub text: Option<String>,
    pub why: Vec<String>,
    pub origin: Option<Origin>,
    /// Exactly what the completer continued.
    pub prompt: Option<String>,
    /// By index.
    pub rollouts: Vec<Graded>,
    pub reviews: Vec<Review>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RolloutPlace {
    pub labels: Option<String>,
    pub step: usize,
    pub index: u32,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Regraded {
    pub labels: String,
    /// The revision that the name now stands for.
    pub revision: u32,
    /// The name of the earlier revision that `changes` start from. `None` in a dry run, and if there is none.
    pub previous: Option<String>,
    pub solutions: usize,
    pub changes: Vec<Change>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Change {
    pub solution: SolutionId,
    pub step: usize,
    pub before: StepLabel,
    pub after: StepLabel,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Dealt {
    pub sets: Vec<SetInfo>,
    /// The size of a group of twins that held over half of the problems, and so was not kept together.
    pub broken_up: Option<usize>,
}
