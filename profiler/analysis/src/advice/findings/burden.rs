//! When a cost is large enough to be a finding.

use crate::measure::{Report, Request, Row, TimeAccount};

/// Nobody notices less than this, and in so short a time any share can be chance.
pub const NOTICEABLE_NS: u64 = 200_000_000;
/// A cause must take this share of the time of a phase, or of the slow requests.
pub const HEAVY_SHARE: f64 = 0.3;
/// And that must be this share of all the work.
pub const NOTABLE_SHARE: f64 = 0.1;
/// A server's slow requests are the slowest 1 / this.
const SLOW_DIVISOR: usize = 10;
pub const MIN_REQUESTS: usize = 3;

/// A part of the work, with its account.
pub struct Stretch {
    /// As it follows "In".
    pub name: String,
    pub account: TimeAccount,
}

pub fn is_share(cost_ns: u64, whole_ns: u64, share: f64) -> bool {
    cost_ns >= NOTICEABLE_NS && cost_ns as f64 >= share * whole_ns as f64
}

/// The working phase on which a cause weighs most, or else the slow requests, if it is heavy there.
pub fn heaviest(report: &Report, cost_ns: fn(&TimeAccount) -> Option<u64>) -> Option<Stretch> {
    let work = report.work_account();
    let is_heavy = |account: &TimeAccount| {
        cost_ns(account).is_some_and(|ns| ns as f64 > HEAVY_SHARE * account.own_ns() as f64)
    };
    let phases =
        report.working_phases().map(|phase| (phase.name.as_str(), &phase.row.time_account));
    let heavy = phases
        .chain((!report.has_work()).then_some(("the run", &work)))
        .filter(|(_, account)| is_heavy(account));
    let phase = heavy.max_by_key(|(_, account)| cost_ns(account));
    let phase = phase
        .filter(|_| cost_ns(&work).is_some_and(|ns| is_share(ns, work.own_ns(), NOTABLE_SHARE)));
    let phase =
        phase.map(|(name, account)| Stretch { name: name.to_owned(), account: account.clone() });
    phase.or_else(|| {
        slow_requests(report)
            .filter(|slow| is_heavy(&slow.account) && cost_ns(&slow.account) >= Some(NOTICEABLE_NS))
    })
}

/// Slowest first: by the time to the first token or, without one, by the whole time.
pub fn by_slowness(report: &Report) -> Vec<&Request> {
    let mut requests = Vec::from_iter(&report.requests);
    requests.sort_by_key(|own| {
        std::cmp::Reverse(own.time_to_first_token_ns.unwrap_or(own.duration_ns))
    });
    requests
}

/// A request's load has findings of its own.
fn slow_requests(report: &Report) -> Option<Stretch> {
    let mut slow = by_slowness(report);
    slow.retain(|request| request.load_ns == 0);
    let all = Some(slow.len()).filter(|&count| count >= MIN_REQUESTS)?;
    slow.truncate(all.div_ceil(SLOW_DIVISOR));
    let name = match slow[..] {
        [only] => format!("request {}, the slowest of {all}", only.id),
        _ => format!("the slowest {} of {all} requests", slow.len()),
    };
    Some(Stretch { name, account: slow.iter().map(|request| &request.time_account).sum() })
}

/// The part of a row's waiting for storage that was for these of the bytes that it loaded.
pub fn storage_ns(row: &Row, bytes: u64) -> Option<u64> {
    let (waited_ns, loaded) = row.time_account.storage_ns.zip(row.measures.counts.loaded_bytes)?;
    Some((waited_ns as f64 * bytes.min(loaded) as f64 / loaded.max(1) as f64) as u64)
}

/// The time that all phases waited for bytes that they had had before.
pub fn rereading_ns(report: &Report) -> Option<u64> {
    let each = report
        .phases
        .iter()
        .filter_map(|phase| storage_ns(&phase.row, phase.row.measures.counts.reloaded_bytes?));
    each.reduce(u64::saturating_add)
}

pub fn percent(part_ns: u64, whole_ns: u64) -> String {
    format!("{:.0}%", 100.0 * part_ns as f64 / whole_ns.max(1) as f64)
}
