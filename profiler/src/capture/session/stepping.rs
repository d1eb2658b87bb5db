//! System calls seen through ptrace, for the back ends that cannot see them in the kernel.
//!
//! Each costs two stops. A compute thread makes nothing but scheduling calls, thousands a second,
//! so one that shows itself to be such is let run until the next phase begins.

use super::{Session, Thread};
use crate::{
    capture::backend::{Urgency, calls},
    sys::{
        clock::now_ns,
        ptrace::{self, SyscallStop},
    },
};

const SCHEDULING_CALLS: [libc::c_long; 2] = [libc::SYS_futex, libc::SYS_sched_yield];
const SCHEDULING_CALLS_BEFORE_REST: u32 = 32;

#[derive(Default)]
pub struct Stepping {
    /// The call that the thread is in: its start, number and arguments.
    entered: Option<(u64, u64, [u64; 6])>,
    scheduling_calls: u32,
    rests: bool,
    /// It has opened or mapped a model, so it is likely to be the one that unmaps it.
    pub handles_models: bool,
}

impl Thread {
    fn is_worker(&self, tid: u32) -> bool {
        tid != self.pid && !self.stepping.handles_models
    }
}

impl Session {
    pub(super) fn stops_at_syscalls(&self, tid: u32) -> bool {
        let Some(thread) = self.threads.get(&tid) else { return false };
        match self.steps_calls {
            true => !thread.stepping.rests,
            false => {
                !thread.is_worker(tid)
                    && self.processes.get(&thread.pid).is_some_and(|process| process.unmaps_unseen)
            }
        }
    }

    pub(super) fn syscall_stop(&mut self, tid: u32) -> Option<()> {
        let stopped_ns = now_ns();
        match ptrace::syscall_stop(tid)? {
            SyscallStop::Entry { number, arguments } => {
                if number == libc::SYS_munmap as u64 {
                    self.before_unmap(tid, &arguments);
                }
                self.catch_eviction(number);
                // A program that sends markers announces the end of its work, which ends the rest.
                let may_rest = self.steps_calls && self.process_of(tid)?.space.hull().is_some();
                let anyone_may_rest = self.tracker.hears_markers();
                let thread = self.threads.get_mut(&tid)?;
                let is_worker = anyone_may_rest || thread.is_worker(tid);
                let stepping = &mut thread.stepping;
                let schedules = SCHEDULING_CALLS.contains(&(number as libc::c_long));
                stepping.scheduling_calls =
                    if schedules { stepping.scheduling_calls.saturating_add(1) } else { 0 };
                stepping.rests = may_rest
                    && is_worker
                    && stepping.scheduling_calls >= SCHEDULING_CALLS_BEFORE_REST;
                stepping.entered =
                    (self.steps_calls && !schedules).then(|| (now_ns(), number, arguments));
            }
            SyscallStop::Exit { result } => {
                let (start_ns, number, arguments) =
                    self.threads.get_mut(&tid)?.stepping.entered.take()?;
                self.catch_eviction(number);
                let call = calls::decode(number, arguments, result, procfs::page_size())?;
                self.call(tid, start_ns..stopped_ns, false, call);
            }
        }
        Some(())
    }

    /// A program that evicts pages itself may load them again before the next poll.
    fn catch_eviction(&mut self, number: u64) {
        if number == calls::SYS_FADVISE as u64 {
            self.drain_with(Urgency::Now);
        }
    }

    /// Whether the process may have mapped or unmapped a model unseen.
    pub(super) fn is_out_of_sight(&self, pid: u32) -> bool {
        !self.follows
            || self.threads.values().any(|thread| thread.pid == pid && thread.stepping.rests)
    }

    pub(super) fn end_rests(&mut self) {
        for (&tid, thread) in self.threads.iter_mut().filter(|(_, thread)| thread.stepping.rests) {
            (thread.stepping.rests, thread.stepping.scheduling_calls) = (false, 0);
            ptrace::interrupt(tid);
        }
    }
}
