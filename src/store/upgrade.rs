//! Brings a database that an earlier version wrote up to this one.
//!
//! Every step can be repeated, and the record that says so goes last, so a kill at any moment loses nothing.

use std::collections::BTreeSet;

use anyhow::Result;

use super::kv::{Key, Kv};
use super::manifest::FORMAT;
use super::schema::*;
use crate::answer::{self, Reading, terminal_steps};
use crate::domain::{Derivation, Digest, GoldSource, HUMAN, Labelling, Origin, Outcome, ProblemId, StepLabel, Steps};

/// The only checker that format 2 had.
const FORMAT_2_CHECKER: u32 = 1;

pub(super) fn upgrade(kv: &Kv) -> Result<()> {
    let wanted = Upgraded { format: FORMAT, checker: answer::VERSION };
    let found = kv.get(&UPGRADED, ())?;
    if found == Some(wanted) {
        return Ok(());
    }
    if found.is_none() {
        upgrade_problems(kv)?;
        upgrade_labels(kv)?;
    }
    // The first request that reads labels then grades these again, and shows its progress.
    let problems = kv.keys(&BASES, ()).map(|key| Ok(key?.0.0)).collect::<Result<BTreeSet<_>>>()?;
    if !problems.is_empty() {
        kv.put(&STALE, kv.new_key()?, &problems.into_iter().collect())?;
    }
    kv.put(&UPGRADED, (), &wanted)?;
    kv.sync()
}

/// Keeps each problem's id, and works out where its gold came from, which format 2 did not record.
fn upgrade_problems(kv: &Kv) -> Result<()> {
    let mut earlier: Option<(Key, Option<String>)> = None;
    for entry in kv.scan(&PROBLEMS, ()) {
        let ((key, version), problem) = entry?;
        let id = ProblemId::of(&problem.text);
        let former = ProblemId::spaceless(&problem.text);
        if id != former {
            kv.put(&KEPT_IDS, id.0, &former)?;
            // "1 1/2" keeps the id that "11/2" would now get, so that one needs another if it ever arrives.
            kv.put(&KEPT_IDS, former.0, &ProblemId(Digest::of([&former.0.bytes()[..], b"no gap between digits"])))?;
        }
        // Only `gold` could replace one gold with another.
        let first_gold = earlier.take().filter(|(of, _)| *of == key).and_then(|(_, gold)| gold);
        let gold_source = match (&first_gold, &problem.gold, &problem.reference) {
            (Some(first), Some(gold), _) if first != gold => GoldSource::Corrected,
            // `####` is how GSM8K states the gold in its answer column.
            (_, Some(gold), Some(reference)) if !reference.contains("####") && states(reference, gold) => {
                GoldSource::Derived
            }
            _ => GoldSource::Stated,
        };
        earlier = Some((key, first_gold.or(problem.gold.clone())));
        if gold_source != problem.gold_source {
            kv.put(&PROBLEMS, (key, version), &Problem { gold_source, ..problem })?;
        }
    }
    Ok(())
}

fn states(reference: &str, gold: &str) -> bool {
    answer::grade(Some(gold), reference, Reading::Stated).outcome == Outcome::Correct
}

/// Records what each label depends on, and withdraws those that format 2's rule for terminal steps made up.
fn upgrade_labels(kv: &Kv) -> Result<()> {
    let sources = kv.scan(&LABEL_SOURCES, ()).map(|entry| Ok(entry?.1)).collect::<Result<Vec<_>>>()?;
    let sets = kv.scan(&SETS, ()).map(|entry| Ok(entry?.1)).collect::<Result<Vec<_>>>()?;
    for source in &sources {
        let Some(derivation) = source.info.origin.derivation() else { continue };
        let mut upgraded = source.clone();
        // `regrade` kept a whole copy of the earlier revision, under this name and with no job.
        upgraded.info.superseded =
            source.job.is_none() && source.info.name.ends_with(&format!("@{}", source.info.revision));
        upgraded.listed_revision = source.info.revision;
        let mut has_terminal_steps = true;
        match &derivation {
            Derivation::Rollouts { .. } => {}
            Derivation::Rule { references } | Derivation::Nli { references } => {
                let set = sets.iter().find(|set| set.info.name == *references && set.key < source.key);
                upgraded.inputs = set.map(|set| set.key).into_iter().collect();
                has_terminal_steps = false;
            }
            Derivation::Combined { from, .. } => {
                // `regrade` gave labels a new key, so only a first revision must be older than what was made from it.
                let is_input = |other: &&Source| {
                    from.contains(&other.info.name.as_str()) && (other.key < source.key || other.info.revision > 1)
                };
                let is_given = |other: &&Source| matches!(other.info.origin, Origin::Imported { .. });
                let given =
                    sources.iter().filter(is_input).filter(is_given).count() + usize::from(from.contains(&HUMAN));
                upgraded.inputs = sources.iter().filter(is_input).map(|other| other.key).collect();
                has_terminal_steps = given < from.len();
            }
        }
        for entry in kv.scan(&LABELS, source.key) {
            let ((_, solution), mut labels) = entry?;
            let Solution { problem, steps } = kv.expect(&SOLUTIONS, solution)?;
            if has_terminal_steps && withdraw_presumed(&mut labels, &steps) {
                kv.put(&LABELS, (source.key, solution), &labels)?;
            }
            if !upgraded.info.superseded {
                let versions = kv.keys(&PROBLEMS, problem).map(|key| Ok(key?.1)).collect::<Result<Vec<_>>>()?;
                let version = versions.into_iter().rfind(|&version| version < source.key).unwrap_or_default();
                let combines = matches!(derivation, Derivation::Combined { .. });
                let basis = Basis { version, checker: FORMAT_2_CHECKER, combines, references: None };
                kv.put(&BASES, ((problem, solution), source.key), &basis)?;
            }
        }
        kv.put(&LABEL_SOURCES, source.key, &upgraded)?;
    }
    Ok(())
}

/// Format 2 took every step from the first that mentions an answer as terminal. Says whether any label changed.
fn withdraw_presumed(labels: &mut Labelling, steps: &Steps) -> bool {
    let terminal = terminal_steps(steps);
    let first_mention = steps.iter().position(answer::marks_answer).unwrap_or(steps.len());
    let mut has_changed = false;
    for (index, label) in labels.steps.iter_mut().enumerate().filter(|(index, _)| !terminal.contains(&(index + 1))) {
        *label = match *label {
            StepLabel::Terminal(outcome) => StepLabel::Presumed(outcome),
            // A merge copied such a label, and is made again from its sources.
            StepLabel::Given(given) if index >= first_mention && !given.inferred => StepLabel::Unknown,
            _ => continue,
        };
        has_changed = true;
    }
    has_changed
}
