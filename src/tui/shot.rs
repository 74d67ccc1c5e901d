//! `stepherd screen`: the workbench after some keys, as text or as a picture, with no terminal.

use anyhow::{Context, Result, ensure};
use crossterm::event::{Event, KeyCode};
use minijinja::value::Serde;
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::buffer::{Buffer, Cell};
use ratatui::style::{Color, Modifier};
use serde_json::json;
use unicode_width::UnicodeWidthStr;

use super::theme::Theme;
use super::{App, draw, keys};
use crate::server::Place;

#[derive(Debug, clap::Args)]
pub struct Shot {
    /// Keys to press first, such as 'jj<enter>' or '/wrong<enter>'. They act as they would in the workbench
    #[arg(default_value = "", hide_default_value = true)]
    keys: String,
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..=1000))]
    width: u16,
    #[arg(long, default_value_t = 24, value_parser = clap::value_parser!(u16).range(1..=1000))]
    height: u16,
    /// Print an SVG picture in this theme, and not text
    #[arg(long, value_name = "THEME")]
    svg: Option<Theme>,
}

impl Shot {
    pub fn take(&self, place: Place) -> Result<String> {
        let (mut app, mut rest) = (App::open(place, None)?, &*self.keys);
        app.theme = self.svg.unwrap_or_default();
        loop {
            let screen = app.settled(self.width, self.height)?;
            let Some(next) = rest.chars().next() else {
                return self.svg.map_or(Ok(text(&screen)), |theme| picture(&screen, theme));
            };
            let named = rest.strip_prefix('<').and_then(|rest| rest.split_once('>'));
            let key;
            (key, rest) = named
                .and_then(|(name, after)| Some((keys::parse(name).ok()?, after)))
                .unwrap_or((KeyCode::Char(next).into(), &rest[next.len_utf8()..]));
            ensure!(matches!(app.handle(&Event::Key(key)), super::Flow::Continue), "that key needs a terminal");
        }
    }
}

impl App {
    /// The next frame that has its whole list, drawn off screen.
    pub fn frame(&mut self, width: u16, height: u16) -> Result<Buffer> {
        self.refresh(height);
        while self.is_listing() {
            self.refresh(height);
        }
        Ok(Terminal::new(TestBackend::new(width, height))?.draw(|frame| draw(frame, self))?.buffer.clone())
    }

    /// The frame once all that was asked for has come.
    fn settled(&mut self, width: u16, height: u16) -> Result<Buffer> {
        loop {
            let frame = self.frame(width, height)?;
            if !self.is_waiting() {
                return Ok(frame);
            }
            std::thread::sleep(self.patience());
        }
    }
}

/// Each line's cells with their columns, without those that a wide character covers.
fn lines(screen: &Buffer) -> impl Iterator<Item = Vec<(usize, &Cell)>> {
    screen.content.chunks(screen.area.width.into()).map(|cells| {
        let columns =
            std::iter::successors(Some(0), |&column| Some(column + cells.get(column)?.symbol().width().max(1)));
        columns.filter_map(|column| Some((column, cells.get(column)?))).collect()
    })
}

pub fn text(screen: &Buffer) -> String {
    let line = |cells: Vec<(usize, &Cell)>| String::from_iter(cells.iter().map(|(_, cell)| cell.symbol()));
    lines(screen).map(|cells| line(cells).trim_end().to_owned() + "\n").collect()
}

fn picture(screen: &Buffer, theme: Theme) -> Result<String> {
    let (ink, paper) = if theme == Theme::Dark { ("#dcdfe4", "#1c1e24") } else { ("#1f2328", "#ffffff") };
    let mut runs = Vec::new();
    for (cells, row) in lines(screen).zip(0..) {
        // Only ASCII is sure to be one cell wide in any font, so every other character is placed by itself.
        let joins = |(_, a): &(usize, &Cell), (_, b): &(usize, &Cell)| {
            a.style() == b.style() && (a.symbol() == b.symbol() || a.symbol().is_ascii() && b.symbol().is_ascii())
        };
        for run in cells.chunk_by(joins) {
            let ((column, cell), text) = (run[0], String::from_iter(run.iter().map(|(_, cell)| cell.symbol())));
            let has = |modifier| cell.modifier.contains(modifier);
            // Browsers close ordinary spaces up.
            let text = text.replace(' ', "\u{a0}");
            runs.push(json!({
                "row": row, "column": column, "cells": text.width(), "text": text, "colour": rgb(cell.fg).unwrap_or(ink.into()),
                "bold": has(Modifier::BOLD), "dim": has(Modifier::DIM), "reversed": has(Modifier::REVERSED),
            }));
        }
    }
    // The name's ending is what turns escaping on.
    let mut jinja = minijinja::Environment::new();
    jinja.add_template("screen.html", include_str!("../../assets/screen.svg.jinja"))?;
    let values = json!({ "columns": screen.area.width, "rows": screen.area.height, "paper": paper, "runs": runs });
    Ok(jinja.get_template("screen.html")?.render(Serde(values)).context("cannot draw the picture")? + "\n")
}

/// Of one of the 256 colours: a 6 × 6 × 6 cube from 16 on, and then greys.
fn rgb(colour: Color) -> Option<String> {
    let Color::Indexed(index @ 16..) = colour else { return None };
    let level = |step: u8| if step == 0 { 0 } else { 55 + 40 * step };
    let [r, g, b] = match index {
        232.. => [8 + 10 * (index - 232); 3],
        _ => [36, 6, 1].map(|place| level((index - 16) / place % 6)),
    };
    Some(format!("#{r:02x}{g:02x}{b:02x}"))
}
