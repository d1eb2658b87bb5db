//! A prediction. Serialised, it is the JSON of `fit`: keys may be added, never changed or removed.

use schemars::JsonSchema;
use serde::Serialize;

use crate::analysis::Unmeasured;

#[derive(Debug, Serialize, JsonSchema)]
pub struct Fit {
    pub ram_needed_bytes: u64,
    /// In order of size.
    pub points: Vec<Point>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Point {
    pub memory_bytes: u64,
    /// With the kernel's cache.
    #[serde(flatten)]
    pub cost: Cost,
    /// With the best pinning.
    pub pinned: Cost,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Cost {
    pub reloaded_bytes_per_token: Option<Spread<u64>>,
    pub tokens_per_second: Option<Spread<f64>>,
    pub unmeasured: Unmeasured,
}

#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct Spread<T> {
    pub low: T,
    pub expected: T,
    pub high: T,
}
