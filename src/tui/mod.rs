//! The workbench. Keys become actions, actions change the state, and drawing reads the state alone.

mod act;
mod action;
mod app;
mod browse;
mod desk;
mod draw;
mod form;
mod forms;
mod jobs;
mod keys;
mod link;
mod maths;
mod mouse;
mod overlay;
mod prompts;
mod results;
mod review;
mod search;
mod selection;
mod shot;
mod terminal;
mod theme;
mod trial;

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use crossterm::event;
use serde::Deserialize;
use signal_hook::consts::{SIGINT, SIGTERM};

pub use app::{App, Flow};
pub use draw::draw;
pub use shot::{Shot, text};
pub use terminal::Screen;

use crate::environment::Environment;
use crate::server::Place;
use crate::server::protocol::Session;

/// How long typed-ahead keys may put off the next frame.
const FRAME: Duration = Duration::from_millis(16);

/// The workbench's part of the user's configuration.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Configuration {
    workbench: Looks,
    keys: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Looks {
    theme: Option<theme::Theme>,
    mouse: Option<bool>,
}

pub fn run(place: Place, session: Option<Session>) -> Result<()> {
    ensure!(std::io::stdout().is_terminal(), "the workbench needs a terminal: `stepherd --help` lists the commands");
    let environment = Environment::current();
    let Configuration { workbench, keys } = environment.configuration()?;
    let keymap = keys::Keymap::with(&keys).context("[keys] in the configuration")?;
    let mut app = App::open(place, session)?;
    (app.keymap, app.theme) = (keymap, workbench.theme.unwrap_or_else(|| theme::Theme::detect(&environment)));
    // The theme decides, and one that is chosen outranks `NO_COLOR`.
    crossterm::style::force_color_output(true);
    app.reopen()?;
    let told_to_end = Arc::new(AtomicBool::new(false));
    // Not SIGHUP: there is then no terminal to restore, and crossterm would read its end for ever.
    for signal in [SIGTERM, SIGINT] {
        signal_hook::flag::register(signal, told_to_end.clone())?;
    }
    let mut screen = Screen::enter(workbench.mouse.unwrap_or(true))?;
    while !told_to_end.load(Relaxed) {
        app.refresh(screen.terminal.size()?.height);
        screen.draw(|frame| draw(frame, &app))?;
        app.leave_desk(false);
        let (mut wait, mut first) = (app.patience(), None);
        while first.is_none_or(|first: Instant| first.elapsed() < FRAME) && event::poll(std::mem::take(&mut wait))? {
            first.get_or_insert_with(Instant::now);
            match app.handle(&event::read()?) {
                Flow::Continue => {}
                Flow::Copy(text) => screen.copy(&text)?,
                Flow::Edit(text) => {
                    app.edited(screen.edit(&text)?);
                    // A Ctrl-C that was meant for the editor reaches this process too.
                    told_to_end.store(false, Relaxed);
                }
                Flow::Suspend => screen.suspend()?,
                Flow::Quit => {
                    told_to_end.store(true, Relaxed);
                    break;
                }
            }
        }
    }
    app.leave_desk(true);
    Ok(())
}
