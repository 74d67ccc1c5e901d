//! Rollouts: those behind one label, grouped by answer, with the checker's reading marked in the text.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length, Percentage};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Padding, Paragraph};

use super::parts::{self, cell, clipped, framed, marked, pane, row, text_height, text_pane, wrapped};
use crate::domain::Stop;
use crate::server::protocol::Graded;
use crate::text::one_line;
use crate::tui::App;
use crate::tui::browse::window;

pub fn draw(frame: &mut Frame, area: Rect, app: &App) {
    let (title, reason) = super::browse::why(&app.browse);
    let reason = app.maths.text(&reason);
    let Some(explanation) = &app.browse.explanation else { return text_pane(frame, area, &title, &reason) };
    let step = explanation.text.as_ref().map(|text| format!("\nStep {}: {}", explanation.step, app.maths.text(text)));
    let context = app.maths.text(explanation.problem.trim()) + &step.unwrap_or_default();
    let heights = [&context, &reason].map(|text| Length(text_height(text, area.width, area.height / 4 + 1)));
    let [top, middle, bottom] = Layout::vertical([heights[0], Fill(1), heights[1]]).areas(area);
    let gold = app.maths.answer(explanation.gold.as_deref().unwrap_or("none"));
    text_pane(frame, top, &format!("From step {} · gold {gold}", explanation.step), &context);
    text_pane(frame, bottom, &title, &reason);
    let Some(rollout) = app.rollout() else {
        return text_pane(frame, middle, "Rollouts", "This step has no rollouts. h and l go to the steps around it.");
    };
    let [list, text] = Layout::horizontal([Percentage(36), Fill(1)]).areas(middle);
    draw_list(frame, list, app, rollout);
    draw_text(frame, text, app, rollout);
}

fn draw_list(frame: &mut Frame, area: Rect, app: &App, selected: &Graded) {
    let groups = app.rollout_groups();
    let inner = framed(frame, area, pane(&format!("Rollouts {}", groups.concat().len()), true));
    let (width, mut lines, mut at) = (usize::from(inner.width), Vec::new(), 0);
    // Each line's place among the rollouts.
    let (mut rows, mut count) = (Vec::new(), 0);
    for group in groups {
        rows.extend([None].into_iter().chain((count..count + group.len()).map(Some)));
        count += group.len();
        let verdict = &group[0].verdict;
        let answer = clipped(
            &app.maths.answer(verdict.answer.as_ref().map_or(verdict.outcome.name(), |answer| &answer.text)),
            width - 8,
        );
        lines.push(Line::from(vec![parts::outcome(verdict.outcome), format!(" {answer} ×{}", group.len()).bold()]));
        for Graded { index, rollout, .. } in group {
            at = if *index == selected.index { lines.len() } else { at };
            let text = cell(&format!("{index:>2} {}", one_line(&app.maths.text(&rollout.text))), width - 1);
            lines.push(row([Span::raw(text)], *index == selected.index, true));
        }
    }
    let first = window(at, lines.len(), inner.height.into()).start;
    app.targets.rows(inner, None, rows.split_off(first), app.rollout_row);
    frame.render_widget(Paragraph::new(lines.split_off(first)), inner);
}

pub fn draw_text(frame: &mut Frame, area: Rect, app: &App, Graded { index, rollout, verdict }: &Graded) {
    let (width, height) = (area.width.saturating_sub(4), usize::from(area.height.saturating_sub(2)));
    let ending = match rollout.stop {
        Stop::End => "It ended by itself",
        Stop::Prompted => "It was prompted for its answer",
        Stop::Length => "It ran out of tokens",
    };
    let facts = format!("\nRule: {}.\n{ending}: {} tokens, seed {}.", verdict.rule, rollout.tokens, rollout.seed);
    let (text, mark) =
        app.maths.marked(&rollout.text, verdict.answer.as_ref().map_or(0..0, |answer| answer.span.clone()));
    let mut lines = marked(&text, mark, width);
    lines.extend(wrapped(&facts, width).into_iter().map(Stylize::dim));
    let mut block = pane(&format!("Rollout {index} · {}", verdict.outcome), false).padding(Padding::horizontal(1));
    if lines.len() > height {
        block = block.title_bottom(Line::raw(" J K scroll ").right_aligned());
    }
    frame.render_widget(
        Paragraph::new(lines.split_off(app.scrolled(lines.len().saturating_sub(height)))).block(block),
        area,
    );
}
