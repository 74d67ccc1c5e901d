//! Labels each step of a set's solutions by sampling completions from it.

use std::collections::{HashMap, HashSet};

use anyhow::{Context as _, Result, bail, ensure};

use super::grading::{Grader, settle};
use super::progress::Meter;
use super::select::{Chosen, Sieve};
use super::{Annotate, Context};
use crate::answer;
use crate::domain::{Evidence, Origin, Rollout, Sampler, Strategy, Verdict};
use crate::sampling::{Completer, Kind as SampleKind};
use crate::store::{Key, Kind, Source, Sources, Store};

pub fn check(spec: &Annotate, store: &Store) -> Result<()> {
    store.set_with_solutions(&spec.set)?;
    Sieve::new(store, spec.selection.filter.as_ref())?;
    let Some(name) = &spec.extend else { return store.check_free(Kind::Labels, spec.labels()) };
    let Settings { n, sampler, .. } = Settings::of(&store.label_source(name)?)?;
    ensure!(
        spec.n >= n,
        "{name} already has {n} rollouts a step. For fewer, annotate under a new name: it costs no sampling"
    );
    let seed_matters = spec.selection.sample.is_none() && ![0, sampler.seed].contains(&spec.selection.seed);
    ensure!(!seed_matters, "{name} keeps its own seed, {}: with --extend, --seed only decides --sample", sampler.seed);
    Ok(())
}

pub fn completer_name(spec: &Annotate, store: &Store) -> Result<String> {
    match &spec.extend {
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
        let name = &source.info.name;
        let Origin::Rollouts { set, n, strategy, sampler, checker } = source.info.origin.clone() else {
            bail!("{name} did not come from rollouts, so it cannot be extended");
        };
        ensure!(
            checker == answer::VERSION,
            "{name} was graded by another checker: run `stepherd regrade {name}` first"
        );
        Ok(Self { set, n, strategy, sampler })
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
    let (settings, mut completer) = match &source {
        Some(source) => {
            let settings = Settings { n: spec.n, ..Settings::of(source)? };
            let completer = context.opener().completer_like(&settings.sampler, spec.sampling.options.cache_mb)?;
            (settings, completer)
        }
        None => {
            let completer = context.opener().completer(&spec.completer, &spec.sampling, spec.selection.seed)?;
            let sampler = completer.sampler().clone();
            (Settings { set: spec.set.clone(), n: spec.n, strategy: spec.strategy, sampler }, completer)
        }
    };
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
    let mut open = HashMap::new();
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
            context.counts.solutions += tree.advance(source.key, &mut completer)?;
        }
        open.retain(|_, tree| !tree.is_done());
    }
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
                && let Some(labels) = store.labels(source.key, solution)?
                && store.evidence(source.key, solution)?.is_some_and(|evidence| evidence.n >= spec.n)
                && labels.is_complete()
            {
                continue;
            }
            let record = store.record(&row, &Sources::default())?;
            let steps = &record.candidate.as_ref().context("a solution is missing")?.steps;
            let longest = steps.prefix(crate::analysis::sampled_steps(steps));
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

/// A problem's number, and the index of one of its prefixes.
type Tag = (u32, usize);

/// One problem's solutions, with each prefix that they have in common held once.
struct Tree<'a> {
    store: &'a Store,
    settings: &'a Settings,
    number: u32,
    problem: String,
    grader: Grader<'a>,
    prefixes: Vec<Prefix>,
    /// Those not labelled yet, each with its prefixes by step number.
    solutions: Vec<(Key, Evidence, Vec<usize>)>,
    /// Whether a prefix has had all that it asked for since the last plan.
    news: bool,
}

struct Prefix {
    text: String,
    /// By index.
    verdicts: Vec<Option<Verdict>>,
    /// Every index below this is stored or on its way.
    asked: u32,
}

impl<'a> Tree<'a> {
    fn new(store: &'a Store, chosen: &Chosen, settings: &'a Settings) -> Result<Self> {
        let problem = chosen.problem(store)?;
        let grader = Grader::new(store, &problem.text, problem.gold);
        let (mut prefixes, mut solutions, mut index_of) = (Vec::new(), Vec::new(), HashMap::new());
        for entry in chosen.rows.iter().filter_map(|row| row.entry.as_ref()) {
            let steps = store.steps(entry)?;
            let mut path = Vec::new();
            for text in (0..=steps.len()).map(|number| steps.prefix(number)) {
                path.push(*index_of.entry(text.clone()).or_insert(prefixes.len()));
                if index_of.len() > prefixes.len() {
                    prefixes.push(Prefix {
                        verdicts: grader.stored(&settings.sampler, &text, settings.n)?,
                        text,
                        asked: 0,
                    });
                }
            }
            solutions.push((entry.solution, grader.evidence(steps, entry.provenance, settings.n)?, path));
        }
        Ok(Self {
            store,
            settings,
            number: chosen.number(),
            problem: problem.text,
            grader,
            prefixes,
            solutions,
            news: true,
        })
    }

    fn accept(&mut self, prefix: usize, index: u32, rollout: Rollout) -> Result<()> {
        let prefix = &mut self.prefixes[prefix];
        let rollout = self.store.add_rollout(
            self.settings.sampler.prefix_id(self.grader.problem, &prefix.text),
            index,
            rollout,
        )?;
        prefix.verdicts[index as usize] = Some(self.grader.verdict(&rollout.text, rollout.stop.into())?);
        self.news |= prefix.is_settled();
        Ok(())
    }

    /// Stores the labels that are final and counts them, and asks for what the others need next.
    fn advance(&mut self, source: Key, completer: &mut Completer<Tag>) -> Result<u64> {
        let before = self.solutions.len();
        if !std::mem::take(&mut self.news) {
            return Ok(0);
        }
        for (solution, mut evidence, path) in std::mem::take(&mut self.solutions) {
            let plan = settle(self.settings.strategy, &mut evidence, |number| &self.prefixes[path[number]].verdicts);
            if plan.wanted.is_empty() {
                self.store.put_labels(source, solution, &plan.labels, &evidence)?;
                continue;
            }
            for (number, count) in plan.wanted {
                let prefix = &mut self.prefixes[path[number]];
                // A round at a time, so that what is sampled does not depend on the order of arrival.
                if prefix.is_settled() {
                    let missing = Vec::from_iter((0..count).filter(|&index| prefix.verdicts[index as usize].is_none()));
                    completer.request(
                        (self.number, path[number]),
                        SampleKind::Rollout,
                        &self.problem,
                        &prefix.text,
                        &missing,
                    )?;
                    prefix.asked = count;
                }
            }
            self.solutions.push((solution, evidence, path));
        }
        Ok((before - self.solutions.len()) as u64)
    }

    /// Under `early-stop`, the labels can be final while the rest of a round is still on its way.
    fn is_done(&self) -> bool {
        self.solutions.is_empty() && self.prefixes.iter().all(Prefix::is_settled)
    }

    /// How many solutions' worth of the rollouts asked for have arrived.
    fn partial(&self) -> f64 {
        let (arrived, asked) = self.prefixes.iter().fold((0, 0), |sum, one| (sum.0 + one.arrived(), sum.1 + one.asked));
        self.solutions.len() as f64 * arrived as f64 / f64::from(asked.max(1))
    }
}

impl Prefix {
    fn is_settled(&self) -> bool {
        self.arrived() == self.asked as usize
    }

    fn arrived(&self) -> usize {
        self.verdicts[..self.asked as usize].iter().flatten().count()
    }
}
