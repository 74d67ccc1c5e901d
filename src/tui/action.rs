//! What keys, clicks and the palette ask for.

use serde::{Deserialize, Serialize};

use super::forms::Task;
use super::search::Sought;
use crate::domain::{Judgement, ReviewKind};
use crate::server::{self, protocol::Sort};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum View {
    Browse,
    Rollouts,
    Trial,
    Compare,
    Review,
    Results,
    Cases,
    Jobs,
    Library,
}

impl View {
    pub const TABS: [Self; 5] = [Self::Browse, Self::Review, Self::Results, Self::Jobs, Self::Library];

    /// The tab that it belongs to.
    pub fn tab(self) -> Self {
        match self {
            Self::Rollouts | Self::Trial | Self::Compare => Self::Browse,
            Self::Cases => Self::Results,
            tab => tab,
        }
    }
}

/// A question that the next key answers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Choice {
    Mark,
    Train,
    Flag,
    Columns,
    Sort,
    Cancel,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    /// By this many rows.
    Move(isize),
    /// To the next or previous pane, step, side, candidate or cell.
    Across(isize),
    Scroll(isize),
    /// To the next or previous result, or the other way of comparing.
    Turn(isize),
    Show(View),
    NextTab(isize),
    /// To the set's problem of this number, from 0.
    GoTo(u32),
    Jump(Sought),
    Open,
    Back,
    Choose(Choice),
    Judge(Judgement),
    Flag(ReviewKind),
    Note,
    Undo,
    Skip,
    Reveal,
    Filter,
    SaveFilter,
    Sort(Option<Sort>),
    NextLabels,
    Order,
    /// Shows or hides one of the sources' columns.
    Column(usize),
    Edit {
        inserts: bool,
    },
    More,
    Keep,
    Compare,
    Zoom,
    Prompt,
    Source,
    Copy,
    Theme,
    Form(Task),
    Job(server::Action),
    Palette,
    Help,
    Nothing,
    Suspend,
    Quit,
}
