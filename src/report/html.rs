//! Sheets as one HTML file, with no scripts and nothing to fetch.

use anyhow::Result;
use minijinja::Environment;
use minijinja::value::Serde;
use serde_json::{Value, json};

use super::{Chart, Sheet};

/// The plot's corners in the template's SVG: left, right, top and bottom.
const PLOT: [f64; 4] = [44.0, 420.0, 12.0, 220.0];

pub fn page(sheets: &[Sheet]) -> Result<String> {
    let drawn = |sheet: &Sheet| {
        let mut value = json!(sheet);
        sheet
            .tables
            .iter()
            .enumerate()
            .for_each(|(index, table)| value["tables"][index]["chart"] = json!(table.chart.as_ref().map(place)));
        value
    };
    // The name's ending is what turns escaping on.
    let mut jinja = Environment::new();
    jinja.add_template("report.html", include_str!("../../assets/report.html"))?;
    Ok(jinja
        .get_template("report.html")?
        .render(Serde(json!({ "sheets": Vec::from_iter(sheets.iter().map(drawn)) })))?)
}

/// A chart in the SVG's coordinates.
fn place(chart: &Chart) -> Value {
    let ([left, right, top, bottom], [low, high]) = (PLOT, chart.range());
    let x = |x: f64| (left + (right - left) * x / (chart.ticks.len() - 1) as f64).round();
    let y = |y: f64| (bottom - (bottom - top) * (y - low) / (high - low)).round();
    let levels = (low as u32..=high as u32).step_by(if high - low > 20.0 { 10 } else { 5 });
    let line = |series: &super::Series| json!({ "name": series.name, "points": Vec::from_iter(series.points.iter().map(|point| [x(point.0), y(point.1)])) });
    json!({
        "across": chart.across,
        "ticks": Vec::from_iter(chart.ticks.iter().zip(0..).map(|(tick, at)| json!([x(f64::from(at)), tick]))),
        "levels": Vec::from_iter(levels.map(|level| json!([y(level.into()), level]))),
        "series": Vec::from_iter(chart.series.iter().map(line)),
    })
}
