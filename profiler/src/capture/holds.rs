//! How long the profiler keeps the target's threads waiting.

use std::collections::HashMap;

#[derive(Default)]
pub struct Holds {
    /// The threads that are stopping or stopped, and since when their wait is uncounted.
    under_way: HashMap<u32, u64>,
    /// Waiting that is not in the trace yet.
    unrecorded_ns: u64,
}

impl Holds {
    pub fn begin(&mut self, tid: u32, time_ns: u64) {
        self.under_way.insert(tid, time_ns);
    }

    pub fn end(&mut self, tid: u32, time_ns: u64) {
        if let Some(since_ns) = self.under_way.remove(&tid) {
            self.add(time_ns.saturating_sub(since_ns));
        }
    }

    /// For a thread that ended before it could stop.
    pub fn cancel(&mut self, tid: u32) {
        self.under_way.remove(&tid);
    }

    /// Counts a wait of another kind, such as for the answer to a marker.
    pub fn add(&mut self, duration_ns: u64) {
        self.unrecorded_ns += duration_ns;
    }

    pub fn is_held(&self, tid: u32) -> bool {
        self.under_way.contains_key(&tid)
    }

    pub fn is_empty(&self) -> bool {
        self.under_way.is_empty()
    }

    /// The waiting since this was last asked, that of the holds under way included.
    pub fn take_waiting_ns(&mut self, now_ns: u64) -> u64 {
        let since = self.under_way.values_mut().map(|since_ns| std::mem::replace(since_ns, now_ns));
        let under_way_ns: u64 = since.map(|since_ns| now_ns.saturating_sub(since_ns)).sum();
        under_way_ns + std::mem::take(&mut self.unrecorded_ns)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hold_across_a_boundary_is_counted_once_on_each_side() {
        let mut holds = Holds::default();
        holds.begin(1, 100);
        assert_eq!(holds.take_waiting_ns(130), 30);
        assert!(holds.is_held(1));
        holds.end(1, 150);
        holds.add(5);
        assert_eq!([200, 300].map(|now_ns| holds.take_waiting_ns(now_ns)), [25, 0]);
    }

    #[test]
    fn a_stop_that_is_no_hold_and_a_thread_that_died_add_nothing() {
        let mut holds = Holds::default();
        holds.end(1, 100);
        holds.begin(2, 100);
        holds.cancel(2);
        assert!(holds.is_empty());
        assert_eq!(holds.take_waiting_ns(900), 0);
    }
}
