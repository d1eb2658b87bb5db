//! What the kernel reports, and the means of asking it.

pub mod calls;
mod ebpf;
pub mod perf_event;
pub mod tracefs;

use std::ops::Range;

pub use ebpf::{Ebpf, Filters};

use crate::trace::FileId;

/// Something that the kernel saw, before the session gives it a meaning.
pub struct Observation {
    /// `CLOCK_MONOTONIC`.
    pub time_ns: u64,
    pub tid: u32,
    /// The thread slept during the fault or call.
    pub slept: bool,
    /// The thread is stopping, and stays stopped until the session resumes it.
    pub held: bool,
    /// `None` for a call that turned out to have no bearing on a model.
    pub seen: Option<Seen>,
}

pub enum Seen {
    Fault { start_ns: Option<u64>, address: u64, major: bool },
    Inserted { file: FileId, pages: Range<u64> },
    Evicted { file: FileId, pages: Range<u64> },
    Call { start_ns: u64, call: calls::Call },
    Probe(Registers),
}

/// A thread's state at the first instruction of a probed function.
pub struct Registers {
    pub address: u64,
    pub stack_pointer: u64,
    pub link_register: u64,
    pub arguments: [u64; 6],
}

/// What a uprobe does to the thread that hits it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ProbeKind {
    Hold,
    Pass,
    /// For `munmap`: holds only when the range may belong to a model.
    HoldIfUnmappingModel,
}

/// A file as the page-cache tracepoints name it, which is not always what `stat` says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CacheKey {
    /// `None` matches the inode number on any device.
    pub device: Option<u32>,
    pub inode: u64,
}
