//! The low-volume events. They are stored as JSON, so a later release can add kinds and fields.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    ByteBounds, CopyRoute, Extent, FileId, HeapSample, Memory, MemorySpeeds, Shape, Signal,
    SystemMemory, Tensor,
    paging::{Calibration, Pinning},
    power::{Reading, Sensors},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "fact", rename_all = "snake_case")]
pub enum Fact {
    File(ModelFile),
    /// More of a file's tensor table. A long table is split, to bound the size of one record.
    Tensors {
        file: FileId,
        tensors: Vec<Tensor>,
    },
    /// What the file's header says of the model, beyond its tensors.
    Shape {
        file: FileId,
        shape: Shape,
    },
    /// This file's size is not known: its `size_bytes` is only as far as its events reach.
    Unsized {
        file: FileId,
    },
    /// No file was named as a model, so the import kept every file in its capture.
    EveryFile,
    /// Insertions cannot be matched to faults; each is instead one whole request, such as a
    /// readahead window.
    WholeRequests,
    /// These totals could not be measured, and lie within these bounds.
    Bounded(ByteBounds),
    /// A traced process mapped these bytes.
    Mapped(Extent),
    /// A span begins. Its time may be earlier than that of events already written.
    Phase {
        name: String,
        source: PhaseSource,
        tokens: Option<u64>,
    },
    /// The open span gets this phase name instead, as when it turns out to be a warm-up.
    Rename {
        name: String,
    },
    /// The id and token count of each sequence in the next step's batch. Without this fact, the
    /// batch holds only sequence 0.
    Sequences {
        tokens: Vec<(u32, u64)>,
    },
    Step {
        tokens: Option<u64>,
    },
    /// This sequence's tokens in the next step are of a prompt, however few they are.
    Prompt {
        sequence: u32,
        /// Whether nothing is kept of the sequence's earlier tokens.
        is_from_start: bool,
    },
    /// A loading function was called again during `load`, as after a trial.
    LoadRestarted,
    Request(RequestMark),
    /// `--experts` was given.
    WantsRoutes,
    Routed(Route),
    /// Since the last such fact, this task evicted so many bytes of the models.
    Evictor {
        name: String,
        is_target: bool,
        bytes: u64,
    },
    /// The file's pages that were cached when it was first watched, as first page and count.
    Cached {
        file: FileId,
        pages: Vec<(u32, u32)>,
    },
    /// The open step also generated these tokens for other sequences. They count for `decode`.
    AlsoDecoded {
        tokens: u64,
    },
    StepEnd,
    /// The step that had ended continues, in another call or on a device.
    StepResumed,
    /// This many of the latest steps queued work on a device, and its completion was not seen.
    Unawaited {
        steps: u64,
    },
    /// In the open span the engine waited this long for a device.
    DeviceWait {
        duration_ns: u64,
    },
    /// The engine that was recognised; a later fact replaces an earlier one.
    Engine {
        name: String,
        /// Whether its functions could be probed.
        is_probed: bool,
    },
    Sample(Sample),
    /// Part of this file left a page table during the open span without being sampled.
    Unsampled {
        file: FileId,
        reason: String,
    },
    /// During the open span the target cleared the accessed bits of some of these bytes.
    Aged(Extent),
    /// During the open span the kernel looked for pages to evict, which clears accessed bits.
    Reclaimed,
    /// The model's pages are unmapped at each span boundary, so a sample shows which were used.
    SamplesPages,
    /// These bytes were taken out of the page tables, though not out of the page cache.
    Dropped(Extent),
    /// Why the model's pages could not be unmapped.
    NotDropped {
        reason: String,
    },
    /// A demangled call stack, outermost frame first. It precedes every fault that refers to it.
    Stack {
        id: u32,
        frames: Vec<String>,
    },
    /// This capture tracks weights that the engine copies into its own memory.
    FollowsCopies,
    /// A model was mapped or read by syscalls that were not traced, so their duration and any copy
    /// that they made are unknown.
    CallsUnseen,
    /// These model bytes are kept outside their file. A later fact may repeat them.
    Copied {
        route: CopyRoute,
        extents: Vec<Extent>,
    },
    /// A sample of the heap, which belongs to the open span.
    Heap(HeapSample),
    /// A sample of the heap failed during the open span.
    HeapUnsampled {
        reason: String,
    },
    /// The accessed bits set by populating this file were cleared, so the open span's samples count
    /// only the engine's own accesses.
    CountRestarted {
        file: FileId,
    },
    /// The target advised the kernel that it reads a mapping of this file at random.
    ReadaheadOff {
        file: FileId,
    },
    /// The target wrote this file and then mapped it.
    Written(WrittenFile),
    /// The target loaded this engine's library, which it may or may not compute with.
    Library {
        engine: String,
    },
    /// CPU time since the last such fact.
    CpuTime(CpuTime),
    /// The target's tightest cgroup memory limit, with the limit as `total_bytes`.
    CgroupMemory(SystemMemory),
    /// The target's tightest CPU quota, in CPUs.
    CpuQuota {
        cpus: f64,
    },
    /// A `faultscope pin` that was started apart from this trace serves the target, or no longer does.
    Pager {
        is_running: bool,
    },
    LockRefused(RefusedLock),
    /// The first read of this file that failed.
    ReadFailed {
        file: FileId,
        is_direct: bool,
        error: String,
    },
    /// The options in the engines' advice that the target's program has.
    Options {
        known: Vec<String>,
    },
    /// A thread of the target waited this long for the profiler.
    Held {
        duration_ns: u64,
    },
    /// Running totals. The first is the baseline; each later one belongs to the open span.
    KernelCounts(KernelCounts),
    /// A reading of memory, which belongs to the open span.
    Memory {
        target: Memory,
        system: Option<SystemMemory>,
        /// The largest thread count among the traced processes.
        #[serde(default)]
        threads: Option<u32>,
    },
    MemorySpeeds(MemorySpeeds),
    Sensors(Sensors),
    Reading(Reading),
    Calibration(Calibration),
    Pinning(Pinning),
    GpuOpened {
        device: String,
        /// Whether the device has no memory but the machine's RAM, as on a phone or a Jetson.
        #[serde(default)]
        shares_ram: bool,
    },
    /// The target loaded a library that computes on a GPU.
    GpuLibrary,
    /// This file has no model's name or header. Its access pattern decides whether it is a model.
    Guessed {
        file: FileId,
    },
    /// The target has read nearly all of this guessed file.
    ReadWhole {
        file: FileId,
    },
    /// The file's size, without any trailing hole, and its tensor table at the end of the run.
    Resized {
        file: FileId,
        size_bytes: u64,
        tensors: Vec<Tensor>,
    },
    /// This capture could not record the signal.
    Missing {
        signal: Signal,
        reason: String,
    },
    /// Format version 1's form of `Missing`: the measure with this JSON key is unavailable.
    Unmeasured {
        key: String,
        reason: String,
    },
    Lost {
        cause: String,
        count: u64,
    },
    Warning {
        message: String,
    },
    End(Outcome),
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ModelFile {
    pub id: FileId,
    pub path: String,
    pub size_bytes: u64,
    pub format: Option<String>,
    pub filesystem: Option<String>,
    /// In the page cache when the file was first watched.
    pub cached_bytes: Option<u64>,
    /// Sorted by offset. Empty when the format has no table or the header is bad.
    pub tensors: Vec<Tensor>,
}

/// The experts that one layer chose for one batch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Route {
    pub layer: u32,
    pub tokens: u32,
    /// Each chosen expert's id and how many tokens were routed to it, sorted by id.
    pub experts: Vec<(u32, u32)>,
}

/// A marker about one of a server's requests.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RequestMark {
    pub id: String,
    pub stage: RequestStage,
    /// For `Began`, the prompt's tokens; otherwise those generated since the request's last marker.
    pub tokens: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RequestStage {
    Began,
    Answering,
    Done,
}

/// An `mlock` or `mlockall` that failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RefusedLock {
    /// How much the engine tried to lock.
    pub asked_bytes: u64,
    /// `RLIMIT_MEMLOCK`; absent when there is none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit_bytes: Option<u64>,
    /// The error that the kernel gave.
    pub error: String,
    /// The number of small calls that `asked_bytes` sums; absent for a single call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub calls: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WrittenFile {
    /// Its path on the traced machine.
    pub path: String,
    /// How much was written to it.
    pub bytes: u64,
    /// The time from opening the file to the last write.
    pub duration_ns: u64,
}

/// CPU time, summed over the target's threads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CpuTime {
    pub running_ns: u64,
    /// Time spent runnable, waiting for a CPU.
    pub waiting_ns: u64,
    /// The part of that in which a CPU quota was used up. `None` if that could not be read.
    #[serde(default)]
    pub throttled_ns: Option<u64>,
}

impl CpuTime {
    pub fn share(self, share: f64) -> Self {
        let of = |ns: u64| (ns as f64 * share).round() as u64;
        Self {
            running_ns: of(self.running_ns),
            waiting_ns: of(self.waiting_ns),
            throttled_ns: self.throttled_ns.map(of),
        }
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            running_ns: self.running_ns.saturating_add(other.running_ns),
            waiting_ns: self.waiting_ns.saturating_add(other.waiting_ns),
            throttled_ns: self
                .throttled_ns
                .into_iter()
                .chain(other.throttled_ns)
                .reduce(u64::saturating_add),
        }
    }
}

/// Where phase boundaries come from, ordered from the most exact source to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PhaseSource {
    Markers,
    Uprobes,
    Breakpoints,
    Output,
    /// Sweeps of the weights, seen in samples of the registers.
    Scan,
}

/// A page-table sample of the model mappings. It belongs to the span that was open when it was
/// written, whatever its timestamp.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub kind: SampleKind,
    /// Whether the target was stopped during the sample.
    pub held: bool,
    pub mappings: Vec<MappingSample>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SampleKind {
    /// A sample of an already running process, taken before measurement begins.
    Baseline,
    /// A sample of one process, before it unmaps a model or exits.
    Interim,
    /// A sample of every process, at the end of a span. Accessed bits are cleared after it.
    Boundary,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MappingSample {
    pub pid: u32,
    pub extent: Extent,
    /// Bytes whose accessed bit is set.
    pub referenced_bytes: u64,
    /// Bytes in huge pages, each of which has one accessed bit.
    #[serde(default)]
    pub huge_bytes: u64,
    /// The file's pages that are present in the page table, as first page and count.
    pub mapped_pages: Vec<(u32, u32)>,
}

impl MappingSample {
    pub fn mapped_bytes(&self, page_size: u64) -> u64 {
        self.mapped_pages.iter().map(|&(_, count)| u64::from(count) * page_size).sum()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    /// 128 + N for signal N. `None` when the target was left running.
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    /// `None` when the kernel's count of such kills could not be read.
    pub killed_for_memory: Option<bool>,
    pub rusage: Option<Rusage>,
    /// `--duration` ran out, or faultscope was interrupted.
    #[serde(default)]
    pub on_request: bool,
}

/// The kernel's counters for the traced processes: all their mappings, all their files.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct KernelCounts {
    /// Faults that had to wait for storage or swap.
    pub major_faults: u64,
    /// Faults that were not major.
    pub minor_faults: u64,
    /// Null on a kernel without I/O accounting.
    pub read_bytes: Option<u64>,
}

impl KernelCounts {
    pub fn plus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }

    pub fn combine(self, other: Self, operation: fn(u64, u64) -> u64) -> Self {
        Self {
            major_faults: operation(self.major_faults, other.major_faults),
            minor_faults: operation(self.minor_faults, other.minor_faults),
            read_bytes: self.read_bytes.zip(other.read_bytes).map(|(a, b)| operation(a, b)),
        }
    }
}

impl From<Rusage> for KernelCounts {
    fn from(Rusage { major_faults, minor_faults, read_bytes, .. }: Rusage) -> Self {
        Self { major_faults, minor_faults, read_bytes }
    }
}

/// The kernel's own accounting of the target and the children that it waited for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rusage {
    /// Faults that had to wait for storage or swap.
    pub major_faults: u64,
    /// Faults that were not major.
    pub minor_faults: u64,
    /// From storage, of all files. Null on a kernel without I/O accounting.
    pub read_bytes: Option<u64>,
    /// The peak resident memory of the largest process.
    pub max_rss_bytes: u64,
    /// CPU time outside the kernel.
    pub user_ns: u64,
    /// CPU time in the kernel.
    pub system_ns: u64,
}
