//! The weights do not stay in memory from one step to the next.

use faultscope_phases::PhaseRole;
use faultscope_text::units::Bytes;
use faultscope_trace::SystemMemory;

use super::{
    MIB, is_stalled, per_second,
    remedies::{Remedy, with_setting},
};
use crate::measure::{Finding, Phase, Report, Step};

/// The shares of the model that must be re-read: in the whole phase, and per step.
const OF_MODEL: (f64, f64) = (0.1, 0.02);
/// A mixture of experts can spend its time re-reading a far smaller share.
const STALLING_BYTES: u64 = 64 * MIB;
/// Re-reading is sustained when this many steps in a row each re-read `MIN_STEP_BYTES`.
const STREAK: u64 = 3;
const MIN_STEP_BYTES: u64 = MIB / 4;

pub fn find(report: &Report) -> Option<Finding> {
    let phase =
        report.phases.iter().max_by_key(|phase| phase.row.measures.counts.reloaded_bytes)?;
    let (row, counts) = (&phase.row, &phase.row.measures.counts);
    let reloaded = counts.reloaded_bytes?;
    let model = report.model_bytes().or(counts.loaded_bytes?.checked_sub(reloaded))?.max(1);
    // Weights evicted between steps and reloaded once do not show that the model is too large.
    let in_total = report.total.row.measures.counts.reloaded_bytes?;
    let unexplained = reloaded.min(in_total.saturating_sub(report.evicted_at_rest_bytes));
    let share = unexplained as f64 / model as f64;
    let is_much = share >= OF_MODEL.0 && share / row.steps.max(1) as f64 >= OF_MODEL.1;
    let is_costly = is_stalled(row) && unexplained >= STALLING_BYTES.max(counts.loaded_bytes? / 2);
    // A loader may drop what it has packed, and read some of that again.
    let is_deliberate = phase.role == PhaseRole::Loading
        && row.steps == 0
        && report.has_work()
        && !is_short_of_memory(report, model);
    if !(is_much || is_costly) || !is_sustained(phase) || is_deliberate {
        return None;
    }
    let work =
        row.tokens.map(|n| (n, "token")).or(Some((row.steps, "step"))).filter(|(n, _)| *n > 0);
    let each = work.map(|(units, _)| reloaded / units);
    let growth = heap_growth(phase, model);
    let cause = match growth {
        Some((from, to)) => format!(
            "The heap grew from {} to {}, and pushed the weights out",
            Bytes(from),
            Bytes(to)
        ),
        None if report.is_page_cache_capture() => "The weights do not stay in memory".to_owned(),
        None if is_short_of_memory(report, model) => "The weights do not fit in memory".to_owned(),
        None => "The weights are evicted though memory was not seen to be short".to_owned(),
    };
    // A capture without phases has one row, which covers more than its name says.
    let is_whole_capture = report.is_page_cache_capture() && report.phase_source == "none";
    let subject = if is_whole_capture { "the run" } else { &phase.name };
    let mut message = format!("{cause}: {subject} re-read {}", Bytes(each.unwrap_or(reloaded)));
    message += &work.map_or(String::new(), |(_, unit)| format!(" a {unit}"));
    if let Some(stall_ns) = counts.stall_ns {
        let percent = 100.0 * stall_ns as f64 / row.duration_ns.max(1) as f64;
        message += &format!(", and waited for storage {percent:.0}% of its time");
    }
    // Reads that run ahead of the engine are not in its stall.
    let stall_ns = counts.stall_ns.filter(|_| report.pinning.is_none());
    let speed = counts.loaded_bytes.zip(stall_ns).and_then(|(bytes, ns)| per_second(bytes, ns));
    if let (Some(speed), Some(each @ 1..), Some((_, unit))) = (speed, each, work) {
        let ceiling = speed as f64 / each as f64;
        message += &format!(
            ". At {}/s, storage allows at most {ceiling:.1} {unit}s a second",
            Bytes(speed)
        );
    }
    let advice = match report.pinning {
        _ if growth.is_some() => with_setting(report, "The weights fitted at first: find what each step keeps, and bound it", Remedy::ShrinkHeap),
        None if !is_short_of_memory(report, model) => "Look for what drops them: the engine's own fadvise or madvise, or a reclaimer such as DAMON. `faultscope pin` holds them.".to_owned(),
        None => "Trace it again with --pin auto, which re-reads only what does not fit; `faultscope \
                 fit` on a run with ample memory says how much would end the re-reading.".to_owned(),
        Some(_) => "The rest is what does not fit: use a smaller quantization or a shorter context.".to_owned(),
    };
    let finding = Finding::new("thrashing", message + ".", advice)
        .with("reloaded_bytes", reloaded)
        .with("reloaded_bytes_per_token", each.filter(|_| row.tokens.is_some()))
        .with("heap_growth_bytes", growth.map(|(from, to)| to - from))
        .with("stall_ns", counts.stall_ns)
        .with("storage_bytes_per_second", speed);
    Some(finding)
}

pub fn is_due_to_low_memory(report: &Report) -> bool {
    find(report).is_some() && is_short_of_memory(report, report.model_bytes().unwrap_or(0))
}

/// Whether consecutive steps re-read. A phase with too few steps to tell counts as sustained.
fn is_sustained(phase: &Phase) -> bool {
    let steps = phase.steps();
    let mut streaks = steps.scan(0, |streak, step| {
        let count = step.count();
        let rereads =
            step.counts.reloaded_bytes.is_some_and(|bytes| bytes / count >= MIN_STEP_BYTES);
        *streak = if rereads { *streak + count } else { 0 };
        Some(*streak)
    });
    phase.row.steps <= STREAK || streaks.any(|streak| streak >= STREAK)
}

/// The heap at the phase's start and at its peak, if it grew by much and the first steps re-read
/// next to nothing.
fn heap_growth(phase: &Phase, model_bytes: u64) -> Option<(u64, u64)> {
    let (from, to) = (phase.row.heap_at_start_bytes?, phase.row.memory?.anonymous_bytes);
    let mut steps = phase.steps();
    let is_calm =
        |step: &Step| step.counts.reloaded_bytes.is_some_and(|bytes| bytes < model_bytes / 50);
    // A first step may load the weights for the first time, and so proves nothing alone.
    let fitted_at_first = steps.by_ref().take(2).all(is_calm) && steps.next().is_some();
    (fitted_at_first && to.saturating_sub(from) >= (16 * MIB).max(model_bytes / 10))
        .then_some((from, to))
}

/// True also where the trace cannot say.
fn is_short_of_memory(report: &Report, model_bytes: u64) -> bool {
    let total = &report.total.row;
    let is_ample =
        |memory: SystemMemory| memory.free_bytes > model_bytes.max(memory.total_bytes / 4);
    // A trace too old to have CPU times has no cgroup limit either, so one may have applied.
    report.memory_limit_bytes.is_some()
        || total.cpu_ns.is_none()
        || !total.system_memory.is_some_and(is_ample)
        || !total.cgroup_memory.is_none_or(is_ample)
}
