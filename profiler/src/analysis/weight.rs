//! The cost by which a flamegraph or a comparison is ordered.

use serde::Serialize;

use super::Counts;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Weight {
    /// Nanoseconds of waiting for model data
    Stall,
    /// Major and minor faults
    Faults,
    /// Bytes loaded
    Bytes,
}

impl Weight {
    pub const ALL: [Self; 3] = [Self::Stall, Self::Bytes, Self::Faults];

    pub fn of(self, counts: &Counts) -> Option<u64> {
        match self {
            Self::Stall => counts.stall_ns,
            Self::Faults => Some(counts.major_faults? + counts.minor_faults?),
            Self::Bytes => counts.loaded_bytes,
        }
    }
}
