//! The workbench's state and drawing, with no terminal.

use crossterm::event::{Event, KeyCode, KeyEvent};
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use serde_json::json;
use stepherd::server::{Client, Place};
use stepherd::tui::{App, draw};

use crate::support::Bench;

/// The connection keeps the binary's own server up, since this process could not start one.
fn open(bench: &Bench) -> (App, Client) {
    bench.ok("list");
    let place = Place::find(Some(&bench.path("workspace"))).unwrap();
    (App::open(place.clone()).unwrap(), Client::connect(&place).unwrap())
}

fn screen(app: &mut App, width: u16, height: u16) -> String {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    app.refresh(height);
    let buffer = terminal.draw(|frame| draw(frame, app)).unwrap().buffer;
    let line = |cells: &[ratatui::buffer::Cell]| {
        cells.iter().map(|cell| cell.symbol()).collect::<String>().trim_end().to_owned() + "\n"
    };
    buffer.content.chunks(width.into()).map(line).collect()
}

fn press(app: &mut App, code: KeyCode) {
    app.handle(&Event::Key(KeyEvent::from(code)));
}

#[test]
fn the_readme_shows_the_real_first_screen() {
    let bench = Bench::new();
    let first = screen(&mut open(&bench).0, 100, 24);
    assert!(include_str!("../../README.md").contains(&first), "the README should show:\n{first}");
}

#[test]
fn every_form_opens_with_its_command() {
    let bench = Bench::new();
    let (mut app, _server) = open(&bench);
    let browse = [
        ('s', "generate starter"),
        ('a', "annotate starter"),
        ('+', "annotate starter -n 16 --extend mc8"),
        ('o', "override"),
        ('=', "gold"),
        ('R', "regrade mc8"),
        ('f', "filter starter"),
    ];
    let library = [
        ('i', "import"),
        ('e', "export starter"),
        ('n', "sample starter"),
        ('t', "split starter --into"),
        ('M', "merge starter"),
    ];
    for (tab, forms) in [('1', &browse[..]), ('5', &library)] {
        press(&mut app, KeyCode::Char(tab));
        for &(key, command) in forms {
            press(&mut app, KeyCode::Char(key));
            let screen = screen(&mut app, 80, 24);
            assert!(screen.contains(&format!("$ stepherd {command}")), "{screen}");
            press(&mut app, KeyCode::Esc);
        }
    }
}

#[test]
fn random_keys_at_any_size_draw_only_printable_text() {
    let bench = crate::jobs::bench(3);
    bench.ok("annotate s --completer tiny -n 12 --name l");
    let odd = "数学 👩‍🔬 e\u{301}\t\u{1b}[2J \u{202e}".repeat(40);
    let scores = json!({ "prm": [0.5, 1e30, -3.0], "orm": [0.1] });
    let solution = json!({ "problem": odd, "gold": odd, "steps": [odd, "x".repeat(900), "#### 中"], "scores": scores, "labels": { "k": [true, null, false] } });
    bench.import("odd", [solution, json!({ "problem": "bare" })]);
    let ((mut app, _server), mut random) = (open(&bench), fastrand::Rng::with_seed(5));
    let named = [
        KeyCode::Enter,
        KeyCode::Esc,
        KeyCode::Esc,
        KeyCode::Tab,
        KeyCode::Right,
        KeyCode::PageDown,
        KeyCode::Backspace,
    ];
    let keys: Vec<_> = "jjkklhgGJKLzp?145[]/mbuosaie=中".chars().map(KeyCode::Char).chain(named).collect();
    let mut last = String::new();
    for _ in 0..4000 {
        let key = keys[random.usize(..keys.len())];
        // Running a form could start a job or write a file.
        press(&mut app, if key == KeyCode::Enter && last.contains("enter run") { KeyCode::Esc } else { key });
        screen(&mut app, random.u16(1..220), random.u16(1..70));
        last = screen(&mut app, 60, 16);
        assert!(!last.contains(|c: char| c != '\n' && c.is_control() || c == '\u{202e}'), "{last}");
    }
}
