//! Writing records, and counting the ones that do not fit.

use aya_ebpf::{
    bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP},
    helpers::generated::bpf_ktime_get_ns,
    macros::map,
    maps::{PerCpuArray, RingBuf},
};
use faultscope_ebpf::{control::RING_BYTES, records::loss};

/// The tracer also drains on a timer, so most runs never pay for a wake-up.
const WAKE_ABOVE_BYTES: u64 = RING_BYTES as u64 / 4;
/// The rest is reserved for vital records: one lost mmap would misplace every later fault.
const BULK_LIMIT_BYTES: u64 = RING_BYTES as u64 / 16 * 15;

#[map]
static RECORDS: RingBuf = RingBuf::with_byte_size(RING_BYTES, 0);
#[map]
static LOSSES: PerCpuArray<u64> = PerCpuArray::with_max_entries(loss::CAUSES, 0);

#[inline(always)]
pub fn now_ns() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { bpf_ktime_get_ns() }
}

#[inline(always)]
pub fn count_loss(cause: u32) {
    if let Some(count) = LOSSES.get_ptr_mut(cause) {
        // SAFETY: the pointer is to this CPU's own counter.
        unsafe { *count += 1 };
    }
}

/// Writes a fault or a page-cache record.
#[inline(always)]
pub fn emit_bulk<T>(record: &T, cause: u32) {
    let queued = RECORDS.query(BPF_RB_AVAIL_DATA.into());
    if queued > BULK_LIMIT_BYTES || !emit(record, crosses_mark::<T>(queued)) {
        count_loss(cause);
    }
}

/// Only the record that crosses the mark wakes the tracer; the timer covers a missed crossing.
#[inline(always)]
fn crosses_mark<T>(queued: u64) -> bool {
    queued.wrapping_sub(WAKE_ABOVE_BYTES) < 2 * size_of::<T>() as u64
}

/// Returns whether the record fitted.
#[inline(always)]
fn emit<T>(record: &T, wakes: bool) -> bool {
    let wakeup = if wakes { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
    RECORDS.output::<T>(record, wakeup.into()).is_ok()
}

/// Writes a record that later ones cannot be understood without.
#[inline(always)]
pub fn emit_vital<T>(record: &T, wakes: bool) {
    if !emit(record, wakes || crosses_mark::<T>(RECORDS.query(BPF_RB_AVAIL_DATA.into()))) {
        count_loss(loss::RING_FULL_CALL);
    }
}

/// Writes a large record in place. It is dropped uncounted if it could crowd out other records.
#[inline(always)]
pub fn emit_if_roomy<T: 'static>(fill: impl FnOnce(*mut T)) {
    let queued = RECORDS.query(BPF_RB_AVAIL_DATA.into());
    if queued < RING_BYTES as u64 / 2
        && let Some(mut entry) = RECORDS.reserve::<T>(0)
    {
        fill(entry.as_mut_ptr());
        let crosses = queued + size_of::<T>() as u64 >= WAKE_ABOVE_BYTES;
        entry.submit(if crosses { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP }.into());
    }
}
