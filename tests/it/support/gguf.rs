//! Writes a SmolLM2 checkpoint in llama.cpp's format, so that a real server can be tested with no Python.

use std::path::Path;

use candle_core::quantized::gguf_file::{self, Value as Field};
use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{DType, Device};
use serde_json::Value;

use super::text;

const NAMES: [(&str, &str); 12] = [
    ("model.embed_tokens", "token_embd"),
    ("model.norm", "output_norm"),
    ("model.layers", "blk"),
    ("input_layernorm", "attn_norm"),
    ("post_attention_layernorm", "ffn_norm"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.o_proj", "attn_output"),
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
];

pub fn convert(folder: &Path, out: &Path) {
    let read = |name| serde_json::from_slice::<Value>(&std::fs::read(folder.join(name)).unwrap()).unwrap();
    let (config, tokenizer) = (read("config.json"), read("tokenizer.json"));
    let number = |name: &str| config[name].as_f64().unwrap();
    let mut words = Vec::from_iter(tokenizer["model"]["vocab"].as_object().unwrap());
    words.sort_by_key(|(_, id)| id.as_u64());
    let specials = tokenizer["added_tokens"].as_array().unwrap().len();
    let fields = [
        ("general.architecture", Field::String("llama".into())),
        ("llama.block_count", Field::U32(number("num_hidden_layers") as u32)),
        ("llama.context_length", Field::U32(number("max_position_embeddings") as u32)),
        ("llama.embedding_length", Field::U32(number("hidden_size") as u32)),
        ("llama.feed_forward_length", Field::U32(number("intermediate_size") as u32)),
        ("llama.attention.head_count", Field::U32(number("num_attention_heads") as u32)),
        ("llama.attention.head_count_kv", Field::U32(number("num_key_value_heads") as u32)),
        ("llama.attention.layer_norm_rms_epsilon", Field::F32(number("rms_norm_eps") as f32)),
        ("llama.rope.freq_base", Field::F32(number("rope_theta") as f32)),
        ("tokenizer.ggml.model", Field::String("gpt2".into())),
        ("tokenizer.ggml.pre", Field::String("smollm".into())),
        ("tokenizer.ggml.bos_token_id", Field::U32(number("bos_token_id") as u32)),
        ("tokenizer.ggml.eos_token_id", Field::U32(number("eos_token_id") as u32)),
        (
            "tokenizer.ggml.tokens",
            Field::Array(words.iter().map(|(word, _)| Field::String(word.to_string())).collect()),
        ),
        // 3 is a control token, and 1 an ordinary one.
        (
            "tokenizer.ggml.token_type",
            Field::Array((0..words.len()).map(|id| Field::I32(if id < specials { 3 } else { 1 })).collect()),
        ),
        (
            "tokenizer.ggml.merges",
            Field::Array(
                tokenizer["model"]["merges"].as_array().unwrap().iter().map(|pair| Field::String(text(pair))).collect(),
            ),
        ),
    ];
    let half = (number("hidden_size") / number("num_attention_heads")) as usize / 2;
    let convert = |(name, tensor): (String, candle_core::Tensor)| {
        let (mut tensor, shape) = (tensor.to_dtype(DType::F32)?, tensor.shape());
        // llama.cpp turns neighbouring dimensions together, where the checkpoint pairs a head's two halves.
        if name.contains("q_proj") || name.contains("k_proj") {
            tensor = tensor.reshape(((), 2, half, shape.dim(1)?))?.transpose(1, 2)?.reshape(shape)?;
        }
        let kind = if tensor.rank() == 1 { GgmlDType::F32 } else { GgmlDType::Q8_0 };
        Ok((NAMES.iter().fold(name, |name, (from, to)| name.replace(from, to)), QTensor::quantize(&tensor, kind)?))
    };
    let tensors = candle_core::safetensors::load(folder.join("model.safetensors"), &Device::Cpu).unwrap();
    let tensors = tensors.into_iter().map(convert).collect::<candle_core::Result<Vec<_>>>().unwrap();
    let tensors = Vec::from_iter(tensors.iter().map(|(name, tensor)| (name.as_str(), tensor)));
    let mut file = std::io::BufWriter::new(std::fs::File::create(out).unwrap());
    gguf_file::write(&mut file, &fields.each_ref().map(|(name, field)| (*name, field)), &tensors).unwrap();
}
