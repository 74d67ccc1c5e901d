//! Finds where a response gives its answer.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::run_on::own_part;
use super::sentence::{Sentence, Shape, closing_brace, trim};
use super::token::{Commas, tokens};
use super::{MAX_ANSWER_BYTES, Reading, pattern};
use crate::domain::{Answer, reply_start};

/// Markers tried, counting from the end.
const MAX_MARKERS: usize = 64;
/// How much of the end of a response a guess reads.
const GUESS_BYTES: usize = 1000;
/// Room for the answer and a closing remark or two. A value further back is only working.
const GUESS_SENTENCES: usize = 3;
/// The rule's name for an answer in one box.
const BOXED: &str = "boxed";
/// An emoji or a bullet, with the invisible characters that join and style emoji.
const PICTOGRAM: &str = r"(?u:[\p{Extended_Pictographic}•✓\u{fe0f}\u{200d}\u{1f3fb}-\u{1f3ff}])";

pub struct Found {
    pub answer: Answer,
    pub rule: &'static str,
    /// Words alone, or no single value: any firmer marker before it counts instead.
    is_weak: bool,
}

impl Found {
    fn new(text: &str, span: Range<usize>, rule: &'static str) -> Option<Self> {
        let answer = Answer { text: text[span.clone()].to_owned(), span };
        let is_blank = || answer.text.len() <= MAX_ANSWER_BYTES && tokens(&answer.text, Commas::Group).is_empty();
        (answer.text.contains(|c: char| c.is_ascii_digit()) || !is_blank()).then_some(Self {
            answer,
            rule,
            is_weak: false,
        })
    }

    pub fn is_boxed(&self) -> bool {
        self.rule == BOXED
    }
}

pub fn find(response: &str, reading: Reading) -> Option<Found> {
    let start = reply_start(response, false)?;
    let reply = own_part(&response[start..]);
    let mut found = marked(reply).or_else(|| (reading == Reading::Guess).then(|| guess(reply))?)?;
    found.answer.span.start += start;
    found.answer.span.end += start;
    Some(found)
}

/// The last marked answer.
pub fn marked(text: &str) -> Option<Found> {
    static MARKER: LazyLock<Regex> = LazyLock::new(|| pattern(r"\\boxed|\\fbox|####|A:|[Aa]nswer|ANSWER"));
    let markers: Vec<_> = MARKER.find_iter(text).map(|marker| marker.range()).collect();
    let mut weak = None;
    for index in (0..markers.len()).rev().take(MAX_MARKERS) {
        let marker = markers[index].clone();
        let found = match text.as_bytes()[marker.start..marker.end] {
            [b'\\', ..] => boxes(text, &markers[..=index]),
            [b'#', ..] | [_, b':'] => bare_line(text, marker),
            _ => after_answer(text, marker),
        };
        match found {
            Some(found) if !found.is_weak => return Some(found),
            found => weak = weak.or(found),
        }
    }
    weak
}

/// What a box holds, and where the box ends.
fn box_contents(text: &str, marker: &Range<usize>) -> Option<(Range<usize>, usize)> {
    let rest = text[marker.end..].trim_start_matches(' ');
    let start = text.len() - rest.len();
    let (inner, end) = match rest.chars().next()? {
        '{' => closing_brace(rest).map(|close| (start + 1..start + close, start + close + 1))?,
        _ if start == marker.end => return None,
        _ => {
            let end = start + rest.find(|c: char| c == '$' || c.is_whitespace()).unwrap_or(rest.len());
            rest.starts_with(|c: char| c.is_ascii_digit() || c == '-').then_some((start..end, end))?
        }
    };
    Some((if inner.len() > MAX_ANSWER_BYTES { inner } else { trim(text, inner) }, end))
}

/// The box at the last marker, with any that are listed beside it: they are one answer.
fn boxes(text: &str, markers: &[Range<usize>]) -> Option<Found> {
    static SEPARATES: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"(?i-u)[.?!]\$*\s",
            r"|\b(?:wait|but|not|no|so|thus|therefore|hence|actually|answer|mean|rather|which|approx)\b"
        ))
    });
    static JOINS: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"^(?:[\s$]|\\[()\[\]]|\\q?quad)*$|^[^\n]*(?:[,;]|(?-u:\b)(?:and|or)(?-u:\b))[^\n]*$|^\W*(?:and|or)\W*$",
        )
    });
    static OR: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?-u)\bor\b"));
    let (last, earlier) = markers.split_last()?;
    let (contents, end) = box_contents(text, last)?;
    let mut found = Found::new(text, contents, BOXED)?;
    found.is_weak = found.answer.text == "answer";
    let mut parts = vec![found.answer.text.clone()];
    let (mut next_start, mut joiner) = (last.start, ", ");
    for marker in earlier.iter().rev().take(MAX_MARKERS).take_while(|marker| text.as_bytes()[marker.start] == b'\\') {
        let Some((contents, end)) = box_contents(text, marker).filter(|(_, end)| *end <= next_start) else { break };
        let gap = &text[end..next_start];
        if gap.len() > 80 || contents.is_empty() || SEPARATES.is_match(gap) || !JOINS.is_match(gap) {
            break;
        }
        if OR.is_match(gap) {
            joiner = " or ";
        }
        if !parts.iter().any(|part| *part == text[contents.clone()]) {
            found.answer.span.start = contents.start;
            parts.insert(0, text[contents].to_owned());
        }
        next_start = marker.start;
    }
    if parts.len() > 1 {
        (found.answer.text, found.rule) = (parts.join(joiner), "several boxes");
    }
    Some(with_hedge(found, text, end))
}

/// Adds a second candidate that is offered after `end`, as in "18. Or maybe 19." or "18, but it could be 19".
fn with_hedge(mut found: Found, text: &str, end: usize) -> Found {
    static HEDGE: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"(?i-u)^(?:\$|\\\)|\*\*)?(?:[,.]? \(?or|[,.]? [a-z' ,]{0,40}?",
            r"(?:(?:could|might|may) (?:also )?be|otherwise|alternatively,?)) "
        ))
    });
    if let Some(hedge) = HEDGE.find(&text[end..])
        && let Some(other) = Sentence::read(text, end + hedge.end()).0.statement()
        && other.shape == Shape::Value
    {
        found.answer.text = [&found.answer.text, &text[other.span.clone()]].join(" or ");
        (found.answer.span.end, found.rule) = (other.span.end, "hedged");
    }
    found
}

/// `#### 18` or `A: 18`. Headings and lists of options look the same, so little may follow the value.
fn bare_line(text: &str, marker: Range<usize>) -> Option<Found> {
    let (before, after) = (&text[..marker.start], &text[marker.end..]);
    let (line, later) = after.split_once('\n').unwrap_or((after, ""));
    let is_hashes = &text[marker.clone()] == "####";
    let starts_line = before.trim_end_matches(' ').is_empty() || before.trim_end_matches(' ').ends_with('\n');
    // `A:` may also name an option or a point, and then `B:` or more working follows.
    let next_line = later.trim_start().lines().next().unwrap_or_default();
    let goes_on = next_line.starts_with("B:") || next_line.contains(char::is_numeric);
    if !is_hashes && (!starts_line || goes_on) {
        return None;
    }
    let line_end = marker.end + line.len();
    let (sentence, end) = Sentence::read(&text[..line_end], marker.end);
    let is_alone = sentence.words_after_value() <= 2 && text[end..line_end].trim().is_empty();
    let is_restated = line.contains("The answer is");
    let statement =
        sentence.statement().filter(|statement| statement.shape == Shape::Value && is_alone && !is_restated)?;
    Found::new(text, statement.span, if is_hashes { "after ####" } else { "after A:" })
}

/// "The answer is 18", "**Answer:** 18", a heading `# Answer`, or `<answer>18</answer>`.
fn after_answer(text: &str, marker: Range<usize>) -> Option<Found> {
    static VERB: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"(?i-u)^s?\**(?: to (?:the|this|your|our) (?:[a-z]+ )?(?:question|problem)|, [a-z0-9 ]{1,50},| here)?",
            r" (?:(?:is|are|(?:would|should|must|will) be)\b|=)[ *]*:?"
        ))
    });
    static LABEL: LazyLock<Regex> =
        LazyLock::new(|| pattern(&format!(r#"^[*_"]*(?: *{PICTOGRAM}+[*_]*)?(?: ?[:：](?:\*\*)?| [-–—] |[ \r]*\n)"#)));
    static LABEL_START: LazyLock<Regex> = LazyLock::new(|| {
        let opening = format!(r#"(?:^|[\n.,:!{{]|\bso|\bthus)(?:[ #*_">-]|(?u:→|⇒)|{PICTOGRAM})*"#);
        pattern(&format!(r"(?i-u){opening}(?:(?:the|my|our) )?\**(?:(?:final|correct)[ _])?$"))
    });
    static SUPPOSES: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"(?i-u)\b(?:if|whether|suppose|assume|assuming|unless|when|doubt|(?:not|don't) think|not sure",
            r"|check|verify|ensure)(?: that)? (?:[a-z]+ ){1,2}$"
        ))
    });
    let (before, after) =
        (&text[text.ceil_char_boundary(marker.start.saturating_sub(48))..marker.start], &text[marker.end..]);
    let (lead, end, rule) = if before.ends_with('<') && after.starts_with('>') {
        (">", marker.end + after.find("</answer")?, "answer tag")
    } else if let Some(verb) = VERB.find(after).filter(|_| !SUPPOSES.is_match(before)) {
        (verb.as_str(), text.len(), "stated")
    } else {
        (LABEL.find(after).filter(|_| LABEL_START.is_match(before))?.as_str(), text.len(), "labelled")
    };
    let start = marker.end + lead.len();
    let statement = Sentence::read(&text[..end], start).0.statement()?;
    let is_announced = rule != "stated" || lead.ends_with(':');
    let is_weak = match statement.shape {
        Shape::Value => false,
        Shape::Name => !is_announced,
        Shape::Prose if lead.contains(':') => false,
        Shape::Prose if is_announced || text[start..].trim_start().starts_with("that ") => true,
        Shape::Unclear if is_announced && !lead.ends_with('\n') => true,
        Shape::Prose | Shape::Unclear => return None,
    };
    let found = Found { is_weak, ..Found::new(text, statement.span.clone(), rule)? };
    Some(with_hedge(found, &text[..end], statement.span.end))
}

/// The likeliest value in the last few sentences.
fn guess(text: &str) -> Option<Found> {
    let text = text.trim_end();
    let earliest = text.ceil_char_boundary(text.len().saturating_sub(GUESS_BYTES));
    // Never start inside a word or a number.
    let start = if earliest == 0 { 0 } else { earliest + text[earliest..].find(char::is_whitespace)? };
    let paragraphs = text[start..].rmatch_indices("\n\n").map(|(offset, _)| start + offset).chain([start]);
    let mut end = text.len();
    let last_first = paragraphs.flat_map(|start| {
        let paragraph = &text[..std::mem::replace(&mut end, start)];
        let (mut sentences, mut at) = (Vec::new(), start);
        while !paragraph[at..].trim_start().is_empty() {
            let (sentence, next) = Sentence::read(paragraph, at);
            sentences.push(sentence);
            at = next;
        }
        sentences.into_iter().rev()
    });
    if let Some(span) = last_first.take(GUESS_SENTENCES).find_map(|sentence| sentence.guess()) {
        return Found::new(text, span, "guessed");
    }
    // A response of one word is its own answer.
    let is_one_word = !text.trim_start().contains(char::is_whitespace) && text.len() <= GUESS_BYTES;
    is_one_word.then(|| Found::new(text, trim(text, 0..text.len()), "guessed"))?
}
