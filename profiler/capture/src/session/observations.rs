//! What the kernel reports: faults and page-cache events, a hundred thousand a second, and calls.

use std::{iter::Peekable, ops::Range, vec::IntoIter};

use faultscope_engines::name;
use faultscope_phases::Cue;
use faultscope_sys::clock::now_ns;
use faultscope_trace::{EventKind, Extent, Fault, FileId, StackUse, WaitKind};

use super::Session;
use crate::{
    backend::{Changes, Observation, RawStack, Seen, Urgency, calls::Call},
    contact::Contact,
    files::{FileFollower, FileNews, ordinary_code},
    probes::Caller,
    recorder::Movement,
};

/// A target can fill the ring as fast as it is read; this many is more than the ring holds.
const MAX_DRAINED: usize = 1 << 18;
const NOT_HELD: &str = "a thread could not be held, as when a debugger is attached to it, so what it \
                        opened or mapped then was found late, and working sets may be lower bounds";
const NESTED: &str = "a process is in a nested pid namespace, so its faults have no tensors; use \
                      --backend perf, or run faultscope outside the container";

impl Session {
    /// Handles everything that the kernel had reported when this was called.
    pub fn drain(&mut self) {
        self.drain_with(Urgency::WhenDue);
    }

    pub(super) fn drain_with(&mut self, urgency: Urgency) {
        // Taken first, so that all that came before a hit is known by then.
        let hits = self.probes.take_hits();
        // The back end has all that came before this, so a thread's end never overtakes its faults.
        let collected_ns = now_ns();
        self.backend.collect(urgency);
        let mut hits = hits.into_iter().peekable();
        self.changes.iter_mut().for_each(Changes::collect);
        for _ in 0..MAX_DRAINED {
            let Some(observation) = self.backend.next() else { break };
            self.observe_unheld_until(observation.time_ns, &mut hits);
            self.observe(observation);
        }
        self.observe_unheld_until(collected_ns, &mut hits);
        hits.for_each(|hit| self.observe(hit));
        if self.changes.as_mut().is_some_and(Changes::take_loss) {
            self.add_relatives();
            self.table.pids().into_iter().for_each(|pid| self.catch_up_with(pid));
        }
        self.settle_threadless_processes();
    }

    /// A target that runs on has its changes and its hits put in among the back end's observations.
    fn observe_unheld_until(&mut self, time_ns: u64, hits: &mut Peekable<IntoIter<Observation>>) {
        while matches!(self.contact, Contact::Trailing) {
            let hit_ns = hits.peek().map_or(u64::MAX, |hit| hit.time_ns);
            let change =
                self.changes.as_mut().and_then(|changes| changes.next_until(time_ns.min(hit_ns)));
            let Some(next) = change.or_else(|| hits.next_if(|hit| hit.time_ns <= time_ns)) else {
                break;
            };
            self.observe(next);
        }
    }

    fn observe(
        &mut self,
        Observation { time_ns, tid, slept, held: asks_for_hold, seen }: Observation,
    ) {
        let held = asks_for_hold && self.begin_hold(tid, time_ns);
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
            // The kernel programs ask for no hold where an exec has nothing to show.
            Some(Seen::Call { call: Call::Executed, .. }) if !self.contact.is_following() => {
                let may_matter = asks_for_hold || !self.contact.keeps_up();
                if let Some(pid) = self.table.pid_of(tid) {
                    self.execed(pid, tid, may_matter);
                }
            }
            Some(Seen::Call { start_ns, call }) => {
                let is_in_time = self.contact.keeps_up() && held == asks_for_hold;
                self.returned(tid, start_ns..time_ns, slept, is_in_time, call)
            }
            Some(Seen::ThreadBegan { pid, creator }) if self.table.pid_of(tid).is_none() => {
                if let Some(creator) = creator.filter(|_| pid != tid) {
                    self.probes.note_birth(Caller { pid, tid: creator }, tid);
                }
                self.thread_began(pid, tid);
            }
            Some(Seen::ThreadEnded) => self.thread_left(tid),
            Some(Seen::Mapped { addresses, file }) => {
                self.follow_files(tid, |files| files.announced(addresses, file))
            }
            Some(Seen::Probe(registers)) => self.probe_hit(time_ns, tid, held, &registers),
            Some(Seen::ThreadBegan { .. }) | None => {}
        }
    }

    /// Gives whether the thread that has asked to be held stands still.
    fn begin_hold(&mut self, tid: u32, time_ns: u64) -> bool {
        let is_held = match &mut self.contact {
            Contact::Catching(catcher) => catcher.has_caught(tid, time_ns),
            contact => contact.is_following(),
        };
        if is_held {
            self.holds.begin(tid, time_ns);
        } else if self.contact.keeps_up() {
            self.recorder.warn(NOT_HELD.to_owned());
        }
        is_held
    }

    /// `is_in_time` says that the thread has not run on past a call that it should have waited at.
    pub(super) fn returned(
        &mut self,
        tid: u32,
        time: Range<u64>,
        slept: bool,
        is_in_time: bool,
        call: Call,
    ) {
        match is_in_time {
            true => self.follow_files(tid, |files| files.call(time, slept, call)),
            false => self.returned_earlier(tid, time, slept, call),
        }
    }

    /// For a thread that has run on since its call. Its descriptors may stand for other files by
    /// now, so a change to its mappings is looked up, and a read is not followed.
    fn returned_earlier(&mut self, tid: u32, time: Range<u64>, slept: bool, call: Call) {
        let Some(pid) = self.table.pid_of(tid) else { return };
        let maps_model_at = |addresses| !self.table.extents(pid, addresses).is_empty();
        let remaps = match &call {
            Call::Mapped { source: Some(_), .. } => true,
            Call::Mapped { addresses, .. }
            | Call::Unmapped { addresses }
            | Call::Moved { from: addresses, .. } => maps_model_at(addresses),
            _ => false,
        };
        if remaps {
            self.survey_after(Caller { pid, tid }, time.end);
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

    fn survey_after(&mut self, Caller { pid, tid }: Caller, changed_ns: u64) {
        if self.lookout.takes_survey(pid, changed_ns, now_ns()) {
            self.survey(tid);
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
        if tid == 0 {
            self.recorder.warn(NESTED.to_owned());
        }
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
        let is_late = self.contact.is_following() && self.syscall_stops.has_unseen_calls(pid);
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
        let (caller, mut may_change_traps, mut is_news) = (Caller { pid, tid }, false, false);
        for news in all_news.unwrap_or_default() {
            is_news |= matches!(
                news,
                FileNews::CodeMapped { .. } | FileNews::ModelMapped | FileNews::Read { .. }
            );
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
        if is_news {
            self.note_news();
        }
    }

    fn pass_on(&mut self, caller: Caller, news: FileNews) {
        let Caller { pid, tid } = caller;
        match news {
            FileNews::CodeMapped { link, addresses, offset } => {
                self.stacks.iter_mut().for_each(|stacks| stacks.forget(pid));
                let is_engine = self.probes.code_mapped(pid, &link, &addresses, offset);
                // A stack's frames need every library, and a model may be part of a program.
                let is_needed =
                    is_engine || self.stacks.is_some() || self.models.known(&link).is_some();
                if matches!(self.contact, Contact::Catching(_)) && !is_needed {
                    ordinary_code(&link).into_iter().for_each(|code| self.backend.pass_over(&code));
                }
            }
            FileNews::ModelOpened { is_new, is_guessed } => {
                self.syscall_stops.note_model_use(tid);
                self.guard(pid);
                if is_new && self.contact.keeps_up() {
                    self.copies.model_opened(caller);
                    self.probes.expect_copies(pid);
                }
                // A probe may come too late for the loading function of a target that is not held.
                let may_be_late =
                    !self.contact.keeps_up() && self.probes.watches_engine() && self.is_loading();
                let is_first = is_new
                    || (may_be_late
                        && self.root.is_launched
                        && self.tracker.phase() == name::STARTUP);
                if is_first && !is_guessed && (may_be_late || self.probes.loads_unseen(pid)) {
                    self.probed_cue(now_ns(), self.contact.keeps_up(), Cue::enter(name::LOAD));
                }
            }
            FileNews::ModelMapped => {
                self.syscall_stops.note_model_use(tid);
                self.copies.model_mapped(pid);
                self.memory.note_mapping(&self.table, &mut self.recorder);
                self.guard(pid);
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
            FileNews::Aged(addresses) => self.sampler.note_aged(pid, addresses, &self.table),
            FileNews::GpuOpened(device) => self.gpu.opened(device, &mut self.recorder),
            FileNews::LibraryLoaded(name) => {
                self.gpu.library_loaded(&name, &self.models.engines, &mut self.recorder)
            }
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
            self.guard(pid);
        }
    }

    /// Makes sure that the process is sampled before it unmaps a model, and before it exits.
    pub(super) fn guard(&mut self, pid: u32) {
        if matches!(self.contact, Contact::Catching(_)) && !self.probes.is_guarded(pid) {
            self.probes.guard(pid, &*self.backend);
            let tid = self.table.running_threads(pid).next().unwrap_or(pid);
            self.follow_files(tid, |files| files.survey_code());
        }
    }

    pub(super) fn note_news(&mut self) {
        self.contact.escort().into_iter().for_each(|escort| escort.note_news(now_ns()));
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
