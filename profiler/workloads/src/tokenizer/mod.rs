//! Byte-pair encoding, in the three dialects that the supported models use.
//!
//! The tables for encoding are dropped once the prompt is encoded, since under a memory limit
//! they would compete with the weights.

mod bytes;
mod gguf;
mod hub;
mod pieces;

use std::collections::HashMap;

use anyhow::{Context, Result};
use fancy_regex::Regex;
pub use pieces::Pieces;
use serde::Deserialize;

const GPT2_WORDS: &str = r"'(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
const DIGITS: &str = r"\p{N}";
const SPACE_MARK: &str = "▁";

enum Dialect {
    /// Each pattern in turn cuts the text into words, whose bytes are merged. With `whole_words`,
    /// a word that is a token is taken as it is.
    ByteLevel { patterns: Vec<Regex>, whole_words: bool },
    /// Words are in lower case, without spaces, and with `</w>` on their last byte.
    Clip { words: Regex },
    /// Characters are merged, `▁` stands for a space, and unknown characters become `<0xNN>`.
    SentencePiece { leading_space: bool },
}

/// The rule for which adjacent symbols merge first.
enum Ranking {
    /// A pair's rank is the index of `left right` in the list of merges.
    Merges(HashMap<String, u32>),
    /// A pair's rank follows the score of the token that it makes.
    Scores(Vec<f32>),
}

impl Ranking {
    fn from_merges(merges: impl IntoIterator<Item = String>) -> Self {
        Ranking::Merges(merges.into_iter().zip(0..).collect())
    }
}

/// A token that is found before the text is cut into words.
#[derive(Deserialize)]
struct AddedToken {
    content: String,
    id: u32,
    /// Special tokens are never printed. `<|im_start|>` is special; `<think>` is not.
    #[serde(default)]
    special: bool,
}

pub struct Tokenizer {
    dialect: Dialect,
    ranking: Ranking,
    ids: HashMap<String, u32>,
    added: Vec<AddedToken>,
    /// The token that is put before every text.
    bos_token: Option<u32>,
}

impl Tokenizer {
    pub fn id(&self, token: &str) -> Result<u32> {
        self.ids.get(token).copied().with_context(|| format!("the tokenizer lacks {token}"))
    }

    pub fn encode(&self, mut text: &str) -> Result<Vec<u32>> {
        let mut ids = Vec::from_iter(self.bos_token);
        while let Some((at, token)) = self.next_added(text) {
            self.encode_plain(&text[..at], &mut ids)?;
            ids.push(token.id);
            text = &text[at + token.content.len()..];
        }
        self.encode_plain(text, &mut ids)?;
        Ok(ids)
    }

    /// Finds the earliest added token in `text`, and the longest if several begin there.
    fn next_added(&self, text: &str) -> Option<(usize, &AddedToken)> {
        let usable = self.added.iter().filter(|token| !token.content.is_empty());
        let found = usable.filter_map(|token| Some((text.find(&token.content)?, token)));
        found.min_by_key(|(at, token)| (*at, usize::MAX - token.content.len()))
    }

    fn encode_plain(&self, text: &str, ids: &mut Vec<u32>) -> Result<()> {
        let spell = |word: &str| -> Vec<String> {
            word.bytes().map(|byte| bytes::letter_of(byte).into()).collect()
        };
        match &self.dialect {
            _ if text.is_empty() => {}
            Dialect::ByteLevel { patterns, whole_words } => {
                for symbols in cut(text, patterns)?.into_iter().map(spell) {
                    match self.ids.get(&symbols.concat()) {
                        Some(id) if *whole_words => ids.push(*id),
                        _ => self.merge_into(symbols, ids),
                    }
                }
            }
            Dialect::Clip { words } => {
                for word in words.find_iter(&text.to_lowercase()) {
                    let mut symbols = spell(word?.as_str());
                    symbols.last_mut().into_iter().for_each(|last| last.push_str("</w>"));
                    self.merge_into(symbols, ids);
                }
            }
            Dialect::SentencePiece { leading_space } => {
                let text = format!("{}{text}", if *leading_space { " " } else { "" });
                let symbols = text.replace(' ', SPACE_MARK).chars().map(String::from).collect();
                self.merge_into(symbols, ids);
            }
        }
        Ok(())
    }

    fn merge_into(&self, mut symbols: Vec<String>, ids: &mut Vec<u32>) {
        let mut ranks: Vec<_> = symbols.windows(2).map(|pair| self.rank(pair)).collect();
        while let Some(at) = best(&ranks) {
            let right = symbols.remove(at + 1);
            symbols[at].push_str(&right);
            ranks.remove(at);
            for near in at.saturating_sub(1)..ranks.len().min(at + 1) {
                ranks[near] = self.rank(&symbols[near..]);
            }
        }
        for symbol in symbols {
            let fallback =
                symbol.bytes().filter_map(|byte| self.ids.get(&format!("<0x{byte:02X}>")));
            match self.ids.get(&symbol) {
                Some(id) => ids.push(*id),
                None => ids.extend(fallback),
            }
        }
    }

    /// The rank of merging the first two symbols. The lowest rank merges first.
    fn rank(&self, symbols: &[String]) -> Option<f32> {
        match &self.ranking {
            Ranking::Merges(merges) => merges.get(&symbols[..2].join(" ")).map(|&at| at as f32),
            Ranking::Scores(scores) => {
                scores.get(*self.ids.get(&symbols[..2].concat())? as usize).map(|score| -score)
            }
        }
    }
}

fn best(ranks: &[Option<f32>]) -> Option<usize> {
    let possible = ranks.iter().enumerate().filter_map(|(at, rank)| Some((at, (*rank)?)));
    possible.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(at, _)| at)
}

/// Splits `text` by each pattern in turn. Both the matches and the text between them become words.
fn cut<'t>(text: &'t str, patterns: &[Regex]) -> Result<Vec<&'t str>> {
    let mut words = vec![text];
    for pattern in patterns {
        for word in std::mem::take(&mut words) {
            let mut done = 0;
            for found in pattern.find_iter(word) {
                let found = found?;
                words.extend([&word[done..found.start()], found.as_str()]);
                done = found.end();
            }
            words.push(&word[done..]);
        }
        words.retain(|word| !word.is_empty());
    }
    Ok(words)
}

fn compile(patterns: &[&str]) -> Result<Vec<Regex>> {
    let compile = |pattern| Regex::new(pattern).context("the tokenizer has a bad pattern");
    patterns.iter().copied().map(compile).collect()
}
