//! Which tasks cause the evictions. The kernel gives no reason, but it runs each eviction in the
//! task that needed the memory, or that asked for the pages to be dropped.

use std::collections::{BTreeMap, HashMap};

use faultscope_sys::proc;
use faultscope_trace::Fact;

use crate::{process_table::ProcessTable, recorder::Recorder};

/// Exits of other tasks are not reported, so the names are pruned when there are this many.
const MAX_NAMES: usize = 1024;

#[derive(Default)]
pub struct Evictors {
    names: HashMap<u32, String>,
    /// By thread: the bytes that are not in the trace yet, and whether it is the target's.
    unrecorded: BTreeMap<u32, (u64, bool)>,
}

impl Evictors {
    pub fn name(&mut self, tid: u32, name: String, recorder: &mut Recorder) {
        // A tid's name can change: every task outside our pid namespace has tid 0.
        if self.names.get(&tid).is_some_and(|known| *known != name) || self.names.len() >= MAX_NAMES
        {
            self.record(recorder);
            self.names.retain(|&known, _| known != tid && proc::path(known, "").exists());
        }
        self.names.insert(tid, name);
    }

    pub fn add(&mut self, tid: u32, bytes: u64, table: &ProcessTable) {
        self.unrecorded.entry(tid).or_insert_with(|| (0, table.pid_of(tid).is_some())).0 += bytes;
    }

    pub fn record(&mut self, recorder: &mut Recorder) {
        for (tid, (bytes, is_target)) in std::mem::take(&mut self.unrecorded) {
            let looked_up = || Some(proc::text(tid, "comm").ok()?.trim_end().to_owned());
            if let Some(name) = self.names.get(&tid).cloned().or_else(looked_up) {
                recorder.fact(Fact::Evictor { name, is_target, bytes });
            }
        }
    }
}
