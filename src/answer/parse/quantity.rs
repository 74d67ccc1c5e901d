//! The parts of an answer that are English: numbers in words, units, times, dates and plain words.

use super::Parser;
use crate::answer::token::Token;
use crate::answer::tree::{Form, Node, Number};
use crate::answer::unit::{Conversion, Unit};
use crate::answer::{literal, word};

/// A sum, which takes the unit of its first term that has one.
pub fn add(terms: Vec<Node>) -> Option<Node> {
    let unit = terms.iter().find_map(|term| match term {
        Node::Quantity(_, unit) => Some(unit.clone()),
        _ => None,
    });
    let Some(unit) = unit else { return Some(Node::Sum(terms)) };
    let in_unit = |term| match term {
        Node::Quantity(value, own) => match own.convert(&unit) {
            Conversion::Factor(factor) => Some(value.times(factor)),
            Conversion::Unknown => Some(*value),
            Conversion::Conflict => None,
        },
        term => Some(term),
    };
    let sum = Node::Sum(terms.into_iter().map(in_unit).collect::<Option<_>>()?);
    Some(Node::Quantity(Box::new(sum), unit))
}

impl Parser<'_> {
    /// A number in digits or words, with what completes it: `3 1/2`, `two thirds`, `1.5 million`, `52 base 8`.
    pub(super) fn amount(&mut self) -> Option<Node> {
        let in_words = !matches!(self.rest, [Token::Number(_), ..]);
        let mut amount = match self.rest {
            [Token::Number(number), rest @ ..] => {
                self.rest = rest;
                Node::Number(number.clone())
            }
            _ => self.attempt(Self::number_in_words).or_else(|| self.article_number())?,
        };
        if let Some(digits) = amount.whole()
            && let Some(base) = self.attempt(Self::base)
        {
            let numeral = literal::in_base(&digits.to_string(), base)?;
            return Some(if base == 10 { amount } else { Node::Numeral(numeral) });
        }
        // "three quarters" is a fraction, and "3 quarters" are coins.
        let quarters = |parser: &mut Self| {
            parser.eat('-');
            (in_words && parser.eat_word("quarter quarters")).then_some(4)
        };
        if let Some(denominator) = self.attempt(Self::denominator).or_else(|| self.attempt(quarters)) {
            amount = amount.over(Node::integer(denominator));
            // "half a million", "half an hour"
            if matches!(self.rest, [Token::Variable(a) | Token::Word(a), Token::Word(_), ..] if word::among(a, "a an"))
            {
                self.next();
            }
        } else if matches!(&amount, Node::Number(number) if number.value.is_integer())
            && let Some(part) = self.attempt(Self::proper_fraction).or_else(|| self.attempt(Self::and_a_half))
        {
            amount = Node::Sum(vec![amount, part]);
        }
        while let Some(scale) = self.word(word::scale) {
            amount = amount.times(Node::integer(scale));
        }
        Some(amount)
    }

    fn number_in_words(&mut self) -> Option<Node> {
        let (mut total, mut group) = (0_i64, self.below_hundred()?);
        while let Some(scale) = self.word(word::scale) {
            group = group.checked_mul(scale)?;
            if scale > 100 {
                total = total.checked_add(std::mem::take(&mut group))?;
            }
            let more = self.attempt(|parser| {
                parser.take(&Token::And);
                parser.below_hundred()
            });
            group = group.checked_add(more.unwrap_or(0))?;
        }
        let whole = total.checked_add(group)?;
        let places = self.attempt(|parser| {
            parser.eat_word("point").then_some(())?;
            let digits = std::iter::from_fn(|| parser.word(|word| word::cardinal(word).filter(|&digit| digit < 10)));
            Some(digits.map(|digit| digit.to_string()).collect::<String>()).filter(|places| !places.is_empty())
        });
        Some(Node::Number(Number::exact(literal::decimal(&whole.to_string(), &places.unwrap_or_default()))))
    }

    fn below_hundred(&mut self) -> Option<i64> {
        let tens = self.word(word::cardinal)?;
        let ones = self.attempt(|parser| {
            parser.eat('-');
            parser.word(word::cardinal).filter(|ones| tens >= 20 && (1..10).contains(ones))
        });
        Some(tens + ones.unwrap_or(0))
    }

    /// The one that "a million", "a dozen" and "half" leave unsaid.
    fn article_number(&mut self) -> Option<Node> {
        let article = self.take(&Token::Variable("a".into()));
        let [Token::Word(next), ..] = self.rest else { return None };
        let counted = word::scale(next).is_some() || word::denominator(next).is_some() || next == "dozen";
        (next == "half" || (article && counted)).then(|| Node::integer(1))
    }

    fn denominator(&mut self) -> Option<i64> {
        self.eat('-');
        let denominator = self.word(word::denominator)?;
        // "30 fifth graders" are thirty.
        (!matches!(self.rest, [Token::Word(next), ..] if next.starts_with("grade"))).then_some(denominator)
    }

    /// "and a half". After "and", `1/2` stays apart, since "2 and 1/2" may be two answers.
    fn and_a_half(&mut self) -> Option<Node> {
        self.take(&Token::And).then_some(())?;
        let top = self.article_number().or_else(|| self.word(word::cardinal).map(Node::integer))?;
        Some(top.over(Node::integer(self.denominator()?)))
    }

    fn base(&mut self) -> Option<u32> {
        let bracketed = self.eat('(');
        self.eat_word("in");
        self.eat_word("base").then_some(())?;
        let base = self.word(word::cardinal).map(|base| base as u32).or_else(|| self.whole_number())?;
        (!bracketed || self.eat(')')).then_some(base)
    }

    fn whole_number(&mut self) -> Option<u32> {
        match self.next()? {
            Token::Number(number) => number.whole(),
            _ => None,
        }
    }

    /// `value` with the unit that follows it, or the currency that went before it.
    pub(super) fn unit(&mut self, value: &Node, currency: Option<&'static str>) -> Option<Node> {
        let unit = self.unit_words(currency)?;
        let mut parts = vec![Node::Quantity(Box::new(value.clone()), Box::new(unit.clone()))];
        // "2 hours and 30 minutes" is one quantity, but "2 hours and 3 hours" is two.
        while let Some(part) = self.attempt(|parser| {
            unit.is_measure().then(|| parser.take(&Token::And))?;
            let (value, own) = (parser.amount()?, parser.unit_words(None)?);
            let is_smaller =
                matches!(own.convert(&unit), Conversion::Factor(Node::Number(n)) if n.value.numer() < n.value.denom());
            is_smaller.then(|| Node::Quantity(Box::new(value), Box::new(own)))
        }) {
            parts.push(part);
        }
        if parts.len() == 1 { parts.pop() } else { add(parts) }
    }

    fn unit_words(&mut self, currency: Option<&'static str>) -> Option<Unit> {
        let mut words: Vec<String> = currency.into_iter().map(String::from).collect();
        loop {
            let (word, rest) = match self.rest {
                [Token::Word(word), ..] if word::is_qualifier(word) || word::cardinal(word).is_some() => break,
                [Token::Word(word), rest @ ..] => (word.as_str(), rest),
                [Token::Currency(name), rest @ ..] => (*name, rest),
                [Token::Symbol('%'), rest @ ..] => ("percent", rest),
                [Token::Symbol('°'), rest @ ..] => ("degree", rest),
                [Token::Symbol('-'), Token::Word(word), rest @ ..] if word::continues_value(word) => (&**word, rest),
                [Token::Symbol('('), Token::Word(word), Token::Symbol(')'), rest @ ..]
                    if word::continues_value(word) =>
                {
                    (word.as_str(), rest)
                }
                [_, rest @ ..] if self.starts_rate() => ("per", rest),
                _ if words.is_empty() => break,
                [Token::Symbol('-'), Token::Word(word), rest @ ..] => (word.as_str(), rest),
                // In `m s^{-1}` the last unit divides.
                [
                    Token::Symbol('^'),
                    Token::Symbol('{'),
                    Token::Symbol('-'),
                    Token::Number(power),
                    Token::Symbol('}'),
                    rest @ ..,
                ] => {
                    words.insert(words.len() - 1, "per".into());
                    (if power.whole() == Some(2) { "squared" } else { "unit" }, rest)
                }
                [Token::Symbol('/'), rest @ ..] if matches!(rest, [Token::Variable(_), ..]) => ("per", rest),
                [Token::Variable(letter), rest @ ..] if words.last().is_some_and(|last| last == "per") => {
                    (&**letter, rest)
                }
                [Token::Variable(letter), rest @ ..] if word::among(letter, "a C F") => (letter.as_str(), rest),
                [Token::Symbol('^'), Token::Number(power), rest @ ..]
                | [Token::Symbol('^'), Token::Symbol('{'), Token::Number(power), Token::Symbol('}'), rest @ ..] => {
                    match power.whole() {
                        Some(2) => ("squared", rest),
                        Some(3) => ("cubed", rest),
                        _ => break,
                    }
                }
                _ => break,
            };
            words.push(word.to_lowercase());
            self.rest = rest;
        }
        (!words.is_empty()).then(|| Unit::read(words.iter().map(String::as_str)))
    }

    /// `7 pm`, `7:15 a.m.`, `noon`.
    pub(super) fn clock(&mut self) -> Option<Node> {
        if let Some(hour) = self.word(|word| ["midnight", "noon"].iter().position(|name| *name == word)) {
            return Some(Node::Clock(hour as u32 * 12 * 3600));
        }
        let mut seconds = self.whole_number().filter(|hour| (1..=12).contains(hour))? % 12 * 3600;
        for size in [60, 1] {
            if self.eat(':') {
                seconds += size * self.whole_number().filter(|&part| part < 60)?;
            }
        }
        let afternoon = self.word(|word| matches!(word, "am" | "pm" | "noon").then_some(word != "am"))?;
        Some(Node::Clock(seconds + if afternoon { 12 * 3600 } else { 0 }))
    }

    /// `October 30`, `Oct. 30th` or `30 October`, as the words "october 30".
    pub(super) fn date(&mut self) -> Option<Node> {
        let leading = self.word(word::month);
        let [Token::Number(day), rest @ ..] = self.rest else { return None };
        let day = day.whole().filter(|_| matches!(day.form, Form::Integer { digits: 1 | 2 }))?;
        self.rest = rest;
        self.eat_word("st nd rd th");
        let month = leading.or_else(|| {
            self.eat_word("of");
            self.word(word::month)
        })?;
        Some(Node::Words(vec![month.into(), day.to_string()]))
    }

    /// An answer that is only words. Some of them name a set or a position.
    pub(super) fn words(&mut self) -> Option<Node> {
        let starts_amount = self.attempt(Self::amount).is_some();
        if starts_amount {
            return None;
        }
        if matches!(self.rest, [Token::Variable(article), Token::Word(_), ..] if word::among(article, "a A")) {
            self.next();
        }
        let mut words = Vec::new();
        while let Some(word) = self.word(Some) {
            words.extend((!word::among(word, "the an")).then(|| word.to_owned()));
            if matches!(self.rest, [Token::Symbol('-'), Token::Word(_), ..]) {
                self.next();
            }
        }
        Some(match words.join(" ").as_str() {
            "" => return None,
            "none" | "empty" | "empty set" | "no solution" | "no solutions" | "no real solution"
            | "no real solutions" => Node::Set(Vec::new()),
            "all real numbers" | "all reals" => Node::reals(),
            "dne" | "does not exist" => Node::Words(vec!["undefined".into()]),
            other => word::ordinal(other).map_or(Node::Words(words), Node::integer),
        })
    }
}
