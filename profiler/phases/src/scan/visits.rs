//! Groups positions into parts, and touches into visits to them. A long pass and a short one then
//! weigh about the same.

use std::ops::Range;

use super::Touch;

const TOUCHES_PER_PART: usize = 10;
const MIN_PARTS: usize = 24;
const MAX_PARTS: usize = 256;
/// With fewer parts than this, going forward cannot be told from going back.
const FEWEST_PARTS: usize = 3;
/// Loading visits a part once or twice, and a few times more if several threads share the work.
const MANY_VISITS_PER_PART: usize = 6;

pub struct Visit {
    pub part: usize,
    /// The first touch, with the time and the samples of all.
    pub touch: Touch,
}

pub struct Visits {
    /// In order of their starts.
    pub list: Vec<Visit>,
    /// Parts are numbered in order of position.
    pub parts: usize,
}

impl Visits {
    pub fn of(touches: &[Touch]) -> Option<Self> {
        let mut positions = Vec::from_iter(touches.iter().map(|touch| touch.position));
        positions.sort_unstable();
        let wanted = (touches.len() / TOUCHES_PER_PART).clamp(MIN_PARTS, MAX_PARTS);
        let mut starts = Vec::from_iter(
            positions.iter().copied().step_by(touches.len().div_ceil(wanted).max(1)),
        );
        starts.dedup();
        let mut list: Vec<Visit> = Vec::new();
        for touch in touches {
            let part = starts.partition_point(|&start| start <= touch.position) - 1;
            // Two threads that share a tensor work in two parts by turns.
            let alternates = starts.len() >= MIN_PARTS
                && list.last().is_some_and(|last| !last.touch.is_after_pause);
            let reach = if touch.is_after_pause { 0 } else { 1 + usize::from(alternates) };
            match list.iter_mut().rev().take(reach).find(|visit| visit.part == part) {
                Some(Visit { touch: all, .. }) => {
                    all.time.end = touch.time.end.max(all.time.end);
                    all.samples = all.samples.saturating_add(touch.samples);
                }
                None => list.push(Visit { part, touch: touch.clone() }),
            }
        }
        (starts.len() >= FEWEST_PARTS).then_some(Self { list, parts: starts.len() })
    }

    /// The time of the visits, if they come back to each part more often than loading would.
    pub fn revisiting(&self) -> Option<Range<u64>> {
        let time = self.list.first()?.touch.time.start..self.list.last()?.touch.time.end;
        (self.list.len() >= MANY_VISITS_PER_PART * self.parts).then_some(time)
    }
}
