//! How much memory the engine's own needs leave for weights.

use procfs::{Current, Meminfo};

use crate::sys::cgroup::Cgroup;

/// One part in this many of the machine's memory is left to everything else.
const SYSTEM_SHARE: u64 = 10;

pub struct Room {
    /// The tightest limit above the engine, with its size.
    limit: Option<(Cgroup, u64)>,
}

impl Room {
    pub fn of(pid: u32) -> Self {
        Self { limit: Cgroup::of(pid).and_then(|cgroup| cgroup.tightest_limit()) }
    }

    pub fn is_limited(&self) -> bool {
        self.limit.is_some()
    }

    /// `expected_bytes` is what the engine is known to need in the end.
    pub fn bytes(&self, locked_bytes: u64, expected_bytes: u64) -> u64 {
        let in_machine = Meminfo::current().map_or(0, |system| {
            (system.mem_available.unwrap_or(0) + locked_bytes)
                .saturating_sub(system.mem_total / SYSTEM_SHARE)
        });
        let Some((cgroup, limit)) = &self.limit else { return in_machine };
        let used = cgroup.unevictable_bytes().unwrap_or(*limit);
        limit.saturating_sub(used.max(expected_bytes)).min(in_machine)
    }
}
