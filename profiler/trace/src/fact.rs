//! The rare events. They are stored as JSON, so a later release can add kinds and fields.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    ByteBounds, CopyRoute, Extent, FileId, HeapSample, Memory, Signal, SystemMemory,
    paging::{Calibration, Pinning},
    power::{Reading, Sensors},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "fact", rename_all = "snake_case")]
pub enum Fact {
    File(ModelFile),
    /// More of a file's table. A long one comes in parts, so that no reader needs all its text at once.
    Tensors {
        file: FileId,
        tensors: Vec<Tensor>,
    },
    /// This file's size is not known: its `size_bytes` is only as far as its events reach.
    Unsized {
        file: FileId,
    },
    /// The files are all that a capture had, and none was named as a model.
    EveryFile,
    /// Insertions cannot be matched to faults; each is instead one whole request, such as a
    /// readahead window.
    WholeRequests,
    /// These totals are missing, and lie within these limits.
    Bounded(ByteBounds),
    /// A traced process mapped these bytes.
    Mapped(Extent),
    /// A span begins. It may be dated before events that are already written.
    Phase {
        name: String,
        source: PhaseSource,
        tokens: Option<u64>,
    },
    /// The open span turned out to be this phase.
    Rename {
        name: String,
    },
    /// Each sequence in the next step's batch, with its tokens there. Without this fact, the batch
    /// is of sequence 0 alone.
    Sequences {
        tokens: Vec<(u32, u64)>,
    },
    Step {
        tokens: Option<u64>,
    },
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
    /// The last step goes on after all, in another call.
    StepResumed,
    /// The last so many steps left their work to a device, and nothing showed when it finished.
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
        /// Whether calls of its functions could be seen.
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
    /// The model mappings are emptied at each boundary, so a sample shows which pages were used.
    SamplesPages,
    /// These bytes were taken out of the page tables, though not out of the page cache.
    Dropped(Extent),
    /// Why the mappings could not be emptied.
    NotDropped {
        reason: String,
    },
    /// Demangled; the outermost frame comes first. It is written before any fault that names it.
    Stack {
        id: u32,
        frames: Vec<String>,
    },
    /// This capture follows weights into the engine's own memory.
    FollowsCopies,
    /// A model was mapped or read by calls that were not seen, so neither their time nor any copy
    /// is known.
    CallsUnseen,
    /// These model bytes are kept outside their file. A later fact may repeat them.
    Copied {
        route: CopyRoute,
        extents: Vec<Extent>,
    },
    /// It belongs to the open span.
    Heap(HeapSample),
    /// A sample of the heap failed during the open span.
    HeapUnsampled {
        reason: String,
    },
    /// The accessed bits that populating this file set were cleared, so those that the open span's
    /// samples count are the engine's own doing.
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
    /// Since the last such fact. It belongs to the open span.
    CpuTime(CpuTime),
    /// The target's tightest memory limit, described as if it were a machine.
    CgroupMemory(SystemMemory),
    LockRefused(RefusedLock),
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
        /// The thread count of the process that has most.
        #[serde(default)]
        threads: Option<u32>,
    },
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
    /// Neither this file's name nor its header is a model's. Its use decides whether it is one.
    Guessed {
        file: FileId,
    },
    /// The target has read nearly all of this guessed file.
    ReadWhole {
        file: FileId,
    },
    /// At the end the file held this much, not counting a hole at its end, and had this table.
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
    /// How version 1 said `Missing`: the capture cannot give the measure with this JSON key.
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tensor {
    pub name: String,
    pub offset: u64,
    pub size: u64,
    pub dtype: String,
    pub shape: Vec<u64>,
    pub layer: Option<u32>,
}

impl From<faultscope_weights::Tensor> for Tensor {
    fn from(tensor: faultscope_weights::Tensor) -> Self {
        let faultscope_weights::Tensor { name, offset, size, dtype, shape, layer, .. } = tensor;
        Self { name, offset, size, dtype, shape, layer }
    }
}

/// The experts that one layer chose for one batch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Route {
    pub layer: u32,
    pub tokens: u32,
    /// In order of their numbers, each with how many of the tokens went to it.
    pub experts: Vec<(u32, u32)>,
}

/// What a marker says of one of a server's requests.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RequestMark {
    pub id: String,
    pub stage: RequestStage,
    /// The prompt's when it begins, and afterwards those generated since its last marker.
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
    pub asked_bytes: u64,
    /// `RLIMIT_MEMLOCK`; absent when there is none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit_bytes: Option<u64>,
    pub error: String,
    /// How many small calls asked for it together; absent for a single call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub calls: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WrittenFile {
    pub path: String,
    pub bytes: u64,
    /// From opening it to the last write.
    pub duration_ns: u64,
}

/// Summed over the target's threads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CpuTime {
    pub running_ns: u64,
    /// Ready to run, with no CPU free.
    pub waiting_ns: u64,
}

impl CpuTime {
    pub fn plus(self, other: Self) -> Self {
        Self {
            running_ns: self.running_ns.saturating_add(other.running_ns),
            waiting_ns: self.waiting_ns.saturating_add(other.waiting_ns),
        }
    }
}

/// Most exact first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PhaseSource {
    Markers,
    Uprobes,
    Breakpoints,
    Output,
}

/// The page tables' view of the model mappings. It belongs to the span that was open when it was
/// written, whatever its time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub kind: SampleKind,
    /// Whether the target stood still meanwhile.
    pub held: bool,
    pub mappings: Vec<MappingSample>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SampleKind {
    /// A sample of a process that was running already, before anything counts.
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
    pub major_faults: u64,
    pub minor_faults: u64,
    /// `None` on a kernel without I/O accounting.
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
    pub major_faults: u64,
    pub minor_faults: u64,
    /// From storage, of all files. `None` on a kernel without I/O accounting.
    pub read_bytes: Option<u64>,
    pub max_rss_bytes: u64,
    pub user_ns: u64,
    pub system_ns: u64,
}
