//! Where the memory is while the engine works.

use schemars::JsonSchema;
use serde::Serialize;

use super::{Metric, Report, Unmeasured};

const NEGLIGIBLE_DIVISOR: u64 = 20;
const ONLY_FLOOR: &str = "the working set is a lower bound, so the rest may have been used too";

#[derive(Debug, Serialize, JsonSchema)]
pub struct MemoryBreakdown {
    /// The phase that every figure but the peak describes, or `total`.
    pub phase: String,
    pub mapped_used_bytes: Option<u64>,
    /// Weights that are in the engine's page tables and were not used.
    pub mapped_idle_bytes: Option<u64>,
    /// Takes the place of the idle bytes when the working set is only a lower bound.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mapped_unknown_bytes: Option<u64>,
    /// The RAM that copies of weights take in the heap.
    pub copied_bytes: Option<u64>,
    /// Weights that are on a GPU or another device. The heap does not count them.
    pub device_bytes: Option<u64>,
    /// The RAM that a device holds, less the weights: KV cache, buffers and the driver's own.
    /// Present, like `other_mapped_bytes`, only when that RAM is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub other_device_bytes: Option<u64>,
    /// Mapped code, other files and shared memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub other_mapped_bytes: Option<u64>,
    /// The part of the copies that is in swap.
    pub swapped_bytes: Option<u64>,
    /// In RAM or in swap.
    pub other_heap_bytes: Option<u64>,
    pub peak_heap_bytes: u64,
    pub peak_heap_phase: String,
    pub unmeasured: Unmeasured,
}

impl MemoryBreakdown {
    pub fn of(report: &Report) -> Result<Self, &'static str> {
        if report.files.is_empty() {
            return Err("no model file was found");
        }
        let heaps =
            report.phases.iter().filter_map(|phase| Some((phase.row.heap_bytes()?, &phase.name)));
        // A phase inherits the previous one's heap, so the earliest with the peak is its cause.
        let (peak_heap_bytes, peak_phase) =
            heaps.rev().max_by_key(|(bytes, _)| *bytes).ok_or("memory was not read")?;
        let (phase, row) = report.main_row();
        let figure = |metric: Metric| metric.of(row).map(|bytes| bytes as u64);
        let used = figure(Metric::WorkingSet).map(|bytes| bytes.min(row.mapped_bytes));
        let is_floor = row.measures.is_lower_bound();
        let idle = used.and_then(|used| match row.mapped_bytes - used {
            rest if is_floor && rest > row.mapped_bytes / NEGLIGIBLE_DIVISOR => Err(ONLY_FLOOR),
            rest => Ok(rest),
        });
        let copied = figure(Metric::Copied);
        let heap = figure(Metric::AnonymousMemory)
            .and_then(|bytes| Ok(bytes.saturating_add(figure(Metric::SwappedMemory)?)));
        let on_device = report.files.iter().try_fold(0, |sum: u64, file| match file.device_bytes {
            Some(bytes) => Ok(sum.saturating_add(bytes)),
            None => Err(file.unmeasured.0.get("device_bytes").map_or("", String::as_str)),
        });
        let in_ram = row.memory.and_then(|memory| memory.device_bytes);
        // A discrete card keeps the weights in its own memory, so its RAM does not include them.
        let other_device_bytes =
            in_ram.map(|all| all.checked_sub(report.uploaded_bytes()).unwrap_or(all));
        let other_mapped_bytes =
            row.memory.filter(|_| in_ram.is_some() && used.is_ok()).map(|memory| {
                memory
                    .file_bytes
                    .saturating_add(memory.shared_bytes)
                    .saturating_sub(row.mapped_bytes)
            });
        let swapped = row.copied_swapped_bytes;
        let mut unmeasured = Unmeasured::default();
        let mut note = |key, value| unmeasured.note(key, value);
        Ok(Self {
            phase: phase.to_owned(),
            mapped_used_bytes: note("mapped_used_bytes", used),
            mapped_idle_bytes: note("mapped_idle_bytes", idle),
            mapped_unknown_bytes: used
                .ok()
                .filter(|_| idle.is_err())
                .map(|used| row.mapped_bytes - used),
            copied_bytes: note("copied_bytes", copied.map(|bytes| bytes.saturating_sub(swapped))),
            device_bytes: note("device_bytes", on_device),
            other_device_bytes,
            other_mapped_bytes,
            swapped_bytes: note("swapped_bytes", copied.map(|_| swapped)),
            other_heap_bytes: note(
                "other_heap_bytes",
                heap.and_then(|heap| Ok(heap.saturating_sub(copied?))),
            ),
            peak_heap_bytes,
            peak_heap_phase: peak_phase.clone(),
            unmeasured,
        })
    }
}
