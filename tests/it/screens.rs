//! The workbench's state and drawing, with no terminal.

use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers, MouseButton, MouseEvent, MouseEventKind};
use serde_json::json;
use stepherd::server::{Client, Place};
use stepherd::tui::App;

use crate::support::Bench;

/// The connection keeps the binary's own server up, since this process could not start one.
pub fn open(bench: &Bench) -> (App, Client) {
    let place = Place::find(Some(&bench.path("workspace"))).unwrap();
    bench.ok("list");
    (App::open(place.clone(), None).unwrap(), Client::connect(&place).unwrap())
}

pub fn screen(app: &mut App, width: u16, height: u16) -> String {
    stepherd::tui::text(&app.frame(width, height).unwrap())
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

pub fn point(app: &mut App, kind: MouseEventKind, column: u16, row: u16) {
    app.handle(&Event::Mouse(MouseEvent { kind, column, row, modifiers: KeyModifiers::NONE }));
}

fn doc(path: &str) -> String {
    std::fs::read_to_string(std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

pub const CLICK: MouseEventKind = MouseEventKind::Down(MouseButton::Left);

#[test]
fn the_tutorial_shows_what_its_commands_print() {
    let (bench, tutorial) = (Bench::new(), doc("docs/tutorial.md"));
    let screens = Vec::from_iter(tutorial.split("```console\n$ stepherd ").skip(1));
    assert!(screens.len() >= 4);
    for (command, shown) in screens.iter().map(|block| block.split_once("```").unwrap().0.split_once('\n').unwrap()) {
        assert_eq!(bench.ok(command), shown, "`stepherd {command}` has changed");
    }
    assert_eq!(Bench::new().ok("screen --svg dark"), doc("docs/starter.svg"));
}

#[test]
fn every_screen_matches_its_snapshot_when_small_and_when_large() {
    let (bench, tiny) = (Bench::new(), crate::jobs::bench(2));
    bench.ok("annotate starter --method rule --name rule");
    tiny.ok("train sft s --model tiny --full --rate 0 --name writer");
    tiny.ok("annotate s --completer writer --precision f32 -n 4 --max-tokens 8 --name l");
    let screens = [
        ("browse", "jjl"),
        ("rollouts", "<enter>"),
        ("compare", "c"),
        ("sources", "c<tab>"),
        ("filter", "/label:m"),
        ("palette", ":sor"),
        ("edit", "e!"),
        ("form", "a"),
        ("help", "?"),
        ("results", "3"),
        ("cases", "3<enter>"),
        ("jobs", "4"),
        ("library", "5j"),
        ("review", "2"),
        ("what-if", "e4<enter>"),
    ];
    let times = regex::Regex::new(r"\d{4}-\d\d-\d\d \d\d:\d\d(:\d\d)?").unwrap();
    for ((name, keys), [width, height]) in
        screens.into_iter().flat_map(|one| [[80, 24], [200, 60]].map(|size| (one, size)))
    {
        let shown = if name == "what-if" { &tiny } else { &bench }
            .ok(&format!("screen '{keys}' --width {width} --height {height}"));
        let timeless =
            times.replace_all(&shown, |time: &regex::Captures| time[0].replace(|c: char| c.is_ascii_digit(), "0"));
        insta::assert_snapshot!(format!("{name}-{width}"), timeless);
    }
}

#[test]
fn every_form_opens_with_its_command() {
    let bench = Bench::new();
    let (mut app, _server) = open(&bench);
    let forms = [
        ("1s", "generate starter"),
        ("a", "annotate starter"),
        ("X", "annotate starter -n 16 --extend mc8"),
        ("W", "try eb2a00ca90"),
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
        ("x", "rm starter --kind set"),
        ("P", "run quick --dry-run"),
        (":check\n", "check"),
        (":backup\n", "backup stepherd.tar.zst"),
        (":restore\n", "restore"),
        ("3A", "agreement starter"),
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
    // With no gold, a what-if stops before it looks for the default model.
    let steps = [odd.clone(), "x".repeat(900), r"$\frac{中}{\sqrt[".repeat(30), "#### 中".to_owned()];
    let solution = |steps: &[String]| json!({ "problem": odd, "steps": steps });
    let mut labelled = solution(&steps[1..]);
    (labelled["scores"], labelled["labels"]) = (scores, json!({ "k": [true, null, false] }));
    bench.import("odd", [labelled, solution(&steps), json!({ "problem": "bare", "gold": odd })]);
    let ((mut app, _server), mut random) = (open(&bench), fastrand::Rng::with_seed(5));
    let named = {
        use KeyCode::*;
        [Enter, Enter, Esc, Esc, Esc, Esc, Tab, Right, Up, Down, PageDown, Backspace]
    };
    let keys: Vec<_> =
        "jjkklhgGJKLzp?112345[]/mbuosaie=中OCTUvcfr:+nd,FWxy\\".chars().map(KeyCode::Char).chain(named).collect();
    let mut views = std::collections::BTreeSet::new();
    for _ in 0..100_000 {
        let key = keys[random.usize(..keys.len())];
        // Running a form could start a job or write a file.
        match random.u8(..20) {
            0 => point(
                &mut app,
                [CLICK, MouseEventKind::ScrollDown][random.usize(..2)],
                random.u16(..100),
                random.u16(..30),
            ),
            _ if key == KeyCode::Enter && screen(&mut app, 60, 16).contains("enter run") => {
                press(&mut app, KeyCode::Esc)
            }
            _ => press(&mut app, key),
        }
        let [width, height] =
            if random.u8(..16) == 0 { [1..220, 1..70] } else { [58..84, 15..25] }.map(|size| random.u16(size));
        let shown = screen(&mut app, width, height);
        assert!(!shown.contains(|c: char| c != '\n' && c.is_control() || c == '\u{202e}'), "{shown}");
        let marks = ["What if", "they part", "Every source", "Rule: ", " cases of ", "· random", "┌ Jobs", "┌ Library"];
        views.extend(marks.into_iter().filter(|mark| shown.contains(mark)));
    }
    assert_eq!(views.len(), 8, "only these were reached: {views:?}");
}
