//! How fast the run was, how much RAM it needs, and where each phase's time went.

use faultscope_analysis::{Finding, Part, Report, TimeAccount, advice::fit};
use faultscope_engines::name;
use faultscope_phases::PhaseRole;
use faultscope_text::units::{Bytes, Nanos, significant};

use super::grid::{Cells, NOT_MEASURED};

/// A part is listed if it has this share of some row's time.
const NOTABLE_SHARE: f64 = 0.01;
/// Fewer steps than this have no rate worth giving.
const MIN_STEPS: u64 = 4;

/// After these findings, the run does not show what the engine needs.
const UNSURE: [&str; 3] = ["inconclusive", "phases-missing", "read-failed"];

/// The time to the first token, and each working phase's rate.
pub fn speed(report: &Report) -> Option<String> {
    let mut firsts =
        Vec::from_iter(report.requests.iter().filter_map(|request| request.time_to_first_token_ns));
    firsts.sort_unstable();
    let of_launch = report.time_to_first_token_ns.map(|ns| {
        let before = report
            .phases
            .iter()
            .filter(|phase| phase.role != PhaseRole::Working && phase.start_ns < ns);
        let held_ns =
            Some(before.map(|phase| phase.row.held_ns).sum()).filter(|&held_ns| held_ns > ns / 10);
        let held = held_ns
            .map(|held_ns| format!(", of which faultscope held the engine for {}", Nanos(held_ns)));
        format!("The first token came {} after the launch{}.", Nanos(ns), held.unwrap_or_default())
    });
    let of_requests = match firsts[..] {
        [only] if of_launch.is_none() => {
            Some(format!("The request's first token came after {}.", Nanos(only)))
        }
        [_, .., last] => Some(format!(
            "Of {} requests, the median gave its first token after {}, and the slowest after {}.",
            firsts.len(),
            Nanos(firsts[(firsts.len() - 1) / 2]),
            Nanos(last)
        )),
        _ => None,
    };
    let rates = report.working_phases().filter_map(|phase| {
        let busy_ns: u64 =
            phase.steps().filter(|step| !step.unawaited).map(|step| step.duration_ns).sum();
        let is_timed = busy_ns > 0
            && phase.row.counted_steps >= Some(MIN_STEPS)
            && phase.steps().all(|step| !step.unawaited);
        let steps = is_timed.then(|| (phase.row.steps as f64 * 1e9 / busy_ns as f64, "steps"));
        let (rate, unit) = phase.row.tokens_per_second.map(|rate| (rate, "tokens")).or(steps)?;
        Some(format!("{} {unit} a second in {}", significant(rate), phase.name))
    });
    let rates = Vec::from_iter(rates.take(4));
    let rates = (!rates.is_empty()).then(|| format!("It ran at {}.", rates.join(", and ")));
    let sentences = Vec::from_iter([of_launch, of_requests, rates].into_iter().flatten());
    (!sentences.is_empty()).then(|| sentences.join(" "))
}

/// What `fit` would say first.
pub fn ram(report: &Report) -> Option<String> {
    let is_unsure = report.findings.first().is_none_or(|first| UNSURE.contains(&first.id));
    let fit = fit::predict(report, &[u64::MAX], None).ok().filter(|_| !is_unsure)?;
    let bound = if fit.is_lower_bound { "more than" } else { "about" };
    let work = match fit.context_tokens {
        Some(tokens) => format!("for a full context of {tokens} tokens"),
        None => "for this work".to_owned(),
    };
    let limit =
        report.memory_limit_bytes.map(|bytes| format!(", and was limited to {}", Bytes(bytes)));
    Some(format!(
        "It needs {bound} {} of RAM {work}{}.",
        Bytes(fit.ram_needed_bytes),
        limit.unwrap_or_default()
    ))
}

/// A finding's advice, with what it is expected to gain.
pub fn advice(report: &Report, finding: &Finding) -> String {
    let busy_ns = report.total.row.time_account.busy_ns();
    let gain = finding.gain_ns.filter(|&ns| ns > busy_ns / 100);
    let gain = gain.map(|ns| {
        format!(" That should save about {} of this run's {}.", Nanos(ns), Nanos(busy_ns))
    });
    finding.advice.clone() + &gain.unwrap_or_default()
}

/// The parts of the time account as shares of the busy time, with a row for each phase.
pub fn time(report: &Report) -> Cells {
    let rows = Vec::from_iter(
        report
            .rows()
            .skip(usize::from(report.phases.len() == 1))
            .filter(|(name, row)| *name != name::IDLE && row.time_account.busy_ns() > 0),
    );
    let share = |account: &TimeAccount, place: usize| {
        Some(account.parts()[place].1? as f64 / account.busy_ns().max(1) as f64)
    };
    let total = &report.total.row.time_account;
    let is_notable = |&place: &usize| {
        total.parts()[place].0 != Part::Idle
            && rows.iter().any(|(_, row)| share(&row.time_account, place) >= Some(NOTABLE_SHARE))
    };
    let places = Vec::from_iter((0..total.parts().len()).filter(is_notable));
    let cells = rows.iter().map(|(name, row)| {
        let shares = places.iter().map(|&place| {
            share(&row.time_account, place)
                .map_or(NOT_MEASURED.to_owned(), |share| format!("{:.0}%", 100.0 * share))
        });
        let limit = serde_json::to_value(row.limited_by)
            .ok()
            .and_then(|name| Some(name.as_str()?.to_owned()));
        [(*name).to_owned(), Nanos(row.time_account.busy_ns()).to_string()]
            .into_iter()
            .chain(shares)
            .chain([limit.unwrap_or(NOT_MEASURED.to_owned())])
            .collect()
    });
    let headings = places.iter().map(|&place| heading(total.parts()[place].0));
    let is_measured = total.storage_ns.or(total.cpu_wait_ns).is_some();
    Cells {
        headings: ["time by\nphase", "\ntime"]
            .into_iter()
            .chain(headings)
            .chain(["limited\nby"])
            .collect(),
        rows: cells.filter(|_| is_measured).collect(),
    }
}

fn heading(part: Part) -> &'static str {
    match part {
        Part::Storage => "\nstorage",
        Part::Swap => "\nswap",
        Part::CpuWait => "CPU\nwait",
        Part::Quota => "CPU\nquota",
        Part::Device => "\nGPU",
        Part::Faults => "\nfaults",
        Part::Weights => "on\nweights",
        Part::OtherCompute => "other\ncompute",
        Part::Held => "\nheld",
        Part::Idle => "\nidle",
        Part::Unexplained => "not\nknown",
    }
}
