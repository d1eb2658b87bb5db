//! The target's memory besides its models, and the machine's.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Memory use, summed over the traced processes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Memory {
    /// Heap and stacks, in RAM.
    pub anonymous_bytes: u64,
    /// Heap and stacks, in swap.
    pub swapped_bytes: u64,
    /// Mapped pages of shared memory and of tmpfs.
    pub shared_bytes: u64,
    /// Mapped pages of files: models and code.
    pub file_bytes: u64,
    /// The kernel's page tables for the processes.
    pub page_table_bytes: u64,
    /// What the processes have locked with `mlock`.
    pub locked_bytes: u64,
    /// The RAM that a GPU holds for the target, which no other figure here counts. Absent
    /// without a GPU, or where its driver's accounting cannot be read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SystemMemory {
    /// The machine's RAM, or a cgroup's limit.
    pub total_bytes: u64,
    /// The part that holds nothing, not even a cache.
    pub free_bytes: u64,
    /// Free memory, plus what the kernel could free by dropping caches.
    pub available_bytes: u64,
}

/// How fast the machine's memory can be read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MemorySpeeds {
    /// The fewest threads first.
    pub by_threads: Vec<MemorySpeed>,
    /// The size of the CPU's largest cache, where the kernel tells it.
    pub cache_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct MemorySpeed {
    pub threads: u32,
    /// The median of several rounds.
    pub bytes_per_second: u64,
    /// The fastest of them.
    pub best_bytes_per_second: u64,
}

impl Memory {
    pub fn plus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }

    pub fn peak(self, other: Self) -> Self {
        self.combine(other, u64::max)
    }

    fn combine(self, other: Self, operation: fn(u64, u64) -> u64) -> Self {
        Self {
            anonymous_bytes: operation(self.anonymous_bytes, other.anonymous_bytes),
            swapped_bytes: operation(self.swapped_bytes, other.swapped_bytes),
            shared_bytes: operation(self.shared_bytes, other.shared_bytes),
            file_bytes: operation(self.file_bytes, other.file_bytes),
            page_table_bytes: operation(self.page_table_bytes, other.page_table_bytes),
            locked_bytes: operation(self.locked_bytes, other.locked_bytes),
            device_bytes: self.device_bytes.into_iter().chain(other.device_bytes).reduce(operation),
        }
    }
}

impl SystemMemory {
    pub fn fuller(self, other: Self) -> Self {
        if other.free_bytes < self.free_bytes { other } else { self }
    }
}
