//! The hyperparameters of a Llama model, from GGUF metadata or a Hugging Face `config.json`.

use std::f32::consts::TAU;

use anyhow::{Result, ensure};

use crate::settings::Settings;

/// GGUF and Hugging Face name the tensors differently, and order the rotated channels differently.
#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    Gguf,
    Hub,
}

pub struct Config {
    pub layout: Layout,
    pub vocabulary: usize,
    pub context: usize,
    pub width: usize,
    pub inner_width: usize,
    pub layers: usize,
    pub heads: usize,
    pub key_heads: usize,
    pub head_width: usize,
    pub epsilon: f32,
    /// The RoPE frequencies in radians per position, one for each pair of a head's channels.
    pub frequencies: Vec<f32>,
    /// The output layer is the embedding table, unless the file holds another.
    pub may_tie_output: bool,
    pub end_tokens: Vec<u32>,
}

impl Config {
    pub fn from_gguf(settings: &Settings, token_count: usize) -> Result<Self> {
        settings.require_architecture("general.architecture", "llama", "text")?;
        settings.require("llama.expert_count", 0)?;
        settings.require("llama.rope.scaling.type", "none")?;
        let width = settings.count("llama.embedding_length")?;
        let heads = settings.count("llama.attention.head_count")?;
        let head_width = settings.count_or("llama.attention.key_length", width / heads)?;
        settings.require("llama.rope.dimension_count", head_width)?;
        let end_tokens =
            ["eos", "eot"].map(|end| settings.ids(&format!("tokenizer.ggml.{end}_token_id")));
        Self {
            layout: Layout::Gguf,
            vocabulary: settings.count_or("llama.vocab_size", token_count)?,
            context: settings.count("llama.context_length")?,
            width,
            inner_width: settings.count("llama.feed_forward_length")?,
            layers: settings.count("llama.block_count")?,
            heads,
            key_heads: settings.count_or("llama.attention.head_count_kv", heads)?,
            head_width,
            epsilon: settings.get("llama.attention.layer_norm_rms_epsilon")?,
            frequencies: frequencies(settings.or("llama.rope.freq_base", 1e4)?, head_width),
            may_tie_output: true,
            end_tokens: end_tokens.into_iter().collect::<Result<Vec<_>>>()?.concat(),
        }
        .checked()
    }

    pub fn from_hub(settings: &Settings) -> Result<Self> {
        settings.require_architecture("model_type", "llama", "text")?;
        settings.require("hidden_act", "silu")?;
        let width = settings.count("hidden_size")?;
        let heads = settings.count_or("num_attention_heads", 32)?;
        let head_width = settings.count_or("head_dim", width / heads)?;
        Self {
            layout: Layout::Hub,
            vocabulary: settings.count("vocab_size")?,
            context: settings.count_or("max_position_embeddings", 2048)?,
            width,
            inner_width: settings.count("intermediate_size")?,
            layers: settings.count("num_hidden_layers")?,
            heads,
            key_heads: settings.count_or("num_key_value_heads", heads)?,
            head_width,
            epsilon: settings.or("rms_norm_eps", 1e-6)?,
            frequencies: hub_frequencies(settings, head_width)?,
            may_tie_output: settings.or("tie_word_embeddings", false)?,
            end_tokens: settings.ids("eos_token_id")?,
        }
        .checked()
    }

    fn checked(self) -> Result<Self> {
        let Self { heads, key_heads, head_width, .. } = self;
        ensure!(
            heads.is_multiple_of(key_heads) && head_width.is_multiple_of(2),
            "the model's {heads} heads of width {head_width} do not fit its {key_heads} key heads"
        );
        Ok(self)
    }
}

fn frequencies(base: f32, head_width: usize) -> Vec<f32> {
    (0..head_width / 2).map(|pair| base.powf(-2.0 * pair as f32 / head_width as f32)).collect()
}

fn hub_frequencies(settings: &Settings, head_width: usize) -> Result<Vec<f32>> {
    let base = settings.or("rope_theta", 1e4)?;
    // transformers 5 renamed the section and moved the base into it.
    let Ok(rope) =
        settings.section("rope_parameters").or_else(|_| settings.section("rope_scaling"))
    else {
        return Ok(frequencies(base, head_width));
    };
    let plain = frequencies(rope.or("rope_theta", base)?, head_width);
    if rope.optional::<String>("rope_type")?.as_deref() != Some("llama3") {
        rope.require("rope_type", "default")?;
        rope.require("type", "default")?;
        return Ok(plain);
    }
    // Llama 3's RoPE scaling lowers the frequencies that complete few turns in its trained context.
    let [factor, low, high, context] =
        ["factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"]
            .map(|key| rope.get::<f32>(key));
    let (factor, low, high, context) = (factor?, low?, high?, context?);
    let stretch = |frequency: f32| {
        let kept = ((context * frequency / TAU - low) / (high - low)).clamp(0.0, 1.0);
        frequency * (kept + (1.0 - kept) / factor)
    };
    Ok(plain.into_iter().map(stretch).collect())
}
