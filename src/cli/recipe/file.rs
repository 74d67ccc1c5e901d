//! A recipe's TOML.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::stage::Stage;

const BUILT_IN: [(&str, &str); 5] = [
    ("quick", include_str!("../../../assets/recipes/quick.toml")),
    ("laptop", include_str!("../../../assets/recipes/laptop.toml")),
    ("ablations", include_str!("../../../assets/recipes/ablations.toml")),
    ("paper", include_str!("../../../assets/recipes/paper.toml")),
    ("processbench", include_str!("../../../assets/recipes/processbench.toml")),
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    stages: Vec<String>,
    #[serde(default)]
    values: BTreeMap<String, String>,
    #[serde(default)]
    expect: Expected,
}

/// What a dry run cannot find out for itself.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Expected {
    /// In a usual solution.
    pub tokens: f64,
    pub steps: f64,
    /// The problems and solutions of each set that is still to be downloaded.
    pub sets: BTreeMap<String, [f64; 2]>,
    pub weights: BTreeMap<String, f64>,
}

impl Default for Expected {
    fn default() -> Self {
        Self { tokens: 65.0, steps: 4.0, sets: BTreeMap::new(), weights: BTreeMap::new() }
    }
}

pub struct Recipe {
    pub stages: Vec<Stage>,
    pub expected: Expected,
}

/// A file of that name comes first.
pub fn read(path: &Path) -> Result<String> {
    match BUILT_IN.iter().find(|(name, _)| !path.is_file() && path == Path::new(name)) {
        Some((_, text)) => Ok((*text).to_owned()),
        None => std::fs::read_to_string(path).with_context(|| {
            format!("{} is not quick, laptop, ablations, paper or processbench, and cannot be read", path.display())
        }),
    }
}

pub fn assignment(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once('=').context("write NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

impl Recipe {
    pub fn parse(text: &str, with: Vec<(String, String)>) -> Result<Self> {
        let File { stages, mut values, expect } = toml::from_str(text)?;
        for (name, value) in with {
            let known = Vec::from_iter(values.keys().map(String::as_str)).join(", ");
            *values.get_mut(&name).with_context(|| format!("it has no value {name:?}, only these: {known}"))? = value;
        }
        ensure!(!stages.is_empty(), "it has no stages");
        // After the line is cut into words, so that a value with spaces or quotes stays one word.
        let filled =
            |word: String| values.iter().fold(word, |word, (name, value)| word.replace(&format!("{{{name}}}"), value));
        let stage = |(line, number): (&String, usize)| {
            let words = shlex::split(line).context("a quote is not closed");
            words
                .and_then(|words| Stage::parse(words.into_iter().map(filled).collect()))
                .with_context(|| format!("stage {number}, `{line}`"))
        };
        Ok(Self { stages: stages.iter().zip(1..).map(stage).collect::<Result<_>>()?, expected: expect })
    }
}
