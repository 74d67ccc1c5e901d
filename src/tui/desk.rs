//! Where the user left the workbench, so that it opens there.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::App;
use super::action::{Action, View};
use super::browse::Pane;
use super::maths::Maths;
use crate::domain::{Kind, Record, SolutionId};
use crate::filter::Filter;
use crate::server::protocol::{LeaveDesk, OpenDesk, Session, Sort};

/// The most that closing the terminal can lose.
const SAVING: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
struct Desk {
    view: View,
    set: Option<String>,
    member: Option<u32>,
    place: Option<(SolutionId, usize)>,
    pane: Pane,
    filter: Option<Filter>,
    sort: Option<Sort>,
    labels: Option<String>,
    order: Option<String>,
    hidden: BTreeSet<String>,
    maths: Maths,
    session: Session,
}

/// What the server was last told, and when. Each person has a desk of their own.
pub struct Keeper {
    person: String,
    told: serde_json::Value,
    at: Instant,
}

impl App {
    /// From here on the place is kept. Unless the workbench was opened on a review, it goes back to the last one.
    pub fn reopen(&mut self) -> Result<()> {
        let person = crate::cli::default_reviewer();
        let told;
        (told, self.saved_filters) = self.link.ask(OpenDesk { reviewer: person.clone() })?;
        let told = told.unwrap_or_default();
        if let Some(desk) = Desk::deserialize(&told).ok().filter(|_| self.view == View::Browse) {
            // What it names may have been removed since, and then the workbench opens as near as it can.
            self.go_back(desk).ok();
        }
        self.keeper = Some(Keeper { person, told, at: Instant::now() });
        Ok(())
    }

    fn go_back(&mut self, desk: Desk) -> Result<()> {
        self.maths = desk.maths;
        if desk.set.is_none_or(|set| self.show_set(&set).is_none()) {
            return Ok(());
        }
        let exists = |kind, name: &String| self.catalogue.item(kind, name).is_some();
        self.browse.chosen_labels = desk.labels.filter(|name| exists(Kind::Labels, name));
        self.browse.order = desk.order.filter(|name| exists(Kind::Scores, name));
        self.browse.hidden = desk.hidden;
        // Only where its screen comes back too, which shows whose name the verdicts will go under.
        if desk.view == View::Review {
            self.review.session = desk.session;
        }
        // Before anything that can fail, since a reviewer must not be dropped among the labels.
        self.act(Action::Show(desk.view))?;
        self.browse.search(&mut self.link, desk.filter, desk.sort)?;
        let shown = (0..self.browse.problems()).find(|&index| self.browse.member(index) == desk.member);
        shown.map_or(Ok(()), |index| self.browse.go_to(&mut self.link, index, desk.place))?;
        self.browse.pane = desk.pane;
        Ok(())
    }

    /// Stores the place if it has changed, and unless this is the `last` time, not too often.
    pub fn leave_desk(&mut self, last: bool) {
        let Some(keeper) = self.keeper.as_mut().filter(|keeper| last || keeper.at.elapsed() >= SAVING) else { return };
        let browse = &self.browse;
        let desk = serde_json::json!(Desk {
            view: self.view.tab(),
            set: browse.set.as_ref().map(|set| set.name.clone()),
            member: browse.member(browse.problem),
            place: browse.record().and_then(Record::solution_id).map(|id| (id, browse.step())),
            pane: browse.pane,
            filter: browse.filter().cloned(),
            sort: browse.sort(),
            labels: browse.chosen_labels.clone(),
            order: browse.order.clone(),
            hidden: browse.hidden.clone(),
            maths: self.maths,
            session: self.review.session.clone(),
        });
        if desk != keeper.told {
            // A server that has gone is reported by the next read.
            self.link.ask(LeaveDesk { reviewer: keeper.person.clone(), desk: desk.clone() }).ok();
            (keeper.told, keeper.at) = (desk, Instant::now());
        }
    }
}
