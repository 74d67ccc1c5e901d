//! What each action does to the workbench.

use anyhow::{Context, Result, ensure};

use super::action::{Action, View};
use super::browse::{Pane, moved};
use super::draw::pages::{self, Page};
use super::maths::Maths;
use super::overlay::{Menu, Overlay};
use super::prompts::Prompt;
use super::{App, Flow};
use crate::domain::{Judgement, Origin, ReviewKind, SolutionId};
use crate::environment::Environment;
use crate::server::protocol::{Control, Mark, Session, ToggleFilter};

impl App {
    pub(super) fn act(&mut self, action: Action) -> Result<()> {
        let (view, place) = (self.view, (self.browse.problem, self.browse.candidate, self.browse.step()));
        self.change(action)?;
        if (view, place) != (self.view, (self.browse.problem, self.browse.candidate, self.browse.step())) {
            self.scroll.set(if self.view == View::Compare { Self::UNSCROLLED } else { 0 });
        }
        Ok(())
    }

    fn change(&mut self, action: Action) -> Result<()> {
        match (action, self.view) {
            (Action::Move(by), _) => self.move_by(by),
            (Action::Across(by), _) => self.across(by),
            (Action::Scroll(by), _) => self.scroll_by(by),
            (Action::Turn(by), View::Results) => self.results.turn(by, &self.link.place),
            (Action::Turn(_), _) => (self.by_source, self.scroll) = (!self.by_source, Self::UNSCROLLED.into()),
            (Action::Show(view), _) => self.show(view)?,
            (Action::NextTab(by), view) => {
                let at = View::TABS.iter().position(|&tab| tab == view.tab()).unwrap_or(0) as isize;
                self.show(View::TABS[(at + by).rem_euclid(View::TABS.len() as isize) as usize])?;
            }
            (Action::GoTo(member), _) => {
                let set = self.browse.set.clone().context("there is no set")?;
                ensure!((member as usize) < set.problems, "{} has only {} problems", set.name, set.problems);
                self.visit(&set.name, member, None)?;
            }
            (Action::Jump(sought), _) => self.browse.jump(&mut self.link, sought)?,
            (Action::Open, _) => self.open_selected()?,
            (Action::Back, View::Browse) if self.browse.search.is_some() => {
                self.browse.search(&mut self.link, None, None)?
            }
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
            (Action::Filter, _) => {
                let input = self.browse.filter().map(ToString::to_string).unwrap_or_default().into();
                self.overlay = Some(Overlay::Filter(Prompt { input, chosen: None }));
            }
            (Action::SaveFilter, _) => {
                let filter = self.browse.filter().context("there is no filter to save")?.clone();
                self.saved_filters = self.link.ask(ToggleFilter { filter: filter.clone() })?;
                let is_saved = self.saved_filters.contains(&filter.into());
                self.say(if is_saved {
                    "The filter is saved, and is offered whenever you filter."
                } else {
                    "The filter is forgotten."
                });
            }
            (Action::Sort(sort), _) => {
                let filter = self.browse.filter().cloned();
                self.browse.search(&mut self.link, filter, sort)?;
            }
            (Action::NextLabels, _) => self.browse.next_labels(),
            (Action::Order, _) => self.browse.next_order()?,
            (Action::Column(index), _) => self.browse.toggle_column(index),
            (Action::Edit { inserts }, _) => self.edit_step(inserts)?,
            (Action::More, _) => self.more_rollouts()?,
            (Action::Keep, _) => self.message = Some((self.keep_rollout()?, false)),
            (Action::Compare, _) => {
                self.browse.solution().context("there is no solution here")?;
                (self.view, self.rival, self.by_source) = (View::Compare, 0, false);
            }
            (Action::Zoom, _) => {
                self.overlay = Some(Overlay::Page(pages::zoom(self).context("there is nothing here")?))
            }
            (Action::Prompt, _) => {
                let prompt = self.browse.explanation.as_ref().and_then(|explanation| explanation.prompt.as_ref());
                self.overlay =
                    Some(Overlay::Page(Page::end_of("The exact prompt", prompt.context("this step has no rollouts")?)));
            }
            (Action::Source, _) => self.maths = if self.maths == Maths::Drawn { Maths::Source } else { Maths::Drawn },
            (Action::Copy, _) => self.copy(self.selected_text().context("there is nothing to copy")?),
            (Action::Theme, _) => self.theme = self.theme.next(),
            (Action::Form(task), _) => self.overlay = Some(Overlay::Form(task.form(self)?)),
            (Action::Job(action), _) => {
                let (job, environment) =
                    (format!("#{}", self.job().context("there are no jobs")?.id), Environment::current());
                self.read = None;
                self.link.ask(Control { job, action, environment })?;
            }
            (Action::Palette, _) => self.overlay = Some(Overlay::Palette(Prompt::default())),
            (Action::Help, _) => self.overlay = Some(Overlay::Page(pages::help(self))),
            (Action::Suspend, _) => self.flow = Flow::Suspend,
            (Action::Quit, _) => self.flow = Flow::Quit,
            (Action::Nothing, _) => {}
        }
        Ok(())
    }

    pub(super) fn copy(&mut self, text: String) {
        // The terminal never says whether it took it.
        self.say(&format!("Sent {} characters to the terminal's clipboard.", text.chars().count()));
        self.flow = Flow::Copy(text);
    }

    fn say(&mut self, message: &str) {
        self.message = Some((message.to_owned(), false));
    }

    pub(super) fn move_in(&mut self, pane: Pane, by: isize) {
        self.browse.move_in(pane, by);
        self.scroll.set(0);
    }

    fn move_by(&mut self, by: isize) {
        match self.view {
            View::Compare => return self.scroll_by(by),
            View::Browse => self.browse.move_in(self.browse.pane, by),
            View::Rollouts => self.rollout_row = moved(self.rollout_row, by, self.rollout_groups().concat().len()),
            View::Trial => self.trying.iter_mut().for_each(|one| one.row = moved(one.row, by, one.rollouts().len())),
            View::Results => self.results.move_by(by, 0),
            View::Cases => self.results.case_row = moved(self.results.case_row, by, self.results.cases.len()),
            View::Jobs => self.jobs.row = moved(self.jobs.row, by, self.status.jobs.len()),
            View::Library => self.library_row = moved(self.library_row, by, self.catalogue.items().count()),
            View::Review => self.review.scroll = self.review.scroll.saturating_add(by),
        }
        self.scroll.set(0);
    }

    fn scroll_by(&mut self, by: isize) {
        self.scroll.set(moved(self.scroll.get(), by, Self::UNSCROLLED));
    }

    fn across(&mut self, by: isize) {
        match self.view {
            View::Rollouts => {
                self.browse.move_in(Pane::Steps, by);
                self.rollout_row = 0;
            }
            View::Trial => {
                self.trying
                    .iter_mut()
                    .for_each(|one| (one.side, one.row) = (usize::from(one.spec.text.is_some() && one.side == 0), 0));
            }
            View::Compare => {
                let rival = (self.rival as isize + by).rem_euclid(self.rivals().len().max(1) as isize) as usize;
                (self.rival, self.by_source, self.scroll) = (rival, false, Self::UNSCROLLED.into());
            }
            View::Results => self.results.move_by(0, by),
            _ => self.browse.across(by),
        }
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
        let reviewer = self.reviewer.clone();
        self.link.ask(Mark { solution, step, verdict, reviewer, note: None, kind: ReviewKind::Verdict })?;
        self.say(&format!("Step {step} is marked {}.", verdict.name()));
        self.read = None;
        Ok(())
    }

    fn open_selected(&mut self) -> Result<()> {
        let (set, labels) = match self.view {
            View::Rollouts | View::Trial | View::Compare | View::Review => return Ok(()),
            View::Browse => {
                let explanation =
                    self.browse.explanation.as_ref().context("this solution has no labels: a annotates the set")?;
                // Labels by another method have their evidence in words.
                if matches!(explanation.origin, Some(Origin::Method { .. })) {
                    self.overlay = Some(Overlay::Page(Page::of("The evidence", &explanation.why.join("\n\n"))));
                } else {
                    (self.view, self.rollout_row) = (View::Rollouts, 0);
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
        self.browse.search = None;
        self.browse.go_to(&mut self.link, member as usize, place)?;
        self.came_from =
            Some(std::mem::replace(&mut self.view, View::Browse)).filter(|from| from.tab() != View::Browse);
        Ok(())
    }
}
