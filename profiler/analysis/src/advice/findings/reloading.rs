//! A server loads a model that it has had before, and a request waits for that.

use std::collections::{BTreeMap, HashMap};

use faultscope_text::units::{Nanos, count};

use super::{
    burden::{NOTABLE_SHARE, is_share},
    remedies::{Remedy, with_setting},
};
use crate::measure::{Finding, Load, Report, file_name};

pub fn find(report: &Report) -> Option<Finding> {
    let repeats = repeats(report);
    let cost_ns: u64 =
        BTreeMap::from_iter(repeats.iter().map(|load| (load.start_ns, load.duration_ns)))
            .values()
            .sum();
    let longest = repeats.iter().max_by_key(|load| load.duration_ns)?;
    if !is_share(cost_ns, report.total.row.time_account.busy_ns(), NOTABLE_SHARE) {
        return None;
    }
    let mut names = Vec::from_iter(repeats.iter().map(|load| file_name(&load.path)));
    names.sort_unstable();
    names.dedup();
    let mut message = format!(
        "The engine loaded {} again, {} in all, which took {} and up to {} at a time.",
        if let [name] = names[..] { name.to_owned() } else { format!("{} models", names.len()) },
        count(repeats.len() as u64, "time"),
        Nanos(cost_ns),
        Nanos(longest.duration_ns),
    );
    if let waiting @ 1.. = report.requests.iter().filter(|request| request.load_ns > 0).count() {
        message += &format!(
            " Of {}, {waiting} waited for a load.",
            count(report.requests.len() as u64, "request")
        );
    }
    let advice = with_setting(report, "Keep each model loaded", Remedy::KeepLoaded);
    Some(
        Finding::new("reloading", message, advice)
            .costing(cost_ns)
            .gaining(cost_ns)
            .with("loads", repeats.len() as u64),
    )
}

/// The loads of a model that had been loaded before, with work in between.
fn repeats(report: &Report) -> Vec<&Load> {
    let mut work_ns = Vec::from_iter(
        report.working_phases().flat_map(|phase| &phase.spans).map(|span| span.start_ns),
    );
    work_ns.sort_unstable();
    let mut last_loads = HashMap::new();
    let again = report.loads.iter().filter(|load| {
        let spans_before = work_ns.partition_point(|&start_ns| start_ns < load.start_ns);
        last_loads.insert(&load.path, spans_before).is_some_and(|before| before < spans_before)
    });
    again.collect()
}
