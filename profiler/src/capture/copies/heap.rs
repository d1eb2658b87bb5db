//! Reads a process's anonymous memory from /proc.

use std::{fs, io, ops::Range};

use procfs::process::{MMPermissions, MemoryMap};
use rangemap::RangeSet;

use super::places::bytes_within;
use crate::{
    capture::{memory, sampler::page_tables},
    sys::proc,
    trace::HeapPart,
};

/// In RAM or in swap. This and `addresses` cost the same however large the heap is.
pub fn bytes(tid: u32) -> Option<u64> {
    memory::of_process(tid).map(|memory| memory.anonymous_bytes + memory.swapped_bytes)
}

pub fn addresses(tid: u32) -> RangeSet<u64> {
    let maps = proc::memory_maps(tid).unwrap_or_default();
    maps.iter().filter(|map| is_heap(map)).map(range_of).collect()
}

/// Starts the count of accessed bytes afresh.
pub fn clear(tid: u32) -> io::Result<()> {
    let path = proc::path(tid, "clear_refs");
    fs::write(&path, page_tables::CLEAR_ANONYMOUS_ACCESSED_BITS)?;
    fs::write(&path, page_tables::FLUSH_TLB)
}

pub fn is_heap(map: &MemoryMap) -> bool {
    map.inode == 0 && map.perms.contains(MMPermissions::WRITE)
}

pub fn range_of(map: &MemoryMap) -> Range<u64> {
    map.address.0..map.address.1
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
