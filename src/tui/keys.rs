//! Every command of the workbench, declared once. The footer, the help and the palette are made from this table.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::action::{Action as A, Choice, View};
use super::forms::Task;
use super::search::Sought;
use crate::domain::Judgement;
use crate::server;
use View::{Browse, Cases, Compare, Jobs, Library, Results, Review, Rollouts, Trial};

#[derive(Clone)]
pub struct Binding {
    /// In the footer, the palette and the configuration.
    pub name: &'static str,
    /// The footer shows the first. With none, only the palette has it.
    pub keys: Vec<String>,
    pub action: A,
    /// Empty for everywhere.
    views: &'static [View],
    pub in_footer: bool,
    pub help: &'static str,
}

/// Everywhere but Review, where `g` is a verdict.
const LISTS: &[View] = &[Browse, Rollouts, Trial, Compare, Results, Cases, Jobs, Library];
const STARTING: &[View] = &[Browse, Jobs, Library];
const STEP: &[View] = &[Browse, Rollouts, Trial];

/// A name that starts with `*` is shown in the footer, where there is room.
#[rustfmt::skip]
const TABLE: &[(&str, &str, A, &[View], &str)] = &[
    ("*rollouts", "enter", A::Open, &[Browse], "open the evidence behind this step's label"),
    ("*open", "enter", A::Open, &[Jobs], "browse what this job makes"),
    ("*open", "enter", A::Open, &[Library], "browse this set, or a set with these labels"),
    ("*cases", "enter", A::Open, &[Results], "list the cases that this cell counts"),
    ("*open", "enter", A::Open, &[Cases], "browse this case"),
    ("*back", "esc", A::Back, &[Rollouts, Trial, Compare, Cases], "go back"),

    ("*good", "g", A::Judge(Judgement::Good), &[Review], "the step is right"),
    ("*neutral", "n", A::Judge(Judgement::Neutral), &[Review], "it is neither progress nor a mistake"),
    ("*bad", "b", A::Judge(Judgement::Bad), &[Review], "it is wrong, which ends the solution"),
    ("*unsure", "u", A::Judge(Judgement::Unsure), &[Review], "you cannot tell"),
    ("*undo", "U backspace", A::Undo, &[Review], "take back the last verdict"),
    ("*skip", "s", A::Skip, &[Review], "leave this solution for the end of the queue"),
    ("*reveal", "v", A::Reveal, &[Review], "browse the labels and rollouts of the solution just finished"),
    ("*note", "c", A::Note, &[Review], "write a note to go with the next verdict or flag"),
    ("*flag", "f", A::Choose(Choice::Flag), &[Review], "flag a wrong gold, a misread answer or a bad split"),
    ("*queue", "o", A::Form(Task::Review), &[Review], "choose the queue, the reviewer or the seed"),

    ("*next-result", "tab", A::Turn(1), &[Results], "the set's next result"),
    ("previous-result", "backtab", A::Turn(-1), &[Results], "its previous result"),
    ("*verify", "v", A::Form(Task::Verify), &[Results], "best of N, with chosen scores"),
    ("*audit", "a", A::Form(Task::Audit), &[Results], "audit any labels or scores against any others"),
    ("*compare-models", "c", A::Form(Task::Compare), &[Results], "compare models' accuracy on the same problems"),
    ("agreement", "A", A::Form(Task::Agreement), &[Results], "measure how far the reviewers agree"),
    ("*report", "e", A::Form(Task::Report), &[Results], "write the set's results as HTML, Markdown, CSV or LaTeX"),

    ("*review", "r", A::Show(Review), &[Browse], "review this set blind"),
    ("*edit", "e", A::Edit { inserts: false }, STEP, "change this step's words, and see what its rollouts make of them"),
    ("*more", "+", A::More, STEP, "twice the rollouts from this step, with no change to its labels"),
    ("*keep", "c", A::Keep, &[Rollouts, Trial], "make this rollout a candidate, in the set kept"),
    ("*compare", "c", A::Compare, &[Browse], "this candidate beside another, from where they part"),
    ("*filter", "/", A::Filter, &[Browse], "filter the problems and their solutions"),
    ("*prompt", "p", A::Prompt, &[Rollouts], "show the exact prompt"),
    ("*other", "l right", A::Across(1), &[Compare], "the next candidate to compare with"),
    ("*sources", "tab", A::Turn(1), &[Compare], "every source on this solution, or back to the two candidates"),
    ("*side", "l right tab", A::Across(1), &[Trial], "the edit's rollouts, or the original's"),
    ("*next-step", "l right", A::Across(1), &[Rollouts], "the next step"),
    ("*import", "i", A::Form(Task::Import), &[Library], "import a file or a public data set"),
    ("*export", "e", A::Form(Task::Export), &[Library], "export this set, or this model"),
    ("*pause", "p", A::Job(server::Action::Pause), &[Jobs], "pause this job"),
    ("*resume", "r", A::Job(server::Action::Resume), &[Jobs], "resume this job"),
    ("*cancel", "x", A::Choose(Choice::Cancel), &[Jobs], "cancel this job, keeping what it has stored"),
    ("*generate", "s", A::Form(Task::Generate), STARTING, "sample solutions to this set's problems"),
    ("*annotate", "a", A::Form(Task::Annotate), STARTING, "label this set's steps by rollouts"),
    ("*mark", "m", A::Choose(Choice::Mark), &[Browse, Rollouts], "mark this step: then g good, n neutral, b bad or u unsure"),
    ("*next-error", "n", A::Jump(Sought::Error), &[Browse], "go to the next solution's first bad step"),
    ("next-disagreement", "d", A::Jump(Sought::Disagreement), &[Browse], "go to the next step on which two sources differ"),
    ("*insert", "i", A::Edit { inserts: true }, STEP, "write a new step after this one, and see its rollouts"),
    ("what-if", "W", A::Form(Task::Try), STEP, "try this step with another completer, N or reward model"),
    ("*train", "T", A::Choose(Choice::Train), STARTING, "train a reward model or a policy on this set"),
    ("*score", "S", A::Form(Task::Score), STARTING, "score this set's solutions with a reward model"),
    ("eval", "E", A::Form(Task::Eval), STARTING, "measure a model's greedy accuracy on this set"),
    ("label", "A", A::Form(Task::Label), STARTING, "label by rule, NLI or a judge, or from other labels"),
    ("extend", "X", A::Form(Task::Extend), &[Browse, Library], "extend the labels with more rollouts"),
    ("sort", ",", A::Choose(Choice::Sort), &[Browse], "sort the problems"),
    ("order", "O", A::Order, &[Browse], "order the candidates by the next scores"),
    ("save-filter", "F", A::SaveFilter, &[Browse], "save this filter, or forget it"),
    ("back", "esc", A::Back, &[Browse], "clear the filter and the sort, or go back to the screen that led here"),
    ("*labels", "L", A::NextLabels, &[Browse], "show the next source of labels"),
    ("columns", "C", A::Choose(Choice::Columns), &[Browse], "show or hide a source's column"),
    ("*override", "o", A::Form(Task::Override), &[Browse, Rollouts], "correct the checker on this solution or rollout"),
    ("gold", "=", A::Form(Task::Gold), &[Browse], "correct the gold answer"),
    ("regrade", "R", A::Form(Task::Regrade), &[Browse, Rollouts, Library], "list the labels that corrections changed"),

    ("*remove", "x", A::Form(Task::Remove), &[Library], "remove this, and give its space back"),
    ("*sample", "n", A::Form(Task::Sample), &[Library], "make a set of problems drawn at random"),
    ("*split", "t", A::Form(Task::Split), &[Library], "split this set, as into training and test"),
    ("filter-to-set", "f", A::Form(Task::Filter), &[Browse, Library], "make a set of what matches a filter"),
    ("*merge", "M", A::Form(Task::Merge), &[Library], "merge sets"),
    ("run", "P", A::Form(Task::Run), &[Jobs, Library], "run a recipe"),
    ("backup", "", A::Form(Task::Backup), LISTS, "write the workspace to one file"),
    ("restore", "", A::Form(Task::Restore), LISTS, "fill this empty workspace from a backup"),
    ("check", "", A::Form(Task::Check), LISTS, "read the whole workspace, and report any damage"),

    ("right", "l right tab", A::Across(1), &[Browse], "the next pane"),
    ("right", "l right", A::Across(1), &[Results], "the next cell"),
    ("left", "h left backtab", A::Across(-1), &[Browse], "the previous pane"),
    ("left", "h left", A::Across(-1), &[Rollouts, Trial, Compare, Results], "the previous step, side, candidate or cell"),
    ("down", "j down", A::Move(1), &[], "down"),
    ("up", "k up", A::Move(-1), &[], "up"),
    ("page-down", "ctrl-d pagedown", A::Move(10), &[], "down ten"),
    ("page-up", "ctrl-u pageup", A::Move(-10), &[], "up ten"),
    ("top", "g home", A::Move(isize::MIN), LISTS, "to the top"),
    ("bottom", "G end", A::Move(isize::MAX), LISTS, "to the bottom"),
    ("scroll-down", "J", A::Scroll(3), STEP, "scroll a long step or rollout down"),
    ("scroll-up", "K", A::Scroll(-3), STEP, "scroll it up"),
    ("zoom", "z", A::Zoom, &[], "read in full whatever the panes have cut short"),
    ("source", "\\", A::Source, &[], "show LaTeX as it is written, or drawn"),
    ("copy", "y", A::Copy, &[], "copy the selection, as it is written"),
    ("theme", "ctrl-t", A::Theme, &[], "the next theme: dark, light or plain"),
    ("browse", "1", A::Show(Browse), &[], "Browse"),
    ("review-screen", "2", A::Show(Review), &[], "Review"),
    ("results", "3", A::Show(Results), &[], "Results"),
    ("jobs", "4", A::Show(Jobs), &[], "Jobs"),
    ("library", "5", A::Show(Library), &[], "Library"),
    ("next-screen", "]", A::NextTab(1), &[], "the next screen"),
    ("previous-screen", "[", A::NextTab(-1), &[], "the previous screen"),
    ("commands", ":", A::Palette, &[], "find a command by name, or a problem by number"),
    ("help", "?", A::Help, &[], "this screen's keys"),
    ("suspend", "ctrl-z", A::Suspend, &[], "suspend"),
    ("quit", "q ctrl-c", A::Quit, &[], "quit; jobs go on without the terminal"),
];

const NAMED_KEYS: [KeyCode; 16] = {
    use KeyCode::*;
    [Enter, Esc, Tab, BackTab, Backspace, Delete, Insert, Left, Right, Up, Down, Home, End, PageUp, PageDown, Char(' ')]
};
const HELD: [(KeyModifiers, &str); 2] = [(KeyModifiers::CONTROL, "ctrl-"), (KeyModifiers::ALT, "alt-")];

pub struct Keymap(Vec<Binding>);

impl Default for Keymap {
    fn default() -> Self {
        let binding =
            |&(name, keys, action, views, help): &(&'static str, &str, A, &'static [View], &'static str)| Binding {
                name: name.trim_start_matches('*'),
                keys: keys.split_whitespace().map(str::to_owned).collect(),
                in_footer: name.starts_with('*'),
                action,
                views,
                help,
            };
        Self(TABLE.iter().map(binding).collect())
    }
}

impl Keymap {
    /// `chosen` gives commands other keys, by name. Those keys leave whatever had them on the same screens.
    pub fn with(chosen: &BTreeMap<String, String>) -> Result<Self> {
        let Self(mut all) = Self::default();
        for (name, keys) in chosen {
            let keys = keys.split_whitespace().map(|key| Ok(self::name(&parse(key)?))).collect::<Result<Vec<_>>>()?;
            let own = Vec::from_iter(all.iter().filter(|binding| binding.name == name).cloned());
            ensure!(!own.is_empty(), "there is no command {name:?}: the help (?) names them");
            for binding in &mut all {
                if binding.name == name {
                    binding.keys.clone_from(&keys);
                } else if own.iter().any(|own| own.meets(binding)) {
                    let clash = binding.keys.iter().find(|key| keys.contains(key));
                    let earlier = clash.filter(|_| binding.name < name.as_str() && chosen.contains_key(binding.name));
                    earlier
                        .iter()
                        .try_for_each(|key| anyhow::bail!("{key} is given to both {} and {name}", binding.name))?;
                    binding.keys.retain(|key| !keys.contains(key));
                }
            }
        }
        Ok(Self(all))
    }

    pub fn bindings(&self, view: View) -> impl Iterator<Item = &Binding> {
        self.0.iter().filter(move |binding| binding.views.is_empty() || binding.views.contains(&view))
    }

    pub fn action(&self, view: View, key: &str) -> Option<A> {
        self.bindings(view).find(|binding| binding.keys.iter().any(|bound| bound == key)).map(|binding| binding.action)
    }

    /// The first key of this action on this screen, or else the palette's name for it.
    pub fn key(&self, view: View, action: A) -> String {
        let bound = self.bindings(view).filter(|binding| binding.action == action).last();
        bound.map(|binding| binding.keys.first().cloned().unwrap_or(format!(":{}", binding.name))).unwrap_or_default()
    }
}

impl Binding {
    fn meets(&self, other: &Self) -> bool {
        self.views.is_empty() || other.views.is_empty() || self.views.iter().any(|view| other.views.contains(view))
    }
}

/// As the table writes it.
pub fn name(key: &KeyEvent) -> String {
    let plain = match key.code {
        KeyCode::Char(' ') => "space".to_owned(),
        KeyCode::Char(c) => c.to_string(),
        KeyCode::F(number) => format!("f{number}"),
        other => format!("{other:?}").to_lowercase(),
    };
    HELD.iter().filter(|(held, _)| key.modifiers.contains(*held)).map(|(_, prefix)| *prefix).chain([&*plain]).collect()
}

/// The key of this name.
pub fn parse(name: &str) -> Result<KeyEvent> {
    let codes = NAMED_KEYS.into_iter().chain((1..=12).map(KeyCode::F)).chain(name.chars().last().map(KeyCode::Char));
    let held = [KeyModifiers::NONE, HELD[0].0, HELD[1].0, HELD[0].0 | HELD[1].0];
    let found = codes.flat_map(|code| held.map(|held| KeyEvent::new(code, held))).find(|key| self::name(key) == name);
    found.ok_or_else(|| anyhow::anyhow!("{name:?} is not a key: write one such as x, ctrl-x, enter, space or f5"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_key_means_two_things_on_one_screen() {
        let keymap = Keymap::default();
        for view in LISTS.iter().copied().chain([Review]) {
            let mut seen = std::collections::HashSet::new();
            for key in keymap.bindings(view).flat_map(|binding| &binding.keys) {
                assert!(seen.insert(key) && parse(key).is_ok(), "{key} in {view:?}");
            }
        }
    }

    #[test]
    fn a_chosen_key_leaves_its_old_command_on_the_same_screens_only() {
        let with = |pairs: &[(&str, &str)]| Keymap::with(&pairs.iter().map(|&(a, b)| (a.into(), b.into())).collect());
        let keymap = with(&[("good", "space b"), ("bad", "g")]).unwrap();
        let verdicts = ["space", "b", "g"].map(|key| keymap.action(Review, key));
        assert_eq!(verdicts, [Judgement::Good, Judgement::Good, Judgement::Bad].map(|one| Some(A::Judge(one))));
        assert_eq!(keymap.action(Browse, "g"), Some(A::Move(isize::MIN)));
        for (pairs, cause) in [
            (&[("good", "x"), ("bad", "x")][..], "x is given to both bad and good"),
            (&[("god", "x")], "no command"),
            (&[("good", "control-x")], "is not a key"),
        ] {
            assert!(with(pairs).err().unwrap().to_string().contains(cause));
        }
    }
}
