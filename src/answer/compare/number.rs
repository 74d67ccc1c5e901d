//! Comparing single values: numbers, expressions, quantities, times, ratios and numerals.

use num_bigint::BigInt;
use num_rational::BigRational;
use num_traits::Signed;

use super::{Judge, all, any, doubtful};
use crate::answer::literal;
use crate::answer::tree::{Form, Node, Number, Numeral};
use crate::answer::unit::{self, Conversion, Unit};

/// A gold with this many decimals is a rounded value.
const ROUNDED_PLACES: usize = 5;
const HALF_DAY: u32 = 12 * 3600;

/// Whether it stands for its own value alone.
pub(super) fn is_exact(number: &Number) -> bool {
    !matches!(number.form, Form::Cut { .. } | Form::Decimal { places: ROUNDED_PLACES.. })
}

impl Judge {
    pub(super) fn values(&mut self, gold: &Node, given: &Node) -> Option<bool> {
        self.apply(if gold.is_constant() && given.is_constant() { "exact number" } else { "expression" });
        let exact = match (gold, given) {
            (Node::Number(Number { value, form: Form::Cut { places } }), other)
            | (other, Node::Number(Number { value, form: Form::Cut { places } })) => {
                return doubtful(self.within(value, &last_place(*places), other));
            }
            (Node::Number(a), Node::Number(b)) => Some(a.value == b.value),
            _ => {
                let (a, b) = (self.algebra.evaluate(gold)?, self.algebra.evaluate(given)?);
                self.algebra.equal(&a, &b)
            }
        };
        match gold {
            Node::Number(Number { form: Form::Decimal { places }, .. })
                if *places >= ROUNDED_PLACES && exact != Some(true) =>
            {
                self.rounds(given, gold).inspect(|same| self.rounded |= same)
            }
            _ => exact,
        }
    }

    /// Whether `exact` rounds to `written`, which must be a decimal or a percentage.
    pub(super) fn rounds(&mut self, exact: &Node, written: &Node) -> Option<bool> {
        let (exact, written, is_percentage) = match written {
            Node::Quantity(value, unit) if unit.is_percent() => {
                (exact.clone().times(Node::integer(100)), &**value, true)
            }
            Node::Quantity(value, _) => (exact.clone(), &**value, false),
            _ => (exact.clone(), written, false),
        };
        let (value, places) = match written {
            Node::Number(Number { value, form: Form::Decimal { places } }) => (value, *places),
            Node::Number(Number { value, form: Form::Integer { .. } }) if is_percentage => (value, 0),
            _ => return None,
        };
        self.within(value, &(last_place(places) / BigInt::from(2)), &exact)
    }

    /// Whether `node` is less than `margin` from `centre`. The end nearer zero counts, as halves round away from it.
    pub(super) fn within(&mut self, centre: &BigRational, margin: &BigRational, node: &Node) -> Option<bool> {
        let value = self.algebra.evaluate(node)?;
        if !node.is_constant() {
            return Some(false);
        }
        let low = self.algebra.order(&value, &(centre - margin).into());
        let high = self.algebra.order(&value, &(centre + margin).into());
        all([
            low.map(|order| order.is_gt() || (order.is_eq() && centre.is_positive())),
            high.map(|order| order.is_lt() || (order.is_eq() && centre.is_negative())),
        ])
    }

    /// A time without a.m. or p.m. matches either, unless its hour is past 12.
    pub(super) fn times(&mut self, gold: &Node, given: &Node) -> Option<bool> {
        Some(match (gold, given) {
            (&Node::Clock(clock), other) | (other, &Node::Clock(clock)) => match time_of_day(other) {
                Some(time) if (3600..HALF_DAY + 3600).contains(&time) => time % HALF_DAY == clock % HALF_DAY,
                time => time == Some(clock),
            },
            _ => time_of_day(gold) == time_of_day(given),
        })
    }

    pub(super) fn ratios(&mut self, gold: &Node, given: &Node) -> Option<bool> {
        match (gold, given) {
            // 2:30 is not 1:15.
            _ if time_of_day(gold).is_some() && time_of_day(given).is_some() => self.apply("time").times(gold, given),
            (Node::Ratio(a), Node::Ratio(b)) if a.len() == b.len() => {
                let cross = |own: &Node, last: &[Node]| own.clone().times(last[last.len() - 1].clone());
                self.apply("ratio");
                all(a.iter().zip(b).map(|(x, y)| self.values(&cross(x, b), &cross(y, a))))
            }
            (Node::Ratio(parts), other) | (other, Node::Ratio(parts)) => match (parts.as_slice(), other) {
                (_, Node::Ratio(_)) | ([_, _, _, ..], _) => self.apply("ratio").differ(),
                ([_, bottom], _) if bottom.whole() == Some(0) => self.apply("time").differ(),
                ([top, bottom], _) => self.apply("ratio").values(&top.clone().over(bottom.clone()), other),
                _ => None,
            },
            _ => None,
        }
    }

    pub(super) fn quantities(&mut self, gold: &Node, given: &Node) -> Option<bool> {
        let measured = |node: &Node, other: &Node| match other {
            Node::Quantity(_, unit) if unit.is_measure() => with_unit_letter(node),
            _ => None,
        };
        let (gold_measured, given_measured) = (measured(gold, given), measured(given, gold));
        let scaled = |value: &Node, factor: Node| value.clone().times(factor);
        match (gold_measured.as_ref().unwrap_or(gold), given_measured.as_ref().unwrap_or(given)) {
            (Node::Quantity(a, gold_unit), Node::Quantity(b, unit)) => match unit.convert(gold_unit) {
                Conversion::Factor(factor) if factor == Node::integer(1) => self.same(a, b),
                Conversion::Factor(factor) => self.same(a, &scaled(b, factor)),
                Conversion::Unknown => doubtful(self.same(a, b)),
                Conversion::Conflict => self.differ(),
            },
            (Node::Quantity(value, unit), bare) => self.unitless(value, unit, |judge, value| judge.same(value, bare)),
            (bare, Node::Quantity(value, unit)) => self.unitless(value, unit, |judge, value| judge.same(bare, value)),
            _ => None,
        }
    }

    fn unitless(&mut self, value: &Node, unit: &Unit, same: impl Fn(&mut Self, &Node) -> Option<bool>) -> Option<bool> {
        let readings = unit.unitless();
        let other = readings.other.map(|(factor, counts)| (value.clone().times(factor), counts));
        let readings = [(value.clone(), readings.written_counts)].into_iter().chain(other);
        any(readings.map(|(value, counts)| if counts { same(self, &value) } else { doubtful(same(self, &value)) }))
    }

    /// A problem that asks for a base wants those digits, with or without the subscript.
    pub(super) fn numerals(&mut self, gold: &Node, given: &Node) -> Option<bool> {
        let shows = |numeral: &Numeral, other: &Node| {
            let digits = numeral.value.to_str_radix(numeral.base).parse::<BigInt>().map(BigRational::from);
            matches!((digits, other), (Ok(digits), Node::Number(number)) if digits == number.value)
        };
        match (gold, given) {
            (Node::Numeral(numeral), other) => Some(shows(numeral, other)),
            (other, Node::Numeral(numeral)) if shows(numeral, other) => Some(true),
            _ => doubtful(self.values(gold, given)),
        }
    }
}

pub(super) fn last_place(places: usize) -> BigRational {
    BigRational::new(1.into(), literal::power_of_ten(places))
}

/// Seconds since midnight, for `16:30`, `4:51:06` or a bare hour.
fn time_of_day(node: &Node) -> Option<u32> {
    let parts = match node {
        Node::Ratio(parts) if parts.len() <= 3 => parts,
        Node::Quantity(hour, _) => std::slice::from_ref(&**hour),
        hour => std::slice::from_ref(hour),
    };
    let hours = parts[0].whole().filter(|&hour| hour <= 24)?;
    parts[1..].iter().zip([60, 1]).try_fold(hours * 3600, |seconds, (part, size)| {
        let two_digits = matches!(part, Node::Number(Number { form: Form::Integer { digits: 2 }, .. }));
        Some(seconds + size * part.whole().filter(|&count| two_digits && count < 60)?)
    })
}

/// Reads `18m` as 18 metres.
pub fn with_unit_letter(node: &Node) -> Option<Node> {
    let Node::Product(factors) = node else { return None };
    let [value @ Node::Number(_), last] = factors.as_slice() else { return None };
    let (letter, power) = match last {
        Node::Power(base, exponent) if exponent.whole() == Some(2) => (&**base, Some("squared")),
        Node::Power(base, exponent) if exponent.whole() == Some(3) => (&**base, Some("cubed")),
        letter => (letter, None),
    };
    let Node::Variable(letter) = letter else { return None };
    let unit = unit::is_unit_letter(letter).then(|| Unit::read([&*letter.to_lowercase()].into_iter().chain(power)))?;
    Some(Node::Quantity(Box::new(value.clone()), Box::new(unit)))
}
