//! Compare: two candidates side by side from where they part, or every source on one solution.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Padding, Paragraph};

use super::browse::score;
use super::parts::{self, EVIDENCE, UNKNOWN, cell, clipped, framed, pane, wrapped};
use crate::domain::Candidate;
use crate::tui::App;

/// For a step's number, and a gap.
const NUMBER: usize = 4;

pub fn draw(frame: &mut Frame, area: Rect, app: &App) {
    let (Some(own), rivals) = (app.browse.solution(), app.rivals()) else { return };
    let width = usize::from(area.width) - 4;
    let (title, lines, start) = match rivals.get(app.rival % rivals.len().max(1)).filter(|_| !app.by_source) {
        Some(other) => {
            let (lines, start) = candidates(app, [own, other], width);
            (format!("This candidate, and other {} of {}", app.rival % rivals.len() + 1, rivals.len()), lines, start)
        }
        None => ("Every source on this solution".to_owned(), sources(app, own, width), 0),
    };
    let inner = framed(frame, area, pane(&title, true).padding(Padding::horizontal(1)));
    let last = lines.len().saturating_sub(inner.height.into());
    if app.scroll.get() == App::UNSCROLLED {
        app.scroll.set(start.saturating_sub(2));
    }
    frame.render_widget(Paragraph::new(Vec::from_iter(lines.into_iter().skip(app.scrolled(last)))), inner);
}

/// The lines, and the one where they part.
fn candidates(app: &App, both: [&Candidate; 2], width: usize) -> (Vec<Line<'static>>, usize) {
    let (shared, half) = (both[0].steps.shared_with(&both[1].steps), (width - 3) / 2);
    let problem = app.browse.record().map_or("", |record| record.problem.trim());
    let mut lines = wrapped(&app.maths.text(problem), width as u16);
    lines.push(Line::default());
    lines.extend((1..=shared).flat_map(|number| step(app, both[0], number, width)));
    let start = lines.len();
    let rule = if shared == 0 { " they part at once ".to_owned() } else { format!(" they part after step {shared} ") };
    lines.push(Line::raw(format!("{rule:─^width$}")).dim());
    let ending = |one: &Candidate| {
        let Some(verdict) = &one.verdict else { return Vec::new() };
        let answer =
            verdict.answer.as_ref().map_or(verdict.outcome.name().to_owned(), |answer| app.maths.answer(&answer.text));
        vec![Line::from(vec![parts::outcome(verdict.outcome), cell(&format!(" {answer}"), half - 1).bold()])]
    };
    let last = both[0].steps.len().max(both[1].steps.len());
    for [left, right] in [both.map(ending)]
        .into_iter()
        .chain((shared + 1..=last).map(|number| both.map(|one| step(app, one, number, half))))
    {
        for index in 0..left.len().max(right.len()) {
            let [left, right] = [&left, &right]
                .map(|side| side.get(index).map_or(vec![cell("", half).into()], |line| line.spans.clone()));
            lines.push(Line::from([left, vec![" │ ".dim()], right].concat()));
        }
    }
    (lines, start)
}

/// A step in lines of exactly `width` cells, with its label and score under it.
fn step(app: &App, solution: &Candidate, number: usize, width: usize) -> Vec<Line<'static>> {
    let Some(mut lines) = numbered(app, solution, number, width) else { return Vec::new() };
    let label = app
        .browse
        .labels()
        .and_then(|name| solution.labels.get(name))
        .map(|labels| parts::evidence(labels.step(number)));
    let scored = app.browse.scores().and_then(|name| step_score(solution, name, number));
    if label.is_some() || scored.is_some() {
        let rest = cell(&format!(" {}", scored.unwrap_or_default()), width - NUMBER - EVIDENCE);
        lines.push(Line::from(vec![cell("", NUMBER).into(), label.unwrap_or(cell("", EVIDENCE).into()), rest.into()]));
    }
    lines
}

fn numbered(app: &App, solution: &Candidate, number: usize, width: usize) -> Option<Vec<Line<'static>>> {
    let text = wrapped(&app.maths.text(solution.steps.iter().nth(number - 1)?), (width - NUMBER) as u16);
    let labels = [number.to_string()].into_iter().chain(std::iter::repeat(String::new()));
    Some(text.iter().zip(labels).map(|(part, label)| Line::raw(cell(&format!("{label:>3} {part}"), width))).collect())
}

/// A score of the whole solution stands at its last step.
fn step_score(solution: &Candidate, name: &str, number: usize) -> Option<String> {
    let scores = solution.scores.get(name)?;
    scores.get((number + scores.len()).checked_sub(solution.steps.len() + 1)?).map(|&value| score(value))
}

fn sources(app: &App, solution: &Candidate, width: usize) -> Vec<Line<'static>> {
    if solution.labels.is_empty() && solution.scores.is_empty() {
        return wrapped(
            "No source has labelled or scored this solution. In Browse, a annotates the set and S scores it.",
            width as u16,
        );
    }
    let (disputed, mut lines) = (Vec::from_iter(solution.disagreements()), Vec::new());
    for number in 1..=solution.steps.len() {
        lines.extend(numbered(app, solution, number, width).into_iter().flatten());
        let labels = solution.labels.iter().map(|(name, labels)| (name, parts::evidence(labels.step(number))));
        let scores = solution
            .scores
            .keys()
            .filter_map(|name| Some((name, Span::raw(cell(&step_score(solution, name, number)?, 5)))));
        let said =
            labels.chain(scores).map(|(name, value)| vec![format!("{} ", clipped(name, 20)).dim(), value, "  ".into()]);
        let mut line = Line::raw(cell("", NUMBER));
        for entry in said.chain(disputed.contains(&number).then(|| vec!["≠ they differ".fg(UNKNOWN)])) {
            if line.width() + entry.iter().map(Span::width).sum::<usize>() > width {
                lines.push(std::mem::replace(&mut line, Line::raw(cell("", NUMBER))));
            }
            line.spans.extend(entry);
        }
        lines.push(line);
    }
    lines
}
