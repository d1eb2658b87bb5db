//! One recording's parts, and the order in which they hear of each thing that the target does.
//!
//! The session holds no rules of its own about mappings, samples or phases. `observations` handles
//! what the kernel reports, `stops` the stops and ends of threads, and `boundaries` what the tracker decides.

mod boundaries;
mod observations;
mod stops;

use std::{collections::HashMap, fs::File, path::PathBuf};

use anyhow::{Context, Result};
use faultscope_host::options::WorkingSet;
use faultscope_phases::Tracker;
use faultscope_sys::{clock::now_ns, proc, ptrace, scheduling};
use faultscope_text::units::count;
use faultscope_trace::{Fact, NO_MODEL, Outcome, Rusage, SampleKind, Signal};

use super::{
    Request,
    activity::Activity,
    backend::{Backend, Changes, Urgency},
    contact::{Contact, Departure},
    copies::Copies,
    cpu_time::{self, CpuLog},
    evictors::Evictors,
    gpu::GpuUse,
    holds::Holds,
    lookout::{Lookout, SamplePace},
    memory::Swap,
    models::Models,
    probes::{Caller, Probes},
    process_table::ProcessTable,
    recorder::Recorder,
    sampler::{Emptier, Sampler, page_tables::ProcPageTables},
    sections::Sections,
    stacks::Stacks,
    syscall_stops::SyscallStops,
    totals::{LockLog, MemoryLog},
    unseen_reads::UnseenReads,
    waits::Waits,
};

/// A process that makes threads without pause would be listed for ever.
const MOST_LISTINGS: usize = 16;

pub struct Session {
    pub backend: Box<dyn Backend>,
    pub recorder: Recorder,
    pub root: Root,
    pub contact: Contact,
    /// Where no kernel program announces threads and mappings, and perf events are allowed.
    pub changes: Option<Changes>,
    table: ProcessTable,
    models: Models,
    holds: Holds,
    syscall_stops: SyscallStops,
    waits: Waits,
    departure: Departure,
    unseen_reads: UnseenReads,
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
    /// The models among its arguments, which are watched if its calls go unseen before it opens any.
    pub expected_models: Vec<(File, PathBuf)>,
    is_launched: bool,
    pub has_execed: bool,
    pub was_asked_to_end: bool,
    /// The process's wait status and final counters.
    pub end: Option<(i32, Rusage)>,
}

impl Root {
    pub fn new(pid: u32) -> Self {
        let expected_models = Vec::new();
        Self {
            pid,
            expected_models,
            is_launched: false,
            has_execed: false,
            was_asked_to_end: false,
            end: None,
        }
    }
}

impl Session {
    pub fn new(
        root: Root,
        contact: Contact,
        mut backend: Box<dyn Backend>,
        mut recorder: Recorder,
        models: Models,
        probes: Probes,
        request: &Request,
    ) -> Self {
        let page_tables =
            (request.working_set != WorkingSet::Off).then(|| Box::new(ProcPageTables) as _);
        let sampler = Sampler::new(page_tables, &mut recorder);
        let copies = Copies::new(contact.keeps_up(), sampler.is_on(), &mut recorder);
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
        let may_need_changes = !capabilities.sees_calls && !contact.is_passive();
        Self {
            backend,
            recorder,
            root,
            contact,
            changes: may_need_changes.then(|| Changes::open().ok()).flatten(),
            table: ProcessTable::default(),
            models,
            holds: Holds::default(),
            syscall_stops: SyscallStops::default(),
            waits: Waits::default(),
            departure: Departure::default(),
            unseen_reads: UnseenReads::default(),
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
        self.root.is_launched = true;
        self.add_thread(pid, pid, false).context("cannot watch the command's faults")?;
        self.begin_watching();
        Ok(())
    }

    /// Takes up a process that runs already, with its descendants.
    pub fn take_up_running(&mut self) -> Result<()> {
        let pid = self.root.pid;
        self.add_thread(pid, pid, false).context("cannot watch the process's faults")?;
        // Threads born to a watched thread announce themselves; the rest need another look.
        for _ in 0..MOST_LISTINGS {
            if self.hears_changes() {
                self.drain();
            }
            if self.add_relatives() == 0 {
                break;
            }
        }
        self.table.pids().into_iter().for_each(|pid| self.survey(pid));
        // Its exit status can be had only as it exits.
        self.guard(pid);
        self.sampler.sample_all(SampleKind::Baseline, false, &self.table, &mut self.recorder);
        self.cpu.begin(&self.table);
        self.begin_watching();
        self.empty_all_mappings();
        Ok(())
    }

    fn begin_watching(&mut self) {
        self.lookout.begin_span(now_ns());
        self.record_kernel_counts();
        match self.contact {
            // Only a thread that has stopped once can be told to stop at system calls.
            Contact::Following(_) => self.table.tids().into_iter().for_each(|tid| {
                self.waits.look_at(tid);
                ptrace::interrupt(tid);
            }),
            Contact::Trailing => self.begin_trailing(),
            Contact::Catching(_) => scheduling::hasten_this_thread(),
            Contact::Passive => {}
        }
    }

    fn begin_trailing(&mut self) {
        self.unseen_reads.begin(&self.table);
        // How soon this thread wakes decides whether a step can still be held at its beginning.
        scheduling::hasten_this_thread();
    }

    /// Whether new threads and mappings are announced, other than by ptrace.
    fn hears_changes(&self) -> bool {
        self.backend.capabilities().sees_calls
            || (self.changes.is_some() && !self.contact.is_following())
    }

    /// Does by looking what nothing announces.
    pub fn look_around_if_due(&mut self) {
        if self.contact.is_following() {
            return self.end_escort_if_due();
        }
        self.departure.summon_again();
        if self.lookout.takes_look(now_ns()) {
            if !self.hears_changes() {
                self.add_relatives();
            }
            self.forget_ended_processes();
            for pid in self.table.pids() {
                if self.lookout.has_run(pid, cpu_time::of_process(pid).unwrap_or(0)) {
                    self.look_into(pid);
                }
            }
        }
        let cpu_ns = || self.table.pids().into_iter().filter_map(cpu_time::of_process).sum();
        if self.lookout.wants_sample(now_ns(), cpu_ns) {
            self.sample_in_case();
        }
    }

    fn look_into(&mut self, pid: u32) {
        let is_gone =
            |&tid: &u32| tid != pid && !proc::path(pid, format_args!("task/{tid}")).exists();
        let gone = Vec::from_iter(self.table.running_threads(pid).filter(is_gone));
        if !gone.is_empty() {
            self.drain();
            gone.into_iter().for_each(|tid| self.thread_ended(tid));
        }
        if !self.contact.is_passive() {
            self.cpu.read_process(pid, &self.table);
        }
        if self.is_out_of_sight(pid) {
            self.catch_up_with(pid);
        }
    }

    /// Nothing may announce the next unmap or the end, and then this sample has to do.
    pub fn sample_in_case(&mut self) {
        let since_ns = now_ns();
        self.sampler.sample_in_case(&self.table);
        // While loading, a buffer that weights only pass through would be taken for their copy.
        for pid in self.table.pids().into_iter().filter(|_| !self.is_loading()).collect::<Vec<_>>()
        {
            if let Some(tid) = self.table.running_threads(pid).next() {
                self.copies.sample(Caller { pid, tid }, &self.table, &mut self.recorder);
            }
        }
        let pace = if self.contact.keeps_up() { SamplePace::LOOSE } else { SamplePace::CLOSE };
        self.lookout.note_sample(since_ns..now_ns(), pace);
    }

    /// Whether `pid` is one of the target's processes.
    pub fn traces(&mut self, pid: u32) -> bool {
        if !self.contact.is_following() && !self.table.has_process(pid) {
            match self.hears_changes() {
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
        self.end_escort();
        self.forget_ended_processes();
        self.probes.finish(&mut self.recorder);
        self.table.pids().into_iter().for_each(|pid| self.backend.watch_process(pid, false));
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
        let (is_followed, mut added) = (self.contact.is_following(), 0);
        for pid in others {
            let is_known = |pid| self.table.has_process(pid);
            if !is_known(pid) && !proc::status_number(pid, "PPid").is_some_and(is_known) {
                continue;
            }
            let has_work_for_threads =
                !self.contact.is_passive() || self.backend.capabilities().sees_faults;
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
