//! No rule found anything: the run is sound, or the trace cannot tell.

use super::{is_stalled, phases_missing::is_waiting};
use crate::{
    analysis::{Finding, Metric, Pattern, Report},
    units::{Bytes, Nanos, count},
};

pub fn verdict(report: &Report) -> Finding {
    if let Some((doubt, advice)) = doubt(report) {
        return Finding::new(
            "inconclusive",
            format!("Nothing wrong was found, but {doubt}."),
            advice,
        );
    }
    let total = &report.total.row;
    let used = report.steady_phase().map_or(total, |phase| &phase.row).measures.working_set_bytes;
    let figures = [
        ("model_bytes", "of models", report.model_bytes()),
        ("cached_bytes", "cached", total.cached_bytes),
        ("working_set_bytes", "in use", used),
        ("reloaded_bytes", "re-read", total.measures.counts.reloaded_bytes),
        ("anonymous_bytes", "of heap", total.memory.map(|memory| memory.anonymous_bytes)),
        ("swapped_bytes", "swapped", total.memory.map(|memory| memory.swapped_bytes)),
    ];
    let shown = Vec::from_iter(
        figures
            .iter()
            .filter_map(|(_, label, bytes)| Some(format!("{} {label}", Bytes((*bytes)?)))),
    );
    let message = format!("The weights stay in memory: {}.", shown.join(", "));
    let has_loaded = total.measures.pattern != Some(Pattern::Resident);
    let paging = match total.measures.counts.stall_ns.filter(|_| has_loaded && is_stalled(total)) {
        Some(stall_ns) => {
            format!("A warm run is spared the {} spent loading them.", Nanos(stall_ns))
        }
        None => "Paging is not what limits this run.".to_owned(),
    };
    let advice = format!("{paging} `faultscope fit` says how little RAM it needs.");
    let finding = Finding::new("healthy", message, advice);
    figures.into_iter().fold(finding, |finding, (name, _, bytes)| finding.with(name, bytes))
}

fn doubt(report: &Report) -> Option<(String, &'static str)> {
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
    } else if report.engine.is_some()
        && report.working_phases().next().is_none()
        && is_waiting(report)
    {
        Some(("the engine did no work".to_owned(), "Send it a request while it is traced."))
    } else {
        let code = report.failure()?;
        Some((format!("the command failed with status {code}"), "Read its own messages."))
    }
}
