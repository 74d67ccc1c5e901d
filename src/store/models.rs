//! Trained models, with their files and curves.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::kv::{Batch, Key};
use super::schema::*;
use super::{Kind, Store};
use crate::analysis::Signature;
use crate::domain::{ModelInfo, Point};

pub struct TrainedOn {
    pub problems: Vec<Key>,
    /// Those of the model that it started from, and of the one that rewarded it.
    pub inherited: Vec<Signature>,
}

impl Store {
    pub fn model(&self, name: &str) -> Result<Model> {
        let found = self.all(&MODELS)?.into_iter().find(|model| model.info.name == name);
        found.ok_or_else(|| self.unknown(Kind::Model, name))
    }

    /// What a job has stored so far.
    pub fn model_of(&self, job: Key) -> Result<Option<Model>> {
        self.kv.get(&MODELS, job)
    }

    pub fn model_folder(&self, model: &Model) -> PathBuf {
        self.models_folder(model.job).join(&model.folder)
    }

    /// Makes what `write` puts in an empty folder the job's model. Until all of it is on the disk, the last one stands.
    pub fn put_model(
        &self,
        job: Key,
        info: ModelInfo,
        trained_on: &TrainedOn,
        write: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<()> {
        let (parent, last) = (self.models_folder(job), self.model_of(job)?);
        let folder = format!("{}-{}", info.updates, self.new_key()?.0);
        let written = || {
            fs::create_dir_all(&parent)?;
            clear_but(&parent, last.as_ref().map(|last| &*last.folder))?;
            // No record names the folder until it is whole, so it needs no temporary name.
            let new = parent.join(&folder);
            fs::create_dir(&new)?;
            write(&new).inspect_err(|_| drop(fs::remove_dir_all(&new)))?;
            new.ancestors().take(4).try_for_each(|folder| anyhow::Ok(File::open(folder)?.sync_all()?))
        };
        written().with_context(|| format!("cannot write a checkpoint in {}", parent.display()))?;
        // Also keeps the last checkpoint's files from going while a backup or a check is opening them.
        let _writing = self.writing.lock();
        let mut batch = Batch::default();
        if last.is_none() {
            self.check_free(Kind::Model, &info.name)?;
            batch.put(&TRAINED_ON, job, &trained_on.problems)?.put(&INHERITED, job, &trained_on.inherited)?;
        }
        batch.put(&MODELS, job, &Model { job, info, folder: folder.clone() })?;
        self.kv.apply(batch)?;
        self.kv.sync()?;
        clear_but(&parent, Some(&folder))
    }

    pub fn put_point(&self, job: Key, point: &Point) -> Result<()> {
        self.kv.put(&POINTS, (job, point.update), point)
    }

    pub fn point(&self, job: Key, update: u32) -> Result<Point> {
        self.kv.expect(&POINTS, (job, update))
    }

    /// Those after the first `skip`.
    pub fn points(&self, job: Key, skip: u32) -> Result<Vec<Point>> {
        (skip + 1..).map_while(|update| self.kv.get(&POINTS, (job, update)).transpose()).collect()
    }

    pub(super) fn models_folder(&self, job: Key) -> PathBuf {
        self.folder.join("models").join(job.0.to_string())
    }
}

/// Removes older checkpoints, and any that a kill left half written.
fn clear_but(parent: &Path, kept: Option<&str>) -> Result<()> {
    for entry in fs::read_dir(parent)? {
        let entry = entry?;
        if entry.file_name().to_str() != kept {
            fs::remove_dir_all(entry.path())?;
        }
    }
    Ok(())
}
