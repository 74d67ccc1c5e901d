//! A model's tokenizer, its chat template, and the tokens that end its turn.

use std::fs;
use std::path::Path;

use anyhow::{Context, Error, Result};
use serde_json::Value;

use crate::domain::Frame;

pub struct Tokenizer {
    tokenizer: tokenizers::Tokenizer,
    /// The same, but it spells special tokens out as ordinary text.
    literal: tokenizers::Tokenizer,
    /// `None` for a base model.
    pub(super) chat_template: Option<String>,
    pub(super) bos_token: String,
    pub(super) eos_token: String,
    end_tokens: Vec<u32>,
}

impl Tokenizer {
    pub fn open(folder: &Path) -> Result<Self> {
        let path = folder.join("tokenizer.json");
        let tokenizer = tokenizers::Tokenizer::from_file(&path).map_err(Error::from_boxed);
        let mut tokenizer = tokenizer.with_context(|| format!("cannot read {}", path.display()))?;
        tokenizer.with_padding(None).with_truncation(None).map_err(Error::from_boxed)?;
        let mut literal = tokenizer.clone();
        literal.set_encode_special_tokens(true);

        let settings = optional_json(folder, "tokenizer_config.json")?;
        // A special token is its text, or an object that holds it.
        let special = |name: &str| settings[name].as_str().or(settings[name]["content"].as_str()).unwrap_or_default();
        let mut end_tokens = Vec::from_iter(tokenizer.token_to_id(special("eos_token")));
        for name in ["config.json", "generation_config.json"] {
            let ids = optional_json(folder, name)?["eos_token_id"].take();
            let ids = ids.as_array().map_or(std::slice::from_ref(&ids), Vec::as_slice);
            end_tokens.extend(ids.iter().filter_map(Value::as_u64).map(|id| id as u32));
        }
        let listed = settings["chat_template"].as_array().into_iter().flatten();
        let default = listed.filter(|entry| entry["name"] == "default").find_map(|entry| entry["template"].as_str());
        let chat_template = fs::read_to_string(folder.join("chat_template.jinja")).ok();
        Ok(Self {
            chat_template: chat_template.or(settings["chat_template"].as_str().or(default).map(str::to_owned)),
            bos_token: special("bos_token").to_owned(),
            eos_token: special("eos_token").to_owned(),
            tokenizer,
            literal,
            end_tokens,
        })
    }

    /// The tokens of a whole prompt. Only the frame can hold special tokens: in `problem` and `prefix` they are text.
    pub fn prompt(&self, frame: &Frame, problem: &str, prefix: &str) -> Result<Vec<u32>> {
        let text = frame.prompt(problem, prefix);
        let steps = text.len() - prefix.len();
        let users = [frame.before.len()..steps - frame.after.len(), steps..text.len()];
        // In one piece, since tokens merge across the joins.
        let encoding = self.tokenizer.encode(&*text, false).map_err(Error::from_boxed)?;
        let added = self.tokenizer.get_added_vocabulary();
        let mut tokens = Vec::with_capacity(encoding.len());
        for (&id, &(start, end)) in encoding.get_ids().iter().zip(encoding.get_offsets()) {
            let special = added.get_added_tokens_decoder().get(&id).is_some_and(|token| token.special);
            if special && users.iter().any(|user| start < user.end && user.start < end) {
                tokens.extend(self.literal.encode(&text[start..end], false).map_err(Error::from_boxed)?.get_ids());
            } else {
                tokens.push(id);
            }
        }
        Ok(tokens)
    }

    /// The tokens of `text` as written, special tokens included.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.tokenizer.encode(text, false).map_err(Error::from_boxed)?.get_ids().to_vec())
    }

    /// The text that `tokens[start..]` add to what stands before them.
    pub fn continuation(&self, tokens: &[u32], start: usize) -> Result<String> {
        // Some decoders drop a space at the very beginning, so decode from a little earlier and cut that off again.
        let decode =
            |end| self.tokenizer.decode(&tokens[start.saturating_sub(4)..end], true).map_err(Error::from_boxed);
        let (before, whole) = (decode(start)?, decode(tokens.len())?);
        match whole.strip_prefix(&before) {
            Some(added) => Ok(added.to_owned()),
            None => self.tokenizer.decode(&tokens[start..], true).map_err(Error::from_boxed),
        }
    }

    /// What the tokenizer would put before a text of its own accord. A base model's prompt has to start with it.
    pub(super) fn opening(&self) -> Result<&str> {
        let encoding = self.tokenizer.encode("a", true).map_err(Error::from_boxed)?;
        let opens = encoding.get_tokens().first() == Some(&self.bos_token);
        Ok(if opens { &self.bos_token } else { "" })
    }

    pub fn ends_turn(&self, token: u32) -> bool {
        self.end_tokens.contains(&token)
    }
}

fn optional_json(folder: &Path, name: &str) -> Result<Value> {
    let path = folder.join(name);
    match path.exists() {
        true => serde_json::from_slice(&fs::read(&path)?).with_context(|| format!("cannot read {}", path.display())),
        false => Ok(Value::Null),
    }
}
