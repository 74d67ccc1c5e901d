//! The studies of a set, the one on screen, and the cases of one of its cells. They are worked out in the background.

use std::thread::JoinHandle;

use anyhow::{Context, Result, anyhow};

use super::browse::moved;
use crate::report::{Cell, Sheet};
use crate::server::protocol::{Ask, Cases, Examine, Studies};
use crate::server::{Client, Hangup, Place};
use crate::studies::{Case, Study};

#[derive(Default)]
pub struct Results {
    set: String,
    pub studies: Vec<Study>,
    pub at: usize,
    /// Or why there is none.
    pub sheet: Option<Result<Sheet, String>>,
    /// Among the rows of all the tables, and among that row's cells after its name.
    pub row: usize,
    column: usize,
    pub cases: Vec<Case>,
    pub case_row: usize,
    /// A newer request replaces it.
    waiting: Option<JoinHandle<Result<Reply>>>,
    /// A request that is replaced by another is called off, so that it does not keep the cores busy.
    hangup: Option<Hangup>,
}

enum Reply {
    Studies(Vec<Study>),
    Sheet(Result<Sheet, String>),
    Cases(Vec<Case>),
}

impl Results {
    /// Works the set's results out afresh, and keeps the place if it is the same set.
    pub fn list(&mut self, set: String, place: &Place) {
        if set != self.set {
            *self = Self { set: set.clone(), ..Self::default() };
        }
        self.ask(place, Studies { set }, |studies| studies.map(Reply::Studies));
    }

    /// It takes the place of one with the same title.
    pub fn add(&mut self, study: Study, place: &Place) {
        self.studies.retain(|old| old.title() != study.title());
        self.studies.push(study);
        self.at = self.studies.len() - 1;
        self.turn(0, place);
    }

    pub fn turn(&mut self, by: isize, place: &Place) {
        self.at = (self.at as isize + by).rem_euclid(self.studies.len().max(1) as isize) as usize;
        (self.sheet, self.row, self.column) = (None, 0, 0);
        self.examine(place);
    }

    pub fn open_cell(&mut self, place: &Place) -> Result<()> {
        let cell = self.cell().and_then(|cell| cell.cases.clone()).context("there is no figure here")?;
        self.ask(place, Cases { study: self.studies[self.at].clone(), cell }, |cases| cases.map(Reply::Cases));
        Ok(())
    }

    pub fn is_waiting(&self) -> bool {
        self.waiting.is_some()
    }

    /// Takes in a reply, if there is one. Says whether it is a cell's cases.
    pub fn poll(&mut self, place: &Place) -> Result<bool> {
        let Some(thread) = self.waiting.take_if(|thread| thread.is_finished()) else { return Ok(false) };
        self.hangup = None;
        match thread.join().unwrap_or_else(|_| Err(anyhow!("the request hit a bug")))? {
            Reply::Studies(all) => {
                let new = all.into_iter().filter(|study| self.studies.iter().all(|old| old.title() != study.title()));
                self.studies.extend(Vec::from_iter(new));
                self.examine(place);
            }
            Reply::Sheet(sheet) => {
                self.sheet = Some(sheet);
                self.move_by(0, 0);
            }
            Reply::Cases(cases) => {
                (self.cases, self.case_row) = (cases, 0);
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn move_by(&mut self, rows: isize, columns: isize) {
        self.row = moved(self.row, rows, self.rows().count());
        if columns != 0 {
            let cells = self.rows().nth(self.row).map_or(0, |row| row.len() - 1);
            self.column = moved(self.column() - 1, columns, cells);
        }
    }

    /// The selected cell's place in its row, whose name is at 0.
    pub fn column(&self) -> usize {
        (self.column + 1).min(self.rows().nth(self.row).map_or(1, |row| row.len() - 1))
    }

    pub fn cell(&self) -> Option<&Cell> {
        self.rows().nth(self.row)?.get(self.column())
    }

    /// Those that the study on screen judges.
    pub fn labels(&self) -> Option<String> {
        if let Study::Audit(audit) = self.studies.get(self.at)? {
            audit.labels.first().or(audit.against.as_ref()).cloned()
        } else {
            None
        }
    }

    fn rows(&self) -> impl Iterator<Item = &Vec<Cell>> {
        self.sheet.iter().flatten().flat_map(|sheet| &sheet.tables).flat_map(|table| &table.rows)
    }

    fn examine(&mut self, place: &Place) {
        if let Some(study) = self.studies.get(self.at).cloned() {
            self.ask(place, Examine { study }, |found| {
                Ok(Reply::Sheet(found.map(|found| found.sheet).map_err(|error| format!("{error:#}"))))
            });
        }
    }

    fn ask<A: Ask + Send + 'static>(&mut self, place: &Place, request: A, wrap: fn(Result<A::Reply>) -> Result<Reply>) {
        let client = Client::connect(place);
        self.hangup = client.as_ref().ok().and_then(|client| client.hangup().ok());
        self.waiting = Some(std::thread::spawn(move || wrap(client?.ask(request))));
    }
}
