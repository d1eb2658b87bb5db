//! The memory model behind `fit`'s predictions.

use anyhow::{Context as _, Result, bail, ensure};
use faultscope_engines::name;
use faultscope_text::units::Bytes;
use faultscope_trace::{
    Memory,
    paging::{Calibration, Spread},
};

use super::{
    Cost, NO_STEPS, NOT_CALIBRATED, Point, replay::Replay, unevictable_bytes, units, working_ns,
};
use crate::{
    advice::pin,
    measure::{Context, File, Metric, Report, Row, TensorRow, Unmeasured},
};

/// The kernel charges an index node of 576 bytes for every 64 cached pages.
const INDEX_BYTES_PER_PAGE: u64 = 9;
/// A twentieth is added, for readahead and because the kernel is erratic right at the cliff.
const MARGIN_DIVISOR: u64 = 20;
const MAX_CONTEXT_STEPS: u64 = 1 << 14;
const SPECULATES: &str = "with a draft model, the tokens that a step gives are not seen";
const TOO_SMALL: &str = "the engine's own memory does not fit, so it would be killed or swapped";

/// A run's memory needs and pace.
pub struct Demand<'a> {
    pub weights_bytes: u64,
    pub device_bytes: Option<u64>,
    /// Weights that are resident and unused. The kernel takes many passes to prefer the used ones.
    idle_bytes: u64,
    /// Weights that were copied and stay mapped. They lie among weights in use, whose readahead
    /// loads them again, so re-reading does not stop until they fit too.
    left_behind_bytes: u64,
    /// This and the next two leave out the context, if it is known.
    other_bytes: u64,
    /// The most that could not be evicted, in any phase.
    peak_other_bytes: u64,
    /// The most that any phase of several steps needs, of weights and other memory together.
    busiest_bytes: u64,
    context: Option<&'a Context>,
    pub context_tokens: Option<u64>,
    /// Passes over the weights, and seconds without stalls, for one token.
    pace: Result<(f64, f64), &'static str>,
    calibration: Option<&'a Calibration>,
    /// For a mixture whose routes were recorded.
    replay: Option<Replay<'a>>,
}

impl<'a> Demand<'a> {
    pub fn of(report: &'a Report, row: &Row) -> Result<Self> {
        const AGAIN: &str = "record it with `faultscope trace`";
        ensure!(
            !report.is_page_cache_capture(),
            "a page-cache capture has no working set and no heap; {AGAIN} on the process itself, \
             which for an Android app needs a debuggable build or root"
        );
        let weights_bytes = match row.measures.working_set_bytes {
            _ if !report.files.is_empty() && report.files.iter().all(File::is_read) => 0,
            // It may not have come to use them.
            _ if report.killed_for_memory == Some(true) && report.uploaded_bytes() == 0 => {
                let experts =
                    report.total.row.tensors.iter().filter(|tensor| tensor.experts.is_some());
                experts
                    .map(|tensor| tensor.size_bytes)
                    .fold(pin::dense_bytes(report), u64::saturating_add)
            }
            // A draft's model and the one that checks it take turns.
            _ if let Some(bytes) = speculating_bytes(report) => bytes,
            // Without phases, the working set includes bytes that were read only to be copied.
            Some(bytes) if !report.has_work() => bytes.saturating_sub(report.copied_bytes()),
            Some(bytes) => bytes,
            // The weights are on the GPU, and counted in its driver's accounting.
            None if report.may_compute_on_gpu && !report.lacks_device_account() => 0,
            None => {
                let reason = row.measures.unmeasured.noted(Metric::WorkingSet).unwrap_or_default();
                bail!(
                    "it has no working set ({reason}); {AGAIN}, with the weights mapped and used by the CPU"
                )
            }
        };
        // A model in a RAM filesystem cannot be evicted, and takes its whole size however it is used.
        let in_ram_bytes = report.bytes_in_ram_files();
        let weights_bytes = weights_bytes.saturating_sub(in_ram_bytes);
        let is_copy =
            |tensor: &TensorRow| tensor.experts.is_some() && tensor.copied_bytes > Some(0);
        let are_mapped = weights_bytes > 0 && !report.total.row.tensors.iter().any(is_copy);
        let routes = report.routes.as_deref().filter(|_| are_mapped);
        let dense_bytes = pin::dense_bytes(report);
        // Count every expert, since another prompt or a longer answer would use the others.
        let weights_bytes =
            routes.map_or(weights_bytes, |routes| dense_bytes.saturating_add(routes.table.bytes()));
        let peak = report
            .total
            .row
            .memory
            .with_context(|| format!("it has no reading of the engine's memory; {AGAIN}"))?;
        // Without the driver's accounting, a GPU that shares RAM holds at least its uploads.
        let uploaded =
            Some(report.uploaded_bytes()).filter(|&bytes| report.gpu_shares_ram && bytes > 0);
        let context = report.context.as_ref();
        let unevictable_bytes = |memory: Memory| {
            let heap_bytes = memory
                .anonymous_bytes
                .saturating_add(memory.swapped_bytes)
                .saturating_sub(report.copied_bytes());
            let shared_bytes = memory.shared_bytes.max(in_ram_bytes);
            let all = unevictable_bytes(Memory {
                device_bytes: memory.device_bytes.or(uploaded),
                shared_bytes,
                ..memory
            });
            all - context.map_or(0, |context| context.bytes.min(heap_bytes))
        };
        let page_size = report.system.page_size.context("it does not record the page size")?;
        let index_bytes = weights_bytes / page_size * INDEX_BYTES_PER_PAGE;
        let pace = report.steady_phase().and_then(|phase| {
            let units = units(row)? as f64;
            let busy_ns =
                working_ns(phase)?.saturating_sub(row.measures.counts.stall_ns.unwrap_or(0));
            let passes = if row.steps == 0 { 1.0 } else { row.steps as f64 / units };
            Some((passes, busy_ns.max(1) as f64 / 1e9 / units))
        });
        let pace = report.phase(name::DRAFT).map_or(pace.ok_or(NO_STEPS), |_| Err(SPECULATES));
        let need_of = |row: &Row| {
            let mapped =
                row.measures.working_set_bytes?.min(row.mapped_bytes).saturating_sub(in_ram_bytes);
            Some(unevictable_bytes(row.memory?).saturating_add(mapped))
        };
        let stepping = report.working_phases().filter(|phase| phase.row.steps > 1);
        let resident_bytes = row.cached_bytes.unwrap_or(0).min(peak.file_bytes);
        let unused_bytes = resident_bytes.saturating_sub(weights_bytes);
        let mapped = report.files.iter().filter(|file| !file.is_read());
        let copied_bytes = mapped.filter_map(|file| file.copied_bytes).fold(0, u64::saturating_add);
        let still_mapped = row.mapped_bytes.saturating_sub(weights_bytes);
        let left_behind_bytes = if weights_bytes > 0 { copied_bytes.min(still_mapped) } else { 0 };
        // What went to a device is not read again, so the kernel soon drops it.
        let idle_bytes =
            unused_bytes.saturating_sub(left_behind_bytes).saturating_sub(report.uploaded_bytes());
        let used_bytes = weights_bytes.saturating_add(report.uploaded_bytes());
        let is_notable = idle_bytes > used_bytes / MARGIN_DIVISOR && weights_bytes > 0;
        Ok(Self {
            weights_bytes,
            device_bytes: peak.device_bytes.or(uploaded),
            idle_bytes: if is_notable { idle_bytes } else { 0 },
            left_behind_bytes,
            other_bytes: unevictable_bytes(row.memory.unwrap_or(peak)).saturating_add(index_bytes),
            peak_other_bytes: unevictable_bytes(peak),
            busiest_bytes: stepping.filter_map(|phase| need_of(&phase.row)).max().unwrap_or(0),
            context,
            context_tokens: context.map(|context| context.tokens),
            pace,
            calibration: report.calibration.as_ref(),
            replay: routes.map(|routes| {
                let readahead = report.calibration.as_ref().and_then(|own| own.readahead_bytes);
                Replay::new(routes, dense_bytes, page_size, readahead)
            }),
        })
    }

    pub fn ram_needed(&self) -> u64 {
        self.ram_needed_with(self.context_tokens)
    }

    /// `None` if the context is not known, or if not even the shortest fits.
    pub fn longest_context(&self, memory_bytes: u64) -> Option<u64> {
        let most_tokens = self.context?.longest_tokens().max(self.context_tokens?);
        let steps = Vec::from_iter(1..=(most_tokens / Context::STEP_TOKENS).min(MAX_CONTEXT_STEPS));
        let fitting = steps.partition_point(|steps| {
            self.ram_needed_with(Some(steps * Context::STEP_TOKENS)) <= memory_bytes
        });
        (fitting > 0).then_some(fitting as u64 * Context::STEP_TOKENS)
    }

    fn ram_needed_with(&self, tokens: Option<u64>) -> u64 {
        let bare = self.steady_bytes().max(self.peak_other_bytes).max(self.busiest_bytes);
        let bare = bare.saturating_add(self.context_bytes(tokens));
        bare.saturating_add(pin::HEADROOM_BYTES.max(bare / MARGIN_DIVISOR))
    }

    /// With the part of a full batch that the run did not touch.
    fn context_bytes(&self, tokens: Option<u64>) -> u64 {
        self.context.zip(tokens).map_or(0, |(context, tokens)| {
            context.bytes_for(tokens).saturating_add(context.untouched_batch_bytes(tokens))
        })
    }

    /// Whether the heap's peak sets the RAM needed, rather than steady inference.
    pub fn is_set_by_peak(&self) -> bool {
        self.peak_other_bytes > self.steady_bytes()
    }

    fn steady_bytes(&self) -> u64 {
        self.weights_bytes.saturating_add(self.left_behind_bytes).saturating_add(self.other_bytes)
    }

    pub fn left_behind_warning(&self) -> Option<String> {
        (self.left_behind_bytes > 0).then(|| {
            format!(
                "{} of that RAM is for weights that were copied and stay mapped, which the kernel reads again beside those in use; computing from the mapping would spare it",
                Bytes(self.left_behind_bytes),
            )
        })
    }

    pub fn idle_weights_warning(&self) -> Option<String> {
        (self.idle_bytes > 0).then(|| {
            format!(
                "the engine loads {} of weights that it does not use; in less than {}, its first tokens may re-read weights until the kernel has dropped those",
                Bytes(self.idle_bytes),
                Bytes(self.ram_needed().saturating_add(self.idle_bytes)),
            )
        })
    }

    pub fn at(&self, memory_bytes: u64) -> Point {
        let beside_context = memory_bytes.saturating_sub(self.context_bytes(self.context_tokens));
        let (runs, room_bytes) = (
            beside_context > self.peak_other_bytes,
            beside_context.saturating_sub(self.other_bytes),
        );
        if let Some(replay) = self.replay.as_ref().filter(|_| runs) {
            return self.replayed_at(memory_bytes, room_bytes, replay);
        }
        let weights = self.weights_bytes;
        let least = weights.saturating_sub(room_bytes);
        let (cached, pinned) = if memory_bytes >= self.ram_needed() {
            let is_crowded = memory_bytes < self.ram_needed().saturating_add(self.idle_bytes);
            ([0, 0, if is_crowded { self.idle_bytes.min(weights) } else { 0 }], [0; 3])
        } else {
            let expected = match weights - least {
                // Inside the margin.
                _ if beside_context >= self.steady_bytes() => 0,
                // With next to nothing missing, the kernel may keep all that fits, or none.
                room if least <= pin::reserve_bytes(weights) => weights - room / 2,
                room => weights - protectable_bytes(room, least) / 2,
            };
            let fits = room_bytes >= weights.saturating_add(pin::HEADROOM_BYTES);
            let streamed =
                |more: u64| if fits { 0 } else { least.saturating_add(more).min(weights) };
            let cached = [least, expected, weights.saturating_add(self.left_behind_bytes)];
            let reserve_bytes = pin::reserve_bytes(weights);
            // The pager leaves a model alone that is smaller than its window.
            match weights <= reserve_bytes - pin::HEADROOM_BYTES {
                true => (cached, cached),
                false => (cached, [least, streamed(reserve_bytes), streamed(2 * reserve_bytes)]),
            }
        };
        let speeds = |of: fn(&Calibration) -> Spread<u64>| self.calibration.map(of);
        Point {
            memory_bytes,
            runs,
            fits: memory_bytes >= self.ram_needed(),
            longest_context_tokens: self.longest_context(memory_bytes),
            cost: self.cost(runs, cached, speeds(|storage| storage.paging_bytes_per_second)),
            pinned: self.cost(runs, pinned, speeds(|storage| storage.bulk_bytes_per_second)),
            optimum: None,
            least_recent: None,
            measured: None,
        }
    }

    fn replayed_at(&self, memory_bytes: u64, room: u64, replay: &Replay) -> Point {
        let policies = [Replay::optimum, Replay::pager, Replay::least_recent, Replay::kernel];
        let [optimum, pager, least_recent, kernel] = match memory_bytes >= self.ram_needed() {
            true => [0; 4],
            false => policies.map(|policy| policy(replay, room)),
        };
        let paging = self.calibration.map(|storage| storage.paging_bytes_per_second);
        let slices = self
            .calibration
            .map(|own| own.slice_bytes_per_second.unwrap_or(own.bulk_bytes_per_second));
        // `cost` takes the bytes of a pass, and a replay gives those of a token.
        let passes = self.pace.map_or(1.0, |(passes, _)| passes);
        let cost = |bytes: [u64; 3], speed| {
            self.cost(true, bytes.map(|bytes| (bytes as f64 / passes) as u64), speed)
        };
        let kernel = kernel.max(least_recent);
        Point {
            memory_bytes,
            runs: true,
            fits: memory_bytes >= self.ram_needed(),
            longest_context_tokens: self.longest_context(memory_bytes),
            cost: cost([least_recent, kernel, kernel.saturating_add(kernel / 2)], paging),
            pinned: cost([optimum.min(pager), pager, least_recent.max(pager)], slices),
            optimum: Some(cost([optimum; 3], slices)),
            least_recent: Some(cost([least_recent; 3], slices)),
            measured: None,
        }
    }

    /// `bytes` are the least, the expected and the most that one pass re-reads.
    fn cost(&self, runs: bool, bytes: [u64; 3], speed: Option<Spread<u64>>) -> Cost {
        let pace = if runs { self.pace } else { Err(TOO_SMALL) };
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
            let reading = seconds(bytes.expected, |speed| speed.expected)?;
            Ok(Spread {
                low: 1.0 / (compute + seconds(bytes.high, |speed| speed.low)?),
                expected: 1.0 / (compute + reading).midpoint(compute.max(reading)),
                high: 1.0 / compute.max(seconds(bytes.low, |speed| speed.high)?),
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

fn speculating_bytes(report: &Report) -> Option<u64> {
    let [draft, check] = [name::DRAFT, name::VERIFY]
        .map(|phase| report.phase(phase)?.row.measures.working_set_bytes);
    Some(draft?.saturating_add(check?).min(report.model_bytes()?))
}

/// A cyclic scan needs the oldest page next, so the kernel re-reads everything but what reaches its
/// active list. A page gets there only if its refault distance is within that list's size, and how
/// many do is chance: anything from none to this.
fn protectable_bytes(room_bytes: u64, missing_bytes: u64) -> u64 {
    // The kernel's own ratio of active to inactive pages.
    let ratio = (10 * (room_bytes >> 30)).isqrt().max(1);
    Some(room_bytes / (ratio + 1) * ratio).filter(|&active| missing_bytes <= active).unwrap_or(0)
}
