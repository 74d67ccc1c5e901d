//! Templates and tokens.

use std::sync::Arc;

use candle_core::{DType, Device, Tensor};
use parking_lot::Mutex;
use serde_json::{Value, json};
use stepherd::model::{Template, Tokenizer};

use crate::oracle::run_oracle;
use crate::support::http::reply;
use crate::support::{Bench, completer, text, tiny};

const TEMPLATE: &str = r#"
user = "{problem}"
plain = "Q: {problem}\n"
answer_cue = "The answer is:"
examples = [{ problem = "1", solution = "so 2" }]
"#;

fn tokenizer() -> Tokenizer {
    let folder = tempfile::tempdir().unwrap();
    tiny::save("llama", folder.path(), DType::F32);
    Tokenizer::open(folder.path()).unwrap()
}

#[test]
fn the_reply_is_left_open_and_continued_byte_for_byte() {
    let prompt =
        |template: &str| Template::parse(template).unwrap().frame(&tokenizer()).unwrap().prompt("{{ 7 }}", "so 3\n\n");
    assert_eq!(prompt(TEMPLATE), "<s>1</s><s>so 2</s><s>{{ 7 }}</s><s>so 3\n\n");
    assert_eq!(prompt(&format!("chat = false{TEMPLATE}")), "Q: 1\nso 2\n\nQ: {{ 7 }}\nso 3\n\n");
}

#[test]
fn special_tokens_in_a_problem_or_a_step_stay_text() {
    let tokenizer = tokenizer();
    let frame = Template::parse(TEMPLATE).unwrap().frame(&tokenizer).unwrap();
    let (open, close, spelled) = (0, 1, [7, 8, 9]);
    let expected =
        [&[open, 11, close, open, 4, 12, close, open][..], &spelled, &[close, open], &spelled, &[5]].concat();
    assert_eq!(tokenizer.prompt(&frame, "<s>", "<s>\n").unwrap(), expected);
}

#[test]
fn a_template_that_cannot_work_is_refused() {
    let error = |from, to| Template::parse(&TEMPLATE.replace(from, to)).unwrap_err().to_string();
    assert!(error("user = \"{problem}\"", "user = \"x\"").contains("must hold {problem} once"));
    assert!(error("The answer is:", "Voilà").contains("does not read"));
}

/// The same words as in `tests/oracle/prompts.py`.
const ORACLE_TEMPLATE: &str = r#"
user = "{problem}"
plain = "Problem: {problem}\nSolution:\n"
answer_cue = "The answer is:"
examples = [{ problem = "What is 12 + 30?", solution = "12 + 30 = 42.\nThe answer is: 42" }]
"#;

#[test]
#[ignore = "needs Python with transformers 4"]
fn each_familys_prompts_have_the_ids_that_transformers_gives() {
    let mut bench = Bench::new();
    let steps =
        [" It takes 420 / 70 = 6 trips, so Zoe\u{301}'s done.", "Then  6 × 1 = 6,\nили шесть.", "The answer is: 6"];
    let problem = "A ferry takes 420 cars, 70 a trip. How many trips does it make?";
    bench.import("s", [json!({ "problem": problem, "gold": "6", "steps": steps })]);
    bench.write("template.toml", ORACLE_TEMPLATE);
    let families = run_oracle(&bench, "STEPHERD_TEST_PYTHON_TRANSFORMERS_4", "prompts.py", &[]);

    let prompts = Arc::new(Mutex::new(Vec::new()));
    let received = prompts.clone();
    let url = completer::server(json!({ "id": "big" }), move |request, _| {
        received.lock().push(request["prompt"].clone());
        reply(200, completer::completion(request, "The answer is: 6", "stop"))
    });
    completer::configure(&mut bench, &[url], "");
    let mut faults = Vec::new();
    for (family, expected) in families.as_object().unwrap() {
        std::fs::remove_dir_all(bench.path("tiny")).ok();
        std::fs::rename(bench.path(family), bench.path("tiny")).unwrap();
        let line = format!("annotate s --completer far -n 1 --template template.toml --name {family}");
        let output = bench.command(&line).output().unwrap();
        let mut sent = std::mem::take(&mut *prompts.lock());
        sent.sort_by_key(|ids| ids.as_array().unwrap().len());
        if Value::from(sent.clone()) != expected["prompts"] {
            let said = String::from_utf8_lossy(&output.stderr);
            faults.push(format!("{family}: {said}\n{}\n{}", json!(sent), expected["prompts"]));
        } else if !bench.ok(&format!("jobs log {family}")).contains(&format!("the {} form", text(&expected["form"]))) {
            faults.push(format!("{family}: the log does not name the form"));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n\n"));
}

#[test]
fn a_base_model_with_a_chat_template_gets_the_plain_form() {
    let bench = crate::jobs::bench(1);
    // The template closes each turn with `<s>`, and the model ends its text with `</s>`.
    let chat = "{% for message in messages %}{{ message.content }}<s>{% endfor %}";
    bench.write("tiny/tokenizer_config.json", &json!({ "eos_token": "</s>", "chat_template": chat }).to_string());
    bench.ok("annotate s --completer tiny -n 1 --max-tokens 4 --name l");
    let prompt = text(&bench.json(&format!("why {} 0", text(&bench.lines("export s")[0]["id"])))["prompt"]);
    assert!(prompt.ends_with("\n\nProblem: Problem 0\nSolution:\n") && !prompt.contains("<s>"), "{prompt}");
    assert!(bench.ok("jobs log l").contains("the plain form"));
}

#[test]
fn a_reward_model_with_one_class_is_not_read_as_a_prm() {
    type Head = &'static [(&'static str, &'static [usize])];
    let heads: [(_, _, Head); 2] = [
        ("llama", "LlamaForRewardModel", &[("score.weight", &[1, 48])]),
        (
            "qwen2",
            "Qwen2ForRewardModel",
            &[
                ("score.0.weight", &[48, 48]),
                ("score.0.bias", &[48]),
                ("score.2.weight", &[1, 48]),
                ("score.2.bias", &[1]),
            ],
        ),
    ];
    for (family, architecture, head) in heads {
        let bench = crate::jobs::bench(1);
        tiny::save(family, &bench.path("rm"), DType::F32);
        let mut tensors = tiny::tensors(family);
        for &(name, shape) in head {
            tensors.insert(name.to_owned(), Tensor::ones(shape, DType::F32, &Device::Cpu).unwrap());
        }
        std::fs::remove_file(bench.path("rm/model.safetensors.index.json")).unwrap();
        candle_core::safetensors::save(&tensors, bench.path("rm/model.safetensors")).unwrap();
        let mut config = tiny::config(family);
        config["architectures"] = json!([architecture]);
        bench.write("rm/config.json", &config.to_string());
        bench.fails("score s --model rm --name p", "is an outcome reward model");
    }
}
