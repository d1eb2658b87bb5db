//! Questions about a picture: `load`, `image-encode`, `prefill`, `decode`.

mod encoder;
mod picture;

use std::io::Write;

use anyhow::Result;
use encoder::Encoder;

use crate::args::VisionArgs;
use crate::progress::Progress;
use crate::settings::Settings;
use crate::store::Store;
use crate::text::{self, Config, Llama};
use crate::tokenizer::Tokenizer;

/// SmolVLM's chat template for one whole picture, up to the picture's own tokens.
const OPENING: &str = "<|im_start|>User:<fake_token_around_image><global-img>";
const TURN_END: &str = "<end_of_utterance>";

pub fn run(args: &VisionArgs, progress: &mut Progress, output: &mut dyn Write) -> Result<()> {
    let picture = picture::Picture::read(&args.image)?;

    progress.phase("load");
    let folder = &args.model.path;
    let settings = Settings::read(folder, "config.json")?;
    settings.require_architecture("model_type", "idefics3", "vision")?;
    let mut config = Config::from_hub(&settings.section("text_config")?)?;
    let tokenizer = Tokenizer::from_folder(folder)?;
    config.end_tokens.push(tokenizer.id(TURN_END)?);
    let before = tokenizer.encode(OPENING)?;
    let after = format!("<fake_token_around_image>{}{TURN_END}\nAssistant:", args.prompt);
    let after = tokenizer.encode(&after)?;
    let pieces = tokenizer.into_pieces();
    let store = Store::safetensors(folder, "model", args.model.access)?;
    let encoder = Encoder::new(store.root().at("model"), &settings, config.width)?;
    let mut model = Llama::new(store.root(), store.root().at("model.text_model"), config)?;
    let prompt_tokens = before.len() + encoder.token_count() + after.len();
    text::check_length(&model, prompt_tokens, args.length)?;

    progress.phase("image-encode");
    progress.step();
    let picture = encoder.forward(picture)?;

    progress.phase("prefill");
    progress.token_step(prompt_tokens);
    let mut prompt = model.embeddings.look_up(before)?;
    prompt.append_rows(&picture);
    prompt.append_rows(&model.embeddings.look_up(after)?);
    let scores = model.forward(prompt);
    text::decode(&mut model, scores, args.length, &pieces, progress, output)
}
