//! Times every fault of the traced threads, on the software perf events that all kernels have.

use aya_ebpf::{macros::perf_event, programs::PerfEventContext};
use faultscope_ebpf::{
    control::Control,
    records::{Fault, Header, flag, kind, loss},
};

use crate::{
    control,
    output::{count_loss, emit_bulk, now_ns},
    runs, stacks,
    syscalls::may_overlap_model,
    threads::{Current, Wait},
};

#[perf_event]
fn fault_entry(context: PerfEventContext) -> Option<()> {
    let current = Current::get();
    current.adopt_if_new(&context, control()?);
    let thread = current.state()?;
    runs::flush();
    thread.fault_address = address(&context);
    thread.fault = Wait::since(now_ns());
    None
}

#[perf_event]
fn major_fault_exit(context: PerfEventContext) {
    finish(&context, flag::MAJOR);
}

#[perf_event]
fn minor_fault_exit(context: PerfEventContext) {
    finish(&context, 0);
}

#[inline(always)]
fn finish(context: &PerfEventContext, flags: u16) {
    let current = Current::get();
    let header = Header { kind: kind::FAULT, flags, tid: current.tid, time_ns: now_ns() };
    let mut record = Fault { header, start_ns: 0, address: address(context) };
    if let Some(thread) = current.known_state() {
        let (start_ns, slept) = thread.fault.finish();
        let last_address = core::mem::replace(&mut thread.exit_address, record.address);
        if start_ns == 0 && last_address == record.address {
            // A thread created while the tracer attached to its parent gets each event twice.
            return count_loss(loss::REPEATED_FAULT);
        }
        if start_ns != 0 {
            record.start_ns = start_ns;
            record.header.flags |= slept;
            // The exit's own address is rounded to a page on some arm64 kernels.
            record.address = thread.fault_address;
        }
    }
    let blocked = runs::flush() || record.header.flags != 0;
    let wants_stack = |control: &Control| {
        control.wants_stacks.get() != 0 && may_overlap_model(control, record.address, 1)
    };
    if blocked && control().is_some_and(wants_stack) {
        stacks::report(context, &record.header);
    }
    emit_bulk(&record, loss::RING_FULL_FAULT);
}

#[inline(always)]
fn address(context: &PerfEventContext) -> u64 {
    // SAFETY: the kernel passes a valid context. The read is volatile so that it stays a direct
    // load at a fixed offset, the only kind that the verifier allows there.
    unsafe { (&raw const (*context.ctx).addr).read_volatile() }
}
