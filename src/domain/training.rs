//! Models that were trained here, and how their training went.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Digest, Origin};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// It writes solutions.
    Policy,
    /// It scores each step.
    Prm,
    /// It scores whole solutions.
    Orm,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ModelInfo {
    pub name: String,
    pub role: Role,
    /// The model that it started from, and that model's fingerprint.
    pub base: String,
    pub base_fingerprint: Digest,
    /// Those that its weights have had, and those that its training is to make.
    pub updates: u32,
    pub planned: u32,
    pub origin: Origin,
    pub created: Timestamp,
    pub version: String,
}

impl ModelInfo {
    pub fn size(&self) -> String {
        let role = match self.role {
            Role::Policy => "policy",
            Role::Prm => "PRM",
            Role::Orm => "ORM",
        };
        match self.updates < self.planned {
            true => format!("{role}, {} of {} updates", self.updates, self.planned),
            false => format!("{role}, {} updates", self.updates),
        }
    }
}

/// What was measured at one update, by name.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Point {
    /// From 1.
    pub update: u32,
    #[serde(flatten)]
    pub values: BTreeMap<String, f64>,
}
