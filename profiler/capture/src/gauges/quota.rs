//! How long a CPU quota kept the target's threads from running.

use faultscope_sys::cgroup::{Membership, Quota};
use faultscope_trace::Fact;

use crate::recorder::Recorder;

#[derive(Default)]
pub struct QuotaLog {
    membership: Membership,
    last: Option<Quota>,
}

impl QuotaLog {
    /// An upper bound on that time since the last call: the count includes the cgroup's other tasks,
    /// and at first its whole past. `None` if the cgroup cannot be seen.
    pub fn take_throttled_ns(&mut self, tid: Option<u32>, recorder: &mut Recorder) -> Option<u64> {
        let now = self.membership.cgroup(tid, "cpu")?.tightest_quota();
        let before = std::mem::replace(&mut self.last, now);
        let Some(now) = &self.last else { return Some(0) };
        if before.as_ref().is_none_or(|before| before.cpus != now.cpus) {
            recorder.fact(Fact::CpuQuota { cpus: now.cpus });
        }
        let before_ns = before
            .filter(|before| before.cgroup == now.cgroup)
            .map_or(0, |before| before.throttled_ns);
        Some(now.throttled_ns.saturating_sub(before_ns))
    }
}
