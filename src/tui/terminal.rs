//! Takes the terminal over, and gives it back however the workbench ends.

use std::io::{BufWriter, Stdout, stdout};
use std::process::Command;

use anyhow::{Result, ensure};
use crossterm::clipboard::CopyToClipboard;
use crossterm::event::{DisableBracketedPaste, DisableMouseCapture, EnableBracketedPaste, EnableMouseCapture};
use crossterm::terminal::{self, Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::terminal::{BeginSynchronizedUpdate, EndSynchronizedUpdate};
use crossterm::{cursor, execute, queue};
use ratatui::backend::CrosstermBackend;
use ratatui::{Frame, Terminal};

use crate::environment::Environment;

type Output = Terminal<CrosstermBackend<BufWriter<Stdout>>>;

pub struct Screen {
    pub terminal: Output,
    mouse: bool,
}

impl Screen {
    pub fn enter(mouse: bool) -> Result<Self> {
        let (owner, report) = (std::thread::current().id(), std::panic::take_hook());
        // A panic on another thread fails its own command, which says so in its form.
        std::panic::set_hook(Box::new(move |panic| {
            if std::thread::current().id() == owner {
                restore();
                report(panic);
            }
        }));
        let screen = Self { terminal: output()?, mouse };
        screen.take_over().map(|()| screen)
    }

    /// The terminal shows the frame only once it has all of it.
    pub fn draw(&mut self, draw: impl FnOnce(&mut Frame)) -> Result<()> {
        queue!(self.terminal.backend_mut(), BeginSynchronizedUpdate)?;
        self.terminal.draw(draw)?;
        Ok(execute!(self.terminal.backend_mut(), EndSynchronizedUpdate)?)
    }

    /// By OSC 52, which works over SSH too.
    pub fn copy(&mut self, text: &str) -> Result<()> {
        Ok(execute!(self.terminal.backend_mut(), CopyToClipboard::to_clipboard_from(text))?)
    }

    /// Ctrl-Z: back to the shell until it says `fg`.
    pub fn suspend(&mut self) -> Result<()> {
        self.aside(|| Ok(signal_hook::low_level::raise(signal_hook::consts::SIGTSTP)?))?
    }

    /// The inner error is the editor's.
    pub fn edit(&mut self, text: &str) -> Result<Result<String>> {
        let environment = Environment::current();
        let editor = environment.get("VISUAL").or(environment.get("EDITOR")).unwrap_or("vi");
        self.aside(|| {
            let file = tempfile::Builder::new().suffix(".txt").tempfile()?;
            std::fs::write(&file, text)?;
            // Through a shell, since the setting may have flags of its own.
            let status =
                Command::new("sh").args(["-c", &format!("{editor} \"$1\""), "sh"]).arg(file.path()).status()?;
            ensure!(status.success(), "{editor} ended with {status}, so the text is as it was");
            Ok(std::fs::read_to_string(&file)?)
        })
    }

    /// Gives the terminal back for the length of `work`.
    fn aside<T>(&mut self, work: impl FnOnce() -> T) -> Result<T> {
        // A new one remembers nothing of the old screen, and so draws everything.
        self.terminal = output()?;
        restore();
        let result = work();
        self.take_over().map(|()| result)
    }

    fn take_over(&self) -> Result<()> {
        terminal::enable_raw_mode()?;
        // Without bracketed paste, pasted text would be taken for keys, and could mark steps.
        execute!(stdout(), EnterAlternateScreen, Clear(ClearType::All), EnableBracketedPaste)?;
        Ok(if self.mouse { execute!(stdout(), EnableMouseCapture) } else { Ok(()) }?)
    }
}

fn output() -> Result<Output> {
    Ok(Terminal::new(CrosstermBackend::new(BufWriter::with_capacity(1 << 16, stdout())))?)
}

impl Drop for Screen {
    fn drop(&mut self) {
        // After a panic the hook has done it, and leaving twice would move the cursor back over the report.
        if !std::thread::panicking() {
            restore();
        }
    }
}

fn restore() {
    terminal::disable_raw_mode()
        .and(execute!(
            stdout(),
            EndSynchronizedUpdate,
            DisableMouseCapture,
            DisableBracketedPaste,
            LeaveAlternateScreen,
            cursor::Show
        ))
        .ok();
}
