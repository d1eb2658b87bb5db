//! The lives of the traced threads and processes, as ptrace reports them.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use nix::errno::Errno;

use super::{Process, Session, Thread, boundaries::EVERYWHERE};
use crate::{
    capture::{
        clock::now_ns,
        phases::probes::Tools,
        proc,
        target::{
            Lifeline,
            ptrace::{self, Change, Stop},
        },
    },
    trace::SampleKind,
};

/// How long to wait for a hold's record, or for its stop. Both come within microseconds, unless a
/// SIGCONT from elsewhere cancelled the stop.
const HOLD_PATIENCE: Duration = Duration::from_millis(200);
const MAX_REAPED: usize = 256;
const POLL_PAUSE: Duration = Duration::from_millis(1);

impl Session {
    /// Starts following the launched process, which has not reached its exec.
    pub fn follow_launched(&mut self) -> Result<()> {
        ptrace::seize(self.root).map_err(|error| refusal(self.root, error))?;
        self.add_thread(self.root, self.root).context("cannot watch the command's faults")
    }

    /// Starts following a running process and its descendants, without stopping them.
    pub fn follow_running(&mut self) -> Result<()> {
        ptrace::seize(self.root).map_err(|error| refusal(self.root, error))?;
        self.add_thread(self.root, self.root).context("cannot watch the process's faults")?;
        // Threads born to a followed thread announce themselves; the rest need another look.
        while self.seize_relatives() > 0 {}
        for pid in Vec::from_iter(self.processes.keys().copied()) {
            self.survey(pid);
        }
        self.sample_all(SampleKind::Baseline, false);
        Ok(())
    }

    fn seize_relatives(&mut self) -> usize {
        let everyone = procfs::process::all_processes().into_iter().flatten().flatten();
        let is_relative = |&pid: &u32| {
            let is_child =
                || proc::status_number(pid, "PPid").is_some_and(|parent| self.traces(parent));
            pid != std::process::id() && (self.traces(pid) || is_child())
        };
        let pids: Vec<u32> =
            everyone.map(|process| process.pid as u32).filter(is_relative).collect();
        let mut seized = 0;
        for pid in pids {
            for tid in proc::numbers(pid, "task") {
                if !self.threads.contains_key(&tid) && ptrace::seize(tid).is_ok() {
                    self.add_thread_or_warn(pid, tid);
                    seized += 1;
                }
            }
        }
        seized
    }

    /// Handles every stop and exit that is waiting.
    pub fn reap(&mut self) {
        for _ in 0..MAX_REAPED {
            let Some((tid, change)) = ptrace::poll() else { return };
            self.drain();
            match change {
                Change::Ended { status, rusage } => {
                    self.forget_thread(tid);
                    self.drop_mappings(
                        tid,
                        Some("the process was killed before it could be sampled"),
                    );
                    self.forget_process(tid);
                    if tid == self.root {
                        self.root_end = Some((status, rusage));
                        // A busy background job must not keep the recording going.
                        return;
                    }
                }
                Change::Stopped(stop) => {
                    self.stopped(tid, stop);
                    let process = self.process_of(tid);
                    ptrace::resume(
                        tid,
                        stop,
                        process.is_some_and(|process| process.stops_at_syscalls),
                    );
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
            Stop::Syscall => {
                if let Ok(Some((number, arguments))) = ptrace::syscall_entered(tid)
                    && number == libc::SYS_munmap as u64
                {
                    self.before_unmap(tid, &arguments);
                }
            }
            Stop::Signal(_) | Stop::Suspended | Stop::Other => {}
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
        self.add_thread_or_warn(pid, tid);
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
            Tools { backend: &self.backend, recorder: &mut self.recorder },
        );
        if maps_models {
            self.guard_mappings(pid);
        }
    }

    fn add_thread_or_warn(&mut self, pid: u32, tid: u32) {
        if let Err(error) = self.add_thread(pid, tid)
            && error.raw_os_error() != Some(libc::ESRCH)
        {
            self.recorder
                .warn(format!("a thread could not be watched, so counts are too low: {error}"));
        }
    }

    fn add_thread(&mut self, pid: u32, tid: u32) -> std::io::Result<()> {
        self.threads.insert(tid, Thread { pid, last_insertion_ns: 0, unmap_sampled: false });
        let process = self.processes.entry(pid).or_insert_with(|| Process {
            space: Default::default(),
            descriptors: Default::default(),
            running: HashSet::new(),
            uses_mappings: false,
            stops_at_syscalls: false,
            lifeline: None,
        });
        process.running.insert(tid);
        if process.lifeline.is_none() {
            // A process without its lifeline is never held.
            process.lifeline = Some(Lifeline::to(pid)?);
            self.backend.filters.watch_process(pid, true);
        }
        self.backend.watch_thread(tid)
    }

    fn execed(&mut self, pid: u32, former_tid: u32) {
        self.root_has_execed |= pid == self.root;
        // The kernel drops a thread's perf events when it execs a set-uid program.
        self.forget_thread(former_tid);
        self.forget_thread(pid);
        self.add_thread_or_warn(pid, pid);
        self.drop_mappings(pid, Some("the process ran exec before it could be sampled"));
        if let Some(process) = self.processes.get_mut(&pid) {
            process.descriptors = Default::default();
            process.stops_at_syscalls = false;
        }
        self.probes.execed(pid);
        self.survey(pid);
    }

    fn exiting(&mut self, tid: u32) {
        let Some(pid) = self.threads.get(&tid).map(|thread| thread.pid) else { return };
        let Some(process) = self.processes.get_mut(&pid) else { return };
        process.running.remove(&tid);
        // When a process ends, its other threads may never reach this stop.
        let call = || proc::text(tid, "syscall").ok()?.split(' ').next()?.parse().ok();
        if process.space.hull().is_some()
            && (process.running.is_empty() || call() == Some(libc::SYS_exit_group))
        {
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
        self.backend.filters.watch_process(pid, false);
        self.publish_descriptors();
        self.probes.remove(pid);
        let is_being_held = self.holds.keys().any(|tid| process.running.contains(tid));
        if let Some(lifeline) = process.lifeline.filter(|_| !is_being_held) {
            lifeline.release();
        }
    }

    /// Stops holding threads, and sees the holds under way through, so that none outlasts ptrace.
    pub(super) fn settle_holds(&mut self) {
        self.backend.filters.stop_holding();
        self.processes.keys().for_each(|&pid| self.backend.filters.watch_process(pid, false));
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

fn refusal(pid: u32, error: Errno) -> anyhow::Error {
    match proc::status_number(pid, "TracerPid") {
        None => anyhow!("there is no process {pid}; check the number with `ps`"),
        Some(0) => anyhow!(
            "cannot follow process {pid} with ptrace: {}; run as root, and in a container allow \
             CAP_SYS_PTRACE",
            error.desc()
        ),
        Some(tracer) => anyhow!(
            "process {pid} is already traced by {tracer}; detach that debugger or tracer first"
        ),
    }
}
