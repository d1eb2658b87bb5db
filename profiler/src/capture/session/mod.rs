//! The state of one recording. It gives meaning to what the kernel and ptrace report, and passes
//! the result to the recorder.

mod boundaries;
mod files;
mod observations;
mod threads;

use std::collections::{HashMap, HashSet};

use super::{
    backend::Ebpf,
    clock::now_ns,
    models::Models,
    phases::{probes::Probes, tracker::Tracker},
    recorder::Recorder,
    target::{AddressSpace, Descriptors, Lifeline},
};
use crate::trace::{Fact, Outcome, Rusage};

struct Process {
    space: AddressSpace,
    descriptors: Descriptors,
    /// The threads that have not begun to exit.
    running: HashSet<u32>,
    /// Whether it has used a model mapping, rather than only inherited one.
    uses_mappings: bool,
    /// With no uprobe on `munmap`, the thread that mapped a model stops at every system call.
    stops_at_syscalls: bool,
    lifeline: Option<Lifeline>,
}

struct Thread {
    pid: u32,
    last_insertion_ns: u64,
    /// The `munmap` that it is about to make has had its sample.
    unmap_sampled: bool,
}

pub struct Session {
    pub backend: Ebpf,
    pub recorder: Recorder,
    pub models: Models,
    pub tracker: Tracker,
    probes: Probes,
    samples_working_set: bool,
    processes: HashMap<u32, Process>,
    threads: HashMap<u32, Thread>,
    /// Threads that a kernel program is stopping, and since when their wait is uncounted.
    holds: HashMap<u32, u64>,
    /// Waiting that is not in the trace yet.
    held_ns: u64,
    /// The process that was launched or attached to.
    root: u32,
    pub root_has_execed: bool,
    /// Its wait status and final counters.
    pub root_end: Option<(i32, Rusage)>,
}

impl Session {
    pub fn new(
        root: u32,
        backend: Ebpf,
        recorder: Recorder,
        models: Models,
        probes: Probes,
        samples_working_set: bool,
    ) -> Self {
        let mut session = Self {
            backend,
            recorder,
            models,
            tracker: Tracker::new(),
            probes,
            samples_working_set,
            processes: HashMap::new(),
            threads: HashMap::new(),
            holds: HashMap::new(),
            held_ns: 0,
            root,
            root_has_execed: false,
            root_end: None,
        };
        session.describe_sampling();
        session.backend.filters.start_holding();
        session
    }

    pub fn traces(&self, pid: u32) -> bool {
        self.processes.contains_key(&pid)
    }

    /// Lets go of whatever still runs, and ends the trace.
    pub fn finish(mut self, outcome: Outcome) -> std::io::Result<()> {
        self.backend.filters.watch_no_files();
        self.settle_holds();
        for &tid in self.threads.keys() {
            self.backend.forget_thread(tid);
        }
        self.drain();
        let ended_ns = now_ns();
        self.end_last_span(ended_ns);
        self.warn_of_gaps();
        for (cause, count) in self.backend.losses() {
            self.recorder.fact(Fact::Lost { cause: cause.to_owned(), count });
        }
        self.recorder.fact(Fact::End(outcome));
        for pid in Vec::from_iter(self.processes.keys().copied()) {
            self.forget_process(pid);
        }
        self.recorder.finish()
    }

    fn warn_of_gaps(&mut self) {
        if self.models.is_empty() {
            self.recorder.warn("no model file was found; name it with --model".to_owned());
        }
        for option in self.probes.unmatched_options() {
            self.recorder.warn(format!(
                "--probe {option}: no code that the target mapped has that function; check it with \
                 `nm -C`, or use --phase-on"
            ));
        }
        if self.root_end.is_some() && !self.processes.is_empty() {
            let left = crate::units::count(self.processes.len() as u64, "background job");
            self.recorder.warn(format!(
                "the target left {left} running, which the trace does not follow further; keep \
                 the engine in the foreground, or attach to it with --pid"
            ));
        }
    }
}
