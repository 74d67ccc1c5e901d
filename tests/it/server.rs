//! The server, which users should never have to think about.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::process::Stdio;

use serde_json::json;

use crate::support::{Bench, solutions, text, until};

#[test]
fn clients_that_start_at_once_share_one_server_and_lose_nothing() {
    let bench = Bench::new();
    bench.import("s", solutions(1, 1, 1));
    let id = text(&bench.lines("export s")[0]["id"]);
    bench.ok("stop");
    let start = |n| bench.command(&format!("mark {id} 1 good --reviewer r{n}")).stdout(Stdio::null()).spawn().unwrap();
    let clients: Vec<_> = (0..8).map(start).collect();
    assert!(clients.into_iter().all(|mut client| client.wait().unwrap().success()));
    let reviews = bench.lines("export s --format reviews");
    assert!(reviews.len() == 8 && reviews.iter().all(|review| review["blind"] == false));
}

#[test]
fn an_idle_server_leaves_by_itself() {
    let bench = Bench::new();
    bench.ok("export starter");
    let lock = std::fs::File::open(bench.path("workspace/server.lock")).unwrap();
    assert!(lock.try_lock().is_err());
    until("the server to end", || lock.try_lock().is_ok());
}

#[test]
fn a_workspace_is_private_and_may_have_a_long_path_or_be_made_again() {
    let bench = Bench::new();
    let long = "long/".repeat(60);
    bench.write("p.jsonl", "{\"problem\": \"p\"}");
    for _ in 0..2 {
        bench.ok(&format!("import p.jsonl --name s -w {long}"));
        assert_eq!(bench.path(&long).metadata().unwrap().permissions().mode() & 0o777, 0o700);
        std::fs::remove_dir_all(bench.path("long")).unwrap();
    }
}

#[test]
fn the_nearest_workspace_upward_is_used() {
    let mut bench = Bench::new();
    bench.environment.retain(|(name, _)| *name != "STEPHERD_WORKSPACE");
    bench.ok("init");
    std::fs::create_dir(bench.path("below")).unwrap();
    bench.write("below/p.jsonl", "{\"problem\": \"p\"}");
    assert!(bench.command("import p.jsonl").current_dir(bench.path("below")).output().unwrap().status.success());
    assert_eq!(bench.json("list -w .stepherd")["sets"][0]["name"], "p");
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let bench = Bench::new();
    std::fs::create_dir(bench.path("workspace")).unwrap();
    bench.write("workspace/workspace.json", r#"{"format": 4, "database": "db-1"}"#);
    bench.fails("list", "has format 4");
    assert!(!bench.path("workspace/db-1").exists());
}

#[test]
fn a_busy_server_of_another_build_is_not_given_work() {
    let bench = Bench::new();
    let place = stepherd::server::Place::find(Some(&bench.path("workspace"))).unwrap();
    let socket = place.socket().unwrap();
    let listener = UnixListener::bind(&socket).unwrap();
    let hello = json!({ "build": "0.0.1+cuda", "pid": 0, "busy": true });
    let server = std::thread::spawn(move || writeln!(listener.accept().unwrap().0, "{hello}").unwrap());
    bench.fails("list", "stepherd 0.0.1+cuda is working in this workspace");
    server.join().unwrap();
    // The socket that it left is stale now.
    assert!(socket.exists() && bench.names("sets").is_empty());
}

#[test]
fn the_starter_is_stored_only_once_it_is_acted_on() {
    let bench = Bench::new();
    let shown = bench.lines("export starter");
    let id = text(&shown[0]["id"]);
    bench.ok(&format!("why {id} 1"));
    bench.fails(&format!("mark {id} 99 bad"), "no step 99");
    assert!(bench.names("sets").is_empty());
    let socket = stepherd::server::Place::find(Some(&bench.path("workspace"))).unwrap().socket().unwrap();
    assert!(socket.with_extension("starter").exists());
    bench.ok("stop");
    assert!(!socket.exists() && !socket.with_extension("starter").exists());
    bench.ok(&format!("mark {id} 1 bad"));
    assert_eq!((bench.names("sets"), bench.names("labels")), (vec!["starter".to_owned()], vec!["mc8".to_owned()]));
    assert_eq!(bench.lines("export starter --labels mc8"), shown);
    let softs = bench.check_labels("starter", "mc8", 8);
    assert!(softs.iter().filter(|&&soft| soft > 0.0 && soft < 1.0).count() > 100);
}

#[test]
fn the_starter_holds_the_labels_that_were_sampled() {
    let sampled = include_str!("../../assets/starter/solutions.jsonl");
    assert_eq!(Bench::new().ok("export starter"), sampled);
}
