//! A machine or a client that misbehaves.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::support::{BINARY, Bench, json_lines, solutions};

fn long_rows(count: usize) -> impl Iterator<Item = Value> {
    (0..count).map(|row| json!({ "problem": format!("{row} {}", "x".repeat(2000)), "steps": ["a"] }))
}

/// A limit on the size of files fails a write as a full disk does.
#[test]
fn a_full_disk_fails_an_import_whole_and_keeps_what_was_there() {
    let bench = Bench::new();
    bench.import("s", solutions(3, 2, 2));
    bench.write("large.jsonl", &json_lines(long_rows(8000)));
    let before = bench.ok("export s");
    bench.ok("stop");
    let limited = format!("trap '' XFSZ; ulimit -f 4000; {BINARY} import {}", bench.path("large.jsonl").display());
    let output = Command::new("bash").args(["-c", &limited]).envs(bench.environment.clone()).output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && said.contains("the disk is full") && !said.contains("backup"), "{said}");
    bench.ok("stop");
    assert_eq!((bench.names("sets"), bench.ok("export s")), (vec!["s".to_owned()], before));
    assert_eq!(bench.json("import large.jsonl")["solutions"], 8000);
    bench.ok("check");
}

#[test]
fn a_read_only_folder_is_named_and_left_as_it_is() {
    let bench = Bench::new();
    let (locked, program) = (bench.path("locked"), bench.path("stepherd"));
    fs::create_dir(&locked).unwrap();
    fs::copy(BINARY, &program).unwrap();
    fs::set_permissions(&locked, Permissions::from_mode(0o555)).unwrap();
    fs::set_permissions(bench.path(""), Permissions::from_mode(0o777)).unwrap();
    let run = |line: &str| {
        let mut command = Command::new(&program);
        // Root may write anywhere.
        if rustix::process::geteuid().is_root() {
            command.uid(65_534);
        }
        command.args(line.split(' ')).envs(bench.environment.clone()).current_dir(bench.path("")).output().unwrap()
    };
    for line in ["export starter -w locked", "export starter -w locked/new", "export starter -o locked/out.jsonl"] {
        let output = run(line);
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && said.contains("locked") && said.contains("Permission denied"), "{said}");
    }
    assert!(run("stop").status.success() && locked.read_dir().unwrap().next().is_none());
}

#[test]
fn a_client_that_stops_reading_holds_nobody_up_and_gets_every_row_later() {
    let bench = Bench::new();
    bench.import("large", long_rows(4000));
    let mut stalled = bench.command("export large").stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(stalled.stdout.take().unwrap()).lines().map(Result::unwrap);
    let first = lines.next().unwrap();
    bench.import("other", solutions(2, 1, 1));
    for line in ["check", "backup b", "rm other"] {
        bench.ok(line);
    }
    assert!(stalled.try_wait().unwrap().is_none());
    assert!([first].into_iter().chain(lines).eq(bench.ok("export large").lines()));
    assert!(stalled.wait().unwrap().success());
}
