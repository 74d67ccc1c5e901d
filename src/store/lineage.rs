//! Which models a thing was made by, and which problems those were trained on.
//!
//! Origins name their models, and a name can pass to another model. So a model that loses its name leaves a record with
//! a key from that moment. Keys only ascend, so a name meant the first model to lose it after the thing was made.

use std::collections::BTreeMap;

use anyhow::Result;

use super::kv::{Batch, Key};
use super::schema::*;
use super::{Kind, Store};
use crate::analysis::Signature;
use crate::domain::{Origin, Provenance};

/// Something whose lineage can be asked for.
#[derive(Clone, Copy)]
pub enum Made<'a> {
    /// The model that this name means now.
    Model(&'a str),
    Source(&'a Source),
    /// Some of a set's solutions.
    Solutions(&'a Set, &'a Generators),
}

/// The models that sampled some solutions, each with the newest of those. A solution takes this into any set that it joins.
#[derive(Debug, Clone, Default)]
pub struct Generators(BTreeMap<String, Key>);

impl Generators {
    pub fn of(rows: &[Row]) -> Self {
        let sampled =
            rows.iter().filter_map(|row| row.entry.as_ref()).filter(|entry| entry.provenance != Provenance::File);
        let mut generators = Self::default();
        sampled.for_each(|entry| entry.generator.iter().for_each(|name| generators.add(name, entry.solution)));
        generators
    }

    pub fn extend(&mut self, other: &Self) {
        other.0.iter().for_each(|(name, &solution)| self.add(name, solution));
    }

    fn add(&mut self, name: &str, solution: Key) {
        match self.0.get_mut(name) {
            Some(newest) => *newest = solution.max(*newest),
            None => drop(self.0.insert(name.to_owned(), solution)),
        }
    }
}

/// A trained model behind something. It may since have been removed, or be in an exported folder.
#[derive(PartialEq)]
pub struct Ancestor {
    pub name: String,
    /// The reward model of its PPO run.
    pub rewarded_by: Option<String>,
    /// What it was trained on, and any model that it started from or was rewarded by.
    pub trained_on: Vec<Signature>,
}

impl Store {
    /// Models that were trained elsewhere, such as the hub's, are left out, since nothing is known of their data.
    pub fn lineage(&self, made: Made) -> Result<Vec<Ancestor>> {
        let outside = self.all(&OUTSIDE_MODELS)?;
        let mut ancestors = Vec::new();
        let mut named = self.models_named_by(made)?;
        named.sort();
        named.dedup();
        for (name, time) in named {
            let namesakes =
                outside.iter().filter(|model| model.name == name && model.until.is_none_or(|end| end > time));
            let meant = namesakes.min_by_key(|model| model.until.unwrap_or(Key(u64::MAX)));
            match (meant, self.model(&name)) {
                (None, Err(_)) => {}
                // A model here comes before a folder of its name.
                (None | Some(OutsideModel { until: None, .. }), Ok(model)) => ancestors.push(self.ancestor(&model)?),
                (Some(OutsideModel { key, rewarded_by, .. }), _) => {
                    let trained_on = self.kv.expect(&OUTSIDE_PROBLEMS, *key)?;
                    ancestors.push(Ancestor { name, rewarded_by: rewarded_by.clone(), trained_on });
                }
            }
        }
        ancestors.dedup();
        Ok(ancestors)
    }

    /// What the model that this name means now was trained on.
    pub fn trained_on(&self, model: &str) -> Result<Vec<Signature>> {
        Ok(self.lineage(Made::Model(model))?.pop().map(|ancestor| ancestor.trained_on).unwrap_or_default())
    }

    /// Records what the exported model that is being opened as `name` was trained on, for what is made with it.
    pub fn note_exported_model(&self, name: &str, mut trained_on: Vec<Signature>) -> Result<()> {
        // A problem that is here too gives its wording, which the folder lacks.
        for signature in &mut trained_on {
            if let Some(key) = self.kv.get(&PROBLEM_INDEX, signature.id.0)?
                && let Ok(problem) = self.problem(key)
            {
                *signature = Signature::of(&problem.text);
            }
        }
        if self.trained_on(name)? == trained_on {
            return Ok(());
        }
        let mut batch = Batch::default();
        for earlier in
            self.all(&OUTSIDE_MODELS)?.into_iter().filter(|model| model.name == name && model.until.is_none())
        {
            batch.put(&OUTSIDE_MODELS, earlier.key, &OutsideModel { until: Some(self.new_key()?), ..earlier })?;
        }
        self.stage_outside(&mut batch, Ancestor { name: name.to_owned(), rewarded_by: None, trained_on }, None)?;
        self.kv.apply(batch)
    }

    /// What was made with a model outlives it, and must still say which problems it had seen.
    pub(super) fn stage_lineage_of_removed(&self, batch: &mut Batch, model: &Model) -> Result<()> {
        // A model whose records are damaged must still be removable.
        let Ok(ancestor) = self.ancestor(model) else { return Ok(()) };
        self.stage_outside(batch, ancestor, Some(self.new_key()?))
    }

    fn stage_outside(&self, batch: &mut Batch, ancestor: Ancestor, until: Option<Key>) -> Result<()> {
        let Ancestor { name, rewarded_by, trained_on } = ancestor;
        let key = self.new_key()?;
        batch.put(&OUTSIDE_MODELS, key, &OutsideModel { key, name, rewarded_by, until })?;
        batch.put(&OUTSIDE_PROBLEMS, key, &trained_on)?;
        Ok(())
    }

    /// Each name, with a key from when it was used.
    fn models_named_by(&self, made: Made) -> Result<Vec<(String, Key)>> {
        Ok(match made {
            Made::Model(name) => vec![(name.to_owned(), Key(u64::MAX))],
            Made::Solutions(set, generators) => match &set.info.origin {
                Origin::Generated { sampler, guide, .. } => {
                    let guides = guide.iter().map(|guide| &guide.model);
                    [&sampler.model].into_iter().chain(guides).map(|name| (name.clone(), set.key)).collect()
                }
                _ => generators.0.clone().into_iter().collect(),
            },
            Made::Source(source) => match &source.info.origin {
                Origin::Scored { model, .. } | Origin::Method { model: Some((model, _)), .. } => {
                    vec![(model.clone(), source.owner())]
                }
                Origin::Rollouts { sampler, .. } => vec![(sampler.model.clone(), source.owner())],
                _ => {
                    let mut inputs = self.all(Kind::Labels.sources())?;
                    inputs.retain(|input| source.inputs.contains(&input.key));
                    let named = inputs.iter().map(|input| self.models_named_by(Made::Source(input)));
                    named.collect::<Result<Vec<_>>>()?.concat()
                }
            },
        })
    }

    fn ancestor(&self, model: &Model) -> Result<Ancestor> {
        let mut trained_on = self.kv.get(&INHERITED, model.job)?.unwrap_or_default();
        for problem in self.kv.expect(&TRAINED_ON, model.job)? {
            trained_on.push(Signature::of(&self.problem(problem)?.text));
        }
        trained_on.sort_by_key(|signature| signature.id);
        trained_on.dedup_by_key(|signature| signature.id);
        let rewarded_by = match &model.info.origin {
            Origin::Trained { settings, .. } => settings["reward"].as_str().map(str::to_owned),
            _ => None,
        };
        Ok(Ancestor { name: model.info.name.clone(), rewarded_by, trained_on })
    }
}
