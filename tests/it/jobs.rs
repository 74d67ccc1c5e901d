//! Generation and annotation, on a tiny local model.

use candle_core::DType;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::http;
use crate::support::pty::Pty;
use crate::support::{Bench, signal, solutions, text, tiny, until};

/// A workspace with the model `tiny`, and the set `s` of solutions with three steps before their answers.
pub fn bench(problems: usize) -> Bench {
    let bench = Bench::new();
    tiny::save("qwen3", &bench.path("tiny"), DType::BF16);
    bench.import("s", solutions(problems, 2, 3));
    bench
}

pub fn wait_for_progress(bench: &Bench, job: &str, beyond: u64) -> u64 {
    let done = || bench.job(job)["solutions"].as_u64().unwrap();
    until("progress", || done() > beyond);
    done()
}

/// What `export --format rollouts` gives, without the name of the labels.
pub fn rollouts(bench: &Bench, set: &str, labels: &str) -> Vec<Value> {
    let mut lines = bench.lines(&format!("export {set} --format rollouts --labels {labels}"));
    lines.iter_mut().for_each(|line| (line["labels"], line["completer"]) = (Value::Null, Value::Null));
    lines
}

#[test]
fn problems_become_solutions_and_labels_that_their_rollouts_explain() {
    let bench = bench(1);
    bench.import(
        "p",
        (0..6).map(|n| json!({ "question": format!("Problem {n}"), "answer": if n < 5 { "1" } else { "" } })),
    );
    let generated = bench.json("generate p --model tiny -n 5 --name g --max-tokens 12");
    assert_eq!((&generated["solutions"], &generated["skipped"]), (&json!(25), &json!(1)));
    assert_eq!(bench.lines("export g").len(), 25);
    bench.ok("annotate g --completer tiny -n 4 --name l --max-tokens 12");
    let softs = bench.check_labels("g", "l", 4);
    assert!(softs.contains(&0.0) && softs.iter().any(|&soft| soft > 0.0 && soft < 1.0), "{softs:?}");

    let first = &rollouts(&bench, "g", "l")[0];
    let why = bench.json(&format!("why {} 0", &text(&first["solution"])[..8]));
    assert_eq!((&why["rollouts"][0]["text"], why["rollouts"].as_array().unwrap().len()), (&first["text"], 4));
    assert!(text(&why["prompt"]).ends_with("<s>Problem 0</s><s>"));
    bench.fails(&format!("why {} 99", text(&first["solution"])), "there is no step 99");
    bench.fails("annotate g --completer tiny --name l", "is taken");
    bench.fails("annotate p --completer tiny --name m", "no solutions");
}

#[test]
fn new_solutions_keep_a_problems_metadata_and_not_another_solutions() {
    let bench = bench(1);
    let bare = json!({ "problem": "1", "gold": "1", "level": 5 });
    bench.import("p", [bare, json!({ "problem": "2", "gold": "1", "steps": ["so"], "is_correct": true })]);
    bench.ok("generate p --model tiny -n 1 --name g");
    let metadata = Vec::from_iter(bench.lines("export g").iter().map(|line| line["metadata"].clone()));
    assert_eq!(metadata, [json!({ "level": 5 }), json!({})]);
}

#[test]
fn a_cache_too_small_for_one_sample_is_an_error_and_not_a_truncation() {
    let (bench, mut config) = (bench(1), tiny::config("qwen3"));
    config["max_position_embeddings"] = 4096.into();
    bench.write("tiny/config.json", &config.to_string());
    bench.fails(
        "annotate s --completer tiny --name l --precision f32 --cache-mb 1 --max-tokens 2000",
        "raise --cache-mb",
    );
}

#[test]
fn a_seed_gives_the_same_rollouts_whatever_the_batch_and_the_threads() {
    let run = |options: &str, threads: &str| {
        let mut bench = bench(6);
        bench.ok("stop");
        bench.environment.push(("RAYON_NUM_THREADS", threads.to_owned()));
        bench.ok(&format!("annotate s --completer tiny --name l --precision int8 {options}"));
        rollouts(&bench, "s", "l")
    };
    let expected = run("", "2");
    assert_eq!(run("--cache-mb 1", "3"), expected);
    assert_ne!(run("--seed 1", "2"), expected);
}

#[test]
fn rollouts_are_shared_and_more_change_no_other_labels() {
    let bench = bench(4);
    // For each problem, step 0 once and three steps of each of two solutions.
    let prefixes = 4 * (1 + 2 * 3);
    assert_eq!(bench.json("annotate s --completer tiny -n 4 --name four")["samples"], prefixes * 4);
    let four = bench.ok("export s --labels four");
    assert_eq!(bench.json("annotate s --completer tiny -n 2 --name grown")["samples"], 0);
    bench.check_labels("s", "grown", 2);
    assert_eq!(bench.json("annotate s --extend grown -n 7")["samples"], prefixes * 3);
    bench.check_labels("s", "grown", 7);
    assert_eq!(bench.ok("export s --labels four"), four);
    bench.fails("annotate s --extend grown -n 3", "already has 7");
    bench.fails("annotate s --extend grown -n 9 --temperature 1", "cannot be used with");
    tiny::save("llama", &bench.path("tiny"), DType::BF16);
    bench.fails("annotate s --extend grown -n 9", "no longer the model");
}

#[test]
fn cheaper_strategies_spend_less_and_agree_with_full() {
    let run = |strategy: &str| {
        let bench = bench(10);
        let tokens = bench.json(&format!("annotate s --completer tiny --name l --strategy {strategy}"))["tokens"]
            .as_u64()
            .unwrap();
        let labels =
            bench.lines("export s").into_iter().flat_map(|line| line["labels"]["l"].as_array().unwrap().clone());
        (tokens, labels.collect::<Vec<_>>())
    };
    let ((spent, full), (early_spent, early), (bisect_spent, bisect)) = (run("full"), run("early-stop"), run("bisect"));
    assert!(early_spent < spent && bisect_spent < spent);
    for (index, ((full, early), bisect)) in full.iter().zip(&early).zip(&bisect).enumerate() {
        assert_eq!(early["hard"], full["hard"]);
        assert_eq!(early["soft"].is_null(), index % 4 != 3);
        assert!(bisect == full || (bisect["inferred"] == true && bisect["soft"].is_null()));
    }
}

#[test]
fn jobs_queue_pause_resume_and_cancel_while_other_clients_work() {
    let bench = bench(1500);
    bench.ok("annotate s --completer tiny --name long --detach");
    bench.ok("generate s --model tiny -n 1 --limit 3 --name short --detach");
    let done = wait_for_progress(&bench, "long", 0);
    assert_eq!(bench.job("short")["state"], "queued");
    bench.fails("annotate s --completer tiny --name long", "taken by a running job");
    assert_eq!(bench.import("meanwhile", solutions(2, 1, 1))["solutions"], 2);
    assert!(bench.lines("export s --where label:long=good").len() as u64 >= done / 2);

    assert_eq!(bench.json("jobs pause long")["state"], "paused");
    bench.ok("jobs wait short");
    bench.fails("jobs wait long", "jobs resume long");
    let paused = bench.job("long")["solutions"].as_u64().unwrap();
    bench.ok("jobs resume long");
    wait_for_progress(&bench, "long", paused);
    bench.ok("stop");
    assert_eq!(bench.job("long")["state"], "paused");
    assert_eq!(bench.json("jobs cancel long")["state"], "cancelled");
    assert_eq!(bench.json("jobs resume short")["state"], "done");
    assert!(bench.ok("jobs log long").contains("labelling 3000 distinct solutions"));
}

#[test]
fn ctrl_c_pauses_a_job_and_closing_the_terminal_does_not() {
    let bench = bench(1500);
    let mut terminal = Pty::stepherd(&bench, "annotate s --completer tiny --name first");
    terminal.press("", "/3000 solutions");
    terminal.press("\x03", "stepherd jobs resume first");
    assert!(!terminal.end(""));
    assert_eq!(bench.job("first")["state"], "paused");

    bench.ok("stop");
    let mut client = bench.command("annotate s --completer tiny --name second").spawn().unwrap();
    until("the job", || bench.json("jobs")["jobs"][1]["state"] == "running");
    signal(client.id(), Signal::HUP);
    client.wait().unwrap();
    wait_for_progress(&bench, "second", bench.job("second")["solutions"].as_u64().unwrap() + 20);
}

#[test]
fn a_job_that_cannot_start_says_why_and_leaves_its_name_free() {
    let mut bench = bench(1);
    bench.fails("generate nowhere --model tiny --name g", "no set named \"nowhere\": this workspace has s");
    bench.fails("generate s --model gpt --name g", "unknown model \"gpt\"");
    bench.fails("generate s --model ./gone --name g", "no config.json");
    bench.fails("generate s --model some/one --name g", "not in the cache");
    bench.fails("generate s --model tiny --name g --temperature NaN", "from 0 to 100");
    bench.import("long", [json!({ "problem": "9".repeat(1100), "gold": "1", "steps": ["so 1"] })]);
    bench.fails("generate long --model tiny --name g", "problem 1 of long is too long");
    bench.fails("annotate long --completer tiny --name l", "the model's context holds 1024");
    bench.import("open", [json!({ "problem": "?", "steps": ["so 1"] })]);
    bench.fails("annotate open --completer tiny --name l", "has a gold answer");

    tiny::save("llama", &bench.path("cut"), DType::F32);
    std::fs::File::options().write(true).open(bench.path("cut/first.safetensors")).unwrap().set_len(9000).unwrap();
    bench.fails("generate s --model cut --name g", "first.safetensors: it is cut short");
    bench.write("cut/config.json", r#"{"model_type": "gpt2"}"#);
    bench.fails("generate s --model cut --name g", "\"gpt2\" models do not run locally");

    // The server is already running, so these reach the download only if the client's environment does.
    bench
        .environment
        .extend([("HF_HUB_OFFLINE", "0".into()), ("HF_ENDPOINT", format!("http://127.0.0.1:{}", http::free_port()))]);
    bench.fails("generate s --model some/one --name g", "Check the network");
    bench.environment.push(("HF_ENDPOINT", http::serve(|_| http::reply(404, ""))));
    bench.fails("generate s --model some/one --name g", "some/one was not found on the hub");
    bench.ok("generate s --model tiny --name g");
    assert!(bench.names("labels").is_empty());
}

#[test]
fn the_benchmark_generates_exactly_what_it_is_asked() {
    let bench = bench(1);
    bench.write("prompts.jsonl", "{\"prompt\": \"<s>so 1\"}\n{\"prompt\": \"<s>so 22\"}\n");
    let rate = bench.json("bench rollouts --model tiny --prompts prompts.jsonl -n 20 --tokens 33");
    assert_eq!(rate["tokens"], 2 * 20 * 33);
    assert!(rate["peak_bytes"].as_u64().unwrap() > 1 << 20);
    bench.fails("bench rollouts --model tiny --prompts prompts.jsonl --tokens 2000", "context holds 1024");
    let kl = |precision| {
        bench.json(&format!("bench kl --model tiny --prompts prompts.jsonl --precision {precision}"))["mean_kl"]
            .as_f64()
            .unwrap()
    };
    assert!(kl("f32") == 0.0 && kl("bf16") > 0.0 && kl("int8") > kl("bf16"));
}

#[test]
fn auto_takes_int8_only_under_the_kl_limit_that_it_remembers() {
    let bench = bench(1);
    let precision = |name: &str| {
        bench.ok(&format!("generate s --model tiny -n 1 --name {name}"));
        bench.json("list")["sets"].as_array().unwrap().last().unwrap()["origin"]["generated"]["sampler"]["precision"]
            .clone()
    };
    if !stepherd::model::cpu::int8_is_fast() {
        return assert_eq!(precision("plain"), "bf16");
    }
    assert_eq!(precision("measured"), "int8");
    let remembered = std::fs::read_dir(bench.path("cache/stepherd")).unwrap().next().unwrap().unwrap().path();
    std::fs::write(remembered, "0.0031\n").unwrap();
    assert_eq!(precision("remembered"), "bf16");
}
