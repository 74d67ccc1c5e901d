//! The engine that samples through OpenAI-compatible `/v1/completions` servers.
//!
//! Each sample is its own request, with its own seed, so a server's handling of `n` never matters and any one sample
//! can be retried. Prompts go as token ids, so a server cannot add to them or read a problem's text as special tokens.

mod fleet;
mod wire;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Deserialize;
use tokio::runtime::Runtime;
use tokio::task::JoinSet;

use super::{Completion, Engine, Request};
use crate::environment::Environment;
use fleet::Fleet;

/// One `[remotes.NAME]` table of the configuration file.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Remote {
    /// Servers of the same model, each up to and including `/v1`.
    pub urls: Vec<String>,
    /// The hub id or folder whose tokenizer and chat template the served model has.
    pub tokenizer: String,
    /// The name that the servers know it by. Needed only where they list several, or none.
    pub model: Option<String>,
    /// The name in the servers' replies, where a gateway lists the model under another.
    pub answers_as: Option<String>,
    /// The environment variable that holds the API key.
    pub key_env: Option<String>,
    /// Requests in flight, over all the servers.
    #[serde(default = "number::<32>")]
    pub concurrency: usize,
    /// Tries of one request before the job fails.
    #[serde(default = "number::<8>")]
    pub attempts: usize,
    #[serde(default = "number::<600>")]
    pub timeout_seconds: usize,
    /// By default, what the server reports.
    pub context: Option<usize>,
}

fn number<const N: usize>() -> usize {
    N
}

pub struct RemoteEngine {
    fleet: Arc<Fleet>,
    served: wire::Served,
    concurrency: usize,
    /// Each request with the index of a sample that has not been sent.
    waiting: VecDeque<(Arc<Request>, usize)>,
    flying: JoinSet<Result<Completion>>,
    runtime: Runtime,
}

impl RemoteEngine {
    /// Asks the servers what they serve. Those that are down now are tried again later.
    pub fn connect(remote: &Remote, environment: &Environment) -> Result<Self> {
        ensure!(remote.concurrency > 0 && remote.attempts > 0, "`concurrency` and `attempts` must be at least 1");
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let fleet = Arc::new(Fleet::new(remote, environment)?);
        let mut served = runtime.block_on(fleet.served(remote.model.as_deref()))?;
        served.context = remote.context.or(served.context);
        let (waiting, flying) = (VecDeque::new(), JoinSet::new());
        Ok(Self { fleet, served, concurrency: remote.concurrency, waiting, flying, runtime })
    }

    /// The name of the model, as the servers give it.
    pub fn served(&self) -> &str {
        &self.served.id
    }
}

impl Engine for RemoteEngine {
    fn context(&self) -> usize {
        // SGLang refuses a request that could fill its context exactly.
        self.served.context.map_or(usize::MAX, |tokens| tokens.saturating_sub(1))
    }

    fn has_room(&self) -> bool {
        self.waiting.len() < self.concurrency
    }

    fn submit(&mut self, mut request: Request) -> Result<()> {
        // Some servers refuse a request that could pass their context, and others cut its prompt.
        let room = u32::try_from(self.context() - request.prompt.len()).unwrap_or(u32::MAX);
        request.decoding.max_tokens = request.decoding.max_tokens.min(room);
        let request = Arc::new(request);
        self.waiting.extend((0..request.samples.len()).map(|index| (request.clone(), index)));
        Ok(())
    }

    fn step(&mut self) -> Result<Vec<Completion>> {
        while self.flying.len() < self.concurrency
            && let Some((request, index)) = self.waiting.pop_front()
        {
            let (fleet, model) = (self.fleet.clone(), self.served.id.clone());
            let task = async move { fleet.complete(&model, &request, request.samples[index]).await };
            self.flying.spawn_on(task, self.runtime.handle());
        }
        // The wait is short so that the job notices a pause.
        let next = async { tokio::time::timeout(Duration::from_millis(100), self.flying.join_next()).await };
        let first = self.runtime.block_on(next).ok().flatten();
        first.into_iter().chain(std::iter::from_fn(|| self.flying.try_join_next())).map(|joined| joined?).collect()
    }
}
