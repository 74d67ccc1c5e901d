//! Sets of real numbers, written as intervals, unions or inequalities.
//!
//! The endpoints of both answers cut the line into cells: a gap, a point, a gap, and so on. Each answer covers a
//! cell wholly or not at all, so comparing the cells compares the sets.

use std::cmp::Ordering;

use super::algebra::{Algebra, Value};
use super::tree::{Joiner, Node, SetOperation, Sign};

struct Line<'a> {
    algebra: &'a mut Algebra,
    /// In rising order. Point `n` is cell `2n + 1`.
    points: Vec<Value>,
}

type Cells = Vec<bool>;

/// Whether `node` can only be a set of real numbers, which `(1, 2)` need not be.
pub fn is_region(node: &Node) -> bool {
    match node {
        Node::Combined(..) => true,
        Node::Relation(..) => node.equation().is_none(),
        Node::List(_, items) => items.iter().any(is_region),
        Node::Bracketed { items, .. } => items.iter().any(|item| matches!(item, Node::Infinity { .. })),
        _ => false,
    }
}

pub fn same(algebra: &mut Algebra, a: &Node, b: &Node) -> Option<bool> {
    let mut line = Line { algebra, points: Vec::new() };
    // The first pass only gathers the points.
    line.cells(a)?;
    line.cells(b)?;
    let same_cells = line.cells(a)? == line.cells(b)?;
    match (subject(a), subject(b)) {
        (Some(x), Some(y)) if same_cells && x != y => None,
        _ => Some(same_cells),
    }
}

/// What a condition is about: the `x` of `1 < x < 3`.
fn subject(node: &Node) -> Option<&Node> {
    match node {
        Node::Relation(first, rest) => {
            std::iter::once(&**first).chain(rest.iter().map(|(_, side)| side)).find(|side| is_unknown(side))
        }
        Node::List(_, items) => items.iter().find_map(subject),
        _ => None,
    }
}

fn is_unknown(node: &Node) -> bool {
    node.is_name() && !node.is_constant()
}

/// Lengths differ only in the first pass, whose result is not used.
fn combine(a: &Cells, b: &Cells, keep: fn(bool, bool) -> bool) -> Cells {
    a.iter().zip(b).map(|(&a, &b)| keep(a, b)).collect()
}

impl Line<'_> {
    fn cells(&mut self, node: &Node) -> Option<Cells> {
        match node {
            Node::Bracketed { closed, items } if items.len() == 2 => {
                // `(5, 3)` is no interval.
                (self.place(&items[0])? < self.place(&items[1])?).then_some(())?;
                let above = self.satisfying(Sign::Greater { or_equal: closed[0] }, &items[0])?;
                let below = self.satisfying(Sign::Less { or_equal: closed[1] }, &items[1])?;
                Some(combine(&above, &below, |a, b| a && b))
            }
            Node::Combined(operation, left, right) => {
                let keep = match operation {
                    SetOperation::Union => |a, b| a || b,
                    SetOperation::Intersection => |a, b| a && b,
                    SetOperation::Difference => |a: bool, b: bool| a && !b,
                };
                Some(combine(&self.cells(left)?, &self.cells(right)?, keep))
            }
            Node::Set(items) => self.list(Joiner::Or, items),
            Node::List(joiner, items) => {
                let about_one_thing = items.iter().filter_map(subject).all(|own| Some(own) == subject(node));
                about_one_thing.then(|| self.list(*joiner, items))?
            }
            Node::Relation(first, rest) => self.relation(first, rest),
            point => self.satisfying(Sign::Equal, point),
        }
    }

    /// "x > 1 and x < 3" is an intersection, but "x < 1 and x > 3" can only mean a union.
    fn list(&mut self, joiner: Joiner, items: &[Node]) -> Option<Cells> {
        let parts = items.iter().map(|item| self.cells(item)).collect::<Option<Vec<_>>>()?;
        let count = 2 * self.points.len() + 1;
        let common = parts.iter().fold(vec![true; count], |all, part| combine(&all, part, |a, b| a && b));
        if joiner == Joiner::And && common.contains(&true) && items.iter().all(|item| subject(item).is_some()) {
            return Some(common);
        }
        Some(parts.iter().fold(vec![false; count], |any, part| combine(&any, part, |a, b| a || b)))
    }

    fn relation(&mut self, first: &Node, rest: &[(Sign, Node)]) -> Option<Cells> {
        let mut left = first;
        let mut all: Option<Cells> = None;
        for (sign, right) in rest {
            let cells = match (*sign, is_unknown(left), is_unknown(right)) {
                (Sign::Member, true, false) => self.cells(right)?,
                (sign, true, false) => self.satisfying(sign, right)?,
                (Sign::Less { or_equal }, false, true) => self.satisfying(Sign::Greater { or_equal }, left)?,
                (Sign::Greater { or_equal }, false, true) => self.satisfying(Sign::Less { or_equal }, left)?,
                _ => return None,
            };
            all = Some(all.map_or_else(|| cells.clone(), |all| combine(&all, &cells, |a, b| a && b)));
            left = right;
        }
        all
    }

    /// The cells whose numbers stand to `bound` as `sign` says.
    fn satisfying(&mut self, sign: Sign, bound: &Node) -> Option<Cells> {
        let place = self.place(bound)?;
        self.algebra.spend(self.points.len() as u64 / 8)?;
        let holds = |order: Ordering| match sign {
            Sign::Equal | Sign::Member => order.is_eq(),
            Sign::Unequal => order.is_ne(),
            Sign::Less { or_equal } => order.is_lt() || (or_equal && order.is_eq()),
            Sign::Greater { or_equal } => order.is_gt() || (or_equal && order.is_eq()),
        };
        Some((0..=2 * self.points.len() as isize).map(|cell| holds(cell.cmp(&place))).collect())
    }

    /// The cell of a point, which is added if it is new.
    fn place(&mut self, point: &Node) -> Option<isize> {
        if let Node::Infinity { negative } = point {
            return Some(if *negative { -1 } else { isize::MAX });
        }
        let value = point.is_constant().then(|| self.algebra.evaluate(point))??;
        let mut index = 0;
        while index < self.points.len() {
            match self.algebra.order(&value, &self.points[index])? {
                Ordering::Less => break,
                Ordering::Equal => return Some(2 * index as isize + 1),
                Ordering::Greater => index += 1,
            }
        }
        self.points.insert(index, value);
        Some(2 * index as isize + 1)
    }
}
