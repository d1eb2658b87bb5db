//! Loading takes long enough for a person to notice.

use super::per_second;
use crate::{
    analysis::{Finding, Report},
    units::{Bytes, Nanos},
};

const SLOW_NS: u64 = 3_000_000_000;

pub fn find(report: &Report) -> Option<Finding> {
    let load = &report.phase("load")?.row;
    let time_ns =
        Some(load.duration_ns.saturating_sub(load.held_ns)).filter(|&ns| ns >= SLOW_NS)?;
    let (stall_ns, loaded) =
        (load.measures.counts.stall_ns?.min(time_ns), load.measures.counts.loaded_bytes?);
    // With nothing loaded, the wait in populate was for page tables.
    let storage_ns = if loaded > 0 { stall_ns } else { 0 };
    let faults_ns =
        load.fault_handling_ns?.saturating_add(stall_ns - storage_ns).min(time_ns - storage_ns);
    let cpu_ns = time_ns - storage_ns - faults_ns;
    let speed =
        per_second(loaded, storage_ns).map_or(String::new(), |it| format!(" at {}/s", Bytes(it)));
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
        most if most == storage_ns => {
            "Keep the model cached between runs with `faultscope pin`, or read it in large requests \
             with -dio (in newer llama.cpp, --load-mode dio)."
        }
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
