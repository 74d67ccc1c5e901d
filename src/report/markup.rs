//! Sheets in plain formats. Names in them are users' text, so each format's own characters are escaped.

use anyhow::Result;
use unicode_width::UnicodeWidthStr;

use super::{Sheet, Table};
use crate::formats::guard;
use crate::text::{one_line, printable};

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    #[value(alias = "md")]
    Markdown,
    Csv,
    #[value(alias = "tex")]
    Latex,
    /// One file, with the charts and the settings
    Html,
}

impl Format {
    pub fn render(self, sheets: &[Sheet]) -> Result<String> {
        let each = |sheet: fn(&Sheet) -> String| Vec::from_iter(sheets.iter().map(sheet)).join("\n");
        let rendered = match self {
            Self::Text => each(text),
            Self::Markdown => each(markdown),
            Self::Latex => each(latex),
            Self::Csv => csv(sheets)?,
            Self::Html => super::html::page(sheets)?,
        };
        // No format's own markup has a control code, so any that is here came from users' text.
        Ok(printable(&rendered))
    }
}

/// Rows in aligned columns.
pub fn columns(rows: &[Vec<String>]) -> String {
    let count = rows.iter().map(Vec::len).max().unwrap_or(0);
    let widths = Vec::from_iter(
        (0..count)
            .map(|column| rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.width()).max().unwrap_or(0)),
    );
    let padded = |(cell, width): (&String, &usize)| format!("{cell}{}", " ".repeat(width + 2 - cell.width()));
    rows.iter()
        .map(|row| row.iter().zip(&widths).map(padded).collect::<String>().trim_end().to_owned() + "\n")
        .collect()
}

/// With each cell on one line, and its indent kept.
fn escaped(table: &Table, escape: fn(&str) -> String) -> Vec<Vec<String>> {
    let cell = |cell: &String| if cell.starts_with("  ") { "  " } else { "" }.to_owned() + &escape(&one_line(cell));
    table.texts().iter().map(|row| row.iter().map(cell).collect()).collect()
}

fn text(sheet: &Sheet) -> String {
    let tables =
        sheet.tables.iter().map(|table| format!("\n{}\n{}", table.title, columns(&escaped(table, str::to_owned))));
    let notes = sheet.notes.iter().map(|note| format!("{note}\n")).collect::<String>();
    format!("{}\n{notes}{}", sheet.title, tables.collect::<String>())
}

fn markdown(sheet: &Sheet) -> String {
    fn escape(text: &str) -> String {
        text.chars().flat_map(|c| r"\`*_<>|&~$(".contains(c).then_some('\\').into_iter().chain([c])).collect()
    }
    let table = |table: &Table| {
        let mut rows = escaped(table, escape);
        rows.insert(1, vec!["---".to_owned(); table.header.len()]);
        let lines: String = rows.iter().map(|row| format!("| {} |\n", row.join(" | "))).collect();
        format!("\n### {}\n\n{lines}", escape(&table.title))
    };
    let notes: String = sheet.notes.iter().map(|note| format!("\n{}\n", escape(note))).collect();
    format!("## {}\n{notes}{}", escape(&sheet.title), sheet.tables.iter().map(table).collect::<String>())
}

fn latex(sheet: &Sheet) -> String {
    fn escape(text: &str) -> String {
        let spelled = |c: char| match c {
            '&' | '%' | '$' | '#' | '_' | '{' | '}' => format!("\\{c}"),
            '\\' => "\\textbackslash{}".to_owned(),
            '~' | '^' => format!("\\{c}{{}}"),
            // After `\\`, a bracket would be read as a length.
            '[' => "{[}".to_owned(),
            '<' | '>' | '|' => format!("${c}$"),
            '−' => "$-$".to_owned(),
            'κ' => "$\\kappa$".to_owned(),
            'α' => "$\\alpha$".to_owned(),
            _ => c.to_string(),
        };
        text.chars().map(spelled).collect()
    }
    let table = |table: &Table| {
        let mut rows = Vec::from_iter(escaped(table, escape).iter().map(|row| format!("{} \\\\\n", row.join(" & "))));
        rows.insert(1, "\\hline\n".to_owned());
        let (caption, shape) =
            (escape(&format!("{}: {}", sheet.title, table.title)), "r".repeat(table.header.len() - 1));
        format!(
            "\\begin{{table}}\n\\centering\n\\caption{{{caption}}}\n\\begin{{tabular}}{{l{shape}}}\n{}\\end{{tabular}}\n\\end{{table}}\n",
            rows.concat()
        )
    };
    sheet.notes.iter().map(|note| format!("% {}\n", one_line(note))).chain(sheet.tables.iter().map(table)).collect()
}

/// A line for each figure, so that all the tables have one shape.
fn csv(sheets: &[Sheet]) -> Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(["study", "table", "row", "column", "value", "low", "high"])?;
    for (sheet, table) in sheets.iter().flat_map(|sheet| sheet.tables.iter().map(move |table| (sheet, table))) {
        for (row, (cell, column)) in
            table.rows.iter().flat_map(|row| row.iter().zip(&table.header).skip(1).map(move |cell| (row, cell)))
        {
            let names = [&sheet.title, &table.title, &row[0].text, column].map(|name| guard(name.trim()));
            let (low, high) = cell.interval.trim_matches(['[', ']']).split_once(", ").unwrap_or_default();
            writer.write_record(
                names
                    .iter()
                    .map(AsRef::as_ref)
                    .chain([&*cell.text, low, high].map(|number| number.trim_start_matches('+'))),
            )?;
        }
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}
