use serde::{Deserialize, Serialize};

/// What a header says of the model as a whole. Traces store it, so keep the field names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Shape {
    /// In a mixture of experts: how many of a layer's experts each token goes to.
    pub experts_per_token: Option<u64>,
    /// `None` unless the model keeps a key and a value for every token of its context.
    pub context: Option<ContextShape>,
}

/// How many numbers a language model needs for each token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContextShape {
    /// These two are over all layers.
    pub keys: u64,
    pub values: u64,
    /// The width of the state between layers, and inside a feed-forward block.
    pub state: u64,
    pub feed_forward: u64,
    pub trained_tokens: u64,
}
