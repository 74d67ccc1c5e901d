//! The PPO job. Each of its updates is an iteration: sample episodes, reward them, and learn from them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context as _, Result, bail, ensure};

use super::episodes::{Attempt, Sampler};
use super::run::{PPO_RATE, Plan, Run};
use super::spec::{CHECKER, Ppo};
use super::{Train, Tuning};
use crate::domain::{Digest, Point, ProblemId};
use crate::jobs::progress::Meter;
use crate::jobs::select::{Chosen, shuffled};
use crate::jobs::{Context, Report};
use crate::model::{Network, Scorer, Template};
use crate::store::{Kind, Store};
use crate::training::ppo::{Estimator, Experience, Objective, Progress};
use crate::training::reward::Form;
use crate::training::{LOWER_THE_RATE, Learner, Schedule};

/// Iterations that are averaged to judge a trend, since each has other problems.
const WINDOW: usize = 4;
/// A fall in accuracy from its best that, with the reward higher than it was then, earns a warning.
const SLIP: f64 = 0.1;
/// A run has diverged once accuracy is below this share of its best, having fallen by twice the above.
const COLLAPSE: f64 = 0.5;

pub fn check(spec: &Ppo, store: &Store) -> Result<()> {
    ensure!(
        spec.reward != CHECKER || spec.rewards == Form::Mix,
        "--rewards shapes a reward model's scores, and the checker has none"
    );
    ensure!(
        spec.advantage == Estimator::Gae || spec.n > 1,
        "a problem's episodes are compared with each other, so -n must be 2 or more, or --advantage gae"
    );
    ensure!(
        spec.draws.temperature >= 0.01,
        "PPO learns from samples that differ, so --temperature must be 0.01 or more"
    );
    let (set, scores) = spec.outputs()?;
    store.check_free(Kind::Set, &set).and_then(|()| store.check_free(Kind::Scores, &scores))
}

pub fn run(train: &Train, spec: &Ppo, context: &mut Context) -> Result<Report> {
    let (store, opener, common) = (context.store, context.opener(), &spec.common);
    let problems = context.choose(&common.set, &common.selection, true)?;
    let trained = BTreeSet::from_iter(problems.iter().map(|one| one.rows[0].problem));
    let held_out = match &common.val {
        Some(val) => context.held_out(val, &trained, true)?.0,
        None => Vec::new(),
    };
    ensure!(common.val.is_none() || !held_out.is_empty(), "every problem of the validation set is trained on");
    let (found, reward) = (
        opener.find(&common.model)?.flattened(),
        (spec.reward != CHECKER).then(|| opener.find(&spec.reward)).transpose()?,
    );
    found.check_writes()?;
    let own = found.card.clone().map(|card| card.frame);
    let frame = context.opener().choose_frame(
        common.template.as_ref(),
        own,
        Template::parse(Template::DEFAULT)?,
        &found.tokenizer,
    )?;
    let mut ids = Vec::new();
    for one in problems.iter().chain(&held_out) {
        let problem = one.problem(store)?;
        let fits = found.tokenizer.prompt(&frame, &problem.text, "")?.len() < found.config().context;
        ensure!(fits, "problem {} is too long for the model", one.number());
        ids.push(Digest::of([
            &ProblemId::spaceless(&problem.text).0.bytes()[..],
            problem.gold.unwrap_or_default().as_bytes(),
        ]));
    }
    let order = Vec::from_iter((0..common.tuning.epochs).flat_map(|epoch| {
        let mut order = Vec::from_iter(problems.iter().zip(&ids));
        order.sort_by_cached_key(|(_, id)| {
            shuffled(common.selection.seed, Digest::of([&id.bytes()[..], &epoch.to_le_bytes()]))
        });
        order.into_iter().map(|(one, _)| one)
    }));
    let (updates, data) =
        (order.len().div_ceil(spec.problems as usize), ids.iter().chain(reward.iter().map(|found| &found.fingerprint)));
    let plan = Plan {
        frame: frame.clone(),
        updates: updates.try_into()?,
        problems: trained,
        data: Digest::of(data.map(|id| id.bytes())),
    };
    let mut run = Run::open(train, &found, plan, context)?;
    // With an adapter, the starting model is the policy's own base weights. So are a reward model's, if it has that base.
    let backend = run.learner.network.decoder.backend.clone();
    let reference = Network { decoder: opener.decoder(&found, backend.clone())?, adapter: None };
    let scorer = reward
        .map(|reward| opener.scorer(&reward, None, common.options.device, backend.precision.into()))
        .transpose()?;
    context.monitor.log(format!(
        "{updates} iterations of {} episodes, on {} problems",
        spec.problems * spec.n,
        problems.len()
    ));
    let sampler = Sampler { spec, tokenizer: found.tokenizer.clone(), frame: Arc::new(frame) };
    let result = Iterations { spec, sampler, reference, scorer, held_out: held_out.iter().collect() }
        .run(&order, &mut run, context);
    run.explain(result)?;
    run.finish(&["reward", "accuracy", "kl", "validation accuracy"], BTreeMap::new(), context)
}

/// A curve's name, and its value.
type Measure = (&'static str, f64);

struct Explored {
    experience: Vec<Experience>,
    values: Vec<Measure>,
    /// Whether there is anything to learn from it.
    is_informative: bool,
}

struct Iterations<'a> {
    spec: &'a Ppo,
    sampler: Sampler<'a>,
    reference: Network,
    scorer: Option<Scorer>,
    held_out: Vec<&'a Chosen>,
}

impl Iterations<'_> {
    fn run(&self, order: &[&Chosen], run: &mut Run, context: &mut Context) -> Result<()> {
        let (spec, each) = (self.spec, (self.spec.problems * self.spec.n) as usize);
        let mut history = context.store.points(context.id, 0)?;
        history.truncate(run.updates as usize);
        context.counts.solutions = (history.len() * each) as u64;
        context.counts.tokens = history.last().map_or(0, |point| point.values["sampled tokens"] as u64);
        let mut meter = Meter::start("training", order.len() as u64 * u64::from(spec.n), context);
        self.validate(run, context, &meter)?;
        for problems in order.chunks(spec.problems as usize).skip(run.updates as usize) {
            // A pause can come only here, before the iteration has changed any weight.
            let sampled = self.explore(problems, run, context, &meter);
            let Explored { experience, mut values, is_informative } = run.checkpoint(sampled, context)?;
            history.push(point(run.updates + 1, &values));
            meter.stage = "training";
            match Trend::of(&history, spec.kl_limit) {
                Trend::Best => run.learner.remember()?,
                Trend::Steady => {}
                Trend::Gamed => {
                    meter.stage = "training; warning: reward is rising while accuracy falls;";
                    context
                        .monitor
                        .log(format!("iteration {}: warning: reward is rising while accuracy falls", run.updates + 1));
                }
                Trend::Diverged { cause, best } => {
                    run.fall_back(best, context)?;
                    bail!(
                        "the run diverged in iteration {}, as {cause}: {LOWER_THE_RATE}, a higher --kl or --rewards mix",
                        history.len()
                    );
                }
            }
            let (share, tuning) = (run.share(Schedule::Cosine), &spec.common.tuning);
            let first = history.iter().rev().nth(1).map_or(Ok(0), optimiser_steps)? + 1;
            if is_informative {
                values.extend(learn(
                    &mut run.learner,
                    &experience,
                    &spec.objective(),
                    tuning,
                    spec.passes,
                    (first, share),
                )?);
            } else {
                values.push(("optimiser steps", f64::from(first - 1)));
                let iteration = run.updates + 1;
                context
                    .monitor
                    .log(format!("iteration {iteration}: no update, as no problem has both right and wrong episodes"));
            }
            history.pop();
            history.push(point(run.updates + 1, &values));
            run.updates += 1;
            context.counts.solutions += (problems.len() * spec.n as usize) as u64;
            run.record(values, context)?;
            self.validate(run, context, &meter)?;
        }
        // No later iteration will show whether the last one ruined the weights.
        let sampled = self.sampler.sample(&run.learner.network, &order[..1], None, context, &meter);
        run.checkpoint_if_paused(sampled, context).map(drop)
    }

    fn validate(&self, run: &mut Run, context: &mut Context, meter: &Meter) -> Result<()> {
        const CURVE: &str = "validation accuracy";
        if self.held_out.is_empty() {
            return Ok(());
        }
        run.validate(CURVE, context, |learner, context| {
            let greedy = self.sampler.sample(&learner.network, &self.held_out, None, context, meter)?;
            Ok(vec![(CURVE, accuracy(&greedy))])
        })
    }

    /// Samples and rewards an iteration's episodes, and measures them.
    fn explore(&self, problems: &[&Chosen], run: &Run, context: &mut Context, meter: &Meter) -> Result<Explored> {
        let (sampler, before) = (&self.sampler, context.counts.solutions as usize);
        let attempts = sampler.sample(&run.learner.network, problems, Some(run.updates), context, meter)?;
        let rewards = sampler.reward(&attempts, self.scorer.as_ref())?;
        sampler.keep(&attempts, &rewards, (run.updates, before), run.origin(), context)?;
        let (count, tokens) =
            (attempts.len() as f64, attempts.iter().map(|one| u64::from(one.rollout.tokens)).sum::<u64>());
        let mut values = vec![
            ("reward", rewards.iter().map(|one| one.total()).sum::<f64>() / count),
            ("accuracy", accuracy(&attempts)),
            ("length", tokens as f64 / count),
            ("steps", attempts.iter().map(|one| one.solution.steps.len()).sum::<usize>() as f64 / count),
            ("sampled tokens", (context.counts.tokens + tokens) as f64),
        ];
        let mixed = mixed_outcome_groups(&attempts);
        // Advantages are standardised, so with no outcomes to differ, the reward model's taste alone would make a
        // full-size update. That is what gets gamed, and what the mix is there to prevent.
        let is_informative = match (self.spec.rewards, self.spec.advantage) {
            (Form::Sum | Form::Min, _) => true,
            (Form::Mix, Estimator::Gae) => is_mixed(&attempts),
            (Form::Mix, Estimator::Relative | Estimator::Grpo) => !mixed.is_empty(),
        };
        // The default leaves such problems out of every iteration. With no others, they still measure the KL.
        let takes_all = (self.spec.rewards, self.spec.advantage) != (Form::Mix, Estimator::Relative) || !is_informative;
        let episodes = attempts
            .into_iter()
            .zip(&rewards)
            .filter(|(one, _)| takes_all || mixed.contains(&one.group))
            .map(|(one, rewards)| sampler.episode(one, rewards))
            .collect::<Result<_>>()?;
        let experience =
            run.learner.experience(&self.reference, episodes, &self.spec.objective(), || meter.tick(context, 0.0))?;
        values.extend(["entropy", "kl"].into_iter().zip(Experience::entropy_and_kl(&experience)));
        context.counts.tokens += tokens;
        Ok(Explored { experience, values, is_informative })
    }
}

/// The problems with both right and wrong episodes.
fn mixed_outcome_groups(attempts: &[Attempt]) -> BTreeSet<usize> {
    attempts.chunk_by(|a, b| a.group == b.group).filter(|group| is_mixed(group)).map(|group| group[0].group).collect()
}

fn is_mixed(attempts: &[Attempt]) -> bool {
    ![0.0, 1.0].contains(&accuracy(attempts))
}

/// Makes an iteration's updates. `first` numbers the optimiser's next step, and `share` is of the full rate.
pub(in crate::jobs) fn learn(
    learner: &mut Learner,
    experience: &[Experience],
    objective: &Objective,
    tuning: &Tuning,
    passes: u32,
    (first, share): (u32, f64),
) -> Result<[Measure; 6]> {
    // Batches of nearly one size, since a few episodes left over would move the weights as far as a full batch.
    let batches = (experience.len() as f64 / f64::from(tuning.batch.unwrap_or(32))).round().max(1.0) as usize;
    let (mut all, mut step) = (Vec::new(), tuning.step(PPO_RATE, first, share));
    for batch in (0..passes).flat_map(|_| experience.chunks(experience.len().div_ceil(batches))) {
        all.push(learner.improve(batch, objective, || Ok(()))?);
        learner.step(step)?;
        step.number += 1;
    }
    let mean = |of: fn(&Progress) -> f64| all.iter().map(of).sum::<f64>() / all.len() as f64;
    Ok([
        ("policy loss", mean(|one| one.policy_loss)),
        ("value loss", mean(|one| one.value_loss)),
        ("clipped", mean(|one| one.clipped)),
        ("first ratio", 1.0 + all.first().context("there were no episodes")?.moved),
        ("rate", step.rate),
        ("optimiser steps", f64::from(step.number - 1)),
    ])
}

fn optimiser_steps(point: &Point) -> Result<u32> {
    Ok(*point.values.get("optimiser steps").context("this run cannot go on: start again under a new name")? as u32)
}

fn point(update: u32, values: &[Measure]) -> Point {
    Point { update, values: values.iter().map(|&(name, value)| (name.to_owned(), value)).collect() }
}

fn accuracy(attempts: &[Attempt]) -> f64 {
    attempts.iter().filter(|one| one.correct == Some(true)).count() as f64 / attempts.len() as f64
}

#[derive(Debug, PartialEq)]
enum Trend {
    /// The policy that wrote the newest episodes is the best so far.
    Best,
    Steady,
    Gamed,
    /// `best` is how many updates the best policy had had.
    Diverged {
        cause: String,
        best: u32,
    },
}

impl Trend {
    fn of(history: &[Point], kl_limit: f64) -> Self {
        let mean = |last: usize, name: &str| {
            let window = &history[(last + 1).saturating_sub(WINDOW)..=last];
            window.iter().map(|point| point.values[name]).sum::<f64>() / window.len() as f64
        };
        let (now, kl) = (history.len() - 1, history[history.len() - 1].values["kl"]);
        // Until a window is full, the starting model counts as the best.
        let best_before = |end: usize| {
            (WINDOW - 1..end).max_by(|&a, &b| mean(a, "accuracy").total_cmp(&mean(b, "accuracy"))).unwrap_or(0)
        };
        let best = best_before(now);
        let (high, low) = (mean(best, "accuracy"), mean(now, "accuracy"));
        let diverged = |cause| Self::Diverged { cause, best: best as u32 };
        match () {
            () if kl.is_nan() || kl > kl_limit => {
                diverged(format!("its KL from the starting model reached {kl:.2} a token"))
            }
            () if now == best_before(now + 1) => Self::Best,
            () if best > 0 && low < COLLAPSE * high && low < high - 2.0 * SLIP => {
                diverged(format!("its accuracy fell from {:.0}% to {:.0}%", 100.0 * high, 100.0 * low))
            }
            () if now >= WINDOW && low < high - SLIP && mean(now, "reward") > mean(best, "reward") => Self::Gamed,
            () => Self::Steady,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Four iterations at each accuracy, while the reward moves by `slope`.
    fn trend(accuracies: &[f64], slope: f64, kl: f64) -> Trend {
        let point = |(accuracy, update): (f64, u32)| {
            let values = [("accuracy", accuracy), ("reward", slope * f64::from(update)), ("kl", kl)];
            Point { update, values: values.map(|(name, value)| (name.to_owned(), value)).into() }
        };
        Trend::of(&Vec::from_iter(accuracies.iter().flat_map(|&accuracy| [accuracy; 4]).zip(1..).map(point)), 1.0)
    }

    #[test]
    fn a_gamed_reward_is_warned_of_and_a_collapse_names_the_best_policy() {
        assert_eq!(trend(&[0.4, 0.6], 0.1, 0.1), Trend::Best);
        assert_eq!(
            [trend(&[0.4, 0.6, 0.45], 0.1, 0.1), trend(&[0.4, 0.6, 0.45], -0.1, 0.1)],
            [Trend::Gamed, Trend::Steady]
        );
        assert_eq!(
            trend(&[0.4, 0.6, 0.2], 0.1, 0.1),
            Trend::Diverged { cause: "its accuracy fell from 60% to 20%".to_owned(), best: 7 }
        );
        assert!(matches!(trend(&[0.4], 0.1, 1.5), Trend::Diverged { best: 0, .. }));
    }
}
