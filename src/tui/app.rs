//! The workbench's state, and what each key does to it.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use crossterm::event::{Event, KeyEventKind};
use tui_input::Input;

use super::browse::{Browse, Pane, moved};
use super::draw::pages::{self, Page};
use super::form::{Form, type_into};
use super::forms::Task;
use super::keys::{self, Action, TABS, View};
use super::link::Link;
use crate::analysis::group_answers;
use crate::domain::{Catalogue, Judgement, Origin, SetInfo, SourceInfo};
use crate::environment::Environment;
use crate::server::protocol::{Control, Graded, List, Log, Mark, ServerStatus, Status};
use crate::server::{self, Job, JobState, Place};

/// How often a busy workspace is read again.
const REREAD: Duration = Duration::from_millis(250);

#[derive(Debug, PartialEq, Eq)]
pub enum Flow {
    Continue,
    Suspend,
    Quit,
}

/// Something that takes the keys until it is closed.
pub(super) enum Overlay {
    Form(Form),
    Page(Page),
    Filter(Input),
    Mark,
    /// Of the job with this id.
    ConfirmCancel(u64),
}

pub(super) enum Item<'a> {
    Set(&'a SetInfo),
    /// Its kind, `labels` or `scores`, and itself.
    Source(&'static str, &'a SourceInfo),
}

pub struct App {
    link: Link,
    pub(super) view: View,
    pub(super) overlay: Option<Overlay>,
    /// Shown until the next key, and whether it is an error.
    pub(super) message: Option<(String, bool)>,
    pub(super) catalogue: Catalogue,
    pub(super) status: ServerStatus,
    /// When the workspace was last read. `None` to read it at once.
    read: Option<Instant>,
    pub(super) reviewer: String,
    pub(super) browse: Browse,
    /// A set to open as soon as it has a problem.
    awaited: Option<String>,
    /// In Rollouts: the place in the list, and how far its text is scrolled.
    pub(super) rollout_row: usize,
    pub(super) rollout_scroll: usize,
    pub(super) job_row: usize,
    pub(super) log: Vec<String>,
    pub(super) library_row: usize,
}

impl App {
    pub fn open(place: Place) -> Result<Self> {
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
            awaited: None,
            rollout_row: 0,
            rollout_scroll: 0,
            job_row: 0,
            log: Vec::new(),
            library_row: 0,
        };
        app.read_workspace().map(|()| app)
    }

    /// How long to wait for a key before refreshing.
    pub fn patience(&self) -> Duration {
        match &self.overlay {
            _ if self.browse.is_searching() => Duration::ZERO,
            Some(Overlay::Form(form)) if form.progress().is_some() => REREAD / 10,
            _ if self.status.jobs.iter().any(|job| job.state.is_active()) => REREAD,
            _ => 4 * REREAD,
        }
    }

    /// Reads whatever the next frame needs.
    pub fn refresh(&mut self, height: u16) {
        self.finish_form();
        let result = self.read_workspace().and_then(|()| {
            self.browse.search_on(&mut self.link)?;
            self.browse.read_selection(&mut self.link)?;
            self.browse.read_list(&mut self.link, height.into())?;
            if let Some(job) = self.job().filter(|_| self.view == View::Jobs) {
                self.log = self.link.ask(Log { job: format!("#{}", job.id) })?;
            }
            Ok(())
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

    fn act(&mut self, action: Action) -> Result<()> {
        match (action, self.view) {
            (Action::Move(by), View::Browse) => self.browse.move_in(self.browse.pane, by),
            (Action::Move(by), View::Rollouts) => {
                (self.rollout_row, self.rollout_scroll) =
                    (moved(self.rollout_row, by, self.rollout_groups().concat().len()), 0);
            }
            (Action::Move(by), View::Jobs) => self.job_row = moved(self.job_row, by, self.status.jobs.len()),
            (Action::Move(by), View::Library) => self.library_row = moved(self.library_row, by, self.items().count()),
            (Action::Across(by), View::Rollouts) => {
                self.browse.move_in(Pane::Steps, by);
                (self.rollout_row, self.rollout_scroll) = (0, 0);
            }
            (Action::Across(by), _) => self.browse.across(by),
            (Action::Scroll(by), _) => self.rollout_scroll = self.rollout_scroll.saturating_add_signed(by),
            (Action::Show(view), _) => self.view = view,
            (Action::NextTab(by), _) => {
                let at = TABS.iter().position(|tab| tab.2 == self.view).unwrap_or(0) as isize;
                self.view = TABS[(at + by).rem_euclid(TABS.len() as isize) as usize].2;
            }
            (Action::Open, _) => self.open_selected()?,
            (Action::Back, View::Rollouts) => self.view = View::Browse,
            (Action::Back, _) if self.browse.search.is_some() => self.browse.filter(&mut self.link, None)?,
            (Action::Mark, _) => {
                ensure!(self.browse.solution().is_some(), "there is no solution here: s samples some");
                ensure!(self.browse.step() > 0, "step 0 is the problem alone, so there is nothing to mark");
                self.overlay = Some(Overlay::Mark);
            }
            (Action::Filter, _) => {
                let current = self.browse.search.as_ref().map(|search| search.filter.to_string());
                self.overlay = Some(Overlay::Filter(current.unwrap_or_default().into()));
            }
            (Action::NextLabels, _) => self.browse.next_labels(),
            (Action::Zoom, _) => {
                self.overlay = Some(Overlay::Page(pages::zoom(self).context("there is nothing here")?))
            }
            (Action::Prompt, _) => {
                let prompt = self.browse.explanation.as_ref().and_then(|explanation| explanation.prompt.as_ref());
                self.overlay =
                    Some(Overlay::Page(Page::end_of("The exact prompt", prompt.context("this step has no rollouts")?)));
            }
            (Action::Form(task), _) => self.overlay = Some(Overlay::Form(task.form(self)?)),
            (Action::Job(action), _) => match self.job().context("there are no jobs")?.id {
                id if action == server::Action::Cancel => self.overlay = Some(Overlay::ConfirmCancel(id)),
                id => self.control(id, action)?,
            },
            (Action::Help, _) => self.overlay = Some(Overlay::Page(pages::help(self.view))),
            (Action::Back | Action::Suspend | Action::Quit, _) => {}
        }
        Ok(())
    }

    /// Gives a key to the overlay, which has been taken down, and puts it back if it stays.
    fn answer(&mut self, overlay: Overlay, key: &str, action: Option<Action>, event: &Event) -> Result<()> {
        match (overlay, key) {
            (Overlay::Page(page), "esc" | "q" | "enter" | "?" | "z" | "p") => {
                self.overlay = page.under.map(|under| *under)
            }
            (_, "esc") => {}
            (Overlay::Page(mut page), _) => {
                if let Some(Action::Move(by)) = action {
                    page.scroll(by);
                }
                self.overlay = Some(Overlay::Page(page));
            }
            (Overlay::Form(mut form), _) => {
                if key == "enter" {
                    form.submit(&self.link.place)
                } else {
                    form.edit(key, event)
                }
                self.overlay = Some(Overlay::Form(form));
            }
            (Overlay::Filter(input), "enter") => {
                let filter = Some(input.value().trim()).filter(|text| !text.is_empty()).map(str::parse).transpose();
                self.overlay = Some(Overlay::Filter(input));
                self.browse.filter(&mut self.link, filter?)?;
                self.overlay = None;
            }
            (Overlay::Filter(mut input), _) => {
                type_into(&mut input, event);
                self.overlay = Some(Overlay::Filter(input));
            }
            (Overlay::Mark, _) => {
                let verdicts = [Judgement::Good, Judgement::Neutral, Judgement::Bad, Judgement::Unsure];
                self.mark(
                    verdicts.into_iter().find(|verdict| &verdict.name()[..1] == key).context("nothing was marked")?,
                )?;
            }
            (Overlay::ConfirmCancel(id), "y") => self.control(id, server::Action::Cancel)?,
            (Overlay::ConfirmCancel(_), _) => {}
        }
        Ok(())
    }

    fn mark(&mut self, verdict: Judgement) -> Result<()> {
        let (solution, step) = (self.browse.solution_id().context("there is no solution here")?, self.browse.step());
        self.link.ask(Mark { solution, step, verdict, reviewer: self.reviewer.clone(), note: None })?;
        (self.message, self.read) = (Some((format!("Step {step} is marked {}.", verdict.name()), false)), None);
        Ok(())
    }

    fn control(&mut self, id: u64, action: server::Action) -> Result<()> {
        self.read = None;
        self.link.ask(Control { job: format!("#{id}"), action, environment: Environment::current() }).map(drop)
    }

    fn open_selected(&mut self) -> Result<()> {
        let (set, labels) = match self.view {
            View::Browse | View::Rollouts => {
                self.browse.explanation.as_ref().context("this solution has no labels: a annotates the set")?;
                (self.view, self.rollout_row, self.rollout_scroll) = (View::Rollouts, 0, 0);
                return Ok(());
            }
            View::Jobs => match self.job().context("there are no jobs")? {
                job if job.kind == "annotate" => (job.set.clone(), Some(job.name.clone())),
                job => (job.name.clone(), None),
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

    fn show_set(&mut self, name: &str) -> Option<()> {
        let set = self.catalogue.sets.iter().find(|set| set.name == name)?;
        if self.browse.set.as_ref().is_none_or(|shown| shown.name != name) {
            self.browse = Browse::on(set.clone());
            self.browse.update(&self.catalogue);
        }
        self.awaited = None;
        Some(())
    }

    fn finish_form(&mut self) {
        let Some(Overlay::Form(form)) = &mut self.overlay else { return };
        let Some(mut printed) = form.finished() else { return };
        let (name, trial) =
            (form.value("--name").to_owned(), [form.value("--preview"), form.value("--dry-run")].contains(&"yes"));
        match form.task {
            Task::Annotate => self.browse.chosen_labels = Some(name),
            // With solutions on screen, the user may be marking them, and the set must not change under their keys.
            Task::Generate if self.browse.set.as_ref().is_some_and(|set| set.solutions == 0) => {
                self.awaited = Some(name)
            }
            _ => {}
        }
        if form.task.is_job() {
            printed = "The job has started. Jobs (4) shows it, and enter there opens what it makes.".to_owned();
            self.job_row = self.status.jobs.len();
        }
        self.read = None;
        let previous = self.overlay.take();
        if printed.contains('\n') || trial {
            // After a trial run, the form is still wanted.
            self.overlay = Some(Overlay::Page(Page::of("Result", &printed).over(previous.filter(|_| trial))));
        } else {
            self.message = Some((printed, false));
        }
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
        self.job_row = moved(self.job_row, if first { isize::MAX } else { 0 }, status.jobs.len());
        self.status = status;
        Ok(())
    }

    fn complain(&mut self, result: Result<()>) {
        if let Err(error) = result {
            self.message = Some((format!("{error:#}"), true));
        }
    }

    pub(super) fn job(&self) -> Option<&Job> {
        self.status.jobs.get(self.job_row)
    }

    pub(super) fn items(&self) -> impl Iterator<Item = Item<'_>> {
        let Catalogue { sets, labels, scores } = &self.catalogue;
        let sources = labels
            .iter()
            .map(|one| Item::Source("labels", one))
            .chain(scores.iter().map(|one| Item::Source("scores", one)));
        sets.iter().map(Item::Set).chain(sources)
    }

    /// The set that a command would act on: in the Library the selected one, or the one that a source was made for.
    pub(super) fn set_in_view(&self) -> Option<&str> {
        match self.items().nth(self.library_row).filter(|_| self.view == View::Library) {
            Some(Item::Set(set)) => Some(&set.name),
            Some(Item::Source(_, SourceInfo { origin: Origin::Rollouts { set, .. }, .. })) => Some(set),
            Some(Item::Source(_, source)) => self
                .catalogue
                .sets
                .iter()
                .rfind(|set| set.origin == source.origin && set.created <= source.created)
                .map(|set| &*set.name),
            None => self.browse.set.as_ref().map(|set| &*set.name),
        }
    }

    pub(super) fn labels_in_view(&self) -> Option<&SourceInfo> {
        match (self.view, self.items().nth(self.library_row)) {
            (View::Library, Some(Item::Source("labels", source))) => Some(source),
            (View::Library, _) => None,
            _ => self.catalogue.labels.iter().find(|source| Some(&*source.name) == self.browse.labels()),
        }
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
