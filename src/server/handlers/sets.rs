//! Sets from sets. They share their solutions, so labels and reviews follow.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::{Answer, Outlet, Workspace};
use crate::analysis::deal;
use crate::domain::{Digest, Name, Origin, SetInfo};
use crate::jobs::select::{Chosen, choose, shuffled, signatures};
use crate::jobs::{Progress, Selection, Unit};
use crate::server::protocol::{Combine, Dealt, Split};
use crate::store::{Kind, Store};

impl Answer for Combine {
    fn answer(self, workspace: &Workspace, outlet: &Outlet) -> Result<SetInfo> {
        let chosen = workspace.act(|store| {
            check_name(workspace, store, &self.name)?;
            self.sets.iter().map(|set| read(store, set, &self.selection, outlet)).collect::<Result<Vec<_>>>()
        })?;
        write(workspace, &self.name, &self.command, chosen.into_iter().flatten())
    }
}

impl Answer for Split {
    fn answer(self, workspace: &Workspace, outlet: &Outlet) -> Result<Dealt> {
        let (parts, broken_up) = workspace.act(|store| self.parts(workspace, store, outlet))?;
        let named = self.parts.iter().zip(parts);
        let part = |((name, _), problems): (&(Name, f64), Vec<Chosen>)| match self.made(&workspace.store, name) {
            Some(made) => Ok(made),
            None => write(workspace, name, &self.command, problems.into_iter()),
        };
        Ok(Dealt { sets: named.map(part).collect::<Result<_>>()?, broken_up })
    }
}

impl Split {
    /// The part, if this same split was cut short after making it.
    fn made(&self, store: &Store, name: &str) -> Option<SetInfo> {
        let (part, whole) = (store.set(name).ok()?.info, store.set(&self.set).ok()?.info);
        (part.origin == Origin::Derived { command: self.command.clone() } && part.created > whole.created)
            .then_some(part)
    }

    /// Each part's problems, and the size of any group of twins that was too large to keep together.
    fn parts(
        &self,
        workspace: &Workspace,
        store: &Store,
        outlet: &Outlet,
    ) -> Result<(Vec<Vec<Chosen>>, Option<usize>)> {
        let cut_short = self.parts.iter().any(|(name, _)| store.set(name).is_err());
        for (index, (name, _)) in self.parts.iter().enumerate() {
            ensure!(self.parts[..index].iter().all(|(earlier, _)| earlier != name), "two parts are named {name}");
            if !cut_short || self.made(store, name).is_none() {
                check_name(workspace, store, name)?;
            }
        }
        let problems = read(store, &self.set, &Selection::default(), outlet)?;
        let signatures = signatures(store, &problems)?;
        let twins = self.by.groups(&signatures.iter().collect::<Vec<_>>());
        let mut groups: BTreeMap<Digest, Vec<Chosen>> = BTreeMap::new();
        for (problem, group) in problems.into_iter().zip(twins.groups) {
            groups.entry(shuffled(self.seed, group)).or_default().push(problem);
        }
        let (sizes, shares): (Vec<_>, Vec<_>) =
            (groups.values().map(Vec::len).collect(), self.parts.iter().map(|part| part.1).collect());
        let mut parts: Vec<Vec<Chosen>> = self.parts.iter().map(|_| Vec::new()).collect();
        groups.into_values().zip(deal(&sizes, &shares)).for_each(|(group, part)| parts[part].extend(group));
        for ((name, _), part) in self.parts.iter().zip(&mut parts) {
            ensure!(
                !part.is_empty(),
                "{name} would be empty: {} has only {} groups of problems to deal",
                self.set,
                sizes.len()
            );
            part.sort_by_key(Chosen::number);
        }
        Ok((parts, twins.broken_up))
    }
}

fn check_name(workspace: &Workspace, store: &Store, name: &str) -> Result<()> {
    workspace.queue.check_unclaimed((Kind::Set, name))?;
    store.check_free(Kind::Set, name)
}

fn read(store: &Store, set: &str, selection: &Selection, outlet: &Outlet) -> Result<Vec<Chosen>> {
    let set = store.set(set)?;
    choose(store, &set, selection, |done| match done % 64 {
        0 => outlet.progress(Progress::of("reading the set", done.into(), set.info.problems as u64, Unit::Percent)),
        _ => Ok(()),
    })
}

fn write(workspace: &Workspace, name: &Name, command: &str, problems: impl Iterator<Item = Chosen>) -> Result<SetInfo> {
    let mut writer = workspace.store.new_set(name, Origin::Derived { command: command.to_owned() }, None)?;
    problems.flat_map(|one| one.rows).try_for_each(|row| writer.copy(row))?;
    workspace.publish(writer)
}
