//! Remote completers, against mocks of what real servers do.

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::jobs::{bench, rollouts};
use crate::support::completer::{self, KEY, configure, server};
use crate::support::http::{self, Reply, reply};
use crate::support::{process, text};

/// In `bench(2)`: two problems, each with step 0 and three steps of two solutions, at N = 8.
const SAMPLES: usize = 2 * 7 * 8;
/// An export lists step 0's under each solution.
const ROLLOUTS: usize = 2 * 8 * 8;

/// A completion that depends on the seed alone, and runs on past its answer.
fn completion(request: &Value) -> Value {
    let seed = request["seed"].as_u64().unwrap();
    completer::completion(request, &format!("so {seed}\nThe answer is: {}\nAnd 77", 1 + seed % 2), "length")
}

fn healthy() -> String {
    server(json!({ "id": "big" }), |request, _| reply(200, completion(request)))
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
        std::thread::sleep(Duration::from_millis(20));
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
        assert_eq!(request["max_tokens"], 899 - request["prompt"].as_array().unwrap().len());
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
        (vec![tight], "context holds 49"),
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

#[test]
fn a_job_stops_when_the_server_answers_as_another_model() {
    let swapped = server(json!({ "id": "big" }), |request, count| {
        let mut body = completion(request);
        body["model"] = "big".into();
        if count >= 20 {
            body = completer::completion(request, "The answer is: 666", "stop");
            body["model"] = "other".into();
        }
        reply(200, body)
    });
    let mut bench = bench(2);
    configure(&mut bench, &[swapped], "");
    bench.fails("annotate s --completer far --name l", "it answered as the model \"other\"");
    configure(&mut bench, &[healthy()], "");
    bench.ok("jobs resume l");
    bench.ok("jobs wait l");
    assert_eq!(rollouts(&bench, "s", "l"), annotated(&[healthy()], ""));
}

#[test]
fn a_remotes_rollouts_are_reused_only_by_their_own_labels_or_on_request() {
    let answers =
        |bench: &_, labels| Vec::from_iter(rollouts(bench, "s", labels).iter().map(|one| text(&one["answer"])));
    let mut bench = bench(2);
    configure(&mut bench, &[completer::writing(|_| "The answer is: 1".to_owned())], "");
    bench.ok("annotate s --completer far --name before");

    // New weights, under the same name.
    configure(&mut bench, &[completer::writing(|_| "The answer is: 2".to_owned())], "");
    assert_eq!(bench.json("annotate s --completer far --name after")["samples"], SAMPLES);
    assert_eq!(answers(&bench, "after"), ["2"; ROLLOUTS]);
    assert_eq!(bench.json("annotate s --reuse before --name again")["samples"], 0);
    assert_eq!(answers(&bench, "again"), ["1"; ROLLOUTS]);
    assert_eq!(bench.json("annotate s --extend after -n 9")["samples"], SAMPLES / 8);
}

#[test]
fn a_reply_too_long_for_its_tokens_is_a_failed_request() {
    let endless = server(json!({ "id": "big" }), |_, _| {
        Some(Reply { status: 200, body: vec![b' '; 1 << 20], repeats: 400, ..Reply::default() })
    });
    let huge = completer::writing(|_| format!("{}\nThe answer is: 1", "so ".repeat(3_400_000)));
    for url in [endless, huge] {
        let mut bench = bench(1);
        configure(&mut bench, &[url], "attempts = 2\nconcurrency = 1");
        let server = bench.server_pid();
        bench.fails("annotate s --completer far -n 1 --max-tokens 512 --name l", "failed on try 2");
        assert!(process::peak_megabytes(server) < 200);
        assert_eq!(bench.job("l")["samples"], 0);
    }
}

#[test]
fn each_servers_way_of_stating_its_context_is_kept_to() {
    // As SGLang and vLLM, llama.cpp, and a hosted service list their models.
    for list in [
        json!({ "data": [{ "id": "big", "max_model_len": 900 }] }),
        json!({ "data": [{ "id": "big", "meta": { "n_ctx": 900, "n_ctx_train": 8192 } }] }),
        json!([{ "id": "big", "context_length": 900 }]),
    ] {
        let url = http::serve(move |request| {
            let Ok(asked) = serde_json::from_slice::<Value>(&request.body) else { return reply(200, &list) };
            let total = asked["prompt"].as_array().unwrap().len() as u64 + asked["max_tokens"].as_u64().unwrap();
            if total < 900 { reply(200, completion(&asked)) } else { reply(400, "it must be below the context") }
        });
        assert_eq!(annotated(&[url], "").len(), ROLLOUTS);
    }
}

#[test]
fn a_busy_server_is_left_alone_for_as_long_as_it_asks() {
    let first_asked = OnceLock::new();
    let busy = server(json!({ "id": "big" }), move |request, _| {
        if first_asked.get_or_init(Instant::now).elapsed() >= Duration::from_secs(3) {
            return reply(200, completion(request));
        }
        Some(Reply { status: 429, headers: "retry-after: 3\r\n".to_owned(), ..Reply::default() })
    });
    assert_eq!(annotated(&[busy], "attempts = 2").len(), ROLLOUTS);
}

#[test]
fn a_404_shows_the_servers_own_words() {
    let mut bench = bench(1);
    let chat_only = server(json!({ "id": "big" }), |_, _| reply(404, json!({ "detail": "big only chats" })));
    configure(&mut bench, &[chat_only], "");
    bench.fails("annotate s --completer far --name l", "big only chats");
}

#[test]
fn a_password_in_a_url_is_never_stored_even_when_the_server_echoes_it() {
    let bench = bench(1);
    let echoing = http::serve(|request| match request.path.as_str() {
        "/v1/models" => reply(200, json!({ "data": [{ "id": "big" }] })),
        _ => reply(
            400,
            json!({ "error": format!("wrong password open sesame in {:?}", request.header("authorization")) }),
        ),
    });
    let url = echoing.replace("://", "://me:open%20sesame@");
    bench.write("config.toml", &format!("[remotes.far]\nurls = ['{url}/v1']\ntokenizer = {:?}", bench.path("tiny")));
    bench.fails("annotate s --completer far --name l", "wrong password [key] in Some(\"Basic [key]\")");
    assert!(!bench.ok("jobs --json").contains("sesame") && !bench.ok("jobs log l").contains("sesame"));
}

#[test]
fn an_exported_policy_behind_a_remote_gets_the_prompt_that_it_was_trained_with() {
    let mut bench = bench(1);
    bench.ok("train sft s --model tiny --full --name policy");
    bench.ok("annotate s --completer policy -n 1 --max-tokens 4 --name near");
    bench.ok("export --model policy -o exported");
    std::fs::remove_dir_all(bench.path("tiny")).unwrap();
    std::fs::rename(bench.path("exported"), bench.path("tiny")).unwrap();
    configure(&mut bench, &[healthy()], "");
    bench.ok("annotate s --completer far -n 1 --name far");
    let id = text(&bench.lines("export s")[0]["id"]);
    let prompt = |labels| bench.json(&format!("why {id} 0 --labels {labels}"))["prompt"].take();
    assert_eq!(prompt("near"), "<s>Problem 0</s><s>");
    assert_eq!(prompt("far"), "<s>Problem 0</s><s>");
}
