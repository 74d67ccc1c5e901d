//! Powers, roots, exponentials and logarithms, each brought to one form.

use num_bigint::BigInt;
use num_integer::Integer;
use num_rational::BigRational;
use num_traits::{One, Signed, ToPrimitive, Zero};

use super::{Algebra, Atom, Monomial, Polynomial, Value, as_constant, bits, constant, fraction, is_one};

const LARGEST_TRIAL_DIVISOR: u32 = 2000;

/// Whether a factor that trial division left is small enough to be surely prime.
pub fn is_known_prime(factor: &BigInt) -> bool {
    factor.to_u32().is_some_and(|factor| factor < LARGEST_TRIAL_DIVISOR.pow(2))
}

impl Algebra {
    pub(super) fn power(&mut self, base: &Value, exponent: &Value) -> Option<Value> {
        match exponent.rational() {
            Some(exponent) => self.rational_power(base, &exponent),
            None => {
                let logarithm = self.ln(base)?;
                let product = self.multiply(exponent, &logarithm)?;
                self.exp(&product)
            }
        }
    }

    pub(super) fn rational_power(&mut self, base: &Value, exponent: &BigRational) -> Option<Value> {
        self.spend_on(bits(exponent))?;
        if exponent.is_negative() {
            let power = self.rational_power(base, &-exponent)?;
            return self.divide(&1.into(), &power);
        }
        if base.top.is_empty() {
            return (!exponent.is_zero()).then(|| 0.into());
        }
        let whole = self.whole_power(base, &exponent.to_integer())?;
        if exponent.is_integer() {
            return Some(whole);
        }
        // Roots of top and bottom are taken apart, which holds only if the bottom is positive.
        let flip = constant(fraction(if self.is_negative(&base.bottom) { -1 } else { 1 }, 1));
        let (top, bottom) = (self.product(&base.top, &flip)?, self.product(&base.bottom, &flip)?);
        let (top, bottom) = (self.root(&top, &exponent.fract())?, self.root(&bottom, &exponent.fract())?);
        let root = self.divide(&top, &bottom)?;
        self.multiply(&whole, &root)
    }

    fn whole_power(&mut self, base: &Value, exponent: &BigInt) -> Option<Value> {
        let mut result = Value::from(1);
        for bit in (0..exponent.bits()).rev() {
            result = self.multiply(&result, &result)?;
            if exponent.bit(bit) {
                result = self.multiply(&result, base)?;
            }
        }
        Some(result)
    }

    fn is_negative(&self, polynomial: &Polynomial) -> bool {
        self.sign(&polynomial.clone().into()).is_some_and(|sign| sign.is_lt())
    }

    /// A power between 0 and 1. An odd root of a negative number is the real one.
    fn root(&mut self, base: &Polynomial, exponent: &BigRational) -> Option<Value> {
        let (monomial, lead) = base.first_key_value()?;
        let negative = match self.has_variable(base) {
            true => base.len() == 1 && lead.is_negative(),
            false => self.sign(&base.clone().into())?.is_lt(),
        };
        let mut result = match (negative, exponent.denom().is_odd()) {
            (false, _) => 1.into(),
            (true, true) => Value::from(if exponent.numer().is_odd() { -1 } else { 1 }),
            (true, false) => self.turn(exponent)?,
        };
        let mut factors = Vec::new();
        for (prime, count) in self.factorise(&lead.abs())? {
            factors.push(self.radical(constant(prime.into()), exponent * BigInt::from(count))?);
        }
        if base.len() == 1 && negative == lead.is_negative() {
            for (&atom, own) in monomial {
                factors.push(self.root_of_atom(atom, own, exponent)?);
            }
        } else {
            let content = if negative { -lead.abs() } else { lead.abs() };
            let rest = self.product(base, &constant(content.recip()))?;
            factors.push(self.radical(rest, exponent.clone())?);
        }
        for factor in factors {
            result = self.multiply(&result, &factor)?;
        }
        Some(result)
    }

    fn root_of_atom(&mut self, index: usize, own: &BigRational, exponent: &BigRational) -> Option<Value> {
        let is_even = |power: &BigRational| power.is_integer() && power.numer().is_even();
        let (atom, total) = (self.atoms[index].atom.clone(), own * exponent);
        let alone =
            |power: i64| Polynomial::from([(Monomial::from([(index, fraction(power, 1))]), BigRational::one())]);
        let may_be_negative = !matches!(atom, Atom::Radical(_))
            && (self.atoms[index].has_variable || self.sign(&alone(1).into())?.is_lt());
        // √(x²) is |x|, not x.
        match may_be_negative && is_even(own) && !is_even(&total) && exponent.denom().is_even() {
            true => self.radical(alone(2), total / BigInt::from(2)),
            false => self.atom(atom, total),
        }
    }

    /// `base` to any power, with the whole part multiplied out.
    fn radical(&mut self, base: Polynomial, exponent: BigRational) -> Option<Value> {
        let whole = exponent.floor();
        let outside = self.rational_power(&base.clone().into(), &whole)?;
        if exponent == whole {
            return Some(outside);
        }
        let inside = self.atom(Atom::Radical(base), exponent - whole)?;
        self.multiply(&outside, &inside)
    }

    /// The factors of a positive number with their exponents. A large factor may not be prime.
    fn factorise(&mut self, value: &BigRational) -> Option<Vec<(BigInt, i64)>> {
        let mut factors = Vec::new();
        for (whole, direction) in [(value.numer(), 1), (value.denom(), -1)] {
            let mut rest = whole.clone();
            for divisor in (2..3).chain((3..LARGEST_TRIAL_DIVISOR).step_by(2)) {
                if rest.to_u32().is_some_and(|rest| rest < divisor * divisor) {
                    break;
                }
                let mut count = 0;
                while self.spend(1 + rest.bits() / 2048).map(|()| (&rest % divisor).is_zero())? {
                    rest /= divisor;
                    count += direction;
                }
                factors.extend((count != 0).then(|| (divisor.into(), count)));
            }
            match rest.sqrt() {
                _ if rest.is_one() => {}
                root if &root * &root == rest => factors.push((root, 2 * direction)),
                _ => factors.push((rest, direction)),
            }
        }
        Some(factors)
    }

    pub(super) fn imaginary_unit(&mut self) -> Option<Value> {
        self.atom(Atom::Radical(constant(fraction(-1, 1))), fraction(1, 2))
    }

    /// e^(iπ·`half_turns`). Multiples of 15° are written in square roots.
    fn turn(&mut self, half_turns: &BigRational) -> Option<Value> {
        let twelfths = half_turns * BigInt::from(12);
        if !twelfths.is_integer() || twelfths.numer().is_multiple_of(&6.into()) {
            return self.radical(constant(fraction(-1, 1)), half_turns.clone());
        }
        let mut root = |square: BigRational| self.rational_power(&square.into(), &fraction(1, 2));
        let (six, two) = (root(fraction(6, 16))?, root(fraction(2, 16))?);
        let (cosine, sine, i) = (self.add(&six, &two)?, self.subtract(&six, &two)?, self.imaginary_unit()?);
        let imaginary = self.multiply(&sine, &i)?;
        let step = self.add(&cosine, &imaginary)?;
        self.whole_power(&step, &twelfths.numer().mod_floor(&24.into()))
    }

    /// The exponential of a sum is the product of the exponentials of its terms.
    pub(super) fn exp(&mut self, value: &Value) -> Option<Value> {
        let (i, pi) = (self.imaginary_unit()?, self.atom(Atom::Pi, BigRational::one())?);
        let half_turn = self.multiply(&i, &pi)?;
        let mut result = Value::from(1);
        for (monomial, coefficient) in &value.top {
            let term = Value { top: [(monomial.clone(), BigRational::one())].into(), bottom: value.bottom.clone() };
            let factor = if term == half_turn {
                self.turn(coefficient)?
            } else {
                let base = match self.lone_atom(&term) {
                    Some(Atom::Ln(argument)) => argument.clone(),
                    _ => self.atom(Atom::Exp(term), BigRational::one())?,
                };
                self.signed_power(&base, coefficient)?
            };
            result = self.multiply(&result, &factor)?;
        }
        Some(result)
    }

    /// As [`Self::rational_power`], but an exponential's exponent is just multiplied, even if it is not real.
    fn signed_power(&mut self, base: &Value, exponent: &BigRational) -> Option<Value> {
        let Some(atom @ Atom::Exp(_)) = self.lone_atom(base) else { return self.rational_power(base, exponent) };
        let power = self.atom(atom.clone(), exponent.abs())?;
        if exponent.is_negative() { self.divide(&1.into(), &power) } else { Some(power) }
    }

    fn lone_atom(&self, value: &Value) -> Option<&Atom> {
        let (monomial, coefficient) = value.top.first_key_value()?;
        let (&atom, exponent) = monomial.first_key_value()?;
        let is_lone = value.top.len() == 1 && monomial.len() == 1 && is_one(&value.bottom);
        (is_lone && coefficient.is_one() && exponent.is_one()).then(|| &self.atoms[atom].atom)
    }

    pub(super) fn ln(&mut self, value: &Value) -> Option<Value> {
        match (self.ln_of_term(&value.top), self.ln_of_term(&value.bottom)) {
            (Some(top), Some(bottom)) => self.subtract(&top, &bottom),
            _ if value.top.is_empty() => None,
            _ => self.atom(Atom::Ln(value.clone()), BigRational::one()),
        }
    }

    /// The logarithm of a product of positive factors is the sum of theirs. Variables are taken as positive.
    fn ln_of_term(&mut self, polynomial: &Polynomial) -> Option<Value> {
        let (monomial, lead) =
            polynomial.first_key_value().filter(|term| polynomial.len() == 1 && term.1.is_positive())?;
        let mut parts: Vec<(Value, BigRational)> = Vec::new();
        for (prime, count) in self.factorise(lead)? {
            parts.push((self.atom(Atom::Ln(BigRational::from(prime).into()), BigRational::one())?, fraction(count, 1)));
        }
        for (&index, exponent) in monomial {
            let logarithm = match self.atoms[index].atom.clone() {
                Atom::Exp(value) if self.real_estimate(&value).is_some() || self.is_real_variable(&value) => value,
                Atom::Radical(base) if as_constant(&base).is_none_or(|base| base.is_positive()) => {
                    self.atom(Atom::Ln(base.into()), BigRational::one())?
                }
                atom @ (Atom::Variable(_) | Atom::Pi) => {
                    let factor = self.atom(atom, BigRational::one())?;
                    self.atom(Atom::Ln(factor), BigRational::one())?
                }
                _ => return None,
            };
            parts.push((logarithm, exponent.clone()));
        }
        parts.into_iter().try_fold(Value::from(0), |sum, (logarithm, weight)| {
            let term = self.multiply(&logarithm, &weight.into())?;
            self.add(&sum, &term)
        })
    }

    fn is_real_variable(&self, value: &Value) -> bool {
        matches!(self.lone_atom(value), Some(Atom::Variable(_)))
    }
}
