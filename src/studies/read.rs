//! Reads a set's problems for a study, on all cores.

use anyhow::Result;
use rayon::prelude::*;

use super::{Case, GoOn, Grouping, Scope};
use crate::analysis::{Bootstrap, Overlap, Signature, Twins};
use crate::domain::{Origin, SolutionId};
use crate::jobs::select::Sieve;
use crate::store::{Ancestor, Generators, Key, Kind, Made, Problem, Row, Set, Store};
use crate::text::{counted, one_line};

/// What a study has made of each problem, in the set's order.
pub struct Problems<T> {
    pub all: Vec<Read<T>>,
    pub bootstrap: Bootstrap,
    pub set: Set,
    /// How many groups of problems are resampled.
    pub units: usize,
    generators: Generators,
    scope: Scope,
}

pub struct Read<T> {
    pub member: u32,
    pub key: Key,
    pub text: String,
    signature: Signature,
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
        let set = store.set_with_solutions(set)?;
        let sieve = Sieve::new(store, scope.filter.as_ref())?;
        let read_member = |member| {
            go_on()?;
            let rows = sieve.member(&set, member)?;
            let Some(key) = rows.first().filter(|row| row.entry.is_some()).map(|row| row.problem) else {
                return Ok(None);
            };
            let problem = store.problem(key)?;
            let Some(value) = study(&problem, &rows)? else { return Ok(None) };
            let signature = Signature::of(&problem.text);
            Ok(Some((Read { member, key, text: problem.text, signature, unit: 0, value }, Generators::of(&rows))))
        };
        let members = (0..set.info.problems as u32).into_par_iter();
        let read: Vec<_> = members.filter_map(|member| read_member(member).transpose()).collect::<Result<_>>()?;
        let (mut all, by_problem): (Vec<_>, Vec<_>) = read.into_iter().unzip();
        let mut generators = Generators::default();
        by_problem.iter().for_each(|own| generators.extend(own));

        let signatures: Vec<_> = all.iter().map(|problem| &problem.signature).collect();
        let (numbers, units) = scope.by.groups(&signatures).numbered();
        all.iter_mut().zip(numbers).for_each(|(problem, unit)| problem.unit = unit);
        Ok(Self { all, bootstrap: Bootstrap::new(units, scope.seed), set, units, generators, scope: scope.clone() })
    }

    /// Makes something else of each problem's value, given its text.
    pub fn filter_map<U: Send>(self, make: impl Fn(&str, T) -> Result<Option<U>> + Sync) -> Result<Problems<U>> {
        let Self { all, bootstrap, set, units, generators, scope } = self;
        let remade = |Read { member, key, text, signature, unit, value }| {
            let value = make(&text, value).transpose()?;
            Some(value.map(|value| Read { value, member, key, text, signature, unit }))
        };
        let all = all.into_par_iter().filter_map(remade).collect::<Result<_>>()?;
        Ok(Problems { all, bootstrap, set, units, generators, scope })
    }

    pub fn case(&self, problem: &Read<T>, place: Option<(SolutionId, usize)>, note: String) -> Case {
        let text = one_line(&problem.text).chars().take(200).collect();
        Case { set: self.set.info.name.clone(), member: problem.member, problem: text, place, note }
    }

    /// The trained models that wrote these problems' solutions.
    pub fn generators(&self, store: &Store) -> Result<Vec<Ancestor>> {
        store.lineage(Made::Solutions(&self.set, &self.generators))
    }

    /// A note for each of these models that was trained on any of the problems, as they are or reworded.
    pub fn leaks(&self, models: &[Ancestor]) -> Vec<String> {
        let signatures: Vec<_> = self.all.iter().map(|problem| &problem.signature).collect();
        let note = |Ancestor { name, trained_on, .. }: &Ancestor| {
            let count = self.all.len();
            let seen = match Twins::overlap(&signatures, trained_on) {
                Overlap { same: 0, twins: 0 } => return None,
                Overlap { same, twins: 0 } => format!("{same} of these {count} problems"),
                Overlap { same: 0, twins } => format!("twins of {twins} of these {count} problems"),
                Overlap { same, twins } => format!("{same} of these {count} problems, and on twins of {twins} more"),
            };
            Some(format!("{name} was trained on {seen}, which flatters it."))
        };
        models.iter().filter_map(note).collect()
    }

    /// How the set and these sources were made, and how the intervals were.
    pub fn settings<'a>(
        &self,
        store: &Store,
        sources: impl IntoIterator<Item = (Kind, &'a str)>,
    ) -> Result<Vec<(String, String)>> {
        let mut settings = vec![(format!("Set {}", self.set.info.name), self.set.info.origin.settings())];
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
        let units = match self.scope.by {
            Grouping::Template => format!("{} of twins", counted(self.units, "group")),
            Grouping::Problem => counted(self.units, "problem"),
        };
        let method = format!("95%, by the Bayesian bootstrap over {units}, seed {}", self.scope.seed);
        settings.push(("Intervals".to_owned(), method));
        settings
            .push(("Made by".to_owned(), format!("stepherd {}, checker {}", crate::VERSION, crate::answer::VERSION)));
        Ok(settings)
    }
}
