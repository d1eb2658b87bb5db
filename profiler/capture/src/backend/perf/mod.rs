//! The perf back end, for kernels without BPF and for users without root. It uses the events that
//! the eBPF back end attaches to, but writes each to a ring and pairs them in user space.

mod changes;
mod pairing;
mod rings;
mod samples;

use std::{
    collections::{HashMap, VecDeque},
    fs::File,
    io,
    os::fd::BorrowedFd,
    time::Duration,
};

use anyhow::{Result, anyhow};
pub use changes::Changes;
use faultscope_host::options::BackendKind;
use faultscope_sys::{
    clock::now_ns,
    perf_event::{Event, FaultEvent, PerfEvent},
};
use faultscope_trace::FileId;
use pairing::Pairing;
pub use rings::Rings;
use samples::{RawEvent, Source};

use super::{
    Backend, CacheKey, Capabilities, Observation, Urgency, polling::Poller,
    tracefs::PageCacheEvents,
};

pub struct Perf {
    rings: Rings,
    /// Without root, faults that the kernel takes on the target's behalf are not shown.
    user_only: bool,
    with_stacks: bool,
    page_cache_events: Option<PageCacheEvents>,
    poller: Poller,
    events: Vec<PerfEvent>,
    sources: HashMap<u64, Source>,
    /// Read from the rings, and not yet known to be in order.
    unsorted: Vec<RawEvent>,
    pairing: Pairing,
    found: VecDeque<Observation>,
    samples_counted: u64,
    samples_received: u64,
}

impl Perf {
    pub fn open() -> Result<Self> {
        let try_faults =
            |user_only| Event::fault(FaultEvent::Entry).user_only(user_only).on_own_thread();
        let user_only = try_faults(false).is_err();
        try_faults(user_only).map_err(|error| {
            anyhow!("perf events are refused ({error}); use sudo, or run `{}`", Self::unlock())
        })?;
        let is_allowed = |events: &PageCacheEvents| {
            Event::tracepoint(events.insertion_id).raw().on_cpu(None, 0).is_ok()
        };
        Ok(Self {
            rings: Rings::open().map_err(|error| {
                anyhow!("no perf ring could be made ({error}); raise `ulimit -l`")
            })?,
            user_only,
            with_stacks: false,
            page_cache_events: PageCacheEvents::find().ok().filter(is_allowed),
            poller: Poller::default(),
            events: Vec::new(),
            sources: HashMap::new(),
            unsorted: Vec::new(),
            pairing: Pairing::default(),
            found: VecDeque::new(),
            samples_counted: 0,
            samples_received: 0,
        })
    }

    /// The command that lets an ordinary user have perf events.
    pub fn unlock() -> &'static str {
        match faultscope_sys::is_android() {
            true => "setprop security.perf_harden 0",
            false => "sudo sysctl kernel.perf_event_paranoid=2",
        }
    }

    /// Opens one event per CPU, since only per-CPU events can both share a ring and be inherited.
    fn add(
        &mut self,
        source: Source,
        event: Event,
        tid: Option<u32>,
        filter: Option<&str>,
    ) -> io::Result<()> {
        for (cpu, ring) in self.rings.outputs() {
            let opened = event.clone().stamped().on_cpu(tid, cpu)?;
            opened.write_to(ring)?;
            if let Some(filter) = filter {
                opened.set_filter(filter)?;
            }
            self.sources.insert(opened.id()?, source);
            self.events.push(opened.enabled()?);
        }
        Ok(())
    }
}

impl Backend for Perf {
    fn kind(&self) -> BackendKind {
        BackendKind::Perf
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities { sees_faults: true, sees_calls: false }
    }

    fn page_cache_events(&self) -> Option<&PageCacheEvents> {
        self.page_cache_events.as_ref()
    }

    fn watch_thread(&mut self, tid: u32) -> io::Result<()> {
        for fault in [FaultEvent::Entry, FaultEvent::MajorExit, FaultEvent::MinorExit] {
            let event = Event::fault(fault).user_only(self.user_only).inherited().with_address();
            let event = match fault {
                FaultEvent::Entry => event.with_switches(),
                _ if self.with_stacks => event.with_call_chain(),
                _ => event,
            };
            self.add(Source::Fault(fault), event, Some(tid), None)?;
        }
        Ok(())
    }

    fn record_stacks(&mut self) -> bool {
        self.with_stacks = true;
        true
    }

    fn watch_file(&mut self, id: FileId, file: &File, key: CacheKey) -> io::Result<()> {
        let Some(events) = self.page_cache_events else { return self.poller.watch(id, file) };
        let device = key.device.map_or(String::new(), |device| format!(" && s_dev == {device}"));
        let filter = format!("i_ino == {}{device}", key.inode);
        for (tracepoint, inserted) in [(events.insertion_id, true), (events.eviction_id, false)] {
            let source = Source::Folio { file: id, inserted, layout: events.layout };
            self.add(source, Event::tracepoint(tracepoint).raw(), None, Some(&filter))?;
        }
        Ok(())
    }

    fn wakeup_fd(&self) -> Option<BorrowedFd<'_>> {
        Some(self.rings.wakeup_fd())
    }

    fn drain_interval(&self) -> Duration {
        self.poller.drain_interval()
    }

    fn collect(&mut self, urgency: Urgency) {
        // Every event before this time is already in some ring, so those can be safely sorted.
        let horizon_ns = now_ns();
        self.rings.drain(|record| {
            if let Some(sample) = samples::parse(record, &self.sources) {
                self.samples_received += u64::from(sample.is_counted());
                self.unsorted.push(sample);
            }
        });
        self.unsorted.sort_by_key(|sample| sample.time_ns);
        let settled = self.unsorted.partition_point(|sample| sample.time_ns <= horizon_ns);
        self.found.extend(
            self.unsorted.drain(..settled).filter_map(|sample| self.pairing.observe(sample)),
        );
        self.poller.poll(urgency, &mut self.found);
    }

    fn next(&mut self) -> Option<Observation> {
        self.found.pop_front()
    }

    fn stop(&mut self) {
        self.events.iter().for_each(PerfEvent::disable);
        self.samples_counted = self.events.iter_mut().filter_map(|event| event.count().ok()).sum();
        self.collect(Urgency::Now);
        self.poller = Poller::default();
    }

    fn losses(&mut self) -> Vec<(&'static str, u64)> {
        // The kernel's own record of a loss is written only when the ring has room again.
        vec![("perf ring full", self.samples_counted.saturating_sub(self.samples_received))]
    }
}
