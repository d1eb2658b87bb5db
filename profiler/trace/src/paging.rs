//! Measured storage speeds, and what `--pin` did.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Read speeds measured on the model's own file, in bytes a second.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Calibration {
    /// The speed of a cyclic scan through a mapping that does not fit in memory.
    pub paging_bytes_per_second: Spread<u64>,
    /// The speed of large readahead requests.
    pub bulk_bytes_per_second: Spread<u64>,
    /// The speed of requests for one expert's slice; only for a mixture of experts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slice_bytes_per_second: Option<Spread<u64>>,
    /// The device's readahead; only for a mixture of experts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub readahead_bytes: Option<u64>,
    /// If false, no memory limit could be set, so the scan paid nothing for reclaim.
    pub under_limit: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Spread<T> {
    /// The lowest that was measured or is predicted.
    pub low: T,
    /// The median of the measurements, or the prediction itself.
    pub expected: T,
    /// The highest that was measured or is predicted.
    pub high: T,
}

/// What the pager process of `--pin` locked and streamed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pinning {
    /// The bytes locked when the engine, with the model mapped, left the least memory for weights.
    pub locked_bytes: u64,
    /// The weights that stayed without a lock, because the pager released others.
    #[serde(default)]
    pub kept_bytes: u64,
    /// Weights in use that were neither locked nor kept.
    pub streamed_bytes: u64,
    /// Whether the streamed weights were read ahead of the scan and released behind it.
    pub reads_ahead: bool,
    /// The memory left for weights after the engine's other needs; absent without a memory limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub room_bytes: Option<u64>,
    /// Present when the experts of a mixture did not all fit, and were paged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub experts: Option<ExpertPaging>,
    /// Cached weights that were released because the engine had copied them.
    #[serde(default)]
    pub released_copy_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ExpertPaging {
    /// How the pager learnt which experts to fetch.
    pub heard_by: ExpertSource,
    /// The memory in which the pager kept experts resident; absent if the kernel chose them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_bytes: Option<u64>,
}

/// How the pager learnt which experts to fetch.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ExpertSource {
    Routes,
    Faults,
}
