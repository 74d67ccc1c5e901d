//! The public data sets that `import` knows by name, and their download.

use std::io::{Read, Write};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};

use super::Console;
use crate::disk::replace;
use crate::domain::Digest;
use crate::environment::Environment;
use crate::jobs::{Progress, Unit};
use crate::server::protocol::InputFile;

#[derive(Clone, Copy)]
enum Host {
    Hub,
    GitHub,
}

struct DataSet {
    name: &'static str,
    host: Host,
    repository: &'static str,
    branch: &'static str,
    /// `{part}` and `{file}` are filled in.
    path: &'static str,
    /// The first is the default.
    parts: &'static [&'static str],
    /// The files that make up each part.
    files: &'static [&'static str],
}

const ONE: DataSet =
    DataSet { name: "", host: Host::Hub, repository: "", branch: "main", path: "", parts: &[""], files: &[""] };

const DATA_SETS: [DataSet; 8] = [
    DataSet {
        name: "gsm8k",
        host: Host::GitHub,
        repository: "openai/grade-school-math",
        branch: "master",
        path: "grade_school_math/data/{part}.jsonl",
        parts: &["test", "train", "example_model_solutions"],
        ..ONE
    },
    DataSet {
        name: "math500",
        host: Host::GitHub,
        repository: "openai/prm800k",
        path: "prm800k/math_splits/test.jsonl",
        ..ONE
    },
    DataSet {
        name: "math",
        repository: "EleutherAI/hendrycks_math",
        path: "{file}/{part}-00000-of-00001.parquet",
        parts: &["test", "train"],
        files: &[
            "algebra",
            "counting_and_probability",
            "geometry",
            "intermediate_algebra",
            "number_theory",
            "prealgebra",
            "precalculus",
        ],
        ..ONE
    },
    DataSet {
        name: "processbench",
        repository: "Qwen/ProcessBench",
        path: "{part}.json",
        parts: &["gsm8k", "math", "olympiadbench", "omnimath"],
        ..ONE
    },
    DataSet {
        name: "prm800k",
        host: Host::GitHub,
        repository: "openai/prm800k",
        path: "prm800k/data/{file}_{part}.jsonl",
        parts: &["test", "train"],
        files: &["phase1", "phase2"],
        ..ONE
    },
    DataSet { name: "math-shepherd", repository: "peiyi9979/Math-Shepherd", path: "math-shepherd.jsonl", ..ONE },
    DataSet {
        name: "mawps",
        host: Host::GitHub,
        repository: "QwenLM/Qwen2.5-Math",
        path: "evaluation/data/mawps/{file}.jsonl",
        files: &["addsub", "multiarith", "singleeq", "singleop"],
        ..ONE
    },
    DataSet { name: "svamp", host: Host::GitHub, repository: "arkilpatel/SVAMP", path: "SVAMP.json", ..ONE },
];

pub struct Part {
    set: &'static DataSet,
    part: &'static str,
}

pub fn help() -> String {
    let parts = |set: &DataSet| if set.parts.len() > 1 { format!("[:{}]", set.parts.join("|")) } else { String::new() };
    let rows: Vec<_> =
        DATA_SETS.iter().map(|set| vec![format!("  {}{}", set.name, parts(set)), set.repository.into()]).collect();
    format!("Public data sets (the first part is the default):\n{}", crate::report::columns(&rows))
}

/// `NAME` or `NAME:PART`. `None` if that is not the name of one.
pub fn find(text: &str) -> Result<Option<Part>> {
    let (name, part) = text.split_once(':').map_or((text, None), |(name, part)| (name, Some(part)));
    let Some(set) = DATA_SETS.iter().find(|set| set.name == name) else { return Ok(None) };
    let found = set.parts.iter().find(|&&known| part.is_none_or(|part| part == known));
    let part = found.with_context(|| format!("{name} has no such part\n{}", help()))?;
    Ok(Some(Part { set, part }))
}

impl Part {
    /// What its files are called in a set's origin.
    pub fn names(&self) -> Vec<String> {
        self.paths().map(|path| format!("{}/{path}", self.set.repository)).collect()
    }

    fn paths(&self) -> impl Iterator<Item = String> {
        self.set.files.iter().map(|file| self.set.path.replace("{part}", self.part).replace("{file}", file))
    }

    /// Its files, which are downloaded once and kept in the user's cache folder.
    pub fn download(&self, console: &dyn Console) -> Result<Vec<InputFile>> {
        let (environment, DataSet { host, repository, branch, .. }) = (Environment::current(), self.set);
        let base = |variable, default| environment.get(variable).unwrap_or(default).trim_end_matches('/');
        let root = match host {
            Host::Hub => {
                format!("{}/datasets/{repository}/resolve/{branch}", base("HF_ENDPOINT", "https://huggingface.co"))
            }
            Host::GitHub => format!("{}/{repository}/raw/{branch}", base("STEPHERD_GITHUB", "https://github.com")),
        };
        let folder = environment.cache_folder().context("HOME is not set")?.join("data");
        std::fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
        let file = |(path, name): (String, String)| {
            let url = format!("{root}/{path}");
            let path = folder.join(format!("{}-{}", Digest::of([&url]).short(), name.replace('/', "-")));
            if !path.exists() {
                replace(&path, |out| download(&url, &name, out, console)).map_err(|error| {
                    anyhow!(
                        "cannot download {url}: {}. Check the network, or import a copy of the file",
                        error.root_cause()
                    )
                })?;
            }
            Ok(InputFile { path, name })
        };
        self.paths().zip(self.names()).map(file).collect()
    }
}

fn download(url: &str, name: &str, out: &mut impl Write, console: &dyn Console) -> Result<()> {
    let client = reqwest::blocking::Client::builder().timeout(Duration::from_secs(60)).build()?;
    let mut response = client.get(url).send()?;
    ensure!(response.status().is_success(), "the server says {}", response.status());
    // A proxy's sign-in page would otherwise stay in the cache as the data.
    let kind = response.headers().get(reqwest::header::CONTENT_TYPE);
    ensure!(!kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/html")), "the server sent a web page");
    let (total, mut done) = (response.content_length().unwrap_or(0), 0);
    loop {
        console.progress(Progress::of(format!("downloading {name}"), done, total, Unit::Bytes))?;
        match std::io::copy(&mut response.by_ref().take(1 << 18), out)? {
            0 => return Ok(()),
            copied => done += copied,
        }
    }
}
