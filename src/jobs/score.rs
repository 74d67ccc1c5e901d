//! Scores a set's solutions with a reward model.

use anyhow::{Result, ensure};
use rayon::prelude::*;

use super::engines::check_unchanged;
use super::progress::Meter;
use super::select::{Chosen, Sieve, distinct};
use super::{Context, ModelOptions, Report, Score};
use crate::domain::{Origin, SolutionId};
use crate::model::{Layout, Scorer, Sequence};
use crate::store::{Key, Kind, Source, Store};
use crate::text::word;

/// Batches' worth of tokens that are gathered before they are packed, so that few are left part full.
const GATHERED: usize = 16;
/// Problems whose solutions are tokenised side by side.
const ENCODED_TOGETHER: usize = 32;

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
    let meter = Meter::start("scoring", total, context);
    let score_all = |sequences: &[(Sequence, Key)], context: &mut Context| {
        scorer.score(&sequences.iter().map(|(sequence, _)| sequence).collect::<Vec<_>>(), |batch| {
            for (index, scores) in batch {
                let (sequence, solution) = &sequences[index];
                store.put_scores(source.key, *solution, &scores)?;
                context.counts.solutions += 1;
                context.counts.tokens += sequence.tokens.len() as u64;
            }
            meter.tick(context, 0.0)
        })
    };
    let mut waiting = Vec::new();
    let mut waiting_tokens = 0;
    let mut too_long = 0;
    for chunk in problems.chunks(ENCODED_TOGETHER) {
        // On a GPU, tokenising on one core would take half as long as the model does.
        let encode = |problem| encode_unscored(problem, &scorer, &source, store);
        for encoded in chunk.par_iter().map(encode).collect::<Result<Vec<_>>>()? {
            for id in &encoded.too_long {
                let id = id.0.short();
                context.monitor.log(format!("solution {id} is longer than the model's context, and has no score"));
            }
            too_long += encoded.too_long.len() as u64;
            waiting_tokens += encoded.sequences.iter().map(|(sequence, _)| sequence.tokens.len()).sum::<usize>();
            waiting.extend(encoded.sequences);
            if waiting_tokens >= GATHERED * scorer.batch_tokens {
                score_all(&std::mem::take(&mut waiting), context)?;
                waiting_tokens = 0;
            }
        }
    }
    score_all(&waiting, context)?;
    Ok(Report::Scored { too_long, trained_on: context.trained_on(&spec.model, &problems)? })
}

/// One problem's solutions that have no scores yet.
#[derive(Default)]
struct Encoded {
    /// Sorted, so that those which start alike come into one batch.
    sequences: Vec<(Sequence, Key)>,
    too_long: Vec<SolutionId>,
}

fn encode_unscored(chosen: &Chosen, scorer: &Scorer, source: &Source, store: &Store) -> Result<Encoded> {
    let problem = chosen.problem(store)?.text;
    let mut encoded = Encoded::default();
    for entry in distinct(&chosen.rows) {
        if store.scores(source, entry.solution)?.is_some() {
            continue;
        }
        let steps = store.steps(entry)?;
        match scorer.encode(&problem, &steps.iter().collect::<Vec<_>>())? {
            Some(sequence) => encoded.sequences.push((sequence, entry.solution)),
            None => encoded.too_long.push(SolutionId::of(store.problem_id(&problem), steps.iter())),
        }
    }
    encoded.sequences.sort();
    Ok(encoded)
}
