//! Labels a set's steps by a method other than rollouts.

use anyhow::{Context as _, Result, bail, ensure};
use serde_json::json;

use super::combine::Combiner;
use super::engines::{check_unchanged, remote};
use super::progress::Meter;
use super::references::{self, ReferenceRows};
use super::select::{Chosen, distinct};
use super::{Annotate, Context, Method, Sampling};
use crate::analysis::methods::{self, Explained};
use crate::analysis::rule::Rule;
use crate::answer::{self, Reading};
use crate::domain::{Derivation, Digest, Origin, Rollout, Steps, Stop};
use crate::model::hub::Wanted;
use crate::model::{DEFAULT_MODEL, Entailment, Template};
use crate::sampling::{Completer, Kind as SampleKind};
use crate::store::{Basis, Key, Kind, Problem, Source, Store};
use crate::text::word;

/// Solutions that are judged together, which keeps a language model's batch full.
const WAVE: usize = 256;
const NLI_NEEDS_A_MODEL: &str = "--method nli needs --model: a language model, or a DeBERTa that was trained for NLI. \
                                 There is no default, as the small DeBERTa that was measured did no better than chance";

impl Annotate {
    /// The model that a method other than rollouts asks, if it asks one.
    pub(super) fn method_model(&self) -> Option<&str> {
        match self.method {
            Method::Judge => Some(self.model.as_deref().unwrap_or(DEFAULT_MODEL)),
            Method::Nli => self.model.as_deref(),
            _ => None,
        }
    }
}

/// Flags that the method would ignore are refused.
pub fn check(spec: &Annotate, store: &Store) -> Result<()> {
    let (method, combines) = (word(&spec.method), matches!(spec.method, Method::Consensus | Method::Merge));
    ensure!(
        spec.model.is_none() || spec.method_model().is_some(),
        "--method {method} takes no --model: rollouts take --completer"
    );
    ensure!(spec.method != Method::Nli || spec.model.is_some(), NLI_NEEDS_A_MODEL);
    ensure!(
        spec.references.is_none() || matches!(spec.method, Method::Rule | Method::Nli),
        "only rule and nli take --references"
    );
    ensure!(combines || spec.from.is_empty(), "only consensus and merge take --from");
    ensure!(!combines || spec.from.len() > 1, "--method {method} needs two sources or more, as in --from human,mc");
    spec.references.iter().try_for_each(|set| store.set(set).map(drop))?;
    store.sources(&spec.from, &[""; 0]).map(drop)
}

/// A solution that is to be labelled.
struct Task {
    key: Key,
    steps: Steps,
}

enum Asked {
    Nobody,
    Encoder(Box<Entailment>),
    Writer(Box<Completer<usize>>),
}

pub fn run(spec: &Annotate, context: &mut Context) -> Result<()> {
    let (store, problems) = (context.store, context.choose(&spec.set, &spec.selection, false)?);
    let begun = context.begun(Kind::Labels, spec.labels());
    let begun_with = match begun.as_ref().map(|source| &source.info.origin) {
        Some(Origin::Method { model, .. }) => model.as_ref(),
        _ => None,
    };
    let name = begun_with.map(|(name, _)| name.as_str()).or(spec.method_model());
    ensure!(name.is_some() || spec.method != Method::Nli, NLI_NEEDS_A_MODEL);
    let mut asked = name.map_or(Ok(Asked::Nobody), |name| Asked::open(name, spec, context))?;
    let model = name.map(str::to_owned).zip(asked.fingerprint());
    if let (Some((name, before)), Some((_, now))) = (begun_with, &model) {
        check_unchanged(name, *now, *before)?;
    }
    let sampler = if let Asked::Writer(completer) = &asked { Some(completer.sampler()) } else { None };
    let settings = json!({ "references": spec.references, "from": spec.from, "sampler": sampler });
    let origin = Origin::Method { set: spec.set.clone(), method: word(&spec.method), model, settings };
    let source = begun.map_or_else(|| store.new_source(Kind::Labels, spec.labels(), origin, Some(context.id)), Ok)?;
    context.counts.solutions = source.info.solutions as u64;
    let meter = Meter::start("labelling", problems.iter().map(|one| distinct(&one.rows).count() as u64).sum(), context);
    let mut labelling = Labelling { source: &source, context, meter: &meter };
    match source.info.origin.derivation() {
        Some(Derivation::Rule { references }) => labelling.by_rule(&problems, references),
        Some(Derivation::Nli { references }) => labelling.by_entailment(&problems, references, &mut asked),
        Some(Derivation::Combined { how, from }) => {
            labelling.by_combining(&problems, &Combiner::new(store, &source, how, &from))
        }
        Some(Derivation::Rollouts { .. }) => bail!("{} came from rollouts", source.info.name),
        None => labelling.by_judge(&problems, &mut asked),
    }
}

/// One run of the job.
struct Labelling<'a, 'job> {
    source: &'a Source,
    context: &'a mut Context<'job>,
    meter: &'a Meter,
}

impl Labelling<'_, '_> {
    fn by_rule(&mut self, problems: &[Chosen], references: &str) -> Result<()> {
        let store = self.context.store;
        let rows = ReferenceRows::read(store, &store.set(references)?, |_| true)?;
        for one in problems {
            let problem = one.problem(store)?;
            let rule = Rule::new(&rows.correct_solutions(store, &problem)?);
            for task in self.unlabelled(one)? {
                self.store(&problem, task.key, rule.label(&task.steps), Some(Basis::of(&problem)))?;
            }
            self.meter.tick(self.context, 0.0)?;
        }
        Ok(())
    }

    fn by_entailment(&mut self, problems: &[Chosen], references: &str, asked: &mut Asked) -> Result<()> {
        let store = self.context.store;
        let rows = ReferenceRows::read(store, &store.set(references)?, |_| true)?;
        for one in problems {
            let problem = one.problem(store)?;
            let correct = rows.correct_solutions(store, &problem)?;
            for task in self.unlabelled(one)? {
                let compared = references::for_nli(&correct, &task.steps);
                let entails = |pairs: &[(&str, &str)]| asked.entails(pairs, self.context, self.meter);
                let explained = methods::by_entailment(&task.steps, &compared, entails)?;
                let basis = Basis { references: Some(references::digest(&compared)), ..Basis::of(&problem) };
                self.store(&problem, task.key, explained, Some(basis))?;
                self.meter.tick(self.context, 0.0)?;
            }
        }
        Ok(())
    }

    fn by_combining(&mut self, problems: &[Chosen], combiner: &Combiner) -> Result<()> {
        let store = self.context.store;
        for one in problems {
            let problem = one.problem(store)?;
            let basis = Basis { combines: true, ..Basis::of(&problem) };
            for task in self.unlabelled(one)? {
                self.store(&problem, task.key, combiner.label(store, task.key, None)?, Some(basis))?;
            }
            self.meter.tick(self.context, 0.0)?;
        }
        Ok(())
    }

    /// The judge is not shown the gold, so no correction changes its labels.
    fn by_judge(&mut self, problems: &[Chosen], asked: &mut Asked) -> Result<()> {
        let mut wave = Vec::new();
        for (index, one) in problems.iter().enumerate() {
            let problem = one.problem(self.context.store)?;
            wave.extend(self.unlabelled(one)?.into_iter().map(|task| (problem.clone(), task)));
            if wave.len() < WAVE && index + 1 < problems.len() {
                continue;
            }
            let prompts = wave.iter().map(|(problem, task)| judge_prompt(&problem.text, &task.steps)).collect();
            let replies = asked.write(prompts, self.context, self.meter)?;
            for ((problem, task), reply) in wave.drain(..).zip(replies) {
                self.store(&problem, task.key, judged(task.steps.len(), reply), None)?;
            }
            self.meter.tick(self.context, 0.0)?;
        }
        Ok(())
    }

    fn unlabelled(&self, one: &Chosen) -> Result<Vec<Task>> {
        let store = self.context.store;
        let mut tasks = Vec::new();
        for entry in distinct(&one.rows) {
            if store.labels(self.source, entry.solution)?.is_none() {
                tasks.push(Task { key: entry.solution, steps: store.steps(entry)? });
            }
        }
        Ok(tasks)
    }

    fn store(&mut self, problem: &Problem, solution: Key, explained: Explained, basis: Option<Basis>) -> Result<()> {
        self.context.store.put_labels(self.source.key, problem.key, solution, &explained.into(), basis)?;
        self.context.counts.solutions += 1;
        Ok(())
    }
}

fn judge_prompt(problem: &str, steps: &Steps) -> String {
    let steps: String =
        steps.iter().zip(1..).map(|(step, number)| format!("\nStep {number}: {}", step.trim())).collect();
    format!("Problem: {}{steps}", problem.trim())
}

fn judged(steps: usize, reply: Option<Rollout>) -> Explained {
    let Some(reply) = reply else { return Explained::unknown(steps, "This solution is too long for the judge.") };
    let reasoning = format!("The judge wrote:\n{}", reply.text.trim());
    match number_in(&reply).filter(|&number| number <= steps) {
        Some(number) => Explained::first_error(steps, number.checked_sub(1), &reasoning),
        None => Explained::unknown(steps, &format!("The judge named none of the steps. {reasoning}")),
    }
}

/// The whole number that a reply gives as its answer.
fn number_in(reply: &Rollout) -> Option<usize> {
    let answer = answer::extract(&reply.text, Reading::Stated).filter(|_| reply.stop != Stop::Length)?;
    answer.text.to_lowercase().trim_start_matches("step").trim().parse().ok()
}

impl Asked {
    fn open(model: &str, spec: &Annotate, context: &Context) -> Result<Self> {
        let opener = context.opener();
        if spec.method == Method::Nli && remote(model, context.environment)?.is_none() {
            let folder = opener.folder(model, Wanted::Model)?;
            if std::fs::read_to_string(folder.join("config.json")).is_ok_and(|config| Entailment::describes(&config)) {
                let encoder = Entailment::open(&folder, &spec.sampling.options.device.open()?.backend.device);
                return Ok(Self::Encoder(Box::new(encoder.with_context(|| format!("cannot use {model}"))?)));
            }
        }
        let own = if spec.method == Method::Judge {
            include_str!("../../assets/judge.toml")
        } else {
            include_str!("../../assets/entailment.toml")
        };
        let template = Some(spec.sampling.template.clone().map_or_else(|| Template::parse(own), Ok)?);
        Ok(Self::Writer(Box::new(opener.completer(
            model,
            &Sampling { template, ..spec.sampling.clone() },
            spec.selection.seed,
        )?)))
    }

    fn fingerprint(&self) -> Option<Digest> {
        match self {
            Self::Nobody => None,
            Self::Encoder(encoder) => Some(encoder.fingerprint),
            Self::Writer(completer) => Some(completer.sampler().fingerprint),
        }
    }

    fn entails(&mut self, pairs: &[(&str, &str)], context: &mut Context, meter: &Meter) -> Result<Vec<Option<f64>>> {
        if let Self::Encoder(encoder) = self {
            return encoder.chances(pairs);
        }
        let replies = self.write(
            pairs.iter().map(|(a, b)| format!("A: {}\nB: {}", a.trim(), b.trim())).collect(),
            context,
            meter,
        )?;
        Ok(replies
            .into_iter()
            .map(|reply| number_in(&reply?).filter(|&number| number <= 1).map(|number| number as f64))
            .collect())
    }

    /// A reply to each prompt. `None` for one that is too long.
    fn write(&mut self, prompts: Vec<String>, context: &mut Context, meter: &Meter) -> Result<Vec<Option<Rollout>>> {
        let mut replies = vec![None; prompts.len()];
        let Self::Writer(completer) = self else { return Ok(replies) };
        for (index, prompt) in prompts.iter().enumerate() {
            if completer.check(prompt, "").is_ok() {
                completer.request(index, SampleKind::Solution, prompt, "", &[0])?;
            }
        }
        while !completer.is_idle() {
            for (index, _, reply) in completer.step()? {
                context.counts.add(&reply);
                replies[index] = Some(reply);
            }
            meter.tick(context, 0.0)?;
        }
        Ok(replies)
    }
}
