//! The running sums behind one row of the report.

use super::{Direction, latency::Percentiles, sampled::Sampled};

#[derive(Clone, Copy, Default)]
pub struct Sums {
    pub loaded: u64,
    pub reloaded: u64,
    pub evicted: u64,
    pub major: u64,
    pub minor: u64,
    pub blocked_minor: u64,
    pub stall_ns: u64,
    pub swap_stall_ns: u64,
}

impl Sums {
    pub fn add(&mut self, other: &Self) {
        self.loaded += other.loaded;
        self.reloaded += other.reloaded;
        self.evicted += other.evicted;
        self.major += other.major;
        self.minor += other.minor;
        self.blocked_minor += other.blocked_minor;
        self.stall_ns += other.stall_ns;
        self.swap_stall_ns += other.swap_stall_ns;
    }

    /// Removes and returns 1 / `parts` of each sum that a request reports.
    pub fn take_share(&mut self, parts: u64) -> Self {
        let take = |sum: &mut u64| {
            let share = *sum / parts;
            *sum -= share;
            share
        };
        Self {
            loaded: take(&mut self.loaded),
            reloaded: take(&mut self.reloaded),
            major: take(&mut self.major),
            stall_ns: take(&mut self.stall_ns),
            ..Self::default()
        }
    }
}

#[derive(Clone, Default)]
pub struct Tally {
    pub sums: Sums,
    pub major_latency: Percentiles,
    pub cpu: Sampled,
    pub runs: u64,
    pub forward_bytes: u64,
    pub backward_bytes: u64,
}

impl Tally {
    pub fn add_run(&mut self, direction: Direction, bytes: u64) {
        self.runs += 1;
        match direction {
            Direction::Forward => self.forward_bytes += bytes,
            Direction::Backward => self.backward_bytes += bytes,
            Direction::Mixed | Direction::None => {}
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.sums.add(&other.sums);
        self.major_latency.merge(&other.major_latency);
        self.cpu = self.cpu.plus(other.cpu);
        self.runs += other.runs;
        self.forward_bytes += other.forward_bytes;
        self.backward_bytes += other.backward_bytes;
    }
}
