//! A thin layer over `perf_event_open`.

use std::{
    ffi::CString,
    fs::{self, File},
    io::{self, Read},
    os::fd::{AsRawFd, BorrowedFd, FromRawFd},
    sync::atomic::{AtomicU64, Ordering},
};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::{bindings as sys, ioctls, perf_event_open};

pub struct PerfEvent(File);

#[derive(Clone, Copy)]
pub enum FaultEvent {
    Entry,
    MajorExit,
    MinorExit,
}

const ANY: i32 = -1;
const CALLING_THREAD: i32 = 0;

impl PerfEvent {
    /// Fires at each of one thread's faults, once enabled.
    pub fn faults(event: FaultEvent, tid: u32) -> io::Result<Self> {
        let config = match event {
            FaultEvent::Entry => sys::PERF_COUNT_SW_PAGE_FAULTS,
            FaultEvent::MajorExit => sys::PERF_COUNT_SW_PAGE_FAULTS_MAJ,
            FaultEvent::MinorExit => sys::PERF_COUNT_SW_PAGE_FAULTS_MIN,
        };
        Self::open(attributes(sys::PERF_TYPE_SOFTWARE, config.into()), tid as i32, ANY)
    }

    /// A place for a BPF program, which then runs on every CPU and without being enabled.
    pub fn tracepoint(id: u64) -> io::Result<Self> {
        Self::open(attributes(sys::PERF_TYPE_TRACEPOINT, id), CALLING_THREAD, ANY)
    }

    /// Samples the raw record of each hit in the calling thread, once enabled.
    pub fn own_tracepoint_samples(id: u64) -> io::Result<Self> {
        let mut attributes = attributes(sys::PERF_TYPE_TRACEPOINT, id);
        attributes.sample_type = sys::PERF_SAMPLE_RAW.into();
        Self::open(attributes, CALLING_THREAD, ANY)
    }

    /// A breakpoint at `offset` of `code`, in one process.
    pub fn uprobe(code: &File, offset: u64, pid: u32) -> io::Result<Self> {
        let kind = fs::read_to_string("/sys/bus/event_source/devices/uprobe/type")
            .map_err(|_| io::Error::other("this kernel has no uprobes"))?;
        let path = CString::new(format!("/proc/self/fd/{}", code.as_raw_fd()))?;
        let mut attributes = attributes(kind.trim().parse().map_err(io::Error::other)?, 0);
        attributes.config1 = path.as_ptr() as u64;
        attributes.config2 = offset;
        Self::open(attributes, pid as i32, ANY)
    }

    fn open(mut attributes: sys::perf_event_attr, tid: i32, cpu: i32) -> io::Result<Self> {
        let flags = sys::PERF_FLAG_FD_CLOEXEC.into();
        // SAFETY: the attributes are initialised, and any path in them outlives the call.
        let fd = check(unsafe { perf_event_open(&mut attributes, tid, cpu, ANY, flags) })?;
        // SAFETY: the descriptor is new, and nothing else owns it.
        Ok(Self(unsafe { File::from_raw_fd(fd) }))
    }

    pub fn with_program(self, program: BorrowedFd) -> io::Result<Self> {
        // SAFETY: the request takes a plain number.
        check(unsafe { ioctls::SET_BPF(self.0.as_raw_fd(), program.as_raw_fd() as u32) })?;
        Ok(self)
    }

    pub fn enabled(self) -> io::Result<Self> {
        // SAFETY: the request takes a plain number.
        check(unsafe { ioctls::ENABLE(self.0.as_raw_fd(), 0) })?;
        Ok(self)
    }

    /// Stops the event, and gives the kernel's count of its hits.
    pub fn finish(mut self) -> io::Result<u64> {
        // SAFETY: the request takes a plain number.
        check(unsafe { ioctls::DISABLE(self.0.as_raw_fd(), 0) })?;
        let mut count = [0; 8];
        self.0.read_exact(&mut count)?;
        Ok(u64::from_ne_bytes(count))
    }

    /// `bytes` is a power of two, and at least a page.
    pub fn ring(&self, bytes: usize) -> io::Result<Ring> {
        let page_size = procfs::page_size() as usize;
        let map = MmapOptions::new().len(page_size + bytes).map_raw(&self.0)?;
        Ok(Ring { map, data_start: page_size })
    }
}

fn attributes(kind: u32, config: u64) -> sys::perf_event_attr {
    let mut attributes = sys::perf_event_attr::default();
    attributes.size = size_of::<sys::perf_event_attr>() as u32;
    attributes.type_ = kind;
    attributes.config = config;
    attributes.sample_period = 1;
    attributes.set_disabled(1);
    attributes
}

fn check(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// The samples of a perf event.
pub struct Ring {
    map: MmapRaw,
    data_start: usize,
}

impl Ring {
    /// Hands over the body of each sample written so far.
    pub fn drain_samples(&mut self, mut visit: impl FnMut(&[u8])) {
        let page = self.map.as_mut_ptr().cast::<sys::perf_event_mmap_page>();
        // SAFETY: the mapping begins with this page, whose two positions are aligned words that
        // the kernel also treats as atomic.
        let (head, tail) = unsafe {
            (
                AtomicU64::from_ptr(&raw mut (*page).data_head),
                AtomicU64::from_ptr(&raw mut (*page).data_tail),
            )
        };
        let (start, end) = (tail.load(Ordering::Relaxed), head.load(Ordering::Acquire));
        let written = self.copy_out(start as usize, (end - start) as usize);
        tail.store(end, Ordering::Release);
        let mut records = written.as_slice();
        while let Some(&[k0, k1, k2, k3, _, _, s0, s1]) = records.first_chunk() {
            let size = usize::from(u16::from_ne_bytes([s0, s1])).max(8);
            let Some(record) = records.split_off(..size) else { break };
            if u32::from_ne_bytes([k0, k1, k2, k3]) == sys::PERF_RECORD_SAMPLE {
                visit(&record[8..]);
            }
        }
    }

    fn copy_out(&self, position: usize, length: usize) -> Vec<u8> {
        let capacity = self.map.len() - self.data_start;
        let part = |offset: usize, length: usize| {
            // SAFETY: the part lies in the mapping, between tail and head, where the kernel does
            // not write.
            unsafe {
                std::slice::from_raw_parts(self.map.as_ptr().add(self.data_start + offset), length)
            }
        };
        let offset = position % capacity;
        let before_wrap = length.min(capacity - offset);
        [part(offset, before_wrap), part(0, (length - before_wrap).min(offset))].concat()
    }
}
