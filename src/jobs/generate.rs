//! Samples solutions into a new set, which can be browsed as it grows.

use std::collections::{BTreeMap, HashSet, VecDeque};

use anyhow::{Context as _, Result};

use super::progress::Meter;
use super::select::{Chosen, Sieve};
use super::{Context, Generate};
use crate::domain::{Candidate, Origin, Provenance, Record, Rollout, Splitter, Steps};
use crate::sampling::{Completer, Kind as SampleKind};
use crate::store::{Kind, Row, Store};

pub fn check(spec: &Generate, store: &Store) -> Result<()> {
    store.set(&spec.set)?;
    Sieve::new(store, spec.selection.filter.as_ref())?;
    store.check_free(Kind::Set, &spec.name)
}

pub fn run(spec: &Generate, context: &mut Context) -> Result<()> {
    let store = context.store;
    let mut problems = context.choose(&spec.set, &spec.selection, !spec.without_gold)?;
    let begun = store.set(&spec.name).ok().filter(|set| set.job == Some(context.id));
    let mut completer = match begun.as_ref().map(|set| &set.info.origin) {
        Some(Origin::Generated { sampler, .. }) => context.completer_like(sampler, spec.sampling.options.cache_mb)?,
        _ => context.completer(&spec.model, &spec.sampling, spec.selection.seed)?,
    };
    for one in &problems {
        let cannot = || format!("problem {} of {} is too long", one.number(), spec.set);
        completer.check(&one.problem(store)?.text, "").with_context(cannot)?;
    }
    match begun {
        Some(set) => {
            let done = store.rows(&set).map(|row| Ok(row?.problem)).collect::<Result<HashSet<_>>>()?;
            problems.retain(|one| !done.contains(&one.rows[0].problem));
            context.counts.solutions = set.info.solutions as u64;
        }
        // Only now is the name taken, so a job that could not start leaves it free.
        None => {
            let origin = Origin::Generated { from: spec.set.clone(), n: spec.n, sampler: completer.sampler().clone() };
            store.new_set(&spec.name, origin, Some(context.id))?.publish(&[])?;
        }
    }
    let wanted = problems.len() as u64 * u64::from(spec.n);
    context.monitor.log(format!("sampling {wanted} solutions of {} problems", problems.len()));
    let meter = Meter::start("generating", context.counts.solutions + wanted, context);
    sample(spec, &problems, &mut completer, context, &meter)
}

/// Problems are stored whole and in order, so the set is the same however the samples arrive.
fn sample(
    spec: &Generate,
    problems: &[Chosen],
    completer: &mut Completer<usize>,
    context: &mut Context,
    meter: &Meter,
) -> Result<()> {
    let (store, indexes) = (context.store, Vec::from_iter(0..spec.n));
    // The samples so far of each problem from `stored` on.
    let (mut open, mut stored) = (VecDeque::<BTreeMap<u32, Rollout>>::new(), 0);
    while stored < problems.len() {
        meter.tick(context, open.iter().map(BTreeMap::len).sum::<usize>() as f64)?;
        while let Some(next) = problems.get(stored + open.len()).filter(|_| completer.has_room()) {
            completer.request(stored + open.len(), SampleKind::Solution, &next.problem(store)?.text, "", &indexes)?;
            open.push_back(BTreeMap::new());
        }
        for (problem, index, sample) in completer.step()? {
            open[problem - stored].insert(index, sample);
        }
        let whole = open.iter().take_while(|samples| samples.len() == indexes.len()).count();
        if whole == 0 {
            continue;
        }
        let mut writer = store.extend_set(&spec.name)?;
        for (samples, one) in open.drain(..whole).zip(&problems[stored..]) {
            // A file's row may describe its own solution, as `is_correct` does, which would be false of a new one.
            let about_problem =
                |row: &&Row| row.entry.as_ref().is_none_or(|entry| entry.provenance != Provenance::File);
            let metadata = one.rows.iter().find(about_problem).map(|row| row.metadata.clone()).unwrap_or_default();
            let record = Record { problem: one.problem(store)?.text, metadata, ..Record::default() };
            for sample in samples.into_values() {
                context.counts.add(&sample);
                let candidate = candidate(sample, &completer.sampler().model);
                writer.add(Record { candidate: Some(candidate), ..record.clone() })?;
            }
        }
        context.counts.solutions = writer.publish(&[])?.solutions as u64;
        stored += whole;
    }
    meter.tick(context, 0.0)
}

fn candidate(sample: Rollout, model: &str) -> Candidate {
    // A sample of nothing but white space is still a vote, so it becomes one empty step.
    let steps = Some(Splitter::Lines.split(&sample.text)).filter(|steps| !steps.is_empty());
    let steps = steps.unwrap_or_else(|| Steps::join([""], "\n"));
    Candidate { generator: Some(model.to_owned()), provenance: sample.stop.into(), ..Candidate::new(steps) }
}
