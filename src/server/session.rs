//! A reviewer's way through a set, and what they are shown on it.

use serde::{Deserialize, Serialize};

use crate::domain::{Judgement, Review, SolutionId};
use crate::filter::Filter;
use crate::text::word;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum QueueKind {
    /// A seeded random sample of whole solutions, for estimates
    #[default]
    Random,
    /// Solutions with a step on which two sources differ
    Disagree,
    /// Solutions with a step that few rollouts succeeded from, or that is scored near a half
    Uncertain,
    /// Steps on which reviewers differ, for you to settle
    Disputed,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, clap::Args)]
pub struct Session {
    pub set: String,
    #[arg(long, default_value = "random")]
    pub queue: QueueKind,
    /// Only what matches this filter. Such reviews are kept apart from estimates
    #[arg(long = "where", value_name = "FILTER")]
    pub filter: Option<Filter>,
    /// [default: STEPHERD_REVIEWER, else your user name]
    #[arg(long, value_name = "NAME")]
    pub reviewer: Option<String>,
    /// Decides the order. Reviewers who share it see the same solutions
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
}

impl Session {
    pub fn is_random(&self) -> bool {
        self.queue == QueueKind::Random && self.filter.is_none()
    }

    /// What each of its reviews records.
    pub fn queue_name(&self) -> String {
        match (&self.filter, self.queue) {
            (None, QueueKind::Random) => format!("{}{}", Review::random_queue(&self.set), self.seed),
            (Some(filter), QueueKind::Random) => format!("where {filter}"),
            (Some(filter), queue) => format!("{} where {filter}", word(&queue)),
            (None, queue) => word(&queue),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Turn {
    Step(Box<Blind>),
    /// Nothing was found before this position. Ask again from there.
    Searching(u32),
    Done,
}

/// A solution under review, with nothing that a machine has said of it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Blind {
    /// In the queue.
    pub position: u32,
    pub member: u32,
    pub solution: SolutionId,
    pub problem: String,
    pub gold: Option<String>,
    pub steps: Vec<String>,
    /// The reviewer's own, by step.
    pub verdicts: Vec<Option<Judgement>>,
    /// The number of the step to judge.
    pub step: usize,
    /// The reviewer has not been shown its labels.
    pub blind: bool,
    /// What the reviewers said of a disputed step.
    pub votes: Vec<String>,
}
