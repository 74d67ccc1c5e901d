//! Numbers as they are written in digits. Each reader returns a value and the text after it.

use std::sync::LazyLock;

use num_bigint::BigInt;
use num_rational::BigRational;
use num_traits::Pow;
use regex::Regex;

use super::tree::{Form, Number, Numeral};
use super::{pattern, word};

/// Separators that can only group thousands.
const GROUPERS: [&str; 8] = [",\\! ", ",\\!", "{,}", "\\,", "\\ ", "\u{2009}", "\u{202f}", "\u{a0}"];

const COMBINING_MARKS: [char; 3] = ['\u{304}', '\u{305}', '\u{307}'];

/// Reads the number at the start of `text`. A bare comma groups thousands only if `commas_group`.
pub fn number(text: &str, commas_group: bool) -> (Number, &str) {
    let (first, mut rest) = digits(text);
    let mut whole = first.to_owned();
    if (1..=3).contains(&first.len()) && !first.starts_with('0') {
        while let Some((group, after)) = thousands(rest, commas_group) {
            whole.push_str(group);
            rest = after;
        }
    }
    let mut places = "";
    if let Some(after_point) = rest.strip_prefix('.').or_else(|| rest.strip_prefix("{,}")) {
        (places, rest) = digits(after_point);
        if let Some(endless) = endless(&whole, places, rest) {
            return endless;
        }
    }
    let value = decimal(&whole, places);
    if let Some((exponent, after)) = exponent(rest) {
        return (Number::exact(value * BigRational::from(BigInt::from(10)).pow(exponent)), after);
    }
    let form = match places.len() {
        0 => Form::Integer { digits: whole.len() },
        places => Form::Decimal { places },
    };
    (Number { value, form }, rest)
}

/// The number, if `text` says that its decimals go on.
fn endless<'a>(whole: &str, places: &str, text: &'a str) -> Option<(Number, &'a str)> {
    if let Some((cycle, rest)) = marked_cycle(text) {
        return Some((repeating(whole, places, &cycle), rest));
    }
    let (fixed, last) = places.split_at(places.len().checked_sub(1)?);
    if let Some(rest) = text.strip_prefix(COMBINING_MARKS) {
        let (cycle, rest) = overlined(last, rest);
        return Some((repeating(whole, fixed, &cycle), rest));
    }
    let after = |marks: &[&str]| marks.iter().find_map(|mark| text.strip_prefix(mark));
    let (cycle, rest) = match after(&[" repeating", " recurring"]) {
        Some(rest) => (evident_cycle(places).or(fixed.is_empty().then_some(last)), rest),
        None => (evident_cycle(places), after(&["...", "…", "\\ldots", "\\dots", "\\cdots"])?),
    };
    let cut = || Number { value: decimal(whole, places), form: Form::Cut { places: places.len() } };
    Some((cycle.map_or_else(cut, |cycle| repeating(whole, places, cycle)), rest))
}

fn digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

fn thousands(text: &str, commas_group: bool) -> Option<(&str, &str)> {
    let certain = GROUPERS.iter().find_map(|grouper| text.strip_prefix(grouper));
    let (group, rest) = digits(certain.or_else(|| text.strip_prefix([',', ' ']))?);
    // No item of a list starts with a zero, and `3 125/128` is a mixed number.
    let groups = certain.is_some() || commas_group || group.starts_with('0');
    // Lakhs, as in `1,25,000`: pairs of digits before the last three, where a leading zero rules a list out.
    let lakhs = || {
        let later: Vec<_> = text.split(',').skip(1).take(5).map(|part| digits(part).0).collect();
        let last = later.iter().position(|group| group.len() != 2).filter(|&last| later[last].len() == 3);
        last.is_some_and(|last| {
            text.starts_with(&format!(",{}", later[..=last].join(",")))
                && later[..=last].iter().any(|group| group.starts_with('0'))
        })
    };
    if group.len() == 2 && lakhs() {
        return Some((group, rest));
    }
    (group.len() == 3 && groups && !(text.starts_with(' ') && rest.starts_with('/'))).then_some((group, rest))
}

fn integer(digits: &str) -> BigInt {
    digits.parse().unwrap_or_default()
}

pub fn power_of_ten(exponent: usize) -> BigInt {
    Pow::pow(BigInt::from(10), exponent)
}

pub fn decimal(whole: &str, places: &str) -> BigRational {
    match places {
        "" => integer(whole).into(),
        _ => BigRational::new(integer(&[whole, places].concat()), power_of_ten(places.len())),
    }
}

fn repeating(whole: &str, places: &str, cycle: &str) -> Number {
    let nines = power_of_ten(cycle.len()) - 1;
    Number::exact(decimal(whole, places) + BigRational::new(integer(cycle), nines * power_of_ten(places.len())))
}

/// The digits of `\overline{27}`, `\bar3`, `(27)` or `\dot{1}4\dot{2}`.
fn marked_cycle(text: &str) -> Option<(String, &str)> {
    static CYCLE: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"^(?:\\(?:overline|bar) ?(?:\{[0-9]+\}|[0-9])|\([0-9]+\)",
            r"|\\dot ?(?:\{[0-9]\}|[0-9])(?:[0-9]*\\dot ?(?:\{[0-9]\}|[0-9]))?)"
        ))
    });
    let marked = text.starts_with(['\\', '(']).then(|| CYCLE.find(text))??;
    Some((marked.as_str().chars().filter(char::is_ascii_digit).collect(), &text[marked.end()..]))
}

/// Extends a cycle over further digits that carry a combining bar.
fn overlined<'a>(first: &str, mut text: &'a str) -> (String, &'a str) {
    let mut cycle = first.to_owned();
    while let (more, rest) = digits(text)
        && let Some(after) = rest.strip_prefix(COMBINING_MARKS)
    {
        cycle.push_str(more);
        text = after;
    }
    (cycle, text)
}

/// The shortest block that ends `places` twice over and so fills at least half of it.
fn evident_cycle(places: &str) -> Option<&str> {
    (1..=places.len() / 2).map(|length| &places[places.len() - length..]).find(|cycle| {
        let repeated = places.len() - places.trim_end_matches(cycle).len();
        repeated >= 2 * cycle.len() && 2 * repeated >= places.len()
    })
}

/// The `e-3` of `1.5e-3`, up to three digits.
fn exponent(text: &str) -> Option<(i32, &str)> {
    let signed = text.strip_prefix(['e', 'E'])?;
    let (size, rest) = digits(signed.strip_prefix(['+', '-']).unwrap_or(signed));
    (size.len() <= 3).then_some((signed[..signed.len() - rest.len()].parse().ok()?, rest))
}

/// Reads `52_8`, `A5_{11}`, `101_{\text{two}}`, `0x1F` or `0b101`. The last value says whether it also took
/// the closing brace of a wrapper, as in `\text{A5}_{11}`.
pub fn numeral(text: &str) -> Option<(Numeral, &str, bool)> {
    static SUBSCRIPT: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"^(\})?_(?:([0-9]+)|\{ *\(?([0-9a-z]+)\)? *\}|\{\\[a-z]+\{ *([0-9a-z]+)\}\}|\\[a-z]+\{ *([0-9a-z]+)\})",
        )
    });
    let (written, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_alphanumeric).count());
    for (prefix, base) in [("0x", 16), ("0b", 2), ("0o", 8)] {
        if let Some(digits) = written.strip_prefix(prefix) {
            return Some((in_base(digits, base)?, rest, false));
        }
    }
    // One letter with a subscript is a variable.
    let is_variable = written.len() == 1 && !written.as_bytes()[0].is_ascii_digit();
    if is_variable || !rest.trim_start_matches('}').starts_with('_') {
        return None;
    }
    let found = SUBSCRIPT.captures(rest)?;
    let base = found.iter().skip(2).flatten().next()?.as_str();
    let base = base.parse().ok().or_else(|| word::cardinal(base)?.try_into().ok())?;
    Some((in_base(written, base)?, &rest[found[0].len()..], found.get(1).is_some()))
}

pub fn in_base(digits: &str, base: u32) -> Option<Numeral> {
    let value = (2..=36).contains(&base).then(|| BigInt::parse_bytes(digits.as_bytes(), base))??;
    Some(Numeral { value, base })
}
