//! CSV and TSV, as spreadsheets and people save them.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::io::{self, Read};

use anyhow::{Result, anyhow, bail, ensure};
use csv::{ByteRecord, ReaderBuilder};
use regex::Regex;
use serde_json::Value;

use super::{Container, Place, Text};
use crate::formats::row::{Row, same_name};
use crate::formats::{Notes, ReadOptions, pattern, schema, value};

/// The header may come after this many rows of titles, less one.
const HEADER_SEARCH_ROWS: usize = 20;

pub struct Table {
    csv: csv::Reader<LineByLine>,
    header: Vec<String>,
    delimiter: u8,
    /// The parser accepts any quoting, so one stray quote would merge rows in silence. This does not.
    well_quoted: Regex,
}

fn parser(delimiter: u8) -> ReaderBuilder {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true);
    builder
}

impl Table {
    pub(super) fn open(text: Text, head: &str, options: &ReadOptions, notes: &mut Notes) -> Result<Self> {
        let (delimiter, titles) = find_header(head, options);
        let mark = format!(r"\x{delimiter:02x}");
        let cell = format!(r#"(?:"(?:[^"]|"")*" *| *(?:[^" \r\n{mark}][^\r\n{mark}]*)?)"#);
        let mut table = Self {
            csv: parser(delimiter).from_reader(LineByLine { text, given: 0, lines_ended: 0, after_cr: false }),
            header: Vec::new(),
            delimiter,
            well_quoted: Regex::new(&format!(r"^[\r\n]*{cell}(?:{mark}{cell})*[\r\n]*$"))?,
        };
        for _ in 0..titles {
            table.next_cells()?;
        }
        notes.add("Passed over # row(s) above the header.", titles);
        let Some((place, header)) = table.next_cells()? else { bail!("the file has no rows") };
        table.header = header.and_then(check_header).map_err(|cause| place.error(cause))?;
        Ok(table)
    }

    /// The next row that is not blank.
    fn next_cells(&mut self) -> Result<Option<(Place, Result<Vec<String>>)>> {
        let mut record = ByteRecord::new();
        self.csv.get_mut().text.spent = 0;
        loop {
            self.csv.get_mut().start_row();
            let more = self.csv.read_byte_record(&mut record);
            let place = self.csv.get_ref().place();
            if !more.map_err(|cause| place.error(cause.into()))? {
                return Ok(None);
            }
            if !record.as_slice().trim_ascii().is_empty() {
                return Ok(Some((place, self.decode(&record))));
            }
        }
    }

    fn decode(&self, record: &ByteRecord) -> Result<Vec<String>> {
        ensure!(
            self.well_quoted.is_match(self.csv.get_ref().text.row_text()?),
            "a quote is not closed, or has text or a space beside it: quote the whole cell, and double the quotes in it"
        );
        record.iter().map(|cell| Ok(str::from_utf8(cell)?.trim().to_owned())).collect()
    }

    fn to_row(&self, cells: &[String]) -> Result<Row> {
        let (found, expected) = (cells.len(), self.header.len());
        let fits = found >= expected && cells[expected..].iter().all(String::is_empty);
        ensure!(
            fits,
            "the header has {expected} cells and this row has {found}: a cell that holds {:?} needs quotes",
            char::from(self.delimiter)
        );
        let total = pattern!(r"(?i)^(?:(?:grand |sub)?totals?|sum):?$").is_match(&cells[0]);
        ensure!(!total, "this is a row of totals, not a problem: remove it");
        Ok(Row { decimal_comma: self.delimiter == b';', ..row(&self.header, cells) })
    }
}

impl Container for Table {
    fn next_row(&mut self) -> Result<Option<(Place, Result<Row>)>> {
        loop {
            match self.next_cells()? {
                // Files that were joined end to end repeat their header.
                Some((_, Ok(cells))) if cells.starts_with(&self.header) => {}
                Some((place, cells)) => return Ok(Some((place, cells.and_then(|cells| self.to_row(&cells))))),
                None => return Ok(None),
            }
        }
    }

    fn progress(&self) -> (u64, u64) {
        self.csv.get_ref().text.progress()
    }
}

/// The delimiter, and the number of rows above the header. The header is the row that names the most known columns.
fn find_header(head: &str, options: &ReadOptions) -> (u8, usize) {
    let known = |cell: &&str| schema::knows(cell) || options.map.iter().any(|map| same_name(&map.column, cell));
    let mut candidates = Vec::new();
    for delimiter in *b",\t;|" {
        let rows = parser(delimiter).from_reader(head.as_bytes()).into_records().map_while(Result::ok);
        let rows = rows.filter(|row| !row.as_slice().trim_ascii().is_empty());
        for (index, row) in rows.take(HEADER_SEARCH_ROWS).enumerate() {
            candidates.push((Reverse(row.iter().filter(known).count()), index, Reverse(row.len()), delimiter));
        }
    }
    let best = candidates.into_iter().min_by_key(|&(known, index, width, _)| (known, index, width));
    best.map_or((b',', 0), |(_, index, _, delimiter)| (delimiter, index))
}

fn check_header(mut header: Vec<String>) -> Result<Vec<String>> {
    while header.pop_if(|name| name.is_empty()).is_some() {}
    let mut names: Vec<_> = header.iter().filter(|name| !name.is_empty()).map(|name| name.to_lowercase()).collect();
    names.sort();
    match names.windows(2).find(|pair| pair[0] == pair[1]) {
        Some(pair) => Err(anyhow!("two columns are called {}: rename one", value::excerpt(&pair[0]))),
        None => Ok(header),
    }
}

/// An empty cell is null, and a column with no name is called by its number.
pub fn row(header: &[String], cells: &[String]) -> Row {
    let field = |(index, (name, cell)): (usize, (&String, &String))| {
        let name = if name.is_empty() { format!("column_{}", index + 1) } else { name.clone() };
        let cell = cell.trim();
        let cell = cell.strip_prefix('\'').filter(|rest| needs_guard(rest)).unwrap_or(cell);
        (name, if cell.is_empty() { Value::Null } else { cell.replace("\r\n", "\n").into() })
    };
    Row::from(header.iter().zip(cells).enumerate().map(field).collect::<serde_json::Map<_, _>>())
}

/// Puts an apostrophe before a cell that a spreadsheet would run or convert. [`row`] takes it off again.
pub fn guard(cell: &str) -> Cow<'_, str> {
    if needs_guard(cell) { format!("'{cell}").into() } else { cell.into() }
}

/// A formula, or digits that would turn into a date, a time, a rounded number or one with other digits.
fn needs_guard(cell: &str) -> bool {
    let cell = cell.trim_start_matches('\'');
    let plain_number = cell.len() <= 11 && pattern!(r"^(?:0|[1-9][0-9]*)(?:\.[0-9]*[1-9])?$").is_match(cell);
    !plain_number && pattern!(r"^(?:[\t\r]|\s*[-=+@＝＋－＠]|[($.]*[0-9][-0-9/:.,eE+%) ]*$)").is_match(cell)
}

/// Gives the parser no more than a line at a time, so that the text of its latest row is known exactly.
struct LineByLine {
    text: Text,
    /// How much of `text.row` the parser has been given.
    given: usize,
    /// Lines before `text.row`.
    lines_ended: usize,
    after_cr: bool,
}

impl LineByLine {
    fn start_row(&mut self) {
        self.lines_ended += self.line_ends(&self.text.row);
        self.after_cr = self.text.row.ends_with(b"\r");
        self.text.row.clear();
        self.given = 0;
    }

    fn place(&self) -> Place {
        let blank = self.text.row.iter().take_while(|byte| is_line_end(byte)).count();
        Place::Line(1 + self.lines_ended + self.line_ends(&self.text.row[..blank]))
    }

    /// CR, LF and CRLF each count once.
    fn line_ends(&self, bytes: &[u8]) -> usize {
        let after_cr = std::iter::once(self.after_cr).chain(bytes.iter().map(|&byte| byte == b'\r'));
        bytes.iter().zip(after_cr).filter(|&(&byte, after_cr)| byte == b'\r' || (byte == b'\n' && !after_cr)).count()
    }
}

fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\r' | b'\n')
}

impl Read for LineByLine {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.given == self.text.row.len() {
            let line = self.text.read_until(|chunk| chunk.iter().position(is_line_end).map(|at| at + 1));
            line.map_err(|cause| io::Error::other(format!("{cause:#}")))?;
        }
        let count = (&self.text.row[self.given..]).read(buffer)?;
        self.given += count;
        Ok(count)
    }
}
