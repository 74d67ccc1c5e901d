//! Labels a set's steps by a method other than rollouts.

use std::collections::HashMap;

use anyhow::{Context as _, Result, ensure};
use serde_json::json;

use super::engines::{check_unchanged, remote};
use super::grading::Grader;
use super::progress::Meter;
use super::select::{Chosen, distinct};
use super::{Annotate, Context, Method, Sampling};
use crate::analysis::methods::{self, Explained};
use crate::answer::{self, Reading};
use crate::domain::{Candidate, Digest, Origin, Outcome, Rollout, Splitter, Steps, Stop};
use crate::model::hub::Wanted;
use crate::model::{DEFAULT_MODEL, Entailment, Template};
use crate::sampling::{Completer, Kind as SampleKind};
use crate::store::{Key, Kind, Row, Store};
use crate::text::word;

/// Solutions that are labelled together, which keeps a language model's batch full.
const WAVE: usize = 256;
/// The correct solutions that NLI compares one with. Its cost grows with each.
const NLI_REFERENCES: usize = 4;

impl Annotate {
    /// The model that a method other than rollouts asks, if it asks one.
    pub(super) fn method_model(&self) -> Option<&str> {
        let default = [(Method::Judge, DEFAULT_MODEL), (Method::Nli, Entailment::DEFAULT)]
            .into_iter()
            .find(|(method, _)| *method == self.method)?;
        Some(self.model.as_deref().unwrap_or(default.1))
    }
}

/// Flags that the method would ignore are refused.
pub fn check(spec: &Annotate, store: &Store) -> Result<()> {
    let (method, combines) = (word(&spec.method), matches!(spec.method, Method::Consensus | Method::Merge));
    ensure!(
        spec.model.is_none() || spec.method_model().is_some(),
        "--method {method} takes no --model: rollouts take --completer"
    );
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
    problem: String,
    solution: Candidate,
    references: Vec<Steps>,
}

enum Asked {
    Nobody,
    Encoder(Box<Entailment>),
    Writer(Box<Completer<usize>>),
}

pub fn run(spec: &Annotate, context: &mut Context) -> Result<()> {
    let (store, problems) = (context.store, context.choose(&spec.set, &spec.selection, false)?);
    let mut asked = Asked::open(spec, context)?;
    let model = spec.method_model().map(str::to_owned).zip(asked.fingerprint());
    let begun = context.begun(Kind::Labels, spec.labels());
    if let (Some(Origin::Method { model: Some((name, before)), .. }), Some((_, now))) =
        (begun.as_ref().map(|source| &source.info.origin), &model)
    {
        check_unchanged(name, *now, *before)?;
    }
    let sampler = if let Asked::Writer(completer) = &asked { Some(completer.sampler()) } else { None };
    let settings = json!({ "references": spec.references, "from": spec.from, "sampler": sampler });
    let origin = Origin::Method { set: spec.set.clone(), method: word(&spec.method), model, settings };
    let source = begun.map_or_else(|| store.new_source(Kind::Labels, spec.labels(), origin, Some(context.id)), Ok)?;
    context.counts.solutions = source.info.solutions as u64;
    let meter = Meter::start("labelling", problems.iter().map(|one| distinct(&one.rows).count() as u64).sum(), context);
    let (pool, sources, mut tasks) = (reference_rows(spec, store)?, store.sources(&spec.from, &[""; 0])?, Vec::new());
    for (index, one) in problems.iter().enumerate() {
        let (problem, correct) =
            (one.problem(store)?.text, correct_solutions(one, pool.get(&one.rows[0].problem), store)?);
        for entry in distinct(&one.rows) {
            if store.labels(source.key, entry.solution)?.is_none() {
                let solution = store.candidate(entry, &sources)?;
                let words = |steps: &Steps| Vec::from_iter(steps.text().split_whitespace().map(str::to_owned));
                let references =
                    correct.iter().filter(|other| words(other) != words(&solution.steps)).cloned().collect();
                tasks.push(Task { key: entry.solution, problem: problem.clone(), solution, references });
            }
        }
        let wave = if matches!(asked, Asked::Writer(_)) && spec.method == Method::Judge { WAVE } else { 1 };
        if tasks.len() >= wave || index + 1 == problems.len() {
            let labelled = label(spec, &tasks, &mut asked, context, &meter)?;
            for (task, Explained { labels, notes }) in tasks.drain(..).zip(labelled) {
                store.put_explained(source.key, task.key, &labels, &notes)?;
                context.counts.solutions += 1;
            }
            meter.tick(context, 0.0)?;
        }
    }
    Ok(())
}

fn label(
    spec: &Annotate,
    tasks: &[Task],
    asked: &mut Asked,
    context: &mut Context,
    meter: &Meter,
) -> Result<Vec<Explained>> {
    let combine = |combine: fn(usize, &[(&str, Option<&_>)]) -> Explained| {
        let sources = |task: &Task| {
            combine(
                task.solution.steps.len(),
                &Vec::from_iter(spec.from.iter().map(|name| (&**name, task.solution.labels.get(name)))),
            )
        };
        Ok(tasks.iter().map(sources).collect())
    };
    match spec.method {
        Method::Rollouts | Method::Rule => {
            Ok(tasks.iter().map(|task| methods::by_rule(&task.solution.steps, &task.references)).collect())
        }
        Method::Consensus => combine(methods::consensus),
        Method::Merge => combine(methods::merge),
        Method::Nli => {
            let one = |task: &Task| {
                let references = &task.references[..task.references.len().min(NLI_REFERENCES)];
                methods::by_entailment(&task.solution.steps, references, |pairs| asked.entails(pairs, context, meter))
            };
            tasks.iter().map(one).collect()
        }
        Method::Judge => {
            let prompt = |task: &Task| {
                let steps = task
                    .solution
                    .steps
                    .iter()
                    .zip(1..)
                    .map(|(step, number)| format!("\nStep {number}: {}", step.trim()));
                format!("Problem: {}{}", task.problem.trim(), steps.collect::<String>())
            };
            let replies = asked.write(tasks.iter().map(prompt).collect(), context, meter)?;
            Ok(tasks.iter().zip(replies).map(|(task, reply)| judged(task.solution.steps.len(), reply)).collect())
        }
    }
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

/// The rows to take correct solutions from, by problem.
fn reference_rows(spec: &Annotate, store: &Store) -> Result<HashMap<Key, Vec<Row>>> {
    let mut rows = HashMap::<_, Vec<_>>::new();
    if matches!(spec.method, Method::Rule | Method::Nli) {
        for row in store.rows(&store.set(spec.references.as_ref().unwrap_or(&spec.set))?) {
            let row = row?;
            rows.entry(row.problem).or_default().push(Row { metadata: Default::default(), ..row });
        }
    }
    Ok(rows)
}

/// The problem's worked solution, and those of `rows` that the checker finds correct.
fn correct_solutions(one: &Chosen, rows: Option<&Vec<Row>>, store: &Store) -> Result<Vec<Steps>> {
    let Some(rows) = rows else { return Ok(Vec::new()) };
    let problem = one.problem(store)?;
    let (grader, mut correct) = (
        Grader::new(store, &problem.text, problem.gold),
        Vec::from_iter(problem.reference.map(|text| Splitter::Lines.split(&text))),
    );
    for entry in distinct(rows) {
        let steps = store.steps(entry)?;
        correct.extend((grader.verdict(steps.text(), entry.provenance)?.outcome == Outcome::Correct).then_some(steps));
    }
    Ok(correct)
}

impl Asked {
    fn open(spec: &Annotate, context: &Context) -> Result<Self> {
        let (Some(model), opener) = (spec.method_model(), context.opener()) else { return Ok(Self::Nobody) };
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
