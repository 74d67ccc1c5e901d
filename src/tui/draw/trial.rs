//! A what-if: the original step's rollouts and score, beside an edit's.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};
use ratatui::widgets::Paragraph;

use super::parts::{self, cell, clipped, framed, pane, row, text_height, text_pane, wrapped};
use super::rollouts::draw_text;
use crate::jobs::trial::Side;
use crate::text::one_line;
use crate::tui::App;
use crate::tui::action::Action;
use crate::tui::browse::window;
use crate::tui::trial::Trying;

pub fn draw(frame: &mut Frame, area: Rect, app: &App) {
    let Some(trying) = &app.trying else { return };
    let Some(trial) = &trying.trial else { return text_pane(frame, area, "What if", &trying.state) };
    let advice = "No labels have changed. + doubles the rollouts, and e edits the step.";
    let note = Some(&*trying.state).filter(|state| !state.is_empty()).or(trial.reading.as_deref()).unwrap_or(advice);
    let heights = [Fill(3), Fill(2), Length(text_height(note, area.width, 5))];
    let [sides, text, bottom] = Layout::vertical(heights).areas(area);
    let gold = trial.gold.as_deref().unwrap_or_default();
    text_pane(frame, bottom, &format!("What if · gold {} · {}", app.maths.answer(gold), trial.completer), note);
    let areas = Layout::horizontal(trial.sides.iter().map(|_| Fill(1))).split(sides);
    for (index, (side, area)) in trial.sides.iter().zip(areas.iter()).enumerate() {
        draw_side(frame, *area, app, trying, (index, side));
    }
    match app.rollout() {
        Some(rollout) => draw_text(frame, text, app, rollout),
        None if trying.is_running() => text_pane(frame, text, "Rollout", "The first is on its way."),
        None => text_pane(
            frame,
            text,
            "Rollout",
            "A step that states the final answer takes its outcome, with no rollouts.",
        ),
    }
}

fn draw_side(frame: &mut Frame, area: Rect, app: &App, trying: &Trying, (index, side): (usize, &Side)) {
    let name = [["Original", "Edited"], ["Original", "New"]][usize::from(trying.spec.insert)][index];
    let (focused, score) =
        (index == trying.side, side.score.map(|score| format!("scored {score:.2} ")).unwrap_or_default());
    let facts =
        Line::from(vec![" ".into(), parts::evidence(side.label), " ".into(), score.into()]).not_dim().right_aligned();
    let inner = framed(frame, area, pane(&format!("{name} step {}", side.step), focused).title_bottom(facts));
    let lines = |side: &Side| {
        wrapped(&app.maths.text(side.text.as_deref().unwrap_or("(the problem alone)")), inner.width.saturating_sub(1))
    };
    let mut step = lines(side);
    // A long step is shown from where the two differ.
    let alike = |other: &Side| lines(other).iter().zip(&step).take_while(|(other, own)| other == own).count();
    let others = trying.trial.iter().flat_map(|trial| &trial.sides).filter(|other| other.text != side.text);
    let first = others.map(alike).min().unwrap_or(0).min(step.len().saturating_sub(usize::from(inner.height / 2)));
    let step = step.split_off(first);
    let [top, list] = Layout::vertical([Length((step.len() as u16).min(inner.height / 2)), Fill(1)]).areas(inner);
    frame.render_widget(Paragraph::new(step).bold(), Rect { x: top.x + 1, width: top.width - 1, ..top });

    let (width, count) = (usize::from(list.width), side.rollouts.len());
    let line = |at: usize| match side.rollouts.get(at) {
        Some(one) => {
            let answer = one.verdict.answer.as_ref().map(|answer| app.maths.answer(&answer.text)).unwrap_or_default();
            let text =
                cell(&format!(" {} {}", cell(&answer, 6), one_line(&app.maths.text(&one.rollout.text))), width - 2);
            row([parts::outcome(one.verdict.outcome), Span::raw(text)], focused && at == trying.row, focused)
        }
        None => {
            // Its end, where the words are arriving.
            let draft = one_line(&side.drafts[at - count]);
            let start = draft.char_indices().rev().take(width.saturating_sub(4)).last().map_or(0, |(start, _)| start);
            Line::raw(clipped(&format!(" ⋯ {}", &draft[start..]), width)).dim()
        }
    };
    let shown = window(if focused { trying.row } else { 0 }, count + side.drafts.len(), list.height.into());
    frame.render_widget(Paragraph::new(Vec::from_iter(shown.clone().map(line))), list);
    match focused {
        true => app.targets.rows(list, None, shown.map(Some), trying.row),
        false => app.targets.add(area, None, &[Action::Across(1)]),
    }
}
