//! Handles ptrace stops and exits, and detaches when following ends.

use std::time::{Duration, Instant};

use faultscope_sys::{
    clock::now_ns,
    proc,
    ptrace::{self, Change, Pending, Stop, SyscallStop},
};

use super::Session;
use crate::{
    backend::{Urgency, calls},
    contact::{Contact, EnteredCall, Hazard},
    probes::Caller,
    target::counters,
};

/// How long to wait for a hold's record, or for a thread to stop. Both come within microseconds,
/// unless the record was lost or the thread waits for storage.
const STOP_TIMEOUT: Duration = Duration::from_millis(200);
const POLL_PAUSE: Duration = Duration::from_micros(200);
const MAX_REAPED: usize = 256;

#[derive(PartialEq)]
enum Following {
    MayContinue,
    MustEnd,
}

impl Session {
    /// Handles the pending stops and exits, and the probe hits that also raise SIGCHLD.
    pub fn reap(&mut self) {
        if matches!(self.tether.contact, Contact::Trailing) {
            self.drain();
        }
        for _ in 0..MAX_REAPED {
            let Some(Pending { tid, has_ended }) = ptrace::peek() else { return };
            // A thread that dies with its process may never reach its exit stop.
            if let Some(pid) = self.scene.table.pid_of(tid).filter(|_| has_ended) {
                self.gauges.cpu.read_thread(tid);
                self.gauges.cpu.read_process(pid, &self.scene.table);
            }
            // A kill can take a thread out of its stop.
            let Some(change) = ptrace::poll_thread(tid) else { continue };
            self.handle(tid, change);
            // A busy background job must not keep the recording going.
            if self.root.end.is_some() {
                return;
            }
        }
        // More may be waiting, but timers and interrupts get their turn first.
        let _ = nix::sys::signal::raise(nix::sys::signal::SIGCHLD);
    }

    fn handle(&mut self, tid: u32, mut change: Change) {
        self.drain();
        match (change, &self.tether.contact) {
            (Change::Stopped(_), Contact::Following(_)) => change = self.follow_stop(tid, change),
            // Once the root has exited, the thread is detached when the recording ends.
            (Change::Stopped(_), Contact::Catching(_)) if self.root.end.is_some() => {}
            (Change::Stopped(stop), Contact::Catching(_)) => {
                // The hold's record can be stuck behind one that another CPU is still writing.
                let deadline = Instant::now() + STOP_TIMEOUT;
                while !self.tether.holds.is_held(tid) && Instant::now() < deadline {
                    std::thread::yield_now();
                    self.drain();
                }
                self.tether.release(tid, stop);
            }
            (Change::Stopped(stop), _) => {
                match stop == Stop::Syscall && ptrace::is_syscall_entry(tid) {
                    true => self.tether.waits.handle_stop(tid, stop, &mut self.scene.recorder),
                    false => drop(self.stopped(tid, stop)),
                }
                self.tether.detach_or_defer(tid, stop);
            }
            (Change::Ended { .. }, _) => {}
        }
        if let Change::Ended { status, rusage } = change {
            self.thread_ended(tid);
            if tid == self.root.pid {
                self.root.end = Some((status, counters::from_wait(&rusage)));
            }
        }
    }

    /// Handles a stop, and any that come while the thread's mappings are emptied, and resumes the
    /// thread. Returns the last change.
    fn follow_stop(&mut self, tid: u32, mut change: Change) -> Change {
        let mut owes_step = false;
        while let Change::Stopped(stop) = change {
            owes_step |= stop != Stop::Syscall && ptrace::owes_step(tid);
            if self.stopped(tid, stop) == Following::MustEnd {
                self.detach_all(Some((tid, stop)));
                break;
            }
            let Self { sets, tether, scene, phases, .. } = self;
            let Some(next) =
                sets.emptier.empty_if_wanted((tid, stop), &sets.mappings, tether, scene)
            else {
                tether.resume((tid, stop), owes_step, phases, scene);
                break;
            };
            change = next;
        }
        change
    }

    fn stopped(&mut self, tid: u32, stop: Stop) -> Following {
        self.tether.contact.escort().into_iter().for_each(|escort| escort.note_stop(now_ns()));
        if self.scene.table.pid_of(tid).is_none() {
            // A new thread's first stop. If we began to detach after it was created, it has
            // inherited no perf event that reports its changes.
            self.thread_began(proc::status_number(tid, "Tgid").unwrap_or(tid), tid);
            self.scout.watch_thread(tid, &self.tether.contact);
        }
        match stop {
            // If the target already had its own SIGURG pending, the hold's is merged into it.
            Stop::Hold | Stop::Signal(libc::SIGURG) => self.tether.holds.end(tid, now_ns()),
            Stop::Exec { former_tid } => self.execed(tid, former_tid, true),
            Stop::Exiting => self.exiting(tid),
            Stop::Syscall if self.at_syscall(tid) == Following::MustEnd => {
                return Following::MustEnd;
            }
            _ => {}
        }
        match (stop, self.scene.table.pid_of(tid).map(|pid| Caller { pid, tid })) {
            (Stop::Made { tid: child }, Some(caller)) => {
                self.phases.probes.note_clone(caller, child)
            }
            (Stop::Signal(signal), Some(caller)) => self.phases.probes.note_signal(caller, signal),
            _ => {}
        }
        self.tether.waits.handle_stop(tid, stop, &mut self.scene.recorder);
        Following::MayContinue
    }

    fn at_syscall(&mut self, tid: u32) -> Following {
        let stopped_ns = now_ns();
        match ptrace::syscall_stop(tid) {
            Some(SyscallStop::Entry { number, arguments }) => {
                let call = EnteredCall { start_ns: stopped_ns, number, arguments };
                if let Some(hazard) =
                    self.tether.hazard_to_avoid(tid, &call, &mut self.scene.recorder)
                {
                    // No stop will report this exec.
                    self.root.has_execed |=
                        tid == self.root.pid && matches!(hazard, Hazard::LostPrivilege(_));
                    return Following::MustEnd;
                }
                if number == libc::SYS_munmap as u64 {
                    self.before_unmap(tid, &arguments);
                }
                if number == libc::SYS_exit_group as u64 {
                    self.await_writers(tid);
                }
                self.poll_if_evicting(number);
                let call = EnteredCall { start_ns: now_ns(), ..call };
                if !self.tether.enter_call(tid, call, &self.phases, &self.scene) {
                    return Following::MustEnd;
                }
            }
            Some(SyscallStop::Exit { result }) => {
                let Some(EnteredCall { start_ns, number, arguments }) =
                    self.tether.calls.leave(tid)
                else {
                    return Following::MayContinue;
                };
                self.poll_if_evicting(number);
                if let Some(call) = calls::decode(number, arguments, result, procfs::page_size()) {
                    self.follow_files(tid, |files| files.call(start_ns..stopped_ns, false, call));
                }
            }
            None => {}
        }
        Following::MayContinue
    }

    /// A thread that writes a log falls behind when each write is a stop. llama.cpp exits without
    /// waiting for that thread, so the exit is held until the thread has gone to sleep.
    fn await_writers(&mut self, exiting: u32) {
        let Some(pid) = self.scene.table.pid_of(exiting) else { return };
        let deadline = Instant::now() + STOP_TIMEOUT;
        while Instant::now() < deadline && self.tether.contact.is_following() {
            let is_awake = |&tid: &u32| matches!(proc::state(tid), Some('R' | 'D' | 't'));
            let writers = self.tether.calls.writers(pid).filter(|&tid| tid != exiting);
            let awake: Vec<u32> = writers.filter(is_awake).collect();
            if awake.is_empty() {
                return;
            }
            match awake.into_iter().find_map(|tid| Some((tid, ptrace::poll_thread(tid)?))) {
                Some((tid, change)) => self.handle(tid, change),
                None => std::thread::sleep(POLL_PAUSE),
            }
        }
    }

    /// A program that evicts pages itself may load them again before the next poll.
    fn poll_if_evicting(&mut self, number: u64) {
        if number == calls::SYS_FADVISE as u64 {
            self.drain_with(Urgency::Now);
        }
    }

    pub(super) fn end_escort_if_due(&mut self) {
        let has_started = self.tether.has_started(&self.phases, &self.scene);
        // Without ptrace, waits for the GPU would go unseen and steps would be timed too short.
        let is_needed =
            self.gauges.gpu.usage.has_weights() && self.phases.probes.sees_waits_only_by_holding();
        if has_started && self.root.has_execed && !is_needed {
            self.detach_all(None);
        }
    }

    /// Detaches cleanly from jobs that outlive the command. Otherwise the kernel would detach them
    /// when this thread exits, whatever state they were in.
    pub(super) fn end_escort(&mut self) {
        if self.tether.contact.escort().is_some() && !self.scene.table.pids().is_empty() {
            self.detach_all(None);
            self.await_detach(self.scene.table.tids());
        }
    }

    /// Detaches permanently. The `trigger` thread stays stopped until its main thread is detached,
    /// since a signal that is queued only because that one is traced may wake any other thread.
    fn detach_all(&mut self, trigger: Option<(u32, Stop)>) {
        self.tether.contact = Contact::Trailing;
        self.begin_trailing();
        self.phases.probes.stop_holding();
        for pid in self.scene.table.pids() {
            self.update_probes(Caller { pid, tid: pid });
        }
        if self.scene.models.is_empty() {
            self.scene.add_models(std::mem::take(&mut self.root.expected_models));
        }
        for tid in self.scene.table.tids() {
            self.scout.watch_thread(tid, &self.tether.contact);
            if trigger.is_none_or(|(stopped, _)| stopped != tid) {
                self.tether.departure.request_stop(tid);
            }
        }
        if let Some((tid, stop)) = trigger {
            self.take_fallback_sample();
            let pid = self.scene.table.pid_of(tid).unwrap_or(tid);
            self.await_detach(self.scene.table.running_threads(pid).collect());
            let tether = &mut self.tether;
            tether.departure.detach_now(pid, &mut tether.waits, &mut self.scene.recorder);
            tether.detach(tid, stop);
        }
    }

    fn await_detach(&mut self, tids: Vec<u32>) {
        let deadline = Instant::now() + STOP_TIMEOUT;
        for tid in tids {
            while Instant::now() < deadline && self.tether.will_stop_soon(tid) {
                match ptrace::poll_thread(tid) {
                    Some(change) => self.handle(tid, change),
                    None => {
                        std::thread::sleep(POLL_PAUSE);
                        self.tether.departure.request_stop(tid);
                    }
                }
            }
        }
    }
}
