//! The eBPF back end: attaches the kernel programs and reads what they report.

mod btf;
mod control;
mod decode;
mod doorbell;
mod programs;

use std::{
    collections::HashMap,
    fs::{File, Metadata},
    io,
    ops::Range,
    os::fd::{AsFd, BorrowedFd},
};

use anyhow::{Context, Result};
use aya::maps::{MapData, PerCpuArray, PerfEventArray, RingBuf};
use control::Filters;
pub use doorbell::Doorbell;
use faultscope_ebpf::records::{OpenRuns, loss};
use faultscope_host::options::BackendKind;
use faultscope_sys::perf_event::{Event, FaultEvent, PerfEvent, close_without_waiting};
use faultscope_trace::FileId;
use programs::Programs;
use zerocopy::IntoBytes;

use super::{
    Backend, CacheKey, Capabilities, Observation, ProbeKind, RawStack, Seen,
    tracefs::PageCacheEvents,
};

const LOSS_CAUSES: [(u32, &str); 4] = [
    (loss::RING_FULL_FAULT, "faults: ring buffer full"),
    (loss::RING_FULL_CACHE, "page cache: ring buffer full"),
    (loss::RING_FULL_CALL, "calls: ring buffer full"),
    (loss::THREAD_TABLE_FULL, "too many threads"),
];

pub struct Ebpf {
    filters: Filters,
    page_cache_events: PageCacheEvents,
    programs: Programs,
    ring: RingBuf<MapData>,
    losses: PerCpuArray<MapData, u64>,
    open_runs: PerCpuArray<MapData, [u64; size_of::<OpenRuns>() / 8]>,
    /// The runs that were still open at the end.
    last_runs: Vec<Observation>,
    /// By thread, until its fault's record arrives.
    stacks: HashMap<u32, Box<RawStack>>,
    tracepoints: Vec<PerfEvent>,
    faults: FaultEvents,
}

/// The perf events that report faults, and the counts by which a skipped one is noticed.
#[derive(Default)]
struct FaultEvents {
    /// Entry, major exit and minor exit. They stay open after their thread exits, because other
    /// threads may have inherited them.
    open: Vec<[PerfEvent; 3]>,
    /// The kernel's count of fault exits, read when the recording stops.
    counted: u64,
    received: u64,
}

impl Ebpf {
    pub fn load() -> Result<Self> {
        programs::check_privileges()?;
        let events = PageCacheEvents::find()?;
        let mut programs = Programs::load(&events.layout)
            .context("this kernel rejects the eBPF programs; they need Linux 5.8 or later")?;
        let attach =
            |id, name| Event::tracepoint(id).on_own_thread()?.with_program(programs.fd(name));
        let tracepoints = vec![
            attach(events.insertion_id, "folio_inserted").context("cannot watch the page cache")?,
            attach(events.eviction_id, "folio_evicted").context("cannot watch the page cache")?,
        ];
        Ok(Self {
            filters: Filters::map(programs.take_map("CONTROL")?)?,
            ring: programs.take_map("RECORDS")?.try_into()?,
            losses: programs.take_map("LOSSES")?.try_into()?,
            open_runs: programs.take_map("OPEN_RUNS")?.try_into()?,
            page_cache_events: events,
            programs,
            last_runs: Vec::new(),
            stacks: HashMap::new(),
            tracepoints,
            faults: FaultEvents::default(),
        })
    }
}

impl Backend for Ebpf {
    fn kind(&self) -> BackendKind {
        BackendKind::Ebpf
    }

    fn doorbells(&mut self) -> Vec<Doorbell> {
        let array = self.programs.take_map("DOORBELLS").ok();
        let Some(mut array) = array.and_then(|map| PerfEventArray::try_from(map).ok()) else {
            return Vec::new();
        };
        let open = |cpu| {
            let buffer = array.open(cpu, Some(1)).ok()?;
            Some(Doorbell { cpu, buffer, control: self.filters.shared.clone() })
        };
        aya::util::online_cpus().unwrap_or_default().into_iter().filter_map(open).collect()
    }

    fn watch_calls(&mut self) {
        self.filters.watch_calls();
    }

    fn watch_process(&mut self, pid: u32, is_watched: bool) {
        self.filters.watch_process(pid, is_watched);
    }

    fn watch_descriptors(&mut self, fds: &[i32]) {
        self.filters.set_descriptors(fds);
    }

    fn watch_addresses(&mut self, addresses: Range<u64>) {
        self.filters.set_model_addresses(addresses);
    }

    fn ignore_code(&mut self, code: &Metadata) {
        self.filters.ignore_code(code);
    }

    fn hold_after_unmap(&mut self, holds: bool) {
        self.filters.hold_after_unmap(holds);
    }

    fn begin_span(&mut self) {
        self.filters.begin_span();
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities { sees_faults: true, sees_calls: self.filters.watches_calls() }
    }

    fn page_cache_events(&self) -> Option<&PageCacheEvents> {
        Some(&self.page_cache_events)
    }

    fn wakeup_fd(&self) -> Option<BorrowedFd<'_>> {
        Some(self.ring.as_fd())
    }

    fn watch_file(&mut self, id: FileId, file: &File, key: CacheKey) -> io::Result<()> {
        self.filters.watch_file(id, key, file.metadata()?.len())
    }

    fn watch_thread(&mut self, tid: u32) -> io::Result<()> {
        if !programs::can_name(tid) {
            return Err(io::Error::other(
                "it is in a nested pid namespace; use --backend perf, or run faultscope outside the container",
            ));
        }
        let open = |event, name| {
            let event = Event::fault(event).inherited();
            event.on_thread(tid)?.with_program(self.programs.fd(name))?.enabled()
        };
        let events = [
            open(FaultEvent::Entry, "fault_entry")?,
            open(FaultEvent::MajorExit, "major_fault_exit")?,
            open(FaultEvent::MinorExit, "minor_fault_exit")?,
        ];
        self.faults.open.push(events);
        Ok(())
    }

    fn record_stacks(&mut self) -> bool {
        self.filters.want_stacks();
        true
    }

    fn forget_thread(&mut self, tid: u32) {
        self.stacks.remove(&tid);
    }

    fn uprobe_program(&self, kind: ProbeKind) -> Option<BorrowedFd<'_>> {
        let name = match kind {
            ProbeKind::Hold => "probe_and_hold",
            ProbeKind::Pass => "probe_and_pass",
            ProbeKind::HoldIfUnmappingModel => "hold_before_unmap",
        };
        self.filters.watches_calls().then(|| self.programs.fd(name))
    }

    fn stop(&mut self) {
        self.filters.watch_no_files();
        for mut exit in self.faults.open.drain(..).flat_map(|[_entry, exits @ ..]| exits) {
            exit.disable();
            self.faults.counted += exit.count().unwrap_or(0);
        }
        for words in self.open_runs.get(&0, 0).iter().flat_map(|per_cpu| per_cpu.iter()) {
            let OpenRuns { inserted, evicted, .. } = zerocopy::transmute!(*words);
            let open = [inserted, evicted].into_iter().filter(|run| run.pages > 0);
            self.last_runs.extend(
                open.filter_map(|run| decode::observation(run.as_bytes(), procfs::page_size())),
            );
        }
        close_without_waiting(std::mem::take(&mut self.tracepoints));
    }

    fn next(&mut self) -> Option<Observation> {
        loop {
            let Some(record) = self.ring.next() else { return self.last_runs.pop() };
            if let Some((tid, stack)) = decode::stack(&record) {
                self.stacks.insert(tid, stack);
            } else if let Some(mut observation) = decode::observation(&record, procfs::page_size())
            {
                if let Some(Seen::Fault { stack, .. }) = &mut observation.seen {
                    self.faults.received += 1;
                    if !self.stacks.is_empty() {
                        *stack = self.stacks.remove(&observation.tid);
                    }
                }
                return Some(observation);
            }
        }
    }

    fn losses(&mut self) -> Vec<(&'static str, u64)> {
        let count = |cause| self.losses.get(&cause, 0).map_or(0, |per_cpu| per_cpu.iter().sum());
        let mut losses = LOSS_CAUSES.map(|(cause, name)| (name, count(cause))).to_vec();
        // The kernel skips a program, silently, while another one runs on that CPU.
        let accounted =
            self.faults.received + count(loss::RING_FULL_FAULT) + count(loss::REPEATED_FAULT);
        losses.push(("faults: program skipped", self.faults.counted.saturating_sub(accounted)));
        let skipped = ["folio_inserted", "folio_evicted"].map(|name| self.programs.skips(name));
        losses.push(("page cache: program skipped", skipped.iter().sum()));
        losses
    }
}
