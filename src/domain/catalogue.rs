//! The named things in a workspace, and where each came from.

use std::fmt;
use std::ops::Deref;
use std::str::FromStr;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Sampler;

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
    },
    Generated {
        from: String,
        n: u32,
        sampler: Sampler,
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
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Imported { file, format } => write!(f, "imported from {file} ({format})"),
            Self::Generated { from, n, sampler } => write!(f, "{n} samples a problem of {from}, by {}", sampler.model),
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
    /// From 1. Regrading makes the next, and keeps this one as `NAME@REVISION`.
    pub revision: u32,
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
}
