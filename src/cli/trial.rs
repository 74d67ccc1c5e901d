//! `try`: a what-if on one step.

use std::fmt::Write;

use anyhow::{Context, Result};

use super::Run;
use super::evidence::describe_rollouts;
use crate::domain::Name;
use crate::environment::Environment;
use crate::jobs::trial::{Side, Trial, Try};
use crate::server::protocol::{Keep, WhatIf};

#[derive(Debug, clap::Args)]
pub struct Command {
    #[command(flatten)]
    pub spec: Try,
    /// Make this rollout a candidate. With --text, it is one of the edit's
    #[arg(long, value_name = "INDEX")]
    keep: Option<u32>,
    /// The set that it goes to, beside the solution that it came from
    #[arg(long, value_name = "SET", default_value = Keep::INTO, requires = "keep")]
    into: Name,
}

pub fn what_if(Command { spec, keep, into }: Command, run: &Run) -> Result<()> {
    let trial = run.ask(WhatIf { spec: spec.clone(), environment: Environment::current() })?;
    let Some(index) = keep else {
        let words = describe(&trial)?;
        return run.report(&trial, |_| words);
    };
    let rollouts = trial.sides.last().map_or(&[][..], |side| &side.rollouts);
    let chosen = rollouts
        .get(index as usize)
        .with_context(|| format!("there are {} rollouts, numbered from 0", rollouts.len()))?;
    let (edit, rollout, completer) = (spec.edit(), chosen.rollout.clone(), trial.completer);
    let kept = run.ask(Keep { solution: spec.solution, step: spec.step, edit, rollout, completer, into })?;
    run.report(&kept, ToString::to_string)
}

fn describe(Trial { completer, sides, reading, .. }: &Trial) -> Result<String> {
    let mut out = format!("Completer: {completer}\n");
    for (Side { step, text, label, score, rollouts, .. }, name) in sides.iter().zip(["Original", "Edited"]) {
        let score = score.map(|score| format!(", scored {score:.2}")).unwrap_or_default();
        writeln!(out, "\n{name} step {step}: {}\n{label}{score}", text.as_deref().unwrap_or("(the problem alone)"))?;
        describe_rollouts(rollouts, &mut out)?;
    }
    reading.iter().try_for_each(|reading| writeln!(out, "\n{reading}"))?;
    Ok(out)
}
