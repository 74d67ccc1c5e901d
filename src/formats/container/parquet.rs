//! Parquet, a row at a time.

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Context, Result, anyhow, ensure};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use parquet::record::reader::RowIter;
use serde_json::Value;

use super::{Container, Place};
use crate::formats::row::Row;
use crate::formats::{MAX_NESTING, MAX_ROW_BYTES, too_deep, too_large};

pub struct Parquet {
    rows: RowIter<'static>,
    done: usize,
    total: u64,
}

impl Parquet {
    pub fn open(file: File) -> Result<Self> {
        let reader = SerializedFileReader::new(file).context("the Parquet file is damaged or cut short")?;
        let metadata = reader.metadata();
        // A list takes two parts of a path.
        let columns = metadata.file_metadata().schema_descr().columns();
        ensure!(columns.iter().all(|column| column.path().parts().len() <= 2 * MAX_NESTING + 1), too_deep());
        // Pages are decompressed whole, so the sizes that the file declares are checked before any is read.
        let mut first_row = 1;
        for group in metadata.row_groups().iter().filter(|group| group.num_rows() > 0) {
            let fits = group.total_byte_size() / group.num_rows() <= MAX_ROW_BYTES as i64;
            ensure!(fits, Place::Row(first_row).error(anyhow!(too_large())));
            first_row = first_row.saturating_add(group.num_rows() as usize);
        }
        let total = metadata.file_metadata().num_rows().unsigned_abs();
        Ok(Self { rows: RowIter::from_file_into(Box::new(reader)).with_batch_size(64), done: 0, total })
    }
}

impl Container for Parquet {
    fn next_row(&mut self) -> Result<Option<(Place, Result<Row>)>> {
        let place = Place::Row(self.done + 1);
        // The library panics on column types that it cannot convert.
        let next = catch_unwind(AssertUnwindSafe(|| self.rows.next()))
            .map_err(|_| place.error(anyhow!("the Parquet file is damaged, or has a column of an unsupported type")))?;
        let Some(row) = next.transpose().map_err(|cause| place.error(cause.into()))? else { return Ok(None) };
        self.done += 1;
        let size: usize = row.get_column_iter().map(|(_, field)| size(field)).sum();
        ensure!(size <= MAX_ROW_BYTES, place.error(anyhow!(too_large())));
        Ok(Some((place, convert(row))))
    }

    fn progress(&self) -> (u64, u64) {
        (self.done as u64, self.total)
    }
}

fn size(field: &Field) -> usize {
    match field {
        Field::Str(text) => text.len(),
        Field::Bytes(bytes) => bytes.len(),
        Field::Group(row) => row.get_column_iter().map(|(_, field)| size(field)).sum(),
        Field::ListInternal(list) => list.elements().iter().map(size).sum(),
        Field::MapInternal(map) => map.entries().iter().map(|(key, value)| size(key) + size(value)).sum(),
        _ => 8,
    }
}

fn convert(columns: parquet::record::Row) -> Result<Row> {
    let mut row = Row::default();
    for (column, field) in columns.into_columns() {
        // Widening a 32-bit 0.1 would give it digits that it never had, and JSON would print an exponent.
        match field {
            Field::Float(number) => row.digits.extend([(column.clone(), number.to_string())]),
            Field::Double(number) => row.digits.extend([(column.clone(), number.to_string())]),
            _ => {}
        }
        let value = to_value(field).with_context(|| format!("`{column}` is not valid UTF-8"))?;
        row.fields.insert(column, value);
    }
    Ok(row)
}

/// Older writers store text as bare bytes, which the library would turn into Base64.
fn to_value(field: Field) -> Result<Value> {
    Ok(match field {
        Field::Str(text) => text.into(),
        Field::Bytes(bytes) => str::from_utf8(bytes.data())?.into(),
        Field::ListInternal(list) => list.elements().iter().cloned().map(to_value).collect::<Result<_>>()?,
        other => other.to_json_value(),
    })
}
