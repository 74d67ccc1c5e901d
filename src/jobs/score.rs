//! Scores a set's solutions with a reward model.

use anyhow::{Result, ensure};

use super::engines::check_unchanged;
use super::progress::Meter;
use super::select::{Sieve, distinct};
use super::{Context, ModelOptions, Report, Score};
use crate::domain::{Origin, SolutionId};
use crate::model::{Layout, Sequence};
use crate::store::{Key, Kind, Store};
use crate::text::word;

/// Batches' worth of tokens that are gathered before they are packed, so that few are left part full.
const GATHERED: usize = 16;

pub fn check(spec: &Score, store: &Store) -> Result<()> {
    store.set_with_solutions(&spec.set)?;
    Sieve::new(store, spec.selection.filter.as_ref())?;
    store.check_free(Kind::Scores, &spec.name)
}

pub fn run(spec: &Score, context: &mut Context) -> Result<Report> {
    let (store, opener) = (context.store, context.opener());
    let problems = context.choose(&spec.set, &spec.selection, false)?;
    let begun = context.begun(Kind::Scores, &spec.name);
    let (found, mut options) = (opener.find(&spec.model)?, spec.options);
    if let Some(Origin::Scored { fingerprint, device, precision, .. }) =
        begun.as_ref().map(|source| &source.info.origin)
    {
        check_unchanged(&spec.model, found.fingerprint, *fingerprint)?;
        options = ModelOptions::like(device, Some(*precision));
    }
    let mut scorer = opener.scorer(&found, spec.layout, options.device, options.precision)?;
    let is_from_trl = scorer.encoder.layout == Layout::Trl && found.card.is_none();
    if let Some(separator) = &spec.separator {
        ensure!(is_from_trl, "--separator is for token classifiers from TRL");
        scorer.encoder.separator = separator.replace("\\n", "\n");
    }
    // A layout that the tokenizer cannot write fails here, while the name is still free.
    scorer.encode("1", &["1"])?;
    let backend = &scorer.network.decoder.backend;
    let origin = Origin::Scored {
        set: spec.set.clone(),
        model: spec.model.clone(),
        fingerprint: found.fingerprint,
        device: backend.device_name().to_owned(),
        precision: backend.precision,
        layout: word(&scorer.encoder.layout),
        separator: is_from_trl.then(|| scorer.encoder.separator.clone()),
    };
    let source = begun.map_or_else(|| store.new_source(Kind::Scores, &spec.name, origin, Some(context.id)), Ok)?;
    context.counts.solutions = source.info.solutions as u64;
    let total = problems.iter().map(|one| distinct(&one.rows).count() as u64).sum();
    let (meter, mut waiting, mut too_long) =
        (Meter::start("scoring", total, context), Vec::<(Sequence, Key)>::new(), 0);
    for (index, one) in problems.iter().enumerate() {
        let (problem, first) = (one.problem(store)?.text, waiting.len());
        for entry in distinct(&one.rows) {
            if store.scores(&source, entry.solution)?.is_some() {
                continue;
            }
            let steps = store.steps(entry)?;
            match scorer.encode(&problem, &Vec::from_iter(steps.iter()))? {
                Some(sequence) => waiting.push((sequence, entry.solution)),
                None => {
                    let id = SolutionId::of(store.problem_id(&problem), steps.iter()).0.short();
                    context.monitor.log(format!("solution {id} is longer than the model's context, and has no score"));
                    too_long += 1;
                }
            }
        }
        // Those that start alike come together, and so into one batch.
        waiting[first..].sort();
        if index + 1 == problems.len()
            || waiting.iter().map(|(one, _)| one.tokens.len()).sum::<usize>() >= GATHERED * scorer.batch_tokens
        {
            scorer.score(&Vec::from_iter(waiting.iter().map(|(sequence, _)| sequence)), |batch| {
                for (index, scores) in batch {
                    store.put_scores(source.key, waiting[index].1, &scores)?;
                    context.counts.solutions += 1;
                    context.counts.tokens += waiting[index].0.tokens.len() as u64;
                }
                meter.tick(context, 0.0)
            })?;
            waiting.clear();
        }
    }
    Ok(Report::Scored { too_long, trained_on: context.trained_on(&spec.model, &problems)? })
}
