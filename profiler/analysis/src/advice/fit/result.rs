//! A prediction. Serialised, it is the JSON of `fit`: keys may be added, never changed or removed.

use faultscope_trace::paging::{Calibration, Spread};
use serde::Serialize;

use crate::measure::Unmeasured;

#[derive(Debug, Serialize)]
pub struct Fit {
    pub schema_version: u32,
    pub ram_needed_bytes: u64,
    /// Whether the run or its trace was cut short, so that it may need more.
    pub is_lower_bound: bool,
    /// The context that is allowed for. With a full batch, it is part of `other_memory_bytes`.
    pub context_tokens: Option<u64>,
    pub context_bytes: Option<u64>,
    /// This and `other_memory_bytes` add up to `ram_needed_bytes`.
    pub weights_in_use_bytes: u64,
    pub other_memory_bytes: u64,
    /// The part of `other_memory_bytes` that a GPU holds; absent without one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device_bytes: Option<u64>,
    /// The phase whose heap sets `ram_needed_bytes`; absent when the steady work does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak_phase: Option<String>,
    /// The largest size at which a run of `--verify` was killed for memory; absent if none was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub killed_at_bytes: Option<u64>,
    /// The phase that the points are about.
    pub phase: String,
    /// What "token" stands for in the keys: `token`, or `step` for a phase that has none.
    pub unit: &'static str,
    pub calibration: Option<Calibration>,
    /// In order of size.
    pub points: Vec<Point>,
    pub warnings: Vec<String>,
    pub unmeasured: Unmeasured,
}

#[derive(Debug, Serialize)]
pub struct Point {
    pub memory_bytes: u64,
    /// False where the engine's own memory does not fit.
    pub runs: bool,
    /// Whether it runs without re-reading.
    pub fits: bool,
    /// The longest context with which it would; absent if none is known to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub longest_context_tokens: Option<u64>,
    /// The cost when the kernel's page cache decides what stays.
    #[serde(flatten)]
    pub cost: Cost,
    /// The cost with the best pinning.
    pub pinned: Cost,
    /// For a mixture traced with `--experts`: the cost to a pager that knew every route beforehand.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub optimum: Option<Cost>,
    /// The same for an LRU pager.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub least_recent: Option<Cost>,
    /// What a run of `--verify` measured.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub measured: Option<Measured>,
}

#[derive(Debug, Serialize)]
pub struct Cost {
    pub reloaded_bytes_per_token: Option<Spread<u64>>,
    pub tokens_per_second: Option<Spread<f64>>,
    pub unmeasured: Unmeasured,
}

#[derive(Debug, Serialize)]
pub struct Measured {
    pub reloaded_bytes_per_token: Option<u64>,
    pub tokens_per_second: Option<f64>,
    pub unmeasured: Unmeasured,
}
