//! Faults and page-cache events: the path that runs a hundred thousand times a second.

use super::Session;
use crate::{
    capture::{
        backend::{Observation, RawStack, Seen, Urgency},
        recorder::Movement,
    },
    trace::{Extent, Fault, StackUse, What},
};

/// A target can fill the ring as fast as it is read; this many is more than the ring holds.
const MAX_DRAINED: usize = 1 << 18;

impl Session {
    /// Handles everything that the kernel had reported when this was called.
    pub fn drain(&mut self) {
        self.drain_with(Urgency::WhenDue);
    }

    pub(super) fn drain_with(&mut self, urgency: Urgency) {
        self.backend.collect(urgency);
        for _ in 0..MAX_DRAINED {
            let Some(observation) = self.backend.next() else { break };
            self.observe(observation);
        }
    }

    fn observe(&mut self, Observation { time_ns, tid, slept, held, seen }: Observation) {
        if held {
            self.holds.insert(tid, time_ns);
        }
        let page_size = self.page_size;
        let extent = |file, pages: std::ops::Range<u64>| {
            Extent::new(file, pages.start * page_size..pages.end * page_size)
        };
        match seen {
            Some(Seen::Inserted { file, pages }) => {
                let extent = extent(file, pages);
                if let Some(thread) = self.threads.get_mut(&tid) {
                    thread.last_insertion_ns = time_ns;
                    thread.inserted_bytes += extent.length;
                }
                self.recorder.page_cache(time_ns, Movement::Insertion, extent);
            }
            Some(Seen::Evicted { file, pages }) => {
                self.recorder.page_cache(time_ns, Movement::Eviction, extent(file, pages));
            }
            Some(Seen::Fault { start_ns, address, major, stack }) => {
                let latency_ns = start_ns.map(|start_ns| time_ns.saturating_sub(start_ns));
                let mut fault =
                    Fault { tid, latency_ns, major, blocked: slept, ..Fault::default() };
                self.place_fault(&mut fault, start_ns, address, stack);
                self.recorder.event(time_ns, What::Fault(fault));
            }
            Some(Seen::Call { start_ns, call }) => self.call(tid, start_ns..time_ns, slept, call),
            Some(Seen::Probe(registers)) => drop(self.probe_hit(time_ns, tid, &registers)),
            None => {}
        }
    }

    fn place_fault(
        &mut self,
        fault: &mut Fault,
        start_ns: Option<u64>,
        address: u64,
        stack: Option<Box<RawStack>>,
    ) -> Option<()> {
        let thread = self.threads.get_mut(&fault.tid)?;
        let inserted = start_ns.is_some_and(|start_ns| thread.last_insertion_ns >= start_ns);
        let loaded_bytes = std::mem::take(&mut thread.inserted_bytes) * u64::from(inserted);
        let process = self.processes.get_mut(&thread.pid)?;
        fault.blocked |= inserted;
        fault.place = process.space.place(address);
        if fault.place.is_none() {
            fault.swapped = fault.major && self.has_swap && process.swap.backs(fault.tid, address);
            return None;
        }
        process.uses_mappings = true;
        let stacks = self.stacks.as_mut().filter(|_| fault.major || fault.blocked)?;
        let id = stacks.identify(thread.pid, fault.tid, stack, &mut self.recorder)?;
        fault.stack = Some(StackUse { id, loaded_bytes });
        Some(())
    }

    /// Readahead is work for model data even when the thread never sleeps over it.
    pub(super) fn inserted_since(&self, tid: u32, start_ns: u64) -> bool {
        self.threads.get(&tid).is_some_and(|thread| thread.last_insertion_ns >= start_ns)
    }
}
