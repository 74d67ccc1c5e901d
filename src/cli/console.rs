//! Where a command's results, notes and progress go.

use std::cell::RefCell;
use std::io::{IsTerminal, Write};
use std::time::Duration;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::jobs::Progress;
use crate::text::{one_line, printable};

pub trait Console {
    fn output(&self, bytes: &[u8]) -> Result<()>;

    /// Something that the user should know, which is not the result.
    fn note(&self, text: &str);

    /// Failing calls the command off.
    fn progress(&self, progress: Progress) -> Result<()>;
}

/// Results on stdout, and the rest on stderr. The bar shows only on a terminal.
pub(super) struct Terminal {
    bar: RefCell<Option<ProgressBar>>,
    /// Output for a terminal that is waiting for the end of its line, since a chunk can end inside a character.
    held: Option<RefCell<Vec<u8>>>,
}

impl Terminal {
    pub fn new() -> Self {
        Self { bar: RefCell::new(None), held: std::io::stdout().is_terminal().then(RefCell::default) }
    }
}

impl Console for Terminal {
    fn output(&self, bytes: &[u8]) -> Result<()> {
        let mut stdout = std::io::stdout().lock();
        let Some(held) = &self.held else { return Ok(stdout.write_all(bytes)?) };
        self.bar.take().inspect(ProgressBar::finish_and_clear);
        let mut held = held.borrow_mut();
        held.extend(bytes);
        let whole = held.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        Ok(stdout.write_all(printable(&String::from_utf8_lossy(held.drain(..whole).as_slice())).as_bytes())?)
    }

    fn note(&self, text: &str) {
        self.bar.take().inspect(ProgressBar::finish_and_clear);
        // `eprintln!` would panic once the terminal has closed, and a recipe goes on after that.
        writeln!(std::io::stderr(), "{}", printable(text)).ok();
    }

    fn progress(&self, progress: Progress) -> Result<()> {
        const STEPS: u64 = 1000;
        let mut bar = self.bar.borrow_mut();
        if bar.is_none() && std::io::stderr().is_terminal() {
            let style = ProgressStyle::with_template("{spinner} {bar:24} {wide_msg}")?;
            let new = ProgressBar::new(STEPS).with_style(style).with_finish(ProgressFinish::AndClear);
            bar.insert(new).enable_steady_tick(Duration::from_millis(120));
        }
        if let Some(bar) = &*bar {
            bar.set_position((progress.fraction() * STEPS as f64) as u64);
            bar.set_message(one_line(&progress.to_string()));
        }
        Ok(())
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.bar.take().inspect(ProgressBar::finish_and_clear);
    }
}
