//! Samples solutions into a new set, which can be browsed as it grows.

use std::collections::{BTreeMap, HashSet, VecDeque};

use anyhow::{Context as _, Result};

use super::beam::Beams;
use super::engines::check_unchanged;
use super::progress::Meter;
use super::select::{Chosen, Sieve};
use super::{Context, Generate};
use crate::domain::{Candidate, Guide, Origin, Provenance, Record, Rollout, Splitter, Steps};
use crate::sampling::{Completer, Kind as SampleKind};
use crate::store::{Kind, Row, Store};

/// Solutions that a beam search works on at once.
const WAVE: usize = 384;

/// A problem's place among those to solve, and in a beam search, a beam's.
type Tag = (usize, usize);

pub fn check(spec: &Generate, store: &Store) -> Result<()> {
    store.set(&spec.set)?;
    Sieve::new(store, spec.selection.filter.as_ref())?;
    store.check_free(Kind::Set, &spec.name)
}

pub fn run(spec: &Generate, context: &mut Context) -> Result<()> {
    let (store, opener) = (context.store, context.opener());
    let mut problems = context.choose(&spec.set, &spec.selection, !spec.without_gold)?;
    let begun = store.set(&spec.name).ok().filter(|set| set.job == Some(context.id));
    let found = spec.guide.as_deref().map(|guide| opener.find(guide)).transpose()?;
    let mut completer = match begun.as_ref().map(|set| &set.info.origin) {
        Some(Origin::Generated { sampler, guide, .. }) => {
            guide
                .iter()
                .zip(&found)
                .try_for_each(|(guide, now)| check_unchanged(&now.name, now.fingerprint, guide.fingerprint))?;
            opener.completer_like(sampler, spec.sampling.options.cache_mb)?
        }
        _ => opener.completer(&spec.model, &spec.sampling, spec.selection.seed)?,
    };
    let scorer = found.as_ref().map(|found| opener.scorer_beside(found, completer.sampler())).transpose()?;
    let beams = scorer.as_ref().map(|scorer| Beams::new(scorer, spec.n as usize, spec.width as usize)).transpose()?;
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
            let guide =
                found.map(|found| Guide { model: found.name, fingerprint: found.fingerprint, width: spec.width });
            let origin =
                Origin::Generated { from: spec.set.clone(), n: spec.n, sampler: completer.sampler().clone(), guide };
            store.new_set(&spec.name, origin, Some(context.id))?.publish(&[])?;
        }
    }
    let wanted = problems.len() as u64 * u64::from(spec.n);
    context.monitor.log(format!("sampling {wanted} solutions of {} problems", problems.len()));
    let meter = Meter::start("generating", context.counts.solutions + wanted, context);
    match beams {
        Some(beams) => search(spec, &beams, &problems, &mut completer, context, &meter)?,
        None => sample(spec, &problems, &mut completer, context, &meter)?,
    }
    meter.tick(context, 0.0)
}

/// Problems are stored whole and in order, so the set is the same however the samples arrive.
fn sample(
    spec: &Generate,
    problems: &[Chosen],
    completer: &mut Completer<Tag>,
    context: &mut Context,
    meter: &Meter,
) -> Result<()> {
    let (store, indexes) = (context.store, Vec::from_iter(0..spec.n));
    // The samples so far of each problem from `stored` on.
    let (mut open, mut stored) = (VecDeque::<BTreeMap<u32, Rollout>>::new(), 0);
    while stored < problems.len() {
        meter.tick(context, open.iter().map(BTreeMap::len).sum::<usize>() as f64)?;
        while let Some(next) = problems.get(stored + open.len()).filter(|_| completer.has_room()) {
            completer.request(
                (stored + open.len(), 0),
                SampleKind::Solution,
                &next.problem(store)?.text,
                "",
                &indexes,
            )?;
            open.push_back(BTreeMap::new());
        }
        for ((problem, _), index, sample) in completer.step()? {
            open[problem - stored].insert(index, sample);
        }
        let whole = open.iter().take_while(|samples| samples.len() == indexes.len()).count();
        if whole > 0 {
            let samples = Vec::from_iter(open.drain(..whole).map(|samples| Vec::from_iter(samples.into_values())));
            samples.iter().flatten().for_each(|sample| context.counts.add(sample));
            keep(spec, &problems[stored..], samples, context)?;
            stored += whole;
        }
    }
    Ok(())
}

fn search(
    spec: &Generate,
    beams: &Beams,
    problems: &[Chosen],
    completer: &mut Completer<Tag>,
    context: &mut Context,
    meter: &Meter,
) -> Result<()> {
    for wave in problems.chunks(WAVE.div_ceil(spec.n as usize)) {
        let texts = wave.iter().map(|one| Ok(one.problem(context.store)?.text)).collect::<Result<Vec<_>>>()?;
        let mut tokens = 0;
        let solutions = beams.search(&texts, completer, |new| {
            tokens += new;
            meter.tick(context, 0.0)
        })?;
        // The steps that were dropped were paid for too.
        let before = context.counts.tokens;
        solutions.iter().flatten().for_each(|solution| context.counts.add(solution));
        context.counts.tokens = before + tokens;
        keep(spec, wave, solutions, context)?;
    }
    Ok(())
}

/// Adds the first of `problems` to the set, each with its solutions.
fn keep(spec: &Generate, problems: &[Chosen], solutions: Vec<Vec<Rollout>>, context: &mut Context) -> Result<()> {
    let mut writer = context.store.extend_set(&spec.name)?;
    for (samples, one) in solutions.into_iter().zip(problems) {
        let record = one.bare_record(context.store)?;
        for sample in samples {
            writer.add(Record { candidate: Some(candidate(&sample, &spec.model)), ..record.clone() })?;
        }
    }
    context.counts.solutions = writer.publish(&[])?.solutions as u64;
    Ok(())
}

impl Chosen {
    /// The problem, for new solutions to be added to.
    pub(super) fn bare_record(&self, store: &Store) -> Result<Record> {
        // A file's row may describe its own solution, as `is_correct` does, which would be false of a new one.
        let about_problem = |row: &&Row| row.entry.as_ref().is_none_or(|entry| entry.provenance != Provenance::File);
        let metadata = self.rows.iter().find(about_problem).map(|row| row.metadata.clone()).unwrap_or_default();
        Ok(Record { problem: self.problem(store)?.text, metadata, ..Record::default() })
    }
}

pub(super) fn candidate(sample: &Rollout, model: &str) -> Candidate {
    // A sample of nothing but white space is still a vote, so it becomes one empty step.
    let steps = Some(Splitter::Lines.split(&sample.text)).filter(|steps| !steps.is_empty());
    let steps = steps.unwrap_or_else(|| Steps::join([""], "\n"));
    let generator = Some(model.to_owned());
    Candidate { generator, provenance: sample.stop.into(), seed: Some(sample.seed), ..Candidate::new(steps) }
}
