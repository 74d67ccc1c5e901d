//! Floating-point estimates of exact values, at a few fixed settings of the variables.

use std::f64::consts::PI;

use num_rational::BigRational;
use num_traits::ToPrimitive;

use super::{Algebra, Atom, Polynomial, Value};
use crate::answer::tree::Function;

/// Where variables are sampled, each a little apart from the others: above 1, below 1 and below 0, so that `|x|` differs from `x`.
const POINTS: [f64; 3] = [2.37, 0.41, -1.73];
/// A sum this small beside its terms may be rounding error, so it has no estimate.
const NOISE: f64 = 1e-7;

pub type Samples = [Complex; POINTS.len()];

#[derive(Clone, Copy)]
pub struct Complex {
    real: f64,
    imaginary: f64,
}

impl Complex {
    const UNKNOWN: Self = Self::real(f64::NAN);

    const fn real(real: f64) -> Self {
        Self { real, imaginary: 0.0 }
    }

    fn plus_scaled(self, other: Self, scale: f64) -> Self {
        Self { real: self.real + scale * other.real, imaginary: self.imaginary + scale * other.imaginary }
    }

    fn size(self) -> f64 {
        self.real.hypot(self.imaginary)
    }

    fn exp(self) -> Self {
        let (sine, cosine) = self.imaginary.sin_cos();
        Self { real: self.real.exp() * cosine, imaginary: self.real.exp() * sine }
    }

    fn ln(self) -> Self {
        Self { real: self.size().ln(), imaginary: self.imaginary.atan2(self.real) }
    }

    /// Not a number, unless this is real.
    fn as_real(self) -> f64 {
        if self.imaginary.abs() <= 1e-12 * self.real.abs() { self.real } else { f64::NAN }
    }
}

fn float(value: &BigRational) -> f64 {
    value.to_f64().unwrap_or(f64::NAN)
}

/// A factor from 1 to 1.5 that follows from a variable's name, so that it has one value in every answer.
fn spread(name: &str) -> f64 {
    let code: f64 = name.bytes().zip(1..).map(|(byte, place)| f64::from(byte) * f64::from(place).sqrt()).sum();
    1.0 + (7.0 * code.sqrt()).fract() / 2.0
}

impl Algebra {
    /// The logarithm of a new atom at each point. Logarithms keep track of the branch under a fractional power.
    pub(super) fn logarithms(&self, atom: &Atom, has_variable: bool) -> Samples {
        std::array::from_fn(|point| match atom {
            Atom::Variable(name) => Complex::real(POINTS[point] * spread(name)).ln(),
            Atom::Pi => Complex::real(PI.ln()),
            // A point where a root or a logarithm is not real lies outside the domain that the answer assumes.
            Atom::Radical(base) if has_variable => Complex::real(self.sum_at(base, point).as_real().ln()),
            Atom::Radical(base) => self.sum_at(base, point).ln(),
            Atom::Exp(value) => {
                Some(self.value_at(value, point)).filter(|z| z.size() < 1e3).unwrap_or(Complex::UNKNOWN)
            }
            Atom::Ln(value) => {
                let logarithm = self.value_at(value, point).as_real().ln();
                if logarithm.abs() > NOISE { Complex::real(logarithm).ln() } else { Complex::UNKNOWN }
            }
            Atom::Call(function, arguments) => {
                Complex::real(apply(function, self.value_at(&arguments[0], point).as_real())).ln()
            }
        })
    }

    fn sum_at(&self, polynomial: &Polynomial, point: usize) -> Complex {
        let (mut sum, mut total_size) = (Complex::real(0.0), 0.0);
        for (monomial, coefficient) in polynomial {
            let mut logarithm = Complex::real(0.0);
            for (&atom, exponent) in monomial {
                let entry = &self.atoms[atom];
                let is_root_of_negative =
                    matches!(entry.atom, Atom::Variable(_)) && POINTS[point] < 0.0 && !exponent.is_integer();
                if is_root_of_negative || float(exponent) > 1e3 {
                    return Complex::UNKNOWN;
                }
                logarithm = logarithm.plus_scaled(entry.logarithms[point], float(exponent));
            }
            let term = logarithm.exp();
            sum = sum.plus_scaled(term, float(coefficient));
            total_size += term.size() * float(coefficient).abs();
        }
        if sum.size() > NOISE * total_size && sum.size().is_normal() { sum } else { Complex::UNKNOWN }
    }

    fn value_at(&self, value: &Value, point: usize) -> Complex {
        self.sum_at(&value.top, point).ln().plus_scaled(self.sum_at(&value.bottom, point).ln(), -1.0).exp()
    }

    pub(super) fn estimate_is_nonzero(&self, polynomial: &Polynomial) -> bool {
        (0..POINTS.len()).any(|point| self.sum_at(polynomial, point).size().is_finite())
    }

    /// One real number for a value, which may be complex, at one of the points. Equal values have equal projections.
    pub fn projection(&self, value: &Value, point: usize) -> Option<f64> {
        if let Some(rational) = value.rational() {
            return rational.to_f64();
        }
        let Complex { real, imaginary } = self.value_at(value, point);
        Some(real + imaginary / PI).filter(|projection| projection.is_finite())
    }

    /// The size of a real constant other than zero.
    pub(super) fn real_estimate(&self, value: &Value) -> Option<f64> {
        let is_constant = !self.has_variable(&value.top) && !self.has_variable(&value.bottom);
        is_constant.then(|| self.value_at(value, 0).as_real()).filter(|estimate| estimate.is_normal())
    }
}

pub fn apply(function: &Function, x: f64) -> f64 {
    match function {
        Function::Arcsin => x.asin(),
        Function::Arccos => x.acos(),
        Function::Arctan => x.atan(),
        Function::Abs => x.abs(),
        // Any function will do for an unknown one, as long as it depends on the name and has no symmetry.
        Function::Named(name) => (x / 3.0).exp() + name.bytes().map(f64::from).sum::<f64>().sqrt(),
        _ => f64::NAN,
    }
}
