//! Turns sums into the report's measures, with a reason for each that cannot be given.

mod copies;
mod measures;
mod models;
mod samples;
mod tensors;
mod time;

use std::{collections::BTreeMap, ops::Range};

use copies::CopyUse;
use faultscope_trace::{CpuTime, KernelCounts, Memory, PhaseSource, SystemMemory};
use models::OfModels;

use super::{
    Metric, Row, Span, StackRow, Step, Unmeasured,
    books::{Books, PhaseBook},
    latency::Buckets,
    layout::length,
    outline::Outline,
    page_set::PageSet,
    tally::Sums,
    timeline,
    usage::Usage,
};

const NO_TOKENS: &str = "the phase source gave no token count";
const NO_CPU_TIME: &str = "the scheduler's counts were not read";
const NO_READ_BYTES: &str = "the source of these counts has no I/O accounting";
const NO_DEVICE: &str = "the engine computed on no device";
const NO_DEVICE_WAIT: &str = "no call that waits for a device was seen";
const UNAWAITED: &str = "the engine did not wait for the device, so the steps' ends were not seen";
const FOUND_LATE: &str = "the scan finds a phase only after it has begun, too late to read these";
const NO_MEMORY: &str = "memory was not read";

pub struct Rows<'a> {
    pub outline: &'a Outline,
    pub books: &'a Books,
    /// By model: the pages that the whole run used, where they are known.
    ever_used: Vec<Option<PageSet>>,
    /// By span: the model bytes in the page cache at its end.
    cached_bytes: Option<Vec<u64>>,
    /// Whether a model was loaded by calls that were not timed.
    has_unseen_loads: bool,
    has_no_device: bool,
}

impl<'a> Rows<'a> {
    pub fn new(outline: &'a Outline, books: &'a Books) -> Self {
        let every_span = Vec::from_iter(0..books.spans.len());
        let ever_used = (0..outline.models.len()).map(|model| {
            let usage =
                outline.samples_pages.then(|| Usage::of(outline, books, model, &every_span));
            Some(usage?.pages.ok()?.pages)
        });
        let at_start = (outline.models.iter())
            .try_fold(0, |sum: u64, model| sum.checked_add(model.file.cached_bytes?));
        let cached_bytes = at_start.map(|mut bytes| {
            let ends = books.spans.iter().map(|span| {
                bytes = bytes.saturating_add_signed(span.cache_growth);
                bytes
            });
            ends.collect()
        });
        let has_unseen_loads = (outline.models.iter().zip(&books.files))
            .any(|(model, file)| !model.was_mapped && file.was_loaded_unseen(model.layout.size));
        let has_no_device = outline.waits_for_no_device()
            && books.files.iter().all(|file| file.on_device.is_empty());
        let ever_used = ever_used.collect();
        Self { outline, books, ever_used, cached_bytes, has_unseen_loads, has_no_device }
    }

    /// The row of `phase`, or of the whole run if that is `None`, which consists of `spans`.
    pub fn row(&self, phase: Option<usize>, spans: &[usize]) -> Row {
        let phases =
            phase.map_or(&self.books.phases[..], |phase| &self.books.phases[phase..=phase]);
        let OfModels { mut measures, files, tensors, unlisted_tensors, resolution_bytes } =
            self.of_models(phases, spans, phase.is_none());
        let of_files = measures.working_set();
        let unmeasured = &mut measures.unmeasured;
        let sum = |of: fn(&PhaseBook) -> u64| phases.iter().map(of).fold(0, u64::saturating_add);
        let mut total = |metric, of| {
            unmeasured.note_metric(metric, self.outline.gaps.check(metric).map(|()| sum(of)))
        };
        let other_major_faults = total(Metric::OtherMajorFaults, |phase| phase.other_major);
        let other_minor_faults = total(Metric::OtherMinorFaults, |phase| phase.other_minor);
        let swap_faults = total(Metric::SwapFaults, |phase| phase.swap_faults);
        let swap_latency_ns = total(Metric::SwapLatency, |phase| phase.swap_latency_ns);
        let swap_stall_ns = total(Metric::SwapStall, |phase| phase.swap_stall_ns);
        let fault_handling_ns = total(Metric::FaultHandling, |phase| phase.fault_handling_ns);
        let cached_bytes = self.note(unmeasured, Metric::Cached, self.cached_after(spans));
        let copies = CopyUse::of(self.outline, self.books, spans);
        let copies = copies.as_ref().map_err(|&reason| reason);
        let copied_bytes =
            self.note(unmeasured, Metric::Copied, copies.map(|copies| copies.held_bytes));
        let copies_used =
            self.note(unmeasured, Metric::CopiedWorkingSet, copies.and_then(|copies| copies.used));
        let mapped_in = |&span: &usize| {
            // Clip each file's last page, since the excess adds up over hundreds of files.
            let files = self.books.spans[span].evidence.iter();
            files
                .map(|(&model, file)| {
                    file.mapped.bytes().min(self.outline.models[model].layout.size)
                })
                .sum()
        };
        let mapped_bytes = spans.iter().map(mapped_in).max().unwrap_or(0);
        let mut buckets = Buckets::default();
        phases.iter().for_each(|phase| buckets.merge(&phase.buckets));
        let (tokens, _) = self.work(spans, |_| true);
        let rate = match self.work(spans, |step| !step.is_unawaited) {
            (Some(tokens), working_ns @ 1..) => Ok(tokens as f64 * 1e9 / working_ns as f64),
            (None, _) if tokens.is_some() => Err(UNAWAITED),
            _ => Err(NO_TOKENS),
        };
        let spans = spans.iter().map(|&span| &self.outline.timeline.spans[span]);
        let counted =
            spans.clone().filter_map(|span| span.kernel_counts).reduce(KernelCounts::plus);
        if let Some(counts) = counted {
            unmeasured.note("kernel_counts.read_bytes", counts.read_bytes.ok_or(NO_READ_BYTES));
        }
        let memory = spans.clone().filter_map(|span| span.memory).reduce(Memory::peak);
        let system =
            spans.clone().filter_map(|span| span.system_memory).reduce(SystemMemory::fuller);
        let cgroup = spans.clone().filter_map(|span| span.cgroup_memory);
        let at_start = spans.clone().next().and_then(|span| span.memory_at_start);
        let cpu =
            spans.clone().filter_map(|span| span.cpu_time).reduce(CpuTime::plus).ok_or(NO_CPU_TIME);
        let device_wait_ns = spans.clone().filter_map(|span| span.device_wait_ns);
        let device_wait_ns = match device_wait_ns.reduce(u64::saturating_add) {
            Some(_) if self.has_no_device => Err(NO_DEVICE),
            waited_ns => waited_ns.ok_or(NO_DEVICE_WAIT),
        };
        let duration_ns = spans.clone().map(|span| self.own_ns(span)).sum();
        let steps = spans.clone().flat_map(|span| &span.steps).map(|step| step.count).sum();
        let uncounted = self
            .uncounted_work()
            .filter(|_| spans.clone().any(|span| self.has_uncounted_work(span)));
        // The scan's phases do not end where the kernel's counters were read.
        let counted = match self.outline.phase_source == Some(PhaseSource::Scan) && phase.is_some()
        {
            true => Err(FOUND_LATE),
            false => counted.ok_or("the kernel's counters were not read"),
        };
        let mut row = Row {
            counted_steps: unmeasured
                .note_metric(Metric::Steps, uncounted.as_deref().map_or(Ok(steps), Err)),
            time_account: Default::default(),
            limited_by: None,
            memory_breakdown: None,
            weight_bytes_per_second: None,
            memory_use: None,
            cpu_profile: None,
            copied_bytes,
            copied_working_set_bytes: copies_used.map(|(bytes, _)| bytes),
            copied_working_set_method: copies_used.map(|(_, method)| method),
            copied_swapped_bytes: copies.map_or(0, |copies| copies.swapped_bytes),
            weights_in_use: copies.map_or(of_files, |copies| copies.with_files(of_files)),
            mapped_bytes,
            heap_at_start_bytes: at_start.map(|memory| memory.anonymous_bytes),
            cgroup_memory: cgroup.reduce(SystemMemory::fuller),
            swap_stall_ns,
            cpu_ns: unmeasured.note_metric(Metric::Cpu, cpu.map(|time| time.running_ns)),
            cpu_wait_ns: unmeasured.note_metric(Metric::CpuWait, cpu.map(|time| time.waiting_ns)),
            device_wait_ns: unmeasured.note_metric(Metric::DeviceWait, device_wait_ns),
            energy: Default::default(),
            stacks: self.stacks(phases),
            swap_faults,
            swap_latency_ns,
            fault_handling_ns,
            cached_bytes,
            working_set_resolution_bytes: resolution_bytes,
            memory: unmeasured.note("memory", memory.ok_or(NO_MEMORY)),
            system_memory: unmeasured.note("system_memory", system.ok_or(NO_MEMORY)),
            kernel_counts: unmeasured.note("kernel_counts", counted),
            duration_ns,
            steps,
            tokens: unmeasured.note_metric(Metric::Tokens, tokens.ok_or(NO_TOKENS)),
            tokens_per_second: unmeasured.note_metric(Metric::TokensPerSecond, rate),
            // A wait that began before a backdated boundary is recorded whole after it.
            held_ns: sum(|phase| phase.time.held_ns).min(duration_ns),
            other_major_faults,
            other_minor_faults,
            latency_histogram: self.note(unmeasured, Metric::LatencyHistogram, Ok(buckets.list())),
            measures,
            files,
            tensors,
            unlisted_tensors: Some(unlisted_tensors).filter(|&count| count > 0),
        };
        let spans = phase.map(|_| Vec::from_iter(spans));
        if let Some(spans) = &spans {
            row.time_account = self.time_account(&row, &phases[0], spans);
        }
        self.add_samples(&mut row, phases, spans);
        row
    }

    pub fn span(&self, index: usize) -> Span {
        let span = &self.outline.timeline.spans[index];
        let mut reasons = Vec::new();
        let steps = span.steps.iter().zip(&self.books.spans[index].steps).map(|(step, sums)| {
            let mut unmeasured = Unmeasured::default();
            let tokens = unmeasured.note_metric(Metric::Tokens, step.tokens.ok_or(NO_TOKENS));
            let counts = self.counts(sums, &mut unmeasured);
            unmeasured.share(&mut reasons);
            Step {
                start_ns: step.time.start,
                duration_ns: self.busy_ns(step),
                merged_steps: Some(step.count).filter(|&count| count > 1),
                tokens,
                also_decoded_tokens: step.also_decoded,
                unawaited: step.is_unawaited,
                counts,
                unmeasured,
            }
        });
        let during = self.outline.timeline.spans_during(span.time.clone());
        let merged_times = during.filter(|(own, _)| *own == index).map(|(_, time)| time);
        Span {
            start_ns: span.time.start,
            duration_ns: self.own_ns(span),
            merged_spans: (span.absorbed > 0).then_some(span.absorbed + 1),
            merged_times: if span.absorbed > 0 { merged_times.collect() } else { Vec::new() },
            steps: steps.collect(),
        }
    }

    fn own_ns(&self, span: &timeline::Span) -> u64 {
        self.duration(&span.time).saturating_sub(span.pauses_ns)
    }

    fn duration(&self, time: &Range<u64>) -> u64 {
        length(&(time.start..time.end.min(self.books.end_ns)))
    }

    fn busy_ns(&self, step: &timeline::Step) -> u64 {
        self.duration(&step.time).saturating_sub(step.pauses_ns)
    }

    /// The tokens of `spans`, and the time spent on them. A span with its own token count is timed
    /// as a whole, and any other by its steps.
    fn work(&self, spans: &[usize], counts: fn(&timeline::Step) -> bool) -> (Option<u64>, u64) {
        let (mut tokens, mut working_ns) = (None, 0);
        for span in spans.iter().map(|&span| &self.outline.timeline.spans[span]) {
            let counted = span.steps.iter().filter(|step| step.tokens.is_some() && counts(step));
            working_ns += match span.tokens {
                Some(_) => self.own_ns(span),
                None => counted.clone().map(|step| self.busy_ns(step)).sum(),
            };
            let counts = counted.filter_map(|step| step.tokens).chain(span.tokens).chain(tokens);
            tokens = counts.reduce(u64::saturating_add);
        }
        (tokens, working_ns)
    }

    fn cached_after(&self, spans: &[usize]) -> Result<u64, &str> {
        let timeline = &self.outline.timeline;
        // Merged spans interleave, so the running sum after one of them matches no real moment.
        let is_among_merged = |&last: &usize| {
            timeline.spans[last].absorbed > 0
                || timeline.spans[..last]
                    .iter()
                    .any(|span| span.time.end > timeline.spans[last].time.start)
        };
        if spans.last().is_some_and(is_among_merged) {
            return Err("the phase ended among spans that are merged");
        }
        let at_end = self.cached_bytes.as_ref().zip(spans.last()).map(|(ends, &last)| ends[last]);
        at_end.ok_or("what was cached at the start is not known")
    }

    fn stacks(&self, phases: &[PhaseBook]) -> Option<Vec<StackRow>> {
        let mut by_frames = BTreeMap::<_, Sums>::new();
        for (id, sums) in phases.iter().flat_map(|phase| &phase.stacks) {
            by_frames.entry(self.outline.stacks.get(id)).or_default().add(sums);
        }
        let rows = by_frames.into_iter().filter_map(|(frames, sums)| {
            Some(StackRow {
                frames: frames?.clone(),
                faults: sums.major + sums.minor,
                loaded_bytes: sums.loaded,
                stall_ns: sums.stall_ns,
            })
        });
        (!self.outline.stacks.is_empty()).then(|| rows.collect())
    }
}
