//! The transformer parts that Llama, SigLIP, Whisper, CLIP and the UNet share.

use anyhow::{Result, ensure};

use crate::store::Scope;
use crate::tensor::{Heads, LayerNorm, Linear, Matrix, attend};

/// The KV cache: the keys and values that queries attend to.
pub struct KvCache {
    pub keys: Matrix,
    pub values: Matrix,
}

impl KvCache {
    pub fn empty(width: usize) -> Self {
        Self { keys: Matrix::zeros(0, width), values: Matrix::zeros(0, width) }
    }

    pub fn extend(&mut self, more: &KvCache) {
        self.keys.append_rows(&more.keys);
        self.values.append_rows(&more.values);
    }

    pub fn attend(&self, queries: &Matrix, heads: Heads) -> Matrix {
        attend(queries.view(), self.keys.view(), self.values.view(), heads)
    }
}

#[derive(Clone, Copy)]
pub struct AttentionShape {
    pub width: usize,
    /// The width of the input from which the keys and values are projected.
    pub source_width: usize,
    pub heads: usize,
    pub causal: bool,
}

pub struct Attention<'m> {
    query: Linear<'m>,
    key: Linear<'m>,
    value: Linear<'m>,
    output: Linear<'m>,
    heads: Heads,
}

impl<'m> Attention<'m> {
    pub const TRANSFORMERS_NAMES: [&'static str; 4] = ["q_proj", "k_proj", "v_proj", "out_proj"];

    pub fn new(scope: Scope<'m>, names: [&str; 4], shape: AttentionShape) -> Result<Self> {
        let AttentionShape { width, source_width, heads, causal } = shape;
        ensure!(width.is_multiple_of(heads), "a width of {width} does not make {heads} heads");
        Ok(Self {
            query: Linear::plain(scope.at(names[0]), &[width, width])?,
            key: Linear::plain(scope.at(names[1]), &[width, source_width])?,
            value: Linear::plain(scope.at(names[2]), &[width, source_width])?,
            output: Linear::new(scope.at(names[3]), &[width, width])?,
            heads: Heads { width: width / heads, causal },
        })
    }

    pub fn keys_and_values(&self, source: &Matrix) -> KvCache {
        KvCache { keys: self.key.forward(source), values: self.value.forward(source) }
    }

    /// `input` and `cache` each hold `batch` sequences, which do not see each other.
    pub fn forward(&self, input: &Matrix, cache: &KvCache, batch: usize) -> Matrix {
        let queries = self.query.forward(input);
        let mut mixed = Matrix::zeros(0, queries.cols);
        for item in 0..batch {
            let [queries, keys, values] = [&queries, &cache.keys, &cache.values].map(|all| {
                let length = all.rows() / batch;
                all.view().with_rows(item * length..(item + 1) * length)
            });
            mixed.append_rows(&attend(queries, keys, values, self.heads));
        }
        self.output.forward(&mixed)
    }

    pub fn forward_self(&self, input: &Matrix, batch: usize) -> Matrix {
        self.forward(input, &self.keys_and_values(input), batch)
    }
}

#[derive(Clone, Copy)]
pub struct LayerShape {
    pub width: usize,
    pub inner_width: usize,
    pub heads: usize,
    pub causal: bool,
    pub epsilon: f32,
    pub activation: fn(f32) -> f32,
}

impl LayerShape {
    pub fn attention(self) -> AttentionShape {
        let Self { width, heads, causal, .. } = self;
        AttentionShape { width, source_width: width, heads, causal }
    }
}

/// A pre-norm transformer layer: self-attention, then a two-layer MLP, each with a residual.
pub struct Layer<'m> {
    pub attention_norm: LayerNorm<'m>,
    pub attention: Attention<'m>,
    mlp_norm: LayerNorm<'m>,
    up: Linear<'m>,
    down: Linear<'m>,
    activation: fn(f32) -> f32,
}

impl<'m> Layer<'m> {
    pub const CLIP_NAMES: [&'static str; 4] = ["layer_norm1", "layer_norm2", "mlp.fc1", "mlp.fc2"];

    /// `names` holds the tensor names of the two norms and of the MLP's two layers.
    pub fn new(scope: Scope<'m>, names: [&str; 4], shape: LayerShape) -> Result<Self> {
        let LayerShape { width, inner_width, epsilon, activation, .. } = shape;
        let attention = scope.at("self_attn");
        Ok(Self {
            attention_norm: LayerNorm::new(scope.at(names[0]), width, epsilon)?,
            attention: Attention::new(attention, Attention::TRANSFORMERS_NAMES, shape.attention())?,
            mlp_norm: LayerNorm::new(scope.at(names[1]), width, epsilon)?,
            up: Linear::new(scope.at(names[2]), &[inner_width, width])?,
            down: Linear::new(scope.at(names[3]), &[width, inner_width])?,
            activation,
        })
    }

    pub fn forward(&self, state: &mut Matrix, batch: usize) {
        state.add(&self.attention.forward_self(&self.attention_norm.forward(state), batch).data);
        self.add_mlp(state);
    }

    pub fn add_mlp(&self, state: &mut Matrix) {
        let inner = self.up.forward(&self.mlp_norm.forward(state)).map(self.activation);
        state.add(&self.down.forward(&inner).data);
    }
}
