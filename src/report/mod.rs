//! Results as tables and charts, and those as text, Markdown, CSV, LaTeX or HTML. The workbench draws the same sheets.

mod audit;
mod html;
mod markup;

use serde::{Deserialize, Serialize};

pub use audit::{Lead, breakdown_tables, headline_tables, leads_table};
pub use markup::{Format, columns};

use crate::analysis::Estimate;

/// One study's results.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Sheet {
    pub title: String,
    pub notes: Vec<String>,
    pub tables: Vec<Table>,
    /// What the figures came from, by name.
    pub settings: Vec<(String, String)>,
}

impl Sheet {
    /// Without those tables that have no rows.
    pub fn new(title: String, notes: Vec<String>, mut tables: Vec<Table>, settings: Vec<(String, String)>) -> Self {
        tables.retain(|table| !table.rows.is_empty());
        Self { title, notes, tables, settings }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub title: String,
    pub header: Vec<String>,
    /// Each starts with its name.
    pub rows: Vec<Vec<Cell>>,
    pub chart: Option<Chart>,
}

impl Table {
    pub fn new(title: &str, header: &[&str], rows: impl IntoIterator<Item = Vec<Cell>>) -> Self {
        let header = header.iter().map(|&name| name.to_owned()).collect();
        Self { title: title.to_owned(), header, rows: rows.into_iter().collect(), chart: None }
    }

    /// The header and the rows, as they are shown.
    pub fn texts(&self) -> Vec<Vec<String>> {
        [self.header.clone()]
            .into_iter()
            .chain(self.rows.iter().map(|row| row.iter().map(Cell::full).collect()))
            .collect()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Cell {
    pub text: String,
    /// Empty where there is none.
    pub interval: String,
    /// More about it, for where there is room.
    pub detail: String,
    /// The name of the cases that it counts.
    pub cases: Option<String>,
}

impl<T: Into<String>> From<T> for Cell {
    fn from(text: T) -> Self {
        Self { text: text.into(), ..Self::default() }
    }
}

impl Cell {
    const NONE: &str = "none";

    pub fn count(count: usize) -> Self {
        count.to_string().into()
    }

    pub fn percent(estimate: Option<Estimate>) -> Self {
        Self::of(estimate, |value| format!("{:.1}", 100.0 * value))
    }

    /// A difference of two percentages.
    pub fn points(estimate: Option<Estimate>) -> Self {
        Self::of(estimate, |value| format!("{:+.1}", 100.0 * value))
    }

    pub fn ratio(estimate: Option<Estimate>) -> Self {
        Self::of(estimate, |value| format!("{value:.3}"))
    }

    /// A difference of two ratios.
    pub fn signed_ratio(estimate: Option<Estimate>) -> Self {
        Self::of(estimate, |value| format!("{value:+.3}"))
    }

    fn of(estimate: Option<Estimate>, show: fn(f64) -> String) -> Self {
        let interval = estimate
            .and_then(|estimate| estimate.interval())
            .map(|[low, high]| format!("[{}, {}]", show(low), show(high)));
        Self {
            interval: interval.unwrap_or_default(),
            ..estimate.map_or(Self::NONE.to_owned(), |estimate| show(estimate.value)).into()
        }
    }

    /// Says why, if there is no number.
    pub fn or_else(self, reason: &str) -> Self {
        if self.text == Self::NONE { Self { text: reason.to_owned(), ..self } } else { self }
    }

    pub fn opening(self, cases: impl Into<String>) -> Self {
        Self { cases: Some(cases.into()), ..self }
    }

    pub fn full(&self) -> String {
        format!("{} {}", self.text, self.interval).trim_end().to_owned()
    }
}

/// Lines of percentages.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Chart {
    /// What runs across it, and its values at 0, 1, 2 and so on.
    pub across: String,
    pub ticks: Vec<String>,
    pub series: Vec<Series>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Series {
    pub name: String,
    pub points: Vec<(f64, f64)>,
}

impl Chart {
    /// The multiples of ten that its points lie between.
    pub fn range(&self) -> [f64; 2] {
        let values = || self.series.iter().flat_map(|series| &series.points).map(|point| point.1 / 10.0);
        let low = values().fold(9.0, f64::min).floor();
        [10.0 * low, 10.0 * values().fold(low + 1.0, f64::max).ceil()]
    }
}
