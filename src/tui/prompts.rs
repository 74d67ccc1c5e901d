//! The two lines that offer choices as they are typed in: the palette, and the filter.

use crossterm::event::Event;
use tui_input::Input;

use super::App;
use super::action::{Action, View};
use super::browse::moved;
use super::form::type_into;
use crate::domain::HUMAN;
use crate::filter::beginnings;

#[derive(Default)]
pub struct Prompt {
    pub input: Input,
    /// Among the choices. `None` until the user moves into them.
    pub chosen: Option<usize>,
}

pub struct Entry {
    pub name: String,
    pub keys: String,
    pub help: &'static str,
    pub action: Action,
}

impl Prompt {
    /// Moves among `count` choices, or types.
    pub fn edit(&mut self, key: &str, event: &Event, count: usize) {
        match key {
            "down" | "ctrl-n" => self.chosen = Some(self.chosen.map_or(0, |at| moved(at, 1, count))),
            "up" | "ctrl-p" => self.chosen = self.chosen.and_then(|at| at.checked_sub(1)),
            _ => {
                type_into(&mut self.input, event);
                self.chosen = None;
            }
        }
    }
}

impl App {
    /// The commands that have every word typed, those whose names start with it first.
    pub(super) fn commands(&self, typed: &str) -> Vec<Entry> {
        let typed = typed.trim().to_lowercase();
        if let Some(number) = typed.parse::<u32>().ok().filter(|&number| number > 0 && self.view != View::Review) {
            let (name, action) = (format!("problem {number}"), Action::GoTo(number - 1));
            return vec![Entry { name, keys: String::new(), help: "go to it in Browse", action }];
        }
        let mut found = Vec::from_iter(self.keymap.bindings(self.view).filter(|binding| {
            let words = format!("{} {}", binding.name, binding.help).to_lowercase();
            binding.action != Action::Palette && typed.split_whitespace().all(|word| words.contains(word))
        }));
        found.sort_by_key(|binding| {
            (binding.name != typed, !binding.name.starts_with(&typed), !binding.name.contains(&typed))
        });
        let entry = |one: &super::keys::Binding| Entry {
            name: one.name.to_owned(),
            keys: one.keys.join(" "),
            help: one.help,
            action: one.action,
        };
        found.into_iter().map(entry).collect()
    }

    /// Whole filters that go on from what is typed: the saved ones, then each way to finish its last word.
    pub(super) fn completions(&self, typed: &str) -> Vec<String> {
        let labels = Vec::from_iter(self.catalogue.labels.iter().rev().map(|source| &*source.name).chain([HUMAN]));
        let scores = Vec::from_iter(self.catalogue.scores.iter().rev().map(|source| &*source.name));
        let (before, word) = typed.split_at(typed.rfind([' ', '(']).map_or(0, |at| at + 1));
        let words = beginnings(&labels, &scores).into_iter().filter(|whole| whole.starts_with(word));
        let saved = self.saved_filters.iter().filter(|saved| saved.starts_with(typed)).cloned();
        saved.chain(words.map(|whole| format!("{before}{whole}"))).filter(|whole| whole != typed).collect()
    }
}
