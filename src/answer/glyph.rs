//! Symbols that have both a Unicode character and a LaTeX spelling.

const SUPERSCRIPTS: &str = "⁰¹²³⁴⁵⁶⁷⁸⁹⁻ⁿ";
const SUBSCRIPTS: &str = "₀₁₂₃₄₅₆₇₈₉";
const VULGAR: &str = "½⅓⅔¼¾⅕⅖⅗⅘⅙⅚⅛⅜⅝⅞";
const VULGAR_VALUES: &str = "1/2 1/3 2/3 1/4 3/4 1/5 2/5 3/5 4/5 1/6 5/6 1/8 3/8 5/8 7/8";
const GREEK: &str = "αβγδεθλμρστφωΔ";
pub const GREEK_NAMES: &str = "alpha beta gamma delta epsilon theta lambda mu rho sigma tau phi omega Delta";

/// Rewrites the Unicode characters that stand for several tokens, or for a digit, as LaTeX.
pub fn spell_out(text: &str) -> String {
    let index = |table: &str, wanted: char| table.chars().position(|entry| entry == wanted);
    let mut spelled = String::new();
    let mut characters = text.chars().peekable();
    while let Some(next) = characters.next() {
        if let Some((table, mark)) = [(SUPERSCRIPTS, '^'), (SUBSCRIPTS, '_')].iter().find(|t| t.0.contains(next)) {
            let run = std::iter::once(next).chain(std::iter::from_fn(|| characters.next_if(|&c| table.contains(c))));
            let plain: String = run.filter_map(|c| "0123456789-n".chars().nth(index(table, c)?)).collect();
            spelled += &format!("{mark}{{{plain}}}");
        } else if let Some(value) = index(VULGAR, next).and_then(|i| VULGAR_VALUES.split(' ').nth(i)) {
            spelled += &format!("\\frac{}", value.replace('/', ""));
        } else if let Some(name) = index(GREEK, next).and_then(|i| GREEK_NAMES.split(' ').nth(i)) {
            spelled += &format!("\\{name}");
            spelled.extend(characters.peek().is_some_and(char::is_ascii_alphabetic).then_some(' '));
        } else if ('！'..='～').contains(&next) {
            spelled.extend(char::from_u32(next as u32 - '！' as u32 + '!' as u32));
        } else {
            spelled.push(next);
        }
    }
    spelled
}

pub fn symbol_named(command: &str) -> Option<char> {
    Some(match command {
        "pi" => 'π',
        "infty" => '∞',
        "sqrt" => '√',
        "cdot" | "times" | "ast" => '*',
        "div" => '/',
        "pm" => '±',
        "mp" => '∓',
        "lt" => '<',
        "gt" => '>',
        "le" | "leq" | "leqslant" => '≤',
        "ge" | "geq" | "geqslant" => '≥',
        "ne" | "neq" => '≠',
        "approx" => '≈',
        "in" => '∈',
        "cup" => '∪',
        "cap" => '∩',
        "setminus" | "backslash" => '∖',
        "emptyset" | "varnothing" => '∅',
        "degree" | "textdegree" | "circ" => '°',
        "mid" | "vert" | "lvert" | "rvert" => '|',
        "colon" => ':',
        "lbrack" => '[',
        "rbrack" => ']',
        "langle" => '⟨',
        "rangle" => '⟩',
        "lfloor" => '⌊',
        "rfloor" => '⌋',
        "lceil" => '⌈',
        "rceil" => '⌉',
        "angle" => '∠',
        _ => return None,
    })
}
