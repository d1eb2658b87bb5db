//! The lives of the traced threads and processes, as ptrace reports them.

use std::time::{Duration, Instant};

use super::Session;
use crate::{
    capture::{
        backend::{Urgency, calls},
        probes::Caller,
        process_table::EVERYWHERE,
        syscall_stops::{CallContext, EnteredCall},
        target::{counters, privilege},
    },
    sys::{
        clock::now_ns,
        proc,
        ptrace::{self, Change, Pending, Stop, SyscallStop, Until},
    },
};

/// How long to wait for a hold's record, or for its stop. Both come within microseconds, unless a
/// SIGCONT from elsewhere cancelled the stop.
const HOLD_PATIENCE: Duration = Duration::from_millis(200);
const SELF_TRACED: &str = "a process was let go because it wanted to ptrace itself, as LeakSanitizer \
                           does at exit; what it did afterwards is not recorded";
const MAX_REAPED: usize = 256;
const POLL_PAUSE: Duration = Duration::from_millis(1);

impl Session {
    /// Handles every stop and exit that is waiting.
    pub fn reap(&mut self) {
        for _ in 0..MAX_REAPED {
            let Some(Pending { tid, has_ended }) = ptrace::peek() else { return };
            // A thread that ends with its process may never stop on its way out.
            if has_ended && self.table.pid_of(tid).is_some() {
                self.cpu.read(tid);
            }
            // A kill can take a thread out of its stop.
            let Some(change) = ptrace::poll_thread(tid) else { continue };
            self.drain();
            if let Change::Ended { status, rusage } = self.see_through(tid, change) {
                self.thread_ended(tid);
                if tid == self.root.pid {
                    self.root.end = Some((status, counters::from_wait(&rusage)));
                    // A busy background job must not keep the recording going.
                    return;
                }
            }
        }
        // More may be waiting, but timers and interrupts get their turn first.
        let _ = nix::sys::signal::raise(nix::sys::signal::SIGCHLD);
    }

    /// Handles a stop, and any that come while the thread's mappings are emptied, and resumes the
    /// thread. Gives the last change.
    fn see_through(&mut self, tid: u32, mut change: Change) -> Change {
        let mut owes_step = false;
        while let Change::Stopped(stop) = change {
            owes_step |= stop != Stop::Syscall && ptrace::owes_step(tid);
            self.stopped(tid, stop);
            if self.self_tracers.remove(&tid) {
                self.let_go(tid, stop);
                break;
            }
            let Self { emptier, table, sampler, holds, waits, recorder, .. } = self;
            let Some(next) =
                emptier.empty_if_wanted((tid, stop), table, sampler, holds, waits, recorder)
            else {
                ptrace::resume(tid, stop, self.how_far(tid, owes_step));
                break;
            };
            change = next;
        }
        change
    }

    fn how_far(&mut self, tid: u32, owes_step: bool) -> Until {
        if !self.is_in_step(tid) {
            self.syscall_stops.note_outside_step(tid);
        }
        let stops_at_calls = self.syscall_stops.should_stop(tid) || self.waits.follows(tid);
        if let Some(pid) = self.table.pid_of(tid) {
            // A loader unmaps often, and each hit would hide the reads that follow it.
            let is_unseen = owes_step && self.syscall_stops.should_stop(tid) && !self.is_loading();
            self.probes.set_unseen(Caller { pid, tid }, is_unseen);
        }
        if !owes_step {
            return if stops_at_calls { Until::NextSyscall } else { Until::NextEvent };
        }
        // A thread cannot be both stepped and stopped at its calls, so another stop must follow.
        if let Some(pid) = self.table.pid_of(tid).filter(|_| stops_at_calls) {
            self.syscall_stops.note_gap(pid);
            self.probes.stop_soon(Caller { pid, tid });
        }
        Until::OwedStep
    }

    pub(super) fn is_in_step(&self, tid: u32) -> bool {
        self.table.pid_of(tid).is_some_and(|pid| self.probes.is_in_step(Caller { pid, tid }))
    }

    fn stopped(&mut self, tid: u32, stop: Stop) {
        if self.table.pid_of(tid).is_none() {
            self.newcomer(tid);
        }
        match stop {
            Stop::Hold => self.end_hold(tid),
            // A signal of the target's own that was pending already takes the place of a hold's.
            Stop::Signal(libc::SIGURG) => self.holds.end(tid, now_ns()),
            Stop::Exec { former_tid } => self.execed(tid, former_tid),
            Stop::Exiting => self.exiting(tid),
            Stop::Syscall => self.at_syscall(tid),
            Stop::Made { tid: child } => {
                if let Some(pid) = self.table.pid_of(tid) {
                    self.probes.note_birth(Caller { pid, tid }, child);
                }
            }
            Stop::Signal(_) | Stop::Suspended | Stop::Interrupted | Stop::Other => {}
        }
        if let (Stop::Signal(signal), Some(pid)) = (stop, self.table.pid_of(tid)) {
            self.probes.note_signal(Caller { pid, tid }, signal);
        }
        self.waits.mend(tid, stop, &mut self.recorder);
    }

    /// A thread has one tracer at most, so ours makes way. `tid` stands at `stop` until the other
    /// threads of its process are free.
    fn let_go(&mut self, tid: u32, stop: Stop) {
        let Some(pid) = self.table.pid_of(tid) else { return ptrace::detach(tid, stop) };
        self.recorder.warn(SELF_TRACED.to_owned());
        self.table.running_threads(pid).for_each(|tid| self.cpu.read(tid));
        self.take_last_sample(Caller { pid, tid });
        self.backend.watch_process(pid, false);
        self.probes.remove_process(pid);
        let others = Vec::from_iter(self.table.running_threads(pid).filter(|&other| other != tid));
        for &other in &others {
            self.waits.look_at(other);
            ptrace::interrupt(other);
        }
        others.iter().for_each(|&other| self.detach_when_stopped(other));
        ptrace::detach(tid, stop);
        let threads = others.into_iter().chain([tid]).filter(|&thread| thread != pid);
        threads.chain([pid]).for_each(|thread| self.thread_ended(thread));
    }

    fn detach_when_stopped(&mut self, tid: u32) {
        let deadline = Instant::now() + HOLD_PATIENCE;
        while Instant::now() < deadline {
            match ptrace::poll_thread(tid) {
                None => std::thread::yield_now(),
                Some(Change::Ended { .. }) => return,
                Some(Change::Stopped(stop)) => {
                    self.drain();
                    self.stopped(tid, stop);
                    // A hold's signal that is still on its way would stop the process for good.
                    if !self.holds.is_held(tid) {
                        return ptrace::detach(tid, stop);
                    }
                    ptrace::resume(tid, stop, Until::NextEvent);
                }
            }
        }
    }

    fn end_hold(&mut self, tid: u32) {
        // The hold's record can be stuck behind one that another CPU is still writing.
        let deadline = Instant::now() + HOLD_PATIENCE;
        while !self.holds.is_held(tid) && Instant::now() < deadline {
            std::thread::yield_now();
            self.drain();
        }
        self.holds.end(tid, now_ns());
    }

    fn at_syscall(&mut self, tid: u32) {
        let stopped_ns = now_ns();
        match ptrace::syscall_stop(tid) {
            Some(SyscallStop::Entry { number, arguments }) => {
                if number == libc::SYS_munmap as u64 {
                    self.before_unmap(tid, &arguments);
                }
                self.catch_eviction(number);
                let is_past_loading =
                    |pid| self.table.maps_models(pid) || self.probes.is_any_thread_in_step(pid);
                let context = CallContext {
                    is_past_loading: self.table.pid_of(tid).is_some_and(is_past_loading),
                    hears_markers: self.tracker.hears_markers(),
                    is_in_step: self.is_in_step(tid),
                };
                let call = EnteredCall { start_ns: now_ns(), number, arguments };
                self.waits.note_call(tid, number, arguments, call.start_ns);
                self.syscall_stops.enter(tid, call, context);
            }
            Some(SyscallStop::Exit { result }) => {
                let Some(entered) = self.syscall_stops.leave(tid) else { return };
                let EnteredCall { start_ns, number, arguments } = entered;
                self.catch_eviction(number);
                if let Some(call) = calls::decode(number, arguments, result, procfs::page_size()) {
                    self.returned(tid, start_ns..stopped_ns, false, call);
                }
            }
            None => {}
        }
    }

    /// A program that evicts pages itself may load them again before the next poll.
    fn catch_eviction(&mut self, number: u64) {
        if number == calls::SYS_FADVISE as u64 {
            self.drain_with(Urgency::Now);
        }
    }

    /// A thread or process at its first stop, before it has run.
    fn newcomer(&mut self, tid: u32) {
        let pid = proc::status_number(tid, "Tgid").unwrap_or(tid);
        self.add_thread_or_warn(pid, tid, true);
        if pid == tid {
            self.forked(pid);
        }
        self.update_probes(Caller { pid, tid });
    }

    fn forked(&mut self, pid: u32) {
        let parent = proc::status_number(pid, "PPid").unwrap_or(0);
        if !self.table.inherit(parent, pid) {
            return self.survey(pid);
        }
        self.probes.forked(parent, pid);
        if self.table.maps_models(pid) {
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
            let message = format!("a thread could not be watched, so counts are too low: {error}");
            self.recorder.gap("a thread was not watched", message);
        }
    }

    /// `is_new` says that the thread has whatever events its creator could hand down.
    pub(super) fn add_thread(&mut self, pid: u32, tid: u32, is_new: bool) -> std::io::Result<()> {
        self.table.add_thread(pid, tid);
        self.syscall_stops.add_thread(pid, tid);
        self.probes.add_thread(Caller { pid, tid });
        // A back end that sees calls holds followed threads, which is safe only with a lifeline.
        let sees_calls = self.backend.capabilities().sees_calls;
        if sees_calls && (!self.root.is_followed || self.lifelines.attach(pid)?) {
            self.backend.watch_process(pid, true);
        }
        self.backend.watch_thread(tid, is_new)
    }

    fn execed(&mut self, pid: u32, former_tid: u32) {
        self.root.has_execed |= pid == self.root.pid;
        self.cpu.rename_thread(former_tid, pid);
        self.forget_thread(former_tid);
        self.forget_thread(pid);
        self.forget_program(pid);
        // The kernel drops a thread's perf events when it execs a set-uid program.
        self.add_thread_or_warn(pid, pid, !privilege::is_set_id(pid));
        privilege::loss(pid).into_iter().for_each(|warning| self.recorder.warn(warning));
        self.drop_mappings(pid, Some("the process ran exec before it could be sampled"));
        self.table.restart(pid);
        self.survey(pid);
    }

    fn exiting(&mut self, tid: u32) {
        let Some(pid) = self.table.pid_of(tid) else { return };
        self.table.retire_thread(tid);
        self.cpu.read(tid);
        // A thread that was just made is not known until its first stop.
        let is_last = self.table.running_threads(pid).next().is_none()
            && proc::numbers(pid, "task").into_iter().all(|tid| self.table.pid_of(tid).is_some());
        // When a process ends, its other threads may never reach this stop.
        let call = || proc::text(tid, "syscall").ok()?.split(' ').next()?.parse().ok();
        if is_last || call() == Some(libc::SYS_exit_group) {
            self.take_last_sample(Caller { pid, tid });
        }
    }

    fn take_last_sample(&mut self, Caller { pid, tid }: Caller) {
        if self.table.begin_ending(pid) {
            if self.is_out_of_sight(pid) {
                self.survey(tid);
            } else {
                self.follow_files(tid, |files| files.audit());
            }
            self.copies.sample(Caller { pid, tid }, &self.table, &mut self.recorder);
            self.sampler.sample_leaving(tid, &EVERYWHERE, &self.table, &mut self.recorder);
            self.record_memory();
            self.drop_mappings(pid, None);
        }
    }

    /// `unsampled` says why what the process used of them is unknown, if it is.
    fn drop_mappings(&mut self, pid: u32, unsampled: Option<&str>) {
        let dropped = self.table.drop_mappings(pid);
        if let Some(reason) = unsampled.filter(|_| dropped.were_used) {
            self.sampler.missed(&dropped.extents, reason, &mut self.recorder);
        }
        self.backend.watch_addresses(self.table.model_addresses());
    }

    /// A process ends with the thread whose id it bears.
    pub(super) fn thread_ended(&mut self, tid: u32) {
        self.forget_thread(tid);
        self.cpu.forget_thread(tid);
        if self.table.has_process(tid) {
            self.drop_mappings(tid, Some("the process ended before it could be sampled"));
            self.forget_process(tid);
            // The next span must not begin with the memory of a process that is gone.
            if self.memory.has_counted(tid) {
                self.record_memory();
            }
        }
    }

    fn forget_thread(&mut self, tid: u32) {
        if let Some(pid) = self.table.pid_of(tid) {
            self.probes.remove_thread(Caller { pid, tid });
        }
        self.backend.forget_thread(tid);
        self.holds.cancel(tid);
        self.waits.forget_thread(tid);
        self.sampler.forget_thread(tid);
        self.syscall_stops.forget_thread(tid);
        self.table.remove_thread(tid);
    }

    /// Forgets what was learnt of the program that the process ran.
    pub(super) fn forget_program(&mut self, pid: u32) {
        self.probes.remove_process(pid);
        self.syscall_stops.forget_process(pid);
        self.emptier.forget_process(pid);
        self.copies.forget_process(pid);
        self.memory.gpu.forget_process(pid);
        self.stacks.iter_mut().for_each(|stacks| stacks.forget(pid));
        self.swap.iter_mut().for_each(|swap| drop(swap.remove(&pid)));
    }

    pub(super) fn forget_process(&mut self, pid: u32) {
        let is_being_held = self.table.running_threads(pid).any(|tid| self.holds.is_held(tid));
        self.table.remove_process(pid);
        self.lookout.forget_process(pid);
        self.backend.watch_process(pid, false);
        self.backend.watch_descriptors(&self.table.model_descriptors());
        self.forget_program(pid);
        self.lifelines.detach(pid, is_being_held);
    }

    /// Stops holding threads, and sees the holds under way through, so that none outlasts ptrace.
    pub(super) fn settle_holds(&mut self) {
        self.backend.set_holding(false);
        self.table.pids().into_iter().for_each(|pid| self.backend.watch_process(pid, false));
        let deadline = Instant::now() + HOLD_PATIENCE;
        let may_hold = self.root.is_followed && self.backend.capabilities().sees_calls;
        while may_hold && !self.table.pids().is_empty() {
            // Also gives a kernel program that was already running the time to finish.
            std::thread::sleep(POLL_PAUSE);
            self.drain();
            self.reap();
            if self.holds.is_empty() || Instant::now() > deadline {
                break;
            }
        }
    }
}
