//! Finds the arithmetic that a step writes out, and checks it.

use std::sync::LazyLock;

use regex::Regex;

use super::{Parsed, compare, pattern};

/// `expression = result`, in numbers alone.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Calculation {
    pub expression: String,
    pub result: String,
    /// Whether the two differ by more than the result's rounding.
    pub is_wrong: bool,
}

/// Only arithmetic that stands clear of any algebra, units or percentages, since a false alarm would blame a good step.
pub fn calculations(step: &str) -> Vec<Calculation> {
    static SUM: LazyLock<Regex> = LazyLock::new(|| {
        let number = r"\\?\$?(?:[0-9]{1,3}(?:,[0-9]{3})+|[0-9]+)(?:\.[0-9]+)?";
        let (term, operator) = (format!(r"\(*{number}\)*"), r" *(?:[-+*/×÷−]|\\times|\\cdot|\\div) *| x ");
        pattern(&format!(r"({term}(?:(?:{operator}){term})+) *= *(-?{number})"))
    });
    // What stands before or after would make it part of something longer.
    static BEFORE: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?:[-+*/×÷−^%)}0-9]|\bx|\b(?:of|plus|minus|times|by|than|mod)|\\(?:times|cdot|div)) *$|[\w.{:!]$|[0-9],$",
        )
    });
    static AFTER: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"^(?: *(?:[-+*/×÷−^%(!:0-9]|\\[a-z%]|x\b|[Rr]\b)|\w|\.\.|[^.]*\b(?:remainder|left over|cents?|percent|million|thousand|and [0-9]))",
        )
    });
    let found = SUM.captures_iter(step).filter_map(|found| {
        let (whole, clean) = (found.get(0)?, |text: &str| text.replace("\\$", "").replace('$', ""));
        let (expression, result) = (clean(&found[1]).replace(" x ", " × "), clean(&found[2]));
        let stands_clear = !BEFORE.is_match(&step[..whole.start()]) && !AFTER.is_match(&step[whole.end()..]);
        // A result may be cut or rounded either way at its last digit, if a division can have made it inexact.
        let places = result.split_once('.').map_or(0, |(_, decimals)| decimals.len());
        let is_inexact = places > 0 || expression.contains(['/', '÷', '.']) || expression.contains("div");
        let (same, value) = (compare(&result, &expression).same?, Parsed::new(&result).plain_number().cloned());
        let is_near = || super::compare::is_within(&expression, value.as_ref()?, places);
        let is_wrong = !same && (!is_inexact || is_near() == Some(false));
        stands_clear.then_some(Calculation { expression, result, is_wrong })
    });
    found.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wrong(step: &str) -> Vec<String> {
        calculations(step).into_iter().filter(|one| one.is_wrong).map(|one| one.expression).collect()
    }

    #[test]
    fn slips_are_found() {
        assert_eq!(wrong("Each costs $3, so 6 × 3 = $21."), ["6 × 3"]);
        assert_eq!(wrong("So 2 + 2 = 4, and (1,000 - 40) / 2 = 470 pens."), ["(1,000 - 40) / 2"]);
        assert_eq!(wrong("She has 16-3-4 = <<16-3-4=8>>8 eggs, or 2 x 5 = 11"), ["16-3-4", "2 × 5"]);
    }

    #[test]
    fn what_is_not_plain_arithmetic_is_not_blamed() {
        let steps = [
            "10 / 3 = 3.33, or 10 / 3 = 3 whole ones",
            "x + 2 + 3 = 9, and 2x - 1 + 4 = 7",
            "1 / 4 = 25% and 20% of 50 + 10 = 20",
            "2 + 3 * 4 = 2 + 12 = 14",
            "7 / 2 = 3 remainder 1, and 3 1/2 + 1 = 4.5",
            "2^3 + 1 = 9, and 1 + 4 = 5x",
        ];
        steps.into_iter().for_each(|step| assert_eq!(wrong(step), [""; 0], "{step}"));
    }
}
