//! Taking up a target: one about to exec, one that runs already, or one that ptrace cannot follow.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::{Session, sampling::EVERYWHERE};
use crate::{
    sys::{proc, ptrace},
    trace::SampleKind,
};

/// How often a target that cannot be followed is looked at.
const LOOK_EVERY: Duration = Duration::from_millis(250);

impl Session {
    /// The launched process has not reached its exec.
    pub fn take_up_launched(&mut self) -> Result<()> {
        self.add_thread(self.root, self.root, false)
            .context("cannot watch the command's faults")?;
        self.record_counters();
        Ok(())
    }

    /// Takes in the process's descendants too.
    pub fn take_up_running(&mut self) -> Result<()> {
        self.add_thread(self.root, self.root, false)
            .context("cannot watch the process's faults")?;
        // Threads born to a followed thread announce themselves; the rest need another look.
        while self.add_relatives() > 0 {}
        for pid in Vec::from_iter(self.processes.keys().copied()) {
            self.survey(pid);
        }
        if self.follows && self.steps_calls {
            // Only a thread that has stopped once can be told to stop at system calls.
            self.threads.keys().copied().for_each(ptrace::interrupt);
        }
        self.sample_all(SampleKind::Baseline, false);
        self.empty_all_mappings();
        self.record_counters();
        Ok(())
    }

    /// Does by looking what ptrace would have reported.
    pub fn look_around_if_due(&mut self) {
        if self.follows || self.looked.is_some_and(|at| at.elapsed() < LOOK_EVERY) {
            return;
        }
        self.looked = Some(Instant::now());
        self.add_relatives();
        for pid in Vec::from_iter(self.processes.keys().copied()) {
            if proc::status_number(pid, "VmSize").is_some() {
                self.survey(pid);
                // Nothing announces an unmap or an exit, so the last of these has to do.
                self.sample_one(pid, &EVERYWHERE);
            } else {
                self.thread_ended(pid);
            }
        }
    }

    /// Whether `pid` is one of the target's processes.
    pub fn traces(&mut self, pid: u32) -> bool {
        if !self.follows {
            self.add_relatives();
        }
        self.processes.contains_key(&pid)
    }

    fn add_relatives(&mut self) -> usize {
        let everyone = procfs::process::all_processes().into_iter().flatten().flatten();
        let mut added = 0;
        for pid in
            everyone.map(|process| process.pid as u32).filter(|&pid| pid != std::process::id())
        {
            let is_known = |pid| self.processes.contains_key(&pid);
            if !is_known(pid) && !proc::status_number(pid, "PPid").is_some_and(is_known) {
                continue;
            }
            // Without ptrace there is nothing to do for a thread.
            for tid in if self.follows { proc::numbers(pid, "task") } else { vec![pid] } {
                if !self.threads.contains_key(&tid) && (!self.follows || ptrace::seize(tid).is_ok())
                {
                    self.add_thread_or_warn(pid, tid, false);
                    added += 1;
                }
            }
        }
        added
    }
}
