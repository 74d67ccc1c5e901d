//! Removing named things, and giving their space back.
//!
//! One small batch takes the names away. sled's file never shrinks, so what is still in use is then copied to a new
//! database. Until that is swapped in, the rest is merely unreachable.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use anyhow::Result;

use super::kv::{Batch, Key, Raw};
use super::schema::*;
use super::{Kind, Store, Tick};
use crate::domain::{Digest, Origin};

/// The keys of what something with a name, or a review, still rests on.
#[derive(Default)]
struct Live {
    /// Sets and sources.
    owners: HashSet<Key>,
    problems: HashSet<Key>,
    solutions: HashSet<Key>,
    prefixes: HashSet<Key>,
    /// By source, the oldest of its superseded revisions that still has a name.
    oldest_revisions: HashMap<Key, u32>,
}

impl Store {
    pub fn remove(&self, things: &[(Kind, String)]) -> Result<()> {
        let (_alone, _writing, mut batch) = (self.bulk.lock(), self.writing.lock(), Batch::default());
        for (kind, name) in things {
            match kind {
                Kind::Set => batch.remove(&SETS, self.set(name)?.key),
                Kind::Labels | Kind::Scores => batch.remove(kind.sources(), self.source(*kind, name)?.key),
                Kind::Model => {
                    let model = self.model(name)?;
                    self.stage_lineage_of_removed(&mut batch, &model)?;
                    let job = model.job;
                    batch.remove(&MODELS, job).remove(&TRAINED_ON, job).remove(&INHERITED, job).put(
                        &REMOVED,
                        job,
                        &(),
                    )?
                }
            };
        }
        self.kv.apply(batch)?;
        self.kv.sync()?;
        self.delete_removed_models()
    }

    /// No job may be running, since it holds rollouts that no label counts yet.
    pub fn compact(&self, tick: Tick) -> Result<()> {
        // So does a refresh, between reading a label's rollouts and storing it.
        let _refreshing = self.refreshing.lock();
        let _alone = self.bulk.lock();
        self.sweep()?;
        let (_writing, _frozen) = (self.writing.lock(), self.kv.freeze());
        let live = self.live(tick)?;
        self.swap(|new| {
            for (record, done) in self.kv.records().zip(0..) {
                let record = record?;
                tick(done)?;
                if live.has(&record)? {
                    new.put_raw(record)?;
                }
            }
            new.start_keys_at(self.kv.unused_key()?)
        })
    }

    /// What the workspace's files take on the disk.
    pub fn bytes(&self) -> u64 {
        fn under(path: &Path) -> u64 {
            match std::fs::read_dir(path) {
                Ok(entries) => {
                    entries.flatten().filter(|entry| !entry.path().is_symlink()).map(|entry| under(&entry.path())).sum()
                }
                Err(_) => path.metadata().map_or(0, |file| file.len()),
            }
        }
        under(&self.folder.join("models")) + under(&self.kv.folder())
    }

    pub(super) fn delete_removed_models(&self) -> Result<()> {
        for entry in self.kv.scan(&REMOVED, ()) {
            let job = entry?.0;
            if self.models_folder(job).exists() {
                std::fs::remove_dir_all(self.models_folder(job))?;
            }
            self.kv.clear(&REMOVED, job)?;
        }
        Ok(())
    }

    /// The solutions whose records are kept for this source's sake.
    pub(super) fn solutions_held_for(&self, source: &Source) -> Result<Vec<Key>> {
        // While the newest revision exists, it accounts for all that a superseded one has in common with it.
        if source.revision_of.is_some() && self.kv.contains(&LABEL_SOURCES, source.owner())? {
            return Ok(self.changed_since(source)?.into_iter().collect());
        }
        self.kv.keys(&LABELS, source.owner()).map(|key| Ok(key?.1)).collect()
    }

    /// The prefixes whose rollouts a solution's labels count, each with how many.
    pub(super) fn counted(&self, source: &Source, solution: Key) -> Result<Vec<(Digest, usize)>> {
        let Origin::Rollouts { sampler, .. } = &source.info.origin else { return Ok(Vec::new()) };
        let Some(evidence) = self.evidence(source, solution)? else { return Ok(Vec::new()) };
        let problem = self.problem_id(&self.problem(self.solution(solution)?.0)?.text);
        let sampled = evidence.rollouts.iter().enumerate().filter(|(_, verdicts)| !verdicts.is_empty());
        Ok(sampled.map(|(step, all)| (sampler.prefix_id(problem, &evidence.steps.prefix(step)), all.len())).collect())
    }

    fn live(&self, tick: Tick) -> Result<Live> {
        let mut live = Live::default();
        for set in self.all(&SETS)? {
            live.owners.insert(set.key);
            for row in self.rows(&set) {
                let row = tick(0).and(row)?;
                live.problems.insert(row.problem);
                live.solutions.extend(row.entry.map(|entry| entry.solution));
            }
        }
        let mut others = Vec::from_iter(self.kv.keys(&REVIEWS, ()).map(|key| anyhow::Ok(key?.0)));
        for source in self.all(&SCORE_SOURCES)? {
            live.owners.insert(source.key);
            others.extend(self.kv.keys(&SCORES, source.key).map(|key| Ok(key?.1)));
        }
        for source in self.all(&LABEL_SOURCES)? {
            live.owners.insert(source.owner());
            if let Some(newest) = source.revision_of {
                live.oldest_revisions.entry(newest).or_insert(source.info.revision);
            }
            for solution in self.solutions_held_for(&source)? {
                tick(0)?;
                others.push(Ok(solution));
                for (prefix, _) in self.counted(&source, solution)? {
                    live.prefixes.extend(self.kv.get(&PREFIX_INDEX, prefix)?);
                }
            }
        }
        for solution in others {
            let solution = solution?;
            if live.solutions.insert(solution) {
                live.problems.insert(self.solution(solution)?.0);
            }
        }
        // A model must still know these problems for its own if they are imported again.
        live.problems.extend(self.all(&TRAINED_ON)?.into_iter().flatten());
        Ok(live)
    }
}

impl Live {
    fn has(&self, record: &Raw) -> Result<bool> {
        if let Some(((source, _), revision)) = HISTORY.key_of(record) {
            return Ok(self.oldest_revisions.get(&source).is_some_and(|&oldest| revision >= oldest));
        }
        let owner = [ROWS.key_of(record), MEMBERS.key_of(record)].into_iter().flatten().map(|(set, _)| set);
        let about = [LABELS.key_of(record), EVIDENCE.key_of(record), SCORES.key_of(record), NOTES.key_of(record)];
        let indexes = [
            (&PROBLEM_INDEX, &self.problems),
            (&FORMER_PROBLEM_IDS, &self.problems),
            (&SOLUTION_INDEX, &self.solutions),
            (&FORMER_SOLUTION_IDS, &self.solutions),
            (&PREFIX_INDEX, &self.prefixes),
        ];
        if let Some((index, keys)) = indexes.into_iter().find(|(index, _)| index.key_of(record).is_some()) {
            return Ok(keys.contains(&index.value_of(record)?));
        }
        let needs = [
            (owner.chain(about.into_iter().flatten().map(|(source, _)| source)).next(), &self.owners),
            (BASES.key_of(record).map(|(_, source)| source), &self.owners),
            (PROBLEMS.key_of(record).map(|(problem, _)| problem), &self.problems),
            (SOLUTIONS.key_of(record), &self.solutions),
            (ROLLOUTS.key_of(record).map(|(prefix, _)| prefix), &self.prefixes),
        ];
        Ok(needs.into_iter().all(|(key, keys)| key.is_none_or(|key| keys.contains(&key))))
    }
}
