//! Files from the Hugging Face hub, kept in the cache that other tools use.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use hf_hub::progress::{DownloadEvent, Progress, ProgressEvent, ProgressHandler};
use hf_hub::{HFClient, HFClientSync, HFError, HFRepositorySync, RepoType};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Weights;
use super::layout::TRAINING_ARGUMENTS;
use super::tokenizer_files::{LEGACY_FILES, VOCABULARIES};
use super::weights::{FILES, index_of, shards};

/// Damaged copies of one file, cached or new, before it is given up on.
const TRIES: usize = 3;

/// Something to fetch.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Wanted {
    /// `OWNER/NAME` or `OWNER/NAME@REVISION`. It gives the model's folder.
    Model(String),
    /// The same without the weights.
    Tokenizer(String),
}

/// How far a file has come. It is reported when the file starts, and then only when new bytes arrive.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Arrived {
    pub file: String,
    pub bytes: u64,
    pub total_bytes: u64,
    /// Xet, the hub's store for large files, counts a block of up to 64 MB only once all of it is there.
    pub is_in_blocks: bool,
}

pub type Report = Arc<dyn Fn(Arrived) + Send + Sync>;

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
    // The error is stored with the job, and a mirror's address can hold a password.
    let credentials = reqwest::Url::parse(&endpoint).ok().and_then(|url| Some(format!(":{}@", url.password()?)));
    found.map_err(|error| {
        let error = explain(error, model, &endpoint);
        credentials
            .map_or_else(|| anyhow!("{error:#}"), |secret| anyhow!(format!("{error:#}").replace(&secret, ":[key]@")))
    })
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
        let has_setting =
            |name: &str| settings.as_ref().is_some_and(|settings| settings.contains(&format!("{name:?}")));
        self.optional("chat_template.jinja", self.offline || has_setting("chat_template"))?;
        if !has_setting("added_tokens_decoder") {
            LEGACY_FILES.iter().try_for_each(|name| self.optional(name, self.offline).map(drop))?;
        }
        if self.optional("stepherd.json", true)?.is_some() {
            self.optional(super::TRAINED_ON_FILE, true)?;
        } else if config.contains("ForTokenClassification") {
            self.optional(TRAINING_ARGUMENTS, self.offline)?;
        }
        self.vocabulary()?;
        if weights {
            self.weights()?;
        }
        Ok(folder)
    }

    fn vocabulary(&self) -> Result<()> {
        for names in VOCABULARIES {
            if self.optional(names[0], true)?.is_some() {
                return names[1..].iter().try_for_each(|name| self.file(name).map(drop));
            }
        }
        // Asked for again, to fail with the reason that it is missing.
        self.file(VOCABULARIES[0][0]).map(drop)
    }

    fn weights(&self) -> Result<()> {
        for file in FILES {
            if let Some(index) = self.optional(&index_of(file), true)? {
                return shards(&index)?.iter().try_for_each(|shard| self.file(shard).map(drop));
            } else if self.optional(file, true)?.is_some() {
                return Ok(());
            }
        }
        // Asked for again, to fail with the reason that it is missing.
        self.file(FILES[0]).map(drop)
    }

    /// With `trust_cache`, a file that is not cached is taken not to exist, even if the hub never said so.
    fn optional(&self, name: &str, trust_cache: bool) -> Result<Option<PathBuf>> {
        self.file(name).map(Some).or_else(|error| match error.downcast_ref() {
            Some(HFError::EntryNotFound { .. }) => Ok(None),
            Some(HFError::LocalEntryNotFound { .. }) if trust_cache => Ok(None),
            _ => Err(error),
        })
    }

    /// The hub client stores whatever comes back for a file, an error page too. So each is checked, cached or new.
    fn file(&self, name: &str) -> Result<PathBuf> {
        let mut tries = 0;
        loop {
            let arrived = Arrived { file: name.to_owned(), bytes: 0, total_bytes: 0, is_in_blocks: false };
            let arrived = Arc::new(Mutex::new(arrived));
            let reporter = Reporter { arrived: arrived.clone(), report: self.report.clone() };
            let download = self.hub.download_file().filename(name).revision(&self.revision);
            let path = download.local_files_only(self.local).progress(Progress::new(reporter)).send()?;
            let Err(damage) = check_file(&path, arrived.lock().total_bytes) else { return Ok(path) };
            if self.local {
                bail!("the cached {name} is damaged, and HF_HUB_OFFLINE keeps it from being fetched again: {damage:#}");
            }
            // The cache has a link by the file's name, to a blob by its hash.
            let blob = path.canonicalize()?;
            fs::remove_file(&path)?;
            fs::remove_file(blob).ok();
            tries += 1;
            ensure!(tries < TRIES, "the hub sent a damaged {name}, and may be down: {damage:#}");
        }
    }
}

/// `promised` is the size that the hub gave for it, or 0 if it was cached or the hub did not say.
fn check_file(path: &Path, promised: u64) -> Result<()> {
    let size = path.metadata()?.len();
    ensure!(promised == 0 || size == promised, "it has {size} bytes, and should have {promised}");
    match path.extension().and_then(|ending| ending.to_str()) {
        Some("safetensors" | "bin") if !path.ends_with(TRAINING_ARGUMENTS) => {
            Weights::open(vec![path.to_owned()]).map(drop)
        }
        Some("json") => Ok(serde_json::from_slice::<serde::de::IgnoredAny>(&fs::read(path)?).map(drop)?),
        _ => {
            let mut start = Vec::new();
            File::open(path)?.take(64).read_to_end(&mut start)?;
            let start = start.trim_ascii_start().to_ascii_lowercase();
            ensure!(!start.starts_with(b"<!doctype") && !start.starts_with(b"<html"), "it is a web page");
            Ok(())
        }
    }
}

struct Reporter {
    arrived: Arc<Mutex<Arrived>>,
    report: Report,
}

impl ProgressHandler for Reporter {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else { return };
        let mut arrived = self.arrived.lock();
        let before = arrived.clone();
        match event {
            DownloadEvent::Start { total_bytes, .. } => arrived.total_bytes = *total_bytes,
            DownloadEvent::Progress { files } => {
                arrived.bytes = files.iter().map(|file| file.bytes_completed).fold(arrived.bytes, u64::max);
            }
            // Xet sends this ten times a second, whether or not anything has arrived.
            DownloadEvent::AggregateProgress { bytes_completed, .. } => {
                arrived.bytes = arrived.bytes.max(*bytes_completed);
                arrived.is_in_blocks = true;
            }
            _ => {}
        }
        if *arrived != before {
            (self.report)(arrived.clone());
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
