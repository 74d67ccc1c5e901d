//! Every key, declared once. The footer and the help are made from this table.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::forms::Task;
use crate::domain::{Judgement, ReviewKind};
use crate::server;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum View {
    Browse,
    Rollouts,
    Review,
    Results,
    Cases,
    Jobs,
    Library,
}

impl View {
    /// The tab that it belongs to.
    pub fn tab(self) -> Self {
        match self {
            Rollouts => Browse,
            Cases => Results,
            tab => tab,
        }
    }
}

/// Each with its key.
pub const TABS: [(char, &str, View); 5] = [
    ('1', "Browse", Browse),
    ('2', "Review", Review),
    ('3', "Results", Results),
    ('4', "Jobs", Jobs),
    ('5', "Library", Library),
];

/// A question that the next key answers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Choice {
    Mark,
    Train,
    Flag,
    Columns,
    Cancel,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    /// By this many rows.
    Move(isize),
    /// To the next or previous pane, or in Rollouts, step.
    Across(isize),
    Scroll(isize),
    Show(View),
    NextTab(isize),
    Open,
    Back,
    Choose(Choice),
    Judge(Judgement),
    Flag(ReviewKind),
    Note,
    Undo,
    Skip,
    Reveal,
    NextStudy(isize),
    Filter,
    NextLabels,
    Order,
    /// Shows or hides one of the sources' columns.
    Column(usize),
    Zoom,
    Prompt,
    Form(Task),
    Job(server::Action),
    Help,
    Nothing,
    Suspend,
    Quit,
}

pub struct Binding {
    /// Separated by spaces. The footer shows the first.
    pub keys: &'static str,
    pub action: Action,
    /// Empty for everywhere.
    pub views: &'static [View],
    /// Its word in the footer, if it has one.
    pub word: &'static str,
    pub help: &'static str,
}

const fn bind(
    keys: &'static str,
    action: Action,
    views: &'static [View],
    word: &'static str,
    help: &'static str,
) -> Binding {
    Binding { keys, action, views, word, help }
}

use Action as A;
use View::{Browse, Cases, Jobs, Library, Results, Review, Rollouts};

/// Everywhere but Review, where `g` is a verdict.
const LISTS: &[View] = &[Browse, Rollouts, Results, Cases, Jobs, Library];

pub const BINDINGS: &[Binding] = &[
    bind("enter", A::Open, &[Browse], "rollouts", "open the rollouts behind this step's label"),
    bind("enter", A::Open, &[Jobs], "open", "browse what this job makes"),
    bind("enter", A::Open, &[Library], "open", "browse this set, or a set with these labels"),
    bind("esc", A::Back, &[Rollouts], "back", "go back to Browse"),
    bind("g", A::Judge(Judgement::Good), &[Review], "good", "the step is right"),
    bind("n", A::Judge(Judgement::Neutral), &[Review], "neutral", "it is neither progress nor a mistake"),
    bind("b", A::Judge(Judgement::Bad), &[Review], "bad", "it is wrong, which ends the solution"),
    bind("u", A::Judge(Judgement::Unsure), &[Review], "unsure", "you cannot tell"),
    bind("U backspace", A::Undo, &[Review], "undo", "take back the last verdict"),
    bind("s", A::Skip, &[Review], "skip", "leave this solution for the end of the queue"),
    bind("v", A::Reveal, &[Review], "reveal", "browse the labels and rollouts of the solution just finished"),
    bind("c", A::Note, &[Review], "note", "write a note to go with the next verdict or flag"),
    bind("f", A::Choose(Choice::Flag), &[Review], "flag", "flag a wrong gold, a misread answer or a bad split"),
    bind("o", A::Form(Task::Review), &[Review], "queue", "choose the queue, the reviewer or the seed"),
    bind("enter", A::Open, &[Results], "cases", "list the cases that this cell counts"),
    bind("enter", A::Open, &[Cases], "open", "browse this case"),
    bind("esc", A::Back, &[Cases], "back", "go back to the tables"),
    bind("tab", A::NextStudy(1), &[Results], "next", "the set's next result"),
    bind("backtab", A::NextStudy(-1), &[Results], "", "its previous result"),
    bind("l right", A::Across(1), &[Results], "", "next cell"),
    bind("h left", A::Across(-1), &[Results], "", "previous cell"),
    bind("v", A::Form(Task::Verify), &[Results], "verify", "best of N, with chosen scores"),
    bind("a", A::Form(Task::Audit), &[Results], "audit", "audit any labels or scores against any others"),
    bind("c", A::Form(Task::Compare), &[Results], "compare", "compare models' accuracy on the same problems"),
    bind("e", A::Form(Task::Report), &[Results], "export", "write the set's results as HTML, Markdown, CSV or LaTeX"),
    bind(
        "m",
        A::Choose(Choice::Mark),
        &[Browse, Rollouts],
        "mark",
        "mark this step: then g good, n neutral, b bad or u unsure",
    ),
    bind("l right tab", A::Across(1), &[Browse], "pane", "next pane"),
    bind("h left backtab", A::Across(-1), &[Browse], "", "previous pane"),
    bind("p", A::Prompt, &[Rollouts], "prompt", "show the exact prompt"),
    bind("l right", A::Across(1), &[Rollouts], "next step", "next step"),
    bind("h left", A::Across(-1), &[Rollouts], "", "previous step"),
    bind("J", A::Scroll(3), &[Rollouts], "", "scroll the rollout down"),
    bind("K", A::Scroll(-3), &[Rollouts], "", "scroll the rollout up"),
    bind("i", A::Form(Task::Import), &[Library], "import", "import a file or a public data set"),
    bind("e", A::Form(Task::Export), &[Library], "export", "export this set, or this model"),
    bind("s", A::Form(Task::Generate), &[Browse, Jobs, Library], "generate", "sample solutions to this set's problems"),
    bind("a", A::Form(Task::Annotate), &[Browse, Jobs, Library], "annotate", "label this set's steps by rollouts"),
    bind(
        "T",
        A::Choose(Choice::Train),
        &[Browse, Jobs, Library],
        "train",
        "train a reward model or a policy on this set",
    ),
    bind(
        "S",
        A::Form(Task::Score),
        &[Browse, Jobs, Library],
        "score",
        "score this set's solutions with a reward model",
    ),
    bind("E", A::Form(Task::Eval), &[Browse, Jobs, Library], "", "measure a model's greedy accuracy on this set"),
    bind(
        "A",
        A::Form(Task::Label),
        &[Browse, Jobs, Library],
        "",
        "label by rule, NLI or a judge, or from other labels",
    ),
    bind("r", A::Show(Review), &[Browse], "", "review this set blind"),
    bind("O", A::Order, &[Browse], "", "order the candidates by the next scores"),
    bind("C", A::Choose(Choice::Columns), &[Browse], "", "show or hide a source's column"),
    bind("/", A::Filter, &[Browse], "filter", "filter the problems and their solutions"),
    bind("esc", A::Back, &[Browse], "", "clear the filter, or go back to the screen that led here"),
    bind("L", A::NextLabels, &[Browse], "labels", "show the next source of labels"),
    bind("z", A::Zoom, &[Browse, Rollouts], "zoom", "read the problem, solution and reasons in full"),
    bind("+", A::Form(Task::Extend), &[Browse, Library], "", "extend the labels with more rollouts"),
    bind(
        "o",
        A::Form(Task::Override),
        &[Browse, Rollouts],
        "override",
        "correct the checker on this solution or rollout",
    ),
    bind("=", A::Form(Task::Gold), &[Browse], "", "correct the gold answer"),
    bind("R", A::Form(Task::Regrade), &[Browse, Rollouts, Library], "", "regrade the labels after a correction"),
    bind("n", A::Form(Task::Sample), &[Library], "sample", "make a set of problems drawn at random"),
    bind("t", A::Form(Task::Split), &[Library], "split", "split this set, as into training and test"),
    bind("f", A::Form(Task::Filter), &[Browse, Library], "", "make a set of what matches a filter"),
    bind("M", A::Form(Task::Merge), &[Library], "merge", "merge sets"),
    bind("p", A::Job(server::Action::Pause), &[Jobs], "pause", "pause this job"),
    bind("r", A::Job(server::Action::Resume), &[Jobs], "resume", "resume this job"),
    bind("x", A::Choose(Choice::Cancel), &[Jobs], "cancel", "cancel this job, keeping what it has stored"),
    bind("z", A::Zoom, &[Review, Results, Jobs, Library], "", "read the problem, the log or the settings in full"),
    bind("j down", A::Move(1), &[], "", "down"),
    bind("k up", A::Move(-1), &[], "", "up"),
    bind("ctrl-d pagedown", A::Move(10), &[], "", "down ten"),
    bind("ctrl-u pageup", A::Move(-10), &[], "", "up ten"),
    bind("g home", A::Move(isize::MIN), LISTS, "", "to the top"),
    bind("G end", A::Move(isize::MAX), LISTS, "", "to the bottom"),
    bind("1", A::Show(Browse), &[], "", "Browse"),
    bind("2", A::Show(Review), &[], "", "Review"),
    bind("3", A::Show(Results), &[], "", "Results"),
    bind("4", A::Show(Jobs), &[], "", "Jobs"),
    bind("5", A::Show(Library), &[], "", "Library"),
    bind("]", A::NextTab(1), &[], "", "next screen"),
    bind("[", A::NextTab(-1), &[], "", "previous screen"),
    bind("?", A::Help, &[], "", "this help"),
    bind("ctrl-z", A::Suspend, &[], "", "suspend"),
    bind("q ctrl-c", A::Quit, &[], "", "quit; jobs go on without the terminal"),
];

pub fn bindings(view: View) -> impl Iterator<Item = &'static Binding> {
    BINDINGS.iter().filter(move |binding| binding.views.is_empty() || binding.views.contains(&view))
}

pub fn action(view: View, key: &KeyEvent) -> Option<Action> {
    let name = name(key);
    bindings(view).find(|binding| binding.keys.split(' ').any(|bound| bound == name)).map(|binding| binding.action)
}

/// As the table writes it.
pub fn name(key: &KeyEvent) -> String {
    let plain = match key.code {
        KeyCode::Char(c) => c.to_string(),
        other => format!("{other:?}").to_lowercase(),
    };
    let held = [(KeyModifiers::CONTROL, "ctrl-"), (KeyModifiers::ALT, "alt-")];
    held.iter()
        .filter(|(modifier, _)| key.modifiers.contains(*modifier))
        .map(|(_, prefix)| *prefix)
        .chain([&*plain])
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_key_means_two_things_on_one_screen() {
        for view in LISTS.iter().copied().chain([Review]) {
            let mut seen = std::collections::HashSet::new();
            for key in bindings(view).flat_map(|binding| binding.keys.split(' ')) {
                assert!(seen.insert(key), "{key} in {view:?}");
            }
        }
    }
}
