//! People's corrections: reviews, gold answers and overrides, and the regrading that carries them into labels.

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;

use super::{Answer, Named, Outlet, Workspace, why};
use crate::answer;
use crate::domain::{Origin, Provenance, Review, SourceInfo, Verdict};
use crate::jobs::grading::Grader;
use crate::jobs::{Progress, Unit};
use crate::server::protocol::{Change, Correct, Mark, Regrade, Regraded, SetGold, Why};
use crate::store::{Kind, Problem, Source, Store};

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
    fn answer(self, workspace: &Workspace, _: &Outlet) -> Result<Option<String>> {
        ensure!(!self.gold.trim().is_empty(), "the gold answer is empty");
        let key = workspace.act(|store| match store.find_solution(&self.id)? {
            Some(solution) => Ok(store.solution(solution)?.0),
            None => {
                store.find_problem(&self.id)?.with_context(|| format!("no solution or problem has the id {}", self.id))
            }
        })?;
        let bulk = workspace.store.bulk()?;
        let old = workspace.store.problem(key)?;
        bulk.put_problem(key, &Problem { gold: Some(self.gold.trim().to_owned()), ..old.clone() })?;
        bulk.publish(&[], &[]).map(|()| old.gold)
    }
}

impl Answer for Correct {
    fn answer(self, workspace: &Workspace, _: &Outlet) -> Result<Verdict> {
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
        let grader = Grader::new(&workspace.store, &problem.text, problem.gold);
        workspace.store.set_override(grader.problem, &response, self.correction.as_ref())?;
        grader.verdict(&response, provenance)
    }
}

impl Answer for Regrade {
    fn answer(self, workspace: &Workspace, outlet: &Outlet) -> Result<Regraded> {
        workspace.queue.check_unclaimed((Kind::Labels, &self.labels))?;
        // The starter is always graded as it is shown, so there is nothing to store for it.
        regrade(&*workspace.view()?, &self, outlet)
    }
}

/// The new revision is written as it is worked out, and is swept away again if it is not wanted.
fn regrade(store: &Store, request: &Regrade, outlet: &Outlet) -> Result<Regraded> {
    let mut bulk = store.bulk()?;
    let old = store.label_source(&request.labels)?;
    let Origin::Rollouts { set, n, strategy, sampler, checker } = old.info.origin.clone() else {
        bail!("{} did not come from rollouts, so there is nothing to regrade", request.labels);
    };
    let (key, mut changes, mut differs) = (bulk.new_owner()?, Vec::new(), checker != answer::VERSION);
    for (entry, done) in store.all_evidence(old.key).zip(0..) {
        outlet.progress(Progress::of("regrading", done, old.info.solutions as u64, Unit::Solutions))?;
        let (solution, before) = entry?;
        let Named { id, problem, .. } = Named::at(store, solution)?;
        let grader = Grader::new(store, &problem.text, problem.gold);
        let mut evidence = grader.evidence(before.steps.clone(), before.provenance, before.n)?;
        let labels = grader.relabel(&sampler, strategy, &mut evidence)?;
        let earlier = store.labels(old.key, solution)?.unwrap_or_default();
        let steps = (0..=labels.steps.len()).filter(|&step| earlier.step(step).label() != labels.step(step).label());
        changes.extend(steps.map(|step| Change {
            solution: id,
            step,
            before: earlier.step(step),
            after: labels.step(step),
        }));
        differs |= evidence != before;
        if !request.dry_run {
            bulk.put_labels(key, solution, &labels, &evidence)?;
        }
    }
    let SourceInfo { name, solutions, revision, .. } = old.info.clone();
    if request.dry_run || !differs {
        return Ok(Regraded { labels: name, revision, previous: None, solutions, changes });
    }
    ensure!(store.label_source(&name)?.info == old.info, "{name} was extended meanwhile: regrade it again");
    let previous = format!("{name}@{revision}");
    let origin = Origin::Rollouts { set, n, strategy, sampler, checker: answer::VERSION };
    let info = SourceInfo { solutions, revision: revision + 1, ..SourceInfo::new(name.clone(), origin) };
    let kept = Source { info: SourceInfo { name: previous.clone(), ..old.info }, job: None, ..old };
    bulk.publish(&[kept, Source { key, info, job: old.job }], &[(Kind::Labels, previous.clone())])?;
    Ok(Regraded { labels: name, revision: revision + 1, previous: Some(previous), solutions, changes })
}
