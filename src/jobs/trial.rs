//! A what-if: rollouts and a score for one step, and for an edit of it. It changes no labels.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use serde::{Deserialize, Serialize};

use super::grading::Grader;
use super::spec::{MAX_N, model};
use super::{Draws, Interrupted, ModelOptions, Opener, Sampling};
use crate::analysis::contrast;
use crate::answer::terminal_steps;
use crate::domain::{Decoding, Edit, Graded, Provenance, Rollout, Sampler, StepLabel, Steps};
use crate::model::DEFAULT_MODEL;
use crate::sampling::{Completer, Kind};
use crate::store::{Problem, Store};

/// How often the text so far is shown.
const SHOWING: Duration = Duration::from_millis(80);

#[derive(Debug, Clone, Default, Serialize, Deserialize, clap::Args)]
pub struct Try {
    /// A solution's id, or its first 6 digits or more
    pub solution: String,
    /// From 1, or 0 for the problem alone
    pub step: usize,
    /// Words to try in place of the step's
    #[arg(long, allow_hyphen_values = true)]
    pub text: Option<String>,
    /// Put the words after the step, as a new one
    #[arg(long, requires = "text")]
    pub insert: bool,
    /// Rollouts from the step, and from the edit [default: the labels' N, else 8]
    #[arg(short, value_name = "N", value_parser = value_parser!(u32).range(1..=MAX_N))]
    pub n: Option<u32>,
    /// The labels whose completer and settings to use [default: as for `why`]
    #[arg(long, value_name = "L")]
    pub labels: Option<String>,
    /// Another completer than the labels'
    #[arg(long, value_name = "M", value_parser = model)]
    pub completer: Option<String>,
    /// A PRM to score both with [default: the one trained here that last scored this solution]
    #[arg(long, value_name = "PRM", value_parser = model)]
    pub model: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Trial {
    pub completer: String,
    pub gold: Option<String>,
    pub n: u32,
    pub model: Option<String>,
    /// The original, and then any edit.
    pub sides: Vec<Side>,
    /// What the difference between them comes to, once it is known.
    pub reading: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Side {
    pub step: usize,
    /// `None` for step 0.
    pub text: Option<String>,
    /// From the rollouts so far.
    pub label: StepLabel,
    pub score: Option<f64>,
    /// As they arrived, and by index once all have.
    pub rollouts: Vec<Graded>,
    /// What the rollouts on their way have written so far.
    pub drafts: Vec<String>,
}

/// The solution that is tried, and what its labels and scores suggest.
pub struct Subject {
    pub problem: Problem,
    pub steps: Steps,
    pub provenance: Provenance,
    pub sampler: Option<(Sampler, u32)>,
    pub model: Option<String>,
}

impl Try {
    pub const MOST: u32 = MAX_N as u32;

    pub fn edit(&self) -> Option<Edit> {
        Some(Edit { text: self.text.as_ref()?.trim().to_owned(), inserts: self.insert })
    }

    /// `show` is given the trial as it stands, now and then.
    pub fn run(
        &self,
        subject: &Subject,
        store: &Store,
        opener: &Opener,
        show: impl Fn(&Trial) -> Result<()>,
    ) -> Result<Trial> {
        let needs_gold = "this problem has no gold answer for rollouts to reach: `stepherd gold` gives it one";
        ensure!(subject.problem.gold.is_some(), needs_gold);
        let mut completer = self.completer(subject, opener)?;
        let sampler = completer.sampler().clone();
        let versions = [(subject.steps.clone(), self.step)].into_iter();
        let versions = Vec::from_iter(versions.chain(self.edit().map(|edit| subject.steps.edited(self.step, &edit))));
        let sampled = self.sample(subject, &versions, store, &mut completer, show);
        // One that failed may have cached pages that it never filled.
        let is_sound = sampled.as_ref().err().is_none_or(|error| error.is::<Interrupted>());
        *opener.models.spare.lock() = completer.cleared().filter(|_| is_sound);
        let mut trial = sampled?;
        trial.score(&subject.problem.text, &versions, &sampler, opener).map(|()| trial)
    }

    /// Puts what comes before the edit in the cache, while the user is still typing. It never loads a model for that.
    pub fn prepare(&self, subject: &Subject, opener: &Opener) -> Result<()> {
        let is_loaded = subject.sampler.as_ref().is_some_and(|(sampler, _)| opener.models.holds(sampler.fingerprint));
        if is_loaded && self.completer.is_none() {
            let mut completer = self.completer(subject, opener)?;
            let prefix = subject.steps.prefix(self.step.saturating_sub(usize::from(!self.insert)));
            completer.request(0, Kind::Rollout, &subject.problem.text, &prefix, &[0])?;
            while !completer.is_idle() && completer.drafts()?.is_empty() {
                completer.step()?;
            }
            *opener.models.spare.lock() = completer.cleared();
        }
        Ok(())
    }

    /// `versions` are the original and any edit, each with the step to go on from.
    fn sample(
        &self,
        subject: &Subject,
        versions: &[(Steps, usize)],
        store: &Store,
        completer: &mut Completer<usize>,
        show: impl Fn(&Trial) -> Result<()>,
    ) -> Result<Trial> {
        let (Problem { text: problem, gold, .. }, sampler) = (&subject.problem, completer.sampler().clone());
        let n = self.n.or(subject.sampler.as_ref().map(|(_, n)| *n)).unwrap_or(8);
        let model = self.model.clone().or(subject.model.clone());
        let mut trial = Trial { completer: sampler.model.clone(), gold: gold.clone(), n, model, ..Trial::default() };
        let grader = Grader::new(store, problem, gold.clone());
        let prefixes = Vec::from_iter(versions.iter().map(|(steps, step)| steps.prefix(*step)));
        let id = |side: usize| sampler.prefix_id(grader.problem, &prefixes[side]);
        trial.sides = Vec::from_iter(versions.iter().map(|(steps, step)| Side {
            step: *step,
            text: step.checked_sub(1).and_then(|index| steps.iter().nth(index)).map(str::to_owned),
            ..Side::default()
        }));
        // The edit first, since that is what the user is waiting for.
        for (index, (side, (steps, step))) in trial.sides.iter_mut().zip(versions).enumerate().rev() {
            if is_terminal(steps, *step, index > 0) {
                let verdict = match index {
                    0 => grader.verdict(steps.text(), subject.provenance)?,
                    _ => grader.verdict(&prefixes[index], Provenance::File)?,
                };
                side.label = StepLabel::Terminal(verdict.outcome);
                continue;
            }
            let stored = store.rollouts(id(index))?;
            let missing = Vec::from_iter((0..n).filter(|index| !stored.contains_key(index)));
            stored
                .into_iter()
                .take_while(|(index, _)| *index < n)
                .try_for_each(|(at, one)| side.add(at, one, &grader))?;
            completer.request(index, Kind::Rollout, problem, &prefixes[index], &missing)?;
        }
        let mut due = Instant::now();
        while !completer.is_idle() {
            if Instant::now() >= due {
                trial.sides.iter_mut().for_each(|side| side.drafts.clear());
                completer.drafts()?.into_iter().for_each(|(side, text)| trial.sides[side].drafts.push(text));
                show(&trial).context(Interrupted)?;
                due = Instant::now() + SHOWING;
            }
            for (side, index, rollout) in completer.step()? {
                trial.sides[side].add(index, store.add_rollout(id(side), index, rollout)?, &grader)?;
            }
        }
        for side in &mut trial.sides {
            side.drafts.clear();
            side.rollouts.sort_by_key(|rollout| rollout.index);
        }
        if let [original, edited] = &trial.sides[..] {
            trial.reading = original.label.tally().zip(edited.label.tally()).map(|(a, b)| contrast(a, b));
        }
        show(&trial).context(Interrupted).map(|()| trial)
    }

    fn completer(&self, subject: &Subject, opener: &Opener) -> Result<Completer<usize>> {
        let sampler = subject.sampler.as_ref().map(|(sampler, _)| sampler);
        if let (Some(sampler), None) = (sampler, &self.completer) {
            let spare = opener.models.spare.lock().take().filter(|spare| spare.sampler() == sampler);
            return spare.map_or_else(|| opener.completer_like(sampler, None), Ok);
        }
        let draws = sampler.map_or(Draws::USUAL, |sampler| {
            let Decoding { temperature, top_p, max_tokens } = sampler.decoding;
            Draws { temperature, top_p, max_tokens }
        });
        let sampling = Sampling { draws, template: None, options: ModelOptions::like("auto", None) };
        opener.completer(
            self.completer.as_deref().unwrap_or(DEFAULT_MODEL),
            &sampling,
            sampler.map_or(0, |one| one.seed),
        )
    }
}

/// What follows an edit is dropped, so an edit that states an answer closes its solution.
fn is_terminal(steps: &Steps, step: usize, is_edit: bool) -> bool {
    let kept = if is_edit { step } else { steps.len() };
    terminal_steps(&Steps::join(steps.iter().take(kept), "\n")).contains(&step)
}

impl Trial {
    fn score(&mut self, problem: &str, versions: &[(Steps, usize)], sampler: &Sampler, opener: &Opener) -> Result<()> {
        let Some(model) = &self.model else { return Ok(()) };
        let scorer = opener.scorer_beside(&opener.find(model)?, sampler)?;
        ensure!(!scorer.encoder.is_outcome(), "{model} scores whole solutions, and not steps");
        for (side, (steps, step)) in self.sides.iter_mut().zip(versions).filter(|(_, (_, step))| *step > 0) {
            let sequence = scorer.encode(problem, &Vec::from_iter(steps.iter().take(*step)))?;
            side.score =
                scorer.all(&[sequence.context("the steps are too long for the reward model")?])?[0].last().copied();
        }
        Ok(())
    }
}

impl Side {
    fn add(&mut self, index: u32, rollout: Rollout, grader: &Grader) -> Result<()> {
        self.rollouts.push(Graded { index, verdict: grader.verdict(&rollout.text, rollout.stop.into())?, rollout });
        self.label = StepLabel::Sampled(self.rollouts.iter().map(|one| one.verdict.outcome).collect());
        Ok(())
    }
}
