//! Review: one solution, up to the step in hand. It draws from the review's state alone, which holds no machine label.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};
use ratatui::widgets::Paragraph;

use super::parts::{clipped, framed, pane, row, text_height, text_pane, wrapped};
use crate::server::protocol::{Blind, Turn};
use crate::tui::maths::Maths;
use crate::tui::review::Review;

/// For a verdict's word, and a gap.
const VERDICT: u16 = 9;

pub fn draw(frame: &mut Frame, area: Rect, review: &Review, maths: Maths) {
    let Review { session, steps, solutions, .. } = review;
    let progress = format!("{steps} steps of {solutions} solutions reviewed");
    let Some(shown) = review.shown() else {
        let advice = match review.turn {
            Some(Turn::Searching(_)) => "Searching for the next solution. o chooses another queue.",
            Some(_) => "Nothing is left in this queue. Results (3) has the figures, and o chooses another queue.",
            None => "The next step could not be read. 2 tries again.",
        };
        return text_pane(frame, area, &progress, advice);
    };
    let asides = review.note.iter().map(|note| format!("Note for this step: {note}"));
    let asides = Vec::from_iter(shown.votes.iter().cloned().chain(asides)).join("\n");
    let height = |text: &str| if text.is_empty() { 0 } else { text_height(text, area.width, area.height / 3) };
    let text = maths.text(shown.problem.trim());
    let [problem, body, aside] =
        Layout::vertical([Length(height(&text)), Fill(1), Length(height(&asides))]).areas(area);
    let gold = shown.gold.as_ref().map_or("no gold answer".to_owned(), |gold| format!("gold {}", maths.answer(gold)));
    text_pane(frame, problem, &format!("Problem · {gold}"), &text);
    text_pane(frame, aside, "Notes", &asides);
    let queue = if session.is_random() { "random".to_owned() } else { session.queue_name() };
    let state = format!(
        "{} · {queue} · {}",
        session.reviewer.as_deref().unwrap_or_default(),
        if shown.blind { "blind" } else { "not blind" }
    );
    let block = pane(&format!("Step {} of {}", shown.step, shown.steps.len()), true)
        .title(Line::raw(format!(" {} ", clipped(&state, usize::from(area.width) - 24))).right_aligned())
        .title_bottom(Line::raw(format!(" {progress} ")).right_aligned());
    let inner = framed(frame, body, block);
    let (mut lines, start) = steps_so_far(shown, inner.width, maths);
    let last = lines.len().saturating_sub(inner.height.into());
    frame.render_widget(
        Paragraph::new(lines.split_off(last.min(start).saturating_add_signed(review.scroll).min(last))),
        inner,
    );
}

/// The lines, and the first of the step in hand. Later steps stay hidden, since how they end would sway the verdict.
fn steps_so_far(shown: &Blind, width: u16, maths: Maths) -> (Vec<Line<'static>>, usize) {
    let (mut lines, mut start, digits) = (Vec::new(), 0, shown.steps.len().to_string().len());
    for ((text, verdict), number) in shown.steps.iter().zip(&shown.verdicts).zip(1..=shown.step) {
        start = lines.len();
        for (index, part) in wrapped(&maths.text(text), width - VERDICT - digits as u16 - 3).into_iter().enumerate() {
            let (word, label) = if index == 0 {
                (verdict.map_or("", |verdict| verdict.name()), number.to_string())
            } else {
                ("", String::new())
            };
            let text = Span::raw(format!("{label:>digits$} {part}"));
            let spans =
                [format!("{word:<0$}", VERDICT.into()).dim(), if number == shown.step { text.bold() } else { text }];
            lines.push(row(spans, number == shown.step && index == 0, false));
        }
    }
    (lines, start)
}
