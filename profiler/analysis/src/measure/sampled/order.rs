//! The order in which cached weights are used.
//!
//! If each step goes through a file in order, then samples that are near in the file come at nearly
//! the same point of their steps. That holds however few samples each step has.

use crate::measure::Pattern;

const MAX_GLIMPSES: usize = 2048;
const MIN_GLIMPSES: usize = 24;
/// Samples are compared with those this fraction of the file further on.
const LAG_PARTS: usize = 24;
/// Shares of a step, or of the file, within which two samples are near. By chance 30% are.
const NEAR: f32 = 0.15;
const ORDERED_SHARE: f32 = 0.7;
const CHANCE_SHARE: f32 = 0.45;
/// No thread reads faster than this, even from the CPU's caches.
const FASTEST_BYTES_PER_NS: f32 = 100.0;
const MIN_CLOSE_PAIRS: usize = 12;

const FEW_SAMPLES: &str = "too few samples fell in weights whose place is known";
const TOO_FAST: &str = "the samples show no order, but are too far apart to rule out a fast scan";

#[derive(Clone, Copy)]
struct Glimpse {
    time_ns: u64,
    tid: u32,
    offset: u64,
    /// How much of its step had passed, from 0 to 1.
    progress: f32,
}

/// The first samples of a phase that fell in one file.
#[derive(Default)]
pub struct Glimpses(Vec<Glimpse>);

impl Glimpses {
    pub fn add(&mut self, time_ns: u64, tid: u32, offset: u64, progress: f32) {
        if self.0.len() < MAX_GLIMPSES {
            self.0.push(Glimpse { time_ns, tid, offset, progress });
        }
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }
}

pub fn use_pattern(glimpses: Option<&Glimpses>) -> Result<Pattern, &'static str> {
    let mut glimpses =
        glimpses.filter(|own| own.count() >= MIN_GLIMPSES).ok_or(FEW_SAMPLES)?.0.clone();
    glimpses.sort_by_key(|glimpse| glimpse.offset);
    let extent = (glimpses[glimpses.len() - 1].offset - glimpses[0].offset).max(1) as f32;
    let lagged = glimpses.iter().zip(&glimpses[glimpses.len() / LAG_PARTS..]);
    let in_steps = Moves::of(lagged.map(|(lower, upper)| upper.progress - lower.progress));

    // A step may hold several passes, or a phase have no steps. Then only dense samples can tell.
    glimpses.sort_by_key(|glimpse| (glimpse.tid, glimpse.time_ns));
    let pairs = glimpses.windows(2).filter(|pair| pair[0].tid == pair[1].tid);
    let jump =
        |pair: &[Glimpse]| pair[1].offset.wrapping_sub(pair[0].offset) as i64 as f32 / extent;
    let is_close = |pair: &&[Glimpse]| {
        ((pair[1].time_ns - pair[0].time_ns) as f32) < NEAR * extent / FASTEST_BYTES_PER_NS
    };
    let (in_time, when_close) =
        (Moves::of(pairs.clone().map(jump)), Moves::of(pairs.filter(is_close).map(jump)));

    let when_close = Some(when_close).filter(|moves| moves.count >= MIN_CLOSE_PAIRS);
    let ordered = [in_steps, in_time]
        .into_iter()
        .chain(when_close)
        .find(|moves| moves.near_share >= ORDERED_SHARE);
    match (ordered, when_close) {
        (Some(moves), _) if moves.is_forward => Ok(Pattern::Sequential),
        (Some(_), _) => Ok(Pattern::Mixed),
        _ if in_steps.near_share.max(in_time.near_share) >= CHANCE_SHARE => Ok(Pattern::Mixed),
        (None, Some(_)) => Ok(Pattern::Random),
        (None, None) => Err(TOO_FAST),
    }
}

#[derive(Clone, Copy)]
struct Moves {
    count: usize,
    near_share: f32,
    is_forward: bool,
}

impl Moves {
    /// Each is a share of the whole, and wraps round at its end.
    fn of(moves: impl Iterator<Item = f32>) -> Self {
        let moves = Vec::from_iter(moves.map(|share| share - share.round()));
        let near = moves.iter().filter(|share| share.abs() < NEAR);
        let near_share = near.clone().count() as f32 / moves.len().max(1) as f32;
        Self { count: moves.len(), near_share, is_forward: near.sum::<f32>() > 0.0 }
    }
}
