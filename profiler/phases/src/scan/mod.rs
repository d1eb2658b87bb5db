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
/// No sample of any kind for this long is a pause, in which a request may have ended.
pub const PAUSE_NS: u64 = 100_000_000;
/// Learning an order is the costly part, and is skipped if that of the layers explains this share.
const LAYER_ORDER_SHARE: f64 = 0.95;

/// One or more samples in a row that found a thread working on the same weights.
#[derive(Clone)]
struct Touch {
    time: Range<u64>,
    position: u64,
    samples: u32,
    /// Which timer took the first sample.
    timer: u8,
    is_after_pause: bool,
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
    last_sample_ns: u64,
    has_paused: bool,
    found: Passes,
}

#[derive(Debug, Default)]
pub struct Passes {
    pub counted: Vec<Pass>,
    /// The times in which weights were revisited, but too fast or too irregularly to follow.
    pub uncounted: Vec<Range<u64>>,
}

impl Scan {
    /// `starts_at_lowest` says that positions follow the layers, so that a pass begins at the lowest.
    pub fn new(starts_at_lowest: bool) -> Self {
        let seam = if starts_at_lowest { Seam::Lowest } else { Seam::LastTouch };
        Self {
            pending: Vec::new(),
            seam,
            last_sample_ns: 0,
            has_paused: false,
            found: Passes::default(),
        }
    }

    /// Takes every sample, in order of time. `position` is that of the weights that it found in use,
    /// if any; weights that are used together should have near positions.
    pub fn add(&mut self, time_ns: u64, timer: u8, position: Option<u64>) {
        self.has_paused |= time_ns
            .saturating_sub(std::mem::replace(&mut self.last_sample_ns, time_ns))
            >= PAUSE_NS;
        let Some(position) = position else { return };
        let is_after_pause = std::mem::take(&mut self.has_paused);
        match self.pending.last_mut() {
            Some(last) if last.position == position && !is_after_pause => {
                (last.time.end, last.samples) =
                    (time_ns.max(last.time.end), last.samples.saturating_add(1));
            }
            _ => self.pending.push(Touch {
                time: time_ns..time_ns,
                position,
                samples: 1,
                timer,
                is_after_pause,
            }),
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
