//! What an answer says, once its notation is gone.

use num_bigint::BigInt;
use num_rational::BigRational;

use super::unit::Unit;

#[derive(Debug, Clone, PartialEq)]
pub enum Node {
    Number(Number),
    Numeral(Numeral),
    Pi,
    Infinity {
        negative: bool,
    },
    /// `i` and `e` are variables here, since they may also name a choice.
    Variable(String),
    Sum(Vec<Node>),
    Product(Vec<Node>),
    Power(Box<Node>, Box<Node>),
    Call(Function, Vec<Node>),
    Quantity(Box<Node>, Box<Unit>),
    /// `3:4`, which is also how a time without a.m. or p.m. arrives.
    Ratio(Vec<Node>),
    /// A time with a.m. or p.m., in seconds since midnight.
    Clock(u32),
    /// Lower-case words.
    Words(Vec<String>),
    /// `(B) 12`: an option's letter, and what the option says.
    Choice(Box<Node>, Box<Node>),
    /// One value given in several forms, such as `2/3 ≈ 0.67`.
    Restated(Vec<Node>),
    /// The first side, then each further side with the sign before it.
    Relation(Box<Node>, Vec<(Sign, Node)>),
    List(Joiner, Vec<Node>),
    Set(Vec<Node>),
    /// A tuple, a vector or an interval: `(1, 2)` alone does not say which.
    Bracketed {
        closed: [bool; 2],
        items: Vec<Node>,
    },
    Matrix(Vec<Vec<Node>>),
    Combined(SetOperation, Box<Node>, Box<Node>),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Number {
    pub value: BigRational,
    pub form: Form,
}

/// How a number was written, which tells `3:05` from a ratio and a rounded gold from an exact one.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Form {
    Integer {
        digits: usize,
    },
    Decimal {
        places: usize,
    },
    /// Digits that trail off with no pattern, as in `3.14159...`.
    Cut {
        places: usize,
    },
    Other,
}

/// A whole number in a base other than ten.
#[derive(Debug, Clone, PartialEq)]
pub struct Numeral {
    pub value: BigInt,
    pub base: u32,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Function {
    Sin,
    Cos,
    Tan,
    Cot,
    Sec,
    Csc,
    Arcsin,
    Arccos,
    Arctan,
    Exp,
    Ln,
    /// The argument, then the base.
    Log,
    Abs,
    Floor,
    Ceiling,
    Factorial,
    Binomial,
    /// One that the problem defines, such as `f`.
    Named(String),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Sign {
    Equal,
    Unequal,
    Less { or_equal: bool },
    Greater { or_equal: bool },
    Member,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Joiner {
    /// Commas, semicolons or `and`.
    And,
    /// `or`, or the values of a `±`.
    Or,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum SetOperation {
    Union,
    Intersection,
    Difference,
}

impl Number {
    pub fn exact(value: impl Into<BigRational>) -> Self {
        Self { value: value.into(), form: Form::Other }
    }

    /// The value, if it was written as plain digits and is small.
    pub fn whole(&self) -> Option<u32> {
        matches!(self.form, Form::Integer { .. }).then(|| self.value.numer().try_into().ok())?
    }
}

impl Node {
    pub fn integer(value: i64) -> Self {
        Self::Number(Number::exact(BigInt::from(value)))
    }

    pub fn reals() -> Self {
        let items = vec![Self::Infinity { negative: true }, Self::Infinity { negative: false }];
        Self::Bracketed { closed: [false; 2], items }
    }

    pub fn negated(self) -> Self {
        match self {
            Self::Number(Number { value, form }) => Self::Number(Number { value: -value, form }),
            Self::Numeral(Numeral { value, base }) => Self::Numeral(Numeral { value: -value, base }),
            Self::Infinity { negative } => Self::Infinity { negative: !negative },
            Self::Quantity(value, unit) => Self::Quantity(Box::new(value.negated()), unit),
            other => Self::Product(vec![Self::integer(-1), other]),
        }
    }

    pub fn raised(self, exponent: Self) -> Self {
        Self::Power(Box::new(self), Box::new(exponent))
    }

    pub fn times(self, factor: Self) -> Self {
        match (self, factor) {
            (Self::Product(mut factors), factor) => {
                factors.push(factor);
                Self::Product(factors)
            }
            (first @ (Self::Number(_) | Self::Variable(_)), Self::Matrix(rows)) => Self::scale(&first, rows),
            (first, factor) => Self::Product(vec![first, factor]),
        }
    }

    fn scale(factor: &Self, rows: Vec<Vec<Self>>) -> Self {
        let scale_row = |row: Vec<Self>| row.into_iter().map(|cell| cell.times(factor.clone())).collect();
        Self::Matrix(rows.into_iter().map(scale_row).collect())
    }

    pub fn over(self, divisor: Self) -> Self {
        match (self, divisor) {
            (Self::Number(top), Self::Number(bottom))
                if bottom.whole().is_some_and(|n| n > 0) && !matches!(top.form, Form::Cut { .. }) =>
            {
                Self::Number(Number::exact(top.value / bottom.value))
            }
            (top, bottom) => top.times(bottom.raised(Self::integer(-1))),
        }
    }

    pub fn whole(&self) -> Option<u32> {
        match self {
            Self::Number(number) => number.whole(),
            _ => None,
        }
    }

    /// Whether this is one number, with no unknown in it.
    pub fn is_constant(&self) -> bool {
        match self {
            Self::Number(_) | Self::Numeral(_) | Self::Pi | Self::Infinity { .. } | Self::Clock(_) => true,
            Self::Variable(name) => name == "i" || name == "e",
            Self::Call(Function::Named(_), _) => false,
            Self::Sum(parts) | Self::Product(parts) | Self::Call(_, parts) | Self::Ratio(parts) => {
                parts.iter().all(Self::is_constant)
            }
            Self::Power(base, exponent) => base.is_constant() && exponent.is_constant(),
            Self::Quantity(value, _) => value.is_constant(),
            _ => false,
        }
    }

    /// Whether this only names something, as the left of `x = 3`, `f(x) = 2x` or `(x, y) = (1, 2)` does.
    pub fn is_name(&self) -> bool {
        match self {
            Self::Variable(_) | Self::Words(_) | Self::Call(Function::Named(_), _) => true,
            Self::Bracketed { items, .. } => items.iter().all(Self::is_name),
            _ => false,
        }
    }

    /// The two sides, if this is one equation.
    pub fn equation(&self) -> Option<(&Self, &Self)> {
        match self {
            Self::Relation(left, rest) => match rest.as_slice() {
                [(Sign::Equal, right)] => Some((left, right)),
                _ => None,
            },
            _ => None,
        }
    }
}
