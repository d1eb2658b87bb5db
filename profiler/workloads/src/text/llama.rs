//! The Llama architecture.

use anyhow::Result;

use super::config::{Config, Layout};
use crate::store::Scope;
use crate::tensor::activation::silu;
use crate::tensor::{Heads, Linear, Matrix, RmsNorm, Weight};
use crate::transformer::KvCache;

pub struct Llama<'m> {
    pub config: Config,
    pub embeddings: Weight<'m>,
    layers: Vec<Layer<'m>>,
    norm: RmsNorm<'m>,
    output: Weight<'m>,
    /// Llama 3's divisors for the rotation frequencies, which GGUF stores as a tensor.
    frequency_divisors: Option<Weight<'m>>,
    position: usize,
}

impl<'m> Llama<'m> {
    /// `body` holds everything but the output layer, which is under `root`.
    pub fn new(root: Scope<'m>, body: Scope<'m>, config: Config) -> Result<Self> {
        let [embeddings, layers, norm, output] = match config.layout {
            Layout::Gguf => ["token_embd.weight", "blk", "output_norm", "output.weight"],
            Layout::Hub => ["embed_tokens.weight", "layers", "norm", "lm_head.weight"],
        };
        let table_shape = [config.vocabulary, config.width];
        let embeddings = body.get(embeddings, &table_shape)?;
        let tied = config.may_tie_output && !root.has(output);
        Ok(Self {
            embeddings,
            layers: body.list(layers, config.layers, |scope, _| Layer::new(scope, &config))?,
            norm: RmsNorm::new(body.at(norm), config.width, config.epsilon)?,
            output: if tied { embeddings } else { root.get(output, &table_shape)? },
            frequency_divisors: (root.has("rope_freqs.weight"))
                .then(|| root.get("rope_freqs.weight", &[config.head_width / 2]))
                .transpose()?,
            position: 0,
            config,
        })
    }

    /// Feeds the next embedded tokens to the model, and returns the logits of the token after them.
    pub fn forward(&mut self, mut state: Matrix) -> Vec<f32> {
        let rotation = self.rotation(state.rows());
        for layer in &mut self.layers {
            layer.forward(&mut state, &rotation);
        }
        self.position += state.rows();
        self.output.project(&self.norm.forward(&state.last_row())).data
    }

    fn rotation(&self, tokens: usize) -> Rotation {
        let mut frequencies = self.config.frequencies.clone();
        let frequency_divisors = self.frequency_divisors.map(Weight::to_vec).unwrap_or_default();
        frequencies.iter_mut().zip(frequency_divisors).for_each(|(frequency, by)| *frequency /= by);
        let at = |position| frequencies.iter().map(|f| (position as f32 * f).sin_cos()).collect();
        let sin_cos = (self.position..self.position + tokens).map(at).collect();
        Rotation { sin_cos, layout: self.config.layout }
    }
}

/// Rotary position embedding.
struct Rotation {
    /// Each token's sine and cosine for each pair of channels.
    sin_cos: Vec<Vec<(f32, f32)>>,
    layout: Layout,
}

impl Rotation {
    fn apply(&self, mut values: Matrix) -> Matrix {
        for (row, sin_cos) in values.each_row_mut().zip(&self.sin_cos) {
            for head in row.chunks_exact_mut(2 * sin_cos.len()) {
                for (pair, (sin, cos)) in sin_cos.iter().enumerate() {
                    let (a, b) = match self.layout {
                        Layout::Gguf => (2 * pair, 2 * pair + 1),
                        Layout::Hub => (pair, pair + sin_cos.len()),
                    };
                    (head[a], head[b]) =
                        (head[a] * cos - head[b] * sin, head[a] * sin + head[b] * cos);
                }
            }
        }
        values
    }
}

struct Layer<'m> {
    attention_norm: RmsNorm<'m>,
    query: Linear<'m>,
    key: Linear<'m>,
    value: Linear<'m>,
    attention_output: Linear<'m>,
    mlp_norm: RmsNorm<'m>,
    gate: Linear<'m>,
    up: Linear<'m>,
    down: Linear<'m>,
    heads: Heads,
    cache: KvCache,
}

impl<'m> Layer<'m> {
    fn new(scope: Scope<'m>, config: &Config) -> Result<Self> {
        let at = |gguf, hub| scope.at(if config.layout == Layout::Gguf { gguf } else { hub });
        let norm = |gguf, hub| RmsNorm::new(at(gguf, hub), config.width, config.epsilon);
        let linear = |gguf, hub, outputs, inputs| Linear::plain(at(gguf, hub), &[outputs, inputs]);
        let (width, inner) = (config.width, config.inner_width);
        let [queries, keys] = [config.heads, config.key_heads].map(|n| n * config.head_width);
        Ok(Self {
            attention_norm: norm("attn_norm", "input_layernorm")?,
            query: linear("attn_q", "self_attn.q_proj", queries, width)?,
            key: linear("attn_k", "self_attn.k_proj", keys, width)?,
            value: linear("attn_v", "self_attn.v_proj", keys, width)?,
            attention_output: linear("attn_output", "self_attn.o_proj", width, queries)?,
            mlp_norm: norm("ffn_norm", "post_attention_layernorm")?,
            gate: linear("ffn_gate", "mlp.gate_proj", inner, width)?,
            up: linear("ffn_up", "mlp.up_proj", inner, width)?,
            down: linear("ffn_down", "mlp.down_proj", width, inner)?,
            heads: Heads { width: config.head_width, causal: true },
            cache: KvCache::empty(keys),
        })
    }

    fn forward(&mut self, state: &mut Matrix, rotation: &Rotation) {
        let input = self.attention_norm.forward(state);
        let queries = rotation.apply(self.query.forward(&input));
        let keys = rotation.apply(self.key.forward(&input));
        self.cache.extend(&KvCache { keys, values: self.value.forward(&input) });
        state.add(&self.attention_output.forward(&self.cache.attend(&queries, self.heads)).data);

        let input = self.mlp_norm.forward(state);
        let inner = self.gate.forward(&input).map(silu).times(&self.up.forward(&input));
        state.add(&self.down.forward(&inner).data);
    }
}
