//! The tokenizer in a Hugging Face folder.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Result, bail};
use fancy_regex::Regex;
use serde::Deserialize;
use serde_json::Value;

use super::{AddedToken, DIGITS, Dialect, GPT2_WORDS, Ranking, Tokenizer, compile};
use crate::settings::{read_json, read_text};

const CLIP_WORDS: &str = r"'(?:[stmd]|re|ve|ll)|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+";

#[derive(Deserialize)]
struct TokenizerFile {
    model: Model,
    #[serde(default)]
    added_tokens: Vec<AddedToken>,
    #[serde(default)]
    pre_tokenizer: Value,
    #[serde(default)]
    post_processor: Value,
}

#[derive(Deserialize)]
struct Model {
    vocab: HashMap<String, u32>,
    merges: Vec<Merge>,
    #[serde(default)]
    byte_fallback: bool,
    #[serde(default)]
    ignore_merges: bool,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Merge {
    Joined(String),
    Pair([String; 2]),
}

impl Tokenizer {
    /// Reads `tokenizer.json`.
    pub fn from_folder(folder: &Path) -> Result<Self> {
        let file: TokenizerFile = read_json(&folder.join("tokenizer.json"))?;
        let Model { vocab: mut ids, merges, byte_fallback, ignore_merges } = file.model;
        let dialect = match byte_fallback {
            true => Dialect::SentencePiece { leading_space: true },
            false => Dialect::ByteLevel {
                patterns: word_patterns(&file.pre_tokenizer)?,
                whole_words: ignore_merges,
            },
        };
        let ranking = Ranking::from_merges(merges.into_iter().map(|merge| match merge {
            Merge::Joined(both) => both,
            Merge::Pair(pair) => pair.join(" "),
        }));
        let added = file.added_tokens;
        ids.extend(added.iter().map(|token| (token.content.clone(), token.id)));
        let bos_token = stages(&file.post_processor, "processors")
            .iter()
            .find_map(|stage| ids.get(stage["single"][0]["SpecialToken"]["id"].as_str()?).copied());
        Ok(Self { dialect, ranking, ids, added, bos_token })
    }

    /// Reads CLIP's `vocab.json` and `merges.txt`.
    pub fn clip(folder: &Path) -> Result<Self> {
        let merges = read_text(&folder.join("merges.txt"))?;
        let merges = merges.lines().filter(|line| !line.starts_with("#version"));
        let mut tokenizer = Self {
            dialect: Dialect::Clip { words: Regex::new(CLIP_WORDS)? },
            ranking: Ranking::from_merges(merges.map(str::to_owned)),
            ids: read_json(&folder.join("vocab.json"))?,
            added: Vec::new(),
            bos_token: None,
        };
        tokenizer.bos_token = Some(tokenizer.id("<|startoftext|>")?);
        Ok(tokenizer)
    }
}

/// The stages of a `Sequence`, or else `value` itself as the only stage.
fn stages<'v>(value: &'v Value, list: &str) -> &'v [Value] {
    value[list].as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn word_patterns(pre_tokenizer: &Value) -> Result<Vec<Regex>> {
    let mut patterns = Vec::new();
    for stage in stages(pre_tokenizer, "pretokenizers") {
        match (stage["type"].as_str(), stage["pattern"]["Regex"].as_str()) {
            (Some("Digits"), _) if stage["individual_digits"] == true => patterns.push(DIGITS),
            (Some("Split"), Some(regex)) if stage["behavior"] == "Isolated" => patterns.push(regex),
            (Some("ByteLevel"), _) if stage["add_prefix_space"] != true => {
                patterns.extend((stage["use_regex"] != false).then_some(GPT2_WORDS));
            }
            _ => bail!("tokenizer.json has the unsupported pre-tokenizer {stage}"),
        }
    }
    compile(&patterns)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn added_tokens_are_printed_unless_special() {
        let folder = tempfile::tempdir().unwrap();
        let file = r#"{
            "model": {"vocab": {"a": 0}, "merges": []},
            "pre_tokenizer": {"type": "ByteLevel"},
            "added_tokens": [
                {"id": 1, "content": "<think> ", "special": false},
                {"id": 2, "content": "<|end|>", "special": true}
            ]
        }"#;
        std::fs::write(folder.path().join("tokenizer.json"), file).unwrap();
        let tokenizer = Tokenizer::from_folder(folder.path()).unwrap();
        assert_eq!(tokenizer.encode("<think> a<|end|>").unwrap(), [1, 0, 2]);
        let pieces = tokenizer.into_pieces();
        assert_eq!([1, 0, 2].map(|id| pieces.get(id)).concat(), b"<think> a");
    }
}
