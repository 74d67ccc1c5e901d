//! Requests that read a set a screenful at a time.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::{Answer, Outlet, Workspace};
use crate::domain::{Catalogue, Outcome, Record};
use crate::jobs::grading::{Grader, graded_record};
use crate::jobs::select::Sieve;
use crate::server::protocol::{Find, Found, List, Open, Summaries, Summary};

/// How long one `Find` looks. The client asks again, or stops asking, which is how a search is cancelled.
pub(super) const SLICE: Duration = Duration::from_millis(30);
const SUMMARY_CHARACTERS: usize = 200;

impl Answer for List {
    fn answer(self, workspace: &Workspace, _: &Outlet) -> Result<Catalogue> {
        if self.starter { workspace.view()?.catalogue() } else { workspace.store.catalogue() }
    }
}

impl Answer for Find {
    fn answer(self, workspace: &Workspace, _: &Outlet) -> Result<Found> {
        let (store, started) = (workspace.view()?, Instant::now());
        let (set, sieve) = (store.set(&self.set)?, Sieve::new(&store, Some(&self.filter))?);
        let mut members = Vec::new();
        for member in self.from..set.info.problems as u32 {
            if member > self.from && started.elapsed() > SLICE {
                return Ok(Found { members, next: Some(member) });
            }
            members.extend((!sieve.member(&set, member)?.is_empty()).then_some(member));
        }
        Ok(Found { members, next: None })
    }
}

impl Answer for Summaries {
    fn answer(self, workspace: &Workspace, _: &Outlet) -> Result<Vec<Summary>> {
        let store = workspace.view()?;
        let set = store.set(&self.set)?;
        let summary = |member| {
            let rows = store.member(&set, member)?;
            let problem = store.problem(rows[0].problem)?;
            let (grader, mut correct) =
                (Grader::new(&store, &problem.text, problem.gold.clone()), problem.gold.map(|_| 0));
            let entries = rows.iter().filter_map(|row| row.entry.as_ref());
            if let Some(correct) = &mut correct {
                for entry in entries.clone() {
                    let verdict = grader.verdict(store.steps(entry)?.text(), entry.provenance)?;
                    *correct += usize::from(verdict.outcome == Outcome::Correct);
                }
            }
            let text = problem.text.trim_start().chars().take(SUMMARY_CHARACTERS).collect();
            Ok(Summary { member, text, correct, solutions: entries.count() })
        };
        self.members.into_iter().map(summary).collect()
    }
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
