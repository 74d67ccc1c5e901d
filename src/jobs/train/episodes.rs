//! A PPO iteration's episodes: sampled from the policy as it stands, rewarded, and kept as a set.

use std::sync::Arc;

use anyhow::{Context as _, Result};

use super::spec::Ppo;
use crate::domain::{Candidate, Decoding, Digest, Frame, Origin, Outcome, ProblemId, Record, Rollout, Stop};
use crate::jobs::generate::candidate;
use crate::jobs::grading::Grader;
use crate::jobs::select::Chosen;
use crate::jobs::{Context, progress::Meter};
use crate::model::{Network, Scorer, Sequence, Tokenizer};
use crate::sampling::{Ending, Engine, Prompted, Request, Sample};
use crate::store::Kind;
use crate::training::ppo::Episode;
use crate::training::reward::Rewards;

/// One solution that the policy wrote.
pub struct Attempt {
    /// Its problem's place among those given.
    pub group: usize,
    problem: String,
    sequence: Sequence,
    pub rollout: Rollout,
    pub solution: Candidate,
    /// `None` if it states no answer.
    pub correct: Option<bool>,
}

pub struct Sampler<'a> {
    pub spec: &'a Ppo,
    pub tokenizer: Arc<Tokenizer>,
    pub frame: Arc<Frame>,
}

impl Sampler<'_> {
    /// For training in this iteration, or with none, one greedy attempt at each problem. None is prompted for an answer.
    pub fn sample(
        &self,
        network: &Network,
        problems: &[&Chosen],
        iteration: Option<u32>,
        context: &mut Context,
        meter: &Meter,
    ) -> Result<Vec<Attempt>> {
        let (spec, store) = (self.spec, context.store);
        let (n, temperature) = iteration.map_or((1, 0.0), |_| (spec.n, spec.draws.temperature));
        let mut engine =
            context.opener().local_engine(network.clone(), self.tokenizer.clone(), spec.common.options.cache_mb)?;
        let (decoding, mut asked) = (Decoding { temperature, ..spec.draws.decoding() }, Vec::new());
        for (one, group) in problems.iter().zip(0u64..) {
            let problem = one.problem(store)?;
            let (prompt, id) =
                (self.tokenizer.prompt(&self.frame, &problem.text, "")?, ProblemId::spaceless(&problem.text).0);
            let ticket = |index: u32| group * u64::from(n) + u64::from(index);
            let seed = |index| {
                [spec.common.selection.seed, iteration.unwrap_or(0).into(), ticket(index)].map(u64::to_le_bytes)
            };
            let sample = |index| Sample {
                ticket: ticket(index),
                seed: Digest::of([&b"ppo"[..], &id.bytes(), seed(index).as_flattened()]).seed(),
            };
            let samples = Vec::from_iter((0..n).map(sample));
            engine.submit(Request {
                prompt: prompt.clone(),
                samples: samples.clone(),
                decoding,
                ending: Ending::Solution(Prompted::new(self.frame.clone(), "")),
            })?;
            asked.push((problem, prompt, samples));
        }
        let mut completions = Vec::new();
        while completions.len() < asked.len() * n as usize {
            completions.extend(engine.step()?);
            meter.tick(context, 0.0)?;
        }
        completions.sort_by_key(|completion| completion.ticket);
        let attempt = |(index, completion): (usize, crate::sampling::Completion)| {
            let (group, stop) = (index / n as usize, if completion.truncated { Stop::Length } else { Stop::End });
            let (problem, prompt, samples) = &asked[group];
            let rollout = Rollout {
                text: completion.text,
                stop,
                tokens: completion.tokens,
                seed: samples[index % n as usize].seed,
            };
            let solution = candidate(&rollout, &spec.common.name);
            let verdict = Grader::new(store, &problem.text, problem.gold.clone())
                .verdict(solution.steps.text(), solution.provenance)?;
            let tokens = [&prompt[..], &completion.ids].concat();
            let sequence = Sequence { reads: (prompt.len() - 1..tokens.len() - 1).collect(), tokens };
            let correct = verdict.answer.map(|_| verdict.outcome == Outcome::Correct);
            Ok(Attempt { group, problem: problem.text.clone(), sequence, rollout, solution, correct })
        };
        completions.into_iter().enumerate().map(attempt).collect()
    }

    /// The reward model reads the text, so it may have any tokenizer. With no `scorer`, the checker alone rewards.
    pub fn reward(&self, attempts: &[Attempt], scorer: Option<&Scorer>) -> Result<Vec<Rewards>> {
        let scores = match scorer {
            None => vec![Vec::new(); attempts.len()],
            Some(scorer) => {
                let encode = |one: &Attempt| {
                    let sequence = scorer.encode(&one.problem, &Vec::from_iter(one.solution.steps.iter()))?;
                    sequence.context("an episode is too long for the reward model: lower --max-tokens")
                };
                scorer.all(&attempts.iter().map(encode).collect::<Result<Vec<_>>>()?)?
            }
        };
        let by_step = scorer.is_some_and(|scorer| !scorer.encoder.is_outcome());
        Ok(attempts
            .iter()
            .zip(scores)
            .map(|(one, scores)| Rewards::of(self.spec.rewards, self.spec.mix, &scores, by_step, one.correct))
            .collect())
    }

    pub fn episode(&self, attempt: Attempt, rewards: &Rewards) -> Result<Episode> {
        let Attempt { sequence, solution, group, .. } = attempt;
        let end =
            |read: &usize| Ok(self.tokenizer.continuation(&sequence.tokens[..read + 2], sequence.reads[0] + 1)?.len());
        let ends = sequence.reads.iter().map(end).collect::<Result<Vec<_>>>()?;
        Ok(Episode { rewards: rewards.by_token(solution.steps.ends(), &ends), sequence, group })
    }

    /// Adds to the set NAME-episodes and the scores NAME-rewards. `before` episodes came in earlier iterations.
    pub fn keep(
        &self,
        attempts: &[Attempt],
        rewards: &[Rewards],
        (iteration, before): (u32, usize),
        origin: &Origin,
        context: &Context,
    ) -> Result<()> {
        let (store, (set, scores)) = (context.store, self.spec.outputs()?);
        // A failed job gives up its names, so something else may have taken one before it was resumed.
        if !store.set(&set).is_ok_and(|found| found.job == Some(context.id)) {
            store.new_set(&set, origin.clone(), Some(context.id))?.publish(&[])?;
        }
        let source = match context.begun(Kind::Scores, &scores) {
            Some(source) => source,
            None => store.new_source(Kind::Scores, &scores, origin.clone(), Some(context.id))?,
        };
        let metadata = [("iteration".to_owned(), (iteration + 1).into())].into_iter().collect();
        let bare = Record { metadata, ..Record::default() };
        let records = Vec::from_iter(attempts.iter().map(|one| Record {
            problem: one.problem.clone(),
            kept_id: store.kept_id(&one.problem),
            candidate: Some(one.solution.clone()),
            ..bare.clone()
        }));
        // After a kill, the iterations since the last checkpoint come again, with the same episodes.
        if store.set(&set)?.info.solutions == before {
            let mut writer = store.extend_set(&set)?;
            records.iter().try_for_each(|record| writer.add(record.clone()).map(drop))?;
            writer.publish(&[])?;
        }
        for ((record, attempt), rewards) in records.iter().zip(attempts).zip(rewards) {
            if let Some(solution) = store.find_solution(&record.id().to_string())? {
                store.put_scores(source.key, solution, &rewards.by_step(attempt.solution.steps.len()))?;
            }
        }
        Ok(())
    }
}
