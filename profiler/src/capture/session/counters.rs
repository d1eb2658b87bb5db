//! Running totals: the kernel's counts, the target's memory, and its waiting for the profiler.

use super::Session;
use crate::{
    capture::{memory, target::counters},
    sys::clock::now_ns,
    trace::{Fact, KernelCounts, Memory},
};

impl Session {
    /// A process's counters take in those of each child that it waits for.
    pub(super) fn record_counters(&mut self) {
        let running = self.processes.keys().filter_map(|&pid| counters::of_running(pid));
        let all = running.chain(self.root_end.map(|(_, rusage)| rusage)).map(KernelCounts::from);
        if let Some(counts) = all.reduce(KernelCounts::plus) {
            self.recorder.fact(Fact::KernelCounts(counts));
        }
    }

    pub fn record_memory(&mut self) {
        self.memory_read_ns = now_ns();
        // A process whose last thread is exiting still has its memory.
        let tids =
            self.processes.iter().map(|(pid, process)| process.running.iter().min().unwrap_or(pid));
        if let Some(target) = tids.filter_map(|&tid| memory::of_process(tid)).reduce(Memory::plus) {
            let threads = self.processes.values().map(|process| process.running.len() as u32).max();
            self.recorder.fact(Fact::Memory { target, system: memory::of_system(), threads });
        }
    }

    /// Charges the holds so far, those under way too, to the span that is ending.
    pub(super) fn record_waiting(&mut self) {
        let now_ns = now_ns();
        let under_way = self
            .holds
            .values_mut()
            .map(|since_ns| now_ns.saturating_sub(std::mem::replace(since_ns, now_ns)));
        let duration_ns = under_way.sum::<u64>() + std::mem::take(&mut self.held_ns);
        self.recorder.event(now_ns, Fact::Held { duration_ns });
    }
}
