//! The proc back end, which needs no privilege: the page cache is polled, and faults are known only
//! from the kernel's counters, which the session reads for every back end.

use std::{collections::VecDeque, fs::File, io, time::Duration};

use faultscope_host::options::BackendKind;
use faultscope_trace::FileId;

use super::{Backend, CacheKey, Capabilities, Observation, Urgency, polling::Poller};

#[derive(Default)]
pub struct ProcOnly {
    poller: Poller,
    found: VecDeque<Observation>,
}

impl Backend for ProcOnly {
    fn kind(&self) -> BackendKind {
        BackendKind::Proc
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities { sees_faults: false, sees_calls: false }
    }

    fn watch_file(&mut self, id: FileId, file: &File, _: CacheKey) -> io::Result<()> {
        self.poller.watch(id, file)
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
