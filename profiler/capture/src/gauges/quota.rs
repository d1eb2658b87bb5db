//! How long a CPU quota kept the target's threads from running.

use faultscope_sys::cgroup::{Membership, Quota};
use faultscope_trace::Fact;

use crate::recorder::Recorder;

#[derive(Default)]
pub struct QuotaLog {
    membership: Membership,
    last: Option<(Quota, Throttling)>,
}

impl QuotaLog {
    /// How much of the waiting since the last call the quota can explain. That is an upper bound:
    /// the count includes the cgroup's other tasks, and at first its whole past. `None` if the
    /// cgroup cannot be seen.
    pub fn explain(
        &mut self,
        waiting_ns: u64,
        tid: Option<u32>,
        recorder: &mut Recorder,
    ) -> Option<u64> {
        let now = self.membership.cgroup(tid, "cpu")?.tightest_quota();
        let before = self.last.take();
        let Some(now) = now else { return Some(0) };
        if before.as_ref().is_none_or(|(before, _)| before.cpus != now.cpus) {
            recorder.fact(Fact::CpuQuota { cpus: now.cpus });
        }
        let (explained_ns, throttling) = match before {
            Some((before, mut throttling)) if before.cgroup == now.cgroup => {
                let new_ns = now.throttled_ns.saturating_sub(before.throttled_ns);
                (throttling.explain(new_ns, waiting_ns), throttling)
            }
            _ => (now.throttled_ns.min(waiting_ns), Throttling::default()),
        };
        self.last = Some((now, throttling));
        Some(explained_ns)
    }
}

/// The cgroup counts a stop when it is lifted, and a thread counts the same wait only when it runs
/// again. A reading can fall between the two, so throttling may explain a wait of the next reading.
#[derive(Default)]
struct Throttling {
    left_over_ns: u64,
}

impl Throttling {
    fn explain(&mut self, new_ns: u64, waiting_ns: u64) -> u64 {
        let available_ns = self.left_over_ns + new_ns;
        let explained_ns = available_ns.min(waiting_ns);
        self.left_over_ns = (available_ns - explained_ns).min(new_ns);
        explained_ns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn explained<const N: usize>(readings: [(u64, u64); N]) -> [u64; N] {
        let mut throttling = Throttling::default();
        readings.map(|(new_ns, waiting_ns)| throttling.explain(new_ns, waiting_ns))
    }

    #[test]
    fn a_stop_that_is_counted_before_its_wait_explains_that_wait() {
        assert_eq!(explained([(150, 78), (150, 231), (150, 156)]), [78, 222, 150]);
    }

    #[test]
    fn other_tasks_stops_explain_no_wait_after_the_next_reading() {
        assert_eq!(explained([(900, 100), (0, 100), (0, 100)]), [100, 100, 0]);
    }
}
