//! Results: a study's tables with one cell selected, and the list of that cell's cases.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Padding, Paragraph};
use unicode_width::UnicodeWidthStr;

use super::chart;
use super::lists::columns;
use super::parts::{UNKNOWN, cell, clipped, framed, pane, text_pane, wrapped};
use crate::report::{Sheet, Table};
use crate::tui::App;
use crate::tui::action::Action;
use crate::tui::mouse::Targets;
use crate::tui::results::Results;

/// From this width on, a chart stands beside the tables and not above them.
const WIDE: u16 = 130;

pub fn draw(frame: &mut Frame, area: Rect, results: &Results, targets: &Targets) {
    let title = results.studies.get(results.at).map_or("Results".to_owned(), |study| {
        format!(
            "{} · {} of {}{}",
            study.title(),
            results.at + 1,
            results.studies.len(),
            if results.is_waiting() { " …" } else { "" }
        )
    });
    let sheet = match &results.sheet {
        Some(Ok(sheet)) => sheet,
        Some(Err(error)) => return text_pane(frame, area, &title, &format!("{error}\n\nTab shows the next result.")),
        None if results.is_waiting() => return text_pane(frame, area, &title, "Working it out…"),
        None => return text_pane(frame, area, &title, "This set has no solutions yet. In Browse (1), s samples some."),
    };
    let inner = framed(frame, area, pane(&title, true).padding(Padding::horizontal(1)));
    let [mut body, status] = Layout::vertical([Fill(1), Length(1)]).areas(inner);
    let mut cells = Vec::new();
    let (lines, selected, table) = lines(sheet, results, inner.width, &mut cells);
    if let Some(chart) = table.and_then(|table| table.chart.as_ref()) {
        let plot;
        [body, plot] = match inner.width >= WIDE {
            true => Layout::horizontal([Length(82), Fill(1)]).areas(body),
            false => Layout::vertical([Fill(1), Length(body.height / 2)]).areas(body),
        };
        chart::percentages(frame, Rect { height: plot.height.min(24), ..plot }, chart);
    }
    // The selected table is kept whole where it fits.
    let (top, row, bottom) = selected;
    let first = bottom.saturating_sub(body.height.into()).min(top).max((row + 1).saturating_sub(body.height.into()));
    frame.render_widget(Paragraph::new(Vec::from_iter(lines.into_iter().skip(first))), body);
    for Place { line, across, row, column } in cells.into_iter().filter(|cell| cell.line >= first) {
        let area = Rect::new(body.x + across.start as u16, body.y + (line - first) as u16, across.len() as u16, 1);
        let go = [
            Action::Move(row as isize - results.row as isize),
            Action::Across(isize::MIN),
            Action::Across(column as isize - 1),
        ];
        let is_selected = (row, column) == (results.row, results.column());
        targets.add(area.intersection(body), None, if is_selected { &[Action::Open] } else { &go });
    }
    let detail = results.cell().map(|cell| clipped(&cell.detail, status.width.into())).unwrap_or_default();
    frame.render_widget(detail.bold(), status);
}

/// Where a cell is among the sheet's lines, and among its rows and columns.
struct Place {
    line: usize,
    across: std::ops::Range<usize>,
    row: usize,
    column: usize,
}

/// The sheet's lines, the selected table's first, selected and end lines, and that table.
fn lines<'a>(
    sheet: &'a Sheet,
    results: &Results,
    width: u16,
    cells: &mut Vec<Place>,
) -> (Vec<Line<'static>>, (usize, usize, usize), Option<&'a Table>) {
    let mut lines =
        Vec::from_iter(sheet.notes.iter().flat_map(|note| wrapped(note, width)).map(|line| line.fg(UNKNOWN)));
    let (mut rows, mut selected, mut chosen) = (0, (0, 0, 0), None);
    for table in &sheet.tables {
        let (texts, top) = (table.texts(), if rows == 0 { 0 } else { lines.len() });
        let widths = Vec::from_iter(
            (0..table.header.len())
                .map(|column| texts.iter().map(|row| row[column].width()).max().unwrap_or(0).min(32)),
        );
        lines.push(clipped(&table.title, width.into()).bold().into());
        let own = results.row.checked_sub(rows).filter(|&row| row < table.rows.len()).map(|row| row + 1);
        // Columns give way from the left, so that the selected one is on screen.
        let reach =
            |first: usize| widths[0] + widths[first..=results.column()].iter().map(|width| width + 2).sum::<usize>();
        let first = own
            .and_then(|_| (1..results.column()).find(|&first| reach(first) <= width.into()))
            .unwrap_or(own.map_or(1, |_| results.column()));
        for (index, row) in texts.iter().enumerate() {
            let mut start = widths[0] + 2;
            for column in (first..row.len()).filter(|_| index > 0) {
                cells.push(Place {
                    line: lines.len(),
                    across: start..start + widths[column],
                    row: rows + index - 1,
                    column,
                });
                start += widths[column] + 2;
            }
            let spans = [0].into_iter().chain(first..row.len()).flat_map(|column| {
                let span = Span::raw(cell(&row[column], widths[column]));
                let is_selected = own == Some(index) && column == results.column();
                [
                    if is_selected {
                        span.reversed()
                    } else if index == 0 {
                        span.dim()
                    } else {
                        span
                    },
                    "  ".into(),
                ]
            });
            lines.push(Line::from_iter(spans));
        }
        if let Some(own) = own {
            (selected, chosen) = ((top, lines.len() - texts.len() + own, lines.len()), Some(table));
        }
        rows += table.rows.len();
        lines.push(Line::default());
    }
    (lines, selected, chosen)
}

pub fn cases(frame: &mut Frame, area: Rect, app: &App) {
    let results = &app.results;
    let name = results.cell().and_then(|cell| cell.cases.as_deref()).unwrap_or_default();
    let inner = framed(frame, area, pane(&format!("{} cases of {name}", results.cases.len()), true));
    let cells = |index: usize| {
        let case = &results.cases[index];
        let step = case.place.map(|(_, step)| format!(", step {step}")).unwrap_or_default();
        vec![
            format!("problem {}{step}", case.member + 1).dim(),
            case.note.clone().into(),
            app.maths.text(&case.problem).into(),
        ]
    };
    let shown = columns(frame, inner, results.cases.len(), results.case_row, cells);
    app.targets.rows(inner, None, shown.map(Some), results.case_row);
}
