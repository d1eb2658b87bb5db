//! The current finding: the costliest cause in the last seconds' account, by the report's own rules.

use faultscope_engines::{Engines, name};
use faultscope_text::units::{Bytes, Nanos};

use super::{
    frame::{Finding, Process},
    history::History,
};
use crate::{
    advice::findings::{
        burden::{HEAVY_SHARE, Stretch, is_share, percent},
        cpu_shortage, evicted,
        remedies::Settings,
        thrashing::{ADVICE_UNDER_PAGER, Cause, STREAK},
    },
    measure::{Part, running::Totals},
};

const MIN_MOVED_BYTES: u64 = 1 << 20;
const MANY_SWAP_FAULTS_PER_SECOND: f64 = 20.0;
/// Missing weights are worth mentioning from size / this of the mapped models.
const NOTABLE_DIVISOR: u64 = 10;
const NOTABLE_STALL: f64 = 0.05;

pub fn of(process: &Process, totals: &Totals, history: &History) -> Finding {
    let account = history.account();
    let costly = [
        (account.storage_ns, thrashing(process, totals, history)),
        (account.swap_ns, swapping(history)),
        (account.quota_ns, cpu_shortage(Part::Quota, totals, history)),
        (account.cpu_wait_ns, cpu_shortage(Part::CpuWait, totals, history)),
    ];
    let found = costly.into_iter().filter_map(|(cost_ns, verdict)| Some((cost_ns, verdict?)));
    let (id, message) =
        (found.rev().max_by_key(|&(cost_ns, _)| cost_ns).map(|(_, verdict)| verdict))
            .or_else(|| evicted(process, totals, history))
            .or_else(|| loading(process))
            .unwrap_or_else(|| calm(process, totals));
    Finding { id: id.to_owned(), message }
}

type Verdict = (&'static str, String);

fn thrashing(process: &Process, totals: &Totals, history: &History) -> Option<Verdict> {
    let ticks =
        Vec::from_iter(history.ticks.iter().rev().take(STREAK + 1).map(|tick| tick.counters));
    let churns = ticks.windows(2).filter(|pair| {
        let moved = (pair[0].reloaded_bytes - pair[1].reloaded_bytes)
            .min(pair[0].evicted_bytes - pair[1].evicted_bytes);
        moved >= MIN_MOVED_BYTES
    });
    let rate = process.reloaded_bytes_per_second.filter(|_| churns.count() == STREAK)?;
    let model_bytes = totals.files.iter().map(|file| file.size_bytes).sum();
    let cause = Cause::by_memory(totals.system_memory, totals.cgroup_memory, model_bytes);
    let or_pin = format!("or try `sudo faultscope pin --pid {}`.", process.pid);
    let advice = match cause {
        _ if totals.is_paged => ADVICE_UNDER_PAGER.to_owned(),
        Cause::Reclaimer => format!("Find what drops them, {or_pin}"),
        _ => format!("Give it more memory, {or_pin}"),
    };
    let (cause, rate) = (cause.in_words(), Bytes(rate as u64));
    Some(("thrashing", format!("{cause}: it re-reads {rate}/s{}. {advice}", waiting(process))))
}

fn cpu_shortage(part: Part, totals: &Totals, history: &History) -> Option<Verdict> {
    let mut account = history.account();
    // A server that is asleep for no known reason is waiting for a request.
    account.unexplained_ns = 0;
    let cost_ns = match part {
        Part::Quota => account.quota_ns,
        _ if cpu_shortage::may_wait_for_loaders(&account, history.loaded_bytes()) => None,
        _ => cpu_shortage::starved_ns(&account),
    };
    let is_loading = matches!(totals.phase.as_deref(), Some(name::LOAD));
    cost_ns.filter(|&ns| is_share(ns, account.busy_ns(), HEAVY_SHARE) && !is_loading)?;
    let stretch = Stretch { name: "the last seconds".to_owned(), account };
    let settings = Settings {
        engines: &Engines::default(),
        engine: totals.engine.as_deref(),
        command: &[],
        known_options: None,
    };
    let finding = match part {
        Part::Quota => cpu_shortage::quota(&stretch, &stretch.account, totals.cpu_quota),
        _ => cpu_shortage::starved(&stretch, &stretch.account, settings),
    }?;
    Some((finding.id, format!("{} {}", finding.message, finding.advice)))
}

fn swapping(history: &History) -> Option<Verdict> {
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
    let remedy = evicted::remedy(eviction).replace("PID", &process.pid.to_string());
    Some(("evicted", format!("{cause}. {outcome} {remedy}")))
}

fn loading(process: &Process) -> Option<Verdict> {
    let rate = process.loaded_bytes_per_second.filter(|_| is_loading(process))?;
    Some((
        "loading",
        format!("It loads its weights at {}/s{}.", Bytes(rate as u64), waiting(process)),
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
            let account = &process.time_account;
            let mut message = "It does not wait for its weights".to_owned();
            message.extend(account.other_compute_ns.map(|_| {
                format!(
                    ", and computes for {} of the time",
                    percent(account.computing_ns(), account.busy_ns())
                )
            }));
            ("healthy", message + ".")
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
    process.stall_share.map_or(String::new(), |share| {
        format!(", and waits for them {:.0}% of the time", 100.0 * share)
    })
}
