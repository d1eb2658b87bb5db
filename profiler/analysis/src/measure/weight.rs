//! The cost by which a flamegraph or a comparison is ordered.

use serde::Serialize;

use super::{Counts, StackRow};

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

    pub fn of_stack(self, stack: &StackRow) -> u64 {
        match self {
            Self::Stall => stack.stall_ns,
            Self::Faults => stack.faults,
            Self::Bytes => stack.loaded_bytes,
        }
    }

    /// What is counted, in words.
    pub fn unit(self) -> &'static str {
        match self {
            Self::Stall => "ns of stall",
            Self::Faults => "faults",
            Self::Bytes => "bytes loaded",
        }
    }

    pub fn key(self) -> &'static str {
        match self {
            Self::Stall => "stall_ns",
            Self::Faults => "major_faults",
            Self::Bytes => "loaded_bytes",
        }
    }
}
