//! Records as a file, with an account of what the format could not hold.

use std::collections::HashSet;
use std::io::{BufWriter, Write};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::container::table;
use super::row::Row;
use super::schema::{self, Context, Labelled};
use super::{ImportFormat, Notes, ReadOptions, loss, value};
use crate::domain::{Record, SolutionId};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum ExportFormat {
    /// A JSON line for each solution, with all its labels, scores and reviews
    Stepherd,
    /// A JSON line for each rollout
    Rollouts,
    /// A JSON line for each review
    Reviews,
    /// Tagged steps in `input`, with signs in `label`
    MathShepherd,
    /// TRL's stepwise supervision
    Trl,
    /// OpenAI's step ratings
    Prm800k,
    /// Steps and the index of the first wrong one
    Processbench,
    /// A conversation with a turn for each step
    Rlhflow,
    /// A table with a row for each solution
    Csv,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Written {
    pub rows: usize,
    /// Each is a sentence with a count.
    pub left_out: Vec<String>,
}

/// `None` where the format cannot state the labels without guessing.
type WriteLabelled = fn(&Labelled) -> Option<Value>;

enum Layout {
    Stepherd,
    Rollouts,
    /// A set may hold a solution many times, but its reviews were made once.
    Reviews {
        written: HashSet<SolutionId>,
    },
    Csv {
        header: Vec<String>,
    },
    OneSource {
        source: String,
        write: WriteLabelled,
        format: ImportFormat,
    },
}

pub struct Writer<W: Write> {
    layout: Layout,
    output: Output<W>,
}

struct Output<W: Write> {
    out: BufWriter<W>,
    rows: usize,
    left_out: Notes,
    /// For reading rows back.
    context: Context,
}

impl<W: Write> Writer<W> {
    /// `labels` and `scores` name the sources that the records hold.
    pub fn new(out: W, format: ExportFormat, labels: &[String], scores: &[String]) -> Result<Self> {
        let one_source = |format: ImportFormat, write: WriteLabelled| match labels {
            [source] => Ok(Layout::OneSource { source: source.clone(), write, format }),
            [] => bail!(
                "{} needs step labels, and the set has none: make some, and name them with --labels",
                format.name()
            ),
            _ => bail!("{} holds one source of labels: choose with --labels from {}", format.name(), labels.join(", ")),
        };
        let layout = match format {
            ExportFormat::Stepherd => Layout::Stepherd,
            ExportFormat::Rollouts => Layout::Rollouts,
            ExportFormat::Reviews => Layout::Reviews { written: HashSet::new() },
            ExportFormat::Csv => Layout::Csv { header: schema::csv::header(labels, scores) },
            ExportFormat::MathShepherd => one_source(ImportFormat::MathShepherd, schema::math_shepherd::write)?,
            ExportFormat::Trl => one_source(ImportFormat::Trl, schema::trl::write)?,
            ExportFormat::Prm800k => one_source(ImportFormat::Prm800k, schema::prm800k::write)?,
            ExportFormat::Processbench => one_source(ImportFormat::Processbench, schema::processbench::write)?,
            ExportFormat::Rlhflow => one_source(ImportFormat::Rlhflow, schema::rlhflow::write)?,
        };
        let context = Context::new(labels.first().map_or("", String::as_str), ReadOptions::default());
        let mut output = Output { out: BufWriter::new(out), rows: 0, left_out: Notes::default(), context };
        if let Layout::Csv { header } = &layout {
            output.out.write_all(&csv_line(header)?)?;
        }
        Ok(Self { layout, output })
    }

    pub fn write(&mut self, record: &Record) -> Result<()> {
        let output = &mut self.output;
        match (&mut self.layout, &record.candidate) {
            (Layout::Rollouts, _) => bail!("a record does not hold its rollouts"),
            (Layout::Stepherd, candidate) => {
                candidate.iter().for_each(|candidate| loss::count_tallies(candidate, &mut output.left_out));
                output.put(&json_line(&schema::stepherd::write(record))?)?;
            }
            (Layout::Csv { header }, _) => {
                let cells = schema::csv::write(record, header);
                output.put_checked(&csv_line(&cells)?, table::row(header, &cells), ImportFormat::Stepherd, record)?;
            }
            (_, None) => output.left_out.add("Left out # problem(s) with no solution.", 1),
            (Layout::Reviews { .. }, Some(candidate)) if candidate.reviews.is_empty() => {
                output.left_out.add("Left out # solution(s) with no review.", 1);
            }
            (Layout::Reviews { written }, Some(_)) if record.solution_id().is_some_and(|id| written.contains(&id)) => {
                output.left_out.add("Left out # repeat(s) of a reviewed solution.", 1);
            }
            (Layout::Reviews { written }, Some(candidate)) => {
                written.extend(record.solution_id());
                for review in &candidate.reviews {
                    output.put(&json_line(&schema::stepherd::write_review(record, candidate, review)?)?)?;
                }
                loss::count(record, &schema::stepherd::kept_by_reviews(record), &mut output.left_out);
            }
            (Layout::OneSource { source, write, format }, Some(candidate)) => {
                let labelling = candidate.labels.get(source);
                match labelling.map(|labelling| write(&Labelled { record, candidate, source, labelling })) {
                    None => output.left_out.add("Left out # solution(s) that the labels do not cover.", 1),
                    Some(None) => {
                        output.left_out.add("Left out # solution(s) with an unknown label that the format needs.", 1)
                    }
                    Some(Some(line)) => {
                        output.put_checked(&json_line(&line)?, value::object(line)?.into(), *format, record)?
                    }
                }
            }
        }
        Ok(())
    }

    /// Whether the format has room for one source's hard labels, and none for the counts behind them.
    pub fn holds_one_source(&self) -> bool {
        matches!(self.layout, Layout::OneSource { .. })
    }

    pub fn leave_out_unsolved(&mut self) {
        let note = "Left out # solution(s) of problems never solved, as training does. `--keep-unsolved` keeps them.";
        self.output.left_out.add(note, 1);
    }

    pub fn finish(mut self) -> Result<Written> {
        self.output.out.flush()?;
        Ok(Written { rows: self.output.rows, left_out: self.output.left_out.sentences() })
    }
}

impl<W: Write> Output<W> {
    fn put(&mut self, line: &[u8]) -> Result<()> {
        self.rows += 1;
        Ok(self.out.write_all(line)?)
    }

    /// Writes `line` unless it would be misread. The account comes from the reader itself, so the two cannot drift.
    fn put_checked(&mut self, line: &[u8], row: Row, format: ImportFormat, record: &Record) -> Result<()> {
        let back = schema::read(format, row, &mut self.context).ok().and_then(|mut records| records.next());
        let Some(back) = back.filter(|back| loss::is_faithful(record, back)) else {
            self.left_out.add("Left out # row(s) whose text would read back as other steps or labels.", 1);
            return Ok(());
        };
        loss::count(record, &back, &mut self.left_out);
        self.put(line)
    }
}

fn json_line(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    Ok(line)
}

fn csv_line(cells: &[String]) -> Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(cells)?;
    Ok(writer.into_inner()?)
}
