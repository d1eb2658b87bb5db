//! Reports folios of the model files as they enter and leave the page cache.
//!
//! Evictions run in whichever task needs memory, so the filter is by file, never by process.

use core::ffi::c_void;

use aya_ebpf::{EbpfContext, Global, programs::TracePointContext};
use faultscope_ebpf::{
    control::{ANY_DEVICE, Control, USUAL_DEVICE_OFFSET, USUAL_ORDER_OFFSET, USUAL_WORD_OFFSETS},
    records::kind,
};

use crate::{control, runs};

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
/// Whether the fields lie where direct loads find them. The verifier knows the value, and drops the
/// other branch.
#[unsafe(no_mangle)]
static USUAL_LAYOUT: Global<u8> = Global::new(0);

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
    let control = control()?;
    let has_order = ORDER_OFFSET.load() != 0;
    let (file, index, order): (u32, u64, u8) = if USUAL_LAYOUT.load() != 0 {
        let [first, second, third] = USUAL_WORD_OFFSETS;
        let words = (load(context, first), load(context, second), load(context, third));
        let word = |offset: &Global<u8>| match offset.load() {
            at if at == first => words.0,
            at if at == second => words.1,
            _ => words.2,
        };
        let file = find(control, word(&INODE_OFFSET), load(context, USUAL_DEVICE_OFFSET))?;
        (file, word(&INDEX_OFFSET), if has_order { load(context, USUAL_ORDER_OFFSET) } else { 0 })
    } else {
        let file = find(control, field(context, &INODE_OFFSET)?, field(context, &DEVICE_OFFSET)?)?;
        let order = if has_order { field(context, &ORDER_OFFSET)? } else { 0 };
        (file, field(context, &INDEX_OFFSET)?, order)
    };
    runs::add(kind, file, index, 1 << (order % 32))
}

#[inline(always)]
fn load<T>(context: &TracePointContext, offset: u8) -> T {
    // SAFETY: every `T` here is an integer, and the kernel checks the offset against the tracepoint.
    unsafe { context.as_ptr().byte_add(offset.into()).cast::<T>().read_volatile() }
}

#[inline(always)]
fn find(control: &Control, inode: u64, device: u32) -> Option<u32> {
    if control.watches_files.get() == 0 {
        return None;
    }
    for slot in control.slots_of(inode) {
        let id = slot.number.get().checked_sub(1)?;
        if slot.inode.get() == inode {
            let wanted = slot.device.get();
            if wanted == u64::from(device) || wanted == ANY_DEVICE {
                return Some(id as u32);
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
