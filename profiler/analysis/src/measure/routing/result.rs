//! What the report says of a mixture's experts. All of it is about `decode`.

use faultscope_trace::Route;
use schemars::JsonSchema;
use serde::Serialize;

use crate::{experts::ExpertTable, measure::Unmeasured};

#[derive(Debug, Serialize, JsonSchema)]
pub struct RoutingLayer {
    pub layer: u32,
    pub experts: u64,
    /// All the slices of one expert.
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
    /// The most tokens that one layer has.
    pub tokens: u64,
    /// How many experts a token goes to in a layer.
    pub experts_per_token: f64,
    /// The bytes of all the experts that a token goes to.
    pub used_bytes_per_token: u64,
    /// The share of all uses that the busiest quarter of the experts have; 0.25 if they are even.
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

/// What a replay needs.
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
    /// Counts the times that the engine went through its layers.
    pub pass: u32,
    pub is_decode: bool,
}
