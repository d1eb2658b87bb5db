//! Where the memory is in a phase.

use faultscope_engines::name;
use schemars::JsonSchema;
use serde::Serialize;

use crate::measure::{Metric, Report, Row, Unmeasured};

const NEGLIGIBLE_DIVISOR: u64 = 20;
const ONLY_FLOOR: &str = "the working set is a lower bound, so the rest may have been used too";

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct MemoryBreakdown {
    /// The phase that every figure but the peak describes, or `total`.
    pub phase: String,
    /// Mapped weights that the phase used, and that were in RAM at one time.
    pub mapped_used_bytes: Option<u64>,
    /// Weights that are in the engine's page tables and were not used.
    pub mapped_idle_bytes: Option<u64>,
    /// Takes the place of the idle bytes when the working set is unknown, or only a lower bound.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mapped_unknown_bytes: Option<u64>,
    /// The RAM that copies of weights take in the heap.
    pub copied_bytes: Option<u64>,
    /// Weights that are on a GPU or another device. The heap does not count them.
    pub device_bytes: Option<u64>,
    /// The RAM that a device holds, less the weights: KV cache, buffers and the driver's own.
    /// Present only when that RAM is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub other_device_bytes: Option<u64>,
    /// Mapped code and other files, with any weights whose mappings were not sampled.
    pub other_mapped_bytes: u64,
    /// Shared memory, apart from a model that lies in it.
    pub shared_bytes: u64,
    /// The KV cache, in RAM or in swap.
    pub context_bytes: Option<u64>,
    /// The part of the copies that is in swap.
    pub swapped_bytes: Option<u64>,
    /// In RAM or in swap. It includes copies and a context that are not known.
    pub other_heap_bytes: u64,
    /// How much the heap grew in the phase.
    pub heap_growth_bytes: u64,
    /// The kernel's peaks of what is resident or in swap, with a device's RAM. The parts add up to it.
    pub kernel_bytes: u64,
    /// The heap's peak in the whole run.
    pub peak_heap_bytes: u64,
    /// The phase that reached that peak.
    pub peak_heap_phase: String,
    pub unmeasured: Unmeasured,
}

impl MemoryBreakdown {
    pub fn of(report: &Report, phase: &str, row: &Row) -> Result<Self, &'static str> {
        if report.files.is_empty() {
            return Err("no model file was found");
        }
        let heaps =
            report.phases.iter().filter_map(|phase| Some((phase.row.heap_bytes()?, &phase.name)));
        // A phase inherits the previous one's heap, so the earliest with the peak is its cause.
        let (peak_heap_bytes, peak_phase) =
            heaps.rev().max_by_key(|(bytes, _)| *bytes).ok_or("memory was not read")?;
        let memory = row.memory.ok_or("memory was not read")?;
        let figure = |metric: Metric| metric.of(row).map(|bytes| bytes as u64);
        // Under memory pressure, a span's samples together find more than was ever mapped at once.
        let in_tables = memory.file_bytes.saturating_add(memory.shared_bytes);
        let mapped = row.mapped_bytes.min(in_tables);
        let used = figure(Metric::WorkingSet).map(|bytes| bytes.min(mapped));
        let idle = used.and_then(|used| match mapped - used {
            rest if row.measures.is_lower_bound() && rest > mapped / NEGLIGIBLE_DIVISOR => {
                Err(ONLY_FLOOR)
            }
            rest => Ok(rest),
        });
        let heap = memory.anonymous_bytes.saturating_add(memory.swapped_bytes);
        let copied = figure(Metric::Copied).map(|bytes| bytes.min(heap));
        let beside_copies = heap - copied.unwrap_or(0);
        let context = match &report.context {
            Some(context) if context.fits_in(beside_copies) => Ok(context.bytes.min(beside_copies)),
            Some(_) if report.killed_for_memory == Some(true) && phase != name::STARTUP => {
                Err("the command was killed before it had allocated all of its context")
            }
            Some(_) => Ok(0),
            None => Err(report.unmeasured.0.get("context").map_or("", String::as_str)),
        };
        let on_device = report.files.iter().try_fold(0, |sum: u64, file| match file.device_bytes {
            Some(bytes) => Ok(sum.saturating_add(bytes)),
            None => Err(file.unmeasured.0.get("device_bytes").map_or("", String::as_str)),
        });
        // Before the uploads, a device holds none of the weights.
        let on_device = on_device.map(|bytes| if phase == name::STARTUP { 0 } else { bytes });
        // A discrete card keeps the weights in its own memory, so its RAM does not include them.
        let other_device_bytes =
            memory.device_bytes.map(|all| all.checked_sub(on_device.unwrap_or(0)).unwrap_or(all));
        let shared_bytes =
            memory.shared_bytes.saturating_sub(report.bytes_in_ram_files()).min(in_tables - mapped);
        let swapped = row.copied_swapped_bytes.min(copied.unwrap_or(0));
        let mut unmeasured = Unmeasured::default();
        let mut note = |key, value| unmeasured.note(key, value);
        Ok(Self {
            phase: phase.to_owned(),
            mapped_used_bytes: note("mapped_used_bytes", used),
            mapped_idle_bytes: note("mapped_idle_bytes", idle),
            mapped_unknown_bytes: Some(mapped - used.unwrap_or(0))
                .filter(|&bytes| idle.is_err() && bytes > 0),
            copied_bytes: note("copied_bytes", copied.map(|bytes| bytes - swapped)),
            device_bytes: note("device_bytes", on_device),
            other_device_bytes,
            other_mapped_bytes: in_tables - mapped - shared_bytes,
            shared_bytes,
            context_bytes: note("context_bytes", context),
            swapped_bytes: note("swapped_bytes", copied.map(|_| swapped)),
            other_heap_bytes: beside_copies - context.unwrap_or(0),
            heap_growth_bytes: memory.anonymous_bytes.saturating_sub(
                row.heap_at_start_bytes.unwrap_or(if report.began_late() { u64::MAX } else { 0 }),
            ),
            kernel_bytes: in_tables
                .saturating_add(heap)
                .saturating_add(memory.device_bytes.unwrap_or(0)),
            peak_heap_bytes,
            peak_heap_phase: peak_phase.clone(),
            unmeasured,
        })
    }
}
