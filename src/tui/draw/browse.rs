//! Browse: problems, candidates and steps, with the reason for the selected step's label.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length, Percentage};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};
use ratatui::widgets::Paragraph;

use super::parts::{self, EVIDENCE, cell, framed, pane, row, text_height, text_pane, wrapped};
use crate::domain::{Candidate, HUMAN, Label, StepLabel, human_labels};
use crate::text::{one_line, word};
use crate::tui::App;
use crate::tui::browse::{Browse, Pane, lowest, window};

/// From this width on, the two lists stand side by side.
const WIDE: u16 = 130;
/// The cells of a column of scores, and of the user's own marks.
const SCORE: usize = 6;
const MARK: usize = 3;

pub fn draw(frame: &mut Frame, area: Rect, app: &App) {
    let browse = &app.browse;
    let [problems, candidates, right] = if area.width >= WIDE {
        Layout::horizontal([Percentage(26), Length(28), Fill(1)]).areas(area)
    } else {
        let [left, right] = Layout::horizontal([Percentage(32), Fill(1)]).areas(area);
        let rows = (browse.records.len().max(1) + 2).min(usize::from(area.height) / 2);
        let [problems, candidates] = Layout::vertical([Fill(1), Length(rows as u16)]).areas(left);
        [problems, candidates, right]
    };
    draw_problems(frame, problems, app);
    draw_candidates(frame, candidates, app);
    let Some(record) = browse.record() else {
        let advice = match &browse.search {
            _ if browse.is_searching() => "Searching. Esc stops.",
            Some(_) => "Nothing matches. / changes the filter, and esc clears it.",
            None if browse.set.is_none() => "There are no sets. In Library (5), i imports a file.",
            None => "This set has no problems yet. Jobs (4) shows how they are coming.",
        };
        return text_pane(frame, right, "Problem", advice);
    };
    let ((title, reason), text) = (why(browse), app.maths.text(record.problem.trim()));
    let reason = app.maths.text(&reason);
    let problem_height = text_height(&text, right.width, right.height / 3);
    // At least a few lines, so that the steps do not jump as the selection moves.
    let why_height = text_height(&reason, right.width, right.height / 3).max(6.min(right.height / 3));
    let [problem, steps, reasons] =
        Layout::vertical([Length(problem_height), Fill(1), Length(why_height)]).areas(right);
    let gold =
        record.gold.as_ref().map_or("no gold answer".to_owned(), |gold| format!("gold {}", app.maths.answer(gold)));
    let number = browse.member(browse.problem).unwrap_or(0) + 1;
    text_pane(frame, problem, &format!("Problem {number} · {gold}"), &text);
    match &record.candidate {
        Some(solution) => draw_steps(frame, steps, app, solution),
        None => text_pane(
            frame,
            steps,
            "Worked solution",
            &app.maths.text(record.reference.as_deref().map_or("The problem came with none.", str::trim)),
        ),
    }
    text_pane(frame, reasons, &title, &reason);
}

/// A title, and the reason for the selected step's label or what to do to get one.
pub fn why(browse: &Browse) -> (String, String) {
    let advice = match (&browse.explanation, browse.solution(), browse.labels()) {
        (Some(found), ..) => {
            // This entry's own label: a file may have said something else of a repeat.
            let word = browse.labelling().map_or("unknown", |labels| labels.step(found.step).word());
            return (format!("Why step {} is {word}", found.step), found.why.join(" "));
        }
        (None, None, _) => "This problem has no solutions to label. Press s to sample some.".to_owned(),
        (None, Some(_), Some(labels)) => {
            format!("{labels} has not labelled this solution. L shows other labels, and a annotates.")
        }
        (None, Some(_), None) => "This solution has no labels. Press a to annotate the set.".to_owned(),
    };
    ("Why".to_owned(), advice)
}

fn draw_problems(frame: &mut Frame, area: Rect, app: &App) {
    let browse = &app.browse;
    let (count, focused) = (browse.problems(), browse.pane == Pane::Problems);
    let looking = match (&browse.search, &browse.set) {
        (Some(search), Some(set)) if browse.is_searching() => format!("… {}%", 100 * search.looked / set.problems),
        _ if browse.jump.is_some() => " · looking…".to_owned(),
        _ => String::new(),
    };
    let sort = browse.sort().map(|sort| format!(" by {}", word(&sort))).unwrap_or_default();
    let mut block = pane(&format!("Problems {count}{looking}{sort}"), focused);
    if let Some(filter) = browse.filter() {
        block = block.title_bottom(format!(" / {} ", one_line(&filter.to_string())));
    }
    let inner = framed(frame, area, block);
    let shown = window(browse.problem, count, inner.height.into());
    app.targets.rows(inner, Some(Pane::Problems), shown.clone().map(Some), browse.problem);
    // A row that is still to be read keeps its place, and is blank.
    let summaries =
        Vec::from_iter(shown.map(|index| (index, browse.member(index).and_then(|at| browse.summaries.get(&at)))));
    let scores = summaries.iter().map(|(_, summary)| match summary.map(|one| (one.correct, one.solutions)) {
        None | Some((_, 0)) => String::new(),
        Some((Some(correct), solutions)) => format!("{correct}/{solutions} "),
        Some((None, solutions)) => format!("?/{solutions} "),
    });
    let width = scores.clone().map(|score| score.len()).max().unwrap_or(0);
    let lines = summaries.iter().zip(scores).map(|((index, summary), score)| {
        let text = one_line(&app.maths.text(summary.map_or("", |summary| &summary.text)));
        row(
            [Span::raw(cell(&format!("{score:>width$}{text}"), usize::from(inner.width) - 1))],
            *index == browse.problem,
            focused,
        )
    });
    frame.render_widget(Paragraph::new(lines.collect::<Vec<_>>()), inner);
}

fn draw_candidates(frame: &mut Frame, area: Rect, app: &App) {
    let browse = &app.browse;
    let solutions: Vec<_> = browse.records.iter().filter_map(|record| record.candidate.as_ref()).collect();
    let focused = browse.pane == Pane::Candidates;
    let order = browse.order.as_ref().map(|order| format!(" by {order}")).unwrap_or_default();
    let (inner, scores) =
        (framed(frame, area, pane(&format!("Candidates {}{order}", solutions.len()), focused)), browse.scores());
    let line = |index: usize| {
        let (solution, room) = (solutions[index], usize::from(inner.width).saturating_sub(4));
        let verdict = solution.verdict.as_ref();
        let answer = verdict
            .and_then(|verdict| verdict.answer.as_ref())
            .map(|answer| app.maths.answer(&answer.text))
            .unwrap_or_default();
        let labels = browse.labels().and_then(|name| solution.labels.get(name));
        let bars = labels.into_iter().flat_map(|labels| labels.labels()).map(bar);
        let spans = [
            verdict.map_or(" ".into(), |verdict| parts::outcome(verdict.outcome)),
            format!(" {} ", cell(&answer, room / if scores.is_some() { 3 } else { 2 })).into(),
            scores
                .map(|name| cell(&lowest(solution, name).map(score).unwrap_or_default(), 5))
                .unwrap_or_default()
                .into(),
        ];
        row(spans.into_iter().chain(bars), index == browse.candidate, focused)
    };
    let shown = window(browse.candidate, solutions.len(), inner.height.into());
    app.targets.rows(inner, Some(Pane::Candidates), shown.clone().map(Some), browse.candidate);
    frame.render_widget(Paragraph::new(Vec::from_iter(shown.map(line))), inner);
}

pub fn score(score: f64) -> String {
    format!("{score:.*}", if (0.0..10.0).contains(&score) { 2 } else { 1 })
}

/// A step as a bar as high as its soft label. Only a bad step gets the lowest.
fn bar(label: Option<Label>) -> Span<'static> {
    let glyph = parts::glyph(label);
    let Some(label) = label else { return glyph };
    let height = if label.hard { (label.soft.unwrap_or(1.0) * 7.0).ceil().clamp(1.0, 7.0) as usize } else { 0 };
    Span::styled(["▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"][height], glyph.style)
}

fn draw_steps(frame: &mut Frame, area: Rect, app: &App, solution: &Candidate) {
    let (browse, count) = (&app.browse, solution.steps.len());
    let (focused, labels) = (browse.pane == Pane::Steps, browse.labelling());
    let own: Vec<_> = solution.reviews.iter().filter(|review| review.reviewer == app.reviewer).cloned().collect();
    let marks = human_labels(&own, count);
    // Other sources get a column each while the text keeps most of the width.
    let others = solution.labels.iter().filter(|(name, _)| *name != HUMAN && Some(name.as_str()) != browse.labels());
    let mut columns: Vec<(&str, Vec<Span>)> = Vec::new();
    for (name, scores) in &solution.scores {
        let unscored = std::iter::repeat_n(Span::raw(""), count.saturating_sub(scores.len()));
        columns.push((name, unscored.chain(scores.iter().map(|&value| Span::raw(score(value)))).collect()));
    }
    columns.extend(others.map(|(name, labels)| (name.as_str(), labels.labels().map(parts::glyph).collect())));
    columns.retain(|(name, _)| browse.shows(name));
    columns.truncate(usize::from(area.width).saturating_sub(44) / (SCORE + 1));

    let names: String = columns.iter().map(|(name, _)| cell(name, SCORE) + " ").collect();
    let heading = format!(" {} {names}you ", cell(browse.labels().unwrap_or_default(), EVIDENCE));
    let id = browse.solution_id().unwrap_or_default();
    let inner =
        framed(frame, area, pane(&format!("Steps · {}", &id[..10]), focused).title(Line::raw(heading).right_aligned()));
    let digits = count.to_string().len();
    let width = usize::from(inner.width).saturating_sub(digits + 5 + EVIDENCE + columns.len() * (SCORE + 1) + MARK);
    let (mut lines, mut numbers, mut selected) = (Vec::new(), Vec::new(), 0..0);
    for (number, text) in ["(the problem alone)"].into_iter().chain(solution.steps.iter()).enumerate() {
        let start = lines.len();
        for (index, part) in wrapped(&app.maths.text(text), width as u16).into_iter().enumerate() {
            let label = if index == 0 { number.to_string() } else { String::new() };
            let text = Span::raw(format!("{label:>digits$} {} ", cell(&part.to_string(), width)));
            let mut spans = vec![if number == 0 { text.dim() } else { text }];
            if index == 0 {
                let step =
                    labels.map(|labels| labels.step(number)).filter(|step| number > 0 || *step != StepLabel::Unknown);
                spans.push(step.map_or(cell("", EVIDENCE).into(), parts::evidence));
                let values =
                    columns.iter().map(|(_, values)| values.get(number.wrapping_sub(1)).cloned().unwrap_or_default());
                spans
                    .extend(values.map(|value| Span::styled(format!(" {}", cell(&value.content, SCORE)), value.style)));
                let mark =
                    own.iter().any(|review| review.step == number).then(|| parts::glyph(marks.step(number).label()));
                spans.extend(["  ".into(), mark.unwrap_or(" ".into()), "  ".into()]);
            }
            lines.push(row(spans, number == browse.step() && index == 0, focused));
            numbers.push(Some(number));
        }
        if number == browse.step() {
            selected = start..lines.len();
        }
    }
    let first = window((selected.start + selected.end) / 2, lines.len(), inner.height.into()).start.min(selected.start);
    let last = lines.len().saturating_sub(inner.height.into());
    let first = first + app.scrolled(last.saturating_sub(first));
    if selected.end > first + usize::from(inner.height) {
        frame.render_widget(Line::raw(" J K scroll ").right_aligned(), Rect { y: inner.bottom(), height: 1, ..inner });
    }
    app.targets.rows(inner, Some(Pane::Steps), numbers.split_off(first), browse.step());
    frame.render_widget(Paragraph::new(lines.split_off(first)), inner);
}
