//! Uprobes. What a function means is the tracer's business; these only report the registers.

use aya_ebpf::{macros::uprobe, programs::ProbeContext};
use faultscope_ebpf::records::{Header, Probe, kind};

use crate::{
    control,
    output::{emit_call, hold_flag, now_ns},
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

/// Sits on `munmap`: a signal from the system call itself would arrive after the pages are gone.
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
    runs::flush();
    let flags = hold_flag(control, hold);
    let (address, stack_pointer, link_register) = registers::frame(context);
    let argument = |index| context.arg(index).unwrap_or(0);
    let record = Probe {
        header: Header { kind: kind::PROBE, flags, tid: current.tid, time_ns: now_ns() },
        address,
        stack_pointer,
        link_register,
        arguments: [argument(0), argument(1), argument(2), argument(3), argument(4), argument(5)],
    };
    emit_call(context, &record, flags);
    None
}
