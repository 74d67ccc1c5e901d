//! Themes. Drawing uses a few named colours for their meanings, and a theme then says what those look like.

use ratatui::buffer::Buffer;
use ratatui::style::Color;
use serde::Deserialize;
use terminal_colorsaurus::{QueryOptions, ThemeMode};

use crate::environment::Environment;

const NAMED: [Color; 7] =
    [Color::Green, Color::Red, Color::Yellow, Color::Cyan, Color::Magenta, Color::Blue, Color::DarkGray];
/// Those, in the 256 colours that nearly every terminal has, and has alike.
const ON_DARK: [u8; 7] = [114, 210, 221, 81, 213, 111, 246];
const ON_LIGHT: [u8; 7] = [28, 160, 130, 25, 127, 55, 242];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Theme {
    #[default]
    Dark,
    Light,
    /// No colour
    Plain,
}

impl Theme {
    /// By `NO_COLOR`, or else by asking the terminal for its background.
    pub fn detect(environment: &Environment) -> Self {
        match environment.get("NO_COLOR") {
            Some(_) => Self::Plain,
            None if terminal_colorsaurus::theme_mode(QueryOptions::default()).ok() == Some(ThemeMode::Light) => {
                Self::Light
            }
            None => Self::Dark,
        }
    }

    pub fn next(self) -> Self {
        match self {
            Self::Dark => Self::Light,
            Self::Light => Self::Plain,
            Self::Plain => Self::Dark,
        }
    }

    pub fn paint(self, buffer: &mut Buffer) {
        for cell in &mut buffer.content {
            cell.fg = match (self, NAMED.iter().position(|&named| named == cell.fg)) {
                (Self::Dark, Some(index)) => Color::Indexed(ON_DARK[index]),
                (Self::Light, Some(index)) => Color::Indexed(ON_LIGHT[index]),
                _ => Color::Reset,
            };
        }
    }
}
