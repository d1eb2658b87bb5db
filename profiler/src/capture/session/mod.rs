//! One recording's parts, and the order in which they hear of each thing that the target does.
//!
//! The session holds no rules of its own about mappings, samples or phases. `observations` handles
//! what the kernel reports, `stops` what ptrace reports, and `boundaries` what the tracker decides.

mod boundaries;
mod observations;
mod stops;

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};

use super::{
    Request,
    activity::Activity,
    backend::{Backend, Urgency},
    copies::Copies,
    cpu_time::CpuLog,
    evictors::Evictors,
    gpu::GpuUse,
    holds::Holds,
    lookout::Lookout,
    memory::Swap,
    models::Models,
    probes::Probes,
    process_table::{EVERYWHERE, ProcessTable},
    recorder::Recorder,
    sampler::{Emptier, Sampler, page_tables::ProcPageTables},
    sections::Sections,
    stacks::Stacks,
    syscall_stops::SyscallStops,
    target::Lifelines,
    totals::{LockLog, MemoryLog},
    waits::Waits,
};
use crate::{
    options::WorkingSet,
    phases::Tracker,
    sys::{clock::now_ns, proc, ptrace},
    trace::{Fact, NO_MODEL, Outcome, Rusage, SampleKind, Signal},
    units::count,
};

pub struct Session {
    pub backend: Box<dyn Backend>,
    pub recorder: Recorder,
    pub root: Root,
    table: ProcessTable,
    models: Models,
    holds: Holds,
    lifelines: Lifelines,
    syscall_stops: SyscallStops,
    waits: Waits,
    /// The threads that are about to have their own process ptraced.
    self_tracers: HashSet<u32>,
    lookout: Lookout,
    probes: Probes,
    tracker: Tracker,
    activity: Activity,
    gpu: GpuUse,
    sections: Sections,
    sampler: Sampler,
    emptier: Emptier,
    copies: Copies,
    memory: MemoryLog,
    locks: LockLog,
    cpu: CpuLog,
    evictors: Evictors,
    recorded_losses: HashMap<&'static str, u64>,
    stacks: Option<Stacks>,
    /// By process; `None` on a machine without swap.
    swap: Option<HashMap<u32, Swap>>,
}

/// The process that was launched or attached to.
pub struct Root {
    pub pid: u32,
    /// Whether ptrace has seized it. If not, it is looked at from time to time.
    is_followed: bool,
    pub has_execed: bool,
    pub was_asked_to_end: bool,
    /// The process's wait status and final counters.
    pub end: Option<(i32, Rusage)>,
}

impl Root {
    pub fn new(pid: u32, is_followed: bool) -> Self {
        Self { pid, is_followed, has_execed: false, was_asked_to_end: false, end: None }
    }
}

impl Session {
    pub fn new(
        root: Root,
        mut backend: Box<dyn Backend>,
        mut recorder: Recorder,
        models: Models,
        probes: Probes,
        request: &Request,
    ) -> Self {
        let page_tables =
            (request.working_set != WorkingSet::Off).then(|| Box::new(ProcPageTables) as _);
        let sampler = Sampler::new(page_tables, &mut recorder);
        let copies = Copies::new(root.is_followed, sampler.is_on(), &mut recorder);
        let emptier = Emptier::new(request.working_set == WorkingSet::Pages, &mut recorder);
        let stacks = (request.stacks && backend.record_stacks()).then(Stacks::default);
        if request.stacks && stacks.is_none() {
            recorder.warn("--stacks needs the ebpf or perf back end; use sudo".to_owned());
        }
        if backend.page_cache_events().is_none() {
            // A poll finds a fault's pages after the fault, so the two cannot be matched.
            recorder.fact(Fact::WholeRequests);
        }
        let capabilities = backend.capabilities();
        if !capabilities.sees_faults {
            let reason =
                "the proc back end sees no single fault; `kernel_counts` has the processes' totals";
            recorder.missing(Signal::Faults, reason);
        }
        backend.set_holding(root.is_followed);
        Self {
            backend,
            recorder,
            root,
            table: ProcessTable::default(),
            models,
            holds: Holds::default(),
            lifelines: Lifelines::default(),
            syscall_stops: SyscallStops::new(!capabilities.sees_calls),
            waits: Waits::default(),
            self_tracers: HashSet::new(),
            lookout: Lookout::default(),
            probes,
            tracker: Tracker::default(),
            activity: Activity::default(),
            gpu: GpuUse::default(),
            sections: Sections::new(request.section_rules.clone()),
            sampler,
            emptier,
            copies,
            memory: MemoryLog::default(),
            locks: LockLog::default(),
            cpu: CpuLog::default(),
            evictors: Evictors::default(),
            recorded_losses: HashMap::new(),
            stacks,
            swap: Swap::exists().then(HashMap::new),
        }
    }

    /// Takes up a launched process, which has not reached its exec.
    pub fn take_up_launched(&mut self) -> Result<()> {
        let pid = self.root.pid;
        self.add_thread(pid, pid, false).context("cannot watch the command's faults")?;
        self.record_kernel_counts();
        Ok(())
    }

    /// Takes up a process that runs already, with its descendants.
    pub fn take_up_running(&mut self) -> Result<()> {
        let pid = self.root.pid;
        self.add_thread(pid, pid, false).context("cannot watch the process's faults")?;
        // Threads born to a followed thread announce themselves; the rest need another look.
        while self.add_relatives() > 0 && self.root.is_followed {}
        self.table.pids().into_iter().for_each(|pid| self.survey(pid));
        for tid in self.table.tids().into_iter().filter(|_| self.root.is_followed) {
            self.waits.look_at(tid);
            if self.syscall_stops.stops_at_all_calls() {
                // Only a thread that has stopped once can be told to stop at system calls.
                ptrace::interrupt(tid);
            }
        }
        self.sampler.sample_all(SampleKind::Baseline, false, &self.table, &mut self.recorder);
        self.empty_all_mappings();
        self.cpu.begin(&self.table);
        self.record_kernel_counts();
        Ok(())
    }

    /// Does by looking what ptrace would have reported.
    pub fn look_around_if_due(&mut self) {
        if self.root.is_followed || !self.lookout.takes_look(now_ns()) {
            return;
        }
        let hears_changes = self.backend.capabilities().sees_calls;
        if !hears_changes {
            self.add_relatives();
        }
        for pid in self.table.pids() {
            if proc::status_number(pid, "VmSize").is_some() {
                if !hears_changes {
                    self.survey(pid);
                }
                // Nothing announces an unmap or an exit, so the last of these samples has to do.
                self.sample_leaving(pid, &EVERYWHERE);
            } else {
                self.thread_ended(pid);
            }
        }
    }

    /// Whether `pid` is one of the target's processes.
    pub fn traces(&mut self, pid: u32) -> bool {
        if !self.root.is_followed && !self.table.has_process(pid) {
            match self.backend.capabilities().sees_calls {
                true => self.drain(),
                false => drop(self.add_relatives()),
            }
        }
        self.table.has_process(pid)
    }

    /// When `end_overdue_waits` is next to be called.
    pub fn next_expiry_ns(&self) -> Option<u64> {
        self.waits.next_expiry_ns()
    }

    pub fn end_overdue_waits(&mut self) {
        self.waits.end_overdue();
    }

    pub fn phase(&self) -> &str {
        self.tracker.phase()
    }

    /// Whether the root is gone, even if its status could not be had.
    pub fn is_over(&self) -> bool {
        !self.table.has_process(self.root.pid)
    }

    /// Lets go of whatever still runs, and ends the trace.
    pub fn finish(mut self, outcome: Outcome) -> std::io::Result<()> {
        self.emptier.stop();
        self.drain();
        self.probes.finish(&mut self.recorder);
        self.settle_holds();
        self.backend.stop();
        self.drain_with(Urgency::Now);
        self.end_last_span(now_ns());
        self.locks.finish(&mut self.recorder);
        self.warn_of_gaps();
        self.record_losses();
        self.recorder.take_side_facts();
        self.recorder.fact(Fact::End(outcome));
        self.table.pids().into_iter().for_each(|pid| self.forget_process(pid));
        self.recorder.finish()
    }

    /// For a live view, which cannot wait for a boundary or the end.
    pub fn record_totals(&mut self) {
        self.record_memory();
        self.record_kernel_counts();
        self.record_losses();
    }

    fn record_losses(&mut self) {
        for (cause, total) in self.backend.losses() {
            let recorded = self.recorded_losses.entry(cause).or_default();
            if total > *recorded {
                let count = total - std::mem::replace(recorded, total);
                self.recorder.fact(Fact::Lost { cause: cause.to_owned(), count });
            }
        }
    }

    /// Adds the children and threads that are not known yet. Gives how many.
    fn add_relatives(&mut self) -> usize {
        let everyone = procfs::process::all_processes().into_iter().flatten().flatten();
        let others =
            everyone.map(|process| process.pid as u32).filter(|&pid| pid != std::process::id());
        let (is_followed, mut added) = (self.root.is_followed, 0);
        for pid in others {
            let is_known = |pid| self.table.has_process(pid);
            if !is_known(pid) && !proc::status_number(pid, "PPid").is_some_and(is_known) {
                continue;
            }
            let has_work_for_threads = is_followed || self.backend.capabilities().sees_faults;
            for tid in if has_work_for_threads { proc::numbers(pid, "task") } else { vec![pid] } {
                if self.table.pid_of(tid).is_none() && (!is_followed || ptrace::seize(tid).is_ok())
                {
                    self.add_thread_or_warn(pid, tid, false);
                    added += 1;
                }
            }
        }
        added
    }

    fn warn_of_gaps(&mut self) {
        self.models.record_changes(&mut self.recorder);
        if self.models.is_empty() {
            self.recorder.warn(NO_MODEL.to_owned());
        }
        if let Some(missed @ 1..) = self.stacks.as_ref().map(|stacks| stacks.missed) {
            let faults = count(missed, "blocking fault");
            self.recorder.warn(format!("--stacks: no stack was taken of {faults}"));
        }
        let survivors = self.table.pids().len() as u64;
        if self.is_over() && survivors > 0 {
            self.recorder.warn(format!(
                "the target left {} running, which the trace does not follow further; keep the \
                 engine in the foreground, or attach to it with --pid",
                count(survivors, "background job")
            ));
        }
    }
}
