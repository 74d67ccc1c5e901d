//! A model's tokenizer, its chat template, and the tokens that end its turn.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result};
use serde_json::{Value, json};

use super::Sequence;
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

/// Part of a text. Special tokens count as such only in a fixed part.
#[derive(Clone, Copy)]
pub enum Piece<'a> {
    Fixed(&'a str),
    User(&'a str),
}

impl Tokenizer {
    /// What its file may be called, best first.
    pub const FILES: [&str; 2] = ["tokenizer.json", "tokenizer.model"];

    pub fn file(folder: &Path) -> PathBuf {
        Self::FILES
            .iter()
            .map(|name| folder.join(name))
            .find(|path| path.exists())
            .unwrap_or(folder.join(Self::FILES[0]))
    }

    /// With none of the padding or truncation that its file may ask for.
    pub(super) fn read(folder: &Path) -> Result<tokenizers::Tokenizer> {
        let path = Self::file(folder);
        let tokenizer = match path.ends_with(Self::FILES[0]) {
            true => tokenizers::Tokenizer::from_file(&path).map_err(Error::from_boxed),
            false => super::sentencepiece::read(&path),
        };
        let mut tokenizer = tokenizer.with_context(|| format!("cannot read {}", path.display()))?;
        tokenizer.with_padding(None).with_truncation(None).map_err(Error::from_boxed)?;
        Ok(tokenizer)
    }

    pub fn open(folder: &Path) -> Result<Self> {
        let (tokenizer, settings) = (Self::read(folder)?, optional_json(folder, "tokenizer_config.json")?);
        let mut literal = tokenizer.clone();
        literal.set_encode_special_tokens(true);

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

    /// For random weights: each word, digit and mark of `text` is a token, as far as the vocabulary goes.
    pub fn stand_in(text: &str, vocabulary: usize) -> Result<Self> {
        const TOKEN: &str = r" ?\p{L}+|\S|\s";
        let words = BTreeSet::from_iter(regex::Regex::new(TOKEN)?.find_iter(text).map(|word| word.as_str()));
        let ids = BTreeMap::from_iter(["<unknown>"].into_iter().chain(words).zip(0..vocabulary));
        let tokenizer: tokenizers::Tokenizer = json!({
            "model": {"type": "WordLevel", "vocab": ids, "unk_token": "<unknown>"},
            "pre_tokenizer": {"type": "Split", "pattern": {"Regex": TOKEN}, "behavior": "Isolated", "invert": false},
            "decoder": {"type": "Fuse"},
        })
        .to_string()
        .parse()
        .map_err(Error::from_boxed)?;
        let (chat_template, bos_token, eos_token, end_tokens) = Default::default();
        Ok(Self { literal: tokenizer.clone(), tokenizer, chat_template, bos_token, eos_token, end_tokens })
    }

    /// The tokens of a whole prompt. Only the frame can hold special tokens: in `problem` and `prefix` they are text.
    pub fn prompt(&self, frame: &Frame, problem: &str, prefix: &str) -> Result<Vec<u32>> {
        Ok(self.framed(frame, problem, prefix)?.0)
    }

    /// A prompt, a reply and the end of the turn, to be read wherever the next token is the reply's.
    pub fn reply(&self, frame: &Frame, problem: &str, reply: &str) -> Result<Sequence> {
        let (mut tokens, ends) = self.framed(frame, problem, reply)?;
        tokens.push(*self.end_tokens.first().context("the model has no token that ends its turn")?);
        Ok(Sequence { reads: (ends[2].saturating_sub(1)..tokens.len() - 1).collect(), tokens })
    }

    fn framed(&self, frame: &Frame, problem: &str, steps: &str) -> Result<(Vec<u32>, Vec<usize>)> {
        use Piece::{Fixed, User};
        self.pieces(&[Fixed(&frame.before), User(problem.trim()), Fixed(&frame.after), User(steps)])
    }

    /// The tokens of the pieces as one text, and for each piece how many tokens start before its end.
    pub(super) fn pieces(&self, pieces: &[Piece]) -> Result<(Vec<u32>, Vec<usize>)> {
        let (mut text, mut users, mut limits) = (String::new(), Vec::new(), Vec::new());
        for piece in pieces {
            let (Piece::Fixed(part) | Piece::User(part)) = piece;
            users.extend(matches!(piece, Piece::User(_)).then_some(text.len()..text.len() + part.len()));
            text += part;
            limits.push(text.len());
        }
        // In one piece, since tokens merge across the joins.
        let encoding = self.tokenizer.encode(&*text, false).map_err(Error::from_boxed)?;
        let added = self.tokenizer.get_added_vocabulary();
        let (mut tokens, mut ends) = (Vec::with_capacity(encoding.len()), Vec::new());
        for (&id, &(start, end)) in encoding.get_ids().iter().zip(encoding.get_offsets()) {
            ends.resize(limits.partition_point(|&limit| limit <= start), tokens.len());
            let special = added.get_added_tokens_decoder().get(&id).is_some_and(|token| token.special);
            if special && users.iter().any(|user| start < user.end && user.start < end) {
                tokens.extend(self.literal.encode(&text[start..end], false).map_err(Error::from_boxed)?.get_ids());
            } else {
                tokens.push(id);
            }
        }
        ends.resize(pieces.len(), tokens.len());
        Ok((tokens, ends))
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
