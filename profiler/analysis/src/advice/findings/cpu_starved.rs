//! The engine's threads were ready to run, and had no CPU.

use faultscope_text::units::Nanos;

use super::remedies::{Remedy, with_setting};
use crate::measure::{Finding, Report, Row};

/// Shorter waits happen on any machine.
const LONG_WAIT_NS: u64 = 4_000_000_000;

pub fn find(report: &Report) -> Option<Finding> {
    let starved = report.phases.iter().filter(|phase| is_starved(&phase.row));
    let phase = starved.max_by_key(|phase| phase.row.cpu_wait_ns)?;
    let (waiting_ns, running_ns) = phase.row.cpu_wait_ns.zip(phase.row.cpu_ns)?;
    let message = format!(
        "In {}, which took {}, the engine's threads ran for {} and waited {} for a CPU: they had \
         {:.1} CPUs and could have used {:.1}.",
        phase.name,
        Nanos(phase.row.duration_ns),
        Nanos(running_ns),
        Nanos(waiting_ns),
        running_ns as f64 / phase.row.duration_ns.max(1) as f64,
        (running_ns as f64 + waiting_ns as f64) / phase.row.duration_ns.max(1) as f64,
    );
    let advice = "Stop what else runs (`top` shows it) or raise the CPU quota; failing that, use no \
                  more threads than there are free CPUs";
    let finding =
        Finding::new("cpu-starved", message, with_setting(report, advice, Remedy::FewerThreads))
            .with("cpu_wait_ns", waiting_ns)
            .with("cpu_ns", running_ns);
    Some(finding)
}

/// Threads that wake often each wait a little, which adds up in a long, idle phase.
fn is_starved(row: &Row) -> bool {
    row.cpu_wait_ns.zip(row.cpu_ns).is_some_and(|(waiting_ns, running_ns)| {
        waiting_ns >= LONG_WAIT_NS.max(running_ns / 4 * 3).max(row.duration_ns / 3)
    })
}
