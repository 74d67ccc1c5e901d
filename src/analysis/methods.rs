//! Labels that need no rollouts: by entailment, from a judge's first error, and from other labels.

use crate::domain::{Label, Labelling, Steps};

/// Labels, each with a sentence or two on what it rests on.
#[derive(Debug, Clone, PartialEq)]
pub struct Explained {
    pub labels: Labelling,
    pub notes: Vec<String>,
}

impl FromIterator<(Option<Label>, String)> for Explained {
    fn from_iter<I: IntoIterator<Item = (Option<Label>, String)>>(steps: I) -> Self {
        let (labels, notes): (Vec<_>, _) = steps.into_iter().unzip();
        Self { labels: Labelling::given(labels), notes }
    }
}

impl Explained {
    pub fn unknown(steps: usize, note: &str) -> Self {
        (0..steps).map(|_| (None, note.to_owned())).collect()
    }

    /// Good before the first error, and unknown after it. `None` for a solution with none.
    pub fn first_error(steps: usize, error: Option<usize>, note: &str) -> Self {
        let label = |index| error.is_none_or(|error| index <= error).then(|| Label::hard(error != Some(index)));
        (0..steps).map(|index| (label(index), note.to_owned())).collect()
    }
}

pub(super) const NO_REFERENCE: &str = "There is no other correct solution to compare this one with.";

/// A step is good if one correct solution has a step that entails each step so far.
///
/// `chances` gives, for pairs of a premise and a hypothesis, the chance of entailment, or `None` where it cannot say.
pub fn by_entailment<E>(
    steps: &Steps,
    references: &[Steps],
    chances: impl FnOnce(&[(&str, &str)]) -> Result<Vec<Option<f64>>, E>,
) -> Result<Explained, E> {
    if references.is_empty() {
        return Ok(Explained::unknown(steps.len(), NO_REFERENCE));
    }
    let pairs =
        steps.iter().flat_map(|step| references.iter().flat_map(Steps::iter).map(move |premise| (premise, step)));
    let mut chances = chances(&Vec::from_iter(pairs))?.into_iter();
    // For each correct solution, the step so far that it supports least: the chance, its number and the best premise.
    let mut weakest = vec![Some((f64::INFINITY, 0, "")); references.len()];
    let label = |number| {
        for (reference, weakest) in references.iter().zip(&mut weakest) {
            let support = reference
                .iter()
                .filter_map(|premise| Some((chances.next()??, number, premise)))
                .max_by(|a, b| a.0.total_cmp(&b.0));
            *weakest = weakest.zip(support).map(|(before, now)| if now.0 < before.0 { now } else { before });
        }
        let Some(&(chance, step, premise)) = weakest.iter().flatten().max_by(|a, b| a.0.total_cmp(&b.0)) else {
            return (None, "The model could not compare a step so far with any correct solution.".to_owned());
        };
        let note = format!(
            "In the nearest correct solution, the least supported step so far is step {step}. It follows with a chance of {chance:.2} from: {premise}"
        );
        (Some(Label { soft: Some(chance), ..Label::hard(chance >= 0.5) }), note)
    };
    Ok((1..=steps.len()).map(label).collect())
}

/// After Zhang et al. 2025: a solution is labelled only if all the sources agree on its first error.
pub fn consensus(steps: usize, sources: &[(&str, Option<&Labelling>)]) -> Explained {
    let errors = Vec::from_iter(sources.iter().map(|(_, labels)| labels.and_then(Labelling::first_error)));
    let said = sources.iter().zip(&errors).map(|((name, _), error)| match error {
        None => format!("{name} does not say where the first error is."),
        Some(None) => format!("{name} finds no error."),
        Some(Some(index)) => format!("{name} finds the first error at step {}.", index + 1),
    });
    let note = said.collect::<Vec<_>>().join(" ");
    match errors[0].filter(|_| errors.iter().all(|error| *error == errors[0])) {
        Some(error) => Explained::first_error(steps, error, &note),
        None => Explained::unknown(steps, &note),
    }
}

/// Each step takes its label from the first source that knows it.
pub fn merge(steps: usize, sources: &[(&str, Option<&Labelling>)]) -> Explained {
    let known = |number| sources.iter().find_map(|(name, labels)| Some((name, (*labels)?.step(number).label()?)));
    let label = |number| match known(number) {
        Some((name, label)) => (Some(label), taken_from(name)),
        None => (None, "None of the merged sources labels this step.".to_owned()),
    };
    (1..=steps).map(label).collect()
}

/// The labels that a merge took from the source `name`. Its other steps are unknown.
pub fn merged_from(name: &str, merged: &Labelling, notes: &[String]) -> Labelling {
    let wanted = taken_from(name);
    Labelling::given(merged.labels().zip(notes).map(|(label, note)| label.filter(|_| *note == wanted)))
}

fn taken_from(name: &str) -> String {
    format!("This label is from {name}.")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hard(explained: Explained) -> Vec<Option<bool>> {
        explained.labels.labels().map(|label| label.map(|label| label.hard)).collect()
    }

    #[test]
    fn entailment_needs_every_step_so_far_in_one_correct_solution() {
        let references = [["a", "b"], ["c", "a"]].map(|steps| Steps::join(steps, "\n"));
        let equal = |pairs: &[(&str, &str)]| Ok::<_, ()>(pairs.iter().map(|(a, b)| Some(f64::from(a == b))).collect());
        let labels = by_entailment(&Steps::join(["a", "c", "b"], "\n"), &references, equal).unwrap();
        assert_eq!(hard(labels), [Some(true), Some(true), Some(false)]);
    }

    #[test]
    fn consensus_keeps_an_agreed_first_error_and_a_merge_prefers_its_first_source() {
        let labels = |all: [Option<bool>; 3]| Labelling::given(all.map(|hard| hard.map(Label::hard)));
        let (good, bad) = (Some(true), Some(false));
        let [a, b, c] = [[good, bad, good], [good, bad, None], [None, good, bad]].map(labels);
        assert_eq!(hard(consensus(3, &[("a", Some(&a)), ("b", Some(&b))])), [good, bad, None]);
        assert_eq!(hard(consensus(3, &[("a", Some(&a)), ("c", Some(&c))])), [None; 3]);
        assert_eq!(hard(merge(3, &[("none", None), ("c", Some(&c)), ("a", Some(&a))])), [good, good, bad]);
    }
}
