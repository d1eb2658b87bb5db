//! A builder for `perf_event_open`'s attributes. Events sample every hit unless they say otherwise.

use std::{
    ffi::CString,
    fs::{self, File},
    io,
    os::fd::{AsRawFd, FromRawFd},
};

use perf_event_open_sys::{bindings as sys, ioctls, perf_event_open};

use super::{GeneralRegisters, PerfEvent, Registers, check, registers::STACK_TOP_BYTES};

const ANY: i32 = -1;
/// The length that each architecture demands of a breakpoint on an instruction.
const BREAKPOINT_BYTES: u64 = if cfg!(target_arch = "x86_64") { 8 } else { 4 };

#[derive(Clone, Copy, PartialEq)]
pub enum FaultEvent {
    Entry,
    MajorExit,
    MinorExit,
}

#[derive(Clone)]
pub struct Event {
    attributes: sys::perf_event_attr,
    uprobe_path: Option<CString>,
}

impl Event {
    pub fn fault(event: FaultEvent) -> Self {
        let config = match event {
            FaultEvent::Entry => sys::PERF_COUNT_SW_PAGE_FAULTS,
            FaultEvent::MajorExit => sys::PERF_COUNT_SW_PAGE_FAULTS_MAJ,
            FaultEvent::MinorExit => sys::PERF_COUNT_SW_PAGE_FAULTS_MIN,
        };
        Self::new(sys::PERF_TYPE_SOFTWARE, config.into())
    }

    /// A BPF program attached to a tracepoint runs on every CPU, even while the event is disabled.
    pub fn tracepoint(id: u64) -> Self {
        Self::new(sys::PERF_TYPE_TRACEPOINT, id)
    }

    /// Never fires.
    pub fn dummy() -> Self {
        Self::new(sys::PERF_TYPE_SOFTWARE, sys::PERF_COUNT_SW_DUMMY.into()).user_only(true)
    }

    /// A uprobe at `offset` in `code`, which must stay open until the event has been opened.
    pub fn uprobe(code: &File, offset: u64) -> io::Result<Self> {
        let kind = fs::read_to_string("/sys/bus/event_source/devices/uprobe/type")
            .map_err(|_| io::Error::other("this kernel has no uprobes"))?;
        let mut event = Self::new(kind.trim().parse().map_err(io::Error::other)?, 0);
        event.attributes.config2 = offset;
        event.uprobe_path = Some(CString::new(format!("/proc/self/fd/{}", code.as_raw_fd()))?);
        Ok(event)
    }

    /// A hardware breakpoint on the instruction at `address`. It patches no code, and needs no root.
    pub fn breakpoint(address: u64) -> Self {
        let mut event = Self::new(sys::PERF_TYPE_BREAKPOINT, 0).user_only(true);
        event.attributes.set_exclude_hv(1);
        event.attributes.bp_type = sys::HW_BREAKPOINT_X;
        event.attributes.config1 = address;
        event.attributes.config2 = BREAKPOINT_BYTES;
        event
    }

    /// Fires each time that the thread has run for this long, if it is then in user mode.
    pub fn thread_timer(period_ns: u64) -> Self {
        let mut event = Self::new(sys::PERF_TYPE_SOFTWARE, sys::PERF_COUNT_SW_TASK_CLOCK.into());
        event.attributes.sample_period = period_ns;
        event.user_only(true)
    }

    fn new(kind: u32, config: u64) -> Self {
        let size = size_of::<sys::perf_event_attr>() as u32;
        let mut attributes =
            sys::perf_event_attr { size, type_: kind, config, ..Default::default() };
        attributes.sample_period = 1;
        attributes.set_disabled(1);
        Self { attributes, uprobe_path: None }
    }

    /// Samples begin with the event's id, the thread and the time on `CLOCK_MONOTONIC`.
    pub fn stamped(mut self) -> Self {
        self.attributes.set_use_clockid(1);
        self.attributes.clockid = libc::CLOCK_MONOTONIC;
        self.sampling(sys::PERF_SAMPLE_IDENTIFIER | sys::PERF_SAMPLE_TID | sys::PERF_SAMPLE_TIME)
    }

    pub fn with_address(self) -> Self {
        self.sampling(sys::PERF_SAMPLE_ADDR)
    }

    /// Samples end with the return addresses that frame pointers lead to.
    pub fn with_call_chain(mut self) -> Self {
        self.attributes.set_exclude_callchain_kernel(1);
        self.sampling(sys::PERF_SAMPLE_CALLCHAIN)
    }

    /// Samples hold the tracepoint's record.
    pub fn raw(self) -> Self {
        self.sampling(sys::PERF_SAMPLE_RAW)
    }

    /// Samples end with the data that `Registers::in_sample` parses.
    pub fn with_call_registers(mut self) -> Self {
        self.attributes.sample_regs_user = Registers::mask();
        self.attributes.sample_stack_user = STACK_TOP_BYTES as u32;
        self.sampling(sys::PERF_SAMPLE_REGS_USER | sys::PERF_SAMPLE_STACK_USER)
    }

    /// Samples end with the data that `GeneralRegisters::in_sample` parses.
    pub fn with_general_registers(mut self) -> Self {
        self.attributes.sample_regs_user = GeneralRegisters::MASK;
        self.sampling(sys::PERF_SAMPLE_REGS_USER)
    }

    /// Also records each fork, exec, mmap and thread exit.
    pub fn with_changes(mut self) -> Self {
        let attributes = &mut self.attributes;
        attributes.set_task(1);
        attributes.set_comm(1);
        attributes.set_comm_exec(1);
        attributes.set_mmap(1);
        attributes.set_mmap2(1);
        attributes.set_mmap_data(1);
        attributes.set_sample_id_all(1);
        self
    }

    /// Also records the thread's context switches.
    pub fn with_switches(mut self) -> Self {
        self.attributes.set_context_switch(1);
        self.attributes.set_sample_id_all(1);
        self
    }

    pub fn inherited(mut self) -> Self {
        self.attributes.set_inherit(1);
        self
    }

    pub fn user_only(mut self, user_only: bool) -> Self {
        self.attributes.set_exclude_kernel(user_only.into());
        self
    }

    pub fn waking_at(mut self, ring_bytes: usize) -> Self {
        self.attributes.set_watermark(1);
        self.attributes.wakeup_watermark = ring_bytes as u32;
        self
    }

    fn sampling(mut self, fields: u32) -> Self {
        self.attributes.sample_type |= u64::from(fields);
        self
    }

    pub fn on_own_thread(self) -> io::Result<PerfEvent> {
        self.on_thread(0)
    }

    pub fn on_thread(self, tid: u32) -> io::Result<PerfEvent> {
        self.open(tid as i32, ANY)
    }

    /// `tid` is one thread, `Some(0)` the caller, and `None` every thread.
    pub fn on_cpu(self, tid: Option<u32>, cpu: u32) -> io::Result<PerfEvent> {
        self.open(tid.map_or(ANY, |tid| tid as i32), cpu as i32)
    }

    /// Moves an open, otherwise identical breakpoint to this event's address, and enables it.
    pub fn in_place_of(mut self, breakpoint: &PerfEvent) -> io::Result<()> {
        self.attributes.set_disabled(0);
        let fd = breakpoint.0.as_raw_fd();
        // SAFETY: the kernel only reads the attributes, which are initialised.
        check(unsafe { ioctls::MODIFY_ATTRIBUTES(fd, &mut self.attributes) }).map(drop)
    }

    fn open(mut self, tid: i32, cpu: i32) -> io::Result<PerfEvent> {
        if let Some(path) = &self.uprobe_path {
            self.attributes.config1 = path.as_ptr() as u64;
        }
        let flags = sys::PERF_FLAG_FD_CLOEXEC.into();
        // SAFETY: the attributes are initialised, and any path in them outlives the call.
        let fd = check(unsafe { perf_event_open(&mut self.attributes, tid, cpu, ANY, flags) })?;
        // SAFETY: the descriptor is new, and nothing else owns it.
        Ok(PerfEvent(unsafe { File::from_raw_fd(fd) }))
    }
}
