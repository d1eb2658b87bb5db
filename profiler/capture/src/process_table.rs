//! The traced processes and threads: who belongs to whom, and what each has open and mapped.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use faultscope_trace::{Extent, Place};

use super::target::{AddressSpace, Descriptors};

pub const EVERYWHERE: Range<u64> = 0..u64::MAX;

#[derive(Default)]
struct Process {
    space: AddressSpace,
    descriptors: Descriptors,
    /// The threads that have not begun to exit.
    running: BTreeSet<u32>,
    /// The process has had its last sample, though more threads may reach their exit stops.
    is_ending: bool,
    /// Whether the process has used a model mapping, rather than only inherited one.
    uses_mappings: bool,
    /// The length of all the model mappings that the program has made.
    ever_mapped_bytes: u64,
    /// Encloses the copies of weights in its own memory.
    copies: Option<Range<u64>>,
}

struct Thread {
    pid: u32,
    last_insertion_ns: u64,
    /// Since the thread's last fault or call.
    inserted_bytes: u64,
}

/// Both maps are searched for every event, and with few keys a B-tree is faster than hashing.
#[derive(Default)]
pub struct ProcessTable {
    processes: BTreeMap<u32, Process>,
    threads: BTreeMap<u32, Thread>,
}

/// The model mappings that a process lost all at once.
#[derive(Debug, Default, PartialEq)]
pub struct DroppedMappings {
    pub extents: Vec<Extent>,
    pub were_used: bool,
}

impl ProcessTable {
    pub fn add_thread(&mut self, pid: u32, tid: u32) {
        self.threads.insert(tid, Thread { pid, last_insertion_ns: 0, inserted_bytes: 0 });
        self.processes.entry(pid).or_default().running.insert(tid);
    }

    /// The thread has begun to exit, and will run no more of the program.
    pub fn retire_thread(&mut self, tid: u32) {
        if let Some(process) = self.process_mut(tid) {
            process.running.remove(&tid);
        }
    }

    pub fn remove_thread(&mut self, tid: u32) {
        self.retire_thread(tid);
        self.threads.remove(&tid);
    }

    pub fn remove_process(&mut self, pid: u32) {
        self.processes.remove(&pid);
    }

    /// Copies a parent's mappings and descriptors to its child. Returns false if either is unknown.
    pub fn inherit(&mut self, parent: u32, child: u32) -> bool {
        let Some(parent) = self.processes.get(&parent) else { return false };
        let inherited =
            (parent.space.clone(), parent.descriptors.clone(), parent.ever_mapped_bytes);
        let Some(child) = self.processes.get_mut(&child) else { return false };
        (child.space, child.descriptors, child.ever_mapped_bytes) = inherited;
        true
    }

    /// Forgets what the program before an exec had open.
    pub fn restart(&mut self, pid: u32) {
        if let Some(process) = self.processes.get_mut(&pid) {
            (process.descriptors, process.is_ending, process.copies, process.ever_mapped_bytes) =
                Default::default();
        }
    }

    /// Marks the process as ending. Returns true only the first time.
    pub fn begin_ending(&mut self, pid: u32) -> bool {
        let process = self.processes.get_mut(&pid);
        process.is_some_and(|process| !std::mem::replace(&mut process.is_ending, true))
    }

    pub fn has_process(&self, pid: u32) -> bool {
        self.processes.contains_key(&pid)
    }

    pub fn pids(&self) -> Vec<u32> {
        self.processes.keys().copied().collect()
    }

    pub fn tids(&self) -> Vec<u32> {
        self.threads.keys().copied().collect()
    }

    pub fn pid_of(&self, tid: u32) -> Option<u32> {
        Some(self.threads.get(&tid)?.pid)
    }

    /// The threads that have not begun to exit, lowest first. Any will do for reading /proc.
    pub fn running_threads(&self, pid: u32) -> impl Iterator<Item = u32> {
        self.processes.get(&pid).into_iter().flat_map(|process| process.running.iter().copied())
    }

    pub fn pids_with_models(&self) -> Vec<u32> {
        let mapping = self.processes.iter().filter(|(_, process)| process.space.hull().is_some());
        mapping.map(|(&pid, _)| pid).collect()
    }

    pub fn space(&self, pid: u32) -> Option<&AddressSpace> {
        Some(&self.processes.get(&pid)?.space)
    }

    pub fn maps_models(&self, pid: u32) -> bool {
        self.space(pid).is_some_and(|space| space.hull().is_some())
    }

    /// The model bytes that are mapped at these addresses.
    pub fn extents(&self, pid: u32, addresses: &Range<u64>) -> Vec<Extent> {
        self.space(pid).map_or(Vec::new(), |space| space.extents(addresses))
    }

    pub fn map(&mut self, pid: u32, addresses: Range<u64>, place: Place) {
        if let Some(process) = self.processes.get_mut(&pid) {
            process.ever_mapped_bytes =
                process.ever_mapped_bytes.saturating_add(addresses.end - addresses.start);
            process.space.map(addresses, place);
            process.uses_mappings = true;
        }
    }

    /// Returns the model bytes that were mapped there.
    pub fn unmap(&mut self, pid: u32, addresses: Range<u64>) -> Vec<Extent> {
        self.processes.get_mut(&pid).map_or(Vec::new(), |process| process.space.unmap(addresses))
    }

    pub fn drop_mappings(&mut self, pid: u32) -> DroppedMappings {
        let Some(process) = self.processes.get_mut(&pid) else { return DroppedMappings::default() };
        let were_used = std::mem::take(&mut process.uses_mappings);
        DroppedMappings { extents: process.space.unmap(EVERYWHERE), were_used }
    }

    pub fn ever_mapped_bytes(&self, pid: u32) -> u64 {
        self.processes.get(&pid).map_or(0, |process| process.ever_mapped_bytes)
    }

    /// Whether the process has a model mapped or open.
    pub fn has_models(&self, pid: u32) -> bool {
        self.maps_models(pid) || self.has_model_open(pid)
    }

    pub fn has_model_open(&self, pid: u32) -> bool {
        self.processes
            .get(&pid)
            .is_some_and(|process| process.descriptors.numbers().next().is_some())
    }

    /// Returns the addresses that were set before.
    pub fn set_copies(&mut self, pid: u32, addresses: Range<u64>) -> Option<Range<u64>> {
        self.processes.get_mut(&pid)?.copies.replace(addresses)
    }

    /// From the lowest address at which any process maps a model, or keeps a copy, to the highest.
    pub fn model_addresses(&self) -> Range<u64> {
        let hulls = self
            .processes
            .values()
            .flat_map(|process| [process.space.hull(), process.copies.clone()])
            .flatten();
        hulls.reduce(|all, one| all.start.min(one.start)..all.end.max(one.end)).unwrap_or_default()
    }

    pub fn descriptors(&mut self, pid: u32) -> Option<&mut Descriptors> {
        Some(&mut self.processes.get_mut(&pid)?.descriptors)
    }

    /// The numbers under which any process has a model open.
    pub fn model_descriptors(&self) -> Vec<i32> {
        self.processes.values().flat_map(|process| process.descriptors.numbers()).collect()
    }

    /// The thread has brought model pages into the page cache.
    pub fn note_insertion(&mut self, tid: u32, time_ns: u64, bytes: u64) {
        if let Some(thread) = self.threads.get_mut(&tid) {
            thread.last_insertion_ns = time_ns;
            thread.inserted_bytes += bytes;
        }
    }

    /// Ends a fault or a syscall that began at `start_ns`. Returns the model bytes that the thread
    /// loaded during it, if any: readahead costs time even when the thread never sleeps.
    pub fn take_insertions(&mut self, tid: u32, start_ns: Option<u64>) -> Option<u64> {
        let thread = self.threads.get_mut(&tid)?;
        let bytes = std::mem::take(&mut thread.inserted_bytes);
        (thread.last_insertion_ns >= start_ns?).then_some(bytes)
    }

    /// Where in a model the thread has faulted, if it has in one.
    pub fn place_fault(&mut self, tid: u32, address: u64) -> Option<Place> {
        let process = self.process_mut(tid)?;
        let place = process.space.place(address)?;
        process.uses_mappings = true;
        Some(place)
    }

    fn process_mut(&mut self, tid: u32) -> Option<&mut Process> {
        self.processes.get_mut(&self.threads.get(&tid)?.pid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Process 10, with threads 10 and 11, maps bytes 4096 on of file 0 at 0x10000.
    fn table() -> ProcessTable {
        let mut table = ProcessTable::default();
        table.add_thread(10, 10);
        table.add_thread(10, 11);
        table.map(10, 0x10000..0x20000, Place { file: 0, offset: 4096 });
        table
    }

    #[test]
    fn any_threads_fault_is_placed_in_its_own_processs_mapping() {
        let mut table = table();
        table.add_thread(20, 20);
        assert_eq!(table.place_fault(11, 0x10010), Some(Place { file: 0, offset: 4096 + 16 }));
        assert_eq!(table.place_fault(11, 0x20000), None);
        assert_eq!([20, 99].map(|tid| table.place_fault(tid, 0x10010)), [None; 2]);
    }

    #[test]
    fn a_child_uses_an_inherited_mapping_only_by_faulting_on_it() {
        let mut table = table();
        for child in [20, 30] {
            table.add_thread(child, child);
            assert!(table.inherit(10, child));
        }
        table.unmap(10, EVERYWHERE);
        table.place_fault(30, 0x10000).unwrap();
        assert_eq!(table.pids_with_models(), [20, 30]);
        let extents = vec![Extent::new(0, 4096..4096 + 0x10000)];
        assert_eq!(table.drop_mappings(20), DroppedMappings { extents, were_used: false });
        assert!(table.drop_mappings(30).were_used);
        assert_eq!(table.model_addresses(), 0..0);
        assert!(!table.inherit(99, 20));
    }

    #[test]
    fn a_process_outlives_its_first_thread_and_ends_once() {
        let mut table = table();
        table.retire_thread(10);
        assert_eq!(Vec::from_iter(table.running_threads(10)), [11]);
        assert_eq!(table.pid_of(10), Some(10));
        assert_eq!([(); 2].map(|()| table.begin_ending(10)), [true, false]);
        table.restart(10);
        assert!(table.begin_ending(10));
        table.remove_process(10);
        assert!(!table.has_process(10));
    }

    #[test]
    fn insertions_count_for_the_fault_that_they_fall_in() {
        let mut table = table();
        table.note_insertion(11, 100, 4096);
        assert_eq!(table.take_insertions(11, Some(150)), None);
        table.note_insertion(11, 200, 8192);
        assert_eq!(table.take_insertions(10, Some(150)), None, "another thread's");
        assert_eq!(table.take_insertions(11, Some(150)), Some(8192));
    }
}
