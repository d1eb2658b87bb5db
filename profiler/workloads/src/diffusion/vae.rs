//! The VAE's decoder, which turns a latent picture into pixels.

use anyhow::Result;

use super::LATENT_CHANNELS;
use super::blocks::{ATTENTION_NAMES, BlockConfig, NormedConv, Residual, conv3, pointwise};
use crate::settings::Settings;
use crate::store::Scope;
use crate::tensor::{Conv, GroupNorm, Linear, Planes};
use crate::transformer::{Attention, AttentionShape};

const EPSILON: f32 = 1e-6;
/// The attention tensors' names in the published Stable Diffusion 1.x folders. diffusers has since
/// renamed them.
const OLD_ATTENTION_NAMES: [&str; 4] = ["query", "key", "value", "proj_attn"];

pub struct Decoder<'m> {
    latent_scale: f32,
    post_quant: Linear<'m>,
    conv_in: Conv<'m>,
    middle: Vec<Residual<'m>>,
    attention_norm: GroupNorm<'m>,
    attention: Attention<'m>,
    levels: Vec<(Vec<Residual<'m>>, Option<Conv<'m>>)>,
    conv_out: NormedConv<'m>,
}

impl<'m> Decoder<'m> {
    pub fn new(root: Scope<'m>, settings: &Settings) -> Result<Self> {
        settings.require("act_fn", "silu")?;
        let widths = settings.counts("block_out_channels")?;
        let (last, depth) = (widths.len() - 1, settings.count("layers_per_block")?);
        let groups = settings.count_or("norm_num_groups", 32)?;
        let block = BlockConfig { groups, epsilon: EPSILON, time_width: None };
        let (scope, width) = (root.at("decoder"), widths[last]);

        let mut current = width;
        let levels = scope.list("up_blocks", widths.len(), |scope, level| {
            let width = widths[last - level];
            let residuals = scope.list("resnets", depth + 1, |scope, _| {
                block.residual(scope, std::mem::replace(&mut current, width), width)
            })?;
            let upsample = || conv3(scope.at("upsamplers.0.conv"), width, width);
            Ok((residuals, (level < last).then(upsample).transpose()?))
        })?;
        let attention = scope.at("mid_block.attentions.0");
        let names =
            if attention.has("query.weight") { OLD_ATTENTION_NAMES } else { ATTENTION_NAMES };
        let shape = AttentionShape { width, source_width: width, heads: 1, causal: false };
        Ok(Self {
            latent_scale: settings.or("scaling_factor", 0.18215)?,
            post_quant: pointwise(root.at("post_quant_conv"), LATENT_CHANNELS, LATENT_CHANNELS)?,
            conv_in: conv3(scope.at("conv_in"), LATENT_CHANNELS, width)?,
            middle: scope.list("mid_block.resnets", 2, |at, _| block.residual(at, width, width))?,
            attention_norm: GroupNorm::new(attention.at("group_norm"), width, groups, EPSILON)?,
            attention: Attention::new(attention, names, shape)?,
            levels,
            conv_out: block.normed_conv(&scope, ["conv_norm_out", "conv_out"], widths[0], 3)?,
        })
    }

    /// The number of output pixels along one side of a latent pixel.
    pub fn upscale_factor(&self) -> usize {
        1 << (self.levels.len() - 1)
    }

    /// Decodes latents to red, green and blue values from about -1 to 1.
    pub fn forward(&self, latents: Planes) -> Planes {
        let latents = latents.map(|value| value / self.latent_scale);
        let mut state =
            self.conv_in.forward(&latents.with(self.post_quant.forward(&latents.pixels)));
        state = self.middle[0].forward(&state, None);
        let attended = self.attention.forward_self(&self.attention_norm.forward(&state).pixels, 1);
        state.pixels.add(&attended.data);
        state = self.middle[1].forward(&state, None);
        for (residuals, upsample) in &self.levels {
            for residual in residuals {
                state = residual.forward(&state, None);
            }
            if let Some(upsample) = upsample {
                state = upsample.forward(&state.doubled());
            }
        }
        self.conv_out.forward(&state)
    }
}
