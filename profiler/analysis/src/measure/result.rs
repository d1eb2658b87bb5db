//! The report. Serialised, it is the JSON contract: keys may be added, never changed or removed.

use std::{collections::BTreeMap, sync::Arc};

use faultscope_engines::Engines;
use faultscope_phases::PhaseRole;
use faultscope_trace::{
    ByteBounds, KernelCounts, Memory, RefusedLock, Rusage, SystemMemory, WrittenFile,
    paging::{Calibration, Pinning},
};
use schemars::JsonSchema;
use serde::Serialize;

use super::{
    Context, CpuProfile, CpuShare, Eviction, ExpertUse, Limit, Load, MemoryBreakdown, MemoryUse,
    Request, Routes, RoutingLayer, TimeAccount, Unmeasured,
    energy::{Energy, Power, Thermal},
};

pub const SCHEMA_VERSION: u32 = 1;

#[derive(Debug, Serialize, JsonSchema)]
pub struct Report {
    /// It changes only when a key changes its meaning. New keys and values may come at any time.
    pub schema_version: u32,
    /// `ebpf`, `perf` or `proc`; for an import, `ftrace`, `perfetto` or `tegrastats`.
    pub backend: String,
    /// The command, with credentials and prompts masked.
    pub command: Vec<String>,
    /// The process that was attached to; absent for a launched command.
    pub attached_pid: Option<u32>,
    /// With `--keep`: how much time was dropped from the start of the run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dropped_ns: Option<u64>,
    /// Whether the models were evicted before the run.
    pub cold: Option<bool>,
    /// The limit of `--memory-limit`.
    pub memory_limit_bytes: Option<u64>,
    /// The target's exit status; 128 + N for signal N.
    pub exit_code: Option<i32>,
    /// The signal that ended the target.
    pub signal: Option<i32>,
    /// Whether the kernel killed the target for want of memory.
    pub killed_for_memory: Option<bool>,
    /// Whether `--duration` or an interrupt asked the command to end.
    pub ended_on_request: bool,
    /// False when the trace is cut or damaged.
    pub complete: bool,
    /// Events that the kernel dropped. Any loss makes the counts too low.
    pub lost_events: u64,
    /// The lost events, by cause.
    pub lost_events_by_cause: BTreeMap<String, u64>,
    /// Lower and upper bounds on the totals that an imported capture cannot measure exactly.
    #[serde(skip_serializing_if = "ByteBounds::is_empty")]
    pub bounds: ByteBounds,
    /// The engine's name in its recipe, such as `llama.cpp` or `ollama`.
    pub engine: Option<String>,
    #[serde(skip)]
    pub engine_is_probed: bool,
    /// False for an engine that is known only by its library, and so has no functions to probe.
    #[serde(skip)]
    pub engine_has_recipe: bool,
    #[serde(skip)]
    pub engines: Engines,
    /// The options in the engine's advice that its release has, if they were looked for.
    #[serde(skip)]
    pub known_options: Option<Vec<String>>,
    /// `markers`, `uprobes`, `breakpoints`, `scan`, `output` or `none`.
    pub phase_source: &'static str,
    /// Whether phase boundaries were detected late, which makes every per-phase figure approximate.
    pub approximate: bool,
    /// The machine that recorded the trace.
    pub system: System,
    /// The power sensors and their rails.
    pub power: Option<Power>,
    /// Temperatures and clocks, read twice a second.
    pub thermal: Option<Thermal>,
    /// The measured speeds of the storage, for `fit`.
    pub calibration: Option<Calibration>,
    /// How fast this machine's memory can be read, by as many threads as the main phase kept busy.
    pub memory_bytes_per_second: Option<u64>,
    /// Why the scan saw work on the weights, and counted no steps.
    #[serde(skip)]
    pub uncounted_work: Option<String>,
    /// What the pager did under `--pin`.
    pub pinning: Option<Pinning>,
    /// Whether a pager served the target, under `--pin` or started apart.
    #[serde(skip)]
    pub is_paged: bool,
    /// The most threads that one process was seen to have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub threads: Option<u32>,
    /// The first GPU device that the target opened.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_device: Option<String>,
    #[serde(skip)]
    pub may_compute_on_gpu: bool,
    /// Whether that device has no memory of its own and uses system RAM.
    #[serde(skip)]
    pub gpu_shares_ram: bool,
    /// Each `mlock` that failed. Small ones are added up.
    pub refused_locks: Vec<RefusedLock>,
    /// Files of 8 MiB or more that the target wrote and then mapped.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub written_files: Vec<WrittenFile>,
    /// The lowest CPU quota that the target had, in CPUs; absent without one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_quota: Option<f64>,
    /// From the command's launch.
    pub time_to_first_token_ns: Option<u64>,
    /// Each time that a model was loaded.
    pub loads: Vec<Load>,
    /// The KV cache, by the model's header and the command's options.
    pub context: Option<Context>,
    /// That of the main working phase.
    pub memory_breakdown: Option<MemoryBreakdown>,
    /// Whether `files` lists every file of an imported capture, because no model was named.
    #[serde(skip)]
    pub has_every_file: bool,
    /// The model files.
    pub files: Vec<File>,
    /// A row for each name of a phase, in order of first appearance.
    pub phases: Vec<Phase>,
    /// The row of the whole run.
    pub total: Total,
    /// A server's requests.
    pub requests: Vec<Request>,
    /// With `--experts`: each layer that has experts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub routing: Option<Vec<RoutingLayer>>,
    /// With `--experts`: all those layers together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expert_use: Option<ExpertUse>,
    #[serde(skip)]
    pub routes: Option<Arc<Routes>>,
    /// The largest bursts in which weights left the page cache.
    pub evictions: Vec<Eviction>,
    /// The bytes evicted while the engine was between steps, or idle.
    #[serde(skip)]
    pub evicted_at_rest_bytes: u64,
    /// Why the run is slow, the costliest cause first.
    pub findings: Vec<Finding>,
    /// Everything else that bears on the figures.
    pub warnings: Vec<String>,
    pub unmeasured: Unmeasured,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct System {
    /// The kernel's release, as `uname -r` gives it.
    pub kernel: Option<String>,
    /// The CPU's architecture, such as `aarch64`.
    pub arch: Option<String>,
    /// In bytes.
    pub page_size: Option<u64>,
    pub unmeasured: Unmeasured,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Finding {
    /// The kind of finding.
    pub id: &'static str,
    /// What was found, with its figures.
    pub message: String,
    /// One step to take.
    pub advice: String,
    /// The time that the cause cost in this run.
    pub cost_ns: Option<u64>,
    /// The time that the advice is expected to save in such a run.
    pub gain_ns: Option<u64>,
    /// The figures in the message, by name.
    pub evidence: BTreeMap<&'static str, u64>,
    pub unmeasured: Unmeasured,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct File {
    /// The id that the trace's events use.
    #[serde(skip)]
    pub id: faultscope_trace::FileId,
    /// Its size or, if that is unknown, the highest offset in its events.
    #[serde(skip)]
    pub seen_bytes: u64,
    /// Its path on the traced machine.
    pub path: String,
    /// Its size; null where an imported capture does not show it.
    pub size_bytes: Option<u64>,
    /// `mmap`, `read` or `direct`. A mapped file of which only the header is read is `mmap`.
    pub access: Option<Access>,
    /// The model's format, such as `gguf`, `safetensors` or `onnx`.
    pub format: Option<String>,
    /// The type of the filesystem that holds it, such as `ext4`.
    pub filesystem: Option<String>,
    /// How much of it was in the page cache when the trace began.
    pub cached_at_start_bytes: Option<u64>,
    /// Bytes of the file that the engine keeps in its own memory, by a read, a copy or a repack.
    pub copied_bytes: Option<u64>,
    /// `read`, `recipe` or `inferred`; absent without a copy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copied_method: Option<WorkingSetMethod>,
    /// Bytes of the file that were handed to a GPU or another device.
    pub device_bytes: Option<u64>,
    /// The most that the engine itself read or touched in one span. Populating does not count.
    #[serde(skip)]
    pub seen_in_use_bytes: u64,
    #[serde(skip)]
    pub readahead_off: bool,
    /// Whether it holds small changes to another model's weights, as a LoRA adapter does.
    #[serde(skip)]
    pub is_adapter: bool,
    /// The first read of it that failed; absent if none did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_read: Option<FailedRead>,
    pub unmeasured: Unmeasured,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct FailedRead {
    /// Whether the file was open for direct I/O.
    pub is_direct: bool,
    /// The error that the kernel gave.
    pub error: String,
}

impl File {
    pub fn is_copy_inferred(&self) -> bool {
        self.copied_method.is_some_and(|how| how.method == super::copies::INFERRED)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    Mmap,
    Read,
    Direct,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Phase {
    /// Such as `load`, `prefill` or `decode`, or the name that a marker gave it.
    pub name: String,
    /// Whether it is loading, warming up, working or idle.
    pub role: PhaseRole,
    /// From the start of the trace.
    pub start_ns: u64,
    #[serde(flatten)]
    pub row: Row,
    /// Each unbroken stretch of the phase, with its steps.
    pub spans: Vec<Span>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Total {
    #[serde(flatten)]
    pub row: Row,
    /// The kernel's accounting of the whole run.
    pub rusage: Option<Rusage>,
    /// `rusage` less the faults that were seen, with the explanation.
    pub faults_without_event: Option<FaultsWithoutEvent>,
}

/// The figures of a phase, or of the whole run.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Row {
    /// Wall time, summed over the spans.
    pub duration_ns: u64,
    /// The steps that were seen.
    #[serde(skip)]
    pub steps: u64,
    /// Null if passes over the weights were too short to count.
    #[serde(rename = "steps")]
    pub counted_steps: Option<u64>,
    /// The tokens that were computed. `decode` counts those that were fed back in, as llama.cpp's
    /// `eval` line does.
    pub tokens: Option<u64>,
    /// Tokens over the time inside the steps that carried them.
    pub tokens_per_second: Option<f64>,
    /// The duration, split into parts that add up to it.
    pub time_account: TimeAccount,
    /// The largest part of `time_account`; null where the unexplained or the held time is larger.
    pub limited_by: Option<Limit>,
    /// In the total, it is that of the phase with the most memory.
    pub memory_breakdown: Option<MemoryBreakdown>,
    /// The weights that its passes went through, cached or not, over the time of those passes.
    pub weight_bytes_per_second: Option<u64>,
    /// The speed at which it went through the weights, as a share of memory's speed.
    pub memory_use: Option<MemoryUse>,
    /// Where the CPU time went, by samples of the registers.
    pub cpu_profile: Option<CpuProfile>,
    /// Wall time in which the profiler kept a thread of the target stopped.
    pub held_ns: u64,
    #[serde(flatten)]
    pub measures: Measures,
    #[serde(flatten)]
    pub energy: Energy,
    /// The peak of each kind of the target's memory.
    pub memory: Option<Memory>,
    /// The machine's memory at the moment when least was free.
    pub system_memory: Option<SystemMemory>,
    /// Like `system_memory`, for the tightest cgroup limit on the target; absent without one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cgroup_memory: Option<SystemMemory>,
    /// The most heap that copies of weights took, in RAM or in swap.
    pub copied_bytes: Option<u64>,
    /// The bytes of those copies that were used. `working_set_bytes` has the rest of the weights.
    pub copied_working_set_bytes: Option<u64>,
    /// How the working set of the copies was measured, and whether it is a bound.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copied_working_set_method: Option<WorkingSetMethod>,
    #[serde(skip)]
    pub copied_swapped_bytes: u64,
    /// The two working sets together.
    #[serde(skip)]
    pub weights_in_use: Option<(u64, Bound)>,
    /// The most model bytes that a span's samples found in the page tables.
    #[serde(skip)]
    pub mapped_bytes: u64,
    #[serde(skip)]
    pub heap_at_start_bytes: Option<u64>,
    /// Wall time in which a thread waited for swap.
    pub swap_stall_ns: Option<u64>,
    /// Time on a CPU, summed over the threads. `cpu_wait_ns` is their time in a run queue.
    pub cpu_ns: Option<u64>,
    /// Time ready to run without a CPU, summed over the threads.
    pub cpu_wait_ns: Option<u64>,
    /// Wall time that the engine spent in calls which wait for a GPU or another device.
    pub device_wait_ns: Option<u64>,
    /// Major faults outside the models: on libraries, the heap and swap.
    pub other_major_faults: Option<u64>,
    /// Minor faults outside the models.
    pub other_minor_faults: Option<u64>,
    /// Those of `other_major_faults` that read from swap. `swap_latency_ns` sums their latency.
    pub swap_faults: Option<u64>,
    /// The summed latency of `swap_faults`.
    pub swap_latency_ns: Option<u64>,
    /// The summed latency of the faults on the models that did not block.
    pub fault_handling_ns: Option<u64>,
    /// Model bytes in the page cache at the end.
    pub cached_bytes: Option<u64>,
    /// With `--working-set pages`: how far from a touched page a page may count as used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub working_set_resolution_bytes: Option<u64>,
    /// The kernel's own counts for the traced processes, over all their mappings and files.
    pub kernel_counts: Option<KernelCounts>,
    /// Faults on the models, in buckets that double from 1 µs.
    pub latency_histogram: Option<Vec<LatencyBucket>>,
    /// This row's measures for each file.
    pub files: Vec<FileRow>,
    /// This row's measures for each tensor.
    pub tensors: Vec<TensorRow>,
    /// How many tensors are omitted because there are too many to list; absent if none is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unlisted_tensors: Option<u64>,
    /// With `--stacks`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stacks: Option<Vec<StackRow>>,
}

/// The cost of the blocking faults that share a call stack. The rest of a row's cost has no stack.
#[derive(Debug, Serialize, JsonSchema)]
pub struct StackRow {
    /// Demangled; the outermost comes first.
    pub frames: Vec<String>,
    /// How many such faults there were.
    pub faults: u64,
    /// The model bytes that they loaded.
    pub loaded_bytes: u64,
    /// The time that they waited.
    pub stall_ns: u64,
}

/// The kernel's own count less the faults that were seen.
#[derive(Debug, Serialize, JsonSchema)]
pub struct FaultsWithoutEvent {
    /// The difference in major faults.
    pub major: i64,
    /// The difference in minor faults.
    pub minor: i64,
    /// Why the counts can differ, in words.
    pub explanation: String,
    /// Whether the difference is too large for `explanation`.
    #[serde(skip)]
    pub is_unexplained: bool,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Span {
    /// From the start of the trace.
    pub start_ns: u64,
    /// Its wall time.
    pub duration_ns: u64,
    /// How many spans were merged into this one; absent for a single span.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub merged_spans: Option<u64>,
    /// The time range of each merged span.
    #[serde(skip)]
    pub merged_times: Vec<std::ops::Range<u64>>,
    /// Its steps, in order.
    pub steps: Vec<Step>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Step {
    /// From the start of the trace.
    pub start_ns: u64,
    /// Its wall time.
    pub duration_ns: u64,
    /// How many steps were merged into this row; absent for a single step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub merged_steps: Option<u64>,
    /// The tokens that it processed.
    pub tokens: Option<u64>,
    /// In a server's mixed batch: the tokens generated beside the prompt's. They count for `decode`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub also_decoded_tokens: Option<u64>,
    /// Present if the step queued work on a device and the engine did not wait for it. The duration
    /// is then only a lower bound.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[schemars(default)]
    pub unawaited: bool,
    #[serde(flatten)]
    pub counts: Counts,
    pub unmeasured: Unmeasured,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct FileRow {
    /// An index into the report's `files`.
    #[serde(skip)]
    pub index: usize,
    /// That file's `path`.
    pub path: String,
    #[serde(skip)]
    pub cpu_ns: u64,
    #[serde(flatten)]
    pub measures: Measures,
}

/// One tensor's measures in a phase or in the whole run.
#[derive(Debug, Serialize, JsonSchema)]
pub struct TensorRow {
    /// Its name in the model's header.
    pub name: String,
    /// An index into the report's `files`.
    pub file: usize,
    /// Where it begins in the file, in bytes.
    pub offset: u64,
    /// Its size in the file.
    pub size_bytes: u64,
    /// The type of its elements, as the file's format names it.
    #[serde(rename = "type")]
    pub dtype: Option<String>,
    /// The layer's number, as in its name.
    pub layer: Option<u32>,
    /// How many experts lie one after another in a mixture-of-experts tensor.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub experts: Option<u64>,
    /// With `--working-set pages`: the bytes used of each expert of such a tensor.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub experts_working_set_bytes: Option<Vec<u64>>,
    /// Present for a tensor copied to a known address; `device_bytes`, for an uploaded one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copied_bytes: Option<u64>,
    /// The bytes of it that were handed to a device.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device_bytes: Option<u64>,
    /// Present if a thread waited for the tensor's copy to come back from swap.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub swap_stall_ns: Option<u64>,
    /// Present if the row's phase has samples of the registers.
    #[serde(flatten)]
    pub cpu: Option<CpuShare>,
    /// The part of `cpu_ns` in each expert, if there is any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub experts_cpu_ns: Option<Vec<u64>>,
    #[serde(flatten)]
    pub measures: Measures,
}

/// The measures that add up.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Counts {
    /// Model bytes brought from storage, by anyone into the page cache or by direct reads.
    pub loaded_bytes: Option<u64>,
    /// The part of `loaded_bytes` that had been in memory during the run, and was lost.
    pub reloaded_bytes: Option<u64>,
    /// Model bytes that anyone removed from the page cache.
    pub evicted_bytes: Option<u64>,
    /// Major faults on the mappings of models, as the kernel classed them.
    pub major_faults: Option<u64>,
    /// Minor faults on those mappings.
    pub minor_faults: Option<u64>,
    /// Minor faults in which the thread slept, or read model pages ahead.
    pub blocked_minor_faults: Option<u64>,
    /// Wall time in which at least one thread waited for model data.
    pub stall_ns: Option<u64>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Measures {
    /// Distinct bytes of the model files that were used, cached or not. The table adds
    /// `copied_working_set_bytes` to it.
    pub working_set_bytes: Option<u64>,
    /// How the working set was measured, and whether it is exact or a bound.
    pub working_set_method: Option<WorkingSetMethod>,
    /// With `--working-set pages`: bytes loaded that no phase used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unused_loaded_bytes: Option<u64>,
    #[serde(flatten)]
    pub counts: Counts,
    /// Percentiles, within 1%, and the maximum of the major faults' latency.
    pub major_latency_ns: Option<Latency>,
    /// The share of `loaded_bytes`, from 0 to 1, that arrived in forward runs.
    pub sequential_share: Option<f64>,
    /// How the bytes were loaded. A warm phase is `resident` whatever its order of use.
    pub pattern: Option<Pattern>,
    /// The runs in which bytes were loaded.
    pub scans: Option<Scans>,
    /// Of a phase or a file: the order of use, cached or not. It comes from samples of the registers, or
    /// with `--working-set pages` from first touches, which also give `use_scans`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub use_pattern: Option<Pattern>,
    /// With `--working-set pages`: the runs of first touches.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub use_scans: Option<UseScans>,
    /// From the device's sensors, whichever process drew it.
    pub energy_joules: Option<f64>,
    pub unmeasured: Unmeasured,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
pub struct WorkingSetMethod {
    /// How it was measured.
    pub method: &'static str,
    /// Whether the figure is exact, or an upper or a lower bound.
    pub bound: Bound,
}

/// In order of precedence when figures are added: a sum with a part missing is no upper bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Bound {
    Exact,
    Upper,
    Lower,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Latency {
    /// The median, in nanoseconds.
    pub p50: u64,
    /// The 90th percentile.
    pub p90: u64,
    /// The 99th percentile.
    pub p99: u64,
    /// The longest.
    pub max: u64,
}

/// Faults on the models that took at least `from_ns` and less than `below_ns`.
#[derive(Debug, PartialEq, Serialize, JsonSchema)]
pub struct LatencyBucket {
    /// The bucket's lower edge, which is in it.
    pub from_ns: u64,
    /// The bucket's upper edge, which is not in it.
    pub below_ns: u64,
    /// The major faults in the bucket.
    pub major_faults: u64,
    /// The minor faults in the bucket.
    pub minor_faults: u64,
}

/// How bytes were loaded from storage, in order of increasing cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Pattern {
    Resident,
    Sequential,
    Mixed,
    Loop,
    Random,
}

impl Pattern {
    pub const ALL: [Self; 5] =
        [Self::Resident, Self::Sequential, Self::Mixed, Self::Loop, Self::Random];

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

#[derive(Debug, PartialEq, Serialize, JsonSchema)]
pub struct UseScans {
    /// How many unbroken runs the uses made.
    pub runs: u64,
    /// The way in which most of the bytes were used.
    pub direction: Direction,
}

#[derive(Debug, PartialEq, Serialize, JsonSchema)]
pub struct Scans {
    /// How many unbroken runs the loads made.
    pub runs: u64,
    /// The way in which most of the bytes were loaded.
    pub direction: Direction,
    /// Bytes loaded over distinct bytes loaded.
    pub passes: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    Forward,
    Backward,
    Mixed,
    /// Too short or too scattered to have one.
    None,
}
