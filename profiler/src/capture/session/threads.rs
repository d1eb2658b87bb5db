//! The lives of the traced threads and processes, as ptrace reports them.

use std::time::{Duration, Instant};

use super::{Process, Session, Thread, sampling::EVERYWHERE};
use crate::{
    capture::{phases::probes::Tools, target::Lifeline},
    sys::{
        clock::now_ns,
        proc,
        ptrace::{self, Change, Stop},
    },
};

/// How long to wait for a hold's record, or for its stop. Both come within microseconds, unless a
/// SIGCONT from elsewhere cancelled the stop.
const HOLD_PATIENCE: Duration = Duration::from_millis(200);
const MAX_REAPED: usize = 256;
const POLL_PAUSE: Duration = Duration::from_millis(1);

impl Session {
    /// Handles every stop and exit that is waiting.
    pub fn reap(&mut self) {
        for _ in 0..MAX_REAPED {
            let Some((tid, mut change)) = ptrace::poll() else { return };
            self.drain();
            while let Change::Stopped(stop) = change {
                self.stopped(tid, stop);
                match self.empty_if_wanted(tid, stop) {
                    Some(next) => change = next,
                    None => {
                        ptrace::resume(tid, stop, self.stops_at_syscalls(tid));
                        break;
                    }
                }
            }
            if let Change::Ended { status, rusage } = change {
                self.thread_ended(tid);
                if tid == self.root {
                    self.root_end =
                        Some((status, crate::capture::target::counters::from_wait(&rusage)));
                    // A busy background job must not keep the recording going.
                    return;
                }
            }
        }
        // More may be waiting, but timers and interrupts get their turn first.
        let _ = nix::sys::signal::raise(nix::sys::signal::SIGCHLD);
    }

    fn stopped(&mut self, tid: u32, stop: Stop) {
        if !self.threads.contains_key(&tid) {
            self.newcomer(tid);
        }
        match stop {
            Stop::Hold => self.end_hold(tid),
            Stop::Exec { former_tid } => self.execed(tid, former_tid),
            Stop::Exiting => self.exiting(tid),
            Stop::Syscall => drop(self.syscall_stop(tid)),
            Stop::Signal(_) | Stop::Suspended | Stop::Interrupted | Stop::Other => {}
        }
    }

    fn end_hold(&mut self, tid: u32) {
        // Its record can be stuck behind one that another CPU is still writing.
        let deadline = Instant::now() + HOLD_PATIENCE;
        while !self.holds.contains_key(&tid) && Instant::now() < deadline {
            std::thread::yield_now();
            self.drain();
        }
        if let Some(since_ns) = self.holds.remove(&tid) {
            self.held_ns += now_ns().saturating_sub(since_ns);
        }
    }

    /// A thread or process at its first stop, before it has run.
    fn newcomer(&mut self, tid: u32) {
        let pid = proc::status_number(tid, "Tgid").unwrap_or(tid);
        self.add_thread_or_warn(pid, tid, true);
        if pid != tid {
            return;
        }
        let parent = proc::status_number(pid, "PPid").unwrap_or(0);
        let inherited =
            self.processes.get(&parent).map(|it| (it.space.clone(), it.descriptors.clone()));
        let Some((process, (space, descriptors))) = self.processes.get_mut(&pid).zip(inherited)
        else {
            return self.survey(pid);
        };
        let maps_models = space.hull().is_some();
        (process.space, process.descriptors) = (space, descriptors);
        self.probes.forked(
            parent,
            pid,
            Tools { backend: &mut *self.backend, recorder: &mut self.recorder },
        );
        if maps_models {
            self.guard_mappings(pid);
        }
        // The parent has run on since the fork, and may have closed or unmapped what the child has.
        if !self.models.is_empty() {
            self.survey(pid);
        }
    }

    pub(super) fn add_thread_or_warn(&mut self, pid: u32, tid: u32, is_new: bool) {
        if let Err(error) = self.add_thread(pid, tid, is_new)
            && error.raw_os_error() != Some(libc::ESRCH)
        {
            self.recorder.gap(
                "a thread was not watched",
                format!("a thread could not be watched, so counts are too low: {error}"),
            );
        }
    }

    pub(super) fn add_thread(&mut self, pid: u32, tid: u32, is_new: bool) -> std::io::Result<()> {
        self.threads.insert(tid, Thread { pid, ..Thread::default() });
        let process = self.processes.entry(pid).or_default();
        process.running.insert(tid);
        // A process without its lifeline is never held.
        if let Some(filters) = self.backend.filters().filter(|_| process.lifeline.is_none()) {
            process.lifeline = Some(Lifeline::to(pid)?);
            filters.watch_process(pid, true);
        }
        self.backend.watch_thread(tid, is_new)
    }

    fn execed(&mut self, pid: u32, former_tid: u32) {
        self.root_has_execed |= pid == self.root;
        // The kernel drops a thread's perf events when it execs a set-uid program.
        self.forget_thread(former_tid);
        self.forget_thread(pid);
        self.add_thread_or_warn(pid, pid, !is_set_id(pid));
        self.drop_mappings(pid, Some("the process ran exec before it could be sampled"));
        if let Some(process) = self.processes.get_mut(&pid) {
            process.descriptors = Default::default();
            process.unmaps_unseen = false;
            process.is_ending = false;
            process.swap = Default::default();
        }
        self.probes.execed(pid);
        self.survey(pid);
    }

    fn exiting(&mut self, tid: u32) {
        let Some(pid) = self.threads.get(&tid).map(|thread| thread.pid) else { return };
        let Some(process) = self.processes.get_mut(&pid) else { return };
        process.running.remove(&tid);
        // A thread that was just made is not known until its first stop.
        let is_last = process.running.is_empty()
            && proc::numbers(pid, "task").iter().all(|tid| self.threads.contains_key(tid));
        // When a process ends, its other threads may never reach this stop.
        let call = || proc::text(tid, "syscall").ok()?.split(' ').next()?.parse().ok();
        if !process.is_ending && (is_last || call() == Some(libc::SYS_exit_group)) {
            process.is_ending = true;
            if self.is_out_of_sight(pid) {
                self.survey(tid);
            } else {
                self.audit_mappings(tid);
            }
            self.sample_one(tid, &EVERYWHERE);
            self.drop_mappings(pid, None);
        }
    }

    /// `unsampled` says why what the process used of them is unknown, if it is.
    fn drop_mappings(&mut self, pid: u32, unsampled: Option<&str>) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        let extents = process.space.unmap(EVERYWHERE);
        if std::mem::take(&mut process.uses_mappings)
            && let Some(reason) = unsampled
        {
            self.unsampled(&extents, reason);
        }
        self.publish_mappings();
    }

    /// A process ends with the thread whose id it bears.
    pub(super) fn thread_ended(&mut self, tid: u32) {
        self.forget_thread(tid);
        self.drop_mappings(tid, Some("the process ended before it could be sampled"));
        self.forget_process(tid);
    }

    fn forget_thread(&mut self, tid: u32) {
        self.backend.forget_thread(tid);
        self.holds.remove(&tid);
        if let Some(process) = self.process_of(tid) {
            process.running.remove(&tid);
        }
        self.threads.remove(&tid);
    }

    pub(super) fn forget_process(&mut self, pid: u32) {
        let Some(process) = self.processes.remove(&pid) else { return };
        self.backend.filters().inspect(|filters| filters.watch_process(pid, false));
        self.publish_descriptors();
        self.stacks.iter_mut().for_each(|stacks| stacks.forget(pid));
        self.probes.remove(pid, &mut *self.backend);
        let is_being_held = self.holds.keys().any(|tid| process.running.contains(tid));
        if let Some(lifeline) = process.lifeline.filter(|_| !is_being_held) {
            lifeline.release();
        }
    }

    /// Stops holding threads, and sees the holds under way through, so that none outlasts ptrace.
    pub(super) fn settle_holds(&mut self) {
        let Some(filters) = self.backend.filters() else { return };
        filters.stop_holding();
        self.processes.keys().for_each(|&pid| filters.watch_process(pid, false));
        let deadline = Instant::now() + HOLD_PATIENCE;
        while !self.processes.is_empty() {
            // Also gives a kernel program that was already running the time to finish.
            std::thread::sleep(POLL_PAUSE);
            self.drain();
            self.reap();
            if self.holds.is_empty() || Instant::now() > deadline {
                break;
            }
        }
    }

    pub(super) fn process_of(&mut self, tid: u32) -> Option<&mut Process> {
        self.processes.get_mut(&self.threads.get(&tid)?.pid)
    }
}

fn is_set_id(pid: u32) -> bool {
    let status = proc::text(pid, "status").unwrap_or_default();
    ["Uid", "Gid"].iter().filter_map(|key| proc::field(&status, key)).any(|ids| {
        let mut real_then_effective = ids.split_whitespace();
        real_then_effective.next() != real_then_effective.next()
    })
}
