//! Notices that loading is over, when no recipe or marker says so.

use faultscope_phases::scan::{MIN_PASSES, Scan};
use faultscope_trace::{CpuSample, HEAP_BLOCK_BYTES, Work};

/// Positions are rounded to this fraction of the model, so that a long pass has few touches.
const POSITIONS: u64 = 256;
const MAX_TOUCHES: usize = 4096;
/// The touches are examined when they have grown by this many, and by a quarter.
const MIN_NEW_TOUCHES: usize = 32;

pub struct WorkStart {
    /// The touches of known places alone, and with those of the heap.
    known: Scan,
    all: Scan,
    new_touches: usize,
}

impl Default for WorkStart {
    fn default() -> Self {
        Self { known: Scan::new(false), all: Scan::new(false), new_touches: 0 }
    }
}

impl WorkStart {
    pub fn observe(&mut self, time_ns: u64, sample: &CpuSample, model_bytes: u64) {
        let grain = (model_bytes / POSITIONS).max(HEAP_BLOCK_BYTES);
        let (known, in_heap) = match sample.work {
            Work::Weights(place) => {
                (Some((u64::from(place.file) << 32) + place.offset / grain), None)
            }
            Work::Heap { block } => (None, Some((1 << 63) + block / (grain / HEAP_BLOCK_BYTES))),
            Work::Spinning | Work::Other => (None, None),
        };
        self.known.add(time_ns, sample.timer, known);
        self.all.add(time_ns, sample.timer, known.or(in_heap));
        self.new_touches += usize::from(known.or(in_heap).is_some());
    }

    /// Whether weights have been swept more often than loading would. `may_have_copies` is asked
    /// only if the sweeps are of the heap.
    pub fn has_come(&mut self, may_have_copies: impl FnOnce() -> bool) -> bool {
        if self.new_touches < MIN_NEW_TOUCHES.max(self.all.pending() / 4) {
            return false;
        }
        self.new_touches = 0;
        let repeats = |scan: &mut Scan| scan.recent(MAX_TOUCHES).counted.len() > MIN_PASSES;
        let has_come = repeats(&mut self.known) || (repeats(&mut self.all) && may_have_copies());
        if has_come {
            *self = Self::default();
        }
        has_come
    }
}
