//! Groups positions into parts, and touches into visits to them. A long pass and a short one then
//! weigh about the same.

use std::ops::Range;

use super::{Touch, follows};

const TOUCHES_PER_PART: usize = 10;
const MIN_PARTS: usize = 24;
const MAX_PARTS: usize = 256;
/// With fewer parts than this, going forward cannot be told from going back.
const FEWEST_PARTS: usize = 3;
/// Loading visits a part once or twice, and a few times more if several threads share the work.
const MANY_VISITS_PER_PART: usize = 8;

pub struct Visit {
    pub part: usize,
    pub time: Range<u64>,
    pub samples: u32,
    pub timer: u8,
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
        for Touch { time, position, samples, timer } in touches {
            let part = starts.partition_point(|start| start <= position) - 1;
            // Two threads that share a tensor work in two parts by turns.
            let reach = if starts.len() >= MIN_PARTS { 2 } else { 1 };
            let mut latest = list.iter_mut().rev().take(reach);
            match latest.find(|visit| visit.part == part && follows(&visit.time, time)) {
                Some(visit) => {
                    visit.time.end = time.end.max(visit.time.end);
                    visit.samples = visit.samples.saturating_add(*samples);
                }
                None => {
                    list.push(Visit { part, time: time.clone(), samples: *samples, timer: *timer })
                }
            }
        }
        (starts.len() >= FEWEST_PARTS).then_some(Self { list, parts: starts.len() })
    }

    /// The time of the visits, if they come back to each part more often than loading would.
    pub fn revisiting(&self) -> Option<Range<u64>> {
        let time = self.list.first()?.time.start..self.list.last()?.time.end;
        (self.list.len() >= MANY_VISITS_PER_PART * self.parts).then_some(time)
    }
}
