//! Things that belong together: equal answers, and the groups of problems that a split deals out.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::convert::Infallible;

use num_rational::BigRational;

use crate::answer::{Parsed, near};
use crate::domain::{Outcome, Verdict};

/// With more distinct answers than this, each is compared only with those that have a signature in common with it.
const COMPARED_IN_FULL: usize = 64;

/// For each answer, a number that it shares with those equivalent to it. Their order changes no group.
///
/// `go_on` is called before each distinct answer, and can call the work off.
pub fn answer_classes<'a, E>(
    answers: impl IntoIterator<Item = &'a str>,
    go_on: impl Fn() -> Result<(), E>,
) -> Result<BTreeMap<&'a str, usize>, E> {
    let distinct: BTreeSet<_> = answers.into_iter().collect();
    let mut classes = Classes { uses_signatures: distinct.len() > COMPARED_IN_FULL, ..Classes::default() };
    distinct.into_iter().map(|answer| go_on().map(|()| (answer, classes.of(Parsed::new(answer))))).collect()
}

#[derive(Default)]
struct Classes<'a> {
    uses_signatures: bool,
    /// Each class's first answer.
    firsts: Vec<Parsed<'a>>,
    /// Plain numbers are the commonest answers, and need no comparing with one another.
    by_value: HashMap<BigRational, usize>,
    /// Each signature, in a form that sorts as it does, with its class.
    by_signature: BTreeSet<(i64, usize)>,
    unsigned: Vec<usize>,
}

impl<'a> Classes<'a> {
    fn of(&mut self, answer: Parsed<'a>) -> usize {
        let value = answer.plain_number().cloned();
        if let Some(&class) = value.as_ref().and_then(|value| self.by_value.get(value)) {
            return class;
        }
        let signatures = self.uses_signatures.then(|| answer.signatures()).flatten();
        let is_number = |class: &usize| self.firsts[*class].plain_number().is_some();
        let mut candidates = self.candidates(signatures.as_deref());
        candidates.retain(|class| value.is_none() || !is_number(class));
        // Equivalence is not transitive, so an answer may match several classes. It joins a number's by preference.
        candidates.sort_by_key(|class| (!is_number(class), *class));
        candidates.dedup();
        let known = candidates.into_iter().find(|&class| self.firsts[class].equivalent(&answer) == Some(true));
        let class = known.unwrap_or_else(|| self.add(answer, signatures));
        self.by_value.extend(value.map(|value| (value, class)));
        class
    }

    fn candidates(&self, signatures: Option<&[f64]>) -> Vec<usize> {
        let Some(signatures) = signatures else { return (0..self.firsts.len()).collect() };
        let signed = signatures.iter().flat_map(|&signature| {
            let near = near(signature);
            self.by_signature.range((sortable(*near.start()), 0)..=(sortable(*near.end()), usize::MAX))
        });
        signed.map(|&(_, class)| class).chain(self.unsigned.iter().copied()).collect()
    }

    fn add(&mut self, answer: Parsed<'a>, signatures: Option<Vec<f64>>) -> usize {
        let class = self.firsts.len();
        self.firsts.push(answer);
        match signatures {
            Some(signatures) => self.by_signature.extend(signatures.into_iter().map(|one| (sortable(one), class))),
            None => self.unsigned.push(class),
        }
        class
    }
}

/// The bits of a float's size sort as the size does.
fn sortable(number: f64) -> i64 {
    number.abs().to_bits() as i64 * if number < 0.0 { -1 } else { 1 }
}

/// The indexes of `verdicts`, grouped by outcome and equivalent answer. Correct ones come first, then the commonest.
pub fn group_answers<'a>(verdicts: impl IntoIterator<Item = &'a Verdict>) -> Vec<Vec<usize>> {
    let verdicts = Vec::from_iter(verdicts);
    let answers = verdicts.iter().filter_map(|verdict| Some(&*verdict.answer.as_ref()?.text));
    let Ok(classes) = answer_classes(answers, || Ok::<_, Infallible>(()));
    let mut groups = HashMap::<_, Vec<usize>>::new();
    for (index, verdict) in verdicts.iter().enumerate() {
        let class = verdict.answer.as_ref().map(|answer| classes[&*answer.text]);
        groups.entry((verdict.outcome, class)).or_default().push(index);
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    let is_correct = |members: &[usize]| verdicts[members[0]].outcome == Outcome::Correct;
    groups.sort_by_key(|members| (!is_correct(members), std::cmp::Reverse(members.len()), members[0]));
    groups
}

/// Deals groups of these sizes to parts, keeping each part as near its share as whole groups allow.
pub fn deal(sizes: &[usize], shares: &[f64]) -> Vec<usize> {
    let total = sizes.iter().sum::<usize>() as f64 / shares.iter().sum::<f64>();
    let mut room: Vec<f64> = shares.iter().map(|share| share * total).collect();
    let part = |&size: &usize| {
        // Room as a fraction of the part, so that small parts are not left with only the last groups.
        let fraction = |part: usize| (room[part] - size as f64 / 2.0) / shares[part];
        let part = (0..shares.len()).rev().max_by(|&a, &b| fraction(a).total_cmp(&fraction(b))).unwrap_or(0);
        room[part] -= size as f64;
        part
    };
    sizes.iter().map(part).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::answer::{Reading, grade};

    #[test]
    fn equivalent_answers_share_a_group() {
        let verdicts =
            ["#### 0.5", "#### 3", "#### 1/2", "nothing", "#### 7"].map(|text| grade(Some("7"), text, Reading::Stated));
        assert_eq!(group_answers(&verdicts), [vec![4], vec![0, 2], vec![1], vec![3]]);
    }

    #[test]
    fn signatures_rule_out_no_pair_that_is_equivalent() {
        let cases = include_str!("../../tests/cases/answers.jsonl").lines();
        let mut pairs = 0;
        for case in cases.map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()) {
            let gold = case["gold"].as_str().unwrap();
            let Some(answer) = crate::answer::extract(case["response"].as_str().unwrap(), Reading::Guess) else {
                continue;
            };
            let mut classes = Classes { uses_signatures: true, ..Classes::default() };
            let is_grouped = classes.of(Parsed::new(gold)) == classes.of(Parsed::new(&answer.text));
            assert_eq!(is_grouped, crate::answer::equivalent(gold, &answer.text) == Some(true), "{case}");
            pairs += usize::from(is_grouped);
        }
        assert!(pairs > 150, "{pairs}");
    }

    #[test]
    fn a_thousand_distinct_answers_need_a_few_comparisons_each() {
        let kinds = ["x^2 + #x + 1", "\\sqrt{#} + 1", "1 \\pm \\sqrt{#}", "(#, 2)", "y = #x - 1", "# cm", "x > #"];
        for kind in kinds {
            let answers: Vec<_> = (2..1002).map(|number| kind.replace('#', &number.to_string())).collect();
            let mut classes = Classes { uses_signatures: true, ..Classes::default() };
            let mut comparisons = 0;
            for answer in answers.iter().map(|answer| Parsed::new(answer)) {
                comparisons += classes.candidates(answer.signatures().as_deref()).len();
                classes.of(answer);
            }
            assert_eq!(classes.firsts.len(), 1000, "{kind}");
            assert!(comparisons < 3000, "{kind}: {comparisons}");
        }
    }

    #[test]
    fn parts_get_their_shares() {
        let parts = deal(&[1; 100], &[0.8, 0.1, 0.1]);
        assert_eq!([0, 1, 2].map(|part| parts.iter().filter(|&&dealt| dealt == part).count()), [80, 10, 10]);
    }
}
