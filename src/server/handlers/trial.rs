//! What-ifs, and keeping a rollout as a candidate.

use anyhow::{Context, Result, ensure};

use super::{Answer, Named, Outlet, Workspace, why};
use crate::domain::{Candidate, Edit, Kind, Origin, Provenance, Record, Role, Splitter, Steps};
use crate::environment::Environment;
use crate::jobs::Opener;
use crate::jobs::trial::{Subject, Trial, Try};
use crate::server::eagerly;
use crate::server::protocol::{Keep, Kept, Prepare, WhatIf};
use crate::store::Store;

impl Answer for WhatIf {
    fn answer(self, workspace: &Workspace, outlet: &Outlet) -> Result<Trial> {
        let (store, Self { spec, environment }) = (workspace.view()?, &self);
        let solution = Named::find(&store, &spec.solution)?;
        let (id, subject) = (solution.id, subject(&store, solution, spec)?);
        // Its counts would sway a review as labels do.
        workspace.store.mark_shown(id)?;
        ahead(workspace, &store, environment, outlet, |opener| {
            spec.run(&subject, &store, opener, |trial| outlet.draft(trial))
        })
    }
}

impl Answer for Prepare {
    fn answer(self, workspace: &Workspace, outlet: &Outlet) -> Result<()> {
        let store = workspace.view()?;
        let subject = subject(&store, Named::find(&store, &self.spec.solution)?, &self.spec)?;
        ahead(workspace, &store, &self.environment, outlet, |opener| self.spec.prepare(&subject, opener))
    }
}

/// Does model work before any job's, with the weights that jobs have loaded.
fn ahead<T: Send>(
    workspace: &Workspace,
    store: &Store,
    environment: &Environment,
    outlet: &Outlet,
    work: impl FnOnce(&Opener) -> Result<T> + Send,
) -> Result<T> {
    let _ahead = workspace.queue.go_ahead();
    eagerly(|| work(&Opener { models: workspace.queue.models(), store: Some(store), environment, monitor: outlet }))
}

fn subject(store: &Store, solution: Named, spec: &Try) -> Result<Subject> {
    solution.check_edit(spec.step, spec.edit().as_ref())?;
    let source = match why::choose(store, &solution, spec.labels.as_deref()) {
        Ok((source, _)) => source,
        Err(_) => spec.labels.as_deref().map(|name| store.label_source(name)).transpose()?,
    };
    let evidence = source.as_ref().map(|source| store.evidence(source, solution.key)).transpose()?.flatten();
    let sampler = source.and_then(|source| match source.info.origin {
        Origin::Rollouts { sampler, n, .. } => Some((sampler.current(), n)),
        _ => None,
    });
    let mut model = None;
    for scores in store.catalogue()?.scores {
        // One from elsewhere could be a large download, which nobody has asked for.
        if let Origin::Scored { model: name, .. } = scores.origin
            && store.model(&name).is_ok_and(|found| found.info.role == Role::Prm)
            && store.scores(&store.source(Kind::Scores, &scores.name)?, solution.key)?.is_some()
        {
            model = Some(name);
        }
    }
    // The labels' own text, since its separators are part of their rollouts' prompts.
    let (steps, provenance) = evidence.map_or((solution.steps, Provenance::File), |own| (own.steps, own.provenance));
    Ok(Subject { problem: solution.problem, steps, provenance, sampler, model })
}

impl Named {
    fn check_edit(&self, step: usize, edit: Option<&Edit>) -> Result<()> {
        ensure!(edit.is_none_or(|edit| !edit.text.is_empty()), "the step is empty");
        self.check_step(step, usize::from(edit.is_some_and(|edit| !edit.inserts)))
    }
}

impl Answer for Keep {
    fn answer(self, workspace: &Workspace, _: &Outlet) -> Result<Kept> {
        let (store, origin) = (&workspace.store, Origin::Derived { command: "rollouts kept as candidates".to_owned() });
        workspace.queue.check_unclaimed((Kind::Set, &self.into))?;
        let from = workspace.act(|store| Named::find(store, &self.solution))?;
        from.check_edit(self.step, self.edit.as_ref())?;
        let (steps, count) =
            self.edit.map_or((from.steps.clone(), self.step), |edit| from.steps.edited(self.step, &edit));
        let more = Splitter::Lines.split(&self.rollout.text);
        let steps =
            Steps::locate(steps.prefix(count) + &self.rollout.text, steps.iter().take(count).chain(more.iter()));
        let steps = steps.filter(|steps| !steps.is_empty()).context("the rollout is empty")?;
        let bare = Record { gold: None, reference: None, ..store.bare_record(from.problem.key)? };
        let record = |candidate| Record { candidate: Some(candidate), ..bare.clone() };
        let (generator, provenance) = (Some(self.completer), self.rollout.stop.into());
        let mut new = record(Candidate { generator, provenance, ..Candidate::new(steps) });
        new.metadata.extend([("from".to_owned(), from.id.0.to_string().into()), ("step".to_owned(), count.into())]);
        let solution = new.solution_id().context("the record has a solution")?;

        let (mut writer, held) = match store.set(&self.into) {
            Ok(set) => {
                ensure!(
                    set.info.origin == origin,
                    "{} is not a set of kept rollouts, and a chosen one would bias its figures: name a new set",
                    self.into
                );
                let held = store.rows(&set).map(|row| Ok(row?.entry.map(|entry| entry.solution)));
                (store.reopen_set(&self.into)?, held.collect::<Result<Vec<_>>>()?)
            }
            Err(_) => (store.new_set(&self.into, origin, None)?, Vec::new()),
        };
        let original = (solution != from.id).then(|| record(Candidate::new(from.steps.clone())));
        for record in original.into_iter().chain([new]) {
            if store.find_solution(&record.id().to_string())?.is_none_or(|key| !held.contains(&Some(key))) {
                writer.add(record)?;
            }
        }
        Ok(Kept { set: workspace.publish(writer)?.name, solution })
    }
}
