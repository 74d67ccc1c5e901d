//! Pieces that several screens share. Users' text passes through here, and comes out printable.

use std::ops::Range;

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Padding, Paragraph};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::domain::{Label, Outcome, StepLabel};
use crate::text::{one_line, printable};

// Colour never carries a meaning alone: each has a glyph too.
pub const GOOD: Color = Color::Green;
pub const BAD: Color = Color::Red;
pub const UNKNOWN: Color = Color::Yellow;
pub const FOCUS: Color = Color::Cyan;

pub fn pane(title: &str, focused: bool) -> Block<'static> {
    let border = if focused { Style::new().fg(FOCUS) } else { Style::new().dim() };
    Block::bordered().border_style(border).title(Span::raw(format!(" {} ", one_line(title))).not_dim().bold())
}

/// Draws the frame, and gives the room inside it.
pub fn framed(frame: &mut Frame, area: Rect, block: Block) -> Rect {
    let inner = block.inner(area);
    frame.render_widget(block, area);
    inner
}

/// A pane of text. What does not fit is one key away, and the frame says so.
pub fn text_pane(frame: &mut Frame, area: Rect, title: &str, text: &str) {
    let lines = wrapped(text, area.width.saturating_sub(4));
    let mut block = pane(title, false).padding(Padding::horizontal(1));
    if lines.len() + 2 > area.height.into() {
        block = block.title_bottom(Line::raw(" z more ").right_aligned());
    }
    frame.render_widget(Paragraph::new(lines).block(block), area);
}

/// The height of a [`text_pane`] that shows it all, up to `most`.
pub fn text_height(text: &str, width: u16, most: u16) -> u16 {
    (wrapped(text, width.saturating_sub(4)).len() + 2).min(most.into()) as u16
}

pub fn wrapped(text: &str, width: u16) -> Vec<Line<'static>> {
    marked(text, 0..0, width)
}

/// Wraps `text`, with the bytes in `mark` picked out.
pub fn marked(text: &str, mark: Range<usize>, width: u16) -> Vec<Line<'static>> {
    let pieces = [text.get(..mark.start), text.get(mark.clone()), text.get(mark.end..)];
    let [before, middle, after] =
        if pieces.contains(&None) { [text, "", ""] } else { pieces.map(Option::unwrap_or_default) }.map(steady);
    let (mark, whole) = (before.len()..before.len() + middle.len(), before + &middle + &after);
    // Without hyphenation every line is a slice of the text, so it can be found in it again.
    let options = textwrap::Options::new(width.max(2).into()).word_splitter(textwrap::WordSplitter::NoHyphenation);
    let mut end = 0;
    let line = |line: std::borrow::Cow<str>| {
        let start = end + whole[end..].find(&*line).unwrap_or(0);
        end = start + line.len();
        let (from, to) = (mark.start.clamp(start, end), mark.end.clamp(start, end));
        let part = |range: Range<usize>| Span::raw(whole[range].to_owned());
        Line::from(vec![part(start..from), part(from..to).reversed().bold(), part(to..end)])
    };
    textwrap::wrap(&whole, options).into_iter().map(line).collect()
}

/// Printable, and without the selector that makes a symbol an emoji, whose width terminals do not agree on.
fn steady(text: &str) -> String {
    printable(text).replace('\u{fe0f}', "")
}

/// On one line of at most `width` cells.
pub fn clipped(text: &str, width: usize) -> String {
    let text = steady(text).replace('\n', " ");
    if text.width() <= width {
        return text;
    }
    let mut used = 1;
    let fits = |c: &char| {
        used += c.width().unwrap_or(0);
        used <= width
    };
    text.chars().take_while(fits).chain((width > 0).then_some('…')).collect()
}

/// On one line of exactly `width` cells.
pub fn cell(text: &str, width: usize) -> String {
    let text = clipped(text, width);
    format!("{text}{}", " ".repeat(width.saturating_sub(text.width())))
}

/// A list's row. The selected one has a pointer, and is in reverse video too while its pane has the focus.
pub fn row(spans: impl IntoIterator<Item = Span<'static>>, selected: bool, focused: bool) -> Line<'static> {
    let line = Line::from_iter([Span::raw(if selected { "▸" } else { " " })].into_iter().chain(spans));
    match (selected, focused) {
        (true, true) => line.reversed(),
        (true, false) => line.bold(),
        (false, _) => line,
    }
}

pub fn outcome(outcome: Outcome) -> Span<'static> {
    match outcome {
        Outcome::Correct => "✓".fg(GOOD),
        Outcome::Wrong => "✗".fg(BAD),
        Outcome::NoAnswer => "∅".fg(BAD),
        Outcome::Truncated => "…".fg(UNKNOWN),
        Outcome::Undecided => "?".fg(UNKNOWN),
    }
}

/// A label in one cell.
pub fn glyph(label: Option<Label>) -> Span<'static> {
    match label {
        None => "?".fg(UNKNOWN),
        Some(Label { hard: false, .. }) => "✗".fg(BAD),
        Some(Label { neutral: true, .. }) => "~".fg(GOOD),
        Some(_) => "✓".fg(GOOD),
    }
}

/// The cells that [`evidence`] fills.
pub const EVIDENCE: usize = 10;

/// A label with what it rests on, such as a dot for each rollout.
pub fn evidence(label: StepLabel) -> Span<'static> {
    let glyph = glyph(label.label());
    let basis = match label {
        StepLabel::Sampled(tally) if tally.total() <= 8 => {
            let dots = [("●", tally.correct), ("○", tally.decided() - tally.correct), ("?", tally.undecided)];
            dots.map(|(dot, count)| dot.repeat(count as usize)).concat()
        }
        StepLabel::Sampled(tally) | StepLabel::StoppedEarly(tally) => format!("{}/{}", tally.correct, tally.decided()),
        StepLabel::Terminal(_) => "final".to_owned(),
        StepLabel::Given(Label { inferred: true, .. }) => "inferred".to_owned(),
        StepLabel::Given(Label { soft: Some(soft), .. }) => format!("{soft:.2}"),
        StepLabel::Given(_) | StepLabel::Presumed(_) | StepLabel::Unknown => String::new(),
    };
    Span::styled(cell(&format!("{} {basis}", glyph.content), EVIDENCE), glyph.style)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_follows_its_text_through_wrapping_and_control_codes() {
        let text = "a\x1b b\n\nso it is 12 345 now";
        let lines = marked(text, 15..21, 11);
        let picked: Vec<_> = lines.iter().map(|line| line.spans[1].content.as_ref()).collect();
        assert_eq!(lines.iter().map(ToString::to_string).collect::<Vec<_>>(), ["a␛ b", "", "so it is 12", "345 now"]);
        assert_eq!(picked, ["", "", "12", "345"]);
    }

    #[test]
    fn wide_characters_are_clipped_by_their_width() {
        assert_eq!(cell("数学の問題", 6), "数学… ");
        assert_eq!([cell("❤️❤️❤️❤️", 3), cell("👩‍🔬 lab", 7)], ["❤❤…", "👩‍🔬 lab "]);
    }
}
