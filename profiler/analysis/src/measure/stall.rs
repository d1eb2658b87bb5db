//! Counts each instant of waiting once, however many threads wait in it.

use std::ops::Range;

use rangemap::RangeSet;

/// Waits arrive in order of their end, so only a long one reaches back past this many others.
const REMEMBERED_WAITS: usize = 1 << 18;

pub struct StallClock {
    remembered: usize,
    covered: RangeSet<u64>,
    /// Time before this is forgotten, and taken as counted.
    floor_ns: u64,
}

impl Default for StallClock {
    fn default() -> Self {
        Self::remembering(REMEMBERED_WAITS)
    }
}

impl StallClock {
    pub fn remembering(waits: usize) -> Self {
        Self { remembered: waits, covered: RangeSet::new(), floor_ns: 0 }
    }

    /// The parts of `wait` that no earlier wait covered.
    pub fn claim(&mut self, wait: Range<u64>) -> Vec<Range<u64>> {
        let wait = wait.start.max(self.floor_ns)..wait.end;
        if wait.is_empty() {
            return Vec::new();
        }
        let fresh = self.covered.gaps(&wait).collect();
        self.covered.insert(wait);
        if self.covered.len() > self.remembered {
            let middle = self.covered.iter().nth(self.remembered / 2);
            self.floor_ns = middle.map_or(self.floor_ns, |wait| wait.end);
            self.covered.remove(0..self.floor_ns);
        }
        fresh
    }
}
