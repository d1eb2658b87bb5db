//! SmolVLM's vision tower: a SigLIP encoder, and a connector that turns its patches into tokens.

use anyhow::{Result, ensure};

use super::picture::Picture;
use crate::settings::Settings;
use crate::store::Scope;
use crate::tensor::activation::gelu_tanh;
use crate::tensor::{LayerNorm, Linear, Matrix, Weight};
use crate::transformer::{Layer, LayerShape};

pub struct Encoder<'m> {
    patch_embedding: Linear<'m>,
    positions: Weight<'m>,
    layers: Vec<Layer<'m>>,
    norm: LayerNorm<'m>,
    connector: Linear<'m>,
    /// Side lengths: of a patch in pixels, of the picture in patches, and of a token in patches.
    patch: usize,
    grid: usize,
    group: usize,
}

impl<'m> Encoder<'m> {
    pub fn new(model: Scope<'m>, settings: &Settings, text_width: usize) -> Result<Self> {
        let vision = settings.section("vision_config")?;
        vision.require("hidden_act", "gelu_pytorch_tanh")?;
        let shape = LayerShape {
            width: vision.count_or("hidden_size", 1152)?,
            inner_width: vision.count_or("intermediate_size", 3072)?,
            heads: vision.count_or("num_attention_heads", 16)?,
            causal: false,
            epsilon: vision.or("layer_norm_eps", 1e-6)?,
            activation: gelu_tanh,
        };
        let (width, depth) = (shape.width, vision.count_or("num_hidden_layers", 12)?);
        let (patch, group) = (vision.count("patch_size")?, settings.count_or("scale_factor", 2)?);
        let grid = vision.count("image_size")? / patch;
        ensure!(grid.is_multiple_of(group), "{grid} patches do not make groups of {group}");
        let scope = model.at("vision_model");
        let embeddings = scope.at("embeddings");
        Ok(Self {
            patch_embedding: Linear::new(
                embeddings.at("patch_embedding"),
                &[width, 3, patch, patch],
            )?,
            positions: embeddings.get("position_embedding.weight", &[grid * grid, width])?,
            layers: scope
                .list("encoder.layers", depth, |at, _| Layer::new(at, Layer::CLIP_NAMES, shape))?,
            norm: LayerNorm::new(scope.at("post_layernorm"), width, shape.epsilon)?,
            connector: Linear::plain(
                model.at("connector.modality_projection.proj"),
                &[text_width, width * group * group],
            )?,
            patch,
            grid,
            group,
        })
    }

    pub fn token_count(&self) -> usize {
        (self.grid / self.group).pow(2)
    }

    pub fn forward(&self, picture: Picture) -> Result<Matrix> {
        let mut state = self.patch_embedding.forward(&picture.into_patches(self.grid, self.patch)?);
        state.add(&self.positions.to_vec());
        for layer in &self.layers {
            layer.forward(&mut state, 1);
        }
        Ok(self.connector.forward(&self.grouped(&self.norm.forward(&state))))
    }

    /// Puts each square of patches side by side in one row.
    fn grouped(&self, patches: &Matrix) -> Matrix {
        let Self { grid, group, .. } = *self;
        Matrix::from_fn(self.token_count(), patches.cols * group * group, |token, at| {
            let (member, channel) = (at / patches.cols, at % patches.cols);
            let y = token / (grid / group) * group + member / group;
            let x = token % (grid / group) * group + member % group;
            patches.row(y * grid + x)[channel]
        })
    }
}
