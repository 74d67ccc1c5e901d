//! Commands about the workspace's named things.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::Run;
use crate::domain::{Item, Name, SetInfo};
use crate::filter;
use crate::jobs::Selection;
use crate::report::columns;
use crate::server::Place;
use crate::server::protocol::{self, Combine, List};
use crate::studies::Grouping;
use crate::text::{one_line, word};

#[derive(Debug, clap::Args)]
pub struct Sample {
    set: String,
    /// Problems to draw. Each comes with all its solutions
    #[arg(short, value_parser = clap::value_parser!(u32).range(1..))]
    n: u32,
    #[arg(long, value_name = "NEWSET")]
    name: Name,
    /// Draw only from what matches this filter
    #[arg(long = "where", value_name = "FILTER")]
    filter: Option<filter::Filter>,
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

#[derive(Debug, clap::Args)]
pub struct Filter {
    set: String,
    #[arg(long = "where", value_name = "FILTER")]
    filter: filter::Filter,
    #[arg(long, value_name = "NEWSET")]
    name: Name,
}

#[derive(Debug, clap::Args)]
pub struct Merge {
    /// A solution that is in several of them is in the new set that many times
    #[arg(required = true, num_args = 2.., value_name = "SET")]
    sets: Vec<String>,
    #[arg(long, value_name = "NEWSET")]
    name: Name,
}

#[derive(Debug, clap::Args)]
pub struct Split {
    set: String,
    /// The new sets and their proportions, such as train=80,val=10,test=10
    #[arg(long, required = true, value_name = "NAME=SHARE", value_delimiter = ',', value_parser = part)]
    into: Vec<(Name, f64)>,
    #[arg(long, default_value = "template")]
    by: Grouping,
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

fn part(text: &str) -> Result<(Name, f64)> {
    let (name, share) = text.split_once('=').context("write NAME=SHARE, such as train=80")?;
    let share: f64 = share.trim().trim_end_matches('%').parse()?;
    ensure!(share.is_finite() && share > 0.0, "a share must be above 0");
    Ok((name.trim().parse()?, share))
}

pub fn filter_help() -> String {
    let rows: Vec<_> =
        filter::SYNTAX.iter().map(|(example, meaning)| vec![format!("  {example}"), meaning.to_string()]).collect();
    format!("Filters:\n{}", columns(&rows))
}

pub fn init(run: &Run) -> Result<()> {
    let folder = Place::find(run.workspace.or(Some(Path::new(Place::LOCAL))))?.folder;
    run.report(&serde_json::json!({ "workspace": folder }), |_| format!("The workspace is {}.", folder.display()))
}

pub fn list(run: &Run) -> Result<()> {
    run.report(&run.ask(List { starter: false })?, |catalogue| match catalogue.items().next().is_none() {
        true => {
            "This workspace is empty. `stepherd import FILE --name SET` fills it, and `stepherd` shows the starter."
                .into()
        }
        false => {
            let row = |item: Item| {
                vec![item.kind.word().to_owned(), item.name.to_owned(), item.size, one_line(&item.origin.to_string())]
            };
            columns(&Vec::from_iter(catalogue.items().map(row)))
        }
    })
}

pub fn combine(request: Combine, run: &Run) -> Result<()> {
    run.report(&run.ask(request)?, made)
}

pub fn split(request: protocol::Split, run: &Run) -> Result<()> {
    let protocol::Dealt { sets, broken_up } = run.ask(request)?;
    if let Some(count) = broken_up {
        run.console.note(&format!(
            "{count} problems share a template, which is over half of them. Of those, only the ones with the same \
             numbers were kept together."
        ));
    }
    run.report(&sets, |sets| sets.iter().map(made).collect::<Vec<_>>().join("\n"))
}

impl From<Sample> for Combine {
    fn from(Sample { set, n, name, filter, seed }: Sample) -> Self {
        let command =
            format!("sample {set} -n {n} --seed {seed}{}", filter.as_ref().map(where_flag).unwrap_or_default());
        Self { sets: vec![set], selection: Selection { filter, sample: Some(n), seed, limit: None }, name, command }
    }
}

impl From<Filter> for Combine {
    fn from(Filter { set, filter, name }: Filter) -> Self {
        let command = format!("filter {set}{}", where_flag(&filter));
        Self { sets: vec![set], selection: Selection { filter: Some(filter), ..Selection::default() }, name, command }
    }
}

impl From<Merge> for Combine {
    fn from(Merge { sets, name }: Merge) -> Self {
        Self { command: format!("merge {}", sets.join(" ")), sets, selection: Selection::default(), name }
    }
}

impl TryFrom<Split> for protocol::Split {
    type Error = anyhow::Error;

    fn try_from(Split { set, into, by, seed }: Split) -> Result<Self> {
        ensure!(into.len() > 1, "a split needs two parts or more, such as --into train=80,test=20");
        let parts = into.iter().map(|(name, share)| format!("{name}={share}")).collect::<Vec<_>>().join(",");
        let command = format!("split {set} --into {parts} --by {} --seed {seed}", word(&by));
        Ok(Self { set, parts: into, by, seed, command })
    }
}

fn where_flag(filter: &filter::Filter) -> String {
    format!(" --where {}", shlex::try_quote(&filter.to_string()).unwrap_or_default())
}

fn made(set: &SetInfo) -> String {
    format!("Made {}: {}.", set.name, set.size())
}
