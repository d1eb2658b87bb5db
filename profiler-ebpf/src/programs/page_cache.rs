//! Reports folios of the model files as they enter and leave the page cache.
//!
//! Evictions run in whichever task needs memory, so the filter is by file, never by process.

use core::ffi::c_void;

use aya_ebpf::{Global, programs::TracePointContext};
use faultscope_ebpf::{
    control::{ANY_DEVICE, Control},
    records::{Folio, Header, kind, loss},
};

use crate::{
    control,
    output::{emit_bulk, now_ns},
    threads::Current,
};

// Field offsets differ between kernels; the loader sets them from the tracepoint's format file.
#[unsafe(no_mangle)]
static INODE_OFFSET: Global<u8> = Global::new(0);
#[unsafe(no_mangle)]
static DEVICE_OFFSET: Global<u8> = Global::new(0);
#[unsafe(no_mangle)]
static INDEX_OFFSET: Global<u8> = Global::new(0);
/// 0 on kernels without large folios.
#[unsafe(no_mangle)]
static ORDER_OFFSET: Global<u8> = Global::new(0);

/// aya's `#[tracepoint]` returns 0, which would hide the event from every other perf user.
const PASS_ON: u32 = 1;

#[unsafe(no_mangle)]
#[unsafe(link_section = "tracepoint")]
fn folio_inserted(context: *mut c_void) -> u32 {
    report(&TracePointContext::new(context), kind::INSERTION);
    PASS_ON
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "tracepoint")]
fn folio_evicted(context: *mut c_void) -> u32 {
    report(&TracePointContext::new(context), kind::EVICTION);
    PASS_ON
}

#[inline(always)]
fn report(context: &TracePointContext, kind: u16) -> Option<()> {
    let file = find(control()?, field(context, &INODE_OFFSET)?, field(context, &DEVICE_OFFSET)?)?;
    let order: u8 = if ORDER_OFFSET.load() == 0 { 0 } else { field(context, &ORDER_OFFSET)? };
    let record = Folio {
        header: Header { kind, flags: 0, tid: Current::get().tid, time_ns: now_ns() },
        page_index: field(context, &INDEX_OFFSET)?,
        pages: 1 << (order % 32),
        file,
    };
    emit_bulk(&record, loss::RING_FULL_CACHE);
    None
}

#[inline(always)]
fn find(control: &Control, inode: u64, device: u32) -> Option<u32> {
    let count = control.file_count.get() as u32;
    for (key, index) in control.files.iter().zip(0..count) {
        if key.inode.get() == inode {
            let wanted = key.device.get();
            if wanted == u64::from(device) || wanted == ANY_DEVICE {
                return Some(index);
            }
        }
    }
    None
}

#[inline(always)]
fn field<T>(context: &TracePointContext, offset: &Global<u8>) -> Option<T> {
    // SAFETY: every `T` here is an integer, and the helper checks the address.
    unsafe { context.read_at(offset.load().into()) }.ok()
}
