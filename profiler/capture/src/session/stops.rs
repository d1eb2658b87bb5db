//! The stops and exits that ptrace reports, and the end of following.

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
    scene::Scene,
    target::counters,
};

/// How long to wait for a hold's record, or for a thread to stop. Both come within microseconds,
/// unless the record was lost or the thread waits for storage.
const STOP_PATIENCE: Duration = Duration::from_millis(200);
const POLL_PAUSE: Duration = Duration::from_micros(200);
const MAX_REAPED: usize = 256;

#[derive(PartialEq)]
enum Following {
    MayGoOn,
    MustEnd,
}

impl Session {
    /// Handles every stop and exit that is waiting, and what the probes have woken faultscope for.
    pub fn reap(&mut self) {
        if matches!(self.tether.contact, Contact::Trailing) {
            self.drain();
        }
        for _ in 0..MAX_REAPED {
            let Some(Pending { tid, has_ended }) = ptrace::peek() else { return };
            // A thread that ends with its process may never stop on its way out.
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
            // Once the root has ended, the end of the recording lets the thread go.
            (Change::Stopped(_), Contact::Catching(_)) if self.root.end.is_some() => {}
            (Change::Stopped(stop), Contact::Catching(_)) => {
                // The hold's record can be stuck behind one that another CPU is still writing.
                let deadline = Instant::now() + STOP_PATIENCE;
                while !self.tether.holds.is_held(tid) && Instant::now() < deadline {
                    std::thread::yield_now();
                    self.drain();
                }
                self.tether.release(tid, stop);
            }
            (Change::Stopped(stop), _) => {
                match stop == Stop::Syscall && ptrace::is_syscall_entry(tid) {
                    true => self.tether.waits.mend(tid, stop, &mut self.scene.recorder),
                    false => drop(self.stopped(tid, stop)),
                }
                self.tether.detach_when_free(tid, stop);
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
    /// thread. Gives the last change.
    fn follow_stop(&mut self, tid: u32, mut change: Change) -> Change {
        let mut owes_step = false;
        while let Change::Stopped(stop) = change {
            owes_step |= stop != Stop::Syscall && ptrace::owes_step(tid);
            if self.stopped(tid, stop) == Following::MustEnd {
                self.let_go(Some((tid, stop)));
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
            // This is a new thread's first stop. If ptrace has let go since it was made, it has
            // inherited no event that would announce its changes.
            self.thread_began(proc::status_number(tid, "Tgid").unwrap_or(tid), tid);
            self.scout.watch_thread(tid, &self.tether.contact);
        }
        match stop {
            // A signal of the target's own that was pending already takes the place of a hold's.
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
                self.phases.probes.note_birth(caller, child)
            }
            (Stop::Signal(signal), Some(caller)) => self.phases.probes.note_signal(caller, signal),
            _ => {}
        }
        self.tether.waits.mend(tid, stop, &mut self.scene.recorder);
        Following::MayGoOn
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
                self.catch_eviction(number);
                let call = EnteredCall { start_ns: now_ns(), ..call };
                if !self.tether.enter_call(tid, call, &self.phases, &self.scene) {
                    return Following::MustEnd;
                }
            }
            Some(SyscallStop::Exit { result }) => {
                let Some(EnteredCall { start_ns, number, arguments }) =
                    self.tether.calls.leave(tid)
                else {
                    return Following::MayGoOn;
                };
                self.catch_eviction(number);
                if let Some(call) = calls::decode(number, arguments, result, procfs::page_size()) {
                    self.follow_files(tid, |files| files.call(start_ns..stopped_ns, false, call));
                }
            }
            None => {}
        }
        Following::MayGoOn
    }

    /// A program that evicts pages itself may load them again before the next poll.
    fn catch_eviction(&mut self, number: u64) {
        if number == calls::SYS_FADVISE as u64 {
            self.drain_with(Urgency::Now);
        }
    }

    pub(super) fn end_escort_if_due(&mut self) {
        let has_started = self.tether.has_started(&self.phases, &self.scene);
        // Letting go would cost a GPU's steps their times.
        let is_needed =
            self.gauges.gpu().has_weights() && self.phases.probes.sees_waits_only_by_holding();
        if has_started && self.root.has_execed && !is_needed {
            self.let_go(None);
        }
    }

    /// For the jobs that outlive the command, which the end of this thread would detach in the
    /// middle of whatever they do.
    pub(super) fn end_escort(&mut self) {
        if self.tether.contact.escort().is_some() && !self.scene.table.pids().is_empty() {
            self.let_go(None);
            self.await_departure(self.scene.table.tids());
        }
    }

    /// Ends the following for good. The thread whose call is the occasion stays stopped until its
    /// process's first thread is free, since a signal that ptrace keeps for that one may wake any other.
    fn let_go(&mut self, occasion: Option<(u32, Stop)>) {
        self.tether.contact = Contact::Trailing;
        self.begin_trailing();
        self.phases.probes.stop_holding();
        for pid in self.scene.table.pids() {
            self.update_probes(Caller { pid, tid: pid });
        }
        let Scene { backend, table, models, recorder } = &mut self.scene;
        let expected = models.is_empty().then(|| std::mem::take(&mut self.root.expected_models));
        for (file, path) in expected.unwrap_or_default() {
            models.add(file, path, std::process::id(), &mut **backend, recorder);
        }
        for tid in table.tids() {
            self.scout.watch_thread(tid, &self.tether.contact);
            if occasion.is_none_or(|(stopped, _)| stopped != tid) {
                self.tether.departure.summon(tid);
            }
        }
        if let Some((tid, stop)) = occasion {
            self.sample_in_case();
            let pid = self.scene.table.pid_of(tid).unwrap_or(tid);
            self.await_departure(self.scene.table.running_threads(pid).collect());
            let tether = &mut self.tether;
            tether.departure.free_from_wait(pid, &mut tether.waits, &mut self.scene.recorder);
            tether.detach(tid, stop);
        }
    }

    fn await_departure(&mut self, tids: Vec<u32>) {
        let deadline = Instant::now() + STOP_PATIENCE;
        for tid in tids {
            while Instant::now() < deadline && self.tether.is_about_to_leave(tid) {
                match ptrace::poll_thread(tid) {
                    Some(change) => self.handle(tid, change),
                    None => {
                        std::thread::sleep(POLL_PAUSE);
                        self.tether.departure.summon(tid);
                    }
                }
            }
        }
    }
}
