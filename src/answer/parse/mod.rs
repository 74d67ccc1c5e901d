//! Recursive descent from tokens to a tree. This file reads the outer structure: lists, relations and sets.

mod arithmetic;
mod quantity;

use super::token::Token;
use super::tree::{Joiner, Node, SetOperation, Sign};
use super::word;

/// Brackets, arguments and exponents within one another. It keeps every later walk of the tree off the end of
/// the stack.
const MAX_DEPTH: usize = 32;
/// Operands read, counting those read again for a `±`.
const MAX_OPERANDS: usize = 4000;
const MAX_PLUS_MINUS: u32 = 3;

struct Parser<'a> {
    rest: &'a [Token],
    depth: usize,
    operands: usize,
    /// How many `±` this reading of a list item has met, and which of them it takes as minus.
    signs_seen: u32,
    minus_mask: u32,
    /// Inside `|…|`, where a bar closes.
    in_bars: bool,
}

pub fn parse(tokens: &[Token]) -> Option<Node> {
    choice(tokens).or_else(|| whole(tokens)).or_else(|| whole(after_lead_in(tokens)?))
}

fn whole(tokens: &[Token]) -> Option<Node> {
    let mut parser = Parser { rest: tokens, depth: 0, operands: 0, signs_seen: 0, minus_mask: 0, in_bars: false };
    parser.list().filter(|_| parser.rest.is_empty())
}

/// `B)`, `(B) 12` or `B: 12`.
fn choice(tokens: &[Token]) -> Option<Node> {
    let ([Token::Symbol('('), Token::Variable(letter), Token::Symbol(')'), rest @ ..]
    | [Token::Variable(letter), Token::Symbol(')' | ':'), rest @ ..]) = tokens
    else {
        return None;
    };
    let option = word::among(letter, "A B C D E F G H").then(|| Node::Variable(letter.clone()))?;
    let another_follows = rest.iter().any(|token| matches!(token, Token::Variable(name) if name.as_str() < "I"));
    match rest {
        [] => Some(option),
        _ if another_follows => None,
        _ => Some(Node::Choice(Box::new(option), Box::new(whole(rest)?))),
    }
}

/// What follows `total cost =`, `the area is`, `Speed:` or `she has`, provided that no other candidate goes before it.
fn after_lead_in(tokens: &[Token]) -> Option<&[Token]> {
    let leads_in = |index: usize| match &tokens[index] {
        Token::Word(word) => word::among(word, "is are"),
        Token::Symbol(':') => index > 0 && matches!(tokens[index - 1], Token::Word(_)),
        token => *token == Token::Symbol('='),
    };
    let last_of_opening_words = || {
        let is_plain =
            |token: &&Token| matches!(token, Token::Word(word) if !word::is_bound(word) && !word::is_number(word));
        tokens.iter().take_while(is_plain).count().checked_sub(1)
    };
    let index = (0..tokens.len()).rfind(|&index| leads_in(index)).or_else(last_of_opening_words)?;
    let offers_more = tokens[..=index].iter().any(|token| match token {
        Token::Word(word) => word::is_qualifier(word),
        _ => {
            matches!(token, Token::And | Token::Or | Token::NextRow | Token::Symbol(',' | ';' | '<' | '>' | '≤' | '≥'))
        }
    });
    (!offers_more).then(|| &tokens[index + 1..])
}

impl<'a> Parser<'a> {
    fn next(&mut self) -> Option<&'a Token> {
        self.rest.split_off_first()
    }

    fn take(&mut self, token: &Token) -> bool {
        self.rest.first() == Some(token) && self.next().is_some()
    }

    fn eat(&mut self, symbol: char) -> bool {
        self.take(&Token::Symbol(symbol))
    }

    fn expect(&mut self, symbol: char) -> Option<()> {
        self.eat(symbol).then_some(())
    }

    /// Takes the next token if it is a word that `meaning` knows.
    fn word<T>(&mut self, meaning: impl Fn(&'a str) -> Option<T>) -> Option<T> {
        let [Token::Word(word), rest @ ..] = self.rest else { return None };
        meaning(word).inspect(|_| self.rest = rest)
    }

    fn eat_word(&mut self, list: &str) -> bool {
        self.word(|word| word::among(word, list).then_some(())).is_some()
    }

    /// Runs `read`, and puts the tokens back if it fails.
    fn attempt<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let before = self.rest;
        read(self).or_else(|| {
            self.rest = before;
            None
        })
    }

    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.operands += 1;
        if self.depth == MAX_DEPTH || self.operands > MAX_OPERANDS {
            return None;
        }
        self.depth += 1;
        let result = read(self);
        self.depth -= 1;
        result
    }

    fn list(&mut self) -> Option<Node> {
        let (mut items, mut joiner) = (Vec::new(), Joiner::And);
        loop {
            if self.item(&mut items)? > 1 {
                joiner = Joiner::Or;
            }
            let comma = self.eat(',') || self.eat(';');
            if self.take(&Token::Or) {
                joiner = Joiner::Or;
            } else if !self.take(&Token::And) && !comma {
                return if items.len() == 1 { items.pop() } else { Some(Node::List(joiner, items)) };
            }
        }
    }

    /// Reads one item, once for each choice of its `±` signs, and says how many values that made.
    fn item(&mut self, items: &mut Vec<Node>) -> Option<u32> {
        let (start, outer) = (self.rest, (self.signs_seen, self.minus_mask));
        let mut readings = 0;
        while readings == 0 || readings < 1 << self.signs_seen {
            (self.rest, self.signs_seen, self.minus_mask) = (start, 0, readings);
            items.push(self.relation()?);
            readings += 1;
        }
        (self.signs_seen, self.minus_mask) = outer;
        Some(readings)
    }

    /// Takes a sign, and says whether it is minus.
    fn sign(&mut self) -> Option<bool> {
        let [Token::Symbol(symbol), rest @ ..] = self.rest else { return None };
        let minus = match symbol {
            '+' => false,
            '-' => true,
            '±' if self.signs_seen < MAX_PLUS_MINUS => {
                self.signs_seen += 1;
                self.minus_mask >> (self.signs_seen - 1) & 1 == 1
            }
            '∓' => {
                self.signs_seen = self.signs_seen.max(1);
                self.minus_mask & 1 == 0
            }
            _ => return None,
        };
        self.rest = rest;
        Some(minus)
    }

    fn relation(&mut self) -> Option<Node> {
        while self.eat('≈') || self.eat('=') || self.eat('∠') || self.filler() {}
        let first = self.side()?;
        let mut rest: Vec<(Sign, Node)> = Vec::new();
        let mut forms = Vec::new();
        loop {
            if self.eat('≈') {
                forms.push(self.side()?);
            } else if let Some(sign) = self.relation_sign() {
                forms.clear();
                rest.push((sign, self.side()?));
            } else {
                break;
            }
        }
        if rest.iter().any(|(sign, _)| *sign != Sign::Equal) {
            return forms.is_empty().then(|| Node::Relation(Box::new(first), rest));
        }
        // A chain of equalities is working: only what it is about and where it ends count.
        let (subject, last) = match rest.pop() {
            Some((_, last)) if first.is_constant() && last.is_name() && !last.is_constant() => {
                (Some(last), Some(first))
            }
            Some((_, last)) if first.is_constant() && !first.is_name() && last.is_constant() => (None, Some(last)),
            Some((_, last)) => (Some(first), Some(last)),
            None if first.is_name() && !forms.is_empty() => (Some(first), None),
            None => (None, Some(first)),
        };
        forms.splice(..0, last);
        let value = if forms.len() == 1 { forms.pop()? } else { Node::Restated(forms) };
        Some(match subject {
            Some(subject) => Node::Relation(Box::new(subject), vec![(Sign::Equal, value)]),
            None => value,
        })
    }

    fn filler(&mut self) -> bool {
        self.rest.len() > 1 && self.word(|word| word::is_filler(word).then_some(())).is_some()
    }

    fn relation_sign(&mut self) -> Option<Sign> {
        self.attempt(|parser| match parser.next()? {
            Token::Symbol('=') => Some(Sign::Equal),
            Token::Symbol('≠') => Some(Sign::Unequal),
            Token::Symbol('∈') => Some(Sign::Member),
            Token::Symbol(symbol @ ('<' | '≤')) => Some(Sign::Less { or_equal: *symbol == '≤' }),
            Token::Symbol(symbol @ ('>' | '≥')) => Some(Sign::Greater { or_equal: *symbol == '≥' }),
            _ => None,
        })
    }

    fn side(&mut self) -> Option<Node> {
        if let Some(side) = self.attempt(Self::clock).or_else(|| self.attempt(Self::date)) {
            return Some(side);
        }
        if let Some(words) = self.attempt(Self::words) {
            return Some(words);
        }
        let mut left = self.ratio()?;
        for _ in 0..MAX_DEPTH {
            let operation = match self.rest.first() {
                Some(Token::Symbol('∪')) => SetOperation::Union,
                Some(Token::Symbol('∩')) => SetOperation::Intersection,
                Some(Token::Symbol('∖' | '-')) => SetOperation::Difference,
                _ => return Some(left),
            };
            self.next();
            self.operands += MAX_DEPTH;
            left = Node::Combined(operation, Box::new(left), Box::new(self.ratio()?));
        }
        None
    }

    fn ratio(&mut self) -> Option<Node> {
        let first = self.sum()?;
        // "3 out of 4" answers both "how many?" and "what share?".
        if first.whole().is_some() && self.take(&Token::OutOf) {
            return Some(Node::Restated(vec![first.clone(), first.over(self.sum()?)]));
        }
        let mut parts = vec![first];
        while self.eat(':') {
            parts.push(self.sum()?);
        }
        if parts.len() == 1 {
            return parts.pop();
        }
        // The unit of `4:30 hours` belongs to the whole.
        if let Some(Node::Quantity(value, _)) = parts.pop_if(|last| matches!(last, Node::Quantity(..))) {
            parts.push(*value);
        }
        Some(Node::Ratio(parts))
    }

    /// After `\{`: a set of values, or `x | x > 0`, which is read as its condition.
    fn set(&mut self) -> Option<Node> {
        if self.take(&Token::CloseSet) {
            return Some(Node::Set(Vec::new()));
        }
        let inner = match self.rest {
            [Token::Variable(_), Token::Symbol('|' | ':'), rest @ ..]
            | [Token::Variable(_), Token::Symbol('∈'), Token::Symbol('ℝ'), Token::Symbol('|' | ':'), rest @ ..] => {
                self.rest = rest;
                self.list()?
            }
            _ => match self.list()? {
                Node::List(_, items) => Node::Set(items),
                item => Node::Set(vec![item]),
            },
        };
        self.take(&Token::CloseSet).then_some(inner)
    }

    /// After an opening bracket: a tuple, an interval, a matrix as nested lists, or plain grouping.
    fn bracketed(&mut self, open: char) -> Option<Node> {
        let in_bars = std::mem::take(&mut self.in_bars);
        let mut items = vec![self.relation()?];
        while self.eat(',') || self.eat(';') {
            items.push(self.relation()?);
        }
        self.in_bars = in_bars;
        let close = match (open, self.next()?) {
            ('(' | '[', &Token::Symbol(close @ (')' | ']'))) | ('⟨', &Token::Symbol(close @ '⟩')) => close,
            _ => return None,
        };
        let closed = [open == '[', close == ']'];
        if items.len() != 2 && closed[0] != closed[1] {
            return None;
        }
        let row = |item: &Node| match item {
            Node::Bracketed { closed: [true, true], items } => Some(items.clone()),
            _ => None,
        };
        match items.len() {
            1 => items.pop(),
            _ if closed == [true; 2] && items.iter().all(|item| row(item).is_some()) => {
                Some(Node::Matrix(items.iter().filter_map(row).collect()))
            }
            2 => Some(Node::Bracketed { closed, items }),
            _ => Some(Node::Bracketed { closed: [false; 2], items }),
        }
    }

    fn matrix(&mut self) -> Option<Node> {
        let mut rows = Vec::new();
        while !self.take(&Token::CloseMatrix) {
            let mut row = vec![self.sum()?];
            while self.eat('&') {
                row.push(self.sum()?);
            }
            rows.push(row);
            if !self.take(&Token::NextRow) && self.rest.first() != Some(&Token::CloseMatrix) {
                return None;
            }
        }
        Some(Node::Matrix(rows))
    }
}
