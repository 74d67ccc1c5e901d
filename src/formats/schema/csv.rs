//! The `stepherd` format laid out as a table, with columns of its own for each source.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::stepherd;
use crate::domain::{Label, Metadata, Record};
use crate::formats::container::table::guard;
use crate::formats::row::Row;
use crate::formats::value;

pub fn header(labels: &[String], scores: &[String]) -> Vec<String> {
    let first = ["id", "problem", "gold", "steps", "answer", "outcome"].map(String::from);
    let last = ["generator", "reference", "metadata", "text", "provenance", "reviews"].map(String::from);
    let labels = labels.iter().flat_map(|name| [format!("labels:{name}"), format!("soft:{name}")]);
    first.into_iter().chain(labels).chain(scores.iter().map(|name| format!("scores:{name}"))).chain(last).collect()
}

pub fn write(record: &Record, header: &[String]) -> Vec<String> {
    let mut line = stepherd::write(record);
    for (name, labelling) in record.candidate.iter().flat_map(|candidate| &candidate.labels) {
        line.insert(format!("labels:{name}"), labelling.labels().map(word).collect::<Vec<_>>().join(" ").into());
        let soft: Vec<_> = labelling.labels().map(|label| label?.soft).collect();
        if soft.iter().any(Option::is_some) {
            line.insert(format!("soft:{name}"), json!(soft));
        }
    }
    for (name, scores) in record.candidate.iter().flat_map(|candidate| &candidate.scores) {
        line.insert(format!("scores:{name}"), json!(scores));
    }
    let cell = |column| match line.get(column) {
        None | Some(Value::Null) => String::new(),
        Some(Value::String(text)) => guard(text).into_owned(),
        Some(other) => other.to_string(),
    };
    header.iter().map(cell).collect()
}

fn word(label: Option<Label>) -> &'static str {
    match label {
        None => "unknown",
        Some(Label { hard: false, .. }) => "bad",
        Some(Label { neutral: true, .. }) => "neutral",
        Some(_) => "good",
    }
}

/// Turns the columns `labels:NAME`, `soft:NAME` and `scores:NAME` into the objects `labels` and `scores`.
pub fn gather_sources(row: &mut Row) -> Result<()> {
    for kind in ["labels", "scores"] {
        let names = row.fields.keys().filter_map(|column| column.strip_prefix(kind)?.strip_prefix(':'));
        let mut sources = Metadata::new();
        for name in names.map(str::to_owned).collect::<Vec<_>>() {
            let column = format!("{kind}:{name}");
            let mut cell = row.take(&column);
            if kind == "labels" {
                cell = with_soft(cell, row.take(&format!("soft:{name}"))).with_context(|| format!("`{column}`"))?;
            }
            sources.insert(name, cell);
        }
        if !sources.is_empty() {
            sources.extend(row.optional(kind, value::object)?.unwrap_or_default());
            row.fields.insert(kind.to_owned(), sources.into());
        }
    }
    Ok(())
}

fn with_soft(words: Value, soft: Value) -> Result<Value> {
    if soft.is_null() {
        return Ok(words);
    }
    let labels = value::loose_list(words, value::label)?;
    let soft = value::list(soft, |soft| (!soft.is_null()).then(|| value::fraction(&soft)).transpose())?;
    ensure!(labels.len() == soft.len(), "there are {} labels and {} soft labels", labels.len(), soft.len());
    Ok(labels.into_iter().zip(soft).map(|(label, soft)| json!(label.map(|label| Label { soft, ..label }))).collect())
}
