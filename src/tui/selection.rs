//! What is selected on each screen, and which commands make sense for it.

use super::App;
use super::action::{Action, Choice, View};
use super::browse::Pane;
use super::forms::Task;
use super::search::Sought;
use crate::analysis::group_answers;
use crate::domain::{Candidate, Graded, Item, Kind, SourceInfo};
use crate::server::{self, JobState};

impl App {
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
        if item.kind == Kind::Set {
            Some(item.name)
        } else {
            item.origin.set().or_else(|| Some(&*imported_with()?.name))
        }
    }

    pub(super) fn labels_in_view(&self) -> Option<&SourceInfo> {
        let name = self.item().map_or(self.browse.labels(), |item| (item.kind == Kind::Labels).then_some(item.name))?;
        self.catalogue.labels.iter().find(|source| source.name == name)
    }

    /// The selected step's rollouts, by answer.
    pub(super) fn rollout_groups(&self) -> Vec<Vec<&Graded>> {
        let rollouts = self.browse.explanation.as_ref().map_or(&[][..], |explanation| &explanation.rollouts);
        let groups = group_answers(rollouts.iter().map(|graded| &graded.verdict));
        groups.into_iter().map(|group| group.into_iter().map(|index| &rollouts[index]).collect()).collect()
    }

    pub(super) fn rollout(&self) -> Option<&Graded> {
        match (self.view, &self.trying) {
            (View::Trial, Some(trying)) => trying.rollouts().get(trying.row),
            (View::Rollouts, _) => self.rollout_groups().concat().get(self.rollout_row).copied(),
            _ => None,
        }
    }

    /// The problem's other candidates: those that end otherwise first, and then those that part from it latest.
    pub(super) fn rivals(&self) -> Vec<&Candidate> {
        let Some(own) = self.browse.solution() else { return Vec::new() };
        let all = self.browse.records.iter().filter_map(|record| record.candidate.as_ref());
        let mut rivals = Vec::from_iter(all.filter(|other| other.steps.iter().ne(own.steps.iter())));
        let outcome = |one: &Candidate| one.verdict.as_ref().map(|verdict| verdict.outcome);
        rivals.sort_by_key(|other| {
            (outcome(other) == outcome(own), std::cmp::Reverse(other.steps.shared_with(&own.steps)))
        });
        rivals
    }

    /// As it is written, with its LaTeX.
    pub(super) fn selected_text(&self) -> Option<String> {
        let step = |number: usize| self.browse.solution()?.steps.iter().nth(number.checked_sub(1)?);
        let problem = || self.browse.record().map(|record| &*record.problem);
        match (self.view, self.browse.pane) {
            (View::Browse, Pane::Problems) => problem().map(str::to_owned),
            (View::Browse, Pane::Steps) => step(self.browse.step()).or_else(problem).map(str::to_owned),
            (View::Browse | View::Compare, _) => {
                self.browse.solution().map(|solution| solution.steps.text().to_owned())
            }
            (View::Rollouts | View::Trial, _) => self.rollout().map(|one| one.rollout.text.clone()),
            (View::Review, _) => self.review.shown().map(|shown| shown.steps[shown.step - 1].clone()),
            (View::Results, _) => self.results.cell().map(|cell| cell.full()),
            (View::Cases, _) => self.results.cases.get(self.results.case_row).map(|case| case.problem.clone()),
            (View::Jobs, _) => self.job().map(|_| self.jobs.log.join("\n")),
            (View::Library, _) => self.item().map(|item| item.name.to_owned()),
        }
    }

    /// Whether the footer should name it now. A key that is left out still works, or says why it cannot.
    pub(super) fn offers(&self, action: Action) -> bool {
        let (solved, labelled) = (self.browse.solution().is_some(), self.browse.labelling().is_some());
        let state = self.job().map(|job| job.state);
        match (self.view, action) {
            (View::Browse, Action::Open | Action::NextLabels | Action::Jump(Sought::Error)) => labelled,
            (View::Browse, Action::Form(Task::Generate)) => !solved,
            (View::Browse, Action::Form(Task::Annotate)) => solved && !labelled,
            (View::Browse, Action::Filter) => true,
            (View::Browse, _) => solved,
            (_, Action::Keep) => self.rollout().is_some(),
            (View::Review, Action::Reveal) => self.review.finished.is_some(),
            (View::Review, Action::Undo | Action::Form(_)) => true,
            (View::Review, _) => self.review.shown().is_some(),
            (View::Results, Action::Open) => self.results.cell().is_some_and(|cell| cell.cases.is_some()),
            (View::Jobs, Action::Open) => state.is_some(),
            (_, Action::Job(server::Action::Pause)) => state.is_some_and(JobState::is_active),
            (_, Action::Job(_)) => matches!(state, Some(JobState::Paused | JobState::Failed)),
            (_, Action::Choose(Choice::Cancel)) => state.is_some_and(JobState::is_open),
            _ => true,
        }
    }
}
