//! Sums, products, powers and their operands.

use super::Parser;
use crate::answer::token::Token;
use crate::answer::tree::{Function, Node, Number};
use crate::answer::unit::Unit;
use crate::answer::word;

impl Parser<'_> {
    pub(super) fn sum(&mut self) -> Option<Node> {
        let mut terms = vec![self.term()?];
        // A minus before a set takes the set away.
        while !matches!(self.rest, [Token::Symbol('-'), Token::OpenSet, ..])
            && let Some(minus) = self.sign()
        {
            let term = self.term()?;
            terms.push(if minus { term.negated() } else { term });
        }
        if terms.len() == 1 { terms.pop() } else { super::quantity::add(terms) }
    }

    fn term(&mut self) -> Option<Node> {
        let mut currency = self.currency();
        let minus = self.sign() == Some(true);
        currency = currency.or_else(|| self.currency());
        let mut product = self.power()?;
        if let Some(scale) = currency.and_then(|_| self.attempt(Self::money_scale)) {
            product = product.times(Node::integer(scale));
        }
        let mut measured = 0;
        loop {
            if self.eat('*') {
                product = product.times(self.signed_power()?);
            } else if !self.starts_rate() && self.eat('/') {
                product = product.over(self.signed_power()?);
            } else if self.starts_factor() {
                product = product.times(self.power()?);
            } else if let Some(quantity) = self.unit(&product, currency.take()) {
                // Each unit nests the product one level deeper.
                measured += 1;
                product = (measured <= 4).then_some(quantity)?;
            } else {
                return Some(if minus { product.negated() } else { product });
            }
        }
    }

    fn currency(&mut self) -> Option<&'static str> {
        let [Token::Currency(name), rest @ ..] = self.rest else { return None };
        self.rest = rest;
        Some(name)
    }

    /// The `k` of `$18k`.
    fn money_scale(&mut self) -> Option<i64> {
        let (Token::Variable(letter) | Token::Word(letter)) = self.next()? else { return None };
        match letter.as_str() {
            "k" | "K" => Some(1_000),
            "m" | "M" => Some(1_000_000),
            "B" => Some(1_000_000_000),
            _ => None,
        }
    }

    /// The `/hour` of `$18/hour`.
    pub(super) fn starts_rate(&self) -> bool {
        matches!(self.rest, [Token::Symbol('/'), Token::Word(word), ..] if !word::is_number(word))
    }

    /// Whether an operand follows with no operator before it. A number may not: `2 3` is no product.
    fn starts_factor(&self) -> bool {
        match self.rest.first() {
            Some(Token::Symbol('|')) => !self.in_bars,
            Some(Token::Symbol(symbol)) => "({π√∛⌊⌈".contains(*symbol),
            Some(token) => matches!(
                token,
                Token::Variable(_) | Token::Function(_) | Token::Fraction | Token::Binomial | Token::OpenMatrix
            ),
            None => false,
        }
    }

    fn signed_power(&mut self) -> Option<Node> {
        self.currency();
        let minus = self.sign() == Some(true);
        self.power().map(|power| if minus { power.negated() } else { power })
    }

    fn power(&mut self) -> Option<Node> {
        self.nested(|parser| {
            let mut base = match parser.attempt(Self::amount) {
                Some(amount) => amount,
                None => parser.operand()?,
            };
            // `5!!` is a double factorial, so a second mark is left unread.
            if parser.eat('!') || parser.eat_word("factorial") {
                base = Node::Call(Function::Factorial, vec![base]);
            }
            Some(if parser.eat('^') {
                base.raised(parser.exponent()?)
            } else if parser.eat_word("squared") {
                base.raised(Node::integer(2))
            } else if parser.eat_word("cubed") {
                base.raised(Node::integer(3))
            } else {
                base
            })
        })
    }

    /// One operand, so that `x^2\frac12` holds no mixed number. `2^3^2` is `2^9`.
    fn exponent(&mut self) -> Option<Node> {
        self.nested(|parser| {
            let minus = parser.sign() == Some(true);
            let mut exponent = parser.operand()?;
            if parser.eat('^') {
                exponent = exponent.raised(parser.exponent()?);
            }
            Some(if minus { exponent.negated() } else { exponent })
        })
    }

    pub(super) fn argument(&mut self) -> Option<Node> {
        self.nested(Self::operand)
    }

    fn operand(&mut self) -> Option<Node> {
        Some(match self.next()? {
            Token::Number(number) => Node::Number(number.clone()),
            Token::Numeral(numeral) => Node::Numeral(numeral.clone()),
            Token::Variable(name) => self.variable(name)?,
            Token::Function(function) => self.call(function.clone())?,
            Token::Fraction => self.argument()?.over(self.argument()?),
            Token::Binomial => Node::Call(Function::Binomial, vec![self.argument()?, self.argument()?]),
            Token::OpenSet => self.set()?,
            Token::OpenMatrix => self.matrix()?,
            Token::Symbol('π') => Node::Pi,
            Token::Symbol('∞') => Node::Infinity { negative: false },
            Token::Symbol('∅') => Node::Set(Vec::new()),
            Token::Symbol('ℝ') => Node::reals(),
            Token::Symbol('√') => self.root(Node::integer(2))?,
            Token::Symbol('∛') => self.root(Node::integer(3))?,
            Token::Symbol('{') => self.group()?,
            Token::Symbol(open @ ('(' | '[' | '⟨')) => self.bracketed(*open)?,
            Token::Symbol('|') => self.enclosed(Function::Abs, '|')?,
            Token::Symbol('⌊') => self.enclosed(Function::Floor, '⌋')?,
            Token::Symbol('⌈') => self.enclosed(Function::Ceiling, '⌉')?,
            _ => return None,
        })
    }

    fn variable(&mut self, letter: &str) -> Option<Node> {
        let mut name = letter.to_owned();
        if self.eat('_') {
            name += &format!("_{:?}", self.subscript()?);
        }
        let inverse = self.attempt(Self::inverse_mark).is_some();
        // Before a bracket, only `f` and `g` are surely functions. Other letters are when they are being defined.
        let is_function = match self.rest {
            [Token::Symbol('('), _, Token::Symbol(')'), Token::Symbol('='), ..] => true,
            [Token::Symbol('('), ..] => letter == "f" || letter == "g",
            _ => false,
        };
        Some(match (is_function, inverse) {
            (true, _) => Node::Call(Function::Named(name + if inverse { "⁻¹" } else { "" }), vec![self.argument()?]),
            (false, true) => Node::Variable(name).raised(Node::integer(-1)),
            (false, false) => Node::Variable(name),
        })
    }

    /// A subscript's tokens without their braces. They are not parsed, since `a_{mn}` is no product.
    fn subscript(&mut self) -> Option<&[Token]> {
        if !self.eat('{') {
            return self.next().map(std::slice::from_ref);
        }
        let (subscript, rest) = self.rest.split_at(self.rest.iter().position(|token| *token == Token::Symbol('}'))?);
        self.rest = &rest[1..];
        Some(subscript)
    }

    /// `^{-1}`
    fn inverse_mark(&mut self) -> Option<()> {
        "^{-".chars().try_for_each(|symbol| self.expect(symbol))?;
        matches!(self.next()?, Token::Number(number) if number.whole() == Some(1)).then(|| self.expect('}'))?
    }

    fn root(&mut self, mut index: Node) -> Option<Node> {
        if self.eat('[') {
            index = self.sum()?;
            self.expect(']')?;
        }
        Some(self.argument()?.raised(Node::integer(1).over(index)))
    }

    fn group(&mut self) -> Option<Node> {
        // As in `90{}^\circ`.
        if self.eat('}') {
            return Some(Node::integer(1));
        }
        let first = self.relation()?;
        let group = if self.take(&Token::Over) {
            first.over(self.sum()?)
        } else if self.take(&Token::Choose) {
            Node::Call(Function::Binomial, vec![first, self.sum()?])
        } else if self.rest.first() == Some(&Token::Symbol(',')) {
            let mut items = vec![first];
            while self.eat(',') {
                items.push(self.relation()?);
            }
            Node::Set(items)
        } else {
            first
        };
        self.expect('}').map(|()| group)
    }

    fn enclosed(&mut self, function: Function, close: char) -> Option<Node> {
        let in_bars = std::mem::replace(&mut self.in_bars, close == '|');
        let inner = self.sum()?;
        self.in_bars = in_bars;
        self.expect(close).map(|()| Node::Call(function, vec![inner]))
    }

    fn call(&mut self, mut function: Function) -> Option<Node> {
        let base = match function {
            Function::Log if self.eat('_') => Some(self.argument()?),
            Function::Log => Some(Node::integer(10)),
            _ => None,
        };
        if self.attempt(Self::inverse_mark).is_some() {
            function = match function {
                Function::Sin => Function::Arcsin,
                Function::Cos => Function::Arccos,
                Function::Tan => Function::Arctan,
                _ => return None,
            };
        }
        let exponent = if self.eat('^') { Some(self.exponent()?) } else { None };
        let argument = match self.rest.first()? {
            Token::Symbol('(' | '{') => self.argument()?,
            _ => self.bare_argument()?,
        };
        let call = Node::Call(function, [argument].into_iter().chain(base).collect());
        Some(match exponent {
            Some(exponent) => call.raised(exponent),
            None => call,
        })
    }

    /// In `\sin 5x \cos x`, an argument runs to the next function.
    fn bare_argument(&mut self) -> Option<Node> {
        let mut argument = self.signed_power()?;
        while self.starts_factor() && !matches!(self.rest, [Token::Function(_), ..]) {
            argument = argument.times(self.power()?);
        }
        Some(match self.eat('°') {
            true => Node::Quantity(Box::new(argument), Box::new(Unit::read(["degree"]))),
            false => argument,
        })
    }

    /// The `\frac12` or `1/2` of a mixed number.
    pub(super) fn proper_fraction(&mut self) -> Option<Node> {
        let (top, bottom) = match self.rest {
            [Token::Fraction, rest @ ..] => {
                self.rest = rest;
                (self.plain_argument()?, self.plain_argument()?)
            }
            [Token::Number(top), Token::Symbol('/'), Token::Number(bottom), rest @ ..] => {
                self.rest = rest;
                (top.clone(), bottom.clone())
            }
            _ => return None,
        };
        (top.whole()? < bottom.whole()?).then(|| Node::Number(top).over(Node::Number(bottom)))
    }

    fn plain_argument(&mut self) -> Option<Number> {
        let ([Token::Number(number), rest @ ..]
        | [Token::Symbol('{'), Token::Number(number), Token::Symbol('}'), rest @ ..]) = self.rest
        else {
            return None;
        };
        self.rest = rest;
        Some(number.clone())
    }
}
