//! Which fields each form has, and what it suggests from where the user is.

use anyhow::{Context, Result};

use super::App;
use super::action::View;
use super::form::Form;
use crate::domain::{Kind, Origin, Role};
use crate::server::JobState;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Task {
    Generate,
    Annotate,
    Extend,
    /// Annotation by another method than rollouts.
    Label,
    Prm,
    Orm,
    Sft,
    Rft,
    Ppo,
    Score,
    Eval,
    Review,
    Verify,
    Audit,
    Compare,
    Agreement,
    Try,
    Run,
    Remove,
    Check,
    Backup,
    Restore,
    Report,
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

const TRAINING: [&str; 11] =
    ["val", "epochs", "rate", "batch", "rank", "full", "limit", "sample", "seed", "precision", "template"];

impl Task {
    pub fn is_job(self) -> bool {
        use Task::*;
        matches!(self, Generate | Annotate | Extend | Label | Prm | Orm | Sft | Rft | Ppo | Score | Eval)
    }

    pub fn opens_a_screen(self) -> bool {
        matches!(self, Self::Review | Self::Verify | Self::Audit | Self::Compare | Self::Agreement | Self::Try)
    }

    pub fn form(self, app: &App) -> Result<Form> {
        let set = app.set_in_view().unwrap_or_default();
        let filter =
            app.browse.filter().filter(|_| app.view == View::Browse).map(ToString::to_string).unwrap_or_default();
        let (on_set, filter) = (("set", set), ("filter", filter.as_str()));
        let labels = || app.labels_in_view().context("there are no labels here");
        let solution =
            || Ok::<_, anyhow::Error>(app.browse.solution_id().context("there is no solution here")?[..12].to_owned());
        let new_set = |suffix| free_name(app, Kind::Set, &format!("{set}-{suffix}"));
        let form = |command, fields: &[(&str, &str)]| Ok(Form::new(self, command, fields));
        // The selected model, or else the newest, if it is of a role that the command takes.
        let model = |takes: fn(Role) -> bool| {
            let fitting = || app.catalogue.models.iter().filter(|model| takes(model.role));
            let selected = fitting()
                .find(|model| app.item().is_some_and(|item| (item.kind, item.name) == (Kind::Model, &model.name)));
            selected.or(fitting().next_back()).map_or("", |model| &model.name)
        };
        let train = |command: &'static str, own: &[(&str, &str)]| {
            let name = free_name(app, Kind::Model, command.trim_start_matches("train "));
            form(
                command,
                &[&[("name", &*name)], own, &[("model", ""), on_set, filter], &TRAINING.map(|id| (id, ""))].concat(),
            )
        };
        let shown_labels = app.labels_in_view().map_or("", |labels| &labels.name);
        let selection = [filter, ("limit", ""), ("sample", ""), ("seed", ""), ("precision", "")];
        match self {
            Self::Generate => form(
                "generate",
                &[
                    &[("name", &*new_set("solved")), ("n", ""), ("model", ""), on_set, filter],
                    &SAMPLING[..],
                    &[("guide", ""), ("width", "")],
                ]
                .concat(),
            ),
            Self::Annotate => {
                let own = [
                    ("name", &*free_name(app, Kind::Labels, "mc")),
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
            Self::Label => {
                let own = [
                    ("method", "rule"),
                    ("name", &*free_name(app, Kind::Labels, "labels")),
                    ("model", ""),
                    ("references", ""),
                    ("from", ""),
                ];
                form("annotate", &[&own[..], &[on_set], &selection].concat())
            }
            Self::Prm => train("train prm", &[("labels", shown_labels), ("soft", ""), ("keep_unsolved", "")]),
            Self::Orm => train("train orm", &[("keep_unsolved", "")]),
            Self::Sft => train("train sft", &[("solutions", "")]),
            Self::Rft => train("train rft", &[("n", ""), ("temperature", ""), ("max_tokens", "")]),
            Self::Ppo => {
                let own = ["rewards", "advantage", "n", "problems", "kl", "max_tokens"].map(|id| (id, ""));
                train("train ppo", &[&[("reward", model(|role| role != Role::Policy))], &own[..]].concat())
            }
            Self::Score => {
                let model = model(|role| role != Role::Policy);
                let name = free_name(app, Kind::Scores, if model.is_empty() { "scores" } else { model });
                form("score", &[&[("model", model), ("name", &name), on_set, ("layout", "")], &selection[..]].concat())
            }
            Self::Eval => {
                let own = [
                    ("model", model(|role| role == Role::Policy)),
                    ("name", &*new_set("greedy")),
                    on_set,
                    ("max_tokens", ""),
                ];
                form("eval", &[&own[..], &selection].concat())
            }
            Self::Review => form("review", &[("queue", ""), filter, ("reviewer", &app.reviewer), ("seed", ""), on_set]),
            Self::Verify => {
                form("verify", &[("scores", ""), ("aggregate", ""), on_set, filter, ("by", ""), ("seed", "")])
            }
            Self::Audit => {
                let own = [
                    ("labels", shown_labels),
                    ("scores", ""),
                    ("against", ""),
                    ("picked", ""),
                    ("threshold", ""),
                    ("neutral", ""),
                ];
                form("audit", &[&own[..], &[on_set, filter, ("by", ""), ("margin", "")]].concat())
            }
            Self::Compare => form("compare", &[("sets", set), filter, ("by", ""), ("seed", "")]),
            Self::Agreement => form("agreement", &[on_set, filter, ("by", ""), ("seed", "")]),
            Self::Try => {
                let spec = app.trial_in_view()?;
                let own = [
                    ("completer", &spec.completer),
                    ("model", &spec.model),
                    ("text", &spec.text),
                    ("labels", &spec.labels),
                ];
                let own = own.map(|(id, value)| (id, value.as_deref().unwrap_or_default()));
                let (step, insert) = (spec.step.to_string(), if spec.insert { "yes" } else { "" });
                form(
                    "try",
                    &[
                        &own[..1],
                        &[("n", "")],
                        &own[1..],
                        &[
                            ("insert", insert),
                            ("solution", &spec.solution[..12.min(spec.solution.len())]),
                            ("step", &step),
                        ],
                    ]
                    .concat(),
                )
            }
            Self::Run => form("run", &[("recipe", "quick"), ("dry_run", "yes"), ("with", ""), ("output", "")]),
            Self::Remove => {
                let item = app.item().context("there is nothing here")?;
                form("rm", &[("names", item.name), ("kind", item.kind.word()), ("dry_run", ""), ("force", "")])
            }
            Self::Check => form("check", &[]),
            Self::Backup => form("backup", &[("file", "stepherd.tar.zst")]),
            Self::Restore => form("restore", &[("file", "")]),
            Self::Report => form("report", &[("output", &format!("{set}.html")), ("format", ""), on_set]),
            Self::Export if let Some(item) = app.item().filter(|item| item.kind == Kind::Model) => {
                form("export", &[("output", ""), ("model", item.name)])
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
                let Some(rollout) = app.rollout() else {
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

/// One that nothing of this kind has, and no job.
fn free_name(app: &App, kind: Kind, stem: &str) -> String {
    let is_taken = |name: &str| {
        app.catalogue.item(kind, name).is_some()
            || app.status.jobs.iter().any(|job| job.name == name && job.state != JobState::Done)
    };
    [stem.to_owned()]
        .into_iter()
        .chain((2..).map(|number| format!("{stem}-{number}")))
        .find(|name| !is_taken(name))
        .unwrap_or_default()
}
