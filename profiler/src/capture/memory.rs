//! The target's memory besides its models, and the machine's.

use std::fs;

use nix::errno::Errno;
use procfs::process::MMapPath;
use rangemap::RangeMap;

use crate::{
    sys::proc,
    trace::{Memory, RefusedLock, SystemMemory},
};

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

/// Without a length, the whole address space was asked for.
pub fn refused_lock(tid: u32, length: Option<u64>, error: i32) -> RefusedLock {
    let mapped = || kibibytes(&proc::text(tid, "status").ok()?, "VmSize");
    RefusedLock {
        asked_bytes: length.or_else(mapped).unwrap_or(0),
        limit_bytes: lock_limit(tid),
        error: Errno::from_raw(error).desc().to_owned(),
    }
}

/// `None` when there is none.
pub fn lock_limit(tid: u32) -> Option<u64> {
    let limits = proc::text(tid, "limits").ok()?;
    let line = limits.lines().find_map(|line| line.strip_prefix("Max locked memory"))?;
    line.split_whitespace().next()?.parse().ok()
}

/// Which of a process's addresses come back from swap, rather than from a file.
#[derive(Default)]
pub struct Swap(RangeMap<u64, bool>);

impl Swap {
    pub fn exists() -> bool {
        let info = fs::read_to_string("/proc/meminfo").unwrap_or_default();
        kibibytes(&info, "SwapTotal") != Some(0)
    }

    pub fn backs(&mut self, tid: u32, address: u64) -> bool {
        if !self.0.contains_key(&address) {
            let maps = proc::memory_maps(tid).unwrap_or_default().into_iter();
            let in_memory = |name: &std::path::Path| {
                let name = name.to_string_lossy();
                ["/dev/zero", "/dev/shm/", "/dev/ashmem", "/memfd:"]
                    .iter()
                    .any(|start| name.starts_with(start))
            };
            self.0 = maps
                .map(|map| {
                    let is_file = matches!(&map.pathname, MMapPath::Path(name) if !in_memory(name));
                    (map.address.0..map.address.1, !is_file)
                })
                .collect();
        }
        // A mapping that is gone already was most likely a buffer.
        self.0.get(&address).copied().unwrap_or(true)
    }
}

fn kibibytes(text: &str, key: &str) -> Option<u64> {
    Some(proc::field(text, key)?.strip_suffix(" kB")?.parse::<u64>().ok()? << 10)
}
