//! Labels by rule, after DIVERSE (Li et al. 2023): a step is good if the results so far all occur in one correct solution.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use num_rational::BigRational;
use regex::Regex;

use super::methods::{Explained, NO_REFERENCE};
use crate::answer::{self, Reading};
use crate::domain::{Digest, Label, Steps};

/// A bad step's note names the nearest of this many correct solutions. Its label rests on all of them.
const NEAREST_OF: usize = 256;
/// A note lists at most this many results, the latest ones.
const LISTED: usize = 20;

/// One problem's correct solutions, indexed so that thousands of candidates can be compared with thousands of them.
pub struct Rule {
    references: Vec<Reference>,
    /// By result, the indexes of the references that have it.
    holders: HashMap<BigRational, Vec<usize>>,
    /// By `Steps::words_digest`, how many references have those words.
    copies: HashMap<Digest, usize>,
}

struct Reference {
    words: Digest,
    results: HashSet<BigRational>,
}

impl Rule {
    pub fn new(correct: &[Steps]) -> Self {
        let mut rule = Self { references: Vec::new(), holders: HashMap::new(), copies: HashMap::new() };
        for (index, steps) in correct.iter().enumerate() {
            let words = steps.words_digest();
            let results: HashSet<_> = steps.iter().flat_map(results).map(|(_, value)| value).collect();
            for value in &results {
                rule.holders.entry(value.clone()).or_default().push(index);
            }
            *rule.copies.entry(words).or_default() += 1;
            rule.references.push(Reference { words, results });
        }
        rule
    }

    /// A solution is never compared with itself.
    pub fn label(&self, steps: &Steps) -> Explained {
        let own = steps.words_digest();
        let count = self.references.len() - self.copies.get(&own).unwrap_or(&0);
        if count == 0 {
            return Explained::unknown(steps.len(), NO_REFERENCE);
        }
        let mut comparison = Comparison::new(self, own);
        let label = |step| {
            results(step).into_iter().for_each(|(text, value)| comparison.add(text, value));
            let all = list(comparison.so_far.iter().map(|(text, _)| text.as_str()));
            let is_good = comparison.witness.is_some();
            let note = if all.is_empty() {
                "The solution has no results so far, so none is wrong.".to_owned()
            } else if is_good {
                format!("The results so far ({all}) all occur in one of {count} correct solutions.")
            } else {
                let missing = comparison.missing_from_nearest();
                format!("Of the results so far ({all}), the nearest of {count} correct solutions lacks {missing}.")
            };
            (Some(Label::hard(is_good)), note)
        };
        steps.iter().map(label).collect()
    }
}

/// One solution's results so far, beside the correct solutions'.
struct Comparison<'a> {
    rule: &'a Rule,
    own: Digest,
    /// Distinct, as written and by value.
    so_far: Vec<(String, BigRational)>,
    seen: HashSet<BigRational>,
    /// A reference that has them all.
    witness: Option<&'a Reference>,
    /// The first references, each with the indexes of the results that it lacks.
    lacking: Vec<(&'a Reference, Vec<usize>)>,
}

impl<'a> Comparison<'a> {
    fn new(rule: &'a Rule, own: Digest) -> Self {
        let others = rule.references.iter().filter(|reference| reference.words != own);
        let lacking: Vec<_> = others.take(NEAREST_OF).map(|reference| (reference, Vec::new())).collect();
        let witness = lacking.first().map(|(reference, _)| *reference);
        Self { rule, own, so_far: Vec::new(), seen: HashSet::new(), witness, lacking }
    }

    fn add(&mut self, text: String, value: BigRational) {
        if !self.seen.insert(value.clone()) {
            return;
        }
        for (reference, lacked) in &mut self.lacking {
            if !reference.results.contains(&value) {
                lacked.push(self.so_far.len());
            }
        }
        let has_lost_witness = self.witness.is_some_and(|witness| !witness.results.contains(&value));
        self.so_far.push((text, value));
        if has_lost_witness {
            self.witness = self.find_witness();
        }
    }

    /// Only the references that have the rarest result need be tried.
    fn find_witness(&self) -> Option<&'a Reference> {
        let holders = |value| self.rule.holders.get(value).map_or(&[][..], Vec::as_slice);
        let rarest = self.seen.iter().map(holders).min_by_key(|holders| holders.len())?;
        let mut candidates = rarest.iter().map(|&index| &self.rule.references[index]);
        candidates.find(|reference| reference.words != self.own && reference.results.is_superset(&self.seen))
    }

    fn missing_from_nearest(&self) -> String {
        let nearest = self.lacking.iter().map(|(_, lacked)| &lacked[..]).min_by_key(|lacked| lacked.len());
        list(nearest.unwrap_or_default().iter().map(|&index| self.so_far[index].0.as_str()))
    }
}

fn list<'a>(results: impl ExactSizeIterator<Item = &'a str> + DoubleEndedIterator) -> String {
    let omission = (results.len() > LISTED).then_some("…");
    let mut latest_first: Vec<_> = results.rev().take(LISTED).chain(omission).collect();
    latest_first.reverse();
    latest_first.join(", ")
}

/// The numbers that a step arrives at: each after an equals sign that ends a calculation, and any final answer.
fn results(step: &str) -> Vec<(String, BigRational)> {
    static RESULT: LazyLock<Regex> = LazyLock::new(|| {
        let number = r"-?(?:[0-9]{1,3}(?:,[0-9]{3})+|[0-9]+)(?:\.[0-9]+)?|\.[0-9]+";
        Regex::new(&format!(r"= *(?:\\?\$ ?)?({number})( *(?:[-+*/×÷−^]|x |\\(?:times|cdot|div)) *[$(\\0-9.])?"))
            .expect("the pattern is valid")
    });
    let stated = RESULT.captures_iter(step).filter(|found| found.get(2).is_none()).map(|found| found[1].to_owned());
    let all = stated.chain(answer::extract(step, Reading::Stated).map(|answer| answer.text.replace(['$', '\\'], "")));
    all.filter_map(|text| Some((text.clone(), answer::Parsed::new(&text).plain_number()?.clone()))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hard(correct: &[Steps], steps: &[&str]) -> Vec<Option<bool>> {
        let explained = Rule::new(correct).label(&Steps::join(steps, "\n"));
        explained.labels.labels().map(|label| label.map(|label| label.hard)).collect()
    }

    #[test]
    fn the_rule_needs_all_results_in_one_correct_solution() {
        let correct =
            [["6 * 3 = <<6*3=18>>18", "#### 1,020"], ["So x = 7", "#### 1020"]].map(|steps| Steps::join(steps, "\n"));
        assert_eq!(hard(&correct, &["Start.", "Cost = 6 * 3 = $18.0.", "The answer is: $1020"]), [Some(true); 3]);
        assert_eq!(hard(&correct, &["6 * 3 = 18", "3 + 4 = 7", "#### 1020"]), [Some(true), Some(false), Some(false)]);
        assert_eq!(hard(&[], &["So x = 7", "#### 1020"]), [None; 2]);
    }

    #[test]
    fn any_of_many_correct_solutions_can_bear_a_step_out_but_never_the_solution_itself() {
        let correct: Vec<_> = (0..1000).map(|value| Steps::join([format!("x = {value}")], "\n")).collect();
        assert_eq!(hard(&correct, &["So y = 999"]), [Some(true)]);
        assert_eq!(hard(&correct, &["x = 999"]), [Some(false)]);
    }
}
