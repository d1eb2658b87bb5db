//! One second of the live view. Serialised, it is a line of `top --json`: keys may be added, never
//! changed or removed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::measure::{Request, TimeAccount, running::Part};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Frame {
    /// In RFC 3339.
    pub time: String,
    pub processes: Vec<Process>,
    pub warnings: Vec<String>,
}

/// The rates are over the last two seconds.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    pub program: String,
    pub engine: Option<String>,
    pub phase: Option<String>,
    pub tokens_per_second: Option<f64>,
    /// From probes, or else from samples of the registers.
    #[serde(default)]
    pub steps_per_second: Option<f64>,
    pub cached_share: Option<f64>,
    pub loaded_bytes_per_second: Option<f64>,
    pub reloaded_bytes_per_second: Option<f64>,
    pub major_faults_per_second: Option<f64>,
    /// The kernel's own count, of all the process's mappings.
    pub kernel_major_faults_per_second: Option<f64>,
    pub stall_share: Option<f64>,
    #[serde(default)]
    pub time_account: TimeAccount,
    pub heap_bytes: Option<u64>,
    pub swapped_bytes: Option<u64>,
    /// The RAM that a GPU holds for it; absent without one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device_bytes: Option<u64>,
    pub watts: Option<f64>,
    pub models: Vec<Model>,
    /// The latest, oldest first.
    pub requests: Vec<Request>,
    pub finding: Finding,
    pub warnings: Vec<String>,
    pub unmeasured: BTreeMap<String, String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Model {
    pub path: String,
    pub size_bytes: u64,
    /// Empty where what is cached is not known.
    pub parts: Vec<Part>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Finding {
    pub id: String,
    pub message: String,
}

/// What the watching process sends to the one that draws the screen.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    Frame(Frame),
    /// The reply to a line with a pid: that process's last minutes, as a trace.
    Saved {
        pid: u32,
        trace: Result<Vec<u8>, String>,
    },
}
