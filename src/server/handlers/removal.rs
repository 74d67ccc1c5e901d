//! `rm`: what a name stands for, what depends on that, and its removal.

use anyhow::{Context, Result, bail, ensure};

use super::{Answer, Outlet, Workspace};
use crate::domain::{Catalogue, HUMAN, Item, Kind, Origin};
use crate::jobs::{JobSpec, keep_current};
use crate::server::Job;
use crate::server::protocol::{Removal, Remove, Removed};
use crate::store::Store;

type Thing = (Kind, String);

impl Answer for Remove {
    const READS_LABELS: bool = false;

    fn answer(self, workspace: &Workspace, outlet: &Outlet) -> Result<Removed> {
        let (store, removal) = (&workspace.store, &self.removal);
        // Before any job is stopped for it.
        let planned = removal.plan(workspace)?;
        if removal.dry_run {
            return Ok(planned);
        }
        if planned.removed.iter().all(|(kind, _)| *kind == Kind::Model) {
            let before = store.bytes();
            store.remove(&planned.removed)?;
            return Ok(Removed { freed_bytes: before.saturating_sub(store.bytes()), ..planned });
        }
        // Half-revised labels would not account for all their rollouts. If they are damaged, `rm` is the way out.
        keep_current(store, outlet).ok();
        workspace.queue.alone(|| {
            let (planned, before) = (removal.plan(workspace)?, store.bytes());
            store.remove(&planned.removed)?;
            let compacted = store.compact(&outlet.counting("giving the space back"));
            compacted.context("it is removed, and its space will come back with the next `rm`")?;
            Ok(Removed { freed_bytes: before.saturating_sub(store.bytes()), ..planned })
        })
    }
}

impl Removal {
    fn plan(&self, workspace: &Workspace) -> Result<Removed> {
        let (catalogue, jobs) = (workspace.store.catalogue()?, workspace.queue.specs());
        let mut removed = Vec::new();
        for name in &self.names {
            let new = self.named(name, &catalogue, &workspace.store)?.into_iter().filter(|one| !removed.contains(one));
            removed.extend(Vec::from_iter(new));
        }
        let goes = |(kind, name): (Kind, &str)| removed.contains(&(kind, name.to_owned()));
        for (job, spec) in jobs.iter().filter(|(job, _)| job.state.is_open()) {
            let writes = spec.outputs().iter().any(|output| removed.contains(output));
            ensure!(
                !writes && !spec.inputs().into_iter().any(goes),
                "the {} job {} needs it: let that finish, or run `stepherd jobs cancel {1}`",
                job.state.name(),
                job.name
            );
        }
        for model in catalogue.models.iter().filter(|model| !goes((Kind::Model, &model.name))) {
            let adapts =
                matches!(&model.origin, Origin::Trained { settings, .. } if !settings["card"]["lora"].is_null());
            ensure!(
                !(adapts && goes((Kind::Model, &model.base))),
                "{} is an adapter on {}, and cannot run without it: remove both, after `export --model {0}` to keep a copy",
                model.name,
                model.base
            );
        }
        let depends = |item: &Item| !goes((item.kind, item.name)) && inputs(item, &jobs).into_iter().any(goes);
        let mut dependents =
            Vec::from_iter(catalogue.items().filter(depends).map(|item| (item.kind, item.name.to_owned())));
        ensure!(
            dependents.is_empty() || self.force || self.dry_run,
            "these were made from it: {}. Name them too, or pass --force to leave them without it",
            Kind::list(&dependents)
        );
        // Superseded revisions stay readable without the newest, so they are named and do not stand in the way.
        for (_, name) in removed.iter().filter(|(kind, _)| *kind == Kind::Labels) {
            let earlier = workspace.store.earlier_revisions(&workspace.store.label_source(name)?)?;
            let things = earlier.into_iter().map(|source| (Kind::Labels, source.info.name));
            dependents.extend(
                things.filter(|thing| !removed.contains(thing) && !dependents.contains(thing)).collect::<Vec<_>>(),
            );
        }
        Ok(Removed { removed, dependents, freed_bytes: 0 })
    }

    fn named(&self, name: &str, catalogue: &Catalogue, store: &Store) -> Result<Vec<Thing>> {
        let fits = |item: &Item| item.name == name && self.kind.is_none_or(|kind| kind == item.kind);
        let items = Vec::from_iter(catalogue.items().filter(fits));
        let things = Vec::from_iter(items.iter().map(|item| (item.kind, item.name.to_owned())));
        match (&items[..], self.kind) {
            ([], _) if name == HUMAN => bail!("reviews are never removed"),
            ([], Some(kind)) => Err(store.unknown(kind, name)),
            ([], None) => bail!("nothing is named {name:?}: `stepherd list` shows what there is"),
            ([first, rest @ ..], _) if rest.iter().all(|other| other.origin == first.origin) => Ok(things),
            _ => bail!("that name stands for {}: choose with --kind", Kind::list(&things)),
        }
    }
}

/// What it was made from. A set that was imported or cut from others holds its own rows, and rests on nothing.
fn inputs<'a>(item: &Item<'a>, jobs: &'a [(Job, JobSpec)]) -> Vec<(Kind, &'a str)> {
    if matches!(item.origin, Origin::Imported { .. } | Origin::Derived { .. }) {
        return Vec::new();
    }
    let made_it = |(job, spec): &&(Job, JobSpec)| {
        job.created <= item.created && spec.outputs().contains(&(item.kind, item.name.to_owned()))
    };
    let own = item.origin.set().map(|set| (Kind::Set, set));
    own.into_iter().chain(jobs.iter().rfind(made_it).into_iter().flat_map(|(_, spec)| spec.inputs())).collect()
}
