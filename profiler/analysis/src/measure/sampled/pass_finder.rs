//! Finds the passes over the weights in a trace's samples, and tells loading from them.

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
};

use faultscope_phases::scan::{MIN_PASSES, Pass, Passes, Scan, Touch};
use faultscope_trace::{CpuSample, Event, EventKind, Fact, HEAP_BLOCK_BYTES, Work};

use super::heap_growth::HeapGrowth;
use crate::measure::{copies::Copying, layout::Layout, outline::Outline};

/// The heap's blocks are rounded to this fraction of the models, so that a long pass has few touches.
const HEAP_POSITIONS: u64 = 1024;
/// Where no copy is known, the heap that is swept must have this many of so many parts of the models' size.
const SWEPT_HEAP_PARTS: (usize, u64) = (12, 64);
/// A sweep is loading if the heap grows by this fraction of the copies in its middle half alone.
const LOADING_GROWTH_PARTS: u64 = 8;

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
        let touch = |position| Touch::new(time_ns, position, sample.timer);
        match sample.work {
            Work::Weights(place) if let Some(model) = self.outline.model_index(place.file) => {
                let layout = &self.outline.models[model].layout;
                if let Some(position) = self.positions.of_weights(model, layout, place.offset) {
                    self.known.add(touch(position));
                    self.all.add(touch(position));
                }
            }
            Work::Heap { block } => {
                self.all.add(touch(Positions::of_heap(block, self.model_bytes)));
                if self.heap_parts.len() < SWEPT_HEAP_PARTS.0 {
                    self.heap_parts.insert(
                        block / (self.model_bytes / SWEPT_HEAP_PARTS.1 / HEAP_BLOCK_BYTES).max(1),
                    );
                }
            }
            _ => {}
        }
    }

    /// A program may sweep a heap that holds no weights, so that counts only if copies may lie there.
    pub fn finish(self, copying: &Copying) -> Sweeps {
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
        let loading_bytes =
            if copied_bytes > 0 { copied_bytes } else { self.model_bytes } / LOADING_GROWTH_PARTS;
        let is_loading = |pass: &Pass| self.growth.bytes_during(&pass.middle) > loading_bytes;
        let may_load = !self.outline.header.began_late() && (copied_bytes > 0 || is_of_heap);
        let loading = passes.iter().take(MIN_PASSES).rposition(is_loading).filter(|_| may_load);
        passes.drain(..loading.map_or(0, |last| last + 1));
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
        }
    }
}

impl Sweeps {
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
