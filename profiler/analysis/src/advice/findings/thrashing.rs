//! The weights do not stay in memory from one step to the next.

use faultscope_phases::PhaseRole;
use faultscope_text::units::Bytes;
use faultscope_trace::SystemMemory;

use super::{
    MIB,
    burden::{self, is_share, percent},
    cpu_shortage, per_second,
    remedies::{Remedy, with_setting},
};
use crate::advice::fit;
use crate::measure::{Access, Finding, Phase, Report, Row, Step};

/// The shares of the model that must be re-read: in the whole phase, and per step.
const OF_MODEL: (f64, f64) = (0.1, 0.02);
/// Far less is enough if waiting for it takes this share of the phase.
const STALLING_SHARE: f64 = 0.2;
/// Re-reading is sustained when this many steps in a row each re-read `MIN_STEP_BYTES`.
pub const STREAK: usize = 3;
const MIN_STEP_BYTES: u64 = MIB / 8;
pub const ADVICE_UNDER_PAGER: &str =
    "The pager is on already. Use more memory, a smaller quantization or a shorter context.";

/// Why the weights are read again and again.
#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    OwnReads,
    /// With the heap at the phase's start and at its peak.
    HeapGrowth(u64, u64),
    Shortage,
    /// The trace has no readings of memory.
    Unknown,
    Reclaimer,
}

pub fn find(report: &Report) -> Option<Finding> {
    let (phase, cause) = diagnose(report)?;
    let (row, counts) = (&phase.row, &phase.row.measures.counts);
    let reloaded = counts.reloaded_bytes?;
    let work =
        row.tokens.map(|n| (n, "token")).or(Some((row.steps, "step"))).filter(|(n, _)| *n > 0);
    let each = work.map(|(units, _)| reloaded / units);
    // A capture without phases has one row, which covers more than its name says.
    let is_whole_capture = report.is_page_cache_capture() && report.phase_source == "none";
    let subject = if is_whole_capture { "the run" } else { &phase.name };
    let mut message =
        format!("{}: {subject} re-read {}", cause.in_words(), Bytes(each.unwrap_or(reloaded)));
    message.extend(work.map(|(_, unit)| format!(" a {unit}")));
    let waited = row.time_account.storage_ns.map(|ns| percent(ns, row.time_account.busy_ns()));
    message.extend(waited.map(|share| format!(", and waited for storage {share} of its time")));
    message.extend(wait_for_loaders(row));
    // Reads that run ahead of the engine are not in its stall.
    let stall_ns = counts.stall_ns.filter(|_| !report.is_paged);
    let speed = counts.loaded_bytes.zip(stall_ns).and_then(|(bytes, ns)| per_second(bytes, ns));
    if let (Some(speed), Some(each @ 1..), Some((_, unit))) = (speed, each, work) {
        let ceiling = speed as f64 / each as f64;
        message += &format!(
            ". At {}/s, storage allows at most {ceiling:.1} {unit}s a second",
            Bytes(speed)
        );
    }
    let cost_ns = burden::rereading_ns(report);
    let (advice, is_cure) = match cause {
        Cause::OwnReads => (with_setting(report, "Give the engine's own cache room for the weights that it uses, or map them", Remedy::Map), true),
        Cause::HeapGrowth(..) if report.requests.len() > 1 => {
            (with_setting(report, "The weights fitted at first. Bound what the server keeps of each request", Remedy::StopGrowth), true)
        }
        Cause::HeapGrowth(..) => {
            (with_setting(report, "The weights fitted at first. Find what each step keeps, and bound it", Remedy::ShrinkHeap), false)
        }
        _ if report.is_paged => (ADVICE_UNDER_PAGER.to_owned(), false),
        Cause::Reclaimer => (
            "Look for what drops them: the engine's own fadvise or madvise, or a reclaimer such as DAMON. `faultscope pin` holds them.".to_owned(),
            true,
        ),
        Cause::Shortage | Cause::Unknown => (
            "Run it under the pager, which re-reads only what does not fit: `faultscope pin -- COMMAND`, or --pin auto in a trace.".to_owned(),
            false,
        ),
    };
    let growth = if let Cause::HeapGrowth(from, to) = cause { Some(to - from) } else { None };
    let finding = Finding::new("thrashing", message + ".", advice)
        .costing(cost_ns)
        .gaining(match cause {
            _ if is_cure => cost_ns,
            Cause::Shortage if !report.is_paged => gain_of_paging(report, phase, cost_ns),
            _ => None,
        })
        .with("reloaded_bytes", reloaded)
        .with("reloaded_bytes_per_token", each.filter(|_| row.tokens.is_some()))
        .with("heap_growth_bytes", growth)
        .with("stall_ns", counts.stall_ns)
        .with("storage_bytes_per_second", speed);
    Some(finding)
}

/// A sentence on a heavy wait for a CPU, if `cpu-starved` leaves that to the reading.
fn wait_for_loaders(row: &Row) -> Option<String> {
    let (account, loaded_bytes) = (&row.time_account, row.measures.counts.loaded_bytes?);
    let waited_ns = cpu_shortage::starved_ns(account)?;
    let is_heavy = is_share(waited_ns, account.own_ns(), burden::HEAVY_SHARE);
    (is_heavy && cpu_shortage::may_wait_for_loaders(account, loaded_bytes)).then(|| {
        let share = percent(waited_ns, account.busy_ns());
        format!(
            ". Reading that much takes CPUs too, and the engine waited for one {share} of its time"
        )
    })
}

/// The share of the bytes that `fit` expects the pager to spare. Its large requests are faster too,
/// by a factor that depends on the storage, so this errs low.
fn gain_of_paging(report: &Report, phase: &Phase, cost_ns: Option<u64>) -> Option<u64> {
    let fit = fit::predict(report, &[report.memory_limit_bytes?], None)
        .ok()
        .filter(|fit| fit.phase == phase.name)?;
    let paged = fit.points.first()?.pinned.reloaded_bytes_per_token?.expected as f64;
    let units = phase.row.tokens.unwrap_or(phase.row.steps) as f64;
    let spared = 1.0 - paged * units / phase.row.measures.counts.reloaded_bytes? as f64;
    (spared > 0.0).then_some((cost_ns? as f64 * spared) as u64)
}

pub fn is_due_to_low_memory(report: &Report) -> bool {
    diagnose(report).is_some_and(|(_, cause)| cause == Cause::Shortage)
}

pub fn is_by_own_reads(report: &Report) -> bool {
    diagnose(report).is_some_and(|(_, cause)| cause == Cause::OwnReads)
}

impl Cause {
    /// By the readings of the machine's memory, and of the cgroup's if it has a limit.
    pub fn by_memory(
        system: Option<SystemMemory>,
        cgroup: Option<SystemMemory>,
        model_bytes: u64,
    ) -> Self {
        let is_short =
            |memory: SystemMemory| memory.free_bytes <= model_bytes.max(memory.total_bytes / 4);
        match system.into_iter().chain(cgroup).any(is_short) {
            true => Self::Shortage,
            false if system.is_none() => Self::Unknown,
            false => Self::Reclaimer,
        }
    }

    pub fn in_words(self) -> String {
        match self {
            Self::OwnReads => {
                "The engine streams its weights with direct reads of its own".to_owned()
            }
            Self::HeapGrowth(from, to) => format!(
                "The heap grew from {} to {}, and pushed the weights out",
                Bytes(from),
                Bytes(to)
            ),
            Self::Shortage => "The weights do not fit in memory".to_owned(),
            Self::Unknown => "The weights do not stay in memory".to_owned(),
            Self::Reclaimer => {
                "The weights are evicted though memory was not seen to be short".to_owned()
            }
        }
    }
}

/// The phase that thrashed most, and why.
fn diagnose(report: &Report) -> Option<(&Phase, Cause)> {
    let (total, counts) = (&report.total.row, &report.total.row.measures.counts);
    let model =
        report.model_bytes().or(counts.loaded_bytes?.checked_sub(counts.reloaded_bytes?))?.max(1);
    let need_bytes = model.saturating_add(total.heap_bytes().unwrap_or(0));
    let by_memory = match Cause::by_memory(total.system_memory, total.cgroup_memory, model) {
        _ if report.memory_limit_bytes.is_some_and(|limit| limit / 2 < need_bytes) => {
            Cause::Shortage
        }
        // A trace too old to have CPU times has no cgroup limit either, so one may have applied.
        Cause::Reclaimer if total.cpu_ns.is_none() => Cause::Unknown,
        cause => cause,
    };
    let thrashing = report.phases.iter().filter(|phase| {
        thrashes(report, phase, model, by_memory == Cause::Reclaimer) == Some(true)
    });
    let phase = thrashing.max_by_key(|phase| phase.row.measures.counts.reloaded_bytes)?;
    let most_read = phase.row.files.iter().max_by_key(|file| file.measures.counts.reloaded_bytes);
    let cause = match most_read.and_then(|file| report.files[file.index].access) {
        Some(Access::Direct) => Cause::OwnReads,
        _ => heap_growth(phase, model).map_or(by_memory, |(from, to)| Cause::HeapGrowth(from, to)),
    };
    Some((phase, cause))
}

fn thrashes(report: &Report, phase: &Phase, model_bytes: u64, has_room: bool) -> Option<bool> {
    let row = &phase.row;
    // Weights evicted between steps and reloaded once do not show that the model is too large.
    let in_total = report.total.row.measures.counts.reloaded_bytes?;
    let reloaded = row
        .measures
        .counts
        .reloaded_bytes?
        .min(in_total.saturating_sub(report.evicted_at_rest_bytes));
    let share = reloaded as f64 / model_bytes as f64;
    let is_much = share >= OF_MODEL.0 && share / row.steps.max(1) as f64 >= OF_MODEL.1;
    let is_costly = burden::storage_ns(row, reloaded)
        .is_some_and(|ns| is_share(ns, row.time_account.busy_ns(), STALLING_SHARE));
    // With memory to spare, a loader may drop what it has packed, and one eviction costs one reading.
    let is_loading = phase.role == PhaseRole::Loading && report.has_work();
    let has_too_few_steps =
        row.steps <= STREAK as u64 && (!has_room || (share >= 1.5 && !is_loading));
    Some((is_much || is_costly) && (has_too_few_steps || has_streak(phase)))
}

/// Whether consecutive steps re-read.
fn has_streak(phase: &Phase) -> bool {
    let mut streaks = phase.steps().scan(0, |streak, step| {
        let count = step.count();
        let rereads =
            step.counts.reloaded_bytes.is_some_and(|bytes| bytes / count >= MIN_STEP_BYTES);
        *streak = if rereads { *streak + count } else { 0 };
        Some(*streak)
    });
    streaks.any(|streak| streak >= STREAK as u64)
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
