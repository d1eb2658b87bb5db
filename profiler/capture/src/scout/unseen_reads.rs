//! Uses the kernel's count of bytes read to detect reads of a model whose syscalls were not seen.

use std::collections::HashMap;

use faultscope_sys::proc;

use crate::process_table::ProcessTable;

/// Less than this is requests and headers, even while a model is open.
const MIN_WITH_MODEL_BYTES: u64 = 1 << 20;
/// With this much between two polls, a model may have been opened, read and closed again.
const MIN_AT_ONCE_BYTES: u64 = 8 << 20;

#[derive(Default)]
pub struct UnseenReads {
    /// By thread, since a process's count includes the children that it has waited for.
    last_bytes: HashMap<u32, u64>,
    with_model_bytes: u64,
}

impl UnseenReads {
    /// Takes the baseline. Earlier reads were seen, or came before the trace.
    pub fn begin(&mut self, table: &ProcessTable) {
        self.last_bytes =
            table.tids().into_iter().filter_map(|tid| Some((tid, read_by(tid)?))).collect();
    }

    /// Whether the process has read enough since the last poll for a model to be among it.
    pub fn poll(&mut self, pid: u32, table: &ProcessTable) -> bool {
        let added = table.running_threads(pid).filter_map(|tid| {
            let bytes = read_by(tid)?;
            Some(bytes.saturating_sub(self.last_bytes.insert(tid, bytes).unwrap_or(0)))
        });
        let added_bytes: u64 = added.sum();
        self.with_model_bytes += if table.has_model_open(pid) { added_bytes } else { 0 };
        added_bytes >= MIN_AT_ONCE_BYTES || self.with_model_bytes >= MIN_WITH_MODEL_BYTES
    }

    pub fn end_span(&mut self) {
        self.with_model_bytes = 0;
    }

    pub fn forget_thread(&mut self, tid: u32) {
        self.last_bytes.remove(&tid);
    }
}

fn read_by(tid: u32) -> Option<u64> {
    proc::field(&proc::text(tid, format_args!("task/{tid}/io")).ok()?, "rchar")?.parse().ok()
}
