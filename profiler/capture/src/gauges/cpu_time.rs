//! How long the target's threads ran, and how long they were ready and had no CPU.

use std::collections::HashMap;

use faultscope_sys::{clock, proc};
use faultscope_trace::{CpuTime, Fact};

use super::quota::QuotaLog;
use crate::{process_table::ProcessTable, scene::Scene};

/// Phases that are found afterwards, and requests, get their share of each reading by time.
const RECORD_EVERY_NS: u64 = 200_000_000;

#[derive(Default)]
pub struct CpuLog {
    recorded_ns: u64,
    /// The totals when they were last read: of running by process, and of waiting by thread.
    running_ns: HashMap<u32, u64>,
    waiting_ns: HashMap<u32, u64>,
    unrecorded: CpuTime,
    quota: QuotaLog,
    /// False on a kernel that does not count the waiting.
    has_counts: bool,
}

impl CpuLog {
    /// What the threads did before the trace began does not count.
    pub fn begin(&mut self, table: &ProcessTable) {
        table.pids().into_iter().for_each(|pid| self.read_process(pid, table));
        self.unrecorded = CpuTime::default();
    }

    /// The running time includes exited threads, and can be read until the process is reaped.
    pub fn read_process(&mut self, pid: u32, table: &ProcessTable) {
        let now_ns = clock::cpu_ns(pid);
        let before_ns = now_ns.and_then(|now_ns| self.running_ns.insert(pid, now_ns));
        self.unrecorded.running_ns += now_ns.unwrap_or(0).saturating_sub(before_ns.unwrap_or(0));
        // A wait is counted only when it ends, so a process that has not run has no new ones.
        if now_ns.is_none() || now_ns != before_ns {
            table.running_threads(pid).for_each(|tid| self.read_thread(tid));
        }
    }

    /// The kernel counts the waiting by thread, and drops it with the thread.
    pub fn read_thread(&mut self, tid: u32) {
        if let Some(now_ns) = waiting_of(tid) {
            let before_ns = self.waiting_ns.insert(tid, now_ns).unwrap_or(0);
            self.unrecorded.waiting_ns += now_ns.saturating_sub(before_ns);
            self.has_counts = true;
        }
    }

    /// A thread that execs takes its process's id, and keeps its counts.
    pub fn rename_thread(&mut self, former_tid: u32, tid: u32) {
        let counted_ns = self.waiting_ns.remove(&former_tid).unwrap_or(0);
        self.waiting_ns.insert(tid, counted_ns);
    }

    /// For a main thread, this forgets the process too.
    pub fn forget_thread(&mut self, tid: u32) {
        self.waiting_ns.remove(&tid);
        self.running_ns.remove(&tid);
    }

    pub fn is_due(&self, time_ns: u64) -> bool {
        time_ns >= self.recorded_ns + RECORD_EVERY_NS
    }

    pub fn record(&mut self, scene: &mut Scene) {
        self.recorded_ns = clock::now_ns();
        scene.table.pids().into_iter().for_each(|pid| self.read_process(pid, &scene.table));
        if self.has_counts {
            let time = std::mem::take(&mut self.unrecorded);
            let throttled_ns = match time.waiting_ns {
                0 => Some(0),
                waiting_ns => {
                    let tid = scene.table.tids().first().copied();
                    self.quota.explain(waiting_ns, tid, &mut scene.recorder)
                }
            };
            scene.recorder.fact(Fact::CpuTime(CpuTime { throttled_ns, ..time }));
        }
    }
}

/// The thread's run-queue wait. `None` on a kernel without schedstats, where every figure is 0.
fn waiting_of(tid: u32) -> Option<u64> {
    let text = proc::text(tid, "schedstat").ok()?;
    let mut figures = text.split_whitespace().map(|word| word.parse::<u64>().ok());
    let waiting_ns = figures.nth(1)??;
    (figures.next()?? > 0).then_some(waiting_ns)
}
