//! A model's shape, read from its `config.json`.

use std::f32::consts::TAU;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use candle_core::Tensor;
use serde::Deserialize;

#[derive(Debug, Clone, PartialEq)]
pub struct Config {
    pub vocabulary: usize,
    pub hidden: usize,
    pub intermediate: usize,
    pub layers: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_width: usize,
    /// The longest sequence. A sliding window shortens it, so that attention never has to slide.
    pub context: usize,
    pub norm_epsilon: f32,
    /// The rotary angle for each position, for each pair of a head's dimensions.
    pub frequencies: Vec<f32>,
    pub tied_head: bool,
}

#[derive(Deserialize)]
struct Family {
    model_type: String,
}

#[derive(Deserialize)]
struct File {
    vocab_size: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    max_position_embeddings: usize,
    rms_norm_eps: f32,
    hidden_act: Option<String>,
    rope_theta: Option<f32>,
    rope_scaling: Option<Rope>,
    rope_parameters: Option<Rope>,
    sliding_window: Option<usize>,
    use_sliding_window: Option<bool>,
    tie_word_embeddings: Option<bool>,
    quantization_config: Option<serde_json::Value>,
}

#[derive(Deserialize, Default)]
struct Rope {
    rope_theta: Option<f32>,
    rope_type: Option<String>,
    /// The older name of `rope_type`. Some files have both.
    r#type: Option<String>,
    factor: Option<f32>,
    low_freq_factor: Option<f32>,
    high_freq_factor: Option<f32>,
    original_max_position_embeddings: Option<f32>,
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        let config = std::fs::read_to_string(path).map_err(Into::into).and_then(|json| Self::parse(&json));
        config.with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn parse(json: &str) -> Result<Self> {
        let family = serde_json::from_str::<Family>(json)?.model_type;
        ensure!(
            ["llama", "mistral", "qwen2", "qwen3"].contains(&family.as_str()),
            "{family:?} models do not run locally: use Llama, Mistral, Qwen2 or Qwen3, or serve it as a remote model"
        );
        let file: File = serde_json::from_str(json)?;
        ensure!(file.quantization_config.is_none(), "quantised checkpoints do not run locally: use the original");
        ensure!(file.hidden_act.as_deref().is_none_or(|name| name == "silu"), "hidden_act must be silu");
        let (heads, kv_heads) =
            (file.num_attention_heads, file.num_key_value_heads.unwrap_or(file.num_attention_heads));
        ensure!(heads > 0 && heads.is_multiple_of(kv_heads), "{heads} heads cannot share {kv_heads} key-value heads");
        let head_width = file.head_dim.unwrap_or(file.hidden_size / heads);
        ensure!(head_width > 0 && head_width.is_multiple_of(2), "a head cannot have {head_width} dimensions");
        let window = file.sliding_window.filter(|_| file.use_sliding_window.unwrap_or(family == "mistral"));
        let rope = file.rope_parameters.or(file.rope_scaling).unwrap_or_default();
        let theta = rope.rope_theta.or(file.rope_theta).unwrap_or(10_000.0);
        let plain = (0..head_width).step_by(2).map(|index| theta.powf(index as f32 / head_width as f32).recip());
        Ok(Self {
            vocabulary: file.vocab_size,
            hidden: file.hidden_size,
            intermediate: file.intermediate_size,
            layers: file.num_hidden_layers,
            heads,
            kv_heads,
            head_width,
            context: file.max_position_embeddings.min(window.unwrap_or(usize::MAX)),
            norm_epsilon: file.rms_norm_eps,
            frequencies: plain.map(|frequency| rope.scale(frequency)).collect::<Result<_>>()?,
            tied_head: file.tie_word_embeddings.unwrap_or(false),
        })
    }

    /// The widths of the queries, keys and values.
    pub fn qkv_widths(&self) -> [usize; 3] {
        [self.heads, self.kv_heads, self.kv_heads].map(|heads| heads * self.head_width)
    }

    /// Views of the queries, keys and values in [tokens, heads + 2 × key-value heads, width].
    pub(super) fn split_heads(&self, qkv: &Tensor) -> candle_core::Result<[Tensor; 3]> {
        Ok([
            qkv.narrow(1, 0, self.heads)?,
            qkv.narrow(1, self.heads, self.kv_heads)?,
            qkv.narrow(1, self.heads + self.kv_heads, self.kv_heads)?,
        ])
    }

    /// The weights in linear layers, the output head's included.
    pub fn linear_weights(&self) -> usize {
        let [q, k, v] = self.qkv_widths();
        self.hidden * (self.layers * (2 * q + k + v + 3 * self.intermediate) + self.vocabulary)
    }
}

impl Rope {
    fn scale(&self, frequency: f32) -> Result<f32> {
        let need = |value: Option<f32>| value.context("the rope scaling lacks one of its factors");
        match self.rope_type.as_deref().or(self.r#type.as_deref()).unwrap_or("default") {
            "default" => Ok(frequency),
            "linear" => Ok(frequency / need(self.factor)?),
            // Slow waves are stretched, fast ones are kept, and those between are blended.
            "llama3" => {
                let (low, high) = (need(self.low_freq_factor)?, need(self.high_freq_factor)?);
                let turns = need(self.original_max_position_embeddings)? * frequency / TAU;
                let kept = ((turns - low) / (high - low)).clamp(0.0, 1.0);
                Ok(frequency * (kept + (1.0 - kept) / need(self.factor)?))
            }
            other => bail!("{other:?} rope scaling does not run locally: only linear and llama3 do"),
        }
    }
}
