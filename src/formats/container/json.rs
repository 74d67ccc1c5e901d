//! JSON Lines, a JSON array, or indented objects one after another.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, bail, ensure};
use serde_json::Value;
use serde_json::value::RawValue;

use super::{Container, Place, Text};
use crate::formats::row::Row;
use crate::formats::{pattern, too_deep, value};

pub struct Json {
    text: Text,
    layout: Layout,
    /// The line that the next byte is on.
    line: usize,
    rows: usize,
    in_array: bool,
}

enum Layout {
    /// A bad row ends with its line, so it can be skipped whatever is wrong with it.
    Lines,
    /// A row ends where its brackets close.
    Brackets,
}

impl Json {
    pub(super) fn new(text: Text, head: &str) -> Self {
        let spread = pattern!(r"^\s*(?:[^\s{].*\n\s*)?(?:\[|\{\s*\n)|^[^\n]*\}\r\{").is_match(head);
        Self { text, layout: if spread { Layout::Brackets } else { Layout::Lines }, line: 1, rows: 0, in_array: false }
    }

    fn frame_line(&mut self) -> Result<Option<Place>> {
        loop {
            self.text.row.clear();
            if !self.text.read_line()? {
                return Ok(None);
            }
            self.line += 1;
            if !self.text.row.trim_ascii().is_empty() {
                return Ok(Some(Place::Line(self.line - 1)));
            }
        }
    }

    fn frame_brackets(&mut self) -> Result<Option<Place>> {
        self.text.row.clear();
        let (line, in_array) = (&mut self.line, &mut self.in_array);
        let more = self.text.read_until(|chunk| {
            chunk.iter().position(|&byte| {
                match byte {
                    b'\n' => *line += 1,
                    b'[' if !*in_array => *in_array = true,
                    b']' if *in_array => *in_array = false,
                    b',' | b' ' | b'\t' | b'\r' => {}
                    _ => return true,
                }
                false
            })
        })?;
        if !more {
            ensure!(!self.in_array, "the file ends before its closing `]`: it is cut short");
            return Ok(None);
        }
        self.text.row.clear();
        let mut brackets = Brackets::default();
        let closed =
            self.text.read_until(|chunk| chunk.iter().enumerate().find_map(|(at, &byte)| brackets.end(at, byte)))?;
        ensure!(closed, "the file ends inside this row: it is cut short, or a quote or bracket is not closed");
        self.rows += 1;
        let place = Place::Item { line: self.line, row: self.rows };
        self.line += brackets.lines;
        Ok(Some(place))
    }
}

/// Follows one value far enough to see where it ends.
#[derive(Default)]
struct Brackets {
    depth: usize,
    in_string: bool,
    escaped: bool,
    lines: usize,
}

impl Brackets {
    /// Where the value ends, if the byte at `at` settles that.
    fn end(&mut self, at: usize, byte: u8) -> Option<usize> {
        match byte {
            _ if self.escaped => self.escaped = false,
            b'"' => self.in_string = !self.in_string,
            _ if self.in_string => self.escaped = byte == b'\\',
            b',' | b']' | b'\n' if self.depth == 0 => return Some(at),
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' if self.depth <= 1 => return Some(at + 1),
            b'}' | b']' => self.depth -= 1,
            _ => {}
        }
        self.lines += usize::from(byte == b'\n');
        None
    }
}

impl Container for Json {
    fn next_row(&mut self) -> Result<Option<(Place, Result<Row>)>> {
        self.text.spent = 0;
        let place = match self.layout {
            Layout::Lines => self.frame_line(),
            Layout::Brackets => self.frame_brackets(),
        };
        let place = place.map_err(|cause| Place::Line(self.line).error(cause))?;
        Ok(place.map(|place| (place, self.text.row_text().and_then(parse))))
    }

    fn progress(&self) -> (u64, u64) {
        self.text.progress()
    }
}

fn parse(text: &str) -> Result<Row> {
    // Files that were joined end to end keep their byte-order marks.
    let text = text.trim_start_matches('\u{feff}').trim_end();
    let mut row = match serde_json::from_str(text).map_err(|error| explain(&error, text))? {
        Value::Object(fields) => Row::from(fields),
        other => bail!(value::unexpected(&other, "an object with named fields")),
    };
    if row.fields.values().any(Value::is_f64) {
        for (column, written) in serde_json::from_str::<BTreeMap<String, &RawValue>>(text)? {
            let Some(number) = row.fields.get_mut(&column).filter(|value| value.is_f64()) else { continue };
            if written.get().contains(['.', 'e', 'E']) {
                row.digits.insert(column, written.get().to_owned());
            } else {
                // An integer too large for 64 bits.
                *number = written.get().into();
            }
        }
    }
    Ok(row)
}

/// The parser counts lines from the start of the row, so its position is replaced by the text found there.
fn explain(error: &serde_json::Error, text: &str) -> anyhow::Error {
    let message = error.to_string();
    let cause = message.split(" at line ").next().unwrap_or(&message);
    if cause.starts_with("recursion limit") {
        return anyhow!(too_deep());
    }
    if error.is_eof() {
        return anyhow!("not valid JSON: the row is cut short, or a quote or bracket is not closed");
    }
    let line = text.lines().nth(error.line().saturating_sub(1)).unwrap_or_default();
    let near = &line[line.floor_char_boundary(error.column().saturating_sub(12))..];
    anyhow!("not valid JSON: {cause}, near {}", value::excerpt(near.trim()))
}
