//! The start keeps a person waiting.

use faultscope_engines::name;
use faultscope_phases::PhaseRole;
use faultscope_text::units::{Bytes, Nanos};

use super::{
    MIB,
    burden::{NOTABLE_SHARE, is_share},
    cache_rebuilt, evicted, reloading,
    remedies::{self, Remedy, with_setting},
    slow_filesystem, small_requests, thrashing, weights_copied,
};
use crate::measure::{Finding, Pattern, Phase, Report, Row, TimeAccount};

/// A person notices a load from this time on.
const SLOW_NS: u64 = 3_000_000_000;
/// Every warm start of some engines has a little time that could be avoided.
const WARM_AVOIDABLE_NS: u64 = 500_000_000;
/// The avoidable time must be this share of the time to the first token.
const AVOIDABLE_SHARE: f64 = 0.4;

pub fn find(report: &Report) -> Option<Finding> {
    let at_work = || report.phases.iter().find_map(|phase| during_work(report, phase));
    let finding = in_its_phase(report)
        .or_else(|| at_work().filter(|_| evicted::find(report).is_none()))
        .or_else(|| before_first_token(report))?;
    // The part that has a more exact name does not count twice.
    let named = [reloading::find, slow_filesystem::find, cache_rebuilt::find]
        .map(|rule| rule(report)?.cost_ns);
    let cost_ns = finding.cost_ns?.saturating_sub(named.into_iter().flatten().sum());
    let gain_ns = finding.gain_ns.map(|ns| ns.min(cost_ns));
    let is_notable = is_share(cost_ns, report.total.row.time_account.busy_ns(), NOTABLE_SHARE);
    (is_notable && named[0].is_none()).then(|| finding.costing(cost_ns).gaining(gain_ns))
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
        // Without a model, sudo would not help.
        (!report.files.is_empty()).then(|| Finding::new("slow-load", message, advice))
    };
    Some(
        by_cause(report, load, time_ns)
            .or_else(unsplit)?
            .costing(time_ns)
            .with("duration_ns", time_ns),
    )
}

/// An engine that maps without populating loads each weight when it first computes with it.
fn during_work(report: &Report, phase: &Phase) -> Option<Finding> {
    let measures = &phase.row.measures;
    let (storage_ns, loaded) = (phase.row.time_account.storage_ns?, measures.counts.loaded_bytes?);
    let is_first_load =
        measures.pattern != Some(Pattern::Resident) && measures.counts.reloaded_bytes? < loaded / 2;
    (storage_ns >= SLOW_NS && is_first_load).then(|| {
        let message = format!(
            "The model was loaded during {}, which waited {} of its {} for {} from storage.",
            phase.name,
            Nanos(storage_ns),
            Nanos(phase.row.duration_ns),
            Bytes(loaded),
        );
        of_storage(report, &phase.row, message, storage_ns)
            .costing(storage_ns)
            .with("duration_ns", phase.row.duration_ns)
    })
}

/// A short run's answer may wait longer for its start than for its prompt.
fn before_first_token(report: &Report) -> Option<Finding> {
    let first_ns =
        report.time_to_first_token_ns.filter(|_| !thrashing::is_due_to_low_memory(report))?;
    let of_role = |role| {
        report
            .phases
            .iter()
            .filter(move |phase| phase.role == role)
            .map(|phase| &phase.row.time_account)
    };
    let start: TimeAccount = of_role(PhaseRole::Loading).chain(of_role(PhaseRole::Warming)).sum();
    let warmup_ns: u64 = of_role(PhaseRole::Warming).map(TimeAccount::computing_ns).sum();
    let (storage_ns, trial_ns) =
        (start.storage_ns?, report.loads.first().map_or(0, |load| load.trial_ns));
    let shortcut = remedies::setting(report, Remedy::StartSooner);
    let skippable_ns = if shortcut.is_some() { warmup_ns + trial_ns } else { 0 };
    let cost_ns = (storage_ns + skippable_ns).min(start.busy_ns());
    let is_cold = report.loads.first().is_some_and(|load| load.loaded_bytes > Some(MIB));
    let own_ns = first_ns.saturating_sub(start.held_ns);
    if !(is_cold || cost_ns >= WARM_AVOIDABLE_NS) || !is_share(cost_ns, own_ns, AVOIDABLE_SHARE) {
        return None;
    }
    let parts = [
        (storage_ns, "waiting for storage"),
        (warmup_ns, "computing a warm-up"),
        (trial_ns, "in a trial load"),
    ];
    let parts = Vec::from_iter(
        parts
            .iter()
            .filter(|(ns, _)| *ns > first_ns / 100)
            .map(|(ns, what)| format!("{} {what}", Nanos(*ns))),
    );
    let message =
        format!("The first token came after {}, with {}.", Nanos(first_ns), parts.join(", "));
    let finding = match shortcut.filter(|_| skippable_ns > storage_ns) {
        Some(setting) => {
            Finding::new("slow-load", message, format!("For one answer, start at once: {setting}."))
                .gaining(skippable_ns)
        }
        None => of_storage(report, &report.total.row, message, storage_ns),
    };
    Some(
        finding
            .costing(cost_ns)
            .with("duration_ns", first_ns)
            .with("warmup_ns", warmup_ns)
            .with("trial_ns", trial_ns),
    )
}

fn by_cause(report: &Report, load: &Row, time_ns: u64) -> Option<Finding> {
    let account = &load.time_account;
    let (storage_ns, faults_ns, loaded) =
        (account.storage_ns?, account.fault_ns?, load.measures.counts.loaded_bytes?);
    let waiting_ns = account.cpu_wait_ns.unwrap_or(0) + account.quota_ns.unwrap_or(0);
    let other_ns = time_ns.saturating_sub(storage_ns + faults_ns + waiting_ns);
    // Where CPU time was measured, what it does not explain is not the engine's own work.
    let unknown_ns = account.other_compute_ns.map_or(0, |_| account.unexplained_ns.min(other_ns));
    let other_ns = other_ns - unknown_ns;
    let most_ns = storage_ns.max(faults_ns).max(waiting_ns).max(other_ns);
    let parts = [
        (storage_ns, format!("waiting for {} from storage", Bytes(loaded))),
        (faults_ns, "handling faults".to_owned()),
        (waiting_ns, "waiting for a CPU".to_owned()),
        (other_ns, "of the engine's own work".to_owned()),
        (unknown_ns, "unexplained".to_owned()),
    ];
    let parts = parts
        .iter()
        .filter(|(ns, _)| *ns > time_ns / 100)
        .map(|(ns, what)| format!("{} {what}", Nanos(*ns)));
    let message = format!("Loading took {}: {}.", Nanos(time_ns), Vec::from_iter(parts).join(", "));
    let advised = |advice: String| Finding::new("slow-load", message.clone(), advice);
    let finding = match most_ns {
        most if unknown_ns > most => advised(
            "Storage is not the cause. The engine slept, or without root was stopped at its system calls; with sudo, `strace -r` shows what it waits for."
                .to_owned(),
        ),
        most if most == storage_ns => of_storage(report, load, message.clone(), storage_ns),
        most if most == faults_ns => advised(with_setting(
            report,
            "Take fewer faults, by MAP_POPULATE or by reading the file",
            Remedy::StopMapping,
        )),
        most if most == waiting_ns => {
            advised("Storage is not the cause: give it more CPUs while it loads.".to_owned())
        }
        _ if weights_copied::bytes(report).is_some() => advised(with_setting(
            report,
            "Storage is not the cause; spare it the copying of weights",
            Remedy::StopCopying,
        )),
        _ => advised("Storage is not the cause: profile the load with `perf record`.".to_owned()),
    };
    Some(
        finding
            .with("storage_ns", storage_ns)
            .with("fault_handling_ns", faults_ns)
            .with("other_ns", other_ns + unknown_ns),
    )
}

/// For a load that mostly waited for storage.
fn of_storage(report: &Report, row: &Row, message: String, storage_ns: u64) -> Finding {
    let Some(bytes_each) = small_requests::bytes_each(report, &row.measures.counts) else {
        let ahead_ns = gain_of_reading_ahead(report, row, storage_ns);
        let advice = match ahead_ns {
            Some(_) => format!(
                "Start it with `faultscope pin -- COMMAND`, which reads the model while the engine starts. Keeping it cached, with `sudo faultscope pin --model FILE`, would save all {}.",
                Nanos(storage_ns)
            ),
            None => "Keep the model cached between runs with `sudo faultscope pin --model FILE`, or put it on faster storage.".to_owned(),
        };
        return Finding::new("slow-load", message, advice)
            .gaining(ahead_ns.unwrap_or(storage_ns))
            .with("storage_ns", storage_ns);
    };
    let (cause, advice) = small_requests::explain(report, bytes_each);
    Finding::new("slow-load", format!("{message} {cause}"), advice)
        .with("storage_ns", storage_ns)
        .with("bytes_per_request", bytes_each)
}

/// The pager reads while the engine does its own starting, and at the storage's rate for large
/// requests, if that was measured. `None` if it ran already, or cannot serve this engine.
fn gain_of_reading_ahead(report: &Report, row: &Row, storage_ns: u64) -> Option<u64> {
    if report.is_paged || report.began_late() || remedies::is_in_use(report, Remedy::BypassCache) {
        return None;
    }
    let bulk = report.calibration.as_ref().map(|own| own.bulk_bytes_per_second.expected.max(1));
    let in_bulk = bulk.zip(row.measures.counts.loaded_bytes);
    let reading_ns =
        in_bulk.map_or(storage_ns, |(rate, bytes)| (bytes as f64 / rate as f64 * 1e9) as u64);
    // The rest of `load` may come after the reading, as repacking does.
    let before_ns =
        report.phase(name::STARTUP).map_or(0, |phase| phase.row.time_account.computing_ns());
    let trial_ns = report.loads.first().map_or(0, |load| load.trial_ns);
    Some(storage_ns.saturating_sub(reading_ns.saturating_sub(before_ns + trial_ns)))
        .filter(|&ns| ns > 0)
}
