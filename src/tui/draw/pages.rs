//! Pages of text that cover the screen: the help, a prompt, and whatever is too long for its pane.

use std::cell::Cell;

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::Line;
use ratatui::widgets::{Clear, Padding, Paragraph};

use super::parts::{framed, pane, wrapped};
use super::{browse, lists};
use crate::filter;
use crate::tui::App;
use crate::tui::action::View;
use crate::tui::maths::Maths;
use crate::tui::overlay::Overlay;

pub struct Page {
    title: String,
    text: String,
    content: Content,
    /// The first line shown. Drawing brings it back within the text, since only drawing knows how that wraps.
    first: Cell<usize>,
    /// What closing the page goes back to.
    pub(in crate::tui) under: Option<Box<Overlay>>,
}

enum Content {
    Plain,
    /// Its LaTeX may be drawn.
    Maths,
    /// What follows a line's tab wraps under itself.
    Table,
}

impl Page {
    pub fn of(title: &str, text: &str) -> Self {
        Self {
            title: title.to_owned(),
            text: text.to_owned(),
            content: Content::Plain,
            first: Cell::new(0),
            under: None,
        }
    }

    pub fn end_of(title: &str, text: &str) -> Self {
        Self { first: Cell::new(usize::MAX), ..Self::of(title, text) }
    }

    pub(in crate::tui) fn over(self, under: Option<Overlay>) -> Self {
        Self { under: under.map(Box::new), ..self }
    }

    fn with_maths(title: &str, text: &str) -> Self {
        Self { content: Content::Maths, ..Self::of(title, text) }
    }

    pub fn source(&self) -> &str {
        &self.text
    }

    pub fn scroll(&mut self, by: isize) {
        self.first.set(self.first.get().saturating_add_signed(by));
    }

    fn lines(&self, width: u16, maths: Maths) -> Vec<Line<'static>> {
        let hanging = |line: &str| {
            let (head, tail) = line.split_once('\t').unwrap_or(("", line));
            let heads = [head.to_owned()].into_iter().chain(std::iter::repeat(" ".repeat(head.len())));
            let tails = wrapped(tail, width.saturating_sub(head.len() as u16));
            Vec::from_iter(heads.zip(tails).map(|(head, tail)| Line::raw(format!("{head}{tail}"))))
        };
        match self.content {
            Content::Plain => wrapped(&self.text, width),
            Content::Maths => wrapped(&maths.text(&self.text), width),
            Content::Table => self.text.lines().flat_map(hanging).collect(),
        }
    }

    pub fn draw(&self, frame: &mut Frame, area: Rect, maths: Maths) {
        let mut lines = self.lines(area.width - 4, maths);
        let height = usize::from(area.height - 2);
        self.first.set(self.first.get().min(lines.len().saturating_sub(height)));
        let place =
            format!(" {}–{} of {} ", self.first.get() + 1, lines.len().min(self.first.get() + height), lines.len());
        frame.render_widget(Clear, area);
        let inner = framed(frame, area, pane(&self.title, true).title_bottom(place).padding(Padding::horizontal(1)));
        frame.render_widget(Paragraph::new(lines.split_off(self.first.get())), inner);
    }
}

const LEGEND: &str = "\
✓ good or correct   ✗ bad or wrong   ~ neutral   ? unknown or undecided
∅ no answer   … truncated   ● a rollout that reaches the gold   ○ a miss
3/4 before a problem: correct solutions.   ▆▃▁ a solution's steps' soft labels
0.31 after a candidate's answer: its lowest step score";

pub fn help(app: &App) -> Page {
    let view = app.view;
    let keys: String = app
        .keymap
        .bindings(view)
        .map(|one| format!("{:<15} {:<18}\t{}\n", one.keys.join(" "), one.name, one.help))
        .collect();
    let filters: String =
        filter::SYNTAX.iter().map(|(example, meaning)| format!("\n{example:<23} \t{meaning}")).collect();
    let filters = if view == View::Browse { format!("\n\nFilters{filters}") } else { String::new() };
    Page { content: Content::Table, ..Page::of(&format!("Help · {view:?}"), &format!("{keys}\n{LEGEND}{filters}")) }
}

/// All that the screen's panes had to cut short.
pub fn zoom(app: &App) -> Option<Page> {
    match app.view {
        View::Jobs => app.job().map(|job| Page::end_of(&job.name, &lists::job_log(app, job))),
        View::Library => app.item().map(|item| Page::of(item.name, &lists::details(&item))),
        View::Review => app.review.shown().map(|shown| Page::with_maths("Problem", shown.problem.trim())),
        View::Results | View::Cases => {
            let sheet = app.results.sheet.as_ref()?.as_ref().ok()?;
            let settings = sheet.settings.iter().map(|(name, value)| format!("{name}: {value}"));
            Some(Page::of("Settings", &Vec::from_iter(settings).join("\n\n")))
        }
        View::Browse | View::Rollouts | View::Trial | View::Compare => {
            let (record, (title, reason)) = (app.browse.record()?, browse::why(&app.browse));
            let mut parts =
                vec![record.problem.trim().to_owned(), format!("Gold: {}", record.gold.as_deref().unwrap_or("none"))];
            if let Some(solution) = &record.candidate {
                parts.extend(solution.steps.iter().zip(1..).map(|(step, number)| format!("Step {number}: {step}")));
                parts.extend(solution.verdict.iter().map(|verdict| format!("Outcome: {verdict}")));
                parts.extend(solution.generator.iter().map(|generator| format!("Written by {generator}")));
                parts.extend(solution.reviews.iter().map(ToString::to_string));
            }
            parts.push(format!("{title}: {reason}"));
            parts.extend(record.reference.iter().map(|reference| format!("Reference: {reference}")));
            parts.extend(record.metadata.iter().map(|(key, value)| format!("{key}: {value}")));
            Some(Page::with_maths(&record.id().to_string(), &parts.join("\n\n")))
        }
    }
}
