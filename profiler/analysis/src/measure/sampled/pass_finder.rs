//! Finds the passes over the weights in a trace's samples, and tells loading from them.

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
};

use faultscope_phases::scan::{MIN_PASSES, PAUSE_NS, Pass, Passes, Scan};
use faultscope_trace::{CpuSample, Event, EventKind, Fact, HEAP_BLOCK_BYTES, Work};

use super::heap_growth::HeapGrowth;
use crate::measure::{
    copies::Copying,
    layout::{Layout, length},
    outline::Outline,
    timeline::overlap,
};

/// The heap's blocks are rounded to this fraction of the models, so that a long pass has few touches.
const HEAP_POSITIONS: u64 = 1024;
/// Where no copy is known, the heap that is swept must have this many of so many parts of the models' size.
const SWEPT_HEAP_PARTS: (usize, u64) = (12, 64);
/// A sweep is loading if the heap grows by this fraction of the copies in its middle half alone.
const LOADING_GROWTH_PARTS: u64 = 5;

/// Gives each weight a position. Layers come in order, and then all else, since a pass ends with
/// its output's weights.
#[derive(Default)]
pub struct Positions {
    /// Numbered in order of first use.
    stacks: HashMap<String, u64>,
}

impl Positions {
    pub fn of_weights(&mut self, model: usize, layout: &Layout, offset: u64) -> Option<u64> {
        let index = layout.region_at(offset)?;
        let region = &layout.regions[index];
        let Some((stack, layer)) = region.stack().zip(region.layer) else {
            return Some((1 << 62) + ((model as u64) << 32) + index as u64);
        };
        let next = self.stacks.len() as u64;
        Some((*self.stacks.entry(stack.to_owned()).or_insert(next) << 32) + u64::from(layer))
    }

    pub fn of_heap(block: u64, model_bytes: u64) -> u64 {
        (1 << 63) | (block / (model_bytes / HEAP_POSITIONS / HEAP_BLOCK_BYTES).max(1))
    }
}

pub struct PassFinder<'a> {
    outline: &'a Outline,
    model_bytes: u64,
    positions: Positions,
    /// The touches of known places alone, and with those of the heap.
    known: Scan,
    all: Scan,
    heap_parts: HashSet<u64>,
    growth: HeapGrowth,
    first_use_ns: Option<u64>,
    shortest_period_ns: Option<u64>,
    last_sample_ns: u64,
    pauses: Vec<Range<u64>>,
}

#[derive(Default)]
pub struct Sweeps {
    /// Empty if there are too few to tell from loading.
    pub passes: Vec<Pass>,
    /// The times in which the weights were in use, but no pass could be followed.
    pub uncounted: Vec<Range<u64>>,
    /// Whether places in the heap were needed to follow them.
    pub is_of_heap: bool,
    /// When the target first used a model.
    pub first_use_ns: Option<u64>,
    pub samples_per_second: u64,
    /// The times with no sample at all, in order.
    pauses: Vec<Range<u64>>,
}

impl<'a> PassFinder<'a> {
    pub fn new(outline: &'a Outline) -> Self {
        let mut regions = outline.models.iter().flat_map(|model| &model.layout.regions);
        Self {
            outline,
            model_bytes: outline.models.iter().map(|model| model.layout.size).sum(),
            positions: Positions::default(),
            known: Scan::new(regions.any(|region| region.layer.is_some())),
            all: Scan::new(false),
            heap_parts: HashSet::new(),
            growth: HeapGrowth::default(),
            first_use_ns: None,
            shortest_period_ns: None,
            last_sample_ns: 0,
            pauses: Vec::new(),
        }
    }

    pub fn add(&mut self, &Event { time_ns, ref kind }: &Event) {
        match kind {
            EventKind::Cpu(sample) => self.sample(time_ns, sample),
            EventKind::Fault(fault) if fault.place.is_none() && !fault.major => {
                self.growth.add_fault(time_ns, fault.latency_ns.unwrap_or(0))
            }
            EventKind::Wait(wait) => self.note_use(time_ns.saturating_sub(wait.duration_ns)),
            EventKind::Fact(fact) => match &**fact {
                Fact::Memory { target, .. } => self.growth.add_reading(target.anonymous_bytes),
                Fact::Mapped(_) => self.note_use(time_ns),
                _ => {}
            },
            _ => {}
        }
    }

    fn note_use(&mut self, time_ns: u64) {
        self.first_use_ns =
            Some(self.first_use_ns.map_or(time_ns, |first_ns| first_ns.min(time_ns)));
    }

    fn sample(&mut self, time_ns: u64, sample: &CpuSample) {
        self.note_use(time_ns);
        self.shortest_period_ns =
            self.shortest_period_ns.into_iter().chain([sample.period_ns]).min();
        let (known, in_heap) = match sample.work {
            Work::Weights(place) if let Some(model) = self.outline.model_index(place.file) => (
                self.positions.of_weights(model, &self.outline.models[model].layout, place.offset),
                None,
            ),
            Work::Heap { block } => {
                if self.heap_parts.len() < SWEPT_HEAP_PARTS.0 {
                    self.heap_parts.insert(
                        block / (self.model_bytes / SWEPT_HEAP_PARTS.1 / HEAP_BLOCK_BYTES).max(1),
                    );
                }
                (None, Some(Positions::of_heap(block, self.model_bytes)))
            }
            _ => (None, None),
        };
        self.known.add(time_ns, sample.timer, known);
        self.all.add(time_ns, sample.timer, known.or(in_heap));
        let pause = std::mem::replace(&mut self.last_sample_ns, time_ns)..time_ns;
        self.pauses.extend(Some(pause).filter(|pause| length(pause) >= PAUSE_NS));
    }

    /// A program may sweep a heap that holds no weights, so that counts only if copies may lie there.
    pub fn finish(mut self, copying: &Copying) -> Sweeps {
        let is_inferred = copying.inferred_heap_bytes > 0;
        let has_enough = |found: &Passes| found.counted.len() >= MIN_PASSES;
        let known = self.known.finish();
        let may_be_in_heap =
            copying.may_have_unplaced() && self.heap_parts.len() >= SWEPT_HEAP_PARTS.0;
        let all =
            (is_inferred || (may_be_in_heap && !has_enough(&known))).then(|| self.all.finish());
        let all = all.filter(|all| has_enough(all) || (is_inferred && !has_enough(&known)));
        let is_of_heap = all.is_some();
        let Passes { counted: mut passes, uncounted } = all.unwrap_or(known);

        let copied_bytes: u64 = copying.files.iter().flatten().map(|copy| copy.bytes).sum();
        if !self.outline.header.began_late() && (copied_bytes > 0 || is_of_heap) {
            let heap_bytes = if copied_bytes > 0 {
                copied_bytes.max(copying.inferred_heap_bytes)
            } else {
                self.model_bytes / 2
            };
            passes.drain(
                ..loading_passes(&passes, &self.growth, self.first_use_ns.unwrap_or(0), heap_bytes),
            );
        }
        self.pauses.push(self.last_sample_ns..u64::MAX);
        if passes.len() < MIN_PASSES {
            passes.clear();
        }
        let samples_per_second = self.shortest_period_ns.map_or(0, |ns| 1_000_000_000 / ns.max(1));
        Sweeps {
            passes,
            uncounted,
            is_of_heap,
            first_use_ns: self.first_use_ns,
            samples_per_second,
            pauses: self.pauses,
        }
    }
}

/// How many of the first sweeps made the copies, which take `heap_bytes`, or came before that.
fn loading_passes(
    passes: &[Pass],
    growth: &HeapGrowth,
    first_use_ns: u64,
    heap_bytes: u64,
) -> usize {
    let half_made_ns = growth.time_of(first_use_ns, heap_bytes / 2).unwrap_or(0);
    let before = passes.partition_point(|pass| pass.middle.start < half_made_ns);
    let is_loading =
        |pass: &Pass| growth.bytes_during(&pass.middle) > heap_bytes / LOADING_GROWTH_PARTS;
    before
        + passes[before..].iter().take(MIN_PASSES).rposition(is_loading).map_or(0, |last| last + 1)
}

impl Sweeps {
    /// Whether the threads slept for most of this time.
    pub fn is_quiet(&self, time: &Range<u64>) -> bool {
        let first = self.pauses.partition_point(|pause| pause.end <= time.start);
        let during = self.pauses[first..].iter().take_while(|pause| pause.start < time.end);
        during.map(|pause| overlap(pause, time)).sum::<u64>() > length(time) / 2
    }

    /// How many passes have their middles in this time.
    pub fn passes_during(&self, time: &Range<u64>) -> u64 {
        let before = |time_ns| {
            self.passes
                .partition_point(|pass| pass.middle.start.midpoint(pass.middle.end) < time_ns)
        };
        before(time.end).saturating_sub(before(time.start)) as u64
    }

    pub fn why_uncounted(&self) -> String {
        format!(
            "the weights were in use, but a pass is too short for {} samples a second, or has no fixed \
             order, so steps were not counted; raise --sample-rate, or send markers",
            self.samples_per_second
        )
    }
}
