//! What a user can say about a file to import.

use std::convert::Infallible;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::domain::Splitter;

#[derive(Debug, Clone, Default, Serialize, Deserialize, clap::Args)]
pub struct ReadOptions {
    /// The file's format [default: recognised by its fields]
    #[arg(long, value_name = "F")]
    pub format: Option<ImportFormat>,
    /// Read FIELD from COLUMN. Fields: problem, gold, reference, solution, steps, labels, label, scores, generator
    #[arg(long, value_name = "FIELD=COLUMN")]
    pub map: Vec<Mapping>,
    /// How to cut a solution that arrives as one text: lines, blank-lines, markers or regex:PATTERN
    /// [default: blank-lines if it has any, else lines]
    #[arg(long, value_name = "SPLITTER")]
    pub split: Option<Splitter>,
    /// What joins steps that arrive as a list; \n and \t are understood [default: \n]
    #[arg(long, value_name = "TEXT", value_parser = unescape, allow_hyphen_values = true)]
    pub separator: Option<String>,
    /// Skip and count rows that cannot be read, instead of importing nothing
    #[arg(long)]
    pub skip_bad_rows: bool,
}

impl ReadOptions {
    /// As a set's origin keeps them.
    pub fn recorded(&self, prefix: Option<&crate::domain::Name>) -> serde_json::Value {
        let mut recorded = serde_json::json!(self);
        recorded["prefix"] = serde_json::json!(prefix);
        recorded
    }
}

fn unescape(text: &str) -> Result<String, Infallible> {
    let parts: Vec<_> = text.split(r"\\").map(|part| part.replace(r"\n", "\n").replace(r"\t", "\t")).collect();
    Ok(parts.join("\\"))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum ImportFormat {
    /// Problems, with gold answers or worked solutions
    Problems,
    /// A problem and one solution a row
    Solutions,
    /// A problem and a list of solutions a row
    #[value(alias = "pools")]
    Pool,
    /// GSM8K's example model solutions
    Gsm8kSolutions,
    /// Stepherd's own export, as JSON or CSV
    Stepherd,
    /// Any table, recognised by its columns
    #[value(alias = "tsv")]
    Csv,
    /// Stepherd's export of reviews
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
}

impl ImportFormat {
    pub fn name(self) -> &'static str {
        match self {
            Self::Problems => "problems",
            Self::Solutions => "solutions",
            Self::Pool => "pool",
            Self::Gsm8kSolutions => "gsm8k-solutions",
            Self::Stepherd => "stepherd",
            Self::Csv => "csv",
            Self::Reviews => "reviews",
            Self::MathShepherd => "math-shepherd",
            Self::Trl => "trl",
            Self::Prm800k => "prm800k",
            Self::Processbench => "processbench",
            Self::Rlhflow => "rlhflow",
        }
    }
}

/// One `--map FIELD=COLUMN`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mapping {
    pub(super) field: String,
    pub(super) column: String,
}

const FIELDS: [&str; 12] = [
    "problem",
    "gold",
    "reference",
    "solution",
    "steps",
    "labels",
    "label",
    "scores",
    "generator",
    "input",
    "completions",
    "conversations",
];

impl FromStr for Mapping {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let pair = text.split_once('=').filter(|(_, column)| !column.trim().is_empty());
        let (field, column) = pair.context("write FIELD=COLUMN, such as problem=text")?;
        let field = field.trim().to_lowercase();
        let field = match field.as_str() {
            "question" | "prompt" => "problem",
            "answer" | "final_answer" | "target" => "gold",
            "response" => "solution",
            "score" => "scores",
            other => other,
        };
        ensure!(FIELDS.contains(&field), "{field:?} is not a field: use {}", FIELDS.join(", "));
        Ok(Self { field: field.to_owned(), column: column.trim().to_owned() })
    }
}
