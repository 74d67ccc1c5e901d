//! Things that belong together: equal answers, and problems cut from one template.

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use regex::Regex;

use crate::answer::Parsed;
use crate::domain::{Outcome, Verdict};

/// For each answer, a number that it shares with those equivalent to it. Their order changes no group.
pub fn answer_classes<'a>(answers: impl IntoIterator<Item = &'a str>) -> BTreeMap<&'a str, usize> {
    let mut classes = BTreeMap::from_iter(answers.into_iter().map(|answer| (answer, 0)));
    let parsed = Vec::from_iter(classes.keys().map(|&answer| Parsed::new(answer)));
    // Each class's first answer. Plain numbers are the commonest, and need no comparing with one another.
    let (mut numbers, mut others, mut by_value) = (Vec::new(), Vec::new(), HashMap::new());
    for (answer, class) in parsed.iter().zip(classes.values_mut()) {
        let (value, new) = (answer.plain_number(), numbers.len() + others.len());
        let like = |firsts: &[(&Parsed, usize)]| {
            firsts.iter().find(|(first, _)| first.equivalent(answer) == Some(true)).map(|(_, class)| *class)
        };
        let known = value.map_or_else(|| like(&numbers), |value| by_value.get(value).copied());
        *class = known.or_else(|| like(&others)).unwrap_or(new);
        if *class == new {
            if value.is_some() { &mut numbers } else { &mut others }.push((answer, new));
        }
        by_value.extend(value.map(|value| (value, *class)));
    }
    classes
}

/// The indexes of `verdicts`, grouped by outcome and equivalent answer. Correct ones come first, then the commonest.
pub fn group_answers<'a>(verdicts: impl IntoIterator<Item = &'a Verdict>) -> Vec<Vec<usize>> {
    let verdicts = Vec::from_iter(verdicts);
    let classes = answer_classes(verdicts.iter().filter_map(|verdict| Some(&*verdict.answer.as_ref()?.text)));
    let mut groups: Vec<(_, Vec<usize>)> = Vec::new();
    for (index, verdict) in verdicts.iter().enumerate() {
        let key = (verdict.outcome, verdict.answer.as_ref().map(|answer| classes[&*answer.text]));
        match groups.iter_mut().find(|(own, _)| *own == key) {
            Some((_, members)) => members.push(index),
            None => groups.push((key, vec![index])),
        }
    }
    groups.sort_by_key(|((outcome, _), members)| (*outcome != Outcome::Correct, std::cmp::Reverse(members.len())));
    groups.into_iter().map(|(_, members)| members).collect()
}

/// What is left of a problem without its numbers, names, pronouns, spacing and punctuation.
///
/// Any capitalised word is taken for a name. That can only join templates, which is the safe side for a split.
pub fn template_of(problem: &str) -> String {
    static VARYING: LazyLock<Regex> = LazyLock::new(|| {
        let numbers = "one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|[a-z]+teen|twenty|thirty|forty|\
                       fifty|sixty|seventy|eighty|ninety|hundred|thousand";
        let words = format!(r"\b(\p{{Lu}}\p{{L}}*|he|she|him|his|her|hers|himself|herself|{numbers})\b");
        Regex::new(&format!(r#"{words}|[\d\s.,?!;:'’"]"#)).expect("the pattern is valid")
    });
    VARYING.replace_all(problem, "").into_owned()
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
    fn names_and_numbers_do_not_change_a_template() {
        let template = template_of("Ann has 12 pens. She gives Bo's sister 3.5 of her pens. How many are left?");
        assert_eq!(
            template,
            template_of("Émile has four pens . He gives Kim 's sister 1,000 of his pens . How many are left ?")
        );
        assert_ne!(template, template_of("Ann has 12 pens. She sells Bo's sister 3 of her pens. How many are left?"));
    }

    #[test]
    fn parts_get_their_shares() {
        let parts = deal(&[1; 100], &[0.8, 0.1, 0.1]);
        assert_eq!([0, 1, 2].map(|part| parts.iter().filter(|&&dealt| dealt == part).count()), [80, 10, 10]);
    }
}
