//! The target's new threads, execs and mappings, which perf reports even without root. This
//! replaces ptrace where no kernel program sees the syscalls.

use std::{
    collections::VecDeque,
    ffi::{CStr, OsStr},
    io,
    os::{fd::BorrowedFd, unix::ffi::OsStrExt},
};

use faultscope_sys::perf_event::{Event, PerfEvent, Record, take_word};
use perf_event_open_sys::bindings as sys;

use super::rings::Rings;
use crate::backend::{MappedFile, Observation, Seen, calls::Call};

/// Some 500 records. An ordinary user may lock little memory, and the faults need most of that.
const RING_BYTES: usize = 64 << 10;

pub struct Changes {
    rings: Rings,
    events: Vec<PerfEvent>,
    /// The oldest first.
    found: VecDeque<Observation>,
    has_lost_some: bool,
}

impl Changes {
    pub fn open() -> io::Result<Self> {
        let rings = Rings::of_size(RING_BYTES, 1)?;
        Ok(Self { rings, events: Vec::new(), found: VecDeque::new(), has_lost_some: false })
    }

    /// Covers the threads and processes that this thread makes from now on, too.
    pub fn watch_thread(&mut self, tid: u32) -> io::Result<()> {
        for (cpu, ring) in self.rings.outputs() {
            let event =
                Event::dummy().stamped().with_changes().inherited().on_cpu(Some(tid), cpu)?;
            event.write_to(ring)?;
            self.events.push(event.enabled()?);
        }
        Ok(())
    }

    /// Readable as soon as there is a change.
    pub fn wakeup_fd(&self) -> BorrowedFd<'_> {
        self.rings.wakeup_fd()
    }

    /// Makes what has happened so far available to `next_until`.
    pub fn collect(&mut self) {
        self.rings.drain(|record| {
            self.has_lost_some |= record.lost().is_some();
            self.found.extend(parse(&record));
        });
        self.found.make_contiguous().sort_by_key(|change| change.time_ns);
    }

    /// The oldest change, unless it came after this time.
    pub fn next_until(&mut self, time_ns: u64) -> Option<Observation> {
        self.found.pop_front_if(|change| change.time_ns <= time_ns)
    }

    /// Whether a ring has overflowed since this was last asked.
    pub fn take_loss(&mut self) -> bool {
        std::mem::take(&mut self.has_lost_some)
    }
}

/// Every record ends with the stamp of its thread: the ids, the time and the event's id.
fn parse(record: &Record) -> Option<Observation> {
    let (mut fields, mut stamp) =
        record.body.split_at_checked(record.body.len().checked_sub(24)?)?;
    let [_, time_ns] = words(&mut stamp)?;
    let (tid, seen) = match record.kind {
        sys::PERF_RECORD_FORK | sys::PERF_RECORD_EXIT => {
            let [(pid, _parent), (tid, creator)] = words(&mut fields)?.map(halves);
            let began = Seen::ThreadBegan { pid, creator: Some(creator) };
            (tid, if record.kind == sys::PERF_RECORD_FORK { began } else { Seen::ThreadEnded })
        }
        sys::PERF_RECORD_COMM if u32::from(record.misc) & sys::PERF_RECORD_MISC_COMM_EXEC != 0 => {
            let (_, tid) = halves(take_word(&mut fields)?);
            (tid, Seen::Call { start_ns: time_ns, call: Call::Executed })
        }
        sys::PERF_RECORD_MMAP2 => {
            let [ids, start, length, offset, _device, inode, _generation, modes] =
                words(&mut fields)?;
            let path = OsStr::from_bytes(CStr::from_bytes_until_nul(fields).ok()?.to_bytes());
            let is_executable = halves(modes).0 as i32 & libc::PROT_EXEC != 0;
            let file = (inode != 0).then(|| MappedFile {
                path: path.into(),
                inode,
                offset,
                is_executable,
            });
            (halves(ids).1, Seen::Mapped { addresses: start..start.saturating_add(length), file })
        }
        _ => return None,
    };
    Some(Observation { time_ns, tid, slept: false, held: false, seen: Some(seen) })
}

fn words<const N: usize>(fields: &mut &[u8]) -> Option<[u64; N]> {
    Vec::from_iter((0..N).map_while(|_| take_word(fields))).try_into().ok()
}

/// The two 32-bit fields of a word, in memory order.
fn halves(word: u64) -> (u32, u32) {
    (word as u32, (word >> 32) as u32)
}
