//! The same problem, reworded. Splits, intervals and the count of problems that a model was trained on all rest on this.
//!
//! Two problems are twins if they differ only in names and numbers, or if they have the same numbers and one has 80% of
//! its words in the other. A group is a problem with its twins, their twins, and so on.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::domain::{Digest, ProblemId};

/// The share of the shorter problem's distinct words that the longer must have.
const SHARED_WORDS: f64 = 0.8;
/// Of the problems with the same numbers and a word in common, this many are compared, so that the work stays linear.
const COMPARED_BY_WORD: usize = 200;
/// A group of no more than this many is never taken for an accident of shared wording.
const LARGEST_REWORDED_GROUP: usize = 100;

/// All that is needed of a problem to find its twins. These are stored, so a change to the hashes needs a new format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Signature {
    pub id: ProblemId,
    template: Digest,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    wording: Option<Wording>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Wording {
    numbers: Digest,
    /// The hashes of the distinct words in lower case, in order.
    words: Vec<u32>,
}

impl Signature {
    pub fn of(problem: &str) -> Self {
        static INVISIBLE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\p{Cf}"));
        // Chinese has no spaces, so each of its characters is a word.
        static WORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"\p{Han}|[\p{L}--\p{Han}]+"));
        static NUMBER: LazyLock<Regex> = LazyLock::new(|| pattern(r"[0-9]+(?:,[0-9]{3})*(?:\.[0-9]+)?"));

        let text = INVISIBLE.replace_all(problem, "");
        let numbers: BTreeSet<_> = NUMBER.find_iter(&text).map(|number| plain_number(number.as_str())).collect();
        let lower_case = text.to_lowercase();
        let words: BTreeSet<_> = WORD.find_iter(&lower_case).map(|word| Digest::of([word.as_str()]).seed()).collect();
        let wording = Wording { numbers: Digest::of(numbers), words: words.into_iter().collect() };
        Self { id: ProblemId::of(problem), template: Digest::of([template_of(&text)]), wording: Some(wording) }
    }

    /// For a file that leaves the workspace. Hashes of single words could be turned back into the words.
    pub fn without_wording(&self) -> Self {
        Self { id: self.id, template: self.template, wording: None }
    }
}

/// `1,000.50` becomes `1000.5`, and `7.0` becomes `7`.
fn plain_number(number: &str) -> String {
    let digits = number.replace(',', "");
    if digits.contains('.') { digits.trim_end_matches('0').trim_end_matches('.').to_owned() } else { digits }
}

/// What is left of a problem without its numbers, names, pronouns, spacing and punctuation.
///
/// Any capitalised word is taken for a name. That can only join templates, which is the safe side for a split.
fn template_of(problem: &str) -> String {
    static VARYING: LazyLock<Regex> = LazyLock::new(|| {
        let numbers = "one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|[a-z]+teen|twenty|thirty|forty|\
                       fifty|sixty|seventy|eighty|ninety|hundred|thousand";
        let words = format!(r"\b(\p{{Lu}}\p{{L}}*|he|she|him|his|her|hers|himself|herself|{numbers})\b");
        pattern(&format!(r#"{words}|[\d\s.,?!;:'’"$]"#))
    });
    // In a text that is all capitals, every word would pass for a name.
    let has_lower_case = problem.contains(char::is_lowercase);
    let text = if has_lower_case { problem } else { &problem.to_lowercase() };
    VARYING.replace_all(text, "").into_owned()
}

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is valid")
}

/// Problems in their groups.
pub struct Twins {
    /// For each problem, the lowest id in its group. So a set's order changes no group.
    pub groups: Vec<Digest>,
    /// The size of a group that held over half of the problems, and was broken up.
    pub broken_up: Option<usize>,
}

/// How many of some problems are among others, or have a twin there.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Overlap {
    pub same: usize,
    pub twins: usize,
}

impl Twins {
    /// What over half of the problems share is the form of their data set, as in "What is 7 times 8?", and makes no twins.
    pub fn among(problems: &[&Signature]) -> Self {
        let mut reworded = Partition::new(problems.len());
        reworded.join_equal(0..problems.len(), |index| problems[index].id);
        let same = reworded.clone();
        join_reworded(problems, &mut reworded);
        if let Some(chained) = reworded.majority(&same).filter(|group| group.len() > LARGEST_REWORDED_GROUP) {
            reworded.break_up(&chained);
            reworded.join_equal(chained.iter().copied(), |index| problems[index].id);
            let wording =
                |index: usize| problems[index].wording.as_ref().map(|wording| (wording.numbers, &wording.words));
            reworded.join_equal(chained.into_iter().filter(|&index| wording(index).is_some()), wording);
        }

        let mut all = reworded.clone();
        all.join_equal(0..problems.len(), |index| problems[index].template);
        let majority = all.majority(&same).unwrap_or_default();
        all.break_up(&majority);
        for &index in &majority {
            all.join(index, reworded.root(index));
        }
        let is_broken_up = majority.iter().any(|&index| all.root(index) != all.root(majority[0]));

        let mut lowest_ids: Vec<_> = problems.iter().map(|problem| problem.id.0).collect();
        for (index, problem) in problems.iter().enumerate() {
            let root = all.root(index);
            lowest_ids[root] = lowest_ids[root].min(problem.id.0);
        }
        let groups = (0..problems.len()).map(|index| lowest_ids[all.root(index)]).collect();
        Self { groups, broken_up: is_broken_up.then_some(majority.len()) }
    }

    /// Each problem's group as a number from 0, and how many groups there are.
    pub fn numbered(&self) -> (Vec<usize>, usize) {
        let mut distinct = self.groups.clone();
        distinct.sort_unstable();
        distinct.dedup();
        (self.groups.iter().map(|group| distinct.partition_point(|other| other < group)).collect(), distinct.len())
    }

    /// For each problem, whether it is among the others or has a twin there.
    pub fn are_among(problems: &[&Signature], others: &[Signature]) -> Vec<bool> {
        if others.is_empty() {
            return vec![false; problems.len()];
        }
        let both: Vec<_> = problems.iter().copied().chain(others).collect();
        let groups = Self::among(&both).groups;
        let (own_groups, others_groups) = groups.split_at(problems.len());
        let others_groups: HashSet<_> = others_groups.iter().collect();
        own_groups.iter().map(|group| others_groups.contains(group)).collect()
    }

    pub fn overlap(problems: &[&Signature], others: &[Signature]) -> Overlap {
        let others_ids: HashSet<_> = others.iter().map(|other| other.id).collect();
        let same = problems.iter().filter(|problem| others_ids.contains(&problem.id)).count();
        let in_all = Self::are_among(problems, others).into_iter().filter(|&is_among| is_among).count();
        Overlap { same, twins: in_all - same }
    }
}

impl Overlap {
    pub fn total(self) -> usize {
        self.same + self.twins
    }
}

fn join_reworded(problems: &[&Signature], partition: &mut Partition) {
    let mut by_numbers = HashMap::<_, Vec<_>>::new();
    for (index, problem) in problems.iter().enumerate() {
        if let Some(wording) = &problem.wording {
            by_numbers.entry(wording.numbers).or_default().push((index, &wording.words[..]));
        }
    }
    for mut alike in by_numbers.into_values().filter(|alike| alike.len() > 1) {
        // Longest first, so that each is looked for among those that could contain it.
        alike.sort_by_key(|&(index, words)| (std::cmp::Reverse(words.len()), problems[index].id.0));
        let mut by_word = HashMap::<u32, Vec<(usize, &[u32])>>::new();
        for (index, words) in alike {
            let may_lack = words.len() - (SHARED_WORDS * words.len() as f64 - 1e-9).ceil() as usize;
            // A twin has at least one of any `may_lack + 1` words, so the rarest are enough to find it by.
            let mut holders: Vec<_> =
                words.iter().map(|word| by_word.get(word).map_or(&[][..], Vec::as_slice)).collect();
            holders.sort_by_key(|holders| holders.len());
            let candidates = holders.iter().take(may_lack + 1).flat_map(|all| all.iter().rev().take(COMPARED_BY_WORD));
            for &(other, other_words) in candidates {
                let mut lacking = words.iter().filter(|word| other_words.binary_search(word).is_err());
                if partition.root(index) != partition.root(other) && lacking.nth(may_lack).is_none() {
                    partition.join(index, other);
                }
            }
            for &word in words {
                by_word.entry(word).or_default().push((index, words));
            }
        }
    }
}

/// Union-find over the problems' indexes.
#[derive(Clone)]
struct Partition {
    parents: Vec<usize>,
}

impl Partition {
    fn new(count: usize) -> Self {
        Self { parents: (0..count).collect() }
    }

    fn root(&mut self, mut index: usize) -> usize {
        while self.parents[index] != index {
            self.parents[index] = self.parents[self.parents[index]];
            index = self.parents[index];
        }
        index
    }

    fn join(&mut self, a: usize, b: usize) {
        let root = self.root(a);
        self.parents[root] = self.root(b);
    }

    fn join_equal<K: std::hash::Hash + Eq>(&mut self, indexes: impl Iterator<Item = usize>, key: impl Fn(usize) -> K) {
        let mut firsts = HashMap::new();
        for index in indexes {
            self.join(index, *firsts.entry(key(index)).or_insert(index));
        }
    }

    /// The members of a group that has over half of the distinct problems. `same` joins the repeats of a problem.
    fn majority(&mut self, same: &Self) -> Option<Vec<usize>> {
        let count = self.parents.len();
        let mut sizes = vec![0; count];
        for index in (0..count).filter(|&index| same.parents[index] == index) {
            sizes[self.root(index)] += 1;
        }
        let distinct: usize = sizes.iter().sum();
        let largest = sizes.iter().position(|&size| 2 * size > distinct)?;
        Some((0..count).filter(|&index| self.root(index) == largest).collect())
    }

    /// `group` must be all of one group's members.
    fn break_up(&mut self, group: &[usize]) {
        group.iter().for_each(|&index| self.parents[index] = index);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn twins_of(problems: &[String]) -> Twins {
        let signatures: Vec<_> = problems.iter().map(|problem| Signature::of(problem)).collect();
        Twins::among(&signatures.iter().collect::<Vec<_>>())
    }

    fn are_twins(a: &str, b: &str) -> bool {
        let others = ["How tall is a tower?", "Find the roots.", "Why is it so?"];
        let groups =
            twins_of(&[&[a, b], &others[..]].concat().into_iter().map(str::to_owned).collect::<Vec<_>>()).groups;
        groups[0] == groups[1]
    }

    #[test]
    fn names_numbers_and_a_few_words_do_not_make_another_problem() {
        let problem = "Ann has 12 pens. She gives Bo's sister 3.5 of her pens. How many are left?";
        for twin in [
            "Émile has four pens . He gives Kim 's sister 1,000 of his pens . How many are left ?",
            "Ann has 12.0 pens. She gives Bo's little sister 3.5 of her pens. How many pens remain?",
            "Ann has $12$ pe\u{200b}ns. She gives Bo's sister $3.5$ of her pens. How many are left?",
            &problem.to_uppercase(),
            &problem.to_lowercase(),
        ] {
            assert!(are_twins(problem, twin), "{twin}");
        }
        assert!(!are_twins(problem, "Ann has 12 pens. She sells Bo's sister 3 of her pens. How many are left?"));
        assert!(!are_twins(problem, "A ferry takes 12 hours at 3.5 knots. How far does it go?"));
        assert!(!are_twins("WHAT IS 2 SQUARED?", "WHICH PRIME FOLLOWS 7?"));
        assert!(are_twins("小明有12支笔，给了妹妹3支，还剩几支？", "小红有12支笔，给了妹妹3支，还剩下几支？"));
    }

    #[test]
    fn a_data_sets_own_form_does_not_chain_it_into_one_group() {
        let distinct = |twins: &Twins| twins.groups.iter().collect::<HashSet<_>>().len();
        let mut products: Vec<_> = (2..50).map(|number| format!("What is {number} times 1?")).collect();
        products.push("Now, what is 2 times 1?".to_owned());
        let twins = twins_of(&products);
        assert_eq!((distinct(&twins), twins.broken_up, twins.groups[0]), (48, Some(49), twins.groups[48]));

        // No numbers, and nearly all words in common.
        let name = |number: usize| String::from_iter(number.to_string().bytes().map(|digit| char::from(digit + 49)));
        let ask = |number| format!("Think step by step, put the answer in a box, and expand {}", name(number));
        assert_eq!(distinct(&twins_of(&(0..500).map(ask).collect::<Vec<_>>())), 500);
    }

    #[test]
    fn an_overlap_tells_the_same_problems_from_their_twins() {
        let trained = ["Al has 7 more dimes than Bo. How many has he?", "Find 2 primes.", "Sum 5 odd squares."];
        let tested = ["Al has 7 dimes. How many has he?", "Find  2 primes.", "Expand the 3rd power."];
        let tested = tested.map(Signature::of);
        assert_eq!(Twins::overlap(&tested.each_ref(), &trained.map(Signature::of)), Overlap { same: 1, twins: 1 });
    }
}
