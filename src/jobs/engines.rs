//! From a model's name to an engine that is ready to sample, local or remote.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use serde::Deserialize;

use super::models::Found;
use super::{ModelOptions, Opener, Sampling};
use crate::domain::{Digest, Frame, Precision, Role, Sampler};
use crate::environment::Environment;
use crate::model::hub::Wanted;
use crate::model::{Card, Network, Replay, Scorer, Template, Tokenizer, vocabulary_files};
use crate::sampling::{Completer, Engine, LocalEngine, Remote, RemoteEngine};

/// What a sampler records as a remote model's device.
const REMOTE: &str = "remote";
const REPLAY: &str = "replay";

pub struct Opened {
    pub engine: Box<dyn Engine>,
    pub tokenizer: Arc<Tokenizer>,
    pub fingerprint: Digest,
    pub device: &'static str,
    pub precision: Option<Precision>,
    /// The prompt that it was trained with here.
    frame: Option<Frame>,
}

impl Opener<'_> {
    pub(super) fn engine(&self, model: &str, options: ModelOptions) -> Result<Opened> {
        if let Some(remote) = remote(model, self.environment)? {
            return self.remote_engine(model, &remote).with_context(|| format!("remote model {model}"));
        }
        self.open_local(self.find(model)?, options)
    }

    pub(super) fn open_local(&self, found: Found, options: ModelOptions) -> Result<Opened> {
        found.check_writes()?;
        if let Some(solutions) = &self.models.replayed {
            let replay = Replay::new(solutions, &found.tokenizer)?;
            let engine = Box::new(LocalEngine::replaying(replay, found.config(), found.tokenizer.clone()));
            let Found { tokenizer, fingerprint, .. } = found;
            return Ok(Opened { engine, tokenizer, fingerprint, device: REPLAY, precision: None, frame: None });
        }
        let backend = self.backend(&found, options.device, options.precision)?;
        let (device, precision) = (backend.device_name(), Some(backend.precision));
        let engine =
            Box::new(self.local_engine(self.network(&found, backend)?, found.tokenizer.clone(), options.cache_mb)?);
        let frame = found.card.map(|card| card.frame);
        Ok(Opened { engine, tokenizer: found.tokenizer, fingerprint: found.fingerprint, device, precision, frame })
    }

    pub(super) fn local_engine(
        &self,
        network: Network,
        tokenizer: Arc<Tokenizer>,
        cache_mb: Option<u32>,
    ) -> Result<LocalEngine> {
        let room = self.room(&network.decoder, cache_mb)?;
        LocalEngine::new(network, tokenizer, room)
    }

    fn remote_engine(&self, name: &str, remote: &Remote) -> Result<Opened> {
        let folder = self.folder(&remote.tokenizer, Wanted::Tokenizer)?;
        let tokenizer = Arc::new(Tokenizer::open(&folder)?);
        self.note_trained_on(name, &folder)?;
        self.monitor.stage("connecting")?;
        let engine = RemoteEngine::connect(remote, self.environment)?;
        self.monitor.log(format!("{name} serves {}", engine.served()));
        let vocabulary = std::fs::read(&vocabulary_files(&folder)[0])?;
        let fingerprint = Digest::of([name.as_bytes(), engine.served().as_bytes(), &vocabulary]);
        // An exported policy has the prompt that it was trained with beside its tokenizer.
        let frame = Card::read(&folder)?.filter(|card| card.role == Role::Policy).map(|card| card.frame);
        Ok(Opened { engine: Box::new(engine), tokenizer, fingerprint, device: REMOTE, precision: None, frame })
    }

    pub(super) fn completer<T: Clone>(&self, model: &str, sampling: &Sampling, seed: u64) -> Result<Completer<T>> {
        let Opened { engine, tokenizer, fingerprint, device, precision, frame } =
            self.engine(model, sampling.options)?;
        let frame =
            self.choose_frame(sampling.template.as_ref(), frame, Template::parse(Template::DEFAULT)?, &tokenizer)?;
        let (model, device) = (model.to_owned(), device.to_owned());
        let decoding = sampling.draws.decoding();
        let scope = (device == REMOTE).then(|| Digest(fastrand::u128(..)));
        let sampler =
            Sampler { model, fingerprint, device, precision, frame, decoding, seed, reads_thinking: true, scope };
        Ok(Completer::new(engine, tokenizer, sampler))
    }

    /// On the sampler's device and in its precision, so that the two share their weights where they have one base.
    pub(super) fn scorer_beside(&self, found: &Found, sampler: &Sampler) -> Result<Scorer> {
        let ModelOptions { device, precision, .. } = ModelOptions::like(&sampler.device, sampler.precision);
        self.scorer(found, None, device, precision)
    }

    /// Samples as an earlier run did, whatever the defaults are now.
    pub(super) fn completer_like<T: Clone>(&self, sampler: &Sampler, cache_mb: Option<u32>) -> Result<Completer<T>> {
        let opened = self.engine(
            &sampler.model,
            ModelOptions { cache_mb, ..ModelOptions::like(&sampler.device, sampler.precision) },
        )?;
        check_unchanged(&sampler.model, opened.fingerprint, sampler.fingerprint)?;
        Ok(Completer::new(opened.engine, opened.tokenizer, sampler.clone()))
    }

    /// The template that was asked for, else the prompt that the model was trained with, else the default.
    pub(super) fn choose_frame(
        &self,
        asked: Option<&Template>,
        own: Option<Frame>,
        default: Template,
        tokenizer: &Tokenizer,
    ) -> Result<Frame> {
        if let (None, Some(own)) = (asked, own) {
            self.monitor.log("prompting in the form that the model was trained with".to_owned());
            return Ok(own);
        }
        let template = asked.unwrap_or(&default);
        let form = if template.is_chat(tokenizer)? { "the chat form" } else { "the plain form, as for a base model" };
        self.monitor.log(format!("prompting in {form}"));
        template.frame(tokenizer)
    }
}

pub(super) fn check_unchanged(model: &str, now: Digest, before: Digest) -> Result<()> {
    ensure!(now == before, "{model} is no longer the model that this work began with: start again under a new name");
    Ok(())
}

/// The remote of this name in the user's configuration, which is read afresh each time, since servers move.
pub(super) fn remote(name: &str, environment: &Environment) -> Result<Option<Remote>> {
    #[derive(Default, Deserialize)]
    struct Configuration {
        #[serde(default)]
        remotes: BTreeMap<String, Remote>,
    }
    Ok(environment.configuration::<Configuration>()?.remotes.remove(name))
}
