//! The room: how much memory is left for weights, beside the engine's other memory.

use faultscope_sys::{cgroup::Cgroup, proc};

/// The machine's RAM divided by this is left for everything else.
const SYSTEM_SHARE: u64 = 10;

pub struct Room {
    /// The cgroup with the tightest memory limit over the engine, and that limit.
    limit: Option<(Cgroup, u64)>,
    /// The peak of the engine's unevictable memory in an earlier trace, or 0 without one.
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

/// The room that a command would have if this process started it now.
pub fn room_bytes() -> u64 {
    Room::of(std::process::id(), 0).bytes(0)
}

/// Called hundreds of times a second, so only the two lines that matter are parsed.
fn machine_bytes(locked_bytes: u64) -> Option<u64> {
    let text = std::fs::read_to_string("/proc/meminfo").ok()?;
    let bytes =
        |key| Some(proc::field(&text, key)?.strip_suffix(" kB")?.parse::<u64>().ok()? << 10);
    Some((bytes("MemAvailable")? + locked_bytes).saturating_sub(bytes("MemTotal")? / SYSTEM_SHARE))
}
