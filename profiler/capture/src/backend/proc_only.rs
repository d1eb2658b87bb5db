//! The proc back end, which needs no privilege: the page cache is polled, and faults are known only
//! from the kernel's counters, which the session reads for every back end.

use std::{collections::VecDeque, fs::File, io, os::fd::BorrowedFd, time::Duration};

use faultscope_host::options::BackendKind;
use faultscope_trace::FileId;

use super::{
    Backend, CacheKey, Capabilities, Observation, Urgency, polling::Poller,
    tracefs::PageCacheEvents,
};

pub struct ProcOnly {
    poller: Poller,
    found: VecDeque<Observation>,
}

impl ProcOnly {
    pub fn new() -> Self {
        Self { poller: Poller::default(), found: VecDeque::new() }
    }
}

impl Backend for ProcOnly {
    fn kind(&self) -> BackendKind {
        BackendKind::Proc
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities { sees_faults: false, sees_calls: false }
    }

    fn page_cache_events(&self) -> Option<&PageCacheEvents> {
        None
    }

    fn watch_thread(&mut self, _: u32, _: bool) -> io::Result<()> {
        Ok(())
    }

    fn watch_file(&mut self, id: FileId, file: &File, _: CacheKey) -> io::Result<()> {
        self.poller.watch(id, file)
    }

    fn wakeup_fd(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn drain_interval(&self) -> Duration {
        self.poller.drain_interval()
    }

    fn collect(&mut self, urgency: Urgency) {
        self.poller.poll(urgency, &mut self.found);
    }

    fn next(&mut self) -> Option<Observation> {
        self.found.pop_front()
    }

    fn stop(&mut self) {
        self.collect(Urgency::Now);
        self.poller = Poller::default();
    }

    fn losses(&mut self) -> Vec<(&'static str, u64)> {
        Vec::new()
    }
}
