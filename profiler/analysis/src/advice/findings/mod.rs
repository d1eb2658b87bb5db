//! Why a run is slow, and one step to take. Each rule reads a cause and its cost off the accounts.

pub mod burden;
mod cache_hides_memory;
mod cache_rebuilt;
mod context_too_large;
pub mod cpu_shortage;
pub mod evicted;
mod failed;
mod gpu_offload;
mod healthy;
mod idle_weights;
mod imported;
mod killed;
mod limit;
mod mlock_failed;
mod no_model;
mod not_mapped;
mod phases_missing;
mod read_failed;
mod reloading;
pub mod remedies;
mod resident_unused;
mod slow_filesystem;
mod slow_load;
mod slow_prompt;
mod small_requests;
mod sparse_access;
mod swapping;
#[cfg(test)]
mod tests;
pub mod thrashing;
mod throttled;
mod wasted_readahead;
mod weights_copied;
mod weights_held_twice;

use std::cmp::Reverse;

use faultscope_text::units::Bytes;
use remedies::{Remedy, with_setting};

use crate::measure::{File, Finding, Report, file_name};

const MIB: u64 = 1 << 20;

type Rule = fn(&Report) -> Option<Finding>;

/// Of equal cost, or with none, the earlier comes first. The flag is for a rule that has to tell
/// loading from work.
const RULES: [(Rule, bool); 23] = [
    (read_failed::find, false),
    (context_too_large::find, false),
    (killed::find, false),
    (swapping::find, false),
    (thrashing::find, false),
    (wasted_readahead::find, false),
    (evicted::find, false),
    (reloading::find, false),
    (cpu_shortage::find_quota, false),
    (cpu_shortage::find_starved, false),
    (slow_filesystem::find, false),
    (slow_prompt::find, true),
    (mlock_failed::find, false),
    (gpu_offload::find, true),
    (cache_hides_memory::find, false),
    (cache_rebuilt::find, false),
    (weights_copied::find, false),
    (weights_held_twice::find, true),
    (not_mapped::find, false),
    (slow_load::find, true),
    (sparse_access::find, false),
    (resident_unused::find, true),
    (throttled::find, false),
];

/// The findings that can say why a command failed.
const FATAL: [&str; 3] = ["context-too-large", "killed", "cache-hides-memory"];

/// Never empty. What ended the run or hides its work comes first, and then the costliest.
pub fn find(report: &Report) -> Vec<Finding> {
    if let Some(finding) = no_model::find(report) {
        return throttled::find(report).into_iter().chain([finding]).collect();
    }
    if let Some(finding) = imported::find(report) {
        return [finding].into_iter().chain(throttled::find(report)).collect();
    }
    let missing_phases = phases_missing::find(report);
    let usable = RULES.iter().filter(|(_, needs_phases)| missing_phases.is_none() || !needs_phases);
    let mut found = Vec::from_iter(usable.filter_map(|(rule, _)| rule(report)));
    let is_fatal = |finding: &Finding| match finding.id {
        "read-failed" => read_failed::may_be_fatal(report),
        id => report.failure().is_some() && FATAL.contains(&id),
    };
    found.sort_by_key(|finding| (!is_fatal(finding), Reverse(finding.cost_ns)));
    let unexplained_failure = failed::find(report).filter(|_| !found.first().is_some_and(is_fatal));
    found.splice(0..0, missing_phases.into_iter().chain(unexplained_failure));
    if found.is_empty() { vec![healthy::verdict(report)] } else { found }
}

impl Finding {
    fn new(id: &'static str, message: String, advice: impl Into<String>) -> Self {
        let (evidence, unmeasured) = Default::default();
        let finding = Self {
            id,
            message,
            advice: advice.into(),
            cost_ns: None,
            gain_ns: None,
            evidence,
            unmeasured,
        };
        finding.costing(None).gaining(None)
    }

    fn costing(mut self, cost_ns: impl Into<Option<u64>>) -> Self {
        let reason = "it is not a matter of time, or that time was not measured";
        self.cost_ns = self.unmeasured.renote("cost_ns", cost_ns.into().ok_or(reason));
        self
    }

    fn gaining(mut self, gain_ns: impl Into<Option<u64>>) -> Self {
        self.gain_ns = self.unmeasured.renote(
            "gain_ns",
            gain_ns.into().ok_or("this run does not show what the advice would save"),
        );
        self
    }

    /// A figure that was not measured is left out.
    fn with(mut self, name: &'static str, figure: impl Into<Option<u64>>) -> Self {
        self.evidence.extend(figure.into().map(|figure| (name, figure)));
        self
    }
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
