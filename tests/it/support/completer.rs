//! A mock of a completions server, which the workspace knows as the remote `far`.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use candle_core::DType;
use serde_json::{Value, json};

use super::http::{self, Reply, reply};
use super::{Bench, tiny};

pub const KEY: &str = "sk-not-for-the-store";

/// A reply to `request` in which the model wrote `text`.
pub fn completion(request: &Value, text: &str, finish_reason: &str) -> Value {
    json!({
        "choices": [{ "text": text, "finish_reason": finish_reason }],
        "usage": { "prompt_tokens": request["prompt"].as_array().unwrap().len(), "completion_tokens": 9 },
    })
}

/// Gives its URL. `model` is its entry in the list of models. `answer` is given each completion request, and how many
/// came before it.
pub fn server(model: Value, answer: impl Fn(&Value, usize) -> Option<Reply> + Send + Sync + 'static) -> String {
    let count = AtomicUsize::new(0);
    http::serve(move |request| match request.path.as_str() {
        _ if request.header("authorization") != Some(&format!("Bearer {KEY}")) => {
            reply(401, json!({ "error": "bad key" }))
        }
        "/v1/models" => reply(200, json!({ "data": [model] })),
        _ => answer(&serde_json::from_slice(&request.body).unwrap(), count.fetch_add(1, SeqCst)),
    })
}

/// A server whose model writes what `write` makes of each request's seed, and then stops.
pub fn writing(write: impl Fn(u64) -> String + Send + Sync + 'static) -> String {
    server(json!({ "id": "big" }), move |request, _| {
        reply(200, completion(request, &write(request["seed"].as_u64().unwrap()), "stop"))
    })
}

/// Makes `urls` the remote `far`, with the tokenizer in the folder `tiny`. `more` is further lines of its settings.
pub fn configure(bench: &mut Bench, urls: &[String], more: &str) {
    let urls = json!(Vec::from_iter(urls.iter().map(|url| format!("{url}/v1"))));
    let tokenizer = json!(bench.path("tiny"));
    let settings = format!("[remotes.far]\nurls = {urls}\ntokenizer = {tokenizer}\nkey_env = 'FAR_KEY'\n{more}");
    bench.write("config.toml", &settings);
    bench.environment.push(("FAR_KEY", KEY.to_owned()));
}

/// A workspace that has the model `tiny`, and the server at `url` as `far`.
pub fn bench(url: &str) -> Bench {
    let mut bench = Bench::new();
    tiny::save("qwen3", &bench.path("tiny"), DType::BF16);
    configure(&mut bench, &[url.to_owned()], "");
    bench
}
