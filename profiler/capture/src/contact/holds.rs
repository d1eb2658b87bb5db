//! How long the profiler keeps the target waiting. An instant counts once, however many threads wait.

use std::{collections::HashMap, ops::Range};

use rangemap::RangeSet;

#[derive(Default)]
pub struct Holds {
    /// The threads that are stopping or stopped, and since when.
    under_way: HashMap<u32, u64>,
    /// Finished holds that a hold in progress may overlap.
    recent: RangeSet<u64>,
    /// All waiting before this is in `unrecorded_ns`, or in the trace.
    summed_until_ns: u64,
    unrecorded_ns: u64,
    last_end_ns: u64,
}

impl Holds {
    pub fn begin(&mut self, tid: u32, time_ns: u64) {
        self.under_way.insert(tid, time_ns);
    }

    pub fn end(&mut self, tid: u32, time_ns: u64) {
        if let Some(since_ns) = self.under_way.remove(&tid) {
            self.add(since_ns..time_ns);
        }
    }

    /// Drops the hold of a thread that exited before it could stop.
    pub fn cancel(&mut self, tid: u32) {
        self.under_way.remove(&tid);
    }

    /// Counts a wait of another kind that has just ended, such as for the answer to a marker.
    pub fn add(&mut self, time: Range<u64>) {
        self.last_end_ns = time.end;
        self.insert(time.clone());
        let earliest_ns = self.under_way.values().copied().min();
        self.sum_until(earliest_ns.map_or(time.end, |since_ns| since_ns.min(time.end)));
    }

    pub fn is_held(&self, tid: u32) -> bool {
        self.under_way.contains_key(&tid)
    }

    pub fn last_end_ns(&self) -> u64 {
        self.last_end_ns
    }

    /// The time held since the last call, including the holds in progress.
    pub fn take_waiting_ns(&mut self, now_ns: u64) -> u64 {
        self.insert(self.under_way.values().copied().min().unwrap_or(now_ns)..now_ns);
        self.sum_until(now_ns);
        std::mem::take(&mut self.unrecorded_ns)
    }

    fn insert(&mut self, time: Range<u64>) {
        let unsummed = time.start.max(self.summed_until_ns)..time.end;
        if !unsummed.is_empty() {
            self.recent.insert(unsummed);
        }
    }

    fn sum_until(&mut self, time_ns: u64) {
        let past = self.summed_until_ns..time_ns;
        if !past.is_empty() {
            let waits = self.recent.overlapping(&past);
            self.unrecorded_ns += waits.map(|wait| wait.end.min(time_ns) - wait.start).sum::<u64>();
            self.recent.remove(past);
            self.summed_until_ns = time_ns;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_time_held_is_the_time_in_which_some_thread_was(
            changes in prop::collection::vec((0..4u32, 1..50u64), 0..60),
        ) {
            let (mut holds, mut now_ns, mut expected_ns) = (Holds::default(), 0, 0);
            for (tid, later_ns) in changes {
                now_ns += later_ns;
                expected_ns += if holds.under_way.is_empty() { 0 } else { later_ns };
                if holds.is_held(tid) { holds.end(tid, now_ns) } else { holds.begin(tid, now_ns) }
            }
            prop_assert_eq!(holds.take_waiting_ns(now_ns), expected_ns);
        }
    }

    #[test]
    fn a_hold_across_a_boundary_is_counted_once_on_each_side() {
        let mut holds = Holds::default();
        holds.begin(1, 100);
        assert_eq!(holds.take_waiting_ns(130), 30);
        assert!(holds.is_held(1));
        holds.end(1, 150);
        holds.add(160..165);
        assert_eq!([200, 300].map(|now_ns| holds.take_waiting_ns(now_ns)), [25, 0]);
    }

    #[test]
    fn a_stop_that_is_no_hold_and_a_thread_that_died_add_nothing() {
        let mut holds = Holds::default();
        holds.end(1, 100);
        holds.begin(2, 100);
        holds.cancel(2);
        assert!(!holds.is_held(2));
        assert_eq!(holds.take_waiting_ns(900), 0);
    }
}
