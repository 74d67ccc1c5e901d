//! The list of training problems that goes with an exported model. It has hashes, and none of their text.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use super::Opener;
use crate::analysis::Signature;
use crate::model::TRAINED_ON_FILE;

pub fn write_trained_on(folder: &Path, problems: &[Signature]) -> Result<()> {
    let signatures: Vec<_> = problems.iter().map(Signature::without_wording).collect();
    Ok(fs::write(folder.join(TRAINED_ON_FILE), serde_json::to_vec(&signatures)?)?)
}

impl Opener<'_> {
    /// Tells the workspace what the model in `folder` was trained on, if that is known. It is being opened as `name`.
    pub(super) fn note_trained_on(&self, name: &str, folder: &Path) -> Result<()> {
        let Some(store) = self.store.filter(|store| store.model(name).is_err()) else { return Ok(()) };
        let path = folder.join(TRAINED_ON_FILE);
        let read = || anyhow::Ok(serde_json::from_slice(&fs::read(&path)?)?);
        let problems =
            path.exists().then(read).transpose().with_context(|| format!("cannot read {}", path.display()))?;
        store.note_exported_model(name, problems.unwrap_or_default())
    }
}
