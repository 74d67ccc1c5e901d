//! The palette, a filter's completions, and the box in which a step is edited.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::Span;
use ratatui::widgets::{Block, Clear, Padding, Paragraph};
use tui_input::Input;

use super::lists::columns;
use super::parts::{clipped, framed, marked, pane, row};
use crate::jobs::trial::Try;
use crate::tui::App;
use crate::tui::browse::window;
use crate::tui::prompts::Prompt;

pub fn palette(frame: &mut Frame, body: Rect, app: &App, prompt: &Prompt) {
    let found = app.commands(prompt.input.value());
    let title = if found.is_empty() { "No command on this screen has those words" } else { "Commands" };
    let inner = popup(frame, body, title, found.len());
    let cells = |at: usize| vec![found[at].name.clone().into(), found[at].keys.clone().bold(), found[at].help.into()];
    columns(frame, inner, found.len(), prompt.chosen.unwrap_or(0), cells);
}

pub fn completions(frame: &mut Frame, body: Rect, app: &App, prompt: &Prompt) {
    let found = app.completions(prompt.input.value());
    if !found.is_empty() {
        let inner =
            popup(frame, Rect { width: body.width.min(64), ..body }, "tab completes · ↓ chooses", found.len().min(6));
        let kind = |at: usize| if app.saved_filters.contains(&found[at]) { "saved" } else { "" };
        let line = |at: usize| {
            let spans = [Span::raw(clipped(&found[at], usize::from(inner.width) - 8)), "  ".into(), kind(at).dim()];
            row(spans, prompt.chosen == Some(at), true)
        };
        let shown = window(prompt.chosen.unwrap_or(0), found.len(), inner.height.into());
        frame.render_widget(Paragraph::new(Vec::from_iter(shown.map(line))), inner);
    }
}

pub fn editor(frame: &mut Frame, body: Rect, input: &Input, spec: &Try) {
    let at = input.value().char_indices().nth(input.cursor()).map_or(input.value().len(), |(at, _)| at);
    let (before, after) = input.value().split_at(at);
    // The cursor is the next character in reverse, and at the end of a line a space that wrapping will not trim.
    let next = after.chars().next().filter(|c| !c.is_whitespace());
    let after =
        next.map_or_else(|| format!("\u{a0}{}", after.strip_prefix(' ').unwrap_or(after)), |_| after.to_owned());
    let cursor = at..at + after.chars().next().map_or(0, char::len_utf8);
    let mut lines = marked(&format!("{before}{after}"), cursor, body.width - 4);
    let title = if spec.insert {
        format!("A new step after step {}", spec.step)
    } else {
        format!("Step {}, edited", spec.step)
    };
    let inner = popup(frame, body, &title, lines.len().max(3));
    let at = lines.iter().position(|line| !line.spans[1].content.is_empty()).unwrap_or(0);
    let shown = lines.split_off(window(at, lines.len(), inner.height.into()).start);
    frame.render_widget(Paragraph::new(shown).block(Block::new().padding(Padding::horizontal(1))), inner);
}

/// A frame at the bottom of `body`, with room for this many rows if half the screen has it.
fn popup(frame: &mut Frame, body: Rect, title: &str, rows: usize) -> Rect {
    let height = (rows + 2).min(usize::from(body.height) / 2 + 2) as u16;
    let area = Rect { y: body.bottom() - height, height, ..body };
    frame.render_widget(Clear, area);
    framed(frame, area, pane(title, true))
}
