//! The real binary on a pseudo-terminal.

use portable_pty::CommandBuilder;
use rustix::process::Signal;
use serde_json::json;

use crate::support::pty::Pty;
use crate::support::{Bench, text};

#[test]
fn browse_open_rollouts_mark_resize_quit_and_find_the_mark() {
    let bench = Bench::new();
    let lines = bench.lines("export starter");
    let second = lines.iter().position(|line| line["problem"] != lines[0]["problem"]).unwrap() + 1;
    let id = text(&lines[second]["id"]);
    let mut terminal = Pty::stepherd(&bench, "");
    terminal.press("", "Problems 40");
    terminal.press("jlj", &format!("Steps · {}", &id[..10]));
    terminal.press("lgj", "Why step 1 is");
    terminal.press("\r", "Rollouts 8");
    terminal.press("p", "<|im_start|>assistant");
    terminal.press("q", "Rule: ");
    assert!(bench.names("sets").is_empty(), "looking stored the starter");
    terminal.press("\x1b", "Candidates");
    // Pasted text is not keys.
    terminal.press("\x1b[200~mg\x1b[201~mb", "Step 1 is marked bad.");
    terminal.resize(40, 10);
    terminal.press("", "too small");
    terminal.resize(200, 60);
    terminal.press("", "┐┌ Candidates");
    assert!(terminal.end("q"));

    bench.ok("stop");
    let reviews = bench.lines("export starter --format reviews");
    assert_eq!(reviews.len(), 1);
    assert_eq!(json!(["solution", "step", "verdict"].map(|field| &reviews[0][field])), json!([id, 1, "bad"]));
    let mut terminal = Pty::stepherd(&bench, "");
    terminal.press("", "Problems 40");
    terminal.press("/reviewed\r", "Problems 1 ");
    terminal.press("z", "tester marked step 1 bad");
    assert!(terminal.end("\x03"));
}

#[test]
fn escape_codes_in_a_problem_are_shown_as_text() {
    let bench = Bench::new();
    let codes = "\u{1b}]52;c;eA==\u{7}\u{1b}[31m\u{9b}2J";
    let steps = [format!("step {codes}"), format!("#### {codes}")];
    bench.import(
        "s",
        [json!({ "problem": format!("p {codes}"), "gold": codes, "steps": steps, "labels": { "l": [true, true] } })],
    );
    let mut terminal = Pty::stepherd(&bench, "");
    terminal.press("", "p ␛]52;c;eA==␇␛[31m\\u{9b}2J");
    terminal.press("\r", "Step 1: step ␛]52");
    terminal.press("z", "Gold: ␛]52");
    assert!(!terminal.has_written("\u{1b}]52") && !terminal.has_written("\u{9b}"));
}

#[test]
fn the_workbench_outlives_its_server() {
    let bench = Bench::new();
    bench.import("s", crate::support::solutions(2, 1, 1));
    let mut terminal = Pty::stepherd(&bench, "");
    terminal.press("", "Problems 2");
    bench.kill_server();
    terminal.press("", "server stopped");
    terminal.press("jmg", "marked good");
    assert_eq!(bench.lines("export s --format reviews")[0]["problem"], "Problem 1");
}

#[test]
fn the_workbench_ends_when_its_terminal_hangs_up_or_it_is_told_to() {
    let bench = Bench::new();
    let [mut hung_up, mut told] = [(); 2].map(|()| Pty::stepherd(&bench, ""));
    hung_up.press("", "Problems 40");
    assert_eq!(hung_up.signal(Signal::HUP).signal(), Some("Hangup"));
    told.press("", "Problems 40");
    told.signal(Signal::TERM);
    assert!(told.end(""));
}

/// The workbench has no key that panics, so this test runs itself on the terminal, and panics under the same guard.
#[test]
fn the_terminal_is_restored_after_a_panic() {
    if std::env::var_os("PANIC_ON_SCREEN").is_some() {
        let mut screen = stepherd::tui::Screen::enter(true).unwrap();
        screen.terminal.draw(|frame| frame.render_widget("drawn", frame.area())).unwrap();
        panic!("on purpose");
    }
    let mut command = CommandBuilder::new(std::env::current_exe().unwrap());
    command.args(["--exact", "terminal::the_terminal_is_restored_after_a_panic", "--nocapture"]);
    command.env("PANIC_ON_SCREEN", "1");
    command.env("RUST_BACKTRACE", "0");
    let mut terminal = Pty::run(command);
    assert!(!terminal.end(""));
    terminal.press("", "on purpose");
    assert!(terminal.has_written("\x1b[?1049h") && terminal.has_written("drawn"));
}

/// Imports, generates and annotates by keys alone. `model` is typed over the default.
pub fn work_by_keys(bench: &Bench, file: &str, model: &str, k: usize, n: usize) {
    let mut terminal = Pty::stepherd(bench, "");
    terminal.press("", "Problems 40");
    terminal.press(&format!("5i{file}\tp\t \r"), "Format: problems");
    terminal.press("q \r", "Imported p");
    terminal.press("\r", "Press s to sample");
    terminal.press(&format!("sg\t{k}\t{model}"), &format!("$ stepherd generate p --name g -n {k}"));
    terminal.press("\r", "g done");
    terminal.press(&format!("al\t{n}\t{model}\r"), "l done");
    terminal.press("j", "Why step");
    terminal.press("4", "labelling");
    assert!(terminal.end("q"));
}

#[test]
fn a_file_goes_to_labels_by_keys_alone() {
    let bench = Bench::new();
    crate::support::tiny::save("llama", &bench.path("tiny"), candle_core::DType::BF16);
    bench.write("p.jsonl", "{\"problem\": \"1\", \"gold\": \"1\"}\n{\"problem\": \"2\", \"gold\": \"2\"}\n");
    work_by_keys(&bench, "p.jsonl", "tiny", 3, 4);
    assert_eq!(bench.lines("export g").len(), 6);
    bench.check_labels("g", "l", 4);
}

#[test]
fn labels_fill_in_while_browsing_and_the_job_outlives_the_workbench() {
    let bench = crate::jobs::bench(1500);
    let mut terminal = Pty::stepherd(&bench, "");
    terminal.press("", "Press a to annotate");
    terminal.press("a\t0\r", "invalid value '0'");
    terminal.press("\x7f\ttiny\r", "Why step");
    terminal.press("G", "mc has not labelled this solution");
    terminal.press("4p", "paused");
    terminal.press("r", "▶ mc");
    assert!(terminal.end("q"));
    assert_eq!(bench.job("mc")["state"], "running");
}

#[test]
fn it_opens_where_it_was_left_with_the_filters_that_were_saved() {
    let bench = Bench::new();
    let mut terminal = Pty::stepherd(&bench, "");
    terminal.press("", "Problems 40");
    terminal.press("/wrong\rF", "is saved");
    terminal.press("jjjljlg?", "Help");
    terminal.press("q", "? help");
    let left = bench.ok("screen '/wrong<enter>jjjljlg' --width 110 --height 30");
    assert!(terminal.end("q"));
    bench.ok("stop");
    let mut terminal = Pty::stepherd(&bench, "");
    assert!(left.contains("Why step 0"));
    left.lines().for_each(|line| drop(terminal.press("", line)));
    terminal.press("\x1b", "Problems 40");
    terminal.press("/", "wrong  saved");
    terminal.press("\r2", "Step 1 of");
    assert!(terminal.end("q"));
    assert!(!Pty::stepherd(&bench, "").press("", "Step 1 of").contains('●'));
}

#[test]
fn the_theme_follows_the_terminal_unless_no_color_or_the_configuration_says_otherwise() {
    let mut bench = Bench::new();
    let greens = |bench: &Bench| {
        let mut terminal = Pty::stepherd(bench, "");
        terminal.press("", "? help");
        [28, 114].map(|index| terminal.has_written(&format!("38;5;{index}")))
    };
    assert_eq!(greens(&bench), [true, false]);
    bench.environment.push(("NO_COLOR", "1".to_owned()));
    assert_eq!(greens(&bench), [false, false]);
    bench.write("config.toml", "[workbench]\ntheme = 'dark'");
    assert_eq!(greens(&bench), [false, true]);
}

#[test]
fn chosen_keys_the_editor_and_the_clipboard_reach_the_terminal() {
    let mut bench = Bench::new();
    bench.import("s", [json!({ "problem": "$x^2$", "steps": ["a"] })]);
    bench.write("config.toml", "[keys]\nedit = 'f2'\n[workbench]\nmouse = false");
    bench.environment.push(("VISUAL", "printf 'new words\\n' >>".to_owned()));
    let mut terminal = Pty::stepherd(&bench, "");
    assert!(terminal.press("", "f2 edit").contains("x²"));
    terminal.press("y", "Sent 5 characters");
    terminal.press("\x1bOQ\x0f", "anew words");
    assert!(terminal.has_written("]52;c;JHheMiQ=") && !terminal.has_written("[?1000h"));
    assert!(terminal.end("\x03"));
    bench.write("config.toml", "[keys]\nedti = 'x'");
    Pty::stepherd(&bench, "").press("", "there is no command \"edti\"");
}
