//! Takes the terminal over, and gives it back however the workbench ends.

use std::io::{Stdout, stdout};

use anyhow::Result;
use crossterm::event::{DisableBracketedPaste, EnableBracketedPaste};
use crossterm::terminal::{self, Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{cursor, execute};
use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;

pub struct Screen {
    pub terminal: Terminal<CrosstermBackend<Stdout>>,
}

impl Screen {
    pub fn enter() -> Result<Self> {
        let (owner, report) = (std::thread::current().id(), std::panic::take_hook());
        // A panic on another thread fails its own command, which says so in its form.
        std::panic::set_hook(Box::new(move |panic| {
            if std::thread::current().id() == owner {
                restore();
                report(panic);
            }
        }));
        let screen = Self { terminal: Terminal::new(CrosstermBackend::new(stdout()))? };
        take_over().map(|()| screen)
    }

    /// Ctrl-Z: back to the shell until it says `fg`.
    pub fn suspend(&mut self) -> Result<()> {
        restore();
        signal_hook::low_level::raise(signal_hook::consts::SIGTSTP)?;
        // A new one remembers nothing of the old screen, and so draws everything.
        self.terminal = Terminal::new(CrosstermBackend::new(stdout()))?;
        take_over()
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // After a panic the hook has done it, and leaving twice would move the cursor back over the report.
        if !std::thread::panicking() {
            restore();
        }
    }
}

fn take_over() -> Result<()> {
    terminal::enable_raw_mode()?;
    // Without bracketed paste, pasted text would be taken for keys, and could mark steps.
    Ok(execute!(stdout(), EnterAlternateScreen, Clear(ClearType::All), EnableBracketedPaste)?)
}

fn restore() {
    terminal::disable_raw_mode()
        .and(execute!(stdout(), DisableBracketedPaste, LeaveAlternateScreen, cursor::Show))
        .ok();
}
