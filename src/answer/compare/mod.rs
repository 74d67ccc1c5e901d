//! Whether a given answer is the gold one. `Some(true)` and `Some(false)` are settled; `None` is not.

mod number;
pub mod signature;

use std::cell::OnceCell;

use num_rational::BigRational;

use self::number::{is_exact, with_unit_letter};
use super::algebra::{Algebra, Value};
use super::parse::parse;
use super::token::{Commas, Token, tokens};
use super::tree::{Function, Joiner, Node, Sign};
use super::{MAX_ANSWER_BYTES, region, word};

#[derive(Clone, Copy)]
pub struct Comparison {
    pub same: Option<bool>,
    pub rule: &'static str,
    /// Whether the match needed the gold to be read as a rounded value.
    pub rounded: bool,
}

/// An answer that is read once, however many others it is compared with.
pub struct Parsed<'a> {
    text: &'a str,
    /// `None` if it is too long.
    tokens: Option<Vec<Token>>,
    tree: OnceCell<Option<Node>>,
}

impl<'a> Parsed<'a> {
    pub fn new(text: &'a str) -> Self {
        Self {
            text,
            tokens: (text.len() <= MAX_ANSWER_BYTES).then(|| tokens(text, Commas::Group)),
            tree: OnceCell::new(),
        }
    }

    /// Whether the two are the same, or `None` if that is undecided. Symmetric: either may be a rounded gold, and any
    /// other rule that depends on which is the gold leaves it undecided.
    pub fn equivalent(&self, other: &Self) -> Option<bool> {
        let (forward, backward) = (compare_parsed(self, other), compare_parsed(other, self));
        if forward.rounded || backward.rounded {
            return Some(true);
        }
        forward.same.filter(|_| forward.same == backward.same)
    }

    /// Its value if it is just a number, and not a rounded one. Two such are equivalent only if these are equal.
    pub fn plain_number(&self) -> Option<&BigRational> {
        match self.tree()? {
            Node::Number(number) if is_exact(number) => Some(&number.value),
            _ => None,
        }
    }

    fn tree(&self) -> Option<&Node> {
        self.tree.get_or_init(|| parse(self.tokens.as_ref()?)).as_ref()
    }
}

pub fn compare(gold: &str, given: &str) -> Comparison {
    compare_parsed(&Parsed::new(gold), &Parsed::new(given))
}

fn compare_parsed(gold: &Parsed, given: &Parsed) -> Comparison {
    let plain = |same, rule| Comparison { same, rule, rounded: false };
    let Some((gold_tokens, given_tokens)) = gold.tokens.as_ref().zip(given.tokens.as_ref()) else {
        return plain(None, "too long");
    };
    if gold_tokens == given_tokens && !gold_tokens.is_empty() {
        return plain(Some(true), "same notation");
    }
    let Some(gold_tree) = gold.tree() else { return plain(None, "unreadable gold") };
    let Some(given_tree) = given.tree() else { return plain(None, "unreadable answer") };
    // Beside a list, `30,150` is a list too.
    let beside = |text: &str, own: &Node, other: &Node| match (own, other) {
        (_, Node::List(..) | Node::Set(_)) if items(own).len() < items(other).len() && text.contains(',') => {
            parse(&tokens(text, Commas::Separate)).filter(|list| items(list).len() == items(other).len())
        }
        _ => None,
    };
    let (gold_list, given_list) = (beside(gold.text, gold_tree, given_tree), beside(given.text, given_tree, gold_tree));
    let mut judge = Judge { algebra: Algebra::new(), rule: None, rounded: false };
    let same = judge.same(gold_list.as_ref().unwrap_or(gold_tree), given_list.as_ref().unwrap_or(given_tree));
    let rounded = judge.rounded && same == Some(true);
    Comparison { same, rule: if rounded { "rounded gold" } else { judge.rule.unwrap_or("same notation") }, rounded }
}

/// Whether `text` is less than one in the last of `places` decimals from `centre`.
pub fn is_within(text: &str, centre: &BigRational, places: usize) -> Option<bool> {
    let mut judge = Judge { algebra: Algebra::new(), rule: None, rounded: false };
    judge.within(centre, &number::last_place(places), &parse(&tokens(text, Commas::Group))?)
}

struct Judge {
    algebra: Algebra,
    /// The outermost rule that was applied.
    rule: Option<&'static str>,
    rounded: bool,
}

/// False if any is, or else unsettled if any is.
fn all(results: impl IntoIterator<Item = Option<bool>>) -> Option<bool> {
    let mut settled = true;
    for result in results {
        match result {
            Some(false) => return Some(false),
            other => settled &= other.is_some(),
        }
    }
    settled.then_some(true)
}

fn any(results: impl IntoIterator<Item = Option<bool>>) -> Option<bool> {
    all(results.into_iter().map(|result| result.map(|same| !same))).map(|none| !none)
}

/// For a reading that may not be what was meant: a match under it settles nothing.
fn doubtful(result: Option<bool>) -> Option<bool> {
    result.filter(|same| !same)
}

fn items(node: &Node) -> &[Node] {
    match node {
        Node::List(_, items) | Node::Set(items) => items,
        _ => std::slice::from_ref(node),
    }
}

impl Judge {
    fn apply(&mut self, rule: &'static str) -> &mut Self {
        self.rule.get_or_insert(rule);
        self
    }

    fn same(&mut self, gold: &Node, given: &Node) -> Option<bool> {
        use Node::*;
        self.algebra.spend(1)?;
        if gold == given {
            return Some(true);
        }
        match (gold, given) {
            (Restated(forms), _) => any(forms.iter().map(|form| self.same(form, given))),
            (_, Restated(forms)) => any(forms.iter().map(|form| self.same(gold, form))),
            (Choice(gold, _), Choice(given, _)) => self.same(gold, given),
            (Choice(letter, text), _) => self.apply("choice").same(if is_letter(given) { letter } else { text }, given),
            (_, Choice(letter, text)) => self.apply("choice").same(gold, if is_letter(gold) { letter } else { text }),
            (Variable(a), Variable(b)) if is_letter(gold) && is_letter(given) => {
                self.apply("choice");
                Some(a.eq_ignore_ascii_case(b))
            }
            _ if region::is_region(gold) || region::is_region(given) => self.regions(gold, given),
            (List(..) | Set(_), _) | (_, List(..) | Set(_)) => self.collections(gold, given),
            (Relation(..), _) | (_, Relation(..)) => self.equations(gold, given),
            (Bracketed { .. } | Matrix(_), _) | (_, Bracketed { .. } | Matrix(_)) => self.arrays(gold, given),
            (Words(_), _) | (_, Words(_)) => self.apply("words").words(gold, given),
            (Clock(_), _) | (_, Clock(_)) => self.apply("time").times(gold, given),
            (Ratio(_), _) | (_, Ratio(_)) => self.ratios(gold, given),
            (Quantity(..), _) | (_, Quantity(..)) => self.apply("quantity").quantities(gold, given),
            (Numeral(_), _) | (_, Numeral(_)) => self.apply("number base").numerals(gold, given),
            (Infinity { .. }, _) | (_, Infinity { .. }) => self.apply("infinity").differ(),
            _ => match with_unit_letter(given).filter(|_| gold.is_constant()) {
                Some(quantity) => self.same(gold, &quantity),
                None => self.values(gold, given),
            },
        }
    }

    fn differ(&self) -> Option<bool> {
        Some(false)
    }

    fn in_order(&mut self, gold: &[&Node], given: &[&Node]) -> Option<bool> {
        match gold.len() == given.len() {
            true => all(gold.iter().zip(given).map(|(gold, given)| self.same(gold, given))),
            false => Some(false),
        }
    }

    fn collections(&mut self, gold: &Node, given: &Node) -> Option<bool> {
        let is_ordered = |node: &Node| cells(node).is_some() || has_several_names(node);
        let is_plain_list = |node: &Node| match node {
            Node::List(Joiner::And, items) => items.iter().all(|item| cells(item).is_none()),
            _ => false,
        };
        let both_named = has_several_names(gold) && has_several_names(given);
        if !both_named && ((is_ordered(gold) && is_plain_list(given)) || (is_plain_list(gold) && is_ordered(given))) {
            let parts = |node| cells(node).unwrap_or_else(|| items(node).iter().collect());
            let result = self.apply("tuple").in_order(&parts(gold), &parts(given));
            // `[1, 4]` is an interval, which `1, 4` does not say.
            let is_interval = |node: &Node| matches!(node, Node::Bracketed { closed, .. } if closed.contains(&true));
            return if is_interval(gold) || is_interval(given) { doubtful(result) } else { result };
        }
        self.apply("unordered list");
        // "120 minutes or 2 hours" and "1/3 or 0.33" are one answer twice.
        if let (1, Node::List(Joiner::Or, forms)) = (items(gold).len(), given)
            && forms
                .iter()
                .all(|form| self.same(&forms[0], form) == Some(true) || self.rounds(&forms[0], form) == Some(true))
        {
            return any(forms.iter().map(|form| self.same(&items(gold)[0], form)));
        }
        let counts_repeats = |node: &Node| !matches!(node, Node::Set(_) | Node::List(Joiner::Or, _));
        let (golds, givens) = (items(gold), items(given));
        if counts_repeats(gold) && counts_repeats(given) {
            return self.one_to_one(golds, givens);
        }
        all([
            all(golds.iter().map(|gold| any(givens.iter().map(|given| self.same(gold, given))))),
            all(givens.iter().map(|given| any(golds.iter().map(|gold| self.same(gold, given))))),
        ])
    }

    fn one_to_one(&mut self, golds: &[Node], givens: &[Node]) -> Option<bool> {
        if golds.len() != givens.len() {
            return Some(false);
        }
        let mut unused: Vec<&Node> = givens.iter().collect();
        all(golds.iter().map(|gold| {
            let mut tried = 0;
            let found = any(unused.iter().inspect(|_| tried += 1).map(|given| self.same(gold, given)));
            if found == Some(true) {
                unused.remove(tried - 1);
            }
            found
        }))
    }

    fn arrays(&mut self, gold: &Node, given: &Node) -> Option<bool> {
        match (gold, given) {
            (Node::Matrix(a), Node::Matrix(b)) => {
                let same_shape = a.iter().map(Vec::len).eq(b.iter().map(Vec::len));
                let (a, b): (Vec<_>, Vec<_>) = (a.iter().flatten().collect(), b.iter().flatten().collect());
                all([Some(same_shape), self.apply("matrix").in_order(&a, &b)])
            }
            (Node::Bracketed { closed: a, .. }, Node::Bracketed { closed: b, .. }) if a != b => {
                self.apply("interval").differ()
            }
            _ => match (cells(gold), cells(given)) {
                (Some(a), Some(b)) => self.apply("tuple").in_order(&a, &b),
                // The other may be arithmetic on vectors, which is not done here.
                _ => {
                    let other = [gold, given].into_iter().find(|node| matches!(node, Node::Sum(_) | Node::Product(_)));
                    self.apply("tuple");
                    other.map_or(Some(false), |other| self.algebra.evaluate(other).map(|_| false))
                }
            },
        }
    }

    fn regions(&mut self, gold: &Node, given: &Node) -> Option<bool> {
        self.apply("set of reals");
        region::same(&mut self.algebra, gold, given).or_else(|| match (gold, given) {
            (Node::Relation(..), Node::Relation(..)) => self.inequalities(gold, given),
            (Node::Bracketed { .. }, Node::Bracketed { .. }) => self.arrays(gold, given),
            (Node::Words(_), _) | (_, Node::Words(_)) => doubtful(self.words(gold, given)),
            _ => None,
        })
    }

    /// Two inequalities that are not solved for one variable match if one rearranges to the other.
    fn inequalities(&mut self, gold: &Node, given: &Node) -> Option<bool> {
        let mut excess = |node: &Node| {
            let Node::Relation(left, rest) = node else { return None };
            let (large, small, or_equal) = match rest.as_slice() {
                [(Sign::Greater { or_equal }, right)] => (&**left, right, *or_equal),
                [(Sign::Less { or_equal }, right)] => (right, &**left, *or_equal),
                _ => return None,
            };
            Some((self.difference(large, small)?, or_equal))
        };
        let ((a, a_or_equal), (b, b_or_equal)) = (excess(gold)?, excess(given)?);
        self.algebra.proportional(&a, &b, false)?.then_some(())?;
        Some(a_or_equal == b_or_equal && self.algebra.proportional(&a, &b, true)?)
    }

    fn difference(&mut self, left: &Node, right: &Node) -> Option<Value> {
        let (left, right) = (self.algebra.evaluate(left)?, self.algebra.evaluate(right)?);
        self.algebra.subtract(&left, &right)
    }

    fn equations(&mut self, gold: &Node, given: &Node) -> Option<bool> {
        let is_label = |node: &Node| matches!(node, Node::Words(_) | Node::Call(Function::Named(_), _));
        match (gold.equation(), given.equation()) {
            (Some((a, x)), Some((b, y))) if a.is_name() && b.is_name() && (a == b || is_label(a) != is_label(b)) => {
                self.same(x, y)
            }
            (Some((a, x)), Some((b, y))) => {
                self.apply("equation");
                let (first, second) = (self.difference(a, x)?, self.difference(b, y)?);
                self.algebra.proportional(&first, &second, false)
            }
            (Some((name, value)), None) if name.is_name() => self.same(value, given),
            // `m + n = 12` answers a question about m + n, but `x + y − 1 = 0` is not the number 0.
            (None, Some((left, value))) if left.is_name() || value.whole() != Some(0) => self.same(gold, value),
            (None, Some((_, value))) => doubtful(self.apply("equation").same(gold, value)),
            _ => self.apply("equation").differ(),
        }
    }

    fn words(&mut self, gold: &Node, given: &Node) -> Option<bool> {
        match (gold, given) {
            (Node::Words(a), Node::Words(b)) if a.concat() == b.concat() => Some(true),
            // Dates, and single words, differ for sure. A phrase that shares a word may be a paraphrase.
            (Node::Words(a), Node::Words(b)) => {
                let are_dates = [a, b].iter().all(|words| words.len() == 2 && word::month(&words[0]).is_some());
                doubtful(Some(!are_dates && a.iter().any(|word| b.contains(word))))
            }
            // A sentence may spell the value out, and `\text{AB}` may be the product of two letters.
            (Node::Words(words), other) | (other, Node::Words(words)) => {
                let spells_number = words.iter().any(|word| word::cardinal(word).is_some());
                doubtful(Some(spells_number || (!other.is_constant() && !is_letter(other))))
            }
            _ => None,
        }
    }
}

/// Whether this is a letter that may name an option.
fn is_letter(node: &Node) -> bool {
    matches!(node, Node::Variable(name) if name.len() == 1 && matches!(name.as_bytes()[0], b'A'..=b'H' | b'a'..=b'h'))
}

/// `x = 2, y = 7`, whose order carries meaning once the names are dropped.
fn has_several_names(node: &Node) -> bool {
    let names: Option<Vec<_>> = items(node).iter().map(|item| Some(item.equation()?.0)).collect();
    // `x_1 = 2, x_2 = 7` only numbers the solutions of one unknown.
    let letter = |name: &Node| match name {
        Node::Variable(name) => Node::Variable(name.split('_').next().unwrap_or(name).into()),
        other => other.clone(),
    };
    names.is_some_and(|names| names.iter().any(|name| letter(name) != letter(names[0])))
}

/// The entries of a tuple, or of a matrix with one row or column.
fn cells(node: &Node) -> Option<Vec<&Node>> {
    match node {
        Node::Bracketed { items, .. } => Some(items.iter().collect()),
        Node::Matrix(rows) if rows.len() == 1 || rows.iter().all(|row| row.len() == 1) => {
            Some(rows.iter().flatten().collect())
        }
        _ => None,
    }
}
