//! Drawing. It reads the state and asks the server for nothing.

mod browse;
mod form;
mod lists;
pub(super) mod pages;
mod parts;
mod rollouts;

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Clear, Paragraph};

use super::App;
use super::app::Overlay;
use super::keys::{self, TABS, View};
use crate::server::JobState;
use crate::text::one_line;
use parts::{BAD, wrapped};

const SMALLEST: (u16, u16) = (60, 16);

pub fn draw(frame: &mut Frame, app: &App) {
    let area = frame.area();
    if area.width < SMALLEST.0 || area.height < SMALLEST.1 {
        let notice = format!("The terminal is too small: {} × {} is the least.", SMALLEST.0, SMALLEST.1);
        return frame.render_widget(Paragraph::new(wrapped(&notice, area.width)), area);
    }
    let [top, body, bottom] =
        Layout::vertical([Constraint::Length(1), Constraint::Fill(1), Constraint::Length(1)]).areas(area);
    header(frame, top, app);
    match app.view {
        View::Browse => browse::draw(frame, body, app),
        View::Rollouts => rollouts::draw(frame, body, app),
        View::Jobs => lists::jobs(frame, body, app),
        View::Library => lists::library(frame, body, app),
    }
    match &app.overlay {
        None => footer(frame, bottom, app),
        Some(Overlay::Form(form)) => {
            form::draw(frame, body, form);
            hints(frame, bottom, "", [("enter", "run"), ("↑↓", "field"), ("→", "edit or choose"), ("esc", "cancel")]);
        }
        Some(Overlay::Page(page)) => {
            page.draw(frame, body);
            hints(frame, bottom, "", [("j k", "scroll"), ("esc", "close")]);
        }
        Some(Overlay::Filter(input)) => {
            frame.render_widget(" / ".bold(), bottom);
            form::input(
                frame,
                Rect { x: 3, width: bottom.width - 4, ..bottom },
                input,
                "wrong label:bad steps>3 … (the help lists them all)",
                true,
            );
        }
        Some(Overlay::Mark) => {
            let verdicts = [("g", "good"), ("n", "neutral"), ("b", "bad"), ("u", "unsure"), ("esc", "cancel")];
            hints(frame, bottom, &format!("Mark step {}:  ", app.browse.step()), verdicts);
        }
        Some(Overlay::ConfirmCancel(id)) => {
            hints(frame, bottom, &format!("Cancel job {id} for good?  "), [("y", "yes"), ("n", "no")])
        }
    }
    if let Some((message, failed)) = &app.message {
        let lines = wrapped(message, body.width - 2);
        let height = (lines.len() as u16).min(body.height / 2);
        let area = Rect { y: body.bottom() - height, height, ..body };
        let lines: Vec<_> = lines.into_iter().map(|line| Line::raw(format!(" {line}"))).collect();
        frame.render_widget(Clear, area);
        frame.render_widget(
            if *failed { Paragraph::new(lines).fg(BAD) } else { Paragraph::new(lines) }.reversed(),
            area,
        );
    }
}

fn header(frame: &mut Frame, area: Rect, app: &App) {
    let shown = if app.view == View::Rollouts { View::Browse } else { app.view };
    let tab = |&(key, name, view): &(char, &str, View)| {
        let span = Span::raw(format!(" {key} {name} "));
        if view == shown { span.reversed().bold() } else { span }
    };
    let tabs = Line::from_iter(TABS.iter().map(tab));
    let set = app.browse.set.as_ref().map(|set| set.name.clone());
    let place: Vec<_> = set.into_iter().chain(app.browse.labels().map(|labels| format!("labels {labels}"))).collect();
    let room = usize::from(area.width).saturating_sub(tabs.width() + 2);
    frame.render_widget(Line::raw(parts::clipped(&one_line(&place.join(" · ")), room) + " ").right_aligned(), area);
    frame.render_widget(tabs, area);
}

fn footer(frame: &mut Frame, area: Rect, app: &App) {
    let running = app.status.jobs.iter().find(|job| job.state == JobState::Running);
    let job =
        running.map(|job| format!("  ▶ {} {:.0}%", parts::clipped(&job.name, 16), 100.0 * job.progress.fraction()));
    let end =
        Line::from(vec!["?".bold(), " help  ".into(), "q".bold(), format!(" quit{} ", job.unwrap_or_default()).into()]);
    let bindings = keys::bindings(app.view).filter(|binding| !binding.word.is_empty());
    let words = bindings.map(|binding| (binding.keys.split(' ').next().unwrap_or_default(), binding.word));
    hints(frame, Rect { width: area.width - end.width() as u16, ..area }, "", words);
    frame.render_widget(end.right_aligned(), area);
}

/// As many keys with their words as fit.
fn hints<'a>(frame: &mut Frame, area: Rect, lead: &str, keys: impl IntoIterator<Item = (&'a str, &'a str)>) {
    let mut line = Line::raw(format!(" {lead}"));
    for (key, word) in keys {
        let hint = Line::from(vec![key.bold(), format!(" {word}  ").into()]);
        if line.width() + hint.width() <= area.width.into() {
            line.spans.extend(hint.spans);
        }
    }
    frame.render_widget(line, area);
}
