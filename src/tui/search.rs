//! Filtering, sorting and jumping in Browse. Each looks through the set a slice at a time, so a key can end it.

use anyhow::{Context, Result, bail};

use super::browse::Browse;
use super::link::Link;
use crate::domain::{Record, SetInfo};
use crate::filter::Filter;
use crate::server::protocol::{Find, Sort};

/// More problems than one slice can look through.
const OFFERED: usize = 4096;

pub struct Search {
    pub filter: Option<Filter>,
    pub sort: Option<Sort>,
    /// Each with its place under the sort.
    pub matches: Vec<(u32, f64)>,
    /// The problems before this have been looked at.
    pub looked: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sought {
    Error,
    Disagreement,
}

pub struct Jump {
    sought: Sought,
    /// The first of the problems shown that is still to be looked at.
    next: usize,
}

impl Search {
    fn go_on(&mut self, link: &mut Link, set: &SetInfo) -> Result<()> {
        // Moved on first, so that a failing search ends.
        let from = std::mem::replace(&mut self.looked, set.problems);
        let members = (from as u32..set.problems as u32).take(OFFERED).collect();
        let found = link.ask(Find { set: set.name.clone(), filter: self.filter.clone(), sort: self.sort, members })?;
        self.matches.extend(found.matches);
        self.matches.sort_by(|a, b| a.1.total_cmp(&b.1));
        self.looked = from + found.looked;
        Ok(())
    }
}

impl Browse {
    pub fn filter(&self) -> Option<&Filter> {
        self.search.as_ref()?.filter.as_ref()
    }

    pub fn sort(&self) -> Option<Sort> {
        self.search.as_ref()?.sort
    }

    /// With neither, the whole set shows again, on the same problem.
    pub fn search(&mut self, link: &mut Link, filter: Option<Filter>, sort: Option<Sort>) -> Result<()> {
        let Some(set) = &self.set else { return Ok(()) };
        let here = self.member(self.problem).unwrap_or(0) as usize;
        let mut search =
            (filter.is_some() || sort.is_some()).then(|| Search { filter, sort, matches: Vec::new(), looked: 0 });
        // The first slice is read before anything changes, so a filter that the server refuses changes nothing.
        search.iter_mut().try_for_each(|search| search.go_on(link, set))?;
        self.search = search;
        self.select(if self.search.is_some() { 0 } else { here });
        Ok(())
    }

    pub fn is_searching(&self) -> bool {
        self.search.as_ref().zip(self.set.as_ref()).is_some_and(|(search, set)| search.looked < set.problems)
    }

    /// Looks a little further. Once the user has left the top of a sorted list, the selection keeps to its problem.
    pub fn search_on(&mut self, link: &mut Link) -> Result<()> {
        let selected = self.member(self.problem).filter(|_| self.has_moved());
        if self.is_searching()
            && let (Some(search), Some(set)) = (&mut self.search, &self.set)
        {
            search.go_on(link, set)?;
            self.problem = search.matches.iter().position(|(member, _)| Some(*member) == selected).unwrap_or(0);
        }
        self.jump_on(link)
    }

    pub fn jump(&mut self, link: &mut Link, sought: Sought) -> Result<()> {
        if sought == Sought::Error {
            self.chosen_labels = self.labels().map(str::to_owned);
        }
        if !self.land(sought, (self.candidate, self.step())) {
            self.jump = Some(Jump { sought, next: self.problem + 1 });
        }
        self.jump_on(link)
    }

    fn jump_on(&mut self, link: &mut Link) -> Result<()> {
        let Some(Jump { sought, next }) = self.jump.take() else { return Ok(()) };
        let condition = match (sought, &self.chosen_labels) {
            (Sought::Error, Some(labels)) => format!("label:{labels}=bad"),
            (Sought::Error, None) => "label:bad".to_owned(),
            (Sought::Disagreement, _) => "has:disagreement".to_owned(),
        };
        let filter = Some(self.filter().map_or(condition.clone(), |shown| format!("({shown}) {condition}")).parse()?);
        // The next one is most often near, so the slices start small.
        let members = Vec::from_iter(
            (next..).map_while(|index| self.member(index)).take(OFFERED.min(4 * next.abs_diff(self.problem).max(1))),
        );
        if members.is_empty() && !self.is_searching() {
            bail!(
                "there is no later {}: g goes to the top",
                if sought == Sought::Error { "bad step" } else { "disagreement" }
            );
        }
        let set = self.set.as_ref().context("there is no set")?.name.clone();
        let found = link.ask(Find { set, filter, sort: None, members: members.clone() })?;
        match members.iter().position(|member| found.matches.first().is_some_and(|(first, _)| first == member)) {
            Some(offset) => {
                self.select(next + offset);
                self.read_selection(link)?;
                self.land(sought, (0, 0));
            }
            None => self.jump = Some(Jump { sought, next: next + found.looked }),
        }
        Ok(())
    }

    /// Selects the first such step of this problem that comes after a candidate's step.
    fn land(&mut self, sought: Sought, after: (usize, usize)) -> bool {
        let steps = |record: &Record| match (&record.candidate, sought) {
            (Some(solution), Sought::Disagreement) => solution.disagreements().collect(),
            (Some(solution), Sought::Error) => {
                Vec::from_iter(self.labels().and_then(|name| solution.labels.get(name)?.first_bad()))
            }
            (None, _) => Vec::new(),
        };
        let mut places = self
            .records
            .iter()
            .enumerate()
            .flat_map(|(index, one)| steps(one).into_iter().map(move |step| (index, step)));
        let found = places.find(|&place| place > after);
        found.inspect(|&(candidate, step)| self.select_step(candidate, step)).is_some()
    }
}
