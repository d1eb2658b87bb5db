//! Turns a trace into a [`Report`]. Nothing here touches the kernel or the model files.
//!
//! The first pass reads the facts alone, to learn the files and the timeline; the second charges
//! every event to a phase, a step, a file and a tensor.

mod assemble;
mod books;
mod breakdown;
pub mod constructed;
mod copies;
pub mod detail;
mod device;
pub mod energy;
#[cfg(test)]
mod event_tests;
mod evictions;
mod file_sets;
mod gaps;
mod guesses;
mod latency;
mod layout;
mod ledger;
mod listing;
mod metric;
mod outline;
mod page_set;
mod page_use;
mod queries;
mod requests;
mod result;
mod routing;
mod rows;
pub mod running;
mod scan;
#[cfg(test)]
mod size_tests;
mod stall;
mod tally;
#[cfg(test)]
mod tests;
mod timeline;
mod totals;
mod touch_order;
mod trend;
mod unmeasured;
mod usage;
mod warnings;
mod weight;
#[cfg(test)]
mod window_tests;
mod working_set;

use std::io::{BufRead, Seek};

pub use breakdown::MemoryBreakdown;
pub use copies::packing_while_working;
pub use evictions::{Eviction, EvictionCause};
pub use file_sets::FileSet;
pub use listing::Listing;
use listing::TensorListing;
pub use metric::{Metric, Number, Unit};
pub use queries::file_name;
pub use requests::{Request, RequestFigure, wall_clock};
pub use result::*;
pub use routing::{ExpertUse, Routes, RoutingLayer, TimedRoute};
pub use unmeasured::Unmeasured;
pub use weight::Weight;

use faultscope_trace::Reader;

/// Measures only: `advice::assess` adds the findings.
pub fn analyse(
    trace: &mut Reader<impl BufRead + Seek>,
    listing: Listing,
) -> anyhow::Result<Report> {
    let mut outline = outline::Outline::new(trace.header().clone(), listing);
    trace.for_each_fact(|time_ns, fact| outline.add(time_ns, fact))?;
    outline.close()?;
    let mut ledger = ledger::Ledger::new(&outline);
    trace.for_each_event(|event| ledger.add(event))?;
    let mut report = assemble::report(&outline, &ledger.close(), trace.is_damaged());
    totals::cover_phases(&mut report);
    outline.readings.apply(&mut report);
    let breakdown = MemoryBreakdown::of(&report);
    report.memory_breakdown = report.unmeasured.note("memory_breakdown", breakdown);
    let warnings = report.unexplained_reads().into_iter().chain(report.device_outside_limit());
    let warnings = Vec::from_iter(warnings.chain(report.unawaited_steps()));
    report.warnings.extend(warnings);
    Ok(report)
}
