//! How much memory the engine's own needs leave for weights.

use faultscope_sys::{cgroup::Cgroup, proc};

/// One part in this many of the machine's memory is left to everything else.
const SYSTEM_SHARE: u64 = 10;

pub struct Room {
    /// The tightest limit above the engine, with its size.
    limit: Option<(Cgroup, u64)>,
    /// The engine's own memory at its peak, if a trace shows it.
    expected_bytes: u64,
}

impl Room {
    pub fn of(pid: u32, expected_bytes: u64) -> Self {
        Self { limit: Cgroup::of(pid).and_then(|cgroup| cgroup.tightest_limit()), expected_bytes }
    }

    pub fn is_limited(&self) -> bool {
        self.limit.is_some()
    }

    pub fn bytes(&self, locked_bytes: u64) -> u64 {
        let in_machine = machine_bytes(locked_bytes).unwrap_or(0);
        let Some((cgroup, limit)) = &self.limit else { return in_machine };
        let used = cgroup.unevictable_bytes().unwrap_or(*limit);
        limit.saturating_sub(used.max(self.expected_bytes)).min(in_machine)
    }
}

/// This is asked hundreds of times a second, so only the two lines that matter are parsed.
fn machine_bytes(locked_bytes: u64) -> Option<u64> {
    let text = std::fs::read_to_string("/proc/meminfo").ok()?;
    let bytes =
        |key| Some(proc::field(&text, key)?.strip_suffix(" kB")?.parse::<u64>().ok()? << 10);
    Some((bytes("MemAvailable")? + locked_bytes).saturating_sub(bytes("MemTotal")? / SYSTEM_SHARE))
}
