//! Why a run is slow, and one step to take. One rule a file.

mod cache_hides_memory;
mod cache_rebuilt;
mod cpu_starved;
mod evicted;
mod gpu_offload;
mod healthy;
mod idle_weights;
mod imported;
mod killed;
mod mlock_failed;
mod no_model;
mod not_mapped;
mod phases_missing;
mod remedies;
mod resident_unused;
mod slow_filesystem;
mod slow_load;
mod small_requests;
mod sparse_access;
mod swapping;
#[cfg(test)]
mod tests;
mod thrashing;
mod throttled;
mod wasted_readahead;
mod weights_copied;
mod weights_held_twice;

pub use evicted::remedy as remedy_for_eviction;
use faultscope_text::units::Bytes;
use remedies::{Remedy, with_setting};

use crate::measure::{File, Finding, Report, Row, file_name};

const MIB: u64 = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
enum RestsOn {
    /// Figures that are true whichever phase they fall in.
    Counts,
    /// Phases that separate loading from inference.
    Phases,
}

type Rule = fn(&Report) -> Option<Finding>;

/// Most serious first.
const RULES: [(Rule, RestsOn); 18] = [
    (killed::find, RestsOn::Counts),
    (swapping::find, RestsOn::Counts),
    (thrashing::find, RestsOn::Counts),
    (wasted_readahead::find, RestsOn::Counts),
    (evicted::find, RestsOn::Counts),
    (cpu_starved::find, RestsOn::Counts),
    (slow_filesystem::find, RestsOn::Counts),
    (mlock_failed::find, RestsOn::Counts),
    (gpu_offload::find, RestsOn::Phases),
    (cache_hides_memory::find, RestsOn::Counts),
    (cache_rebuilt::find, RestsOn::Counts),
    (weights_copied::find, RestsOn::Counts),
    (weights_held_twice::find, RestsOn::Phases),
    (not_mapped::find, RestsOn::Counts),
    (slow_load::find, RestsOn::Phases),
    (sparse_access::find, RestsOn::Counts),
    (resident_unused::find, RestsOn::Phases),
    (throttled::find, RestsOn::Counts),
];

/// Never empty.
pub fn find(report: &Report) -> Vec<Finding> {
    if let Some(finding) = no_model::find(report) {
        return throttled::find(report).into_iter().chain([finding]).collect();
    }
    if let Some(finding) = imported::find(report) {
        return [finding].into_iter().chain(throttled::find(report)).collect();
    }
    let missing_phases = phases_missing::find(report);
    let has_phases = missing_phases.is_none();
    let usable = RULES.iter().filter(|(_, basis)| has_phases || *basis == RestsOn::Counts);
    let alarms = Vec::from_iter(
        missing_phases.into_iter().chain(usable.filter_map(|(rule, _)| rule(report))),
    );
    if alarms.is_empty() { vec![healthy::verdict(report)] } else { alarms }
}

impl Finding {
    fn new(id: &'static str, message: String, advice: impl Into<String>) -> Self {
        Self { id, message, advice: advice.into(), evidence: Default::default() }
    }

    /// A figure that was not measured is left out.
    fn with(mut self, name: &'static str, figure: impl Into<Option<u64>>) -> Self {
        self.evidence.extend(figure.into().map(|figure| (name, figure)));
        self
    }
}

/// Whether waiting for model data took a quarter of the row's time.
fn is_stalled(row: &Row) -> bool {
    row.measures.counts.stall_ns.is_some_and(|ns| ns > row.duration_ns / 4)
}

/// Advice for a heap that is too large, which depends on whether copies of weights fill it.
fn shrink_heap(report: &Report) -> String {
    let total = &report.total.row;
    let heap = total
        .memory
        .map_or(0, |memory| memory.anonymous_bytes.saturating_add(memory.swapped_bytes));
    let remedy =
        if report.files.iter().any(File::is_read) { Remedy::Map } else { Remedy::StopCopying };
    match total.copied_bytes.filter(|&copied| copied > heap / 3) {
        Some(copied) => {
            let advice = format!(
                "Copies of weights take {} of the heap; compute from a mapping instead",
                Bytes(copied)
            );
            with_setting(report, &advice, remedy)
        }
        None => with_setting(report, "Give it more memory, or shrink its heap", Remedy::ShrinkHeap),
    }
}

fn per_second(amount: u64, time_ns: u64) -> Option<u64> {
    (time_ns > 0).then(|| (amount as f64 * 1e9 / time_ns as f64) as u64)
}
