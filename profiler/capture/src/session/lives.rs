//! Handles the creation, exec and exit of threads and processes.

use faultscope_sys::{proc, ptrace};

use super::Session;
use crate::{
    contact::Escort,
    probes::Caller,
    scout,
    target::{counters, privilege},
};

const ENDED_UNSAMPLED: &str = "the process ended before it could be sampled";

impl Session {
    /// Adds the children and threads that are not known yet. Returns how many.
    pub(super) fn add_unknown_threads(&mut self) -> usize {
        let every_thread =
            !self.tether.contact.is_passive() || self.scene.backend.capabilities().sees_faults;
        let mut added = 0;
        for pid in proc::other_processes() {
            for tid in scout::unknown_threads(pid, &self.scene.table, every_thread) {
                if !self.tether.contact.is_following() || ptrace::seize(tid).is_ok() {
                    self.add_thread_or_warn(pid, tid, false);
                    added += 1;
                }
            }
        }
        added
    }

    pub(super) fn thread_began(&mut self, pid: u32, tid: u32) {
        let is_new_process = !self.scene.table.has_process(pid);
        self.add_thread_or_warn(pid, tid, true);
        if is_new_process {
            self.tether.contact.escort().into_iter().for_each(Escort::note_process);
            self.forked(pid);
        }
        self.update_probes(Caller { pid, tid });
    }

    fn forked(&mut self, pid: u32) {
        let parent = proc::status_number(pid, "PPid").unwrap_or(0);
        if !self.scene.table.inherit(parent, pid) {
            return self.survey(pid);
        }
        self.phases.probes.forked(parent, pid);
        self.phases.sampler.forked(parent, pid);
        if self.scene.table.maps_models(pid) {
            self.trap_teardown(pid);
        }
        // The parent has run on since the fork, and may have closed or unmapped what the child has.
        if !self.scene.models.is_empty() {
            self.survey(pid);
        }
    }

    fn add_thread_or_warn(&mut self, pid: u32, tid: u32, is_new: bool) {
        if let Err(error) = self.add_thread(pid, tid, is_new)
            && error.raw_os_error() != Some(libc::ESRCH)
        {
            let message = format!("a thread could not be watched, so counts are too low: {error}");
            self.scene.recorder.gap("a thread was not watched", message);
        }
    }

    /// `is_new` means that the thread has inherited its creator's perf events.
    pub(super) fn add_thread(&mut self, pid: u32, tid: u32, is_new: bool) -> std::io::Result<()> {
        self.scene.table.add_thread(pid, tid);
        self.tether.calls.add_thread(pid, tid);
        self.phases.probes.add_thread(Caller { pid, tid });
        self.scene.backend.watch_process(pid, true);
        if is_new {
            return Ok(());
        }
        self.scout.watch_thread(tid, &self.tether.contact);
        self.scene.backend.watch_thread(tid)
    }

    /// `may_matter` is false for a program that is known to be no engine, and to have no model.
    pub(super) fn execed(&mut self, pid: u32, former_tid: u32, may_matter: bool) {
        self.root.has_execed |= pid == self.root.pid;
        self.gauges.cpu.rename_thread(former_tid, pid);
        // The main thread is not forgotten, because it may be held and must stay so.
        let threads = Vec::from_iter(self.scene.table.running_threads(pid).chain([former_tid]));
        threads.into_iter().filter(|&tid| tid != pid).for_each(|tid| self.forget_thread(tid));
        self.tether.waits.repeats.forget_thread(pid);
        self.forget_program(pid);
        match may_matter && privilege::is_set_id(pid) {
            true => self.add_privileged(pid),
            false => self.add_thread_or_warn(pid, pid, true),
        }
        let unsampled = Some("the process ran exec before it could be sampled");
        self.sets.drop_mappings(pid, unsampled, &mut self.scene);
        self.scene.table.restart(pid);
        if may_matter {
            self.survey(pid);
        }
    }

    /// A set-uid exec ends the thread's perf events, and only root can open new ones on it.
    fn add_privileged(&mut self, pid: u32) {
        if self.add_thread(pid, pid, false).is_err() {
            self.scene.recorder.warn(privilege::UNSEEN.to_owned());
        }
    }

    /// The thread is at its `PTRACE_EVENT_EXIT` stop.
    pub(super) fn exiting(&mut self, tid: u32) {
        let table = &mut self.scene.table;
        let Some(pid) = table.pid_of(tid) else { return };
        table.retire_thread(tid);
        self.gauges.cpu.read_thread(tid);
        // A thread that was just made is not known until its first stop.
        let is_last = table.running_threads(pid).next().is_none()
            && proc::numbers(pid, "task").into_iter().all(|tid| table.pid_of(tid).is_some());
        // When a process ends, its other threads may never reach this stop.
        let call = || proc::text(tid, "syscall").ok()?.split(' ').next()?.parse().ok();
        if is_last || call() == Some(libc::SYS_exit_group) {
            self.take_last_sample(Caller { pid, tid });
        }
    }

    /// The thread is held in the C library's `_Exit`.
    pub(super) fn about_to_exit(&mut self, caller: Caller, exit_code: u8) {
        self.take_last_sample(caller);
        // `wait` reports only on children, so an attached process's exit code is taken here.
        if caller.pid == self.root.pid && !self.root.is_launched {
            self.root.end =
                counters::of_running(caller.pid).map(|usage| (i32::from(exit_code) << 8, usage));
            self.thread_ended(caller.pid);
        }
    }

    fn take_last_sample(&mut self, Caller { pid, tid }: Caller) {
        if self.scene.table.begin_ending(pid) {
            self.gauges.cpu.read_process(pid, &self.scene.table);
            match self.has_unseen_calls(pid) {
                true => self.survey(tid),
                false => self.follow_files(tid, |files| files.audit()),
            }
            self.sets.before_exit(Caller { pid, tid }, &mut self.scene);
            self.gauges.record_memory(&mut self.scene);
            self.sets.drop_mappings(pid, None, &mut self.scene);
        }
    }

    /// The kernel has reported a thread's exit. A process can outlive its main thread, in its other
    /// threads or in a program that one of them has exec'd.
    pub(super) fn thread_exited(&mut self, tid: u32) {
        match self.scene.table.pid_of(tid) {
            Some(pid) if pid == tid => {
                self.gauges.cpu.read_process(pid, &self.scene.table);
                self.scene.table.retire_thread(tid);
            }
            Some(_) => self.thread_ended(tid),
            None => {}
        }
    }

    /// Ends the processes that have lost their last thread, and whose end no `wait` will report.
    pub(super) fn end_threadless_processes(&mut self) {
        for pid in self.scene.table.pids() {
            let has_threads = self.scene.table.running_threads(pid).next().is_some();
            if has_threads || self.tether.contact.is_following() {
                continue;
            }
            if proc::live_thread(pid).is_none() {
                self.gauges.cpu.read_process(pid, &self.scene.table);
                self.thread_ended(pid);
            } else if privilege::is_set_id(pid) {
                self.add_privileged(pid);
                self.survey(pid);
            }
        }
    }

    /// Finds and removes the processes that exited without any event.
    pub(super) fn forget_ended_processes(&mut self) {
        let mut ended = self.scene.table.pids();
        ended
            .retain(|&pid| !self.tether.contact.is_following() && proc::live_thread(pid).is_none());
        self.drain();
        for pid in ended {
            self.gauges.cpu.read_process(pid, &self.scene.table);
            self.thread_ended(pid);
        }
    }

    /// Removes the thread, and its process too if it is the main thread.
    pub(super) fn thread_ended(&mut self, tid: u32) {
        self.forget_thread(tid);
        self.gauges.cpu.forget_thread(tid);
        if self.scene.table.has_process(tid) {
            if self.scene.table.begin_ending(tid) {
                self.sets.copies.missed(tid, ENDED_UNSAMPLED, &mut self.scene.recorder);
            }
            self.sets.drop_mappings(tid, Some(ENDED_UNSAMPLED), &mut self.scene);
            self.forget_process(tid);
            // The next span must not begin with the memory of a process that is gone.
            if self.gauges.memory.has_counted(tid) {
                self.gauges.record_memory(&mut self.scene);
            }
        }
    }

    fn forget_thread(&mut self, tid: u32) {
        if let Some(pid) = self.scene.table.pid_of(tid) {
            self.phases.probes.remove_thread(Caller { pid, tid });
        }
        self.scene.backend.forget_thread(tid);
        self.tether.forget_thread(tid);
        self.scout.reads.forget_thread(tid);
        self.sets.mappings.forget_thread(tid);
        self.scene.table.remove_thread(tid);
    }

    /// Drops the state that belongs to the process's program, at exec or exit.
    fn forget_program(&mut self, pid: u32) {
        self.phases.probes.remove_process(pid);
        self.phases.sampler.placer.forget_program(pid);
        self.tether.calls.forget_process(pid);
        self.sets.forget_program(pid);
        self.gauges.gpu.forget_process(pid);
        self.faults.forget_program(pid);
        self.scout.lookout.forget_process(pid);
    }

    pub(super) fn forget_process(&mut self, pid: u32) {
        let threads = Vec::from_iter(self.scene.table.running_threads(pid));
        threads.into_iter().for_each(|tid| self.forget_thread(tid));
        self.scene.table.remove_process(pid);
        self.phases.sampler.forget_process(pid);
        self.scene.backend.watch_process(pid, false);
        self.scene.update_watched_descriptors();
        self.forget_program(pid);
    }
}
