//! Tracks the weights that an engine copies from their file into its own memory.
//!
//! A read or a probed copying function shows the destination. Failing that, the heap that grew
//! during loading is sampled, and the analysis decides whether it is a copy. A process with neither
//! known copies nor such growth is not sampled.

mod heap;
mod places;
mod process;

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
};

use faultscope_phases::Transfer;
use faultscope_sys::{clock::now_ns, proc};
use faultscope_trace::{CopyRoute, Extent, Fact, Place};
pub use heap::addresses as heap_addresses;
use process::ProcessCopies;

use super::{probes::Caller, process_table::ProcessTable, recorder::Recorder, scene::Scene};

/// An engine frees its tensors one after another, and the sample before the first covers them all.
const FREEING_BURST_NS: u64 = 100_000_000;

pub struct Copies {
    /// False with `--working-set off`.
    samples: bool,
    processes: HashMap<u32, ProcessCopies>,
    /// The processes that have read a model since the last step or boundary. Any other may have
    /// freed its read buffers, and put something else there.
    readers: HashSet<u32>,
    /// When memory that holds weights was last freed, unless the engine has worked since.
    last_freed_ns: Option<u64>,
}

impl Copies {
    /// Without stops at syscalls, neither a read's destination nor the heap before a model was
    /// opened is known.
    pub fn new(stops_at_calls: bool, samples: bool, recorder: &mut Recorder) -> Self {
        if stops_at_calls {
            recorder.fact(Fact::FollowsCopies);
        }
        let samples = samples && stops_at_calls;
        Self { samples, processes: HashMap::new(), readers: HashSet::new(), last_freed_ns: None }
    }

    pub fn model_opened(&mut self, Caller { pid, tid }: Caller) {
        self.of(pid).note_model_opened(tid);
    }

    /// `destination` is `None` for a read into several buffers.
    pub fn read(&mut self, pid: u32, destination: Option<u64>, extent: Extent) {
        self.readers.insert(pid);
        let process = self.of(pid);
        process.note_read(extent.length);
        if let Some(address) = destination {
            process.places.read_into(address, extent);
            process.note_placed(address);
        }
    }

    /// The thread is about to copy memory, which counts if it holds model bytes. Returns where those go.
    pub fn transfer(
        &mut self,
        caller: Caller,
        transfer: Transfer,
        table: &ProcessTable,
    ) -> Option<CopyRoute> {
        let Transfer { from, to, bytes } = transfer;
        let [from, to] = [from, to].map(proc::untagged);
        let is_reading = self.readers.contains(&caller.pid);
        let (source, process) = (from..from.saturating_add(bytes), self.of(caller.pid));
        let mapped = table.extents(caller.pid, &source).first().copied();
        let staged = || is_reading.then(|| process.places.take_staged(source))?;
        let extent = mapped.or_else(staged)?;
        if !heap::can_hold(caller.tid, to) {
            process.note_on_device(extent);
            return Some(CopyRoute::Device);
        }
        process.places.copy_into(to, extent);
        process.note_consumed(0);
        process.note_placed(to);
        Some(CopyRoute::Call)
    }

    /// The loading process has closed a model, or unmapped this much of one. If it has no model
    /// left, any weights that it goes on to use are copies.
    pub fn model_released(&mut self, caller: Caller, unmapped_bytes: u64, has_models: bool) {
        let (samples, process) = (self.samples, self.of(caller.pid));
        process.note_consumed(unmapped_bytes);
        if samples && !has_models {
            process.look_for_growth(caller.tid, None);
            if process.may_hold_weights() {
                process.clear_accessed_bits(caller.tid);
            }
        }
    }

    pub fn model_mapped(&mut self, pid: u32) {
        self.of(pid).note_consumed(0);
    }

    pub fn freed(&mut self, pid: u32, addresses: Range<u64>) {
        self.of(pid).free(addresses);
    }

    pub fn note_step(&mut self) {
        self.readers.clear();
        self.last_freed_ns = None;
    }

    pub fn forget_process(&mut self, pid: u32) {
        self.processes.remove(&pid);
        self.readers.remove(&pid);
    }

    /// The model byte whose copy lies at this address.
    pub fn place(&self, pid: u32, address: u64) -> Option<Place> {
        self.processes.get(&pid)?.places.place(address)
    }

    /// Encloses the memory before whose `munmap` the process must be held.
    pub fn watched_addresses(&self, pid: u32) -> Option<Range<u64>> {
        self.processes.get(&pid)?.hull()
    }

    /// Whether any process may hold weights in its heap. It takes a sample of the page tables.
    pub fn may_exist(&mut self, table: &ProcessTable) -> bool {
        self.processes.iter_mut().any(|(&pid, process)| {
            let tid = table.running_threads(pid).next().filter(|_| self.samples);
            tid.into_iter().for_each(|tid| process.look_for_growth(tid, table.space(pid)));
            process.may_hold_weights()
        })
    }

    /// Samples copies that are about to be freed. Returns whether it did.
    pub fn sample_leaving(
        &mut self,
        caller: Caller,
        addresses: &Range<u64>,
        scene: &mut Scene,
    ) -> bool {
        let is_in_burst = self.last_freed_ns.is_some_and(|ns| now_ns() < ns + FREEING_BURST_NS);
        if is_in_burst || !self.of(caller.pid).holds_weights_at(addresses) {
            return false;
        }
        self.sample(caller, scene);
        self.last_freed_ns = Some(now_ns());
        true
    }

    /// Samples every process, and clears its heap's accessed bits. This must come before the
    /// mappings' accessed bits are cleared.
    pub fn end_span(&mut self, was_loading: bool, scene: &mut Scene) {
        self.readers.clear();
        self.last_freed_ns = None;
        for pid in Vec::from_iter(self.processes.keys().copied()) {
            let Some(tid) = scene.table.running_threads(pid).next() else { continue };
            if was_loading && self.samples {
                self.of(pid).look_for_growth(tid, scene.table.space(pid));
            }
            if self.sample(Caller { pid, tid }, scene) {
                self.of(pid).clear_accessed_bits(tid);
            }
        }
    }

    /// Records the process's new copies, and samples them if it has any. Returns whether it has.
    pub fn sample(&mut self, caller: Caller, scene: &mut Scene) -> bool {
        let Caller { pid, tid } = caller;
        let Some((process, space)) = self.processes.get_mut(&pid).zip(scene.table.space(pid))
        else {
            return false;
        };
        let is_wanted = self.samples && process.may_hold_weights();
        let sample = is_wanted.then(|| process.sample(pid, tid, space)).flatten();
        let facts = process.take_unrecorded().into_iter().chain(sample.map(Fact::Heap));
        facts.for_each(|fact| scene.recorder.fact(fact));
        sample.is_some()
    }

    /// Records that the process ended without its last sample.
    pub fn missed(&mut self, pid: u32, reason: &str, recorder: &mut Recorder) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        process.take_unrecorded().into_iter().for_each(|fact| recorder.fact(fact));
        if self.samples && process.may_hold_weights() {
            recorder.fact(Fact::HeapUnsampled { reason: reason.to_owned() });
        }
    }

    fn of(&mut self, pid: u32) -> &mut ProcessCopies {
        self.processes.entry(pid).or_default()
    }
}
