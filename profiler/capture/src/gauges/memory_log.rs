//! Readings of the target's memory, with the peaks between them.

use std::collections::HashMap;

use faultscope_sys::clock::now_ns;
use faultscope_trace::{Fact, Memory};

use super::memory;
use crate::{gpu::GpuMemory, probes::Caller, process_table::ProcessTable, scene::Scene};

const MEMORY_EVERY_NS: u64 = 200_000_000;
/// Between two recorded readings, a heap that has grown by this much is recorded too.
const NOTABLE_GROWTH_BYTES: u64 = 1 << 20;
const WATCH_EVERY_NS: u64 = 50_000_000;

#[derive(Clone, Copy)]
struct Reading {
    memory: Memory,
    high_water_bytes: u64,
    /// The length of all the model mappings made so far.
    mapped_bytes: u64,
}

#[derive(Default)]
pub struct MemoryLog {
    last_recorded_ns: u64,
    last_read_ns: u64,
    recorded: Memory,
    /// By process.
    last: HashMap<u32, Reading>,
    limit: memory::Limit,
}

impl MemoryLog {
    pub fn is_due(&self, time_ns: u64) -> bool {
        time_ns > self.last_recorded_ns + MEMORY_EVERY_NS
    }

    /// Whether the last reading included this process.
    pub fn has_counted(&self, pid: u32) -> bool {
        self.last.contains_key(&pid)
    }

    pub fn record(&mut self, gpu: &mut GpuMemory, scene: &mut Scene) {
        let Some((peak, now)) = self.read(gpu, &scene.table) else { return };
        if peak != now {
            self.write(peak, scene);
        }
        self.write(now, scene);
        let limited = scene.table.tids().first().and_then(|&tid| self.limit.memory(tid));
        limited.into_iter().for_each(|memory| scene.recorder.fact(Fact::CgroupMemory(memory)));
    }

    /// Catches a peak between the recorded readings.
    pub fn record_if_grown(&mut self, gpu: &mut GpuMemory, scene: &mut Scene) {
        if now_ns() >= self.last_read_ns + WATCH_EVERY_NS {
            self.note_mapping(gpu, scene);
        }
    }

    /// Called at each new model mapping, whose pages a later peak may consist of.
    pub fn note_mapping(&mut self, gpu: &mut GpuMemory, scene: &mut Scene) {
        if let Some((peak, _)) = self.read(gpu, &scene.table)
            && has_grown(self.recorded, peak)
        {
            self.write(peak, scene);
        }
    }

    /// The memory at the heap's peak since the last reading, and now.
    fn read(&mut self, gpu: &mut GpuMemory, table: &ProcessTable) -> Option<(Memory, Memory)> {
        self.last_read_ns = now_ns();
        let before = std::mem::take(&mut self.last);
        let readings = table.pids().into_iter().filter_map(|pid| {
            // A process whose last thread is exiting still has its memory.
            let tid = table.running_threads(pid).next().unwrap_or(pid);
            let (counted, high_water_bytes) = memory::with_high_water(tid)?;
            let memory = gpu.separate(Caller { pid, tid }, counted);
            let high_water_bytes =
                high_water_bytes.saturating_sub(gpu.undecided_bytes(pid, counted));
            let reading =
                Reading { memory, high_water_bytes, mapped_bytes: table.ever_mapped_bytes(pid) };
            self.last.insert(pid, reading);
            Some((before.get(&pid).map_or(memory, |&last| peak_between(last, reading)), memory))
        });
        readings.reduce(|all, one| (all.0.plus(one.0), all.1.plus(one.1)))
    }

    fn write(&mut self, target: Memory, scene: &mut Scene) {
        (self.last_recorded_ns, self.recorded) = (now_ns(), target);
        let count_threads = |pid| scene.table.running_threads(pid).count() as u32;
        let threads = scene.table.pids().into_iter().map(count_threads).max();
        scene.recorder.fact(Fact::Memory { target, system: memory::of_system(), threads });
    }
}

fn has_grown(before: Memory, now: Memory) -> bool {
    let mapped = |memory: Memory| memory.file_bytes + memory.shared_bytes;
    // Any growth of the files counts, so that the peak holds the last pages of a scan too.
    now.anonymous_bytes >= before.anonymous_bytes + NOTABLE_GROWTH_BYTES
        || mapped(now) > mapped(before)
}

/// The kernel keeps one high-water mark for all kinds of memory. Whatever part of a new mark the
/// files cannot explain, even with every model mapping fully resident, belonged to the heap.
fn peak_between(before: Reading, now: Reading) -> Memory {
    let most = before.memory.peak(now.memory);
    let others = most.file_bytes + most.shared_bytes + most.device_bytes.unwrap_or(0);
    let others = others.saturating_add(before.mapped_bytes);
    let is_new_mark = now.high_water_bytes > before.high_water_bytes;
    let heap_bytes = if is_new_mark { now.high_water_bytes.saturating_sub(others) } else { 0 };
    Memory { anonymous_bytes: now.memory.anonymous_bytes.max(heap_bytes), ..now.memory }
}
