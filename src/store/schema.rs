//! Every table and stored record. A change here that older records cannot be read under needs a new
//! [`FORMAT`](super::FORMAT) and a migration.

use serde::{Deserialize, Deserializer, Serialize};

use super::kv::{Key, Table};
use crate::analysis::Signature;
use crate::domain::{
    Digest, Evidence, GoldSource, Labelling, Metadata, ModelInfo, Override, Point, ProblemId, Provenance, Review,
    Rollout, SetInfo, SourceInfo, Steps,
};

/// The bulk write that has begun and is not yet published.
pub const PENDING: Table<(), Pending> = Table::new(b'!');

/// A key that was drawn when the workspace was last closed. `workspace.json` has it too.
pub const SEAL: Table<(), Key> = Table::new(b'$');

/// The format and the checker that the records were last brought up to. Format 2 has no such record.
pub const UPGRADED: Table<(), Upgraded> = Table::new(b'%');

/// By the problem's key and the bulk write that made this version of it. The last published one holds.
pub const PROBLEMS: Table<(Key, Key), Problem> = Table::new(b'p');
pub const PROBLEM_INDEX: Table<Digest, Key> = Table::new(b'P');
pub const SOLUTIONS: Table<Key, Solution> = Table::new(b's');
pub const SOLUTION_INDEX: Table<Digest, Key> = Table::new(b'S');
/// From the id that a problem's text gives to the one that it has here. Format 2's problems keep their ids so.
pub const KEPT_IDS: Table<Digest, ProblemId> = Table::new(b'K');
/// By the id that format 2 would have given a problem or a solution, where that differs. People still hold such ids.
pub const FORMER_PROBLEM_IDS: Table<Digest, Key> = Table::new(b'F');
pub const FORMER_SOLUTION_IDS: Table<Digest, Key> = Table::new(b'G');

pub const SETS: Table<Key, Set> = Table::new(b'A');
/// By set, in the order they arrived.
pub const ROWS: Table<(Key, u32), Row> = Table::new(b'a');
/// By set: its distinct problems, in order of first appearance, each as the numbers of its rows.
pub const MEMBERS: Table<(Key, u32), Vec<u32>> = Table::new(b'b');

pub const LABEL_SOURCES: Table<Key, Source> = Table::new(b'L');
/// By source and solution, as are the next two.
pub const LABELS: Table<(Key, Key), Labelling> = Table::new(b'l');
pub const EVIDENCE: Table<(Key, Key), Evidence> = Table::new(b'e');
pub const SCORES: Table<(Key, Key), Vec<f64>> = Table::new(b'c');
pub const SCORE_SOURCES: Table<Key, Source> = Table::new(b'C');

/// For labels that have no rollouts: what each step's rests on.
pub const NOTES: Table<(Key, Key), Vec<String>> = Table::new(b'n');

/// By problem, solution and source, for the labels that a correction can change.
pub const BASES: Table<((Key, Key), Key), Basis> = Table::new(b'B');
/// Problems whose labels may be out of date. Each write that can outdate a label adds its problems in the same batch.
pub const STALE: Table<Key, Vec<Key>> = Table::new(b'?');
/// By source: its newest revision is still being written.
pub const REVISING: Table<Key, ()> = Table::new(b'V');
/// By source, solution and revision: what that revision last held, where the next differs. `None` if it held nothing.
pub const HISTORY: Table<((Key, Key), u32), Option<LabelRecord>> = Table::new(b'H');

/// By the job that trains it, as are the next two.
pub const MODELS: Table<Key, Model> = Table::new(b'M');
pub const TRAINED_ON: Table<Key, Vec<Key>> = Table::new(b'm');
pub const POINTS: Table<(Key, u32), Point> = Table::new(b't');
/// By the job that trains a model: the problems of those that it started from or was rewarded by.
pub const INHERITED: Table<Key, Vec<Signature>> = Table::new(b'i');
/// Models that things here were made with, and that are not here: removed ones, and exported folders.
pub const OUTSIDE_MODELS: Table<Key, OutsideModel> = Table::new(b'O');
/// By such a model: the problems that it was trained on, which need not be in the workspace.
pub const OUTSIDE_PROBLEMS: Table<Key, Vec<Signature>> = Table::new(b'g');
/// Models that have been removed, and whose files may still be there.
pub const REMOVED: Table<Key, ()> = Table::new(b'x');

/// From `Sampler::prefix_id`.
pub const PREFIX_INDEX: Table<Digest, Key> = Table::new(b'R');
/// By prefix and index.
pub const ROLLOUTS: Table<(Key, u32), Rollout> = Table::new(b'r');

/// By solution, oldest first.
pub const REVIEWS: Table<(Key, Key), StoredReview> = Table::new(b'v');
/// By a hash of a reviewer's name and a queue's: where they have got to in it.
pub const CURSORS: Table<Digest, u32> = Table::new(b'q');
/// By a hash of an account and a solution's id: it has been shown the machine labels. Format 2 has reviewers' names.
pub const SHOWN: Table<Digest, ()> = Table::new(b'w');
/// By a hash of a problem's id and a response's text.
pub const OVERRIDES: Table<Digest, Override> = Table::new(b'o');

/// By a hash of a person's name: where they left the workbench, which the store does not look into.
pub const DESKS: Table<Digest, serde_json::Value> = Table::new(b'd');
/// Saved filters, by their hash.
pub const FILTERS: Table<Digest, String> = Table::new(b'f');

/// The queue's own records, which the store does not look into.
pub const JOBS: Table<Key, serde_json::Value> = Table::new(b'J');
pub const LOGS: Table<(Key, Key), String> = Table::new(b'j');

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Pending {
    /// Problems, solutions and imported reviews from this key on belong to the write.
    pub start: Key,
    /// The sets and sources that it would add.
    pub owners: Vec<Key>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Upgraded {
    pub format: u32,
    pub checker: u32,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Problem {
    pub text: String,
    pub gold: Option<String>,
    #[serde(default, skip_serializing_if = "GoldSource::is_stated")]
    pub gold_source: GoldSource,
    /// A worked solution, as it came. It may contradict a gold that was set later.
    pub reference: Option<String>,
    /// Its key, and that of the bulk write which made this version of it. Both are filled in when it is read.
    #[serde(skip)]
    pub key: Key,
    #[serde(skip)]
    pub version: Key,
}

/// All that one source holds on one solution.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct LabelRecord {
    pub labels: Labelling,
    /// For labels from rollouts.
    pub evidence: Option<Evidence>,
    /// For labels by another method: what each step's rests on.
    pub notes: Option<Vec<String>>,
}

/// What one solution's labels were worked out under. They are out of date once either of the first two has moved on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Basis {
    /// The problem's version, which changes with its gold, its worked solution and any override.
    pub version: Key,
    /// `answer::VERSION`, which covers both verdicts and the rule for terminal steps.
    pub checker: u32,
    /// They combine other labels, and so follow those too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub combines: bool,
    /// For NLI, a hash of the correct solutions that the steps were compared with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub references: Option<Digest>,
}

impl Basis {
    /// Of labels that are worked out now, from this version of a problem.
    pub fn of(problem: &Problem) -> Self {
        Self { version: problem.version, checker: crate::answer::VERSION, combines: false, references: None }
    }

    pub fn is_current(&self, problem: &Problem) -> bool {
        self.version == problem.version && self.checker == crate::answer::VERSION
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Solution {
    pub problem: Key,
    /// As first seen.
    pub steps: Steps,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Set {
    pub key: Key,
    pub info: SetInfo,
    /// Rows and members past the counts are not part of the set yet.
    pub rows: u32,
    /// The job that fills it.
    pub job: Option<Key>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Row {
    /// Which of the set's problems this is, from 0.
    pub member: u32,
    pub problem: Key,
    #[serde(default, skip_serializing_if = "Metadata::is_empty")]
    pub metadata: Metadata,
    /// `None` only in a problem's first row.
    pub entry: Option<Entry>,
}

/// One appearance of a solution in a set.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Entry {
    pub solution: Key,
    /// Only where its text differs from the solution's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub steps: Option<Steps>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub generator: Option<String>,
    pub provenance: Provenance,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seed: Option<u32>,
    /// By source, where a file said something else of this appearance than of the first. So are `scores`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<(Key, Labelling)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scores: Vec<(Key, Vec<f64>)>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Source {
    pub key: Key,
    pub info: SourceInfo,
    pub job: Option<Key>,
    /// The keys of the labels or the set that it is worked out from. A name can pass to something else, and a key cannot.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<Key>,
    /// For a superseded revision, the source whose records and history it reads.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision_of: Option<Key>,
    /// The revision whose changes `regrade` last listed.
    #[serde(default)]
    pub listed_revision: u32,
}

impl Source {
    pub fn new(key: Key, info: SourceInfo, job: Option<Key>) -> Self {
        Self { key, listed_revision: info.revision, info, job, inputs: Vec::new(), revision_of: None }
    }

    /// The key that its records are under.
    pub(super) fn owner(&self) -> Key {
        self.revision_of.unwrap_or(self.key)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Model {
    pub job: Key,
    pub info: ModelInfo,
    /// Its files, within `models/JOB`.
    #[serde(deserialize_with = "folder_within")]
    pub folder: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct OutsideModel {
    pub key: Key,
    pub name: String,
    /// A key from when the name stopped meaning it.
    pub until: Option<Key>,
    /// The reward model of its PPO run.
    pub rewarded_by: Option<String>,
}

fn folder_within<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let folder = String::deserialize(deserializer)?;
    super::manifest::check_within(&folder).map_err(serde::de::Error::custom)?;
    Ok(folder)
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StoredReview {
    pub review: Review,
    /// It came in a bulk write, and is hidden until that is published.
    pub imported: bool,
}
