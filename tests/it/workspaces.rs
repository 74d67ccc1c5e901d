//! Workspaces that are moved, deleted or mistyped, and what must never leak into or out of one.

use std::fs::{self, File};
use std::io::Read;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::json;
use stepherd::server::Place;

use crate::jobs::{bench, wait_for_progress};
use crate::support::{Bench, process, signal, solutions, text, until};

#[test]
fn a_server_follows_its_folder_and_never_touches_the_one_that_takes_its_path() {
    let bench = bench(1500);
    bench.import("spare", solutions(2, 1, 1));
    // The job keeps the first server alive.
    bench.ok("annotate s --completer tiny -n 64 --name l --detach");
    let first_server = bench.server_pid();
    fs::rename(bench.path("workspace"), bench.path("moved")).unwrap();
    bench.import("new", solutions(3, 1, 2));
    let id = text(&bench.lines("export new")[0]["id"]);
    bench.ok(&format!("mark {id} 1 bad --note precious"));
    let before = bench.ok("export new");

    assert_eq!(bench.json("jobs -w moved")["server_pid"], first_server);
    for line in ["rm spare -w moved", "stop -w moved", "stop"] {
        bench.ok(line);
    }
    assert_eq!(bench.names("sets"), ["new"]);
    assert_eq!(bench.ok("export new"), before);
    assert_eq!(bench.json("list -w moved")["sets"].as_array().unwrap().len(), 1);
    for line in ["check", "check -w moved", "stop -w moved"] {
        bench.ok(line);
    }
}

#[test]
fn the_server_of_a_deleted_workspace_writes_nothing_into_a_new_one() {
    let bench = Bench::new();
    bench.import("old", solutions(50, 2, 2));
    let old_lock = File::open(bench.path("workspace/server.lock")).unwrap();
    fs::remove_dir_all(bench.path("workspace")).unwrap();
    bench.import("new", solutions(1, 1, 1));
    bench.ok("stop");
    until("the first server to end", || old_lock.try_lock().is_ok());
    assert_eq!(bench.json("check")["faults"], json!([]));
    assert_eq!(bench.names("sets"), ["new"]);
}

#[test]
fn a_server_whose_socket_is_deleted_is_still_reached() {
    let bench = bench(1500);
    bench.ok("annotate s --completer tiny -n 64 --name l --detach");
    wait_for_progress(&bench, "l", 0);
    let server = bench.server_pid();
    let socket = Place::find(Some(&bench.path("workspace"))).unwrap().socket().unwrap();
    fs::remove_file(&socket).unwrap();
    assert_eq!(bench.server_pid(), server);
    fs::remove_file(&socket).unwrap();
    assert_eq!(bench.json("stop")["stopped"], true);
    assert_eq!(bench.job("l")["state"], "paused");
}

#[test]
fn a_command_that_only_reads_makes_no_workspace() {
    let bench = Bench::new();
    for command in ["check", "list", "jobs", "backup b", "export s", "verify s", "why abcdef 1", "rm s"] {
        bench.fails(&format!("{command} -w typo"), "No workspace there");
        assert!(!bench.path("typo").exists(), "{command}");
    }
}

#[test]
fn a_queued_job_holds_every_name_that_it_will_write() {
    let bench = bench(1500);
    bench.ok("annotate s --completer tiny -n 64 --name long --detach");
    bench.ok("train ppo s --model tiny --name p --detach");
    assert_eq!(bench.job("p")["state"], "queued");
    bench.fails("import rows.jsonl --name p-episodes", "is taken by a queued job");
    bench.fails("sample s -n 1 --name p-episodes", "is taken by a queued job");
}

/// Two steps of niceness would leave a job two thirds of another program's share of a core.
#[test]
#[cfg(target_os = "linux")]
fn a_job_is_not_starved_by_other_programs() {
    let bench = bench(1500);
    bench.ok("annotate s --completer tiny -n 64 --name l --detach");
    wait_for_progress(&bench, "l", 0);
    let nicest = |pid| process::nicenesses(pid).into_iter().max().unwrap();
    assert!(nicest(bench.server_pid()) < nicest(std::process::id()) + 2);
}

#[test]
fn reports_show_control_codes_and_never_pass_them_on() {
    let bench = Bench::new();
    let row = |number: usize| {
        let good = number.is_multiple_of(2);
        json!({
            "problem": format!("Problem {number}"), "gold": "1", "steps": ["so"], "generator": "g\u{1b}[2J\u{202e}h",
            "labels": { "a": [good], "b": [good] },
        })
    };
    let other =
        json!({ "problem": "?", "steps": ["so"], "generator": "other", "labels": { "a": [true], "b": [true] } });
    bench.import("s", (0..6).map(row).chain([other]));
    for format in ["html", "csv", "markdown", "latex"] {
        bench.ok(&format!("audit s --labels a --against b --format {format} -o report"));
        let report = fs::read_to_string(bench.path("report")).unwrap();
        assert!(report.contains("2J") && !report.contains(['\u{1b}', '\u{202e}']), "{format}: {report}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_killed_export_or_backup_leaves_nothing() {
    let bench = Bench::new();
    bench.import("s", solutions(20_000, 2, 3));
    let folder = bench.path("out");
    fs::create_dir(&folder).unwrap();
    let folder = folder.canonicalize().unwrap();
    for line in ["export s -o out/file", "backup out/file"] {
        let server = bench.server_pid();
        let mut client = bench.command(line).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let writers = [client.id(), server];
        let mut has_finished = false;
        until("the writing to start", || {
            has_finished = folder.join("file").exists();
            has_finished || writers.iter().any(|&pid| process::has_a_file_open_in(pid, &folder))
        });
        writers.into_iter().for_each(|pid| signal(pid, Signal::KILL));
        client.wait().unwrap();
        // On a busy machine the kill can come too late, and then the whole file is there.
        fs::remove_file(folder.join("file")).ok();
        until("the folder to be empty", || folder.read_dir().unwrap().next().is_none());
    }
}

#[test]
fn a_config_file_that_is_named_must_exist() {
    let bench = bench(1);
    fs::remove_file(bench.path("config.toml")).unwrap();
    bench.fails("generate s --model tiny --name g", "STEPHERD_CONFIG");
}

#[test]
fn a_backup_whose_model_is_outside_the_workspace_is_refused() {
    let bench = bench(2);
    bench.ok("train orm s --model tiny --name m");
    bench.ok("backup honest");
    let mut archive = Vec::new();
    zstd::Decoder::new(File::open(bench.path("honest")).unwrap()).unwrap().read_to_end(&mut archive).unwrap();
    // The path is changed in place, so the archive's sizes still hold.
    let field = b"\"folder\":\"";
    let start = archive.windows(field.len()).position(|bytes| bytes == field).unwrap() + field.len();
    archive[start..start + 3].copy_from_slice(b"../");
    fs::write(bench.path("forged"), zstd::encode_all(&archive[..], 1).unwrap()).unwrap();
    Bench::new().fails(&format!("restore {}", bench.path("forged").display()), "outside the workspace");
}
