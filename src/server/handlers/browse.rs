//! Requests that read a set a screenful at a time.

use std::time::{Duration, Instant};

use anyhow::Result;
use rayon::prelude::*;

use super::{Answer, Outlet, Workspace};
use crate::domain::{Catalogue, Outcome, Record};
use crate::jobs::grading::{Grader, graded_record};
use crate::jobs::select::Sieve;
use crate::server::protocol::{Find, Found, List, Open, Sort, Summaries, Summary};
use crate::store::{Row, Store};

/// How long one `Find` looks. The client asks again, or stops asking, which is how a search is cancelled.
pub(super) const SLICE: Duration = Duration::from_millis(20);
const SUMMARY_CHARACTERS: usize = 200;

impl Answer for List {
    fn answer(self, workspace: &Workspace, _: &Outlet) -> Result<Catalogue> {
        if self.starter { workspace.view()?.catalogue() } else { workspace.store.catalogue() }
    }
}

impl Answer for Find {
    fn answer(self, workspace: &Workspace, _: &Outlet) -> Result<Found> {
        let (store, started) = (workspace.view()?, Instant::now());
        let (set, sieve) = (store.set(&self.set)?, Sieve::new(&store, self.filter.as_ref())?);
        let look = |&member: &u32| {
            let rows = sieve.member(&set, member)?;
            let place = || self.sort.map_or(Ok(0.0), |sort| sort.place(&store, &rows)).map(|place| (member, place));
            (!rows.is_empty()).then(place).transpose()
        };
        let mut found = Found { matches: Vec::new(), looked: 0 };
        while found.looked < self.members.len() && (found.looked == 0 || started.elapsed() < SLICE) {
            // Each round is sized by those before it, since a problem may have one solution or a thousand.
            let round = &self.members[found.looked..self.members.len().min(found.looked + 16 + found.looked / 2)];
            let matches = workspace.readers.install(|| round.par_iter().map(look).collect::<Result<Vec<_>>>())?;
            found.matches.extend(matches.into_iter().flatten());
            found.looked += round.len();
        }
        Ok(found)
    }
}

impl Sort {
    fn place(self, store: &Store, rows: &[Row]) -> Result<f64> {
        let share = |sign: f64| {
            let Summary { correct, solutions, .. } = summary(store, rows)?;
            Ok(correct.filter(|_| solutions > 0).map_or(f64::MAX, |correct| sign * correct as f64 / solutions as f64))
        };
        match self {
            Self::Hardest => share(1.0),
            Self::Easiest => share(-1.0),
            Self::Length => Ok(-(store.problem(rows[0].problem)?.text.chars().count() as f64)),
            Self::Steps => {
                let mut entries = rows.iter().filter_map(|row| row.entry.as_ref());
                entries.try_fold(0.0, |place: f64, entry| Ok(place.min(-(store.steps(entry)?.len() as f64))))
            }
        }
    }
}

impl Answer for Summaries {
    fn answer(self, workspace: &Workspace, _: &Outlet) -> Result<Vec<Summary>> {
        let store = workspace.view()?;
        let set = store.set(&self.set)?;
        let one = |member| summary(&store, &store.member(&set, member)?);
        workspace.readers.install(|| self.members.into_par_iter().map(one).collect())
    }
}

fn summary(store: &Store, rows: &[Row]) -> Result<Summary> {
    let problem = store.problem(rows[0].problem)?;
    let (grader, mut correct) = (Grader::new(store, &problem.text, problem.gold.clone()), problem.gold.map(|_| 0));
    let entries = rows.iter().filter_map(|row| row.entry.as_ref());
    if let Some(correct) = &mut correct {
        for entry in entries.clone() {
            let verdict = grader.verdict(store.steps(entry)?.text(), entry.provenance)?;
            *correct += usize::from(verdict.outcome == Outcome::Correct);
        }
    }
    let text = problem.text.trim_start().chars().take(SUMMARY_CHARACTERS).collect();
    Ok(Summary { member: rows[0].member, text, correct, solutions: entries.count() })
}

impl Answer for Open {
    fn answer(self, workspace: &Workspace, _: &Outlet) -> Result<Vec<Record>> {
        let store = workspace.view()?;
        let (rows, sources) = (store.member(&store.set(&self.set)?, self.member)?, store.all_sources()?);
        let mut records = rows.iter().map(|row| graded_record(&store, row, &sources)).collect::<Result<Vec<_>>>()?;
        // Once none matches, as when the last has just been reviewed, the problem is still shown.
        if let Some(filter) = self.filter.filter(|filter| records.iter().any(|record| filter.matches(record))) {
            records.retain(|record| filter.matches(record));
        }
        Ok(records)
    }
}
