//! The ring into which the kernel writes a perf event's records.

use std::{
    fs::File,
    io,
    sync::atomic::{AtomicU64, Ordering},
};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings as sys;

const HEADER_BYTES: usize = 8;

pub struct Ring {
    map: MmapRaw,
    data_start: usize,
}

pub struct Record<'a> {
    pub kind: u32,
    pub misc: u16,
    pub body: &'a [u8],
}

/// The fields with which a `stamped` event's sample begins.
pub struct Stamp {
    pub event_id: u64,
    pub pid: u32,
    pub tid: u32,
    pub time_ns: u64,
}

impl<'a> Record<'a> {
    /// If this is a `stamped` event's sample: its stamp, and its other fields.
    pub fn sample(&self) -> Option<(Stamp, &'a [u8])> {
        let mut fields = (self.kind == sys::PERF_RECORD_SAMPLE).then_some(self.body)?;
        let [event_id, ids, time_ns] = [(); 3].map(|()| take_word(&mut fields));
        Some((
            Stamp {
                event_id: event_id?,
                pid: ids? as u32,
                tid: (ids? >> 32) as u32,
                time_ns: time_ns?,
            },
            fields,
        ))
    }

    /// If this is a `PERF_RECORD_LOST`: how many samples did not fit in the ring.
    pub fn lost(&self) -> Option<u64> {
        let after_event_id = self.body.get(8..).filter(|_| self.kind == sys::PERF_RECORD_LOST);
        take_word(&mut after_event_id?)
    }
}

pub fn take_word(fields: &mut &[u8]) -> Option<u64> {
    Some(u64::from_ne_bytes(fields.split_off(..8)?.try_into().ok()?))
}

impl Ring {
    pub(super) fn map(event: &File, bytes: usize) -> io::Result<Self> {
        let page_size = procfs::page_size() as usize;
        let map = MmapOptions::new().len(page_size + bytes.max(page_size)).map_raw(event)?;
        Ok(Self { map, data_start: page_size })
    }

    /// Visits each record written so far. Returns whether the ring was full, since the kernel
    /// writes `PERF_RECORD_LOST` only along with a later record.
    pub fn drain(&mut self, mut visit: impl FnMut(Record)) -> bool {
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
        let (mut records, mut largest) = (written.as_slice(), 0);
        while let Some(&[k0, k1, k2, k3, m0, m1, s0, s1]) = records.first_chunk() {
            let size = usize::from(u16::from_ne_bytes([s0, s1])).max(HEADER_BYTES);
            largest = largest.max(size);
            let Some(record) = records.split_off(..size) else { break };
            let (kind, misc) = (u32::from_ne_bytes([k0, k1, k2, k3]), u16::from_ne_bytes([m0, m1]));
            visit(Record { kind, misc, body: &record[HEADER_BYTES..] });
        }
        written.len() + largest >= self.map.len() - self.data_start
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
