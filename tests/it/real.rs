//! With real models, servers and public data. `.ci/run` provides them.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use candle_core::Device;
use serde_json::json;
use stepherd::domain::{Decoding, Precision};
use stepherd::model::hub::{self, Wanted};
use stepherd::model::{Backend, Checkpoint, DEFAULT_MODEL, Decoder, Template, Tokenizer};
use stepherd::sampling::{Ending, Engine, LocalEngine, Request, Room, Sample};

use crate::jobs::{rollouts, wait_for_progress};
use crate::support::pty::Pty;
use crate::support::{Bench, gguf, http, json_lines, shared, solutions, until};

const SMALL_MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

fn download(model: &str) -> PathBuf {
    hub::fetch(&Wanted::Model(model.into()), &(Arc::new(|_: hub::Arrived| {}) as hub::Report)).unwrap()
}

#[test]
#[ignore = "downloads the default model"]
fn greedy_text_matches_candle_transformers() {
    let folder = download(DEFAULT_MODEL);
    let tokenizer = Arc::new(Tokenizer::open(&folder).unwrap());
    let frame = Template::parse(Template::DEFAULT).unwrap().frame(&tokenizer).unwrap();
    let problem =
        "A crate holds 9 bags of 14 nails. A builder uses 31 nails, and then 2 more bags. How many nails are left?";
    let prompt = tokenizer.prompt(&frame, problem, "").unwrap();
    assert!(prompt.len() > 256);

    let config = serde_json::from_slice(&std::fs::read(folder.join("config.json")).unwrap()).unwrap();
    let tensors = candle_core::safetensors::load(folder.join("model.safetensors"), &Device::Cpu).unwrap();
    let (mut oracle, mut tokens) = (crate::decoder::oracle(config, tensors), prompt.clone());
    for start in [0].into_iter().chain(prompt.len()..).take(48) {
        let logits = oracle(&tokens[start..], start);
        tokens.extend((0..logits.len() as u32).max_by(|&a, &b| logits[a as usize].total_cmp(&logits[b as usize])));
    }
    let expected = tokenizer.continuation(&tokens, prompt.len()).unwrap();

    let decoder = Decoder::load(&Checkpoint::open(&folder).unwrap(), Backend::cpu(Precision::F32));
    let mut engine = LocalEngine::new(
        stepherd::model::Network { decoder: Arc::new(decoder.unwrap()), adapter: None },
        tokenizer,
        Room { cache_bytes: 1 << 28, ..Room::CPU },
    )
    .unwrap();
    let decoding = Decoding { temperature: 0.0, top_p: 1.0, max_tokens: 48 };
    engine
        .submit(Request { prompt, samples: vec![Sample { ticket: 0, seed: 0 }], decoding, ending: Ending::Never })
        .unwrap();
    let completion = std::iter::repeat_with(|| engine.step().unwrap().pop()).flatten().next().unwrap();
    assert!(expected.contains("nails"), "{expected}");
    assert_eq!(completion.text, expected);
}

#[test]
#[ignore = "needs the default model and ../shared/data"]
fn gsm8k_goes_to_the_same_labels_by_command_line_and_by_keys() {
    let test = std::fs::read_to_string(shared("gsm8k/test.jsonl")).unwrap();
    let [commands, keys] = [Bench::online(), Bench::online()];
    [&commands, &keys]
        .iter()
        .for_each(|bench| bench.write("ten.jsonl", &test.split_inclusive('\n').take(10).collect::<String>()));
    assert_eq!(commands.json("import ten.jsonl --name p")["with_gold"], 10);
    commands.ok("generate p -n 2 --name g");
    commands.ok("annotate g -n 4 --name l");
    assert!(commands.check_labels("g", "l", 4).iter().any(|&soft| soft > 0.0));
    crate::terminal::work_by_keys(&keys, "ten.jsonl", "", 2, 4);
    keys.check_labels("g", "l", 4);
    assert_eq!(rollouts(&keys, "g", "l"), rollouts(&commands, "g", "l"));
}

#[test]
#[ignore = "needs the default model"]
fn the_readmes_commands_work_in_turn() {
    let bench = Bench::online();
    let problems = [
        ("Ana has 7 pens and buys 5 more. She gives away 3. How many are left?", 9),
        ("A bus has 6 rows of 4 seats, and 5 seats are empty. How many are taken?", 19),
        ("Four friends share 28 sweets equally, and each eats 2. How many does each have left?", 5),
        ("A rope of 30 metres loses 8 metres and is then cut in half. How long is each half?", 11),
        ("Tickets cost 3 dollars. What change is there from 20 dollars after buying 4?", 8),
    ];
    bench.write("problems.jsonl", &json_lines(problems.map(|(text, gold)| json!({ "problem": text, "answer": gold }))));
    let commands = include_str!("../../README.md").lines().filter_map(|line| line.strip_prefix("stepherd "));
    let mut said = String::new();
    for line in commands {
        if line.starts_with("review") {
            let mut terminal = Pty::stepherd(&bench, line);
            terminal.press("", "reviewed");
            terminal.press("gggggggggggg", "");
            assert!(terminal.end("q"));
        } else {
            said += &bench.ok(line);
        }
    }
    let exported = std::fs::read_to_string(bench.path("labels.jsonl")).unwrap();
    assert!(exported.contains("true") && exported.contains("false"), "{exported}");
    assert!(said.contains("recall") && said.contains("weighted"), "{said}");
}

#[test]
#[ignore = "needs ../shared/data"]
fn every_public_file_imports_and_survives_an_export() {
    let files = [
        ("gsm8k/test.jsonl", 1319, 0),
        ("gsm8k/train.jsonl", 7473, 0),
        ("gsm8k/example_model_solutions.jsonl", 1319, 5276),
        ("math500/test.jsonl", 500, 0),
        // `\log_82` and `\log_8 2` count as two, since they differ in white space between digits.
        ("math-train/problems_and_answers.json", 7499, 0),
        ("svamp/SVAMP.json", 1000, 0),
        ("processbench/gsm8k.json", 375, 400),
        ("processbench/math.json", 955, 1000),
        ("mr-gsm8k/original.json", 1318, 1418),
        ("pool-qwen-math/math_cot_100.jsonl", 100, 800),
        ("pool-search-and-learn/sample.jsonl", 10, 160),
    ];
    let others = [
        "mawps/addsub",
        "mawps/multiarith",
        "mawps/singleeq",
        "mawps/singleop",
        "prm800k/sample",
        "math-shepherd/sample",
    ];
    let (bench, elsewhere) = (Bench::new(), Bench::new());
    let import = |file: &str| bench.json(&format!("import {} --name {}", json!(shared(file)), file.replace('/', "-")));
    for (file, problems, solutions) in files {
        let imported = import(file);
        assert_eq!([&imported["problems"], &imported["solutions"]], [problems, solutions], "{file}");
        assert!(file != "processbench/gsm8k.json" || imported["with_gold"] == 375);
    }
    let solutions = others.map(|file| import(&format!("{file}.jsonl"))["solutions"].clone());
    assert_eq!(solutions, [0, 0, 0, 0, 15, 7]);
    assert_eq!(
        bench.json(&format!("merge {}.jsonl --name mawps", others[..4].join(".jsonl ").replace('/', "-")))["problems"],
        1868
    );
    let sets = bench.names("sets");
    bench.ok(&format!("merge {} --name everything", sets.join(" ")));
    bench.ok(&format!("export everything -o {}", json!(elsewhere.path("all.jsonl"))));
    elsewhere.ok("import all.jsonl");
    assert!(elsewhere.ok("export all") == bench.ok("export everything"));
}

struct LlamaServer(Child, u16);

impl LlamaServer {
    fn start(model: &Path) -> Self {
        let program = std::env::var("STEPHERD_TEST_LLAMA_SERVER").unwrap_or("llama-server".to_owned());
        let (port, mut command) = (http::free_port(), Command::new(program));
        command.arg("-m").arg(model).args(["--host", "127.0.0.1", "--port", &port.to_string()]);
        command.args(["--threads", "1", "--parallel", "2", "--ctx-size", "2048", "--api-key", "local-key"]);
        let mut server = Self(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap(), port);
        until("llama-server", || {
            assert!(server.0.try_wait().unwrap().is_none(), "llama-server ended");
            reqwest::blocking::get(format!("http://127.0.0.1:{port}/health"))
                .is_ok_and(|reply| reply.status().is_success())
        });
        server
    }
}

impl Drop for LlamaServer {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

#[test]
#[ignore = "needs llama-server, and downloads a model"]
fn annotation_finishes_when_one_of_two_real_servers_is_killed() {
    let mut bench = Bench::online();
    let model = bench.path("small.gguf");
    gguf::convert(&download(SMALL_MODEL), &model);
    let (first, second) = (LlamaServer::start(&model), LlamaServer::start(&model));
    let urls = json!([first.1, second.1].map(|port| format!("http://127.0.0.1:{port}/v1")));
    let settings = format!("tokenizer = '{SMALL_MODEL}'\nkey_env = 'KEY'\nconcurrency = 4");
    bench.write("config.toml", &format!("[remotes.llama]\nurls = {urls}\n{settings}"));
    bench.environment.push(("KEY", "local-key".into()));
    bench.import("s", solutions(4, 2, 1));
    bench.ok("annotate s --completer llama -n 3 --max-tokens 32 --name l --detach");
    assert!(wait_for_progress(&bench, "l", 0) < 8);
    drop(first);
    assert_eq!(bench.json("jobs wait l")["samples"], 4 * 3 * 3);
    bench.check_labels("s", "l", 3);
    assert!(rollouts(&bench, "s", "l").iter().any(|line| !line["answer"].is_null()));
}
