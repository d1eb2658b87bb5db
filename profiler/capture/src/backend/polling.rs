//! Sees pages enter and leave the page cache by comparing one `mincore` with the next.

use std::{collections::VecDeque, fs::File, io, time::Duration};

use faultscope_sys::{cache::Residency, clock::now_ns};
use faultscope_trace::FileId;

use super::{Observation, RELAXED_INTERVAL, Seen, Urgency};

/// Polls are at least this far apart, and at least this many times their own cost.
const ACTIVE_INTERVAL: (u64, u64) = (2_000_000, 5);
const QUIET_INTERVAL: (u64, u64) = (20_000_000, 50);
/// Polling stays at the active rate for this long after the last change.
const ACTIVE_FOR_NS: u64 = 500_000_000;
/// Most of a file is unchanged, so it is compared this many pages at a time.
const BLOCK_PAGES: usize = 512;

struct Polled {
    id: FileId,
    residency: Residency,
    cached: Vec<u8>,
}

#[derive(Default)]
pub struct Poller {
    files: Vec<Polled>,
    latest: Vec<u8>,
    polled_ns: u64,
    cost_ns: u64,
    changed_ns: u64,
}

impl Poller {
    pub fn watch(&mut self, id: FileId, file: &File) -> io::Result<()> {
        let (residency, mut cached) = (Residency::of(file)?, Vec::new());
        residency.read(&mut cached)?;
        self.files.push(Polled { id, residency, cached });
        self.changed_ns = now_ns();
        Ok(())
    }

    pub fn drain_interval(&self) -> Duration {
        let (least_ns, times_cost) =
            if self.is_active() { ACTIVE_INTERVAL } else { QUIET_INTERVAL };
        let interval = Duration::from_nanos(least_ns.max(times_cost * self.cost_ns));
        if self.files.is_empty() { RELAXED_INTERVAL } else { interval }
    }

    pub fn poll(&mut self, urgency: Urgency, found: &mut VecDeque<Observation>) {
        let time_ns = now_ns();
        let is_due = Duration::from_nanos(time_ns - self.polled_ns) >= self.drain_interval();
        if !(is_due
            || urgency == Urgency::Now
            || (urgency == Urgency::IfActive && self.is_active()))
        {
            return;
        }
        let before = found.len();
        for file in &mut self.files {
            if file.residency.read(&mut self.latest).is_ok() {
                let changes = changes(file.id, &file.cached, &self.latest).into_iter();
                found.extend(changes.map(|seen| Observation::unattributed(time_ns, seen)));
                std::mem::swap(&mut file.cached, &mut self.latest);
            }
        }
        self.polled_ns = now_ns();
        // One poll that was preempted must not slow the next ones down.
        let cost_ns = self.polled_ns - time_ns;
        self.cost_ns = if self.cost_ns == 0 { cost_ns } else { cost_ns.min(self.cost_ns * 2) };
        if found.len() > before {
            self.changed_ns = time_ns;
        }
    }

    fn is_active(&self) -> bool {
        self.polled_ns < self.changed_ns + ACTIVE_FOR_NS
    }
}

fn changes(file: FileId, before: &[u8], after: &[u8]) -> Vec<Seen> {
    let mut changes = Vec::new();
    let blocks =
        (0..).step_by(BLOCK_PAGES).zip(before.chunks(BLOCK_PAGES).zip(after.chunks(BLOCK_PAGES)));
    for (first, (before, after)) in blocks.filter(|(_, (before, after))| before != after) {
        for (page, (was, is)) in (first..).zip(before.iter().zip(after)) {
            match (was & 1, is & 1, changes.last_mut()) {
                (0, 1, Some(Seen::Inserted { pages, .. }))
                | (1, 0, Some(Seen::Evicted { pages, .. }))
                    if pages.end == page =>
                {
                    pages.end += 1;
                }
                (0, 1, _) => changes.push(Seen::Inserted { file, pages: page..page + 1 }),
                (1, 0, _) => changes.push(Seen::Evicted { file, pages: page..page + 1 }),
                _ => {}
            }
        }
    }
    changes
}
