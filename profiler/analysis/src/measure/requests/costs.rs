//! Charges the requests with what happened while they were served.
//!
//! Loads and stalls are shared equally among the active requests, because a step reads the weights
//! once, however many tokens each request has in it. Time is not shared: each sits through all of it.

use std::ops::Range;

use faultscope_trace::Fact;

use super::{RequestLog, Tracked};
use crate::measure::{accounts::TimeSums, tally::Sums, timeline::overlap};

impl RequestLog {
    pub fn charge(&mut self, cost: &Sums) {
        self.unshared.add(cost);
    }

    pub fn spend(&mut self, time: &TimeSums) {
        self.unshared_time.add(time);
    }

    /// Hands out what has been charged and spent since the active requests last changed.
    pub fn settle(&mut self) {
        let (mut rest, time) =
            (std::mem::take(&mut self.unshared), std::mem::take(&mut self.unshared_time));
        let mut sharers =
            self.open.values().chain(&self.load).filter(|tracked| tracked.is_active).count() as u64;
        for tracked in self.open.values_mut().chain(&mut self.load) {
            if tracked.is_active {
                tracked.cost.add(&rest.take_share(sharers));
                tracked.spent.add(&time);
                sharers -= 1;
            } else {
                tracked.spent_since.add(&time);
            }
        }
    }

    pub(super) fn time_fact(&mut self, time_ns: u64, fact: &Fact) {
        let none = TimeSums::default();
        match *fact {
            Fact::Held { duration_ns } => self.spend(&TimeSums { held_ns: duration_ns, ..none }),
            Fact::DeviceWait { duration_ns } => self
                .spread(self.span_began_ns..time_ns, TimeSums { device_ns: duration_ns, ..none }),
            Fact::CpuTime(time) => {
                let since_ns = std::mem::replace(&mut self.cpu_read_ns, time_ns);
                self.spread(since_ns..time_ns, TimeSums { cpu: Some(time), ..none });
            }
            _ => {}
        }
    }

    /// Shares out what was counted over `time`, all of which is taken to have gone to requests.
    fn spread(&mut self, time: Range<u64>, sums: TimeSums) {
        let part_of = |tracked: &Tracked| {
            tracked.time.start.max(time.start)..if tracked.is_active {
                time.end
            } else {
                tracked.time.end.min(time.end)
            }
        };
        let recent =
            self.ended.iter_mut().rev().take_while(|tracked| tracked.time.end > time.start);
        let mut served = Vec::from_iter(recent.chain(self.open.values_mut()).chain(&mut self.load));
        served.sort_by_key(|tracked| tracked.time.start);
        let (mut served_ns, mut reached_ns) = (0, time.start);
        for part in served.iter().map(|tracked| part_of(tracked)) {
            served_ns += overlap(&part, &(reached_ns..time.end));
            reached_ns = reached_ns.max(part.end);
        }
        for tracked in served {
            let share = overlap(&part_of(tracked), &time) as f64 / served_ns.max(1) as f64;
            tracked.spent.add(&sums.share(share));
        }
    }
}
