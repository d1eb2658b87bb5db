//! The cost by which a flamegraph or a comparison is ordered.

use serde::Serialize;

use super::{Counts, FileRow, Row, StackRow, TensorRow};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Weight {
    /// Nanoseconds of waiting for model data
    Stall,
    /// Major and minor faults
    Faults,
    /// Bytes loaded
    Bytes,
    /// Nanoseconds of CPU time, from samples of the registers
    Cpu,
}

impl Weight {
    pub const ALL: [Self; 4] = [Self::Stall, Self::Bytes, Self::Faults, Self::Cpu];

    /// `None` for CPU time, which is not among the counts.
    pub fn of(self, counts: &Counts) -> Option<u64> {
        match self {
            Self::Stall => counts.stall_ns,
            Self::Faults => Some(counts.major_faults? + counts.minor_faults?),
            Self::Bytes => counts.loaded_bytes,
            Self::Cpu => None,
        }
    }

    pub fn of_row(self, row: &Row) -> Option<u64> {
        self.or_cpu(
            &row.measures.counts,
            row.cpu_profile.as_ref().map(|profile| profile.sampled_ns()),
        )
    }

    pub fn of_file(self, file: &FileRow) -> Option<u64> {
        self.or_cpu(&file.measures.counts, Some(file.cpu_ns))
    }

    pub fn of_tensor(self, tensor: &TensorRow) -> Option<u64> {
        self.or_cpu(&tensor.measures.counts, tensor.cpu.map(|time| time.cpu_ns))
    }

    fn or_cpu(self, counts: &Counts, cpu_ns: Option<u64>) -> Option<u64> {
        if self == Self::Cpu { cpu_ns } else { self.of(counts) }
    }

    /// `None` for CPU time: only faults have stacks.
    pub fn of_stack(self, stack: &StackRow) -> Option<u64> {
        match self {
            Self::Stall => Some(stack.stall_ns),
            Self::Faults => Some(stack.faults),
            Self::Bytes => Some(stack.loaded_bytes),
            Self::Cpu => None,
        }
    }

    /// What is counted, in words.
    pub fn unit(self) -> &'static str {
        match self {
            Self::Stall => "ns of stall",
            Self::Faults => "faults",
            Self::Bytes => "bytes loaded",
            Self::Cpu => "ns of CPU time",
        }
    }

    pub fn key(self) -> &'static str {
        match self {
            Self::Stall => "stall_ns",
            Self::Faults => "major_faults",
            Self::Bytes => "loaded_bytes",
            Self::Cpu => "cpu_profile",
        }
    }
}
