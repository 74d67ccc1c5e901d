//! Line charts: a study's, and a training job's curves.

use std::collections::BTreeSet;

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::symbols::Marker;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Axis, Chart, Dataset, GraphType, Paragraph};

use super::parts::{clipped, framed, pane};
use crate::domain::Point;
use crate::report;

const COLOURS: [Color; 6] = [Color::DarkGray, Color::Cyan, Color::Yellow, Color::Magenta, Color::Green, Color::Blue];
const VALIDATION: &str = "validation ";
/// The curves that are drawn, in order.
const CURVES: [&str; 8] = ["loss", "auc", "reward", "accuracy", "kl", "entropy", "length", "steps"];

/// The legend is in the order in which the lines end, with their last values, so it does not rest on colour.
pub fn percentages(frame: &mut Frame, area: Rect, chart: &report::Chart) {
    let [plot, legend] = Layout::horizontal([Fill(1), Length(24)]).spacing(1).areas(area);
    let coloured = || chart.series.iter().zip(COLOURS.iter().cycle());
    let lines = coloured().map(|(series, &colour)| line(&series.points, colour));
    let across = Axis::default()
        .bounds([0.0, (chart.ticks.len() - 1) as f64])
        .labels(chart.ticks.clone())
        .title(chart.across.clone());
    frame.render_widget(Chart::new(lines.collect()).x_axis(across.dim()).y_axis(upward(chart.range(), 0)), plot);
    let mut ends = Vec::from_iter(
        coloured().filter_map(|(series, colour)| Some((series.points.last()?.1, &series.name, *colour))),
    );
    ends.sort_by(|a, b| b.0.total_cmp(&a.0));
    let entry = |(end, name, colour): (f64, &String, Color)| {
        Line::from(vec![format!("━ {end:>5.1} ").fg(colour), clipped(name, 16).into()])
    };
    frame.render_widget(Paragraph::new(Vec::from_iter(ends.into_iter().map(entry))), legend);
}

/// A small chart for each curve, with its validation curve on the same axes.
pub fn curves(frame: &mut Frame, area: Rect, points: &[Point]) {
    let present = BTreeSet::from_iter(
        points.iter().flat_map(|point| point.values.keys()).map(|name| name.trim_start_matches(VALIDATION)),
    );
    let names = Vec::from_iter(CURVES.into_iter().filter(|name| present.contains(name)));
    let rows = Vec::from_iter(names.chunks(if area.width >= 150 && area.height < 20 { 6 } else { 3 }));
    for (names, area) in rows.iter().zip(Layout::vertical(rows.iter().map(|_| Fill(1))).split(area).iter()) {
        for (name, area) in names.iter().zip(Layout::horizontal(names.iter().map(|_| Fill(1))).split(*area).iter()) {
            curve(frame, *area, name, points);
        }
    }
}

fn curve(frame: &mut Frame, area: Rect, name: &str, points: &[Point]) {
    let [own, held_out] = [name.to_owned(), format!("{VALIDATION}{name}")].map(|name| {
        let all = Vec::from_iter(
            points.iter().filter_map(|point| Some((f64::from(point.update), *point.values.get(&name)?))),
        );
        // One batch's value is mostly noise, so each point drawn is a mean over a few cells' width.
        let mean = |run: &[(f64, f64)]| {
            run.iter().fold((0.0, 0.0), |sum, one| (sum.0 + one.0 / run.len() as f64, sum.1 + one.1 / run.len() as f64))
        };
        Vec::from_iter(all.chunks(all.len().div_ceil(usize::from(area.width / 2).max(1)).max(1)).map(mean))
    });
    let values = || own.iter().chain(&held_out).map(|point| point.1);
    let range = [values().fold(f64::MAX, f64::min), values().fold(f64::MIN, f64::max)];
    let places = if range[1] >= 10.0 { 0 } else { 2 };
    let mut title = name.to_owned();
    title.extend(own.last().map(|point| format!(" {:.places$}", point.1)));
    title.extend(held_out.last().map(|point| format!(" • val {:.places$}", point.1)));
    let (inner, last) = (framed(frame, area, pane(&title, false)), points.last().map_or(1, |point| point.update));
    let dots =
        Dataset::default().marker(Marker::Dot).graph_type(GraphType::Scatter).style(Color::Yellow).data(&held_out);
    let across = Axis::default().bounds([1.0, f64::from(last.max(2))]).labels(if inner.height > 5 {
        vec!["1".to_owned(), last.to_string()]
    } else {
        Vec::new()
    });
    let range = if range[0] < range[1] { range } else { [range[0] - 0.01, range[1] + 0.01] };
    frame.render_widget(
        Chart::new(vec![line(&own, Color::Cyan), dots]).x_axis(across.dim()).y_axis(upward(range, places)),
        inner,
    );
}

fn line(points: &[(f64, f64)], colour: Color) -> Dataset<'_> {
    Dataset::default().marker(Marker::Braille).graph_type(GraphType::Line).style(Style::new().fg(colour)).data(points)
}

fn upward(range: [f64; 2], places: usize) -> Axis<'static> {
    Axis::default().bounds(range).labels(range.map(|end| Span::raw(format!("{end:.places$}")))).dim()
}
