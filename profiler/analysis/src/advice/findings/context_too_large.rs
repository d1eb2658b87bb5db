//! The context takes the memory that the weights need, and a shorter one would leave them room.

use faultscope_text::units::Bytes;

use super::{
    burden, killed,
    remedies::{Remedy, Settings},
    swapping, thrashing,
};
use crate::{
    advice::fit::{self, unevictable_bytes},
    measure::{Finding, Report},
};

pub fn find(report: &Report) -> Option<Finding> {
    let context = report.context.as_ref()?;
    let outcome = match () {
        // A server that has answered with this context was killed by something that grew.
        () if killed::find(report).is_some() && report.requests.len() > 1 => return None,
        () if killed::find(report).is_some() => "so the command was killed",
        () if swapping::find(report).is_some() => "so the engine is swapped",
        () if thrashing::is_due_to_low_memory(report) => "so the weights are re-read",
        () => return None,
    };
    let room_bytes = room_bytes(report)?;
    let tokens = fit::longest_context(report, room_bytes)?;
    if tokens >= context.tokens || Some(tokens) < context.used_tokens {
        return None;
    }
    let mut message = format!(
        "The context of {} tokens needs {}, and the engine can have {} for that and its weights, {outcome}.",
        context.tokens,
        Bytes(context.bytes),
        Bytes(room_bytes),
    );
    message.extend(
        context.used_tokens.map(|used| format!(" The longest request computed {used} of them.")),
    );
    let advice = format!("Up to {tokens} tokens fit beside the weights");
    let cost_ns = burden::rereading_ns(report)
        .map(|ns| ns + report.total.row.time_account.swap_ns.unwrap_or(0));
    let cost_ns = cost_ns.filter(|_| report.failure().is_none());
    let finding = Finding::new(
        "context-too-large",
        message,
        Settings::of(report).advise(&advice, Remedy::ShorterContext, Some(tokens)),
    );
    Some(
        finding
            .costing(cost_ns)
            .gaining(cost_ns)
            .with("context_bytes", context.bytes)
            .with("longest_context_tokens", tokens),
    )
}

/// The memory that the engine could have had.
fn room_bytes(report: &Report) -> Option<u64> {
    let total = &report.total.row;
    let own_bytes = unevictable_bytes(total.memory?).saturating_sub(total.memory?.swapped_bytes);
    let pools = total.cgroup_memory.into_iter().chain(total.system_memory);
    let rooms =
        pools.map(|pool| pool.available_bytes.saturating_add(own_bytes).min(pool.total_bytes));
    let of_machine = total.system_memory.map(|pool| pool.available_bytes.saturating_add(own_bytes));
    report
        .memory_limit_bytes
        .filter(|&limit| of_machine.is_none_or(|bytes| limit < bytes))
        .or(rooms.min())
}
