//! Times the system calls that open, map, read and lock models. Populate and mlock load pages
//! without any fault event, so their time can be measured only here.
//!
//! Raw tracepoints, because Android has no `syscalls:*` events. Other processes pay one bit test.

use aya_ebpf::{macros::raw_tracepoint, programs::RawTracePointContext};
use faultscope_ebpf::{
    control::{Control, DESCRIPTOR_SLOTS, when},
    records::{Header, Syscall, kind},
};

use crate::{
    advice, control, files, holds,
    output::{emit_vital, now_ns},
    registers, runs,
    threads::{Current, Wait},
};

const MAP_ANONYMOUS: u64 = 0x20;
const PROT_EXEC: u64 = 4;
/// The conditions that only a call's result can settle.
const OF_RESULT: u64 = when::OPENS_NOTABLE_FILE | when::OPENS_NOTABLE_FILE_AT;

#[raw_tracepoint]
fn sys_enter(context: RawTracePointContext) -> Option<()> {
    let control = control()?;
    let current = Current::get();
    if !current.is_traced(control) {
        return None;
    }
    holds::withdraw(control, current.tid);
    let number: u64 = context.arg(1);
    let report_when = control.syscalls.get(number as usize)?.report_when.get();
    if report_when == when::NEVER {
        return None;
    }
    let arguments = registers::syscall_arguments(context.arg(0))?;
    let met = met_at_entry(control, current, report_when, &arguments);
    if (met | OF_RESULT) & report_when != 0 {
        let thread = current.state()?;
        runs::flush();
        thread.call_number = number;
        thread.call_arguments = arguments;
        thread.call_conditions = met;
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
    let (number, result): (u64, i64) = (thread.call_number, context.arg(1));
    let rule = control.syscalls.get(number as usize)?;
    let report_when = rule.report_when.get();
    let met =
        thread.call_conditions | met_at_exit(control, report_when, &thread.call_arguments, result);
    if met & report_when == 0 {
        return None;
    }
    runs::flush();
    let header = Header { kind: kind::SYSCALL, flags: slept, tid: current.tid, time_ns: now_ns() };
    let mut record = Syscall { header, start_ns, number, arguments: thread.call_arguments, result };
    let is_urgent = met & rule.hold_when.get() != 0 && result >= 0;
    if is_urgent {
        record.header.flags |= holds::ask(&context, control, &record.header);
    }
    emit_vital(&record, is_urgent);
    None
}

/// Arranges for `sys_exit` to report the exec. `sys_enter` cannot: a new process is not known
/// before its first fault, and a thread that execs takes its process's id.
#[raw_tracepoint]
fn sched_process_exec(context: RawTracePointContext) -> Option<()> {
    let (control, current) = (control()?, Current::get());
    if current.is_traced(control) {
        let is_notable = control.are_models_in_use.get() != 0
            || files::is_notable_to_run(control, context.arg(2));
        let thread = current.state()?;
        thread.call_number = registers::EXECVE;
        thread.call_conditions =
            when::ALWAYS | if is_notable { when::RUNS_NOTABLE_PROGRAM } else { 0 };
        thread.call = Wait::since(now_ns());
    }
    None
}

/// Returns the `when` conditions that hold. The expensive ones are checked only if `wanted`.
#[inline(always)]
fn met_at_entry(control: &Control, current: Current, wanted: u64, arguments: &[u64; 6]) -> u64 {
    let is_watched = |fd: u64| control.descriptors[fd as usize % DESCRIPTOR_SLOTS].get() != 0;
    let mut met = when::ALWAYS;
    if is_watched(arguments[0]) {
        met |= when::WATCHED_DESCRIPTOR;
    }
    if may_overlap_model(control, arguments[0], arguments[1]) {
        met |= when::MODEL_RANGE;
        if wanted & when::NOTABLE_ADVICE != 0 && advice::is_notable(control, current, arguments) {
            met |= when::NOTABLE_ADVICE;
        }
    }
    if wanted & when::MAPS_NOTABLE_FILE != 0 && arguments[3] & MAP_ANONYMOUS == 0 {
        met |= when::MAPS_FILE;
        let (protection, fd) = (arguments[2], arguments[4]);
        if is_watched(fd) || files::is_notable_to_map(control, fd, protection & PROT_EXEC != 0) {
            met |= when::MAPS_NOTABLE_FILE;
        }
    }
    met
}

#[inline(always)]
fn met_at_exit(control: &Control, wanted: u64, arguments: &[u64; 6], result: i64) -> u64 {
    let opens = wanted & (when::OPENS_NOTABLE_FILE | when::OPENS_NOTABLE_FILE_AT);
    let (first, second) = (arguments[0], arguments[1]);
    let path = if opens == when::OPENS_NOTABLE_FILE { first } else { second };
    let is_notable =
        opens != 0 && result >= 0 && files::is_notable_to_open(control, result as u64, path);
    if is_notable { opens } else { when::NEVER }
}

#[inline(always)]
pub fn may_overlap_model(control: &Control, address: u64, length: u64) -> bool {
    address < control.models_end.get() && address.wrapping_add(length) > control.models_start.get()
}
