//! What the kernel reports: faults and page-cache events, a hundred thousand a second, and calls.

use std::ops::Range;

use super::Session;
use crate::{
    capture::{
        backend::{Observation, RawStack, Seen, Urgency, calls::Call},
        files::{FileFollower, FileNews},
        probes::Caller,
        recorder::Movement,
    },
    phases::{Cue, name},
    sys::clock::now_ns,
    trace::{EventKind, Extent, Fault, FileId, StackUse, WaitKind},
};

/// A target can fill the ring as fast as it is read; this many is more than the ring holds.
const MAX_DRAINED: usize = 1 << 18;

impl Session {
    /// Handles everything that the kernel had reported when this was called.
    pub fn drain(&mut self) {
        self.drain_with(Urgency::WhenDue);
    }

    pub(super) fn drain_with(&mut self, urgency: Urgency) {
        // Taken first and handled last, so that all that came before a hit is known by then.
        let hits = self.probes.take_hits();
        self.backend.collect(urgency);
        for _ in 0..MAX_DRAINED {
            let Some(observation) = self.backend.next() else { break };
            self.observe(observation);
        }
        hits.into_iter().for_each(|hit| self.observe(hit));
    }

    fn observe(&mut self, Observation { time_ns, tid, slept, held, seen }: Observation) {
        if held {
            self.holds.begin(tid, time_ns);
        }
        match seen {
            Some(Seen::Inserted { file, pages }) => {
                let extent = extent_of(file, pages);
                self.table.note_insertion(tid, time_ns, extent.length);
                self.recorder.page_cache(time_ns, Movement::Insertion, extent);
            }
            Some(Seen::Evicted { file, pages }) => {
                let extent = extent_of(file, pages);
                self.evictors.add(tid, extent.length, &self.table);
                self.recorder.page_cache(time_ns, Movement::Eviction, extent);
            }
            Some(Seen::Evictor { name }) => self.evictors.name(tid, name, &mut self.recorder),
            Some(Seen::Fault { start_ns, address, major, stack }) => {
                let latency_ns = start_ns.map(|start_ns| time_ns.saturating_sub(start_ns));
                let mut fault =
                    Fault { tid, latency_ns, major, blocked: slept, ..Fault::default() };
                self.explain_fault(&mut fault, start_ns, address, stack);
                self.recorder.event(time_ns, EventKind::Fault(fault));
            }
            Some(Seen::Call { start_ns, call }) => {
                self.returned(tid, start_ns..time_ns, slept, call)
            }
            Some(Seen::ThreadBegan { pid }) if self.table.pid_of(tid).is_none() => {
                let is_new_process = !self.table.has_process(pid);
                self.add_thread_or_warn(pid, tid, true);
                if is_new_process {
                    self.survey_after(tid, time_ns);
                }
            }
            // A process's end is found by looking, since its first thread may end before the others.
            Some(Seen::ThreadEnded) if !self.table.has_process(tid) => self.thread_ended(tid),
            Some(Seen::Probe(registers)) => self.probe_hit(time_ns, tid, held, &registers),
            Some(Seen::ThreadBegan { .. } | Seen::ThreadEnded) | None => {}
        }
    }

    pub(super) fn returned(&mut self, tid: u32, time: Range<u64>, slept: bool, call: Call) {
        match call {
            _ if !self.root.is_followed => self.returned_earlier(tid, time, slept, call),
            Call::Interrupted { number, arguments } => {
                self.waits.note_call(tid, number, arguments, time.start)
            }
            Call::ClonedUntraced => drop(self.self_tracers.insert(tid)),
            call => {
                if let Call::Unmapped { addresses } = &call {
                    self.check_guard(tid, addresses);
                }
                self.follow_files(tid, |files| files.call(time, slept, call))
            }
        }
    }

    /// An engine with a `munmap` of its own, such as LiteRT-LM, passes the probe on the C library's.
    fn check_guard(&mut self, tid: u32, unmapped: &Range<u64>) {
        if let Some(pid) = self.table.pid_of(tid)
            && self.sampler.is_on()
            && !self.sampler.saw_unmap_coming(tid)
            && !self.table.extents(pid, unmapped).is_empty()
        {
            self.syscall_stops.note_guard_passed(pid);
        }
    }

    /// For a thread that has run on since its call. Its descriptors may stand for other files by
    /// now, so a change to its mappings is looked up, and its reads are not followed.
    fn returned_earlier(&mut self, tid: u32, time: Range<u64>, slept: bool, call: Call) {
        let Some(pid) = self.table.pid_of(tid) else { return };
        if call == Call::Executed {
            self.forget_program(pid);
            self.probes.add_thread(Caller { pid, tid });
            self.lookout.forget_process(pid);
        }
        let maps_model_at = |addresses| !self.table.extents(pid, addresses).is_empty();
        let remaps = match &call {
            Call::Executed | Call::Mapped { source: Some(_), .. } => true,
            Call::Mapped { addresses, .. }
            | Call::Unmapped { addresses }
            | Call::Moved { from: addresses, .. } => maps_model_at(addresses),
            _ => false,
        };
        if remaps {
            self.survey_after(tid, time.end);
        }
        let call = match call {
            Call::Mapped { addresses, source: Some(source) } if source.populated => {
                Call::Populated { addresses, kind: WaitKind::Populate }
            }
            Call::Opened { .. }
            | Call::Closed { .. }
            | Call::Populated { .. }
            | Call::AdvisedRandom { .. }
            | Call::LockRefused { .. } => call,
            _ => return,
        };
        self.follow_files(tid, |files| files.call(time, slept, call));
    }

    fn survey_after(&mut self, tid: u32, changed_ns: u64) {
        if let Some(pid) = self
            .table
            .pid_of(tid)
            .filter(|&pid| self.lookout.takes_survey(pid, changed_ns, now_ns()))
        {
            self.survey(pid);
        }
    }

    /// Fills in where the fault was, what it loaded, and its call stack.
    fn explain_fault(
        &mut self,
        fault: &mut Fault,
        start_ns: Option<u64>,
        address: u64,
        stack: Option<Box<RawStack>>,
    ) {
        let tid = fault.tid;
        let Some(pid) = self.table.pid_of(tid) else { return };
        let loaded_bytes = self.table.take_insertions(tid, start_ns);
        fault.blocked |= loaded_bytes.is_some();
        fault.place = self.table.place_fault(tid, address);
        if fault.place.is_none() {
            let swap = self.swap.as_mut().filter(|_| fault.major);
            fault.swapped =
                swap.is_some_and(|swap| swap.entry(pid).or_default().backs(tid, address));
            fault.copy_of = fault.swapped.then(|| self.copies.place(pid, address)).flatten();
        } else if let Some(stacks) = self.stacks.as_mut().filter(|_| fault.major || fault.blocked) {
            let id = stacks.identify(pid, tid, stack, &mut self.recorder);
            fault.stack = id.map(|id| StackUse { id, loaded_bytes: loaded_bytes.unwrap_or(0) });
        }
    }

    /// Learns from /proc what the thread's process runs, and has open and mapped.
    pub(super) fn survey(&mut self, tid: u32) {
        let Some(pid) = self.table.pid_of(tid) else { return };
        self.probes.note_program(pid);
        let is_late = self.syscall_stops.has_unseen_calls(pid);
        self.follow_files(tid, |files| files.survey(is_late));
    }

    pub(super) fn follow_files(
        &mut self,
        tid: u32,
        act: impl FnOnce(FileFollower) -> Vec<FileNews>,
    ) {
        let Some(pid) = self.table.pid_of(tid) else { return };
        let Self { table, models, backend, recorder, .. } = self;
        let all_news = FileFollower::of(tid, table, models, &mut **backend, recorder).map(act);
        let (caller, mut may_change_traps) = (Caller { pid, tid }, false);
        for news in all_news.unwrap_or_default() {
            may_change_traps |= matches!(
                news,
                FileNews::CodeMapped { .. } | FileNews::ModelOpened { is_new: true, .. }
            );
            self.pass_on(caller, news);
        }
        self.memory.gpu.reads_accounts = self.gpu.may_compute();
        if may_change_traps {
            self.update_probes(caller);
        }
    }

    fn pass_on(&mut self, caller: Caller, news: FileNews) {
        let Caller { pid, tid } = caller;
        match news {
            FileNews::CodeMapped { link, addresses, offset } => {
                self.stacks.iter_mut().for_each(|stacks| stacks.forget(pid));
                self.probes.code_mapped(pid, &link, &addresses, offset);
            }
            FileNews::ModelOpened { is_new, is_guessed } => {
                self.syscall_stops.note_model_use(tid);
                if is_new && self.root.is_followed {
                    self.copies.model_opened(caller);
                    self.probes.expect_copies(pid);
                }
                // A probe may come too late for the loading function of a target that is not held.
                let may_be_late =
                    !self.root.is_followed && self.probes.watches_engine() && self.is_loading();
                if is_new && !is_guessed && (may_be_late || self.probes.loads_unseen(pid)) {
                    self.probed_cue(now_ns(), self.root.is_followed, Cue::enter(name::LOAD));
                }
            }
            FileNews::ModelMapped => {
                self.syscall_stops.note_model_use(tid);
                self.copies.model_mapped(pid);
                self.memory.note_mapping(&self.table, &mut self.recorder);
                self.guard_mappings(pid);
            }
            // What populate mapped was not used yet. The thread is stopped after that call anyway.
            FileNews::Populated(extent) => {
                if self.is_loading() {
                    self.sampler.after_populate(tid, extent, &self.table, &mut self.recorder);
                }
                self.emptier.want(pid);
            }
            FileNews::Unmapped(extents) => {
                self.sampler.after_unmap(tid, &extents, &mut self.recorder);
                if !extents.is_empty() {
                    self.model_released(caller, extents.iter().map(|extent| extent.length).sum());
                }
            }
            FileNews::ModelClosed => self.model_released(caller, 0),
            FileNews::Read { destination, extent } => {
                if self.is_in_step(tid) {
                    self.syscall_stops.note_read_in_step(tid);
                }
                self.copies.read(pid, destination, extent);
                self.guard_copies(pid);
            }
            FileNews::Freed(addresses) => self.copies.freed(pid, addresses),
            // The kernel programs report the calls that empty the mappings too.
            FileNews::Aged(_) if self.emptier.is_on() && self.backend.capabilities().sees_calls => {
            }
            FileNews::Aged(addresses) => self.sampler.note_aged(pid, addresses, &self.table),
            FileNews::GpuOpened(device) => self.gpu.opened(device, &mut self.recorder),
            FileNews::LibraryLoaded(name) => self.gpu.library_loaded(&name, &mut self.recorder),
            FileNews::LockRefused { addresses, error } => {
                self.locks.refused(tid, addresses, error, &mut self.recorder);
            }
        }
    }

    fn model_released(&mut self, caller: Caller, unmapped_bytes: u64) {
        if self.is_loading() {
            self.copies.model_released(caller, unmapped_bytes, self.table.has_models(caller.pid));
            self.guard_copies(caller.pid);
        }
    }

    /// Makes sure that the process is sampled before it frees a copy.
    pub(super) fn guard_copies(&mut self, pid: u32) {
        let Some(addresses) = self.copies.guarded_addresses(pid) else { return };
        let before = self.table.set_copies(pid, addresses.clone());
        if before != Some(addresses) {
            self.backend.watch_addresses(self.table.model_addresses());
        }
        if before.is_none() {
            self.guard_mappings(pid);
        }
    }

    /// Makes sure that the process is sampled before it unmaps a model.
    pub(super) fn guard_mappings(&mut self, pid: u32) {
        if self.root.is_followed && self.sampler.is_on() && !self.syscall_stops.stops_at_all_calls()
        {
            let is_guarded = self.probes.watch_unmap(pid, &*self.backend);
            self.syscall_stops.set_guarded(pid, is_guarded);
        }
    }

    pub(super) fn update_probes(&mut self, caller: Caller) {
        let Self { probes, tracker, gpu, backend, recorder, .. } = self;
        probes.update(caller, tracker, gpu.has_device(), &**backend, recorder);
    }
}

fn extent_of(file: FileId, pages: Range<u64>) -> Extent {
    let page_size = procfs::page_size();
    Extent::new(file, pages.start * page_size..pages.end * page_size)
}
