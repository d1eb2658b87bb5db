//! The kinds of raw data from which measures are computed.

use serde::{Deserialize, Serialize};

/// A capture names each signal that it could not record; the measures that need it are then null.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Signal {
    /// Each fault, with its address and latency.
    Faults,
    /// Model pages entering the page cache.
    Insertions,
    /// Which of those pages had been in the page cache before.
    Reinsertions,
    /// Model pages leaving the page cache.
    Evictions,
    /// Samples of the target's page tables.
    PageTables,
    /// Samples of the registers of the target's threads.
    Registers,
    /// The speed of the machine's memory.
    MemorySpeed,
    /// How a command was run and how it ended.
    Command,
    /// How each file was opened, its filesystem, and how much of it was cached at the start.
    FileState,
    /// The files' headers, which give their formats.
    FileHeaders,
    /// Anything at all from the kernel. A log of power sensors lacks this.
    Kernel,
}
