//! Backups: a zstd-compressed tar of every record as JSON lines, and the trained models' files.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use tar::{Archive, Builder, Header};

use super::kv::{Key, Kv};
use super::manifest::{FORMAT, check_format};
use super::schema::*;
use super::{Store, Tick};

const START: &str = "stepherd.json";
const END: &str = "end.json";
/// A tar entry's size comes before it, so the records go in parts of about this size.
const PART: usize = 8 << 20;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Archived {
    pub records: u64,
    /// The trained models' files.
    pub files: u64,
}

#[derive(Serialize, Deserialize)]
struct End {
    #[serde(flatten)]
    archived: Archived,
    /// Above every key in the records.
    next_key: Key,
}

impl Store {
    /// Jobs and imports wait while the records are written, so those are of one moment.
    pub fn back_up(&self, out: impl Write, tick: Tick) -> Result<Archived> {
        let mut encoder = zstd::Encoder::new(out, 1)?;
        encoder.include_checksum(true)?;
        let (mut tar, mut archived) = (Builder::new(encoder), Archived::default());
        let mut add = |name: &Path, size: u64, content: &mut dyn Read| {
            let mut header = Header::new_gnu();
            header.set_size(size);
            header.set_mode(0o644);
            anyhow::Ok(tar.append_data(&mut header, name, content)?)
        };
        let mut add_bytes = |name: &str, bytes: &[u8]| add(name.as_ref(), bytes.len() as u64, &mut &*bytes);
        add_bytes(START, &serde_json::to_vec(&serde_json::json!({ "format": FORMAT, "version": crate::VERSION }))?)?;

        let alone = self.bulk.lock();
        self.sweep()?;
        let writing = self.writing.lock();
        let (mut records, mut part) = (self.kv.records().peekable(), Vec::new());
        while let Some(record) = records.next() {
            serde_json::to_writer(&mut part, &record?)?;
            part.push(b'\n');
            archived.records += 1;
            tick(archived.records)?;
            if part.len() >= PART || records.peek().is_none() {
                add_bytes(&format!("records/{:012}.jsonl", archived.records), &std::mem::take(&mut part))?;
            }
        }
        // Open files outlast the next checkpoint, so training can go on while these are copied.
        let (files, next_key) = (self.model_files()?, self.kv.unused_key()?);
        drop((writing, alone));
        for (name, mut file) in files {
            tick(archived.records)?;
            add(&name, file.metadata()?.len(), &mut file)?;
            archived.files += 1;
        }
        let end = serde_json::to_vec(&End { archived, next_key })?;
        add(END.as_ref(), end.len() as u64, &mut &*end)?;
        tar.into_inner()?.finish()?;
        Ok(archived)
    }

    /// Into a workspace that holds nothing, whole or not at all.
    pub fn restore(&self, backup: impl Read, tick: Tick) -> Result<Archived> {
        let (_alone, _writing, _frozen) = (self.bulk.lock(), self.writing.lock(), self.kv.freeze());
        ensure!(
            self.is_empty() && self.kv.is_empty(&JOBS) && self.kv.is_empty(&REVIEWS),
            "this workspace is not empty: restore into a new one, with -w NEWDIR"
        );
        let mut written = Vec::new();
        let restored = self.swap(|new| self.unpack(backup, new, &mut written, tick));
        if restored.is_err() && self.is_empty() {
            written.iter().for_each(|file| fs::remove_file(file).unwrap_or_default());
        }
        self.load_summaries()?;
        restored
    }

    fn unpack(&self, backup: impl Read, new: &Kv, written: &mut Vec<PathBuf>, tick: Tick) -> Result<Archived> {
        const FOREIGN: &str = "it is not a stepherd backup";
        let (mut tar, mut found, mut end) = (Archive::new(zstd::Decoder::new(backup)?), Archived::default(), None);
        let mut entries = tar.entries()?;
        let first = entries.next().and_then(Result::ok).filter(|entry| entry.path_bytes() == START.as_bytes());
        check_format(std::io::read_to_string(first.context(FOREIGN)?)?.as_bytes(), "backup")?;
        for entry in entries {
            let mut entry = entry?;
            let name = entry.path()?.into_owned();
            let is_plain = name.components().all(|part| matches!(part, Component::Normal(_)));
            if name.starts_with("records") {
                for line in BufReader::new(entry).lines() {
                    new.put_raw(serde_json::from_str(&line?)?)?;
                    found.records += 1;
                    tick(found.records)?;
                }
            } else if name.starts_with("models") && is_plain && name.components().count() == 4 {
                let path = self.folder.join(name);
                path.parent().map(fs::create_dir_all).transpose()?;
                let mut file = File::create(&path)?;
                written.push(path.clone());
                std::io::copy(&mut entry, &mut file)?;
                path.ancestors().take(4).try_for_each(|part| File::open(part)?.sync_all())?;
                found.files += 1;
            } else if name == Path::new(END) {
                end = Some(serde_json::from_reader::<_, End>(entry)?);
            } else {
                bail!(FOREIGN);
            }
        }
        // The checksum comes after the last entry.
        std::io::copy(&mut tar.into_inner(), &mut std::io::sink())?;
        let end = end.filter(|end| end.archived == found).context("it is cut short")?;
        // Reading a model's record refuses one whose folder is outside the workspace.
        new.scan(&MODELS, ()).try_for_each(|model| model.map(drop))?;
        new.start_keys_at(end.next_key)?;
        super::upgrade::upgrade(new)?;
        Ok(found)
    }

    /// Each by its path within the workspace.
    fn model_files(&self) -> Result<Vec<(PathBuf, File)>> {
        let mut files = Vec::new();
        for model in self.all(&MODELS)? {
            let missing = || format!("cannot read the files of the model {}", model.info.name);
            for entry in fs::read_dir(self.model_folder(&model)).with_context(missing)? {
                let path = entry?.path();
                files.push((path.strip_prefix(&self.folder)?.to_owned(), File::open(&path).with_context(missing)?));
            }
        }
        Ok(files)
    }
}
