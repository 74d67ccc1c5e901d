//! Jobs and Library: each a list, with the selected row's details under it.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::Span;
use ratatui::widgets::{Padding, Paragraph};
use unicode_width::UnicodeWidthStr;

use super::parts::{BAD, FOCUS, GOOD, UNKNOWN, cell, framed, pane, row, text_pane, wrapped};
use crate::domain::{Origin, Precision};
use crate::server::{Job, JobState};
use crate::tui::App;
use crate::tui::app::Item;
use crate::tui::browse::window;

pub fn jobs(frame: &mut Frame, area: Rect, app: &App) {
    let Some(selected) = app.job() else {
        return text_pane(
            frame,
            area,
            "Jobs",
            "There are no jobs. Press s to sample solutions, or a to label their steps.",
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
        let bar = "█".repeat(filled) + &"░".repeat(10 - filled);
        vec![
            job.id.to_string().into(),
            job.name.clone().into(),
            job.state.name().fg(colour),
            bar.fg(colour),
            job.detail().into(),
        ]
    };
    let rest = list(frame, area, "Jobs", app.status.jobs.iter().map(cells).collect(), app.job_row);
    let title = format!("{} {} → {}", selected.kind, selected.set, selected.name);
    let inner = framed(frame, rest, pane(&title, false).padding(Padding::horizontal(1)));
    let mut lines = wrapped(&job_log(app, selected), inner.width);
    frame.render_widget(Paragraph::new(lines.split_off(lines.len().saturating_sub(inner.height.into()))), inner);
}

pub fn job_log(app: &App, job: &Job) -> String {
    let live = (job.state == JobState::Running).then(|| format!("\n\n{}\nSo far: {}", job.progress, job.counts));
    app.log.join("\n") + &live.unwrap_or_default()
}

pub fn library(frame: &mut Frame, area: Rect, app: &App) {
    let cells = |item: Item| {
        let (kind, name, size, origin) = match item {
            Item::Set(set) => ("set", &set.name, set.size(), &set.origin),
            Item::Source(kind, source) => {
                (kind, &source.name, format!("{} solutions", source.solutions), &source.origin)
            }
        };
        vec![kind.dim(), name.clone().into(), size.into(), origin.to_string().into()]
    };
    let rest = list(frame, area, "Library", app.items().map(cells).collect(), app.library_row);
    if let Some((name, details)) = details(app) {
        text_pane(frame, rest, name, &details);
    }
}

/// The selected item's name, and where it came from.
pub fn details(app: &App) -> Option<(&str, String)> {
    let (name, size, origin, created, version) = match app.items().nth(app.library_row)? {
        Item::Set(set) => {
            (&set.name, format!("{}, {} steps", set.size(), set.steps), &set.origin, set.created, &set.version)
        }
        Item::Source(_, one) => (
            &one.name,
            format!("{} solutions, revision {}", one.solutions, one.revision),
            &one.origin,
            one.created,
            &one.version,
        ),
    };
    let mut text = format!("{size}\n{origin}\nMade {} UTC by stepherd {version}", created.strftime("%F %R"));
    if let Origin::Generated { sampler, .. } | Origin::Rollouts { sampler, .. } = origin {
        let (decoding, precision) = (sampler.decoding, sampler.precision.map_or("", Precision::name));
        text += &format!(
            "\nTemperature {}, top-p {}, at most {} tokens, seed {}\nModel fingerprint {}, {} {precision}\n\n{}",
            decoding.temperature,
            decoding.top_p,
            decoding.max_tokens,
            sampler.seed,
            sampler.fingerprint,
            sampler.device,
            sampler.frame.prompt("{problem}", "{steps}"),
        );
    }
    Some((name, text))
}

/// Draws rows in columns at the top of `area`, and gives what is left under them.
fn list(frame: &mut Frame, area: Rect, title: &str, rows: Vec<Vec<Span<'static>>>, selected: usize) -> Rect {
    let height = (rows.len() + 2).min(usize::from(area.height) / 2);
    let [top, rest] = Layout::vertical([Length(height as u16), Fill(1)]).areas(area);
    let inner = framed(frame, top, pane(&format!("{title} {}", rows.len()), true));
    let widest = |column: usize| rows.iter().map(|cells| cells[column].content.width()).max().unwrap_or(0).min(36) + 2;
    let line = |index: usize| {
        let mut room = usize::from(inner.width) - 1;
        let spans = rows[index].iter().enumerate().map(|(column, span)| {
            let width = if column + 1 == rows[index].len() { room } else { widest(column).min(room) };
            room -= width;
            Span::styled(cell(&span.content, width), span.style)
        });
        row(spans, index == selected, true)
    };
    frame.render_widget(
        Paragraph::new(window(selected, rows.len(), inner.height.into()).map(line).collect::<Vec<_>>()),
        inner,
    );
    rest
}
