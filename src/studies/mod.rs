//! Studies: figures that are worked out from a set on request, and the cases behind each of them.

mod agreement;
mod audit;
mod compare;
mod judged;
mod processbench;
mod read;
mod spec;
mod verify;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

pub use spec::{Agreement, Audit, Compare, Grouping, ProcessBench, Scope, Study, Verify};

use crate::domain::{HUMAN, Origin, SolutionId};
use crate::report::Sheet;
use crate::store::Store;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Findings {
    /// What `--json` prints.
    pub figures: serde_json::Value,
    pub sheet: Sheet,
}

/// One of the things that a cell counts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Case {
    pub set: String,
    /// Which of the set's problems, from 0.
    pub member: u32,
    /// The start of the problem.
    pub problem: String,
    /// A solution, and a step's number.
    pub place: Option<(SolutionId, usize)>,
    /// What it adds to the cell.
    pub note: String,
}

/// The most cases that are listed.
pub const CASES: usize = 5000;

/// Fails once nobody waits for a study any more, which calls it off.
pub type GoOn<'a> = &'a (dyn Fn() -> Result<()> + Sync);

impl Study {
    pub fn run(&self, store: &Store, go_on: GoOn) -> Result<Findings> {
        match self {
            Self::Verify(spec) => verify::Pools::read(spec, store, go_on)?.findings(store),
            Self::Audit(spec) => audit::Audited::read(spec, store, go_on)?.findings(store),
            Self::Agreement(spec) => agreement::Voted::read(spec, store, go_on)?.findings(store),
            Self::Compare(spec) => compare::Compared::read(spec, store, go_on)?.findings(store),
            Self::ProcessBench(spec) => processbench::Subsets::read(spec, store, go_on)?.findings(store),
        }
    }

    /// `cell` is a key from one of its tables.
    pub fn cases(&self, cell: &str, store: &Store, go_on: GoOn) -> Result<Vec<Case>> {
        let cases = match self {
            Self::Verify(spec) => verify::Pools::read(spec, store, go_on)?.cases(cell)?,
            Self::Audit(spec) => audit::Audited::read(spec, store, go_on)?.cases(cell, store)?,
            Self::Agreement(spec) => agreement::Voted::read(spec, store, go_on)?.cases(cell),
            Self::Compare(spec) => compare::Compared::read(spec, store, go_on)?.cases(cell),
            Self::ProcessBench(spec) => processbench::Subsets::read(spec, store, go_on)?.cases(cell, store)?,
        };
        ensure!(!cases.is_empty(), "no case is counted under {cell:?}: `--help` lists the names of the cells");
        Ok(cases)
    }

    /// All that a set's sources allow. Each source is audited against those that are more to be trusted.
    pub fn all_of(set: &str, store: &Store) -> Result<Vec<Self>> {
        let (stored, catalogue) = (store.set(set)?, store.catalogue()?);
        let covering = store.sources_of(&stored)?;
        let mut labels = covering.label_names();
        let origin =
            |name: &String| catalogue.labels.iter().find(|source| source.name == *name).map(|source| &source.origin);
        labels.sort_by_key(|name| match origin(name) {
            None => 0,
            Some(Origin::Imported { .. }) => 1,
            Some(Origin::Rollouts { .. }) => 2,
            Some(_) => 3,
        });
        let reviewed = labels.first().is_some_and(|first| first == HUMAN);
        let mut studies = Vec::from_iter((stored.info.solutions > 0).then(|| Self::Verify(Verify::of(set))));
        for (rank, truth) in labels.iter().enumerate() {
            let judged = labels[rank + 1..].iter().map(|name| Audit { labels: vec![name.clone()], ..Audit::of(set) });
            for audit in judged
                .chain(covering.score_names().into_iter().map(|name| Audit { scores: vec![name], ..Audit::of(set) }))
            {
                studies.extend(match truth == HUMAN {
                    true => vec![Self::Audit(audit.clone()), Self::Audit(Audit { picked: true, ..audit })],
                    false => vec![Self::Audit(Audit { against: Some(truth.clone()), ..audit })],
                });
            }
        }
        studies.extend(reviewed.then(|| Self::Agreement(Agreement { set: set.to_owned(), scope: Scope::default() })));
        // Other models' attempts at the same problems, under the same decoding.
        let attempt = |origin: &Origin| match origin {
            Origin::Generated { from, n, sampler, .. } => Some((from.clone(), *n, sampler.decoding.temperature)),
            _ => None,
        };
        let rivals = catalogue.sets.iter().filter(|other| {
            other.solutions > 0
                && attempt(&other.origin).is_some_and(|other| Some(other) == attempt(&stored.info.origin))
        });
        let sets = Vec::from_iter(rivals.map(|other| other.name.clone()));
        studies.extend((sets.len() > 1).then(|| Self::Compare(Compare { sets, scope: Scope::default() })));
        Ok(studies)
    }
}
