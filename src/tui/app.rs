//! The workbench's state, and how it keeps up with the workspace.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::Result;
use crossterm::event::{Event, KeyEventKind};

use super::action::View;
use super::browse::{Browse, moved};
use super::desk::Keeper;
use super::jobs::Jobs;
use super::keys::{self, Keymap};
use super::link::Link;
use super::maths::Maths;
use super::mouse::Targets;
use super::overlay::Overlay;
use super::results::Results;
use super::review::Review;
use super::theme::Theme;
use super::trial::Trying;
use crate::domain::{Catalogue, Kind};
use crate::server::protocol::{List, ServerStatus, Session, Status};
use crate::server::{Job, JobState, Place};

/// How often a busy workspace is read again.
const REREAD: Duration = Duration::from_millis(250);

/// What an event asks of the terminal.
#[derive(Debug, Default, PartialEq, Eq)]
pub enum Flow {
    #[default]
    Continue,
    Copy(String),
    /// Open this in the user's editor, and give the result to [`App::edited`].
    Edit(String),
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
    pub(super) came_from: Option<View>,
    pub(super) rollout_row: usize,
    pub(super) library_row: usize,
    /// How far the long text on screen is scrolled. Drawing brings it back within the text.
    pub(super) scroll: Cell<usize>,
    pub(super) trying: Option<Trying>,
    /// In Compare: which of the rivals is shown, and whether sources are in place of it.
    pub(super) rival: usize,
    pub(super) by_source: bool,
    pub(super) saved_filters: Vec<String>,
    pub(super) keymap: Keymap,
    pub(super) theme: Theme,
    pub(super) maths: Maths,
    pub(super) targets: Targets,
    pub(super) keeper: Option<Keeper>,
    pub(super) flow: Flow,
}

impl App {
    /// A scroll that drawing is to choose.
    pub(super) const UNSCROLLED: usize = usize::MAX;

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
            library_row: 0,
            scroll: Cell::new(0),
            trying: None,
            rival: 0,
            by_source: false,
            saved_filters: Vec::new(),
            keymap: Keymap::default(),
            theme: Theme::default(),
            maths: Maths::default(),
            targets: Targets::default(),
            keeper: None,
            flow: Flow::Continue,
        };
        app.read_workspace()?;
        session.map_or(Ok(()), |session| app.begin_review(session)).map(|()| app)
    }

    /// How long to wait for a key before refreshing.
    pub fn patience(&self) -> Duration {
        match () {
            () if self.is_searching() || self.is_listing() => Duration::ZERO,
            () if self.is_waiting() => REREAD / 25,
            () if self.status.jobs.iter().any(|job| job.state.is_active()) => REREAD,
            () => 4 * REREAD,
        }
    }

    /// Whether something that the user asked for is still to come.
    pub fn is_waiting(&self) -> bool {
        let runs_form = matches!(&self.overlay, Some(Overlay::Form(form)) if form.progress().is_some());
        self.is_searching()
            || runs_form
            || self.results.is_waiting()
            || self.trying.as_ref().is_some_and(Trying::is_running)
    }

    pub(super) fn is_listing(&self) -> bool {
        self.view == View::Browse && self.browse.is_listing
    }

    fn is_searching(&self) -> bool {
        self.browse_searches() || self.view == View::Review && self.review.is_searching()
    }

    /// Not under a question or another screen, whose subject a sort could change.
    fn browse_searches(&self) -> bool {
        self.view == View::Browse
            && self.overlay.is_none()
            && (self.browse.is_searching() || self.browse.jump.is_some())
    }

    /// Reads whatever the next frame needs.
    pub fn refresh(&mut self, height: u16) {
        self.finish_form();
        self.browse.is_listing = false;
        let result = self.read_workspace().and_then(|()| {
            if self.results.poll(&self.link.place)? && self.view == View::Results {
                self.view = View::Cases;
            }
            self.trying.take_if(|_| self.view != View::Trial);
            self.trying.iter_mut().for_each(Trying::poll);
            if self.browse_searches() {
                self.browse.search_on(&mut self.link)?;
            }
            self.browse.read_selection(&mut self.link)?;
            match self.view {
                View::Browse | View::Rollouts | View::Trial | View::Compare => {
                    self.browse.confess(&mut self.link)?;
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
        let result = match event {
            Event::Key(key) if key.kind != KeyEventKind::Release => self.press(&keys::name(key), event),
            Event::Paste(_) => self.press("", event),
            Event::Mouse(mouse) => self.point(*mouse),
            _ => Ok(()),
        };
        // Now, and not at the next frame: a key that was typed ahead must find the selection read.
        let read = self.browse.read_selection(&mut self.link);
        self.complain(result.and(read));
        std::mem::take(&mut self.flow)
    }

    fn press(&mut self, key: &str, event: &Event) -> Result<()> {
        let action = self.keymap.action(self.view, key);
        self.message = None;
        match self.overlay.take() {
            _ if key == "ctrl-c" => self.flow = Flow::Quit,
            Some(overlay) => self.answer(overlay, key, action, event)?,
            None if self.browse.jump.take().is_some() && key == "esc" => {}
            None => action.map_or(Ok(()), |action| self.act(action))?,
        }
        Ok(())
    }

    /// The scroll, within a text whose last screenful starts at line `last`.
    pub(super) fn scrolled(&self, last: usize) -> usize {
        self.scroll.set(self.scroll.get().min(last));
        self.scroll.get()
    }

    pub(super) fn show_set(&mut self, name: &str) -> Option<()> {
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
            let is_gone = |kind, name: &mut String| {
                before.item(kind, name).is_some() && self.catalogue.item(kind, name).is_none()
            };
            self.browse.chosen_labels.take_if(|name| is_gone(Kind::Labels, name));
            self.browse.order.take_if(|name| is_gone(Kind::Scores, name));
            self.library_row = moved(self.library_row, 0, self.catalogue.items().count());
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

    pub(super) fn complain(&mut self, result: Result<()>) {
        if let Err(error) = result {
            self.message = Some((format!("{error:#}"), true));
        }
    }
}
