//! Whole files through the public reader and writer.

mod containers;
mod exports;
mod public_data;
mod schemas;

use std::io::Write;

use anyhow::Result;
use clap::Parser;
use serde_json::Value;

use super::{ReadOptions, Reader};
use crate::domain::{Candidate, Record};

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    options: ReadOptions,
}

#[derive(Debug)]
struct Import {
    records: Vec<Record>,
    format: &'static str,
    skipped: usize,
    notes: String,
}

/// Imports a file with no extension as the set `set`.
fn import(bytes: impl AsRef<[u8]>, flags: &str) -> Result<Import> {
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(bytes.as_ref())?;
    let options = Flags::try_parse_from(["import"].into_iter().chain(flags.split_whitespace()))?.options;
    let mut reader = Reader::open(file.path(), "set", &options)?;
    let records = reader.by_ref().collect::<Result<_>>()?;
    let (done, total) = reader.progress();
    assert!(done == total && total > 0, "progress ended at {done} of {total}");
    Ok(Import { records, format: reader.format(), skipped: reader.skipped(), notes: reader.notes().join("\n") })
}

#[track_caller]
fn one(row: Value, flags: &str) -> Record {
    let [record] = import(row.to_string(), flags).unwrap().records.try_into().unwrap();
    record
}

#[track_caller]
fn refused(bytes: impl AsRef<[u8]>, flags: &str, expected: &str) {
    let error = format!("{:#}", import(bytes, flags).unwrap_err());
    assert!(error.contains(expected), "{error:?} does not say {expected:?}");
}

fn solution(record: &Record) -> &Candidate {
    record.candidate.as_ref().unwrap()
}

fn steps(record: &Record) -> Vec<&str> {
    solution(record).steps.iter().collect()
}

/// The labels `set`: `+` good, `0` neutral, `-` bad and `?` unknown.
fn signs(record: &Record) -> String {
    let sign = |label: Option<crate::domain::Label>| match label {
        None => '?',
        Some(label) if label.neutral => '0',
        Some(label) if label.hard => '+',
        Some(_) => '-',
    };
    solution(record).labels["set"].labels().map(sign).collect()
}
