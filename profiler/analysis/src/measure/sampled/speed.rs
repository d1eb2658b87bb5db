//! How fast a phase streamed its weights, beside how fast memory can be read.

use std::collections::HashMap;

use faultscope_trace::Signal;

use super::{CpuProfile, MemoryUse};
use crate::measure::{
    Bound,
    books::{Books, PhaseBook},
    layout::length,
    outline::Outline,
};

const MIN_SAMPLES: u64 = 20;
/// A tensor or a layer is not streamed if it got under this share of the samples that its size
/// would give it, and should have had this many. An embedding table is only looked up, for example.
/// Where fewer are due, one of many layers may get none by chance.
const STREAMED_SHARE: f64 = 0.1;
const TELLING_SAMPLES: f64 = 10.0;
/// If the heap's share of the time on weights is above this, what it holds matters.
const NOTABLE_HEAP_SHARE: f64 = 0.3;
/// A thread counts if it was busy for this share of the time.
const BUSY_SHARE: f64 = 0.3;
/// Memory's speed varies by this much from one moment to another, beyond what its rounds show.
const DRIFT: f64 = 1.25;
/// Caches help while the weights are at most this many times their size, which is assumed if unknown.
const CACHE_TIMES: u64 = 4;
const ASSUMED_CACHE_BYTES: u64 = 16 << 20;

const FROM_CACHES: &str = "part of the weights stays in the CPU's caches";
const WITHIN_DRIFT: &str = "memory's speed varies by that much from moment to moment";
const IMPOSSIBLE: &str =
    "it came out faster than memory can be read, so faultscope has the bytes or the passes wrong";

/// What a phase did.
pub struct Workload<'a> {
    pub book: &'a PhaseBook,
    pub profile: &'a CpuProfile,
    pub passes: u64,
    pub working_ns: u64,
    /// Whether each pass was for one token.
    pub is_token_by_token: bool,
    pub weights_in_use: Option<(u64, Bound)>,
    pub copies_in_use_bytes: Option<u64>,
}

pub struct Streaming<'a> {
    pub bytes_per_second: u64,
    pub memory_use: Result<MemoryUse, &'a str>,
}

impl<'a> Streaming<'a> {
    pub fn of(outline: &'a Outline, books: &Books, work: &Workload) -> Result<Self, &'a str> {
        if work.passes == 0 || work.working_ns == 0 {
            return Err("no pass over the weights was counted in it");
        } else if books.files.iter().any(|file| !file.on_device.is_empty())
            || outline.may_compute_on_gpu()
        {
            return Err("a device computes on the weights");
        }
        let pass_bytes = bytes_per_pass(outline, books, work)?;
        let bytes_per_second =
            (pass_bytes as f64 * work.passes as f64 * 1e9 / work.working_ns as f64) as u64;
        let speeds = outline.gaps.check_field("memory_bytes_per_second", &[Signal::MemorySpeed]);
        let speeds = speeds.and(outline.memory_speeds.as_ref().ok_or(NOT_TIMED));
        let busy_threads =
            (work.profile.sampled_ns() as f64 / work.working_ns as f64 - BUSY_SHARE).ceil();
        let timed = speeds.and_then(|speeds| {
            let enough =
                speeds.by_threads.iter().find(|speed| f64::from(speed.threads) >= busy_threads);
            Ok((enough.or(speeds.by_threads.last()).ok_or(NOT_TIMED)?, speeds.cache_bytes))
        });
        let (speed, cache_bytes) = match timed {
            Ok(timed) => timed,
            Err(reason) => return Ok(Self { bytes_per_second, memory_use: Err(reason) }),
        };
        let exceeded_because = match bytes_per_second {
            rate if rate <= speed.bytes_per_second => None,
            _ if pass_bytes / CACHE_TIMES <= cache_bytes.unwrap_or(ASSUMED_CACHE_BYTES) => {
                Some(FROM_CACHES)
            }
            rate if rate as f64 <= DRIFT * speed.best_bytes_per_second as f64 => Some(WITHIN_DRIFT),
            _ => return Err(IMPOSSIBLE),
        };
        let share = bytes_per_second as f64 / speed.bytes_per_second.max(1) as f64;
        let memory_use = MemoryUse {
            threads: speed.threads,
            memory_bytes_per_second: speed.bytes_per_second,
            share,
            exceeded_because,
        };
        Ok(Self { bytes_per_second, memory_use: Ok(memory_use) })
    }
}

pub const NOT_TIMED: &str = "memory was not timed, since no thread was seen to work on weights";

fn bytes_per_pass(outline: &Outline, books: &Books, work: &Workload) -> Result<u64, &'static str> {
    let (placed, heap_ns) = (work.book.cpu.weights, work.profile.heap_copies.cpu_ns);
    let is_inferred = books.copying.inferred_heap_bytes > 0;
    if placed.samples + if is_inferred { work.book.cpu.heap.samples } else { 0 } < MIN_SAMPLES {
        return Err("too few samples fell in the weights");
    }
    let in_use_bytes =
        work.weights_in_use.filter(|&(_, bound)| bound != Bound::Lower).map(|(bytes, _)| bytes);
    if is_inferred || heap_ns as f64 > NOTABLE_HEAP_SHARE * work.profile.on_weights_ns() as f64 {
        let has_experts = outline
            .models
            .iter()
            .flat_map(|model| &model.layout.regions)
            .any(|region| region.experts.is_some());
        let known =
            work.weights_in_use.filter(|_| work.copies_in_use_bytes.is_some() && !has_experts);
        return known
            .map(|(bytes, _)| bytes)
            .ok_or("how much of the copies a pass uses is not known");
    }
    Ok(placed_bytes(outline, work)?.min(in_use_bytes.unwrap_or(u64::MAX)))
}

/// The size of the tensors that the samples show to be streamed.
fn placed_bytes(outline: &Outline, work: &Workload) -> Result<u64, &'static str> {
    let mut tensors = Vec::new();
    for (&index, file) in work.book.files.iter().filter(|(_, file)| file.glimpses.count() > 0) {
        let model = &outline.models[index];
        for (number, region) in model.layout.regions.iter().enumerate() {
            let samples =
                file.regions.get(&(number as u32)).map_or(0, |tally| tally.cpu.samples) as f64;
            let chosen_share = match (region.experts, outline.experts_per_token) {
                (None, _) => 1.0,
                (Some(all), Some(chosen)) if work.is_token_by_token => {
                    (chosen as f64 / f64::from(all)).min(1.0)
                }
                (Some(_), _) => return Err("how many of the experts a pass uses is not known"),
            };
            let groups =
                (outline.kinds().index_of(index, number), region.stack().zip(region.layer));
            tensors.push((groups, length(&region.bytes) as f64 * chosen_share, samples));
        }
    }
    let samples_per_byte =
        work.book.cpu.weights.samples as f64 / tensors.iter().map(|tensor| tensor.1).sum::<f64>();
    // For each kind and each layer: the samples that its size would give it, and those that it got.
    let (mut kinds, mut layers) = (HashMap::new(), HashMap::new());
    for &((kind, layer), bytes, samples) in &tensors {
        let add = |(expected, seen): &mut (f64, f64)| {
            (*expected, *seen) = (*expected + bytes * samples_per_byte, *seen + samples)
        };
        add(kinds.entry(kind).or_default());
        add(layers.entry(layer).or_default());
    }
    let is_streamed = |&(expected, seen): &(f64, f64)| {
        expected < TELLING_SAMPLES || seen >= STREAMED_SHARE * expected
    };
    let streamed = tensors
        .iter()
        .filter(|((kind, layer), ..)| is_streamed(&kinds[kind]) && is_streamed(&layers[layer]));
    Ok(streamed.map(|tensor| tensor.1).sum::<f64>() as u64)
}
