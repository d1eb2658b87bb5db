//! How long the target's threads ran, and how long they were ready and had no CPU.

use std::collections::HashMap;

use super::{process_table::ProcessTable, recorder::Recorder};
use crate::{
    sys::proc,
    trace::{CpuTime, Fact},
};

#[derive(Default)]
pub struct CpuLog {
    /// Each thread's totals when they were last read.
    last: HashMap<u32, CpuTime>,
    unrecorded: Option<CpuTime>,
}

impl CpuLog {
    /// What the threads did before the trace began does not count.
    pub fn begin(&mut self, table: &ProcessTable) {
        table.tids().into_iter().for_each(|tid| self.read(tid));
        self.unrecorded = None;
    }

    /// The kernel keeps these counts by thread, and drops them with it.
    pub fn read(&mut self, tid: u32) {
        let Some(now) = of_thread(tid) else { return };
        let before = self.last.insert(tid, now).unwrap_or_default();
        let added = CpuTime {
            running_ns: now.running_ns.saturating_sub(before.running_ns),
            waiting_ns: now.waiting_ns.saturating_sub(before.waiting_ns),
        };
        self.unrecorded = Some(self.unrecorded.unwrap_or_default().plus(added));
    }

    /// A thread that execs takes its process's id, and keeps its counts.
    pub fn rename_thread(&mut self, former_tid: u32, tid: u32) {
        let counts = self.last.remove(&former_tid).unwrap_or_default();
        self.last.insert(tid, counts);
    }

    pub fn forget_thread(&mut self, tid: u32) {
        self.last.remove(&tid);
    }

    pub fn record(&mut self, table: &ProcessTable, recorder: &mut Recorder) {
        table.tids().into_iter().for_each(|tid| self.read(tid));
        self.unrecorded.take().into_iter().for_each(|time| recorder.fact(Fact::CpuTime(time)));
    }
}

/// `None` on a kernel that does not count, where every figure is 0.
fn of_thread(tid: u32) -> Option<CpuTime> {
    let text = proc::text(tid, "schedstat").ok()?;
    let mut figures = text.split_whitespace().map(|word| word.parse::<u64>().ok());
    let time = CpuTime { running_ns: figures.next()??, waiting_ns: figures.next()?? };
    (figures.next()?? > 0).then_some(time)
}
