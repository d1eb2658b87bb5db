//! Where the kernel programs of one CPU ask for the running thread to be held.

use std::os::fd::{AsFd, BorrowedFd};

use aya::maps::{
    MapData,
    perf::{PerfEvent, PerfEventArrayBuffer},
};
use faultscope_ebpf::records::Header;
use zerocopy::FromBytes;

use super::control::SharedControl;

pub struct Doorbell {
    pub cpu: u32,
    pub(super) buffer: PerfEventArrayBuffer<MapData>,
    pub(super) control: SharedControl,
}

impl Doorbell {
    /// Hands over each request: its thread, the time on its record, and whether the thread has made
    /// neither a system call nor another request since.
    pub fn answer(&mut self, mut visit: impl FnMut(u32, u64, bool)) {
        let control = self.control.get();
        self.buffer.for_each(|event| {
            let PerfEvent::Sample { head, tail } = event else { return };
            let mut bytes = [0; size_of::<Header>()];
            bytes.iter_mut().zip(head.iter().chain(tail)).for_each(|(to, from)| *to = *from);
            if let Ok(Header { tid, time_ns, .. }) = Header::read_from_bytes(&bytes) {
                let latest = control.hold_request(tid);
                visit(
                    tid,
                    time_ns,
                    (latest.tid.get(), latest.time_ns.get()) == (tid.into(), time_ns),
                );
            }
        });
    }
}

impl AsFd for Doorbell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.buffer.as_fd()
    }
}
