//! Reads a folder's tokenizer files as `transformers` 4 does, which is what released checkpoints were made for.
//!
//! `tokenizer.json` is not the whole story: the other files add tokens, and decide whether a text starts with BOS.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, ensure};
use serde_json::{Map, Value, json};
use tokenizers::AddedToken;
use tokenizers::models::bpe::BPE;

/// The files that can hold the vocabulary, best first.
pub const VOCABULARIES: [&[&str]; 3] = [&["tokenizer.json"], &["tokenizer.model"], &["vocab.json", "merges.txt"]];
/// What `tokenizer_config.json` has replaced, wherever it has `added_tokens_decoder`.
pub const LEGACY_FILES: [&str; 2] = ["special_tokens_map.json", "added_tokens.json"];

const NAMED_TOKENS: [&str; 4] = ["bos_token", "eos_token", "unk_token", "pad_token"];
/// How Qwen cuts a text into words. Its `vocab.json` does not say.
const QWEN_WORDS: &str =
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

/// The files that hold this folder's vocabulary. If it has none, the one that it ought to have.
pub fn vocabulary_files(folder: &Path) -> Vec<PathBuf> {
    let found = VOCABULARIES.into_iter().find(|names| folder.join(names[0]).exists());
    found.unwrap_or(VOCABULARIES[0]).iter().map(|name| folder.join(name)).collect()
}

/// The tokenizer classes whose defaults differ.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    Llama,
    Qwen2,
    Other,
}

/// `tokenizer_config.json`, with what the legacy files and the tokenizer's class add to it.
pub struct TokenizerConfig {
    folder: PathBuf,
    class: Class,
    fields: Value,
}

impl TokenizerConfig {
    pub fn read(folder: &Path) -> Result<Self> {
        let mut fields = optional_object(folder, "tokenizer_config.json")?;
        if !fields.contains_key("added_tokens_decoder") {
            fields.extend(optional_object(folder, LEGACY_FILES[0])?);
        }
        let model_type = optional_object(folder, "config.json")?.remove("model_type").unwrap_or_default();
        let class = match (fields.get("tokenizer_class").and_then(Value::as_str), model_type.as_str()) {
            (Some("LlamaTokenizer" | "LlamaTokenizerFast" | "CodeLlamaTokenizer"), _) => Class::Llama,
            (Some("Qwen2Tokenizer" | "Qwen2TokenizerFast"), _) | (None, Some("qwen2" | "qwen3")) => Class::Qwen2,
            (None, _) if folder.join(VOCABULARIES[1][0]).exists() => Class::Llama,
            _ => Class::Other,
        };
        let defaults = match class {
            Class::Llama => &[("bos_token", "<s>"), ("eos_token", "</s>"), ("unk_token", "<unk>")][..],
            Class::Qwen2 => &[("eos_token", "<|endoftext|>")],
            Class::Other => &[],
        };
        for &(name, token) in defaults {
            fields.entry(name).or_insert(token.into());
        }
        Ok(Self { folder: folder.to_owned(), class, fields: fields.into() })
    }

    /// `bos_token` and the like, by name, as a chat template sees them.
    pub fn named_tokens(&self) -> BTreeMap<&'static str, String> {
        let named = |name| Some((name, content(&self.fields[name])?.to_owned()));
        NAMED_TOKENS.into_iter().filter_map(named).collect()
    }

    /// Whether a plain text starts with BOS. `None` leaves that to the vocabulary's post-processor.
    pub fn adds_bos(&self) -> Option<bool> {
        let asked = self.fields["add_bos_token"].as_bool();
        // Llama's class replaces the post-processor, and DeepSeek's files rely on that.
        if self.class == Class::Llama { asked.or(Some(true)) } else { asked.filter(|&adds| adds) }
    }

    pub fn chat_template(&self) -> Option<String> {
        let own_file = fs::read_to_string(self.folder.join("chat_template.jinja")).ok();
        let field = &self.fields["chat_template"];
        let listed = field.as_array().into_iter().flatten();
        let default = listed.filter(|entry| entry["name"] == "default").find_map(|entry| entry["template"].as_str());
        own_file.or(field.as_str().or(default).map(str::to_owned))
    }

    /// With its added tokens, and none of the padding or truncation that its file may ask for.
    pub fn tokenizer(&self) -> Result<tokenizers::Tokenizer> {
        let files = vocabulary_files(&self.folder);
        let tokenizer = match &files[..] {
            [vocabulary, merges] => self.byte_level(vocabulary, merges),
            [model] if model.ends_with(VOCABULARIES[1][0]) => {
                let is_legacy = self.fields["legacy"].as_bool().unwrap_or(true);
                super::sentencepiece::read(model, is_legacy, self.fields["add_prefix_space"].as_bool())
            }
            _ => tokenizers::Tokenizer::from_file(&files[0]).map_err(Error::from_boxed),
        };
        let mut tokenizer = tokenizer.with_context(|| format!("cannot read {}", files[0].display()))?;
        tokenizer.with_padding(None).with_truncation(None).map_err(Error::from_boxed)?;
        self.add_tokens(&mut tokenizer)?;
        Ok(tokenizer)
    }

    /// GPT-2's kind of vocabulary, which Qwen and SmolLM share.
    fn byte_level(&self, vocabulary: &Path, merges: &Path) -> Result<tokenizers::Tokenizer> {
        let model = BPE::from_file(&vocabulary.to_string_lossy(), &merges.to_string_lossy()).build();
        let is_qwen = self.class == Class::Qwen2;
        let bytes = json!({
            "type": "ByteLevel", "trim_offsets": false, "use_regex": !is_qwen,
            "add_prefix_space": self.fields["add_prefix_space"] == true,
        });
        let words =
            json!({ "type": "Split", "pattern": { "Regex": QWEN_WORDS }, "behavior": "Isolated", "invert": false });
        let description = json!({
            "normalizer": is_qwen.then(|| json!({ "type": "NFC" })),
            "pre_tokenizer": if is_qwen { json!({ "type": "Sequence", "pretokenizers": [words, bytes] }) } else { bytes.clone() },
            "decoder": bytes,
            "model": model.map_err(Error::from_boxed)?,
        });
        description.to_string().parse().map_err(Error::from_boxed)
    }

    fn add_tokens(&self, tokenizer: &mut tokenizers::Tokenizer) -> Result<()> {
        let listed = self.fields["additional_special_tokens"].as_array().into_iter().flatten();
        let special: Vec<_> = NAMED_TOKENS.iter().map(|name| &self.fields[name]).chain(listed).collect();
        let is_special = |text: &str| special.iter().any(|token| content(token) == Some(text));

        let mut added = BTreeMap::new();
        match self.fields["added_tokens_decoder"].as_object() {
            Some(tokens) => {
                for (id, token) in tokens {
                    let text = content(token).context("an added token has no content")?;
                    added.insert(id.parse()?, added_token(token, text, token["special"] == true || is_special(text)));
                }
            }
            None => {
                for (text, id) in optional_object(&self.folder, LEGACY_FILES[1])? {
                    let id: u32 =
                        serde_json::from_value(id).context("added_tokens.json has an id that is no number")?;
                    added.insert(id, added_token(&Value::Null, &text, is_special(&text)));
                }
            }
        }
        // A special token that is in the vocabulary, and in no list of added ones, must still never be split.
        for token in special {
            if let Some(text) = content(token)
                && let Some(id) = tokenizer.token_to_id(text)
            {
                added.entry(id).or_insert_with(|| added_token(token, text, true));
            }
        }

        let known = tokenizer.get_added_tokens_decoder();
        let has_decoder = self.fields["added_tokens_decoder"].is_object();
        added.retain(|id, token| known.get(id).is_none_or(|known| has_decoder && known != token));
        tokenizer.add_tokens(added.values().cloned()).map_err(Error::from_boxed)?;
        for (id, token) in added {
            let found = tokenizer.token_to_id(&token.content);
            ensure!(found == Some(id), "the tokenizer's files disagree on the id of {:?}", token.content);
        }
        Ok(())
    }
}

/// A token is its text, or an object that holds it.
fn content(token: &Value) -> Option<&str> {
    token.as_str().or(token["content"].as_str())
}

/// `flags` is the token as its file describes it.
fn added_token(flags: &Value, text: &str, is_special: bool) -> AddedToken {
    AddedToken::from(text, is_special)
        .lstrip(flags["lstrip"] == true)
        .rstrip(flags["rstrip"] == true)
        .single_word(flags["single_word"] == true)
        .normalized(flags["normalized"].as_bool().unwrap_or(!is_special))
}

/// A JSON file's fields. It has none if it is not there.
pub fn optional_object(folder: &Path, name: &str) -> Result<Map<String, Value>> {
    let path = folder.join(name);
    if !path.exists() {
        return Ok(Map::new());
    }
    serde_json::from_slice(&fs::read(&path)?).with_context(|| format!("cannot read {}", path.display()))
}
