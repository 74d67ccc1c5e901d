//! From a filter's text to its expression, by recursive descent.

use anyhow::{Result, anyhow, ensure};
use regex::RegexBuilder;

use super::Expression;
use super::condition::{Comparison, Condition, Kind, MetaTest, Part, Place};
use crate::domain::{Aggregate, Name, Outcome};

const MAX_CHARACTERS: usize = 4000;
const MAX_DEPTH: usize = 32;

const FIELDS: &str = "problem, solution, generator, outcome, answer, gold, label, error, score, last, mean, product, \
                      max, disagree, meta, steps, length, has, is, id";
const KINDS: [(&str, Kind); 4] =
    [("good", Kind::Good), ("neutral", Kind::Neutral), ("bad", Kind::Bad), ("unknown", Kind::Unknown)];
const PARTS: [(&str, Part); 5] = [
    ("gold", Part::Gold),
    ("reference", Part::Reference),
    ("solution", Part::Solution),
    ("answer", Part::Answer),
    ("disagreement", Part::Disagreement),
];

/// Longer ones first, so that `<=` is not read as `<`.
const OPERATORS: [&str; 8] = ["<=", ">=", "!=", "==", "<", ">", "=", ":"];

pub fn parse(text: &str) -> Result<Expression> {
    ensure!(text.chars().count() <= MAX_CHARACTERS, "a filter may have up to {MAX_CHARACTERS} characters");
    let mut parser = Parser { text, rest: text, depth: 0 };
    if parser.at_end() {
        return Ok(Expression::All(Vec::new()));
    }
    let expression = parser.any()?;
    ensure!(parser.at_end(), parser.error("this `)` closes nothing"));
    Ok(expression)
}

#[derive(Clone, Copy)]
struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
    depth: usize,
}

fn ends_word(c: char) -> bool {
    c.is_whitespace() || "()".contains(c)
}

fn ends_name(c: char) -> bool {
    ends_word(c) || "<>=!:,".contains(c)
}

/// The grammar of and, or, not and parentheses.
impl Parser<'_> {
    fn any(&mut self) -> Result<Expression> {
        let mut parts = vec![self.all()?];
        while self.keyword(&["or", "||", "|"]) {
            parts.push(self.all()?);
        }
        Ok(Expression::Any(parts))
    }

    fn all(&mut self) -> Result<Expression> {
        let mut parts = vec![self.one()?];
        while !(self.at_end() || self.rest.starts_with(')') || { *self }.keyword(&["or", "||", "|"])) {
            self.keyword(&["and", "&&", "&"]);
            parts.push(self.one()?);
        }
        Ok(Expression::All(parts))
    }

    fn one(&mut self) -> Result<Expression> {
        if self.at_end() || self.rest.starts_with(')') || { *self }.keyword(&["and", "&&", "&", "or", "||", "|"]) {
            return Err(self.expected("a word or a condition"));
        }
        ensure!(self.depth <= MAX_DEPTH, self.error(&format!("the filter is nested deeper than {MAX_DEPTH} levels")));
        self.depth += 1;
        // A minus before a digit is part of a number to search for.
        let minus = self
            .rest
            .strip_prefix('-')
            .is_some_and(|rest| rest.starts_with(|c: char| c.is_alphabetic() || "\"(".contains(c)));
        let expression = if self.keyword(&["not"]) || self.symbol("!") || (minus && self.symbol("-")) {
            Expression::Not(Box::new(self.one()?))
        } else if self.symbol("(") {
            let inner = self.any()?;
            ensure!(self.symbol(")"), self.expected("`)`"));
            inner
        } else {
            self.condition()?
        };
        self.depth -= 1;
        Ok(expression)
    }
}

/// The conditions.
impl Parser<'_> {
    fn condition(&mut self) -> Result<Expression> {
        let start = *self;
        let field = self.until(|c| !c.is_ascii_alphabetic()).to_lowercase();
        if field == "meta" && self.rest.starts_with('.') {
            self.symbol(".");
            return Ok(Expression::Is(self.meta()?));
        }
        // Short names are left to text, so that `x=5` can be searched for.
        if (field.len() < 3 && !["id", "is"].contains(&field.as_str())) || { *self }.operator().is_none() {
            *self = start;
            return Ok(Expression::Is(self.bare()?));
        }
        let condition = match field.as_str() {
            "steps" => Condition::Steps(self.comparison()?),
            "length" => Condition::Length(self.comparison()?),
            "score" | "scores" | "min" => self.score(Aggregate::Lowest)?,
            "max" => self.score(Aggregate::Highest)?,
            "last" => self.score(Aggregate::Last)?,
            "mean" => self.score(Aggregate::Mean)?,
            "product" => self.score(Aggregate::Product)?,
            "error" => self.first_error()?,
            _ => return self.equality(&field, start),
        };
        Ok(Expression::Is(condition))
    }

    /// The fields that take `:` or `=`, and `!=` for the opposite.
    fn equality(&mut self, field: &str, start: Self) -> Result<Expression> {
        let before_operator = *self;
        let operator = self.operator();
        let condition = match field {
            "text" => self.search(Place::ProblemOrSolution),
            "problem" => self.search(Place::Problem),
            "solution" => self.search(Place::Solution),
            "generator" => self.search(Place::Generator),
            "gold" => self.value().map(Condition::Gold),
            "answer" => self.value().map(Condition::Answer),
            "outcome" => self.choice(&Outcome::ALL.map(|outcome| (outcome.name(), outcome))).map(Condition::Outcome),
            "is" => self.choice(&states()),
            "has" => self.choice(&PARTS).map(Condition::Has),
            "id" => self.id(),
            "label" | "labels" => self.label(),
            "disagree" => self.disagree(),
            "meta" => self.meta(),
            _ => {
                let advice = format!("Use one of {FIELDS}; meta:{field} for metadata; or quotes to search for text");
                return Err(start.error(&format!("`{field}` is not a field. {advice}")));
            }
        };
        match operator {
            Some(":" | "=" | "==") => Ok(Expression::Is(condition?)),
            Some("!=") => Ok(Expression::Not(Box::new(Expression::Is(condition?)))),
            _ => Err(before_operator.expected("`:`")),
        }
    }

    /// A state such as `wrong`, or else text to search for.
    fn bare(&mut self) -> Result<Condition> {
        let state = states().into_iter().find(|(name, _)| self.keyword(&[name]));
        state.map_or_else(|| self.search(Place::ProblemOrSolution), |(_, condition)| Ok(condition))
    }

    fn search(&mut self, place: Place) -> Result<Condition> {
        let words: Vec<_> = self.value()?.split_whitespace().map(regex::escape).collect();
        Ok(Condition::Text(place, RegexBuilder::new(&words.join(r"\s+")).case_insensitive(true).build()?))
    }

    fn id(&mut self) -> Result<Condition> {
        let start = *self;
        let id = self.value()?.to_lowercase();
        ensure!(id.len() <= 32 && id.chars().all(|c| c.is_ascii_hexdigit()), start.expected("the digits of an id"));
        Ok(Condition::Id(id))
    }

    fn label(&mut self) -> Result<Condition> {
        let mut named = *self;
        let name = named.name().ok().filter(|_| matches!(named.operator(), Some("=" | "==" | ":")));
        if name.is_some() {
            *self = named;
        }
        let kind = self.choice(&KINDS);
        let kind = kind
            .map_err(|error| if name.is_some() { error } else { anyhow!("{error}; name labels as in label:mc8=bad") });
        Ok(Condition::Label(name, kind?))
    }

    fn first_error(&mut self) -> Result<Condition> {
        let name = self.source();
        let mut none = *self;
        if matches!(none.operator(), Some("=" | "==" | ":")) && none.keyword(&["none"]) {
            *self = none;
            return Ok(Condition::FirstError(name, None));
        }
        Ok(Condition::FirstError(name, Some(self.comparison()?)))
    }

    fn score(&mut self, aggregate: Aggregate) -> Result<Condition> {
        Ok(Condition::Score(self.source(), aggregate, self.comparison()?))
    }

    /// `:NAME`, unless it is the value itself, as in `error:2`. A name may be all digits, so what follows decides.
    fn source(&mut self) -> Option<Name> {
        let mut after = *self;
        let name = after.symbol(":").then(|| after.name().ok())??;
        let is_value = &*name == "none" || name.chars().all(|c| c.is_ascii_digit() || ".-".contains(c));
        (!is_value || { after }.operator().is_some()).then(|| {
            *self = after;
            name
        })
    }

    fn disagree(&mut self) -> Result<Condition> {
        let first = self.name()?;
        ensure!(self.symbol(","), self.expected("a comma and a second source, as in disagree:mc8,human"));
        let second = self.name()?;
        let good = { *self }.operator().map(|_| self.comparison()).transpose()?;
        Ok(Condition::Disagree(first, second, good))
    }

    fn meta(&mut self) -> Result<Condition> {
        let path = if self.rest.starts_with(['"', '\'']) { self.value()? } else { self.until(ends_name).to_owned() };
        ensure!(!path.is_empty(), self.expected("the name of a metadata field"));
        let mut numeric = *self;
        let test = match (self.operator(), numeric.comparison()) {
            (None, _) => MetaTest::Present,
            (Some("=" | "==" | ":"), Ok(Comparison::Within(low, high))) if low == high => {
                MetaTest::Equals(self.value()?.to_lowercase())
            }
            (Some("=" | "==" | ":"), Err(_)) => MetaTest::Equals(self.value()?.to_lowercase()),
            (Some("!="), Ok(Comparison::Outside(low, high))) if low == high => {
                MetaTest::Differs(self.value()?.to_lowercase())
            }
            (Some("!="), Err(_)) => MetaTest::Differs(self.value()?.to_lowercase()),
            (_, comparison) => {
                *self = numeric;
                MetaTest::Number(comparison?)
            }
        };
        Ok(Condition::Meta(path, test))
    }

    fn comparison(&mut self) -> Result<Comparison> {
        let operator = self.operator().ok_or_else(|| self.expected("a comparison, such as <0.5, >=3 or =2..4"))?;
        // `steps:>3` is `steps>3`.
        let operator = if operator == ":" { self.operator().unwrap_or(operator) } else { operator };
        self.at_end();
        let start = *self;
        let word = self.until(ends_word);
        let number = |text: &str| text.parse().ok().filter(|number: &f64| number.is_finite());
        let single = || number(word).ok_or_else(|| start.expected("a number"));
        let range = || {
            let (low, high) = word.split_once("..").unwrap_or((word, word));
            let range = number(low).zip(number(high)).filter(|(low, high)| low <= high);
            range.ok_or_else(|| start.expected("a number, or a range from low to high such as 2..4"))
        };
        Ok(match operator {
            "<" => Comparison::Below(single()?),
            "<=" => Comparison::AtMost(single()?),
            ">" => Comparison::Above(single()?),
            ">=" => Comparison::AtLeast(single()?),
            "!=" => range().map(|(low, high)| Comparison::Outside(low, high))?,
            _ => range().map(|(low, high)| Comparison::Within(low, high))?,
        })
    }
}

/// The words that are conditions by themselves.
/// Every way to begin a condition, given the workspace's sources.
pub fn beginnings(labels: &[&str], scores: &[&str]) -> Vec<String> {
    let mut all = Vec::from_iter(states().into_iter().map(|(state, _)| state.to_owned()));
    all.extend(FIELDS.split(", ").map(|field| format!("{field}:")));
    all.extend(PARTS.map(|(part, _)| format!("has:{part}")));
    all.extend(KINDS.map(|(kind, _)| format!("label:{kind}")));
    for name in labels {
        all.extend(KINDS.map(|(kind, _)| format!("label:{name}={kind}")));
        all.push(format!("error:{name}"));
        all.extend(labels.iter().filter(|other| *other != name).map(|other| format!("disagree:{name},{other}")));
        all.extend(scores.iter().map(|scores| format!("disagree:{name},{scores}>0.5")));
    }
    all.extend(
        scores.iter().flat_map(|name| ["score", "last", "mean", "product", "max"].map(|how| format!("{how}:{name}"))),
    );
    all
}

fn states() -> Vec<(&'static str, Condition)> {
    let outcomes = Outcome::ALL.map(|outcome| (outcome.name(), Condition::Outcome(outcome)));
    let reviews = [("reviewed", Condition::Reviewed(true)), ("unreviewed", Condition::Reviewed(false))];
    outcomes.into_iter().chain(reviews).collect()
}

/// The words and signs.
impl<'a> Parser<'a> {
    /// Passes over white space first.
    fn at_end(&mut self) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.is_empty()
    }

    fn until(&mut self, end: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) = self.rest.split_at(self.rest.find(end).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }

    fn symbol(&mut self, symbol: &str) -> bool {
        self.rest.trim_start().strip_prefix(symbol).map(|rest| self.rest = rest).is_some()
    }

    fn operator(&mut self) -> Option<&'static str> {
        OPERATORS.into_iter().find(|operator| self.symbol(operator))
    }

    /// Takes the next word if it is one of `words`, in any case.
    fn keyword(&mut self, words: &[&str]) -> bool {
        let mut after = *self;
        after.at_end();
        let word = after.until(ends_word);
        words.iter().any(|known| known.eq_ignore_ascii_case(word)).then(|| *self = after).is_some()
    }

    fn choice<T: Clone>(&mut self, choices: &[(&str, T)]) -> Result<T> {
        let chosen = choices.iter().find(|(name, _)| self.keyword(&[name])).map(|(_, choice)| choice.clone());
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        chosen.ok_or_else(|| self.expected(&format!("one of {}", names.join(", "))))
    }

    fn name(&mut self) -> Result<Name> {
        self.at_end();
        let start = *self;
        self.until(ends_name).parse().map_err(|_| start.expected("the name of labels or scores"))
    }

    /// A word, or text in single or double quotes. There are no escapes, so LaTeX is typed as it is.
    fn value(&mut self) -> Result<String> {
        self.at_end();
        let start = *self;
        let value = match ["\"", "'"].into_iter().find(|quote| self.symbol(quote)) {
            None => self.until(ends_word),
            Some(quote) => {
                let quoted = self.until(|c| quote.contains(c));
                ensure!(self.symbol(quote), start.error("this quote is not closed"));
                quoted
            }
        };
        ensure!(!value.trim().is_empty(), start.expected("some text"));
        Ok(value.to_owned())
    }

    fn expected(&self, what: &str) -> anyhow::Error {
        match self.rest.split_whitespace().next() {
            Some(word) => self.error(&format!("expected {what}, found `{word}`")),
            None => anyhow!("at the end of the filter: expected {what}"),
        }
    }

    fn error(&self, message: &str) -> anyhow::Error {
        let before = &self.text[..self.text.len() - self.rest.trim_start().len()];
        anyhow!("at character {} of the filter: {message}", before.chars().count() + 1)
    }
}
