//! SFT, RFT, PRM and ORM training: one loop over examples that are fixed at the start.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use super::data::{Data, Reader};
use super::run::{Plan, Run};
use super::{Train, Tuning};
use crate::domain::{Origin, Role};
use crate::jobs::progress::Meter;
use crate::jobs::{Context, Report, Selection, generate};
use crate::model::{Card, Encoder, Layout, Template};
use crate::training::{Example, Schedule};

impl Tuning {
    pub(in crate::jobs) fn batch(&self) -> usize {
        self.batch.unwrap_or(8) as usize
    }
}

pub fn run(train: &Train, context: &mut Context) -> Result<Report> {
    let (store, common) = (context.store, train.common());
    let (set, selection, sampled_with) = match train {
        Train::Rft(rft) => {
            let generation = rft.generation()?;
            generate::run(&generation, context)?;
            let Origin::Generated { sampler, .. } = store.set(&generation.name)?.info.origin else {
                unreachable!("it was just generated")
            };
            (generation.name.to_string(), Selection::default(), Some(sampler.frame))
        }
        _ => (common.set.clone(), common.selection.clone(), None),
    };
    let skipped = context.counts.skipped;
    let problems = context.choose(&set, &selection, false)?;
    let found = context.opener().find(&common.model)?.flattened();
    let own = if train.role() == Role::Policy {
        found.check_writes()?;
        found.card.clone().map(|card| card.frame)
    } else {
        // A reward model that starts from a policy has no use for the examples in that policy's prompt.
        let own = found.reward_frame()?;
        // Its new head would score at random, in another prompt, under the name of a model that scores well.
        ensure!(
            own.is_some() || found.card.is_some() || Layout::of(&found.merged(), &found.name).is_err(),
            "{} is a reward model whose head cannot be trained here: start from its base model, or from one trained here",
            found.name
        );
        own
    };
    let frame = sampled_with.map_or_else(
        || context.opener().choose_frame(common.template.as_ref(), own, Template::bare()?, &found.tokenizer),
        Ok,
    )?;
    let card = Card { role: train.role(), frame: frame.clone(), lora: None };
    let encoder = Encoder::new(found.tokenizer.clone(), Some(card.clone()));
    let (reader, monitor) = (Reader::new(store, train, &card, &encoder, found.config().context)?, context.monitor);
    let data = reader.read(&problems, false, || monitor.stage("reading the solutions"))?;
    data.check_usable(&set)?;
    let trained = BTreeSet::from_iter(data.lessons.iter().map(|lesson| lesson.problem));
    let mut held_out = Data::default();
    if let Some(val) = &common.val {
        let (problems, shared) = context.held_out(val, &trained, false)?;
        held_out = reader.read(&problems, true, || monitor.stage("reading the validation set"))?;
        ensure!(
            !held_out.lessons.is_empty(),
            "{val} has nothing to validate on: {shared} of its problems are trained on, and any others lack labels or solutions"
        );
        monitor.log(format!(
            "validating on {} solutions; {shared} problems of {val} are left out, as they or their twins are trained on",
            held_out.examples().count()
        ));
    }
    context.counts.skipped = skipped;
    let count = data.examples().count();
    let updates = u32::try_from(count.div_ceil(common.tuning.batch()) * common.tuning.epochs as usize)?;
    monitor.log(format!("{updates} updates on {count} solutions of {} problems{}", trained.len(), data.reasons()));
    let mut run =
        Run::open(train, &found, Plan { frame, updates, problems: trained, data: data.fingerprint() }, context)?;
    let result = epochs(train, &mut run, &data, &Vec::from_iter(held_out.examples()), context);
    run.explain(result)?;
    context.counts.solutions = count as u64;
    run.finish(&["validation loss", "validation auc"], data.left_out, context)
}

fn epochs(train: &Train, run: &mut Run, data: &Data, held_out: &[&Example], context: &mut Context) -> Result<()> {
    let (common, count) = (train.common(), data.examples().count());
    let (tuning, in_epoch) = (&common.tuning, count.div_ceil(common.tuning.batch()) as u32);
    let (first, skipped) = (run.updates / in_epoch, (run.updates % in_epoch) as usize);
    context.counts.solutions = (first as usize * count + skipped * tuning.batch()) as u64;
    let meter = Meter::start("training", count as u64 * u64::from(tuning.epochs), context);
    let validate = |run: &mut Run, context: &mut Context| {
        if held_out.is_empty() {
            return Ok(());
        }
        let update = run.updates;
        run.validate("validation loss", context, |learner, context| {
            let measured = learner.validate(held_out, || meter.tick(context, 0.0))?;
            let auc = measured.auc.map(|auc| format!(", AUC {auc:.3}")).unwrap_or_default();
            context.monitor.log(format!("update {update}: validation loss {:.4}{auc}", measured.loss));
            let auc = measured.auc.map(|auc| ("validation auc", auc));
            Ok([("validation loss", measured.loss)].into_iter().chain(auc).collect())
        })
    };
    meter.tick(context, 0.0)?;
    validate(run, context)?;
    for epoch in first..tuning.epochs {
        let order = data.shuffled(common.selection.seed, epoch);
        for batch in order.chunks(tuning.batch()).skip(if epoch == first { skipped } else { 0 }) {
            let loss = run.learner.study(batch, || meter.tick(context, 0.0));
            let (loss, step) = (
                run.checkpoint(loss, context)?,
                tuning.step(train.usual_rate(), run.updates + 1, run.share(Schedule::Linear)),
            );
            let values = [("loss", loss), ("gradient", run.learner.step(step)?), ("rate", step.rate)];
            run.updates += 1;
            context.counts.solutions += batch.len() as u64;
            context.counts.tokens += batch.iter().map(|example| example.sequence.tokens.len() as u64).sum::<u64>();
            run.record(values, context)?;
            validate(run, context)?;
        }
    }
    // No later update will show whether the last one ruined the weights.
    run.learner.validate(&Vec::from_iter(data.examples().take(1)), || Ok(()))?;
    let finished = meter.tick(context, 0.0);
    run.checkpoint_if_paused(finished, context)
}
