//! Keeps a broken completer's rollouts out of the store.
//!
//! A server with the wrong template or damaged weights can reply with nothing, even to the answer cue. Stored, such
//! rollouts would count as misses for good. So each is held back until the completer shows that it can state an answer.

use anyhow::{Result, ensure};

/// A problem and a prefix that any working completer finishes with an answer, right or wrong.
pub const PROBE_PROBLEM: &str = "What is 1 + 1?";
pub const PROBE_PREFIX: &str = "1 + 1 = 2.\n";
/// The samples in one probe.
pub const PROBE_SAMPLES: u32 = 8;
/// This many held rollouts call for a probe, even though others are still on their way.
const MAX_HELD: usize = 16;

pub struct SilenceGuard<R> {
    /// Rollouts that state no answer, each with its ticket. Tickets ascend in the order of asking.
    held: Vec<(u64, R)>,
    /// The samples of the current probe that are still on their way, and those that have come back silent.
    probes_out: u32,
    probes_silent: u32,
}

impl<R> SilenceGuard<R> {
    pub fn new() -> Self {
        Self { held: Vec::new(), probes_out: 0, probes_silent: 0 }
    }

    pub fn hold(&mut self, ticket: u64, rollout: R) {
        self.held.push((ticket, rollout));
    }

    /// The sample with this ticket shows that the completer works. Gives the held rollouts that were asked for before it.
    pub fn release_before(&mut self, ticket: u64) -> impl Iterator<Item = R> {
        self.held.extract_if(.., move |(held, _)| *held < ticket).map(|(_, rollout)| rollout)
    }

    /// Whether to send a probe now, which then counts as sent. `is_idle` says that no other sample is on its way.
    pub fn start_probe(&mut self, is_idle: bool) -> bool {
        let is_due = self.probes_out == 0 && (self.held.len() >= MAX_HELD || (is_idle && !self.held.is_empty()));
        if is_due {
            self.probes_out = PROBE_SAMPLES;
            self.probes_silent = 0;
        }
        is_due
    }

    /// Fails once every sample of the probe has come back with no answer. `text` is what this one wrote.
    pub fn probe_finished(&mut self, is_silent: bool, text: &str) -> Result<()> {
        self.probes_out -= 1;
        self.probes_silent += u32::from(is_silent);
        ensure!(
            self.probes_silent < PROBE_SAMPLES,
            "the completer states no answers, even when prompted for one. To {PROBE_PROBLEM:?} it wrote {:?}. Check \
             the model, its tokenizer and the template. Its rollouts with no answer were not stored",
            text.chars().take(80).collect::<String>()
        );
        Ok(())
    }
}
