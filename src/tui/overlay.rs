//! Things that take the keys until they are closed.

use anyhow::{Context, Result, ensure};
use crossterm::event::Event;
use tui_input::Input;

use super::action::{Action, Choice, View};
use super::draw::pages::Page;
use super::form::{Form, type_into};
use super::forms::Task;
use super::prompts::Prompt;
use super::{App, Flow};
use crate::cli::Opening;
use crate::domain::{Judgement, ReviewKind};
use crate::jobs::trial::Try;
use crate::server;
use crate::server::protocol::Sort;

pub(super) enum Overlay {
    Form(Form),
    Page(Page),
    Filter(Prompt),
    Palette(Prompt),
    /// A step's words, and the what-if that they are for.
    Edit(Input, Try),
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
            Choice::Sort => {
                let sorts = [
                    ("h", "hardest", Some(Sort::Hardest)),
                    ("e", "easiest", Some(Sort::Easiest)),
                    ("s", "steps", Some(Sort::Steps)),
                    ("l", "length", Some(Sort::Length)),
                    ("n", "none", None),
                ];
                menu("Sort:".to_owned(), &sorts.map(|(key, word, sort)| (key, word, Action::Sort(sort))))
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
                match action {
                    Some(Action::Move(by)) => page.scroll(by),
                    Some(Action::Copy) => self.copy(page.source().to_owned()),
                    Some(Action::Source) => self.act(Action::Source)?,
                    _ => {}
                }
                self.overlay = Some(Overlay::Page(page));
            }
            (Overlay::Form(mut form), "enter") if form.task.opens_a_screen() => {
                let opened =
                    form.parse().and_then(|cli| self.enter(cli.opening().context("the command opens no screen")?));
                form.error = opened.err().map(|error| format!("{error:#}"));
                self.overlay = form.error.is_some().then_some(Overlay::Form(form));
            }
            (Overlay::Form(mut form), _) => {
                match key {
                    "enter" => form.submit(&self.link.place),
                    "ctrl-y" => self.copy(form.command_line()),
                    _ => form.edit(key, event),
                }
                self.overlay = Some(Overlay::Form(form));
            }
            (Overlay::Filter(prompt), _) => self.type_filter(prompt, key, event)?,
            (Overlay::Palette(prompt), "enter") => {
                let found = self.commands(prompt.input.value());
                self.act(
                    found.get(prompt.chosen.unwrap_or(0)).context("no command on this screen has those words")?.action,
                )?;
            }
            (Overlay::Palette(mut prompt), _) => {
                // The first command is the chosen one from the start.
                prompt.chosen.get_or_insert(0);
                prompt.edit(key, event, self.commands(prompt.input.value()).len());
                self.overlay = Some(Overlay::Palette(prompt));
            }
            (Overlay::Note(input), "enter") => {
                self.review.note = Some(input.value().trim().to_owned()).filter(|note| !note.is_empty())
            }
            (Overlay::Edit(input, spec), "enter") if !input.value().trim().is_empty() => {
                self.begin_trial(Try { text: Some(input.value().to_owned()), ..spec });
            }
            (mut typing @ (Overlay::Edit(..) | Overlay::Note(_)), _) => {
                if let Overlay::Edit(input, _) | Overlay::Note(input) = &mut typing {
                    if key == "ctrl-o" {
                        self.flow = Flow::Edit(input.value().to_owned())
                    } else {
                        type_into(input, event)
                    }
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

    /// Takes back what the user's editor made of the text being typed.
    pub fn edited(&mut self, text: Result<String>) {
        let taken = text.map(|text| {
            if let Some(Overlay::Edit(input, _) | Overlay::Note(input)) = &mut self.overlay {
                *input = text.trim_end().into();
            }
        });
        self.complain(taken);
    }

    fn type_filter(&mut self, mut prompt: Prompt, key: &str, event: &Event) -> Result<()> {
        let mut choices = self.completions(prompt.input.value());
        let (count, chosen) = (choices.len(), prompt.chosen.or((key == "tab").then_some(0)));
        match chosen.filter(|&at| at < count && ["tab", "enter"].contains(&key)) {
            Some(at) => prompt = Prompt { input: choices.swap_remove(at).into(), chosen: None },
            None => prompt.edit(key, event, count),
        }
        let typed = prompt.input.value().trim().to_owned();
        // It stays up if the filter is refused.
        self.overlay = Some(Overlay::Filter(prompt));
        if key == "enter" {
            let (filter, sort) = ((!typed.is_empty()).then(|| typed.parse()).transpose()?, self.browse.sort());
            self.browse.search(&mut self.link, filter, sort)?;
            self.overlay = None;
        }
        Ok(())
    }

    fn enter(&mut self, opening: Opening) -> Result<()> {
        match opening {
            Opening::Review(session) => self.begin_review(session)?,
            Opening::Trial(spec) => self.begin_trial(spec),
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
