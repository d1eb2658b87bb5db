//! How the target ended, and what the kernel counted for it.

use faultscope_sys::cgroup::Cgroup;
use faultscope_trace::{Outcome, Rusage};

use super::{session::Session, target::counters};

/// The kernel's counts when the recording began.
pub struct Start {
    pid: u32,
    cgroup: Option<Cgroup>,
    oom_kills: Option<u64>,
    counters: Option<Rusage>,
}

impl Start {
    pub fn of(pid: u32) -> Self {
        let cgroup = Cgroup::of(pid);
        let oom_kills = cgroup.as_ref().and_then(Cgroup::oom_kills);
        Self { pid, cgroup, oom_kills, counters: counters::of_running(pid) }
    }

    /// `other_kills` counts the OOM kills in the cgroup that were not the target's.
    pub fn outcome(&self, session: &Session, is_limited: bool, other_kills: u64) -> Outcome {
        let status = session.root.end.map(|(status, _)| status);
        let signal =
            status.filter(|&status| libc::WIFSIGNALED(status)).map(|status| libc::WTERMSIG(status));
        let exit_code =
            signal.map(|signal| 128 + signal).or(status.map(|status| libc::WEXITSTATUS(status)));
        let counters = session.root.final_counters().or_else(|| counters::of_running(self.pid));
        // A shell that runs the engine reports the kill as its own exit code.
        let ended_unseen = status.is_none() && session.is_over();
        let was_killed = exit_code == Some(128 + libc::SIGKILL) || is_limited || ended_unseen;
        Outcome {
            exit_code,
            signal,
            on_request: session.root.was_asked_to_end,
            killed_for_memory: match was_killed {
                true => self
                    .cgroup
                    .as_ref()
                    .and_then(Cgroup::oom_kills)
                    .zip(self.oom_kills)
                    .map(|(after, before)| after > before + other_kills),
                false => Some(false),
            },
            rusage: counters.zip(self.counters).map(|(end, start)| counters::since(&start, &end)),
        }
    }
}
