//! Reads files into a new set: all of them, or nothing.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, SyncSender};

use anyhow::{Context, Result, anyhow};

use super::{Answer, Outlet, Workspace};
use crate::domain::{HUMAN, Name, Origin, Record};
use crate::formats::Reader;
use crate::jobs::{Progress, Unit};
use crate::server::protocol::{Import, Imported, InputFile};
use crate::store::Kind;

/// Records that go from the reading thread to the storing one together.
const BUNDLE: usize = 256;

impl Answer for Import {
    fn answer(self, workspace: &Workspace, outlet: &Outlet) -> Result<Imported> {
        workspace.queue.check_unclaimed((Kind::Set, &self.name))?;
        let open =
            |file: &InputFile| Reader::open(&file.path, &self.name, &self.options).with_context(|| file.name.clone());
        let mut readers = self.files.iter().map(open).collect::<Result<Vec<_>>>()?;
        let format = readers.first().context("there is no file to import")?.format().to_owned();
        let file = self.files.iter().map(|file| file.name.as_str()).collect::<Vec<_>>().join(", ");
        let content = Some(crate::disk::fingerprint(self.files.iter().map(|file| &file.path))?);
        let origin = Origin::Imported { file, format, options: self.options.recorded(self.prefix.as_ref()), content };
        let mut writer = workspace.store.new_set(&self.name, origin, None)?;
        std::thread::scope(|scope| {
            let (sender, bundles) = mpsc::sync_channel(4);
            let files = readers.iter_mut().zip(&self.files);
            let reading = scope
                .spawn(move || files.into_iter().try_for_each(|(reader, file)| read(reader, file, &sender, outlet)));
            for record in bundles.into_iter().flatten() {
                writer.add(self.rename(record))?;
            }
            reading.join().map_err(|_| anyhow!("reading the file hit a bug: see server.log in the workspace"))?
        })
        .context("nothing was imported")?;
        outlet.progress(Progress::of("indexing", 0, 0, Unit::Percent))?;
        let (with_gold, gold_conflicts) = (writer.with_gold(), writer.conflicts());
        let set = workspace.publish(writer)?;
        Ok(Imported {
            name: set.name,
            problems: set.problems,
            solutions: set.solutions,
            steps: set.steps,
            skipped: readers.iter().map(Reader::skipped).sum(),
            notes: readers.iter().flat_map(Reader::notes).collect(),
            // A later row can show that the file is more than its first did.
            format: readers[0].format().to_owned(),
            with_gold,
            gold_conflicts,
        })
    }
}

impl Import {
    fn rename(&self, mut record: Record) -> Record {
        fn prefixed<V>(prefix: &Name, sources: &mut BTreeMap<String, V>) {
            let renamed = |name: String| if name == HUMAN { name } else { format!("{prefix}{name}") };
            *sources = std::mem::take(sources).into_iter().map(|(name, value)| (renamed(name), value)).collect();
        }
        if let (Some(prefix), Some(candidate)) = (&self.prefix, &mut record.candidate) {
            prefixed(prefix, &mut candidate.labels);
            prefixed(prefix, &mut candidate.scores);
        }
        record
    }
}

fn read(reader: &mut Reader, file: &InputFile, bundles: &SyncSender<Vec<Record>>, outlet: &Outlet) -> Result<()> {
    loop {
        let bundle = reader.by_ref().take(BUNDLE).collect::<Result<Vec<_>>>().with_context(|| file.name.clone())?;
        let (last, (done, total)) = (bundle.len() < BUNDLE, reader.progress());
        outlet.progress(Progress::of(format!("importing {}", file.name), done, total, Unit::Percent))?;
        bundles.send(bundle).context("storing has stopped")?;
        if last {
            return Ok(());
        }
    }
}
