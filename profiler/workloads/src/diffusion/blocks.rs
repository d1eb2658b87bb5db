//! The blocks that the UNet and the VAE are made of.

use anyhow::Result;

use crate::store::Scope;
use crate::tensor::activation::{gelu, silu};
use crate::tensor::{Conv, GroupNorm, LayerNorm, Linear, Matrix, Planes};
use crate::transformer::{Attention, AttentionShape};

pub const ATTENTION_NAMES: [&str; 4] = ["to_q", "to_k", "to_v", "to_out.0"];

pub fn conv3(scope: Scope<'_>, inputs: usize, outputs: usize) -> Result<Conv<'_>> {
    Conv::new(scope, &[outputs, inputs, 3, 3], 1)
}

/// A 1 × 1 convolution.
pub fn pointwise(scope: Scope<'_>, inputs: usize, outputs: usize) -> Result<Linear<'_>> {
    Linear::new(scope, &[outputs, inputs, 1, 1])
}

/// A group norm, SiLU and a 3 × 3 convolution.
pub struct NormedConv<'m>(GroupNorm<'m>, Conv<'m>);

impl NormedConv<'_> {
    pub fn forward(&self, input: &Planes) -> Planes {
        self.1.forward(&self.0.forward(input).map(silu))
    }
}

/// The settings that all residual blocks of one network share.
#[derive(Clone, Copy)]
pub struct BlockConfig {
    pub groups: usize,
    pub epsilon: f32,
    /// The width of the time embedding, which the VAE lacks.
    pub time_width: Option<usize>,
}

impl BlockConfig {
    pub fn normed_conv<'m>(
        self,
        scope: &Scope<'m>,
        [norm, conv]: [&str; 2],
        inputs: usize,
        outputs: usize,
    ) -> Result<NormedConv<'m>> {
        let norm = GroupNorm::new(scope.at(norm), inputs, self.groups, self.epsilon)?;
        Ok(NormedConv(norm, conv3(scope.at(conv), inputs, outputs)?))
    }

    pub fn residual(self, scope: Scope<'_>, inputs: usize, outputs: usize) -> Result<Residual<'_>> {
        let time = |width| Linear::new(scope.at("time_emb_proj"), &[outputs, width]);
        let shortcut = || pointwise(scope.at("conv_shortcut"), inputs, outputs);
        Ok(Residual {
            first: self.normed_conv(&scope, ["norm1", "conv1"], inputs, outputs)?,
            time: self.time_width.map(time).transpose()?,
            second: self.normed_conv(&scope, ["norm2", "conv2"], outputs, outputs)?,
            shortcut: (inputs != outputs).then(shortcut).transpose()?,
        })
    }
}

pub struct Residual<'m> {
    first: NormedConv<'m>,
    time: Option<Linear<'m>>,
    second: NormedConv<'m>,
    shortcut: Option<Linear<'m>>,
}

impl Residual<'_> {
    pub fn forward(&self, input: &Planes, time: Option<&Matrix>) -> Planes {
        let mut state = self.first.forward(input);
        if let Some((projection, time)) = self.time.as_ref().zip(time) {
            state.pixels.add(&projection.forward(time).data);
        }
        state = self.second.forward(&state);
        match &self.shortcut {
            Some(shortcut) => state.pixels.add(&shortcut.forward(&input.pixels).data),
            None => state.pixels.add(&input.pixels.data),
        }
        state
    }
}

/// Lets pixels attend to each other and to the prompt.
pub struct SpatialTransformer<'m> {
    norm: GroupNorm<'m>,
    proj_in: Linear<'m>,
    norms: [LayerNorm<'m>; 3],
    self_attention: Attention<'m>,
    cross_attention: Attention<'m>,
    up: Linear<'m>,
    down: Linear<'m>,
    proj_out: Linear<'m>,
}

impl<'m> SpatialTransformer<'m> {
    /// `shape` describes the cross-attention to the prompt.
    pub fn new(scope: Scope<'m>, groups: usize, shape: AttentionShape) -> Result<Self> {
        let (block, width) = (scope.at("transformer_blocks.0"), shape.width);
        let norm = |name| LayerNorm::new(block.at(name), width, 1e-5);
        let own_shape = AttentionShape { source_width: width, ..shape };
        Ok(Self {
            norm: GroupNorm::new(scope.at("norm"), width, groups, 1e-6)?,
            proj_in: pointwise(scope.at("proj_in"), width, width)?,
            norms: [norm("norm1")?, norm("norm2")?, norm("norm3")?],
            self_attention: Attention::new(block.at("attn1"), ATTENTION_NAMES, own_shape)?,
            cross_attention: Attention::new(block.at("attn2"), ATTENTION_NAMES, shape)?,
            up: Linear::new(block.at("ff.net.0.proj"), &[8 * width, width])?,
            down: Linear::new(block.at("ff.net.2"), &[width, 4 * width])?,
            proj_out: pointwise(scope.at("proj_out"), width, width)?,
        })
    }

    pub fn forward(&self, input: &Planes, prompt: &Matrix) -> Planes {
        let batch = input.batch();
        let mut state = self.proj_in.forward(&self.norm.forward(input).pixels);
        state.add(&self.self_attention.forward_self(&self.norms[0].forward(&state), batch).data);
        let prompt = self.cross_attention.keys_and_values(prompt);
        let queries = self.norms[1].forward(&state);
        state.add(&self.cross_attention.forward(&queries, &prompt, batch).data);
        let inner = gated(&self.up.forward(&self.norms[2].forward(&state)));
        state.add(&self.down.forward(&inner).data);
        let mut pixels = self.proj_out.forward(&state);
        pixels.add(&input.pixels.data);
        input.with(pixels)
    }
}

/// GEGLU: the second half of each row gates the first.
fn gated(both: &Matrix) -> Matrix {
    let cols = both.cols / 2;
    let half = |start: usize| Matrix {
        cols,
        data: both.each_row().flat_map(|row| &row[start..][..cols]).copied().collect(),
    };
    half(cols).map(gelu).times(&half(0))
}
