//! Counts an engine's passes over its weights, from samples of where its threads were working.
//!
//! A pass goes through the weights in an order that repeats, so each weight has an angle on a
//! circle, and a pass is one lap. `order` proposes angles, and `laps` follows the samples round the
//! circle. The proposal that explains the samples most cheaply wins.

mod laps;
mod order;
#[cfg(test)]
mod tests;
mod visits;

use std::ops::Range;

use laps::Route;
use visits::Visits;

/// An engine may go through its weights twice to load them, but not three times.
pub const MIN_PASSES: usize = 3;
/// How many touches are examined together.
const WINDOW_TOUCHES: usize = 1 << 15;
/// Touches that are further apart than this are never joined, since a request may end between them.
const JOIN_WITHIN_NS: u64 = 100_000_000;
/// Learning an order is the costly part, and is skipped if that of the layers explains this share.
const LAYER_ORDER_SHARE: f64 = 0.95;

/// One or more samples in a row that found a thread working on the same weights.
#[derive(Clone, Debug)]
pub struct Touch {
    pub time: Range<u64>,
    /// Weights that are used together should have near positions.
    pub position: u64,
    pub samples: u32,
    /// Which timer took the first sample.
    pub timer: u8,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pass {
    pub time: Range<u64>,
    /// The time of its middle half, which holds nothing of what came before or after.
    pub middle: Range<u64>,
    /// A measure of its CPU time.
    pub samples: u32,
}

/// Where one pass ends and the next begins.
#[derive(Clone, Copy, PartialEq)]
enum Seam {
    /// At the lowest position, if positions turn out to ascend; otherwise at the last touch.
    Lowest,
    FirstTouch,
    LastTouch,
}

/// Finds the passes of a run of any length, in memory that grows only with their number.
pub struct Scan {
    pending: Vec<Touch>,
    seam: Seam,
    found: Passes,
}

#[derive(Debug, Default)]
pub struct Passes {
    pub counted: Vec<Pass>,
    /// The times in which weights were revisited, but too fast or too irregularly to follow.
    pub uncounted: Vec<Range<u64>>,
}

impl Touch {
    pub fn new(time_ns: u64, position: u64, timer: u8) -> Self {
        Self { time: time_ns..time_ns, position, samples: 1, timer }
    }
}

impl Scan {
    /// `starts_at_lowest` says that positions follow the layers, so that a pass begins at the lowest.
    pub fn new(starts_at_lowest: bool) -> Self {
        let seam = if starts_at_lowest { Seam::Lowest } else { Seam::LastTouch };
        Self { pending: Vec::new(), seam, found: Passes::default() }
    }

    /// Touches must come in order of time.
    pub fn add(&mut self, touch: Touch) {
        match self.pending.last_mut() {
            Some(last) if last.position == touch.position && follows(&last.time, &touch.time) => {
                last.time.end = touch.time.end.max(last.time.end);
                last.samples = last.samples.saturating_add(touch.samples);
            }
            _ => self.pending.push(touch),
        }
        if self.pending.len() >= WINDOW_TOUCHES {
            self.settle_window();
        }
    }

    /// How many touches wait to be examined.
    pub fn pending(&self) -> usize {
        self.pending.len()
    }

    /// The passes among the latest touches, for a view of a run that goes on. It forgets the others.
    pub fn recent(&mut self, touches: usize) -> Passes {
        self.pending.drain(..self.pending.len().saturating_sub(touches));
        passes_in(&self.pending, self.seam)
    }

    pub fn finish(mut self) -> Passes {
        let last = passes_in(&self.pending, self.seam);
        self.found.counted.extend(last.counted);
        self.found.uncounted.extend(last.uncounted);
        self.found
    }

    /// The window's last passes go on to the next one, which so never has too few to judge by.
    fn settle_window(&mut self) {
        let Passes { mut counted, uncounted } = passes_in(&self.pending, self.seam);
        let first_carried = self.pending[WINDOW_TOUCHES / 4 * 3].time.start;
        let kept =
            counted.partition_point(|pass| pass.time.start <= first_carried).saturating_sub(1);
        let cut_ns = counted.get(kept).filter(|_| kept > 0).map(|pass| pass.time.start);
        match cut_ns {
            Some(cut_ns) => {
                counted.truncate(kept);
                self.pending.retain(|touch| touch.time.start >= cut_ns);
                if self.seam == Seam::LastTouch {
                    self.seam = Seam::FirstTouch;
                }
            }
            None => self.pending.clear(),
        }
        self.found.counted.extend(counted);
        self.found.uncounted.extend(uncounted);
    }
}

fn follows(earlier: &Range<u64>, later: &Range<u64>) -> bool {
    later.start.saturating_sub(earlier.end) < JOIN_WITHIN_NS
}

fn passes_in(touches: &[Touch], seam: Seam) -> Passes {
    let Some(visits) = Visits::of(touches) else { return Passes::default() };
    let ascending = order::ascending(&visits);
    let descending = ascending.iter().map(|angle| 1.0 - angle).collect();
    let unknown_seam = if seam == Seam::Lowest { Seam::LastTouch } else { seam };
    let mut best = Route::follow(&visits, ascending, seam);
    best = best.or_cheaper(Route::follow(&visits, descending, unknown_seam));
    if seam != Seam::Lowest || best.followed_share() < LAYER_ORDER_SHARE {
        for angles in order::learnt(&visits) {
            best = best.or_cheaper(Route::follow(&visits, angles, unknown_seam));
        }
    }
    match best.passes() {
        Some(counted) => Passes { counted, uncounted: Vec::new() },
        None => {
            Passes { counted: Vec::new(), uncounted: visits.revisiting().into_iter().collect() }
        }
    }
}
