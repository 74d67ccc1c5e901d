//! Things that take the keys until they are closed.

use anyhow::{Context, Result, ensure};
use crossterm::event::Event;
use tui_input::Input;

use super::App;
use super::draw::pages::Page;
use super::form::{Form, type_into};
use super::forms::Task;
use super::keys::{Action, Choice, View};
use crate::cli::Opening;
use crate::domain::{Judgement, ReviewKind};
use crate::server;

pub(super) enum Overlay {
    Form(Form),
    Page(Page),
    Filter(Input),
    /// For the next verdict in Review.
    Note(Input),
    Menu(Menu),
}

/// A question in the footer, answered with one key.
pub(super) struct Menu {
    pub lead: String,
    /// Each with its key and its word.
    pub options: Vec<(String, String, Action)>,
}

impl Menu {
    pub fn of(choice: Choice, app: &App) -> Result<Self> {
        let menu = |lead: String, options: &[(&str, &str, Action)]| {
            let options = options.iter().map(|&(key, word, action)| (key.to_owned(), word.to_owned(), action));
            Ok(Self { lead, options: options.collect() })
        };
        let (form, flag) = (Action::Form, Action::Flag);
        match choice {
            Choice::Mark => {
                ensure!(app.browse.solution().is_some(), "there is no solution here: s samples some");
                ensure!(app.browse.step() > 0, "step 0 is the problem alone, so there is nothing to mark");
                let verdicts = [Judgement::Good, Judgement::Neutral, Judgement::Bad, Judgement::Unsure];
                menu(
                    format!("Mark step {}:", app.browse.step()),
                    &verdicts.map(|one| (&one.name()[..1], one.name(), Action::Judge(one))),
                )
            }
            Choice::Cancel => {
                let options = [("y", "yes", Action::Job(server::Action::Cancel)), ("n", "no", Action::Nothing)];
                menu(format!("Cancel job {} for good?", app.job().context("there are no jobs")?.id), &options)
            }
            Choice::Train => {
                let methods = [
                    ("p", "prm", Task::Prm),
                    ("o", "orm", Task::Orm),
                    ("s", "sft", Task::Sft),
                    ("r", "rft", Task::Rft),
                    ("P", "ppo", Task::Ppo),
                ];
                menu("Train:".to_owned(), &methods.map(|(key, word, task)| (key, word, form(task))))
            }
            Choice::Flag => {
                let faults = [
                    ("g", "wrong gold", ReviewKind::WrongGold),
                    ("a", "misread answer", ReviewKind::MisreadAnswer),
                    ("s", "bad split", ReviewKind::BadSplit),
                ];
                menu("Flag:".to_owned(), &faults.map(|(key, word, kind)| (key, word, flag(kind))))
            }
            Choice::Columns => {
                let columns = app.browse.columns().into_iter().take(9).enumerate();
                let option = |(index, (name, shown)): (usize, (&str, bool))| {
                    (
                        (index + 1).to_string(),
                        format!("{} {name}", if shown { "hide" } else { "show" }),
                        Action::Column(index),
                    )
                };
                let options = Vec::from_iter(columns.map(option));
                ensure!(!options.is_empty(), "this problem has no scores and no other labels: S scores the set");
                Ok(Self { lead: "Columns:".to_owned(), options })
            }
        }
    }
}

impl App {
    /// Gives a key to the overlay, which has been taken down, and puts it back if it stays.
    pub(super) fn answer(&mut self, overlay: Overlay, key: &str, action: Option<Action>, event: &Event) -> Result<()> {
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
            (Overlay::Form(mut form), "enter") if form.task.opens_a_screen() => {
                let opened = form
                    .parse(&self.link.place)
                    .and_then(|cli| self.enter(cli.opening().context("the command opens no screen")?));
                form.error = opened.err().map(|error| format!("{error:#}"));
                self.overlay = form.error.is_some().then_some(Overlay::Form(form));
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
            (Overlay::Note(input), "enter") => {
                self.review.note = Some(input.value().trim().to_owned()).filter(|note| !note.is_empty())
            }
            (mut typing @ (Overlay::Filter(_) | Overlay::Note(_)), _) => {
                if let Overlay::Filter(input) | Overlay::Note(input) = &mut typing {
                    type_into(input, event);
                }
                self.overlay = Some(typing);
            }
            (Overlay::Menu(menu), _) => {
                self.act(
                    menu.options
                        .iter()
                        .find(|option| option.0 == key)
                        .context("nothing was done: that key was not a choice")?
                        .2,
                )?;
            }
        }
        Ok(())
    }

    fn enter(&mut self, opening: Opening) -> Result<()> {
        match opening {
            Opening::Review(session) => self.begin_review(session)?,
            Opening::Study(study) => {
                self.results.add(study, &self.link.place);
                self.view = View::Results;
            }
        }
        Ok(())
    }

    pub(super) fn finish_form(&mut self) {
        let Some(Overlay::Form(form)) = &mut self.overlay else { return };
        let Some(mut printed) = form.finished() else { return };
        let (name, trial) =
            (form.value("--name").to_owned(), [form.value("--preview"), form.value("--dry-run")].contains(&"yes"));
        match form.task {
            Task::Annotate | Task::Label => self.browse.chosen_labels = Some(name),
            // With solutions on screen, the user may be marking them, and the set must not change under their keys.
            Task::Generate if self.browse.set.as_ref().is_some_and(|set| set.solutions == 0) => {
                self.awaited = Some(name)
            }
            _ => {}
        }
        if form.task.is_job() {
            printed = "The job has started. Jobs (4) shows it, and enter there opens what it makes.".to_owned();
            self.jobs.row = self.status.jobs.len();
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
}
