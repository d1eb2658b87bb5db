//! The current finding, in a sentence. It reuses the ids of the report's findings where they apply.

use faultscope_engines::name;
use faultscope_text::units::{Bytes, Nanos};

use super::{
    frame::{Finding, Process},
    history::History,
};
use crate::{advice::remedy_for_eviction, measure::running::Totals};

/// It is thrashing when this many seconds in a row have both re-reads and evictions.
const STREAK: usize = 3;
const MIN_MOVED_BYTES: u64 = 1 << 20;
const MANY_SWAP_FAULTS_PER_SECOND: f64 = 20.0;
/// Missing weights are worth mentioning from size / this of the mapped models.
const NOTABLE_DIVISOR: u64 = 10;
const NOTABLE_STALL: f64 = 0.05;

pub fn of(process: &Process, totals: &Totals, history: &History) -> Finding {
    let rules = [thrashing, swapping, evicted, loading];
    let (id, message) = rules
        .iter()
        .find_map(|rule| rule(process, totals, history))
        .unwrap_or_else(|| calm(process, totals));
    Finding { id: id.to_owned(), message }
}

type Verdict = (&'static str, String);

fn thrashing(process: &Process, _: &Totals, history: &History) -> Option<Verdict> {
    let ticks =
        Vec::from_iter(history.ticks.iter().rev().take(STREAK + 1).map(|tick| tick.counters));
    let churns = ticks.windows(2).filter(|pair| {
        let moved = (pair[0].reloaded_bytes - pair[1].reloaded_bytes)
            .min(pair[0].evicted_bytes - pair[1].evicted_bytes);
        moved >= MIN_MOVED_BYTES
    });
    let rate = process.reloaded_bytes_per_second.filter(|_| churns.count() == STREAK)?;
    Some((
        "thrashing",
        format!(
            "The weights do not stay in memory: it re-reads {}/s{}. Give it more memory, or try `sudo faultscope pin --pid {}`.",
            Bytes(rate as u64),
            waiting(process),
            process.pid
        ),
    ))
}

fn swapping(_: &Process, _: &Totals, history: &History) -> Option<Verdict> {
    let rate = history
        .rate(|tick| tick.swap_faults as f64)
        .filter(|&rate| rate >= MANY_SWAP_FAULTS_PER_SECOND)?;
    Some((
        "swapping",
        format!("Its own memory is coming back from swap, {rate:.0} faults a second."),
    ))
}

fn evicted(process: &Process, totals: &Totals, history: &History) -> Option<Verdict> {
    let mapped = totals.files.iter().filter(|file| file.is_mapped);
    let least_bytes = (mapped.clone().map(|file| file.size_bytes).sum::<u64>() / NOTABLE_DIVISOR)
        .max(MIN_MOVED_BYTES);
    let missing: u64 =
        mapped.map(|file| Some(file.size_bytes - file.cached_bytes?)).sum::<Option<u64>>()?;
    let eviction = totals.last_eviction.as_ref().filter(|eviction| eviction.bytes >= least_bytes);
    let payer = totals.requests.last().filter(|request| request.loaded_bytes >= Some(least_bytes));
    let is_resting =
        process.phase.as_deref().is_none_or(|phase| phase == name::IDLE) && !is_loading(process);
    let outcome = if missing >= least_bytes && is_resting && !history.has_worked_since_eviction {
        // With no phases and no eviction seen, the missing weights may simply be unused.
        process.phase.as_ref().map(drop).or(eviction.map(drop))?;
        format!("Its next request may wait for {}.", Bytes(missing))
    } else {
        let request = payer.filter(|_| eviction.is_none_or(|eviction| eviction.at_rest))?;
        let stall =
            request.stall_ns.map_or(String::new(), |ns| format!(", and waited {}", Nanos(ns)));
        format!("Request {} loaded {}{stall}.", request.id, Bytes(request.loaded_bytes?))
    };
    let cause = eviction
        .map_or("The weights were not all in memory".to_owned(), |eviction| eviction.in_words());
    let remedy = remedy_for_eviction(eviction).replace("PID", &process.pid.to_string());
    Some(("evicted", format!("{cause}. {outcome} {remedy}")))
}

fn loading(process: &Process, _: &Totals, _: &History) -> Option<Verdict> {
    let rate = process.loaded_bytes_per_second.filter(|_| is_loading(process))?;
    Some((
        "loading",
        format!("The weights are being loaded at {}/s{}.", Bytes(rate as u64), waiting(process)),
    ))
}

fn calm(process: &Process, totals: &Totals) -> Verdict {
    let waiting_for_request = || ("idle", "It is waiting for a request.".to_owned());
    match (&totals.no_loads, process.unmeasured.get("phase"), process.phase.as_deref()) {
        (Some(reason), ..) => ("inconclusive", format!("Loading is not seen: {reason}.")),
        _ if totals.scanned_steps.is_some_and(|(_, rate)| rate == 0.0) => waiting_for_request(),
        (_, Some(reason), _) if totals.scanned_steps.is_none() => {
            ("inconclusive", format!("Nothing is being loaded, but {reason}."))
        }
        (.., Some(name::IDLE)) if totals.scanned_steps.is_none() => waiting_for_request(),
        _ if process.steps_per_second > Some(0.0) && process.stall_share < Some(NOTABLE_STALL) => {
            ("healthy", "It is working, and does not wait for its weights.".to_owned())
        }
        _ => (
            "inconclusive",
            "Little is being loaded, and no step has begun in the last seconds.".to_owned(),
        ),
    }
}

fn is_loading(process: &Process) -> bool {
    process.loaded_bytes_per_second >= Some(MIN_MOVED_BYTES as f64)
}

fn waiting(process: &Process) -> String {
    process
        .stall_share
        .map_or(String::new(), |share| format!(", and waits {:.0}% of the time", 100.0 * share))
}
