//! The state of one recording. It gives meaning to what the kernel and ptrace report, and passes
//! the result to the recorder.

mod attaching;
mod boundaries;
mod counters;
mod emptying;
mod files;
mod observations;
mod sampling;
mod stepping;
mod survey;
mod threads;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    time::Instant,
};

use super::{
    Request,
    backend::{Backend, Urgency},
    memory::Swap,
    models::Models,
    phases::{probes::Probes, tracker::Tracker},
    recorder::Recorder,
    stacks::Stacks,
    target::{AddressSpace, Descriptors, Lifeline},
};
use crate::{
    options::{BackendKind, WorkingSet},
    sys::clock::now_ns,
    trace::{Fact, Outcome, Rusage, Signal},
};

#[derive(Default)]
struct Process {
    space: AddressSpace,
    descriptors: Descriptors,
    /// The threads that have not begun to exit.
    running: HashSet<u32>,
    /// It has had its last sample, though more of its threads may stop on their way out.
    is_ending: bool,
    /// Whether it has used a model mapping, rather than only inherited one.
    uses_mappings: bool,
    /// With no uprobe on `munmap`, its first thread and those that handle models stop at every system call.
    unmaps_unseen: bool,
    lifeline: Option<Lifeline>,
    /// Its model mappings are to be emptied at the next stop that allows it.
    wants_emptying: bool,
    swap: Swap,
}

#[derive(Default)]
struct Thread {
    pid: u32,
    last_insertion_ns: u64,
    /// Since its last fault or call.
    inserted_bytes: u64,
    /// The `munmap` that it is about to make has had its sample.
    unmap_sampled: bool,
    stepping: stepping::Stepping,
}

pub struct Session {
    pub backend: Box<dyn Backend>,
    pub recorder: Recorder,
    pub models: Models,
    pub tracker: Tracker,
    probes: Probes,
    samples_working_set: bool,
    samples_pages: bool,
    stacks: Option<Stacks>,
    has_swap: bool,
    refused_locks: usize,
    page_size: u64,
    /// Whether ptrace follows the target. If not, it is looked at from time to time.
    follows: bool,
    looked: Option<Instant>,
    /// Whether system calls are seen by stopping at them.
    steps_calls: bool,
    /// These two are looked into for every event, and a few numbers compare faster than one hashes.
    processes: BTreeMap<u32, Process>,
    threads: BTreeMap<u32, Thread>,
    /// Threads that a kernel program is stopping, and since when their wait is uncounted.
    holds: HashMap<u32, u64>,
    /// Waiting that is not in the trace yet.
    held_ns: u64,
    memory_read_ns: u64,
    root: u32,
    pub root_has_execed: bool,
    pub was_asked_to_end: bool,
    /// Its wait status and final counters.
    pub root_end: Option<(i32, Rusage)>,
}

/// The process that was launched or attached to.
pub struct Root {
    pub pid: u32,
    /// Whether ptrace has seized it.
    pub is_followed: bool,
}

impl Session {
    pub fn new(
        root: Root,
        mut backend: Box<dyn Backend>,
        recorder: Recorder,
        models: Models,
        probes: Probes,
        request: &Request,
    ) -> Self {
        let mut session = Self {
            follows: root.is_followed,
            looked: None,
            steps_calls: backend.filters().is_none(),
            stacks: (request.stacks && backend.record_stacks()).then(Stacks::default),
            backend,
            recorder,
            models,
            tracker: Tracker::new(),
            probes,
            samples_working_set: request.working_set != WorkingSet::Off,
            samples_pages: request.working_set == WorkingSet::Pages,
            has_swap: Swap::exists(),
            refused_locks: 0,
            page_size: procfs::page_size(),
            processes: BTreeMap::new(),
            threads: BTreeMap::new(),
            holds: HashMap::new(),
            held_ns: 0,
            memory_read_ns: 0,
            root: root.pid,
            root_has_execed: false,
            was_asked_to_end: false,
            root_end: None,
        };
        session.describe_sampling();
        if request.stacks && session.stacks.is_none() {
            session.recorder.warn("--stacks needs the ebpf or perf back end; use sudo".to_owned());
        }
        if session.backend.page_cache_events().is_none() {
            // A poll finds a fault's pages after the fault, so the two cannot be matched.
            session.recorder.fact(Fact::WholeRequests);
        }
        if session.backend.kind() == BackendKind::Proc {
            session.recorder.missing(
                Signal::Faults,
                "the proc back end sees no single fault; `kernel_counts` has the processes' totals",
            );
        }
        session.backend.filters().inspect(|filters| filters.start_holding());
        session
    }

    /// Whether the root is gone, even if its status could not be had.
    pub fn is_over(&self) -> bool {
        !self.processes.contains_key(&self.root)
    }

    /// Lets go of whatever still runs, and ends the trace.
    pub fn finish(mut self, outcome: Outcome) -> std::io::Result<()> {
        self.stop_emptying();
        self.settle_holds();
        self.backend.stop();
        self.drain_with(Urgency::Now);
        let ended_ns = now_ns();
        self.end_last_span(ended_ns);
        self.warn_of_gaps();
        for (cause, count) in self.backend.losses().into_iter().filter(|&(_, count)| count > 0) {
            self.recorder.fact(Fact::Lost { cause: cause.to_owned(), count });
        }
        self.recorder.take_side_facts();
        self.recorder.fact(Fact::End(outcome));
        for pid in Vec::from_iter(self.processes.keys().copied()) {
            self.forget_process(pid);
        }
        self.recorder.finish()
    }

    fn warn_of_gaps(&mut self) {
        self.models.warn_of_changes(&mut self.recorder);
        if self.models.is_empty() {
            self.recorder.warn("no model file was found; name it with --model".to_owned());
        }
        if let Some(missed @ 1..) = self.stacks.as_ref().map(|stacks| stacks.missed) {
            let faults = crate::units::count(missed, "blocking fault");
            self.recorder.warn(format!("--stacks: no stack was taken of {faults}"));
        }
        for option in self.probes.unmatched_options() {
            self.recorder.warn(format!(
                "--probe {option}: no code that the target mapped has that function; check it with \
                 `nm -C`, or use --phase-on"
            ));
        }
        if self.is_over() && !self.processes.is_empty() {
            let left = crate::units::count(self.processes.len() as u64, "background job");
            self.recorder.warn(format!(
                "the target left {left} running, which the trace does not follow further; keep \
                 the engine in the foreground, or attach to it with --pid"
            ));
        }
    }
}
