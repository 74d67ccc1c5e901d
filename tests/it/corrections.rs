//! Corrected golds, overrides and regrading.

use serde_json::json;

use crate::jobs::{bench, rollouts};
use crate::support::{completer, text};

#[test]
fn a_corrected_gold_makes_a_new_revision_with_no_model() {
    let bench = bench(2);
    bench.ok("annotate s --completer tiny --name l");
    std::fs::remove_dir_all(bench.path("tiny")).unwrap();
    let (before, id) = (rollouts(&bench, "s", "l"), text(&bench.lines("export s")[0]["id"]));
    assert_eq!(bench.json("regrade l")["previous"], json!(null));

    bench.ok(&format!("gold {id} 2"));
    assert_eq!(bench.names("labels"), ["l", "l@1"]);
    assert_eq!(rollouts(&bench, "s", "l@1"), before);
    bench.check_labels("s", "l", 8);

    let changes = bench.json("regrade l --dry-run")["changes"].clone();
    let terminal =
        json!({ "solution": id, "step": 4, "before": { "terminal": "correct" }, "after": { "terminal": "wrong" } });
    assert!(changes.as_array().unwrap().contains(&terminal));
    assert_eq!(bench.json("regrade l")["changes"], changes);
    assert_eq!(bench.json("regrade l")["changes"], json!([]));
    let regraded =
        rollouts(&bench, "s", "l").into_iter().filter(|line| line["solution"] == id && line["outcome"] == "correct");
    assert_eq!(
        regraded.map(|line| text(&line["answer"])).collect::<std::collections::HashSet<_>>(),
        ["2".to_owned()].into()
    );
}

#[test]
fn a_person_can_override_one_answer_and_take_it_back() {
    let bench = bench(1);
    bench.ok("annotate s --completer tiny --name l");
    let before = rollouts(&bench, "s", "l");
    let miss = before.iter().find(|line| line["outcome"] == "wrong").unwrap();
    let place = format!("{} --step {} --index {}", text(&miss["solution"]), miss["step"], miss["index"]);
    assert_eq!(bench.json(&format!("override {place} --answer 2/2"))["outcome"], "correct");
    assert!(!bench.json("regrade l")["changes"].as_array().unwrap().is_empty());
    for (old, new) in before.iter().zip(rollouts(&bench, "s", "l")) {
        assert_eq!(new["rule"] == "answer read by a person", old["text"] == miss["text"]);
        assert!(*old == new || new["outcome"] == "correct");
    }
    bench.ok(&format!("override {place} --undo"));
    assert_eq!(bench.json("regrade l")["revision"], 3);
    assert_eq!(rollouts(&bench, "s", "l"), before);

    bench.ok(&format!("override {} --outcome correct", text(&bench.lines("export s")[1]["id"])));
    assert_eq!(bench.lines("export s --where correct").len(), 2);
    bench.check_labels("s", "l", 8);
}

#[test]
fn a_corrected_gold_reaches_every_label_with_no_further_command() {
    let bench = completer::bench(&completer::writing(|_| "The answer is: 7".to_owned()));
    bench.import_case("wrong-gold.jsonl");
    bench.ok("annotate s --completer far -n 2 --name mc");
    bench.ok("annotate s --method rule --name rule");
    bench.ok("annotate s --method merge --from human,mc --name merged");
    let under_18 = json!([[false, false, false], [false, false, true]]);
    assert_eq!(bench.labels("s", "merged", "hard"), under_18);

    let id = text(&bench.lines("export s")[0]["id"]);
    bench.ok(&format!("gold {id} 7"));
    let under_7 = json!([[true, true, true], [true, true, false]]);
    assert_eq!(bench.labels("s", "mc", "hard"), under_7);
    assert_eq!(bench.labels("s", "merged", "hard"), under_7);
    assert_eq!(bench.labels("s", "mc@1", "hard"), under_18);
    assert_eq!(bench.json("audit s --labels mc --against truth")["accuracy"], 5.0 / 6.0);

    // The worked solution still ends on 18, so it vouches for nothing.
    assert_eq!(bench.labels("s", "rule", "hard")[1], json!([true, false, false]));
    bench.import("worked", [json!({ "problem": bench.lines("export s")[0]["problem"] })]);
    bench.fails("train sft worked --model tiny --name m", "contradicting the gold");
}

#[test]
fn merged_labels_keep_what_a_removed_source_said_and_follow_the_others() {
    let bench = completer::bench(&completer::writing(|_| "The answer is: 18".to_owned()));
    bench.import_case("wrong-gold.jsonl");
    bench.ok("annotate s --completer far -n 2 --name mc");
    bench.ok("annotate s --method merge --from human,mc --name merged");
    bench.ok("rm mc --force");
    let id = text(&bench.lines("export s")[1]["id"]);
    bench.ok(&format!("mark {id} 2 bad"));
    assert_eq!(bench.labels("s", "merged", "hard"), json!([[true, true, false], [true, false, true]]));
    bench.ok(&format!("gold {id} 7"));
    assert_eq!(bench.labels("s", "merged", "hard"), json!([[null, null, null], [null, false, null]]));
}
