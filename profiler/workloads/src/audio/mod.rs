//! Transcription: `load`, then `audio-encode` and `decode` for each 30 seconds.

mod mel;
mod riff;
pub mod wav;
mod whisper;

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::{Context, Result, ensure};
use whisper::{Decoder, Encoder, Transcript};

use crate::args::AudioArgs;
use crate::progress::Progress;
use crate::settings::Settings;
use crate::store::Store;
use crate::tensor::activation::{argmax, forbid};
use crate::tokenizer::Tokenizer;

pub fn run(args: &AudioArgs, progress: &mut Progress, output: &mut dyn Write) -> Result<()> {
    let samples = wav::read(&args.audio)?;

    progress.phase("load");
    let folder = &args.model.path;
    let settings = Settings::read(folder, "config.json")?;
    settings.require_architecture("model_type", "whisper", "audio")?;
    let generation = Settings::read(folder, "generation_config.json")?;
    let rules = Rules::new(&generation, args.language.as_deref())?;
    let pieces = Tokenizer::from_folder(folder)?.into_pieces();
    let store = Store::safetensors(folder, "model", args.model.access)?;
    let encoder = Encoder::new(store.root().at("model.encoder"), &settings)?;
    let decoder = Decoder::new(store.root().at("model.decoder"), &settings)?;

    for window in samples.chunks(encoder.window()) {
        progress.phase("audio-encode");
        progress.step();
        let mut transcript = decoder.begin(encoder.forward(window));

        progress.phase("decode");
        let mut next = rules.opening(&decoder, &mut transcript, progress)?;
        for count in 0..args.tokens {
            progress.token_step(next.len());
            let token = rules.choose(decoder.forward(&mut transcript, &next)?, count == 0);
            output.write_all(pieces.get(token))?;
            output.flush()?;
            if token == rules.end || decoder.is_full(&transcript) {
                break;
            }
            next = vec![token];
        }
    }
    progress.idle();
    Ok(writeln!(output)?)
}

/// Whisper's control tokens, and the tokens that decoding suppresses.
struct Rules {
    start: u32,
    /// The candidate language tokens; empty for a model that knows only English.
    languages: Vec<u32>,
    /// The tokens that follow the language token: transcribe, without timestamps.
    task: Vec<u32>,
    end: u32,
    suppressed: Vec<u32>,
    suppressed_first: Vec<u32>,
}

impl Rules {
    fn new(generation: &Settings, language: Option<&str>) -> Result<Self> {
        let known: BTreeMap<String, u32> = generation.or("lang_to_id", BTreeMap::new())?;
        let mut task = vec![generation.get("no_timestamps_token_id")?];
        let mut languages = Vec::from_iter(known.values().copied());
        if known.is_empty() {
            let english = language.is_none_or(|code| code.eq_ignore_ascii_case("en"));
            ensure!(english, "this model knows only --language en");
        } else {
            task.insert(0, generation.section("task_to_id")?.get("transcribe")?);
            if let Some(code) = language {
                let id = known.get(&format!("<|{}|>", code.to_lowercase())).with_context(|| {
                    format!("the model knows no language {code:?}; use a code such as en or de")
                })?;
                languages = vec![*id];
            }
        }
        Ok(Self {
            start: generation.get("decoder_start_token_id")?,
            languages,
            task,
            end: generation.get("eos_token_id")?,
            suppressed: generation.ids("suppress_tokens")?,
            suppressed_first: generation.ids("begin_suppress_tokens")?,
        })
    }

    /// The tokens still to be fed before the first word. Detecting the language takes a pass.
    fn opening(
        &self,
        decoder: &Decoder,
        transcript: &mut Transcript,
        progress: &mut Progress,
    ) -> Result<Vec<u32>> {
        if self.languages.len() <= 1 {
            return Ok([&[self.start], &self.languages[..], &self.task].concat());
        }
        progress.token_step(1);
        let scores = decoder.forward(transcript, &[self.start])?;
        let score = |id: &u32| scores.get(*id as usize).copied().unwrap_or(f32::NEG_INFINITY);
        let best = argmax(&self.languages.iter().map(score).collect::<Vec<_>>());
        Ok([&[self.languages[best as usize]], &self.task[..]].concat())
    }

    fn choose(&self, mut scores: Vec<f32>, is_first: bool) -> u32 {
        // Every token above the end token is a control token or a timestamp.
        scores.truncate(self.end as usize + 1);
        forbid(&mut scores, &self.suppressed);
        if is_first {
            forbid(&mut scores, &self.suppressed_first);
        }
        argmax(&scores)
    }
}
