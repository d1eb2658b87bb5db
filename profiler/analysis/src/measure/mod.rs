//! Turns a trace into a [`Report`]. Nothing here touches the kernel or the model files.
//!
//! The first pass reads the facts alone, to learn the files and the timeline; the second charges
//! every event to a phase, a step, a file and a tensor. If that shows passes over the weights
//! which no recorded step explains, both are made again with those passes as the steps.

mod accounts;
mod assemble;
mod books;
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
mod kinds;
mod latency;
mod layout;
mod ledger;
mod listing;
mod loads;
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
mod sampled;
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

pub use accounts::{AT_MEMORY_SPEED, Context, Limit, MemoryBreakdown, Part, TimeAccount};
pub use copies::packing_while_working;
pub use evictions::{Eviction, EvictionCause};
pub use file_sets::FileSet;
pub use kinds::kind_name;
pub use listing::Listing;
use listing::TensorListing;
pub use loads::Load;
pub use metric::{Metric, Number, Unit};
pub use queries::file_name;
pub use requests::{FirstTokens, Request, RequestFigure, wall_clock};
pub use result::*;
pub use routing::{ExpertUse, Routes, RoutingLayer, TimedRoute};
pub use sampled::{CpuProfile, CpuShare, ExpertTime, KindTime, LayerTime, MemoryUse};
pub use unmeasured::Unmeasured;
pub use weight::Weight;

use books::Books;
use faultscope_trace::{Event, EventKind, PhaseSource, Reader};
use ledger::Ledger;
use outline::Outline;
use sampled::{Authority, PassFinder, Plan, Rephaser};

/// Measures only: `advice::assess` adds the findings.
pub fn analyse(
    trace: &mut Reader<impl BufRead + Seek>,
    listing: Listing,
) -> anyhow::Result<Report> {
    let (mut outline, mut books) = as_recorded(trace, listing)?;
    if let Authority::Scan(warning) = Authority::of(&outline, &books.sweeps) {
        (outline, books) = by_the_scan(trace, &outline, books)?;
        outline.warnings.extend(warning);
    }
    let mut report = assemble::report(&outline, &books, trace.is_damaged());
    totals::cover_phases(&mut report);
    outline.readings.apply(&mut report);
    accounts::complete(&mut report, outline.context_shape());
    report.loads = books.loads.list(&report);
    let first_token = report.first_token();
    report.time_to_first_token_ns = report.unmeasured.note("time_to_first_token_ns", first_token);
    let warnings = report.unexplained_reads().into_iter().chain(report.device_outside_limit());
    let warnings = Vec::from_iter(warnings.chain(report.unawaited_steps()));
    report.warnings.extend(warnings);
    Ok(report)
}

fn as_recorded(
    trace: &mut Reader<impl BufRead + Seek>,
    listing: Listing,
) -> anyhow::Result<(Outline, Books)> {
    let mut outline = Outline::new(trace.header().clone(), listing);
    trace.for_each_fact(|time_ns, fact| outline.add(time_ns, fact))?;
    outline.close()?;
    let (mut ledger, mut finder) = (Ledger::new(&outline), PassFinder::new(&outline));
    trace.for_each_event(|event| {
        finder.add(&event);
        ledger.add(event);
    })?;
    let mut books = ledger.close();
    books.sweeps = finder.finish(&books.copying);
    Ok((outline, books))
}

fn by_the_scan(
    trace: &mut Reader<impl BufRead + Seek>,
    recorded: &Outline,
    mut recorded_books: Books,
) -> anyhow::Result<(Outline, Books)> {
    let plan = Plan::of(recorded, &recorded_books, &recorded_books.sweeps);
    let (mut outline, mut rephaser) =
        (Outline::new(trace.header().clone(), recorded.listing), Rephaser::new(&plan));
    let mut add_fact = |Event { time_ns, kind }| {
        if let EventKind::Fact(fact) = kind {
            outline.add(time_ns, *fact);
        }
    };
    trace.for_each_fact(|time_ns, fact| {
        rephaser.pass_on(Event { time_ns, kind: fact.into() }, &mut add_fact)
    })?;
    rephaser.catch_up(u64::MAX, &mut add_fact);
    outline.phase_source = Some(PhaseSource::Scan);
    outline.close()?;

    let (mut ledger, mut rephaser) = (Ledger::new(&outline), Rephaser::new(&plan));
    let mut add_event = |event| ledger.add(event);
    trace.for_each_event(|event| rephaser.pass_on(event, &mut add_event))?;
    rephaser.catch_up(u64::MAX, &mut add_event);
    let mut books = ledger.close();
    books.sweeps = std::mem::take(&mut recorded_books.sweeps);
    sampled::move_samples((recorded, recorded_books), plan.kept_spans, (&outline, &mut books));
    Ok((outline, books))
}
