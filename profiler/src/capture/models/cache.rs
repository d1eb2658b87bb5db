//! One file's pages in the page cache.

use std::{fs::File, ops::Range, os::unix::fs::MetadataExt};

use memmap2::MmapOptions;
use nix::{
    fcntl::{PosixFadviseAdvice, posix_fadvise},
    unistd::geteuid,
};

/// Bounds the memory that asking about a large file takes.
const WINDOW_BYTES: u64 = 1 << 30;

/// Drops the file's pages, except those that some process maps.
pub fn evict(file: &File) {
    evict_range(file, 0..0);
}

/// An empty range means the rest of the file.
pub fn evict_range(file: &File, bytes: Range<u64>) {
    // Dirty pages cannot be dropped. Callers check the outcome, so errors here add nothing.
    let _ = file.sync_data();
    let (offset, length) = (bytes.start as i64, (bytes.end - bytes.start) as i64);
    let _ = posix_fadvise(file, offset, length, PosixFadviseAdvice::POSIX_FADV_DONTNEED);
}

pub fn forbid_readahead(file: &File) {
    let _ = posix_fadvise(file, 0, 0, PosixFadviseAdvice::POSIX_FADV_RANDOM);
}

pub fn cached_bytes(file: &File) -> Option<u64> {
    let mut pages = 0;
    for_each_page(file, |_, cached| pages += u64::from(cached))?;
    Some((pages * procfs::page_size()).min(file.metadata().ok()?.len()))
}

/// Visits each page's number and whether it is cached. `None` where the kernel would not tell: it
/// calls every page cached when the file is someone else's.
pub fn for_each_page(file: &File, mut visit: impl FnMut(u64, bool)) -> Option<()> {
    let metadata = file.metadata().ok()?;
    if !geteuid().is_root() && geteuid().as_raw() != metadata.uid() {
        return None;
    }
    let page_size = procfs::page_size();
    for start in (0..metadata.len()).step_by(WINDOW_BYTES as usize) {
        let length = WINDOW_BYTES.min(metadata.len() - start) as usize;
        let window = MmapOptions::new().offset(start).len(length).map_raw_read_only(file).ok()?;
        let mut states = vec![0u8; length.div_ceil(page_size as usize)];
        // SAFETY: the window is mapped, and `states` has a byte for each of its pages.
        if unsafe { libc::mincore(window.as_mut_ptr().cast(), length, states.as_mut_ptr()) } != 0 {
            return None;
        }
        (start / page_size..).zip(states).for_each(|(page, state)| visit(page, state & 1 != 0));
    }
    Some(())
}
