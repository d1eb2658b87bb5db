//! CLIP's text encoder.

use anyhow::Result;

use crate::settings::Settings;
use crate::store::Scope;
use crate::tensor::activation::quick_gelu;
use crate::tensor::{LayerNorm, Matrix, Weight};
use crate::tokenizer::Tokenizer;
use crate::transformer::{Layer, LayerShape};

pub struct TextEncoder<'m> {
    embeddings: Weight<'m>,
    positions: Weight<'m>,
    layers: Vec<Layer<'m>>,
    norm: LayerNorm<'m>,
}

impl<'m> TextEncoder<'m> {
    pub fn new(root: Scope<'m>, settings: &Settings) -> Result<Self> {
        settings.require("hidden_act", "quick_gelu")?;
        let shape = LayerShape {
            width: settings.count("hidden_size")?,
            inner_width: settings.count("intermediate_size")?,
            heads: settings.count("num_attention_heads")?,
            causal: true,
            epsilon: settings.or("layer_norm_eps", 1e-5)?,
            activation: quick_gelu,
        };
        let scope = if root.has("final_layer_norm.weight") { root } else { root.at("text_model") };
        let table = |name, key| scope.get(name, &[settings.count(key)?, shape.width]);
        let depth = settings.count("num_hidden_layers")?;
        Ok(Self {
            embeddings: table("embeddings.token_embedding.weight", "vocab_size")?,
            positions: table("embeddings.position_embedding.weight", "max_position_embeddings")?,
            layers: scope
                .list("encoder.layers", depth, |at, _| Layer::new(at, Layer::CLIP_NAMES, shape))?,
            norm: LayerNorm::new(scope.at("final_layer_norm"), shape.width, shape.epsilon)?,
        })
    }

    pub fn width(&self) -> usize {
        self.embeddings.cols
    }

    /// Cuts or pads each prompt to the encoder's fixed length, and joins them into one batch.
    pub fn tokenize(&self, tokenizer: &Tokenizer, prompts: &[&str]) -> Result<Vec<u32>> {
        let mut batch = Vec::new();
        for prompt in prompts {
            let mut tokens = tokenizer.encode(prompt)?;
            tokens.truncate(self.positions.rows - 1);
            tokens.resize(self.positions.rows, tokenizer.id("<|endoftext|>")?);
            batch.extend(tokens);
        }
        Ok(batch)
    }

    pub fn forward(&self, tokens: Vec<u32>) -> Result<Matrix> {
        let batch = tokens.len() / self.positions.rows;
        let mut state = self.embeddings.look_up(tokens)?;
        state.add(&self.positions.to_vec());
        for layer in &self.layers {
            layer.forward(&mut state, batch);
        }
        Ok(self.norm.forward(&state))
    }
}
