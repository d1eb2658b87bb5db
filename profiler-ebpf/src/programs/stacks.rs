//! Copies a faulting thread's registers and stack. Engines are built without frame pointers, so
//! the tracer unwinds them.

use aya_ebpf::{helpers::generated::bpf_probe_read_user, programs::PerfEventContext};
use faultscope_ebpf::records::{Header, STACK_PAGE_BYTES, STACK_PAGES, Stack, kind};

use crate::{output::emit_if_roomy, registers};

#[repr(C)]
struct Record {
    stack: Stack,
    pages: [[u8; STACK_PAGE_BYTES]; STACK_PAGES],
}

#[inline(always)]
pub fn report(context: &PerfEventContext, fault: &Header) {
    let [address, stack_pointer, frame_pointer, link_register] = registers::of_fault(context);
    let header = Header { kind: kind::STACK, flags: 0, ..*fault };
    emit_if_roomy(|record: *mut Record| {
        let first_page = stack_pointer & !(STACK_PAGE_BYTES as u64 - 1);
        let mut pages = 0;
        while pages < STACK_PAGES {
            let from = first_page + (pages * STACK_PAGE_BYTES) as u64;
            // SAFETY: the record has room for the page, and the helper checks the source.
            let error = unsafe {
                let to = &raw mut (*record).pages[pages];
                bpf_probe_read_user(to.cast(), STACK_PAGE_BYTES as u32, from as *const _)
            };
            if error != 0 {
                break;
            }
            pages += 1;
        }
        let pages = pages as u64;
        let stack = Stack { header, address, stack_pointer, frame_pointer, link_register, pages };
        // SAFETY: the record is reserved for this program.
        unsafe { (*record).stack = stack };
    });
}
