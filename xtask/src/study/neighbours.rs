//! How much CPU time other processes took during a run.

use std::fs;

use anyhow::{Context, Result};

/// Clock ticks since boot, over all cores.
pub struct Ticks {
    all: f64,
    busy: f64,
    /// The ticks of the children that this process has waited for.
    ours: f64,
}

impl Ticks {
    pub fn now() -> Result<Self> {
        let (machine, process) =
            (fs::read_to_string("/proc/stat")?, fs::read_to_string("/proc/self/stat")?);
        Self::parse(&machine, &process).context("the kernel's processor times are not as expected")
    }

    /// The fields are those of proc_stat(5) and proc_pid_stat(5).
    fn parse(machine: &str, process: &str) -> Option<Self> {
        let sum = |text: &str, first: usize, count: usize| {
            let fields = text.split_whitespace().skip(first).take(count);
            fields.map(|field| field.parse::<f64>().ok()).sum::<Option<f64>>()
        };
        let (all, idle_or_waiting) = (sum(machine, 1, 8)?, sum(machine, 4, 2)?);
        let ours = sum(process.rsplit_once(')')?.1, 13, 2)?;
        Some(Self { all, busy: all - idle_or_waiting, ours })
    }

    /// From 0 to 1. It includes kernel threads, and time that a hypervisor took.
    pub fn others_share_since(&self, earlier: &Self) -> f64 {
        let others = (self.busy - earlier.busy) - (self.ours - earlier.ours);
        (others / (self.all - earlier.all).max(1.0)).clamp(0.0, 1.0)
    }
}

#[cfg(test)]
mod tests {
    use super::Ticks;

    #[test]
    fn our_children_and_idle_time_are_not_the_neighbours() {
        let ticks = |machine, children| {
            Ticks::parse(machine, &format!("7 (x) y) S 1 7 7 0 -1 0 9 9 9 9 5 5 {children} 20 0"))
        };
        let before = ticks("cpu  10 0 10 10 10 0 0 0 0 0", "1 1").unwrap();
        let after = ticks("cpu  50 20 20 30 20 0 0 0 0 0", "41 6").unwrap();
        assert_eq!(after.others_share_since(&before), 0.25);
    }
}
