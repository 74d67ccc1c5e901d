//! Where the user is in a set, and the rows that have been read for it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::link::Link;
use super::search::{Jump, Search};
use crate::domain::{Aggregate, Candidate, Catalogue, HUMAN, Labelling, Origin, Record, SetInfo, SolutionId};
use crate::server::protocol::{Explanation, Open, Shown, Summaries, Summary, Why};

/// Summaries are asked for this many at a time, and for this long before a frame.
const SUMMARIES: usize = 12;
const LISTING: Duration = Duration::from_millis(2);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Pane {
    #[default]
    Problems,
    Candidates,
    Steps,
}

#[derive(Default)]
pub struct Browse {
    pub set: Option<SetInfo>,
    pub search: Option<Search>,
    pub jump: Option<Jump>,
    pub pane: Pane,
    /// Among the problems shown.
    pub problem: usize,
    pub candidate: usize,
    /// The step's number. `None` until a candidate has been read, to start on its first bad step.
    step: Option<usize>,
    /// The labels that the user chose, if they did.
    pub chosen_labels: Option<String>,
    /// The names of labels, in the order that they are shown by default.
    preferred: Vec<String>,
    /// The scores that the candidates are ordered by, best first.
    pub order: Option<String>,
    /// The sources whose columns the user has put away.
    pub hidden: BTreeSet<String>,
    /// The solutions that the server knows to have been on screen with their labels.
    confessed: HashSet<SolutionId>,
    pub summaries: BTreeMap<u32, Summary>,
    /// Some that the screen has room for are still to be read.
    pub is_listing: bool,
    pub records: Vec<Record>,
    opened: Option<u32>,
    pub explanation: Option<Explanation>,
    explained: Option<(String, usize, String)>,
}

impl Browse {
    pub fn on(set: SetInfo) -> Self {
        Self { set: Some(set), ..Self::default() }
    }

    /// Forgets what was read, and keeps the place.
    pub fn update(&mut self, catalogue: &Catalogue) {
        let current = self.set.as_ref().and_then(|set| catalogue.sets.iter().find(|known| known.name == set.name));
        // One that was removed and made again has other rows. Not by its time, which changes when the starter is stored.
        let is_same = |now: &&SetInfo| {
            self.set.as_ref().is_some_and(|shown| shown.origin == now.origin && shown.problems <= now.problems)
        };
        let current = current.filter(is_same);
        match current {
            Some(set) => self.set = Some(set.clone()),
            None => *self = catalogue.sets.last().cloned().map(Self::on).unwrap_or_default(),
        }
        let mut labels: Vec<_> = catalogue.labels.iter().rev().collect();
        labels.sort_by_key(|source| !matches!(source.origin, Origin::Rollouts { .. }));
        self.preferred = labels.into_iter().map(|source| source.name.clone()).chain([HUMAN.to_owned()]).collect();
        self.summaries.clear();
        (self.opened, self.explained) = (None, None);
    }

    /// Selects the problem shown at `index`, to be read afresh.
    pub fn select(&mut self, index: usize) {
        (self.problem, self.candidate, self.step, self.opened) = (index, 0, None, None);
    }

    pub fn select_step(&mut self, candidate: usize, step: usize) {
        (self.candidate, self.step, self.pane) = (candidate, Some(step), Pane::Steps);
    }

    pub fn has_moved(&self) -> bool {
        self.problem > 0 || self.pane != Pane::Problems
    }

    /// Reads what the selection needs and lacks.
    pub fn read_selection(&mut self, link: &mut Link) -> Result<()> {
        let member = self.member(self.problem);
        if self.opened != member || member.is_none() {
            let selected = self.record().and_then(Record::solution_id).filter(|_| self.step.is_some());
            self.records.clear();
            if let (Some(member), Some(set)) = (member, &self.set) {
                let filter = self.filter().cloned();
                self.records = link.ask(Open { set: set.name.clone(), member, filter })?;
            }
            if let Some(order) = &self.order {
                let score = |record: &Record| {
                    record.candidate.as_ref().and_then(|solution| lowest(solution, order)).unwrap_or(f64::MIN)
                };
                self.records.sort_by(|a, b| score(b).total_cmp(&score(a)));
            }
            self.opened = member;
            // Under a filter, rows can come and go, and the selection must stay on its solution.
            if selected.is_some() && self.record().and_then(Record::solution_id) != selected {
                let found = self.records.iter().position(|record| record.solution_id() == selected);
                self.candidate = found.unwrap_or(self.candidate.min(self.records.len().saturating_sub(1)));
                self.step = self.step.filter(|_| found.is_some());
            }
        }
        if self.step.is_none() && self.solution().is_some() {
            self.step = Some(self.labelling().and_then(Labelling::first_bad).unwrap_or(1));
        }
        let wanted = self.solution_id().zip(self.labels().filter(|_| self.labelling().is_some()));
        let wanted = wanted.map(|(solution, labels)| (solution, self.step(), labels.to_owned()));
        if wanted != self.explained || wanted.is_none() {
            self.explanation = None;
            let why = |(solution, step, labels)| link.ask(Why { solution, step, labels: Some(labels) });
            self.explanation = wanted.clone().map(why).transpose()?;
            self.explained = wanted;
        }
        Ok(())
    }

    /// Tells the server whose machine labels are about to be on screen, since a review of those is no longer blind.
    pub fn confess(&mut self, link: &mut Link) -> Result<()> {
        let is_labelled = |one: &Candidate| !one.scores.is_empty() || one.labels.keys().any(|name| name != HUMAN);
        let labelled = self.records.iter().filter(|record| record.candidate.as_ref().is_some_and(is_labelled));
        let solutions =
            Vec::from_iter(labelled.filter_map(Record::solution_id).filter(|id| !self.confessed.contains(id)));
        if !solutions.is_empty() {
            link.ask(Shown { solutions: solutions.clone() })?;
            self.confessed.extend(solutions);
        }
        Ok(())
    }

    /// Selects the problem shown at `index`, and if there is a `place`, that solution's step.
    pub fn go_to(&mut self, link: &mut Link, index: usize, place: Option<(SolutionId, usize)>) -> Result<()> {
        self.select(index);
        self.read_selection(link)?;
        if let Some((solution, step)) = place
            && let Some(candidate) = self.records.iter().position(|record| record.solution_id() == Some(solution))
        {
            self.select_step(candidate, step);
        }
        Ok(())
    }

    /// Reads the summaries of the problems that a screen of this height can show, the nearest first.
    ///
    /// Cold rows come from the disk, so those far from the selection may be left for the next frame.
    pub fn read_list(&mut self, link: &mut Link, height: usize) -> Result<()> {
        let (Some(set), started) = (&self.set, Instant::now()) else { return Ok(()) };
        let mut shown = Vec::from_iter(window(self.problem, self.problems(), height));
        shown.sort_by_key(|index| index.abs_diff(self.problem));
        let mut near = Vec::from_iter(shown.into_iter().filter_map(|index| self.member(index)));
        self.summaries.retain(|member, _| near.contains(member));
        near.retain(|member| !self.summaries.contains_key(member));
        for members in near.chunks(SUMMARIES) {
            if members[0] != near[0] && started.elapsed() > LISTING {
                self.is_listing = true;
                break;
            }
            let summaries = link.ask(Summaries { set: set.name.clone(), members: members.to_vec() })?;
            self.summaries.extend(summaries.into_iter().map(|summary| (summary.member, summary)));
        }
        Ok(())
    }

    pub fn problems(&self) -> usize {
        self.search.as_ref().map_or(self.set.as_ref().map_or(0, |set| set.problems), |search| search.matches.len())
    }

    /// The number in the set of the problem shown at `index`.
    pub fn member(&self, index: usize) -> Option<u32> {
        match &self.search {
            Some(search) => search.matches.get(index).map(|(member, _)| *member),
            None => (index < self.problems()).then_some(index as u32),
        }
    }

    pub fn record(&self) -> Option<&Record> {
        self.records.get(self.candidate)
    }

    pub fn solution(&self) -> Option<&Candidate> {
        self.record()?.candidate.as_ref()
    }

    pub fn solution_id(&self) -> Option<String> {
        Some(self.record()?.solution_id()?.0.to_string())
    }

    pub fn step(&self) -> usize {
        self.step.unwrap_or(0)
    }

    /// The labels to show: those chosen, else the newest that cover this problem, those with rollouts first.
    pub fn labels(&self) -> Option<&str> {
        self.chosen_labels.as_deref().or_else(|| self.covering().next())
    }

    pub fn labelling(&self) -> Option<&Labelling> {
        self.solution()?.labels.get(self.labels()?)
    }

    pub fn next_labels(&mut self) {
        let next = self.covering().skip_while(|&name| Some(name) != self.labels()).nth(1).or(self.covering().next());
        self.chosen_labels = next.map(str::to_owned);
    }

    /// From the set's own order through each source of scores, and back.
    pub fn next_order(&mut self) -> Result<()> {
        let names = self.score_names();
        ensure!(!names.is_empty() || self.order.is_some(), "this problem has no scores: S scores the set");
        let next = names.into_iter().find(|&name| Some(name) > self.order.as_deref()).map(str::to_owned);
        self.order = next;
        (self.candidate, self.step, self.opened) = (0, None, None);
        Ok(())
    }

    /// The scores to show beside each candidate: those that order them, else the first that have a column.
    pub fn scores(&self) -> Option<&str> {
        self.order.as_deref().or_else(|| self.score_names().into_iter().find(|name| !self.hidden.contains(*name)))
    }

    /// This problem's scores and other labels, each with whether its column is shown.
    pub fn columns(&self) -> Vec<(&str, bool)> {
        let others = self.covering().filter(|&name| name != HUMAN && Some(name) != self.labels());
        self.score_names().into_iter().chain(others).map(|name| (name, self.shows(name))).collect()
    }

    pub fn shows(&self, source: &str) -> bool {
        !self.hidden.contains(source)
    }

    pub fn toggle_column(&mut self, index: usize) {
        if let Some(name) = self.columns().get(index).map(|(name, _)| (*name).to_owned())
            && !self.hidden.remove(&name)
        {
            self.hidden.insert(name);
        }
    }

    fn score_names(&self) -> BTreeSet<&str> {
        self.records
            .iter()
            .flat_map(|record| &record.candidate)
            .flat_map(|one| one.scores.keys())
            .map(String::as_str)
            .collect()
    }

    fn covering(&self) -> impl Iterator<Item = &str> {
        let covers = |name: &&String| {
            self.records.iter().flat_map(|record| &record.candidate).any(|one| one.labels.contains_key(*name))
        };
        self.preferred.iter().filter(covers).map(String::as_str)
    }

    pub fn across(&mut self, by: isize) {
        const PANES: [Pane; 3] = [Pane::Problems, Pane::Candidates, Pane::Steps];
        self.pane = PANES[(self.pane as isize + by).rem_euclid(3) as usize];
    }

    pub fn move_in(&mut self, pane: Pane, by: isize) {
        let before = (self.problem, self.candidate);
        match pane {
            Pane::Problems => self.problem = moved(self.problem, by, self.problems()),
            Pane::Candidates => self.candidate = moved(self.candidate, by, self.records.len()),
            Pane::Steps => self.step = self.solution().map(|solution| moved(self.step(), by, solution.steps.len() + 1)),
        }
        if self.problem != before.0 {
            self.candidate = 0;
        }
        if (self.problem, self.candidate) != before {
            self.step = None;
        }
    }
}

/// A solution's score from one source.
pub fn lowest(solution: &Candidate, scores: &str) -> Option<f64> {
    Aggregate::Lowest.of(solution.scores.get(scores)?)
}

/// An index into `count` rows, moved and kept within them.
pub fn moved(index: usize, by: isize, count: usize) -> usize {
    index.saturating_add_signed(by).min(count.saturating_sub(1))
}

/// The `height` rows to show of `count`, with `selected` as near the middle as the ends allow.
pub fn window(selected: usize, count: usize, height: usize) -> std::ops::Range<usize> {
    let first = selected.saturating_sub(height / 2).min(count.saturating_sub(height));
    first..count.min(first + height)
}
