//! Taking prompts or pictures in is nearly all of the work.

use faultscope_engines::name;
use faultscope_text::units::{Nanos, count};

use super::burden::{MIN_REQUESTS, is_share, percent};
use crate::measure::{Finding, Report, TimeAccount};

/// Of the work's time.
const MOST: f64 = 0.5;
/// Of the work's computing.
const PREFILL_SHARE: f64 = 0.8;
/// The server's cache works if the usual prompt computes under 1 / this of the longest.
const CACHED_DIVISOR: u64 = 4;

pub fn find(report: &Report) -> Option<Finding> {
    let work = report.work_account();
    let work_ns = work.own_ns();
    // Any waiting in the phase has a finding of its own.
    let computing_ns =
        |account: &TimeAccount| account.computing_ns() + account.device_ns.unwrap_or(0);
    let computing = |phase: &str| {
        Some(computing_ns(&report.phase(phase)?.row.time_account))
            .filter(|&ns| is_share(ns, work_ns, MOST))
    };
    let of_work = |ns: u64| {
        format!("{} of the {} of work ({})", Nanos(ns), Nanos(work_ns), percent(ns, work_ns))
    };
    if let Some(cost_ns) = computing(name::IMAGE_ENCODE) {
        let pieces = count(report.phase(name::IMAGE_ENCODE)?.row.steps, "step");
        let message = format!("Encoding pictures took {}, in {pieces}.", of_work(cost_ns));
        let advice = "Send a smaller picture, which is cut into fewer pieces, or use a smaller encoder or a GPU.";
        return Some(Finding::new("slow-prompt", message, advice).costing(cost_ns));
    }
    // A request for an embedding is all prompt, whatever the client does.
    let answered = Vec::from_iter(
        report.requests.iter().filter(|request| request.time_to_first_token_ns.is_some()),
    );
    let cost_ns = computing(name::PREFILL).filter(|&ns| {
        answered.len() >= MIN_REQUESTS && is_share(ns, computing_ns(&work), PREFILL_SHARE)
    })?;
    let mut lengths = Vec::from_iter(answered.iter().filter_map(|request| request.prompt_tokens));
    lengths.sort_unstable();
    if lengths.last().is_some_and(|longest| lengths[lengths.len() / 2] < longest / CACHED_DIVISOR) {
        return None;
    }
    let fewest = lengths.first().copied();
    let mut message =
        format!("Prompts took {}, over {} requests.", of_work(cost_ns), answered.len());
    message.extend(
        fewest.map(|tokens| format!(" Each had to compute at least {}.", count(tokens, "token"))),
    );
    let advice = "A server computes only what follows the part that a prompt shares with an earlier one. Begin \
                  every prompt with the same text, and put what changes, such as the time, at its end.";
    Some(Finding::new("slow-prompt", message, advice).costing(cost_ns))
}
