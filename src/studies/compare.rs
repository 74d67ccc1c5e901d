//! Several models' solutions to the same problems, each against the first's.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use serde_json::json;

use super::read::{Problems, Read};
use super::{CASES, Case, Compare, Findings, GoOn, Study};
use crate::domain::{Outcome, Provenance};
use crate::jobs::grading::Grader;
use crate::jobs::select::independent;
use crate::report::{Cell, Sheet, Table};
use crate::store::{Key, Store};

pub struct Compared<'a> {
    spec: &'a Compare,
    sets: Vec<Problems<Attempt>>,
    /// For each problem that all the sets have, its place in each.
    shared: Vec<Vec<usize>>,
}

struct Attempt {
    accuracy: f64,
    /// Every solution states an answer of its own accord.
    answers: bool,
}

impl<'a> Compared<'a> {
    pub fn read(spec: &'a Compare, store: &Store, go_on: GoOn) -> Result<Self> {
        let read = |set: &String| {
            Problems::read(store, set, &spec.scope, go_on, |problem, rows| {
                let grader = Grader::new(store, &problem.text, problem.gold.clone());
                let mut outcomes = Vec::new();
                let mut answers = true;
                for entry in independent(rows) {
                    let verdict = grader.verdict(store.steps(entry)?.text(), entry.provenance)?;
                    outcomes.push(f64::from(verdict.outcome == Outcome::Correct));
                    answers &= verdict.answer.is_some() && entry.provenance != Provenance::Prompted;
                }
                let accuracy = outcomes.iter().sum::<f64>() / outcomes.len() as f64;
                Ok(problem.gold.as_ref().map(|_| Attempt { accuracy, answers }))
            })
        };
        let sets = spec.sets.iter().map(read).collect::<Result<Vec<_>>>()?;
        let places = Vec::from_iter(
            sets.iter().map(|set| HashMap::<Key, usize>::from_iter(set.all.iter().map(|one| one.key).zip(0..))),
        );
        let shared = Vec::from_iter(
            sets[0].all.iter().filter_map(|one| places.iter().map(|places| places.get(&one.key).copied()).collect()),
        );
        ensure!(!shared.is_empty(), "{} have no problem with a gold answer in common", spec.sets.join(" and "));
        Ok(Self { spec, sets, shared })
    }

    /// The first set's attempt at each problem, and this set's.
    fn pairs(&self, set: usize) -> impl Iterator<Item = (&Read<Attempt>, &Read<Attempt>)> + Clone {
        self.shared.iter().map(move |places| (&self.sets[0].all[places[0]], &self.sets[set].all[places[set]]))
    }

    pub fn findings(&self, store: &Store) -> Result<Findings> {
        let (mut rows, mut changes, mut accuracies, mut notes) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let (bootstrap, mut settings) = (&self.sets[0].bootstrap, self.sets[0].settings(store, [])?);
        for (index, name) in self.spec.sets.iter().enumerate() {
            let (pairs, origin) = (self.pairs(index), store.set(name)?.info.origin);
            let accuracy = bootstrap.mean(pairs.clone().map(|(first, own)| (first.unit, own.value.accuracy)));
            let gains = pairs.map(|(first, own)| {
                (first.unit, own.value.accuracy - first.value.accuracy, first.value.answers && own.value.answers)
            });
            let change = |all: bool| {
                bootstrap
                    .mean_difference(gains.clone().filter(|gain| all || gain.2).map(|(unit, gain, _)| (unit, gain)))
            };
            let (change, stated, both) = (change(true), change(false), gains.clone().filter(|gain| gain.2).count());
            let [won, lost] = [1.0, -1.0].map(|sign| gains.clone().filter(|gain| sign * gain.1 > 0.0).count());
            rows.push(json!({
                "set": name, "accuracy": accuracy, "change": change, "won": won, "lost": lost,
                "both_answer": both, "change_where_both_answer": stated,
            }));
            accuracies.push(vec![name.clone().into(), Cell::percent(accuracy).opening(format!("missed:{name}"))]);
            notes.extend(self.sets[index].leaks(&self.sets[index].generators(store)?));
            if index > 0 {
                let [to_won, to_lost] = ["won", "lost"].map(|word| format!("{word}:{name}"));
                let stated = Cell {
                    detail: format!("on the {both} problems where both state an answer"),
                    ..Cell::points(stated)
                };
                let cells = [
                    Cell::points(change).opening(&to_won),
                    Cell::count(won).opening(&to_won),
                    Cell::count(lost).opening(to_lost),
                    stated.opening(to_won),
                ];
                changes.push([name.clone().into()].into_iter().chain(cells).collect());
                settings.insert(index, (format!("Set {name}"), origin.settings()));
            }
        }
        let tables = vec![
            Table::new(
                &format!("Accuracy, % of the {} problems in common", self.shared.len()),
                &["Set", "Accuracy"],
                accuracies,
            ),
            Table::new(
                &format!("Paired change from {}", self.spec.sets[0]),
                &["Set", "Points", "Won", "Lost", "Where both answer"],
                changes,
            ),
        ];
        let figures = json!({ "problems": self.shared.len(), "rows": rows, "notes": notes });
        Ok(Findings { figures, sheet: Sheet::new(Study::Compare(self.spec.clone()).title(), notes, tables, settings) })
    }

    pub fn cases(&self, cell: &str) -> Vec<Case> {
        let (kind, name) = cell.split_once(':').unwrap_or_default();
        let Some(set) = self.spec.sets.iter().position(|set| set == name) else { return Vec::new() };
        let case = |(first, own): (&Read<Attempt>, &Read<Attempt>)| {
            let (before, now) = (first.value.accuracy, own.value.accuracy);
            let counts = [("missed", now < 1.0), ("won", now > before), ("lost", now < before)].contains(&(kind, true));
            counts
                .then(|| self.sets[set].case(own, None, format!("{:.0}% → {:.0}% right", 100.0 * before, 100.0 * now)))
        };
        self.pairs(set).filter_map(case).take(CASES).collect()
    }
}
