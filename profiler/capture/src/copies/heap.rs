//! Reads a process's anonymous memory from /proc.

use std::{fs, io, ops::Range};

use faultscope_sys::proc::{self, range_of};
use faultscope_trace::HeapPart;
use procfs::process::{MMPermissions, MMapPath, MemoryMap};
use rangemap::RangeSet;

use super::places::bytes_within;
use crate::{gauges::memory, sampler::page_tables};

/// Linux places mappings from the top down, and the smallest address space, Android's, has 512 GiB.
const LOWEST_MAPPED_ADDRESS: u64 = 64 << 30;

/// Anonymous bytes in RAM or in swap. The cost, like that of `addresses`, does not grow with them.
pub fn bytes(tid: u32) -> Option<u64> {
    memory::of_process(tid).map(|memory| memory.anonymous_bytes + memory.swapped_bytes)
}

pub fn addresses(tid: u32) -> io::Result<RangeSet<u64>> {
    Ok(proc::memory_maps(tid)?.iter().filter(|map| is_heap(map)).map(range_of).collect())
}

/// Whether the process's allocator could have returned this address. A GPU back end invents
/// addresses from near 0 upward, which may happen to fall inside another low mapping, such as
/// Android's Java heap.
pub fn can_hold(tid: u32, address: u64) -> bool {
    let is_in_brk_heap = || {
        let mut maps = proc::memory_maps(tid).into_iter().flatten();
        maps.any(|map| map.pathname == MMapPath::Heap && range_of(&map).contains(&address))
    };
    proc::read_memory::<1>(tid, address).is_some()
        && (address >= LOWEST_MAPPED_ADDRESS || is_in_brk_heap())
}

/// Clears the accessed bits of the anonymous pages.
pub fn clear(tid: u32) -> io::Result<()> {
    let path = proc::path(tid, "clear_refs");
    fs::write(&path, page_tables::CLEAR_ANONYMOUS_ACCESSED_BITS)?;
    fs::write(&path, page_tables::FLUSH_TLB)
}

pub fn is_heap(map: &MemoryMap) -> bool {
    map.inode == 0 && map.perms.contains(MMPermissions::WRITE)
}

pub fn figure(map: &MemoryMap, key: &str) -> u64 {
    map.extension.map.get(key).copied().unwrap_or(0)
}

/// The part of one entry of `smaps` that lies at these addresses. `claimed_bytes` of the entry are
/// known to lie elsewhere in it.
pub fn part(tid: u32, map: &MemoryMap, addresses: &RangeSet<u64>, claimed_bytes: u64) -> HeapPart {
    let whole = range_of(map);
    let [resident, swapped, referenced] = ["Rss", "Swap", "Referenced"].map(|key| figure(map, key));
    let bytes = bytes_within(addresses, &whole).min(resident + swapped - claimed_bytes);
    let swapped_within = |range: &Range<u64>| {
        page_tables::swapped_bytes(tid, range.start.max(whole.start)..range.end.min(whole.end))
    };
    let swapped_bytes = match swapped {
        0 => 0,
        _ => addresses.overlapping(&whole).filter_map(swapped_within).sum::<u64>().min(bytes),
    };
    // One touch marks a whole huge page.
    let doubtful = resident.saturating_sub(bytes - swapped_bytes) + figure(map, "AnonHugePages");
    HeapPart {
        bytes,
        swapped_bytes,
        least_used_bytes: referenced.saturating_sub(doubtful).min(bytes),
        most_used_bytes: referenced.min(bytes),
    }
}
