//! A file as a stream of records.

use std::path::Path;

use anyhow::{Result, anyhow, bail};

use super::container::{self, Container};
use super::row::Row;
use super::schema::{self, Context, Parsed};
use super::{ImportFormat, Notes, ReadOptions};
use crate::domain::Record;

/// How many skipped rows the notes name.
const NAMED_BAD_ROWS: usize = 5;

/// Streams a file's records, and ends at the first error.
pub struct Reader {
    container: Box<dyn Container>,
    context: Context,
    format: Option<ImportFormat>,
    /// The records of the current row that are still to come.
    current: Parsed,
    /// The next row, read while looking for more reviews of the same solution.
    ahead: Option<Parsed>,
    good_rows: usize,
    bad_rows: usize,
    first_bad_rows: Vec<String>,
    ended: bool,
}

impl Reader {
    /// Tells the container and the compression by content. Labels and scores that arrive unnamed are called `name`.
    pub fn open(path: &Path, name: &str, options: &ReadOptions) -> Result<Self> {
        let mut context = Context::new(name, options.clone());
        let mut reader = Self {
            container: container::open(path, options, &mut context.notes)?,
            context,
            format: options.format,
            current: Parsed::default(),
            ahead: None,
            good_rows: 0,
            bad_rows: 0,
            first_bad_rows: Vec::new(),
            ended: false,
        };
        reader.ahead = reader.next_row()?;
        match reader.first_bad_rows.first() {
            _ if reader.ahead.is_some() => Ok(reader),
            Some(first) => bail!("{first}; no other row can be read either"),
            None => bail!("the file has no rows"),
        }
    }

    /// The name of the format, as far as the rows so far show it.
    pub fn format(&self) -> &'static str {
        self.format.unwrap_or(ImportFormat::Problems).name()
    }

    /// Done and total: bytes of the file, or rows for Parquet.
    pub fn progress(&self) -> (u64, u64) {
        self.container.progress()
    }

    /// Bad rows skipped on request, and rows that the format says to leave out.
    pub fn skipped(&self) -> usize {
        self.bad_rows + self.context.rows_left_out
    }

    /// What was skipped, dropped or guessed so far, why, and how much.
    pub fn notes(&self) -> Vec<String> {
        let mut skipped = Notes::default();
        skipped.add("Skipped # bad row(s).", self.bad_rows);
        let named = self.first_bad_rows.iter().map(|cause| format!("Skipped {cause}"));
        skipped.sentences().into_iter().chain(named).chain(self.context.notes.sentences()).collect()
    }

    fn next_row(&mut self) -> Result<Option<Parsed>> {
        while let Some((place, row)) = self.container.next_row()? {
            match row.and_then(|row| self.parse(row)) {
                Ok(parsed) => {
                    self.good_rows += 1;
                    return Ok(Some(parsed));
                }
                Err(cause) if self.context.options.skip_bad_rows => {
                    self.bad_rows += 1;
                    if self.bad_rows <= NAMED_BAD_ROWS {
                        self.first_bad_rows.push(place.error(cause).to_string());
                    }
                }
                Err(cause) => return Err(place.error(cause)),
            }
        }
        Ok(None)
    }

    fn parse(&mut self, mut row: Row) -> Result<Parsed> {
        let options = &self.context.options;
        if !options.map.is_empty() {
            let columns = (self.good_rows == 0).then(|| row.columns());
            // A later row may leave a field out, but in the first a missing column is more likely a slip in --map.
            if let (Some(missing), Some(columns)) = (row.remap(&options.map), columns) {
                return Err(anyhow!("--map names the column {:?}, but the columns are {columns}", missing.column));
            }
        }
        // A row with few fields fits a plain format, and the next may show that the file is more than that.
        let format = match self.format {
            Some(format) if options.format.is_some() => format,
            None | Some(ImportFormat::Problems | ImportFormat::Solutions) => schema::recognise(&row),
            Some(format) => format,
        };
        if self.format.is_none() || format != ImportFormat::Problems {
            self.format = Some(format);
        }
        schema::read(format, row, &mut self.context)
    }

    fn next_record(&mut self) -> Result<Option<Record>> {
        loop {
            if let Some(record) = self.current.next() {
                return Ok(Some(record));
            }
            let row = match self.ahead.take() {
                None => self.next_row()?,
                ahead => ahead,
            };
            let Some(row) = row else { return Ok(None) };
            self.current = row;
            // A solution has a line for each review, and must not enter the set once for each.
            while self.format == Some(ImportFormat::Reviews) && self.ahead.is_none() {
                let Some(row) = self.next_row()? else { break };
                self.ahead = self.current.absorb_reviews(row);
            }
        }
    }
}

impl Iterator for Reader {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Result<Record>> {
        if self.ended {
            return None;
        }
        let next = self.next_record().transpose();
        self.ended = !matches!(next, Some(Ok(_)));
        next
    }
}
