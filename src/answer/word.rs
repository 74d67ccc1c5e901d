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

pub fn is_number(word: &str) -> bool {
    cardinal(word).is_some() || word == "half"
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

/// Words that deny the value after them, bound it or work on it, so that the value alone is not the answer.
pub fn is_qualifier(word: &str) -> bool {
    among(
        word,
        "not never cannot isn't except than least most between almost nearly neither nor twice double triple root \
         reciprocal multiple divisible",
    )
}

/// Words that, before "than", add to a value or take from it.
pub fn is_comparative(word: &str) -> bool {
    among(word, "less more fewer greater smaller larger bigger higher lower")
}

/// Words that stand for a calculation, as in "3 times the sum of a and b".
pub fn is_operation(word: &str) -> bool {
    among(word, "twice double triple sum product difference quotient square cube reciprocal")
}

/// Words that make a bound of the value directly after them.
pub fn is_bound(word: &str) -> bool {
    among(word, "over under above below")
}

/// Words that, after "the answer is", comment on the answer without giving it.
pub fn is_remark(word: &str) -> bool {
    const REMARKS: &str = "correct incorrect right wrong obvious clear unclear unknown simple easy reasonable valid \
                           consistent plausible positive negative below above here follows as in of what that this \
                           it given found different same unique close too very likely integer number fraction answer";
    among(word, REMARKS) || (word.len() > 5 && word.ends_with("ed") && word != "undefined")
}

/// Words after a value that belong to it.
pub fn continues_value(word: &str) -> bool {
    scale(word).is_some()
        || denominator(word).is_some()
        || unit::is_unit(word)
        || among(word, "squared cubed factorial base am pm o'clock repeating recurring grade graders")
}

/// Words that may follow a number with no space.
pub fn is_suffix(word: &str) -> bool {
    unit::is_unit(word) || among(word, "am pm st nd rd th")
}

/// Whether a run of letters outside `\text` is a word, and not a product of variables such as `xy` or `abc`.
pub fn is_word(letters: &str) -> bool {
    let known = || {
        let lower = letters.to_lowercase();
        is_suffix(&lower) || among(&lower, "an as at be do he if is it no of on so to up we rs")
    };
    let has_vowel = letters.bytes().any(|letter| b"aeiou".contains(&letter.to_ascii_lowercase()));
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
