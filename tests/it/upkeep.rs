//! `check`, `backup`, `restore` and `rm`, and the workspaces that earlier versions made.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::process::Stdio;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::jobs::{bench, rollouts, wait_for_progress};
use crate::support::pty::Pty;
use crate::support::{Bench, json_lines, signal, solutions, text};
use crate::training::checkpoint;

/// A workspace with every kind of record. Its models rest on nothing outside it.
fn furnished() -> Bench {
    let bench = bench(3);
    let long = json!({ "problem": "long ".repeat(3000), "level": 2, "steps": ["a"], "labels": { "f": [true] }, "scores": { "f": [0.5] } });
    bench.import("f", [long, json!({ "problem": "bare" })]);
    let id = text(&bench.lines("export s")[0]["id"]);
    for line in [
        "train sft s --model tiny --full --name base",
        "generate s --model base -n 2 --max-tokens 8 --name g",
        "annotate s --completer base -n 2 --max-tokens 8 --name l",
        "annotate s --method rule --name rule",
        "train orm s --model base --rank 2 --name judge",
        "score s --model judge --name p",
        "train ppo s --model base --rank 2 --max-tokens 8 --name policy",
        &format!("mark {id} 1 bad --note why"),
        &format!("override {id} --outcome wrong"),
        &format!("gold {id} 2"),
    ] {
        bench.ok(line);
    }
    let mut terminal = Pty::stepherd(&bench, "");
    terminal.press("", "Problems");
    terminal.press("/wrong\rF2ggggb", "reviewed");
    assert!(terminal.end("q"));
    bench
}

/// All that the commands can show of it.
fn contents(bench: &Bench) -> Value {
    // Earlier revisions are exported only by name.
    let named = |keep: fn(&str) -> bool| {
        let names = bench.names("labels").into_iter().filter(|name| keep(name));
        String::from_iter(names.map(|name| format!(" --labels {name}")))
    };
    let export = |set: &str, format: &str| {
        let labels = if set == "s" && format == "stepherd" {
            named(|name| name != "f") + " --labels human"
        } else {
            String::new()
        };
        bench.lines(&format!("export {set} --format {format}{labels}"))
    };
    let sets =
        bench.names("sets").into_iter().flat_map(|set| ["stepherd", "reviews"].map(|format| export(&set, format)));
    let rollouts = bench.lines(&format!("export s --format rollouts{}", named(|name| name.starts_with('l'))));
    let id = text(&bench.lines("export s")[0]["id"]);
    json!({
        "sets": Vec::from_iter(sets), "list": bench.json("list"), "jobs": bench.json("jobs")["jobs"],
        "rollouts": rollouts, "note": bench.json(&format!("why {id} 1 --labels rule")),
        "curves": bench.json("jobs curves policy"), "log": bench.json("jobs log policy"),
    })
}

/// Its models run, it takes new records, and it remembers the saved filter.
fn assert_works(bench: &Bench) {
    bench.ok("score s --model judge --name again");
    for line in bench.lines("export s") {
        assert!((line["scores"]["again"][0].as_f64().unwrap() - line["scores"]["p"][0].as_f64().unwrap()).abs() < 1e-4);
    }
    bench.ok("annotate s --extend l -n 3");
    bench.ok("eval s --model policy --max-tokens 8 --name after");
    bench.import("more", solutions(5, 1, 1));
    assert_eq!(bench.json("check")["faults"], json!([]));
    let mut terminal = Pty::stepherd(bench, "");
    terminal.press("", "reviewed");
    terminal.press("1/\x15", "wrong  saved");
}

/// Later versions may add fields, and bring labels up to a later checker. `place` is where in the contents this is.
#[track_caller]
fn assert_holds(now: &Value, then: &Value, place: &str) {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            for (key, then) in then.iter().filter(|(key, _)| *key != "checker") {
                assert_holds(now.get(key).unwrap_or(&json!("missing")), then, &format!("{place}.{key}"));
            }
        }
        (Value::Array(now), Value::Array(then)) => {
            assert_eq!(now.len(), then.len(), "the length of {place}");
            for (index, (now, then)) in now.iter().zip(then).enumerate() {
                assert_holds(now, then, &format!("{place}[{index}]"));
            }
        }
        _ => assert_eq!(now, then, "{place}"),
    }
}

/// With `STEPHERD_TEST_KEEP` naming a file, this also writes the workspace there, for `tests/workspaces`.
#[test]
fn a_backup_restores_to_the_same_workspace() {
    let (bench, other) = (furnished(), Bench::new());
    let (before, file) = (contents(&bench), bench.path("b.tar.zst").display().to_string());
    let written = bench.json("backup b.tar.zst");
    assert_eq!(other.json(&format!("restore {file}")), written);
    assert_eq!(contents(&other), before);
    other.ok("stop");
    assert_works(&other);
    other.fails(&format!("restore {file}"), "not empty");
    if let Some(kept) = std::env::var_os("STEPHERD_TEST_KEEP") {
        bench.ok("stop");
        bench.write("contents.json", &before.to_string());
        let mut tar = tar::Builder::new(zstd::Encoder::new(File::create(kept).unwrap(), 19).unwrap().auto_finish());
        tar.append_dir_all("workspace", bench.path("workspace")).unwrap();
        for name in ["contents.json", "b.tar.zst"] {
            tar.append_path_with_name(bench.path(name), name).unwrap();
        }
    }

    let (whole, empty) = (fs::read(&file).unwrap(), Bench::new());
    let mut flipped = whole.clone();
    flipped[whole.len() * 3 / 4] ^= 1;
    for bytes in [&whole[..whole.len() - 2], &whole[..whole.len() / 2], &flipped, b"text", b""] {
        fs::write(empty.path("bad"), bytes).unwrap();
        empty.fails("restore bad", "nothing was restored");
    }
    empty.fails("backup new", "this workspace is empty");
    assert_eq!(empty.json(&format!("restore {file}")), written);
}

/// Format 2 left the labels `rule` as they were before the gold was corrected. They are now the revision `rule@1`.
fn without_outdated_rule(bench: &Bench, mut then: Value) -> Value {
    for (now, then) in bench.lines("export s --labels rule@1").iter().zip(then["sets"][0].as_array_mut().unwrap()) {
        assert_eq!(Some(&now["labels"]["rule@1"]), then["labels"].as_object_mut().unwrap().remove("rule").as_ref());
    }
    bench.ok("rm rule@1");
    let listed = then["list"]["labels"].as_array_mut().unwrap();
    let rule = listed.iter_mut().find(|labels| labels["name"] == "rule").unwrap();
    rule["revision"] = 2.into();
    rule["version"] = stepherd::VERSION.into();
    then["note"] = json!({ "reviews": then["note"]["reviews"] });
    then
}

#[test]
fn workspaces_and_backups_of_every_format_open_whole() {
    for format in 2..=stepherd::store::FORMAT {
        let (bench, restored) = (Bench::new(), Bench::new());
        bench.unpack(&format!("format-{format}.tar.zst"));
        restored.ok(&format!("restore {}", bench.path("b.tar.zst").display()));
        let then: Value = serde_json::from_slice(&fs::read(bench.path("contents.json")).unwrap()).unwrap();
        for bench in [bench, restored] {
            let then = if format == 2 { without_outdated_rule(&bench, then.clone()) } else { then.clone() };
            assert_holds(&contents(&bench), &then, "contents");
            assert_works(&bench);
        }
    }
}

#[test]
fn rm_says_what_depends_on_a_thing_and_leaves_the_rest_whole() {
    let bench = furnished();
    let before = contents(&bench);
    bench.fails("rm base --force", "judge is an adapter on base");
    bench.fails("rm judge", "made from it: scores p");
    bench.fails("rm s", "set g, set policy-episodes, labels l, labels rule, labels l@1");
    bench.fails("rm human", "never removed");
    bench.fails("rm nothing", "nothing is named");
    assert_eq!(bench.json("rm judge --dry-run")["dependents"], json!([["scores", "p"]]));
    assert_eq!(contents(&bench), before);

    assert_eq!(bench.json("rm f")["removed"], json!([["set", "f"], ["labels", "f"], ["scores", "f"]]));
    let second_revision = rollouts(&bench, "s", "l@2");
    bench.ok("rm g l@1");
    assert_eq!(rollouts(&bench, "s", "l@2"), second_revision);
    let count = |contents: &Value| contents["rollouts"].as_array().unwrap().len();
    assert_eq!(count(&contents(&bench)) * 3, count(&before) * 2);
    bench.ok("stop");
    assert_works(&bench);
    let (files, reviews) = (checkpoint(&bench, "policy").unwrap(), bench.lines("export s --format reviews"));
    assert!(bench.json("rm policy after")["freed_bytes"].is_u64() && !files.exists());
    bench.ok("rm s --force");
    bench.import("s", solutions(3, 2, 3));
    assert_eq!(bench.lines("export s --format reviews"), reviews);
    assert!(bench.lines("export s").iter().all(|line| line["labels"]["l"].is_array()));
    bench.ok("check");
}

#[test]
fn rm_gives_the_space_and_the_golds_back_while_a_job_goes_on() {
    let (bench, calm) = (bench(300), bench(300));
    let wrong = |number| json!({ "problem": format!("Other {number} {}", "x".repeat(2000)), "gold": "wrong" });
    bench.import("large", (0..10_000).map(wrong));
    bench.ok("annotate s --completer tiny --name l --detach");
    wait_for_progress(&bench, "l", 0);
    bench.fails("rm s", "job l needs it");
    assert!(bench.json("rm large")["freed_bytes"].as_u64().unwrap() > 15_000_000);
    bench.ok("backup during");
    bench.ok("jobs wait l");
    calm.ok("annotate s --completer tiny --name l");
    assert_eq!(rollouts(&bench, "s", "l"), rollouts(&calm, "s", "l"));
    bench.import("large", [json!({ "problem": wrong(0)["problem"], "gold": "right" })]);
    assert_eq!(bench.lines("export large")[0]["gold"], "right");

    let restored = Bench::new();
    restored.ok(&format!("restore {}", bench.path("during").display()));
    restored.ok("jobs resume l");
    restored.ok("jobs wait l");
    assert_eq!(rollouts(&restored, "s", "l"), rollouts(&calm, "s", "l"));
}

#[test]
fn damage_is_reported_and_never_passes_for_a_smaller_workspace() {
    let bench = furnished();
    let adapter =
        File::options().write(true).open(checkpoint(&bench, "judge").unwrap().join("adapter.safetensors")).unwrap();
    adapter.set_len(adapter.metadata().unwrap().len() - 1).unwrap();
    bench.fails("check", "model judge");
    bench.fails("score s --model judge --name new", "cut short");
    bench.ok("rm judge --force");
    bench.ok("check");

    bench.ok("stop");
    let data = bench.path("workspace/db-1/db");
    File::open(&data).unwrap().lock().unwrap();
    let database = sled::open(bench.path("workspace/db-1")).unwrap();
    for table in [b"r", b"s"] {
        database.remove(database.scan_prefix(table).next().unwrap().unwrap().0).unwrap();
    }
    database.flush().unwrap();
    drop(database);
    let output = bench.command("check").output().unwrap();
    assert!(
        !output.status.success()
            && String::from_utf8(output.stdout).unwrap().contains("set s: the database is damaged")
    );

    bench.ok("stop");
    File::options().write(true).open(&data).unwrap().set_len(9000).unwrap();
    bench.fails("list", "brings a backup back");
}

/// `STEPHERD_TEST_KILLS` asks for more.
#[test]
fn kills_at_random_moments_lose_nothing_that_was_acknowledged() {
    let kills = std::env::var("STEPHERD_TEST_KILLS").map_or(18, |kills| kills.parse().unwrap());
    let (bench, mut random) = (bench(20), fastrand::Rng::with_seed(kills));
    let id = text(&bench.lines("export s")[0]["id"]);
    let (mut sets, mut notes, mut done, mut cut) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new(), 0);
    for round in 0..kills {
        let (name, known) = (format!("n{round}"), sets.first().cloned());
        bench.write(
            "rows.jsonl",
            &json_lines((0..1000).map(|row| json!({ "problem": format!("{name} {row}"), "steps": ["a"] }))),
        );
        let (line, milliseconds) = match round % 6 {
            0 => (format!("import rows.jsonl --name {name}"), 80),
            1 => (format!("annotate s --completer tiny -n 2 --seed {round} --name {name}"), 300),
            2 => (format!("train orm s --model tiny --checkpoint-every 1 --name {name}"), 300),
            3 => (format!("mark {id} 1 good --note {name}"), 30),
            4 => ("backup b".to_owned(), 80),
            _ => (format!("rm {}", known.as_deref().unwrap_or("none")), 150),
        };
        let server = bench.server_pid();
        let mut client = bench.command(&line).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        std::thread::sleep(Duration::from_millis(random.u64(..milliseconds)));
        signal(server, Signal::KILL);
        let acknowledged = client.wait().unwrap().success();
        cut += usize::from(!acknowledged);

        assert_eq!(bench.json("check")["faults"], json!([]), "after `{line}`");
        let listed = bench.json("list")["sets"].take();
        let now = BTreeSet::from_iter(listed.as_array().unwrap()[1..].iter().map(|set| {
            assert_eq!(set["solutions"], 1000);
            text(&set["name"])
        }));
        match round % 6 {
            0 if acknowledged || now.contains(&name) => _ = sets.insert(name),
            1 | 2 if acknowledged => _ = done.insert(name),
            1 | 2 if bench.ok("jobs").contains(&format!(" {name} ")) => {
                bench.ok(&format!("jobs resume {name}"));
                bench.ok(&format!("jobs wait {name}"));
                done.insert(name);
            }
            3 if acknowledged => _ = notes.insert(name),
            4 if acknowledged || bench.path("b").exists() => {
                _ = Bench::new().ok(&format!("restore {}", bench.path("b").display()))
            }
            5 if acknowledged || known.is_some_and(|known| !now.contains(&known)) => _ = sets.pop_first(),
            _ => {}
        }
        assert_eq!(now, sets, "after `{line}`");
        assert!(
            notes.is_subset(&bench.lines("export s --format reviews").iter().map(|one| text(&one["note"])).collect())
        );
        assert!(done.is_subset(&[bench.names("labels"), bench.names("models")].concat().into_iter().collect()));
    }
    println!("{cut} of {kills} commands were cut short");
    assert!(cut > 0);
}

#[test]
fn a_users_copy_of_the_database_is_never_deleted() {
    let bench = bench(1);
    bench.import("other", solutions(2, 1, 1));
    fs::create_dir(bench.path("workspace/db-2")).unwrap();
    bench.write("workspace/db-2/db", "mine");
    bench.ok("stop");
    bench.ok("rm other");
    bench.ok("stop");
    assert_eq!(bench.names("sets"), ["s"]);
    assert_eq!(fs::read_to_string(bench.path("workspace/db-2/db")).unwrap(), "mine");
    assert!(!bench.path("workspace/db-1").exists());
}
