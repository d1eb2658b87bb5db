//! The per-CPU perf buffer through which the kernel programs request a hold of the running thread.

use std::{
    os::fd::{AsFd, BorrowedFd},
    sync::atomic::Ordering::SeqCst,
    time::{Duration, Instant},
};

use aya::maps::{
    MapData,
    perf::{PerfEvent, PerfEventArrayBuffer},
};
use faultscope_ebpf::{control::HoldRequest, records::Header};

use super::control::SharedControl;

pub struct Doorbell {
    pub cpu: u32,
    pub(super) buffer: PerfEventArrayBuffer<MapData>,
    pub(super) control: SharedControl,
}

/// Another CPU answers in microseconds, unless a hypervisor has taken that CPU away.
const ANSWER_TIMEOUT: Duration = Duration::from_millis(500);

impl Doorbell {
    /// Visits each request that no other CPU has taken, with its thread, the time on its record,
    /// and whether the thread has made neither a syscall nor another request since.
    pub fn answer(&mut self, mut visit: impl FnMut(u32, u64, bool)) {
        let control = self.control.get();
        self.buffer.for_each(|event| {
            let PerfEvent::Sample { head, tail } = event else { return };
            let mut bytes = [0; size_of::<Header>()];
            bytes.iter_mut().zip(head.iter().chain(tail)).for_each(|(to, from)| *to = *from);
            let Header { tid, time_ns, .. } = zerocopy::transmute!(bytes);
            let request = control.hold_request(tid);
            let (taken, answered) = (time_ns | HoldRequest::TAKEN, time_ns | HoldRequest::ANSWERED);
            let state = request.time_ns.as_atomic();
            match state.compare_exchange(time_ns, taken, SeqCst, SeqCst) {
                Ok(_) => {
                    visit(tid, time_ns, request.tid.get() == u64::from(tid));
                    let _ = state.compare_exchange(taken, answered, SeqCst, SeqCst);
                }
                // The thread may be queued on this CPU, and must not run until the other attaches.
                Err(found) if found == taken => {
                    let deadline = Instant::now() + ANSWER_TIMEOUT;
                    while state.load(SeqCst) == taken && Instant::now() < deadline {
                        std::hint::spin_loop();
                    }
                }
                Err(found) if found == answered => {}
                Err(_) => visit(tid, time_ns, false),
            }
        });
    }
}

impl AsFd for Doorbell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.buffer.as_fd()
    }
}
