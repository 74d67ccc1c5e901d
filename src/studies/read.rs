//! Reads a set's problems for a study, on all cores.

use anyhow::Result;
use rayon::prelude::*;

use super::{Case, GoOn, Scope};
use crate::analysis::Bootstrap;
use crate::domain::{Digest, Origin, SolutionId};
use crate::jobs::select::Sieve;
use crate::store::{Key, Kind, Problem, Row, Store};
use crate::text::{one_line, word};

/// What a study has made of each problem, in the set's order.
pub struct Problems<T> {
    pub all: Vec<Read<T>>,
    pub bootstrap: Bootstrap,
    pub set: String,
    scope: Scope,
    units: usize,
}

pub struct Read<T> {
    pub member: u32,
    pub key: Key,
    pub text: String,
    /// What it is resampled with. The numbers follow from content, so a set's order changes no interval.
    pub unit: usize,
    pub value: T,
}

impl<T: Send> Problems<T> {
    /// A problem is left out where `study` gives `None`.
    pub fn read(
        store: &Store,
        set: &str,
        scope: &Scope,
        go_on: GoOn,
        study: impl Fn(&Problem, &[Row]) -> Result<Option<T>> + Sync,
    ) -> Result<Self> {
        let (stored, sieve) = (store.set_with_solutions(set)?, Sieve::new(store, scope.filter.as_ref())?);
        let one = |member| {
            go_on()?;
            let rows = sieve.member(&stored, member)?;
            let Some(key) = rows.first().filter(|row| row.entry.is_some()).map(|row| row.problem) else {
                return Ok(None);
            };
            let problem = store.problem(key)?;
            let value = study(&problem, &rows)?;
            Ok(value
                .map(|value| (scope.by.group(&problem.text), Read { member, key, text: problem.text, unit: 0, value })))
        };
        let members = (0..stored.info.problems as u32).into_par_iter();
        let all: Vec<(Digest, Read<T>)> =
            members.filter_map(|member| one(member).transpose()).collect::<Result<_>>()?;
        let mut groups = Vec::from_iter(all.iter().map(|(group, _)| *group));
        groups.sort_unstable();
        groups.dedup();
        let all =
            all.into_iter().map(|(group, read)| Read { unit: groups.partition_point(|&other| other < group), ..read });
        let (units, set) = (groups.len(), set.to_owned());
        Ok(Self { all: all.collect(), bootstrap: Bootstrap::new(units, scope.seed), set, scope: scope.clone(), units })
    }

    /// Makes something else of each problem's value, given its text.
    pub fn filter_map<U: Send>(self, make: impl Fn(&str, T) -> Result<Option<U>> + Sync) -> Result<Problems<U>> {
        let Self { all, bootstrap, set, scope, units } = self;
        let remade = |Read { member, key, text, unit, value }| {
            let value = make(&text, value).transpose()?;
            Some(value.map(|value| Read { value, member, key, text, unit }))
        };
        let all = all.into_par_iter().filter_map(remade).collect::<Result<_>>()?;
        Ok(Problems { all, bootstrap, set, scope, units })
    }

    pub fn case(&self, problem: &Read<T>, place: Option<(SolutionId, usize)>, note: String) -> Case {
        let text = one_line(&problem.text).chars().take(200).collect();
        Case { set: self.set.clone(), member: problem.member, problem: text, place, note }
    }

    /// Says so if the model behind a set or a source was trained on any of these problems.
    pub fn leak(&self, store: &Store, origin: &Origin) -> Result<Option<String>> {
        let (Origin::Scored { model, .. } | Origin::Generated { sampler: crate::domain::Sampler { model, .. }, .. }) =
            origin
        else {
            return Ok(None);
        };
        let trained = store.trained_on(model)?;
        let seen = self.all.iter().filter(|problem| trained.binary_search(&problem.key).is_ok()).count();
        Ok((seen > 0)
            .then(|| format!("{model} was trained on {seen} of these {} problems, which flatters it.", self.all.len())))
    }

    /// How the set and these sources were made, and how the intervals were.
    pub fn settings<'a>(
        &self,
        store: &Store,
        sources: impl IntoIterator<Item = (Kind, &'a str)>,
    ) -> Result<Vec<(String, String)>> {
        let mut settings = vec![(format!("Set {}", self.set), store.set(&self.set)?.info.origin.settings())];
        for (kind, name) in sources {
            if let Ok(source) = store.source(kind, name) {
                settings.push((format!("{kind:?} {name}"), source.info.origin.settings()));
                if let Origin::Scored { model, .. } = &source.info.origin {
                    settings.extend(
                        store.model(model).ok().map(|found| (format!("Model {model}"), found.info.origin.settings())),
                    );
                }
            }
        }
        settings.extend(self.scope.filter.iter().map(|filter| ("Filter".to_owned(), filter.to_string())));
        let (units, by, seed) = (self.units, word(&self.scope.by), self.scope.seed);
        settings
            .push(("Intervals".to_owned(), format!("95%, by the Bayesian bootstrap over {units} {by}s, seed {seed}")));
        settings
            .push(("Made by".to_owned(), format!("stepherd {}, checker {}", crate::VERSION, crate::answer::VERSION)));
        Ok(settings)
    }
}
