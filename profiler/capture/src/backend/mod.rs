//! The three back ends, eBPF, perf events and /proc, and the observations that they all produce.

pub mod calls;
mod choice;
mod ebpf;
mod perf;
mod polling;
mod proc_only;
pub mod tracefs;

use std::{
    fs::{File, Metadata},
    io,
    ops::Range,
    os::fd::BorrowedFd,
    path::PathBuf,
    time::Duration,
};

pub use choice::{Choice, choose};
pub use ebpf::{Doorbell, Ebpf};
pub use faultscope_ebpf::control::{LEAST_NOTABLE_BYTES, MAX_FILES};
use faultscope_host::options::BackendKind;
pub use faultscope_sys::perf_event::Registers;
use faultscope_trace::FileId;
pub use perf::{Changes, Perf, Rings};
use tracefs::PageCacheEvents;

/// The drain interval of a back end that wakes us when its ring fills.
const RELAXED_INTERVAL: Duration = Duration::from_millis(100);

/// What a back end can do. Callers ask this, never which back end it is.
#[derive(Clone, Copy)]
pub struct Capabilities {
    /// Each fault, rather than only the kernel's totals.
    pub sees_faults: bool,
    /// Syscalls and the start and exit of threads, from inside the kernel. Otherwise a syscall is
    /// seen only at a ptrace stop.
    pub sees_calls: bool,
}

pub trait Backend {
    /// For the trace's header and for messages.
    fn kind(&self) -> BackendKind;

    fn capabilities(&self) -> Capabilities;

    /// `None` when the page cache is polled instead.
    fn page_cache_events(&self) -> Option<&PageCacheEvents> {
        None
    }

    /// Covers the threads and processes that this thread creates from now on, too.
    fn watch_thread(&mut self, _tid: u32) -> io::Result<()> {
        Ok(())
    }

    fn forget_thread(&mut self, _tid: u32) {}

    /// Called before any thread is watched. Returns whether blocking faults will carry a stack.
    fn record_stacks(&mut self) -> bool {
        false
    }

    /// Files come in the order of their ids. An error says why this one's pages cannot be seen.
    fn watch_file(&mut self, id: FileId, file: &File, key: CacheKey) -> io::Result<()>;

    /// One for each CPU. The back end requests holds through them.
    fn doorbells(&mut self) -> Vec<Doorbell> {
        Vec::new()
    }

    /// Turns on syscall events, if the back end has them. The next six methods apply only then.
    fn watch_calls(&mut self) {}

    fn watch_process(&mut self, _pid: u32, _is_watched: bool) {}

    /// Replaces the descriptors whose calls are reported.
    fn watch_descriptors(&mut self, _fds: &[i32]) {}

    /// Replaces the addresses whose calls are reported.
    fn watch_addresses(&mut self, _addresses: Range<u64>) {}

    /// From now on no thread is held to open, map or run this file, which is no engine's code.
    fn ignore_code(&mut self, _code: &Metadata) {}

    /// Whether to hold a thread after `munmap`. On at first, since an engine that unmaps its model
    /// while loading goes on to use a copy.
    fn hold_after_unmap(&mut self, _holds: bool) {}

    /// From now on, aged pages are reported even if an earlier span reported them.
    fn begin_span(&mut self) {}

    /// The kernel program that reports a uprobe's hits among the observations. With one, a uprobe
    /// covers its whole process.
    fn uprobe_program(&self, _kind: ProbeKind) -> Option<BorrowedFd<'_>> {
        None
    }

    /// Readable when observations should be collected before the next time is due.
    fn wakeup_fd(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// How long to wait before collecting again.
    fn drain_interval(&self) -> Duration {
        RELAXED_INTERVAL
    }

    /// Makes what has happened so far available to `next`.
    fn collect(&mut self, _urgency: Urgency) {}

    /// The oldest observation not yet given.
    fn next(&mut self) -> Option<Observation>;

    /// Stops recording. Earlier observations can still be taken.
    fn stop(&mut self);

    /// Lost events by cause. Complete only after `stop`, once every observation has been taken.
    fn losses(&mut self) -> Vec<(&'static str, u64)>;
}

/// Whether a poll of the page cache is worth its cost right now.
#[derive(Clone, Copy, PartialEq)]
pub enum Urgency {
    WhenDue,
    /// Poll only if pages were loaded or evicted recently. Used at steps.
    IfActive,
    Now,
}

/// Something that the kernel saw, before the session gives it a meaning.
pub struct Observation {
    /// `CLOCK_MONOTONIC`.
    pub time_ns: u64,
    pub tid: u32,
    /// The thread slept during the fault or call.
    pub slept: bool,
    /// A hold was requested: the thread should stop until the session resumes it.
    pub held: bool,
    /// `None` for a call that turned out to have no bearing on a model.
    pub seen: Option<Seen>,
}

impl Observation {
    /// An observation from polling, which knows the time but not the thread.
    fn unattributed(time_ns: u64, seen: Seen) -> Self {
        Self { time_ns, tid: 0, slept: false, held: false, seen: Some(seen) }
    }
}

pub enum Seen {
    Fault {
        start_ns: Option<u64>,
        address: u64,
        major: bool,
        stack: Option<Box<RawStack>>,
    },
    Inserted {
        file: FileId,
        pages: Range<u64>,
    },
    Evicted {
        file: FileId,
        pages: Range<u64>,
    },
    Call {
        start_ns: u64,
        call: calls::Call,
    },
    Probe(Registers),
    /// The name of the thread, which is about to evict.
    Evictor {
        name: String,
    },
    /// These three come only while ptrace does not follow the target.
    ThreadBegan {
        pid: u32,
        creator: Option<u32>,
    },
    ThreadEnded,
    /// For a mapping whose call was not seen.
    Mapped {
        addresses: Range<u64>,
        file: Option<MappedFile>,
    },
}

pub struct MappedFile {
    /// The path in the process's own mount namespace.
    pub path: PathBuf,
    pub inode: u64,
    pub offset: u64,
    pub is_executable: bool,
}

pub enum RawStack {
    /// Return addresses that the kernel found by frame pointers; the innermost comes first.
    Walked(Vec<u64>),
    /// To be unwound. `memory` begins at the address `start`.
    Copied {
        address: u64,
        stack_pointer: u64,
        frame_pointer: u64,
        link_register: u64,
        start: u64,
        memory: Vec<u8>,
    },
}

/// What a probe does to the thread that hits it.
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
