//! Exact arithmetic. A value is a quotient of polynomials with rational coefficients over *atoms*: variables, π,
//! radicals, exponentials and logarithms. Two values are equal when their difference cancels to nothing.
//! Floating point only ever shows that values differ, or which is larger.
//!
//! Every operation returns `None` when the value is undefined or the work would pass a limit.

mod estimate;
mod evaluate;
mod power;

use std::cmp::Ordering;
use std::collections::BTreeMap;

use num_bigint::BigInt;
use num_rational::BigRational;
use num_traits::{One, Zero};

use self::estimate::Samples;
use super::tree::Function;

/// The size of one coefficient, above and below the line together.
const MAX_BITS: u64 = 32_768;
const MAX_ATOMS: usize = 128;
/// Units of work for one verdict. A unit is one operation on small numbers.
const BUDGET: u64 = 100_000;

/// Positive exponents, by the atom's place in [`Algebra::atoms`].
type Monomial = BTreeMap<usize, BigRational>;
/// Coefficients, none of them zero.
type Polynomial = BTreeMap<Monomial, BigRational>;

#[derive(Debug, Clone, PartialEq)]
pub struct Value {
    top: Polynomial,
    bottom: Polynomial,
}

#[derive(Debug, Clone, PartialEq)]
enum Atom {
    Variable(String),
    Pi,
    /// Appears only with an exponent below 1. `i` is −1 to the power ½.
    Radical(Polynomial),
    Exp(Value),
    Ln(Value),
    /// A function that nothing more is known about.
    Call(Function, Vec<Value>),
}

struct Entry {
    atom: Atom,
    has_variable: bool,
    logarithms: Samples,
}

pub struct Algebra {
    atoms: Vec<Entry>,
    budget: u64,
}

fn constant(value: BigRational) -> Polynomial {
    if value.is_zero() { Polynomial::new() } else { [(Monomial::new(), value)].into() }
}

fn as_constant(polynomial: &Polynomial) -> Option<BigRational> {
    match polynomial.first_key_value() {
        None => Some(BigRational::zero()),
        Some((monomial, value)) => (polynomial.len() == 1 && monomial.is_empty()).then(|| value.clone()),
    }
}

fn is_one(polynomial: &Polynomial) -> bool {
    polynomial.len() == 1 && polynomial.get(&Monomial::new()).is_some_and(One::is_one)
}

fn fraction(top: i64, bottom: i64) -> BigRational {
    BigRational::new(top.into(), bottom.into())
}

fn bits(value: &BigRational) -> u64 {
    value.numer().bits() + value.denom().bits()
}

impl From<Polynomial> for Value {
    fn from(top: Polynomial) -> Self {
        Self { top, bottom: constant(BigRational::one()) }
    }
}

impl From<BigRational> for Value {
    fn from(value: BigRational) -> Self {
        constant(value).into()
    }
}

impl From<i64> for Value {
    fn from(value: i64) -> Self {
        BigRational::from(BigInt::from(value)).into()
    }
}

impl Value {
    pub fn rational(&self) -> Option<BigRational> {
        is_one(&self.bottom).then(|| as_constant(&self.top))?
    }

    fn negated(mut self) -> Self {
        self.top.values_mut().for_each(|coefficient| *coefficient = -&*coefficient);
        self
    }
}

impl Algebra {
    pub fn new() -> Self {
        Self { atoms: Vec::new(), budget: BUDGET }
    }

    pub fn spend(&mut self, units: u64) -> Option<()> {
        let enough = self.budget >= units;
        self.budget = self.budget.saturating_sub(units);
        enough.then_some(())
    }

    /// Pays for arithmetic on a number of this size. Reducing a fraction takes quadratic time.
    fn spend_on(&mut self, bits: u64) -> Option<()> {
        (bits <= MAX_BITS).then(|| self.spend(1 + bits / 32 + (bits / 512).pow(2)))?
    }

    pub fn equal(&mut self, a: &Value, b: &Value) -> Option<bool> {
        let difference = self.subtract(a, b)?.top;
        if difference.is_empty() {
            return Some(true);
        }
        if self.is_surely_nonzero(&difference) {
            return Some(false);
        }
        // Nested radicals have no one form, but if a² = b² and a ≠ −b then a = b.
        let sum = self.add(a, b)?.top;
        let squares_agree = !self.has_variable(&sum) && self.product(&difference, &sum)?.is_empty();
        (squares_agree && self.is_surely_nonzero(&sum)).then_some(true)
    }

    /// The order of two real constants.
    pub fn order(&mut self, a: &Value, b: &Value) -> Option<Ordering> {
        let difference = self.subtract(a, b)?;
        self.sign(&difference).or_else(|| self.equal(a, b)?.then_some(Ordering::Equal))
    }

    fn sign(&self, value: &Value) -> Option<Ordering> {
        match value.rational() {
            Some(rational) => Some(rational.numer().cmp(&BigInt::ZERO)),
            None => self.real_estimate(value)?.partial_cmp(&0.0),
        }
    }

    /// Whether `a = 0` and `b = 0` are the same equation, up to a constant factor. With `keep_sign` they are
    /// inequalities, and the factor must be positive.
    pub fn proportional(&mut self, a: &Value, b: &Value, keep_sign: bool) -> Option<bool> {
        let Some(first) = a.top.keys().next() else { return Some(b.top.is_empty()) };
        let pivot = self.split(first).0;
        let (from_a, from_b) = (self.coefficient(&a.top, &pivot), self.coefficient(&b.top, &pivot));
        if from_b.is_empty() {
            let is_plain = |monomial: &Monomial| monomial.keys().all(|&atom| self.is_plain(atom, &monomial[&atom]));
            return a.top.keys().chain(b.top.keys()).all(is_plain).then_some(false);
        }
        let (left, right) = (self.product(&a.top, &from_b)?, self.product(&b.top, &from_a)?);
        let same = self.equal(&left.into(), &right.into())?;
        if !same || !keep_sign {
            return Some(same);
        }
        let factor = Value { top: self.product(&from_a, &b.bottom)?, bottom: self.product(&from_b, &a.bottom)? };
        Some(self.sign(&factor)?.is_gt())
    }

    /// The part of a monomial that varies, and the part that does not.
    fn split(&self, monomial: &Monomial) -> (Monomial, Monomial) {
        monomial.clone().into_iter().partition(|(atom, _)| self.atoms[*atom].has_variable)
    }

    fn coefficient(&self, polynomial: &Polynomial, varying: &Monomial) -> Polynomial {
        let terms = polynomial.iter().map(|(monomial, value)| (self.split(monomial), value));
        terms.filter(|((own, _), _)| own == varying).map(|((_, fixed), value)| (fixed, value.clone())).collect()
    }

    fn has_variable(&self, polynomial: &Polynomial) -> bool {
        polynomial.keys().flat_map(Monomial::keys).any(|&atom| self.atoms[atom].has_variable)
    }

    fn is_surely_nonzero(&self, polynomial: &Polynomial) -> bool {
        let is_plain = polynomial.keys().flatten().all(|(&atom, exponent)| self.is_plain(atom, exponent));
        !polynomial.is_empty() && (is_plain || self.estimate_is_nonzero(polynomial))
    }

    /// Distinct monomials in variables, π, `i` and roots of primes are linearly independent, so their sum is not 0.
    fn is_plain(&self, atom: usize, exponent: &BigRational) -> bool {
        match &self.atoms[atom].atom {
            Atom::Variable(_) | Atom::Pi => true,
            Atom::Radical(base) => as_constant(base).is_some_and(|base| match base == fraction(-1, 1) {
                true => *exponent == fraction(1, 2),
                false => power::is_known_prime(base.numer()),
            }),
            _ => false,
        }
    }

    /// The atom to a positive power.
    fn atom(&mut self, atom: Atom, exponent: BigRational) -> Option<Value> {
        self.spend(self.atoms.len() as u64 / 8)?;
        let index = match self.atoms.iter().position(|entry| entry.atom == atom) {
            Some(index) => index,
            None if self.atoms.len() == MAX_ATOMS => return None,
            None => {
                let varies = |value: &Value| self.has_variable(&value.top) || self.has_variable(&value.bottom);
                let has_variable = match &atom {
                    Atom::Variable(_) | Atom::Call(Function::Named(_), _) => true,
                    Atom::Pi => false,
                    Atom::Radical(base) => self.has_variable(base),
                    Atom::Exp(value) | Atom::Ln(value) => varies(value),
                    Atom::Call(_, arguments) => arguments.iter().any(varies),
                };
                let logarithms = self.logarithms(&atom, has_variable);
                self.atoms.push(Entry { atom, has_variable, logarithms });
                self.atoms.len() - 1
            }
        };
        Some(Polynomial::from([([(index, exponent)].into(), BigRational::one())]).into())
    }

    fn add_term(&mut self, sum: &mut Polynomial, monomial: Monomial, mut coefficient: BigRational) -> Option<()> {
        if let Some(existing) = sum.remove(&monomial) {
            self.spend_on(bits(&existing).max(bits(&coefficient)))?;
            coefficient += existing;
        }
        if !coefficient.is_zero() {
            sum.insert(monomial, coefficient);
        }
        self.spend(1)
    }

    fn product(&mut self, a: &Polynomial, b: &Polynomial) -> Option<Polynomial> {
        if is_one(a) || is_one(b) {
            let other = if is_one(a) { b } else { a };
            return self.spend(other.len() as u64).map(|()| other.clone());
        }
        let mut sum = Polynomial::new();
        for (left, x) in a {
            for (right, y) in b {
                self.spend_on(bits(x) + bits(y))?;
                self.spend(left.len() as u64)?;
                let mut monomial = left.clone();
                let mut released = Vec::new();
                for (&atom, exponent) in right {
                    self.spend_on(bits(exponent) + monomial.get(&atom).map_or(0, bits))?;
                    let mut total = monomial.remove(&atom).map_or_else(|| exponent.clone(), |own| own + exponent);
                    if let Atom::Radical(base) = &self.atoms[atom].atom
                        && total.numer() >= total.denom()
                    {
                        total -= BigInt::one();
                        released.push(base.clone());
                    }
                    monomial.extend((!total.is_zero()).then_some((atom, total)));
                }
                let term = Polynomial::from([(monomial, x * y)]);
                // A radical's base holds only older atoms, so this ends.
                for (monomial, value) in released.iter().try_fold(term, |term, base| self.product(&term, base))? {
                    self.add_term(&mut sum, monomial, value)?;
                }
            }
        }
        Some(sum)
    }

    /// Cancels what is cheap to cancel: a rational denominator, or a numerator that is a multiple of it.
    fn quotient(&mut self, top: Polynomial, bottom: Polynomial) -> Option<Value> {
        if is_one(&bottom) {
            return Some(Value { top, bottom });
        }
        let scale = constant(bottom.values().next()?.recip());
        let (top, bottom) = (self.product(&top, &scale)?, self.product(&bottom, &scale)?);
        let lead = constant(top.values().next().cloned().unwrap_or_default());
        if top.is_empty() || (top.keys().eq(bottom.keys()) && self.product(&bottom, &lead)? == top) {
            return Some(lead.into());
        }
        // A lone radical below the line moves above it, so that `1/√2` and `1/i` are polynomials.
        if bottom.len() == 1
            && let Some((&atom, exponent)) = bottom.keys().flatten().find(|(atom, _)| self.is_root_of_rational(**atom))
        {
            let rest = [([(atom, BigRational::one() - exponent)].into(), BigRational::one())].into();
            let (top, bottom) = (self.product(&top, &rest)?, self.product(&bottom, &rest)?);
            return self.quotient(top, bottom);
        }
        Some(Value { top, bottom })
    }

    fn is_root_of_rational(&self, atom: usize) -> bool {
        matches!(&self.atoms[atom].atom, Atom::Radical(base) if as_constant(base).is_some())
    }

    fn add(&mut self, a: &Value, b: &Value) -> Option<Value> {
        let (mut top, other, bottom) = match a.bottom == b.bottom {
            true => (a.top.clone(), b.top.clone(), a.bottom.clone()),
            false => (
                self.product(&a.top, &b.bottom)?,
                self.product(&b.top, &a.bottom)?,
                self.product(&a.bottom, &b.bottom)?,
            ),
        };
        self.spend(top.len() as u64)?;
        other.into_iter().try_for_each(|(monomial, value)| self.add_term(&mut top, monomial, value))?;
        self.quotient(top, bottom)
    }

    pub fn subtract(&mut self, a: &Value, b: &Value) -> Option<Value> {
        self.add(a, &b.clone().negated())
    }

    fn multiply(&mut self, a: &Value, b: &Value) -> Option<Value> {
        let (top, bottom) = (self.product(&a.top, &b.top)?, self.product(&a.bottom, &b.bottom)?);
        self.quotient(top, bottom)
    }

    fn divide(&mut self, a: &Value, b: &Value) -> Option<Value> {
        self.multiply(a, &Value { top: b.bottom.clone(), bottom: b.top.clone() })
    }
}
