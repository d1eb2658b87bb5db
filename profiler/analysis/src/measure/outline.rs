//! The first pass, which reads only the facts: the files, the timeline and the run's properties.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet, HashMap},
};

use faultscope_engines::name;
use faultscope_trace::{
    ByteBounds, ContextShape, Fact, FileId, Header, MemorySpeeds, ModelFile, Outcome, PhaseSource,
    RefusedLock, WrittenFile,
    paging::{Calibration, Pinning},
};

use super::{
    FailedRead, Listing,
    energy::Readings,
    gaps::Gaps,
    guesses::Guesses,
    kinds::Kinds,
    layout::Layout,
    routing::RouteLog,
    timeline::{MAX_PHASES, MAX_SPANS, Timeline},
};

/// Each limit is far above what a day's recording has.
const MAX_FILES: usize = 100_000;
const MAX_TENSORS: usize = 1 << 20;
/// Without a device at work, wait calls take under this share of a step, even on a busy machine.
const IDLE_DEVICE_SHARE: f64 = 0.5;
const UNSEEN_CALLS: &str = "a model was mapped or read while faultscope did not stop the target at \
                            its calls, so its copies and the time in those calls are not known; use \
                            sudo, or --ptrace";

pub struct Model {
    /// Its `tensors` is empty; they are in `layout`.
    pub file: ModelFile,
    pub layout: Layout,
    pub was_mapped: bool,
    pub is_sized: bool,
    pub readahead_off: bool,
    pub context: Option<ContextShape>,
    pub failed_read: Option<FailedRead>,
}

pub struct Outline {
    pub header: Header,
    pub models: Vec<Model>,
    model_indices: HashMap<FileId, usize>,
    /// Made only if there are samples to group.
    kinds: OnceCell<Kinds>,
    pub experts_per_token: Option<u64>,
    pub memory_speeds: Option<MemorySpeeds>,
    pub cpu_quota: Option<f64>,
    pub known_options: Option<Vec<String>>,
    pub has_request_markers: bool,
    pub last_fact_ns: u64,
    pub timeline: Timeline,
    pub phase_source: Option<PhaseSource>,
    pub engine: Option<String>,
    pub engine_is_probed: bool,
    /// The engines whose libraries were loaded.
    pub libraries: BTreeSet<String>,
    pub follows_copies: bool,
    pub has_unseen_calls: bool,
    pub written_files: Vec<WrittenFile>,
    pub gpu: Option<String>,
    pub gpu_shares_ram: bool,
    has_gpu_library: bool,
    /// Whether `decode` ran on the CPU: device waits and uploads were probed, and the waits were
    /// short.
    decodes_without_waiting: bool,
    guesses: Guesses,
    pub threads: Option<u32>,
    pub readings: Readings,
    pub calibration: Option<Calibration>,
    pub pinning: Option<Pinning>,
    pub has_seen_pager: bool,
    pub routes: RouteLog,
    pub whole_requests: bool,
    pub has_every_file: bool,
    pub bounds: ByteBounds,
    pub samples_pages: bool,
    /// Why the mappings could not be emptied, the last time that happened.
    pub not_dropped: Option<String>,
    pub stacks: HashMap<u32, Vec<String>>,
    pub refused_locks: Vec<RefusedLock>,
    pub gaps: Gaps,
    pub lost: BTreeMap<String, u64>,
    pub warnings: Vec<String>,
    pub outcome: Option<Outcome>,
    pub listing: Listing,
    /// The number of regions in all files together.
    pub regions: usize,
}

impl Outline {
    pub fn new(header: Header, listing: Listing) -> Self {
        Self {
            header,
            models: Vec::new(),
            model_indices: HashMap::new(),
            kinds: OnceCell::new(),
            experts_per_token: None,
            memory_speeds: None,
            cpu_quota: None,
            known_options: None,
            has_request_markers: false,
            last_fact_ns: 0,
            timeline: Timeline::new(listing.step_rows),
            phase_source: None,
            engine: None,
            engine_is_probed: false,
            libraries: BTreeSet::new(),
            follows_copies: false,
            has_unseen_calls: false,
            written_files: Vec::new(),
            gpu: None,
            gpu_shares_ram: false,
            has_gpu_library: false,
            decodes_without_waiting: false,
            guesses: Guesses::default(),
            threads: None,
            readings: Readings::default(),
            calibration: None,
            pinning: None,
            has_seen_pager: false,
            routes: RouteLog::default(),
            whole_requests: false,
            has_every_file: false,
            bounds: ByteBounds::default(),
            samples_pages: false,
            not_dropped: None,
            stacks: HashMap::new(),
            refused_locks: Vec::new(),
            gaps: Gaps::default(),
            lost: BTreeMap::new(),
            warnings: Vec::new(),
            outcome: None,
            listing,
            regions: 0,
        }
    }

    pub fn add(&mut self, time_ns: u64, fact: Fact) {
        if self.excess().is_some() {
            return;
        }
        if !matches!(fact, Fact::Reading(_)) {
            self.last_fact_ns = self.last_fact_ns.max(time_ns);
        }
        match fact {
            Fact::File(mut file) => {
                self.model_indices.insert(file.id, self.models.len());
                let mut layout = Layout::new(file.size_bytes);
                self.regions += file.tensors.len();
                layout.add(std::mem::take(&mut file.tensors));
                self.models.push(Model {
                    layout,
                    file,
                    was_mapped: false,
                    is_sized: true,
                    readahead_off: false,
                    context: None,
                    failed_read: None,
                });
            }
            Fact::Tensors { file, tensors } => {
                if let Some(index) = self.model_index(file) {
                    self.regions += tensors.len();
                    self.models[index].layout.add(tensors);
                }
            }
            Fact::Shape { file, shape } => {
                self.experts_per_token = self.experts_per_token.or(shape.experts_per_token);
                self.update(file, |model| model.context = shape.context);
            }
            Fact::ReadFailed { file, is_direct, error } => {
                self.update(file, |model| model.failed_read = Some(FailedRead { is_direct, error }))
            }
            Fact::CpuQuota { cpus } => {
                self.cpu_quota = Some(self.cpu_quota.map_or(cpus, |least| least.min(cpus)))
            }
            Fact::Options { known } => self.known_options = Some(known),
            Fact::MemorySpeeds(speeds) => self.memory_speeds = Some(speeds),
            Fact::Request(_) => self.has_request_markers = true,
            Fact::Unsized { file } => self.update(file, |model| model.is_sized = false),
            Fact::ReadaheadOff { file } => self.update(file, |model| model.readahead_off = true),
            Fact::FollowsCopies => self.follows_copies = true,
            Fact::CallsUnseen => self.has_unseen_calls = true,
            Fact::Library { engine } => drop(self.libraries.insert(engine)),
            Fact::Written(file) => self.written_files.push(file),
            Fact::CpuTime(time) => self.timeline.add_cpu_time(time_ns, time),
            Fact::DeviceWait { duration_ns } => self.timeline.add_device_wait(duration_ns),
            Fact::Unawaited { steps } => self.timeline.mark_unawaited(steps),
            Fact::CgroupMemory(memory) => self.timeline.add_cgroup_memory(memory),
            Fact::WholeRequests => self.whole_requests = true,
            Fact::EveryFile => self.has_every_file = true,
            Fact::Bounded(bounds) => self.bounds = bounds,
            Fact::SamplesPages => self.samples_pages = true,
            Fact::NotDropped { reason } => self.not_dropped = Some(reason),
            Fact::Stack { id, frames } => drop(self.stacks.insert(id, frames)),
            Fact::LockRefused(lock) => self.refused_locks.push(lock),
            Fact::Mapped(extent) => self.update(extent.file, |model| model.was_mapped = true),
            Fact::Phase { name, source, tokens } => {
                self.phase_source = Some(self.phase_source.map_or(source, |best| best.min(source)));
                self.timeline.begin_span(time_ns, name, tokens);
            }
            Fact::Rename { name } => self.timeline.rename_span(name),
            Fact::Step { tokens } => self.timeline.begin_step(time_ns, tokens),
            Fact::StepEnd => drop(self.timeline.end_step(time_ns)),
            Fact::AlsoDecoded { tokens } => self.timeline.add_decoded(tokens),
            Fact::StepResumed => self.timeline.resume_step(),
            Fact::Engine { name, is_probed } => {
                (self.engine, self.engine_is_probed) = (Some(name), is_probed);
            }
            Fact::Missing { signal, reason } => self.gaps.add_signal(signal, reason),
            Fact::Memory { target, system, threads } => {
                self.threads = self.threads.max(threads);
                self.timeline.add_memory(target, system);
            }
            Fact::Sensors(sensors) => self.readings.describe(sensors),
            Fact::Reading(reading) => self.readings.add(time_ns, reading),
            Fact::Calibration(calibration) => self.calibration = Some(calibration),
            Fact::Pinning(pinning) => self.pinning = Some(pinning),
            Fact::Pager { is_running } => self.has_seen_pager |= is_running,
            Fact::WantsRoutes => self.routes.was_asked_for = true,
            Fact::Routed(route) => self.routes.add(time_ns, route),
            Fact::GpuOpened { device, shares_ram } => {
                (self.gpu, self.gpu_shares_ram) = (Some(device), shares_ram);
            }
            Fact::GpuLibrary => self.has_gpu_library = true,
            Fact::Guessed { file } => self.guesses.add(file),
            Fact::ReadWhole { file } => self.guesses.note_read_whole(file),
            Fact::Sample(sample) => self.guesses.note_sample(&sample),
            Fact::Resized { file, size_bytes, tensors } => {
                if let Some(index) = self.model_index(file) {
                    let model = &mut self.models[index];
                    self.regions += tensors.len();
                    (model.file.size_bytes, model.layout) = (size_bytes, Layout::new(size_bytes));
                    model.layout.add(tensors);
                }
            }
            Fact::Unmeasured { key, reason } => self.gaps.add_version_1_key(key, reason),
            Fact::Lost { cause, count } => {
                let total = self.lost.entry(cause).or_default();
                *total = total.saturating_add(count);
            }
            Fact::Warning { message } => self.warnings.push(message),
            Fact::End(outcome) => self.outcome = Some(outcome),
            Fact::KernelCounts(counts) => self.timeline.add_kernel_counts(counts),
            Fact::Heap(_)
            | Fact::HeapUnsampled { .. }
            | Fact::Copied { .. }
            | Fact::CountRestarted { .. }
            | Fact::Dropped(_)
            | Fact::Sequences { .. }
            | Fact::Prompt { .. }
            | Fact::LoadRestarted
            | Fact::Evictor { .. }
            | Fact::Cached { .. }
            | Fact::Aged(_)
            | Fact::Reclaimed
            | Fact::Unsampled { .. }
            | Fact::Held { .. }
            | Fact::Unknown => {}
        }
    }

    /// Called after the last fact.
    pub fn close(&mut self) -> anyhow::Result<()> {
        self.timeline.settle_cpu_time(0);
        self.follows_copies &= !self.has_unseen_calls;
        self.warnings.extend(self.has_unseen_calls.then(|| UNSEEN_CALLS.to_owned()));
        // An OpenCL back end waits in other calls, so only its earlier uploads would reveal it.
        self.decodes_without_waiting = self.follows_copies
            && !self.header.began_late()
            && self
                .timeline
                .waiting_share(name::DECODE)
                .is_some_and(|share| share < IDLE_DEVICE_SHARE);
        self.warnings.extend(self.guesses.settle(&mut self.models));
        self.model_indices =
            self.models.iter().enumerate().map(|(index, model)| (model.file.id, index)).collect();
        if self.excess().is_none() {
            self.models.iter_mut().for_each(|model| model.layout.close());
            self.regions = self.models.iter().map(|model| model.layout.regions.len()).sum();
        }
        if let Some((limit, what)) = self.excess() {
            anyhow::bail!("it has over {limit} {what}; record fewer models, named with --model");
        }
        if self.timeline.merge_phases_beyond(MAX_PHASES) {
            self.warnings.push(format!("the phases after the first {MAX_PHASES} are reported together; use `step` for what repeats"));
        }
        self.warnings.extend(self.routes.close(&self.models, &self.timeline));
        if self.timeline.has_merged_spans() {
            self.warnings.push(format!(
                "there are over {MAX_SPANS} spans, so the middle ones of each phase are listed \
                 together, with their steps; see `merged_spans`"
            ));
        } else if self.timeline.has_merged_steps() && self.listing.shows_steps() {
            let limit = self.listing.step_rows;
            self.warnings.push(format!(
                "there are over {limit} steps, so old ones are listed together; see `merged_steps`"
            ));
        }
        Ok(())
    }

    fn update(&mut self, id: FileId, change: impl FnOnce(&mut Model)) {
        if let Some(index) = self.model_index(id) {
            change(&mut self.models[index]);
        }
    }

    fn excess(&self) -> Option<(usize, &'static str)> {
        let counts =
            [(self.models.len(), MAX_FILES, "files"), (self.regions, MAX_TENSORS, "tensors")];
        counts.into_iter().find_map(|(count, limit, what)| (count > limit).then_some((limit, what)))
    }

    /// An open GPU is not enough: an app opens one to draw, and so does a GPU build of an engine
    /// that was told to use the CPU.
    pub fn may_compute_on_gpu(&self) -> bool {
        self.gpu.is_some() && self.has_gpu_library && !self.decodes_without_waiting
    }

    /// Whether the engine's wait calls had no device behind them: it was traced from its start, has
    /// no GPU to compute on, and hardly waited in its steps. The caller must check for uploads.
    pub fn waits_for_no_device(&self) -> bool {
        let shares = [name::PREFILL, name::DECODE].map(|phase| self.timeline.waiting_share(phase));
        self.follows_copies
            && !self.header.began_late()
            && !self.may_compute_on_gpu()
            && shares.into_iter().flatten().all(|share| share < IDLE_DEVICE_SHARE)
    }

    /// `None` for a file wrongly guessed to be a model, or whose describing chunk is damaged.
    pub fn model_index(&self, id: FileId) -> Option<usize> {
        // Ids are indices unless a chunk is missing, and this runs for every event.
        match self.models.get(id as usize) {
            Some(model) if model.file.id == id => Some(id as usize),
            _ => self.model_indices.get(&id).copied(),
        }
    }

    pub fn context_shape(&self) -> Result<ContextShape, &'static str> {
        match Vec::from_iter(self.models.iter().filter_map(|model| model.context))[..] {
            [only] => Ok(only),
            [] => Err("no model's header shows a cache with a key and a value for each token"),
            _ => Err("several models may each have a context"),
        }
    }

    pub fn kinds(&self) -> &Kinds {
        self.kinds.get_or_init(|| Kinds::of(&self.models))
    }

    pub fn page_size(&self) -> u64 {
        self.header.system.page_size
    }
}
