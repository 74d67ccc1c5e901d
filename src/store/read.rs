//! Reads sets back as whole records.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;

use super::kv::{Key, Table};
use super::schema::*;
use super::{Kind, Store};
use crate::domain::{Candidate, Digest, HUMAN, Record, Review, Steps, human_labels};

/// The labels and scores to put in records.
#[derive(Debug, Clone, Default)]
pub struct Sources {
    labels: Vec<Source>,
    scores: Vec<Source>,
    human: bool,
}

impl Sources {
    pub fn with_reviews(self) -> Self {
        Self { human: true, ..self }
    }

    /// Without `human`, which is no stored source.
    pub fn labels(&self) -> &[Source] {
        &self.labels
    }

    pub fn label_names(&self) -> Vec<String> {
        let stored = self.labels.iter().map(|source| source.info.name.clone());
        stored.chain(self.human.then(|| HUMAN.to_owned())).collect()
    }

    pub fn score_names(&self) -> Vec<String> {
        self.scores.iter().map(|source| source.info.name.clone()).collect()
    }
}

impl Store {
    /// Superseded revisions are left out, here and in [`sources_of`](Self::sources_of).
    pub fn all_sources(&self) -> Result<Sources> {
        Ok(Sources { labels: self.label_sources()?, scores: self.all(&SCORE_SOURCES)?, human: true })
    }

    /// The sources of these names, all of which must exist.
    pub fn sources(&self, labels: &[impl AsRef<str>], scores: &[impl AsRef<str>]) -> Result<Sources> {
        let labels: Vec<_> = labels.iter().map(AsRef::as_ref).collect();
        let scores: Vec<_> = scores.iter().map(AsRef::as_ref).collect();
        let named = |kind: Kind, names: &[&str]| {
            names.iter().try_for_each(|name| self.check_known(kind, name))?;
            let mut sources = self.all(kind.sources())?;
            sources.retain(|source| names.contains(&source.info.name.as_str()));
            anyhow::Ok(sources)
        };
        let human = labels.contains(&HUMAN);
        Ok(Sources { labels: named(Kind::Labels, &labels)?, scores: named(Kind::Scores, &scores)?, human })
    }

    /// The sources that say something about at least one of the set's solutions.
    pub fn sources_of(&self, set: &Set) -> Result<Sources> {
        let mut solutions = Vec::new();
        for row in self.rows(set) {
            solutions.extend(row?.entry.map(|entry| entry.solution));
        }
        solutions.sort_unstable();
        let all = self.all_sources()?;
        let mut covering = Sources::default();
        for source in all.labels {
            if self.covers(&LABELS, source.key, &solutions)? {
                covering.labels.push(source);
            }
        }
        for source in all.scores {
            if self.covers(&SCORES, source.key, &solutions)? {
                covering.scores.push(source);
            }
        }
        for entry in self.kv.scan(&REVIEWS, ()) {
            covering.human |= solutions.binary_search(&entry?.0.0).is_ok();
        }
        Ok(covering)
    }

    /// Leaps through two sorted lists, so a source about other solutions costs a few reads.
    fn covers<V: DeserializeOwned>(
        &self,
        table: &Table<(Key, Key), V>,
        source: Key,
        mut solutions: &[Key],
    ) -> Result<bool> {
        while let Some(&first) = solutions.first() {
            match self.kv.first_from(table, (source, first))? {
                Some(((owner, held), _)) if owner == source && held == first => return Ok(true),
                Some(((owner, held), _)) if owner == source => {
                    solutions = &solutions[solutions.partition_point(|&key| key < held)..]
                }
                _ => break,
            }
        }
        Ok(false)
    }

    /// In the order they arrived: a row for each solution, and one for each problem that has none.
    pub fn rows(&self, set: &Set) -> impl Iterator<Item = Result<Row>> {
        let rows = self.kv.scan(&ROWS, set.key).take(set.rows as usize).map(|entry| {
            let (_, row) = entry?;
            let superseded = row.entry.is_none() && self.kv.expect(&MEMBERS, (set.key, row.member))?.len() > 1;
            Ok((!superseded).then_some(row))
        });
        rows.filter_map(Result::transpose)
    }

    /// By its number, from 0. It may be a problem's first row, with no solution.
    pub fn row(&self, set: &Set, number: u32) -> Result<Row> {
        self.kv.expect(&ROWS, (set.key, number))
    }

    /// The rows of the set's problem number `member`, from 0. There is at least one.
    pub fn member(&self, set: &Set, member: u32) -> Result<Vec<Row>> {
        ensure!((member as usize) < set.info.problems, "{} has only {} problems", set.info.name, set.info.problems);
        let numbers = self.kv.expect(&MEMBERS, (set.key, member))?;
        let mut rows = numbers.iter().map(|&row| self.kv.expect(&ROWS, (set.key, row))).collect::<Result<Vec<_>>>()?;
        rows.retain(|row| row.entry.is_some() || numbers.len() == 1);
        Ok(rows)
    }

    /// The record of a row, without the checker's verdict.
    pub fn record(&self, row: &Row, sources: &Sources) -> Result<Record> {
        let candidate = row.entry.as_ref().map(|entry| self.candidate(entry, sources)).transpose()?;
        Ok(Record { metadata: row.metadata.clone(), candidate, ..self.bare_record(row.problem)? })
    }

    /// A problem alone, with no metadata.
    pub fn bare_record(&self, problem: Key) -> Result<Record> {
        let Problem { text, gold, gold_source, reference, .. } = self.problem(problem)?;
        Ok(Record { kept_id: self.kept_id(&text), problem: text, gold, gold_source, reference, ..Record::default() })
    }

    /// Without the checker's verdict.
    pub fn candidate(&self, entry: &Entry, sources: &Sources) -> Result<Candidate> {
        let mut candidate = Candidate::new(self.steps(entry)?);
        (candidate.generator, candidate.provenance) = (entry.generator.clone(), entry.provenance);
        candidate.labels = self.named(Self::labels, &sources.labels, entry.solution, &entry.labels)?;
        candidate.scores = self.named(Self::scores, &sources.scores, entry.solution, &entry.scores)?;
        if sources.human {
            candidate.reviews = self.reviews(entry.solution)?;
        }
        if !candidate.reviews.is_empty() {
            candidate.labels.insert(HUMAN.to_owned(), human_labels(&candidate.reviews, candidate.steps.len()));
        }
        Ok(candidate)
    }

    fn named<V: Clone>(
        &self,
        read: fn(&Self, &Source, Key) -> Result<Option<V>>,
        sources: &[Source],
        solution: Key,
        own: &[(Key, V)],
    ) -> Result<BTreeMap<String, V>> {
        let mut values = BTreeMap::new();
        for source in sources {
            let value = match own.iter().find(|(key, _)| *key == source.key) {
                Some((_, value)) => Some(value.clone()),
                None => read(self, source, solution)?,
            };
            values.extend(value.map(|value| (source.info.name.clone(), value)));
        }
        Ok(values)
    }

    pub fn problem(&self, key: Key) -> Result<Problem> {
        self.problem_where(key, |write| self.is_published(write))
    }

    pub(super) fn problem_where(&self, key: Key, visible: impl Fn(Key) -> bool) -> Result<Problem> {
        let mut latest = None;
        for entry in self.kv.scan(&PROBLEMS, key) {
            let ((_, version), problem) = entry?;
            if visible(version) {
                latest = Some(Problem { key, version, ..problem });
            }
        }
        latest.context("the database is damaged: a problem is missing")
    }

    /// That of [`problem`](Self::problem), with nothing decoded.
    pub(super) fn problem_version(&self, key: Key) -> Result<Key> {
        let versions = self.kv.keys(&PROBLEMS, key).collect::<Result<Vec<_>>>()?;
        let published = versions.into_iter().map(|(_, version)| version).rfind(|&version| self.is_published(version));
        published.context("the database is damaged: a problem is missing")
    }

    pub fn steps(&self, entry: &Entry) -> Result<Steps> {
        entry.steps.clone().map_or_else(|| Ok(self.solution(entry.solution)?.1), Ok)
    }

    /// Its problem's key, and its steps as first seen.
    pub fn solution(&self, key: Key) -> Result<(Key, Steps)> {
        self.kv.expect(&SOLUTIONS, key).map(|solution| (solution.problem, solution.steps))
    }

    pub fn reviews(&self, solution: Key) -> Result<Vec<Review>> {
        self.reviews_where(solution, |key| self.is_published(key))
    }

    /// By solution.
    pub fn all_reviews(&self) -> Result<BTreeMap<Key, Vec<Review>>> {
        let mut all = BTreeMap::<_, Vec<_>>::new();
        for entry in self.kv.scan(&REVIEWS, ()) {
            let ((solution, key), stored) = entry?;
            all.entry(solution)
                .or_default()
                .extend((!stored.imported || self.is_published(key)).then_some(stored.review));
        }
        Ok(all)
    }

    pub(super) fn reviews_where(&self, solution: Key, visible: impl Fn(Key) -> bool) -> Result<Vec<Review>> {
        let mut reviews = Vec::new();
        for entry in self.kv.scan(&REVIEWS, solution) {
            let ((_, key), stored) = entry?;
            reviews.extend((!stored.imported || visible(key)).then_some(stored.review));
        }
        Ok(reviews)
    }

    /// The solution whose id starts with `digits`, or else whose id in format 2 did.
    pub fn find_solution(&self, digits: &str) -> Result<Option<Key>> {
        self.find_by_id(&SOLUTION_INDEX, digits)?
            .map_or_else(|| self.find_by_id(&FORMER_SOLUTION_IDS, digits), |key| Ok(Some(key)))
    }

    pub fn find_problem(&self, digits: &str) -> Result<Option<Key>> {
        self.find_by_id(&PROBLEM_INDEX, digits)?
            .map_or_else(|| self.find_by_id(&FORMER_PROBLEM_IDS, digits), |key| Ok(Some(key)))
    }

    fn find_by_id(&self, index: &Table<Digest, Key>, digits: &str) -> Result<Option<Key>> {
        ensure!(
            (6..=32).contains(&digits.len()) && digits.chars().all(|c| c.is_ascii_hexdigit()),
            "{digits:?} is not an id: give at least 6 digits of one from `stepherd export` or the workbench"
        );
        let bound = |filler: &str| [digits, &filler.repeat(32 - digits.len())].concat().parse::<Digest>();
        let (mut from, last, mut found) = (Some(bound("0")?), bound("f")?, None);
        while let Some(start) = from
            && let Some((id, key)) = self.kv.first_from(index, start)?.filter(|(id, _)| *id <= last)
        {
            if self.is_published(key) && found.replace(key).is_some() {
                bail!("several ids start with {digits}: give more digits");
            }
            from = id.0.checked_add(1).map(Digest);
        }
        Ok(found)
    }
}
