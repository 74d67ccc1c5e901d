//! From prompts to completions: the local engine with its scheduler and prefix cache, and the remote client.

mod completer;
mod ending;
mod local;
mod pages;
mod remote;
mod scheduler;
mod silence;

use anyhow::Result;

pub use completer::{Completer, Kind};
pub use ending::{Ending, Prompted};
pub use local::{LocalEngine, Room};
pub use remote::{Remote, RemoteEngine};

use crate::domain::Decoding;

/// Several samples of one prompt.
#[derive(Debug, Clone)]
pub struct Request {
    pub prompt: Vec<u32>,
    pub samples: Vec<Sample>,
    pub decoding: Decoding,
    pub ending: Ending,
}

#[derive(Debug, Clone, Copy)]
pub struct Sample {
    /// Comes back with the completion.
    pub ticket: u64,
    pub seed: u32,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Completion {
    pub ticket: u64,
    pub text: String,
    pub tokens: u32,
    /// The tokens themselves, from a local engine.
    pub ids: Vec<u32>,
    /// It ran out of tokens or of context before it ended, or it stopped inside `<think>`.
    pub truncated: bool,
}

/// Something that completes prompts, many at a time and in any order.
pub trait Engine: Send {
    /// The most tokens in a prompt and its completion together. A submitted prompt must be shorter.
    fn context(&self) -> usize;

    /// Whether more requests would keep it busier.
    fn has_room(&self) -> bool;

    fn submit(&mut self, request: Request) -> Result<()>;

    /// Does a short piece of work, and gives what it finished, which may be nothing.
    fn step(&mut self) -> Result<Vec<Completion>>;

    /// Drops every request, and keeps what it has cached. `false` if it cannot.
    fn clear(&mut self) -> bool {
        false
    }

    /// What the unfinished samples have written so far, by ticket, if it can tell.
    fn drafts(&self) -> Result<Vec<(u64, String)>> {
        Ok(Vec::new())
    }
}
