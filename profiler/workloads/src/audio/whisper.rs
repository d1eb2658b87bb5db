//! The Whisper architecture.

use anyhow::Result;

use super::mel;
use crate::settings::Settings;
use crate::store::Scope;
use crate::tensor::activation::gelu;
use crate::tensor::{Conv, LayerNorm, Matrix, Planes, Weight};
use crate::transformer::{Attention, AttentionShape, KvCache, Layer, LayerShape};

const EPSILON: f32 = 1e-5;
const LAYER_NAMES: [&str; 4] = ["self_attn_layer_norm", "final_layer_norm", "fc1", "fc2"];

fn layer_shape(settings: &Settings, stack: &str) -> Result<LayerShape> {
    settings.require("activation_function", "gelu")?;
    settings.require("scale_embedding", false)?;
    Ok(LayerShape {
        width: settings.count("d_model")?,
        inner_width: settings.count(&format!("{stack}_ffn_dim"))?,
        heads: settings.count(&format!("{stack}_attention_heads"))?,
        causal: stack == "decoder",
        epsilon: EPSILON,
        activation: gelu,
    })
}

pub struct Encoder<'m> {
    bands: usize,
    convolutions: [Conv<'m>; 2],
    positions: Weight<'m>,
    layers: Vec<Layer<'m>>,
    norm: LayerNorm<'m>,
}

impl<'m> Encoder<'m> {
    pub fn new(scope: Scope<'m>, settings: &Settings) -> Result<Self> {
        let shape = layer_shape(settings, "encoder")?;
        let (width, bands) = (shape.width, settings.count("num_mel_bins")?);
        let (depth, length) =
            (settings.count("encoder_layers")?, settings.count("max_source_positions")?);
        Ok(Self {
            bands,
            convolutions: [
                Conv::new(scope.at("conv1"), &[width, bands, 3], 1)?,
                Conv::new(scope.at("conv2"), &[width, width, 3], 2)?,
            ],
            positions: scope.get("embed_positions.weight", &[length, width])?,
            layers: scope.list("layers", depth, |at, _| Layer::new(at, LAYER_NAMES, shape))?,
            norm: LayerNorm::new(scope.at("layer_norm"), width, EPSILON)?,
        })
    }

    /// How many samples one pass takes: 30 seconds in every published model.
    pub fn window(&self) -> usize {
        2 * self.positions.rows * mel::HOP
    }

    pub fn forward(&self, samples: &[f32]) -> Matrix {
        let frames = self.window() / mel::HOP;
        let pixels = mel::spectrogram(samples, frames, self.bands);
        let sound = Planes { height: 1, width: frames, pixels };
        let convolve = |sound, convolution: &Conv| convolution.forward(&sound).map(gelu);
        let mut state = self.convolutions.iter().fold(sound, convolve).pixels;
        state.add(&self.positions.to_vec());
        for layer in &self.layers {
            layer.forward(&mut state, 1);
        }
        self.norm.forward(&state)
    }
}

pub struct Decoder<'m> {
    embeddings: Weight<'m>,
    positions: Weight<'m>,
    layers: Vec<DecoderLayer<'m>>,
    norm: LayerNorm<'m>,
}

struct DecoderLayer<'m> {
    base: Layer<'m>,
    cross_attention_norm: LayerNorm<'m>,
    cross_attention: Attention<'m>,
}

/// The decoder's state for one window: the encoded audio and the key-value caches.
pub struct Transcript {
    sound: Matrix,
    /// Each layer's caches for self-attention and cross-attention. The first pass fills the second
    /// cache as it reaches the layer's weights.
    caches: Vec<(KvCache, Option<KvCache>)>,
    length: usize,
}

impl<'m> Decoder<'m> {
    pub fn new(scope: Scope<'m>, settings: &Settings) -> Result<Self> {
        let shape = layer_shape(settings, "decoder")?;
        let table = |name, key| scope.get(name, &[settings.count(key)?, shape.width]);
        let layer = |at: Scope<'m>, _| {
            let norm = at.at("encoder_attn_layer_norm");
            Ok(DecoderLayer {
                cross_attention_norm: LayerNorm::new(norm, shape.width, EPSILON)?,
                cross_attention: Attention::new(
                    at.at("encoder_attn"),
                    Attention::TRANSFORMERS_NAMES,
                    AttentionShape { causal: false, ..shape.attention() },
                )?,
                base: Layer::new(at, LAYER_NAMES, shape)?,
            })
        };
        Ok(Self {
            embeddings: table("embed_tokens.weight", "vocab_size")?,
            positions: table("embed_positions.weight", "max_target_positions")?,
            layers: scope.list("layers", settings.count("decoder_layers")?, layer)?,
            norm: LayerNorm::new(scope.at("layer_norm"), shape.width, EPSILON)?,
        })
    }

    pub fn begin(&self, sound: Matrix) -> Transcript {
        let caches = self.layers.iter().map(|_| (KvCache::empty(sound.cols), None)).collect();
        Transcript { sound, caches, length: 0 }
    }

    pub fn is_full(&self, transcript: &Transcript) -> bool {
        transcript.length >= self.positions.rows
    }

    /// Feeds `tokens` to the decoder, and returns the logits of the next token.
    pub fn forward(&self, transcript: &mut Transcript, tokens: &[u32]) -> Result<Vec<f32>> {
        let mut state = self.embeddings.look_up(tokens.iter().copied())?;
        state.add(&self.positions.look_up((transcript.length as u32..).take(tokens.len()))?.data);
        transcript.length += tokens.len();
        for (layer, (self_cache, cross_cache)) in self.layers.iter().zip(&mut transcript.caches) {
            let input = layer.base.attention_norm.forward(&state);
            self_cache.extend(&layer.base.attention.keys_and_values(&input));
            state.add(&layer.base.attention.forward(&input, self_cache, 1).data);

            let cross_cache = cross_cache
                .get_or_insert_with(|| layer.cross_attention.keys_and_values(&transcript.sound));
            let input = layer.cross_attention_norm.forward(&state);
            state.add(&layer.cross_attention.forward(&input, cross_cache, 1).data);
            layer.base.add_mlp(&mut state);
        }
        Ok(self.embeddings.project(&self.norm.forward(&state.last_row())).data)
    }
}
