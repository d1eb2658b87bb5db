//! A trace's header: what is known before the command starts.

use faultscope_engines::Engines;
use serde::{Deserialize, Serialize};

use crate::masking::Masked;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Header {
    /// The release that recorded the trace.
    pub faultscope: String,
    pub backend: String,
    /// `Writer` and `Reader` both mask credentials and prompts in this.
    pub command: Vec<String>,
    pub attached_pid: Option<u32>,
    pub system: System,
    pub clock: Clock,
    /// Whether the models were evicted before use.
    pub cold: bool,
    pub memory_limit_bytes: Option<u64>,
    /// How much of the run's start `--keep` dropped. Records keep their original times, from which
    /// `Reader` subtracts this; `clock` is already advanced by it.
    #[serde(default)]
    pub dropped_ns: u64,
    /// The engines that `--recipe` described. They are stored because a report needs their advice.
    #[serde(default, skip_serializing_if = "Engines::is_only_built_in")]
    pub engines: Engines,
}

impl Header {
    pub fn masked(&self) -> Self {
        Self { command: Masked::with(&self.command, &self.engines).words, ..self.clone() }
    }

    /// Whether the target had run before the trace begins.
    pub fn began_late(&self) -> bool {
        self.attached_pid.is_some() || self.dropped_ns > 0
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct System {
    /// `kernel` and `arch` are `None` when an imported capture does not say.
    pub kernel: Option<String>,
    pub arch: Option<String>,
    pub page_size: u64,
}

/// The value of each clock at time 0 of the trace. Event times follow the monotonic clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Clock {
    pub monotonic_ns: u64,
    pub boottime_ns: u64,
    pub realtime_ns: u64,
}
