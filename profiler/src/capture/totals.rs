//! Running totals that are read from /proc: the kernel's counts, and the target's memory.

use super::{memory, process_table::ProcessTable, recorder::Recorder, target::counters};
use crate::{
    sys::clock::now_ns,
    trace::{Fact, KernelCounts, Memory, Rusage},
};

const MEMORY_EVERY_NS: u64 = 200_000_000;
/// A smaller lock is of a key or a buffer, not of weights.
const MIN_LOCK_BYTES: u64 = 1 << 20;
const MAX_REFUSED_LOCKS: usize = 64;

/// `ended` is the first process's final count. A process's counters take in those of each child
/// that it waits for.
pub fn record_kernel_counts(table: &ProcessTable, ended: Option<Rusage>, recorder: &mut Recorder) {
    let running = table.pids().into_iter().filter_map(counters::of_running);
    if let Some(counts) = running.chain(ended).map(KernelCounts::from).reduce(KernelCounts::plus) {
        recorder.fact(Fact::KernelCounts(counts));
    }
}

#[derive(Default)]
pub struct MemoryLog {
    last_read_ns: u64,
    refused_locks: usize,
}

impl MemoryLog {
    pub fn is_due(&self, time_ns: u64) -> bool {
        time_ns > self.last_read_ns + MEMORY_EVERY_NS
    }

    pub fn record(&mut self, table: &ProcessTable, recorder: &mut Recorder) {
        self.last_read_ns = now_ns();
        let pids = table.pids();
        // A process whose last thread is exiting still has its memory.
        let tids = pids.iter().map(|&pid| table.running_threads(pid).next().unwrap_or(pid));
        if let Some(target) = tids.filter_map(memory::of_process).reduce(Memory::plus) {
            let threads = pids.iter().map(|&pid| table.running_threads(pid).count() as u32).max();
            recorder.fact(Fact::Memory { target, system: memory::of_system(), threads });
        }
    }

    /// `mlockall` has no length.
    pub fn lock_refused(
        &mut self,
        tid: u32,
        length: Option<u64>,
        error: i32,
        recorder: &mut Recorder,
    ) {
        let lock = memory::refused_lock(tid, length, error);
        if lock.asked_bytes >= MIN_LOCK_BYTES && self.refused_locks < MAX_REFUSED_LOCKS {
            self.refused_locks += 1;
            recorder.fact(Fact::LockRefused(lock));
        }
    }
}
