//! Drawing. It reads the state and asks the server for nothing.

mod browse;
mod chart;
mod compare;
mod form;
mod lists;
pub(super) mod pages;
mod parts;
mod prompts;
mod results;
mod review;
mod rollouts;
mod trial;

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Clear, Paragraph};

use super::App;
use super::action::{Action, View};
use super::overlay::Overlay;
use crate::server::JobState;
use crate::text::one_line;
use parts::{BAD, wrapped};

const SMALLEST: (u16, u16) = (60, 16);

pub fn draw(frame: &mut Frame, app: &App) {
    app.targets.clear();
    screen(frame, app);
    app.theme.paint(frame.buffer_mut());
}

fn screen(frame: &mut Frame, app: &App) {
    let area = frame.area();
    if area.width < SMALLEST.0 || area.height < SMALLEST.1 {
        let notice = format!("The terminal is too small: {} × {} is the least.", SMALLEST.0, SMALLEST.1);
        return frame.render_widget(Paragraph::new(wrapped(&notice, area.width)), area);
    }
    let [top, body, bottom] =
        Layout::vertical([Constraint::Length(1), Constraint::Fill(1), Constraint::Length(1)]).areas(area);
    header(frame, top, app);
    match app.view {
        View::Browse => browse::draw(frame, body, app),
        View::Rollouts => rollouts::draw(frame, body, app),
        View::Trial => trial::draw(frame, body, app),
        View::Compare => compare::draw(frame, body, app),
        View::Review => review::draw(frame, body, &app.review, app.maths),
        View::Results => results::draw(frame, body, &app.results, &app.targets),
        View::Cases => results::cases(frame, body, app),
        View::Jobs => lists::jobs(frame, body, app),
        View::Library => lists::library(frame, body, app),
    }
    match &app.overlay {
        None => footer(frame, bottom, app),
        Some(Overlay::Form(form)) => {
            form::draw(frame, body, form);
            hints(
                frame,
                bottom,
                "",
                [("enter", "run"), ("↑↓", "field"), ("→", "edit or choose"), ("esc", "cancel"), ("ctrl-y", "copy")],
            );
        }
        Some(Overlay::Page(page)) => {
            page.draw(frame, body, app.maths);
            hints(frame, bottom, "", [("j k", "scroll"), ("y", "copy"), ("esc", "close")]);
        }
        Some(Overlay::Filter(typed)) => {
            prompts::completions(frame, body, app, typed);
            prompt(frame, bottom, "/", &typed.input, "wrong label:bad steps>3 … (the help lists them all)");
        }
        Some(Overlay::Palette(typed)) => {
            prompts::palette(frame, body, app, typed);
            prompt(frame, bottom, ":", &typed.input, "a command, or a problem's number");
        }
        Some(Overlay::Edit(input, spec)) => {
            prompts::editor(frame, body, input, spec);
            hints(frame, bottom, "", [("enter", "sample from it"), ("ctrl-o", "open in $EDITOR"), ("esc", "cancel")]);
        }
        Some(Overlay::Note(input)) => {
            prompt(frame, bottom, "Note:", input, "enter keeps it for the next verdict; ctrl-o opens $EDITOR")
        }
        Some(Overlay::Menu(menu)) => {
            let options = menu.options.iter().map(|(key, word, _)| (&**key, &**word));
            hints(frame, bottom, &format!("{}  ", menu.lead), options.chain([("esc", "cancel")]));
        }
    }
    if let Some((message, failed)) = &app.message {
        let lines = wrapped(message, body.width - 2);
        let height = (lines.len() as u16).min(body.height / 2);
        let area = Rect { y: body.bottom() - height, height, ..body };
        let lines: Vec<_> = lines.into_iter().map(|line| Line::raw(format!(" {line}"))).collect();
        frame.render_widget(Clear, area);
        frame.render_widget(
            if *failed { Paragraph::new(lines).fg(BAD) } else { Paragraph::new(lines) }.reversed(),
            area,
        );
    }
}

fn prompt(frame: &mut Frame, area: Rect, lead: &str, input: &tui_input::Input, suggestion: &str) {
    let start = lead.len() as u16 + 2;
    frame.render_widget(format!(" {lead} ").bold(), area);
    form::input(frame, Rect { x: start, width: area.width - start - 1, ..area }, input, suggestion, true);
}

fn header(frame: &mut Frame, area: Rect, app: &App) {
    let mut tabs = Line::default();
    for view in View::TABS {
        let span = Span::raw(format!(" {} {view:?} ", app.keymap.key(app.view, Action::Show(view))));
        app.targets.add(
            Rect { x: tabs.width() as u16, width: span.width() as u16, ..area },
            None,
            &[Action::Show(view)],
        );
        tabs.push_span(if view == app.view.tab() { span.reversed().bold() } else { span });
    }
    let set = app.browse.set.as_ref().map(|set| set.name.clone());
    let sources = [("labels", app.browse.labels()), ("scores", app.browse.scores())]
        .into_iter()
        .filter(|_| app.view.tab() == View::Browse);
    let place =
        Vec::from_iter(set.into_iter().chain(sources.filter_map(|(kind, name)| Some(format!("{kind} {}", name?)))));
    let room = usize::from(area.width).saturating_sub(tabs.width() + 2);
    frame.render_widget(Line::raw(parts::clipped(&one_line(&place.join(" · ")), room) + " ").right_aligned(), area);
    frame.render_widget(tabs, area);
}

fn footer(frame: &mut Frame, area: Rect, app: &App) {
    let running = app.status.jobs.iter().find(|job| job.state == JobState::Running);
    let job =
        running.map(|job| format!("  ▶ {} {:.0}%", parts::clipped(&job.name, 16), 100.0 * job.progress.fraction()));
    let always = [(Action::Palette, " commands  "), (Action::Help, " help")]
        .into_iter()
        .filter(|(action, _)| area.width >= 90 || *action == Action::Help);
    let always = always.flat_map(|(action, word)| [app.keymap.key(app.view, action).bold(), word.into()]);
    let end = Line::from_iter(always.chain([format!("{} ", job.unwrap_or_default()).into()]));
    let offered =
        app.keymap.bindings(app.view).filter(|one| one.in_footer && !one.keys.is_empty() && app.offers(one.action));
    let offered = Vec::from_iter(offered.map(|one| (&*one.keys[0], one.name.replace('-', " "), one.action)));
    let room = Rect { width: area.width.saturating_sub(end.width() as u16), ..area };
    let places = hints(frame, room, "", offered.iter().map(|(key, word, _)| (*key, &**word)));
    places.into_iter().zip(&offered).for_each(|(place, (.., action))| app.targets.add(place, None, &[*action]));
    frame.render_widget(end.right_aligned(), area);
}

/// As many keys with their words as fit. It gives the place of each, which is empty for one that is left out.
fn hints<'a>(
    frame: &mut Frame,
    area: Rect,
    lead: &str,
    keys: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> Vec<Rect> {
    let (mut line, mut places) = (Line::raw(format!(" {lead}")), Vec::new());
    for (key, word) in keys {
        let hint = Line::from(vec![key.bold(), format!(" {word}  ").into()]);
        let fits = line.width() + hint.width() <= area.width.into();
        places.push(Rect { x: line.width() as u16, width: if fits { hint.width() as u16 } else { 0 }, ..area });
        line.spans.extend(hint.spans.into_iter().filter(|_| fits));
    }
    frame.render_widget(line, area);
    places
}
