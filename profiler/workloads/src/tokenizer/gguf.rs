//! The tokenizer in a GGUF file's metadata.

use anyhow::{Result, bail};
use faultscope_weights::gguf::Value;

use super::{AddedToken, DIGITS, Dialect, GPT2_WORDS, Ranking, Tokenizer, compile};
use crate::settings::Settings;
use crate::store::Metadata;

const LLAMA3_WORDS: &str = concat!(
    r"(?i:'(?:[stmd]|re|ve|ll))|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
);
const UNKNOWN_TOKEN: u64 = 2;
const CONTROL_TOKEN: u64 = 3;
const USER_DEFINED_TOKEN: u64 = 4;

impl Tokenizer {
    pub fn from_gguf(settings: &Settings, mut metadata: Metadata) -> Result<Self> {
        let mut array = |name| match metadata.remove(&format!("tokenizer.ggml.{name}")) {
            Some(Value::Array(items)) => Ok(items),
            _ => bail!("the model lacks tokenizer.ggml.{name}; convert it again"),
        };
        let (dialect, ranking) = match settings.get::<String>("tokenizer.ggml.model")?.as_str() {
            "gpt2" => (
                byte_level(&settings.or("tokenizer.ggml.pre", "gpt-2".to_owned())?)?,
                Ranking::from_merges(array("merges")?.into_iter().map(text)),
            ),
            "llama" => (
                Dialect::SentencePiece {
                    leading_space: settings.or("tokenizer.ggml.add_space_prefix", true)?,
                },
                Ranking::Scores(array("scores")?.iter().map(score).collect()),
            ),
            other => bail!("the tokenizer {other:?} is unsupported; \"gpt2\" and \"llama\" work"),
        };
        let tokens: Vec<_> = array("tokens")?.into_iter().map(text).zip(0..).collect();
        let added = (tokens.iter().zip(array("token_type").unwrap_or_default()))
            .filter_map(|((content, id), kind)| {
                let special = match kind.as_u64()? {
                    UNKNOWN_TOKEN | CONTROL_TOKEN => true,
                    USER_DEFINED_TOKEN => false,
                    _ => return None,
                };
                Some(AddedToken { content: content.clone(), id: *id, special })
            })
            .collect();
        // Old files lack `add_bos_token`. Llama 2 and 3 use BOS; other byte-level models do not.
        let usual = !matches!(dialect, Dialect::ByteLevel { whole_words: false, .. });
        let has_bos = settings.or("tokenizer.ggml.add_bos_token", usual)?;
        let bos_token = settings.optional("tokenizer.ggml.bos_token_id")?.filter(|_| has_bos);
        Ok(Self { dialect, ranking, ids: tokens.into_iter().collect(), added, bos_token })
    }
}

fn byte_level(pre_tokenizer: &str) -> Result<Dialect> {
    let (patterns, whole_words): (&[&str], _) = match pre_tokenizer {
        "gpt-2" => (&[GPT2_WORDS], false),
        "smollm" => (&[DIGITS, GPT2_WORDS], false),
        "llama-bpe" | "llama3" | "llama-v3" => (&[LLAMA3_WORDS], true),
        other => bail!(
            "the pre-tokenizer {other:?} is unsupported; use the model's Hugging Face folder, \
             which spells its rules out"
        ),
    };
    Ok(Dialect::ByteLevel { patterns: compile(patterns)?, whole_words })
}

fn text(value: Value) -> String {
    if let Value::String(text) = value { text } else { String::new() }
}

fn score(value: &Value) -> f32 {
    if let Value::Float(score) = value { *score as f32 } else { 0.0 }
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;
    use std::process::Command;

    use super::super::cut;
    use super::*;
    use crate::args::Access;
    use crate::store::Store;

    #[test]
    #[ignore = "needs cargo xtask models"]
    fn both_dialects_encode_as_llama_cpp_does() {
        let cache = std::env::var_os("FAULTSCOPE_DEV_CACHE").expect("FAULTSCOPE_DEV_CACHE is set");
        let (cache, scratch) = (PathBuf::from(cache), tempfile::tempdir().unwrap());
        let sentence_piece = scratch.path().join("seeded.gguf");
        crate::write_seeded_model(&sentence_piece, 0, 0).unwrap();
        let text = "We'll pay  $1,234.50\n\n\tin Zürich 🙂 東京</s>aaaaa <|im_end|> banana   end ";
        for path in [sentence_piece, cache.join("models/smollm2-135m-q8_0.gguf")] {
            let mut llama = Command::new(cache.join("engines/bin/llama-tokenize"));
            let theirs = llama.args(["--ids", "-p", text, "-m"]).arg(&path).output().unwrap();
            let (_, metadata) = Store::gguf(&path, Access::default()).unwrap();
            let settings = Settings::from_gguf(&path, &metadata);
            let ours = Tokenizer::from_gguf(&settings, metadata).unwrap().encode(text).unwrap();
            assert_eq!(format!("{ours:?}"), String::from_utf8_lossy(&theirs.stdout).trim());
        }
    }

    #[test]
    fn llama_3_cuts_numbers_in_threes_and_keeps_line_ends_together() {
        let words = cut("I'LL pay 12345.\n\n  ok", &compile(&[LLAMA3_WORDS]).unwrap()).unwrap();
        assert_eq!(words, ["I", "'LL", " pay", " ", "123", "45", ".\n\n", " ", " ok"]);
    }
}
