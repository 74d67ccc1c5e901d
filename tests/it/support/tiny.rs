//! Tiny random checkpoints of each family.

use std::collections::HashMap;
use std::path::Path;

use candle_core::{DType, Device, Tensor};
use serde_json::{Value, json};

/// So few that a random model often states an answer, and is sometimes right. Any other character is `?`.
const WORDS: [&str; 20] = [
    "<s>",
    "</s>",
    "The answer is: 1\n",
    "The answer is: 2\n",
    "so ",
    "\n",
    "?",
    "<",
    "s",
    ">",
    "0",
    "1",
    "2",
    "3",
    "4",
    "5",
    "6",
    "a\n",
    "b\n",
    "c\n",
];

pub fn config(family: &str) -> Value {
    let mut config = json!({
        "model_type": family, "vocab_size": WORDS.len(), "hidden_size": 48, "intermediate_size": 70,
        "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 1024,
        "rms_norm_eps": 1e-5, "rope_theta": 500.0, "hidden_act": "silu", "tie_word_embeddings": false, "eos_token_id": 1,
    });
    let own = match family {
        "llama" => json!({ "tie_word_embeddings": true, "rope_scaling": {
            "rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
            "original_max_position_embeddings": 128,
        }}),
        "mistral" => json!({ "sliding_window": 512, "num_key_value_heads": 4 }),
        "qwen2" => {
            json!({ "sliding_window": 1024, "use_sliding_window": false, "max_window_layers": 2, "num_key_value_heads": 1 })
        }
        _ => json!({ "head_dim": 32, "attention_bias": false, "use_sliding_window": false, "max_window_layers": 2 }),
    };
    config.as_object_mut().unwrap().extend(own.as_object().unwrap().clone());
    config
}

pub fn tensors(family: &str) -> HashMap<String, Tensor> {
    tensors_for(family, &config(family))
}

fn tensors_for(family: &str, config: &Value) -> HashMap<String, Tensor> {
    let config = stepherd::model::Config::parse(&config.to_string()).unwrap();
    let ([q, k, v], hidden, wide) = (config.qkv_widths(), config.hidden, config.intermediate);
    let mut shapes = vec![("model.embed_tokens.weight".to_owned(), vec![WORDS.len(), hidden])];
    shapes.push(("model.norm.weight".to_owned(), vec![hidden]));
    shapes.extend((!config.tied_head).then(|| ("lm_head.weight".to_owned(), vec![WORDS.len(), hidden])));
    for layer in 0..config.layers {
        let mut add =
            |name: &str, shape: &[usize]| shapes.push((format!("model.layers.{layer}.{name}"), shape.to_vec()));
        for (part, outputs) in [("q", q), ("k", k), ("v", v)] {
            add(&format!("self_attn.{part}_proj.weight"), &[outputs, hidden]);
            match (family, part) {
                ("qwen2", _) => add(&format!("self_attn.{part}_proj.bias"), &[outputs]),
                ("qwen3", "q" | "k") => add(&format!("self_attn.{part}_norm.weight"), &[config.head_width]),
                _ => {}
            }
        }
        add("self_attn.o_proj.weight", &[hidden, q]);
        add("mlp.gate_proj.weight", &[wide, hidden]);
        add("mlp.up_proj.weight", &[wide, hidden]);
        add("mlp.down_proj.weight", &[hidden, wide]);
        add("input_layernorm.weight", &[hidden]);
        add("post_attention_layernorm.weight", &[hidden]);
    }
    let mut random = fastrand::Rng::with_seed(7);
    let tensor = |(name, shape): (String, Vec<usize>)| {
        let (middle, spread) = match (name.contains("norm"), name.contains("layers")) {
            (true, _) => (1.0, 1.0),
            (false, true) => (0.0, 5.0 / (shape[shape.len() - 1] as f32).sqrt()),
            // Small logits, so that every word gets sampled.
            (false, false) => (0.0, 0.2),
        };
        (name, noise(&shape, spread, &mut random).affine(1.0, middle).unwrap())
    };
    shapes.into_iter().map(tensor).collect()
}

pub fn noise(shape: &[usize], spread: f32, random: &mut fastrand::Rng) -> Tensor {
    let values = (0..shape.iter().product()).map(|_: usize| (random.f32() - 0.5) * spread);
    Tensor::from_iter(values, &Device::Cpu).unwrap().reshape(shape).unwrap()
}

/// Writes the model as `transformers` would, in two shards.
pub fn save(family: &str, folder: &Path, dtype: DType) {
    save_with_layers(family, folder, dtype, 2);
}

pub fn save_with_layers(family: &str, folder: &Path, dtype: DType, layers: usize) {
    let mut config = config(family);
    config["num_hidden_layers"] = layers.into();
    std::fs::create_dir_all(folder).unwrap();
    let write = |name: &str, value: Value| std::fs::write(folder.join(name), value.to_string()).unwrap();
    let shard_of = |name: &str| if name.contains("layers.1") { "second.safetensors" } else { "first.safetensors" };
    let tensors = tensors_for(family, &config);
    for shard in ["first.safetensors", "second.safetensors"] {
        let own = tensors.iter().filter(|(name, _)| shard_of(name) == shard);
        let own: HashMap<_, _> = own.map(|(name, tensor)| (name.clone(), tensor.to_dtype(dtype).unwrap())).collect();
        candle_core::safetensors::save(&own, folder.join(shard)).unwrap();
    }
    let map: HashMap<_, _> = tensors.keys().map(|name| (name, shard_of(name))).collect();
    write("model.safetensors.index.json", json!({ "weight_map": map }));
    write("config.json", config);
    let added = WORDS.iter().enumerate().take(5).map(|(id, word)| {
        json!({ "id": id, "content": word, "special": id < 2, "single_word": false, "lstrip": false, "rstrip": false, "normalized": false })
    });
    let vocabulary: HashMap<_, _> = WORDS.iter().zip(0..).collect();
    let model = json!({ "type": "BPE", "vocab": vocabulary, "merges": [], "unk_token": "?" });
    write(
        "tokenizer.json",
        json!({ "added_tokens": added.collect::<Vec<_>>(), "model": model, "decoder": { "type": "Fuse" } }),
    );
    let chat =
        "{% for message in messages %}{{ bos_token + message.content.strip() + eos_token }}{% endfor %}{{ bos_token }}";
    write(
        "tokenizer_config.json",
        json!({ "bos_token": "<s>", "eos_token": { "content": "</s>" }, "chat_template": chat }),
    );
}
