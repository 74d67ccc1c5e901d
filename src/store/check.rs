//! Reads every record, and follows each reference from one to another.

use std::cell::{Cell, RefCell};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::kv::{Key, Part, Table};
use super::schema::*;
use super::{Store, Tick};
use crate::domain::SolutionId;

/// A table is left once it has shown this many, since a damaged scan may never end.
const FAULTS: usize = 20;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Checked {
    pub records: u64,
    pub faults: Vec<String>,
}

struct Checker<'a> {
    store: &'a Store,
    tick: Tick<'a>,
    records: Cell<u64>,
    faults: RefCell<Vec<String>>,
}

impl Store {
    /// `files` checks a model's folder. Jobs and imports wait meanwhile.
    pub fn check(&self, files: impl Fn(&Path) -> Result<()>, tick: Tick) -> Result<Checked> {
        let _alone = self.bulk.lock();
        self.sweep()?;
        let _writing = self.writing.lock();
        let checker = Checker { store: self, tick, records: Cell::new(0), faults: RefCell::default() };
        checker.content()?;
        checker.sources()?;
        checker.each(&MODELS, |job, model| {
            let whole = files(&self.model_folder(&model)).and(self.kv.expect(&TRAINED_ON, job));
            whole.map(drop).with_context(|| format!("model {}", model.info.name))
        })?;
        checker.others()?;
        Ok(Checked { records: checker.records.get(), faults: checker.faults.take() })
    }
}

impl Checker<'_> {
    /// Ids are hashes of content, so a changed text shows too.
    fn content(&self) -> Result<()> {
        let (store, kv) = (self.store, &self.store.kv);
        self.each(&PROBLEMS, |(key, _), problem| {
            let id = store.problem_id(&problem.text).0;
            ensure!(kv.get(&PROBLEM_INDEX, id)? == Some(key), "problem {} is not in the index", id.short());
            Ok(())
        })?;
        self.each(&SOLUTIONS, |key, Solution { problem, steps }| {
            let id = SolutionId::of(store.problem_id(&store.problem(problem)?.text), steps.iter()).0;
            ensure!(kv.get(&SOLUTION_INDEX, id)? == Some(key), "solution {} is not in the index", id.short());
            Ok(())
        })?;
        self.each(&PROBLEM_INDEX, |_, key| store.problem(key).map(drop))?;
        self.each(&SOLUTION_INDEX, |_, key| self.solution(key))?;
        self.each(&SETS, |_, set| self.set(&set).with_context(|| format!("set {}", set.info.name)))?;
        self.each(&REVIEWS, |(solution, _), _| self.solution(solution).context("a review"))
    }

    fn set(&self, set: &Set) -> Result<()> {
        let mut solutions = 0;
        for member in 0..set.info.problems as u32 {
            for row in self.store.member(set, member)? {
                self.count()?;
                ensure!(row.member == member, "problem {} has another's row", member + 1);
                match row.entry {
                    Some(entry) => {
                        ensure!(
                            self.store.solution(entry.solution)?.0 == row.problem,
                            "a solution is of another problem"
                        );
                        solutions += 1;
                    }
                    None => drop(self.store.problem(row.problem)?),
                }
            }
        }
        ensure!(solutions == set.info.solutions, "it has {solutions} of its {} solutions", set.info.solutions);
        Ok(())
    }

    fn sources(&self) -> Result<()> {
        self.each(&SCORE_SOURCES, |_, source| {
            self.covered(&SCORES, &source).with_context(|| format!("scores {}", source.info.name))
        })?;
        self.each(&LABEL_SOURCES, |_, source| {
            // A superseded revision has no records of its own to count.
            let counted = if source.revision_of.is_some() { Ok(()) } else { self.covered(&LABELS, &source) };
            let whole = counted.and_then(|()| self.evidence(&source));
            whole.with_context(|| format!("labels {}", source.info.name))
        })
    }

    fn covered<V: DeserializeOwned>(&self, table: &Table<(Key, Key), V>, source: &Source) -> Result<()> {
        let mut count = 0;
        for entry in self.store.kv.scan(table, source.key) {
            self.count().and_then(|()| self.solution(entry?.0.1))?;
            count += 1;
        }
        ensure!(count == source.info.solutions, "they cover {count} of their {} solutions", source.info.solutions);
        Ok(())
    }

    fn evidence(&self, source: &Source) -> Result<()> {
        let kv = &self.store.kv;
        for solution in self.store.solutions_held_for(source)? {
            self.count()?;
            for (prefix, count) in self.store.counted(source, solution)? {
                let stored = kv.keys(&ROLLOUTS, kv.expect(&PREFIX_INDEX, prefix)?).take(count).last().transpose()?;
                ensure!(stored.is_some_and(|(_, index)| index as usize + 1 == count), "a label's rollout is missing");
            }
        }
        Ok(())
    }

    /// The tables that need only be readable.
    fn others(&self) -> Result<()> {
        self.each(&ROLLOUTS, |_, _| Ok(()))?;
        self.each(&NOTES, |_, _| Ok(()))?;
        self.each(&BASES, |_, _| Ok(()))?;
        self.each(&HISTORY, |_, _| Ok(()))?;
        self.each(&STALE, |_, _| Ok(()))?;
        self.each(&POINTS, |_, _| Ok(()))?;
        self.each(&OUTSIDE_MODELS, |_, _| Ok(()))?;
        self.each(&OUTSIDE_PROBLEMS, |_, _| Ok(()))?;
        self.each(&INHERITED, |_, _| Ok(()))?;
        self.each(&CURSORS, |_, _| Ok(()))?;
        self.each(&SHOWN, |_, _| Ok(()))?;
        self.each(&OVERRIDES, |_, _| Ok(()))?;
        self.each(&DESKS, |_, _| Ok(()))?;
        self.each(&FILTERS, |_, _| Ok(()))?;
        self.each(&JOBS, |_, _| Ok(()))?;
        self.each(&LOGS, |_, _| Ok(()))
    }

    fn solution(&self, key: Key) -> Result<()> {
        ensure!(self.store.kv.contains(&SOLUTIONS, key)?, "a solution is missing");
        Ok(())
    }

    /// It fails only if it is called off.
    fn each<K: Part, V: DeserializeOwned>(&self, table: &Table<K, V>, test: impl Fn(K, V) -> Result<()>) -> Result<()> {
        let mut faults = Vec::new();
        for entry in self.store.kv.scan(table, ()) {
            faults.extend(entry.and_then(|(key, value)| test(key, value)).err().map(|fault| format!("{fault:#}")));
            self.count()?;
            if faults.len() == FAULTS {
                break;
            }
        }
        faults.dedup();
        self.faults.borrow_mut().extend(faults);
        Ok(())
    }

    fn count(&self) -> Result<()> {
        (self.tick)(self.records.replace(self.records.get() + 1))
    }
}
