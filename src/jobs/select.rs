//! Picks the problems and solutions of a set that a job or a command works on.

use std::collections::{BTreeSet, HashSet};

use anyhow::{Result, ensure};
use rayon::prelude::*;

use super::Selection;
use super::grading::Grader;
use crate::analysis::{Signature, Twins};
use crate::domain::{Digest, ProblemId};
use crate::filter::Filter;
use crate::store::{Entry, Key, Problem, Row, Set, Sources, Store};

/// A filter whose source names have been checked against a store. It reads no more than the filter asks about.
pub struct Sieve<'a> {
    store: &'a Store,
    filter: Option<&'a Filter>,
    sources: Sources,
    grades: bool,
}

impl<'a> Sieve<'a> {
    pub fn new(store: &'a Store, filter: Option<&'a Filter>) -> Result<Self> {
        let named = filter.map(|filter| store.sources(&filter.labels(), &filter.scores())).transpose()?;
        let sources =
            if filter.is_some_and(Filter::reads_any_source) { store.all_sources()? } else { named.unwrap_or_default() };
        Ok(Self { store, filter, sources, grades: filter.is_some_and(Filter::reads_verdict) })
    }

    pub fn passes(&self, row: &Row) -> Result<bool> {
        Ok(self.filter.is_none() || !self.sift(vec![row.clone()])?.is_empty())
    }

    /// The rows of one problem that pass.
    pub fn member(&self, set: &Set, member: u32) -> Result<Vec<Row>> {
        self.sift(self.store.member(set, member)?)
    }

    /// `rows` are of one problem.
    fn sift(&self, rows: Vec<Row>) -> Result<Vec<Row>> {
        let Some(filter) = self.filter else { return Ok(rows) };
        let mut record = self.store.bare_record(rows[0].problem)?;
        let grader = self.grades.then(|| Grader::new(self.store, &record.problem, record.gold.clone()));
        let mut passed = Vec::new();
        for row in rows {
            record.metadata.clone_from(&row.metadata);
            record.candidate =
                row.entry.as_ref().map(|entry| self.store.candidate(entry, &self.sources)).transpose()?;
            if let (Some(grader), Some(candidate)) = (&grader, &mut record.candidate) {
                candidate.verdict = Some(grader.verdict(candidate.steps.text(), candidate.provenance)?);
            }
            passed.extend(filter.matches(&record).then_some(row));
        }
        Ok(passed)
    }
}

/// One problem, with those of its rows that passed the filter. There is at least one.
pub struct Chosen {
    pub rows: Vec<Row>,
}

impl Chosen {
    pub fn problem(&self, store: &Store) -> Result<Problem> {
        store.problem(self.rows[0].problem)
    }

    /// From 1, as people see it.
    pub fn number(&self) -> u32 {
        self.rows[0].member + 1
    }
}

/// Each solution once, as it first appears.
pub fn distinct(rows: &[Row]) -> impl Iterator<Item = &Entry> {
    let mut seen = HashSet::new();
    rows.iter().filter_map(|row| row.entry.as_ref()).filter(move |entry| seen.insert(entry.solution))
}

/// Each sample once. Two runs with one seed draw the same samples, whereas a text that two seeds gave counts twice.
pub fn independent(rows: &[Row]) -> impl Iterator<Item = &Entry> {
    let mut seen = HashSet::new();
    let is_new = move |entry: &&Entry| {
        entry.seed.is_none_or(|seed| seen.insert((entry.solution, seed, entry.generator.clone())))
    };
    rows.iter().filter_map(|row| row.entry.as_ref()).filter(is_new)
}

/// Where a thing falls in a seeded shuffle. It comes from content, so a draw is the same in every workspace.
pub fn shuffled(seed: u64, content: Digest) -> Digest {
    Digest::of([&seed.to_le_bytes()[..], &content.bytes()])
}

/// The chosen problems, in the set's order. `tick` is called for each problem looked at, and can stop the search.
pub fn choose(
    store: &Store,
    set: &Set,
    selection: &Selection,
    tick: impl Fn(u32) -> Result<()>,
) -> Result<Vec<Chosen>> {
    let sieve = Sieve::new(store, selection.filter.as_ref())?;
    let mut chosen = Vec::new();
    for member in 0..set.info.problems as u32 {
        tick(member)?;
        let rows = sieve.member(set, member)?;
        chosen.extend((!rows.is_empty()).then_some(Chosen { rows }));
        if selection.limit == Some(chosen.len() as u32) {
            break;
        }
    }
    ensure!(!chosen.is_empty(), "nothing in {} matches", set.info.name);
    if let Some(count) = selection.sample {
        let place =
            |one: Chosen| Ok((shuffled(selection.seed, ProblemId::spaceless(&one.problem(store)?.text).0), one));
        let mut places = chosen.into_iter().map(place).collect::<Result<Vec<_>>>()?;
        places.sort_by_key(|(place, _)| *place);
        chosen = places.into_iter().take(count as usize).map(|(_, one)| one).collect();
        chosen.sort_by_key(Chosen::number);
    }
    Ok(chosen)
}

impl super::Context<'_> {
    /// The job's problems. Where it needs gold answers, those without are counted and left out.
    pub(super) fn choose(&mut self, set: &str, selection: &Selection, needs_gold: bool) -> Result<Vec<Chosen>> {
        let all = choose(self.store, &self.store.set(set)?, selection, |_| self.monitor.stage("reading the set"))?;
        let (total, mut chosen) = (all.len(), Vec::new());
        for one in all {
            if !needs_gold || one.problem(self.store)?.gold.is_some() {
                chosen.push(one);
            }
        }
        ensure!(
            !chosen.is_empty(),
            "no problem of {set} has a gold answer: import a file that has them, under any name"
        );
        self.counts.skipped = (total - chosen.len()) as u64;
        Ok(chosen)
    }

    /// The problems of a validation set, without those that are trained on or their twins, and how many those are.
    pub(super) fn held_out(
        &mut self,
        set: &str,
        trained: &BTreeSet<Key>,
        needs_gold: bool,
    ) -> Result<(Vec<Chosen>, usize)> {
        let skipped = self.counts.skipped;
        let mut problems = self.choose(set, &Selection::default(), needs_gold)?;
        self.counts.skipped = skipped;
        let store = self.store;
        let trained = trained.par_iter().map(|&key| Ok(Signature::of(&store.problem(key)?.text)));
        let trained = trained.collect::<Result<Vec<_>>>()?;
        let signatures = signatures(store, &problems)?;
        let mut is_seen = Twins::are_among(&signatures.iter().collect::<Vec<_>>(), &trained).into_iter();
        let seen = problems.extract_if(.., |_| is_seen.next() == Some(true)).count();
        Ok((problems, seen))
    }

    /// How many of these problems the model was trained on, as they are or reworded.
    pub(super) fn trained_on(&self, model: &str, problems: &[Chosen]) -> Result<usize> {
        let trained = self.store.trained_on(model)?;
        if trained.is_empty() {
            return Ok(0);
        }
        let signatures = signatures(self.store, problems)?;
        Ok(Twins::overlap(&signatures.iter().collect::<Vec<_>>(), &trained).total())
    }
}

pub fn signatures(store: &Store, problems: &[Chosen]) -> Result<Vec<Signature>> {
    problems.par_iter().map(|chosen| Ok(Signature::of(&chosen.problem(store)?.text))).collect()
}
