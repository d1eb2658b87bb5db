//! A cgroup's CPU quota.

use super::{Cgroup, Version};

pub struct Quota {
    pub cgroup: Cgroup,
    pub cpus: f64,
    /// How long the quota has kept the cgroup's tasks from running, summed over the CPUs.
    pub throttled_ns: u64,
}

impl Cgroup {
    /// The lowest quota among this cgroup and its ancestors.
    pub fn tightest_quota(&self) -> Option<Quota> {
        self.ancestors()
            .filter_map(Self::quota)
            .min_by(|one, other| one.cpus.total_cmp(&other.cpus))
    }

    fn quota(self) -> Option<Quota> {
        // Where there is no quota, version 1 has -1 and version 2 has `max`.
        let number = |text: &str| text.trim().parse::<u64>().ok();
        let (allowed, period, key, unit_ns) = match self.version {
            Version::One => {
                let of = |file| number(&self.read(file).ok()?);
                (of("cpu.cfs_quota_us")?, of("cpu.cfs_period_us")?, "throttled_time ", 1)
            }
            Version::Two => {
                let text = self.read("cpu.max").ok()?;
                let (allowed, period) = text.split_once(' ')?;
                (number(allowed)?, number(period)?, "throttled_usec ", 1000)
            }
        };
        let throttled =
            self.read("cpu.stat").ok()?.lines().find_map(|line| number(line.strip_prefix(key)?))?;
        Some(Quota {
            cgroup: self,
            cpus: allowed as f64 / period as f64,
            throttled_ns: throttled * unit_ns,
        })
    }
}
