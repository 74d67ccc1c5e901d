//! Reads a SentencePiece `tokenizer.model`, which is all that some older Llama and Mistral checkpoints come with.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use prost::Message;
use serde_json::json;

/// The fields of SentencePiece's `ModelProto` that decide the tokens.
#[derive(Message)]
struct Model {
    #[prost(message, repeated, tag = "1")]
    pieces: Vec<Piece>,
    #[prost(message, optional, tag = "2")]
    trainer: Option<Trainer>,
    #[prost(message, optional, tag = "3")]
    normaliser: Option<Normaliser>,
}

#[derive(Message)]
struct Piece {
    #[prost(string, tag = "1")]
    text: String,
    #[prost(float, tag = "2")]
    score: f32,
    #[prost(int32, optional, tag = "3")]
    kind: Option<i32>,
}

#[derive(Message)]
struct Trainer {
    #[prost(int32, tag = "3")]
    algorithm: i32,
}

#[derive(Message)]
struct Normaliser {
    #[prost(bytes, tag = "2")]
    rules: Vec<u8>,
    #[prost(bool, optional, tag = "3")]
    leading_space: Option<bool>,
}

const BPE: i32 = 2;
const NORMAL: i32 = 1;
const UNKNOWN: i32 = 2;
const CONTROL: i32 = 3;
const USER_DEFINED: i32 = 4;

/// A space is put before a text if `add_prefix_space` says so, or else the file. With `is_legacy`, one is put after each
/// special token too.
pub fn read(path: &Path, is_legacy: bool, add_prefix_space: Option<bool>) -> Result<tokenizers::Tokenizer> {
    let Model { pieces, trainer, normaliser } = Model::decode(&*std::fs::read(path)?)?;
    let Normaliser { rules, leading_space } = normaliser.unwrap_or_default();
    ensure!(
        trainer.is_some_and(|trainer| trainer.algorithm == BPE) && rules.is_empty(),
        "it is not of Llama's kind, BPE with no normalising: save the model again with transformers to get a tokenizer.json"
    );
    let ids: HashMap<&str, usize> = pieces.iter().map(|piece| &*piece.text).zip(0..).collect();
    // SentencePiece merges the neighbours that make the best-scored piece. So each way to cut a piece is a merge.
    let mut ranked: Vec<_> = pieces.iter().filter(|piece| piece.kind.unwrap_or(NORMAL) == NORMAL).collect();
    ranked.sort_by(|a, b| b.score.total_cmp(&a.score));
    let cuts = ranked.iter().flat_map(|piece| piece.text.char_indices().map(|(at, _)| piece.text.split_at(at)));
    let merges: Vec<_> = cuts.filter(|(left, right)| ids.contains_key(left) && ids.contains_key(right)).collect();
    let special =
        pieces.iter().enumerate().filter(|(_, piece)| matches!(piece.kind, Some(UNKNOWN | CONTROL | USER_DEFINED)));
    let added = special.map(|(id, piece)| {
        json!({
            "id": id, "content": piece.text, "special": piece.kind != Some(USER_DEFINED),
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        })
    });
    let unknown = pieces.iter().find(|piece| piece.kind == Some(UNKNOWN)).context("it has no unknown token")?;
    let bos = pieces.iter().find(|piece| piece.kind == Some(CONTROL));
    let spaced = add_prefix_space.or(leading_space).unwrap_or(true);
    let description = json!({
        "added_tokens": added.collect::<Vec<_>>(),
        "normalizer": is_legacy.then(|| json!({ "type": "Sequence", "normalizers": [
            { "type": "Prepend", "prepend": if spaced { "▁" } else { "" } },
            { "type": "Replace", "pattern": { "String": " " }, "content": "▁" },
        ]})),
        "pre_tokenizer": (!is_legacy).then(|| json!({
            "type": "Metaspace", "replacement": "▁", "split": false, "prepend_scheme": if spaced { "first" } else { "never" },
        })),
        "post_processor": bos.map(|Piece { text, .. }| json!({
            "type": "TemplateProcessing",
            "single": [{ "SpecialToken": { "id": text, "type_id": 0 } }, { "Sequence": { "id": "A", "type_id": 0 } }],
            "pair": [{ "Sequence": { "id": "A", "type_id": 0 } }, { "Sequence": { "id": "B", "type_id": 1 } }],
            "special_tokens": { text: { "id": text, "ids": [ids[&**text]], "tokens": [text] } },
        })),
        "decoder": { "type": "Sequence", "decoders": [
            { "type": "Replace", "pattern": { "String": "▁" }, "content": " " },
            { "type": "ByteFallback" },
            { "type": "Fuse" },
            { "type": "Strip", "content": " ", "start": usize::from(spaced), "stop": 0 },
        ]},
        "model": {
            "type": "BPE", "vocab": ids, "merges": merges, "unk_token": unknown.text, "fuse_unk": true, "byte_fallback": true,
        },
    });
    description.to_string().parse().map_err(anyhow::Error::from_boxed)
}
