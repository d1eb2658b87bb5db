//! How much RAM a run needs, and what less would cost. See `docs/internals/fit.md`.

mod block_cache;
mod demand;
mod replay;
mod result;
#[cfg(test)]
mod tests;

use anyhow::{Result, anyhow};
use demand::Demand;
pub use result::*;

use faultscope_engines::name;
use faultscope_trace::Memory;

use crate::measure::{Context, Phase, Report, Row, Unmeasured};

/// The sizes to predict at, as shares of the RAM that is needed.
const DEFAULT_PERCENTS: [u64; 9] = [30, 40, 50, 60, 70, 80, 90, 95, 100];
const NO_STEPS: &str = "the trace has no phase whose steps or tokens were timed";
pub const NOT_CALIBRATED: &str = "the storage was not calibrated; record with `trace --calibrate`";

/// The longest context with which the run re-reads nothing in this much RAM.
pub fn longest_context(report: &Report, memory_bytes: u64) -> Option<u64> {
    Demand::of(report, report.main_row().1).ok()?.longest_context(memory_bytes)
}

/// Predicts at `sizes`, or else at shares of the RAM needed, for a context of `context_tokens` or
/// else the run's own. Fails if the trace cannot tell.
pub fn predict(report: &Report, sizes: &[u64], context_tokens: Option<u64>) -> Result<Fit> {
    let (name, row) = report.main_row();
    let mut demand = Demand::of(report, row)?;
    let context = report
        .context
        .as_ref()
        .ok_or(report.unmeasured.0.get("context").map_or("", String::as_str));
    if let Some(tokens) = context_tokens {
        context.map_err(|reason| anyhow!("its context is not known, since {reason}; trace it with that length, and leave out --context"))?;
        demand.context_tokens = Some(Context::rounded(tokens));
    }
    let context = context.map(|context| (context, demand.context_tokens.unwrap_or(context.tokens)));
    let ram_needed_bytes = demand.ram_needed();
    let mut sizes = match sizes {
        [] => DEFAULT_PERCENTS
            .map(|percent| (u128::from(ram_needed_bytes) * u128::from(percent) / 100) as u64)
            .to_vec(),
        given => given.to_vec(),
    };
    sizes.sort_unstable();
    sizes.dedup();
    let mut unmeasured = Unmeasured::default();
    Ok(Fit {
        schema_version: crate::measure::SCHEMA_VERSION,
        ram_needed_bytes,
        is_lower_bound: !report.complete || report.failure().is_some(),
        context_tokens: unmeasured.note("context_tokens", context.map(|(_, tokens)| tokens)),
        context_bytes: unmeasured
            .note("context_bytes", context.map(|(context, tokens)| context.bytes_for(tokens))),
        weights_in_use_bytes: demand.weights_bytes,
        other_memory_bytes: ram_needed_bytes - demand.weights_bytes,
        device_bytes: demand.device_bytes,
        peak_phase: report
            .memory_breakdown
            .as_ref()
            .filter(|_| demand.is_set_by_peak())
            .map(|memory| memory.peak_heap_phase.clone()),
        killed_at_bytes: None,
        phase: name.to_owned(),
        unit: if row.tokens.is_some() { "token" } else { "step" },
        calibration: unmeasured
            .note("calibration", report.calibration.clone().ok_or(NOT_CALIBRATED)),
        points: sizes.into_iter().map(|size| demand.at(size)).collect(),
        warnings: [demand.left_behind_warning(), demand.idle_weights_warning()]
            .into_iter()
            .flatten()
            .chain(warnings(report, row))
            .collect(),
        unmeasured,
    })
}

/// Measures the predicted figures in a real run at one point's memory size.
pub fn measure(run: &Report, phase: &str) -> Measured {
    let phase = match run.failure() {
        _ if run.killed_for_memory == Some(true) => Err("the run was killed for memory"),
        Some(_) => Err("the run failed"),
        None if run.steady_phase().is_none() => Err("the run has no steps; see --trace"),
        None => run.phase(phase).ok_or("the run did not reach the phase"),
    };
    let work = phase.and_then(|phase| Ok((phase, units(&phase.row).ok_or(NO_STEPS)?)));
    let reloaded = work.and_then(|(phase, units)| {
        Ok(phase.row.measures.counts.reloaded_bytes.ok_or("re-reading was not measured")? / units)
    });
    let rate = work.and_then(|(phase, units)| {
        Ok(units as f64 * 1e9 / working_ns(phase).ok_or(NO_STEPS)?.max(1) as f64)
    });
    let mut unmeasured = Unmeasured::default();
    Measured {
        reloaded_bytes_per_token: unmeasured.note("reloaded_bytes_per_token", reloaded),
        tokens_per_second: unmeasured.note("tokens_per_second", rate),
        unmeasured,
    }
}

/// The memory that the kernel cannot simply drop, as it can mapped weights.
pub fn unevictable_bytes(memory: Memory) -> u64 {
    let parts = [
        memory.anonymous_bytes,
        memory.swapped_bytes,
        memory.shared_bytes,
        memory.page_table_bytes,
        memory.device_bytes.unwrap_or(0),
    ];
    parts.into_iter().fold(0, u64::saturating_add)
}

fn units(row: &Row) -> Option<u64> {
    row.tokens.or(Some(row.steps)).filter(|&units| units > 0)
}

/// The time in the phase's steps. Unawaited ones count as the others' mean; `None` if all are.
fn working_ns(phase: &Phase) -> Option<u64> {
    if phase.row.steps == 0 {
        return Some(phase.row.duration_ns);
    }
    let timed = phase.steps().filter(|step| !step.unawaited);
    let count: u128 = timed.clone().map(|step| u128::from(step.count())).sum();
    let time_ns: u128 = timed.map(|step| u128::from(step.duration_ns)).sum();
    Some((time_ns * u128::from(phase.row.steps)).checked_div(count)? as u64)
}

fn warnings(report: &Report, row: &Row) -> Vec<String> {
    let has = |id| report.findings.iter().any(|finding| finding.id == id);
    let doubts = [
        (
            has("thrashing"),
            "this run was itself short of memory, so its speeds are rough; record one with ample memory",
        ),
        (
            report.context.is_none() && report.phase(name::PREFILL).is_some(),
            "the context and the batch are not known, so a longer prompt than this run's may need more",
        ),
        (
            report.bytes_in_ram_files() > 0,
            "a model lies in a RAM filesystem, so its whole size counts as other memory, mapped or not",
        ),
        (
            row.measures.is_lower_bound(),
            "part of the working set is unknown, so it may need more; try --working-set pages",
        ),
        (
            report.lacks_device_account() && report.gpu_shares_ram,
            "the GPU driver's account could not be read, so of its RAM only the weights that were seen to go there are counted, and it needs more; record with sudo",
        ),
        (
            report.lacks_device_account() && !report.gpu_shares_ram,
            "memory that the GPU holds is not counted, which is right only if it has memory of its own",
        ),
        (
            row.tensors.iter().any(|tensor| tensor.experts.is_some()) && report.routes.is_none(),
            "a token uses only some experts, so the re-reading is a rough upper bound; record with --experts",
        ),
        (
            report.calibration.as_ref().is_some_and(|storage| !storage.under_limit),
            "the storage was calibrated without a memory limit, so the speeds are too high; see `faultscope doctor`",
        ),
    ];
    doubts
        .into_iter()
        .filter(|(applies, _)| *applies)
        .map(|(_, text)| text.to_owned())
        .chain(report.device_outside_limit())
        .collect()
}
