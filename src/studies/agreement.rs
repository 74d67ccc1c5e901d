//! Agreement between a set's reviewers, and the faults that they flagged.

use anyhow::{Result, ensure};
use serde_json::json;

use super::read::Problems;
use super::{Agreement, CASES, Case, Findings, GoOn, Study};
use crate::analysis::agreement::{self, Votes, votes};
use crate::domain::{Review, SolutionId};
use crate::jobs::select::distinct;
use crate::report::{Cell, Sheet, Table};
use crate::store::Store;

pub struct Voted<'a> {
    spec: &'a Agreement,
    problems: Problems<Vec<(SolutionId, Vec<Review>)>>,
}

impl<'a> Voted<'a> {
    pub fn read(spec: &'a Agreement, store: &Store, go_on: GoOn) -> Result<Self> {
        let problems = Problems::read(store, &spec.set, &spec.scope, go_on, |problem, rows| {
            let mut reviewed = Vec::new();
            for entry in distinct(rows) {
                let reviews = store.reviews(entry.solution)?;
                if !reviews.is_empty() {
                    reviewed
                        .push((SolutionId::of(store.problem_id(&problem.text), store.steps(entry)?.iter()), reviews));
                }
            }
            Ok((!reviewed.is_empty()).then_some(reviewed))
        })?;
        ensure!(!problems.all.is_empty(), "{0} has no reviews yet: `stepherd review {0}` makes some", spec.set);
        Ok(Self { spec, problems })
    }

    pub fn findings(&self, store: &Store) -> Result<Findings> {
        let solutions = || {
            self.problems
                .all
                .iter()
                .flat_map(|problem| problem.value.iter().map(|(_, reviews)| (problem.unit, reviews)))
        };
        let steps = Vec::from_iter(
            solutions().flat_map(|(unit, reviews)| votes(reviews).into_values().map(move |votes| (unit, votes))),
        );
        let found = agreement::agreement(&steps, &self.problems.bootstrap);
        let flags = solutions().flat_map(|(_, reviews)| reviews).filter(|review| review.kind.fault().is_some()).count();
        let lack = if found.steps == 0 { "no step has two reviewers" } else { "the votes have only one class" };
        let overall = [
            vec!["Steps with two reviewers or more".into(), Cell::count(found.steps)],
            vec!["Disputed".into(), Cell::count(found.disputed).opening("disputed")],
            vec!["Krippendorff's α".into(), Cell::ratio(found.alpha).or_else(lack).opening("disputed")],
            vec!["Flags".into(), Cell::count(flags).opening("flags")],
        ];
        let pairs = found.pairs.iter().map(|pair| {
            let key = format!("disputed:{}", pair.reviewers.join(":"));
            let figures =
                [Cell::count(pair.steps), Cell::percent(pair.agreement), Cell::ratio(pair.kappa).or_else("one class")];
            [pair.reviewers.join(", ").into()].into_iter().chain(figures.map(|cell| cell.opening(&key))).collect()
        });
        let tables = vec![
            Table::new("Agreement", &["", "All reviewers"], overall),
            Table::new("By pair", &["Reviewers", "Steps", "Agree, %", "Cohen's κ"], pairs),
        ];
        let note = format!("`stepherd review {} --queue disputed` settles the disputed steps.", self.spec.set);
        let notes = Vec::from_iter((found.disputed > 0).then_some(note));
        let mut figures = serde_json::to_value(&found)?;
        figures["flags"] = json!(flags);
        Ok(Findings {
            figures,
            sheet: Sheet::new(
                Study::Agreement(self.spec.clone()).title(),
                notes,
                tables,
                self.problems.settings(store, [])?,
            ),
        })
    }

    pub fn cases(&self, cell: &str) -> Vec<Case> {
        let counts = |votes: &Votes| {
            let names = |a: &String, b: &String| votes.0[a] != votes.0[b] && cell == format!("disputed:{a}:{b}");
            votes.is_disputed() && cell == "disputed" || votes.0.keys().any(|a| votes.0.keys().any(|b| names(a, b)))
        };
        let mut cases = Vec::new();
        for (problem, (id, reviews)) in
            self.problems.all.iter().flat_map(|problem| problem.value.iter().map(move |one| (problem, one)))
        {
            let flags = reviews
                .iter()
                .filter(|review| cell == "flags" && review.kind.fault().is_some())
                .map(|flag| (flag.step, flag.to_string()));
            let disputes = votes(reviews)
                .into_iter()
                .filter(|(_, votes)| counts(votes))
                .map(|(step, votes)| (step, votes.to_string()));
            cases
                .extend(flags.chain(disputes).map(|(step, note)| self.problems.case(problem, Some((*id, step)), note)));
        }
        cases.truncate(CASES);
        cases
    }
}
