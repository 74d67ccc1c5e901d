//! Review queues. The reply holds a solution's text and the reviewer's own verdicts, so a screen has nothing to leak.

use std::time::Instant;

use anyhow::{Result, ensure};
use jiff::Timestamp;

use super::browse::SLICE;
use super::{Answer, Named, Outlet, Workspace};
use crate::analysis::agreement::votes;
use crate::domain::{Candidate, Digest, Judgement, Record, Review, ReviewKind, SolutionId, standing};
use crate::jobs::grading::graded_record;
use crate::jobs::select::Sieve;
use crate::server::protocol::{Blind, Judge, NextReview, QueueKind, ReviewProgress, Session, Shown, Turn};
use crate::store::Store;

/// A score in this range is near a toss of a coin, and a soft label at most this high rests on few successes.
const DOUBTFUL: std::ops::RangeInclusive<f64> = 0.35..=0.65;
const RARE: f64 = 0.25;

impl Answer for Shown {
    fn answer(self, workspace: &Workspace, _: &Outlet) -> Result<()> {
        self.solutions.into_iter().try_for_each(|solution| workspace.store.mark_shown(solution))
    }
}

impl Answer for Judge {
    fn answer(self, workspace: &Workspace, _: &Outlet) -> Result<()> {
        let Self { session, solution, step, verdict, kind, note } = self;
        let solution = workspace.act(|store| Named::find(store, &solution.0.to_string()))?;
        solution.check_step(step, 1)?;
        let reviewer = session.reviewer()?.to_owned();
        let blind = session.is_blind(&workspace.store, solution.id)?;
        let review = Review {
            step,
            verdict,
            reviewer,
            time: Timestamp::now(),
            note,
            queue: Some(session.queue_name()),
            blind,
            kind,
        };
        workspace.store.add_review(solution.key, review)
    }
}

impl Answer for ReviewProgress {
    fn answer(self, workspace: &Workspace, _: &Outlet) -> Result<[usize; 2]> {
        let (queue, reviewer) = (Some(self.session.queue_name()), self.session.reviewer()?);
        let counts = workspace.view()?.all_reviews()?.into_values().map(|reviews| {
            standing(&reviews).iter().filter(|review| review.reviewer == reviewer && review.queue == queue).count()
        });
        Ok(counts.fold([0, 0], |[steps, solutions], count| [steps + count, solutions + usize::from(count > 0)]))
    }
}

impl Answer for NextReview {
    /// The set is gone through twice in one seeded order. The second time takes what was skipped.
    ///
    /// A solution whose labels were seen keeps its place. People look at errors, so the rest would be a biased sample.
    fn answer(self, workspace: &Workspace, _: &Outlet) -> Result<Turn> {
        let (store, session, started) = (workspace.view()?, &self.session, Instant::now());
        let (set, reviewer) = (store.set_with_solutions(&session.set)?, session.reviewer()?);
        let (sieve, sources) = (Sieve::new(&store, session.filter.as_ref())?, store.all_sources()?);
        let mut order = Vec::from_iter(0..set.rows);
        fastrand::Rng::with_seed(session.seed).shuffle(&mut order);
        let cursor = Digest::of([reviewer, &session.set, &session.queue_name()]);
        let first = self.from.map_or_else(|| workspace.store.cursor(cursor), Ok)?;
        for position in first..2 * set.rows {
            if position > first && started.elapsed() > SLICE {
                return Ok(Turn::Searching(position));
            }
            let row = store.row(&set, order[(position % set.rows) as usize])?;
            let record = graded_record(&store, &row, &sources)?;
            let (Some(id), Some(candidate)) = (record.solution_id(), &record.candidate) else { continue };
            let blind = session.is_blind(&workspace.store, id)?;
            let Some(step) = session.next_step(candidate).filter(|_| session.wants(candidate)) else {
                continue;
            };
            if sieve.passes(&row)? {
                workspace.store.set_cursor(cursor, position)?;
                return Ok(Turn::Step(Box::new(session.shown(record, row.member, position, step, blind))));
            }
        }
        // Whatever was skipped twice comes round again the next time.
        workspace.store.set_cursor(cursor, 0).map(|()| Turn::Done)
    }
}

impl Session {
    fn reviewer(&self) -> Result<&str> {
        let name = self.reviewer.as_deref().unwrap_or_default();
        ensure!(!name.trim().is_empty(), "a review needs a name: pass --reviewer NAME");
        Ok(name)
    }

    fn is_blind(&self, store: &Store, solution: SolutionId) -> Result<bool> {
        Ok(self.queue != QueueKind::Disputed && !store.was_shown(self.reviewer()?, solution)?)
    }

    fn wants(&self, candidate: &Candidate) -> bool {
        let labels = || candidate.labels.values().map(|labels| Vec::from_iter(labels.labels()));
        match self.queue {
            QueueKind::Random | QueueKind::Disputed => true,
            QueueKind::Uncertain => {
                labels().flatten().flatten().any(|label| label.hard && label.soft.is_some_and(|soft| soft <= RARE))
                    || candidate.step_scores().flatten().any(|score| DOUBTFUL.contains(score))
            }
            QueueKind::Disagree => candidate.disagreements().next().is_some(),
        }
    }

    /// The number of the step to judge. `None` if the reviewer has got to the solution's first error, or its end.
    fn next_step(&self, candidate: &Candidate) -> Option<usize> {
        let standing = standing(&candidate.reviews);
        if self.queue == QueueKind::Disputed {
            let is_settled =
                |step| standing.iter().any(|review| review.step == step && review.kind == ReviewKind::Adjudication);
            return votes(&candidate.reviews)
                .into_iter()
                .find(|(step, votes)| votes.is_disputed() && !is_settled(*step))
                .map(|(step, _)| step);
        }
        let mut own = self
            .own_verdicts(candidate)
            .into_iter()
            .zip(1..)
            .take_while(|(verdict, _)| *verdict != Some(Judgement::Bad));
        own.find(|(verdict, _)| verdict.is_none()).map(|(_, step)| step)
    }

    fn own_verdicts(&self, candidate: &Candidate) -> Vec<Option<Judgement>> {
        let own = standing(candidate.reviews.iter().filter(|review| Some(&review.reviewer) == self.reviewer.as_ref()));
        (1..=candidate.steps.len())
            .map(|step| own.iter().rfind(|review| review.step == step).map(|review| review.verdict))
            .collect()
    }

    fn shown(&self, record: Record, member: u32, position: u32, step: usize, blind: bool) -> Blind {
        let (solution, candidate) = record.solution_id().zip(record.candidate).expect("only a solution is reviewed");
        let others = standing(&candidate.reviews)
            .into_iter()
            .filter(|review| self.queue == QueueKind::Disputed && review.step == step);
        Blind {
            votes: others.map(ToString::to_string).collect(),
            verdicts: self.own_verdicts(&candidate),
            steps: candidate.steps.iter().map(str::to_owned).collect(),
            problem: record.problem,
            gold: record.gold,
            solution,
            member,
            position,
            step,
            blind,
        }
    }
}
