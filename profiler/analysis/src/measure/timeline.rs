//! Phases, their spans and their steps, in time.

use std::{
    collections::{HashMap, VecDeque},
    ops::Range,
};

use faultscope_engines::name;
use faultscope_phases::PhaseRole;
use faultscope_trace::{CpuTime, KernelCounts, Memory, SystemMemory};

use super::layout::length;

/// The end time of a span or step that has not ended.
pub const OPEN: u64 = u64::MAX;
/// A span's first steps show whether the weights fitted at first, and are never merged.
const FIRST_STEPS_KEPT: usize = 2;
/// Each span costs kilobytes in the second pass, so beyond this many the middle ones are merged.
pub const MAX_SPANS: usize = 1 << 14;
const FIRST_SPANS_KEPT: usize = MAX_SPANS / 16;
const LAST_SPANS_KEPT: usize = MAX_SPANS / 4;
/// More phases than this suggest a counter in a marker's name. The excess is reported as one phase.
pub const MAX_PHASES: usize = 1024;

/// A pause is known to be idle a second after it began, and CPU time is read four times a second.
const UNSETTLED_READINGS: usize = 64;

/// One span, or several old ones of a phase together.
#[derive(Default)]
pub struct Span {
    pub name: String,
    pub time: Range<u64>,
    /// How many other spans were merged into this one.
    pub absorbed: u64,
    /// The time between the merged spans, which belongs to other phases.
    pub pauses_ns: u64,
    /// The tokens given with the phase itself, not with its steps.
    pub tokens: Option<u64>,
    pub steps: Vec<Step>,
    pub kernel_counts: Option<KernelCounts>,
    pub memory: Option<Memory>,
    pub memory_at_start: Option<Memory>,
    pub system_memory: Option<SystemMemory>,
    pub cgroup_memory: Option<SystemMemory>,
    pub cpu_time: Option<CpuTime>,
    pub device_wait_ns: Option<u64>,
}

/// One step, or several old ones together.
#[derive(Default)]
pub struct Step {
    pub time: Range<u64>,
    pub count: u64,
    /// The time between the steps, if there are several.
    pub pauses_ns: u64,
    pub tokens: Option<u64>,
    /// Tokens that the step generated for other sequences, beside its own.
    pub also_decoded: Option<u64>,
    /// Whether a device may have worked on after the step's end.
    pub is_unawaited: bool,
}

/// Recorded spans follow one another without gaps from time 0; steps lie inside them, in order.
pub struct Timeline {
    /// In order of their starts.
    pub spans: Vec<Span>,
    /// For each recorded span: its start, and its index in `spans` after merging.
    recorded: Vec<(u64, usize)>,
    highest_counts: Option<KernelCounts>,
    last_memory: Option<Memory>,
    cpu_read_ns: u64,
    /// The latest CPU times, each with its interval. They are not yet charged, because a span that
    /// begins in that interval may still be recorded.
    unsettled_cpu: VecDeque<(Range<u64>, CpuTime)>,
    step_rows: usize,
    /// Old steps are merged when there are more rows than this.
    max_step_rows: usize,
}

impl Timeline {
    pub fn new(max_step_rows: usize) -> Self {
        let startup = Span { name: name::STARTUP.into(), time: 0..OPEN, ..Span::default() };
        Self {
            spans: vec![startup],
            recorded: vec![(0, 0)],
            highest_counts: None,
            last_memory: None,
            cpu_read_ns: 0,
            unsettled_cpu: VecDeque::new(),
            step_rows: 0,
            max_step_rows,
        }
    }

    pub fn begin_span(&mut self, time_ns: u64, name: String, tokens: Option<u64>) {
        let start = self.end_step(time_ns);
        self.open_span().time.end = start;
        if self.spans.len() >= MAX_SPANS {
            self.merge_old_spans();
        }
        self.recorded.push((start, self.spans.len()));
        // The memory reading at the boundary is this span's starting value.
        let memory = self.last_memory;
        self.spans.push(Span {
            name,
            time: start..OPEN,
            tokens,
            memory,
            memory_at_start: memory,
            ..Span::default()
        });
    }

    /// Merges the spans in the middle of the run into one per phase, keeping each phase's sums.
    fn merge_old_spans(&mut self) {
        self.merge_phases_beyond(MAX_PHASES);
        let last = self.spans.split_off(self.spans.len() - LAST_SPANS_KEPT);
        let (mut by_phase, mut moved_to) = (HashMap::new(), Vec::new());
        for span in self.spans.split_off(FIRST_SPANS_KEPT) {
            // A span with tokens of its own is timed as a whole, and any other by its steps.
            let key = (span.name.clone(), span.tokens.is_some());
            let index = *by_phase.entry(key).or_insert(self.spans.len());
            match self.spans.get_mut(index) {
                Some(earlier) => earlier.absorb(span),
                None => self.spans.push(span),
            }
            moved_to.push(index);
        }
        moved_to.extend(self.spans.len()..self.spans.len() + last.len());
        self.spans.extend(last);
        // Spans that an earlier call merged keep their indices.
        let recent = self.recorded.iter_mut().rev().take(MAX_SPANS);
        for (_, index) in recent.filter(|(_, index)| *index >= FIRST_SPANS_KEPT) {
            *index = moved_to[*index - FIRST_SPANS_KEPT];
        }
        self.step_rows = self.spans.iter().map(|span| span.steps.len()).sum();
    }

    pub fn has_merged_spans(&self) -> bool {
        self.recorded.len() > self.spans.len()
    }

    pub fn rename_span(&mut self, name: String) {
        self.open_span().name = name;
    }

    /// The totals dip between a child's exit and its reaping, so only new highs count.
    pub fn add_kernel_counts(&mut self, totals: KernelCounts) {
        let before = self.highest_counts;
        self.highest_counts =
            Some(before.map_or(totals, |before| before.combine(totals, u64::max)));
        let added = before.map(|before| totals.combine(before, u64::saturating_sub));
        combine(&mut self.open_span().kernel_counts, added, KernelCounts::plus);
    }

    pub fn add_memory(&mut self, target: Memory, system: Option<SystemMemory>) {
        self.last_memory = Some(target);
        let span = self.open_span();
        combine(&mut span.memory, Some(target), Memory::peak);
        combine(&mut span.system_memory, system, SystemMemory::fuller);
    }

    pub fn add_cgroup_memory(&mut self, memory: SystemMemory) {
        combine(&mut self.open_span().cgroup_memory, Some(memory), SystemMemory::fuller);
    }

    pub fn add_cpu_time(&mut self, time_ns: u64, time: CpuTime) {
        let since_ns = std::mem::replace(&mut self.cpu_read_ns, time_ns);
        self.unsettled_cpu.push_back((since_ns..time_ns.max(since_ns.saturating_add(1)), time));
        self.settle_cpu_time(UNSETTLED_READINGS);
    }

    /// Shares each reading but the last `kept` among the spans of its interval, by their time. An
    /// idle span gets a share only if there is no other.
    pub fn settle_cpu_time(&mut self, kept: usize) {
        while self.unsettled_cpu.len() > kept
            && let Some((interval, time)) = self.unsettled_cpu.pop_front()
        {
            let mut parts = Vec::from_iter(self.spans_during(interval));
            if parts.iter().any(|(span, _)| self.role(*span) != PhaseRole::Idle) {
                let is_idle = |span: usize| self.role(span) == PhaseRole::Idle;
                parts
                    .iter_mut()
                    .filter(|(span, _)| is_idle(*span))
                    .for_each(|(_, part)| part.end = part.start);
            }
            let whole_ns: u64 = parts.iter().map(|(_, part)| length(part)).sum();
            for (span, part) in parts {
                let share = time.share(length(&part) as f64 / whole_ns.max(1) as f64);
                combine(&mut self.spans[span].cpu_time, Some(share), CpuTime::plus);
            }
        }
    }

    pub fn add_device_wait(&mut self, duration_ns: u64) {
        combine(&mut self.open_span().device_wait_ns, Some(duration_ns), u64::saturating_add);
    }

    /// The phase's device wait time divided by the time in its steps, if such waits were seen.
    pub fn waiting_share(&self, phase: &str) -> Option<f64> {
        let spans = self.spans.iter().filter(|span| span.name == phase);
        let waited =
            spans.clone().filter_map(|span| span.device_wait_ns).reduce(u64::saturating_add);
        let steps = spans.flat_map(|span| &span.steps).filter(|step| step.time.end != OPEN);
        let working =
            steps.map(|step| (step.time.end - step.time.start).saturating_sub(step.pauses_ns));
        Some(waited? as f64 / working.sum::<u64>() as f64)
    }

    pub fn mark_unawaited(&mut self, steps: u64) {
        let latest = self.open_span().steps.iter_mut().rev().take(steps as usize);
        latest.for_each(|step| step.is_unawaited = true);
    }

    pub fn begin_step(&mut self, time_ns: u64, tokens: Option<u64>) {
        let start = self.end_step(time_ns);
        if self.step_rows >= self.max_step_rows {
            self.merge_old_steps();
        }
        self.step_rows += 1;
        let step = Step { time: start..OPEN, count: 1, tokens, ..Step::default() };
        self.open_span().steps.push(step);
    }

    /// Merges the older half of the rows in pairs, so the older a row is, the more steps it covers.
    fn merge_old_steps(&mut self) {
        let mut old_rows = self.step_rows / 2;
        for span in &mut self.spans {
            let (rows, mut place, mut may_join) = (old_rows.min(span.steps.len()), 0, false);
            old_rows -= rows;
            span.steps.dedup_by(|later, earlier| {
                place += 1;
                let joins = may_join
                    && (FIRST_STEPS_KEPT + 1..rows).contains(&place)
                    && earlier.absorb(later);
                may_join = !joins;
                joins
            });
            span.steps.shrink_to_fit();
        }
        self.step_rows = self.spans.iter().map(|span| span.steps.len()).sum();
        // Short spans cannot shrink, so raise the limit to avoid rescanning them at every step.
        self.max_step_rows = self.max_step_rows.max(self.step_rows + self.step_rows / 8);
    }

    pub fn has_steps(&self) -> bool {
        self.spans.iter().any(|span| !span.steps.is_empty())
    }

    pub fn has_merged_steps(&self) -> bool {
        self.spans.iter().flat_map(|span| &span.steps).any(|step| step.count > 1)
    }

    pub fn add_decoded(&mut self, tokens: u64) {
        if let Some(step) = self.open_span().steps.last_mut() {
            step.also_decoded = Some(tokens);
        }
    }

    pub fn resume_step(&mut self) {
        if let Some(step) = self.open_span().steps.last_mut() {
            step.time.end = OPEN;
        }
    }

    /// The tokens that count for `decode`, though a step of another phase generated them.
    pub fn also_decoded(&self) -> u64 {
        let steps = self.spans.iter().flat_map(|span| &span.steps);
        steps.filter_map(|step| step.also_decoded).fold(0, u64::saturating_add)
    }

    /// Ends any open step. Returns the earliest start from `time_ns` on for a new span or step.
    pub fn end_step(&mut self, time_ns: u64) -> u64 {
        let span = self.open_span();
        let time_ns = time_ns.min(OPEN - 1).max(span.time.start);
        let Some(step) = span.steps.last_mut() else { return time_ns };
        if step.time.end == OPEN {
            step.time.end = time_ns.max(step.time.start);
        }
        time_ns.max(step.time.end)
    }

    pub fn role(&self, span: usize) -> PhaseRole {
        PhaseRole::of(&self.spans[span].name)
    }

    /// The index of the span that holds `time_ns`.
    pub fn span_at(&self, time_ns: u64) -> usize {
        self.recorded[self.recorded_at(time_ns)].1
    }

    /// The index in `spans`, after merging, of the `number`th recorded span.
    pub fn span_of(&self, number: usize) -> usize {
        self.recorded[number.min(self.recorded.len() - 1)].1
    }

    /// Each recorded span that `time` crosses: its index, and the part of `time` in it.
    pub fn spans_during(&self, time: Range<u64>) -> impl Iterator<Item = (usize, Range<u64>)> {
        let last_ns = time.end.saturating_sub(1);
        (self.recorded_at(time.start)..=self.recorded_at(last_ns)).map(move |number| {
            let (start, index) = self.recorded[number];
            let end = self.recorded.get(number + 1).map_or(OPEN, |next| next.0);
            (index, start.max(time.start)..end.min(time.end))
        })
    }

    fn recorded_at(&self, time_ns: u64) -> usize {
        self.recorded.partition_point(|&(start, _)| start <= time_ns) - 1
    }

    /// The indices of each phase's spans, in order of first appearance.
    pub fn phases(&self) -> Vec<Vec<usize>> {
        let mut numbers = HashMap::new();
        let mut phases: Vec<Vec<usize>> = Vec::new();
        for (index, span) in self.spans.iter().enumerate() {
            let number = *numbers.entry(&span.name).or_insert(phases.len());
            if number == phases.len() {
                phases.push(Vec::new());
            }
            phases[number].push(index);
        }
        phases
    }

    /// Returns whether there were more phases than `count`.
    pub fn merge_phases_beyond(&mut self, count: usize) -> bool {
        let surplus = self.phases().into_iter().skip(count).flatten();
        surplus.map(|span| self.spans[span].name = "(more phases)".to_owned()).count() > 0
    }

    fn open_span(&mut self) -> &mut Span {
        self.spans.last_mut().expect("the timeline begins with a span")
    }
}

impl Step {
    /// Merges the next step into this one, unless only one of them has a token count or is
    /// unawaited. Returns whether it did.
    fn absorb(&mut self, next: &Self) -> bool {
        let is_alike = self.tokens.is_some() == next.tokens.is_some()
            && self.is_unawaited == next.is_unawaited;
        if is_alike {
            self.count += next.count;
            self.pauses_ns += next.pauses_ns + (next.time.start - self.time.end);
            self.time.end = next.time.end;
            combine(&mut self.tokens, next.tokens, u64::saturating_add);
            combine(&mut self.also_decoded, next.also_decoded, u64::saturating_add);
        }
        is_alike
    }
}

impl Span {
    /// Merges a later span of the same phase into this one.
    fn absorb(&mut self, next: Self) {
        // Every field is named, so that a new one cannot be forgotten here.
        let Self {
            name: _,
            time,
            absorbed,
            pauses_ns,
            tokens,
            steps,
            kernel_counts,
            memory,
            memory_at_start: _,
            system_memory,
            cgroup_memory,
            cpu_time,
            device_wait_ns,
        } = next;
        self.absorbed += absorbed + 1;
        self.pauses_ns += pauses_ns + (time.start - self.time.end);
        self.time.end = time.end;
        combine(&mut self.tokens, tokens, u64::saturating_add);
        combine(&mut self.kernel_counts, kernel_counts, KernelCounts::plus);
        combine(&mut self.memory, memory, Memory::peak);
        combine(&mut self.system_memory, system_memory, SystemMemory::fuller);
        combine(&mut self.cgroup_memory, cgroup_memory, SystemMemory::fuller);
        combine(&mut self.cpu_time, cpu_time, CpuTime::plus);
        combine(&mut self.device_wait_ns, device_wait_ns, u64::saturating_add);
        for step in steps {
            if !self.steps.last_mut().is_some_and(|last| last.absorb(&step)) {
                self.steps.push(step);
            }
        }
    }

    /// The steps that overlap `time`, by index, each with the length of the overlap.
    pub fn steps_during(&self, time: &Range<u64>) -> impl Iterator<Item = (usize, u64)> {
        let first = self.steps.partition_point(|step| step.time.end <= time.start);
        (first..)
            .zip(&self.steps[first..])
            .take_while(|(_, step)| step.time.start < time.end)
            .map(|(index, step)| (index, overlap(&step.time, time)))
    }

    pub fn step_at(&self, time_ns: u64) -> Option<usize> {
        self.steps_during(&(time_ns..time_ns.saturating_add(1))).next().map(|(index, _)| index)
    }
}

/// Joins `other` into `own`; a value that only one of them has is kept as it is.
fn combine<T: Copy>(own: &mut Option<T>, other: Option<T>, join: fn(T, T) -> T) {
    *own = own.iter().copied().chain(other).reduce(join);
}

pub fn overlap(a: &Range<u64>, b: &Range<u64>) -> u64 {
    a.end.min(b.end).saturating_sub(a.start.max(b.start))
}
