//! The pager's own mapping of a model, through which it reads, locks and releases pages.

use std::{fs::File, io, ops::Range, os::unix::fs::FileExt};

use faultscope_sys::{cache::Residency, storage};
use memmap2::{Advice, MmapOptions, MmapRaw, UncheckedAdvice};
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};

const PIECE_BYTES: u64 = 512 << 10;

pub struct Mapping {
    pub file: File,
    map: MmapRaw,
    /// Whether a fault reads much by itself, so that no request is needed.
    reads_at_faults: bool,
    request_bytes: usize,
    /// `None` for someone else's file.
    residency: Option<Residency>,
}

impl Mapping {
    /// Reads just the pages that are asked for.
    pub fn by_page(file: File) -> io::Result<Self> {
        let map = MmapOptions::new().map_raw_read_only(&file)?;
        map.advise(Advice::Random)?;
        let request_bytes = storage::largest_request_bytes(&file) as usize;
        let residency = Residency::of(&file).ok();
        Ok(Self { file, map, reads_at_faults: false, request_bytes, residency })
    }

    /// Reads whole chunks, which costs the kernel far less for each byte.
    pub fn by_chunk(file: File) -> io::Result<Self> {
        let mut mapping = Self::by_page(file)?;
        // Before 5.19 the kernel accepts MADV_HUGEPAGE but still reads page by page, with no error.
        let honours_advice = procfs::KernelVersion::current()
            .is_ok_and(|kernel| (kernel.major, kernel.minor) >= (5, 19));
        mapping.reads_at_faults = honours_advice
            && procfs::page_size() == 4096
            && mapping.map.advise(Advice::HugePage).is_ok();
        Ok(mapping)
    }

    /// The kernel lets only those who own or may write a file see and page out its cached pages.
    pub fn is_own(&self) -> bool {
        self.residency.is_some()
    }

    /// False if that cannot be seen.
    pub fn is_cached(&self, bytes: &Range<u64>) -> bool {
        self.residency.as_ref().is_some_and(|residency| residency.has_all(bytes))
    }

    /// The pages that hold none of the file's other bytes.
    pub fn whole_pages(&self, bytes: &Range<u64>) -> Range<u64> {
        let page_size = procfs::page_size();
        let end =
            if bytes.end >= self.size() { self.size() } else { bytes.end / page_size * page_size };
        bytes.start.next_multiple_of(page_size)..end
    }

    /// Returns once the bytes are cached.
    pub fn fetch(&self, bytes: &Range<u64>) {
        self.request(bytes);
        let (start, length) = span(bytes);
        if self.map.advise_range(Advice::PopulateRead, start, length).is_err() {
            self.await_last_page(bytes);
        }
    }

    pub fn cache_at_once(&self, bytes: &Range<u64>) {
        self.fetch(bytes);
        self.unmap(bytes);
    }

    /// Has one small request out at a time. It needs a mapping `by_page`.
    pub fn cache_in_pieces(&self, bytes: &Range<u64>) {
        for start in bytes.clone().step_by(PIECE_BYTES as usize) {
            let piece = start..bytes.end.min(start + PIECE_BYTES);
            self.request(&piece);
            self.await_last_page(&piece);
        }
    }

    fn await_last_page(&self, bytes: &Range<u64>) {
        let _ = self.file.read_at(&mut [0], bytes.end - 1);
    }

    pub fn lock(&self, bytes: &Range<u64>) -> io::Result<()> {
        // The kernel locks a large folio only if all of it is mapped by then.
        self.fetch(bytes);
        let (start, length) = span(bytes);
        // SAFETY: locking changes no memory.
        match unsafe { libc::mlock(self.map.as_ptr().wrapping_add(start).cast(), length) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    pub fn unlock(&self, bytes: &Range<u64>) {
        let (start, length) = span(bytes);
        // SAFETY: unlocking changes no memory.
        unsafe { libc::munlock(self.map.as_ptr().wrapping_add(start).cast(), length) };
        self.unmap(bytes);
    }

    pub fn unlock_all(&self) {
        self.unlock(&(0..self.size()));
    }

    pub fn size(&self) -> u64 {
        self.map.len() as u64
    }

    /// Removes the pages from our page table, except locked ones.
    pub fn unmap(&self, bytes: &Range<u64>) {
        let (start, length) = span(bytes);
        // SAFETY: the mapping is shared and read-only, so its contents stay the same.
        let _ =
            unsafe { self.map.unchecked_advise_range(UncheckedAdvice::DontNeed, start, length) };
    }

    /// Drops the pages that no process maps from the page cache.
    pub fn evict(&self, bytes: &Range<u64>) {
        self.advise(span(bytes), PosixFadviseAdvice::POSIX_FADV_DONTNEED);
    }

    /// Starts reading what is not cached, without waiting. Does nothing if faults read much
    /// by themselves.
    pub fn request(&self, bytes: &Range<u64>) {
        let (start, length) = span(bytes);
        for at in (0..length).step_by(self.request_bytes).filter(|_| !self.reads_at_faults) {
            let piece = (start + at, self.request_bytes.min(length - at));
            self.advise(piece, PosixFadviseAdvice::POSIX_FADV_WILLNEED);
        }
    }

    fn advise(&self, (start, length): (usize, usize), advice: PosixFadviseAdvice) {
        let _ = posix_fadvise(&self.file, start as i64, length as i64, advice);
    }
}

fn span(bytes: &Range<u64>) -> (usize, usize) {
    (bytes.start as usize, (bytes.end - bytes.start) as usize)
}
