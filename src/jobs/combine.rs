//! Labels that are made of other labels.

use anyhow::Result;

use crate::analysis::methods::{self, Explained};
use crate::domain::{Combination, HUMAN, human_labels};
use crate::store::{Key, LabelRecord, Source, Store};

/// The sources of merged or consensus labels, in their order.
pub struct Combiner<'a> {
    how: Combination,
    inputs: Vec<(&'a str, Input)>,
}

enum Input {
    Reviews,
    Labels(Box<Source>),
    Removed,
}

impl<'a> Combiner<'a> {
    /// `combined` is the source that they make, and `from` their names.
    pub fn new(store: &Store, combined: &Source, how: Combination, from: &[&'a str]) -> Self {
        let input = |name| match store.label_source(name) {
            _ if name == HUMAN => Input::Reviews,
            Ok(source) if combined.inputs.contains(&source.key) => Input::Labels(Box::new(source)),
            _ => Input::Removed,
        };
        Self { how, inputs: from.iter().map(|&name| (name, input(name))).collect() }
    }

    /// `standing` is what this gave the solution before, if no correction has come since. A removed source is taken to
    /// say what it said there. Without that, a step is unknown wherever a removed source might have decided it.
    pub fn label(&self, store: &Store, solution: Key, standing: Option<&LabelRecord>) -> Result<Explained> {
        let steps = store.solution(solution)?.1.len();
        let mut sources = Vec::new();
        for (name, input) in &self.inputs {
            let labels = match input {
                Input::Reviews => {
                    let reviews = store.reviews(solution)?;
                    (!reviews.is_empty()).then(|| human_labels(&reviews, steps))
                }
                Input::Labels(source) => store.labels(source, solution)?,
                Input::Removed => match (self.how, standing) {
                    (Combination::Merge, Some(LabelRecord { labels, notes, .. })) => {
                        Some(methods::merged_from(name, labels, notes.as_deref().unwrap_or_default()))
                    }
                    (Combination::Merge, None) => break,
                    (Combination::Consensus, _) => standing.map(|record| record.labels.clone()),
                },
            };
            sources.push((*name, labels));
        }
        let sources: Vec<_> = sources.iter().map(|(name, labels)| (*name, labels.as_ref())).collect();
        Ok(match self.how {
            Combination::Consensus => methods::consensus(steps, &sources),
            Combination::Merge => methods::merge(steps, &sources),
        })
    }
}
