//! Which fields each form has, and what it suggests from where the user is.

use anyhow::{Context, Result};

use super::App;
use super::form::Form;
use super::keys::View;
use crate::domain::Origin;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Task {
    Generate,
    Annotate,
    Extend,
    Import,
    Export,
    Sample,
    Split,
    Filter,
    Merge,
    Gold,
    Override,
    Regrade,
}

const SAMPLING: [(&str, &str); 8] = [
    ("limit", ""),
    ("sample", ""),
    ("temperature", ""),
    ("top_p", ""),
    ("max_tokens", ""),
    ("seed", ""),
    ("precision", ""),
    ("template", ""),
];

impl Task {
    pub fn is_job(self) -> bool {
        matches!(self, Self::Generate | Self::Annotate | Self::Extend)
    }

    pub fn form(self, app: &App) -> Result<Form> {
        let set = app.set_in_view().unwrap_or_default();
        let search = app.browse.search.as_ref().filter(|_| app.view == View::Browse);
        let filter = search.map(|search| search.filter.to_string()).unwrap_or_default();
        let (on_set, filter) = (("set", set), ("filter", filter.as_str()));
        let labels = || app.labels_in_view().context("there are no labels here");
        let solution =
            || Ok::<_, anyhow::Error>(app.browse.solution_id().context("there is no solution here")?[..12].to_owned());
        let sets = || app.catalogue.sets.iter().map(|set| &set.name);
        let new_set =
            |suffix| free_name(&format!("{set}-{suffix}"), sets().chain(app.status.jobs.iter().map(|job| &job.name)));
        let form = |command, fields: &[(&str, &str)]| Ok(Form::new(self, command, fields));
        match self {
            Self::Generate => form(
                "generate",
                &[&[("name", &*new_set("solved")), ("n", ""), ("model", ""), on_set, filter], &SAMPLING[..]].concat(),
            ),
            Self::Annotate => {
                let taken = app
                    .catalogue
                    .labels
                    .iter()
                    .map(|source| &source.name)
                    .chain(app.status.jobs.iter().map(|job| &job.name));
                let own = [
                    ("name", &*free_name("mc", taken)),
                    ("n", ""),
                    ("completer", ""),
                    ("strategy", ""),
                    on_set,
                    filter,
                ];
                form("annotate", &[&own, &SAMPLING[..]].concat())
            }
            Self::Extend => {
                let labels = labels()?;
                let Origin::Rollouts { n, .. } = labels.origin else {
                    anyhow::bail!("{} did not come from rollouts", labels.name)
                };
                form(
                    "annotate",
                    &[("n", &(2 * n).to_string()), ("extend", &labels.name), on_set, filter, ("limit", "")],
                )
            }
            Self::Import => {
                let ids = ["file", "name", "preview", "format", "map", "split", "separator", "skip_bad_rows", "prefix"];
                form("import", &ids.map(|id| (id, "")))
            }
            Self::Export => {
                form("export", &[("output", ""), ("format", ""), on_set, ("labels", ""), ("scores", ""), filter])
            }
            Self::Sample => form("sample", &[("n", ""), ("name", &new_set("sample")), on_set, filter, ("seed", "")]),
            Self::Split => {
                let parts = format!("{}=80,{}=10,{}=10", new_set("train"), new_set("val"), new_set("test"));
                form("split", &[("into", &parts), ("by", ""), on_set, ("seed", "")])
            }
            Self::Filter => form("filter", &[filter, ("name", &new_set("filtered")), on_set]),
            Self::Merge => form("merge", &[("sets", set), ("name", &new_set("merged"))]),
            Self::Gold => {
                let record = app.browse.record().context("there is no problem here")?;
                let mut form = Form::new(self, "gold", &[("id", &record.id().short()), ("answer", "")]);
                form.focus = 1;
                Ok(form)
            }
            Self::Override => {
                let solution = solution()?;
                let own = [("answer", ""), ("outcome", ""), ("undo", ""), ("solution", &*solution)];
                let Some(rollout) = app.rollout().filter(|_| app.view == View::Rollouts) else {
                    return form("override", &own);
                };
                let (step, index) = (app.browse.step().to_string(), rollout.index.to_string());
                form(
                    "override",
                    &[&own[..], &[("step", &step), ("index", &index), ("labels", &labels()?.name)]].concat(),
                )
            }
            Self::Regrade => form("regrade", &[("labels", &labels()?.name), ("dry_run", "")]),
        }
    }
}

fn free_name<'a>(stem: &str, taken: impl Iterator<Item = &'a String> + Clone) -> String {
    let mut names = [stem.to_owned()].into_iter().chain((2..).map(|number| format!("{stem}-{number}")));
    names.find(|name| taken.clone().all(|taken| taken != name)).unwrap_or_default()
}
