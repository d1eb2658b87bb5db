//! The report's figures as running totals: one pass over the events, in memory that does not grow.

mod file;
mod steps;

use std::ops::Range;

use file::RunningFile;
pub use file::{Counters, FileTotals, LATENCY_EDGES_NS, Part};

use faultscope_engines::name;
use faultscope_phases::IDLE_AFTER_NS;
use faultscope_trace::{
    Event, EventKind, Fact, FileId, Header, KernelCounts, Memory, PhaseSource, SystemMemory,
    power::RailLog,
};

use steps::ScannedSteps;

use super::{
    Eviction, FirstTokens, Metric, Request, TimeAccount,
    accounts::{Coverage, Spending, TimeSums},
    energy::ON_USB,
    evictions::EvictionLog,
    gaps::Gaps,
    layout::length,
    requests::RequestLog,
    stall::StallClock,
    tally::Sums,
};

const REMEMBERED_WAITS: usize = 1 << 10;
const LATEST_REQUESTS: usize = 8;
/// Recipes name fewer phases than this; any more would count as the last.
const MAX_PHASES: usize = 32;
const MAX_WARNINGS: usize = 8;
/// The phase of an engine whose steps are not seen.
const UNKNOWN: &str = "unknown";

/// The running totals at one moment.
#[derive(Clone, Debug, Default)]
pub struct Totals {
    pub engine: Option<String>,
    /// `None` where the engine's steps are not seen.
    pub phase: Option<String>,
    /// Indexed by phase number.
    pub phase_names: Vec<String>,
    pub files: Vec<FileTotals>,
    /// The steps that probes have seen.
    pub steps: u64,
    /// Where there are none: the passes that samples of the registers show, and their rate.
    pub scanned_steps: Option<(f64, f64)>,
    pub swap_faults: u64,
    pub lost_events: u64,
    pub memory: Option<Memory>,
    pub kernel_counts: Option<KernelCounts>,
    /// Why energy is not measured, if it is not.
    pub no_energy: Option<String>,
    /// The time that the energy covers. Readings arrive late, so it lags the clock.
    pub metered_ns: u64,
    pub no_faults: Option<String>,
    pub no_loads: Option<String>,
    pub requests: Vec<Request>,
    pub first_tokens: FirstTokens,
    /// Since the watching began, and since the totals were last taken.
    pub time_account: TimeAccount,
    pub latest_account: TimeAccount,
    pub cpu_quota: Option<f64>,
    pub is_paged: bool,
    /// The latest readings of the machine's memory and of the cgroup's.
    pub system_memory: Option<SystemMemory>,
    pub cgroup_memory: Option<SystemMemory>,
    pub last_eviction: Option<Eviction>,
    pub warnings: Vec<String>,
}

pub struct Running {
    totals: Totals,
    files: Vec<RunningFile>,
    /// The file that tokens and energy are charged to, and when it was found. Of files found at
    /// about the same time it is the largest; a later file replaces it.
    main_file: Option<(usize, u64)>,
    phase: usize,
    step_ended_ns: Option<u64>,
    is_probed: bool,
    scanned: ScannedSteps,
    stalls: StallClock,
    requests: RequestLog,
    spending: Spending,
    /// Since the totals were last taken.
    spent: (u64, TimeSums),
    evictions: EvictionLog,
    rails: RailLog,
    is_on_external_power: bool,
    gaps: Gaps,
    page_size: u64,
    realtime_ns: u64,
}

impl Totals {
    pub fn sum(&self) -> Counters {
        self.files
            .iter()
            .flat_map(|file| &file.counters)
            .fold(Counters::default(), |sum, &one| sum.plus(one))
    }
}

impl Running {
    pub fn new(header: &Header) -> Self {
        Self {
            totals: Totals { phase_names: vec![UNKNOWN.to_owned()], ..Totals::default() },
            files: Vec::new(),
            main_file: None,
            phase: 0,
            step_ended_ns: None,
            is_probed: false,
            scanned: ScannedSteps::default(),
            stalls: StallClock::remembering(REMEMBERED_WAITS),
            requests: RequestLog::new(LATEST_REQUESTS, header),
            spending: Spending::new(REMEMBERED_WAITS),
            spent: Default::default(),
            evictions: EvictionLog::default(),
            rails: RailLog::default(),
            is_on_external_power: false,
            gaps: Gaps::default(),
            page_size: header.system.page_size,
            realtime_ns: header.clock.realtime_ns,
        }
    }

    pub fn add(&mut self, event @ Event { time_ns, kind }: &Event) {
        if let Some(sums) = self.spending.of(event).map(|spent| spent.sums()) {
            self.spent.1.add(&sums);
            self.requests.spend(&sums);
        }
        let time_ns = *time_ns;
        let until_now = |duration_ns: u64| time_ns.saturating_sub(duration_ns)..time_ns;
        match kind {
            EventKind::Inserted(extent) | EventKind::Evicted(extent) => {
                let Some(file) = self.files.get_mut(extent.file as usize) else { return };
                let bytes = file.clip(extent.range());
                let sums = if let EventKind::Inserted(_) = kind {
                    Sums {
                        loaded: length(&bytes),
                        reloaded: file.insert(&bytes),
                        ..Sums::default()
                    }
                } else {
                    file.evict(&bytes);
                    self.evictions.add(time_ns, length(&bytes));
                    Sums { evicted: length(&bytes), ..Sums::default() }
                };
                self.charge(extent.file, &sums);
            }
            EventKind::Fault(fault) => {
                self.totals.swap_faults += u64::from(fault.swapped);
                let Some(place) = fault.place.filter(|_| fault.major || fault.blocked) else {
                    return;
                };
                if fault.major
                    && let Some(latency_ns) = fault.latency_ns
                    && let Some(file) = self.files.get_mut(place.file as usize)
                {
                    file.record_latency(latency_ns);
                }
                let stall_ns = self.stall(until_now(fault.latency_ns.unwrap_or(0)));
                self.charge(
                    place.file,
                    &Sums { major: fault.major.into(), stall_ns, ..Sums::default() },
                );
            }
            EventKind::Wait(wait) => {
                let stall_ns = self.stall(until_now(wait.duration_ns));
                self.charge(wait.extent.file, &Sums { stall_ns, ..Sums::default() });
            }
            EventKind::Cpu(_) if self.totals.steps > 0 => {}
            EventKind::Cpu(sample) => self.scanned.add(time_ns, sample, &self.files),
            EventKind::Fact(fact) => self.fact(time_ns, fact),
        }
    }

    /// Returns the totals and each file's parts, and resets the parts' loaded and evicted bytes.
    pub fn take(&mut self, time_ns: u64) -> (Totals, Vec<Vec<Part>>) {
        if self.step_ended_ns.take_if(|ended_ns| time_ns > *ended_ns + IDLE_AFTER_NS).is_some() {
            self.enter(name::IDLE);
        }
        self.charge_energy();
        let model_bytes: u64 = self.files.iter().map(|file| file.totals.size_bytes).sum();
        self.scanned.update(
            self.totals.memory.is_some_and(|memory| memory.anonymous_bytes >= model_bytes / 3),
        );
        let parts = self.files.iter_mut().map(RunningFile::take_parts).collect();
        let faults = self.gaps.check(Metric::FaultHandling);
        let has_device = self.totals.memory.is_some_and(|memory| memory.device_bytes > Some(0));
        let seen = Coverage {
            faults,
            storage: faults,
            has_device,
            heap_holds_weights: !self.files.iter().all(|file| file.totals.is_mapped),
        };
        let (since_ns, spent) = std::mem::replace(&mut self.spent, (time_ns, TimeSums::default()));
        let pause_ns = if self.totals.phase_names[self.phase] == name::IDLE { u64::MAX } else { 0 };
        self.totals.latest_account = TimeAccount::of(
            time_ns.saturating_sub(since_ns),
            &TimeSums { pause_ns, ..spent },
            seen,
        );
        self.totals.time_account =
            [&self.totals.time_account, &self.totals.latest_account].into_iter().sum();
        self.requests.settle();
        let requests = self.requests.list(self.realtime_ns, &self.gaps, seen);
        let lacking = |metric| self.gaps.check(metric).err().map(str::to_owned);
        let totals = Totals {
            phase: self.is_probed.then(|| self.totals.phase_names[self.phase].clone()),
            files: self.files.iter().map(|file| file.totals.clone()).collect(),
            no_energy: (self.is_on_external_power.then(|| ON_USB.to_owned()))
                .or(self.totals.no_energy.clone()),
            scanned_steps: self
                .scanned
                .count
                .filter(|_| self.totals.steps == 0)
                .map(|count| (count, self.scanned.rate)),
            no_faults: lacking(Metric::MajorFaults),
            no_loads: lacking(Metric::Loaded),
            requests,
            first_tokens: self.requests.first_tokens.clone(),
            last_eviction: self.evictions.list(self.realtime_ns).pop(),
            ..self.totals.clone()
        };
        (totals, parts)
    }

    fn fact(&mut self, time_ns: u64, fact: &Fact) {
        self.requests.fact(time_ns, fact);
        self.evictions.fact(fact);
        match fact {
            Fact::File(file) => {
                let is_main = |(main, found_ns): (usize, u64)| {
                    time_ns > found_ns + IDLE_AFTER_NS
                        || file.size_bytes > self.files[main].totals.size_bytes
                };
                if self.main_file.is_none_or(is_main) {
                    self.main_file = Some((self.files.len(), time_ns));
                }
                self.files.push(RunningFile::new(file, self.page_size));
            }
            Fact::Cached { file, pages } if let Some(file) = self.files.get_mut(*file as usize) => {
                file.set_cached(pages)
            }
            Fact::Mapped(extent) if let Some(file) = self.files.get_mut(extent.file as usize) => {
                file.totals.is_mapped = true
            }
            Fact::Engine { name, is_probed } => {
                if *is_probed && self.phase == 0 {
                    // Prometheus misses the first rise of a counter that it has not seen at 0.
                    [name::IDLE, name::PREFILL, name::DECODE]
                        .into_iter()
                        .for_each(|phase| _ = self.number_of(phase));
                    self.enter(name::STARTUP);
                }
                (self.totals.engine, self.is_probed) = (Some(name.clone()), *is_probed);
            }
            Fact::Phase { source: PhaseSource::Scan, .. } => {}
            Fact::Phase { name, .. } | Fact::Rename { name } => self.enter(name),
            &Fact::Step { tokens } => {
                (self.totals.steps, self.step_ended_ns) = (self.totals.steps + 1, None);
                self.count_tokens(self.phase, tokens.unwrap_or(0));
            }
            &Fact::AlsoDecoded { tokens } => {
                let decode = self.number_of(name::DECODE);
                self.count_tokens(decode, tokens);
            }
            Fact::StepEnd => self.step_ended_ns = Some(time_ns),
            Fact::StepResumed => self.step_ended_ns = None,
            &Fact::Memory { target, system, .. } => {
                (self.totals.memory, self.totals.system_memory, self.totals.cgroup_memory) =
                    (Some(target), system, None)
            }
            &Fact::CgroupMemory(memory) => self.totals.cgroup_memory = Some(memory),
            &Fact::Pager { is_running } => self.totals.is_paged = is_running,
            &Fact::CpuQuota { cpus } => self.totals.cpu_quota = Some(cpus),
            &Fact::CpuTime(time) => {
                self.spent.1.add(&TimeSums { cpu: Some(time), ..TimeSums::default() })
            }
            &Fact::KernelCounts(counts) => self.totals.kernel_counts = Some(counts),
            Fact::Sensors(sensors) => {
                let has_total = sensors.rails.iter().any(|rail| rail.counted);
                self.totals.no_energy =
                    (!has_total).then(|| sensors.absence.clone().unwrap_or_default());
                self.rails = RailLog::new(&sensors.rails);
            }
            Fact::Reading(reading) if !reading.rails.is_empty() => {
                let was_external =
                    std::mem::replace(&mut self.is_on_external_power, reading.external_power);
                self.rails.add(time_ns, reading);
                if was_external || reading.external_power {
                    self.rails.forget_past();
                }
            }
            Fact::Missing { signal, reason } => self.gaps.add_signal(*signal, reason.clone()),
            Fact::Lost { count, .. } => self.totals.lost_events += count,
            Fact::Warning { message } if self.totals.warnings.len() < MAX_WARNINGS => {
                self.totals.warnings.push(message.clone())
            }
            _ => {}
        }
    }

    fn enter(&mut self, phase: &str) {
        self.charge_energy();
        (self.phase, self.step_ended_ns) = (self.number_of(phase), None);
    }

    fn number_of(&mut self, phase: &str) -> usize {
        let names = &mut self.totals.phase_names;
        if names.len() < MAX_PHASES && !names.iter().any(|name| name == phase) {
            names.push(phase.to_owned());
        }
        names.iter().position(|name| name == phase).unwrap_or(MAX_PHASES - 1)
    }

    fn stall(&mut self, wait: Range<u64>) -> u64 {
        self.stalls.claim(wait).iter().map(length).sum()
    }

    fn charge(&mut self, file: FileId, sums: &Sums) {
        self.requests.charge(sums);
        let Some(file) = self.files.get_mut(file as usize) else { return };
        let counters = file.counters(self.phase);
        counters.loaded_bytes += sums.loaded;
        counters.reloaded_bytes += sums.reloaded;
        counters.evicted_bytes += sums.evicted;
        counters.major_faults += sums.major;
        counters.stall_ns += sums.stall_ns;
    }

    fn count_tokens(&mut self, phase: usize, tokens: u64) {
        if let Some((main, _)) = self.main_file {
            let counted = &mut self.files[main].counters(phase).tokens;
            *counted = counted.saturating_add(tokens);
        }
    }

    /// Charges the current phase with the energy measured since the last call.
    fn charge_energy(&mut self) {
        let pieces = self.rails.total().map_or(Vec::new(), |curve| curve.0);
        let joules: f64 = pieces.iter().map(|piece| piece.joules()).sum();
        self.rails.forget_past();
        if let Some((main, _)) = self.main_file {
            self.totals.metered_ns += pieces.iter().map(|piece| length(&piece.time)).sum::<u64>();
            self.files[main].counters(self.phase).joules += joules.max(0.0);
        }
    }
}
