//! Loading takes long enough for a person to notice.

use super::per_second;
use crate::{
    analysis::{Finding, Pattern, Phase, Report, Row},
    phases::name,
    units::{Bytes, Nanos},
};

const SLOW_NS: u64 = 3_000_000_000;
const LOAD_LESS: &str = "Keep the model cached between runs with `faultscope pin`, or read it in \
                         large requests with -dio (in newer llama.cpp, --load-mode dio).";

pub fn find(report: &Report) -> Option<Finding> {
    in_its_phase(report).or_else(|| report.phases.iter().find_map(during_work))
}

fn in_its_phase(report: &Report) -> Option<Finding> {
    let load = &report.phase(name::LOAD)?.row;
    let time_ns =
        Some(load.duration_ns.saturating_sub(load.held_ns)).filter(|&ns| ns >= SLOW_NS)?;
    let unsplit = || {
        let message =
            format!("Loading took {}; what it waited for was not measured.", Nanos(time_ns));
        let advice = "Record it with sudo, to tell storage from the engine's own work.";
        let finding = Finding::new("slow-load", message, advice).with("duration_ns", time_ns);
        // Without a model, sudo would not help.
        (!report.files.is_empty()).then_some(finding)
    };
    by_cause(load, time_ns).or_else(unsplit)
}

/// An engine that maps without populating loads each weight when it first computes with it.
fn during_work(phase: &Phase) -> Option<Finding> {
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
        Finding::new("slow-load", message, LOAD_LESS)
            .with("duration_ns", phase.row.duration_ns)
            .with("storage_ns", stall_ns)
    })
}

fn by_cause(load: &Row, time_ns: u64) -> Option<Finding> {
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
    let advice = match storage_ns.max(faults_ns).max(cpu_ns) {
        most if most == storage_ns => LOAD_LESS,
        most if most == faults_ns => {
            "Map it in one call with MAP_POPULATE, or read it with --no-mmap (in newer llama.cpp, \
             --load-mode none)."
        }
        _ => "Storage is not the cause: try --no-repack, and profile the load with `perf record`.",
    };
    let finding = Finding::new("slow-load", message, advice)
        .with("duration_ns", time_ns)
        .with("storage_ns", storage_ns)
        .with("fault_handling_ns", faults_ns)
        .with("other_ns", cpu_ns);
    Some(finding)
}
