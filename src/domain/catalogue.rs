//! The named things in a workspace, and where each came from.

use std::fmt;
use std::ops::Deref;
use std::str::FromStr;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Digest, ModelInfo, Precision, Sampler};

/// The labels that reviews add up to. No other source may take this name.
pub const HUMAN: &str = "human";

/// A name for something new. It needs no quoting in a shell or a filter.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(String);

impl TryFrom<String> for Name {
    type Error = anyhow::Error;

    fn try_from(name: String) -> Result<Self> {
        let plain = name.chars().all(|c| c.is_alphanumeric() || "-_.+@".contains(c));
        ensure!(
            plain && name.starts_with(char::is_alphanumeric) && name.chars().count() <= 100,
            "{name:?} cannot be a name: use up to 100 letters, digits and - _ . + @, starting with a letter or digit"
        );
        Ok(Self(name))
    }
}

impl FromStr for Name {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        name.to_owned().try_into()
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// The kinds of named thing. Each has names of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Set,
    Labels,
    Scores,
    Model,
}

impl Kind {
    /// Each name with its kind.
    pub fn each<const N: usize>(lists: [(Self, Vec<&String>); N]) -> impl Iterator<Item = (Self, &str)> {
        lists.into_iter().flat_map(|(kind, names)| names.into_iter().map(move |name| (kind, name.as_str())))
    }

    /// Such as `set train, labels mc`.
    pub fn list(things: &[(Self, String)]) -> String {
        Vec::from_iter(things.iter().map(|(kind, name)| format!("{} {name}", kind.word()))).join(", ")
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Set => "set",
            Self::Labels => "labels",
            Self::Scores => "scores",
            Self::Model => "model",
        }
    }
}

/// Which rollouts an annotation pays for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Strategy {
    /// N rollouts from every step
    Full,
    /// End each step at its first success: the same hard labels, and no soft ones
    EarlyStop,
    /// Search for the first step with no success, and infer the rest
    Bisect,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Origin {
    Imported {
        file: String,
        format: String,
        /// How it was asked to be read.
        #[serde(default, skip_serializing_if = "serde_json::Value::is_null")]
        options: serde_json::Value,
        /// A hash of the files' bytes. Format 2 recorded none.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        content: Option<Digest>,
    },
    Generated {
        from: String,
        n: u32,
        sampler: Sampler,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        guide: Option<Guide>,
    },
    /// Made from other sets by this command.
    Derived {
        command: String,
    },
    Rollouts {
        set: String,
        n: u32,
        strategy: Strategy,
        sampler: Sampler,
        checker: u32,
    },
    /// Labels by another method than rollouts.
    Method {
        set: String,
        method: String,
        /// The model that gave them, if one did.
        model: Option<(String, Digest)>,
        settings: serde_json::Value,
    },
    Scored {
        set: String,
        model: String,
        fingerprint: Digest,
        device: String,
        precision: Precision,
        layout: String,
        /// What followed each step, for a token classifier from TRL.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        separator: Option<String>,
    },
    /// A model, or what its training sampled.
    Trained {
        set: String,
        method: String,
        precision: Precision,
        /// The job's description.
        settings: serde_json::Value,
    },
}

/// What labels are worked out from. `references` is the set with the correct solutions to compare with.
pub enum Derivation<'a> {
    Rollouts { strategy: Strategy, sampler: &'a Sampler },
    Rule { references: &'a str },
    Nli { references: &'a str },
    Combined { how: Combination, from: Vec<&'a str> },
}

/// How several sources' labels become one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Combination {
    Consensus,
    Merge,
}

/// The reward model that steered a beam search.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Guide {
    pub model: String,
    pub fingerprint: Digest,
    /// The samples drawn from each beam that is kept.
    pub width: u32,
}

impl Origin {
    /// All that it records, in lines.
    pub fn settings(&self) -> String {
        let more = match self {
            Self::Imported { .. } | Self::Derived { .. } => String::new(),
            Self::Generated { sampler, .. } | Self::Rollouts { sampler, .. } => format!("\n{sampler}"),
            Self::Scored { fingerprint, device, layout, separator, .. } => {
                let separator = separator.as_ref().map(|text| format!(", with {text:?} after each step"));
                let separator = separator.unwrap_or_default();
                format!("\nLayout {layout}{separator}\nModel fingerprint {fingerprint}, {device}")
            }
            Self::Method { settings, .. } | Self::Trained { settings, .. } => format!("\n{settings:#}"),
        };
        format!("{self}{more}")
    }

    /// The same under today's checker and sampling rules.
    pub fn current(self, checker: u32) -> Self {
        match self {
            Self::Rollouts { set, n, strategy, sampler, checker: _ } => {
                Self::Rollouts { set, n, strategy, sampler: sampler.current(), checker }
            }
            other => other,
        }
    }

    /// What labels of this origin are worked out from. `None` if no correction can change them.
    pub fn derivation(&self) -> Option<Derivation<'_>> {
        let (set, method, settings) = match self {
            Self::Rollouts { strategy, sampler, .. } => {
                return Some(Derivation::Rollouts { strategy: *strategy, sampler });
            }
            Self::Method { set, method, settings, .. } => (set, method, settings),
            _ => return None,
        };
        let references = settings["references"].as_str().unwrap_or(set);
        let from = || settings["from"].as_array().into_iter().flatten().filter_map(|name| name.as_str()).collect();
        match method.as_str() {
            "rule" => Some(Derivation::Rule { references }),
            "nli" => Some(Derivation::Nli { references }),
            "consensus" => Some(Derivation::Combined { how: Combination::Consensus, from: from() }),
            "merge" => Some(Derivation::Combined { how: Combination::Merge, from: from() }),
            _ => None,
        }
    }

    /// The set that a source or a model was made from.
    pub fn set(&self) -> Option<&str> {
        match self {
            Self::Rollouts { set, .. }
            | Self::Method { set, .. }
            | Self::Scored { set, .. }
            | Self::Trained { set, .. } => Some(set),
            Self::Imported { .. } | Self::Generated { .. } | Self::Derived { .. } => None,
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Imported { file, format, .. } => write!(f, "imported from {file} ({format})"),
            Self::Generated { from, n, sampler, guide } => {
                write!(f, "{n} samples a problem of {from}, by {}", sampler.model)?;
                guide.iter().try_for_each(|guide| write!(f, ", in a beam search under {}", guide.model))
            }
            Self::Method { set, method, model, .. } => {
                write!(f, "{method} on {set}")?;
                model.iter().try_for_each(|(model, _)| write!(f, ", by {model}"))
            }
            Self::Scored { set, model, precision, .. } => write!(f, "{set} scored by {model} in {}", precision.name()),
            Self::Trained { set, method, .. } => write!(f, "{method} training on {set}"),
            Self::Derived { command } => f.write_str(command),
            Self::Rollouts { set, n, strategy, sampler, .. } => {
                let bound = if *strategy == Strategy::Full { "" } else { "up to " };
                write!(f, "{bound}{n} rollouts a step of {set}, by {}", sampler.model)
            }
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SetInfo {
    pub name: String,
    pub problems: usize,
    pub solutions: usize,
    pub steps: usize,
    pub origin: Origin,
    pub created: Timestamp,
    /// The product version that made it.
    pub version: String,
}

impl SetInfo {
    pub fn size(&self) -> String {
        format!("{} problems, {} solutions", self.problems, self.solutions)
    }
}

/// Labels or scores.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SourceInfo {
    pub name: String,
    /// Distinct solutions covered.
    pub solutions: usize,
    /// From 1. A correction that changes any label makes the next, and keeps this one as `NAME@REVISION`.
    pub revision: u32,
    /// It is such an earlier revision, which is used only where it is asked for by name.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub superseded: bool,
    pub origin: Origin,
    pub created: Timestamp,
    pub version: String,
}

impl SourceInfo {
    pub fn new(name: String, origin: Origin) -> Self {
        Self {
            name,
            solutions: 0,
            revision: 1,
            superseded: false,
            origin,
            created: Timestamp::now(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
        }
    }
}

/// Everything that has a name, oldest first.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Catalogue {
    pub sets: Vec<SetInfo>,
    pub labels: Vec<SourceInfo>,
    pub scores: Vec<SourceInfo>,
    #[serde(default)]
    pub models: Vec<ModelInfo>,
}

/// What every named thing has.
pub struct Item<'a> {
    pub kind: Kind,
    pub name: &'a str,
    pub size: String,
    pub origin: &'a Origin,
    pub created: Timestamp,
    pub version: &'a str,
}

impl Catalogue {
    pub fn item(&self, kind: Kind, name: &str) -> Option<Item<'_>> {
        self.items().find(|item| (item.kind, item.name) == (kind, name))
    }

    pub fn items(&self) -> impl Iterator<Item = Item<'_>> {
        let sets = self.sets.iter().map(|set @ SetInfo { name, origin, created, version, .. }| Item {
            kind: Kind::Set,
            name,
            size: set.size(),
            origin,
            created: *created,
            version,
        });
        let sources =
            self.labels.iter().map(|one| (Kind::Labels, one)).chain(self.scores.iter().map(|one| (Kind::Scores, one)));
        let sources =
            sources.map(|(kind, SourceInfo { name, solutions, revision, superseded, origin, created, version })| {
                let revision = match revision {
                    _ if *superseded => ", superseded".to_owned(),
                    1 => String::new(),
                    _ => format!(", revision {revision}"),
                };
                Item {
                    kind,
                    name,
                    size: format!("{solutions} solutions{revision}"),
                    origin,
                    created: *created,
                    version,
                }
            });
        let models = self.models.iter().map(|model @ ModelInfo { name, origin, created, version, .. }| Item {
            kind: Kind::Model,
            name,
            size: model.size(),
            origin,
            created: *created,
            version,
        });
        sets.chain(sources).chain(models)
    }
}
