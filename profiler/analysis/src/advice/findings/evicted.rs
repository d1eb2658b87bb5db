//! The weights fit but were evicted, so inference had to load them again, or will have to.

use faultscope_engines::name;
use faultscope_phases::PhaseRole;
use faultscope_text::units::{Bytes, Nanos};

use super::{MIB, burden, thrashing, weights_copied};
use crate::measure::{Access, Eviction, EvictionCause, Finding, Report};

const MIN_BYTES: u64 = 8 * MIB;

pub fn find(report: &Report) -> Option<Finding> {
    let least_bytes = MIN_BYTES.max(report.model_bytes()? / 10);
    if thrashing::find(report).is_some() {
        return None;
    }
    during_the_trace(report, least_bytes).or_else(|| before_the_trace(report, least_bytes))
}

fn during_the_trace(report: &Report, least_bytes: u64) -> Option<Finding> {
    let largest = report.evictions.iter().max_by_key(|eviction| eviction.bytes)?;
    // A loader may drop what it has packed, and read some of that again.
    let is_forced = largest.cause.is_some_and(|cause| cause != EvictionCause::Target);
    let paying = report.phases.iter().filter(|phase| is_forced || phase.role == PhaseRole::Working);
    let reloaded: u64 = paying.filter_map(|phase| phase.row.measures.counts.reloaded_bytes).sum();
    let cost_ns = burden::rereading_ns(report).filter(|_| reloaded >= least_bytes);
    let outcome = match reloaded >= least_bytes {
        true => reload_cost(report, largest.start_ns, reloaded),
        false if report.evicted_at_rest_bytes >= least_bytes => pending_cost(report, least_bytes)?,
        false => return None,
    };
    let bursts = report.evictions.iter().filter(|other| other.bytes > largest.bytes / 4).count();
    let again = match bursts {
        2.. => format!(", in the largest of {bursts} such bursts"),
        _ => String::new(),
    };
    let message = format!("{}{again}. {outcome}", largest.in_words());
    let finding = Finding::new("evicted", message, remedy(Some(largest)))
        .costing(cost_ns)
        .gaining(cost_ns)
        .with("evicted_bytes", largest.bytes)
        .with("start_ns", largest.start_ns)
        .with("reloaded_bytes", reloaded);
    Some(finding)
}

fn before_the_trace(report: &Report, least_bytes: u64) -> Option<Finding> {
    let mapped = report.files.iter().filter(|file| file.access == Some(Access::Mmap));
    let missing: u64 = mapped
        .filter_map(|file| Some(file.size_bytes?.saturating_sub(file.cached_at_start_bytes?)))
        .sum();
    if !report.began_late()
        || report.cold == Some(true)
        || report.phase(name::LOAD).is_some()
        || missing < least_bytes
    {
        return None;
    }
    let loaded: u64 =
        report.working_phases().filter_map(|phase| phase.row.measures.counts.loaded_bytes).sum();
    let outcome = if loaded >= least_bytes {
        reload_cost(report, 0, loaded)
    } else {
        pending_cost(report, least_bytes)?
    };
    let message = format!(
        "{} of the mapped weights was not in memory when the trace began: evicted earlier, unless the \
         engine had never used it. {outcome}",
        Bytes(missing)
    );
    let cost_ns = report.work_account().storage_ns.filter(|_| loaded >= least_bytes);
    let finding = Finding::new("evicted", message, remedy(None)).costing(cost_ns).gaining(cost_ns);
    Some(finding.with("evicted_bytes", missing).with("loaded_bytes", loaded))
}

/// A sentence on the work that loaded the weights again, `bytes` in all.
fn reload_cost(report: &Report, since_ns: u64, bytes: u64) -> String {
    let later =
        report.requests.iter().filter(|request| request.start_ns + request.duration_ns >= since_ns);
    let paying = later
        .filter_map(|request| Some((request.loaded_bytes?, request)))
        .max_by_key(|(bytes, _)| *bytes);
    let Some((bytes @ 1.., request)) = paying else {
        return format!("The work that followed loaded {}.", Bytes(bytes));
    };
    let mut text = format!("Request {} paid for it: it loaded {}", request.id, Bytes(bytes));
    text +=
        &request.stall_ns.map_or(String::new(), |ns| format!(", waited {} for that", Nanos(ns)));
    text += &request
        .time_to_first_token_ns
        .map_or(String::new(), |ns| format!(", and gave its first token after {}", Nanos(ns)));
    text + "."
}

/// `None` unless the engine is still running, and has not worked since without the missing weights.
fn pending_cost(report: &Report, least_bytes: u64) -> Option<String> {
    let missing = report.model_bytes()?.saturating_sub(report.total.row.cached_bytes?);
    let is_running = report.exit_code.is_none() || report.ended_on_request;
    let maps_all = report.files.iter().all(|file| file.access == Some(Access::Mmap));
    let since_ns = report.evictions.last().map_or(0, |eviction| eviction.start_ns);
    let has_worked_since = report
        .working_phases()
        .flat_map(|phase| &phase.spans)
        .any(|span| span.start_ns >= since_ns);
    let may_need_them = maps_all && weights_copied::bytes(report).is_none() && !has_worked_since;
    (is_running && may_need_them && missing >= least_bytes).then(|| {
        format!(
            "Unless the engine computes from a copy, its next request will wait for up to {}.",
            Bytes(missing)
        )
    })
}

pub fn remedy(eviction: Option<&Eviction>) -> &'static str {
    match eviction.and_then(|eviction| eviction.cause) {
        Some(EvictionCause::CgroupLimit) => {
            "Raise the cgroup's limit, or move whatever else runs in it elsewhere."
        }
        Some(EvictionCause::Target) => {
            "Look for the engine's own fadvise or madvise, or for what it allocates between requests."
        }
        Some(EvictionCause::OtherProcess) => {
            "Keep that process from dropping or crowding the page cache, or lock the weights with \
             `sudo faultscope pin --pid PID`."
        }
        _ => {
            "Lock the weights with `sudo faultscope pin --pid PID`, or keep them with the cgroup's memory.min. Without root, `pin` only reads them back sooner."
        }
    }
}
