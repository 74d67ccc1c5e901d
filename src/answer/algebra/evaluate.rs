//! The exact value of a tree.

use std::f64::consts::PI;

use num_bigint::BigInt;
use num_rational::BigRational;
use num_traits::{FromPrimitive, One, ToPrimitive};

use super::{Algebra, Atom, Value, estimate, fraction};
use crate::answer::tree::{Form, Function, Node, Number};

impl Algebra {
    pub fn evaluate(&mut self, node: &Node) -> Option<Value> {
        self.spend(1)?;
        match node {
            Node::Number(Number { form: Form::Cut { .. }, .. }) => None,
            Node::Number(number) => Some(number.value.clone().into()),
            Node::Numeral(numeral) => Some(BigRational::from(numeral.value.clone()).into()),
            Node::Pi => self.atom(Atom::Pi, BigRational::one()),
            Node::Variable(name) if name == "i" => self.imaginary_unit(),
            Node::Variable(name) if name == "e" => self.atom(Atom::Exp(1.into()), BigRational::one()),
            Node::Variable(name) => self.atom(Atom::Variable(name.clone()), BigRational::one()),
            Node::Sum(terms) => self.fold(terms, Self::add),
            Node::Product(factors) => self.fold(factors, Self::multiply),
            Node::Power(base, exponent) => {
                let (base, exponent) = (self.evaluate(base)?, self.evaluate(exponent)?);
                self.power(&base, &exponent)
            }
            Node::Call(function, arguments) => {
                let arguments = arguments.iter().map(|argument| self.evaluate(argument)).collect::<Option<Vec<_>>>()?;
                self.call(function, &arguments)
            }
            Node::Quantity(value, unit) => match unit.factor() {
                Some(factor) => self.evaluate(&factor.times((**value).clone())),
                None => self.evaluate(value),
            },
            _ => None,
        }
    }

    fn fold(&mut self, nodes: &[Node], combine: fn(&mut Self, &Value, &Value) -> Option<Value>) -> Option<Value> {
        let (first, rest) = nodes.split_first()?;
        rest.iter().try_fold(self.evaluate(first)?, |total, node| {
            let value = self.evaluate(node)?;
            combine(self, &total, &value)
        })
    }

    fn call(&mut self, function: &Function, arguments: &[Value]) -> Option<Value> {
        let x = &arguments[0];
        let known = match function {
            Function::Sin | Function::Cos | Function::Tan | Function::Cot | Function::Sec | Function::Csc => {
                return self.trigonometric(function, x);
            }
            Function::Exp => return self.exp(x),
            Function::Ln => return self.ln(x),
            Function::Log => {
                let (top, bottom) = (self.ln(x)?, self.ln(&arguments[1])?);
                return self.divide(&top, &bottom);
            }
            Function::Abs => return self.absolute(x),
            Function::Arcsin | Function::Arccos | Function::Arctan => self.special_angle(function, x),
            Function::Floor => self.floor(x),
            Function::Ceiling => self.floor(&x.clone().negated()).map(Value::negated),
            Function::Factorial => self.falling_product(x, x),
            Function::Binomial => self.binomial(x, &arguments[1]),
            Function::Named(_) => None,
        };
        known.or_else(|| self.atom(Atom::Call(function.clone(), arguments.to_vec()), BigRational::one()))
    }

    /// Through e^(ix), which turns every identity between these functions into plain algebra.
    fn trigonometric(&mut self, function: &Function, angle: &Value) -> Option<Value> {
        let i = self.imaginary_unit()?;
        let turned = self.multiply(&i, angle)?;
        let (forward, back) = (self.exp(&turned)?, self.exp(&turned.negated())?);
        let difference = self.subtract(&forward, &back)?;
        // Each of the three is doubled.
        let (sine, cosine, one) = (self.divide(&difference, &i)?, self.add(&forward, &back)?, Value::from(2));
        match function {
            Function::Sin => self.divide(&sine, &one),
            Function::Cos => self.divide(&cosine, &one),
            Function::Tan => self.divide(&sine, &cosine),
            Function::Cot => self.divide(&cosine, &sine),
            Function::Sec => self.divide(&one, &cosine),
            _ => self.divide(&one, &sine),
        }
    }

    /// The nearest multiple of 15°, if that is exactly the angle.
    fn special_angle(&mut self, inverse: &Function, x: &Value) -> Option<Value> {
        let estimate = if x.top.is_empty() { 0.0 } else { self.real_estimate(x)?.clamp(-1e9, 1e9) };
        let (forward, estimate) = match inverse {
            Function::Arcsin => (Function::Sin, estimate.clamp(-1.0, 1.0)),
            Function::Arccos => (Function::Cos, estimate.clamp(-1.0, 1.0)),
            _ => (Function::Tan, estimate),
        };
        let twelfths = (estimate::apply(inverse, estimate) * 12.0 / PI).round() as i64;
        let pi = self.atom(Atom::Pi, BigRational::one())?;
        let angle = self.multiply(&pi, &fraction(twelfths, 12).into())?;
        let back = self.trigonometric(&forward, &angle)?;
        self.equal(&back, x)?.then_some(angle)
    }

    /// √(x·x̄). Variables are taken as real.
    fn absolute(&mut self, x: &Value) -> Option<Value> {
        if let Some(sign) = self.sign(x) {
            return Some(if sign.is_lt() { x.clone().negated() } else { x.clone() });
        }
        let i = self.imaginary_unit()?.top.pop_first()?.0.pop_first()?.0;
        let mut conjugate = x.clone();
        for (monomial, coefficient) in conjugate.top.iter_mut().chain(&mut conjugate.bottom) {
            if !monomial.iter().all(|(&atom, exponent)| self.is_plain(atom, exponent)) {
                return self.atom(Atom::Call(Function::Abs, vec![x.clone()]), BigRational::one());
            }
            if monomial.contains_key(&i) {
                *coefficient = -&*coefficient;
            }
        }
        let square = self.multiply(x, &conjugate)?;
        self.rational_power(&square, &fraction(1, 2))
    }

    fn floor(&mut self, x: &Value) -> Option<Value> {
        if let Some(rational) = x.rational() {
            return Some(rational.floor().into());
        }
        let floor = BigRational::from(BigInt::from_f64(self.real_estimate(x)?.floor())?);
        let next = Value::from(&floor + BigInt::one());
        let floor = Value::from(floor);
        (self.order(&floor, x)?.is_le() && self.order(x, &next)?.is_lt()).then_some(floor)
    }

    /// x (x − 1) (x − 2) …, with `count` factors.
    fn falling_product(&mut self, x: &Value, count: &Value) -> Option<Value> {
        let count = count.rational().filter(BigRational::is_integer)?.to_integer().to_u16()?;
        if let Some(x) = x.rational().filter(BigRational::is_integer) {
            // Whole numbers need no reducing at each step, which is what makes fractions slow.
            let mut product = BigInt::one();
            for step in 0..count {
                product *= x.numer() - step;
                (product.bits() <= super::MAX_BITS).then(|| self.spend(1))??;
            }
            return Some(BigRational::from(product).into());
        }
        (0..count).try_fold(Value::from(1), |product, step| {
            let factor = self.subtract(x, &i64::from(step).into())?;
            self.multiply(&product, &factor)
        })
    }

    fn binomial(&mut self, n: &Value, k: &Value) -> Option<Value> {
        let (top, bottom) = (self.falling_product(n, k)?, self.falling_product(k, k)?);
        self.divide(&top, &bottom)
    }
}
