//! Uprobes. They only report the registers, which the tracer interprets.

use aya_ebpf::{helpers::generated::bpf_probe_read_user, macros::uprobe, programs::ProbeContext};
use faultscope_ebpf::records::{Header, Probe, kind};

use crate::{
    control, holds,
    output::{emit_vital, now_ns},
    registers, runs,
    syscalls::may_overlap_model,
    threads::Current,
};

#[uprobe]
fn probe_and_hold(context: ProbeContext) -> Option<()> {
    report(&context, true)
}

#[uprobe]
fn probe_and_pass(context: ProbeContext) -> Option<()> {
    report(&context, false)
}

/// Attached to libc's `munmap`: a hold from the syscall would begin after the pages are gone.
#[uprobe]
fn hold_before_unmap(context: ProbeContext) -> Option<()> {
    if may_overlap_model(control()?, context.arg(0)?, context.arg(1)?) {
        report(&context, true)?;
    }
    None
}

#[inline(always)]
fn report(context: &ProbeContext, hold: bool) -> Option<()> {
    let control = control()?;
    let current = Current::get();
    if !current.is_traced(control) {
        return None;
    }
    // This also announces a thread that the tracer does not know of yet.
    let thread = current.state();
    runs::flush();
    let (address, stack_pointer, link_register) = registers::frame(context);
    let argument = |index| context.arg(index).unwrap_or(0);
    let mut record = Probe {
        header: Header { kind: kind::PROBE, flags: 0, tid: current.tid, time_ns: now_ns() },
        address,
        stack_pointer,
        link_register,
        arguments: [argument(0), argument(1), argument(2), argument(3), argument(4), argument(5)],
        stack_top: [0; 8],
        has_stack_top: 0,
    };
    let (top, bytes) =
        (record.stack_top.as_mut_ptr().cast(), size_of_val(&record.stack_top) as u32);
    // SAFETY: the helper checks the address, and writes no more than the size given.
    if unsafe { bpf_probe_read_user(top, bytes, stack_pointer as *const _) } == 0 {
        record.has_stack_top = 1;
    }
    let (mut is_routine, time_ns) = (false, record.header.time_ns);
    match thread {
        Some(thread) if hold => is_routine = thread.rhythm.enter(address, time_ns),
        Some(thread) => thread.rhythm.note_hit(time_ns),
        None => {}
    }
    if hold && !is_routine {
        record.header.flags = holds::ask(context, control, &record.header);
    }
    emit_vital(&record, hold);
    None
}
