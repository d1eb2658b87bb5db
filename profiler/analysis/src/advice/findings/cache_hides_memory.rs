//! Memory looks full because models fill the page cache, and something needed it free.

use faultscope_text::units::Bytes;
use faultscope_trace::SystemMemory;

use super::remedies::{self, Remedy, with_setting};
use crate::measure::{Finding, Report};

const LITTLE_FREE_DIVISOR: u64 = 10;
const MAX_NAMED_FILES: usize = 3;

pub fn find(report: &Report) -> Option<Finding> {
    let total = &report.total.row;
    let cached = report.rows().filter_map(|(_, row)| row.cached_bytes).max()?;
    // A full page cache is normal, unless a GPU's allocator looks only at free memory. It never
    // explains an OOM kill, since the kernel drops the cache first.
    if !(report.may_compute_on_gpu || report.uploaded_bytes() > 0)
        || report.killed_for_memory == Some(true)
    {
        return None;
    }
    let is_hidden = |memory: &SystemMemory| {
        memory.free_bytes <= memory.total_bytes / LITTLE_FREE_DIVISOR
            && memory.available_bytes
                >= memory.free_bytes.saturating_mul(2).max(memory.total_bytes / LITTLE_FREE_DIVISOR)
            && cached > memory.free_bytes
    };
    // A cgroup is charged only for the pages that it loaded itself.
    let has_loaded = |memory: &SystemMemory| {
        total.measures.counts.loaded_bytes >= Some(memory.available_bytes / 2)
    };
    let of_cgroup = total.cgroup_memory.filter(is_hidden).filter(has_loaded);
    let system = of_cgroup.or(total.system_memory.filter(is_hidden))?;
    let place = of_cgroup.map_or(String::new(), |limit| {
        format!(" under the cgroup's limit of {}", Bytes(limit.total_bytes))
    });
    let mut sets = report.file_sets();
    sets.sort_by_key(|set| std::cmp::Reverse(set.size_bytes()));
    let names = Vec::from_iter(sets.iter().take(MAX_NAMED_FILES).map(|set| set.name()));
    let message = format!(
        "Only {} was free{place}, though {} was available: {} of the page cache held {}. A \
         GPU's allocator that looks at free memory finds too little.",
        Bytes(system.free_bytes),
        Bytes(system.available_bytes),
        Bytes(cached),
        names.join(", "),
    );
    let evict = "Evict a model that is not in use with `dd if=MODEL iflag=nocache count=0`";
    let advice = match remedies::is_in_use(report, Remedy::BypassCache) {
        true => format!("{evict}."),
        false => {
            with_setting(report, &format!("{evict}, or load with direct I/O"), Remedy::BypassCache)
        }
    };
    let finding = Finding::new("cache-hides-memory", message, advice)
        .with("free_bytes", system.free_bytes)
        .with("available_bytes", system.available_bytes)
        .with("cached_bytes", cached)
        .with("cgroup_limit_bytes", of_cgroup.map(|limit| limit.total_bytes));
    Some(finding)
}
