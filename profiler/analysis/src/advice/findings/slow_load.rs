//! Loading takes long enough for a person to notice.

use faultscope_engines::name;
use faultscope_text::units::{Bytes, Nanos};

use super::{
    evicted, per_second,
    remedies::{Remedy, with_setting},
    small_requests, weights_copied,
};
use crate::measure::{Finding, Pattern, Phase, Report, Row};

const SLOW_NS: u64 = 3_000_000_000;

pub fn find(report: &Report) -> Option<Finding> {
    let at_work = || report.phases.iter().find_map(|phase| during_work(report, phase));
    in_its_phase(report).or_else(|| at_work().filter(|_| evicted::find(report).is_none()))
}

fn in_its_phase(report: &Report) -> Option<Finding> {
    let load = &report.phase(name::LOAD)?.row;
    let time_ns =
        Some(load.duration_ns.saturating_sub(load.held_ns)).filter(|&ns| ns >= SLOW_NS)?;
    let unsplit = || {
        let message =
            format!("Loading took {}; what it waited for was not measured.", Nanos(time_ns));
        let advice = match load.measures.counts.major_faults {
            None => "Record it with sudo, to tell storage from the engine's own work.",
            Some(_) => "Compare it with a warm run, to tell storage from the engine's own work.",
        };
        let finding = Finding::new("slow-load", message, advice).with("duration_ns", time_ns);
        // Without a model, sudo would not help.
        (!report.files.is_empty()).then_some(finding)
    };
    by_cause(report, load, time_ns).or_else(unsplit)
}

/// An engine that maps without populating loads each weight when it first computes with it.
fn during_work(report: &Report, phase: &Phase) -> Option<Finding> {
    let measures = &phase.row.measures;
    let (stall_ns, loaded) = (measures.counts.stall_ns?, measures.counts.loaded_bytes?);
    let is_first_load =
        measures.pattern != Some(Pattern::Resident) && measures.counts.reloaded_bytes? < loaded / 2;
    (stall_ns >= SLOW_NS && is_first_load).then(|| {
        let message = format!(
            "The model was loaded during {}, which waited {} of its {} for {} from storage.",
            phase.name,
            Nanos(stall_ns),
            Nanos(phase.row.duration_ns),
            Bytes(loaded),
        );
        of_storage(report, &phase.row, message)
            .with("duration_ns", phase.row.duration_ns)
            .with("storage_ns", stall_ns)
    })
}

fn by_cause(report: &Report, load: &Row, time_ns: u64) -> Option<Finding> {
    let (stall_ns, loaded) =
        (load.measures.counts.stall_ns?.min(time_ns), load.measures.counts.loaded_bytes?);
    // With next to nothing loaded, the wait was for page tables or copying.
    let storage_ns = if load.measures.pattern == Some(Pattern::Resident) { 0 } else { stall_ns };
    let faults_ns =
        load.fault_handling_ns?.saturating_add(stall_ns - storage_ns).min(time_ns - storage_ns);
    let cpu_ns = time_ns - storage_ns - faults_ns;
    let speed = per_second(loaded, storage_ns)
        .map_or(String::new(), |speed| format!(" at {}/s", Bytes(speed)));
    let message = format!(
        "Loading took {}: {} waiting for {} from storage{speed}, {} handling faults, and {} of the \
         engine's own work.",
        Nanos(time_ns),
        Nanos(storage_ns),
        Bytes(loaded),
        Nanos(faults_ns),
        Nanos(cpu_ns),
    );
    let waiting_ns = load.cpu_wait_ns.unwrap_or(0);
    let advised = |advice: String| Finding::new("slow-load", message.clone(), advice);
    let finding = match storage_ns.max(faults_ns).max(cpu_ns) {
        most if most == storage_ns => of_storage(report, load, message.clone()),
        most if most == faults_ns => advised(with_setting(
            report,
            "Take fewer faults, by MAP_POPULATE or by reading the file",
            Remedy::StopMapping,
        )),
        _ if waiting_ns > cpu_ns / 3 => advised(format!(
            "Storage is not the cause, and its threads waited {} for a CPU: try a quieter machine.",
            Nanos(waiting_ns)
        )),
        _ if weights_copied::bytes(report).is_some() => advised(with_setting(
            report,
            "Storage is not the cause; spare it the copying of weights",
            Remedy::StopCopying,
        )),
        _ => advised("Storage is not the cause: profile the load with `perf record`.".to_owned()),
    };
    let finding = finding
        .with("duration_ns", time_ns)
        .with("storage_ns", storage_ns)
        .with("fault_handling_ns", faults_ns)
        .with("other_ns", cpu_ns);
    Some(finding)
}

/// For a load that mostly waited for storage.
fn of_storage(report: &Report, row: &Row, message: String) -> Finding {
    let Some(bytes_each) = small_requests::bytes_each(report, &row.measures.counts) else {
        let advice = "Keep the model cached between runs with `faultscope pin`, or put it on faster storage.";
        return Finding::new("slow-load", message, advice);
    };
    let (cause, advice) = small_requests::explain(report, bytes_each);
    Finding::new("slow-load", format!("{message} {cause}"), advice)
        .with("bytes_per_request", bytes_each)
}
