//! A form, with the command that it stands for.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length, Max};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::Span;
use ratatui::widgets::{Clear, Padding, Paragraph};
use tui_input::Input;

use super::parts::{BAD, FOCUS, cell, clipped, framed, pane, row, wrapped};
use crate::text::printable;
use crate::tui::browse::window;
use crate::tui::form::Form;

const LABEL: u16 = 17;

pub fn draw(frame: &mut Frame, area: Rect, form: &Form) {
    let width = area.width.min(90);
    if width == area.width {
        frame.render_widget(Clear, area);
    }
    frame.buffer_mut().set_style(area, Style::new().dim());
    let help =
        form.fields.get(form.focus).map_or("Press enter to run it.".to_owned(), |field| match &field.choices[..] {
            [] => field.help.clone(),
            choices => format!("{} ({})", field.help, choices.join(", ")),
        });
    let mut notes: Vec<_> = match (form.progress(), &form.error) {
        (Some(progress), _) => {
            wrapped(&format!("Running… {progress}"), width - 4).into_iter().map(|line| line.fg(FOCUS)).collect()
        }
        (None, Some(error)) => wrapped(error, width - 4).into_iter().map(|line| line.fg(BAD).bold()).collect(),
        (None, None) => wrapped(help.trim(), width - 4).into_iter().map(Stylize::dim).collect(),
    };
    notes.resize(notes.len().max(2), Default::default());
    notes.extend(wrapped(&format!("$ {}", form.command_line()), width - 4));

    let area = area.centered(Length(width), Max((form.fields.len() + notes.len() + 3) as u16));
    frame.render_widget(Clear, area);
    let inner = framed(frame, area, pane(form.command, true).padding(Padding::horizontal(1)));
    let notes_height = (notes.len() as u16).min(inner.height - 1 - form.fields.len().min(2) as u16);
    let [fields, _, bottom] = Layout::vertical([Fill(1), Length(1), Length(notes_height)]).areas(inner);
    frame.render_widget(Paragraph::new(notes), bottom);
    for (index, line) in window(form.focus, form.fields.len(), fields.height.into()).zip(fields.rows()) {
        let (field, focused) = (&form.fields[index], index == form.focus);
        let [label, value] = Layout::horizontal([Length(LABEL), Fill(1)]).areas(line);
        frame.render_widget(row([Span::raw(cell(&field.label, usize::from(LABEL) - 1))], focused, false), label);
        input(frame, value, &field.input, &field.suggestion, focused);
    }
}

/// A line of typed text, or while there is none, `suggestion`.
pub fn input(frame: &mut Frame, area: Rect, input: &Input, suggestion: &str, focused: bool) {
    let scroll = input.visual_scroll(usize::from(area.width) - 1);
    match input.value() {
        "" => frame.render_widget(clipped(suggestion, area.width.into()).italic().dim(), area),
        typed => frame.render_widget(Paragraph::new(printable(typed)).scroll((0, scroll as u16)), area),
    }
    if focused {
        frame.set_cursor_position((area.x + (input.visual_cursor() - scroll) as u16, area.y));
    }
}
