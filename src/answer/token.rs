//! Turns LaTeX, Unicode, Markdown and plain text into one alphabet of tokens. Layout leaves no trace.

use num_bigint::BigInt;

use super::tree::{Form, Function, Number, Numeral};
use super::{glyph, literal, unit, word};

#[derive(Debug, Clone, PartialEq)]
pub enum Token {
    Number(Number),
    Numeral(Numeral),
    Variable(String),
    /// In lower case.
    Word(String),
    Function(Function),
    /// A currency sign, by the unit's name.
    Currency(&'static str),
    /// An operator, bracket or constant, as its usual Unicode character.
    Symbol(char),
    Fraction,
    Binomial,
    /// The `\over` of `{1 \over 2}`.
    Over,
    /// The `\choose` of `{5 \choose 2}`.
    Choose,
    OpenSet,
    CloseSet,
    OpenMatrix,
    NextRow,
    CloseMatrix,
    And,
    Or,
    OutOf,
    Unknown(String),
}

/// What a bare comma before three digits does outside brackets: `1,250` is one number or two.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Commas {
    Group,
    Separate,
}

#[derive(Clone, Copy, PartialEq)]
enum Brace {
    Group,
    /// Of `\boxed` or `\mathbf`, which change only the look.
    Style,
    Text,
}

struct Lexer<'a> {
    text: &'a str,
    rest: &'a str,
    commas: Commas,
    tokens: Vec<Token>,
    braces: Vec<Brace>,
    brackets: usize,
}

pub fn tokens(text: &str, commas: Commas) -> Vec<Token> {
    let spelled = (!text.is_ascii()).then(|| glyph::spell_out(text));
    let text = spelled.as_deref().unwrap_or(text);
    let mut lexer = Lexer { text, rest: text, commas, tokens: Vec::new(), braces: Vec::new(), brackets: 0 };
    while let Some(next) = lexer.rest.chars().next() {
        lexer.step(next);
    }
    while matches!(lexer.tokens.last(), Some(Token::Symbol(',' | ';'))) {
        lexer.tokens.pop();
    }
    lexer.tokens
}

impl<'a> Lexer<'a> {
    fn step(&mut self, next: char) {
        if next.is_ascii_alphanumeric() && self.numeral() {
            return;
        }
        let before_digit = self.rest[next.len_utf8()..].starts_with(|c: char| c.is_ascii_digit());
        if next.is_ascii_digit() || (next == '.' && (before_digit || self.rest.starts_with(".\\overline"))) {
            return self.number();
        }
        if is_letter(next) {
            return self.letters();
        }
        self.rest = &self.rest[next.len_utf8()..];
        match next {
            '\\' => self.command(),
            '{' => {
                self.braces.push(Brace::Group);
                self.symbol('{');
            }
            // A stray closing brace is the end of a wrapper that began before the answer did.
            '}' if self.braces.pop() == Some(Brace::Group) => self.symbol('}'),
            '^' => self.caret(),
            '*' => self.star(),
            '<' if self.rest.starts_with('<') && self.skip_past(">>") => {}
            '<' | '>' | '!' if self.eat("=") => self.symbol(if next == '<' {
                '≤'
            } else if next == '>' {
                '≥'
            } else {
                '≠'
            }),
            '+' if self.eat("/-") => self.symbol('±'),
            // Dollar signs come in pairs around mathematics.
            '$' if self.text.matches('$').count() == self.text.matches("\\$").count() + 1 => self.currency("dollar"),
            '€' => self.currency("euro"),
            '£' => self.currency("sterling"),
            '¥' => self.currency("yen"),
            '₹' => self.currency("rupee"),
            '¢' => self.tokens.push(Token::Word("cent".into())),
            '−' | '–' | '—' | '‐' | '‑' => self.symbol('-'),
            '×' | '·' | '⋅' | '∙' | '∗' => self.symbol('*'),
            '÷' | '⁄' | '∕' => self.symbol('/'),
            'º' | '˚' => self.symbol('°'),
            '⩽' => self.symbol('≤'),
            '⩾' => self.symbol('≥'),
            '}' | '$' | '.' | '。' | '~' | '`' | '"' | '“' | '”' | '\u{200b}' => {}
            _ if next.is_whitespace() => {}
            _ => self.symbol(next),
        }
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn skip_past(&mut self, end: &str) -> bool {
        self.rest.split_once(end).map(|(_, rest)| self.rest = rest).is_some()
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) = self.rest.split_at(self.rest.find(|c| !wanted(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }

    /// The text of a braced argument that holds no further braces, or else of the next character.
    fn raw_argument(&mut self) -> &'a str {
        let text = self.rest.trim_start();
        let braced = text.strip_prefix('{').and_then(|inner| inner.split_once('}'));
        let (argument, rest) = braced.unwrap_or_else(|| text.split_at(text.ceil_char_boundary(1)));
        self.rest = rest;
        argument.trim()
    }

    fn symbol(&mut self, symbol: char) {
        match symbol {
            '(' | '[' | '⟨' => self.brackets += 1,
            ')' | ']' | '⟩' => self.brackets = self.brackets.saturating_sub(1),
            _ => {}
        }
        self.tokens.push(Token::Symbol(symbol));
    }

    fn currency(&mut self, name: &'static str) {
        self.tokens.push(Token::Currency(name));
    }

    fn after_value(&self) -> bool {
        matches!(
            self.tokens.last(),
            Some(Token::Number(_) | Token::Variable(_) | Token::Symbol(')' | ']' | '}' | 'π' | '°' | '%'))
        )
    }

    fn before_value(&self) -> bool {
        self.rest.trim_start().starts_with(|c: char| c.is_ascii_digit() || c == '$')
    }

    fn numeral(&mut self) -> bool {
        let Some((numeral, rest, took_brace)) = literal::numeral(self.rest) else { return false };
        if took_brace && self.braces.pop() == Some(Brace::Group) {
            self.tokens.pop_if(|token| *token == Token::Symbol('{'));
        }
        self.rest = rest;
        self.tokens.push(match numeral.base {
            10 => Token::Number(Number::exact(numeral.value)),
            _ => Token::Numeral(numeral),
        });
        true
    }

    fn number(&mut self) {
        // Without braces, each argument of `\frac38` is one digit.
        let is_argument = matches!(
            self.tokens[..],
            [.., Token::Fraction | Token::Binomial] | [.., Token::Fraction | Token::Binomial, Token::Number(_)]
        );
        if is_argument && let Some(digit) = self.rest.chars().next().and_then(|c| c.to_digit(10)) {
            self.rest = &self.rest[1..];
            let number = Number { value: BigInt::from(digit).into(), form: Form::Integer { digits: 1 } };
            return self.tokens.push(Token::Number(number));
        }
        // Inside brackets `(2,500)` is a pair, unless the items are set apart by spaces: `(2,500, 3)`.
        let commas_group = self.commas == Commas::Group && (self.brackets == 0 || self.text.contains(", "));
        let (number, rest) = literal::number(self.rest, commas_group);
        self.tokens.push(Token::Number(number));
        self.rest = rest;
    }

    fn caret(&mut self) {
        let before = self.rest;
        let braced = self.eat("{");
        self.rest = self.rest.trim_start();
        let degree = self.eat("\\circ") || (braced && self.eat("o"));
        let ordinal = !degree
            && ["th", "st", "nd", "rd"].iter().any(|end| self.eat(end) || self.eat(&format!("\\text{{{end}}}")));
        self.rest = self.rest.trim_start();
        if (degree || ordinal) && (!braced || self.eat("}")) {
            self.tokens.extend(degree.then_some(Token::Symbol('°')));
        } else {
            self.rest = before;
            self.symbol('^');
        }
    }

    /// Between two operands stars multiply or raise. Anywhere else they are Markdown.
    fn star(&mut self) {
        let before = self.text[..self.text.len() - self.rest.len() - 1].ends_with(' ');
        let double = self.eat("*");
        let operand_follows =
            self.rest.trim_start().starts_with(|c: char| c.is_alphanumeric() || "({\\-√$".contains(c));
        let balanced = before == self.rest.starts_with(' ');
        let after_operand = self.after_value() || matches!(self.tokens.last(), Some(Token::Word(_)));
        if after_operand && operand_follows && (balanced || !double) {
            self.symbol(if double { '^' } else { '*' });
        }
    }

    fn letters(&mut self) {
        let start = self.rest;
        self.take_while(is_letter);
        // Keep `a.m.` and `o'clock` whole.
        if (start.len() - self.rest.len() == 1 && (self.eat(".m") || self.eat(".M")))
            || (self.rest.strip_prefix(['\'', '’']).is_some_and(|rest| rest.starts_with(is_letter))
                && (self.eat("'") || self.eat("’")))
        {
            self.take_while(is_letter);
        }
        let letters = &start[..start.len() - self.rest.len()];
        let lower = letters.to_lowercase().replace('.', "").replace('’', "'");
        let after_number = matches!(self.tokens.last(), Some(Token::Number(_)));
        let is_attached = self.text[..self.text.len() - start.len()].ends_with(|c: char| c.is_ascii_digit());
        // `2an` is a product, though `an` is a word.
        let is_product = is_attached && letters.len() <= 3 && !word::is_suffix(&lower);
        let is_word =
            (word::is_word(letters) && !is_product) || letters.contains('.') || (!is_attached && self.is_unit(letters));
        let token = match lower.as_str() {
            "and" => Token::And,
            "or" => Token::Or,
            "out" if after_number && self.eat(" of ") => Token::OutOf,
            "pi" => Token::Symbol('π'),
            "sqrt" => Token::Symbol('√'),
            "cbrt" => Token::Symbol('∛'),
            "inf" | "infty" | "infinity" | "oo" => Token::Symbol('∞'),
            "plus" => Token::Symbol('+'),
            "minus" => Token::Symbol('-'),
            "divided" if self.eat(" by") => Token::Symbol('/'),
            "multiplied" if self.eat(" by") => Token::Symbol('*'),
            "over" if after_number && self.before_value() => Token::Symbol('/'),
            "negative" if !self.rest.trim_start_matches(['}', '.']).is_empty() => Token::Symbol('-'),
            "equals" => Token::Symbol('='),
            "times" | "x" if after_number && !is_attached && self.before_value() => Token::Symbol('*'),
            "u" if letters == "U" && matches!(self.tokens.last(), Some(Token::Symbol(')' | ']'))) => Token::Symbol('∪'),
            "sec" if after_number && !self.rest.contains(|c: char| c.is_alphanumeric()) => Token::Word(lower),
            _ => match word::function(&lower) {
                Some(function) => Token::Function(function),
                None if is_word => Token::Word(lower),
                None => return letters.chars().for_each(|letter| self.tokens.push(Token::Variable(letter.into()))),
            },
        };
        self.tokens.push(token);
    }

    /// Whether letters that could be variables are a unit here: `5 \text{ N}`, or `5 m` with no more algebra.
    fn is_unit(&self, letters: &str) -> bool {
        if self.braces.contains(&Brace::Text) {
            (self.after_value() || matches!(self.tokens.last(), Some(Token::Word(word)) if unit::is_unit(word)))
                && !word::among(letters, "i e x")
        } else {
            matches!(self.tokens[..], [Token::Number(_)] | [Token::Symbol('-'), Token::Number(_)])
                && (unit::is_unit_letter(letters) || word::among(letters, "N J W V K"))
                && !self.rest.contains(['+', '-', '=', '(', '\\'])
        }
    }

    fn command(&mut self) {
        let name = self.take_while(|c| c.is_ascii_alphabetic());
        if name.is_empty() {
            return self.escape();
        }
        if let Some(symbol) = glyph::symbol_named(name) {
            return self.symbol(symbol);
        }
        let token = match name {
            "frac" | "dfrac" | "tfrac" | "cfrac" | "nicefrac" => Token::Fraction,
            "binom" | "dbinom" | "tbinom" => Token::Binomial,
            "over" => Token::Over,
            "choose" => Token::Choose,
            "lor" | "vee" => Token::Or,
            "land" | "wedge" => Token::And,
            "euro" => Token::Currency("euro"),
            "pounds" => Token::Currency("sterling"),
            "lbrace" => return self.set_brace(true),
            "rbrace" => return self.set_brace(false),
            "begin" | "end" => return self.environment(name == "begin"),
            "text" | "textrm" | "textnormal" | "mbox" | "mathrm" | "textbf" | "textit" | "texttt" | "textsf" | "rm" => {
                return self.wrapper(Brace::Text);
            }
            "boxed" | "fbox" | "mathbf" | "mathit" | "mathsf" | "boldsymbol" | "bm" | "operatorname" | "underline"
            | "left" | "right" | "big" | "Big" | "bigg" | "Bigg" | "bigl" | "bigr" | "Bigl" | "Bigr" | "bf"
            | "displaystyle" | "textstyle" | "quad" | "qquad" => return self.wrapper(Brace::Style),
            "phantom" | "hspace" | "color" | "textcolor" => {
                self.raw_argument();
                return;
            }
            "mathbb" => match self.raw_argument() {
                "R" => Token::Symbol('ℝ'),
                other => Token::Unknown(other.into()),
            },
            _ if word::among(name.trim_start_matches("var"), glyph::GREEK_NAMES) => {
                Token::Variable(name.trim_start_matches("var").into())
            }
            _ => word::function(name).map_or_else(|| Token::Unknown(name.into()), Token::Function),
        };
        self.tokens.push(token);
    }

    /// A backslash before a sign. One that is not listed, as in `\%`, leaves the sign to be read as usual.
    fn escape(&mut self) {
        let Some(next) = self.rest.chars().next().filter(|&next| "{}$\\,;:! ()[]".contains(next)) else { return };
        self.rest = &self.rest[1..];
        match next {
            '{' | '}' => self.set_brace(next == '{'),
            '$' => self.currency("dollar"),
            '\\' => {
                self.tokens.push(Token::NextRow);
                // The extra space of `\\[2pt]`.
                if self.rest.starts_with('[') {
                    self.skip_past("]");
                }
            }
            _ => {}
        }
    }

    fn set_brace(&mut self, opens: bool) {
        self.brackets = if opens { self.brackets + 1 } else { self.brackets.saturating_sub(1) };
        self.tokens.push(if opens { Token::OpenSet } else { Token::CloseSet });
    }

    fn wrapper(&mut self, brace: Brace) {
        if let Some(rest) = self.rest.trim_start().strip_prefix('{') {
            self.rest = rest;
            self.braces.push(brace);
        }
    }

    fn environment(&mut self, begins: bool) {
        let name = self.raw_argument();
        if begins && name == "array" {
            self.raw_argument();
        }
        self.tokens.push(match word::among(name, "pmatrix bmatrix matrix smallmatrix array") {
            true if begins => Token::OpenMatrix,
            true => Token::CloseMatrix,
            false => Token::Unknown(name.into()),
        });
    }
}

fn is_letter(character: char) -> bool {
    character.is_alphabetic() && !matches!(character, 'π' | 'ℝ' | 'º')
}
