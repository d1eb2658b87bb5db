//! The two accounts from which the findings are read: where the time went, and where the memory is.

mod context;
mod memory;
mod spending;
#[cfg(test)]
mod tests;
mod time;

pub use context::Context;
pub use memory::MemoryBreakdown;
pub use spending::{Spending, Spent, TimeSums};
pub use time::{Coverage, Limit, Part, TimeAccount};

use faultscope_engines::name;
use faultscope_trace::ContextShape;

use super::{Report, Row};

/// From this share of memory's speed on, faster arithmetic would gain little.
pub const AT_MEMORY_SPEED: f64 = 0.7;

/// Adds the parts of the accounts that rest on several rows.
pub fn complete(report: &mut Report, shape: Result<ContextShape, &'static str>) {
    let context = shape.and_then(|shape| Context::of(report, shape));
    report.context = report.unmeasured.note("context", context);
    let of_phases = Vec::from_iter(
        report.phases.iter().map(|phase| MemoryBreakdown::of(report, &phase.name, &phase.row)),
    );
    let fullest = of_phases.iter().flatten().rev().max_by_key(|own| own.kernel_bytes).cloned();
    let (main_name, main_row) = report.main_row();
    let main = MemoryBreakdown::of(report, main_name, main_row);
    let peak = fullest.map_or(main.clone(), Ok);
    report.memory_breakdown = report.unmeasured.note("memory_breakdown", main);
    let rows = report.phases.iter_mut().map(|phase| &mut phase.row).chain([&mut report.total.row]);
    for (row, breakdown) in rows.zip(of_phases.into_iter().chain([peak])) {
        row.memory_breakdown = row.measures.unmeasured.note("memory_breakdown", breakdown);
    }
    name_limits(report);
}

fn name_limits(report: &mut Report) {
    let is_at_memory_speed =
        |row: &Row| row.memory_use.as_ref().is_some_and(|own| own.share >= AT_MEMORY_SPEED);
    let busiest = report.phases.iter().max_by_key(|phase| phase.row.time_account.computing_ns());
    let is_run_streaming = busiest.is_some_and(|phase| is_at_memory_speed(&phase.row));
    let is_decode_streaming =
        report.phase(name::DECODE).is_some_and(|phase| is_at_memory_speed(&phase.row));
    report.total.row.time_account = report.phases.iter().map(|phase| &phase.row.time_account).sum();
    let phases =
        report.phases.iter_mut().map(|phase| (is_at_memory_speed(&phase.row), &mut phase.row));
    for (is_streaming, row) in phases.chain([(is_run_streaming, &mut report.total.row)]) {
        row.limited_by =
            row.measures.unmeasured.note("limited_by", row.time_account.limit(is_streaming));
    }
    for request in
        report.requests.iter_mut().filter(|request| request.limited_by == Some(Limit::Compute))
    {
        if is_decode_streaming
            && request.time_to_first_token_ns.is_some_and(|ns| ns < request.duration_ns / 2)
        {
            request.limited_by = Some(Limit::MemorySpeed);
        }
    }
}
