//! Inspects and reclaims the engine's mappings of the models, from another process.

use std::{
    fs::File,
    io,
    ops::Range,
    os::{
        fd::{AsRawFd, FromRawFd, OwnedFd},
        unix::fs::FileExt,
    },
};

use faultscope_analysis::advice::pin::Chunk;
use faultscope_sys::{
    proc,
    stat::{StatKey, stat_key},
    symbols::Code,
};
use nix::errno::Errno;
use procfs::process::MMPermissions;

const PAGEMAP_PRESENT: u64 = 1 << 63;
/// Fault-around: a fault in a neighbouring chunk can map this much of this one.
const FAULT_AROUND_BYTES: u64 = 64 << 10;

pub struct Engine {
    pub pid: u32,
    pagemap: File,
    process: OwnedFd,
    /// For each mapping: the file's index, the byte range of that file, and the start address.
    mappings: Vec<(usize, Range<u64>, u64)>,
}

impl Engine {
    /// `None` unless the process maps one of `files`.
    pub fn of(pid: u32, files: &[StatKey]) -> Option<Self> {
        let inodes = Vec::from_iter(files.iter().map(|&(_, inode)| inode));
        let maps = proc::maps_of_inodes(pid, &inodes).ok()?;
        let mappings = Vec::from_iter(maps.iter().filter_map(|map| {
            let key = stat_key(&proc::mapped_file(pid, map)?.metadata().ok()?);
            let file = files.iter().position(|&known| known == key)?;
            Some((file, map.offset..map.offset + (map.address.1 - map.address.0), map.address.0))
        }));
        mappings.first()?;
        Some(Self {
            pid,
            pagemap: File::open(proc::path(pid, "pagemap")).ok()?,
            process: open_process(pid).ok()?,
            mappings,
        })
    }

    pub fn maps(&self, file: usize) -> bool {
        self.mappings.iter().any(|mapping| mapping.0 == file)
    }

    /// The file and the offset that are mapped at an address.
    pub fn place_of(&self, address: u64) -> Option<(usize, u64)> {
        self.mappings.iter().find_map(|(file, bytes, start)| {
            let offset = bytes.start.checked_add(address.checked_sub(*start)?)?;
            bytes.contains(&offset).then_some((*file, offset))
        })
    }

    /// Whether the engine has touched the chunk since it was last released.
    pub fn has_mapped(&self, chunk: &Chunk) -> bool {
        let page_size = procfs::page_size();
        let margin = FAULT_AROUND_BYTES.min((chunk.bytes.end - chunk.bytes.start) / 4);
        let inner = chunk.bytes.start + margin..chunk.bytes.end - margin;
        self.addresses(chunk.file, &inner).any(|addresses| {
            let mut entries = vec![0; ((addresses.end - addresses.start) / page_size * 8) as usize];
            let read = self.pagemap.read_exact_at(&mut entries, addresses.start / page_size * 8);
            let is_present = |entry: &[u8; 8]| u64::from_ne_bytes(*entry) & PAGEMAP_PRESENT != 0;
            read.is_ok() && entries.as_chunks().0.iter().any(is_present)
        })
    }

    /// Reclaims these pages with `MADV_PAGEOUT`, as the kernel would under memory pressure.
    pub fn page_out(&self, addresses: &Range<u64>) {
        let _ = page_out(&self.process, addresses);
    }

    /// How often it has had to wait for storage at a fault.
    pub fn major_faults(&self) -> Option<u64> {
        Some(procfs::process::Process::new(self.pid as i32).ok()?.stat().ok()?.majflt)
    }

    pub fn addresses(&self, file: usize, bytes: &Range<u64>) -> impl Iterator<Item = Range<u64>> {
        self.mappings.iter().filter(move |mapping| mapping.0 == file).filter_map(
            move |(_, mapped, address)| {
                let (start, end) = (bytes.start.max(mapped.start), bytes.end.min(mapped.end));
                (start < end)
                    .then(|| address + (start - mapped.start)..address + (end - mapped.start))
            },
        )
    }
}

/// The address of a function in a process's code. The search takes milliseconds.
pub fn function(pid: u32, name: &str) -> Option<u64> {
    let maps = proc::memory_maps(pid).ok()?;
    maps.iter().filter(|map| map.perms.contains(MMPermissions::EXECUTE)).find_map(|map| {
        let path = proc::mapped_file(pid, map).filter(|path| path.is_file())?;
        let offset = *Code::read(&File::open(path).ok()?, map.offset)?.find(name).first()?;
        let address = map.address.0.checked_add(offset.checked_sub(map.offset)?)?;
        (address < map.address.1).then_some(address)
    })
}

/// Which of `files` the process has open, each with whether that is for direct I/O.
pub fn open_files(pid: u32, files: &[StatKey]) -> Vec<(usize, bool)> {
    let opened = proc::numbers::<u32>(pid, "fd").into_iter().filter_map(|fd| {
        let key = stat_key(&proc::path(pid, format_args!("fd/{fd}")).metadata().ok()?);
        let file = files.iter().position(|&known| known == key)?;
        let info = proc::text(pid, format_args!("fdinfo/{fd}")).ok()?;
        let flags = i32::from_str_radix(proc::field(&info, "flags")?, 8).ok()?;
        Some((file, flags & libc::O_DIRECT != 0))
    });
    opened.collect()
}

/// Tests whether `pid`'s pages can be reclaimed, which needs Linux 5.10 and CAP_SYS_NICE.
pub fn try_page_out(pid: u32) -> io::Result<()> {
    // Address 0 is unmapped, but the kernel checks permissions first, so ENOMEM means success.
    match page_out(&open_process(pid)?, &(0..procfs::page_size())) {
        Err(error) if error.raw_os_error() == Some(libc::ENOMEM) => Ok(()),
        other => other,
    }
}

fn open_process(pid: u32) -> io::Result<OwnedFd> {
    // SAFETY: the call takes plain numbers.
    let fd = Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) })?;
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) })
}

fn page_out(process: &OwnedFd, addresses: &Range<u64>) -> io::Result<()> {
    let range = libc::iovec {
        iov_base: addresses.start as *mut _,
        iov_len: (addresses.end - addresses.start) as usize,
    };
    let fd = process.as_raw_fd();
    // SAFETY: `range` outlives the call, and this advice changes the contents of no memory.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_process_madvise, fd, &range, 1, libc::MADV_PAGEOUT, 0)
    })?;
    Ok(())
}
