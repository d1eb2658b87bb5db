//! Weights that an engine keeps outside their mapping.

use serde::{Deserialize, Serialize};

/// How model bytes were copied out of their file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CopyRoute {
    /// A read syscall put them in the buffer where they stayed.
    Read,
    /// A copying function, named by a recipe, put them in the process's memory.
    Call,
    /// Such a function sent them to an address that the process cannot read.
    Device,
}

/// A page-table sample of the anonymous memory that holds, or may hold, weights.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HeapSample {
    pub pid: u32,
    /// Whether the accessed bits were cleared after the last model bytes were copied in. If not,
    /// writing a copy cannot be told from using it.
    pub shows_use: bool,
    /// The copies whose addresses are known.
    pub copies: HeapPart,
    /// Other memory that appeared while model bytes were copied to unknown addresses.
    pub grown: HeapPart,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HeapPart {
    /// In RAM or in swap.
    pub bytes: u64,
    pub swapped_bytes: u64,
    /// Use is a range: the kernel counts accessed bytes per mapping, which may exceed this part.
    pub least_used_bytes: u64,
    pub most_used_bytes: u64,
}

impl HeapPart {
    pub fn plus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }

    pub fn peak(self, other: Self) -> Self {
        self.combine(other, u64::max)
    }

    fn combine(self, other: Self, operation: fn(u64, u64) -> u64) -> Self {
        Self {
            bytes: operation(self.bytes, other.bytes),
            swapped_bytes: operation(self.swapped_bytes, other.swapped_bytes),
            least_used_bytes: operation(self.least_used_bytes, other.least_used_bytes),
            most_used_bytes: operation(self.most_used_bytes, other.most_used_bytes),
        }
    }
}
