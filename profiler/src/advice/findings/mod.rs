//! Why a run is slow, and one step to take. One rule a file.

mod cache_hides_memory;
mod gpu_offload;
mod healthy;
mod idle_weights;
mod killed;
mod mlock_failed;
mod not_mapped;
mod resident_unused;
mod slow_filesystem;
mod slow_load;
mod sparse_access;
mod swapping;
#[cfg(test)]
mod tests;
mod thrashing;
mod throttled;
mod weights_held_twice;

use crate::analysis::{Finding, Report, Row, file_name};

const MIB: u64 = 1 << 20;

/// Most serious first.
const RULES: [fn(&Report) -> Option<Finding>; 13] = [
    killed::find,
    swapping::find,
    thrashing::find,
    slow_filesystem::find,
    mlock_failed::find,
    gpu_offload::find,
    cache_hides_memory::find,
    weights_held_twice::find,
    not_mapped::find,
    slow_load::find,
    sparse_access::find,
    resident_unused::find,
    throttled::find,
];

/// Never empty.
pub fn find(report: &Report) -> Vec<Finding> {
    let alarms: Vec<_> = RULES.iter().filter_map(|rule| rule(report)).collect();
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

fn per_second(amount: u64, time_ns: u64) -> Option<u64> {
    (time_ns > 0).then(|| (amount as f64 * 1e9 / time_ns as f64) as u64)
}
