//! `stepherd.json`: what a model that was trained here needs beyond its tensors.

use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::AdapterShape;
use super::folder::write_json;
use crate::domain::{Digest, Frame, Role};

const FILE: &str = "stepherd.json";
/// Beside the card of an exported model.
pub const TRAINED_ON_FILE: &str = "trained_on.json";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Card {
    pub role: Role,
    /// The prompt that it was trained with.
    pub frame: Frame,
    /// `None` if the folder holds the whole model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lora: Option<Lora>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Lora {
    /// The model that it adapts, and that model's fingerprint.
    pub base: String,
    pub fingerprint: Digest,
    #[serde(flatten)]
    pub shape: AdapterShape,
}

impl Card {
    /// `None` for a model that was trained elsewhere.
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(FILE);
        let read = || Ok::<_, anyhow::Error>(serde_json::from_slice(&std::fs::read(&path)?)?);
        path.exists().then(read).transpose().with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        write_json(&folder.join(FILE), self)
    }
}
