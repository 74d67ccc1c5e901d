//! Labels each step of a set's solutions by sampling completions from it.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use anyhow::{Context as _, Result, bail, ensure};

use super::grading::{Grader, Labelled, Labeller, Wanted};
use super::progress::Meter;
use super::select::{Chosen, Sieve};
use super::{Annotate, Context};
use crate::answer::{self, terminal_steps};
use crate::domain::{Digest, Origin, Provenance, Rollout, Sampler, Steps, Strategy};
use crate::sampling::{Completer, Kind as SampleKind};
use crate::store::{Basis, Key, Kind, Problem, Source, Sources, Store};

pub fn check(spec: &Annotate, store: &Store) -> Result<()> {
    store.set_with_solutions(&spec.set)?;
    Sieve::new(store, spec.selection.filter.as_ref())?;
    if spec.extend.is_none() {
        store.check_free(Kind::Labels, spec.labels())?;
    }
    let Some(name) = spec.extend.as_ref().or(spec.reuse.as_ref()) else { return Ok(()) };
    let source = store.label_source(name)?;
    let Settings { n, sampler, .. } = Settings::of(&source)?;
    if spec.extend.is_some() {
        ensure!(!source.info.superseded, "{name} is a superseded revision, which stays as it was: extend the newest");
        ensure!(
            spec.n >= n,
            "{name} already has {n} rollouts a step. For fewer, give --reuse {name} and a new name: it costs no sampling"
        );
    }
    let seed_matters = spec.selection.sample.is_none() && ![0, sampler.seed].contains(&spec.selection.seed);
    ensure!(!seed_matters, "{name} keeps its own seed, {}: here --seed only decides --sample", sampler.seed);
    Ok(())
}

pub fn completer_name(spec: &Annotate, store: &Store) -> Result<String> {
    match spec.extend.as_ref().or(spec.reuse.as_ref()) {
        Some(name) => Ok(Settings::of(&store.label_source(name)?)?.sampler.model),
        None => Ok(spec.completer.clone()),
    }
}

struct Settings {
    set: String,
    n: u32,
    strategy: Strategy,
    sampler: Sampler,
}

impl Settings {
    fn of(source: &Source) -> Result<Self> {
        let Origin::Rollouts { set, n, strategy, sampler, .. } = source.info.origin.clone() else {
            bail!("{} did not come from rollouts, so it has none to add to or to reuse", source.info.name);
        };
        Ok(Self { set, n, strategy, sampler: sampler.current() })
    }

    fn origin(&self) -> Origin {
        let Self { set, n, strategy, sampler } = self;
        Origin::Rollouts {
            set: set.clone(),
            n: *n,
            strategy: *strategy,
            sampler: sampler.clone(),
            checker: answer::VERSION,
        }
    }
}

pub fn run(spec: &Annotate, context: &mut Context) -> Result<()> {
    let store = context.store;
    let mut problems = context.choose(&spec.set, &spec.selection, true)?;
    let source = match &spec.extend {
        Some(name) => Some(store.label_source(name)?),
        None => context.begun(Kind::Labels, spec.labels()),
    };
    let (settings, mut completer) = open_completer(spec, source.as_ref(), context)?;
    let total = keep_unlabelled(&mut problems, spec, source.as_ref(), &completer, context)?;
    let left = problems.iter().map(|one| one.rows.len() as u64).sum::<u64>();
    context.counts.solutions = total - left;
    context.monitor.log(format!("labelling {left} distinct solutions of {} problems", problems.len()));
    let source = match source {
        Some(source) => store.set_origin(source.key, settings.origin()).map(|()| source)?,
        // Only now is the name taken, so a job that could not start leaves it free.
        None => store.new_source(Kind::Labels, spec.labels(), settings.origin(), Some(context.id))?,
    };

    let meter = Meter::start("annotating", total, context);
    let mut waiting = problems.iter();
    let mut open = BTreeMap::new();
    loop {
        meter.tick(context, open.values().map(Tree::partial).sum())?;
        if let Some(one) = completer.has_room().then(|| waiting.next()).flatten() {
            open.insert(one.number(), Tree::new(store, one, &settings)?);
        } else if completer.is_idle() {
            return Ok(());
        } else {
            for ((number, prefix), index, rollout) in completer.step()? {
                context.counts.add(&rollout);
                open.get_mut(&number).context("a rollout belongs to no problem")?.accept(prefix, index, rollout)?;
            }
        }
        for tree in open.values_mut() {
            context.counts.solutions += tree.label_ready(source.key)?;
            tree.send_requests(&mut completer)?;
        }
        open.retain(|_, tree| tree.unlabelled > 0);
    }
}

/// `source` is the labels that the job adds to, if they exist already. They keep their own settings.
fn open_completer(spec: &Annotate, source: Option<&Source>, context: &Context) -> Result<(Settings, Completer<Tag>)> {
    let opener = context.opener();
    let cache_mb = spec.sampling.options.cache_mb;
    if let Some(source) = source {
        let settings = Settings { n: spec.n, ..Settings::of(source)? };
        let completer = opener.completer_like(&settings.sampler, cache_mb)?;
        return Ok((settings, completer));
    }
    let completer = match &spec.reuse {
        Some(name) => opener.completer_like(&Settings::of(&context.store.label_source(name)?)?.sampler, cache_mb)?,
        None => opener.completer(&spec.completer, &spec.sampling, spec.selection.seed)?,
    };
    let sampler = completer.sampler().clone();
    Ok((Settings { set: spec.set.clone(), n: spec.n, strategy: spec.strategy, sampler }, completer))
}

/// Keeps each distinct solution that still needs labels, checks that it fits the model, and counts all distinct ones.
fn keep_unlabelled(
    problems: &mut Vec<Chosen>,
    spec: &Annotate,
    source: Option<&Source>,
    completer: &Completer<Tag>,
    context: &Context,
) -> Result<u64> {
    let (store, mut seen) = (context.store, HashSet::new());
    for one in problems.iter_mut() {
        context.monitor.stage("checking the prompts")?;
        let (number, rows) = (one.number(), std::mem::take(&mut one.rows));
        for row in rows {
            let Some(solution) = row.entry.as_ref().map(|entry| entry.solution).filter(|&key| seen.insert(key)) else {
                continue;
            };
            if let Some(source) = source
                && let Some(labels) = store.labels(source, solution)?
                && store.evidence(source, solution)?.is_some_and(|evidence| evidence.n >= spec.n)
                && labels.is_complete()
            {
                continue;
            }
            let record = store.record(&row, &Sources::default())?;
            let steps = &record.candidate.as_ref().context("a solution is missing")?.steps;
            let terminal = terminal_steps(steps);
            let last_sampled = if terminal.end <= steps.len() { steps.len() } else { terminal.start - 1 };
            let longest = steps.prefix(last_sampled);
            completer.check(&record.problem, &longest).with_context(|| {
                let id = record.id().short();
                format!("solution {id} of problem {number} is too long (--where 'not id:{id}' leaves it out)")
            })?;
            one.rows.push(row);
        }
    }
    problems.retain(|one| !one.rows.is_empty());
    ensure!(!seen.is_empty(), "none of the chosen problems has both a gold answer and a solution");
    Ok(seen.len() as u64)
}

/// A problem's number, and one of its prefixes.
type Tag = (u32, Digest);

/// One problem's solutions, and the rollouts that they wait for. A prefix that they have in common is sampled once.
///
/// A prefix's text exists only while it is being sampled, and a solution is looked at only when a round of its
/// rollouts is complete. So memory grows with the solutions' text, and time with their number.
struct Tree<'a> {
    store: &'a Store,
    n: u32,
    number: u32,
    problem: Problem,
    labeller: Labeller<'a>,
    solutions: Vec<Solution>,
    unlabelled: usize,
    /// Solutions that wait for nothing, by index.
    ready: VecDeque<usize>,
    rounds: HashMap<Digest, Round>,
    /// Rounds that the completer has had no room for yet, each with a solution that has that prefix.
    unsent: VecDeque<(usize, Wanted)>,
    /// Rollouts, over all rounds.
    asked: usize,
    arrived: usize,
}

struct Solution {
    key: Key,
    steps: Steps,
    provenance: Provenance,
    rounds_awaited: usize,
}

/// The rollouts that have been asked for from one prefix.
///
/// A prefix has one round at a time, so that what is sampled does not depend on the order of arrival.
struct Round {
    missing: usize,
    /// The solutions that wait for it, by index.
    waiters: Vec<usize>,
}

impl<'a> Tree<'a> {
    fn new(store: &'a Store, chosen: &Chosen, settings: &'a Settings) -> Result<Self> {
        let problem = chosen.problem(store)?;
        let grader = Grader::new(store, &problem.text, problem.gold.clone());
        let mut solutions = Vec::new();
        for entry in chosen.rows.iter().filter_map(|row| row.entry.as_ref()) {
            let steps = store.steps(entry)?;
            solutions.push(Solution { key: entry.solution, steps, provenance: entry.provenance, rounds_awaited: 0 });
        }
        Ok(Self {
            store,
            n: settings.n,
            number: chosen.number(),
            problem,
            labeller: Labeller::new(grader, &settings.sampler, settings.strategy),
            unlabelled: solutions.len(),
            ready: (0..solutions.len()).collect(),
            solutions,
            rounds: HashMap::new(),
            unsent: VecDeque::new(),
            asked: 0,
            arrived: 0,
        })
    }

    fn accept(&mut self, prefix: Digest, index: u32, rollout: Rollout) -> Result<()> {
        let rollout = self.store.add_rollout(prefix, index, rollout)?;
        self.labeller.add(prefix, index, &rollout)?;
        self.arrived += 1;
        let round = self.rounds.get_mut(&prefix).context("a rollout belongs to no prefix")?;
        round.missing -= 1;
        if round.missing == 0 {
            for waiter in std::mem::take(&mut round.waiters) {
                self.solutions[waiter].rounds_awaited -= 1;
                if self.solutions[waiter].rounds_awaited == 0 {
                    self.ready.push_back(waiter);
                }
            }
            self.rounds.remove(&prefix);
        }
        Ok(())
    }

    /// Stores the labels that are final and counts them. The other solutions wait for their next rounds.
    fn label_ready(&mut self, source: Key) -> Result<u64> {
        let before = self.unlabelled;
        while let Some(index) = self.ready.pop_front() {
            let solution = &mut self.solutions[index];
            let Labelled { record, wanted } = self.labeller.label(&solution.steps, solution.provenance, self.n)?;
            if wanted.is_empty() {
                let basis = Some(Basis::of(&self.problem));
                self.store.put_labels(source, self.problem.key, solution.key, &record, basis)?;
                self.unlabelled -= 1;
            }
            solution.rounds_awaited = wanted.len();
            for wanted in wanted {
                let round = self.rounds.entry(wanted.prefix).or_insert_with(|| {
                    let missing = wanted.indexes.len();
                    self.asked += missing;
                    self.unsent.push_back((index, wanted));
                    Round { missing, waiters: Vec::new() }
                });
                round.waiters.push(index);
            }
        }
        Ok((before - self.unlabelled) as u64)
    }

    fn send_requests(&mut self, completer: &mut Completer<Tag>) -> Result<()> {
        while let Some((index, wanted)) = self.unsent.pop_front_if(|_| completer.has_room()) {
            let prefix = self.solutions[index].steps.prefix(wanted.step);
            let tag = (self.number, wanted.prefix);
            completer.request(tag, SampleKind::Rollout, &self.problem.text, &prefix, &wanted.indexes)?;
        }
        Ok(())
    }

    /// How many solutions' worth of the rollouts asked for have arrived, beyond those of the labelled solutions.
    fn partial(&self) -> f64 {
        let done = self.solutions.len() as f64 * self.arrived as f64 / self.asked.max(1) as f64;
        (done - (self.solutions.len() - self.unlabelled) as f64).max(0.0)
    }
}
