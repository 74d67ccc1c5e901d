//! The workbench's state and drawing, with no terminal.

use crossterm::event::{Event, KeyCode, KeyEvent};
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use serde_json::json;
use stepherd::server::{Client, Place};
use stepherd::tui::{App, draw};

use crate::support::Bench;

/// The connection keeps the binary's own server up, since this process could not start one.
pub fn open(bench: &Bench) -> (App, Client) {
    bench.ok("list");
    let place = Place::find(Some(&bench.path("workspace"))).unwrap();
    (App::open(place.clone(), None).unwrap(), Client::connect(&place).unwrap())
}

pub fn screen(app: &mut App, width: u16, height: u16) -> String {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    app.refresh(height);
    let buffer = terminal.draw(|frame| draw(frame, app)).unwrap().buffer;
    let line = |cells: &[ratatui::buffer::Cell]| {
        cells.iter().map(|cell| cell.symbol()).collect::<String>().trim_end().to_owned() + "\n"
    };
    buffer.content.chunks(width.into()).map(line).collect()
}

pub fn press(app: &mut App, code: KeyCode) {
    app.handle(&Event::Key(KeyEvent::from(code)));
}

/// Types `keys`, and waits until the screen shows `text`.
#[track_caller]
pub fn expect(app: &mut App, keys: &str, text: &str) -> String {
    let code = |key| {
        [('\n', KeyCode::Enter), ('\t', KeyCode::Tab), ('\x1b', KeyCode::Esc)].into_iter().find(|named| named.0 == key)
    };
    keys.chars().for_each(|key| press(app, code(key).map_or(KeyCode::Char(key), |named| named.1)));
    let deadline = std::time::Instant::now() + std::time::Duration::from_secs(60);
    loop {
        let shown = screen(app, 100, 30);
        if shown.contains(text) {
            return shown;
        }
        assert!(std::time::Instant::now() < deadline, "no {text:?} on the screen:\n{shown}");
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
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
    let forms = [
        ("1s", "generate starter"),
        ("a", "annotate starter"),
        ("+", "annotate starter -n 16 --extend mc8"),
        ("A", "annotate starter --method rule"),
        ("o", "override"),
        ("=", "gold"),
        ("R", "regrade mc8"),
        ("f", "filter starter"),
        ("Tp", "train prm starter --name prm --labels mc8"),
        ("To", "train orm starter"),
        ("Ts", "train sft starter"),
        ("Tr", "train rft starter"),
        ("TP", "train ppo starter"),
        ("S", "score starter"),
        ("E", "eval starter"),
        ("2o", "review starter"),
        ("3v", "verify starter"),
        ("a", "audit starter --labels mc8"),
        ("c", "compare starter"),
        ("e", "report starter --output starter.html"),
        ("5i", "import"),
        ("e", "export starter"),
        ("n", "sample starter"),
        ("t", "split starter --into"),
        ("M", "merge starter"),
    ];
    for (keys, command) in forms {
        expect(&mut app, keys, &format!("$ stepherd {command}"));
        press(&mut app, KeyCode::Esc);
    }
}

#[test]
fn random_keys_at_any_size_draw_only_printable_text() {
    let bench = crate::jobs::bench(3);
    bench.ok("annotate s --completer tiny -n 12 --name l");
    bench.ok("train prm s --model tiny --name m --batch 1");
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
    let keys: Vec<_> = "jjkklhgGJKLzp?12345[]/mbuosaie=中OCTUvcfr".chars().map(KeyCode::Char).chain(named).collect();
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
