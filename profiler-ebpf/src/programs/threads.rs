//! The current thread's ids, and each traced thread's fault or syscall in progress.

use aya_ebpf::{
    EbpfContext, Global,
    bindings::{BPF_NOEXIST, bpf_pidns_info},
    helpers::{bpf_get_current_pid_tgid, generated::bpf_get_ns_current_pid_tgid},
    macros::{map, raw_tracepoint},
    maps::HashMap,
    programs::RawTracePointContext,
};
use faultscope_ebpf::{
    control::{Control, process_bit},
    records::{Header, ThreadChange, flag, kind, loss},
    rhythm::Rhythm,
};

use crate::{
    advice::Aged,
    control, holds,
    output::{count_loss, emit_vital, now_ns},
    runs,
};

/// The tracer's pid namespace; 0 for the initial one, where every thread has a number.
#[unsafe(no_mangle)]
static PID_NAMESPACE_INODE: Global<u64> = Global::new(0);
#[unsafe(no_mangle)]
static PID_NAMESPACE_DEVICE: Global<u64> = Global::new(0);

#[map]
static THREADS: HashMap<u32, Thread> = HashMap::with_max_entries(4096, 0);

/// A fault can happen inside a system call, so each has its own fields.
#[repr(C)]
pub struct Thread {
    pub fault: Wait,
    pub fault_address: u64,
    /// The address that the last fault's exit event reported.
    pub exit_address: u64,
    pub call: Wait,
    pub call_number: u64,
    pub call_arguments: [u64; 6],
    /// The `when` conditions that held at the call's entry.
    pub call_conditions: u64,
    pub aged: Aged,
    pub rhythm: Rhythm,
}

#[repr(C)]
pub struct Wait {
    /// 0 when none is under way.
    pub start_ns: u64,
    slept: u64,
}

impl Wait {
    const NONE: Self = Self::since(0);

    #[inline(always)]
    pub const fn since(start_ns: u64) -> Self {
        Self { start_ns, slept: 0 }
    }

    /// Ends the wait, and returns its start time and its record flags.
    #[inline(always)]
    pub fn finish(&mut self) -> (u64, u16) {
        let ended = core::mem::replace(self, Self::NONE);
        (ended.start_ns, if ended.slept == 0 { 0 } else { flag::SLEPT })
    }
}

#[derive(Clone, Copy)]
pub struct Current {
    pub pid: u32,
    pub tid: u32,
}

impl Current {
    #[inline(always)]
    pub fn get() -> Self {
        let inode = PID_NAMESPACE_INODE.load();
        if inode == 0 {
            let ids = bpf_get_current_pid_tgid();
            return Self { pid: (ids >> 32) as u32, tid: ids as u32 };
        }
        let mut ids = bpf_pidns_info { pid: 0, tgid: 0 };
        let size = size_of::<bpf_pidns_info>() as u32;
        // SAFETY: `ids` has the size given. The helper zeroes it for a thread in another namespace.
        unsafe { bpf_get_ns_current_pid_tgid(PID_NAMESPACE_DEVICE.load(), inode, &mut ids, size) };
        Self { pid: ids.tgid, tid: ids.pid }
    }

    #[inline(always)]
    pub fn is_traced(self, control: &Control) -> bool {
        let (word, bit) = process_bit(self.pid);
        control.processes[word].get() & bit != 0
    }

    #[inline(always)]
    pub fn known_state(self) -> Option<&'static mut Thread> {
        // SAFETY: only this thread uses or removes its entry, and its programs do not nest.
        THREADS.get_ptr_mut(self.tid).map(|thread| unsafe { &mut *thread })
    }

    #[inline(always)]
    pub fn state(self) -> Option<&'static mut Thread> {
        if let Some(thread) = self.known_state() {
            return Some(thread);
        }
        let idle = Thread {
            fault: Wait::NONE,
            fault_address: 0,
            exit_address: 0,
            call: Wait::NONE,
            call_number: 0,
            call_arguments: [0; 6],
            call_conditions: 0,
            aged: Aged::NONE,
            rhythm: Rhythm::NONE,
        };
        if THREADS.insert(self.tid, &idle, BPF_NOEXIST.into()).is_err() {
            count_loss(loss::THREAD_TABLE_FULL);
        }
        self.announce(kind::THREAD_BEGAN);
        self.known_state()
    }

    /// Only the target's descendants inherit its fault events, so a fault shows a new process to be
    /// one of them. Two CPUs that change one word at once may lose a bit; the next fault restores it.
    #[inline(always)]
    pub fn adopt_if_new(self, context: &impl EbpfContext, control: &Control) {
        // All processes of other pid namespaces have the number 0.
        if self.is_traced(control) || self.pid == 0 {
            return;
        }
        let (word, bit) = process_bit(self.pid);
        control.processes[word].set(control.processes[word].get() | bit);
        if control.announces_threads.get() != 0 {
            let mut record = self.change(kind::THREAD_BEGAN);
            // A child that inherits a model needs its probes attached before it uses the model.
            let is_urgent = control.are_models_in_use.get() != 0;
            if is_urgent {
                record.header.flags = holds::ask(context, control, &record.header);
            }
            emit_vital(&record, is_urgent);
        }
    }

    #[inline(always)]
    fn announce(self, kind: u16) {
        if control().is_some_and(|control| control.announces_threads.get() != 0) {
            // Wakes the tracer, which can read a process's CPU time only until it is reaped.
            emit_vital(&self.change(kind), kind == kind::THREAD_ENDED && self.tid == self.pid);
        }
    }

    #[inline(always)]
    fn change(self, kind: u16) -> ThreadChange {
        let header = Header { kind, flags: 0, tid: self.tid, time_ns: now_ns() };
        ThreadChange { header, pid: self.pid.into() }
    }
}

/// Tells a fault that blocked from one that was merely slow, which no latency threshold can.
#[raw_tracepoint]
fn sched_switch(context: RawTracePointContext) -> Option<()> {
    runs::flush();
    holds::repeat_if_open(&context, control()?);
    let preempted = context.arg::<u64>(0) != 0;
    let current = Current::get();
    if !preempted && current.is_traced(control()?) {
        let thread = current.known_state()?;
        thread.fault.slept = 1;
        thread.call.slept = 1;
    }
    None
}

#[raw_tracepoint]
fn sched_process_exit(_: RawTracePointContext) -> Option<()> {
    let current = Current::get();
    if THREADS.remove(current.tid).is_ok() || current.is_traced(control()?) {
        current.announce(kind::THREAD_ENDED);
    }
    None
}
