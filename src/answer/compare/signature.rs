//! Numbers that stand for an answer, so that among thousands only those with a number in common need comparing.
//!
//! They never show that two answers are equivalent. They only rule pairs out.

use std::ops::RangeInclusive;

use super::number::with_unit_letter;
use super::{Parsed, is_letter};
use crate::answer::algebra::Algebra;
use crate::answer::parse::parse;
use crate::answer::token::{Commas, tokens};
use crate::answer::tree::{Joiner, Node};
use crate::domain::Digest;

/// The values that count as the same signature. A gold with five decimals matches whatever rounds to it.
pub fn near(signature: f64) -> RangeInclusive<f64> {
    let margin = 2e-5 + 1e-8 * signature.abs();
    signature - margin..=signature + margin
}

impl Parsed<'_> {
    /// An equivalent answer has a signature [`near`] one of these, or has `None`, which rules nothing out.
    pub fn signatures(&self) -> Option<Vec<f64>> {
        let Some(tree) = self.tree() else {
            // An unreadable answer matches only its own notation, and one that is too long matches nothing.
            return Some(self.tokens.iter().map(|tokens| of_text(&format!("{tokens:?}"))).collect());
        };
        let mut all = signatures(tree)?;
        // Beside a list, `30,150` is a list too.
        if self.text.contains(',') {
            let as_list = parse(&tokens(self.text, Commas::Separate));
            all.extend(as_list.and_then(|list| signatures(&list)).unwrap_or_default());
        }
        all.iter().all(|signature| signature.is_finite()).then_some(all)
    }
}

fn signatures(node: &Node) -> Option<Vec<f64>> {
    Some(match node {
        Node::Words(words) => vec![of_text(&words.concat())],
        Node::Variable(letter) if is_letter(node) => vec![of_text(&letter.to_lowercase()), estimate(node, 0)?],
        Node::Restated(forms) => forms.iter().map(signatures).collect::<Option<Vec<_>>>()?.concat(),
        Node::Quantity(value, unit) => {
            let value = outline(value)?;
            let factor = unit.factor().and_then(|factor| estimate(&factor, 0));
            [1.0, unit.size()].into_iter().chain(factor).map(|factor| factor * value).collect()
        }
        // "1/3 or 0.33" is one answer twice.
        Node::List(Joiner::Or, forms) => forms.iter().chain([node]).map(outline).collect::<Option<_>>()?,
        _ => match (node.equation(), with_unit_letter(node)) {
            (Some((left, right)), _) => of_equation(left, right)?,
            (None, Some(quantity)) => [signatures(&quantity)?, vec![outline(node)?]].concat(),
            (None, None) => vec![outline(node)?],
        },
    })
}

/// `x = 3` may be compared as `3`, and any equation as a multiple of another.
fn of_equation(left: &Node, right: &Node) -> Option<Vec<f64>> {
    let difference = Node::Sum(vec![left.clone(), right.clone().negated()]);
    let shape = estimate(&difference, 0).zip(estimate(&difference, 1)).map(|(first, second)| first / second);
    if left.is_name() { Some(signatures(right)?.into_iter().chain(shape).collect()) } else { Some(vec![shape?]) }
}

/// A value's estimate. For several values, a blend of the largest and the smallest, which order and repeats leave alone.
fn outline(node: &Node) -> Option<f64> {
    let mut values = Vec::new();
    gather(node, &mut values)?;
    let largest = values.iter().copied().reduce(f64::max)?;
    let smallest = values.iter().copied().reduce(f64::min)?;
    Some(0.618 * largest + 0.382 * smallest)
}

/// The entries of a list or a matrix, or the finite ends of a set of reals.
fn gather(node: &Node, values: &mut Vec<f64>) -> Option<()> {
    match node {
        Node::Infinity { .. } => {}
        Node::List(_, items) | Node::Set(items) | Node::Bracketed { items, .. } => {
            items.iter().try_for_each(|item| gather(item, values))?;
        }
        Node::Matrix(rows) => rows.iter().flatten().try_for_each(|cell| gather(cell, values))?,
        Node::Combined(_, left, right) => [left, right].into_iter().try_for_each(|part| gather(part, values))?,
        Node::Relation(first, rest) => {
            let sides = [&**first].into_iter().chain(rest.iter().map(|(_, side)| side));
            for side in sides.filter(|side| side.is_constant() || !side.is_name()) {
                // A side with an unknown in it could be moved across.
                (side.is_constant() || matches!(side, Node::Bracketed { .. } | Node::Combined(..))).then_some(())?;
                gather(side, values)?;
            }
        }
        Node::Quantity(..) | Node::Numeral(_) => return None,
        _ => values.push(estimate(node, 0)?),
    }
    Some(())
}

fn estimate(node: &Node, point: usize) -> Option<f64> {
    let mut algebra = Algebra::new();
    let value = algebra.evaluate(node)?;
    algebra.projection(&value, point)
}

fn of_text(text: &str) -> f64 {
    f64::from(Digest::of([text]).seed())
}
