//! The engine's own memory comes back from swap.

use faultscope_text::units::{Bytes, Nanos};

use super::{MIB, shrink_heap};
use crate::measure::{Finding, Report};

const MANY_FAULTS: u64 = 100;
/// The threshold for a trace without faults.
const MUCH_SWAPPED: u64 = 16 * MIB;

pub fn find(report: &Report) -> Option<Finding> {
    let total = &report.total.row;
    let swapped = total.memory.map(|memory| memory.swapped_bytes);
    let mut message = match total.swap_faults.zip(total.swap_latency_ns) {
        Some((faults @ MANY_FAULTS.., latency_ns)) => {
            let on_models = total.measures.counts.major_faults;
            let beside = on_models.map_or(String::new(), |n| format!(", beside {n} on the models"));
            format!("{faults} major faults waited {} for swap{beside}.", Nanos(latency_ns))
        }
        None if swapped? >= MUCH_SWAPPED => "The engine is being swapped out.".to_owned(),
        _ => return None,
    };
    if let Some(bytes) = swapped.filter(|&bytes| bytes > 0) {
        message += &format!(" Up to {} of its memory was in swap.", Bytes(bytes));
    }
    let worst = report.phases.iter().max_by_key(|phase| phase.row.swap_stall_ns);
    if let Some((phase, stall_ns @ 1..)) =
        worst.and_then(|phase| Some((phase, phase.row.swap_stall_ns?)))
    {
        message += &format!(" That stalled {} for {}", phase.name, Nanos(stall_ns));
        let on_copies = phase.row.tensors.iter().filter_map(|tensor| tensor.swap_stall_ns).sum();
        if on_copies > 0 {
            message += &format!(", {} of it on copies of weights", Nanos(on_copies));
        }
        message.push('.');
    }
    let advice = shrink_heap(report);
    let finding = Finding::new("swapping", message, advice)
        .costing(total.time_account.swap_ns)
        .gaining(total.time_account.swap_ns)
        .with("swap_faults", total.swap_faults)
        .with("swap_latency_ns", total.swap_latency_ns)
        .with("swap_stall_ns", total.swap_stall_ns)
        .with("swapped_bytes", swapped);
    Some(finding)
}
