//! Streams a set out, in its own order.

use std::collections::HashSet;
use std::io::{BufWriter, Write};

use anyhow::{Result, ensure};
use serde_json::json;

use super::why::graded_rollouts;
use super::{Answer, Named, Outlet, Workspace};
use crate::domain::{Origin, ProblemId};
use crate::formats::{ExportFormat, Writer, Written};
use crate::jobs::grading::graded_record;
use crate::jobs::select::Sieve;
use crate::jobs::{Progress, Unit};
use crate::server::protocol::{Export, Graded};
use crate::store::{Row, Store};

impl Answer for Export {
    fn answer(self, workspace: &Workspace, outlet: &Outlet) -> Result<Written> {
        let store = workspace.view()?;
        let (set, sieve) = (store.set(&self.set)?, Sieve::new(&store, self.filter.as_ref())?);
        let covering = store.sources_of(&set)?;
        let labels = if self.labels.is_empty() { covering.label_names() } else { self.labels };
        let scores = if self.scores.is_empty() { covering.score_names() } else { self.scores };
        let sources = store.sources(&labels, &scores)?;
        let rows = store.rows(&set).zip(0u64..).map(|(row, done)| {
            if done % 1024 == 0 {
                outlet.progress(Progress::of("exporting", done, set.rows.into(), Unit::Percent))?;
            }
            row.and_then(|row| Ok(sieve.passes(&row)?.then_some(row)))
        });
        let (rows, mut out) = (rows.filter_map(Result::transpose), BufWriter::with_capacity(1 << 18, outlet));
        let written = if self.format == ExportFormat::Rollouts {
            rollouts(&store, &labels, rows, &mut out)?
        } else {
            let sources = if self.format == ExportFormat::Reviews { sources.with_reviews() } else { sources };
            let mut writer = Writer::new(&mut out, self.format, &labels, &scores)?;
            for row in rows {
                writer.write(&graded_record(&store, &row?, &sources)?)?;
            }
            writer.finish()?
        };
        out.flush()?;
        Ok(written)
    }
}

/// A line for each rollout that a label counted, under each distinct solution that shares it.
fn rollouts(
    store: &Store,
    labels: &[String],
    rows: impl Iterator<Item = Result<Row>>,
    out: &mut impl Write,
) -> Result<Written> {
    let mut sources = store.label_sources()?;
    sources
        .retain(|source| labels.contains(&source.info.name) && matches!(source.info.origin, Origin::Rollouts { .. }));
    ensure!(!sources.is_empty(), "none of these labels has rollouts: make some with `stepherd annotate`");
    let (mut written, mut seen) = (Written::default(), HashSet::new());
    for row in rows {
        let Some(key) = row?.entry.map(|entry| entry.solution).filter(|&key| seen.insert(key)) else { continue };
        let solution = Named::at(store, key)?;
        let problem = ProblemId::of(&solution.problem.text);
        for source in &sources {
            let (Some(evidence), origin @ Origin::Rollouts { sampler, .. }) =
                (store.evidence(source.key, key)?, &source.info.origin)
            else {
                continue;
            };
            for step in 0..evidence.rollouts.len() {
                for Graded { index, rollout, verdict } in graded_rollouts(store, origin, problem, &evidence, step)? {
                    let line = json!({
                        "solution": solution.id, "step": step, "index": index, "text": rollout.text,
                        "answer": verdict.answer.map(|answer| answer.text), "outcome": verdict.outcome, "rule": verdict.rule,
                        "stop": rollout.stop, "tokens": rollout.tokens, "seed": rollout.seed,
                        "labels": source.info.name, "completer": sampler.model,
                    });
                    writeln!(out, "{line}")?;
                    written.rows += 1;
                }
            }
        }
    }
    Ok(written)
}
