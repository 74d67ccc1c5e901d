//! Files from the Hugging Face hub, kept in the cache that other tools use.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use hf_hub::progress::{DownloadEvent, Progress, ProgressEvent, ProgressHandler};
use hf_hub::{HFClient, HFClientSync, HFError, HFRepositorySync, RepoType};
use serde::{Deserialize, Serialize};

use super::Tokenizer;
use super::weights::{FILES, index_of, shards};

/// Something to fetch.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Wanted {
    /// `OWNER/NAME` or `OWNER/NAME@REVISION`. It gives the model's folder.
    Model(String),
    /// The same without the weights.
    Tokenizer(String),
}

/// Told a file's name, the bytes so far and the total.
pub type Report = Arc<dyn Fn(&str, u64, u64) + Send + Sync>;

/// What the cache holds is used as it is, so a model does not change under a study and needs no network twice.
pub fn fetch(wanted: &Wanted, report: &Report) -> Result<PathBuf> {
    let (Wanted::Model(model) | Wanted::Tokenizer(model)) = wanted;
    let (id, revision) = model.split_once('@').unwrap_or((model, "main"));
    let (owner, name) = id.split_once('/').unwrap_or_default();
    let plain = |part: &str| {
        part.starts_with(char::is_alphanumeric) && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    ensure!(
        plain(owner) && plain(name),
        "unknown model {model:?}: it is not a folder, a configured remote, or a hub id such as {}",
        super::DEFAULT_MODEL
    );
    let client = HFClient::builder().retry_max_attempts(2).build()?;
    let (endpoint, client) = (client.endpoint().to_owned(), HFClientSync::from_inner(client)?);
    let offline = std::env::var("HF_HUB_OFFLINE").is_ok_and(|value| !["", "0", "false"].contains(&value.as_str()));
    let weights = matches!(wanted, Wanted::Model(_));
    let folder = |local| {
        let repository =
            Repository { hub: client.model(owner, name), revision: revision.to_owned(), local, offline, report };
        repository.model_folder(weights)
    };
    let found = folder(true).or_else(|missing| if offline { Err(missing) } else { folder(false) });
    found.map_err(|error| explain(error, model, &endpoint))
}

struct Repository<'a, T: RepoType> {
    hub: HFRepositorySync<T>,
    revision: String,
    /// Only the cache is read.
    local: bool,
    offline: bool,
    report: &'a Report,
}

impl<T: RepoType> Repository<'_, T> {
    fn model_folder(mut self, weights: bool) -> Result<PathBuf> {
        let folder = self.file("config.json")?.parent().context("a cached file has no folder")?.to_owned();
        // The folder is named after its commit. The other files must come from the same one.
        self.revision = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let config = std::fs::read_to_string(folder.join("config.json"))?;
        if weights && !super::Entailment::describes(&config) {
            super::Config::parse(&config)?;
        }
        // Another tool may have cached part of the model, and without these a chat model would pass for a base one.
        self.optional("generation_config.json", self.offline)?;
        let settings =
            self.optional("tokenizer_config.json", self.offline)?.map(std::fs::read_to_string).transpose()?;
        let has_template = settings.is_some_and(|settings| settings.contains("\"chat_template\""));
        self.optional("chat_template.jinja", self.offline || has_template)?;
        self.optional("stepherd.json", true)?;
        if self.optional(Tokenizer::FILES[0], true)?.is_none() {
            self.file(Tokenizer::FILES[1]).or_else(|_| self.file(Tokenizer::FILES[0]))?;
        }
        if weights {
            self.weights()?;
        }
        Ok(folder)
    }

    fn weights(&self) -> Result<()> {
        for file in FILES {
            if let Some(index) = self.optional(&index_of(file), true)? {
                return shards(&index)?.iter().try_for_each(|shard| Ok(self.file(shard).map(drop)?));
            } else if self.optional(file, true)?.is_some() {
                return Ok(());
            }
        }
        // Asked for again, to fail with the reason that it is missing.
        Ok(self.file(FILES[0]).map(drop)?)
    }

    /// With `trust_cache`, a file that is not cached is taken not to exist, even if the hub never said so.
    fn optional(&self, name: &str, trust_cache: bool) -> Result<Option<PathBuf>, HFError> {
        match self.file(name) {
            Err(HFError::EntryNotFound { .. }) => Ok(None),
            Err(HFError::LocalEntryNotFound { .. }) if trust_cache => Ok(None),
            found => found.map(Some),
        }
    }

    fn file(&self, name: &str) -> Result<PathBuf, HFError> {
        let progress = Progress::new(Reporter { name: name.to_owned(), report: self.report.clone() });
        let download = self.hub.download_file().filename(name).revision(&self.revision);
        download.local_files_only(self.local).progress(progress).send()
    }
}

struct Reporter {
    name: String,
    report: Report,
}

impl ProgressHandler for Reporter {
    fn on_progress(&self, event: &ProgressEvent) {
        match event {
            ProgressEvent::Download(DownloadEvent::Progress { files }) => {
                files.iter().for_each(|file| (self.report)(&self.name, file.bytes_completed, file.total_bytes));
            }
            ProgressEvent::Download(DownloadEvent::AggregateProgress { bytes_completed, total_bytes, .. }) => {
                (self.report)(&self.name, *bytes_completed, *total_bytes);
            }
            _ => {}
        }
    }
}

fn explain(error: anyhow::Error, id: &str, endpoint: &str) -> anyhow::Error {
    match error.downcast_ref::<HFError>() {
        Some(HFError::LocalEntryNotFound { .. }) => anyhow!("{id} is not in the cache, and HF_HUB_OFFLINE is set"),
        Some(HFError::Request { .. }) => anyhow!(
            "cannot reach {endpoint} to download {id}: {}. Check the network, or give a local path",
            error.root_cause()
        ),
        Some(HFError::EntryNotFound { path, .. }) if path != "config.json" => anyhow!("{id} has no {path} on the hub"),
        Some(
            HFError::EntryNotFound { .. }
            | HFError::RepoNotFound { .. }
            | HFError::RevisionNotFound { .. }
            | HFError::AuthRequired { .. }
            | HFError::Forbidden { .. },
        ) => anyhow!("{id} was not found on the hub: check the name, or set HF_TOKEN if it is private or gated"),
        _ => error.context(format!("cannot fetch {id}")),
    }
}
