//! The target's memory besides its models, and the machine's.

use std::fs;

use super::proc;
use crate::trace::{Memory, SystemMemory};

/// Of the process that `tid` belongs to. `None` once that has no memory left.
pub fn of_process(tid: u32) -> Option<Memory> {
    let status = proc::text(tid, "status").ok()?;
    let bytes = |key| kibibytes(&status, key);
    Some(Memory {
        anonymous_bytes: bytes("RssAnon")?,
        swapped_bytes: bytes("VmSwap")?,
        shared_bytes: bytes("RssShmem")?,
        file_bytes: bytes("RssFile")?,
        page_table_bytes: bytes("VmPTE")?,
        locked_bytes: bytes("VmLck")?,
    })
}

pub fn of_system() -> Option<SystemMemory> {
    let info = fs::read_to_string("/proc/meminfo").ok()?;
    Some(SystemMemory {
        total_bytes: kibibytes(&info, "MemTotal")?,
        free_bytes: kibibytes(&info, "MemFree")?,
        available_bytes: kibibytes(&info, "MemAvailable")?,
    })
}

fn kibibytes(text: &str, key: &str) -> Option<u64> {
    Some(proc::field(text, key)?.strip_suffix(" kB")?.parse::<u64>().ok()? << 10)
}
