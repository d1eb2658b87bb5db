//! When the heap grew, to a millisecond. It is read only now and then, so each rise is shared among
//! the faults since the reading before.

use std::ops::Range;

const GRAIN_NS: u64 = 1_000_000;
/// Loading comes first, so later growth is not needed.
const MAX_GRAINS: usize = 1 << 16;

#[derive(Default)]
pub struct HeapGrowth {
    /// Each grain of time that had faults. Up to `settled` it has its bytes, and then its faults' latency.
    grains: Vec<(u64, u64)>,
    settled: usize,
    last_bytes: u64,
}

impl HeapGrowth {
    pub fn add_fault(&mut self, time_ns: u64, latency_ns: u64) {
        let has_room = self.grains.len() < MAX_GRAINS;
        match self.grains[self.settled..].last_mut() {
            Some((start_ns, sum_ns)) if time_ns < start_ns.saturating_add(GRAIN_NS) => {
                *sum_ns = sum_ns.saturating_add(latency_ns)
            }
            _ if has_room => self.grains.push((time_ns, latency_ns)),
            _ => {}
        }
    }

    pub fn add_reading(&mut self, heap_bytes: u64) {
        let risen = heap_bytes.saturating_sub(std::mem::replace(&mut self.last_bytes, heap_bytes));
        let unsettled = &mut self.grains[self.settled..];
        let total_ns: f64 = unsettled.iter().map(|&(_, latency_ns)| latency_ns as f64).sum();
        for (_, figure) in unsettled {
            *figure = (risen as f64 * *figure as f64 / total_ns) as u64;
        }
        self.settled = self.grains.len();
    }

    /// When the heap had grown by this much since `since_ns`.
    pub fn time_of(&self, since_ns: u64, bytes: u64) -> Option<u64> {
        let mut grown = 0u64;
        let mut later =
            self.grains[..self.settled].iter().filter(|(start_ns, _)| *start_ns >= since_ns);
        let reached = later.find(|(_, more)| {
            grown = grown.saturating_add(*more);
            grown >= bytes
        });
        Some(reached?.0)
    }

    pub fn bytes_during(&self, time: &Range<u64>) -> u64 {
        let during =
            self.grains[..self.settled].iter().filter(|(start_ns, _)| time.contains(start_ns));
        during.map(|&(_, bytes)| bytes).fold(0, u64::saturating_add)
    }
}
