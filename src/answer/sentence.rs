//! Finds the values in a sentence: the `18 hours` of "18 hours for the last 3 windows".

use std::ops::Range;

use super::token::{Commas, Token, tokens};
use super::{MAX_ANSWER_BYTES, word};

/// Text between spaces. Mathematics in delimiters or braces is one piece, whatever spaces it holds.
struct Piece {
    span: Range<usize>,
    kind: Kind,
    ends_sentence: bool,
    /// Ends with a comma or a semicolon.
    pauses: bool,
}

#[derive(PartialEq)]
enum Kind {
    Value,
    Operator,
    And,
    Or,
    Word(String),
}

pub struct Sentence<'a> {
    text: &'a str,
    pieces: Vec<Piece>,
}

/// What a sentence offers as its answer.
pub struct Statement {
    pub span: Range<usize>,
    pub shape: Shape,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    /// It opens with the value.
    Value,
    /// Words lead up to the value.
    Prose,
    /// Up to three words and no value: "Monday".
    Name,
    /// Anything else, such as a denial or several values. The span is the whole sentence.
    Unclear,
}

/// The length of the mathematics that `text` opens with: `$…$`, `\(…\)`, `\[…\]`, an environment or a group.
fn mathematics(text: &str) -> Option<usize> {
    let through = |open: usize, close: &str| Some(open + text[open..].find(close)? + close.len());
    match text.as_bytes() {
        [b'{', ..] => closing_brace(text).map(|end| end + 1),
        [b'\\', b'(', ..] => through(2, "\\)"),
        [b'\\', b'[', ..] => through(2, "\\]"),
        [b'\\', b'b', ..] if text.starts_with("\\begin{") => through(through(7, "\\end{")?, "}"),
        [b'\\', b'$' | b'{' | b' ', ..] => Some(2),
        [b'$', b'$', ..] => through(2, "$$"),
        // In "$5 and $6" the second sign opens an amount, so the first did too.
        [b'$', ..] => {
            let (end, _) = text.match_indices('$').skip(1).find(|(end, _)| !text[..*end].ends_with('\\'))?;
            let is_money = text[end + 1..].starts_with(|c: char| c.is_ascii_digit()) || text[..end].contains('\n');
            (!is_money).then_some(end + 1)
        }
        _ => None,
    }
}

/// Where the brace that `text` opens with is closed.
pub fn closing_brace(text: &str) -> Option<usize> {
    let (mut depth, mut escaped) = (0_usize, false);
    text.bytes().position(|byte| {
        match byte {
            b'{' if !escaped => depth += 1,
            b'}' if !escaped => depth = depth.saturating_sub(1),
            _ => {}
        }
        escaped = byte == b'\\' && !escaped;
        depth == 0
    })
}

/// Drops the spaces, punctuation, emphasis and delimiters around an answer.
pub fn trim(text: &str, mut span: Range<usize>) -> Range<usize> {
    loop {
        let inner = &text[span.clone()];
        let mut kept = inner.trim_start_matches(|c: char| c.is_whitespace() || "*_`\"“:".contains(c));
        let start = span.start + inner.len() - kept.len();
        // An ellipsis after a digit and the last stop of `p.m.` belong to the answer.
        if !kept.ends_with("...") && !kept.ends_with(".m.") && !kept.ends_with("\\,") {
            kept = kept.strip_suffix(|c: char| c.is_whitespace() || "*_`\"”.,;:?。".contains(c)).unwrap_or(kept);
        }
        // The end of a wrapper that began before the answer did.
        if kept.ends_with('}') && kept.matches('}').count() > kept.matches('{').count() {
            kept = &kept[..kept.len() - 1];
        }
        let is_delimited = kept.starts_with(['$', '\\']) && mathematics(kept) == Some(kept.len());
        let width = match kept.as_bytes() {
            [b'$', b'$', _, _, ..] | [b'\\', b'(' | b'[', _, _, ..] if is_delimited => 2,
            [b'$', _, _, ..] if is_delimited => 1,
            _ => 0,
        };
        let trimmed = start + width..start + kept.len() - width;
        if trimmed == span {
            return span;
        }
        span = trimmed;
    }
}

fn is_pictogram(symbol: char) -> bool {
    matches!(symbol, '•' | '\u{2500}'..='\u{27bf}' | '\u{2b00}'..='\u{2bff}' | '\u{fe0f}' | '\u{1f300}'..='\u{1faff}')
}

fn classify(text: &str) -> Option<Kind> {
    let mut found = tokens(text, Commas::Group);
    let is_punctuation = |token: &Token| match token {
        Token::Symbol(symbol) => "()[]:,;!?#_-'’".contains(*symbol) || is_pictogram(*symbol),
        _ => false,
    };
    let is_operator = |token: &Token| matches!(token, Token::Symbol(symbol) if "+-*/^=≈<>≤≥≠±∪∩∈:|".contains(*symbol));
    if text == "*" || (!found.is_empty() && found.iter().all(is_operator)) {
        return Some(Kind::Operator);
    }

    found.retain(|token| !is_punctuation(token));
    // Outside mathematics, three letters in a row are a word, whichever they are: "TVs", "kWh", "T-shirts".
    let letters = text.trim_matches(|c: char| c.is_ascii_punctuation() && !"$\\{}".contains(c));
    if matches!(found.first(), Some(Token::Variable(_)))
        && letters.split('-').any(|part| part.len() > 2)
        && letters.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-')
    {
        return Some(Kind::Word(letters.to_lowercase()));
    }

    Some(match found.as_slice() {
        [] => return None,
        [Token::And] => Kind::And,
        [Token::Or] => Kind::Or,
        [Token::Variable(_)] if matches!(text, "a" | "A" | "I") => Kind::Word("a".into()),
        [Token::Variable(_), Token::Variable(_)] if word::among(text, "by my My By") => Kind::Word(text.into()),
        // Units such as `km/h` and `cm^2` are words too.
        [Token::Word(word), rest @ ..] if !word::is_number(word) && !text.contains(['\\', '$', '=']) => {
            let has_number = rest.iter().any(|token| matches!(token, Token::Number(_)));
            if has_number && !word::continues_value(word) { Kind::Value } else { Kind::Word(word.clone()) }
        }
        _ => Kind::Value,
    })
}

impl<'a> Sentence<'a> {
    /// The sentence that starts at or after `start`, and where it ends. A line's end also ends it.
    pub fn read(text: &'a str, start: usize) -> (Self, usize) {
        // Enough to see that an answer is too long.
        let text = &text[..text.ceil_char_boundary(start + 2 * MAX_ANSWER_BYTES)];
        let (mut pieces, mut at) = (Vec::<Piece>::new(), start);
        loop {
            let gap = text[at..].len() - text[at..].trim_start().len();
            // "The answer is simply:" has yet to begin.
            let has_begun =
                || pieces.iter().any(|piece| !matches!(&piece.kind, Kind::Word(word) if word::is_filler(word)));
            let is_over = pieces.last().is_some_and(|last| last.ends_sentence)
                || (text[at..at + gap].contains('\n') && has_begun());
            if is_over || at + gap == text.len() {
                return (Self { text, pieces }, at + gap);
            }
            let start = at + gap;
            at = start;
            while let Some(next) = text[at..].chars().next().filter(|&c| !c.is_whitespace() || c == '\u{202f}') {
                at += mathematics(&text[at..]).unwrap_or(next.len_utf8());
            }
            let written = &text[start..at];
            let bare = written.trim_end_matches(['*', '"', '”', '$']);
            let is_abbreviation = word::among(bare, "sq. approx. Mr. Mrs. Ms. Dr. Rs. i.e., i.e.");
            let ends_sentence = bare.ends_with(['.', '?', '。']) && !is_abbreviation;
            let is_bullet = pieces.is_empty()
                && matches!(written, "-" | "*")
                && text[..start].trim_end_matches(' ').ends_with('\n');
            match classify(written).filter(|_| !is_bullet) {
                Some(kind) => {
                    pieces.push(Piece { span: start..at, kind, ends_sentence, pauses: bare.ends_with([',', ';']) })
                }
                None => {
                    if let Some(last) = pieces.last_mut() {
                        last.ends_sentence |= ends_sentence;
                        last.pauses |= bare.ends_with([',', ';']);
                        // A bracket set apart by a space, as in `( 1, 2 )`.
                        if bare.contains([')', ']']) {
                            last.span.end = at;
                        }
                    }
                    if written.ends_with(['(', '[']) {
                        pieces.push(Piece { span: start..at, kind: Kind::Value, ends_sentence, pauses: false });
                    }
                }
            }
        }
    }

    fn word(&self, index: usize) -> Option<&str> {
        match &self.pieces.get(index)?.kind {
            Kind::Word(word) => Some(word),
            _ => None,
        }
    }

    fn is(&self, index: usize, kind: &Kind) -> bool {
        self.pieces.get(index).is_some_and(|piece| piece.kind == *kind)
    }

    fn written(&self, pieces: &Range<usize>) -> &str {
        &self.text[self.pieces[pieces.start].span.start..self.pieces[pieces.end - 1].span.end]
    }

    fn span(&self, pieces: &Range<usize>) -> Range<usize> {
        let mut span = self.pieces[pieces.start].span.start..self.pieces[pieces.end - 1].span.end;
        // After a large number or a word, `!` is excitement and not a factorial.
        if let Some(rest) = self.text[span.clone()].trim_end_matches('*').strip_suffix('!')
            && (rest.ends_with(|c: char| !c.is_ascii_digit() && c != ')') || rest.parse::<u64>().is_ok_and(|n| n > 20))
            && rest.len() > 1
        {
            span.end = span.start + rest.len();
        }
        trim(self.text, span)
    }

    fn skip_fillers(&self, mut index: usize) -> usize {
        while self.word(index).is_some_and(|word| word::is_filler(word) || word == "to") {
            index += 1;
        }
        index
    }

    fn starts_value(&self, index: usize) -> bool {
        let is_value = |index| self.is(index, &Kind::Value);
        match self.pieces.get(index).map(|piece| &piece.kind) {
            Some(Kind::Value) => true,
            Some(Kind::Operator) => is_value(index + 1) && !self.written(&(index..index + 1)).contains([':', '=', '*']),
            Some(Kind::Word(word)) if word == "a" => {
                self.is(index + 1, &Kind::Operator)
                    || self.word(index + 1).is_some_and(|next| next == "dozen" || word::scale(next).is_some())
            }
            Some(Kind::Word(word)) => (word == "negative" || word::month(word).is_some()) && is_value(index + 1),
            _ => false,
        }
    }

    /// A remark in brackets, as in `18 (9 * 2)` or `0.5 (rounded)`, and not a factor, as in `2 (x + 1)`.
    fn starts_remark(&self, index: usize) -> bool {
        let rest = &self.text[self.pieces[index].span.start..];
        let Some((inside, _)) = rest.strip_prefix('(').and_then(|rest| rest.split_once(')')) else { return false };
        let inside = tokens(inside, Commas::Group);
        let is_word = |token: &Token| matches!(token, Token::Word(word) if word != "base");
        let is_arithmetic =
            |token: &Token| matches!(token, Token::Number(_) | Token::Symbol('+' | '-' | '*' | '/' | '=' | '%'));
        let follows_operand = !self.is(index - 1, &Kind::Operator) && !self.pieces[index - 1].pauses;
        follows_operand && (inside.iter().any(is_word) || inside.iter().all(is_arithmetic))
    }

    /// The end of the value that starts at `start`, with its unit and whatever is listed beside it.
    fn value_end(&self, start: usize) -> usize {
        let mut end = start + 1;
        while let Some(piece) = self.pieces.get(end) {
            let paused = self.pieces[end - 1].pauses;
            let after_word = self.word(end - 1).is_some() && end > start + 1;
            if !paused && self.is_worked_on(start, end) {
                return self.clause_end(end);
            }
            end = match &piece.kind {
                // A second candidate stays in, so that a hedge is never read as its first half.
                Kind::Or if self.word(end + 1) == Some("so") => break,
                Kind::Or if self.skip_fillers(end + 1) < self.pieces.len() => self.skip_fillers(end + 1) + 1,
                Kind::And if self.word(end + 1) == Some("a") && self.is(end + 2, &Kind::Value) => end + 3,
                Kind::And if self.starts_value(end + 1) && !(paused && self.word(end + 2).is_some()) => end + 2,
                _ if self.starts_remark(end) => break,
                Kind::Value if !(paused && after_word) => end + 1,
                Kind::Operator if self.starts_value(end + 1) => end + 2,
                Kind::Operator if self.word(end + 1).is_some() && self.written(&(end..end + 1)) != "-" => end + 2,
                Kind::Word(word) if word::is_filler(word) && paused && self.starts_value(end + 1) => end + 2,
                Kind::Word(word) if !paused && self.word_belongs(word, end) => end + 1,
                _ => break,
            };
        }
        end
    }

    /// Whether the words from `index` on do arithmetic to the value at `start`, as in "4 less than n".
    ///
    /// "5 more than Tom" and "40% of the class" do not: they answer with their number.
    fn is_worked_on(&self, start: usize, index: usize) -> bool {
        let is = |index, list| self.word(index).is_some_and(|word| word::among(word, list));
        let is_part =
            || self.written(&(start..index)).contains(['/', '%']) || self.written(&(start..index)).contains("frac");
        let mut operand = match self.word(index) {
            Some("times" | "below" | "above" | "mod" | "modulo" | "choose" | "root") => index + 1,
            Some("of") if is_part() => index + 1,
            Some("to") if is(index + 2, "power") || is(index + 3, "power") => return true,
            Some("raised") => return is(index + 1, "to"),
            Some(word) if word::is_comparative(word) && is(index + 1, "than") => index + 2,
            _ => return false,
        };
        if is(operand, "the") {
            operand += 1;
        }
        let is_mathematics =
            self.is(operand, &Kind::Value) && !self.written(&(operand..operand + 1)).starts_with("zero");
        let is_plain_product = is(index, "times") && operand == index + 1 && is_mathematics;
        (is_mathematics && !is_plain_product) || self.word(operand).is_some_and(word::is_operation)
    }

    /// The end of the clause that the piece at `index` is in.
    fn clause_end(&self, index: usize) -> usize {
        (index..self.pieces.len()).find(|&index| self.pieces[index].pauses).map_or(self.pieces.len(), |last| last + 1)
    }

    fn word_belongs(&self, word: &str, index: usize) -> bool {
        let is_unit = |index| self.word(index).is_some_and(|word| word != "in" && word::continues_value(word));
        let follows_value = self.is(index - 1, &Kind::Value);
        let is_month =
            || word::month(word).is_some() && self.written(&(index..index + 1)).starts_with(char::is_uppercase);
        match word {
            // Odds, as in "1 in 6", a remainder and a depth: none is its first number alone.
            "in" if follows_value && self.is(index + 1, &Kind::Value) => index + 2 == self.pieces.len(),
            "remainder" => follows_value && self.is(index + 1, &Kind::Value),
            "below" => self.is(index + 1, &Kind::Value) && self.written(&(index + 1..index + 2)).starts_with("zero"),
            "quarter" | "quarters" => follows_value,
            "in" => self.word(index + 1) == Some("base") || (follows_value && index + 1 == self.pieces.len()),
            "per" => is_unit(index + 1),
            "point" => self.is(index + 1, &Kind::Value),
            "out" => follows_value && self.word(index + 1) == Some("of") && self.is(index + 2, &Kind::Value),
            "of" => self.word(index - 1) == Some("out"),
            "a" | "an" if self.written(&(index - 1..index)) == "half" => is_unit(index + 1),
            "a" => follows_value && self.word(index + 1).is_none() && !self.is(index + 1, &Kind::Value),
            // Arithmetic in words, or a range: neither is its first number.
            "to" | "times" | "over" => follows_value && self.is(index + 1, &Kind::Value),
            "divided" | "multiplied" => self.word(index + 1) == Some("by") && self.is(index + 2, &Kind::Value),
            "by" => self.word(index - 1).is_some_and(|word| word::among(word, "divided multiplied")),
            _ if is_unit(index) || (follows_value && is_month()) => true,
            // The noun of "3 apples + 4 apples" or "3 apples or 4".
            _ => {
                let joins = [Kind::Operator, Kind::And, Kind::Or].iter().any(|kind| self.is(index + 1, kind));
                let goes_on = !self.pieces[index].pauses || self.is(index + 1, &Kind::Or);
                follows_value && joins && goes_on && self.starts_value(self.skip_fillers(index + 2))
            }
        }
    }

    /// Each value, as a range of pieces. In running text, letters and "one" are seldom values.
    fn values(&self) -> Vec<Range<usize>> {
        let is_mathematics = |text: &str| text.contains(|c: char| c.is_numeric() || "\\π+=".contains(c));
        let (mut values, mut index) = (Vec::new(), 0);
        while index < self.pieces.len() {
            let end = if self.starts_value(index) { self.value_end(index) } else { index };
            if end > index && is_mathematics(&self.text[self.span(&(index..end))]) {
                values.push(index..end);
            }
            index = end.max(index + 1);
        }
        values
    }

    fn is_bold(&self, pieces: &Range<usize>) -> bool {
        self.written(pieces).starts_with("**")
    }

    /// How many pieces follow the first value.
    pub fn words_after_value(&self) -> usize {
        self.pieces.len().saturating_sub(self.value_end(self.skip_fillers(0)))
    }

    /// The answer, for a sentence that follows a marker.
    pub fn statement(mut self) -> Option<Statement> {
        let start = self.skip_fillers(0).min(self.pieces.len().checked_sub(1)?);
        if self.starts_value(start) {
            return Some(Statement { span: self.span(&(start..self.value_end(start))), shape: Shape::Value });
        }
        let gives_reason = |index: usize| {
            let is = |index, list| self.word(index).is_some_and(|word| word::among(word, list));
            is(index, "because since which as")
                || (self.pieces[index - 1].pauses
                    && (is(start, "yes no true false") || (index == start + 1 && is(index, "with who at"))))
        };
        if let Some(reason) = (start + 1..self.pieces.len()).find(|&index| gives_reason(index)) {
            self.pieces.truncate(reason);
        }
        let whole = start..self.pieces.len();
        let is_qualified = |end: usize| {
            (start..end).filter_map(|index| self.word(index)).any(word::is_qualifier)
                || self.word(end - 1).is_some_and(word::is_bound)
        };
        let mut values = self.values();
        if values.iter().any(|value| self.is_bold(value)) {
            values.retain(|value| self.is_bold(value));
        }
        let (pieces, shape) = match values.as_slice() {
            [value] if !is_qualified(value.start) => (value.clone(), Shape::Prose),
            [] if (whole.len() == 1 || !is_qualified(whole.end)) && self.is_name(whole.clone()) => (whole, Shape::Name),
            _ => (whole, Shape::Unclear),
        };
        Some(Statement { span: self.span(&pieces), shape })
    }

    /// The likeliest answer in a sentence that marks none.
    pub fn guess(&self) -> Option<Range<usize>> {
        let mut values = self.values();
        let before = |value: &Range<usize>, list: &str| {
            let previous = (0..value.start).rfind(|&index| !self.word(index).is_some_and(word::is_filler));
            previous.is_some_and(|index| word::among(self.word(index).unwrap_or("="), list))
        };
        values.retain(|value| !before(value, "not isn't than"));
        let is_result =
            |value: &&Range<usize>| self.written(value).contains('=') || before(value, "= is are be was were");
        // "after 3 days" and "the remaining 3 windows" set the scene.
        let is_scene =
            |value: &Range<usize>| before(value, "after for in on at over the remaining each all last first");
        let value = (values.iter().rfind(|value| self.is_bold(value)))
            .or_else(|| values.iter().rfind(is_result))
            .or_else(|| values.iter().rfind(|value| !is_scene(value)))
            .or(values.last());
        value.map(|value| self.span(value))
    }

    /// Whether words could be an answer by themselves, and not a remark on one ("the answer is obvious").
    fn is_name(&self, pieces: Range<usize>) -> bool {
        let words: Vec<_> = pieces.map(|index| self.word(index).unwrap_or("")).collect();
        words.iter().filter(|word| !word::among(word, "a an the")).count() <= 3
            && !words.into_iter().any(word::is_remark)
    }
}
