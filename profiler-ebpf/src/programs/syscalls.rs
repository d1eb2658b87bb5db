//! Times the system calls that open, map, read and lock models. Populate and mlock load pages
//! without any fault event, so their time can be had only here.
//!
//! Raw tracepoints, because Android has no `syscalls:*` events. Other processes pay one bit test.

use aya_ebpf::{macros::raw_tracepoint, programs::RawTracePointContext};
use faultscope_ebpf::{
    control::{Control, DESCRIPTOR_SLOTS, when},
    records::{Header, Syscall, kind},
};

use crate::{
    control,
    output::{emit_call, hold_flag, now_ns},
    registers, runs,
    threads::{Current, Wait},
};

const MAP_ANONYMOUS: u64 = 0x20;

#[raw_tracepoint]
fn sys_enter(context: RawTracePointContext) -> Option<()> {
    let control = control()?;
    let number: u64 = context.arg(1);
    let rule = control.syscalls.get(number as usize)?;
    let report_when = rule.report_when.get();
    if report_when == when::NEVER {
        return None;
    }
    let current = Current::get();
    if !current.is_traced(control) {
        return None;
    }
    let arguments = registers::syscall_arguments(context.arg(0))?;
    let met = conditions_met(control, &arguments);
    if met & report_when != 0 {
        let thread = current.state()?;
        runs::flush();
        thread.call_number = number;
        thread.call_arguments = arguments;
        thread.call_holds = met & rule.hold_when.get();
        thread.call = Wait::since(now_ns());
    }
    None
}

#[raw_tracepoint]
fn sys_exit(context: RawTracePointContext) -> Option<()> {
    let control = control()?;
    let current = Current::get();
    if !current.is_traced(control) {
        return None;
    }
    let thread = current.known_state()?;
    let (start_ns, slept) = thread.call.finish();
    if start_ns == 0 {
        return None;
    }
    runs::flush();
    let result: i64 = context.arg(1);
    let flags = slept | hold_flag(control, thread.call_holds != 0 && result >= 0);
    let record = Syscall {
        header: Header { kind: kind::SYSCALL, flags, tid: current.tid, time_ns: now_ns() },
        start_ns,
        number: thread.call_number,
        arguments: thread.call_arguments,
        result,
    };
    emit_call(&context, &record, flags);
    None
}

#[inline(always)]
fn conditions_met(control: &Control, arguments: &[u64; 6]) -> u64 {
    let mut met = when::ALWAYS;
    if control.descriptors[arguments[0] as usize % DESCRIPTOR_SLOTS].get() != 0 {
        met |= when::WATCHED_DESCRIPTOR;
    }
    if may_overlap_model(control, arguments[0], arguments[1]) {
        met |= when::MODEL_RANGE;
    }
    if arguments[3] & MAP_ANONYMOUS == 0 {
        met |= when::MAPS_FILE;
    }
    met
}

#[inline(always)]
pub fn may_overlap_model(control: &Control, address: u64, length: u64) -> bool {
    address < control.models_end.get() && address.wrapping_add(length) > control.models_start.get()
}
