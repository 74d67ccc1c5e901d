//! The workbench. Keys become actions, actions change the state, and drawing reads the state alone.

mod app;
mod browse;
mod draw;
mod form;
mod forms;
mod jobs;
mod keys;
mod link;
mod overlay;
mod results;
mod review;
mod terminal;

use std::io::IsTerminal;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use crossterm::event;
use signal_hook::consts::{SIGINT, SIGTERM};

pub use app::{App, Flow};
pub use draw::draw;
pub use terminal::Screen;

use crate::server::Place;
use crate::server::protocol::Session;

/// How long typed-ahead keys may put off the next frame.
const FRAME: Duration = Duration::from_millis(16);

pub fn run(place: Place, session: Option<Session>) -> Result<()> {
    ensure!(std::io::stdout().is_terminal(), "the workbench needs a terminal: `stepherd --help` lists the commands");
    let mut app = App::open(place, session)?;
    let told_to_end = Arc::new(AtomicBool::new(false));
    // Not SIGHUP: there is then no terminal to restore, and crossterm would read its end for ever.
    for signal in [SIGTERM, SIGINT] {
        signal_hook::flag::register(signal, told_to_end.clone())?;
    }
    let mut screen = Screen::enter()?;
    while !told_to_end.load(Relaxed) {
        app.refresh(screen.terminal.size()?.height);
        screen.terminal.draw(|frame| draw(frame, &app))?;
        let (mut wait, mut first) = (app.patience(), None);
        while first.is_none_or(|first: Instant| first.elapsed() < FRAME) && event::poll(std::mem::take(&mut wait))? {
            first.get_or_insert_with(Instant::now);
            match app.handle(&event::read()?) {
                Flow::Continue => {}
                Flow::Suspend => screen.suspend()?,
                Flow::Quit => return Ok(()),
            }
        }
    }
    Ok(())
}
