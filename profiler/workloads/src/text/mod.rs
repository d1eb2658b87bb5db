//! Text generation: `load`, `prefill`, `decode`.

mod config;
mod llama;

use std::io::Write;

use anyhow::{Result, ensure};
pub use config::Config;
use faultscope_weights::gguf::Value;
pub use llama::Llama;

use crate::args::{Length, ModelArgs, TextArgs};
use crate::progress::Progress;
use crate::settings::Settings;
use crate::store::Store;
use crate::tensor::activation::{argmax, forbid};
use crate::tokenizer::{Pieces, Tokenizer};

pub fn run(args: &TextArgs, progress: &mut Progress, output: &mut dyn Write) -> Result<()> {
    progress.phase("load");
    let (store, config, tokenizer) = open(&args.model)?;
    let body = if args.model.path.is_dir() { store.root().at("model") } else { store.root() };
    let mut model = Llama::new(store.root(), body, config)?;
    let prompt = tokenizer.encode(&args.prompt)?;
    let pieces = tokenizer.into_pieces();
    check_length(&model, prompt.len(), args.length)?;

    progress.phase("prefill");
    progress.token_step(prompt.len());
    let scores = model.forward(model.embeddings.look_up(prompt)?);
    decode(&mut model, scores, args.length, &pieces, progress, output)
}

fn open(ModelArgs { path, access, .. }: &ModelArgs) -> Result<(Store, Config, Tokenizer)> {
    if path.is_dir() {
        let config = Config::from_hub(&Settings::read(path, "config.json")?)?;
        let store = Store::safetensors(path, "model", *access)?;
        return Ok((store, config, Tokenizer::from_folder(path)?));
    }
    let (store, metadata) = Store::gguf(path, *access)?;
    let settings = Settings::from_gguf(path, &metadata);
    let token_count = match metadata.get("tokenizer.ggml.tokens") {
        Some(Value::Array(tokens)) => tokens.len(),
        _ => 0,
    };
    let config = Config::from_gguf(&settings, token_count)?;
    Ok((store, config, Tokenizer::from_gguf(&settings, metadata)?))
}

pub fn check_length(model: &Llama, prompt: usize, Length { tokens, .. }: Length) -> Result<()> {
    let context = model.config.context;
    ensure!(prompt > 0, "the prompt has no tokens; give --prompt some text");
    ensure!(
        prompt + tokens <= context,
        "{prompt} prompt tokens and {tokens} new ones exceed the model's context of {context}; \
         shorten --prompt or lower --tokens"
    );
    Ok(())
}

/// Generates greedily. Prefill's `scores` choose the first token, so N tokens take N - 1 passes.
pub fn decode(
    model: &mut Llama,
    mut scores: Vec<f32>,
    length: Length,
    pieces: &Pieces,
    progress: &mut Progress,
    output: &mut dyn Write,
) -> Result<()> {
    progress.phase("decode");
    for count in 1..=length.tokens {
        if length.ignore_eos {
            forbid(&mut scores, &model.config.end_tokens);
        }
        let token = argmax(&scores);
        if model.config.end_tokens.contains(&token) {
            break;
        }
        output.write_all(pieces.get(token))?;
        output.flush()?;
        if count < length.tokens {
            progress.token_step(1);
            scores = model.forward(model.embeddings.look_up([token])?);
        }
    }
    progress.idle();
    Ok(writeln!(output)?)
}
