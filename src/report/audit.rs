//! An audit's tables.

use serde_json::{Value, json};

use super::{Cell, Chart, Series, Table};
use crate::analysis::Estimate;
use crate::analysis::audit::{Audit, Confusion, Figures, Group, Metric, Rates};
use crate::text::counted;

/// One source's figures less another's.
pub struct Lead {
    pub source: String,
    pub against: String,
    pub differences: Vec<(Metric, Option<Estimate>)>,
}

impl Lead {
    pub fn to_json(&self) -> impl Iterator<Item = Value> {
        self.differences.iter().filter_map(|&(metric, difference)| {
            let Estimate { value, low, high } = difference?;
            Some(json!({
                "source": self.source, "against": self.against, "figure": metric,
                "difference": value, "low": low, "high": high,
            }))
        })
    }
}

/// A column of figures, and the cases that its cells open.
type Column<'a> = (&'a str, &'a Figures, Option<&'a str>);

/// First errors, and then steps. `first` is the audit of the first of the `sources`.
pub fn headline_tables(sources: &[(&str, &Figures)], first: &Audit, outcome_alone: Option<&Figures>) -> Vec<Table> {
    let mut columns: Vec<Column> = sources.iter().map(|&(name, figures)| (name, figures, None)).collect();
    columns[0].2 = Some("differ");
    columns.extend(outcome_alone.map(|figures| ("Outcome alone", figures, None)));
    if sources.len() == 1 {
        columns.push(("Without terminal steps", &first.without_terminal, Some("differ-before-end")));
    }

    let header: Vec<_> = [""].into_iter().chain(columns.iter().map(|(name, ..)| *name)).collect();
    let row = |title: &str, cell: &dyn Fn(&Figures) -> Cell| -> Vec<Cell> {
        let cells = columns.iter().map(|(_, figures, cases)| Cell { cases: cases.map(str::to_owned), ..cell(figures) });
        [title.into()].into_iter().chain(cells).collect()
    };
    let metric_rows = |about_first_errors: bool| {
        let metrics = first.all.metrics().filter(move |metric| metric.is_about_first_errors() == about_first_errors);
        metrics.map(|metric| row(metric.title(), &|figures| metric_cell(figures, metric)))
    };
    let solutions = row("Solutions", &|figures| Cell::count(figures.first_error_solutions));
    let steps = row("Steps", &|figures| Cell::count(figures.steps));
    let mut coverage = vec!["Coverage".into(), Cell::from(format!("{:.1}", 100.0 * first.coverage)).opening("unknown")];
    coverage.resize(header.len(), Cell::default());
    let steps_title = format!("Steps of {}, with 95% intervals", counted(first.all.problems, "problem"));
    vec![
        Table::new("First errors, with 95% intervals", &header, metric_rows(true).chain([solutions])),
        Table::new(&steps_title, &header, metric_rows(false).chain([steps, coverage])),
    ]
}

fn metric_cell(figures: &Figures, metric: Metric) -> Cell {
    let estimate = figures.get(metric);
    let show = if metric.is_percentage() { Cell::percent } else { Cell::ratio };
    show(estimate.ok()).or_else(estimate.err().unwrap_or_default())
}

/// A row for each pair, with the main figures.
pub fn leads_table(title: &str, leads: &[Lead]) -> Table {
    const SHOWN: [Metric; 3] = [Metric::FirstErrorF1, Metric::BalancedAccuracy, Metric::Auc];
    let row = |lead: &Lead| {
        let shown = lead.differences.iter().filter(|(metric, _)| SHOWN.contains(metric));
        let cells = shown.map(|&(metric, difference)| match metric.is_percentage() {
            true => Cell::points(difference),
            false => Cell::signed_ratio(difference),
        });
        [format!("{} − {}", lead.source, lead.against).into()].into_iter().chain(cells).collect()
    };
    Table::new(title, &[&["Sources"], &SHOWN.map(Metric::title)[..]].concat(), leads.iter().map(row))
}

pub fn breakdown_tables(audit: &Audit, judged: &str) -> Vec<Table> {
    vec![
        confusion(audit, judged),
        by_n(audit),
        reasons(audit),
        calibration(audit),
        groups("position", "Step", &audit.by_position),
        groups("generator", "Generator", &audit.by_generator),
    ]
}

fn confusion(audit: &Audit, judged: &str) -> Table {
    let mut cells = audit
        .all
        .confusion
        .cells()
        .into_iter()
        .zip(Confusion::NAMES)
        .map(|(count, name)| Cell::from(((10.0 * count).round() / 10.0).to_string()).opening(name));
    let rows =
        ["Truly good", "Truly bad"].map(|name| [name.into()].into_iter().chain(cells.by_ref().take(2)).collect());
    Table::new(&format!("What {judged} calls each step"), &["", "Good", "Bad"], rows)
}

const RATES: [&str; 4] = ["Steps", "Balanced", "Bad recall", "Accuracy"];

fn rates(name: String, rates: &Rates, cases: &str) -> Vec<Cell> {
    let figures = [rates.balanced_accuracy, rates.bad_recall, rates.accuracy]
        .map(|rate| Cell::percent(rate).or_else("one class"));
    let cells = [Cell::count(rates.steps)].into_iter().chain(figures).map(|cell| cell.opening(cases));
    [name.into()].into_iter().chain(cells).collect()
}

fn by_n(audit: &Audit) -> Table {
    let line = |name: &str, rate: fn(&Rates) -> Option<Estimate>| {
        let points = audit.by_n.iter().zip(0..).filter_map(|(at, x)| Some((x.into(), 100.0 * rate(&at.rates)?.value)));
        Series { name: name.to_owned(), points: points.collect() }
    };
    let series = vec![
        line("balanced", |at| at.balanced_accuracy),
        line("bad recall", |at| at.bad_recall),
        line("accuracy", |at| at.accuracy),
    ];
    let chart = Chart { across: "N".to_owned(), ticks: audit.by_n.iter().map(|at| at.n.to_string()).collect(), series };
    let rows = audit.by_n.iter().map(|at| rates(at.n.to_string(), &at.rates, "differ"));
    Table {
        chart: (audit.by_n.len() > 1).then_some(chart),
        ..Table::new("With fewer rollouts", &[&["N"], &RATES[..]].concat(), rows)
    }
}

fn reasons(audit: &Audit) -> Table {
    let mut reasons = Vec::from_iter(&audit.reasons);
    reasons.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
    let rows = reasons.into_iter().map(|(reason, &count)| {
        let count = Cell { detail: reason.meaning().to_owned(), ..Cell::count(count) };
        vec![reason.name().into(), count.opening(format!("reason:{}", reason.name()))]
    });
    Table::new("Likely reasons for disagreement", &["Reason", "Steps"], rows)
}

fn calibration(audit: &Audit) -> Table {
    let rows = audit.calibration.iter().map(|tenth| {
        let shares = [tenth.predicted, tenth.observed].map(|share| format!("{:.1}", 100.0 * share).into());
        let cells = [Cell::count(tenth.steps)]
            .into_iter()
            .chain(shares)
            .map(|cell| cell.opening(format!("tenth:{}", tenth.bin + 1)));
        [format!("{} to {}", 10 * tenth.bin, 10 * tenth.bin + 10).into()].into_iter().chain(cells).collect()
    });
    let observed = audit.calibration.iter().map(|tenth| (2.0 * tenth.predicted, 100.0 * tenth.observed));
    let series = [("calibrated", vec![(0.0, 0.0), (2.0, 100.0)]), ("truly good", observed.collect())];
    let series = series.map(|(name, points)| Series { name: name.to_owned(), points }).into();
    let chart =
        Chart { across: "predicted, %".to_owned(), ticks: ["0", "50", "100"].map(str::to_owned).into(), series };
    Table { chart: Some(chart), ..Table::new("Calibration", &["Predicted, %", "Steps", "Mean", "Truly good"], rows) }
}

fn groups(kind: &str, heading: &str, groups: &[Group]) -> Table {
    let rows = groups
        .iter()
        .filter(|_| groups.len() > 1)
        .map(|group| rates(group.name.clone(), &group.rates, &format!("{kind}:{}", group.name)));
    Table::new(&format!("By {kind}"), &[&[heading], &RATES[..]].concat(), rows)
}
