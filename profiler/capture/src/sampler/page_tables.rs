//! Reads from a process's page tables which model pages it has used.

use std::{
    fs::{self, File},
    io,
    ops::Range,
    os::unix::fs::FileExt,
};

use faultscope_sys::proc;
use faultscope_trace::{Extent, MappingSample};
use memmap2::MmapMut;
use nix::sys::resource::{UsageWho, getrusage};
use procfs::process::MemoryMap;
use rangemap::RangeSet;

use crate::target::AddressSpace;

const PAGEMAP_PRESENT: u64 = 1 << 63;
const PAGEMAP_SWAPPED: u64 = 1 << 62;
const PAGEMAP_OF_FILE: u64 = 1 << 61;
const PAGEMAP_BATCH_PAGES: u64 = 1 << 14;
pub const CLEAR_ANONYMOUS_ACCESSED_BITS: &str = "2";
const CLEAR_FILE_ACCESSED_BITS: &str = "3";
/// Meant for soft-dirty bits. It is the one request that flushes the TLB, without which a page
/// that stays in it is never marked as accessed again.
pub const FLUSH_TLB: &str = "4";

pub trait PageTables {
    /// Samples the model mappings of `tid`'s process that overlap `addresses`.
    fn sample(
        &self,
        pid: u32,
        tid: u32,
        space: &AddressSpace,
        addresses: &Range<u64>,
    ) -> io::Result<Vec<MappingSample>>;

    /// The pages that are present at these addresses, which map a file from `offset`.
    fn mapped_pages(
        &self,
        tid: u32,
        addresses: Range<u64>,
        offset: u64,
    ) -> io::Result<Vec<(u32, u32)>>;

    /// Clears the accessed bits of the process's file mappings.
    fn clear(&self, tid: u32) -> io::Result<()>;

    /// How many pages reclaim has scanned so far.
    fn scanned_pages(&self) -> Option<u64>;

    /// A warning, if sampling itself causes extra faults on this machine.
    fn side_effect(&self) -> Option<&'static str>;
}

/// The real ones, through `smaps`, `pagemap` and `clear_refs`.
pub struct ProcPageTables;

impl PageTables for ProcPageTables {
    fn sample(
        &self,
        pid: u32,
        tid: u32,
        space: &AddressSpace,
        addresses: &Range<u64>,
    ) -> io::Result<Vec<MappingSample>> {
        let maps = proc::detailed_maps(tid, |start| space.place(start).is_some())?;
        let pagemap = File::open(proc::path(tid, "pagemap"))?;
        let mut samples = Vec::new();
        for map in maps {
            let (start, end) = map.address;
            let wanted = start < addresses.end && addresses.start < end && map.inode != 0;
            let Some(place) = space.place(start).filter(|_| wanted) else { continue };
            let referenced = map.extension.map.get("Referenced");
            // Before Linux 6.10 a huge page lacks the flag, so it is asked for only where needed.
            let flags = PAGEMAP_PRESENT | if was_written(&map) { PAGEMAP_OF_FILE } else { 0 };
            let is_mapped = |entry| entry & flags == flags;
            samples.push(MappingSample {
                pid,
                extent: Extent { file: place.file, offset: map.offset, length: end - start },
                referenced_bytes: *referenced.ok_or(io::Error::other("smaps has no Referenced"))?,
                huge_bytes: map.extension.map.get("FilePmdMapped").copied().unwrap_or(0),
                mapped_pages: pages_where(is_mapped, &pagemap, start..end, map.offset)?,
            });
        }
        Ok(samples)
    }

    fn mapped_pages(
        &self,
        tid: u32,
        addresses: Range<u64>,
        offset: u64,
    ) -> io::Result<Vec<(u32, u32)>> {
        let pagemap = File::open(proc::path(tid, "pagemap"))?;
        pages_where(|entry| entry & PAGEMAP_PRESENT != 0, &pagemap, addresses, offset)
    }

    fn scanned_pages(&self) -> Option<u64> {
        let text = fs::read_to_string("/proc/vmstat").ok()?;
        let count = |key| text.lines().find_map(|line| line.strip_prefix(key)?.parse::<u64>().ok());
        Some(count("pgscan_kswapd ")? + count("pgscan_direct ")?)
    }

    fn clear(&self, tid: u32) -> io::Result<()> {
        let path = proc::path(tid, "clear_refs");
        fs::write(&path, CLEAR_FILE_ACCESSED_BITS)?;
        fs::write(&path, FLUSH_TLB)
    }

    /// Found by trying it on this process.
    fn side_effect(&self) -> Option<&'static str> {
        const PAGES: usize = 64;
        let page_size = procfs::page_size() as usize;
        let mut memory = MmapMut::map_anon(PAGES * page_size).ok()?;
        let minor_faults =
            || getrusage(UsageWho::RUSAGE_THREAD).map(|usage| usage.minor_page_faults());
        let mut faults_after = |request: &str| {
            memory.fill(1);
            fs::write("/proc/self/clear_refs", request).ok()?;
            let before = minor_faults().ok()?;
            std::hint::black_box(&mut memory[..]).fill(2);
            Some(minor_faults().ok()? - before >= PAGES as i64 / 2)
        };
        if faults_after(CLEAR_ANONYMOUS_ACCESSED_BITS)? {
            Some(
                "this CPU sets accessed bits by a fault, so after each phase boundary the working-set \
             sample adds a minor fault for every page of a file or a copy in use; --working-set off avoids that",
            )
        } else if faults_after(FLUSH_TLB)? {
            Some(
                "this kernel tracks soft-dirty pages, so after each phase boundary the working-set \
             sample adds a minor fault outside the models for every page written; --working-set \
             off avoids that",
            )
        } else {
            None
        }
    }
}

pub fn swapped_bytes(tid: u32, addresses: Range<u64>) -> Option<u64> {
    let pagemap = File::open(proc::path(tid, "pagemap")).ok()?;
    let runs = pages_where(|entry| entry & PAGEMAP_SWAPPED != 0, &pagemap, addresses, 0).ok()?;
    Some(runs.iter().map(|&(_, count)| u64::from(count) * procfs::page_size()).sum())
}

/// Whether a file mapping has private copy-on-write pages.
pub fn was_written(map: &MemoryMap) -> bool {
    ["Anonymous", "Swap"].iter().any(|&key| map.extension.map.get(key) > Some(&0))
}

pub fn written_addresses(tid: u32, addresses: Range<u64>) -> io::Result<RangeSet<u64>> {
    let is_own =
        |entry| entry & (PAGEMAP_PRESENT | PAGEMAP_SWAPPED) != 0 && entry & PAGEMAP_OF_FILE == 0;
    let runs = pages_where(is_own, &File::open(proc::path(tid, "pagemap"))?, addresses.clone(), 0)?;
    let address = |page: u32| addresses.start + u64::from(page) * procfs::page_size();
    Ok(runs.into_iter().map(|(first, count)| address(first)..address(first + count)).collect())
}

/// The runs of pages whose entry is wanted, numbered as in a file that is mapped from `offset`.
fn pages_where(
    is_wanted: impl Fn(u64) -> bool,
    pagemap: &File,
    addresses: Range<u64>,
    offset: u64,
) -> io::Result<Vec<(u32, u32)>> {
    let page_size = procfs::page_size();
    let pages = addresses.start / page_size..addresses.end / page_size;
    let mut runs: Vec<(u32, u32)> = Vec::new();
    let mut entries = Vec::new();
    for first in pages.clone().step_by(PAGEMAP_BATCH_PAGES as usize) {
        entries.resize(PAGEMAP_BATCH_PAGES.min(pages.end - first) as usize * 8, 0);
        pagemap.read_exact_at(&mut entries, first * 8)?;
        let file_pages = first - pages.start + offset / page_size..;
        for (page, entry) in file_pages.zip(entries.as_chunks().0) {
            if !is_wanted(u64::from_ne_bytes(*entry)) {
                continue;
            }
            match runs.last_mut() {
                Some((start, count)) if u64::from(*start + *count) == page => *count += 1,
                _ => runs.push((page as u32, 1)),
            }
        }
    }
    Ok(runs)
}
