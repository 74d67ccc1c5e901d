//! One decoder for Llama, Mistral, Qwen2 and Qwen3, with its files, tokenizer and prompts.

mod attention;
mod backend;
mod batch;
mod checkpoint;
mod config;
pub mod cpu;
mod decoder;
pub mod hub;
mod linear;
mod lora;
mod ops;
mod template;
mod tokenizer;

pub use attention::Cache;
pub use backend::{Backend, DeviceChoice};
pub use batch::{Batch, PAGE, PageId};
pub use checkpoint::Checkpoint;
pub use config::Config;
pub use decoder::Decoder;
pub use lora::Adapter;
pub use ops::with_slices;
pub use template::Template;
pub use tokenizer::Tokenizer;

pub const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-360M-Instruct";
