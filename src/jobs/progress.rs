//! How a job tells where it has got to, and hears that it should stop.

use std::fmt;
use std::time::Instant;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Context;
use crate::domain::{Rollout, Stop};
use crate::model::Memory;

pub trait Monitor {
    /// Fails with [`Interrupted`] once the job has been paused or cancelled. `counts` are kept with the job.
    fn report(&self, progress: Progress, counts: Option<&Counts>) -> Result<()>;

    fn log(&self, line: String);

    /// A stage with nothing to count.
    fn stage(&self, stage: &str) -> Result<()> {
        self.report(Progress { stage: stage.to_owned(), ..Progress::default() }, None)
    }
}

#[derive(Debug)]
pub struct Interrupted;

impl fmt::Display for Interrupted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("interrupted")
    }
}

impl std::error::Error for Interrupted {}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub stage: String,
    pub done: u64,
    /// 0 where there is nothing to count.
    pub total: u64,
    pub unit: Unit,
    pub tokens_per_second: Option<f64>,
    pub seconds_left: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu_memory: Option<Memory>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Unit {
    #[default]
    Solutions,
    Bytes,
    Percent,
}

impl Progress {
    pub fn of(stage: impl Into<String>, done: u64, total: u64, unit: Unit) -> Self {
        Self { stage: stage.into(), done, total, unit, ..Self::default() }
    }

    pub fn fraction(&self) -> f64 {
        (self.done as f64 / self.total.max(1) as f64).min(1.0)
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { stage, done, total, .. } = self;
        match self.unit {
            _ if *total == 0 => write!(f, "{stage}"),
            Unit::Solutions => write!(f, "{stage} {done}/{total} solutions"),
            Unit::Bytes => write!(f, "{stage} {}/{} MB", done / 1_000_000, total.div_ceil(1_000_000)),
            Unit::Percent => write!(f, "{stage} {:.0}%", 100.0 * self.fraction()),
        }?;
        self.tokens_per_second.iter().try_for_each(|rate| write!(f, ", {rate:.0} tokens/s"))?;
        self.gpu_memory.iter().try_for_each(|memory| write!(f, ", GPU {memory}"))?;
        self.seconds_left.iter().try_for_each(|left| write!(f, ", {}:{:02} left", left / 60, left % 60))
    }
}

/// What a job has done, over all its runs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    /// Solutions generated, labelled, scored or trained on.
    pub solutions: u64,
    /// Problems left out for lack of a gold answer.
    pub skipped: u64,
    /// Samples drawn and stored. Rollouts that were already there cost nothing, and are not counted.
    pub samples: u64,
    /// Of `samples`, those that stated an answer only after the answer cue.
    pub prompted: u64,
    pub truncated: u64,
    /// Generated for `samples`, and read in scoring and training.
    pub tokens: u64,
    /// Spent working, which leaves out loading the model.
    pub seconds: f64,
}

impl Counts {
    pub fn add(&mut self, sample: &Rollout) {
        self.samples += 1;
        self.prompted += u64::from(sample.stop == Stop::Prompted);
        self.truncated += u64::from(sample.stop == Stop::Length);
        self.tokens += u64::from(sample.tokens);
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { solutions, samples, tokens, seconds, skipped, .. } = self;
        write!(f, "{solutions} solutions; {samples} new samples")?;
        if *samples > 0 {
            write!(f, ", {tokens} tokens in {seconds:.0} s")?;
            let share = |count: u64| 100.0 * count as f64 / *samples as f64;
            write!(
                f,
                "; {:.1}% prompted for an answer, {:.1}% truncated",
                share(self.prompted),
                share(self.truncated)
            )?;
        }
        if *skipped > 0 { write!(f, "; {skipped} problems skipped for lack of a gold answer") } else { Ok(()) }
    }
}

/// Times one run of a job.
pub(super) struct Meter {
    pub stage: &'static str,
    total: u64,
    started: Instant,
    before: Counts,
}

impl Meter {
    pub fn start(stage: &'static str, total: u64, context: &Context) -> Self {
        Self { stage, total, started: Instant::now(), before: context.counts }
    }

    /// Stores the counts and reports them. `partial` is how many solutions' worth of work is done but not yet counted.
    pub fn tick(&self, context: &mut Context, partial: f64) -> Result<()> {
        let (counts, elapsed) = (&mut context.counts, self.started.elapsed().as_secs_f64());
        counts.seconds = self.before.seconds + elapsed;
        let (tokens, done) =
            (counts.tokens - self.before.tokens, (counts.solutions - self.before.solutions) as f64 + partial);
        let left = (self.total.saturating_sub(self.before.solutions) as f64 - done).max(0.0);
        let progress = Progress {
            tokens_per_second: (tokens > 0).then_some(tokens as f64 / elapsed),
            seconds_left: (done >= 2.0 && left > 0.0).then_some((elapsed * left / done) as u64),
            ..Progress::of(self.stage, counts.solutions, self.total, Unit::Solutions)
        };
        context.monitor.report(progress, Some(counts))
    }
}
