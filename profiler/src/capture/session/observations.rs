//! Faults and page-cache events: the path that runs a hundred thousand times a second.

use super::Session;
use crate::{
    capture::{
        backend::{Observation, Seen, Urgency},
        recorder::Movement,
    },
    trace::{Extent, Fault, What},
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
        let page_size = procfs::page_size();
        let extent = |file, pages: std::ops::Range<u64>| {
            Extent::new(file, pages.start * page_size..pages.end * page_size)
        };
        match seen {
            Some(Seen::Inserted { file, pages }) => {
                if let Some(thread) = self.threads.get_mut(&tid) {
                    thread.last_insertion_ns = time_ns;
                }
                self.recorder.page_cache(time_ns, Movement::Insertion, extent(file, pages));
            }
            Some(Seen::Evicted { file, pages }) => {
                self.recorder.page_cache(time_ns, Movement::Eviction, extent(file, pages));
            }
            Some(Seen::Fault { start_ns, address, major }) => {
                let inserted = start_ns.is_some_and(|start_ns| self.inserted_since(tid, start_ns));
                let place = self.process_of(tid).and_then(|process| {
                    process.space.place(address).inspect(|_| process.uses_mappings = true)
                });
                let latency_ns = start_ns.map(|start_ns| time_ns.saturating_sub(start_ns));
                let fault = Fault { tid, latency_ns, major, blocked: slept || inserted, place };
                self.recorder.event(time_ns, What::Fault(fault));
            }
            Some(Seen::Call { start_ns, call }) => self.call(tid, start_ns..time_ns, slept, call),
            Some(Seen::Probe(registers)) => drop(self.probe_hit(time_ns, tid, &registers)),
            None => {}
        }
    }

    /// Readahead is work for model data even when the thread never sleeps over it.
    pub(super) fn inserted_since(&self, tid: u32, start_ns: u64) -> bool {
        self.threads.get(&tid).is_some_and(|thread| thread.last_insertion_ns >= start_ns)
    }
}
