//! `import` and `export`.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::{Run, datasets};
use crate::disk::{Scratch, replace};
use crate::domain::{Name, Record};
use crate::environment::Environment;
use crate::filter::Filter;
use crate::formats::{ExportFormat, ReadOptions, Reader, Written};
use crate::server::protocol::{self, Imported, InputFile};
use crate::text::one_line;

/// The records that `--preview` shows, and the conflicts that an import lists in words.
const SHOWN: usize = 5;

#[derive(Debug, clap::Args)]
#[command(after_help = datasets::help())]
pub struct Import {
    /// A file, - for stdin, or a public data set
    file: PathBuf,
    /// The new set's name. Labels and scores in the file take it too, unless they have their own
    #[arg(long, value_name = "SET")]
    name: Option<Name>,
    #[command(flatten)]
    options: ReadOptions,
    /// Put this before the names of the file's labels and scores
    #[arg(long, value_name = "TEXT")]
    prefix: Option<Name>,
    /// Show how the first rows would be read and split, and import nothing
    #[arg(long)]
    preview: bool,
}

#[derive(Debug, clap::Args)]
pub struct Export {
    #[arg(required_unless_present = "model")]
    pub set: Option<String>,
    /// Write this trained model, with any adapter merged in, to the new folder that -o names
    #[arg(long, value_name = "M", requires = "output", conflicts_with_all = ["set", "format", "labels", "scores", "filter"])]
    model: Option<String>,
    #[arg(long, value_name = "F", default_value = "stepherd")]
    format: ExportFormat,
    /// The labels to write [default: all that cover the set]
    #[arg(long, value_name = "L")]
    labels: Vec<String>,
    /// The scores to write [default: all that cover the set]
    #[arg(long, value_name = "S")]
    scores: Vec<String>,
    /// Only what matches this filter (see `stepherd filter --help`)
    #[arg(long = "where", value_name = "FILTER")]
    filter: Option<Filter>,
    /// In a format for one source of labels, keep the problems that no rollout solved
    #[arg(long)]
    keep_unsolved: bool,
    /// Write here, whole or not at all [default: stdout]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Import {
    /// The set's name, and the files' names and the options that its origin will record.
    pub(super) fn record(&self) -> Result<(Name, String, serde_json::Value)> {
        let file = self.public()?.map_or(self.file.display().to_string(), |part| part.names().join(", "));
        Ok((self.name()?, file, self.options.recorded(self.prefix.as_ref())))
    }

    fn name(&self) -> Result<Name> {
        let stem = || self.file.file_name()?.to_str()?.replace(':', "-").split('.').next()?.parse().ok();
        self.name.clone().or_else(stem).context("give the new set a name with --name SET")
    }

    fn public(&self) -> Result<Option<datasets::Part>> {
        if self.file.is_file() { Ok(None) } else { datasets::find(&self.file.to_string_lossy()) }
    }
}

pub fn import(import: Import, run: &Run) -> Result<()> {
    let (public, name) = (import.public()?, import.name()?);
    let Import { file, options, prefix, preview, .. } = import;
    let mut spooled = None;
    let files = match public {
        Some(part) => part.download(run.console)?,
        None => vec![local(&file, &mut spooled).with_context(|| format!("cannot read {}", file.display()))?],
    };
    if preview {
        return show(&files[0], &name, &options, run);
    }
    let imported = run.ask(protocol::Import { files, name, options, prefix })?;
    imported.notes.iter().for_each(|note| run.console.note(note));
    for conflict in imported.gold_conflicts.iter().take(SHOWN) {
        let (id, start) = (conflict.id.0.short(), one_line(&conflict.problem).chars().take(50).collect::<String>());
        run.console.note(&format!(
            "gold conflict: kept {}, not {}, for problem {id} ({start}…)",
            conflict.kept, conflict.ignored
        ));
    }
    run.report(&imported, |Imported { name, format, problems, solutions, steps, with_gold, skipped, gold_conflicts, .. }| {
        let extras = [(*skipped, "rows skipped"), (gold_conflicts.len(), "gold conflicts (`stepherd gold` corrects one)")];
        let extras: String = extras.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("; {count} {what}")).collect();
        format!("Imported {name} ({format}): {problems} problems, {with_gold} with gold; {solutions} solutions, {steps} steps{extras}.")
    })
}

/// The server reads the file itself, so a pipe, or anything else that only this process can see, is copied first.
fn local(file: &Path, spooled: &mut Option<Scratch>) -> Result<InputFile> {
    let (mut source, name): (Box<dyn Read>, _) = match file.to_str() {
        Some("-") => (Box::new(std::io::stdin()), "stdin".to_owned()),
        _ => (Box::new(File::open(file)?), file.display().to_string()),
    };
    ensure!(!file.is_dir(), "it is a folder");
    let path = match file.canonicalize() {
        Ok(path) if name != "stdin" && path.is_file() && !path.starts_with("/dev/fd") => path,
        _ => {
            let folder = std::path::absolute(std::env::temp_dir())?;
            let path = spooled.insert(Scratch::within(&folder)?).path();
            let mut copy = File::options().write(true).create_new(true).mode(0o600).open(path)?;
            std::io::copy(&mut source, &mut copy)?;
            path.to_owned()
        }
    };
    Ok(InputFile { path, name })
}

fn show(file: &InputFile, name: &str, options: &ReadOptions, run: &Run) -> Result<()> {
    let mut reader = Reader::open(&file.path, name, options).with_context(|| file.name.clone())?;
    let records = reader.by_ref().take(SHOWN).collect::<Result<Vec<_>>>().with_context(|| file.name.clone())?;
    let as_json = |record: &Record| {
        let steps = record.candidate.iter().flat_map(|candidate| candidate.steps.iter()).collect::<Vec<_>>();
        serde_json::json!({ "problem": record.problem, "gold": record.gold, "steps": steps })
    };
    let preview =
        serde_json::json!({ "format": reader.format(), "rows": records.iter().map(as_json).collect::<Vec<_>>() });
    run.report(&preview, |_| {
        let mut text = format!("Format: {}\n", reader.format());
        for Record { problem, gold, candidate, .. } in &records {
            text += &format!("\nProblem: {problem}\nGold: {}\n", gold.as_deref().unwrap_or("none"));
            for (step, number) in candidate.iter().flat_map(|candidate| candidate.steps.iter()).zip(1..) {
                let labels = candidate.iter().flat_map(|candidate| candidate.labels.values());
                let labels: String = labels.map(|labels| format!("[{}] ", labels.step(number))).collect();
                text += &format!("{number:>3}  {labels}{}\n", step.replace('\n', "\n     "));
            }
        }
        text
    })
}

pub fn export(
    Export { set, model, format, labels, scores, filter, keep_unsolved, output }: Export,
    run: &Run,
) -> Result<()> {
    if let Some((model, folder)) = model.zip(output.as_ref()) {
        let (folder, environment) = (std::path::absolute(folder)?, Environment::current());
        run.ask(protocol::ExportModel { model: model.clone(), folder: folder.clone(), environment })?;
        return run
            .report(&serde_json::json!({ "folder": folder }), |_| format!("Wrote {model} to {}.", folder.display()));
    }
    let request = protocol::Export { set: set.unwrap_or_default(), format, labels, scores, filter, keep_unsolved };
    let written = match output.filter(|path| path != Path::new("-")) {
        None => run.stream(request, |bytes| run.console.output(bytes))?,
        Some(path) => {
            let written = replace(&path, |file| run.stream(request, |bytes| Ok(file.write_all(bytes)?)))?;
            run.report(&written, |Written { rows, .. }| format!("Wrote {rows} rows to {}.", path.display()))?;
            written
        }
    };
    written.left_out.iter().for_each(|note| run.console.note(note));
    Ok(())
}
