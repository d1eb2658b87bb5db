//! One file's pages in the page cache.

use std::{fs::File, io, ops::Range};

use memmap2::{MmapOptions, MmapRaw};
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};

/// A file's last folio can reach past its end, by at most this.
const LARGEST_FOLIO_BYTES: u64 = 1 << 30;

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

/// `None` where `mincore` cannot be trusted: see [`Residency::of`].
pub fn cached_bytes(file: &File) -> Option<u64> {
    let pages = cached_pages(file)?.iter().filter(|&state| state & 1 != 0).count() as u64;
    Some((pages * procfs::page_size()).min(file.metadata().ok()?.len()))
}

/// Each run of cached pages, as its first page and its length.
pub fn cached_runs(file: &File) -> Option<Vec<(u32, u32)>> {
    let (states, mut runs, mut first) = (cached_pages(file)?, Vec::new(), 0);
    for run in states.chunk_by(|a, b| a & 1 == b & 1) {
        runs.extend((run[0] & 1 != 0).then_some((first, run.len() as u32)));
        first += run.len() as u32;
    }
    Some(runs)
}

/// One byte per page, with its low bit set if the page is cached.
pub fn cached_pages(file: &File) -> Option<Vec<u8>> {
    let mut states = Vec::new();
    Residency::of(file).and_then(|residency| residency.read(&mut states)).ok().map(|()| states)
}

/// A mapping of a file that is never touched and exists only for `mincore`.
pub struct Residency {
    map: MmapRaw,
    pages: usize,
}

impl Residency {
    /// Fails for someone else's file, for which `mincore` reports every page as cached. That is
    /// detected by asking about a page far past the end.
    pub fn of(file: &File) -> io::Result<Self> {
        let page_size = procfs::page_size();
        let size = file.metadata()?.len();
        let map = |offset, length: u64| {
            MmapOptions::new().offset(offset).len(length as usize).map_raw_read_only(file)
        };
        let mut past_end = Vec::new();
        Self {
            map: map((size + LARGEST_FOLIO_BYTES).next_multiple_of(page_size), page_size)?,
            pages: 1,
        }
        .read(&mut past_end)?;
        if past_end[0] & 1 != 0 {
            return Err(io::Error::other(
                "the kernel shows what is cached only to a file's owner; use sudo, or trace your own copy",
            ));
        }
        Ok(Self { map: map(0, size.max(1))?, pages: size.div_ceil(page_size) as usize })
    }

    pub fn read(&self, states: &mut Vec<u8>) -> io::Result<()> {
        self.read_pages(0..self.pages, states)
    }

    pub fn has_all(&self, bytes: &Range<u64>) -> bool {
        let (page_size, mut states) = (procfs::page_size(), Vec::new());
        let end = (bytes.end.div_ceil(page_size) as usize).min(self.pages);
        self.read_pages((bytes.start / page_size) as usize..end, &mut states).is_ok()
            && states.iter().all(|state| state & 1 != 0)
    }

    fn read_pages(&self, pages: Range<usize>, states: &mut Vec<u8>) -> io::Result<()> {
        states.resize(pages.len(), 0);
        let page_size = procfs::page_size() as usize;
        let start = self.map.as_mut_ptr().wrapping_add(pages.start * page_size);
        // SAFETY: the call only writes to `states`, which has a byte for each page.
        match unsafe { libc::mincore(start.cast(), pages.len() * page_size, states.as_mut_ptr()) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}
