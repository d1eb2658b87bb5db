//! The stops of the traced threads, and their lives and those of their processes.

use std::time::{Duration, Instant};

use faultscope_sys::{
    clock::now_ns,
    proc,
    ptrace::{self, Change, Pending, Stop, SyscallStop, Until},
};

use super::Session;
use crate::{
    backend::{Urgency, calls},
    contact::{Contact, Escort, Hazard, hazard_of, is_in_timed_wait},
    probes::Caller,
    process_table::EVERYWHERE,
    recorder::Totals,
    syscall_stops::{CallContext, EnteredCall},
    target::{counters, privilege},
};

/// How long to wait for a hold's record, or for a thread to stop. Both come within microseconds,
/// unless the record was lost or the thread waits for storage.
const STOP_PATIENCE: Duration = Duration::from_millis(200);
const POLL_PAUSE: Duration = Duration::from_micros(200);
const ENDED_UNSAMPLED: &str = "the process ended before it could be sampled";
const PRIVILEGED: &str =
    "the target ran a program with privileges of its own, of which nothing is seen; use sudo";
const MAX_REAPED: usize = 256;

#[derive(PartialEq)]
enum Following {
    MayGoOn,
    MustEnd,
}

impl Session {
    /// Handles every stop and exit that is waiting, and what the probes have woken faultscope for.
    pub fn reap(&mut self) {
        if matches!(self.contact, Contact::Trailing) {
            self.drain();
        }
        for _ in 0..MAX_REAPED {
            let Some(Pending { tid, has_ended }) = ptrace::peek() else { return };
            // A thread that ends with its process may never stop on its way out.
            if let Some(pid) = self.table.pid_of(tid).filter(|_| has_ended) {
                self.cpu.read_thread(tid);
                self.cpu.read_process(pid, &self.table);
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
        match (change, &self.contact) {
            (Change::Stopped(_), Contact::Following(_)) => change = self.see_through(tid, change),
            (Change::Stopped(stop), Contact::Catching(_)) => self.release(tid, stop),
            (Change::Stopped(stop), _) => {
                match stop == Stop::Syscall && ptrace::is_syscall_entry(tid) {
                    true => self.waits.mend(tid, stop, &mut self.recorder),
                    false => drop(self.stopped(tid, stop)),
                }
                match self.waits.keeps_time_for(tid) {
                    true => ptrace::resume(tid, stop, Until::NextSyscall),
                    false => self.see_off(tid, stop),
                }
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

    /// Lets a thread that was caught go on, once its record has been handled.
    fn release(&mut self, tid: u32, stop: Stop) {
        // The recording is over, and its end lets the thread go.
        if self.root.end.is_some() {
            return;
        }
        // That record can be stuck behind one that another CPU is still writing.
        let deadline = Instant::now() + STOP_PATIENCE;
        while !self.holds.is_held(tid) && Instant::now() < deadline {
            std::thread::yield_now();
            self.drain();
        }
        if let Contact::Catching(catcher) = &mut self.contact {
            catcher.release(tid, stop);
        }
        self.holds.end(tid, now_ns());
    }

    /// Handles a stop, and any that come while the thread's mappings are emptied, and resumes the
    /// thread. Gives the last change.
    fn see_through(&mut self, tid: u32, mut change: Change) -> Change {
        let mut owes_step = false;
        while let Change::Stopped(stop) = change {
            owes_step |= stop != Stop::Syscall && ptrace::owes_step(tid);
            if self.stopped(tid, stop) == Following::MustEnd {
                self.let_go(Some((tid, stop)));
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

    fn stopped(&mut self, tid: u32, stop: Stop) -> Following {
        self.contact.escort().into_iter().for_each(|escort| escort.note_stop(now_ns()));
        if self.table.pid_of(tid).is_none() {
            self.newcomer(tid);
        }
        match stop {
            // A signal of the target's own that was pending already takes the place of a hold's.
            Stop::Hold | Stop::Signal(libc::SIGURG) => self.holds.end(tid, now_ns()),
            Stop::Exec { former_tid } => self.execed(tid, former_tid, true),
            Stop::Exiting => self.exiting(tid),
            Stop::Syscall if self.at_syscall(tid) == Following::MustEnd => {
                return Following::MustEnd;
            }
            Stop::Made { tid: child } => {
                if let Some(pid) = self.table.pid_of(tid) {
                    self.probes.note_birth(Caller { pid, tid }, child);
                }
            }
            Stop::Syscall | Stop::Signal(_) | Stop::Suspended | Stop::Interrupted | Stop::Other => {
            }
        }
        if let (Stop::Signal(signal), Some(pid)) = (stop, self.table.pid_of(tid)) {
            self.probes.note_signal(Caller { pid, tid }, signal);
        }
        self.waits.mend(tid, stop, &mut self.recorder);
        Following::MayGoOn
    }

    pub(super) fn end_escort_if_due(&mut self) {
        let Totals { loaded_bytes, evicted_bytes, .. } = self.recorder.totals;
        if let Some(escort) = self.contact.escort() {
            escort.note_cached(loaded_bytes.saturating_sub(evicted_bytes), now_ns());
        }
        let expects_news = self.is_loading() || self.tracker.lone_step_tokens().is_some();
        let expects_news = expects_news && self.probes.watches_engine();
        let is_asleep = || {
            !self.table.pids().into_iter().any(|pid| self.probes.is_any_thread_in_step(pid))
                && self.table.tids().into_iter().all(|tid| proc::state(tid) == Some('S'))
        };
        let is_over = |escort: &mut Escort| escort.is_over(now_ns(), expects_news, is_asleep);
        // Letting go would cost a known engine its load, or a GPU's steps their times.
        let is_needed = (self.gpu.has_weights() && self.probes.sees_waits_only_by_holding())
            || self.probes.awaits_first_step();
        if self.root.has_execed && !is_needed && self.contact.escort().is_some_and(is_over) {
            self.let_go(None);
        }
    }

    /// Ends the following for good. The thread whose call is the occasion stands until its process's
    /// first thread is free, since a signal that ptrace keeps for that one may wake any other.
    fn let_go(&mut self, occasion: Option<(u32, Stop)>) {
        self.contact = Contact::Trailing;
        self.begin_trailing();
        self.probes.stop_holding();
        for pid in self.table.pids() {
            self.update_probes(Caller { pid, tid: pid });
        }
        let expected =
            self.models.is_empty().then(|| std::mem::take(&mut self.root.expected_models));
        for (file, path) in expected.unwrap_or_default() {
            self.models.add(file, path, std::process::id(), &mut *self.backend, &mut self.recorder);
        }
        let standing = occasion.map(|(tid, _)| tid);
        for tid in self.table.tids() {
            self.hear_changes_of(tid);
            if Some(tid) != standing {
                self.departure.summon(tid);
            }
        }
        if let Some((tid, stop)) = occasion {
            self.sample_in_case();
            let pid = self.table.pid_of(tid).unwrap_or(tid);
            self.await_departure(&Vec::from_iter(self.table.running_threads(pid)));
            self.departure.free_from_wait(pid, &mut self.waits, &mut self.recorder);
            self.see_off(tid, stop);
        }
    }

    /// For the jobs that outlive the command, which the end of this thread would detach wherever
    /// they stand.
    pub(super) fn end_escort(&mut self) {
        if self.contact.escort().is_some() && !self.table.pids().is_empty() {
            self.let_go(None);
            self.await_departure(&self.table.tids());
        }
    }

    fn await_departure(&mut self, tids: &[u32]) {
        let deadline = Instant::now() + STOP_PATIENCE;
        for &tid in tids {
            while self.departure.awaits(tid) && Instant::now() < deadline {
                if self.waits.keeps_time_for(tid) || is_in_timed_wait(tid) {
                    break;
                }
                match ptrace::poll_thread(tid) {
                    Some(change) => self.handle(tid, change),
                    None => {
                        std::thread::sleep(POLL_PAUSE);
                        self.departure.summon(tid);
                    }
                }
            }
        }
    }

    fn see_off(&mut self, tid: u32, stop: Stop) {
        if self.departure.see_off(tid, stop) {
            self.waits.forget_thread(tid);
        }
    }

    fn at_syscall(&mut self, tid: u32) -> Following {
        let stopped_ns = now_ns();
        match ptrace::syscall_stop(tid) {
            Some(SyscallStop::Entry { number, arguments }) => {
                if hazard_of(tid, number, &arguments)
                    .is_some_and(|hazard| self.must_avoid(tid, hazard))
                {
                    return Following::MustEnd;
                }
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
                // Only the threads of a known engine can be trusted to do nothing but compute.
                let runs_unwatched =
                    !self.syscall_stops.should_stop(tid) && !self.probes.watches_engine();
                if runs_unwatched && self.contact.escort().is_some() {
                    return Following::MustEnd;
                }
            }
            Some(SyscallStop::Exit { result }) => {
                let Some(entered) = self.syscall_stops.leave(tid) else {
                    return Following::MayGoOn;
                };
                let EnteredCall { start_ns, number, arguments } = entered;
                self.catch_eviction(number);
                if let Some(call) = calls::decode(number, arguments, result, procfs::page_size()) {
                    self.returned(tid, start_ns..stopped_ns, false, true, call);
                }
            }
            None => {}
        }
        Following::MayGoOn
    }

    /// Whether ptrace has to let go before the thread makes its call.
    fn must_avoid(&mut self, tid: u32, hazard: Hazard) -> bool {
        let is_escorted = self.contact.escort().is_some();
        match hazard {
            Hazard::ShortTransfer => is_escorted,
            Hazard::OwnTracing => true,
            Hazard::LostPrivilege(_) if is_escorted => {
                self.recorder.warn(PRIVILEGED.to_owned());
                self.root.has_execed |= tid == self.root.pid;
                true
            }
            Hazard::LostPrivilege(program) => {
                self.recorder.warn(format!(
                    "{} ran without its privileges, which Linux withholds under ptrace; use sudo",
                    program.display()
                ));
                false
            }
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
        self.thread_began(proc::status_number(tid, "Tgid").unwrap_or(tid), tid);
        // It was made before ptrace let go, and so before its maker's changes were heard.
        self.hear_changes_of(tid);
    }

    pub(super) fn thread_began(&mut self, pid: u32, tid: u32) {
        let is_new_process = !self.table.has_process(pid);
        self.add_thread_or_warn(pid, tid, true);
        if is_new_process {
            self.contact.escort().into_iter().for_each(Escort::note_process);
            self.forked(pid);
        }
        self.update_probes(Caller { pid, tid });
    }

    fn hear_changes_of(&mut self, tid: u32) {
        if let Some(changes) = self.changes.as_mut().filter(|_| !self.contact.is_following()) {
            // The regular looks still find its mappings, and say that they came late.
            let _ = changes.watch_thread(tid);
        }
    }

    fn forked(&mut self, pid: u32) {
        let parent = proc::status_number(pid, "PPid").unwrap_or(0);
        if !self.table.inherit(parent, pid) {
            return self.survey(pid);
        }
        self.probes.forked(parent, pid);
        if self.table.maps_models(pid) {
            self.guard(pid);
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
        self.backend.watch_process(pid, true);
        if !is_new {
            self.hear_changes_of(tid);
        }
        self.backend.watch_thread(tid, is_new)
    }

    /// `may_matter` is false for a program that is known to be no engine, and to have no model.
    pub(super) fn execed(&mut self, pid: u32, former_tid: u32, may_matter: bool) {
        self.root.has_execed |= pid == self.root.pid;
        self.cpu.rename_thread(former_tid, pid);
        // The thread may be held, and stays so.
        let others = self.table.running_threads(pid).chain([former_tid]).filter(|&tid| tid != pid);
        Vec::from_iter(others).into_iter().for_each(|tid| self.forget_thread(tid));
        self.waits.forget_thread(pid);
        self.forget_program(pid);
        self.lookout.forget_process(pid);
        match may_matter && privilege::is_set_id(pid) {
            true => self.add_privileged(pid),
            false => self.add_thread_or_warn(pid, pid, true),
        }
        self.drop_mappings(pid, Some("the process ran exec before it could be sampled"));
        self.table.restart(pid);
        if may_matter {
            self.survey(pid);
        }
    }

    /// To perf, a set-uid exec is the end of the thread. Only root can watch what follows.
    fn add_privileged(&mut self, pid: u32) {
        if self.add_thread(pid, pid, false).is_err() {
            self.recorder.warn(PRIVILEGED.to_owned());
        }
    }

    fn exiting(&mut self, tid: u32) {
        let Some(pid) = self.table.pid_of(tid) else { return };
        self.table.retire_thread(tid);
        self.cpu.read_thread(tid);
        // A thread that was just made is not known until its first stop.
        let is_last = self.table.running_threads(pid).next().is_none()
            && proc::numbers(pid, "task").into_iter().all(|tid| self.table.pid_of(tid).is_some());
        // When a process ends, its other threads may never reach this stop.
        let call = || proc::text(tid, "syscall").ok()?.split(' ').next()?.parse().ok();
        if is_last || call() == Some(libc::SYS_exit_group) {
            self.take_last_sample(Caller { pid, tid });
        }
    }

    /// The thread is held in the C library's last function, with the process's status in hand.
    pub(super) fn about_to_exit(&mut self, caller: Caller, exit_code: u8) {
        self.take_last_sample(caller);
        // Only a parent is told how its child ended.
        if caller.pid == self.root.pid && !self.root.is_launched {
            self.root.end =
                counters::of_running(caller.pid).map(|usage| (i32::from(exit_code) << 8, usage));
            self.thread_ended(caller.pid);
        }
    }

    fn take_last_sample(&mut self, Caller { pid, tid }: Caller) {
        if self.table.begin_ending(pid) {
            self.cpu.read_process(pid, &self.table);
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

    /// The kernel has announced a thread's end. The first one's says nothing of its process, which
    /// may live on in the others, or in a program that one of them has begun.
    pub(super) fn thread_left(&mut self, tid: u32) {
        let Some(pid) = self.table.pid_of(tid) else { return };
        if tid == pid {
            self.cpu.read_process(pid, &self.table);
            self.table.retire_thread(tid);
        } else {
            self.thread_ended(tid);
        }
    }

    /// Ends the processes that have lost their last thread, and for which nobody will be waited.
    pub(super) fn settle_threadless_processes(&mut self) {
        for pid in self.table.pids() {
            if self.contact.is_following() || self.table.running_threads(pid).next().is_some() {
                continue;
            }
            if proc::live_thread(pid).is_none() {
                self.cpu.read_process(pid, &self.table);
                self.thread_ended(pid);
            } else if privilege::is_set_id(pid) {
                self.add_privileged(pid);
                self.survey(pid);
            }
        }
    }

    /// For the ends that nothing has announced.
    pub(super) fn forget_ended_processes(&mut self) {
        let has_ended =
            |&pid: &u32| !self.contact.is_following() && proc::live_thread(pid).is_none();
        let ended = Vec::from_iter(self.table.pids().into_iter().filter(has_ended));
        self.drain();
        for pid in ended {
            self.cpu.read_process(pid, &self.table);
            self.thread_ended(pid);
        }
    }

    /// A process ends with the thread whose id it bears.
    pub(super) fn thread_ended(&mut self, tid: u32) {
        self.forget_thread(tid);
        self.cpu.forget_thread(tid);
        if self.table.has_process(tid) {
            if self.table.begin_ending(tid) {
                self.copies.missed(tid, ENDED_UNSAMPLED, &mut self.recorder);
            }
            self.drop_mappings(tid, Some(ENDED_UNSAMPLED));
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
        if let Contact::Catching(catcher) = &mut self.contact {
            catcher.forget_thread(tid);
        }
        self.departure.forget_thread(tid);
        self.unseen_reads.forget_thread(tid);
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
        Vec::from_iter(self.table.running_threads(pid))
            .into_iter()
            .for_each(|tid| self.forget_thread(tid));
        self.table.remove_process(pid);
        self.lookout.forget_process(pid);
        self.backend.watch_process(pid, false);
        self.backend.watch_descriptors(&self.table.model_descriptors());
        self.forget_program(pid);
    }
}
