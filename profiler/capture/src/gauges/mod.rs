//! Totals that are sampled periodically, rather than traced event by event.

mod cpu_time;
mod evictors;
mod locks;
pub mod memory;
mod memory_log;
mod pager;
mod quota;

use std::collections::HashMap;

use cpu_time::CpuLog;
use evictors::Evictors;
use faultscope_trace::{Fact, KernelCounts, Rusage};
use locks::LockLog;
use memory_log::MemoryLog;
use pager::PagerLog;

use crate::{gpu::GpuMemory, scene::Scene, target::counters};

#[derive(Default)]
pub struct Gauges {
    pub memory: MemoryLog,
    pub gpu: GpuMemory,
    pub cpu: CpuLog,
    pub locks: LockLog,
    pub evictors: Evictors,
    pub pager: PagerLog,
    recorded_losses: HashMap<&'static str, u64>,
}

impl Gauges {
    /// Also records who has evicted since the last time, which the memory helps to explain.
    pub fn record_memory(&mut self, scene: &mut Scene) {
        self.evictors.record(&mut scene.recorder);
        self.memory.record(&mut self.gpu, scene);
    }

    pub fn record_losses(&mut self, Scene { backend, recorder, .. }: &mut Scene) {
        for (cause, total) in backend.losses() {
            let recorded = self.recorded_losses.entry(cause).or_default();
            if total > *recorded {
                let count = total - std::mem::replace(recorded, total);
                recorder.fact(Fact::Lost { cause: cause.to_owned(), count });
            }
        }
    }
}

/// `ended` is the root process's final counters. A process's counters include those of each child
/// that it has waited for.
pub fn record_kernel_counts(ended: Option<Rusage>, scene: &mut Scene) {
    let running = scene.table.pids().into_iter().filter_map(counters::of_running);
    if let Some(counts) = running.chain(ended).map(KernelCounts::from).reduce(KernelCounts::plus) {
        scene.recorder.fact(Fact::KernelCounts(counts));
    }
}
