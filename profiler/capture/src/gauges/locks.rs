//! The `mlock` calls that the kernel refused.

use std::ops::Range;

use faultscope_trace::{Fact, RefusedLock};
use rangemap::RangeSet;

use super::memory;
use crate::recorder::Recorder;

/// Less than this in all is a key or a buffer, not weights.
const MIN_LOCK_BYTES: u64 = 1 << 20;
const MAX_REFUSED_LOCKS: usize = 64;

#[derive(Default)]
pub struct LockLog {
    recorded: usize,
    /// The small calls together, and the addresses that they asked for.
    small: Option<RefusedLock>,
    small_addresses: RangeSet<u64>,
}

impl LockLog {
    /// `mlockall` has no addresses.
    pub fn refused(
        &mut self,
        tid: u32,
        addresses: Option<Range<u64>>,
        error: i32,
        recorder: &mut Recorder,
    ) {
        let length = addresses.as_ref().map(|addresses| addresses.end - addresses.start);
        let lock = || memory::refused_lock(tid, length, error);
        match addresses.filter(|_| length < Some(MIN_LOCK_BYTES)) {
            Some(addresses) if addresses.is_empty() => {}
            Some(addresses) => {
                *self.small.get_or_insert_with(lock).calls.get_or_insert(0) += 1;
                self.small_addresses.insert(addresses);
            }
            None if self.recorded < MAX_REFUSED_LOCKS => {
                self.recorded += 1;
                recorder.fact(Fact::LockRefused(lock()));
            }
            None => {}
        }
    }

    pub fn finish(&mut self, recorder: &mut Recorder) {
        let asked_bytes = self.small_addresses.iter().map(|range| range.end - range.start).sum();
        if let Some(lock) = self.small.take().filter(|_| asked_bytes >= MIN_LOCK_BYTES) {
            recorder.fact(Fact::LockRefused(RefusedLock { asked_bytes, ..lock }));
        }
    }
}
