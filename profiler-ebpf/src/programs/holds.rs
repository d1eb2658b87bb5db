//! Asks the tracer to hold the running thread.
//!
//! Each CPU has a doorbell: a perf event on which a real-time thread of the tracer waits. That
//! thread preempts the one that rang before it returns to user mode.

use aya_ebpf::{
    EbpfContext, bindings::BPF_F_CURRENT_CPU, helpers::generated::bpf_perf_event_output,
    macros::map, maps::PerfEventArray,
};
use faultscope_ebpf::{
    control::{Control, HoldRequest},
    records::{Header, flag},
};

use crate::output::now_ns;

/// The doorbell's wake-up is a self-interrupt, which an Arm CPU takes this long to deliver.
const DELIVERY_NS: u64 = 3000;
/// The verifier wants a bound on the loop that waits for that.
const MAX_CLOCK_READINGS: u32 = 96;

#[map]
static DOORBELLS: PerfEventArray<Header> = PerfEventArray::new(0);

/// Returns the flag for the thread's record: `HELD`, or 0 if no tracer thread waits on this CPU.
#[inline(always)]
pub fn ask(context: &impl EbpfContext, control: &Control, header: &Header) -> u16 {
    let request = control.hold_request(header.tid);
    request.time_ns.set(header.time_ns);
    request.tid.set(header.tid.into());
    control.last_requester.set(header.tid.into());
    if !ring(context, header) {
        request.tid.set(0);
        return 0;
    }
    let rung_ns = now_ns();
    for _ in 0..MAX_CLOCK_READINGS {
        if now_ns() - rung_ns > DELIVERY_NS {
            break;
        }
    }
    flag::HELD
}

/// Runs at each context switch on any CPU. The preempted thread may just have migrated to this CPU,
/// whose own doorbell must then keep it from running on.
#[inline(always)]
pub fn repeat_if_open(context: &impl EbpfContext, control: &Control) {
    let tid = control.last_requester.get() as u32;
    let request = control.hold_request(tid);
    let time_ns = request.time_ns.get();
    if tid != 0 && request.tid.get() == u64::from(tid) && time_ns & HoldRequest::ANSWERED == 0 {
        ring(context, &Header { kind: 0, flags: 0, tid, time_ns: time_ns & !HoldRequest::TAKEN });
    }
}

/// Returns whether this CPU has a doorbell.
#[inline(always)]
fn ring(context: &impl EbpfContext, header: &Header) -> bool {
    // SAFETY: the helper only reads the header. aya's own wrapper would drop the result.
    let error = unsafe {
        bpf_perf_event_output(
            context.as_ptr(),
            (&raw const DOORBELLS).cast_mut().cast(),
            BPF_F_CURRENT_CPU,
            core::ptr::from_ref(header).cast_mut().cast(),
            size_of::<Header>() as u64,
        )
    };
    error == 0
}

/// Cancels the request of a thread that has entered a syscall, which a stop could interrupt.
#[inline(always)]
pub fn withdraw(control: &Control, tid: u32) {
    let slot = &control.hold_request(tid).tid;
    if slot.get() == u64::from(tid) {
        slot.set(0);
    }
}
