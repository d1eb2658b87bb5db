//! The verdict when no rule fires: `healthy`, or `inconclusive` if the trace cannot tell.

use faultscope_phases::PhaseRole;
use faultscope_text::units::{Bytes, count};

use super::{
    idle_weights::IdleWeights,
    limit,
    phases_missing::is_waiting,
    remedies::{Remedy, setting},
};
use crate::measure::{FileSet, Finding, Metric, Report, Row, Weight, packing_while_working};

/// A shorter run may be nothing but startup and exit.
const LONG_NS: u64 = 1_000_000_000;
/// Use must exceed 1 / this of a model: an engine that computes from a copy still reads a few rows.
const MIN_USED_DIVISOR: u64 = 100;
/// A stale pointer explains no more of the samples than this.
const MIN_PLACED_SHARE: f64 = 0.1;
/// The weights stay in memory if under 1 / this of them is re-read.
const REREAD_DIVISOR: u64 = 50;

pub fn verdict(report: &Report) -> Finding {
    let doubt = trace_doubt(report).map(|(doubt, advice)| (doubt, advice.to_owned()));
    if let Some((doubt, advice)) = doubt.or_else(|| use_doubt(report)) {
        let message = format!("Nothing wrong was found, but {doubt}.");
        return Finding::new("inconclusive", message, advice);
    }
    let total = &report.total.row;
    let used = report.main_row().1.weights_in_use.map(|(bytes, _)| bytes);
    let reloaded_bytes = total.measures.counts.reloaded_bytes;
    let weights = match reloaded_bytes
        .filter(|_| reloaded_bytes > report.model_bytes().map(|bytes| bytes / REREAD_DIVISOR))
    {
        Some(bytes) => format!("It re-read {} of weights, which cost little.", Bytes(bytes)),
        None => "The weights stay in memory.".to_owned(),
    };
    let (limit, remedy) = limit::describe(report);
    Finding::new("healthy", format!("{limit} {weights}"), remedy)
        .with("model_bytes", report.model_bytes())
        .with("cached_bytes", total.cached_bytes)
        .with("working_set_bytes", used)
        .with("reloaded_bytes", reloaded_bytes)
        .with("anonymous_bytes", total.heap_bytes())
        .with("swapped_bytes", total.memory.map(|memory| memory.swapped_bytes))
}

/// Why the trace may not show the engine at work, and the advice for that.
fn trace_doubt(report: &Report) -> Option<(String, &'static str)> {
    const AGAIN: &str = "Record it again.";
    let measures = &report.total.row.measures;
    if report.files.is_empty() {
        Some(("no model file was seen".to_owned(), "Name the model with --model."))
    } else if !report.complete {
        Some(("the trace is cut or damaged".to_owned(), AGAIN))
    } else if report.lost_events > 0 {
        Some((format!("the trace lost {}", count(report.lost_events, "event")), AGAIN))
    } else if let Some(reason) = measures.unmeasured.noted(Metric::Reloaded) {
        Some((format!("re-reading was not measured: {reason}"), "Record it with sudo."))
    } else if report.used_no_model() {
        Some(("no use of a model was seen".to_owned(), "Check that the engine loads this file."))
    } else if let Some(reason) =
        measures.unmeasured.noted(Metric::Stall).filter(|_| measures.counts.major_faults.is_some())
    {
        Some((reason.to_owned(), "Compare a cold run's time with a warm one's."))
    } else if did_no_work(report) {
        Some(("the engine did no work".to_owned(), "Send it a request while it is traced."))
    } else {
        None
    }
}

/// Why it is unclear that inference used the watched weights, and the advice for that.
fn use_doubt(report: &Report) -> Option<(String, String)> {
    let formats = report.files.iter().map(|file| file.format.as_deref());
    if let Some(doubt) = packing_while_working(&report.engines, report.engine.as_deref(), formats) {
        let cache = setting(report, Remedy::Cache).unwrap_or("a cache file".to_owned());
        Some((doubt, format!("Give it {cache}.")))
    } else if !were_seen_in_use(report) {
        let unknown = report.main_row().1.measures.unmeasured.noted(Metric::WorkingSet);
        let why = unknown.map_or(String::new(), |reason| format!(": {reason}"));
        Some((
            format!("the weights were not seen in use{why}"),
            "Trace it from its start, while it works, with the working set on.".to_owned(),
        ))
    } else {
        IdleWeights::of(report).filter(|idle| idle.may_be_copied(report)).map(|idle| {
            let doubt = format!(
                "{} of the weights is idle beside a heap that may hold its copy",
                Bytes(idle.bytes())
            );
            (doubt, "Trace it again from its start.".to_owned())
        })
    }
}

fn did_no_work(report: &Report) -> bool {
    let has_idled = report.phases.iter().any(|phase| phase.role == PhaseRole::Idle);
    let total = &report.total.row;
    // Without phases, only CPU time tells an idle server from a working one.
    let busy_ns = total.cpu_ns.zip(total.cpu_wait_ns).map(|(running, waiting)| {
        running.saturating_add(waiting).saturating_add(total.measures.counts.stall_ns.unwrap_or(0))
    });
    let has_slept =
        total.duration_ns > LONG_NS && busy_ns.is_some_and(|ns| ns < total.duration_ns / 4);
    !report.has_work() && (has_idled || has_slept || is_waiting(report))
}

/// Populating the weights, or reading a header, does not count as using them.
fn were_seen_in_use(report: &Report) -> bool {
    let least_bytes = report.model_bytes().unwrap_or(0) / MIN_USED_DIVISOR;
    let is_used = |row: &Row| match row.weights_in_use {
        _ if row
            .cpu_profile
            .as_ref()
            .is_some_and(|profile| profile.placed_share > MIN_PLACED_SHARE) =>
        {
            true
        }
        Some((bytes, _)) => bytes > least_bytes,
        None => Weight::Faults.of(&row.measures.counts) > Some(0),
    };
    let is_scanned = |set: &FileSet| {
        set.sum(|file| Some(file.seen_in_use_bytes)) > Some(set.size_bytes().unwrap_or(0) / 4)
    };
    match report.has_work() {
        true => report.working_phases().any(|phase| is_used(&phase.row)),
        false => report.file_sets().iter().any(is_scanned),
    }
}
