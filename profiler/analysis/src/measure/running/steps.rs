//! Counts the steps of a running engine that has no probes, from its latest samples.

use faultscope_phases::scan::{MIN_PASSES, Pass, Scan};
use faultscope_trace::{CpuSample, Work};

use super::file::RunningFile;
use crate::measure::{layout::length, sampled::Positions};

/// Enough for several passes of any length, and quick to examine each second.
const KEPT_TOUCHES: usize = 1500;
/// With fewer new samples than this in the weights, the engine is at rest.
const WORKING_SAMPLES: usize = 8;

pub struct ScannedSteps {
    positions: Positions,
    /// The touches of known places alone, and with those of the heap.
    known: Scan,
    all: Scan,
    /// Since the last update, in known places and in the heap.
    new_samples: (usize, usize),
    counted_until_ns: u64,
    /// `None` until passes have been followed, and while they cannot be.
    pub count: Option<f64>,
    total: f64,
    /// The passes a second in the latest stretch that was counted; 0 at rest.
    pub rate: f64,
}

impl Default for ScannedSteps {
    fn default() -> Self {
        let (positions, new_samples) = Default::default();
        Self {
            positions,
            known: Scan::new(true),
            all: Scan::new(false),
            new_samples,
            counted_until_ns: 0,
            count: None,
            total: 0.0,
            rate: 0.0,
        }
    }
}

impl ScannedSteps {
    pub fn add(&mut self, time_ns: u64, sample: &CpuSample, files: &[RunningFile]) {
        let (known, in_heap) = match sample.work {
            Work::Weights(place) if let Some(file) = files.get(place.file as usize) => {
                (self.positions.of_weights(place.file as usize, &file.layout, place.offset), None)
            }
            Work::Heap { block } => (
                None,
                Some(Positions::of_heap(block, files.iter().map(|file| file.layout.size).sum())),
            ),
            _ => (None, None),
        };
        self.known.add(time_ns, sample.timer, known);
        self.all.add(time_ns, sample.timer, known.or(in_heap));
        self.new_samples.0 += usize::from(known.is_some());
        self.new_samples.1 += usize::from(in_heap.is_some());
    }

    /// `may_have_copies` says whether the heap is large enough to hold the weights.
    pub fn update(&mut self, may_have_copies: bool) {
        let (in_place, in_heap) = std::mem::take(&mut self.new_samples);
        let is_in_heap = may_have_copies && in_heap > in_place;
        if in_place + if is_in_heap { in_heap } else { 0 } < WORKING_SAMPLES {
            self.rate = 0.0;
            return;
        }
        let passes =
            if is_in_heap { &mut self.all } else { &mut self.known }.recent(KEPT_TOUCHES).counted;
        // The last pass may be unfinished.
        let Some((_, finished)) =
            passes.split_last().filter(|(_, finished)| finished.len() >= MIN_PASSES)
        else {
            self.count = None;
            return;
        };
        // Each examination may put the seam between passes elsewhere, so parts of passes are counted.
        let new_ns =
            |pass: &Pass| length(&(pass.time.start.max(self.counted_until_ns)..pass.time.end));
        let added: f64 = finished
            .iter()
            .map(|pass| new_ns(pass) as f64 / length(&pass.time).max(1) as f64)
            .sum();
        if let working_ns @ 1.. = finished.iter().map(new_ns).sum::<u64>() {
            self.rate = added * 1e9 / working_ns as f64;
        }
        self.counted_until_ns = self.counted_until_ns.max(finished[finished.len() - 1].time.end);
        self.total += added;
        self.count = Some(self.total);
    }
}
