//! A server's requests, from the sequences in its batches or from its markers, in one pass.

mod costs;
mod first_tokens;
mod result;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
};

pub use first_tokens::FirstTokens;
pub use result::{Request, RequestFigure, wall_clock};

use faultscope_engines::{Engines, name};
use faultscope_phases::{IDLE_AFTER_NS, PhaseRole};
use faultscope_trace::{Fact, Header, PhaseSource, RequestMark, RequestStage};

use super::{
    accounts::{Coverage, TimeSums},
    gaps::Gaps,
    tally::Sums,
};

/// With this many requests open, their `done` markers are assumed lost, and all are ended.
const MAX_OPEN: usize = 1024;
const MIN_FULL_BATCH: u64 = 32;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Sequence(u32),
    Marked(String),
}

#[derive(Default)]
struct Tracked {
    id: String,
    time: Range<u64>,
    began_earlier: bool,
    prompt_tokens: Option<u64>,
    generated_tokens: Option<u64>,
    first_token_ns: Option<u64>,
    /// Whether its tokens cannot be told from other requests', or from drafts that were rejected.
    is_uncounted: bool,
    /// The time before its first step in which its model was loaded.
    load_ns: u64,
    cost: Sums,
    spent: TimeSums,
    /// Since its last step. That counts only if another follows.
    spent_since: TimeSums,
    overlaps: bool,
    is_active: bool,
    is_in_last_step: bool,
    is_in_histogram: bool,
}

#[derive(Default)]
pub struct RequestLog {
    open: BTreeMap<Key, Tracked>,
    ended: VecDeque<Tracked>,
    max_kept: usize,
    pub first_tokens: FirstTokens,
    /// The cost since the set of active requests last changed.
    unshared: Sums,
    unshared_time: TimeSums,
    /// When the CPU time was last read, and when the open span began.
    cpu_read_ns: u64,
    span_began_ns: u64,
    /// Whether the engine has been ready for a request, so that one may set a load off.
    has_been_ready: bool,
    was_batch_full: bool,
    /// Such a load, for the request that will follow it.
    load: Option<Tracked>,
    /// The sequences that have a prompt in the next step.
    next_prompts: Vec<(u32, bool)>,
    begun: u64,
    /// The open phase, if probes found it. Markers say nothing of sequences.
    probed_phase: Option<String>,
    next_sequences: Option<Vec<(u32, u64)>>,
    is_text: bool,
    has_markers: bool,
    /// Whether the requests are the scan's, which sees no tokens.
    is_scanned: bool,
    /// Whether a request may be under way whose start was missed.
    may_have_missed: bool,
    engines: Engines,
}

impl RequestLog {
    /// Only the newest `max_kept` ended requests are kept.
    pub fn new(max_kept: usize, header: &Header) -> Self {
        let (may_have_missed, engines) = (header.began_late(), header.engines.clone());
        Self {
            max_kept,
            may_have_missed,
            has_been_ready: may_have_missed,
            engines,
            ..Self::default()
        }
    }

    pub fn fact(&mut self, time_ns: u64, fact: &Fact) {
        match fact {
            Fact::CpuTime(_) | Fact::DeviceWait { .. } | Fact::Held { .. } => {
                self.time_fact(time_ns, fact)
            }
            Fact::Request(mark) => self.marked(time_ns, mark),
            Fact::Phase { source: PhaseSource::Scan, .. } => self.is_scanned |= !self.has_markers,
            _ if self.has_markers => {}
            Fact::Engine { name, .. } => {
                self.is_text |= self.engines.named(Some(name)).any(|own| own.generates_text)
            }
            Fact::Phase { name, source, .. } => {
                let is_probed = matches!(source, PhaseSource::Uprobes | PhaseSource::Breakpoints);
                self.probed_phase = is_probed.then(|| name.clone());
                self.is_text |= name == name::PREFILL;
                if PhaseRole::of(name) != PhaseRole::Working {
                    self.end_all();
                }
                self.note_phase(time_ns, name);
            }
            // The span turned out to be a warm-up, which is not a request.
            Fact::Rename { .. } => {
                self.begun -= self.open.len() as u64;
                let waiting = std::mem::take(&mut self.open)
                    .into_values()
                    .find(|tracked| tracked.load_ns > 0);
                self.load = waiting.map(|Tracked { time, cost, spent, .. }| Tracked {
                    time,
                    cost,
                    spent,
                    is_active: true,
                    ..Tracked::default()
                });
            }
            &Fact::Prompt { sequence, is_from_start } => {
                self.next_prompts.push((sequence, is_from_start))
            }
            Fact::Sequences { tokens } => self.next_sequences = Some(tokens.clone()),
            &Fact::Step { tokens } => self.step(time_ns, tokens),
            Fact::StepEnd => self.end_step(time_ns),
            Fact::StepResumed => {
                self.open.values_mut().for_each(|open| open.is_active = open.is_in_last_step);
            }
            _ => {}
        }
    }

    /// All requests, including unfinished ones, in order of their starts. Call `settle` first.
    pub fn list(&self, realtime_ns: u64, gaps: &Gaps, seen: Coverage) -> Vec<Request> {
        let (all, mut reasons) = (self.ended.iter().chain(self.open.values()), Vec::new());
        let mut requests = Vec::from_iter(all.map(|tracked| {
            let mut request = Request::of(tracked, realtime_ns, gaps, seen);
            request.unmeasured.share(&mut reasons);
            request.time_account.unmeasured.share(&mut reasons);
            request
        }));
        requests.sort_by_key(|request| request.start_ns);
        requests
    }

    fn note_phase(&mut self, time_ns: u64, phase: &str) {
        self.span_began_ns = time_ns;
        if phase == name::IDLE {
            (self.has_been_ready, self.load) = (true, None);
        } else if phase == name::LOAD && self.has_been_ready && self.load.is_none() {
            self.load =
                Some(Tracked { time: time_ns..time_ns, is_active: true, ..Tracked::default() });
        }
    }

    fn step(&mut self, time_ns: u64, tokens: Option<u64>) {
        self.end_step(time_ns);
        let (sequences, prompts) =
            (self.next_sequences.take(), std::mem::take(&mut self.next_prompts));
        let Some(phase) = self.probed_phase.clone().filter(|_| self.is_text) else { return };
        let has_text = phase == name::PREFILL || phase == name::DECODE;
        let is_of_unknown_sequences =
            phase == name::DECODE && sequences.is_none() && tokens > Some(1);
        if is_of_unknown_sequences || phase == name::DRAFT || phase == name::VERIFY {
            return self.uncounted_step(&phase);
        }
        let batch = tokens
            .filter(|_| has_text)
            .map(|tokens| sequences.unwrap_or(vec![(0, tokens)]))
            .unwrap_or_default();
        let prompting =
            |key: &Key| prompts.iter().find(|(sequence, _)| *key == Key::Sequence(*sequence));
        let is_branching = self.is_branching(&batch) && phase == name::DECODE;
        // A prompt can sit out a batch only if that one and the one before were full, and so had a
        // size that is a power of two.
        let is_full =
            tokens.is_some_and(|tokens| tokens >= MIN_FULL_BATCH && tokens.is_power_of_two());
        let was_full = std::mem::replace(&mut self.was_batch_full, is_full);
        let has_ended = |key: &Key, tracked: &mut Tracked| {
            let own = batch.iter().find(|(sequence, _)| *key == Key::Sequence(*sequence));
            let is_answering = tracked.generated_tokens.is_some();
            match (own, prompting(key)) {
                (Some(_), Some(&(_, is_from_start))) => is_from_start || is_answering,
                // A sequence that is generating has one token in every batch, until it ends.
                (Some(&(_, tokens)), None) => is_answering && tokens > 1,
                (None, _) => !batch.is_empty() && (is_answering || !is_full || !was_full),
            }
        };
        let ended = Vec::from_iter(self.open.extract_if(.., has_ended));
        ended.into_iter().for_each(|(_, tracked)| self.keep(tracked));
        self.may_have_missed &= time_ns < IDLE_AFTER_NS;
        let trunk =
            self.open.values().next().filter(|_| is_branching).map(|trunk| trunk.time.clone());
        for &(sequence, tokens) in &batch {
            let key = Key::Sequence(sequence);
            let is_new = !self.open.contains_key(&key);
            if is_new {
                let began_earlier =
                    self.may_have_missed && tokens == 1 && prompting(&key).is_none();
                let (id, time) =
                    ((self.begun + 1).to_string(), trunk.clone().unwrap_or(time_ns..time_ns));
                self.begin(key.clone(), Tracked { id, time, began_earlier, ..Tracked::default() });
            }
            // A request's first step is its prompt, even with one token because the rest was cached.
            let is_prompt = tokens > 1 || prompting(&key).is_some();
            if let Some(tracked) = self.open.get_mut(&key) {
                tracked.advance(
                    tokens,
                    is_prompt || (is_new && !tracked.began_earlier && !is_branching),
                );
            }
        }
        // A step without sequences encodes an image or its embeddings, for an open prompt.
        if batch.is_empty()
            && let Some(tracked) =
                self.open.values_mut().find(|tracked| tracked.generated_tokens.is_none())
        {
            tracked.advance(tokens.filter(|_| has_text).unwrap_or(0), true);
        }
        self.may_have_missed = false;
        self.open.values_mut().for_each(|open| open.is_in_last_step = open.is_active);
        self.mark_overlaps();
    }

    /// Whether the one open request has just had its prompt, and goes on as several sequences.
    fn is_branching(&self, batch: &[(u32, u64)]) -> bool {
        let Some((key, trunk)) = self.open.first_key_value().filter(|_| self.open.len() == 1)
        else {
            return false;
        };
        trunk.generated_tokens.is_none()
            && batch.len() > 1
            && batch.iter().any(|&(sequence, _)| *key == Key::Sequence(sequence))
    }

    /// A step that works for the open requests, and does not show how many tokens each gains.
    fn uncounted_step(&mut self, phase: &str) {
        for tracked in self.open.values_mut() {
            tracked.is_in_last_step = true;
            tracked.resume();
            // A draft model takes in the prompt too, before any token has come.
            if phase != name::DRAFT {
                tracked.advance(1, false);
                tracked.is_uncounted = true;
                tracked.overlaps |= phase == name::DECODE;
            }
        }
    }

    fn end_step(&mut self, time_ns: u64) {
        self.settle();
        for tracked in self.open.values_mut().filter(|tracked| !tracked.began_earlier) {
            if let Some(at_ns) = tracked.first_token_ns
                && !std::mem::replace(&mut tracked.is_in_histogram, true)
            {
                self.first_tokens.record(at_ns - tracked.time.start);
            }
        }
        for tracked in self.open.values_mut().filter(|tracked| tracked.is_active) {
            (tracked.time.end, tracked.is_active) = (time_ns.max(tracked.time.end), false);
        }
    }

    fn marked(&mut self, time_ns: u64, RequestMark { id, stage, tokens }: &RequestMark) {
        self.settle();
        if !std::mem::replace(&mut self.has_markers, true) {
            self.open.clear();
            self.ended.clear();
        }
        let key = Key::Marked(id.clone());
        if *stage == RequestStage::Began || !self.open.contains_key(&key) {
            let began_earlier = *stage != RequestStage::Began;
            let tracked = Tracked {
                id: id.clone(),
                time: time_ns..time_ns,
                began_earlier,
                prompt_tokens: *tokens,
                is_active: true,
                ..Tracked::default()
            };
            self.begin(key.clone(), tracked);
            self.mark_overlaps();
        }
        let Some(tracked) = self.open.get_mut(&key).filter(|_| *stage != RequestStage::Began)
        else {
            return;
        };
        tracked.time.end = time_ns.max(tracked.time.end);
        let generated =
            tokens.or((*stage == RequestStage::Answering && !self.is_scanned).then_some(1));
        tracked.generated_tokens =
            tracked.generated_tokens.into_iter().chain(generated).reduce(u64::saturating_add);
        match stage {
            RequestStage::Done => {
                self.open.remove(&key).into_iter().for_each(|tracked| self.keep(tracked))
            }
            _ => _ = tracked.first_token_ns.get_or_insert(tracked.time.end),
        }
    }

    fn begin(&mut self, key: Key, mut tracked: Tracked) {
        if let Some(Tracked { time, cost, spent, .. }) = self.load.take() {
            let (load_ns, time) = (
                tracked.time.start.saturating_sub(time.start),
                time.start.min(tracked.time.start)..tracked.time.end,
            );
            tracked = Tracked { load_ns, time, cost, spent, ..tracked };
        }
        if self.open.len() >= MAX_OPEN {
            self.end_all();
        }
        self.begun += 1;
        self.open.insert(key, tracked).into_iter().for_each(|replaced| self.keep(replaced));
    }

    fn end_all(&mut self) {
        self.settle();
        std::mem::take(&mut self.open).into_values().for_each(|tracked| self.keep(tracked));
    }

    fn keep(&mut self, tracked: Tracked) {
        self.has_been_ready = true;
        if self.ended.len() == self.max_kept {
            self.ended.pop_front();
        }
        self.ended.push_back(tracked);
    }

    fn mark_overlaps(&mut self) {
        let overlap = self.open.values().filter(|tracked| tracked.is_active).count() > 1;
        self.open.values_mut().for_each(|tracked| tracked.overlaps |= overlap && tracked.is_active);
    }
}

impl Tracked {
    fn advance(&mut self, tokens: u64, is_prompt: bool) {
        self.resume();
        if is_prompt {
            self.prompt_tokens = Some(self.prompt_tokens.unwrap_or(0).saturating_add(tokens));
        } else {
            self.first_token_ns.get_or_insert(self.time.end);
            *self.generated_tokens.get_or_insert(u64::from(!self.began_earlier)) += 1;
        }
    }

    fn resume(&mut self) {
        self.is_active = true;
        self.spent.add(&std::mem::take(&mut self.spent_since));
    }
}
