//! How much RAM a run needs, and what less would cost. See `docs/memory.md`.

mod result;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result, bail};
pub use result::*;

use super::pin;
use crate::{
    analysis::{Access, Bound, Phase, Report, Row, Unmeasured},
    trace::{
        Memory,
        paging::{Calibration, Spread},
    },
};

/// Of the RAM that is needed.
const DEFAULT_PERCENTS: [u64; 9] = [30, 40, 50, 60, 70, 80, 90, 95, 100];
/// The kernel charges an index node of 576 bytes for every 64 cached pages.
const INDEX_BYTES_PER_PAGE: u64 = 9;
/// A twentieth is added, for readahead and because the kernel is erratic right at the cliff.
const MARGIN_PARTS: u64 = 20;
const NO_STEPS: &str = "the trace has no phase with steps or tokens";
const TOO_SMALL: &str = "the engine's own memory does not fit, so it would be killed or swapped";
pub const NOT_CALIBRATED: &str = "the storage was not calibrated; record with `trace --calibrate`";

/// What a run asks of the device.
struct Demand<'a> {
    weights_bytes: u64,
    other_bytes: u64,
    /// The most that could not be evicted, in any phase.
    peak_other_bytes: u64,
    /// Passes over the weights, and seconds without stalls, for one token.
    pace: Option<(f64, f64)>,
    calibration: Option<&'a Calibration>,
}

/// With no `sizes`, at shares of what is needed. An error says why the trace allows no prediction.
pub fn predict(report: &Report, sizes: &[u64]) -> Result<Fit> {
    let (name, row) =
        report.steady_phase().map_or(("total", &report.total.row), |it| (&it.name, &it.row));
    let demand = Demand::of(report, row)?;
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
        ram_needed_bytes,
        weights_in_use_bytes: demand.weights_bytes,
        other_memory_bytes: ram_needed_bytes - demand.weights_bytes,
        phase: name.to_owned(),
        unit: if row.tokens.is_some() { "token" } else { "step" },
        calibration: unmeasured
            .note("calibration", report.calibration.clone().ok_or(NOT_CALIBRATED)),
        points: sizes.into_iter().map(|size| demand.at(size)).collect(),
        warnings: warnings(report, row),
        unmeasured,
    })
}

/// The same figures of a run that was made at a point's size.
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
    let rate = work.map(|(phase, units)| units as f64 * 1e9 / working_ns(phase).max(1) as f64);
    let mut unmeasured = Unmeasured::default();
    Measured {
        reloaded_bytes_per_token: unmeasured.note("reloaded_bytes_per_token", reloaded),
        tokens_per_second: unmeasured.note("tokens_per_second", rate),
        unmeasured,
    }
}

/// The memory that the kernel cannot evict as it can weights.
pub fn unevictable_bytes(memory: Memory) -> u64 {
    let parts = [
        memory.anonymous_bytes,
        memory.swapped_bytes,
        memory.shared_bytes,
        memory.page_table_bytes,
    ];
    parts.into_iter().fold(0, u64::saturating_add)
}

fn units(row: &Row) -> Option<u64> {
    row.tokens.or(Some(row.steps)).filter(|&units| units > 0)
}

fn working_ns(phase: &Phase) -> u64 {
    let steps = phase.spans.iter().flat_map(|span| &span.steps);
    steps.map(|step| step.duration_ns).reduce(u64::saturating_add).unwrap_or(phase.row.duration_ns)
}

impl<'a> Demand<'a> {
    fn of(report: &'a Report, row: &Row) -> Result<Self> {
        const AGAIN: &str = "record it with `faultscope trace`";
        let is_copied = |access| matches!(access, Some(Access::Read | Access::Direct));
        let weights_bytes = match row.measures.working_set_bytes {
            _ if !report.files.is_empty()
                && report.files.iter().all(|file| is_copied(file.access)) =>
            {
                0
            }
            Some(bytes) => bytes,
            None => {
                let reason =
                    row.measures.unmeasured.0.get("working_set_bytes").map_or("", String::as_str);
                bail!(
                    "it has no working set ({reason}); {AGAIN}, with the weights mapped and used by the CPU"
                )
            }
        };
        let peak = report
            .total
            .row
            .memory
            .with_context(|| format!("it does not hold the engine's memory; {AGAIN}"))?;
        let index_bytes = weights_bytes / report.system.page_size * INDEX_BYTES_PER_PAGE;
        let pace = report.steady_phase().and_then(|phase| {
            let units = units(row)? as f64;
            let busy_ns =
                working_ns(phase).saturating_sub(row.measures.counts.stall_ns.unwrap_or(0));
            let passes = if row.steps == 0 { 1.0 } else { row.steps as f64 / units };
            Some((passes, busy_ns.max(1) as f64 / 1e9 / units))
        });
        Ok(Self {
            weights_bytes,
            other_bytes: unevictable_bytes(row.memory.unwrap_or(peak)).saturating_add(index_bytes),
            peak_other_bytes: unevictable_bytes(peak),
            pace,
            calibration: report.calibration.as_ref(),
        })
    }

    fn ram_needed(&self) -> u64 {
        let steady = self.weights_bytes.saturating_add(self.other_bytes);
        let bare = steady.max(self.peak_other_bytes);
        bare.saturating_add(pin::HEADROOM_BYTES.max(bare / MARGIN_PARTS))
    }

    fn at(&self, memory_bytes: u64) -> Point {
        let runs = memory_bytes > self.peak_other_bytes;
        let weights = self.weights_bytes;
        let least = weights.saturating_sub(memory_bytes.saturating_sub(self.other_bytes));
        let (cached, pinned) = if memory_bytes >= self.ram_needed() {
            ([0; 3], [0; 3])
        } else {
            let expected = match weights - least {
                // Inside the margin.
                _ if least == 0 => 0,
                // With next to nothing missing, the kernel may keep all that fits, or none.
                room if least <= pin::RESERVE_BYTES => weights - room / 2,
                room => weights - protectable_bytes(room, least) / 2,
            };
            let fits = memory_bytes
                >= weights.saturating_add(self.other_bytes).saturating_add(pin::HEADROOM_BYTES);
            let streamed =
                |more: u64| if fits { 0 } else { least.saturating_add(more).min(weights) };
            (
                [least, expected, weights],
                [least, streamed(pin::RESERVE_BYTES), streamed(2 * pin::RESERVE_BYTES)],
            )
        };
        let speeds = |of: fn(&Calibration) -> Spread<u64>| self.calibration.map(of);
        Point {
            memory_bytes,
            runs,
            cost: self.cost(runs, cached, speeds(|it| it.paging_bytes_per_second)),
            pinned: self.cost(runs, pinned, speeds(|it| it.bulk_bytes_per_second)),
            measured: None,
        }
    }

    /// `bytes` are the least, the expected and the most that one pass re-reads.
    fn cost(&self, runs: bool, bytes: [u64; 3], speed: Option<Spread<u64>>) -> Cost {
        let pace = if runs { self.pace.ok_or(NO_STEPS) } else { Err(TOO_SMALL) };
        let reloaded = pace.map(|(passes, _)| {
            let [low, expected, high] = bytes.map(|bytes| (bytes as f64 * passes) as u64);
            Spread { low, expected, high }
        });
        let rate = pace.and_then(|(_, compute)| {
            let bytes = reloaded?;
            let seconds = |bytes: u64, of: fn(Spread<u64>) -> u64| match speed {
                _ if bytes == 0 => Ok(0.0),
                Some(speed) => Ok(bytes as f64 / of(speed).max(1) as f64),
                None => Err(NOT_CALIBRATED),
            };
            // Reading and computing overlap not at all, by half, or wholly.
            let reading = seconds(bytes.expected, |it| it.expected)?;
            Ok(Spread {
                low: 1.0 / (compute + seconds(bytes.high, |it| it.low)?),
                expected: 1.0 / (compute + reading).midpoint(compute.max(reading)),
                high: 1.0 / compute.max(seconds(bytes.low, |it| it.high)?),
            })
        });
        let mut unmeasured = Unmeasured::default();
        Cost {
            reloaded_bytes_per_token: unmeasured.note("reloaded_bytes_per_token", reloaded),
            tokens_per_second: unmeasured.note("tokens_per_second", rate),
            unmeasured,
        }
    }
}

/// The oldest page is the one that a cyclic scan needs next, so the kernel reads all of it again,
/// except what reaches its active list. A page does that only if it would have stayed had that list
/// been given up, and how many then do is chance: anything from none to this.
fn protectable_bytes(room_bytes: u64, missing_bytes: u64) -> u64 {
    // The kernel's own ratio of active to inactive pages.
    let ratio = (10 * (room_bytes >> 30)).isqrt().max(1);
    Some(room_bytes / (ratio + 1) * ratio).filter(|&active| missing_bytes <= active).unwrap_or(0)
}

fn warnings(report: &Report, row: &Row) -> Vec<String> {
    let has = |id| report.findings.iter().any(|finding| finding.id == id);
    let is_partial = row.measures.working_set_method.is_some_and(|it| it.bound == Bound::Lower);
    let doubts = [
        (
            has("thrashing"),
            "this run was itself short of memory, so its figures are rough; record one with ample memory",
        ),
        (
            !report.complete || report.failure().is_some(),
            "the run or its trace did not finish, so it may need more",
        ),
        (
            is_partial,
            "part of the working set is unknown, so it may need more; try --working-set pages",
        ),
        (report.gpu_device.is_some(), "memory that the GPU holds is not counted"),
        (
            row.tensors.iter().any(|tensor| tensor.experts.is_some()),
            "a token uses only some experts, so the re-reading is an upper bound",
        ),
        (
            report.calibration.as_ref().is_some_and(|it| !it.under_limit),
            "the storage was calibrated without a memory limit, so the speeds are too high; see `faultscope doctor`",
        ),
    ];
    doubts.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.to_owned()).collect()
}
