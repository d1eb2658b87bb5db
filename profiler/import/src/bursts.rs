//! Joins consecutive folios into the readahead requests that loaded them.
//!
//! The analysis tells a scan from random access by the size of the readahead window, which it
//! learns from faults. A capture has none, but the kernel inserts a window in one burst: one task,
//! ascending, with no wait for storage between the pages.

use std::ops::Range;

use faultscope_trace::{Event, EventKind, Extent, FileId};

/// The most bursts that stay open: one for each CPU that can be loading at a time, with room to
/// spare.
const MAX_OPEN: usize = 64;

pub struct Burst {
    pub time_ns: u64,
    pub tid: u32,
    pub file: FileId,
    pub evicted: bool,
    pub bytes: Range<u64>,
}

pub struct Bursts {
    pause_ns: u64,
    /// The bursts that may still grow, with the most recently extended last.
    open: Vec<Burst>,
}

impl Bursts {
    pub fn new(pause_ns: u64) -> Self {
        Self { pause_ns, open: Vec::new() }
    }

    /// Takes folios in order of time, and returns the events of the bursts that have ended.
    pub fn add(&mut self, mut next: Burst) -> impl Iterator<Item = Event> {
        let is_recent = |burst: &Burst| next.time_ns - burst.time_ns <= self.pause_ns;
        let must_end = |burst: &Burst| !is_recent(burst) || burst.must_precede(&next);
        let crowded_out = (self.open.len() + 1).saturating_sub(MAX_OPEN);
        let last_ended = self.open.iter().rposition(must_end);
        let ended = last_ended.map_or(0, |index| index + 1).max(crowded_out);
        let ended: Vec<_> = self.open.drain(..ended).collect();
        if let Some(index) = self.open.iter().rposition(|burst| burst.leads_to(&next)) {
            next.bytes.start = self.open.remove(index).bytes.start;
        }
        self.open.push(next);
        ended.into_iter().map(Burst::into_event)
    }

    pub fn finish(&mut self) -> impl Iterator<Item = Event> {
        self.open.drain(..).map(Burst::into_event)
    }
}

impl Burst {
    fn leads_to(&self, next: &Self) -> bool {
        (self.tid, self.file, self.evicted) == (next.tid, next.file, next.evicted)
            && self.bytes.end == next.bytes.start
    }

    /// The events of one page must keep their order.
    fn must_precede(&self, next: &Self) -> bool {
        self.file == next.file
            && self.bytes.start < next.bytes.end
            && next.bytes.start < self.bytes.end
    }

    fn into_event(self) -> Event {
        let extent = Extent::new(self.file, self.bytes);
        let kind =
            if self.evicted { EventKind::Evicted(extent) } else { EventKind::Inserted(extent) };
        Event { time_ns: self.time_ns, kind }
    }
}
