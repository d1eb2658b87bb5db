//! What limits a run in which nothing is wrong, and how near that limit it is.

use faultscope_engines::name;
use faultscope_text::units::Nanos;

use super::burden::{MIN_REQUESTS, NOTABLE_SHARE, by_slowness, percent};
use crate::measure::{Limit, Part, Report, Row, file_name};

/// An adapter is worth mentioning from this share of the CPU time on.
const ADAPTER_SHARE: f64 = 0.02;
const WHOLE: &str = "the run";

/// Sentences on the limit, and on what would lift it.
pub fn describe(report: &Report) -> (String, String) {
    let longest = report.working_phases().max_by_key(|phase| phase.row.time_account.busy_ns());
    let (name, row) = longest.map_or((WHOLE, &report.total.row), |phase| (&phase.name, &phase.row));
    let (mut text, mut remedy) = of_row(name, row);
    if let Some((adapter, share)) = adapter(report) {
        text += &format!(" Its adapter {adapter} takes {share} of the CPU time.");
        remedy = "Merge the adapter into the model's weights, to spare its arithmetic.".to_owned();
    }
    text.extend(slowest_request(report));
    let total = &report.total.row.time_account;
    if let Some(ns) =
        total.storage_ns.filter(|&ns| ns as f64 > NOTABLE_SHARE * total.busy_ns() as f64)
    {
        remedy += &format!(" A warm run is spared up to {} of waiting for storage.", Nanos(ns));
    }
    (text, remedy)
}

fn of_row(name: &str, row: &Row) -> (String, String) {
    let account = &row.time_account;
    let subject =
        if name == WHOLE { "The run".to_owned() } else { format!("The longest phase, {name},") };
    let spending = |part: Part, ns: Option<u64>| {
        format!(
            "{subject} spends {} of its time {}.",
            percent(ns.unwrap_or(0), account.busy_ns()),
            part.in_words()
        )
    };
    let of_memory = row
        .memory_use
        .as_ref()
        .map(|own| format!("{:.0}% of memory's speed", 100.0 * own.share.min(1.0)));
    let computing = format!(
        "{subject} computes for {} of its time",
        percent(account.computing_ns(), account.busy_ns())
    );
    // A batch uses each weight several times, so arithmetic limits it long before memory does.
    let is_batched = row.tokens > Some(row.steps + row.steps / 10);
    let (text, remedy) = match (row.limited_by, of_memory) {
        (Some(Limit::MemorySpeed), Some(speed)) => (
            format!("{computing}, at {speed}."),
            "Only a smaller model or quantization helps much.",
        ),
        (Some(Limit::Compute), Some(speed)) if name == name::DECODE && !is_batched => (
            format!("{computing}, at {speed}."),
            "Memory could feed it faster, so look at the build and the threads.",
        ),
        (Some(Limit::Compute | Limit::MemorySpeed), _) => (
            format!("{computing}."),
            "Less input, a smaller model, more threads or a faster build would help.",
        ),
        (Some(Limit::Storage), _) => (
            spending(Part::Storage, account.storage_ns),
            "It loads the weights as it first uses them.",
        ),
        (Some(Limit::Swap), _) => {
            (spending(Part::Swap, account.swap_ns), "More memory would end that.")
        }
        (Some(Limit::CpuShare), _) => (
            spending(Part::CpuWait, account.cpu_wait_ns),
            "A longer run would show whether that lasts.",
        ),
        (Some(Limit::CpuQuota), _) => {
            (spending(Part::Quota, account.quota_ns), "A longer run would show whether that lasts.")
        }
        (Some(Limit::Device), _) => {
            (spending(Part::Device, account.device_ns), "The GPU's own profiler shows more.")
        }
        (Some(Limit::Faults), _) => (
            spending(Part::Faults, account.fault_ns),
            "Memory that is touched for the first time costs that.",
        ),
        (None, _) if account.storage_ns.is_none() => {
            ("Waits were not measured.".to_owned(), "Record it with sudo to see them.")
        }
        (None, _) => (
            format!("The trace does not show what limits {name}."),
            "Paging is not the limit. A longer run, recorded with sudo, may show what is.",
        ),
    };
    (text, remedy.to_owned())
}

/// Its name, and its share of the samples.
fn adapter(report: &Report) -> Option<(&str, String)> {
    let working_ns: u64 = report
        .working_phases()
        .filter_map(|phase| Some(phase.row.cpu_profile.as_ref()?.sampled_ns()))
        .sum();
    let (index, file) = report.files.iter().enumerate().find(|(_, file)| file.is_adapter)?;
    let rows =
        report.working_phases().flat_map(|phase| &phase.row.files).filter(|row| row.index == index);
    let own_ns: u64 = rows.map(|row| row.cpu_ns).sum();
    (own_ns as f64 > ADAPTER_SHARE * working_ns as f64)
        .then(|| (file_name(&file.path), percent(own_ns, working_ns)))
}

fn slowest_request(report: &Report) -> Option<String> {
    let requests = Some(by_slowness(report)).filter(|all| all.len() >= MIN_REQUESTS)?;
    let [slowest, usual] = [requests[0], requests[requests.len() / 2]];
    let (verb, slowest_ns, usual_ns) =
        match slowest.time_to_first_token_ns.zip(usual.time_to_first_token_ns) {
            Some((slowest_ns, usual_ns)) => ("gave its first token after", slowest_ns, usual_ns),
            None => ("took", slowest.duration_ns, usual.duration_ns),
        };
    if slowest_ns < usual_ns + usual_ns / 4 {
        return None;
    }
    let (part, _) = slowest.time_account.parts().into_iter().max_by_key(|&(_, ns)| ns)?;
    Some(format!(
        " Request {}, the slowest of {}, {verb} {} (the median is {}); its largest part was {}.",
        slowest.id,
        requests.len(),
        Nanos(slowest_ns),
        Nanos(usual_ns),
        part.in_words(),
    ))
}
