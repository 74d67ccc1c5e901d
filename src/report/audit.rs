//! An audit's tables.

use super::{Cell, Chart, Series, Table};
use crate::analysis::audit::{Audit, Confusion, Figure, Group, Rates};

pub fn audit_tables(audit: &Audit, judged: &str, problems: usize) -> Vec<Table> {
    vec![
        figures(audit, problems),
        confusion(audit, judged),
        by_n(audit),
        reasons(audit),
        calibration(audit),
        groups("position", "Step", &audit.by_position),
        groups("generator", "Generator", &audit.by_generator),
    ]
}

fn figures(audit: &Audit, problems: usize) -> Table {
    let cell = |figure: &Figure| {
        let show = if figure.name.ends_with("auc") || figure.name == "kappa" { Cell::ratio } else { Cell::percent };
        show(figure.estimate.ok()).or_else(figure.estimate.err().unwrap_or_default())
    };
    let row = |title: &str, all: Cell, before: Cell| {
        vec![title.into(), all.opening("differ"), before.opening("differ-before-end")]
    };
    let counts = row("Steps", Cell::count(audit.all.steps), Cell::count(audit.without_terminal.steps));
    let coverage =
        vec!["Coverage".into(), Cell::from(format!("{:.1}", 100.0 * audit.coverage)).opening("unknown"), "".into()];
    let figures = audit
        .all
        .figures
        .iter()
        .zip(&audit.without_terminal.figures)
        .map(|(all, before)| row(all.title, cell(all), cell(before)));
    let title = format!("Agreement over {problems} problems, with 95% intervals");
    Table::new(&title, &["", "All steps", "Without terminal steps"], figures.chain([counts, coverage]))
}

fn confusion(audit: &Audit, judged: &str) -> Table {
    let mut cells = audit
        .all
        .confusion
        .cells()
        .into_iter()
        .zip(Confusion::NAMES)
        .map(|(count, name)| Cell::count(count as usize).opening(name));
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
    let line = |name: &str, rate: fn(&Rates) -> Option<crate::analysis::Estimate>| {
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
