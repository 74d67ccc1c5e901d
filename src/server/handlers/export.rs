//! Streams a set out, in its own order.

use std::collections::HashSet;
use std::io::{BufWriter, Write};

use anyhow::{Result, ensure};
use serde_json::json;

use super::why::graded_rollouts;
use super::{Answer, Named, Outlet, Workspace};
use crate::domain::{Labelling, Origin};
use crate::formats::{ExportFormat, Writer, Written};
use crate::jobs::grading::graded_record;
use crate::jobs::select::{Sieve, distinct};
use crate::jobs::{Progress, Unit};
use crate::server::protocol::{Export, Graded};
use crate::store::{Row, Set, Source, Sources, Store};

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
            rollouts(&store, &sources, rows, &mut out)?
        } else {
            let sources = if self.format == ExportFormat::Reviews { sources.with_reviews() } else { sources };
            let mut writer = Writer::new(&mut out, self.format, &labels, &scores)?;
            let unsolved = match sources.labels() {
                [source] if writer.holds_one_source() && !self.keep_unsolved => {
                    never_solved(&store, &set, &sieve, source)?
                }
                _ => HashSet::new(),
            };
            for row in rows {
                let row = row?;
                if unsolved.contains(&row.member) {
                    writer.leave_out_unsolved();
                } else {
                    writer.write(&graded_record(&store, &row, &sources)?)?;
                }
            }
            writer.finish()?
        };
        out.flush()?;
        Ok(written)
    }
}

/// The set's problems, by number, that no rollout of these labels solved.
fn never_solved(store: &Store, set: &Set, sieve: &Sieve, source: &Source) -> Result<HashSet<u32>> {
    let mut unsolved = HashSet::new();
    if matches!(source.info.origin, Origin::Rollouts { .. }) {
        for member in 0..set.info.problems as u32 {
            let rows = sieve.member(set, member)?;
            let labels =
                distinct(&rows).map(|entry| store.labels(source, entry.solution)).collect::<Result<Vec<_>>>()?;
            if Labelling::are_never_solved(labels.iter().flatten()) {
                unsolved.insert(member);
            }
        }
    }
    Ok(unsolved)
}

/// A line for each rollout that a label counted, under each distinct solution that shares it.
fn rollouts(
    store: &Store,
    sources: &Sources,
    rows: impl Iterator<Item = Result<Row>>,
    out: &mut impl Write,
) -> Result<Written> {
    let has_rollouts = |source: &&Source| matches!(source.info.origin, Origin::Rollouts { .. });
    let sources: Vec<_> = sources.labels().iter().filter(has_rollouts).collect();
    ensure!(!sources.is_empty(), "none of these labels has rollouts: make some with `stepherd annotate`");
    let (mut written, mut seen) = (Written::default(), HashSet::new());
    for row in rows {
        let Some(key) = row?.entry.map(|entry| entry.solution).filter(|&key| seen.insert(key)) else { continue };
        let solution = Named::at(store, key)?;
        let problem = store.problem_id(&solution.problem.text);
        for source in &sources {
            let (Some(evidence), origin @ Origin::Rollouts { sampler, .. }) =
                (store.evidence(source, key)?, &source.info.origin)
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
