//! People's corrections: reviews, gold answers and overrides, and what those have changed in labels.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;

use super::{Answer, Named, Outlet, Workspace, why};
use crate::domain::{Provenance, Review, Verdict};
use crate::jobs::grading::Grader;
use crate::jobs::keep_current;
use crate::server::protocol::{Change, Correct, Mark, Regrade, Regraded, SetGold, Why};
use crate::store::{Source, Store};

impl Answer for Mark {
    fn answer(self, workspace: &Workspace, _: &Outlet) -> Result<Review> {
        let Self { solution, step, verdict, reviewer, note, kind } = self;
        ensure!(!reviewer.trim().is_empty(), "a review needs a name: pass --reviewer NAME");
        let solution = workspace.act(|store| {
            let solution = Named::find(store, &solution)?;
            solution.check_step(step, 1).map(|()| solution.key)
        })?;
        // Never blind: whoever chose this step could see its labels.
        let review = Review { step, verdict, reviewer, time: Timestamp::now(), note, queue: None, blind: false, kind };
        workspace.store.add_review(solution, review.clone()).map(|()| review)
    }
}

impl Answer for SetGold {
    fn answer(self, workspace: &Workspace, outlet: &Outlet) -> Result<Option<String>> {
        ensure!(!self.gold.trim().is_empty(), "the gold answer is empty");
        let key = workspace.act(|store| match store.find_solution(&self.id)? {
            Some(solution) => Ok(store.solution(solution)?.0),
            None => {
                store.find_problem(&self.id)?.with_context(|| format!("no solution or problem has the id {}", self.id))
            }
        })?;
        let before = workspace.store.set_gold(key, self.gold.trim().to_owned())?;
        keep_current(&workspace.store, outlet)?;
        Ok(before)
    }
}

impl Answer for Correct {
    fn answer(self, workspace: &Workspace, outlet: &Outlet) -> Result<Verdict> {
        let (problem, response, provenance) = workspace.act(|store| {
            let solution = Named::find(store, &self.solution)?;
            let Some(place) = &self.rollout else {
                return Ok((solution.problem, solution.steps.text().to_owned(), Provenance::File));
            };
            let request = Why { solution: self.solution.clone(), step: place.step, labels: place.labels.clone() };
            let rollouts = why::explanation(store, &request)?.rollouts;
            let missing = || format!("step {} has {} rollouts, numbered from 0", place.step, rollouts.len());
            let rollout = &rollouts.get(place.index as usize).with_context(missing)?.rollout;
            Ok((solution.problem, rollout.text.clone(), rollout.stop.into()))
        })?;
        workspace.store.set_override(problem.key, &response, self.correction.as_ref())?;
        keep_current(&workspace.store, outlet)?;
        Grader::new(&workspace.store, &problem.text, problem.gold).verdict(&response, provenance)
    }
}

impl Answer for Regrade {
    /// The labels are current by now, so this only lists what has changed since it was last asked.
    fn answer(self, workspace: &Workspace, _: &Outlet) -> Result<Regraded> {
        let store = workspace.view()?;
        let source = store.label_source(&self.labels)?;
        let name = &source.info.name;
        ensure!(
            source.info.origin.derivation().is_some(),
            "no correction can change {name}, so there is nothing to regrade"
        );
        let mut revisions = store.earlier_revisions(&source)?.into_iter();
        let earlier = revisions.find(|earlier| earlier.info.revision >= source.listed_revision);
        let changes = earlier.as_ref().map_or(Ok(Vec::new()), |earlier| changes(&store, earlier, &source))?;
        let previous = earlier.filter(|_| !self.dry_run).map(|earlier| earlier.info.name);
        if previous.is_some() {
            store.set_listed_revision(&source)?;
        }
        let info = source.info;
        Ok(Regraded { labels: info.name, revision: info.revision, previous, solutions: info.solutions, changes })
    }
}

fn changes(store: &Store, earlier: &Source, newest: &Source) -> Result<Vec<Change>> {
    let mut changes = Vec::new();
    for key in store.changed_since(earlier)? {
        let Some((before, after)) = store.labels(earlier, key)?.zip(store.labels(newest, key)?) else { continue };
        let solution = Named::at(store, key)?.id;
        for step in 0..=after.steps.len() {
            let change = Change { solution, step, before: before.step(step), after: after.step(step) };
            if change.before.label() != change.after.label() {
                changes.push(change);
            }
        }
    }
    Ok(changes)
}
