//! The report's keys for a mixture of experts. All of them describe `decode`.

use faultscope_trace::Route;
use schemars::JsonSchema;
use serde::Serialize;

use crate::{experts::ExpertTable, measure::Unmeasured};

#[derive(Debug, Serialize, JsonSchema)]
pub struct RoutingLayer {
    /// The layer's number, as in its tensors' names.
    pub layer: u32,
    /// How many experts the layer has.
    pub experts: u64,
    /// The size of one expert, over all its tensors.
    pub expert_bytes: u64,
    /// The tokens whose route through this layer was recorded.
    pub tokens: u64,
    /// For each expert, how many of those went to it.
    pub uses: Vec<u64>,
    /// For each expert, the steps that chose it and had to load it; absent if loads were not seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub misses: Option<Vec<u64>>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct ExpertUse {
    /// The highest `tokens` of any layer.
    pub tokens: u64,
    /// How many experts a token goes to in a layer.
    pub experts_per_token: f64,
    /// The bytes of all the experts that a token goes to.
    pub used_bytes_per_token: u64,
    /// The share of all uses that go to the busiest quarter of the experts; 0.25 if use is uniform.
    pub busiest_quarter_share: f64,
    /// How often a step chose an expert that it found in memory.
    pub hits: Option<u64>,
    /// How often a step chose an expert, and loaded an eighth of it or more.
    pub misses: Option<u64>,
    /// Bytes that steps loaded of experts that they chose.
    pub needed_bytes: Option<u64>,
    /// Bytes that steps loaded of other experts.
    pub wasted_bytes: Option<u64>,
    pub unmeasured: Unmeasured,
}

/// The recorded routes, for `fit` to replay.
#[derive(Debug, Default)]
pub struct Routes {
    pub table: ExpertTable,
    /// In order of time. Each is of a layer in the table.
    pub list: Vec<TimedRoute>,
}

#[derive(Debug)]
pub struct TimedRoute {
    pub time_ns: u64,
    pub route: Route,
    /// An index into the table's layers.
    pub layer: usize,
    /// Which pass through the layers this route belongs to, from 0.
    pub pass: u32,
    pub is_decode: bool,
}
