//! Remote completers, against mocks of what real servers do.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::jobs::{bench, rollouts};
use crate::support::http::{self, Reply, reply};
use crate::support::{Bench, text};

const KEY: &str = "sk-not-for-the-store";
/// In `bench(2)`: two problems, each with step 0 and three steps of two solutions, at N = 8.
const SAMPLES: usize = 2 * 7 * 8;

/// A completion that depends on the seed alone, and runs on past its answer.
fn completion(request: &Value) -> Value {
    let seed = request["seed"].as_u64().unwrap();
    let choice =
        json!({ "text": format!("so {seed}\nThe answer is: {}\nAnd 77", 1 + seed % 2), "finish_reason": "length" });
    json!({ "choices": [choice], "usage": { "prompt_tokens": request["prompt"].as_array().unwrap().len(), "completion_tokens": 9 } })
}

/// `answer` is given each completion request, and how many came before it.
fn server(model: Value, answer: impl Fn(&Value, usize) -> Option<Reply> + Send + Sync + 'static) -> String {
    let count = AtomicUsize::new(0);
    http::serve(move |request| match request.path.as_str() {
        _ if request.header("authorization") != Some(&format!("Bearer {KEY}")) => {
            reply(401, json!({ "error": "bad key" }))
        }
        "/v1/models" => reply(200, json!({ "data": [model] })),
        _ => answer(&serde_json::from_slice(&request.body).unwrap(), count.fetch_add(1, SeqCst)),
    })
}

fn healthy() -> String {
    server(json!({ "id": "big" }), |request, _| reply(200, completion(request)))
}

fn configure(bench: &mut Bench, urls: &[String], more: &str) {
    let (urls, tokenizer) =
        (json!(Vec::from_iter(urls.iter().map(|url| format!("{url}/v1")))), json!(bench.path("tiny")));
    bench.write(
        "config.toml",
        &format!("[remotes.far]\nurls = {urls}\ntokenizer = {tokenizer}\nkey_env = 'FAR_KEY'\n{more}"),
    );
    bench.environment.push(("FAR_KEY", KEY.to_owned()));
}

fn annotated(urls: &[String], more: &str) -> Vec<Value> {
    let mut bench = bench(2);
    configure(&mut bench, urls, more);
    assert_eq!(bench.json("annotate s --completer far --name l")["samples"], SAMPLES);
    bench.check_labels("s", "l", 8);
    rollouts(&bench, "s", "l")
}

#[test]
fn every_sampling_field_is_sent_within_the_concurrency_and_the_context() {
    let (requests, flying) = (Arc::new(Mutex::new(Vec::new())), AtomicUsize::new(0));
    let seen = requests.clone();
    let url = server(json!({ "id": "big", "max_model_len": 900 }), move |request, _| {
        seen.lock().push((request.clone(), flying.fetch_add(1, SeqCst) + 1));
        std::thread::sleep(std::time::Duration::from_millis(20));
        flying.fetch_sub(1, SeqCst);
        // As a server that ignores `n` might.
        let mut two = completion(request);
        two["choices"].as_array_mut().unwrap().push(json!({ "text": "extra", "finish_reason": "stop" }));
        reply(200, two)
    });
    let lines = annotated(&[url], "concurrency = 4");
    assert!(lines.iter().all(|line| line["stop"] == "end" && text(&line["text"]).ends_with(['1', '2'])));
    let requests = requests.lock();
    assert!((2..=4).contains(&requests.iter().map(|(_, flying)| *flying).max().unwrap()));
    let seeds: HashSet<u64> = requests.iter().map(|(request, _)| request["seed"].as_u64().unwrap()).collect();
    assert!(seeds.len() == SAMPLES && seeds.iter().all(|seed| *seed < 1 << 31 && !seeds.contains(&(seed + 1))));
    for (request, _) in requests.iter() {
        let sent = json!(
            ["model", "n", "top_p", "top_k", "min_p", "repetition_penalty", "repeat_penalty", "stop"]
                .map(|field| &request[field])
        );
        assert_eq!(sent, json!(["big", 1, 1.0, -1, 0.0, 1.0, 1.0, ["\nProblem:"]]));
        assert!((request["temperature"].as_f64().unwrap() - 0.7).abs() < 1e-6);
        assert_eq!(request["max_tokens"], 900 - request["prompt"].as_array().unwrap().len());
    }
}

#[test]
fn failures_are_retried_and_never_become_samples() {
    let flaky = server(json!({ "id": "big" }), |request, count| {
        let mut body = completion(request);
        body["choices"][0]["text"] = "The answer is: 666".into();
        match count {
            0 => return reply(429, json!({ "error": { "message": "slow down" } })),
            1 => return reply(503, "<html>down</html>"),
            2 => return None,
            3 => return reply(200, "{\"choices\": [{\"te"),
            4 => body["choices"][0]["finish_reason"] = "abort".into(),
            5 => body["choices"][0]["finish_reason"] = "error".into(),
            6 => body["choices"][0]["finish_reason"] = Value::Null,
            7 => body["choices"] = json!([]),
            _ => body = completion(request),
        }
        reply(200, body)
    });
    assert_eq!(annotated(&[flaky], ""), annotated(&[healthy()], ""));
}

#[test]
fn work_moves_to_the_servers_that_are_up() {
    let dying = server(
        json!({ "id": "big" }),
        |request, count| if count < 10 { reply(200, completion(request)) } else { None },
    );
    let absent = format!("http://127.0.0.1:{}", http::free_port());
    assert_eq!(annotated(&[absent, dying, healthy()], "concurrency = 6"), annotated(&[healthy()], ""));
}

#[test]
fn a_lasting_fault_fails_the_job_with_its_cause_and_without_the_key() {
    let mut bench = bench(2);
    let refusals = Arc::new(AtomicUsize::new(0));
    let count = refusals.clone();
    let refusing = server(json!({ "id": "big" }), move |_, _| {
        count.fetch_add(1, SeqCst);
        reply(400, json!({ "object": "error", "message": format!("too long for {KEY}") }))
    });
    configure(&mut bench, &[refusing], "concurrency = 1");
    bench.fails("annotate s --completer far --name l", "400 Bad Request: too long for [key]");
    assert_eq!(refusals.load(SeqCst), 1, "a refusal was retried");

    let wrapping = server(json!({ "id": "big" }), |request, _| {
        let mut body = completion(request);
        body["usage"]["prompt_tokens"] = 5000.into();
        reply(200, body)
    });
    let other = server(json!({ "id": "small" }), |request, _| reply(200, completion(request)));
    let tight = server(json!({ "id": "big", "max_model_len": 50 }), |_, _| None);
    let faults = [
        (vec![wrapping], "wrapped it in a template"),
        (vec![healthy(), other.clone()], "it serves [\"small\"]"),
        (vec![other], "no longer the model"),
        (vec![tight], "context holds 50"),
        (vec![server(json!({ "id": "big" }), |_, _| None)], "failed on try 2"),
    ];
    for (urls, cause) in faults {
        configure(&mut bench, &urls, "attempts = 2");
        bench.ok("jobs resume l");
        bench.fails("jobs wait l", cause);
    }
    configure(&mut bench, &[healthy()], "");
    bench.ok("jobs resume l");
    bench.ok("jobs wait l");
    assert_eq!(rollouts(&bench, "s", "l"), annotated(&[healthy()], ""));

    bench.environment.push(("FAR_KEY", String::new()));
    bench.fails("generate s --model far --name g", "is not set");
    bench.ok("stop");
    for file in ["workspace/db-1/db", "workspace/server.log"] {
        assert!(!String::from_utf8_lossy(&std::fs::read(bench.path(file)).unwrap()).contains(KEY), "{file}");
    }
}

#[test]
fn a_remote_job_runs_beside_a_local_one() {
    let mut bench = bench(1500);
    configure(&mut bench, &[healthy()], "");
    bench.ok("annotate s --completer tiny --name near --detach");
    assert_eq!(bench.json("generate s --model far --limit 2 --name far")["solutions"], 16);
    assert_eq!(bench.job("near")["state"], "running");
}
