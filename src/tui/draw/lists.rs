//! Jobs and Library: each a list, with the selected row's details under it.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::Span;
use ratatui::widgets::{Padding, Paragraph};
use unicode_width::UnicodeWidthStr;

use super::chart;
use super::parts::{BAD, FOCUS, GOOD, UNKNOWN, cell, framed, pane, row, text_pane, wrapped};
use crate::domain::Item;
use crate::server::{Job, JobState};
use crate::tui::App;
use crate::tui::browse::window;

pub fn jobs(frame: &mut Frame, area: Rect, app: &App) {
    let Some(selected) = app.job() else {
        return text_pane(
            frame,
            area,
            "Jobs",
            "There are no jobs. Press s to sample solutions, a to label their steps, or T to train a model.",
        );
    };
    let cells = |job: &Job| {
        let colour = match job.state {
            JobState::Done => GOOD,
            JobState::Failed => BAD,
            JobState::Running => FOCUS,
            JobState::Queued | JobState::Paused | JobState::Cancelled => UNKNOWN,
        };
        let filled = (job.progress.fraction() * 10.0) as usize;
        // Not whole blocks, which in the selected row's reverse video would read as empty.
        let bar = "■".repeat(filled) + &"·".repeat(10 - filled);
        vec![
            job.id.to_string().into(),
            job.name.clone().into(),
            job.state.name().fg(colour),
            bar.fg(colour),
            job.detail().into(),
        ]
    };
    let has_curves = !app.jobs.points.is_empty();
    let most = area.height / if has_curves { 4 } else { 2 };
    let mut rest = list(frame, area, app, "Jobs", app.status.jobs.iter().map(cells).collect(), app.jobs.row, most);
    if has_curves {
        let plots;
        [plots, rest] = Layout::vertical([Fill(2), Fill(1)]).areas(rest);
        chart::curves(frame, plots, &app.jobs.points);
    }
    let title = format!("{} {} → {}", selected.kind, selected.set, selected.name);
    let inner = framed(frame, rest, pane(&title, false).padding(Padding::horizontal(1)));
    let mut lines = wrapped(&job_log(app, selected), inner.width);
    frame.render_widget(Paragraph::new(lines.split_off(lines.len().saturating_sub(inner.height.into()))), inner);
}

pub fn job_log(app: &App, job: &Job) -> String {
    let sampled = if job.counts.samples > 0 { format!("\nSo far: {}", job.counts) } else { String::new() };
    let live = (job.state == JobState::Running).then(|| format!("\n{}{sampled}", job.progress));
    app.jobs.log.join("\n") + &live.unwrap_or_default()
}

pub fn library(frame: &mut Frame, area: Rect, app: &App) {
    let cells = |item: Item| {
        vec![item.kind.word().dim(), item.name.to_owned().into(), item.size.into(), item.origin.to_string().into()]
    };
    let rest =
        list(frame, area, app, "Library", app.catalogue.items().map(cells).collect(), app.library_row, area.height / 2);
    if let Some(item) = app.item() {
        text_pane(frame, rest, item.name, &details(&item));
    }
}

/// Where it came from.
pub fn details(Item { size, origin, created, version, .. }: &Item) -> String {
    format!("{size}\nMade {} UTC by stepherd {version}\n{}", created.strftime("%F %R"), origin.settings())
}

/// Draws rows at the top of `area`, at most `most` high, and gives what is left under them.
fn list(
    frame: &mut Frame,
    area: Rect,
    app: &App,
    title: &str,
    rows: Vec<Vec<Span<'static>>>,
    selected: usize,
    most: u16,
) -> Rect {
    let [top, rest] = Layout::vertical([Length((rows.len() + 2).min(most.into()) as u16), Fill(1)]).areas(area);
    let inner = framed(frame, top, pane(&format!("{title} {}", rows.len()), true));
    let shown = columns(frame, inner, rows.len(), selected, |index| rows[index].clone());
    app.targets.rows(inner, None, shown.map(Some), selected);
    rest
}

/// Draws, in columns, those of `count` rows that fit around the selected one, and gives those.
pub fn columns(
    frame: &mut Frame,
    area: Rect,
    count: usize,
    selected: usize,
    cells: impl Fn(usize) -> Vec<Span<'static>>,
) -> std::ops::Range<usize> {
    let shown = window(selected, count, area.height.into());
    let rows = Vec::from_iter(shown.clone().map(|index| (index, cells(index))));
    let widest =
        |column: usize| rows.iter().map(|(_, cells)| cells[column].content.width()).max().unwrap_or(0).min(36) + 2;
    let line = |(index, cells): &(usize, Vec<Span>)| {
        let mut room = usize::from(area.width) - 1;
        let spans = cells.iter().enumerate().map(|(column, span)| {
            let width = if column + 1 == cells.len() { room } else { widest(column).min(room) };
            room -= width;
            Span::styled(cell(&span.content, width), span.style)
        });
        row(spans, *index == selected, true)
    };
    frame.render_widget(Paragraph::new(Vec::from_iter(rows.iter().map(line))), area);
    shown
}
