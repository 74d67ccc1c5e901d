//! Builds a set from records, inside a bulk write.

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use anyhow::Result;
use jiff::Timestamp;
use regex::Regex;
use serde::{Deserialize, Serialize};

use super::incoming::Incoming;
use super::kv::{Batch, Key, Table};
use super::schema::*;
use super::{Bulk, Kind, Store};
use crate::answer;
use crate::domain::{
    Candidate, Digest, HUMAN, Judgement, Labelling, Metadata, Name, Origin, ProblemId, Record, Review, SetInfo,
    SolutionId, SourceInfo, human_labels,
};

/// Two different gold answers for one problem. The first stays, unless it was derived and the second is stated.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GoldConflict {
    pub problem: String,
    pub id: ProblemId,
    pub kept: String,
    pub ignored: String,
}

pub struct SetWriter<'a> {
    bulk: Bulk<'a>,
    set: Set,
    is_new: bool,
    /// The set's problems that come before `members`.
    earlier: u32,
    members: Vec<Member>,
    member_of: HashMap<Key, u32>,
    /// The hash indexes are written last, in order: sled pays dearly for random inserts.
    problems: HashMap<Digest, Key>,
    solutions: HashMap<Digest, Key>,
    former_problem_ids: HashMap<Digest, Key>,
    former_solution_ids: HashMap<Digest, Key>,
    labels: Incoming<Labelling>,
    scores: Incoming<Vec<f64>>,
    conflicts: BTreeMap<ProblemId, GoldConflict>,
}

struct Member {
    rows: Vec<u32>,
    /// How many of those it had before this write.
    held: usize,
    has_gold: bool,
}

impl Store {
    /// Begins a new set. `job` may add to it again later.
    pub fn new_set(&self, name: &Name, origin: Origin, job: Option<Key>) -> Result<SetWriter<'_>> {
        self.check_free(Kind::Set, name)?;
        let mut bulk = self.bulk()?;
        let (name, created, version) = (name.to_string(), Timestamp::now(), crate::VERSION.to_owned());
        let info = SetInfo { name, problems: 0, solutions: 0, steps: 0, origin, created, version };
        let set = Set { key: bulk.new_owner()?, info, rows: 0, job };
        SetWriter::new(bulk, set, true)
    }

    /// Adds problems that the set does not have yet.
    pub fn extend_set(&self, name: &str) -> Result<SetWriter<'_>> {
        let bulk = self.bulk()?;
        SetWriter::new(bulk, self.set(name)?, false)
    }

    /// Adds to any of a set's problems, at the cost of reading it first.
    pub fn reopen_set(&self, name: &str) -> Result<SetWriter<'_>> {
        let mut writer = self.extend_set(name)?;
        for member in 0..std::mem::take(&mut writer.earlier) {
            let rows = self.kv.expect(&MEMBERS, (writer.set.key, member))?;
            let problem = self.row(&writer.set, rows[0])?.problem;
            writer.member_of.insert(problem, member);
            writer.members.push(Member { held: rows.len(), rows, has_gold: self.problem(problem)?.gold.is_some() });
        }
        Ok(writer)
    }
}

impl<'a> SetWriter<'a> {
    fn new(bulk: Bulk<'a>, set: Set, is_new: bool) -> Result<Self> {
        Ok(Self {
            labels: Incoming::new(bulk.store, Kind::Labels, &LABELS, Store::labels, |a, b| a.labels().eq(b.labels()))?,
            scores: Incoming::new(bulk.store, Kind::Scores, &SCORES, Store::scores, |a, b| a == b)?,
            earlier: set.info.problems as u32,
            members: Vec::new(),
            member_of: HashMap::new(),
            problems: HashMap::new(),
            solutions: HashMap::new(),
            former_problem_ids: HashMap::new(),
            former_solution_ids: HashMap::new(),
            conflicts: BTreeMap::new(),
            bulk,
            set,
            is_new,
        })
    }

    /// Gives the key of the record's solution.
    pub fn add(&mut self, record: Record) -> Result<Option<Key>> {
        let Record { problem: text, gold, gold_source, reference, metadata, candidate, kept_id: _ } = record;
        let id = self.bulk.store.problem_id(&text);
        let former_id =
            has_gap_between_digits(&text).then(|| ProblemId::spaceless(&text)).filter(|&former| former != id);
        let (problem, has_gold) =
            self.problem(id, Problem { text, gold, gold_source, reference, ..Problem::default() })?;
        let steps = candidate.as_ref().map_or(0, |candidate| candidate.steps.len());
        let former_solution_id =
            former_id.zip(candidate.as_ref()).map(|(former, candidate)| SolutionId::of(former, candidate.steps.iter()));
        let entry = candidate.map(|candidate| self.entry(id, problem, candidate)).transpose()?;
        if let Some(former) = former_id {
            self.former_problem_ids.insert(former.0, problem);
        }
        if let Some((former, entry)) = former_solution_id.zip(entry.as_ref()) {
            self.former_solution_ids.insert(former.0, entry.solution);
        }
        let solution = entry.as_ref().map(|entry| entry.solution);
        self.row(problem, has_gold, metadata, entry, steps).map(|()| solution)
    }

    /// Says where the records' scores of this name came from. Otherwise they take the set's origin.
    pub fn declare_scores(&mut self, info: SourceInfo) -> Result<()> {
        self.scores.declare(&mut self.bulk, info)
    }

    /// Adds a row of another set as it is.
    pub fn copy(&mut self, row: Row) -> Result<()> {
        let store = self.bulk.store;
        let solution = row.entry.as_ref().map(|entry| store.kv.expect(&SOLUTIONS, entry.solution)).transpose()?;
        let has_gold = store.problem(row.problem)?.gold.is_some();
        self.row(row.problem, has_gold, row.metadata, row.entry, solution.map_or(0, |solution| solution.steps.len()))
    }

    /// How many of the problems added have a gold answer, wherever it came from.
    pub fn with_gold(&self) -> usize {
        self.members.iter().filter(|member| member.has_gold).count()
    }

    pub fn conflicts(&self) -> Vec<GoldConflict> {
        self.conflicts.values().cloned().collect()
    }

    pub fn info(&self) -> &SetInfo {
        &self.set.info
    }

    pub fn bulk(&mut self) -> &mut Bulk<'a> {
        &mut self.bulk
    }

    /// The names that publishing will take.
    pub fn new_names(&self) -> Vec<(Kind, String)> {
        let set = self.is_new.then(|| (Kind::Set, self.set.info.name.clone()));
        set.into_iter().chain(self.labels.new_names()).chain(self.scores.new_names()).collect()
    }

    /// `labels` are any new sources that were written through [`bulk`](Self::bulk).
    pub fn publish(self, labels: &[Source]) -> Result<SetInfo> {
        let names = self.new_names();
        let (kv, set) = (&self.bulk.store.kv, &self.set);
        let mut batch = Batch::default();
        for (member, ordinal) in self.members.iter().zip(self.earlier..) {
            if member.held == 0 {
                kv.put(&MEMBERS, (set.key, ordinal), &member.rows)?;
            } else if member.held < member.rows.len() {
                // Readers can see this one already, so it changes only with the set.
                batch.put(&MEMBERS, (set.key, ordinal), &member.rows)?;
            }
        }
        for (index, keys) in [
            (&PROBLEM_INDEX, self.problems),
            (&SOLUTION_INDEX, self.solutions),
            (&FORMER_PROBLEM_IDS, self.former_problem_ids),
            (&FORMER_SOLUTION_IDS, self.former_solution_ids),
        ] {
            let mut keys = Vec::from_iter(keys);
            keys.sort_unstable();
            keys.into_iter().try_for_each(|(id, key)| kv.put(index, id, &key))?;
        }
        batch.put(&SETS, set.key, set)?;
        self.labels.publish(&mut batch)?;
        self.scores.publish(&mut batch)?;
        for source in labels {
            batch.put(&LABEL_SOURCES, source.key, source)?;
        }
        self.bulk.publish(batch, &names)?;
        Ok(self.set.info)
    }

    fn row(
        &mut self,
        problem: Key,
        has_gold: bool,
        metadata: Metadata,
        entry: Option<Entry>,
        steps: usize,
    ) -> Result<()> {
        let index = *self.member_of.entry(problem).or_insert(self.members.len() as u32);
        if index as usize == self.members.len() {
            self.members.push(Member { rows: Vec::new(), held: 0, has_gold });
            self.set.info.problems += 1;
        }
        let member = &mut self.members[index as usize];
        member.has_gold = has_gold;
        if entry.is_none() && !member.rows.is_empty() {
            return Ok(());
        }
        member.rows.push(self.set.rows);
        self.set.info.solutions += usize::from(entry.is_some());
        self.set.info.steps += steps;
        let row = Row { member: self.earlier + index, problem, metadata, entry };
        self.bulk.store.kv.put(&ROWS, (self.set.key, self.set.rows), &row)?;
        self.set.rows += 1;
        Ok(())
    }

    /// Stores the problem, or gives the known one what it lacks. Says whether it has a gold answer now.
    fn problem(&mut self, id: ProblemId, new: Problem) -> Result<(Key, bool)> {
        let store = self.bulk.store;
        let Some(key) = find(store, &self.problems, &PROBLEM_INDEX, id.0)? else {
            let key = store.new_key()?;
            self.problems.insert(id.0, key);
            let has_gold = new.gold.is_some();
            self.bulk.put_problem(&Problem { key, ..new })?;
            return Ok((key, has_gold));
        };
        if let (Some(&member), None, None) = (self.member_of.get(&key), &new.gold, &new.reference) {
            return Ok((key, self.members[member as usize].has_gold));
        }
        let old = store.problem_where(key, |_| true)?;
        let mut joined = old.clone();
        let outranks = new.gold.is_some() && (old.gold.is_none() || new.gold_source > old.gold_source);
        match (&old.gold, &new.gold) {
            (Some(held), Some(other)) if held != other && answer::equivalent(held, other) != Some(true) => {
                let (kept, ignored) = if outranks { (other, held) } else { (held, other) };
                let conflict = GoldConflict { problem: new.text, id, kept: kept.clone(), ignored: ignored.clone() };
                self.conflicts.insert(id, conflict);
                // Each worked solution leads to its own side's answer, so the loser's is never preferred.
                if outranks {
                    joined.gold = new.gold;
                    joined.reference = new.reference.or(joined.reference);
                }
            }
            _ => {
                joined.gold = joined.gold.or(new.gold);
                joined.reference = joined.reference.or(new.reference);
            }
        }
        if outranks {
            joined.gold_source = new.gold_source;
        }
        if joined != old {
            self.bulk.revise_problem(&joined)?;
        }
        Ok((key, joined.gold.is_some()))
    }

    fn entry(&mut self, problem_id: ProblemId, problem: Key, candidate: Candidate) -> Result<Entry> {
        let Candidate { steps, generator, provenance, seed, mut labels, scores, reviews, verdict: _ } = candidate;
        let (store, count) = (self.bulk.store, steps.len());
        let id = SolutionId::of(problem_id, steps.iter()).0;
        let (solution, steps) = match find(store, &self.solutions, &SOLUTION_INDEX, id)? {
            Some(key) => (key, (store.kv.expect(&SOLUTIONS, key)?.steps != steps).then_some(steps)),
            None => {
                let key = store.new_key()?;
                self.solutions.insert(id, key);
                store.kv.put(&SOLUTIONS, key, &Solution { problem, steps })?;
                (key, None)
            }
        };
        if !reviews.is_empty() || labels.contains_key(HUMAN) {
            // Merged labels may have the reviews among their sources.
            self.bulk.outdate_labels(problem);
            self.reviews(solution, count, reviews, labels.remove(HUMAN))?;
        }
        let labels = self.labels.add(&mut self.bulk, &self.set.info, solution, labels)?;
        let scores = self.scores.add(&mut self.bulk, &self.set.info, solution, scores)?;
        Ok(Entry { solution, steps, generator, provenance, seed, labels, scores })
    }

    /// Adds the reviews that are new. Labels named `human` that come with none stand as the set's own reviews.
    fn reviews(&self, solution: Key, steps: usize, mut reviews: Vec<Review>, human: Option<Labelling>) -> Result<()> {
        let store = self.bulk.store;
        let known = store.reviews_where(solution, |_| true)?;
        if let Some(human) = human.filter(|human| reviews.is_empty() && *human != human_labels(&known, steps)) {
            let SetInfo { name, created, .. } = &self.set.info;
            reviews.extend(human.labels().zip(1..).filter_map(|(label, step)| {
                let verdict = match (label?.hard, label?.neutral) {
                    (false, _) => Judgement::Bad,
                    (true, true) => Judgement::Neutral,
                    (true, false) => Judgement::Good,
                };
                Some(Review {
                    step,
                    verdict,
                    reviewer: name.clone(),
                    time: *created,
                    note: None,
                    queue: None,
                    blind: false,
                    kind: Default::default(),
                })
            }));
        }
        for review in reviews.into_iter().filter(|review| !known.contains(review)) {
            store.kv.put(&REVIEWS, (solution, store.new_key()?), &StoredReview { review, imported: true })?;
        }
        Ok(())
    }
}

fn find(store: &Store, new: &HashMap<Digest, Key>, index: &Table<Digest, Key>, id: Digest) -> Result<Option<Key>> {
    new.get(&id).map_or_else(|| store.kv.get(index, id), |&key| Ok(Some(key)))
}

/// A quick test that spares most problems a second hash.
fn has_gap_between_digits(text: &str) -> bool {
    static GAP: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[0-9]\s+[0-9]").expect("the pattern is valid"));
    GAP.is_match(text)
}
