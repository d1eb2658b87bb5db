//! Joins adjacent page-cache events into runs. Under memory pressure pages come and go one at a
//! time, and a record for each would cost more than everything else together.
//!
//! A run is flushed before any record that must follow it, and at each context switch on its CPU.

use aya_ebpf::{
    helpers::{bpf_get_current_comm, bpf_get_current_pid_tgid},
    macros::map,
    maps::PerCpuArray,
};
use faultscope_ebpf::records::{Evictor, Header, OpenRuns, Run, kind, loss};

use crate::{
    control,
    output::{emit_bulk, now_ns},
    threads::Current,
};

/// A run has one timestamp. This limit keeps each page's time within about a millisecond.
const MAX_PAGES: u32 = 256;

#[map]
static OPEN_RUNS: PerCpuArray<OpenRuns> = PerCpuArray::with_max_entries(1, 0);

#[inline(always)]
fn open_runs() -> Option<&'static mut OpenRuns> {
    // SAFETY: the entry is this CPU's own, and `busy` keeps out a program that interrupts another.
    OPEN_RUNS.get_ptr_mut(0).map(|runs| unsafe { &mut *runs })
}

#[inline(always)]
fn set_busy(runs: &mut OpenRuns, busy: u64) {
    // SAFETY: the field is valid. The write is volatile so that it is not optimised away.
    unsafe { (&raw mut runs.busy).write_volatile(busy) }
}

/// Must be called from a tracepoint program, which no other program interrupts.
#[inline(always)]
pub fn add(kind: u16, file: u32, page_index: u64, pages: u32) -> Option<()> {
    let alone = || {
        let header = Header { kind, flags: 0, tid: Current::get().tid, time_ns: now_ns() };
        Run { header, page_index, pages, file }
    };
    let runs = open_runs()?;
    if runs.busy != 0 {
        emit_bulk(&alone(), loss::RING_FULL_CACHE);
        return None;
    }
    let (own, opposite) = match kind {
        kind::INSERTION => (&mut runs.inserted, &mut runs.evicted),
        _ => (&mut runs.evicted, &mut runs.inserted),
    };
    let end = page_index + u64::from(pages);
    // A page's own insertions and evictions must keep their order.
    if opposite.page_index < end && page_index < opposite.page_index + u64::from(opposite.pages) {
        close(opposite);
    }
    if own.pages != 0 && own.pages < MAX_PAGES && own.file == file {
        if page_index == own.page_index + u64::from(own.pages) {
            own.pages += pages;
            return None;
        }
        // The order of insertions is the scan's direction; that of evictions says nothing.
        if kind == kind::EVICTION && end == own.page_index {
            own.page_index = page_index;
            own.pages += pages;
            return None;
        }
    }
    close(own);
    let run = alone();
    *own = run;
    if kind == kind::EVICTION {
        let task = bpf_get_current_pid_tgid();
        if core::mem::replace(&mut runs.evictor, task) != task {
            let header = Header { kind: kind::EVICTOR, ..run.header };
            emit_bulk(
                &Evictor { header, name: bpf_get_current_comm().ok()? },
                loss::RING_FULL_CACHE,
            );
        }
    }
    None
}

/// Emits this CPU's open runs. Returns whether pages had been inserted.
#[inline(always)]
pub fn flush() -> bool {
    let Some(runs) = open_runs() else { return false };
    let inserted = runs.inserted.pages != 0;
    // Once no file is watched, the tracer collects the open runs itself.
    if (inserted || runs.evicted.pages != 0)
        && runs.busy == 0
        && control().is_some_and(|control| control.watches_files.get() != 0)
    {
        set_busy(runs, 1);
        close(&mut runs.evicted);
        close(&mut runs.inserted);
        set_busy(runs, 0);
    }
    inserted
}

#[inline(always)]
fn close(run: &mut Run) {
    // SAFETY: the field is valid. The read is volatile because another program may have run since.
    if unsafe { (&raw const run.pages).read_volatile() } != 0 {
        emit_bulk(run, loss::RING_FULL_CACHE);
        // SAFETY: likewise.
        unsafe { (&raw mut run.pages).write_volatile(0) };
    }
}
