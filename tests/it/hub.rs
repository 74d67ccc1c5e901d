//! Downloads, from a mock of the Hugging Face hub that serves the model `tiny` as `some/one`.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde_json::json;

use crate::jobs::bench;
use crate::support::Bench;
use crate::support::http::{self, Reply, Request, reply};
use crate::support::pty::Pty;

const SHARD: &str = "first.safetensors";

fn commit() -> String {
    "a".repeat(40)
}

/// What a healthy hub answers.
fn file_from(folder: &Path, request: &Request) -> Option<Reply> {
    let name = request.path.rsplit('/').next()?;
    let commit = format!("x-repo-commit: {}\r\n", commit());
    Some(match std::fs::read(folder.join(name)) {
        Ok(body) => Reply { status: 200, headers: format!("etag: \"{name}\"\r\n{commit}"), body, repeats: 0 },
        Err(_) => Reply { status: 404, headers: commit, ..Reply::default() },
    })
}

fn use_hub(bench: &mut Bench, url: String) {
    bench.environment.extend([("HF_HUB_OFFLINE", "0".into()), ("HF_ENDPOINT", url)]);
}

/// The hub's copy writes what the model in the folder does.
fn assert_is_tiny(bench: &Bench) {
    bench.ok("generate s --model some/one --name fetched");
    bench.ok("generate s --model tiny --name own");
    let steps =
        |set| Vec::from_iter(bench.lines(&format!("export {set}")).into_iter().map(|line| line["steps"].clone()));
    assert_eq!(steps("fetched"), steps("own"));
}

#[test]
fn a_hub_model_downloads_with_a_progress_bar_and_then_needs_no_network() {
    let mut bench = bench(1);
    let folder = bench.path("tiny");
    let hub = http::serve(move |request| {
        if request.header("authorization") != Some("Bearer private-token") {
            return reply(401, "");
        }
        if request.path.ends_with("second.safetensors") {
            // Long enough for the bar to be drawn between the shards.
            std::thread::sleep(Duration::from_millis(600));
        }
        file_from(&folder, request)
    });
    use_hub(&mut bench, hub);
    bench.environment.push(("HF_TOKEN", "private-token".into()));
    let mut terminal = Pty::stepherd(&bench, "generate s --model some/one --name first");
    assert!(terminal.end("") && terminal.has_written("downloading first.safetensors"));
    use_hub(&mut bench, format!("http://127.0.0.1:{}", http::free_port()));
    bench.ok("generate s --model some/one --name second");
    assert_eq!(bench.ok("export first"), bench.ok("export second"));
}

#[test]
fn an_error_page_is_never_kept_as_the_weights() {
    let mut bench = bench(1);
    let folder = bench.path("tiny");
    let failures_left = Arc::new(AtomicUsize::new(usize::MAX));
    let left = failures_left.clone();
    let hub = http::serve(move |request| {
        let is_download = request.method == "GET" && request.path.ends_with(SHARD);
        if is_download && left.try_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok() {
            return reply(503, "<html>Service unavailable</html>");
        }
        file_from(&folder, request)
    });
    use_hub(&mut bench, hub);
    bench.fails("generate s --model some/one --name g", SHARD);
    failures_left.store(1, SeqCst);
    assert_is_tiny(&bench);
}

#[test]
fn a_damaged_file_in_the_cache_is_fetched_again() {
    let mut bench = bench(1);
    let folder = bench.path("tiny");
    use_hub(&mut bench, http::serve(move |request| file_from(&folder, request)));
    bench.ok("generate s --model some/one --name first");
    bench.ok("stop");
    bench.write(&format!("hub/models--some--one/snapshots/{}/{SHARD}", commit()), "<html>Service unavailable</html>");
    assert_is_tiny(&bench);
}

#[test]
fn a_xet_download_that_gets_no_bytes_times_out() {
    let mut bench = bench(1);
    let folder = bench.path("tiny");
    let own_url = Arc::new(OnceLock::new());
    let url = own_url.clone();
    let hub = http::serve(move |request| {
        if request.path.contains("xet-read-token") {
            return reply(200, json!({ "accessToken": "token", "exp": u32::MAX, "casUrl": url.get() }));
        }
        if request.path.contains("reconstruction") {
            // Longer than the test may take.
            std::thread::sleep(Duration::from_secs(3600));
        }
        let mut found = file_from(&folder, request)?;
        if request.path.ends_with(SHARD) {
            found.headers += &format!("x-xet-hash: {}\r\n", "b".repeat(64));
        }
        Some(found)
    });
    own_url.set(hub.clone()).unwrap();
    use_hub(&mut bench, hub);
    bench.environment.push(("HF_HUB_DOWNLOAD_TIMEOUT", "2".into()));
    bench.ok("generate s --model some/one --name g --detach");
    crate::support::until("the download to fail", || bench.job("g")["state"] == "failed");
    bench.fails("jobs wait g", "the hub sent nothing");
}
