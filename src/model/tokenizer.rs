//! A model's tokenizer, its chat template, and the tokens that end its turn.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Error, Result};
use serde_json::{Value, json};

use super::Sequence;
use super::tokenizer_files::{TokenizerConfig, optional_object};
use crate::domain::Frame;

pub struct Tokenizer {
    tokenizer: tokenizers::Tokenizer,
    /// The same, but it spells special tokens out as ordinary text.
    literal: tokenizers::Tokenizer,
    /// Some base models have one too.
    pub(super) chat_template: Option<String>,
    /// `bos_token` and the like, by name.
    pub(super) named_tokens: BTreeMap<&'static str, String>,
    /// What `transformers` puts before a plain text, which is BOS or nothing.
    pub(super) opening: String,
    end_tokens: Vec<u32>,
}

/// Part of a text. Special tokens count as such only in a fixed part.
#[derive(Clone, Copy)]
pub enum Piece<'a> {
    Fixed(&'a str),
    User(&'a str),
}

impl Tokenizer {
    pub fn open(folder: &Path) -> Result<Self> {
        let config = TokenizerConfig::read(folder)?;
        let tokenizer = config.tokenizer()?;
        let mut literal = tokenizer.clone();
        literal.set_encode_special_tokens(true);

        let named_tokens = config.named_tokens();
        let eos = named_tokens.get("eos_token").and_then(|token| tokenizer.token_to_id(token));
        let mut end_tokens: Vec<_> = eos.into_iter().collect();
        for name in ["config.json", "generation_config.json"] {
            let ids = optional_object(folder, name)?.remove("eos_token_id").unwrap_or_default();
            let ids = ids.as_array().map_or(std::slice::from_ref(&ids), Vec::as_slice);
            end_tokens.extend(ids.iter().filter_map(Value::as_u64).map(|id| id as u32));
        }
        let opening = match config.adds_bos() {
            Some(true) => named_tokens.get("bos_token").cloned().unwrap_or_default(),
            Some(false) => String::new(),
            None => {
                let encoding = tokenizer.encode("a", true).map_err(Error::from_boxed)?;
                let added = encoding.get_special_tokens_mask().iter().take_while(|&&is_added| is_added == 1).count();
                encoding.get_tokens()[..added].concat()
            }
        };
        let opening = before_fresh_text(&tokenizer, &opening)?;
        Ok(Self { tokenizer, literal, chat_template: config.chat_template(), named_tokens, opening, end_tokens })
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
        let (chat_template, named_tokens, opening, end_tokens) = Default::default();
        Ok(Self { literal: tokenizer.clone(), tokenizer, chat_template, named_tokens, opening, end_tokens })
    }

    /// The tokens of a whole prompt. Only the frame can hold special tokens: in `problem` and `prefix` they are text.
    pub fn prompt(&self, frame: &Frame, problem: &str, prefix: &str) -> Result<Vec<u32>> {
        Ok(self.framed(frame, problem, prefix)?.0)
    }

    /// A prompt, a reply and the end of the turn, to be read wherever the next token is the reply's.
    pub fn reply(&self, frame: &Frame, problem: &str, reply: &str) -> Result<Sequence> {
        let (mut tokens, ends) = self.framed(frame, problem, reply)?;
        tokens.push(self.end_token()?);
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
            // A special token with `lstrip` or `rstrip` takes in the white space beside it, which may be a user's.
            let is_in_users_text = || {
                let written_start = end - text[start..end].trim_start().len();
                let written_end = start + text[start..end].trim_end().len();
                users.iter().any(|user| written_start < user.end && user.start < written_end)
            };
            if special && is_in_users_text() {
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

    /// Empty if it has none.
    pub(super) fn bos_token(&self) -> &str {
        self.named_tokens.get("bos_token").map_or("", String::as_str)
    }

    /// BOS, written so that what follows is tokenised as if it stood alone.
    pub fn bos_before_fresh_text(&self) -> Result<String> {
        before_fresh_text(&self.tokenizer, self.bos_token())
    }

    /// The ids of the added tokens in `text`.
    pub(super) fn added_tokens_in(&self, text: &str) -> Result<Vec<u32>> {
        let added = self.tokenizer.get_added_vocabulary().get_added_tokens_decoder();
        let mut ids = self.encode(text)?;
        ids.retain(|id| added.contains_key(id));
        Ok(ids)
    }

    pub(super) fn end_token(&self) -> Result<u32> {
        self.end_tokens.first().copied().context("the model has no token that ends its turn")
    }

    pub fn ends_turn(&self, token: u32) -> bool {
        self.end_tokens.contains(&token)
    }
}

/// Mistral's tokenizer puts a space before a text, but not after a special token in it. There the space is written out.
fn before_fresh_text(tokenizer: &tokenizers::Tokenizer, special: &str) -> Result<String> {
    let ids = |text: &str| anyhow::Ok(tokenizer.encode(text, false).map_err(Error::from_boxed)?.get_ids().to_vec());
    let apart = [ids(special)?, ids("a")?].concat();
    let needs_space = ids(&format!("{special}a"))? != apart && ids(&format!("{special} a"))? == apart;
    Ok(if needs_space { format!("{special} ") } else { special.to_owned() })
}
