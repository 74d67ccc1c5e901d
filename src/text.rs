//! Makes users' text safe to put on a terminal.

/// Shows control codes as symbols, so that they cannot act. Line breaks stay, and tabs become spaces.
///
/// The marks that reorder text are spelled out too, since they could make an answer read as another.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.replace("\r\n", "\n").chars() {
        match c {
            '\n' => shown.push(c),
            '\t' => shown.push_str("    "),
            '\0'..='\x1f' => shown.extend(char::from_u32(0x2400 + u32::from(c))),
            '\x7f'..='\u{9f}'
            | '\u{61c}'
            | '\u{200e}'
            | '\u{200f}'
            | '\u{2028}'..='\u{202e}'
            | '\u{2066}'..='\u{2069}' => shown.extend(c.escape_unicode()),
            _ => shown.push(c),
        }
    }
    shown
}

/// [`printable`], with all white space as single spaces.
pub fn one_line(text: &str) -> String {
    printable(&text.split_whitespace().collect::<Vec<_>>().join(" "))
}

/// A choice as the command line spells it.
pub fn word(choice: &impl clap::ValueEnum) -> String {
    choice.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

/// "1 review" or "2 reviews", for a noun whose plural adds an s.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_codes_become_text() {
        assert_eq!(printable("a\x1b[2J\x07\u{9b}b\r\nc\rd\u{202e}"), "a␛[2J␇\\u{9b}b\nc␍d\\u{202e}");
        assert_eq!(one_line(" é\n\t中 "), "é 中");
    }
}
