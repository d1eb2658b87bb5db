//! Finds the threads, mappings and reads that neither ptrace nor a kernel program reports.

mod lookout;
mod unseen_reads;

use std::{iter::Peekable, vec::IntoIter};

use faultscope_sys::proc;
pub use lookout::{Lookout, SamplePace, SampleTimer};
use unseen_reads::UnseenReads;

use crate::{
    backend::{Backend, Changes, Observation},
    contact::Contact,
    process_table::ProcessTable,
};

#[derive(Default)]
pub struct Scout {
    /// perf's records of new threads and mappings, where they are needed and allowed.
    pub changes: Option<Changes>,
    pub lookout: Lookout,
    pub fallback: SampleTimer,
    pub reads: UnseenReads,
}

impl Scout {
    /// Its rings count against a user's limit on locked memory, so it is made before the sampler of
    /// registers, which makes do with what is left.
    pub fn new(backend: &dyn Backend, contact: &Contact) -> Self {
        let needs_changes = !backend.capabilities().sees_calls && !contact.is_passive();
        let changes = needs_changes.then(|| Changes::open().ok()).flatten();
        Self { changes, ..Self::default() }
    }

    pub fn watch_thread(&mut self, tid: u32, contact: &Contact) {
        if let Some(changes) = self.changes.as_mut().filter(|_| !contact.is_following()) {
            // On failure, polling still finds the thread's mappings, and reports them as late.
            let _ = changes.watch_thread(tid);
        }
    }

    /// The earliest change or probe hit up to `time_ns`. The two arrive on separate rings.
    pub fn next_until(
        &mut self,
        time_ns: u64,
        hits: &mut Peekable<IntoIter<Observation>>,
    ) -> Option<Observation> {
        let until_ns = hits.peek().map_or(time_ns, |hit| hit.time_ns.min(time_ns));
        let change = self.changes.as_mut().and_then(|changes| changes.next_until(until_ns));
        change.or_else(|| hits.next_if(|hit| hit.time_ns <= time_ns))
    }
}

/// The process's threads that the table lacks, if the table has the process or its parent. Without
/// `every_thread`, only the main one.
pub fn unknown_threads(pid: u32, table: &ProcessTable, every_thread: bool) -> Vec<u32> {
    let is_known = |pid| table.has_process(pid);
    if !is_known(pid) && !proc::status_number(pid, "PPid").is_some_and(is_known) {
        return Vec::new();
    }
    let tids = if every_thread { proc::numbers(pid, "task") } else { vec![pid] };
    tids.into_iter().filter(|&tid| table.pid_of(tid).is_none()).collect()
}

/// The process's threads, other than its main one, that have exited but are still in the table.
pub fn ended_threads(pid: u32, table: &ProcessTable) -> Vec<u32> {
    let is_gone = |&tid: &u32| tid != pid && !proc::path(pid, format_args!("task/{tid}")).exists();
    table.running_threads(pid).filter(is_gone).collect()
}
