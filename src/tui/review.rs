//! Where a reviewer is in their queue.

use anyhow::{Context, Result};

use super::link::Link;
use crate::domain::{Judgement, ReviewKind, SolutionId};
use crate::server::protocol::{Blind, Judge, NextReview, QueueKind, ReviewProgress, Session, Turn};

#[derive(Default)]
pub struct Review {
    pub session: Session,
    pub turn: Option<Turn>,
    /// Judged in this queue.
    pub steps: usize,
    pub solutions: usize,
    /// It goes with the next verdict or flag.
    pub note: Option<String>,
    /// Lines away from the step in hand.
    pub scroll: isize,
    /// The problem, solution and step at which the last solution was finished. Only that one can be revealed.
    pub finished: Option<(u32, SolutionId, usize)>,
    /// What undo goes back to, oldest first.
    history: Vec<Blind>,
}

impl Review {
    /// Goes on from where the reviewer left this queue.
    pub fn begin(&mut self, link: &mut Link, session: Session) -> Result<()> {
        let turn = Some(link.ask(NextReview { session: session.clone(), from: None })?);
        let [steps, solutions] = link.ask(ReviewProgress { session: session.clone() })?;
        let place = |session: &Session| (session.queue_name(), session.set.clone(), session.reviewer.clone());
        let earlier = if place(&session) == place(&self.session) { std::mem::take(self) } else { Self::default() };
        *self = Self { session, turn, steps, solutions, ..earlier };
        Ok(())
    }

    pub fn shown(&self) -> Option<&Blind> {
        if let Some(Turn::Step(shown)) = &self.turn { Some(shown) } else { None }
    }

    pub fn is_searching(&self) -> bool {
        matches!(self.turn, Some(Turn::Searching(_)))
    }

    pub fn search_on(&mut self, link: &mut Link) -> Result<()> {
        if let Some(Turn::Searching(position)) = self.turn { self.go(link, position) } else { Ok(()) }
    }

    pub fn judge(&mut self, link: &mut Link, verdict: Judgement) -> Result<()> {
        let shown = self.in_hand()?;
        let kind =
            if self.session.queue == QueueKind::Disputed { ReviewKind::Adjudication } else { ReviewKind::Verdict };
        self.send(link, &shown, verdict, kind)?;
        (self.steps, self.solutions) = (self.steps + 1, self.solutions + usize::from(self.starts(&shown)));
        self.history.push(shown.clone());
        self.go(link, shown.position)?;
        if self.shown().is_none_or(|next| next.solution != shown.solution) {
            self.finished = Some((shown.member, shown.solution, shown.step));
        }
        Ok(())
    }

    /// Gives what to tell the reviewer.
    pub fn flag(&mut self, link: &mut Link, kind: ReviewKind) -> Result<String> {
        self.send(link, &self.in_hand()?, Judgement::Unsure, kind)?;
        Ok(format!("Flagged {}. Results (3) lists the flags.", kind.fault().unwrap_or_default()))
    }

    pub fn undo(&mut self, link: &mut Link) -> Result<()> {
        let last = self.history.pop().context("there is nothing to undo")?;
        self.send(link, &last, Judgement::Unsure, ReviewKind::Withdrawal)?;
        (self.steps, self.solutions) =
            (self.steps.saturating_sub(1), self.solutions.saturating_sub(self.starts(&last).into()));
        self.finished.take_if(|(_, solution, _)| *solution == last.solution);
        self.go(link, last.position)
    }

    pub fn skip(&mut self, link: &mut Link) -> Result<()> {
        self.go(link, self.in_hand()?.position + 1)
    }

    /// Whether this step is the first of its solution to be judged since the queue was opened.
    fn starts(&self, shown: &Blind) -> bool {
        self.history.last().map_or(shown.verdicts.iter().all(Option::is_none), |last| last.solution != shown.solution)
    }

    fn in_hand(&self) -> Result<Blind> {
        self.shown().cloned().context("there is no step to review")
    }

    fn send(&mut self, link: &mut Link, shown: &Blind, verdict: Judgement, kind: ReviewKind) -> Result<()> {
        let (session, note) = (self.session.clone(), self.note.clone());
        link.ask(Judge { session, solution: shown.solution, step: shown.step, verdict, kind, note })?;
        self.note = None;
        Ok(())
    }

    fn go(&mut self, link: &mut Link, position: u32) -> Result<()> {
        // Cleared first, so that after a failure no key can judge a step that is out of date.
        (self.turn, self.scroll) = (None, 0);
        self.turn = Some(link.ask(NextReview { session: self.session.clone(), from: Some(position) })?);
        Ok(())
    }
}
