//! The English that answers are written in.

use super::tree::Function;
use super::unit;

const ONES: &str = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen \
                    sixteen seventeen eighteen nineteen";
const TENS: &str = "twenty thirty forty fifty sixty seventy eighty ninety";
const ORDINALS: &str = "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth";
const MONTHS: &str = "january february march april may june july august september october november december";

/// Whether `word` is in a list of words separated by spaces.
pub fn among(word: &str, list: &str) -> bool {
    position(word, list).is_some()
}

fn position(word: &str, list: &str) -> Option<i64> {
    list.as_bytes().split(|&byte| byte == b' ').position(|entry| entry == word.as_bytes()).map(|index| index as i64)
}

pub fn cardinal(word: &str) -> Option<i64> {
    position(word, ONES).or_else(|| Some(20 + 10 * position(word, TENS)?))
}

pub fn ordinal(word: &str) -> Option<i64> {
    Some(position(word, ORDINALS)? + 1)
}

/// The 3 of "two thirds".
pub fn denominator(word: &str) -> Option<i64> {
    match word {
        "half" | "halves" => Some(2),
        _ => match word.strip_suffix('s').unwrap_or(word) {
            "hundredth" => Some(100),
            "thousandth" => Some(1000),
            singular => ordinal(singular).filter(|&n| n > 2),
        },
    }
}

pub fn scale(word: &str) -> Option<i64> {
    match word.strip_suffix('s').unwrap_or(word) {
        "hundred" => Some(100),
        "thousand" => Some(1_000),
        "lakh" => Some(100_000),
        "million" => Some(1_000_000),
        "crore" => Some(10_000_000),
        "billion" => Some(1_000_000_000),
        "trillion" => Some(1_000_000_000_000),
        _ => None,
    }
}

/// The full name of a month, from that or from its first three letters.
pub fn month(word: &str) -> Option<&'static str> {
    MONTHS.split(' ').find(|name| *name == word || (word.len() == 3 && name.starts_with(word)))
}

/// Words before a value that leave it as it is.
pub fn is_filler(word: &str) -> bool {
    among(
        word,
        "about approximately approx roughly around exactly precisely just simply only indeed therefore thus then \
         hence clearly actually still also equal option choice maybe perhaps possibly probably either",
    )
}

/// Words that deny a value or turn it into a bound, so that the value alone would misreport the answer.
pub fn is_qualifier(word: &str) -> bool {
    among(word, "not never cannot isn't except than least most between almost nearly neither nor")
}

/// Words after a value that belong to it.
pub fn continues_value(word: &str) -> bool {
    scale(word).is_some()
        || denominator(word).is_some()
        || unit::is_unit(word)
        || among(word, "squared cubed factorial base am pm o'clock repeating")
}

/// Whether a run of letters outside `\text` is a word, and not a product of variables such as `xy` or `abc`.
pub fn is_word(letters: &str) -> bool {
    let known = || {
        let lower = letters.to_lowercase();
        unit::is_unit(&lower) || among(&lower, "am pm an as at be do he if is it no of on so to up we st nd rd th")
    };
    let has_vowel = letters.bytes().any(|letter| b"aeiou".contains(&letter));
    match letters.len() {
        1 => false,
        // Capitals name a segment or an ordering, whose letters do not commute.
        _ if !letters.is_ascii() || letters.bytes().all(|letter| letter.is_ascii_uppercase()) => true,
        2 => known(),
        _ if letters.bytes().all(|letter| (b'a'..=b'd').contains(&letter)) => false,
        3 => has_vowel || known(),
        _ => letters != "wxyz",
    }
}

pub fn function(name: &str) -> Option<Function> {
    Some(match name {
        "sin" => Function::Sin,
        "cos" => Function::Cos,
        "tan" => Function::Tan,
        "cot" => Function::Cot,
        "sec" => Function::Sec,
        "csc" => Function::Csc,
        "arcsin" | "asin" => Function::Arcsin,
        "arccos" | "acos" => Function::Arccos,
        "arctan" | "atan" => Function::Arctan,
        "exp" => Function::Exp,
        "ln" => Function::Ln,
        "log" => Function::Log,
        "abs" => Function::Abs,
        "floor" => Function::Floor,
        "ceil" => Function::Ceiling,
        _ => return None,
    })
}
