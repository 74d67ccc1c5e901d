//! Commands that work results out, and write them as tables or as a page.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use super::Run;
use crate::report::{Format, columns};
use crate::server::protocol::{Cases, Examine, Studies};
use crate::studies::{CASES, Case, Findings, Study};

/// A study's own flags, and where its results go.
#[derive(Debug, clap::Args)]
pub struct Shown<S: clap::Args> {
    #[command(flatten)]
    pub spec: S,
    /// List what one cell counts, in place of the tables
    #[arg(long, value_name = "CELL", conflicts_with_all = ["format", "output"])]
    cases: Option<String>,
    #[command(flatten)]
    to: Destination,
}

#[derive(Debug, Default, clap::Args)]
pub struct Destination {
    /// [default: by the file's ending, else text]
    #[arg(long, value_name = "F")]
    format: Option<Format>,
    /// Write here, whole or not at all [default: stdout]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Debug, clap::Args)]
pub struct Report {
    pub set: String,
    #[command(flatten)]
    to: Destination,
}

impl<S: clap::Args> Shown<S> {
    pub fn run(self, study: fn(S) -> Study, run: &Run) -> Result<()> {
        let study = study(self.spec);
        let Some(cell) = self.cases else {
            let Findings { figures, sheet } = run.ask(Examine { study })?;
            return self.to.write(&figures, &[sheet], run);
        };
        let cases = run.ask(Cases { study, cell })?;
        if cases.len() == CASES {
            run.console.note(&format!("Only the first {CASES} cases are listed."));
        }
        let row = |Case { member, problem, place, note, .. }: &Case| {
            let place =
                place.map_or(format!("problem {}", member + 1), |(id, step)| format!("{} {step}", id.0.short()));
            vec![place, note.clone(), problem.chars().take(60).collect()]
        };
        run.report(&cases, |cases| columns(&Vec::from_iter(cases.iter().map(row))))
    }
}

pub fn report(Report { set, to }: Report, run: &Run) -> Result<()> {
    let mut all = Vec::new();
    for study in run.ask(Studies { set: set.clone() })? {
        let title = study.title();
        match run.ask(Examine { study }) {
            Ok(findings) => all.push(findings),
            Err(error) => run.console.note(&format!("Left out {title}: {error:#}")),
        }
    }
    ensure!(!all.is_empty(), "{set} has no results to report");
    to.write_all(&all, run)
}

impl Destination {
    pub fn file(path: PathBuf) -> Self {
        Self { format: None, output: Some(path) }
    }

    /// In JSON, each one's figures stand under its title.
    pub fn write_all(&self, all: &[Findings], run: &Run) -> Result<()> {
        let mut figures = serde_json::Map::new();
        for Findings { figures: own, sheet } in all {
            let titles =
                [sheet.title.clone()].into_iter().chain((2..).map(|again| format!("{} ({again})", sheet.title)));
            let free = titles.into_iter().find(|title| !figures.contains_key(title));
            figures.extend(free.map(|title| (title, own.clone())));
        }
        self.write(&figures.into(), &Vec::from_iter(all.iter().map(|one| one.sheet.clone())), run)
    }

    fn write(&self, figures: &serde_json::Value, sheets: &[crate::report::Sheet], run: &Run) -> Result<()> {
        let ending = self.output.as_ref().and_then(|path| Format::from_str(path.extension()?.to_str()?, true).ok());
        let text = self.format.or(ending).unwrap_or(Format::Text).render(sheets)?;
        let Some(path) = &self.output else { return run.report(figures, |_| text) };
        crate::disk::replace(path, |file| Ok(file.write_all(text.as_bytes())?))?;
        run.report(figures, |_| format!("Wrote {}.", path.display()))
    }
}
