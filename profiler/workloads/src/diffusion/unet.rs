//! Stable Diffusion 1.x's UNet, which predicts the noise in a latent picture.

use anyhow::Result;
use serde_json::Value;

use super::LATENT_CHANNELS;
use super::blocks::{BlockConfig, NormedConv, Residual, SpatialTransformer, conv3};
use crate::settings::Settings;
use crate::store::Scope;
use crate::tensor::activation::silu;
use crate::tensor::{Conv, Linear, Matrix, Planes};
use crate::transformer::AttentionShape;

pub struct Unet<'m> {
    time: [Linear<'m>; 2],
    conv_in: Conv<'m>,
    down: Vec<Level<'m>>,
    middle: [Stage<'m>; 2],
    up: Vec<Level<'m>>,
    conv_out: NormedConv<'m>,
    first_width: usize,
}

/// The stages at one resolution, and the convolution that leads to the next.
struct Level<'m> {
    stages: Vec<Stage<'m>>,
    resize: Option<Conv<'m>>,
}

struct Stage<'m>(Residual<'m>, Option<SpatialTransformer<'m>>);

impl Stage<'_> {
    fn forward(&self, input: &Planes, time: &Matrix, prompt: &Matrix) -> Planes {
        let state = self.0.forward(input, Some(time));
        match &self.1 {
            Some(transformer) => transformer.forward(&state, prompt),
            None => state,
        }
    }
}

/// Refuses Stable Diffusion 2, XL, inpainting and other variants.
pub fn check_variant(settings: &Settings) -> Result<()> {
    let levels = settings.counts("block_out_channels")?.len();
    let attending = |kind| vec![kind; levels - 1];
    let down = [attending("CrossAttnDownBlock2D"), vec!["DownBlock2D"]].concat();
    let up = [vec!["UpBlock2D"], attending("CrossAttnUpBlock2D")].concat();
    let required: [(&str, Value); 12] = [
        ("use_linear_projection", false.into()),
        ("down_block_types", down.into()),
        ("up_block_types", up.into()),
        ("mid_block_type", "UNetMidBlock2DCrossAttn".into()),
        ("in_channels", LATENT_CHANNELS.into()),
        ("transformer_layers_per_block", 1.into()),
        ("act_fn", "silu".into()),
        ("flip_sin_to_cos", true.into()),
        ("freq_shift", 0.into()),
        ("addition_embed_type", Value::Null),
        ("class_embed_type", Value::Null),
        ("time_cond_proj_dim", Value::Null),
    ];
    required.into_iter().try_for_each(|(key, value)| settings.require(key, value))
}

impl<'m> Unet<'m> {
    pub fn new(root: Scope<'m>, settings: &Settings, prompt_width: usize) -> Result<Self> {
        let widths = settings.counts("block_out_channels")?;
        let (first, last, depth) =
            (widths[0], widths.len() - 1, settings.count("layers_per_block")?);
        // Despite its name, this key holds the number of heads.
        let heads = settings.count("attention_head_dim")?;
        let block = BlockConfig {
            groups: settings.count_or("norm_num_groups", 32)?,
            epsilon: settings.or("norm_eps", 1e-5)?,
            time_width: Some(4 * first),
        };
        let stage = |level: &Scope<'m>, index: usize, inputs, width, attends: bool| -> Result<_> {
            let shape = AttentionShape { width, source_width: prompt_width, heads, causal: false };
            let transformer =
                || SpatialTransformer::new(level.at("attentions").at(index), block.groups, shape);
            let residual = block.residual(level.at("resnets").at(index), inputs, width)?;
            Ok(Stage(residual, attends.then(transformer).transpose()?))
        };

        // The widths of the skip connections, which the down blocks leave for the up blocks.
        let mut skips = vec![first];
        let mut current = first;
        let down = root.list("down_blocks", widths.len(), |scope, level| {
            let (width, mut stages) = (widths[level], Vec::new());
            for index in 0..depth {
                stages.push(stage(&scope, index, current, width, level < last)?);
                skips.push(width);
                current = width;
            }
            let downsample =
                || Conv::new(scope.at("downsamplers.0.conv"), &[width, width, 3, 3], 2);
            skips.extend((level < last).then_some(width));
            Ok(Level { stages, resize: (level < last).then(downsample).transpose()? })
        })?;
        let middle = |index| stage(&root.at("mid_block"), index, current, current, index == 0);
        let middle = [middle(0)?, middle(1)?];
        let up = root.list("up_blocks", widths.len(), |scope, level| {
            let (width, mut stages) = (widths[last - level], Vec::new());
            for (index, skip) in skips.drain(skips.len() - depth - 1..).rev().enumerate() {
                stages.push(stage(&scope, index, current + skip, width, level > 0)?);
                current = width;
            }
            let upsample = || conv3(scope.at("upsamplers.0.conv"), width, width);
            Ok(Level { stages, resize: (level < last).then(upsample).transpose()? })
        })?;
        let time =
            |name, inputs| Linear::new(root.at("time_embedding").at(name), &[4 * first, inputs]);
        Ok(Self {
            time: [time("linear_1", first)?, time("linear_2", 4 * first)?],
            conv_in: conv3(root.at("conv_in"), LATENT_CHANNELS, first)?,
            down,
            middle,
            up,
            conv_out: block.normed_conv(
                &root,
                ["conv_norm_out", "conv_out"],
                first,
                LATENT_CHANNELS,
            )?,
            first_width: first,
        })
    }

    /// The sides of a latent picture must be a multiple of this.
    pub fn downscale_factor(&self) -> usize {
        1 << (self.down.len() - 1)
    }

    pub fn forward(&self, latents: &Planes, timestep: usize, prompt: &Matrix) -> Planes {
        let time = self.embed_time(timestep);
        let mut state = self.conv_in.forward(latents);
        let mut skips = vec![state.pixels.clone()];
        for level in &self.down {
            for stage in &level.stages {
                state = stage.forward(&state, &time, prompt);
                skips.push(state.pixels.clone());
            }
            if let Some(downsample) = &level.resize {
                state = downsample.forward(&state);
                skips.push(state.pixels.clone());
            }
        }
        for stage in &self.middle {
            state = stage.forward(&state, &time, prompt);
        }
        let mut skips = skips.into_iter().rev();
        for level in &self.up {
            for (stage, skip) in level.stages.iter().zip(&mut skips) {
                state = stage.forward(&state.with(state.pixels.beside(&skip)), &time, prompt);
            }
            if let Some(upsample) = &level.resize {
                state = upsample.forward(&state.doubled());
            }
        }
        self.conv_out.forward(&state)
    }

    /// Computes the time embedding, including the SiLU that every residual block applies to it.
    fn embed_time(&self, timestep: usize) -> Matrix {
        let half = self.first_width.div_ceil(2);
        let waves = Matrix::from_fn(1, self.first_width, |_, at| {
            let angle = timestep as f32 * 1e4f32.powf(-((at % half) as f32) / half as f32);
            if at < half { angle.cos() } else { angle.sin() }
        });
        self.time.iter().fold(waves, |state, layer| layer.forward(&state).map(silu))
    }
}
