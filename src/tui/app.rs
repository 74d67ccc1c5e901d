//! The workbench's state, and what each key does to it.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use crossterm::event::{Event, KeyEventKind};

use super::browse::{Browse, Pane, moved};
use super::draw::pages::{self, Page};
use super::jobs::Jobs;
use super::keys::{self, Action, TABS, View};
use super::link::Link;
use super::overlay::{Menu, Overlay};
use super::results::Results;
use super::review::Review;
use crate::analysis::group_answers;
use crate::domain::{Catalogue, Item, Judgement, ReviewKind, SolutionId, SourceInfo};
use crate::environment::Environment;
use crate::server::protocol::{Control, Graded, List, Mark, ServerStatus, Session, Status};
use crate::server::{self, Job, JobState, Place};

/// How often a busy workspace is read again.
const REREAD: Duration = Duration::from_millis(250);

#[derive(Debug, PartialEq, Eq)]
pub enum Flow {
    Continue,
    Suspend,
    Quit,
}

pub struct App {
    pub(super) link: Link,
    pub(super) view: View,
    pub(super) overlay: Option<Overlay>,
    /// Shown until the next key, and whether it is an error.
    pub(super) message: Option<(String, bool)>,
    pub(super) catalogue: Catalogue,
    pub(super) status: ServerStatus,
    /// When the workspace was last read. `None` to read it at once.
    pub(super) read: Option<Instant>,
    pub(super) reviewer: String,
    pub(super) browse: Browse,
    pub(super) review: Review,
    pub(super) results: Results,
    pub(super) jobs: Jobs,
    /// A set to open as soon as it has a problem.
    pub(super) awaited: Option<String>,
    /// Where esc goes from Browse, if another screen led there.
    came_from: Option<View>,
    /// In Rollouts: the place in the list, and how far its text is scrolled.
    pub(super) rollout_row: usize,
    pub(super) rollout_scroll: usize,
    pub(super) library_row: usize,
}

impl App {
    /// With a `session`, it opens on Review, and so has shown nothing else.
    pub fn open(place: Place, session: Option<Session>) -> Result<Self> {
        let mut app = Self {
            link: Link::new(place),
            view: View::Browse,
            overlay: None,
            message: None,
            catalogue: Catalogue::default(),
            status: ServerStatus::default(),
            read: None,
            reviewer: crate::cli::default_reviewer(),
            browse: Browse::default(),
            review: Review::default(),
            results: Results::default(),
            jobs: Jobs::default(),
            awaited: None,
            came_from: None,
            rollout_row: 0,
            rollout_scroll: 0,
            library_row: 0,
        };
        app.read_workspace()?;
        session.map_or(Ok(()), |session| app.begin_review(session)).map(|()| app)
    }

    /// How long to wait for a key before refreshing.
    pub fn patience(&self) -> Duration {
        match &self.overlay {
            _ if self.browse.is_searching() || self.view == View::Review && self.review.is_searching() => {
                Duration::ZERO
            }
            _ if self.results.is_waiting() => REREAD / 25,
            Some(Overlay::Form(form)) if form.progress().is_some() => REREAD / 10,
            _ if self.status.jobs.iter().any(|job| job.state.is_active()) => REREAD,
            _ => 4 * REREAD,
        }
    }

    /// Reads whatever the next frame needs.
    pub fn refresh(&mut self, height: u16) {
        self.finish_form();
        let result = self.read_workspace().and_then(|()| {
            if self.results.poll(&self.link.place)? && self.view == View::Results {
                self.view = View::Cases;
            }
            self.browse.search_on(&mut self.link)?;
            self.browse.read_selection(&mut self.link)?;
            match self.view {
                View::Browse | View::Rollouts => {
                    self.browse.confess(&mut self.link, &self.reviewer)?;
                    self.browse.read_list(&mut self.link, height.into())
                }
                View::Review => self.review.search_on(&mut self.link),
                View::Jobs => self.jobs.read(&mut self.link, &self.status.jobs),
                View::Results | View::Cases | View::Library => Ok(()),
            }
        });
        self.complain(result);
    }

    pub fn handle(&mut self, event: &Event) -> Flow {
        let (name, action) = match event {
            Event::Key(key) if key.kind != KeyEventKind::Release => (keys::name(key), keys::action(self.view, key)),
            Event::Paste(_) => (String::new(), None),
            _ => return Flow::Continue,
        };
        self.message = None;
        let result = match (self.overlay.take(), action) {
            _ if name == "ctrl-c" => return Flow::Quit,
            (Some(overlay), _) => self.answer(overlay, &name, action, event),
            (None, Some(Action::Quit)) => return Flow::Quit,
            (None, Some(Action::Suspend)) => return Flow::Suspend,
            (None, Some(action)) => self.act(action),
            (None, None) => Ok(()),
        };
        // Now, and not at the next frame: a key that was typed ahead must find the selection read.
        let read = self.browse.read_selection(&mut self.link);
        self.complain(result.and(read));
        Flow::Continue
    }

    pub(super) fn act(&mut self, action: Action) -> Result<()> {
        match (action, self.view) {
            (Action::Move(by), View::Browse) => self.browse.move_in(self.browse.pane, by),
            (Action::Move(by), View::Rollouts) => {
                (self.rollout_row, self.rollout_scroll) =
                    (moved(self.rollout_row, by, self.rollout_groups().concat().len()), 0);
            }
            (Action::Move(by), View::Results) => self.results.move_by(by, 0),
            (Action::Move(by), View::Cases) => {
                self.results.case_row = moved(self.results.case_row, by, self.results.cases.len())
            }
            (Action::Move(by), View::Jobs) => self.jobs.row = moved(self.jobs.row, by, self.status.jobs.len()),
            (Action::Move(by), View::Library) => {
                self.library_row = moved(self.library_row, by, self.catalogue.items().count())
            }
            (Action::Move(by), View::Review) => self.review.scroll = self.review.scroll.saturating_add(by),
            (Action::Across(by), View::Rollouts) => {
                self.browse.move_in(Pane::Steps, by);
                (self.rollout_row, self.rollout_scroll) = (0, 0);
            }
            (Action::Across(by), View::Results) => self.results.move_by(0, by),
            (Action::Across(by), _) => self.browse.across(by),
            (Action::Scroll(by), _) => self.rollout_scroll = self.rollout_scroll.saturating_add_signed(by),
            (Action::Show(view), _) => self.show(view)?,
            (Action::NextTab(by), view) => {
                let at = TABS.iter().position(|tab| tab.2 == view.tab()).unwrap_or(0) as isize;
                self.show(TABS[(at + by).rem_euclid(TABS.len() as isize) as usize].2)?;
            }
            (Action::Open, _) => self.open_selected()?,
            (Action::Back, View::Browse) if self.browse.search.is_some() => self.browse.filter(&mut self.link, None)?,
            (Action::Back, View::Browse) => self.view = self.came_from.take().unwrap_or(View::Browse),
            (Action::Back, view) => self.view = view.tab(),
            (Action::Choose(choice), _) => self.overlay = Some(Overlay::Menu(Menu::of(choice, self)?)),
            (Action::Judge(verdict), View::Review) => self.review.judge(&mut self.link, verdict)?,
            (Action::Judge(verdict), _) => self.mark(verdict)?,
            (Action::Flag(kind), _) => self.message = Some((self.review.flag(&mut self.link, kind)?, false)),
            (Action::Undo, _) => self.review.undo(&mut self.link)?,
            (Action::Skip, _) => self.review.skip(&mut self.link)?,
            (Action::Note, _) => {
                self.overlay = Some(Overlay::Note(self.review.note.clone().unwrap_or_default().into()))
            }
            (Action::Reveal, _) => {
                let (member, solution, step) =
                    self.review.finished.context("finish a solution first: its labels would sway you")?;
                self.visit(&self.review.session.set.clone(), member, Some((solution, step)))?;
            }
            (Action::NextStudy(by), _) => self.results.turn(by, &self.link.place),
            (Action::Filter, _) => {
                let current = self.browse.search.as_ref().map(|search| search.filter.to_string());
                self.overlay = Some(Overlay::Filter(current.unwrap_or_default().into()));
            }
            (Action::NextLabels, _) => self.browse.next_labels(),
            (Action::Order, _) => self.browse.next_order()?,
            (Action::Column(index), _) => self.browse.toggle_column(index),
            (Action::Zoom, _) => {
                self.overlay = Some(Overlay::Page(pages::zoom(self).context("there is nothing here")?))
            }
            (Action::Prompt, _) => {
                let prompt = self.browse.explanation.as_ref().and_then(|explanation| explanation.prompt.as_ref());
                self.overlay =
                    Some(Overlay::Page(Page::end_of("The exact prompt", prompt.context("this step has no rollouts")?)));
            }
            (Action::Form(task), _) => self.overlay = Some(Overlay::Form(task.form(self)?)),
            (Action::Job(action), _) => {
                let (job, environment) =
                    (format!("#{}", self.job().context("there are no jobs")?.id), Environment::current());
                self.read = None;
                self.link.ask(Control { job, action, environment })?;
            }
            (Action::Help, _) => self.overlay = Some(Overlay::Page(pages::help(self.view))),
            (Action::Nothing | Action::Suspend | Action::Quit, _) => {}
        }
        Ok(())
    }

    fn show(&mut self, view: View) -> Result<()> {
        let set = self.browse.set.as_ref().map(|set| set.name.clone()).unwrap_or_default();
        match view {
            View::Review if self.review.session.set == set => self.begin_review(self.review.session.clone())?,
            View::Review => self.begin_review(Session { set, ..Session::default() })?,
            View::Results => self.results.list(set, &self.link.place),
            _ => {}
        }
        (self.view, self.came_from) = (view, None);
        Ok(())
    }

    pub(super) fn begin_review(&mut self, mut session: Session) -> Result<()> {
        let reviewer = session.reviewer.get_or_insert(self.reviewer.clone()).clone();
        self.review.begin(&mut self.link, session)?;
        self.show_set(&self.review.session.set.clone());
        (self.view, self.reviewer) = (View::Review, reviewer);
        Ok(())
    }

    fn mark(&mut self, verdict: Judgement) -> Result<()> {
        let (solution, step) = (self.browse.solution_id().context("there is no solution here")?, self.browse.step());
        self.link.ask(Mark {
            solution,
            step,
            verdict,
            reviewer: self.reviewer.clone(),
            note: None,
            kind: ReviewKind::Verdict,
        })?;
        (self.message, self.read) = (Some((format!("Step {step} is marked {}.", verdict.name()), false)), None);
        Ok(())
    }

    fn open_selected(&mut self) -> Result<()> {
        let (set, labels) = match self.view {
            View::Browse | View::Rollouts | View::Review => {
                let explanation =
                    self.browse.explanation.as_ref().context("this solution has no labels: a annotates the set")?;
                // Labels by another method have their evidence in words.
                if explanation
                    .origin
                    .as_ref()
                    .is_some_and(|origin| matches!(origin, crate::domain::Origin::Method { .. }))
                {
                    self.overlay = Some(Overlay::Page(Page::of("The evidence", &explanation.why.join("\n\n"))));
                } else {
                    (self.view, self.rollout_row, self.rollout_scroll) = (View::Rollouts, 0, 0);
                }
                return Ok(());
            }
            View::Results => return self.results.open_cell(&self.link.place),
            View::Cases => {
                let case = self.results.cases.get(self.results.case_row).context("there are no cases")?.clone();
                self.visit(&case.set, case.member, case.place)?;
                self.browse.chosen_labels = self.results.labels().or(self.browse.chosen_labels.take());
                return Ok(());
            }
            View::Jobs => match self.job().context("there are no jobs")? {
                job if job.kind == "annotate" => (job.set.clone(), Some(job.name.clone())),
                job if job.kind == "train ppo" => (format!("{}-episodes", job.name), None),
                job if ["generate", "eval"].contains(&&*job.kind) => (job.name.clone(), None),
                job => (job.set.clone(), None),
            },
            View::Library => (
                self.set_in_view().unwrap_or_default().to_owned(),
                self.labels_in_view().map(|labels| labels.name.clone()),
            ),
        };
        self.show_set(&set).with_context(|| format!("there is no set {set} yet"))?;
        (self.view, self.browse.chosen_labels) = (View::Browse, labels);
        Ok(())
    }

    /// Shows a problem or a step in Browse, from where esc comes back.
    fn visit(&mut self, set: &str, member: u32, place: Option<(SolutionId, usize)>) -> Result<()> {
        self.show_set(set).with_context(|| format!("there is no set {set}"))?;
        self.browse.go_to(&mut self.link, member, place)?;
        self.came_from = Some(std::mem::replace(&mut self.view, View::Browse));
        Ok(())
    }

    fn show_set(&mut self, name: &str) -> Option<()> {
        let set = self.catalogue.sets.iter().find(|set| set.name == name)?;
        if self.browse.set.as_ref().is_none_or(|shown| shown.name != name) {
            self.browse = Browse::on(set.clone());
            self.browse.update(&self.catalogue);
        }
        self.awaited = None;
        Some(())
    }

    fn read_workspace(&mut self) -> Result<()> {
        if self.read.is_some_and(|read| read.elapsed() < REREAD) {
            return Ok(());
        }
        self.read = Some(Instant::now());
        let status = self.link.ask(Status {})?;
        if (status.server_pid, status.revision) != (self.status.server_pid, self.status.revision) {
            let before = std::mem::replace(&mut self.catalogue, self.link.ask(List { starter: true })?);
            // A new set takes the Library's selection, which it would otherwise push onto another row.
            if !before.sets.is_empty()
                && before.sets.last().map(|set| set.created) != self.catalogue.sets.last().map(|set| set.created)
            {
                self.library_row = self.catalogue.sets.len().saturating_sub(1);
            }
            self.browse.update(&self.catalogue);
            let filled = |name: &String| self.catalogue.sets.iter().any(|set| set.name == *name && set.problems > 0);
            self.awaited.clone().filter(filled).and_then(|name| self.show_set(&name));
        }
        let first = self.status.server_pid == 0;
        let was_active =
            |job: &&Job| self.status.jobs.get(job.id as usize - 1).map_or(!first, |old| old.state.is_active());
        if let Some(job) =
            status.jobs.iter().filter(was_active).rfind(|job| matches!(job.state, JobState::Done | JobState::Failed))
        {
            self.message =
                Some((format!("{} {}: {}", job.name, job.state.name(), job.detail()), job.state == JobState::Failed));
        }
        self.jobs.row = moved(self.jobs.row, if first { isize::MAX } else { 0 }, status.jobs.len());
        self.status = status;
        Ok(())
    }

    fn complain(&mut self, result: Result<()>) {
        if let Err(error) = result {
            self.message = Some((format!("{error:#}"), true));
        }
    }

    pub(super) fn job(&self) -> Option<&server::Job> {
        self.status.jobs.get(self.jobs.row)
    }

    /// The Library's selection, while that is on screen.
    pub(super) fn item(&self) -> Option<Item<'_>> {
        self.catalogue.items().nth(self.library_row).filter(|_| self.view == View::Library)
    }

    /// The set that a command would act on: in the Library the selected one, or the one that the selection was made from.
    pub(super) fn set_in_view(&self) -> Option<&str> {
        let Some(item) = self.item() else { return self.browse.set.as_ref().map(|set| &*set.name) };
        let imported_with =
            || self.catalogue.sets.iter().rfind(|set| set.origin == *item.origin && set.created <= item.created);
        if item.kind == "set" { Some(item.name) } else { item.origin.set().or_else(|| Some(&*imported_with()?.name)) }
    }

    pub(super) fn labels_in_view(&self) -> Option<&SourceInfo> {
        let name = self.item().map_or(self.browse.labels(), |item| (item.kind == "labels").then_some(item.name))?;
        self.catalogue.labels.iter().find(|source| source.name == name)
    }

    /// The selected step's rollouts, by answer.
    pub(super) fn rollout_groups(&self) -> Vec<Vec<&Graded>> {
        let rollouts = self.browse.explanation.as_ref().map_or(&[][..], |explanation| &explanation.rollouts);
        let groups = group_answers(rollouts.iter().map(|graded| &graded.verdict));
        groups.into_iter().map(|group| group.into_iter().map(|index| &rollouts[index]).collect()).collect()
    }

    pub(super) fn rollout(&self) -> Option<&Graded> {
        self.rollout_groups().concat().get(self.rollout_row).copied()
    }
}
