//! Every table and stored record. A change here that older records cannot be read under needs a new
//! [`FORMAT`](super::FORMAT) and a migration.

use serde::{Deserialize, Deserializer, Serialize};

use super::kv::{Key, Table};
use crate::domain::{
    Digest, Evidence, Labelling, Metadata, ModelInfo, Override, Point, Provenance, Review, Rollout, SetInfo,
    SourceInfo, Steps,
};

/// The bulk write that has begun and is not yet published.
pub const PENDING: Table<(), Pending> = Table::new(b'!');

/// A key that was drawn when the workspace was last closed. `workspace.json` has it too.
pub const SEAL: Table<(), Key> = Table::new(b'$');

/// By the problem's key and the bulk write that made this version of it. The last published one holds.
pub const PROBLEMS: Table<(Key, Key), Problem> = Table::new(b'p');
pub const PROBLEM_INDEX: Table<Digest, Key> = Table::new(b'P');
pub const SOLUTIONS: Table<Key, Solution> = Table::new(b's');
pub const SOLUTION_INDEX: Table<Digest, Key> = Table::new(b'S');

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

/// By the job that trains it, as are the next two.
pub const MODELS: Table<Key, Model> = Table::new(b'M');
pub const TRAINED_ON: Table<Key, Vec<Key>> = Table::new(b'm');
pub const POINTS: Table<(Key, u32), Point> = Table::new(b't');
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
/// By a hash of a reviewer's name and a solution's id: they have been shown its machine labels.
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

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Problem {
    pub text: String,
    pub gold: Option<String>,
    pub reference: Option<String>,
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
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Model {
    pub job: Key,
    pub info: ModelInfo,
    /// Its files, within `models/JOB`.
    #[serde(deserialize_with = "folder_within")]
    pub folder: String,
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
