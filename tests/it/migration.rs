//! A format 2 workspace that holds each kind of wrong label which version 0.1.0 could store.
//!
//! That version made `wrong-labels-2.tar.zst`, with a mock completer, from `tests/cases/files`:
//!
//! | Set | Labels | The completer wrote | Then |
//! |---|---|---|---|
//! | `tentative` | `guessed`, `guessed-merged` | A wrong answer | A review |
//! | `many`, a thousand more like it | `lots` | A wrong answer | |
//! | `mixed`, only the problem with "1 1/2" | `halves` | A wrong answer | A review |
//! | `wrong-gold` | `mc`, `rule`, `merged` | 7 | `gold ID 7`, and no `regrade` |
//! | `mute` | `silent` | Nothing | |

use std::process::Stdio;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Bench, case, completer, process, signal, text, until};

fn old_workspace() -> Bench {
    let bench = Bench::new();
    bench.unpack("wrong-labels-2.tar.zst");
    bench
}

/// The old workspace, and a new one that its backup is restored to.
fn opened_and_restored() -> [Bench; 2] {
    let restored = old_workspace();
    std::fs::remove_dir_all(restored.path("workspace")).unwrap();
    restored.ok("restore b.tar.zst");
    [old_workspace(), restored]
}

#[test]
fn ids_reviews_and_rollouts_are_kept() {
    for bench in opened_and_restored() {
        let then: Value = serde_json::from_slice(&std::fs::read(bench.path("contents.json")).unwrap()).unwrap();
        for (set, then) in then.as_object().unwrap() {
            let ids = Value::from_iter(bench.lines(&format!("export {set}")).iter().map(|line| line["id"].clone()));
            assert_eq!(ids, then["ids"]);
            let reviews = bench.lines(&format!("export {set} --format reviews"));
            let kept = |review: &Value| ["solution", "step", "verdict", "time", "note"].map(|key| review[key].clone());
            assert!(reviews.iter().map(kept).eq(then["reviews"].as_array().unwrap().iter().map(kept)), "{set}");
            // Rollouts that were cut short inside `<think>` no longer count, and stay with the first revision.
            let labels = if set == "tentative" { "--labels guessed@1" } else { "" };
            let rollouts = bench.lines(&format!("export {set} --format rollouts {labels}"));
            let kept = |one: &Value| ["solution", "step", "index", "text", "seed"].map(|key| one[key].clone());
            assert!(rollouts.iter().map(kept).eq(then["rollouts"].as_array().unwrap().iter().map(kept)), "{set}");
        }

        // The problem with "11/2" would have had the id of the one with "1 1/2".
        let old_id = text(&then["mixed"]["ids"][0]);
        bench.ok(&format!("import {} --name both", case("mixed-number.jsonl").display()));
        let both = bench.lines("export both");
        assert_eq!([&both[0]["id"], &both[0]["gold"], &both[1]["gold"]], [&old_id, "1.5", "5.5"]);
        assert_eq!(bench.json(&format!("why {old_id} 1 --labels halves"))["reviews"][0]["note"], "kept");
        assert_eq!(bench.json("check")["faults"], json!([]));
    }
}

#[test]
fn labels_that_the_old_rules_got_wrong_are_never_served() {
    for mut bench in opened_and_restored() {
        // The second solution's first step opens `<think>`, so the answers that were sampled from it were not final.
        let thinking = json!([null, null, null, null, true]);
        assert_eq!(bench.labels("tentative", "guessed", "hard"), json!([[false, null, null, null, true], thinking]));
        let reviewed = json!([true, null, null, null, true]);
        assert_eq!(bench.labels("tentative", "guessed-merged", "hard"), json!([reviewed, thinking]));
        assert_eq!(bench.labels("mute", "silent", "hard"), json!([[null, true]]));
        let under_7 = json!([[true, true, true], [true, true, false]]);
        assert_eq!(bench.labels("wrong-gold", "mc", "hard"), under_7);
        assert_eq!(bench.labels("wrong-gold", "merged", "hard"), under_7);
        assert_eq!(bench.labels("wrong-gold", "rule", "hard")[1], json!([true, false, false]));

        completer::configure(&mut bench, &[completer::writing(|_| "</think>\nThe answer is: 5".to_owned())], "");
        assert_eq!(bench.json("annotate tentative --extend guessed -n 2")["samples"], (3 + 4) * 2);
        let sampled = json!([false, false, false, false, true]);
        assert_eq!(bench.labels("tentative", "guessed", "hard"), json!([sampled, sampled]));
        assert_eq!(bench.labels("tentative", "guessed-merged", "hard")[1], sampled);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_migration_that_is_killed_ends_as_one_that_was_not() {
    let exports = |bench: &Bench| {
        let sets = ["many", "tentative", "wrong-gold", "mixed", "mute"];
        (sets.map(|set| bench.ok(&format!("export {set}"))), bench.names("labels"))
    };
    let calm = old_workspace();
    let started = Instant::now();
    calm.ok("export mute");
    let migration = started.elapsed();
    let expected = exports(&calm);

    let mut random = fastrand::Rng::with_seed(1);
    let mut cut_short = 0;
    for _ in 0..6 {
        let bench = old_workspace();
        for _ in 0..3 {
            let mut client = bench.command("export mute").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
            let mut server = None;
            until("the server to start", || {
                server = process::working_in(&bench.path("workspace"));
                server.is_some()
            });
            std::thread::sleep(migration.mul_f64(random.f64()).min(Duration::from_secs(3)));
            // The client goes first, or it would start another server.
            client.kill().unwrap();
            signal(server.unwrap(), Signal::KILL);
            cut_short += usize::from(!client.wait().unwrap().success());
            until("the server to die", || process::working_in(&bench.path("workspace")).is_none());
        }
        assert_eq!(exports(&bench), expected);
        assert_eq!(bench.json("check")["faults"], json!([]));
    }
    println!("{cut_short} of 18 were cut short");
    assert!(cut_short > 0);
}
